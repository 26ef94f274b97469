"""The response object, and the events that begin and end its stream."""

import time

import orjson

from gateway.api.request import Request
from gateway.api.responses.archive import new_response_id
from gateway.api.responses.ask import Order
from gateway.api.responses.items import Wire
from gateway.api.responses.output import Output
from gateway.errors import ApiError
from gateway.loop.events import Answer, Event, Piece, Started, ToolStarted
from gateway.loop.usage import token_count
from gateway.messages import Json
from gateway.upstream.errors import UpstreamError
from gateway.upstream.quirks import is_overflow

# fmt: off
_ECHOED: Json = {
    "background": False, "instructions": None, "max_output_tokens": None, "max_tool_calls": None,
    "metadata": {}, "parallel_tool_calls": True, "previous_response_id": None, "prompt_cache_key": None,
    "reasoning": {"effort": None, "summary": None}, "safety_identifier": None, "store": True,
    "temperature": None, "text": {"format": {"type": "text"}}, "tool_choice": "auto", "tools": [],
    "top_logprobs": None, "top_p": None, "truncation": "disabled", "user": None,
}
# fmt: on
_INCOMPLETE_REASONS = {"length": "max_output_tokens", "content_filter": "content_filter"}
_FAILURE_CODES = {400: "invalid_prompt", 424: "invalid_prompt", 429: "rate_limit_exceeded"}
"""Agents send a request again after any other."""


class Reply:
    def __init__(self, request: Request, body: Json, order: Order) -> None:
        self.id = new_response_id()
        self._order = order
        self._wire = Wire(self.id, stream=order.ask.stream)
        self._output = Output(
            self._wire, order, request.setup.toolkit, cites=request.team.citations.annotations
        )
        self._response: Json = {
            "id": self.id,
            "object": "response",
            "created_at": int(time.time()),
            "status": "in_progress",
            "model": body["model"],
            "output": self._wire.items,
            "error": None,
            "incomplete_details": None,
            "usage": None,
            **_echo(body),
        }

    def encode(self, event: Event) -> bytes:
        if type(event) is not Piece:
            if isinstance(event, Started):
                self._response["model"] = event.model
                self._begin()
            elif isinstance(event, ToolStarted) and self._order.shows_searches:
                self._begin()  # no sooner: until the stream begins, an error still gets a real status
        self._output.add(event)
        return self._wire.take()

    def finish(self, answer: Answer) -> bytes:
        """The whole response."""
        reason = _INCOMPLETE_REASONS.get(answer.finish_reason)
        status = "incomplete" if reason else "completed"
        self._output.finish(answer.citations, status)
        self._response |= {
            "status": status,
            "completed_at": None if reason else int(time.time()),
            "incomplete_details": reason and {"reason": reason},
            "usage": _usage(answer.usage or {}),
            "seekgate": answer.summary,
        }
        return orjson.dumps(self._response)

    def unstored(self) -> bytes:
        """The whole response, once it is known that it could not be kept."""
        self._response["store"] = False
        self._response["seekgate"]["notes"].append("Not stored: it is too large, or the store is down.")
        return orjson.dumps(self._response)

    def closing(self, response: bytes) -> bytes:
        self._wire.send(f"response.{self._response['status']}", response=orjson.Fragment(response))
        return self._wire.take()

    def error_event(self, error: ApiError) -> bytes:
        """The error is both flat, as documented, and nested, which is what makes the OpenAI SDKs raise."""
        self._begin()
        nested = ApiError.openai_body(error)["error"]
        self._wire.send("error", code=error.code, message=error.message, param=error.param, error=nested)
        code = _FAILURE_CODES.get(error.status, "server_error")
        if isinstance(error, UpstreamError) and is_overflow(error):
            code = "context_length_exceeded"  # Codex then compacts instead of trying again
        for item in self._wire.items:
            if item["status"] == "in_progress":
                item["status"] = "incomplete"
        failure = {"status": "failed", "store": False, "error": {"code": code, "message": error.message}}
        self._wire.send("response.failed", response=self._response | failure)
        return self._wire.take()

    def _begin(self) -> None:
        if self._wire.stream and not self._wire.events:
            response = orjson.Fragment(orjson.dumps(self._response))
            self._wire.send("response.created", response=response)
            self._wire.send("response.in_progress", response=response)


def _echo(body: Json) -> Json:
    echo = _ECHOED | {name: value for name, value in body.items() if name in _ECHOED and value is not None}
    choice = echo["tool_choice"]
    if isinstance(choice, dict) and choice["type"].startswith("web_search"):
        echo["tool_choice"] = {"type": "web_search_preview"}  # the one spelling that the SDKs read back
    return echo


def _usage(usage: Json) -> Json:
    read, written = token_count(usage, "prompt_tokens"), token_count(usage, "completion_tokens")
    input_details, output_details = usage.get("prompt_tokens_details"), usage.get("completion_tokens_details")
    return {
        "input_tokens": read,
        "input_tokens_details": {
            "cached_tokens": token_count(input_details, "cached_tokens"),
            "cache_write_tokens": token_count(input_details, "cache_write_tokens")
            or token_count(usage, "cache_creation_input_tokens"),
        },
        "output_tokens": written,
        "output_tokens_details": {"reasoning_tokens": token_count(output_details, "reasoning_tokens")},
        "total_tokens": token_count(usage, "total_tokens") or read + written,
    }
