"""Adding tools to someone else's request."""

import json
import re

import openai
import pytest

from tests.support.gateway import QUESTION, function, user
from tests.support.model import (
    DONE,
    HEAD,
    USAGE,
    answers,
    call,
    calls,
    chunk,
    fails,
    says,
    search,
    streams,
    user_text,
)
from tests.support.web import OSLO

REFUSALS = {
    "ollama": answers(
        {"error": {"message": "registry.example/library/gemma:2b does not support tools"}}, 400
    ),
    "vllm": answers(
        {"object": "error", "message": '"auto" tool choice requires --enable-auto-tool-choice'}, 400
    ),
    "openrouter": fails(404, "No endpoints found that support tool use."),
    "llama.cpp": fails(500, "tools param requires --jinja flag"),
}


@pytest.mark.parametrize("refusal", REFUSALS.values(), ids=REFUSALS)
async def test_an_upstream_that_refuses_tools_gets_the_original_request_from_then_on(start, model, refusal):
    gateway = await start(loop={"notices": False})
    model.script(refusal, says("One."), says("Two."))
    for expected in ("One.", "Two."):
        reply = await gateway.ask()
        assert reply.choices[0].message.content == expected
        assert "Web tools are off" in reply.seekgate["notes"][0]
    assert model.requests[1:] == [{"model": "upstream-model", "messages": QUESTION}] * 2


async def test_a_refusal_of_the_clients_own_tools_is_the_clients_to_see(gateway, model):
    model.script(REFUSALS["ollama"])
    with pytest.raises(openai.BadRequestError, match="does not support tools"):
        await gateway.ask(tools=[function("crm")])


async def test_a_request_that_fails_anyway_does_not_turn_search_off_for_others(gateway, model):
    model.script(*[fails(400, "Unrecognized argument: does not support tools")] * 3, says("Hi."))
    assert (await gateway.post()).status_code == 400
    await gateway.ask()
    assert model.tool_names(3) == ["web_search_plus", "web_extract_plus"]


async def test_our_schemas_are_flat_and_the_clients_are_untouched(start, model):
    gateway = await start(tools={"profile": "full"})
    theirs = function("crm", strict=True, parameters={"anyOf": [{"const": 1}], "additionalProperties": False})
    model.script(says("Hi."))
    await gateway.ask(tools=[theirs])

    first, *ours = model.requests[0]["tools"]
    assert (first, len(ours)) == (theirs, 5)
    for parameters in (tool["function"]["parameters"] for tool in ours):
        assert parameters.keys() <= {"type", "properties", "required"}
        assert all(
            each.keys() <= {"type", "description", "items"} for each in parameters["properties"].values()
        )


async def test_a_team_may_be_shown_every_parameter(start, model):
    gateway = await start(teams={"support": {"loop": {"schema": "full"}}})
    model.script(says("Hi."))
    await gateway.ask()
    assert "include_domains" in model.requests[0]["tools"][0]["function"]["parameters"]["properties"]


JSON_MODE = {"type": "json_object"}


@pytest.mark.parametrize("fields", [{"response_format": JSON_MODE}, {"guided_json": {"type": "object"}}])
async def test_an_output_format_goes_up_alone(gateway, model, fields):
    model.script(says('{"a": 1}'))
    reply = await gateway.ask(**fields)
    assert model.requests == [{"model": "upstream-model", "messages": QUESTION, **fields}]
    assert ":online" in reply.seekgate["notes"][0]


async def test_with_search_asked_for_the_format_gets_a_last_round_and_nothing_is_added(start, model, stream):
    gateway = await start(citations={"source_list": True})
    model.script(says("Let me look.", search()), says("It is -7."), says('{"celsius": -7}'))
    reply = await gateway.ask(stream=stream, response_format=JSON_MODE, web_search_options={})

    assert reply.choices[0].message.content == '{"celsius": -7}'
    assert [("tools" in each, "response_format" in each) for each in model.requests] == [
        (True, False),
        (True, False),
        (False, True),
    ]
    assert "snow, -7 C" in user_text(model.requests[2])


async def test_several_choices_pass_through_with_no_tools_and_a_note(gateway, model):
    choices = [
        {"index": n, "message": {"role": "assistant", "content": f"#{n}"}, "finish_reason": "stop"}
        for n in (0, 1)
    ]
    model.script(answers({**HEAD, "object": "chat.completion", "choices": choices, "usage": USAGE}))
    reply = await gateway.ask(n=2)
    assert ([each.message.content for each in reply.choices], model.tool_names()) == (["#0", "#1"], [])
    assert "n > 1" in reply.seekgate["notes"][0]


def for_choice(index, piece):
    return piece | {"choices": [piece["choices"][0] | {"index": index}]}


async def test_several_streamed_choices_stay_apart(gateway, model):
    pieces = [
        (0, chunk(content="a")),
        (1, chunk(content="b")),
        (0, chunk("stop", content="c")),
        (1, chunk("length")),
    ]
    model.script(streams(*(for_choice(*piece) for piece in pieces), DONE))
    reply = await gateway.stream(n=2)
    got = [(each["index"], each["delta"].get("content"), each["finish_reason"]) for each in reply.choices]
    assert got[:4] == [(0, "a", None), (1, "b", None), (0, "c", "stop"), (1, None, "length")]
    assert "n > 1" in reply.events[-1]["seekgate"]["notes"][0]


