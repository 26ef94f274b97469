import asyncio
import re

import pytest

from gateway.config.problems import ConfigError
from tests.gateway.admin.conftest import ADMIN_KEY, STANDARD, Admin, bearer
from tests.support.gateway import QUESTION, as_sent_back, eventually, user
from tests.support.model import after, calls, says, search
from tests.support.tools import EXTRACT, SEARCH


async def tools_of(gateway, key):
    reply = await gateway.http.get("/v1/tools", headers=bearer(key))
    return {tool for tool in (SEARCH, EXTRACT) if f'"name":"{tool}"' in reply.text}


async def test_a_team_has_its_templates_policy_and_follows_it(admin, gateway, reload):
    key = (await admin.team_with_key())["key"]
    assert await tools_of(gateway, key) == {SEARCH}
    await reload(gateway, teams={"standard": {"tools": {"profile": "web"}}})
    assert await tools_of(gateway, key) == {SEARCH, EXTRACT}


async def respond(gateway, model, key):
    """Store a response for a user, and return its path."""
    model.script(says("Hello."))
    body = {"model": "local", "input": "Hi", "user": "ann"}
    reply = await gateway.http.post("/v1/responses", json=body, headers=bearer(key))
    return f"/v1/responses/{reply.raise_for_status().json()['id']}"


@pytest.fixture(params=["store", "file"])
def reuse_name(request, admin, gateway, reload):
    """Deletes the team `sales`, gives its name to a new team with these limits, and returns its key."""

    async def reuse_name(limits):
        await admin("DELETE", "/teams/sales")
        if request.param == "store":
            return (await admin.team_with_key(limits=limits))["key"]
        await reload(gateway, teams={"sales": {"keys": ["sk-test-new-sales-key"], "limits": limits}})
        return "sk-test-new-sales-key"

    return reuse_name


async def test_teams_of_one_template_keep_their_data_apart(admin, gateway, model):
    one, two = [(await admin.team_with_key(name))["key"] for name in ("one", "two")]
    path = await respond(gateway, model, one)
    assert (await gateway.http.get(path, headers=bearer(one))).status_code == 200
    assert (await gateway.http.get(path, headers=bearer(two))).status_code == 404


async def test_a_deleted_teams_responses_do_not_pass_on_with_its_name(admin, gateway, model, reuse_name):
    path = await respond(gateway, model, (await admin.team_with_key())["key"])
    assert (await gateway.http.get(path, headers=bearer(await reuse_name({})))).status_code == 404


async def test_a_deleted_teams_turns_do_not_pass_on_with_its_name(admin, gateway, model, reuse_name):
    old = bearer((await admin.team_with_key())["key"])
    model.script(calls(search()), *[says("It rains.")] * 3)
    history = [*QUESTION, as_sent_back(await gateway.ask(headers=old)), user("And tomorrow?")]
    await gateway.ask(history, headers=old)
    assert model.results()
    await gateway.ask(history, headers=bearer(await reuse_name({})))
    assert not model.results()


@pytest.mark.parametrize(
    "limits", [{"requests_per_minute": 1}, {"tokens_per_day": 1}, {"per_user": {"tokens_per_day": 1}}]
)
async def test_a_deleted_teams_counts_do_not_pass_on_with_its_name(admin, gateway, model, reuse_name, limits):
    await respond(gateway, model, (await admin.team_with_key(limits=limits))["key"])
    await respond(gateway, model, key := await reuse_name(limits))
    assert (await gateway.post(headers=bearer(key), user="ann")).status_code == 429


async def test_a_request_that_outlives_its_team_is_not_charged_to_the_next(admin, gateway, model, reuse_name):
    old, gate = bearer((await admin.team_with_key())["key"]), asyncio.Event()
    model.script(after(gate, says("Hello.")))
    running = asyncio.create_task(gateway.ask(headers=old))
    await eventually(lambda: model.requests)
    key = await reuse_name({"tokens_per_day": 1})
    await gateway.http.get("/v1/responses/unknown", headers=bearer(key))  # admitted, and uses no tokens
    gate.set()
    await running
    await respond(gateway, model, key)


async def test_a_purge_erases_the_data_of_every_team_that_had_the_name(admin, gateway, model, reuse_name):
    await respond(gateway, model, (await admin.team_with_key())["key"])
    await respond(gateway, model, await reuse_name({}))
    assert (await admin.metrics()).count('seekgate_store_bytes{team="sales"}') == 1
    await gateway.service.store.purge("sales")
    assert not re.search(r'seekgate_store_bytes\{team="sales.*\} [1-9]', await admin.metrics())


async def test_a_tool_server_is_told_a_stored_teams_name(crm, start):
    tools = {"standard": {"tools": {"alsoAllow": ["group:crm"]}}}
    gateway = await start(mcp_servers={"crm": {"team_header": "X-Team"}}, teams=tools)
    key = (await Admin(gateway).team_with_key())["key"]
    await gateway.call("crm_lookup", {"name": "Ann"}, key)
    assert crm.calls[0]["headers"]["x-team"] == "sales"


async def test_each_team_counts_against_its_own_limits(admin, gateway, model):
    one, two = [await admin.team_with_key(name, limits={"requests_per_minute": 1}) for name in ("one", "two")]
    model.script(*[says("Hello.")] * 3)
    statuses = [(await gateway.post(headers=bearer(made["key"]))).status_code for made in (one, one, two)]
    assert statuses == [200, 429, 200]
    await admin("PATCH", "/teams/one", {"limits": {"requests_per_minute": 2}})
    assert (await gateway.post(headers=bearer(one["key"]))).status_code == 200


