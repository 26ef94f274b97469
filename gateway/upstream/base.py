"""What the loop needs of any upstream."""

from collections.abc import Awaitable, Callable
from typing import Protocol

from gateway.messages import Json

OnChunk = Callable[[Json], Awaitable[None]]


class Upstream(Protocol):
    async def complete(self, body: Json, on_chunk: OnChunk) -> None:
        """Pass on each chunk of the reply, or the whole completion as one. Raises UpstreamError."""
        ...

    async def model_names(self) -> list[str]: ...

    def ignores(self, body: Json) -> list[str]:
        """The request's fields that cannot be passed on."""
        ...
