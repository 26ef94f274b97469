"""The body of a relayed request, JSON or a form, read only as far as its model and user."""

import asyncio
from typing import Protocol

import orjson

from gateway.api import fields
from gateway.api.forms import Part, read_form, write_form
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
        self.values = values

    def text(self, name: str) -> str | None:
        return fields.optional(self.values, name, str)

    def encode(self, model: str | None) -> tuple[bytes, str]:
        # Go servers match names in any letter case, and would take `Model` for the model.
        others = {name: value for name, value in self.values.items() if name.lower() != "model"}
        return orjson.dumps({"model": model, **others} if model else others), "application/json"


class FormBody:
    def __init__(self, parts: list[Part]) -> None:
        self._parts = parts

    def text(self, name: str) -> str | None:
        values = [b"".join(part.pieces) for part in self._parts if part.name == name.encode()]
        if len(values) > 1:
            raise BadRequest(f"The form has `{name}` more than once.", name)
        return values[0].decode(errors="replace") if values else None

    def encode(self, model: str | None) -> tuple[bytes, str]:
        others = [part for part in self._parts if part.name.lower() != b"model"]
        return write_form([Part(b"model", [model.encode()]), *others] if model else others)


async def read_body(request: Request) -> Body:
    body, content_type = await request.body(), request.header("content-type") or ""
    if not content_type.lower().startswith("multipart/form-data"):
        return JsonBody(parse_object(body))
    if len(body) < _THREADED_FROM:
        return FormBody(read_form(body, content_type))
    return FormBody(await asyncio.to_thread(read_form, body, content_type))
