import asyncio
import signal

import pytest

from tests.support.gateway import eventually
from tests.support.model import DONE, chunk, says, streams
from tests.system.fleet import CHAT, key_of, teams, until

pytestmark = pytest.mark.asyncio(loop_scope="module")

SETTINGS = teams(staying={}, leaving={})


async def everywhere(fleet, team, status):
    async def answers_so():
        return all([(await worker.get("/v1/models", team)).status == status for worker in fleet.workers])

    await until(answers_so)


async def test_streams_outlive_a_revoked_key_and_a_hangup(fleet, model):
    gate = asyncio.Event()
    model.script(*[streams(chunk(content="before"), gate, chunk(content="after"), chunk("stop"), DONE)] * 2)
    running = [await worker.begin_stream("leaving") for worker in fleet.workers]
    (key,) = [key for key in await fleet.report("keys", "list") if key["team"] == "leaving"]
    await fleet.command("keys", "revoke", key["id"])
    await everywhere(fleet, "leaving", 401)
    await eventually(lambda: len(fleet.logged(message="Reloaded the config.")) == 2)
    fleet.signal(signal.SIGHUP)
    await eventually(lambda: len(fleet.logged(message="Reloaded the config.")) == 4)
    gate.set()
    for stream in running:
        text = await stream.text()
        assert ("before" in text, "after" in text, text.endswith(DONE.decode())) == (True, True, True)
    await everywhere(fleet, "staying", 200)


async def test_a_bad_edit_keeps_the_old_config_and_says_why(fleet, model):
    fleet.edit(modles={}, **teams(newcomer={}))
    await eventually(lambda: fleet.log.count("did you mean models?") == 2)
    assert all("The old config stays" in line["message"] for line in fleet.logged(level="error"))
    await everywhere(fleet, "newcomer", 401)
    model.script(says("Still here."))
    assert (await fleet.workers[0].chat("staying")).status == 200
    fleet.edit(modles=None)
    await everywhere(fleet, "newcomer", 200)


async def test_only_the_listed_origins_may_call_from_a_browser(fleet):
    async def allowed(origin):
        asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
        reply = await fleet.workers[0].send("OPTIONS", CHAT, None, headers={"Origin": origin, **asking})
        return reply.headers.get("Access-Control-Allow-Origin") == origin

    app = "https://chat.example"
    assert not await allowed(app)
    fleet.edit(server={"cors_origins": [app]})
    await until(lambda: allowed(app))
    assert not await allowed("https://other.example")
    refused = await fleet.workers[0].chat("nobody", headers={"Origin": app})
    assert (refused.status, refused.headers["Access-Control-Allow-Origin"]) == (401, app)


async def test_removing_every_key_opens_nothing(fleet):
    await everywhere(fleet, "staying", 200)
    before = fleet.config
    fleet.edit(teams=None, admin=None)
    await everywhere(fleet, "staying", 401)
    for worker in fleet.workers:
        for path in ("/v1/models", "/metrics", "/console/api/usage"):
            assert (await worker.get(path)).status == 401
        assert (
            await worker.send("GET", "/v1/models", None, headers={"x-api-key": key_of("any")})
        ).status == 401
    fleet.edit(**before)
    await everywhere(fleet, "staying", 200)
