"""Writing to a client that reads slowly or not at all."""

import asyncio

import pytest

from gateway.api import response as writing
from gateway.api.response import ClientGone, HttpResponse
from gateway.watchdog import Watchdog


class Connection:
    """Holds writes up as uvicorn does while its buffer is full."""

    def __init__(self):
        self.has_room = asyncio.Event()
        self.has_room.set()
        self.written = []
        self.response = HttpResponse(asyncio.Event().wait, self._send, "req_1", Watchdog())

    async def _send(self, message):
        await self.has_room.wait()
        self.written.append(message.get("body", b""))


@pytest.fixture
async def full(monkeypatch):
    monkeypatch.setattr(writing, "_STALLED_SECONDS", 0.05)
    connection = Connection()
    await connection.response.write(b"a")
    connection.has_room.clear()
    return connection


async def test_a_waiting_write_is_not_overtaken(full):
    waiting = asyncio.create_task(full.response.write(b"b"))
    await asyncio.sleep(0)
    full.has_room.set()
    await full.response.write(b"c")
    await waiting
    assert b"".join(full.written) == b"abc"


async def test_a_client_that_takes_no_keep_alive_counts_as_gone(full):
    with pytest.raises(ClientGone), full.response.while_connected(keep_alive=0.01):
        await asyncio.sleep(10)


async def test_the_last_write_does_not_wait_for_ever(full):
    await asyncio.wait_for(full.response.write(b"b", last=True), 10)
    assert b"".join(full.written) == b"a"
