"""MCP servers that run as programs: what they are given, and what happens when they misbehave."""

import asyncio
import json
import sys
from pathlib import Path

import psutil
import pytest

from tests.support.gateway import eventually

SUPPORT = Path(__file__).parents[2] / "support"
TOKEN = "program-token-0001"

pytestmark = pytest.mark.usefixtures("quick_servers")


@pytest.fixture
def start_faulty(start, base_config):
    async def start_faulty(*arguments, **settings):
        program = {"command": sys.executable, "args": ["-S", str(SUPPORT / "faulty_server.py"), *arguments]}
        base_config["mcp_servers"] = {"bad": {**program, "env": {"API_TOKEN": TOKEN}, **settings}}
        base_config["tools"]["alsoAllow"] = ["group:bad"]
        return await start()

    return start_faulty


async def test_a_program_gets_its_own_arguments_environment_and_user_and_no_shell(start, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "the-gateways-own")
    arguments = ["$HOME; echo `id`", "*"]
    program = {"command": sys.executable, "args": [str(SUPPORT / "tool_servers.py"), *arguments]}
    gateway = await start(
        mcp_servers={"crm": {**program, "env": {"REGION": "eu", "PYTHONSAFEPATH": "1"}, "user_meta": "user"}},
        tools={"alsoAllow": ["group:crm"]},
        teams={"support": {"server_credentials": {"crm": {"env": {"CRM_TOKEN": TOKEN}}}}},
        server={"user_header": "X-Person"},
    )
    await gateway.until_it_has("crm_refund")
    seen = json.loads((await gateway.call("crm_refund", headers={"x-person": "ann"}))["text"])
    assert seen["argv"] == arguments
    assert seen["user"] == "ann"
    assert seen["env"]["REGION"] == "eu"
    assert seen["env"]["CRM_TOKEN"] == "[redacted]"
    assert "OPENAI_API_KEY" not in seen["env"]


async def test_a_crash_fails_its_call_once_and_the_program_is_started_again(start_faulty, tmp_path, caplog):
    gateway = await start_faulty()
    error = (await gateway.call("bad_crash"))["error"]
    assert error == "the server bad stopped running. The call may have run: do not repeat it."
    assert (await gateway.call("bad_fine"))["status"] == "ok"
    assert (tmp_path / "calls").read_text().split() == ["crash", "fine"]
    assert "Fatal: bad token [redacted]" in caplog.text


async def test_a_call_that_only_reads_gets_one_more_try(start_faulty, tmp_path):
    await (await start_faulty(read_only=["*"])).call("bad_crash")
    assert (tmp_path / "calls").read_text().split() == ["crash", "crash"]


@pytest.mark.parametrize("flood", ["long_line", "many_lines", "many_notices"])
async def test_a_flood_fails_its_call_and_the_program_is_replaced(start_faulty, flood):
    gateway = await start_faulty(max_reply_mb=0.05)
    assert "sent more than the limit of 50,000 bytes" in (await gateway.call(f"bad_{flood}"))["error"]
    assert (await gateway.call("bad_fine"))["status"] == "ok"


@pytest.mark.parametrize("order", ["id_first", "id_last"])
async def test_a_reply_over_the_limit_fails_no_other_call(start_faulty, tmp_path, order):
    gateway = await start_faulty(order, max_reply_mb=0.05)
    pid = (await gateway.call("bad_fine"))["text"]
    running = asyncio.create_task(gateway.call("bad_late"))
    await eventually(lambda: "late" in (tmp_path / "calls").read_text())
    assert "sent more than the limit of 50,000 bytes" in (await gateway.call("bad_large"))["error"]
    assert (await running)["text"] == pid


async def test_a_definition_that_is_not_valid_mcp_withholds_only_its_tool(start_faulty, caplog):
    gateway = await start_faulty("broken_tools")
    assert (await gateway.call("bad_fine"))["status"] == "ok"
    for name in ("text", "bare", "unnamed"):
        assert f"bad_{name} is withheld: it is not valid MCP" in caplog.text


async def test_a_program_that_needs_a_teams_token_is_listed_with_it(start_faulty, base_config):
    base_config["teams"]["support"]["server_credentials"] = {"bad": {"env": {"TEAM_TOKEN": TOKEN}}}
    gateway = await start_faulty("needs_token", env={})
    await gateway.until_it_has("bad_fine")
    assert (await gateway.call("bad_fine"))["status"] == "ok"


async def test_a_noisy_log_holds_nothing_up(start_faulty):
    assert (await (await start_faulty()).call("bad_noisy_log"))["status"] == "ok"


@pytest.mark.parametrize("own", [{}, {"bad": {"env": {"REGION": "eu"}}}], ids=["shared", "a team's own"])
async def test_a_program_that_hangs_is_ended_and_replaced(start_faulty, base_config, monkeypatch, own):
    base_config["teams"]["support"]["server_credentials"] = own
    monkeypatch.setattr("gateway.tools.mcp_transports._EXIT_SECONDS", 0.05)
    gateway = await start_faulty(timeout=0.5, connect_timeout=1)
    await gateway.until_it_has("bad_fine")
    pid = int((await gateway.call("bad_fine"))["text"])
    assert "gave no answer" in (await gateway.call("bad_hang"))["error"]
    await eventually(lambda: not psutil.pid_exists(pid))
    assert (await gateway.call("bad_fine"))["status"] == "ok"


async def test_a_program_that_crashes_on_a_newer_protocol_is_spoken_to_in_the_older(start_faulty):
    assert (await (await start_faulty("old")).call("bad_fine"))["status"] == "ok"


@pytest.mark.parametrize(
    ("fault", "settings", "message"),
    [
        ("silent", {"connect_timeout": 0.1}, "did not list its tools within 0.1 s"),
        ("invalid", {}, "not valid MCP (tools: "),
        ("endless", {}, "lists more than 2,000 tools"),
        ("", {"command": "./no-such-program"}, "cannot be started (./no-such-program"),
    ],
)
async def test_a_program_that_cannot_list_its_tools_stops_nothing(
    start_faulty, caplog, fault, settings, message
):
    gateway = await start_faulty(fault, **settings)
    await eventually(lambda: message in caplog.text)
    assert (await gateway.call("web_search_plus", {"query": "oslo"}))["status"] == "ok"


async def test_a_reload_keeps_a_program_until_it_is_removed(start_faulty, reload):
    gateway = await start_faulty()
    pid = (await gateway.call("bad_fine"))["text"]
    await reload(gateway, mcp_servers={"bad": {"read_only": ["fine"]}})
    assert (await gateway.call("bad_fine"))["text"] == pid
    await reload(gateway, mcp_servers={"bad": {"disabled": True}})
    await eventually(lambda: not psutil.pid_exists(int(pid)))
