"""Reads an upstream's server-sent events.

A busy worker gathers the chunks of its fast streams, since waking for each one is most of their cost.
"""

import asyncio
import math
import re
import time
from codecs import BOM_UTF8

import aiohttp

from gateway.upstream.errors import UpstreamError

MAX_REPLY_BYTES = 64 * 2**20
"""The limit for one event or one whole reply. It is high because generated images arrive inline."""
ERROR_MARK = b"error:"
"""The reader puts this before the data of an event that the stream marked as an error."""
_PLAIN_EVENT = re.compile(rb"^(?:event: (?!error)[\w.]++\n)?data: (\{.*+)\n\n", re.MULTILINE)

_TICK_SECONDS = 0.026
_BUSY_STREAMS = 8
_FIRST_EVENTS = 10
"""No stream is held up before its first visible text. If none is recognised, the wait ends after these."""
_TEXT = rb'([^"\\]*+(?:\\.[^"\\]*+)*+)'
_TEXT_DELTA = re.compile(
    rb"""([^\[]*?(?:\[[^\[]*?)?  # a second list, such as of logprobs, would belong to one chunk alone
        "(?:delta":\ ?\{(?:"role":\ ?"assistant",\ ?)?"(?:content|reasoning_content|reasoning)
          |text_delta",\ ?"text
          |thinking_delta",\ ?"thinking)":\ ?")
        %b("\}[^\[]*+)"""
    % _TEXT,
    re.VERBOSE,
)
_RESPONSES_TEXT = b'"response.output_text.delta"'
_RESPONSES_DELTA = re.compile(rb'((?:[^\[]|\[\])*?"delta": ?")%b("(?:[^\[]|\[\])*+)' % _TEXT)
_RESPONSES_EXTRAS = re.compile(rb', ?"(?:sequence_number": ?\d++|obfuscation": ?"[^"\\]*+")')
"""These differ in each delta and stand anywhere in it. The gateway passes on neither."""
_ENDING = re.compile(rb'(?:, ?"obfuscation": ?"[^"\\]*+")? *+\} *+\Z')
"""OpenAI pads an event with this field, and Anthropic with spaces, to hide the length of its text."""
_LONGEST_JOINED = 2000
_QUOTE, _CR = b'"\r'
"""As integers, since `in` takes several times as long to look for bytes."""


class EventReader:
    def __init__(self) -> None:
        self._unfinished_line = bytearray()
        self._data: list[bytes] = []
        self._size = 0
        self._is_error = False
        self._after_cr = False

    def feed(self, received: bytes) -> list[bytes]:
        """Return the data of each event that these bytes complete."""
        is_between_events = not (self._data or self._unfinished_line or self._is_error)
        if is_between_events and _CR not in received:
            parts = _PLAIN_EVENT.split(received)
            if not any(parts[::2]):  # most reads hold whole events and nothing else
                self._after_cr = False
                return parts[1::2]
        if self._after_cr:
            received = received.removeprefix(b"\n")
        self._after_cr = received.endswith(b"\r")
        self._size += len(received)
        if self._size > MAX_REPLY_BYTES:
            raise UpstreamError.broken("The upstream sent a stream event of more than 64 MB.")

        lines = received.splitlines()
        rest = lines.pop() if lines and not received.endswith((b"\n", b"\r")) else b""
        if lines and self._unfinished_line:
            lines[0] = bytes(self._unfinished_line) + lines[0]
            self._unfinished_line.clear()
        self._unfinished_line += rest

        events = []
        for line in lines:
            if line.startswith(b"data: "):
                self._data.append(line[6:])
            elif line:
                self._read_field(line)
            elif data := self._dispatch():
                events.append(data)
        return events

    def _read_field(self, line: bytes) -> None:
        name, _, value = line.removeprefix(BOM_UTF8).partition(b":")
        if name in (b"data", b"error"):  # older llama.cpp writes `error:` in place of `data:`
            self._data.append(value.removeprefix(b" "))
        if name == b"error" or (name == b"event" and value.strip() == b"error"):
            self._is_error = True

    def _dispatch(self) -> bytes:
        data = b"\n".join(self._data).strip()
        self._data.clear()
        self._size = 0
        is_error, self._is_error = self._is_error, False
        return ERROR_MARK + data if is_error else data


