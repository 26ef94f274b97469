"""A few passages of a text, with their offsets."""

from dataclasses import dataclass

from toolkit.extract.passages.pieces import Outline, outline
from toolkit.extract.passages.scores import relevance, searchable
from toolkit.extract.passages.terms import terms_of


@dataclass(frozen=True, slots=True)
class Span:
    start: int
    end: int
    text: str
    score: float


def spans(text: str, query: str | None) -> list[Span]:
    """Up to three passages that do not overlap, in page order."""
    page: Outline = outline(text)
    scores = relevance(page, searchable(page), terms_of(query or ""))
    best = sorted(sorted(range(len(scores)), key=scores.__getitem__, reverse=True)[:3])
    return [Span(p.start, p.end, text[p.start : p.end], scores[i]) for i in best for p in [page.pieces[i]]]
