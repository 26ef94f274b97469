"""What a Responses client gets back."""

import asyncio

import openai
import pydantic
import pytest

from tests.gateway.api.responses.client import ANSWER, QUESTION, WEB_SEARCH, Client, function, kinds
from tests.support.gateway import Stream
from tests.support.model import DONE, DROP, call, calls, chunk, fails, read, says, search, streams
from tests.support.web import BERGEN, OSLO


def cited(message):
    (part,) = message.content
    return [part.text[each.start_index : each.end_index] for each in part.annotations]


async def test_a_declared_search_is_shown_and_cited(client, model):
    model.script(calls(search()), says(ANSWER))
    include = ["web_search_call.action.sources", "web_search_call.results"]
    response = await client.create(tools=[WEB_SEARCH], include=include)

    searched, message = response.output
    assert (searched.status, searched.action.query) == ("completed", "oslo weather")
    assert [source.url for source in searched.action.sources] == [OSLO, BERGEN]
    assert (searched.results[0].title, searched.results[0].snippet) == ("Oslo weather", "Today: snow, -7 C.")
    assert (response.output_text, cited(message)) == (ANSWER, [f"[the forecast]({OSLO})"])
    assert (response.status, response.model, response.seekgate["rounds"]) == ("completed", "local", 2)
    assert (response.usage.input_tokens, response.usage.output_tokens) == (20, 10)
    assert model.tool_names() == ["web_search_plus", "web_extract_plus"]


async def test_events_come_in_the_documented_order(gateway, model):
    model.script(calls(search()), says(ANSWER))
    response = await Client(gateway).post(tools=[WEB_SEARCH], stream=True)
    sent = [event["type"] for event in Stream(response).events]
    assert [line[7:] for line in response.text.split("\n") if line.startswith("event: ")] == sent
    once = [kind for kind, before in zip(sent, [None, *sent], strict=False) if kind != before]
    assert " ".join(kind.removeprefix("response.") for kind in once) == (
        "created in_progress output_item.added web_search_call.in_progress web_search_call.searching "
        "web_search_call.completed output_item.done output_item.added content_part.added output_text.delta "
        "output_text.annotation.added output_text.done content_part.done output_item.done completed"
    )


async def test_a_client_that_declares_nothing_gets_a_cited_answer_and_no_search_items(client, model):
    model.script(says("Looking.", search()), says(ANSWER))
    response = await client.create()
    assert response.output_text == f"Looking.\n\n{ANSWER}"
    assert [cited(item) for item in response.output] == [[f"[the forecast]({OSLO})"]]


async def test_each_message_has_its_own_offsets(client, model):
    model.script(calls(search()), says(f"🌧 See {BERGEN} first.", search("more")), says(ANSWER))
    response = await client.create(tools=[WEB_SEARCH])
    assert kinds(response) == ["web_search_call", "message"] * 2
    assert [cited(item) for item in response.output[1::2]] == [[BERGEN], [f"[the forecast]({OSLO})"]]


async def test_each_page_is_an_item_with_its_own_status(client, model, web):
    url, unknown = web.page("/report", "The snow will last until Friday."), f"{web.url}/made-up"
    model.script(calls(read(url, unknown)), says("Until Friday."))
    response = await client.create(f"Read {url}", tools=[WEB_SEARCH])
    pages = [(item.action.type, item.action.url, item.status) for item in response.output[:2]]
    assert pages == [("open_page", url, "completed"), ("open_page", unknown, "failed")]


async def test_overlapping_searches_show_their_queries_however_the_model_wrote_them(client, model):
    ours = call("web_search_plus", {"q": "a"}), search(["b", "c"]), call("web_search_plus", {})
    model.script(calls(*ours), says("Done."))
    response = await client.create(tools=[WEB_SEARCH])
    shown = [(item.action.queries, item.status) for item in response.output[:-1]]
    assert shown == [(["a"], "completed"), (["b", "c"], "completed"), ([], "failed")]


async def test_our_other_tools_are_never_shown(start, model):
    model.script(calls(call("web_search_health_plus")), says("All is well."))
    response = await Client(await start(tools={"profile": "full"}), stream=True).create(tools=[WEB_SEARCH])
    assert (kinds(response), response.seekgate["calls"][0]["status"]) == (["message"], "ok")


@pytest.mark.parametrize("field", ["reasoning_content", "reasoning"])
async def test_each_rounds_reasoning_is_an_item(client, model, field):
    model.script(calls(search(), **{field: "I must search."}), says("Snow.", **{field: "I know."}))
    response = await client.create(reasoning={"effort": "high", "summary": "auto"})
    assert kinds(response) == ["reasoning", "reasoning", "message"]
    assert [item.summary[0].text for item in response.output[:2]] == ["I must search.", "I know."]
    assert model.requests[0]["reasoning_effort"] == "high"


