"""The shape of a tool and of its result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from toolkit.caller import Caller
from toolkit.providers.types import Attempt

JsonType = Literal["string", "integer", "number", "boolean", "array", "object"]


@dataclass(frozen=True, slots=True)
class Parameter:
    name: str
    type: JsonType
    """An array holds strings."""
    description: str
    required: bool = False
    brief: str | None = None
    """The description in the short schema that models pay for on every request; None leaves it out."""
    aliases: tuple[str, ...] = ()
    alternatives: tuple[str, ...] = ()
    """Parameters that can stand in for this required one."""
    plural: str | None = None
    """The array parameter that takes over when this string is given as a list."""
    records: bool = False
    """Whether this array's items may also be objects."""


class ArgumentError(ValueError):
    """An argument cannot be used. A tool may raise it; the caller gets the message as an `invalid` result."""


@dataclass(frozen=True, slots=True)
class Source:
    url: str
    title: str
    excerpt: str = ""


@dataclass(slots=True)
class ToolResult:
    data: dict[str, Any]
    """The full result. It has `status` (ok, degraded, empty, failed, invalid or refused) and `results`."""
    text: str
    """The same for a model, in as few tokens as serve."""
    sources: Sequence[Source] = ()
    """The hits and pages in `text`, in order."""
    links: Sequence[str] = ()
    """Other URLs that the web showed in `text`. A URL that only echoes the arguments is not one."""
    attempts: Sequence[Attempt] = ()
    """The provider requests that this very call made: none when the cache answered."""
    cached: bool = False
    untrusted: bool = False
    """Whether `text` holds words from the web."""
    cost: float = 0.0
    """US dollars for `attempts`, at the providers' prices."""

    @property
    def status(self) -> str:
        return str(self.data["status"])

    @classmethod
    def error(cls, status: Literal["failed", "invalid", "refused"], message: str) -> "ToolResult":
        return cls({"status": status, "results": [], "error": message}, f"Error: {message}")


class Tool(Protocol):
    name: str
    description: str
    brief: str
    """The description in the short schema."""
    parameters: tuple[Parameter, ...]

    async def run(self, arguments: Mapping[str, Any], caller: Caller) -> ToolResult:
        """Run with arguments that already have their declared names and types."""
        ...
