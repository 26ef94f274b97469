"""Embeddings, audio, images and moderations, passed to the upstream of the model that they name."""

import json
import re
import secrets
import time
from contextlib import suppress

import aiohttp
import orjson
from starlette.routing import Route

from gateway.api import fields
from gateway.api.endpoint import route
from gateway.api.relay.body import JsonBody, RelayBody, read_body
from gateway.api.request import HttpRequest
from gateway.api.response import HttpResponse
from gateway.errors import ApiError, BadRequest
from gateway.messages import Json
from gateway.service import Service
from gateway.upstream.deployments import DeploymentQueue
from gateway.upstream.direct import NETWORK_ERRORS, DirectUpstream
from gateway.upstream.errors import UpstreamError
from gateway.upstream.litellm import LitellmUpstream
from gateway.upstream.reply import Upstream
from gateway.upstream.router import Model
from gateway.usage.meter import STOPPED, RequestMeter
from gateway.usage.tokens import TokenUsage, estimate_tokens

_PATHS = ("/v1/embeddings", "/v1/moderations", "/v1/audio/{rest:path}", "/v1/images/{rest:path}")
_PLAIN_PATH = re.compile(r"(?:/[\w-]{1,100}){2,6}", re.ASCII)
"""A relayed path has no dots, escapes or empty segments, so that no server can read it as another path."""


_USAGE = re.compile(rb'"usage"\s{0,8}:\s{0,8}(?=\{)')
"""Only a key can match: inside a JSON string the quotes would be escaped."""
_MAX_USAGE_BYTES = 2048


class UsageScanner:
    def __init__(self) -> None:
        self.usage: Json | None = None
        """The last `usage` object in the reply so far."""
        self._tail = b""

    def feed(self, piece: bytes) -> None:
        window = self._tail + piece
        self._tail = window[-_MAX_USAGE_BYTES:]
        for found in _USAGE.finditer(window):
            text = window[found.end() : found.end() + _MAX_USAGE_BYTES].decode(errors="replace")
            with suppress(ValueError, RecursionError):  # the rest of it may come with the next piece
                self.usage, _ = json.JSONDecoder().raw_decode(text)


def routes(service: Service) -> list[Route]:
    return [route(service, "POST", path, relay) for path in _PATHS]


async def relay(request: HttpRequest) -> None:
    if not _PLAIN_PATH.fullmatch(request.scope["path"]):
        raise ApiError(404, "not_found", "There is no such endpoint.")
    path = request.scope["path"].removeprefix("/v1/")
    body = await read_body(request)
    name = _model_name(request, path, body)
    meter = await request.admit(request.end_user(body.text("user")))
    model = request.runtime.runner.model_for(name, request.team, meter)
    meter.model = model.name

    try:
        with request.response.while_connected():
            last_piece = await _send(request, meter, model, path, body)
    except UpstreamError as error:
        raise error.redacted(request.runtime.models.secrets) from None
    await request.response.write(last_piece, last=True)


def _model_name(request: HttpRequest, path: str, body: RelayBody) -> str:
    """Return the request's model. The default is the one named after the endpoint, such as `moderations`."""
    if name := body.text("model"):
        return name
    default = path.partition("/")[0]
    if request.runtime.models.find(default) and request.team.may_use(default):
        return default
    message = f"`model` is missing. Name one, or ask the operator for a default: a model called {default}."
    raise BadRequest(message, "model")


def _usage(scanner: UsageScanner, path: str, body: RelayBody) -> TokenUsage:
    """Estimate embeddings' missing counts, so that disconnecting before they arrive cannot avoid a limit."""
    usage = TokenUsage.from_json(scanner.usage or {})
    given = body.values.get("input") if path == "embeddings" and isinstance(body, JsonBody) else None
    if usage.total or not given:
        return usage
    return TokenUsage(estimate_tokens([{"content": orjson.dumps(given).decode()}]), is_estimated=True)


async def _send(request: HttpRequest, meter: RequestMeter, model: Model, path: str, body: RelayBody) -> bytes:
    """Relay the reply except for its last piece, which is returned so that usage is recorded first."""
    any_key = secrets.token_bytes(8)  # no cache is at stake
    queue, price = DeploymentQueue(model.deployments, request.team.name, any_key), await model.price()
    while True:
        scanner, began, address, is_billed = UsageScanner(), time.monotonic(), queue.deployment.address, True
        failure: ApiError | None = STOPPED
        try:
            with queue as deployment:
                upstream = deployment.upstreams[model.profile.api]
                if isinstance(upstream, DirectUpstream):
                    last_piece = await _post(request, model, upstream, path, body, scanner)
                else:
                    last_piece = await _embed(request.response, model, upstream, path, body, scanner)
            failure = None
            return last_piece
        except UpstreamError as error:
            failure, is_billed = error, error.is_unanswered or bool(request.response.status)
            if request.response.status or not queue.fail_over(error):
                raise
        except ApiError as error:
            failure, is_billed = error, False
            raise
        finally:
            usage, seconds = _usage(scanner, path, body) if is_billed else None, time.monotonic() - began
            meter.record_round(model.name, usage, seconds, price=price, deployment=address, error=failure)


async def _post(
    request: HttpRequest,
    model: Model,
    upstream: DirectUpstream,
    path: str,
    body: RelayBody,
    scanner: UsageScanner,
) -> bytes:
    # With a name from neither the client nor the operator, the upstream picks its own default.
    name = model.upstream_name if body.text("model") or model.upstream_name != model.name else None
    try:
        async with await upstream.post(path, *body.encode(name)) as reply:
            return await _copy_response(reply, request.response, scanner)
    except NETWORK_ERRORS as error:
        raise upstream.failure(error) from error


async def _copy_response(
    reply: aiohttp.ClientResponse, response: HttpResponse, scanner: UsageScanner
) -> bytes:
    content_type = reply.headers.get("content-type", "application/octet-stream")
    has_usage = "json" in content_type or "event-stream" in content_type
    while True:
        piece = await reply.content.readany()
        if response.status is None:  # until now, a failure could still have its own status
            await response.begin(content_type, reply.status, _headers(reply))
        if has_usage:
            scanner.feed(piece)
        if reply.content.at_eof():
            return piece
        await response.write(piece)


def _headers(reply: aiohttp.ClientResponse) -> dict[str, str]:
    headers = {"x-accel-buffering": "no"}
    if disposition := reply.headers.get("content-disposition"):
        headers["content-disposition"] = disposition
    if reply.content_length is not None and "content-encoding" not in reply.headers:
        headers["content-length"] = str(reply.content_length)
    return headers


async def _embed(
    response: HttpResponse,
    model: Model,
    upstream: Upstream,
    path: str,
    body: RelayBody,
    scanner: UsageScanner,
) -> bytes:
    if path != "embeddings" or not (isinstance(body, JsonBody) and isinstance(upstream, LitellmUpstream)):
        message = (
            f"Model '{model.name}' is served through litellm, which relays only embeddings in JSON. "
            "The operator can give it an OpenAI-compatible base_url instead."
        )
        raise ApiError(400, "unsupported_endpoint", message, param="model")
    if not isinstance(body.values.get("input"), str | list):
        raise fields.wrong("input", "a string or an array")
    reply = await upstream.embed(model.upstream_name, body.values)
    scanner.usage = reply["usage"]
    await response.begin("application/json", 200, {})
    return orjson.dumps(reply)
