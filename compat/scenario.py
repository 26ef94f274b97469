"""What every framework is asked to do, and what it makes of the replies."""

from dataclasses import dataclass, field

from pydantic import BaseModel

from tests.support.web import OSLO

QUESTION = "What is the weather in Oslo?"
FOLLOW_UP = "And tomorrow?"
FOUND = "Today: snow, -7 C."
ANSWER = f"It snows in [Oslo]({OSLO})."


class Forecast(BaseModel):
    city: str
    celsius: int


def calendar(day: str) -> str:
    """Look up the user's plans."""
    return f"Skiing on {day}"


@dataclass
class Scenario:
    api: str
    """`chat`, `responses` or `messages`, as the set-up snippets name their models."""
    stream: bool
    questions: list[str] = field(default_factory=lambda: [QUESTION])
    own_tool: bool = False
    built_in_search: bool = False
    """On Messages, with the fetch tool beside it."""
    mcp: bool = False
    structured: str | None = None
    """By the API's own `format`, or as the arguments of a `tool`."""


@dataclass
class Reply:
    output: str | dict
    """In a stream, text is put together from the deltas."""
    cited: list[str]
    searches: int
    """The calls of its built-in web tools that the framework recognised."""
