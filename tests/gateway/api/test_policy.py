"""Keys, teams and the tool policy, as a caller meets them."""

import pytest

from tests.support.gateway import KEY, function, user
from tests.support.model import call, calls, read, says, search
from tests.support.web import BERGEN, OSLO

SEARCH, EXTRACT = "web_search_plus", "web_extract_plus"


@pytest.mark.parametrize("header", ["", "Bearer", "Bearer wrong", f"Basic {KEY}", "Bearer sk-admin-key-0001"])
@pytest.mark.parametrize("path", ["/v1/chat/completions", f"/v1/tools/{SEARCH}"])
async def test_a_bad_key_gets_401(start, model, header, path):
    gateway = await start(admin={"keys": ["sk-admin-key-0001"]})
    response = await gateway.http.post(path, json={}, headers={"authorization": header})
    assert (response.status_code, response.json()["error"]["code"]) == (401, "invalid_api_key")


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"authorization": "Bearer anything"}, 200),
        ({"host": "localhost:8787", "origin": "http://localhost:3000"}, 200),
        ({"host": "[::1]:8787"}, 200),
        ({"host": "rebound.example:8787"}, 403),
        ({"host": "127.0.0.1.evil.example"}, 403),
        ({"origin": "https://evil.example"}, 403),
        ({"origin": "null"}, 403),
        ({"x-forwarded-for": "203.0.113.9"}, 403),
        ({"sec-fetch-site": "cross-site"}, 403),
        ({"origin": "https://chat.example"}, 200),
    ],
)
async def test_with_no_keys_only_local_programs_are_served(start, headers, status):
    gateway = await start(teams=None, server={"cors_origins": ["https://chat.example"]})
    assert (await gateway.http.get("/v1/models", headers=headers)).status_code == status


@pytest.mark.parametrize(
    "fields",
    [
        {"tools": [function("ok"), function("Shell_Run")]},
        {"tools": [{"type": "custom", "custom": {"name": "Shell_Run"}}]},
        {"tools": [{"type": "bash_20250124", "name": "Shell_Run"}]},
        {"tools": [function("ok") | {"name": "Shell_Run"}]},
        {"tools": [{"function_declarations": [{"name": "Shell_Run"}]}]},
        {"functions": [{"name": "Shell_Run"}]},
    ],
)
async def test_a_denied_client_tool_gets_403_however_it_is_spelled(start, model, fields):
    gateway = await start(teams={"support": {"tools": {"deny": ["shell_*"]}}})
    response = await gateway.post(**fields)
    assert (response.status_code, "Shell_Run" in response.text, model.requests) == (403, True, [])


async def test_the_refusal_of_many_tools_is_short_and_says_how_to_strip_them(start):
    gateway = await start(tools={"allow": ["group:web"]})
    response = await gateway.post(tools=[function(f"tool_{number:02}") for number in range(36)])
    message = response.json()["error"]["message"]
    assert "tool_00, tool_01, tool_02, tool_03, tool_04 and 31 more." in message
    assert "on_denied: strip" in message


async def test_a_denied_tool_can_be_stripped_instead_and_then_cannot_be_called(start, model):
    gateway = await start(tools={"deny": ["shell"], "on_denied": "strip"})
    model.script(calls(call("shell")), says("Done."))
    forced = {"type": "function", "function": {"name": "shell"}}
    reply = await gateway.ask(tools=[function("shell"), function("crm")], tool_choice=forced)
    assert (model.tool_names(), "tool_choice" in model.requests[0]) == (["crm", SEARCH, EXTRACT], False)
    assert (reply.choices[0].message.tool_calls, "shell" in reply.seekgate["notes"][0]) == (None, True)


HOSTED = {
    "options": {"web_search_options": {}},
    "suffix": {"model": "local:online"},
    "plugin": {"plugins": [{"id": "web"}]},
    "openrouter": {"tools": [{"type": "openrouter:web_search"}], "max_tool_calls": 5},
    "preview": {"tools": [{"type": "web_search_preview"}]},
    "anthropic": {"tools": [{"type": "web_search_20250305", "name": "web_search"}]},
    "gemini": {"tools": [{"googleSearch": {}}]},
    "kimi": {"tools": [{"type": "builtin_function", "function": {"name": "$web_search"}}]},
    "qwen": {"enable_search": True},
}


@pytest.mark.parametrize("fields", HOSTED.values(), ids=HOSTED)
async def test_hosted_search_is_served_by_us_and_never_forwarded(gateway, model, web, fields):
    model.script(calls(search()), says("Done."))
    await gateway.ask(**fields)
    assert model.requests[0].keys() == {"model", "messages", "tools"}
    assert (model.requests[0]["model"], model.tool_names(), len(web.queries)) == (
        "upstream-model",
        [SEARCH, EXTRACT],
        1,
    )


