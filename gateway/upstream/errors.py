"""An upstream's failure, kept as it came so that the client sees what it would have seen without us."""

import re
from collections.abc import Collection, Iterable, Mapping
from itertools import chain
from typing import Any, Self

import orjson

from gateway.errors import ApiError
from gateway.messages import Json
from toolkit.json_text import load_json
from toolkit.redaction import redact

_RELAYED_HEADERS = ("retry-after", "retry-after-ms", "x-should-retry")
_OVERFLOW = (
    r"context[ _](?:length|size|window)|prompt is too long|input is too long|too many (?:input )?tokens"
    r"|input token count|no user query|max_model_len"
)
_REJECTED_CALL = (
    r"tool_use_failed|malformed.function.call|failed_generation|tool call validation|invalid.diff|harmony"
    r"|(?:error|failed|unable|could not)\W+(?:\w+\W+){0,2}pars\w+\W+(?:\w+\W+){0,3}"
    r"(?:tool|function|input at pos)"
    r"|(?:tool|function).call.pars\w+ (?:error|fail)"
    r"|(?:generated|produced|returned) an? (?:invalid|malformed)"
    r"|unexpected token \d+ while|unexpected tokens remaining|output that does not match"
)
_STALE_REASONING = (
    r"bound to a different conversation|invalid .signature. in .thinking|in .redacted_thinking. block"
    r"|blocks in the latest assistant message|invalid_encrypted_content|provided without its required"
    r"|item with id .rs_"
)
_FILTERED = r'"code":"content_(?:filter|policy_violation)"|ContentPolicyViolationError'
_TEMPLATE = r"template|jinja"
_STATUSES = {
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "overloaded_error": 529,
}
"""The statuses that errors inside a stream would have had before it began."""
_WINDOW = r'(?:"n_ctx":|maximum context length is |available context size \(|tokens > )(\d{3,9})'


class UpstreamError(ApiError):
    def __init__(self, status: int, error: Json, headers: Mapping[str, str] | None = None) -> None:
        relayed = {name: headers[name] for name in _RELAYED_HEADERS if name in headers} if headers else None
        param = error.get("param")
        super().__init__(
            status,
            str(error.get("code") or "upstream_error"),
            str(error["message"]),
            param=param if isinstance(param, str) else None,
            headers=relayed,
        )
        self.details = error
        self.is_server_error = status == 500
        """Whether the model's server says that it has failed, as it also does when its template objects."""
        self.is_unreachable = False
        self.is_unanswered = False
        """Whether the server got the request and then fell silent or hung up, so that it may charge."""
        self.is_paid_for = False
        """Whether the model had begun to write, so that to send the request again would cost twice."""

    @classmethod
    def broken(cls, message: str, status: int = 502) -> Self:
        """Make the error for an upstream that gave neither an answer nor an error of its own."""
        return cls(status, {"message": message})

    @classmethod
    def from_body(cls, status: int, body: bytes, headers: Mapping[str, str] | None = None) -> Self:
        try:
            parsed = load_json(body)
        except orjson.JSONDecodeError:
            parsed = body[:500].decode(errors="replace").strip() or f"The upstream answered {status}."
        return cls(status, _error_object(parsed), headers)

    @classmethod
    def from_chunk(cls, chunk: Json) -> Self:
        """Read an error that the upstream reported inside an HTTP 200 reply."""
        error = _error_object(chunk)
        codes = (error.get("code"), error.get("status_code"), error.get("type"))
        statuses = (_STATUSES.get(code) if isinstance(code, str) else code for code in codes)
        status = next((each for each in statuses if isinstance(each, int) and 400 <= each < 600), None)
        failure = cls(status or 502, error)
        failure.is_server_error |= status is None
        return cls(400, error) if failure.status >= 500 and failure.is_overflow else failure

    @property
    def is_request_error(self) -> bool:
        """Whether the request itself is at fault, so that another model would refuse it too."""
        return self.status in (400, 413, 422)

    @property
    def is_outage(self) -> bool:
        """Whether the server is down, busy or broken, so that another one may serve the same request."""
        is_down = self.status in (408, 429) or self.status >= 500
        return is_down and not (self.is_overflow or self.is_rejected_call or self.search(_TEMPLATE))

    @property
    def is_overflow(self) -> bool:
        return self.status == 413 or (self.status != 429 and bool(self.search(_OVERFLOW)))

    @property
    def is_filtered(self) -> bool:
        """Whether a content filter refused the prompt, so that its text is at fault and not its form."""
        return self.is_request_error and bool(self.search(_FILTERED))

    @property
    def stated_window(self) -> int | None:
        """The size of the context window, if an overflow error states it."""
        found = self.search(_WINDOW)
        return int(found[1]) if found else None

    @property
    def is_rejected_call(self) -> bool:
        """Whether the upstream failed the round over a call that its own model wrote badly."""
        return (self.is_request_error or self.status >= 500) and bool(self.search(_REJECTED_CALL))

    @property
    def is_stale_reasoning(self) -> bool:
        """Whether the upstream refused reasoning that followed another prompt, or is another account's."""
        return self.status in (400, 404) and bool(self.search(_STALE_REASONING))

    def names_any(self, fields: Iterable[str]) -> bool:
        """Tell whether the error is about one of these fields. `text` or `stop` may be just a word in it."""
        named = re.findall(r"[`'\"](\w+)|\b(\w+)(?:[.\[]\w|:)|\b(\w+_\w+|temperature)", self.message[:4000])
        return not {re.split(r"\W", self.param or "")[0], *chain.from_iterable(named)}.isdisjoint(fields)

    def of_model(self, name: str) -> "UpstreamError":
        """Add the model's name and the status. They go last, since clients match on the start."""
        if f"'{name}'" in self.message and self.code == "upstream_error":
            return self
        message = f"{self.message} (model '{name}', status {self.status})"
        return UpstreamError(self.status, self.details | {"message": message}, self.headers)

    def search(self, pattern: str) -> re.Match[str] | None:
        """Look for a pattern in the error's JSON, since upstreams agree on no field for a cause."""
        return re.search(pattern, orjson.dumps(self.details)[:4000].decode(errors="replace"), re.IGNORECASE)

    def redacted(self, secrets: Collection[str]) -> "UpstreamError":
        return UpstreamError(self.status, _redact_strings(self.details, secrets), self.headers)

    def openai_body(self) -> dict[str, Any]:
        return {"error": super().openai_body()["error"] | self.details}


def _error_object(body: Any) -> Json:
    if isinstance(body, list) and body:  # Gemini wraps its error in a list
        body = body[0]
    error = (body.get("error") or body) if isinstance(body, dict) else body
    if isinstance(error, dict) and isinstance(error.get("message"), str):
        return error
    message = error if isinstance(error, str) else orjson.dumps(error)[:2000].decode(errors="replace")
    return {"message": message}


def _redact_strings(value: Any, secrets: Collection[str]) -> Any:
    """Mask strings alone. Clients act on an error's keys and numbers, which a short secret may equal."""
    if isinstance(value, dict):
        return {name: _redact_strings(item, secrets) for name, item in value.items()}
    if isinstance(value, list):
        return [_redact_strings(item, secrets) for item in value]
    return redact(value, secrets) if isinstance(value, str) else value
