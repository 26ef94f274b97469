"""Keeping secrets out of text that someone else will read."""

import json
import re
from collections.abc import Iterable
from urllib.parse import quote, quote_plus

MASK = "[redacted]"
DISTINCTIVE_LENGTH = 8
"""A shorter secret also occurs inside ordinary words, so it is masked only where it stands alone."""

_URL_PASSWORD = re.compile(r"(://[^\s/:@]{0,256}:)[^\s/]{1,512}@")


def redact(text: str, secrets: Iterable[str]) -> str:
    """Mask each secret, plain or percent-encoded, and the password of any URL."""
    # The longest go first, so that a secret which contains another leaves nothing behind.
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        for form in spellings(secret):
            if form not in text:
                continue
            if len(secret) >= DISTINCTIVE_LENGTH:
                text = text.replace(form, MASK)
            else:
                text = re.sub(rf"(?<![^\W_]){re.escape(form)}(?![^\W_])", MASK, text)
    return _URL_PASSWORD.sub(rf"\1{MASK}@", text) if "@" in text else text


class BodyRedactor:
    """Masks secrets in a raw reply. `redact` is only for prose, as it could break a reply's JSON."""

    def __init__(self, secrets: Iterable[str]) -> None:
        distinctive = (secret for secret in secrets if len(secret) >= DISTINCTIVE_LENGTH)
        self._forms = [form.encode(errors="replace") for secret in distinctive for form in spellings(secret)]

    def __call__(self, body: bytes) -> bytes:
        for form in self._forms:
            body = body.replace(form, MASK.encode())
        return body


def spellings(secret: str) -> Iterable[str]:
    """List the ways in which the secret may be spelled in a URL or in JSON."""
    raw = secret.encode(errors="replace")
    in_json = (
        json.dumps(secret)[1:-1],
        json.dumps(secret, ensure_ascii=False)[1:-1],
        secret.replace("/", "\\/"),
    )
    return dict.fromkeys((secret, quote(raw, safe=""), quote(raw), quote_plus(raw), *in_json))
