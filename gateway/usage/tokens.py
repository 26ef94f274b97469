"""Token counts: those that an upstream reports, and our estimate where it has not."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import orjson

from gateway.messages import Json, text_of

# Bytes rather than characters, so that one figure serves every script.
BYTES_PER_TOKEN = 3.6
_TOKENS_PER_MESSAGE = 6
_TOKENS_PER_ATTACHMENT = 800
_IMPLAUSIBLE = 10**9


@dataclass(slots=True)
class TokenUsage:
    input: int = 0
    """Includes the tokens that a prompt cache read or wrote."""
    output: int = 0
    cached: int = 0
    cache_written: int = 0
    reasoning: int = 0
    reported: Json = field(default_factory=dict)
    """The upstream's own `usage` object, so that unknown fields pass through. It is empty for an estimate."""
    native: Json = field(default_factory=dict)
    """The same in the upstream's own protocol, where that is not chat."""
    rounds: tuple["TokenUsage", ...] = ()
    """In a sum, what each round added."""
    cache_written_1h: int = 0
    """The part of `cache_written` that went to Anthropic's one-hour cache."""
    is_estimated: bool = False

    @classmethod
    def from_json(cls, usage: Json) -> "TokenUsage":
        """Read a `usage` object in the spelling of chat completions or of Responses."""
        read = usage.get("prompt_tokens_details") or usage.get("input_tokens_details")
        written = usage.get("completion_tokens_details") or usage.get("output_tokens_details")
        output = _count(usage, "completion_tokens", "output_tokens")
        total = _count(usage, "total_tokens")
        prompt = _count(usage, "prompt_tokens", "input_tokens") or max(0, total - output)
        # Gemini and xAI count hidden reasoning only in the total.
        found = cls(prompt, max(output, total - prompt), reported=usage)
        if isinstance(read, dict):
            found.cached = _count(read, "cached_tokens")
            found.cache_written = _count(read, "cache_creation_tokens", "cache_write_tokens")
            if lifetimes := read.get("cache_creation_token_details"):  # litellm's spelling
                found.cache_written_1h = _count(lifetimes, "ephemeral_1h_input_tokens")
        found.cache_written = found.cache_written or _count(usage, "cache_creation_input_tokens")
        found.reasoning = _count(written, "reasoning_tokens") if written else 0
        return found

    @property
    def total(self) -> int:
        return self.input + self.output

    def __add__(self, other: "TokenUsage") -> "TokenUsage":
        return TokenUsage(
            self.input + other.input,
            self.output + other.output,
            self.cached + other.cached,
            self.cache_written + other.cache_written,
            self.reasoning + other.reasoning,
            _sum(self.reported, other.reported),
            _sum(self.native, other.native),
            (*self.rounds, other),
            self.cache_written_1h + other.cache_written_1h,
        )

    def with_input(self, tokens: int) -> "TokenUsage":
        """Return this sum with one round's input count, for clients that read it as the size of the chat."""
        usage = {name: value for name, value in self.reported.items() if name != "prompt_tokens_details"}
        usage |= {"prompt_tokens": tokens, "total_tokens": tokens + self.output} if usage else {}
        last = self.rounds[-1]
        return TokenUsage(tokens, self.output, last.cached, last.cache_written, self.reasoning, usage)


def estimate_tokens(messages: Iterable[Json], tools: object = None) -> int:
    """Estimate from the size, since no tokenizer is right for every model and none is cheap."""
    size, fixed = len(orjson.dumps(tools)) if tools else 0, 0
    for message in messages:
        size += len(text_of(message).encode()) + len(str(message.get("reasoning_content") or ""))
        if (native := message.get("native")) and message.get("tool_calls"):  # only it has the arguments
            size += len(orjson.dumps(native))
        elif calls := message.get("tool_calls"):
            size += len(orjson.dumps(calls))
        fixed += _TOKENS_PER_MESSAGE
        if isinstance(parts := message.get("content"), list):
            fixed += _TOKENS_PER_ATTACHMENT * sum("text" not in part for part in parts)
    return round(size / BYTES_PER_TOKEN) + fixed


def _count(holder: object, *names: str) -> int:
    for name in names if isinstance(holder, dict) else ():
        count = holder.get(name)  # type: ignore[attr-defined]
        if count and type(count) in (int, float) and 0 < count < _IMPLAUSIBLE:
            return int(count)
    return 0


def _sum(earlier: Json, later: Json) -> Json:
    if not (earlier and later):
        return earlier or later
    total = dict(earlier)
    for name, value in later.items():
        held = total.get(name)
        if isinstance(value, dict) and isinstance(held, dict):
            total[name] = _sum(held, value)
        elif type(value) in (int, float) and type(held) in (int, float):
            total[name] = held + value
        elif value is not None:
            total[name] = value
    return total