@pytest.mark.parametrize(
    ("change", "effective"),
    [
        ({}, {"tokens_per_day": 5, "per_user": {"requests_per_minute": 50, "tokens_per_day": 2}}),
        ({"limits": None}, STANDARD["limits"]),
        (
            {"limits": {"tokens_per_day": None, "per_user": {"requests_per_minute": 0}}},
            {"tokens_per_day": 1000, "per_user": {"requests_per_minute": 0, "tokens_per_day": 2}},
        ),
        ({"limits": {"per_user": None}}, {"tokens_per_day": 5, "per_user": {"requests_per_minute": 50}}),
        ({"template": "Free"}, {"tokens_per_day": 5, "per_user": {"tokens_per_day": 2}}),
    ],
)
async def test_a_change_merges_with_the_teams_limits(start, change, effective):
    admin = Admin(gateway := await start(teams={"free": {"template": True}}))
    await admin.team_with_key(limits={"tokens_per_day": 5, "per_user": {"tokens_per_day": 2}})
    assert (await admin("PATCH", "/teams/SALES", change))["effective_limits"] == effective
    assert gateway.service.runtime.teams.get("sales").limits.model_dump(exclude_none=True) == effective


async def test_a_new_key_or_team_rebuilds_nothing_else(admin, gateway):
    await admin.team_with_key()
    runtime = gateway.service.runtime
    before = runtime.teams.by_name
    await admin.team_with_key("other")
    await admin("POST", "/keys", {"team": "sales"})
    assert gateway.service.runtime is runtime
    assert all(runtime.teams.get(name) is team for name, team in before.items())


async def test_workers_that_race_make_one_team_and_lose_no_change(start):
    admins = [Admin(await start()) for _ in range(2)]
    body = {"name": "sales", "template": "standard"}
    replies = await asyncio.gather(*(admin.send("POST", "/teams", body) for admin in admins * 2))
    assert sorted(reply.status_code for reply in replies) == [201, 409, 409, 409]
    names = ["requests_per_minute", "concurrent_requests", "tokens_per_day", "tool_calls_per_day"]
    changes = zip(admins * 2, names, strict=True)
    await asyncio.gather(*(admin("PATCH", "/teams/sales", {"limits": {name: 1}}) for admin, name in changes))
    assert (await admins[0]("GET", "/teams/sales"))["limits"] == dict.fromkeys(names, 1)


async def test_a_team_that_is_made_again_does_not_get_its_old_keys(admin):
    old = await admin.team_with_key()
    assert await admin("DELETE", "/teams/sales") == {"name": "sales", "revoked_keys": 1}
    new = await admin.team_with_key()
    assert "revoked" in await admin.refusal(old["key"])
    assert await admin.refusal(new["key"]) is None


@pytest.mark.parametrize(
    ("teams", "cause"),
    [
        ({"standard": None}, "template standard of team sales is not in the config file"),
        ({"standard": {"template": False}}, "template standard of team sales is not in the config file"),
        ({"Sales": {}}, "has taken the name"),
    ],
)
async def test_an_edit_of_the_file_suspends_a_team_until_it_is_undone(
    admin, gateway, reload, caplog, teams, cause
):
    made = await admin.team_with_key()
    await reload(gateway, teams=teams)
    assert cause in await admin.refusal(made["key"])
    assert cause in (await admin("GET", f"/keys/{made['id']}"))["problem"]
    assert cause in str(await admin("GET", "/teams"))
    assert cause in caplog.text
    await reload(gateway)
    assert await admin.refusal(made["key"]) is None


async def test_a_team_that_leaves_the_file_hands_its_keys_to_nobody(admin, gateway, reload):
    made = await admin("POST", "/keys", {"team": "support"})
    await reload(gateway, teams={"support": None})
    await admin.team_with_key("support")
    assert "team support is not in the config file" in await admin.refusal(made["key"])


async def test_templates_alone_open_nothing(start):
    gateway = await start(teams={"support": None}, admin=None)
    assert await Admin(gateway).refusal("any")
    assert (await gateway.http.get("/admin/teams")).status_code == 401


async def test_a_template_takes_no_keys(start):
    with pytest.raises(ConfigError, match=r"teams\.standard: a template takes no keys"):
        await start(teams={"standard": {"keys": ["key"]}})


async def test_the_list_and_the_console_show_stored_teams(admin, gateway):
    await admin.team_with_key()
    listed = {
        team["name"]: (team["source"], team["status"]) for team in (await admin("GET", "/teams"))["data"]
    }
    assert listed == {
        "sales": ("store", "active"),
        "standard": ("file", "template"),
        "support": ("file", "active"),
    }
    assert (await admin("GET", "/../console/api/overview"))["teams"] == ["support", "sales"]


@pytest.mark.parametrize("route", ["usage", "audit", "keys"])
async def test_a_misspelt_team_gets_no_empty_list(admin, gateway, reload, route):
    await admin("POST", "/teams", {"name": "sales", "template": "standard"})
    await reload(gateway, teams={"standard": None})
    assert "did you mean sales?" in (await admin.send("GET", f"/{route}?team=sale")).text
    assert (await admin.send("GET", f"/{route}?team=SALES")).status_code == 200


async def test_a_stored_team_gets_its_slots_back_and_the_console_shows_its_counts(admin, gateway, model):
    key = (await admin.team_with_key(limits={"concurrent_requests": 1}))["key"]
    for _ in range(2):
        await respond(gateway, model, key)
    frame = (await gateway.http.get("/console/api/usage", headers=bearer(ADMIN_KEY))).json()
    assert frame["limits"]["sales"]["tokens_per_day"]["used"] == 30
