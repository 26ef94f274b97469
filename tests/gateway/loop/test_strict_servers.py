"""Local servers with small windows, strict templates and unreliable models."""

import asyncio
from itertools import pairwise

import pytest

from tests.support.gateway import QUESTION, as_sent_back, function, tool_reply, user
from tests.support.model import call, calls, fails, read, says, search
from tests.support.web import OSLO

OBJECTIONS = {
    "no tool role": lambda messages: any(each["role"] == "tool" for each in messages),
    "no system role": lambda messages: any(each["role"] == "system" for each in messages),
    "no null content": lambda messages: any(each["content"] is None for each in messages),
    "nine-character ids": lambda messages: any(
        len(m.get("tool_call_id", "123456789")) != 9 for m in messages
    ),
    "only alternating text": lambda messages: any(
        each["role"] != ("user", "assistant")[at % 2] or "tool_calls" in each
        for at, each in enumerate(messages)
    ),
}


def searching_model(objects, refusal):
    """Searches once for each question, unless its template objects."""

    def reply(request, body):
        if objects(body["messages"]):
            return refusal(request, body)
        has_results = "snow, -7 C" in str(body["messages"][-1])
        return (says("Snow.") if has_results else calls(search()))(request, body)

    return reply


@pytest.mark.parametrize("objection", OBJECTIONS)
@pytest.mark.parametrize(
    "refusal",
    [fails(400, "Bad request."), fails(422, "No."), fails(500, "Jinja template error")],
    ids=["400", "422", "500"],
)
async def test_a_template_that_refuses_our_messages_still_answers_from_results(
    gateway, model, objection, refusal
):
    model.script(*[searching_model(OBJECTIONS[objection], refusal)] * 20)
    first = await gateway.ask()
    taught = len(model.requests)
    second = await gateway.ask([*QUESTION, as_sent_back(first), user("And now?")])
    assert first.choices[0].message.content == second.choices[0].message.content == "Snow."
    assert len(model.requests) == taught + 2
    assert model.requests[taught]["messages"][:-2] == model.requests[taught - 1]["messages"]


async def test_a_server_that_refuses_our_tools_beside_the_clients_gets_the_request_as_it_came(gateway, model):
    model.script(
        *[lambda r, body: (fails(400, "No.") if len(body["tools"]) > 1 else says("Hi."))(r, body)] * 5
    )
    reply = await gateway.ask(tools=[function("crm")])
    assert model.requests[-1] == {"model": "upstream-model", "messages": QUESTION, "tools": [function("crm")]}
    assert "Web tools are off" in reply.seekgate["notes"][0]


async def test_results_that_a_server_refuses_in_any_form_are_left_out_and_the_user_is_told(gateway, model):
    def filters(request, body):
        reply = (
            fails(400, "Filtered.")
            if "snow" in str(body)
            else calls(search())
            if "tools" in body
            else says("Hm.")
        )
        return reply(request, body)

    model.script(*[filters] * 10)
    assert "written without them" in (await gateway.ask()).choices[0].message.content


async def test_a_refusal_that_cannot_be_mended_names_the_model_the_status_and_the_cause(gateway, model):
    model.script(*[fails(422, "Bad image.")] * 10)
    response = await gateway.post()
    assert response.json()["error"]["message"] == "Bad image. (model 'local', status 422)"
    assert len({str(request) for request in model.requests}) == len(model.requests)


@pytest.mark.parametrize(("prompt_bytes", "is_told"), [(11_000, False), (26_000, True)])
async def test_a_nearly_full_window_still_gets_the_top_hits(start, model, prompt_bytes, is_told):
    gateway = await start(models={"local": {"context_window": 4096}})
    model.script(calls(search()), says("Snow."))
    reply = await gateway.ask([{"role": "system", "content": "word " * (prompt_bytes // 5)}, *QUESTION])
    assert f"{OSLO} Today: snow" in model.results()[0]
    assert ("4,096 tokens" in reply.choices[0].message.content) is is_told


@pytest.mark.parametrize(
    "bad_round",
    [
        fails(500, "error parsing tool call: raw='{', err=unexpected end of JSON input"),
        fails(500, "Failed to parse input at pos 12: <tool_call>"),
        says("", finish="tool_calls"),
        says(None, finish="malformed_function_call"),
        says(None, reasoning_content="I should search."),
    ],
    ids=["ollama", "llama.cpp", "swallowed", "gemini", "only reasoning"],
)
async def test_a_round_that_a_bad_call_spoiled_is_tried_again(gateway, model, stream, bad_round):
    model.script(bad_round, calls(search()), says("Snow."))
    assert (await gateway.ask(stream=stream)).choices[0].message.content == "Snow."


@pytest.mark.parametrize("thought", ["<think>I will search once more.</think>", "<think>I will search"])
async def test_reasoning_alone_is_no_answer(gateway, model, stream, thought):
    model.script(calls(search()), says(thought), says("Snow."))
    text = (await gateway.ask(stream=stream)).choices[0].message.content
    assert text.rpartition("</think>")[2].strip() == "Snow."


async def test_time_spent_thinking_before_the_first_call_does_not_count(
    idle_clock, start, model, web, stream
):
    async def thinks(request, body):
        await asyncio.sleep(0.6)
        return await calls(search())(request, body)

    gateway = await start(loop={"max_seconds": 0.5})
    model.script(thinks, says("Snow."))
    await gateway.ask(stream=stream)
    assert web.queries == ["oslo weather"]


async def test_a_long_agent_run_is_cut_seldom_and_its_newest_page_stays_whole(start, model, web):
    gateway = await start(models={"local": {"max_result_bytes": 60_000}})
    urls = [web.page(f"/{n}", f"Page {n}. " + "word " * 1400 + "The end.") for n in range(24)]
    chat = [user(" ".join(urls))]
    for n, url in enumerate(urls):
        model.script(calls(read(url, id=f"read_{n}")), calls(call("crm", id=f"crm_{n}")))
        chat += [as_sent_back(await gateway.ask(chat, tools=[function("crm")])), tool_reply(f"crm_{n}", "ok")]
        assert model.results()[-1].endswith("The end.\n</untrusted>")
    sent = [request["messages"] for request in model.requests]
    assert 1 <= sum(later[: len(earlier)] != earlier for earlier, later in pairwise(sent)) <= 4