async def test_a_single_choice_is_always_number_zero(gateway, model):
    model.script(streams(for_choice(1, chunk(content="a")), for_choice(2, chunk("stop", content="b")), DONE))
    reply = await gateway.stream()
    assert (reply.text, {choice["index"] for choice in reply.choices}) == ("ab", {0})


@pytest.mark.parametrize("name", ["web_search", "web_search_plus"])
async def test_the_clients_tool_wins_its_name(gateway, model, web, stream, name):
    model.script(calls(call(name, {"query": "a"})))
    reply = await gateway.ask(stream=stream, tools=[function(name)])
    assert (reply.choices[0].message.tool_calls[0].function.name, web.queries) == (name, [])
    assert model.tool_names().count(name) == 1


async def test_unfamiliar_tool_types_pass_through(gateway, model):
    model.script(says("Hi."))
    await gateway.ask(tools=[{"type": "openrouter:datetime"}])
    assert model.requests[0]["tools"][0] == {"type": "openrouter:datetime"}


@pytest.mark.parametrize(
    "request_",
    [
        {"headers": {"X-Seekgate-Tools": "none"}},
        {"model": "local:offline"},
        {
            "messages": [
                user("### Task:\nGenerate 1-3 broad tags.\n<chat_history>\nUSER: Oslo?\n</chat_history>")
            ]
        },
        {"messages": [user("Provide a concise, 5-word-or-less title for the conversation.\nUser: Oslo?")]},
    ],
    ids=["header", "model name", "Open WebUI", "LibreChat"],
)
async def test_background_requests_get_no_tools(gateway, model, request_):
    model.script(says("Oslo"))
    await gateway.ask(**request_)
    assert model.requests == [{"model": "upstream-model", "messages": request_.get("messages", QUESTION)}]


async def test_nothing_is_searched_unless_the_model_asks(gateway, model, web):
    model.script(says("Hello."))
    await gateway.ask([user("### Task:\nAnswer from the context.\n<context>Oslo</context>")])
    assert (len(model.tool_names()), web.queries) == (2, [])


async def test_the_prompt_only_grows_and_keeps_cache_marks(gateway, model):
    marked = {"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}
    messages = [{"role": "system", "content": [marked]}, *QUESTION]
    model.script(calls(search("a")), calls(search("b")), says(f"See {OSLO}"), says("Again."))
    for _ in range(2):
        await gateway.ask(messages, tools=[function("crm")])

    first, second, third, again = model.requests
    assert json.dumps(first) == json.dumps(again)
    assert first["tools"] == third["tools"]
    assert (third["messages"][:2], third["messages"][:4]) == (first["messages"], second["messages"])
    kept, added = first["messages"][0]["content"]
    assert kept == marked
    assert re.search(r"\d{4}-\d\d-\d\d\.", added["text"])


async def test_a_prefilled_answer_is_continued_without_tools(gateway, model):
    messages = [*QUESTION, {"role": "assistant", "content": "It is"}]
    model.script(says(" cold."))
    assert (await gateway.ask(messages)).choices[0].message.content == " cold."
    assert model.requests[0] == {"model": "upstream-model", "messages": messages}


async def test_a_refusal_of_one_odd_request_does_not_turn_search_off_for_others(start, model):
    gateway = await start(teams={"sales": {"keys": ["sk-other-team"]}})
    model.script(fails(400, "logprobs is not supported with tools"), *[says("Hi.")] * 3)
    await gateway.ask(logprobs=True)
    await gateway.ask()
    await gateway.ask(logprobs=True, headers={"authorization": "Bearer sk-other-team"})
    assert [bool(model.tool_names(number)) for number in range(4)] == [True, False, True, True]


@pytest.mark.parametrize(
    ("fields", "error"),
    [
        ({"reasoning_effort": "huge"}, fails(400, "Invalid value: 'huge'.", param="reasoning_effort")),
        ({"stream": True, "stream_options": {"x": 1}}, fails(400, "Unknown parameter: 'stream_options.x'.")),
    ],
)
async def test_a_clients_own_mistake_is_not_taken_for_a_quirk(gateway, model, fields, error):
    model.script(error)
    assert ((await gateway.post(**fields)).status_code, len(model.requests)) == (400, 1)


@pytest.mark.parametrize(
    "fields", [{"grammar": ""}, {"json_schema": None}, {"response_format": {"type": "text"}}]
)
async def test_an_empty_constraint_is_no_format(gateway, model, fields):
    model.script(says("Hi."))
    await gateway.ask(**fields)
    assert len(model.tool_names()) == 2


async def test_a_title_request_is_not_searched_even_on_an_online_model(gateway, model):
    model.script(says("Oslo"))
    await gateway.ask(
        [user("### Task:\nGenerate a title.\n<chat_history>Oslo?</chat_history>")], model="local:online"
    )
    assert model.tool_names() == []
