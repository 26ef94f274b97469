"""What an OpenAI-compatible model is sent, and what is refused."""

import asyncio
import json
import random

import pytest

from tests.gateway.api.messages.client import (
    ANSWER,
    CACHED,
    CRM,
    PDF,
    PNG,
    WEB_FETCH,
    WEB_SEARCH,
    assistant,
    echo,
    result,
    user,
)
from tests.gateway.api.places import places
from tests.support.anthropic_model import redacted_thinking, text, thinking, tool_use
from tests.support.gateway import QUESTION
from tests.support.model import calls, read, says, search

IMAGE_PART = {"type": "image_url", "image_url": {"url": "data:image/png;base64,aGk="}}
USED = assistant(tool_use("crm_find", {}))
CLAUDE_CODE = {
    "metadata": {"user_id": '{"device_id":"d","session_id":"s"}'},
    "thinking": {"type": "adaptive", "display": "omitted"},
    "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
    "output_config": {"effort": "high"},
}


@pytest.fixture
def sent(client, model):
    """The upstream's request for these fields, with none of our tools."""

    async def sent(messages=QUESTION, **fields):
        model.script(says("Yes."))
        await client.ask(messages, model="local:offline", **fields)
        return model.requests[-1]

    return sent


def system(*content, **fields):
    return {**user(*content), "role": "system", **fields}


async def test_claude_codes_request_suits_a_strict_server_and_finds_its_record(client, model):
    async def ask(messages, version):
        prompt = [text(f"x-anthropic-billing-header: cc_version={version};"), text("Be brief.") | CACHED]
        return await client.sdk.beta.messages.create(
            model="local",
            max_tokens=999,
            messages=messages,
            system=prompt,
            tools=[CRM | CACHED],
            **CLAUDE_CODE,
        )

    model.script(calls(search(id="first")), says(ANSWER), says("Yes."))
    first = await ask([user(text("Oslo?")), system(text("It is Monday.") | CACHED)], "a7b")
    assert model.requests[0].keys() == {"model", "messages", "tools", "max_tokens"}
    assert "cache_control" not in json.dumps(model.requests[0])
    prompt, question = model.requests[0]["messages"]
    assert prompt["content"].startswith("Be brief.")
    assert question == user("Oslo?\n\n<system-reminder>\nIt is Monday.\n</system-reminder>")
    assert first.seekgate["notes"] == ["Not applied: context_management."]

    await ask([user("Oslo?"), system("It is Monday."), echo(first), user("Sure?")], "b40")
    assert model.requests[2]["messages"][2]["tool_calls"][0]["id"] == "first"


async def test_a_system_message_after_a_tool_result_joins_it(sent):
    once = system("Once.", clear_at="next_user_message")
    messages = (await sent([*QUESTION, once, USED, user(result("toolu_01", "Bo")), once]))["messages"]
    assert [message["role"] for message in messages] == ["user", "assistant", "tool"]
    assert ["Once." in (message["content"] or "") for message in messages] == [False, False, True]


async def test_neighbours_from_one_side_are_one_turn(sent):
    request = await sent([user("a"), user("b"), assistant("c"), assistant(text("d")), user("e")])
    assert request["messages"] == [user("a\n\nb"), assistant("cd"), user("e")]


async def test_cache_marks_change_nothing_for_a_plain_server(sent):
    def turns(mark):
        said = [
            thinking("Hm.", "seekgate:unsigned"),
            text("A") | mark,
            text("B"),
            tool_use("crm_find", {"a": 1}),
        ]
        found = user(result("toolu_01", "Bo", is_error=False, **mark))
        return [*QUESTION, assistant(*said), found, assistant(text("Done.") | mark), user(text("Hi") | mark)]

    assert await sent(turns({})) == await sent(turns(CACHED))


