"""What a chat stream shows while tools run: Open WebUI's events, or lines of reasoning for other apps."""

import re
from typing import Any

from gateway.loop.citations import as_text
from gateway.messages import Json
from gateway.tools.executor import ToolFinished, ToolStarted

_WORDS = {
    "search": ("Searching the web", "Search", "Found", "source"),
    "fetch": ("Reading", "Reading", "Read", "page"),
}
_SUBJECT_CHARS = 200

# These invisible characters enclose progress, so that it is known when a client sends its reasoning back.
_OPEN, _CLOSE = "\u2063\u2064", "\u2064\u2063"
_MARKED = rf"{_OPEN}[^\u2063\u2064]*+{_CLOSE}"
_PROGRESS = re.compile(rf"<think>\s*+(?:{_MARKED}\s*+)++</think>\s*|{_MARKED}")
_REASONING_FIELDS = ("reasoning_content", "reasoning", "thinking")


def describe(event: ToolStarted | ToolFinished) -> str:
    """Say in one line what a call is doing, or how it ended."""
    call = event if isinstance(event, ToolStarted) else event.call
    tool, title = call.tool, call.tool.title or call.tool.name
    doing, name, done, thing = _WORDS.get(tool.traits.hosted or "", (title, title, "", ""))
    if isinstance(event, ToolStarted):
        state = doing
    elif event.result.has_failed:
        state = f"{name} {'failed' if event.result.was_run else 'did not run'}"
    else:
        count = len(event.result.sources)
        state = f"{done} {count or 'no'} {thing}{'s' * (count != 1)}" if done else f"{name} finished"
    words = " ".join(", ".join(call.subjects).split())
    subjects = "".join(filter(str.isprintable, words[:_SUBJECT_CHARS])) + "…" * (len(words) > _SUBJECT_CHARS)
    return f"{state}: {subjects}" if subjects else state


def status_event(event: ToolStarted | ToolFinished, *, is_done: bool) -> Json:
    status: Json = {"description": describe(event), "done": is_done}
    sources = event.result.sources if isinstance(event, ToolFinished) else ()
    # Open WebUI asks Google for each item's icon, which would tell it the company's own addresses.
    if items := [{"title": each.title or each.url, "link": each.url} for each in sources if not each.private]:
        status |= {"action": "web_search", "items": items}
    return {"type": "status", "data": status}


def reasoning_line(event: ToolStarted | ToolFinished, *, follows_output: bool) -> str:
    """The subjects are the model's words, and apps render reasoning as Markdown, so they are escaped."""
    paragraph_break = "\n\n"
    return f"{_OPEN}{paragraph_break * follows_output}{as_text(describe(event))}{paragraph_break}{_CLOSE}"


def may_hold_progress(body: bytes) -> bool:
    """Tell from a request's bytes, which is far quicker than looking through its messages.

    `rfind` skips along to a mark's first byte, and so takes a third of the time of `in`.
    """
    return (b"\xa4" in body and body.rfind(b"\xe2\x81\xa4") >= 0) or body.rfind(b"\\u2064") >= 0


def without_progress(value: Any) -> Any:
    """Take progress out of messages, wherever an app has put it, and drop reasoning that held no more."""
    if isinstance(value, str):
        return _PROGRESS.sub("", value)
    if isinstance(value, list):
        return list(map(without_progress, value))
    if not isinstance(value, dict):
        return value
    kept = {name: without_progress(each) for name, each in value.items()}
    return {name: each for name, each in kept.items() if each or not _was_reasoning(name, value[name])}


def _was_reasoning(name: str, value: object) -> bool:
    return name in _REASONING_FIELDS and bool(value)
