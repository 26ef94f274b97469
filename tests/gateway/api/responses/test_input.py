"""What reaches the model, and what is refused."""

import asyncio
import copy
import random

import pytest

from tests.gateway.api.places import places
from tests.gateway.api.responses.client import QUESTION, WEB_SEARCH, Client, function, result, roles, user
from tests.support.model import says

IMAGE = "data:image/png;base64,AAAA"
CALL = {"type": "function_call", "call_id": "a", "name": "find", "arguments": "{}"}


def text(words):
    return {"type": "input_text", "text": words}


@pytest.fixture
async def bare(start):
    """With no tools of ours, the model gets the translation alone."""
    return Client(await start(tools=None))


async def test_instructions_and_developer_messages_become_one_leading_system_message(bare, model):
    model.script(says("Hei."))
    developer = {"role": "developer", "content": [text("Be brief."), text("Be kind.")]}
    history = [developer, user("Hi"), {"role": "system", "content": "Use Norwegian."}]
    await bare.create(history, instructions="You help.")
    assert model.requests[0] == {
        "model": "upstream-model",
        "messages": [
            {"role": "system", "content": "You help.\n\nBe brief.\n\nBe kind.\n\nUse Norwegian."},
            user("Hi"),
        ],
    }


async def test_images_and_files_reach_the_model_even_from_a_tool(bare, model):
    model.script(says("A cat."))
    image = {"type": "input_image", "image_url": IMAGE, "detail": "low"}
    file = {"type": "input_file", "filename": "a.pdf", "file_data": "data:application/pdf;base64,AAAA"}
    await bare.create([user([text("Look."), image, file]), CALL, result("a", [text("Here."), image])])

    question, _, output, attached = model.requests[0]["messages"]
    sent_image = {"type": "image_url", "image_url": {"url": IMAGE, "detail": "low"}}
    sent_file = {"type": "file", "file": {"filename": "a.pdf", "file_data": file["file_data"]}}
    assert question == user([{"type": "text", "text": "Look."}, sent_image, sent_file])
    assert (output["role"], output["content"].split("\n")[0], attached) == (
        "tool",
        "Here.",
        user([sent_image]),
    )


async def test_assistant_messages_side_by_side_become_one(bare, model):
    model.script(says("Yes."))
    said = [{"role": "assistant", "content": words} for words in ("One.", "Two.", "\n\nThree.")]
    await bare.create([user("Count."), *said, CALL, result("a", "b")])
    assert roles(model.requests[0]) == ["user", "assistant", "tool"]
    assert model.requests[0]["messages"][1]["content"] == "One.\n\nTwo.\n\nThree."


CODEX = {
    "tools": [function("exec_command", strict=False), WEB_SEARCH | {"external_web_access": False}],
    "tool_choice": "auto",
    "parallel_tool_calls": True,
    "reasoning": {"summary": "auto", "context": "all_turns"},
    "store": False,
    "include": ["reasoning.encrypted_content"],
    "prompt_cache_key": "thread-1",
    "text": {"verbosity": "low"},
    "client_metadata": {"turn_id": "1"},
}


async def test_what_codex_sends_unasked_never_reaches_a_strict_server(plain, model):
    model.script(says("Hi."))
    notes = " ".join((await plain.post(**CODEX, max_output_tokens=99)).json()["seekgate"]["notes"])
    assert model.requests[0].keys() == {"model", "messages", "tools", "max_tokens"}
    assert all(name in notes for name in ("prompt_cache_key", "verbosity"))


async def test_openais_models_get_their_own_fields(start, model):
    model.script(says("Hi."))
    client = Client(await start(models={"local": {"model": "gpt-5.5"}}))
    await client.post(**CODEX, max_output_tokens=99, temperature=0, top_k=5)
    expected = {"max_completion_tokens": 99, "verbosity": "low", "prompt_cache_key": "thread-1"}
    assert model.requests[0].items() >= (expected | {"temperature": 0, "top_k": 5}).items()