async def test_a_refusal_is_a_refusal_part(client, model):
    model.script(says(refusal="I cannot."))
    (message,) = (await client.create()).output
    assert [part.to_dict() for part in message.content] == [{"type": "refusal", "refusal": "I cannot."}]


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (says("Sno", finish="length"), "max_output_tokens"),
        (calls(call("save", '{"text": "Sno'), finish="length"), "max_output_tokens"),
        (says("Sno", finish="content_filter"), "content_filter"),
    ],
)
async def test_an_answer_that_is_cut_short_is_incomplete(client, model, reply, reason):
    model.script(reply)
    response = await client.create(max_output_tokens=16, tools=[function("save")])
    assert (response.status, response.incomplete_details.reason) == ("incomplete", reason)
    assert [item.status for item in response.output] == ["incomplete"]


async def test_usage_details_and_logprobs_are_carried_over(gateway, model):
    token = {"token": "Hi", "logprob": -0.5, "bytes": None, "top_logprobs": []}
    first = chunk(content="Hi")
    first["choices"][0]["logprobs"] = {"content": [token]}
    usage = {
        "prompt_tokens": 9,
        "completion_tokens": 4,
        "prompt_tokens_details": {"cached_tokens": 6},
        "completion_tokens_details": {"reasoning_tokens": 3},
    }
    model.script(streams(first, chunk("stop") | {"usage": usage}, DONE))
    response = await Client(gateway, stream=True).create(include=["message.output_text.logprobs"])
    assert response.output[0].content[0].logprobs[0].to_dict() == token | {"bytes": [72, 105]}
    assert response.usage.input_tokens_details.cached_tokens == 6
    assert (response.usage.output_tokens_details.reasoning_tokens, response.usage.total_tokens) == (3, 13)


class Weather(pydantic.BaseModel):
    celsius: int


async def test_the_sdks_helpers_parse_a_searched_answer(gateway, model, stream):
    model.script(says("Looking.", search()), says("It is -7."), says('{"celsius": -7}'))
    arguments = {"model": "local", "input": QUESTION, "text_format": Weather, "tools": [WEB_SEARCH]}
    if stream:
        async with gateway.openai.responses.stream(**arguments) as events:
            response = await events.get_final_response()
    else:
        response = await gateway.openai.responses.parse(**arguments)
    assert response.output_parsed == Weather(celsius=-7)
    schema = model.requests[-1]["response_format"]["json_schema"]
    assert (schema["name"], schema["strict"], schema["schema"]["required"]) == ("Weather", True, ["celsius"])


async def test_a_search_and_words_reach_the_client_as_they_happen(gateway, model, web):
    more = asyncio.Event()
    web.gate.clear()
    model.script(calls(search()), streams(chunk(content="Snow"), more, chunk("stop", content="."), DONE))
    gates = {"response.web_search_call.searching": web.gate, "response.output_text.delta": more}
    async with asyncio.timeout(20):
        async with gateway.openai.responses.stream(
            model="local", input="Oslo?", tools=[WEB_SEARCH]
        ) as events:
            async for event in events:
                gates.get(event.type, asyncio.Event()).set()
            assert (await events.get_final_response()).output_text == "Snow."


async def test_an_error_before_any_output_keeps_its_status(client, model):
    model.script(fails(429, "Slow down."))
    with pytest.raises(openai.RateLimitError, match="Slow down"):
        await client.create()


async def test_a_failure_in_mid_stream_is_an_error_and_a_failed_response(gateway, model):
    model.script(*[streams(chunk(content="Sno"), DROP)] * 2)
    error, failed = Stream(await Client(gateway).post(stream=True)).events[-2:]
    assert (error["type"], failed["type"]) == ("error", "response.failed")
    assert failed["response"]["error"] == {"code": "server_error", "message": error["message"]}
    assert openai.types.responses.Response.model_validate(failed["response"]).status == "failed"
    with pytest.raises(openai.APIError):
        await Client(gateway, stream=True).create()


@pytest.mark.parametrize("logprobs", [True, {"content": "x"}, {"content": [{}, None, {"token": 1}]}])
async def test_malformed_logprobs_do_not_cost_the_answer(gateway, model, logprobs):
    piece = chunk("stop", content="Snow.")
    piece["choices"][0]["logprobs"] = logprobs
    model.script(streams(piece, DONE))
    assert (await Client(gateway, stream=True).create(top_logprobs=1)).output_text == "Snow."
