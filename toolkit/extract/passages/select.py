"""The best passages of a text within a budget."""

from collections.abc import Iterable
from itertools import groupby

from toolkit.extract.passages.pieces import LONGEST, Outline, outline
from toolkit.extract.passages.scores import ranking, relevance, searchable
from toolkit.extract.passages.terms import terms_of

GAP = "[…]"

_GAP_COST = len(GAP) + 2
_SMALLEST_BUDGET = 40


def select(text: str, query: str, budget: int) -> str:
    """The passages that best answer `query`, word for word and in page order, with `GAP` for the rest.

    The result has at most `budget` characters. A query that matches nothing gives the opening.
    """
    if len(text) <= budget or budget < _SMALLEST_BUDGET:
        return text[: max(budget, 0)]
    page = outline(text, min(LONGEST, budget - 2 * _GAP_COST))
    scores = relevance(page, searchable(page), terms_of(query))
    selection = _Selection(page, budget)
    for index in ranking(page, scores, budget):
        piece = page.pieces[index]
        if piece.kind != "heading":
            selection.add({index, *piece.context})
    return selection.render()


class _Selection:
    def __init__(self, page: Outline, budget: int) -> None:
        self._page = page
        self._kept: set[int] = set()
        self.room = budget - _GAP_COST

    def add(self, indexes: Iterable[int]) -> bool:
        """Keep all of these pieces, or none if they do not fit."""
        new = [index for index in indexes if index not in self._kept]
        cost = 0
        for index in new:
            piece = self._page.pieces[index]
            gaps = self._is_left_out(index - 1) + self._is_left_out(index + 1) - 1
            cost += piece.end - piece.start + gaps * _GAP_COST
            self._kept.add(index)
        if cost > self.room:
            self._kept.difference_update(new)
            return False
        self.room -= cost
        return True

    def _is_left_out(self, index: int) -> bool:
        return 0 <= index < len(self._page.pieces) and index not in self._kept

    def render(self) -> str:
        pieces, parts = self._page.pieces, []
        for kept, run in groupby(range(len(pieces)), self._kept.__contains__):
            indexes = list(run)
            passage = self._page.text[pieces[indexes[0]].start : pieces[indexes[-1]].end]
            parts.append(passage.rstrip().lstrip("\r\n") if kept else GAP)
        return "\n".join(parts)
