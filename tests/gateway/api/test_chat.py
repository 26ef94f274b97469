"""The main job, through the OpenAI SDK."""

import asyncio
from datetime import date

import openai
import pydantic
import pytest

from tests.support.gateway import KEY, QUESTION, eventually, function
from tests.support.model import DONE, HEAD, answers, call, calls, chunk, fails, read, says, search, streams
from tests.support.web import BERGEN, OSLO

ANSWER = f"Snow today, says [the forecast]({OSLO})."


async def test_a_question_gets_a_searched_and_cited_answer(gateway, model, web, stream):
    model.script(calls(search()), says(ANSWER))
    reply = await gateway.ask(stream=stream)

    message = reply.choices[0].message
    assert (message.content, message.tool_calls, reply.choices[0].finish_reason) == (ANSWER, None, "stop")
    (citation,) = [annotation.url_citation for annotation in message.annotations]
    assert (citation.url, citation.title) == (OSLO, "Oslo weather")
    assert ANSWER[citation.start_index : citation.end_index] == f"[the forecast]({OSLO})"
    assert web.queries == ["oslo weather"]
    assert model.tool_names() == ["web_search_plus", "web_extract_plus"]
    assert str(date.today()) in model.requests[0]["messages"][0]["content"]
    assert "Today: snow, -7 C." in model.results()[0]
    assert (reply.model, reply.seekgate["rounds"]) == ("local", 2)
    assert [source["url"] for source in reply.seekgate["sources"]] == [OSLO, BERGEN]
    assert [(each["tool"], each["status"]) for each in reply.seekgate["calls"]] == [("web_search_plus", "ok")]


async def test_the_sdks_stream_helper_builds_the_final_answer(gateway, model):
    model.script(calls(search()), says(ANSWER))
    async with gateway.openai.chat.completions.stream(model="local", messages=QUESTION) as events:
        shown = [event.delta async for event in events if event.type == "content.delta"]
        final = await events.get_final_completion()
    assert "".join(shown) == final.choices[0].message.content == ANSWER
    assert final.choices[0].message.annotations[0].url_citation.url == OSLO


class Weather(pydantic.BaseModel):
    celsius: int


async def test_the_sdks_parse_helper_gets_its_object(gateway, model):
    model.script(calls(search()), says("It is -7."), says('{"celsius": -7}'))
    reply = await gateway.openai.chat.completions.parse(
        model="local", messages=QUESTION, response_format=Weather, web_search_options={}
    )
    assert reply.choices[0].message.parsed == Weather(celsius=-7)


async def test_a_model_searches_and_then_reads_a_hit(gateway, model, web, stream):
    url = web.page("/report", "The snow will last until Friday.")
    web.hits = [{"title": "Report", "url": url, "content": "A report."}]
    model.script(calls(search()), calls(read(url)), says("Until Friday."))
    await gateway.ask(stream=stream)
    assert "until Friday" in model.results()[1]


async def test_tokens_reach_the_client_live_in_every_round(gateway, model):
    first, second = asyncio.Event(), asyncio.Event()
    model.script(
        streams(
            chunk(content="Looking."), first, chunk(tool_calls=[search(id="a")]), chunk("tool_calls"), DONE
        ),
        streams(chunk(content="Snow"), second, chunk(content="."), chunk("stop"), DONE),
    )
    chunks = await gateway.openai.chat.completions.create(model="local", messages=QUESTION, stream=True)
    texts = (text async for each in chunks if (text := each.choices[0].delta.content))
    for expected, gate in (("Looking.", first), ("\n\nSnow", second)):
        assert await anext(texts) == expected
        gate.set()
    await chunks.close()


async def test_a_rounds_calls_run_at_the_same_time(gateway, model, web):
    web.gate.clear()
    model.script(calls(search("one"), search("two"), search("three")), says("Done."))
    asking = asyncio.create_task(gateway.ask())
    await eventually(lambda: len(web.queries) == 3)
    web.gate.set()
    assert (await asking).choices[0].message.content == "Done."


async def test_unknown_fields_and_images_pass_through_both_ways(gateway, model):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA", "detail": "low"}}
    messages = [{"role": "user", "name": "ann", "content": [{"type": "text", "text": "What?"}, image]}]
    choice = {"index": 0, "message": {"content": "A cat.", "mood": "calm"}, "logprobs": {"content": []}}
    model.script(answers({**HEAD, "choices": [choice], "timings": {"ms": 3}}))
    reply = (await gateway.post(messages, top_k=4, chat_template_kwargs={"think": False})).json()

    sent = model.requests[0]
    assert (sent["messages"][1:], sent["top_k"], sent["model"]) == (messages, 4, "upstream-model")
    assert sent["chat_template_kwargs"] == {"think": False}
    assert (reply["timings"], reply["choices"][0]["logprobs"]) == ({"ms": 3}, {"content": []})
    assert reply["choices"][0]["message"] == {"role": "assistant", "content": "A cat.", "mood": "calm"}


