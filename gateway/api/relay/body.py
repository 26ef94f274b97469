"""The body of a relayed request, JSON or a form, read only as far as its model and user."""

import asyncio
from collections.abc import Collection
from typing import Protocol

import orjson

from gateway.api import fields
from gateway.api.relay.forms import Part, read_form, write_form
from gateway.api.request import Request, parse_object
from gateway.errors import BadRequest
from gateway.messages import Json

_THREADED_FROM = 256_000


class Body(Protocol):
    def text(self, name: str) -> str | None: ...

    def encode(self, model: str | None) -> tuple[bytes, str]:
        """The bytes and their content type, naming this model or none."""
        ...


class JsonBody:
    def __init__(self, values: Json) -> None:
        _check_names(values)
        self.values = values

    def text(self, name: str) -> str | None:
        return fields.optional(self.values, name, str)

    def encode(self, model: str | None) -> tuple[bytes, str]:
        others = {name: value for name, value in self.values.items() if name != "model"}
        return orjson.dumps({"model": model, **others} if model else others), "application/json"


class FormBody:
    def __init__(self, parts: list[Part]) -> None:
        _check_names([part.name.decode(errors="replace").partition("[")[0] for part in parts])
        self._parts = parts

    def text(self, name: str) -> str | None:
        values = [b"".join(part.pieces) for part in self._parts if part.name == name.encode()]
        if len(values) > 1:
            raise BadRequest(f"The form has `{name}` more than once.", name)
        return values[0].decode(errors="replace") if values else None

    def encode(self, model: str | None) -> tuple[bytes, str]:
        others = [part for part in self._parts if part.name.partition(b"[")[0] != b"model"]
        return write_form([Part(b"model", [model.encode()]), *others] if model else others)


def _check_names(names: Collection[str]) -> None:
    fields.refuse_other_spellings(names, {"model", "models", "user"})
    if "models" in names:  # OpenRouter's own fallbacks, which would get round the team's list
        raise BadRequest("`models` cannot be relayed. Name one `model`.", "models")


async def read_body(request: Request) -> Body:
    body, content_type = await request.body(), request.header("content-type") or ""
    if not content_type.lower().startswith("multipart/form-data"):
        return JsonBody(parse_object(body))
    if len(body) < _THREADED_FROM:
        return FormBody(read_form(body, content_type))
    return FormBody(await asyncio.to_thread(read_form, body, content_type))