async def test_what_cannot_be_translated_is_refused_by_name(plain, model):
    cases = {
        "background": {"background": True},
        "conversation": {"conversation": "conv_1"},
        "prompt": {"prompt": {"id": "pmpt_1"}},
        "messages": {"messages": [user("Hi")]},
        "reasoning.mode": {"reasoning": {"mode": "pro"}},
        "text.format.type": {"text": {"format": {"type": "yaml"}}},
        "tools[1].type": {"tools": [WEB_SEARCH, {"type": "file_search"}]},
        "tools[1].name": {"tools": [function("a"), {"type": "custom", "name": "a"}]},
        "tool_choice.name": {"tool_choice": {"type": "function", "name": "absent"}},
        "tool_choice.type": {"tool_choice": {"type": "code_interpreter"}},
        "input": {"input": []},
        "input[0].type": {"input": [{"type": "computer_call"}]},
        "input[0].role": {"input": [{"role": "tool", "content": "a"}]},
        "input[0].call_id": {"input": [result("absent", "a")]},
        "input[0].content[0].file_id": {"input": [user([{"type": "input_image", "file_id": "file_1"}])]},
        "input[0].content[0].file_url": {"input": [user([{"type": "input_file", "file_url": "x"}])]},
    }
    for param, fields in cases.items():
        response = await plain.post(**fields)
        assert (response.status_code, response.json()["error"]["param"]) == (400, param)
    assert model.requests == []


async def test_a_wrong_value_anywhere_is_never_a_server_error(plain, model):
    found = [{"type": "url", "url": "https://a.example", "title": "A", "snippet": "a"}]
    custom = {"type": "custom", "name": "c", "format": {"type": "grammar", "syntax": "a", "definition": "b"}}
    valid = CODEX | {
        "model": "local",
        "instructions": "Help.",
        "previous_response_id": None,
        "stream": True,
        "store": True,
        "user": "ada",
        "metadata": {},
        "temperature": 1,
        "max_output_tokens": 9,
        "max_tool_calls": 2,
        "top_logprobs": 1,
        "text": {"format": {"type": "json_schema", "name": "a", "schema": {}}, "verbosity": "low"},
        "tools": [
            function("find"),
            {"type": "namespace", "name": "n", "description": "N.", "tools": [custom]},
            WEB_SEARCH | {"filters": {"allowed_domains": ["a.example"]}, "user_location": {"country": "NO"}},
        ],
        "tool_choice": {"type": "allowed_tools", "mode": "auto", "tools": [function("find")]},
        "input": [
            {"type": "additional_tools", "tools": [{"type": "tool_search", "execution": "client"}]},
            {"type": "message", **user([text(QUESTION), {"type": "input_image", "image_url": IMAGE}])},
            {"type": "reasoning", "summary": [text("Hm.")], "encrypted_content": "x"},
            {"type": "web_search_call", "action": {"type": "search", "queries": ["a"], "sources": found}},
            {"type": "web_search_call", "status": "completed", "action": {"url": "a"}, "results": found},
            {"role": "assistant", "content": "Wait."},
            CALL | {"namespace": "n"},
            {"type": "tool_search_call", "call_id": "b", "arguments": {}},
            result("a", [text("Found.")]),
            {"type": "tool_search_output", "call_id": "b", "tools": []},
        ],
    }
    junk = [None, True, -1, 0, 1.5, "", "x", "seekgate:e30=", "seekgate:é", [], [1], [{}], {}, {"type": []}]
    chance = random.Random(6)

    async def status_with(number, value):
        body = copy.deepcopy(valid)
        holder, key = list(places(body))[number]
        holder[key] = value
        model.script(says("{}"), says("{}"))
        response = await plain.gateway.http.post("/v1/responses", json=body)
        assert "internal_error" not in response.text, (key, value)
        return response.status_code

    statuses = set()
    for number, _ in enumerate(places(valid)):
        statuses.update(await asyncio.gather(*(status_with(number, each) for each in chance.sample(junk, 5))))
    assert {200, 400} <= statuses <= {200, 400, 404}


async def test_unknown_members_of_known_fields_are_reported(plain, model):
    model.script(says("Snow."))
    response = await plain.post(reasoning={"summary": "auto", "max_tokens": 99})
    assert response.json()["seekgate"]["notes"] == ["Not applied: reasoning.max_tokens."]
