"""How likely each piece is to answer a query."""

import math
import re

from toolkit.extract.passages.pieces import Outline
from toolkit.extract.passages.terms import Term, fold

_NEARBY = 0.5
_FADE = 0.7
_REACH = 4
_HEADING = 0.4
_SATURATION = 1.0
_OPENING = 0.5
_OPENING_CHARS = 2000

_LINK_TARGET = re.compile(r"\]\((?:[^\s()\[\]]|\([^\s()\[\]]*+\))*+")


def searchable(page: Outline) -> list[str]:
    """Each piece's words, without the targets of its links."""
    text = _LINK_TARGET.sub(lambda target: " " * len(target[0]), page.text)
    return [fold(text[piece.start : piece.end]) for piece in page.pieces]


def relevance(page: Outline, words: list[str], terms: list[Term]) -> list[float]:
    """BM25 in which a term also counts, for less, in nearby pieces and in the section that it heads."""
    count = len(words)
    scores = [0.0] * count
    sections = {heading.first: heading.stop for heading in page.headings}
    spread = [(d, _NEARBY * _FADE ** (abs(d) - 1) if d else 1.0) for d in range(-_REACH, _REACH + 1)]
    for term in terms:
        found = term.find(words)
        if not found:
            continue
        frequency = [0.0] * (count + _REACH)
        for index in found:
            for distance, share in spread:
                frequency[index + distance] += share
            for below in range(index + 1, sections.get(index, 0)):
                frequency[below] += _HEADING
        weight = term.weight * math.log(1 + (count - len(found) + 0.5) / (len(found) + 0.5))
        scores = [
            s + weight * f / (f + _SATURATION) if f else s for s, f in zip(scores, frequency, strict=False)
        ]
    return scores


def ranking(page: Outline, scores: list[float], budget: int) -> list[int]:
    """The pieces, best first. The opening says what a page is about, so it is favoured."""
    best = max(scores, default=0) or 1
    worth = [
        score / best + _OPENING / (1 + piece.start / _OPENING_CHARS)
        for score, piece in zip(scores, page.pieces, strict=True)
    ]
    return sorted(range(len(worth)), key=worth.__getitem__, reverse=True)
