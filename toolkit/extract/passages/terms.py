"""The terms of a query, and the pieces of text in which each occurs.

The page is searched for each term instead of being split into words, which is many times cheaper.
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import Stemmer

from toolkit.extract.passages.stopwords import STOPWORDS

MAX_QUERY_CHARS = 2000
MAX_TERMS = 64

_PREFIX = 6
_INFIX = 5
_LOOSE = 4
_UNIGRAM = 0.5

_HAN = "\u3400-\u9fff\U00020000-\U0003ffff"
_SYLLABIC = _HAN + "\u3005\u3041-\u30fa\u30fc\uac00-\ud7a3"
# Thai, Lao, Tibetan, Myanmar and Khmer have no spaces; Hebrew glues particles on and has no stemmer.
_ALPHABETIC = "\u05d0-\u05ea\u0e01-\u109f\u1780-\u17d3"
# \w leaves out the vowel signs of Indic scripts.
_LETTER = rf"(?:[^\W_{_SYLLABIC}{_ALPHABETIC}]|[\u0900-\u0963\u0971-\u0df3])"
_TOKEN = re.compile(rf"([{_SYLLABIC}]+)|([{_ALPHABETIC}]+)|({_LETTER}+)")
_WORD_TAIL = re.compile(rf"{_LETTER}{{0,20}}")
_IDEOGRAPH = re.compile(f"[{_HAN}]")
# Accents, Hebrew and Arabic vowel points, and soft hyphens: writers and searchers differ on them.
_MARKS = re.compile("[\u00ad\u0300-\u036f\u0591-\u05bd\u05bf-\u05c7\u0640\u064b-\u065f]+")
_STEMMERS = {
    "ARABIC": "arabic",
    "ARMENIAN": "armenian",
    "CYRILLIC": "russian",
    "DEVANAGARI": "hindi",
    "GREEK": "greek",
    "TAMIL": "tamil",
}


@dataclass(frozen=True, slots=True)
class Term:
    text: str
    """What every form of the term contains."""
    weight: float = 1
    stem: str | None = None
    """Set when `text` is so short that a match must be checked against the whole word."""

    def find(self, texts: Sequence[str]) -> list[int]:
        """Which of these folded texts hold the term."""
        needle = self.text
        found = [index for index, text in enumerate(texts) if needle in text]
        if self.stem is None:
            return found
        stemmer = _stemmer(needle)
        words = re.compile(rf"{needle}(?<!{_LETTER}{needle}){_LETTER}{{0,8}}+")
        loose = len(needle) >= _LOOSE and not needle.isdigit()
        return [
            index
            for index in found
            if any(
                loose or w == needle or stemmer.stemWord(w) == self.stem for w in words.findall(texts[index])
            )
        ]


def fold(text: str) -> str:
    """Drop differences of case, width and accent."""
    if text.isascii():
        return text.lower()
    return unicodedata.normalize("NFC", _MARKS.sub("", unicodedata.normalize("NFKD", text))).casefold()


def terms_of(query: str) -> list[Term]:
    tokens = _TOKEN.findall(fold(query[:MAX_QUERY_CHARS]))
    telling = [token for token in tokens if token[2] not in STOPWORDS] or tokens
    terms = dict.fromkeys(term for token in telling for term in _terms(*token))
    return list(islice(terms, MAX_TERMS))


def _terms(syllabic: str, alphabetic: str, word: str) -> Iterator[Term]:
    if word:
        yield _word_term(word)
    elif alphabetic:
        yield from _grams(alphabetic, 3)
    else:
        yield from _grams(syllabic, 2)
        yield from (Term(character, _UNIGRAM) for character in _IDEOGRAPH.findall(syllabic))


def _grams(run: str, size: int) -> Iterator[Term]:
    return (Term(run[at : at + size]) for at in range(max(1, len(run) - size + 1)))


def _word_term(word: str) -> Term:
    stem: str = _stemmer(word).stemWord(word)
    root = stem
    while root not in word:  # A stem may end otherwise than its word: "happi" for "happy".
        root = root[:-1]
    root = root if len(root) > 1 else word
    if len(root) >= _INFIX and root.isalpha():
        return Term(root[:_PREFIX])
    return Term(root, stem=stem)


def _stemmer(word: str) -> Stemmer.Stemmer:
    script = unicodedata.name(word[0], "").partition(" ")[0]
    return Stemmer.Stemmer(_STEMMERS.get(script, "english"), 0)
