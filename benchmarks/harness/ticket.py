"""What a client asks of the stub model, carried in the question so that it passes through any proxy."""

import hashlib
import itertools
import re
from dataclasses import dataclass
from typing import Self

from benchmarks.harness import texts

_WRITTEN = re.compile(r"\(ticket (\w+), (\d+) words, (\d+) ms apart, (\d+) hits\)(?: Read (http\S+))?")
IN_DEPTH = " in depth"
"""Ends a query for which the stub provider has twenty hits rather than ten."""


@dataclass(frozen=True, slots=True)
class Ticket:
    id: str
    """Never used twice, so that no cache can answer."""
    words: int
    pause_ms: int
    hits: int
    """The hits that the model asks for before it answers; 0 for no search."""
    page: str | None = None
    """The URL that the model reads before it answers."""

    @classmethod
    def find(cls, text: str) -> Self | None:
        found = _WRITTEN.search(text)
        return cls(found[1], int(found[2]), int(found[3]), int(found[4]), found[5]) if found else None

    @property
    def question(self) -> str:
        order = f"ticket {self.id}, {self.words} words, {self.pause_ms} ms apart, {self.hits} hits"
        return f"Explain {texts.TOPIC}. ({order})" + (f" Read {self.page}" if self.page else "")

    @property
    def query(self) -> str:
        return f"{texts.TOPIC} {self.id}{IN_DEPTH if self.hits > 10 else ''}"

    @property
    def arguments(self) -> dict[str, object]:
        """Of the tool call."""
        return {"urls": [self.page]} if self.page else {"query": self.query, "count": self.hits}

    @property
    def urls(self) -> list[str]:
        """What the search or the page must show."""
        if self.page:
            return [link_in(self.page)]
        return [hit["url"] for hit in texts.hits(mark_of(self.query), self.hits)] if self.hits else []

    def answer(self, questions: int, earlier_results: int, has_tools: bool, urls: list[str]) -> list[str]:
        """The answer, a piece for each chunk. It tells what reached the model, for the client to check."""
        pieces = [f"{self.id}:", f" {questions} questions,", f" {earlier_results} earlier results,"]
        pieces += [f" tools {has_tools},", f" {len(urls)} hits."]
        pieces += [f" [source]({url})" for url in sorted(urls)[:2]]
        filler = itertools.islice(itertools.cycle(texts.WORDS), max(0, self.words - len(pieces)))
        return [*pieces, *(f" {word}" for word in filler)]


def link_in(page: str) -> str:
    """The URL that the stub's page names. A proxy can learn it only by reading."""
    return f"https://survey.example/{mark_of(page)}"


def mark_of(query: str) -> str:
    """The ending of the stub provider's URLs for a query. A proxy can learn it only by searching."""
    return hashlib.sha256(query.encode()).hexdigest()[:6]
