"""`GET /openapi.json`. The routes are plain ASGI, so their description is written out in `openapi.yaml`."""

import asyncio
import re
from collections.abc import Mapping
from importlib.metadata import version
from importlib.resources import files

import yaml
from starlette.routing import Route

from gateway.api.endpoint import route
from gateway.api.request import Request
from gateway.messages import Json
from gateway.service import Service
from toolkit.kit import Toolkit


def routes(service: Service) -> list[Route]:
    return [route(service, "GET", "/openapi.json", describe, access="anyone")]


async def describe(request: Request) -> None:
    await request.response.json(await asyncio.to_thread(_description, request.setup.toolkit))


def _description(toolkit: Toolkit) -> Json:
    description: Json = yaml.safe_load(files(__package__).joinpath("openapi.yaml").read_bytes())
    description["info"]["version"] = version("seekgate")
    paths = description["paths"]
    for name in toolkit.tools:
        schema = toolkit.schema(name, full=True)
        paths[f"/v1/tools/{name}"] = {
            "post": {"summary": schema["description"], "body": schema["parameters"]}
        }
    description["paths"] = {
        path: {method: _operation(path, outline) for method, outline in methods.items()}
        for path, methods in paths.items()
    }
    return description


def _operation(path: str, outline: Mapping[str, Json]) -> Json:
    """`body` is our shorthand for a required JSON object."""
    operation: Json = {
        **outline,
        "responses": {"default": {"description": "The reply, or an error in its API's shape"}},
    }
    if (body := operation.pop("body", None)) is not None:
        operation["requestBody"] = {
            "required": True,
            "content": {"application/json": {"schema": {"type": "object", **body}}},
        }
    for name in re.findall(r"{(\w+)}", path):
        operation["parameters"] = [
            {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
        ]
    return operation