async def test_attachments_become_parts(sent):
    note = {"type": "document", "title": "Note", "source": {"type": "text", "data": "Snow."}}
    hit = {"type": "search_result", "title": "T", "source": "kb:1", "content": [text("Rain.")]}
    file = {"filename": "document.pdf", "file_data": "data:application/pdf;base64,aGk="}
    assert (await sent([user(PNG, PDF, note, hit)]))["messages"][0]["content"] == [
        IMAGE_PART,
        {"type": "file", "file": file},
        *map(text, ["Title: Note", "Snow.", "Title: T\nSource: kb:1", "Rain."]),
    ]


async def test_a_tools_image_follows_the_results_in_a_user_message(sent):
    turns = [*QUESTION, USED, user(result("toolu_01", [text("A photo."), PNG]), text("Well?"))]
    tool, following = (await sent(turns))["messages"][2:]
    assert tool["content"] == "A photo.\n\nIts attachments follow."
    assert following == user(text("Attached to the result of call toolu_01:"), IMAGE_PART, text("Well?"))


async def test_tools_are_loaded_added_and_removed_in_mid_conversation(sent, model):
    tools = [CRM, *(CRM | {"name": name, "defer_loading": True} for name in ("found", "added", "unused"))]
    changes = system(
        {"type": "tool_addition", "tool": {"type": "tool_reference", "name": "added"}},
        {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": CRM | {"name": "new"}}},
        {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "crm_find"}},
    )
    found = result("toolu_01", [{"type": "tool_reference", "tool_name": "found"}])
    await sent([*QUESTION, USED, user(found), changes], tools=tools)
    assert model.tool_names() == ["found", "added", "new"]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"temperature": 0, "top_p": 0.5, "top_k": 5}, {"temperature": 0, "top_p": 0.5, "top_k": 5}),
        ({"tool_choice": {"type": "any"}}, {"tool_choice": "required"}),
        ({"tool_choice": {"type": "none"}}, {"tool_choice": "none"}),
        (
            {"tool_choice": {"type": "auto", "disable_parallel_tool_use": True}},
            {"parallel_tool_calls": False},
        ),
        (
            {"tool_choice": {"type": "tool", "name": "crm_find"}},
            {"tool_choice": {"type": "function", "function": {"name": "crm_find"}}},
        ),
        ({"thinking": {"type": "enabled", "budget_tokens": 1024}}, {"reasoning_effort": "low"}),
        ({"thinking": {"type": "enabled", "budget_tokens": 31999}}, {"reasoning_effort": "high"}),
        ({"output_config": {"effort": "max"}}, {"reasoning_effort": "high"}),
    ],
)
async def test_options_are_translated(sent, fields, expected):
    request = await sent(tools=[CRM], **fields)
    usual = ("model", "messages", "tools", "max_tokens")
    assert {name: value for name, value in request.items() if name not in usual} == expected


@pytest.mark.parametrize(("required", "strict"), [(["a"], True), ([], None)])
async def test_strict_is_asked_only_of_schemas_that_openai_takes(sent, required, strict):
    schema = {"type": "object", "properties": {"a": {}}, "required": required, "additionalProperties": False}
    request = await sent(
        tools=[CRM | {"input_schema": schema, "strict": True}],
        output_config={"format": {"type": "json_schema", "schema": schema}},
    )
    assert request["tools"][0]["function"].get("strict") is strict
    assert request["response_format"]["json_schema"].get("strict") is strict