async def test_unknown_fields_of_chunks_pass_through(gateway, model):
    piece = chunk(content="Hi") | {"system_fingerprint": "fp"}
    piece["choices"][0]["logprobs"] = {"content": [{"token": "Hi"}]}
    model.script(streams(piece, chunk("stop") | {"timings": {"ms": 3}}, DONE))
    first, last = (await gateway.stream()).events
    assert (first["system_fingerprint"], first["choices"][0]["logprobs"]) == (
        "fp",
        {"content": [{"token": "Hi"}]},
    )
    assert last["timings"] == {"ms": 3}


async def test_the_clients_own_tools_work_as_without_us(gateway, model, stream):
    model.script(
        calls(call("crm_find", {"name": "Ann"}, "c1"), call("crm_find", {"name": "Bo"}, "c2")), says("Hi.")
    )
    reply = await gateway.ask(stream=stream, tools=[function("crm_find")])

    made = reply.choices[0].message.tool_calls
    assert [(each.id, each.function.arguments) for each in made] == [
        ("c1", '{"name": "Ann"}'),
        ("c2", '{"name": "Bo"}'),
    ]
    assert reply.choices[0].finish_reason == "tool_calls"
    assert model.tool_names() == ["crm_find", "web_search_plus", "web_extract_plus"]


async def test_a_custom_tools_call_reaches_the_client(gateway, model):
    made = {"id": "c1", "type": "custom", "custom": {"name": "patch", "input": "*** Begin"}}
    model.script(answers({**HEAD, "choices": [{"message": {"tool_calls": [made]}, "finish_reason": "stop"}]}))
    reply = (await gateway.post(tools=[{"type": "custom", "custom": {"name": "patch"}}])).json()
    assert reply["choices"][0]["message"]["tool_calls"] == [made]


async def test_legacy_functions_pass_through_with_nothing_added(gateway, model, stream):
    made = {"name": "crm_find", "arguments": "{}"}
    model.script(says(function_call=made, finish="function_call"))
    reply = await gateway.ask(stream=stream, functions=[{"name": "crm_find"}])
    assert "tools" not in model.requests[0]
    assert reply.choices[0].message.function_call.name == "crm_find"
    assert reply.choices[0].finish_reason == "function_call"


async def test_with_no_tools_granted_the_request_goes_up_unchanged(start, model):
    gateway = await start(tools=None)
    model.script(says("Hi."))
    await gateway.post(temperature=0)
    assert model.requests == [{"model": "upstream-model", "messages": QUESTION, "temperature": 0}]


async def test_an_upstreams_error_keeps_its_status_body_and_retry_after(gateway, model, stream):
    model.script(fails(429, "Slow down.", {"retry-after": "7"}, type="tokens", code="rate_limit_exceeded"))
    with pytest.raises(openai.RateLimitError) as raised:
        await gateway.ask(stream=stream)
    assert raised.value.body == {
        "message": "Slow down. (model 'local', status 429)",
        "type": "tokens",
        "param": None,
        "code": "rate_limit_exceeded",
    }
    assert raised.value.response.headers["retry-after"] == "7"
    assert len(model.requests) == 1


async def test_keys_stay_on_their_own_side(start, model):
    gateway = await start(models={"local": {"api_key": "sk-upstream-secret"}})
    model.script(fails(401, "Incorrect API key provided: sk-upstream-secret"))
    response = await gateway.post()
    assert model.headers[0]["authorization"] == "Bearer sk-upstream-secret"
    assert KEY not in str(model.headers[0])
    assert (
        response.json()["error"]["message"]
        == "Incorrect API key provided: [redacted] (model 'local', status 401)"
    )


@pytest.mark.parametrize("value", ["message", "code", "429"])
async def test_a_short_secret_leaves_an_errors_keys_and_numbers_alone(start, model, value):
    gateway = await start(models={"local": {"headers": {"x-kind": value}}})
    model.script(fails(429, "Slow down.", code=429))
    response = await gateway.post()
    assert (response.status_code, response.json()["error"]["code"]) == (429, 429)
