"""`/mcp`, with the SDK's own client in both eras of the protocol."""

import asyncio
from contextlib import asynccontextmanager

import httpx2
import pytest
from mcp import Client, MCPError
from mcp.client.streamable_http import streamable_http_client

from tests.support.audit import recent_records
from tests.support.gateway import KEY, eventually
from tests.support.web import BERGEN, OSLO
from toolkit.network import ssl_context

SEARCH = ("web_search_plus", {"query": "oslo"})
CALL = {
    "jsonrpc": "2.0",
    "id": 1,
    "method": "tools/call",
    "params": {"name": SEARCH[0], "arguments": SEARCH[1]},
}


@pytest.fixture(params=["auto", "legacy"])
def connect(request):
    @asynccontextmanager
    async def connect(gateway, **headers):
        headers["authorization"] = f"Bearer {KEY}"
        async with (
            httpx2.AsyncClient(headers=headers, verify=ssl_context(), timeout=60) as http,
            Client(
                streamable_http_client(f"{gateway.url}/mcp", http_client=http), mode=request.param
            ) as client,
        ):
            yield client

    return connect


async def test_every_tool_has_its_full_schema_and_says_whether_it_acts(start, connect):
    gateway = await start(
        env={"QVERIS_API_KEY": "qv-test-key"}, tools={"profile": "full", "alsoAllow": ["qveris"]}
    )
    async with connect(gateway) as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
    assert len(tools) == 8
    assert "include_domains" in tools["web_search_plus"].input_schema["properties"]
    acting = {"qveris_call", "web_routing_config_plus"}
    for name, tool in tools.items():
        assert tool.annotations.read_only_hint is tool.annotations.idempotent_hint is (name not in acting)


async def test_a_search_gives_compact_text_under_the_teams_rules_and_is_audited(start, connect):
    gateway = await start(teams={"support": {"domains": {"deny": ["travel.example"]}}})
    async with connect(gateway) as client:
        result = await client.call_tool(*SEARCH)
    (block,) = result.content
    assert (result.is_error, OSLO in block.text, BERGEN in block.text) == (False, True, False)
    await gateway.service.metering.flush()
    (record,) = await recent_records(gateway.service.store, team="support")
    assert (record["endpoint"], record["tool"]) == ("/mcp", "web_search_plus")


async def test_failures_are_error_results_and_an_unknown_tool_is_a_protocol_error(gateway, web, connect):
    async with connect(gateway) as client:
        for name, arguments, words in [
            ("web_search_plus", {}, "`query` is required"),
            ("web_extract_plus", {"urls": [f"{web.url}/missing"]}, "404"),
            ("web_search_health_plus", {}, "may not use"),
        ]:
            result = await client.call_tool(name, arguments)
            assert (result.is_error, words in result.content[0].text) == (True, True)
        with pytest.raises(MCPError, match="no tool 'nonsense'"):
            await client.call_tool("nonsense", {})


@pytest.mark.parametrize("limit", ["requests_per_minute", "tool_calls_per_day"])
async def test_limits_count_calls_and_not_handshakes(start, web, connect, limit):
    async with connect(await start(teams={"support": {"limits": {limit: 1}}})) as client:
        await client.list_tools()
        results = [
            await client.call_tool("web_search_plus", {"query": query}) for query in ("oslo", "bergen")
        ]
    assert ([result.is_error for result in results], web.queries) == ([False, True], ["oslo"])


async def test_the_header_narrows_the_tools(gateway, connect):
    async with connect(gateway, **{"x-seekgate-tools": "web_extract_plus"}) as client:
        assert [tool.name for tool in (await client.list_tools()).tools] == ["web_extract_plus"]
        assert (await client.call_tool(*SEARCH)).is_error


async def test_a_call_needs_no_session_and_may_come_by_any_host_name(gateway):
    response = await gateway.http.post("/mcp", json=CALL, headers={"host": "gateway.example"})
    assert OSLO in response.json()["result"]["content"][0]["text"]
    assert "mcp-session-id" not in response.headers


async def test_a_notification_is_accepted_and_no_stream_is_offered(gateway):
    response = await gateway.http.post("/mcp", json={"jsonrpc": "2.0", "method": "notifications/initialized"})
    assert (response.status_code, (await gateway.http.get("/mcp")).status_code) == (202, 405)


@pytest.mark.parametrize(
    ("changes", "headers", "body", "status"),
    [
        ({}, {"authorization": "Bearer wrong"}, b"{}", 401),
        ({"teams": None}, {"origin": "https://page.example"}, b"{}", 403),
        ({"server": {"max_body_mb": 1}}, {}, b" " * (2**20 + 1), 413),
        ({}, {}, b"{", 400),
        ({}, {}, b"[]", 400),
        ({}, {}, b"", 400),
    ],
    ids=["key", "foreign page", "size", "not JSON", "batch", "empty"],
)
async def test_a_bad_request_gets_a_json_rpc_error(start, changes, headers, body, status):
    gateway = await start(**changes)
    response = await gateway.http.post(
        "/mcp", content=body, headers={"content-type": "application/json"} | headers
    )
    assert (response.status_code, type(response.json()["error"]["code"])) == (status, int)


async def test_a_client_that_leaves_cancels_its_search(gateway, web):
    web.gate.clear()
    call = asyncio.create_task(gateway.http.post("/mcp", json=CALL))
    await eventually(lambda: web.searches, seconds=60)
    call.cancel()
    await eventually(lambda: web.cancelled.is_set() and not gateway.service.runtime.requests)
