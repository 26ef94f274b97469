"""Splits a query into terms, and finds the segments in which each term occurs.

The page is searched for each term, which is many times cheaper than splitting it into words.
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice

import Stemmer  # type: ignore[import-not-found]

MAX_QUERY_CHARS = 2000
MAX_TERMS = 64

_PREFIX = 6
"""Words that share this many first letters count as related, which works in any language."""
_INFIX = 5
"""A root this long also matches inside a word, for compounds and attached particles."""
_LOOSE = 4
"""A root this long matches every word that it begins."""

_HAN = "\u3400-\u9fff\U00020000-\U0003ffff"
SYLLABIC = _HAN + "\u3005\u3041-\u30fa\u30fc\uac00-\ud7a3"
# Thai, Lao, Tibetan, Myanmar and Khmer have no spaces; Hebrew glues particles on and has no stemmer.
_ALPHABETIC = "\u05d0-\u05ea\u0e01-\u109f\u1780-\u17d3"
# \w leaves out the vowel signs of Indic scripts.
_LETTER = rf"(?:[^\W_{SYLLABIC}{_ALPHABETIC}]|[\u0900-\u0963\u0971-\u0df3])"
_TOKEN = re.compile(rf"([{SYLLABIC}]+)|([{_ALPHABETIC}]+)|({_LETTER}+)")
_SHORT_WORD = re.compile(rf"{_LETTER}{{1,40}}")
_IDEOGRAPH = re.compile(f"[{_HAN}]")
# Accents, Hebrew and Arabic vowel points, and soft hyphens are ignored, because people often omit them.
_MARKS = re.compile("[\u00ad\u0300-\u036f\u0591-\u05bd\u05bf-\u05c7\u0640\u064b-\u065f]+")
_STEMMERS = {
    "ARABIC": "arabic",
    "ARMENIAN": "armenian",
    "CYRILLIC": "russian",
    "DEVANAGARI": "hindi",
    "GREEK": "greek",
    "TAMIL": "tamil",
}

# Stopwords say nothing about a query's topic. Other common words weigh little because the page is full of
# them, but question words are rare in prose, so those are listed for more languages than English.
_ENGLISH = """
    a about an and any are as at be been being by can could did do does for from had has have he her his
    how i if in into is it its many me much my of on or our s she should so some than that the their them
    there these they this those to was we were what when where which who whom whose why will with would
    you your
"""
_QUESTION_WORDS = """
    wann warum welche welchem welchen welcher welches wem wen wer wie wieso wieviel viele wo woher
    como cual cuales cuando cuanta cuantas cuanto cuantos donde que quien quienes
    combien pourquoi quand quel quelle quelles quels qui quoi
    onde quais qual quando quantas quanto quantos quem perche quale quali quanti
    hoe hoeveel waar waarom wanneer wat welke
    где зачем как какая какие каким каких каков какова какого какое какои каком какую когда кто почему
    сколько чем что
"""
STOPWORDS = frozenset((_ENGLISH + _QUESTION_WORDS).split())


@dataclass(frozen=True, slots=True)
class Term:
    text: str
    """Every inflected form of the term contains this text."""
    weight: float = 1
    stem: str | None = None
    """The stem is set when `text` is too short to be matched in the middle of a word."""
    is_word: bool = False

    def find(self, texts: Sequence[str]) -> list[int]:
        """Return the indexes of the folded texts that contain the term."""
        root = self.text
        found = [index for index, text in enumerate(texts) if root in text]
        if self.stem is None or not found:
            return found
        starts = re.compile(f"{root}(?<![{_alphabet(root)}]{root})")
        if len(root) >= _LOOSE and root.isalpha():
            return [index for index in found if starts.search(texts[index])]
        stem = _stemmer(root).stemWord
        return [index for index in found if self.stem in map(stem, _words_at(starts, texts[index]))]


def _alphabet(word: str) -> str:
    """Return the letters of the word's script as a regex range, for finding where a word starts."""
    block = ord(word[0]) & ~0x7F
    return f"{chr(block)}-{chr(block + 0x7F)}" if block else "a-z0-9"


def _words_at(starts: re.Pattern[str], text: str) -> Iterator[str]:
    return (word[0] for start in starts.finditer(text) if (word := _SHORT_WORD.match(text, start.start())))


def fold(text: str) -> str:
    """Remove differences of case, width and accent."""
    if text.isascii():
        return text.lower()
    return unicodedata.normalize("NFC", _MARKS.sub("", unicodedata.normalize("NFKD", text))).casefold()


def terms_of(query: str) -> list[Term]:
    tokens = _TOKEN.findall(fold(query[:MAX_QUERY_CHARS]))
    significant = [token for token in tokens if token[2] not in STOPWORDS] or tokens
    terms = dict.fromkeys(term for token in significant for term in _terms(*token))
    return list(islice(terms, MAX_TERMS))


def _terms(syllabic: str, alphabetic: str, word: str) -> Iterator[Term]:
    if word:
        yield from _word_terms(word)
    elif alphabetic:
        yield from _grams(alphabetic, 3)
    else:
        yield from _grams(syllabic, 2)
        yield from (Term(character, weight=0.5) for character in _IDEOGRAPH.findall(syllabic))


def _grams(run: str, size: int) -> Iterator[Term]:
    return (Term(run[at : at + size]) for at in range(max(1, len(run) - size + 1)))


@lru_cache(maxsize=4096)
def _word_terms(word: str) -> tuple[Term, ...]:
    stem: str = _stemmer(word).stemWord(word)
    root = stem
    while root not in word:  # A stem may not be part of its word, as with "happi" for "happy".
        root = root[:-1]
    root = root if len(root) > 1 else word
    if len(root) < _INFIX or root.isdigit():
        return (Term(root, stem=stem, is_word=True),)
    if len(root) <= _PREFIX:
        return (Term(root, is_word=True),)
    return Term(root[:_PREFIX], weight=0.5, is_word=True), Term(root, weight=0.5)


def _stemmer(word: str) -> Stemmer.Stemmer:
    script = unicodedata.name(word[0], "").partition(" ")[0]
    return Stemmer.Stemmer(_STEMMERS.get(script, "english"))
