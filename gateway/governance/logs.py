"""The log: one JSON object a line on standard error, with the request's id and no secrets."""

import logging
import os
from collections.abc import Collection
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import orjson

from gateway.governance.log_writer import LogWriter
from gateway.governance.settings import ObservabilitySettings
from gateway.governance.text import Scrubber, printable

current_request_id: ContextVar[str | None] = ContextVar("request_id", default=None)

_STDERR = 2
_OWN_LOGGERS = ("gateway", "toolkit")
_MAX_CHARS = 20_000


@dataclass(slots=True)
class Events:
    """Many lines, already scrubbed, as one message: a log record costs more than the rest of a visit."""

    lines: list[dict[str, Any]]

    def __str__(self) -> str:
        return b"\n".join(map(orjson.dumps, self.lines)).decode()


def configure_logging(settings: ObservabilitySettings, secrets: Collection[str]) -> None:
    """Send this process's logging and warnings to standard error. Calling it again only updates."""
    if not _handlers():
        logging.getLogger().addHandler(_Handler(LogWriter(_STDERR)))
        logging.captureWarnings(True)
    update_logging(settings, secrets)


def update_logging(settings: ObservabilitySettings, secrets: Collection[str]) -> None:
    """Does nothing in a program that has not called `configure_logging`."""
    for handler in _handlers():
        handler.scrubber = Scrubber(secrets)
        handler.as_text = settings.log_format == "text" or (
            settings.log_format == "auto" and os.isatty(_STDERR)
        )
        handler.setLevel(settings.log_level.upper())
        for name in _OWN_LOGGERS:
            logging.getLogger(name).setLevel(handler.level)


def drain_logging() -> None:
    """Wait briefly for waiting lines: a worker that ends by a signal runs no exit handlers."""
    for handler in _handlers():
        handler.flush()


def _handlers() -> list["_Handler"]:
    return [handler for handler in logging.getLogger().handlers if isinstance(handler, _Handler)]


class _Handler(logging.Handler):
    def __init__(self, writer: LogWriter) -> None:
        super().__init__()
        self.scrubber = Scrubber(())
        self.as_text = False
        self._writer = writer

    def emit(self, record: logging.LogRecord) -> None:
        # Below warning, libraries log the URLs and bodies that they send.
        if record.levelno < logging.WARNING and record.name.partition(".")[0] not in _OWN_LOGGERS:
            return
        lines = record.msg.lines if isinstance(record.msg, Events) else [self._line(record)]
        if dropped := self._writer.take_dropped():
            message = f"{dropped} log lines were dropped because nothing was reading standard error"
            lines = [{"time": datetime.now(UTC), "level": "warning", "message": message}, *lines]
        self._writer.write([_text(line) if self.as_text else orjson.dumps(line) for line in lines])

    def flush(self) -> None:
        self._writer.drain()

    def _line(self, record: logging.LogRecord) -> dict[str, Any]:
        try:
            message = record.getMessage()
        except Exception:  # arguments that do not fit the format must not fail the code that logged
            message = str(record.msg)
        line = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "message": self.scrubber.scrub(message, _MAX_CHARS),
            "logger": record.name,
        }
        if request_id := current_request_id.get():
            line["request_id"] = request_id
        if record.exc_info:
            traceback = logging.Formatter().formatException(record.exc_info)
            line["traceback"] = self.scrubber.scrub(traceback, _MAX_CHARS)
        return line


def _text(line: dict[str, Any]) -> bytes:
    fields = {name: value for name, value in line.items() if value not in (None, "") and name != "logger"}
    words = [f"{fields.pop('time').astimezone():%H:%M:%S}", fields.pop("level").upper()]
    words.append(printable(fields.pop("message", "")))
    traceback = [f"\n  {printable(row)}" for row in fields.pop("traceback", "").splitlines()]
    words += [f"{name}={printable(str(value))}" for name, value in fields.items()]
    return "".join([" ".join(words), *traceback]).encode()