@pytest.mark.parametrize(
    ("name", "cap", "sent"),
    [
        ("local", 1000, {"max_tokens": 1000}),
        ("local", 32000, {}),
        ("gpt-5:online", 1000, {"max_completion_tokens": 1000}),
    ],
)
async def test_the_cap_on_tokens_suits_the_upstream(start, model, name, cap, sent):
    gateway = await start(models={"local": {"context_window": 4096}, "gpt-5": {"base_url": model.url}})
    model.script(says("Snow."))
    await gateway.http.post("/v1/messages", json={"model": name, "messages": QUESTION, "max_tokens": cap})
    assert {field: value for field, value in model.requests[0].items() if field.startswith("max_")} == sent


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"max_tokens": None}, "max_tokens"),
        ({"messages": []}, "messages"),
        ({"messages": [{"role": "tool", "content": "x"}]}, "messages[0].role"),
        ({"messages": [user({"type": "container_upload"})]}, "container_upload"),
        (
            {"messages": [user({"type": "image", "source": {"type": "file"}})]},
            "messages[0].content[0].source",
        ),
        ({"messages": [user({"type": "image", "source": {"type": "url", "url": "a.png"}})]}, "source.url"),
        ({"messages": [user(PDF | {"source": {"type": "url", "url": "https://a.example"}})]}, "`url`"),
        ({"messages": [user(PDF | {"citations": {"enabled": True}})]}, "citations"),
        ({"messages": [assistant({"type": "mcp_tool_use"})]}, "mcp_tool_use"),
        ({"messages": [assistant({"type": "server_tool_use", "name": "code_execution"})]}, "content[0].name"),
        ({"tools": [{"type": "bash_20250124", "name": "bash"}]}, "bash_20250124"),
        ({"tools": [CRM | {"allowed_callers": ["code_execution_20250825"]}]}, "allowed_callers"),
        ({"tools": [WEB_FETCH | {"url_sources": {"user_input": {"type": "none"}}}]}, "url_sources"),
        ({"tools": [WEB_SEARCH | {"allowed_domains": ["not a domain"]}]}, "web_search"),
        ({"tool_choice": {"type": "tool", "name": "web_search"}}, "tool_choice.name"),
        ({"thinking": {"type": "enabled"}}, "budget_tokens"),
        ({"output_config": {"format": {"type": "regex"}}}, "regex"),
        ({"mcp_servers": [{"name": "a"}]}, "mcp_servers"),
        ({"inference_geo": "us"}, "inference_geo"),
    ],
)
async def test_what_cannot_be_translated_is_named(client, model, fields, named):
    response = await client.post(**fields)
    error = response.json()["error"]
    assert (response.status_code, error["type"], model.requests) == (400, "invalid_request_error", [])
    assert named in error["message"]


async def test_no_value_in_any_place_fails_the_gateway(client, model, web):
    url = web.page("/report", "Snow.")
    tools = [CRM | {"strict": True, "input_examples": [{}]}, WEB_SEARCH | {"max_uses": 2}, WEB_FETCH]
    model.script(calls(search(), read(url, f"{url}/gone")), says(ANSWER))
    searched = echo(await client.ask([user(url)], tools=tools))
    nested = {"type": "document", "title": "T", "source": {"type": "content", "content": [text("a")]}}
    valid = CLAUDE_CODE | {
        "model": "local",
        "max_tokens": 99,
        "stream": False,
        "system": [text("Be brief.") | CACHED],
        "tools": tools,
        "tool_choice": {"type": "tool", "name": "web_search"},
        "stop_sequences": ["END"],
        "output_format": {"type": "json_schema", "schema": {"type": "object", "required": []}},
        "messages": [
            user(PDF, nested),
            searched,
            user("More."),
            assistant(thinking("Hm.", "sig"), redacted_thinking("x"), tool_use("crm_find", {})),
            user(result("toolu_01", [PNG, {"type": "tool_reference", "tool_name": "a"}], is_error=False)),
            system(text("Note."), {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "a"}}),
        ],
    }
    values = [None, True, -1, 1.5, "", "x", "seekgate:é", [], [None], [{}], {}, {"type": []}]
    chance, statuses = random.Random(1), set()

    async def try_at(position, value, path):
        body = json.loads(json.dumps(valid))
        holder, key = list(places(body))[position]
        holder[key] = value
        model.script(says("Yes."), says("Yes."))
        response = await client.gateway.http.post(path, json=body)
        assert response.status_code in (200, 400, 404), (key, value)
        statuses.add(response.status_code)

    paths = ["/v1/messages", "/v1/messages/count_tokens"]
    positions = range(len(list(places(valid))))
    cases = [(at, value, chance.choice(paths)) for at in positions for value in chance.sample(values, 3)]
    for first in range(0, len(cases), 12):
        await asyncio.gather(*(try_at(*case) for case in cases[first : first + 12]))
    assert statuses >= {200, 400}
