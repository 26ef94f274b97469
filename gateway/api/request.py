"""One HTTP request, as a handler sees it."""

import asyncio
from codecs import BOM_UTF8
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache

import orjson
from starlette.datastructures import QueryParams
from starlette.types import Receive, Scope, Send

from gateway.api.response import ClientGone, HttpResponse
from gateway.auth.access import authenticate, require_admin
from gateway.auth.teams import Identity, Team
from gateway.auth.users import is_chat_id, split_session
from gateway.errors import ApiError, BadRequest, TooSlow, new_request_id
from gateway.messages import Json
from gateway.offload import LARGE_BYTES, offload_if
from gateway.service import Service
from gateway.usage.meter import RequestMeter
from gateway.watchdog import Watch
from toolkit.json_text import load_json

_REQUEST_ID_HEADERS = (b"x-request-id", b"x-client-request-id")
MAX_DEPTH = 240
_MAX_CONTAINERS = 250_000
_MAX_COMMAS = 4_000_000
_MAX_STRINGS = 500_000
_MAX_FIELDS = 1000
_NOBODY = Identity(None)


class HttpRequest:
    def __init__(self, service: Service, endpoint: str, scope: Scope, receive: Receive, send: Send) -> None:
        self.service = service
        self.runtime = service.runtime
        self.endpoint = endpoint
        self.scope = scope
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        self.peer: str = (scope.get("client") or ("",))[0]
        self.id = new_request_id()
        self.response = HttpResponse(receive, send, self.id, service.watchdog)
        self.meter: RequestMeter | None = None
        self.error_event: Callable[[ApiError], bytes] | None = None
        """How the handler's stream reports an error once its status has gone out."""
        self.is_large = False
        """Whether work on the body is worth a thread."""
        self._receive = receive
        self._holder: str | None = None
        """The team whose share of the worker this request uses."""
        self._held_bytes = 0
        self._has_asked_admission = False
        self._identity = _NOBODY
        self._values: list[object] = []

    async def authenticate(self) -> None:
        self._identity = await authenticate(self.runtime, self.headers, self.peer)

    def take_room(self) -> None:
        """Count the request, and then its body, against the worker's bounds. Raises 429 or 503."""
        team = self.team.name
        self.service.running_requests.take(team, 1, self.runtime.config.server.max_requests)
        self._holder = team

    def release_room(self) -> None:
        if self._holder is not None:
            self.service.running_requests.release(self._holder, 1)
            if self._held_bytes:
                self.service.request_bodies.release(self._holder, self._held_bytes)

    async def require_admin(self) -> Identity:
        self._identity = await require_admin(self.runtime, self.scope["method"], self.headers, self.peer)
        return self._identity

    @property
    def team(self) -> Team:
        if self._identity.team is None:
            raise RuntimeError("Only an endpoint for teams has one")
        return self._identity.team

    def act_as(self, team: Team) -> None:
        """Run the request as this team, on behalf of an admin."""
        self._identity = Identity(team, key_id=self._identity.key_id)

    @cached_property
    def query(self) -> QueryParams:
        return QueryParams(self.scope["query_string"])

    def header(self, name: str) -> str | None:
        value = self.headers.get(name.lower().encode())
        return None if value is None else value.decode(errors="replace").strip()

    def named_user(self, named_in_body: str | None = None) -> str | None:
        """Return the user that the key or token proves, or else the one that the request names.

        The configured header wins over the body, since a proxy may set it.
        """
        header = self.runtime.config.server.user_header
        return self._identity.user or (header and self.header(header)) or named_in_body or None

    def end_user(self, named_in_body: str | None = None) -> str | None:
        """Return the end user's id, which stays the same from one session to the next."""
        return self._identity.user or split_session(self.named_user(named_in_body))[0]

    def chat_id(self, named_in_body: str | None = None) -> str | None:
        """Return the app's id for the conversation, from a header or else from the user's id."""
        sent = self._header_values(_as_sent(*self.runtime.config.server.chat_id_headers))
        return next(filter(is_chat_id, sent), None) or split_session(named_in_body)[1]

    @property
    def client_request_id(self) -> str | None:
        """The client's own id for this request, or both if it sent two."""
        sent = self._header_values(_REQUEST_ID_HEADERS)
        return ", ".join(dict.fromkeys(sent)) if sent else None

    def _header_values(self, names: Sequence[bytes]) -> list[str]:
        if self.headers.keys().isdisjoint(names):
            return []
        return [value for name in names if (value := self.header(name.decode()))]

    @property
    def deployment(self) -> str | None:
        """The model that an Azure client named in the path. As on Azure, it wins over the body's."""
        return self.scope.get("deployment")

    async def admit(self, user: str | None) -> RequestMeter:
        """Count the request against its team's limits. Raises 429 over one."""
        team, traceparent = self.team, self.header("traceparent")
        self._has_asked_admission = True
        self.meter = await self.service.metering.admit(
            team.name,
            team.limits,
            user,
            self.endpoint,
            self.id,
            traceparent,
            self.client_request_id,
            self._identity.key_id,
            team.scope,
        )
        self.meter.audit_content = team.settings.audit_content
        return self.meter

    def count_failure(self, status: int) -> None:
        """Count and log a request that failed, unless `admit` has done so."""
        if not self._has_asked_admission:
            team = self._identity.team.name if self._identity.team else ""
            self.service.metering.rejected(self.endpoint, status, self.id, self.client_request_id, team)

    async def body(self) -> bytes:
        with Watch(self.service.watchdog, self._until_too_slow):
            body = await self._receive_body()
        self.is_large = len(body) >= LARGE_BYTES
        return body

    async def _until_too_slow(self) -> Exception:
        await asyncio.sleep(seconds := self.runtime.config.server.receive_seconds)
        return TooSlow(seconds)

    async def _receive_body(self) -> bytes:
        server = self.runtime.config.server
        most = server.max_body_mb * 2**20
        size = int(self.headers.get(b"content-length", 0))
        parts: list[bytes] = []
        received = 0
        while max(size, received) <= most:
            message = await self._receive()
            if message["type"] == "http.disconnect":
                raise ClientGone
            parts.append(part := message.get("body", b""))
            received += len(part)
            if part and self._holder is not None:
                room = max(server.max_bodies_mb * 2**20, 2 * most)
                self.service.request_bodies.take(self._holder, len(part), room)
                self._held_bytes += len(part)
            if not message.get("more_body") and received <= most:
                return b"".join(parts)
        advice = f"The request is over {server.max_body_mb:g} MB. Send less, or smaller images."
        raise ApiError(413, "request_too_large", advice)

    async def json(self) -> Json:
        body = await self.body()
        return await offload_if(self.is_large, self.parse, body)

    def parse(self, body: bytes) -> Json:
        check_complexity(body)
        try:
            parsed = load_json(body.removeprefix(BOM_UTF8))
        except orjson.JSONDecodeError as error:
            raise BadRequest(f"The body is not valid JSON: {error}.") from None
        if not isinstance(parsed, dict):
            raise BadRequest("The body must be a JSON object.")
        if len(parsed) > _MAX_FIELDS:
            raise BadRequest(f"The body has over {_MAX_FIELDS:,} fields.")
        if self.deployment:
            parsed["model"] = self.deployment
        self._values = list(parsed.values())
        return parsed

    def is_too_deep(self) -> bool:
        """Tell whether the body is nested too deeply to write again. This is asked only after a failure."""
        level = self._values
        for _ in range(MAX_DEPTH):
            containers = (
                each.values() if isinstance(each, dict) else each
                for each in level
                if isinstance(each, dict | list)
            )
            level = [item for container in containers for item in container]
        return bool(level)


@lru_cache(maxsize=4)
def _as_sent(*names: str) -> list[bytes]:
    return [name.lower().encode() for name in names]


def count_containers(text: bytes) -> int:
    """Return an upper bound on the number of objects and arrays in this JSON."""
    return text.count(b"{") + text.count(b"[")


def check_complexity(body: bytes) -> None:
    """Refuse a body of very many tiny values, which would take seconds and forty times its size to parse.

    Brackets and commas inside strings count too, but a text with this many fits no model's context.
    """
    if len(body) < LARGE_BYTES:
        return
    if count_containers(body) > _MAX_CONTAINERS or body.count(b",") > _MAX_COMMAS:
        message = f"The request has over {_MAX_CONTAINERS:,} brackets or {_MAX_COMMAS:,} commas. Send less."
        raise ApiError(413, "request_too_large", message)
    # A quote after a backslash never opens a string, so this misses half of the strings at worst.
    if (quotes := body.count(b'"')) > 2 * _MAX_STRINGS and quotes - body.count(b'\\"') > 2 * _MAX_STRINGS:
        raise ApiError(413, "request_too_large", f"The request has over {_MAX_STRINGS:,} strings. Send less.")