@pytest.mark.parametrize("fields", HOSTED.values(), ids=HOSTED)
async def test_hosted_search_counts_as_our_tool_under_the_policy(start, model, fields):
    denied, not_granted = await start(tools={"deny": [SEARCH]}), await start(tools=None)
    assert (await denied.post(**fields)).status_code == 403
    model.script(says("Hi."))
    reply = await not_granted.ask(**fields)
    assert (model.requests[0].keys(), "not granted" in reply.seekgate["notes"][0]) == (
        {"model", "messages"},
        True,
    )


async def test_a_hosted_tools_domains_and_uses_bind_the_model(gateway, model, web):
    tool = {
        "type": "openrouter:web_search",
        "parameters": {"max_uses": 1, "excluded_domains": ["travel.example"]},
    }
    model.script(calls(search("a", exclude_domains=["other.example"]), search("b")), says("Done."))
    await gateway.ask(tools=[tool])
    found, refused = model.results()
    assert (OSLO in found, BERGEN in found, refused.startswith("Error")) == (True, False, True)


async def test_a_hosted_tools_size_and_place_reach_the_search(gateway, model, web):
    web.hits = [
        {"title": f"Hit {n}", "url": f"https://s{n}.example/", "content": f"Text {n}"} for n in range(9)
    ]
    place = {"type": "approximate", "approximate": {"country": "AT"}}
    model.script(calls(search("bakeries", language="de")), says("Done."))
    reply = await gateway.ask(web_search_options={"search_context_size": "low", "user_location": place})
    assert (len(reply.seekgate["sources"]), web.searches[0]["language"]) == (3, "de-AT")


@pytest.mark.parametrize(
    ("header", "offered"),
    [
        ("WEB_SEARCH_PLUS", [SEARCH]),
        ("group:web", [SEARCH, EXTRACT]),
        ("None", []),
        (f"web_search_health_plus , {SEARCH}", [SEARCH]),
    ],
)
async def test_a_request_can_narrow_its_tools_but_not_widen_them(gateway, model, header, offered):
    model.script(says("Hi."))
    await gateway.ask(headers={"X-Seekgate-Tools": header})
    assert model.tool_names() == offered


async def test_without_the_extract_tool_no_path_reads_a_page(start, model, web):
    gateway = await start(models={"local": {"tools": {"deny": [EXTRACT]}}})
    url = web.hits[0]["url"] = web.page("/page", "Text.")
    model.script(calls(search(mode="read"), search("b", mode="research"), read(url)), says("Done."))
    await gateway.ask([user(url)])
    assert (model.tool_names(), web.fetched, url in model.results()[0]) == ([SEARCH], [], True)


async def test_a_teams_domain_rules_apply_to_hits_reads_and_redirects(start, model, web):
    gateway = await start(teams={"support": {"domains": {"deny": ["bücher.example", "localhost"]}}})
    web.hits[1]["url"] = "https://shop.xn--bcher-kva.example/"
    denied = web.page("/denied", "Text.").replace("127.0.0.1", "localhost")
    redirect = web.page("/go", status=302, headers={"location": denied})
    model.script(calls(search(), read(denied), read(redirect)), says("Done."))
    reply = await gateway.ask([user(f"{denied} {redirect}")])
    assert ([source["url"] for source in reply.seekgate["sources"]], web.fetched) == ([OSLO], ["/go"])


async def test_a_model_can_call_each_of_the_five_tools(start, model, web):
    gateway = await start(tools={"profile": "full"})
    url = web.page("/page", "Some text on a page.")
    five = [search(), read(url), call("web_routing_config_plus", {"action": "show"})]
    five += [call("web_search_health_plus"), call("web_extract_benchmark_plus", {"urls": [url]})]
    model.script(calls(*five), says("Done."))
    reply = await gateway.ask([user(url)])
    assert [(each["tool"], each["status"]) for each in reply.seekgate["calls"]] == [
        (name, "ok") for name in model.tool_names()
    ]


async def test_a_second_declaration_of_search_does_not_lift_the_firsts_domains(gateway, model):
    limited = {"type": "web_search", "filters": {"allowed_domains": ["weather.example"]}}
    model.script(calls(search()), says("Snow."))
    await gateway.ask(tools=[limited, {"type": "x_search"}])
    assert (OSLO in model.results()[0], BERGEN in model.results()[0]) == (True, False)
    assert (await gateway.post(tools=[limited, limited])).status_code == 400


@pytest.mark.parametrize(
    ("limits", "fetched"), [({}, 1), ({"max_uses": 0}, 0), ({"allowed_domains": ["a.example"]}, 0)]
)
async def test_a_search_cannot_read_its_way_round_a_declared_fetchs_limits(
    gateway, model, web, limits, fetched
):
    web.hits = [{"title": "Page", "url": web.page("/page", "Text."), "content": "A page."}]
    model.script(calls(search(mode="read")), says("Done."))
    await gateway.ask(tools=[{"type": "openrouter:web_fetch", "parameters": limits}])
    assert len(web.fetched) == fetched