class Pacer:
    """One for each worker. Its streams wait for the same tick, so that one wake serves them all."""

    def __init__(self) -> None:
        self.streams = 0
        self._paused: list[asyncio.Transport] = []
        self._ticked_at = -math.inf

    def pause(self, transport: asyncio.Transport) -> None:
        """Leave what arrives in the socket until the next tick."""
        if not self._paused:
            # The time that the last tick's chunks took counts, so that a slow machine delays them no more.
            left = self._ticked_at + _TICK_SECONDS - time.monotonic()
            asyncio.get_running_loop().call_later(left if left > 0 else _TICK_SECONDS, self._tick)
        self._paused.append(transport)
        transport.pause_reading()

    def _tick(self) -> None:
        paused, self._paused, self._ticked_at = self._paused, [], time.monotonic()
        for transport in paused:
            if not transport.is_closing():
                transport.resume_reading()


class PacedStream:
    """Reads one reply's events."""

    def __init__(self, pacer: Pacer, response: aiohttp.ClientResponse) -> None:
        self._pacer = pacer
        self._response = response
        self._reader = EventReader()
        self._count = 0
        self._read_at = 0.0
        self._has_begun = self._is_fast = False
        self._frame = (b"\n", b"\n")
        """What came before and after the text in the latest text delta, less its ending."""
        self.has_ended = False

    def __enter__(self) -> "PacedStream":
        self._pacer.streams += 1
        return self

    def __exit__(self, *_: object) -> None:
        self._pacer.streams -= 1

    async def read(self) -> list[bytes]:
        """Wait for more of the stream, and return the data of the events that it completes."""
        response, is_busy = self._response, self._pacer.streams >= _BUSY_STREAMS
        if is_busy and self._is_fast and (connection := response.connection) and connection.transport:
            self._pacer.pause(connection.transport)
        received = await response.content.readany()
        self.has_ended = not received
        events = self._reader.feed(received or b"\n\n")
        if not self._has_begun:
            self._count += len(events)
            self._has_begun = self._count > _FIRST_EVENTS or any(map(_shows_text, events))
        if not is_busy:
            return events
        before, self._read_at = self._read_at, time.monotonic()
        self._is_fast = self._has_begun and self._read_at - before < _TICK_SECONDS * len(events)
        return self._joined(events) if len(events) > 1 else events

    def _joined(self, events: list[bytes]) -> list[bytes]:
        """Make one event of each run of text deltas that differ in nothing but their text and padding."""
        joined: list[bytes] = []
        (head, tail), run = self._frame, None  # `run` is the text of the last event, if more may join it
        for given in events:
            event = _RESPONSES_EXTRAS.sub(b"", given) if _RESPONSES_TEXT in given else given
            text, _, ending = event[len(head) :].partition(tail)
            is_alike = event.startswith(head) and (ending == b"}" or _ENDING.match(ending))
            if not is_alike or _QUOTE in text or text.endswith(b"\\"):
                run = None
                if found := _text_delta(event):
                    head, tail = self._frame = found[1], _ENDING.sub(b"", found[3])
                    run = found[2] if tail != found[3] else None
            elif run is not None and len(run) < _LONGEST_JOINED:
                run += text
                joined[-1] = b"".join((head, run, tail, ending))
                continue
            else:
                run = text
            joined.append(event)
        return joined


def _text_delta(event: bytes) -> re.Match[bytes] | None:
    """Match a short event that holds one text and nothing else to add up, such as a second choice."""
    if len(event) >= _LONGEST_JOINED or event.count(b'"delta"') > 1:
        return None
    return (_RESPONSES_DELTA if _RESPONSES_TEXT in event else _TEXT_DELTA).fullmatch(event)


def _shows_text(event: bytes) -> bool:
    return bool((found := _text_delta(event)) and found[2].replace(b"\\n", b"").strip())
