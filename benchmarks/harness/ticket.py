"""What a client asks of the stub model, carried in the question so that it passes through any proxy."""

import hashlib
import itertools
import re
from dataclasses import dataclass
from typing import Self

from benchmarks.harness import texts

_WRITTEN = re.compile(r"\(ticket (\w+), (\d+) words, (\d+) ms apart, (\d+) hits\)")


@dataclass(frozen=True, slots=True)
class Ticket:
    id: str
    """Never used twice, so that no cache can answer."""
    words: int
    pause_ms: int
    hits: int
    """The hits that the model asks for before it answers; 0 for no search."""

    @classmethod
    def find(cls, text: str) -> Self | None:
        found = _WRITTEN.search(text)
        return cls(found[1], int(found[2]), int(found[3]), int(found[4])) if found else None

    @property
    def question(self) -> str:
        order = f"ticket {self.id}, {self.words} words, {self.pause_ms} ms apart, {self.hits} hits"
        return f"Explain {texts.TOPIC}. ({order})"

    @property
    def query(self) -> str:
        return f"{texts.TOPIC} {self.id}"

    def answer(self, questions: int, has_tools: bool, urls: list[str]) -> list[str]:
        """The answer, a piece for each chunk. It tells what reached the model, for the client to check."""
        pieces = [f"{self.id}:", f" {questions} questions,", f" tools {has_tools},", f" {len(urls)} hits."]
        pieces += [f" [source]({url})" for url in sorted(urls)[:2]]
        filler = itertools.islice(itertools.cycle(texts.WORDS), max(0, self.words - len(pieces)))
        return [*pieces, *(f" {word}" for word in filler)]


def mark_of(query: str) -> str:
    """The ending of the stub provider's URLs for a query. A proxy can learn it only by searching."""
    return hashlib.sha256(query.encode()).hexdigest()[:6]
