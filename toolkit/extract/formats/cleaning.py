"""The same tidying for prose from every reader."""

import re
import unicodedata

from toolkit.providers.cleaning import MAX_TITLE, visible

_INLINE_IMAGE = re.compile(
    r"!\[(?P<alt>[^\[\]]{0,500}+)\]\(\s*+<?data:image/[^()]*+\)"
    r"|<img\b(?=[^<>]*?data:image/)(?:[^<>]*?\balt=[\"'](?P<tag_alt>[^\"'<>]{0,500}+))?[^<>]*+>"
    r"|data:image/[\w.+-]{1,30};base64,[A-Za-z0-9+/=]{64,}+"
)
_MARK_RUN = re.compile(r"([^\w\x00-\x7f]{128})")


def clean_prose(text: str) -> str:
    """NFC text, with a placeholder for each inline image."""
    if "data:image/" in text:
        text = _INLINE_IMAGE.sub(_placeholder, text)
    return nfc(visible(text)).strip()


def nfc(text: str) -> str:
    """Normalising sorts each run of combining marks in quadratic time, so absurd runs go in pieces."""
    if unicodedata.is_normalized("NFC", text):
        return text
    return "".join(unicodedata.normalize("NFC", piece) for piece in _MARK_RUN.split(text))


def clean_title(title: str) -> str:
    return " ".join(clean_prose(title[:MAX_TITLE]).split())


def _placeholder(image: re.Match[str]) -> str:
    alt = " ".join((image["alt"] or image["tag_alt"] or "").split())
    return f"[IMAGE: {alt or 'image'}]"
