"""What the console's data endpoints share."""

from collections.abc import Awaitable, Callable, Collection

from gateway.api import fields
from gateway.api.endpoint import Handler
from gateway.api.request import Request
from gateway.errors import ApiError
from gateway.messages import Json
from gateway.store.operations import StoreError


def as_json(report: Callable[[Request], Awaitable[Json]]) -> Handler:
    async def handler(request: Request) -> None:
        try:
            body = await report(request)
        except StoreError as error:
            raise ApiError(503, "store_down", f"{error}.") from None
        await request.response.json(body, headers={"cache-control": "no-store"})

    return handler


def choice(request: Request, name: str, choices: Collection[str]) -> str | None:
    """A query parameter that may be absent or empty."""
    value = request.query.get(name)
    if value and value not in choices:
        raise fields.wrong(name, f"one of: {', '.join(choices)}")
    return value or None
