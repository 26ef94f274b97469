"""Tool calls that arrive as text, because the upstream has no parser for its model's markup."""

import re
from collections.abc import Collection

import orjson

from gateway.upstream.arguments import parse
from gateway.upstream.calls import ToolCall, new_call_id

_OPENERS = ("<tool_call>", "<function=", "<｜DSML｜")
_MAX_HELD = 16_000

_ENVELOPE = re.compile(
    r"\s*(?:<tool_call>\s*(?P<json>\{.*?\})\s*</tool_call>"
    r"|(?:<tool_call>\s*)?<function=(?P<name>[\w.-]+)>(?P<body>.*?)</function>(?:\s*</tool_call>)?"
    r'|(?:<｜DSML｜\w+_calls>\s*)?<｜DSML｜invoke name="(?P<dsml_name>[\w.-]+)">(?P<dsml_body>.*?)'
    r"</｜DSML｜invoke>(?:\s*</｜DSML｜\w+_calls>)?)",
    re.DOTALL,
)
_PARAMETER = re.compile(
    r'<(?:parameter=|｜DSML｜parameter name=")(\w+)[^>]*>(.*?)</(?:｜DSML｜)?parameter>', re.DOTALL
)
_GOES_ON_AS_PROSE = re.compile(
    r"\s*<tool_call>\s*[^\s{<]|.*</(?:tool_call|function|｜DSML｜\w+_calls)>\s*[^\s<]", re.DOTALL
)
_FENCE = re.compile(r"^ *(?:```|~~~)", re.MULTILINE)


class MarkupWatch:
    """Holds back text that may be a call: envelopes that start a line, outside a fence, and end the reply.

    Blank text at the start is held too, since it often only leads up to a call.
    """

    def __init__(self) -> None:
        self._shown: list[str] = []
        self._held = ""

    def feed(self, text: str) -> str:
        """The text that has proved ordinary."""
        if self._held or "<" in text or not self._shown:
            text = self._held + text
            start = self._suspect_start(text)
            text, self._held = text[:start], text[start:]
        if text:
            self._shown.append(text)
        return text

    def finish(self, names: Collection[str]) -> tuple[list[ToolCall], str]:
        """The calls of those tools that the held text spells out, or else that text."""
        calls = []
        position = 0
        while envelope := _ENVELOPE.match(self._held, position):
            calls.append(_read_call(envelope))
            position = envelope.end()
        if calls and not self._held[position:].strip() and all(call.name in names for call in calls):
            return calls, ""
        return [], self._held

    def _suspect_start(self, text: str) -> int:
        if not self._shown and len(text) < _MAX_HELD and (not text.strip() or _may_be_call(text.lstrip())):
            return 0
        for bracket in re.finditer("<", text):
            start = bracket.start()
            if _may_be_call(text[start : start + _MAX_HELD + 1]) and self._starts_a_free_line(text[:start]):
                return start
        return len(text)

    def _starts_a_free_line(self, before: str) -> bool:
        if not ("".join(self._shown[-1:]) + before).endswith(("\n", "</think>")):
            return False
        return len(_FENCE.findall("".join(self._shown) + before)) % 2 == 0


def _may_be_call(text: str) -> bool:
    if text.startswith(_OPENERS):
        return len(text) <= _MAX_HELD and not _GOES_ON_AS_PROSE.match(text)
    return any(opener.startswith(text) for opener in _OPENERS)


def _read_call(envelope: re.Match[str]) -> ToolCall:
    if envelope["json"]:
        written = parse(envelope["json"]) or {}
        name, arguments = written.get("name"), written.get("arguments", written.get("parameters", {}))
    else:
        name, body = (
            envelope["name"] or envelope["dsml_name"],
            envelope["body"] or envelope["dsml_body"] or "",
        )
        arguments = parse(body) or {key: value.strip() for key, value in _PARAMETER.findall(body)}
    text = arguments if isinstance(arguments, str) else orjson.dumps(arguments).decode()
    return ToolCall(id=new_call_id(), name=str(name), arguments=text)
