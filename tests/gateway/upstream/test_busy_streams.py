"""A busy worker gathers chunks, and loses nothing by it."""

import asyncio
import json
import random

import pytest

from tests.support import responses_server as gpt
from tests.support.gateway import eventually, function
from tests.support.model import DONE, chunk, fragment, streams

PIECES = ["a", " b", '"', "\\", "\n", "é", "😀", '"}', "[", "]", "00", ""]


@pytest.fixture
async def busy(gateway, model):
    """The gateway, while it has many other streams open."""
    gate = asyncio.Event()
    model.script(*[streams(chunk(content="Wait."), gate, chunk("stop"), DONE)] * 8)
    others = asyncio.gather(*(gateway.stream() for _ in range(8)))
    await eventually(lambda: gateway.service.connections.pacer.streams == 8)
    yield gateway
    gate.set()
    await others


PADDINGS = {
    "none": lambda size: "",
    "OpenAI's": lambda size: f',"obfuscation":"{"x" * size}"',
    "Anthropic's": lambda size: " " * size,
}


def burst(chunks, padding="none"):
    events = (json.dumps(each)[:-1] + PADDINGS[padding](at % 7) + "}" for at, each in enumerate(chunks))
    return b"".join(f"data: {event}\n\n".encode() for event in events)


@pytest.mark.parametrize("padding", PADDINGS)
async def test_a_busy_worker_sends_the_same_text_in_fewer_chunks(busy, model, padding):
    chance = random.Random(1)
    sent = [
        (chance.choice(["content"] * 5 + ["reasoning_content"]), chance.choice(PIECES)) for _ in range(900)
    ]
    chunks = [chunk(**{field: text}) for field, text in sent]
    bursts = (burst(chunks[at : at + 30], padding) for at in range(0, 900, 30))
    model.script(streams(*bursts, chunk("stop"), DONE))
    reply = await busy.stream()
    for field in ("content", "reasoning_content"):
        assert "".join(reply.deltas(field)) == "".join(text for name, text in sent if name == field)
    assert len(reply.events) < 600


def in_one_burst(pieces, sort_keys=False, **fields):
    """An edit of a Responses stream, which writes each of its texts in these pieces."""

    def edit(events):
        sent = []
        for event in events:
            if event["type"] != "response.output_text.delta":
                sent.append(event)
            elif sent[-1]["type"] != event["type"]:
                sent += [event | {"delta": each, "obfuscation": "x" * len(each), **fields} for each in pieces]
        lines = (
            json.dumps(each | {"sequence_number": at}, sort_keys=sort_keys) for at, each in enumerate(sent)
        )
        return ["".join(f"data: {line}\n\n" for line in lines).encode()]

    return edit


@pytest.mark.parametrize("sort_keys", [False, True])
async def test_a_responses_upstreams_text_is_joined_within_each_message(upstreams, busy, sort_keys):
    pieces = ["Snow", *random.Random(1).choices([*PIECES, ',"sequence_number":1'], k=200)]
    text, upstream = "".join(pieces), upstreams["responses"]
    upstream.server.script(gpt.says(text, text, edit=in_one_burst(pieces, sort_keys)))
    events = [
        each
        async for each in await busy.openai.responses.create(model=upstream.name, input="Hi", stream=True)
    ]
    deltas = [each for each in events if each.type == "response.output_text.delta"]
    assert ["".join(each.delta for each in deltas if each.output_index == at) for at in (0, 1)] == [text] * 2
    assert [each.sequence_number for each in events] == list(range(len(events)))
    assert len(deltas) < 300


async def test_a_responses_upstreams_deltas_with_logprobs_stay_apart(upstreams, busy):
    upstream, edit = upstreams["responses"], in_one_burst("a" * 50, logprobs=[{"token": "a", "logprob": 0}])
    upstream.server.script(gpt.says("a" * 50, edit=edit))
    choices = (await busy.stream(model=upstream.name, logprobs=True)).choices
    sent = [(each["delta"]["content"], each["logprobs"]) for each in choices if each["delta"].get("content")]
    assert sent == [("a", {"content": [{"token": "a", "logprob": 0}]})] * 50


async def test_nothing_is_held_up_before_the_first_word(busy, model, monkeypatch):
    monkeypatch.setattr("gateway.upstream.streams._TICK_SECONDS", 600)
    gates = [asyncio.Event() for _ in range(3)]
    opening = chunk(role="assistant", content=""), gates[0], chunk(content="\n"), gates[1], chunk(content=" ")
    model.script(streams(*opening, gates[2], burst([chunk(content="Snow."), chunk("stop")]) + DONE))
    reply = asyncio.create_task(busy.stream())
    await eventually(lambda: busy.service.connections.pacer.streams == 9)
    for gate in gates:
        await asyncio.sleep(0.02)  # so that each chunk is read by itself
        gate.set()
    assert (await asyncio.wait_for(reply, 10)).text == "\n Snow."


async def test_an_idle_worker_passes_each_chunk_on(gateway, model):
    model.script(streams(burst([chunk(content="Snow. ")] * 50), chunk("stop"), DONE))
    assert (await gateway.stream()).deltas("content") == ["Snow. "] * 50


async def test_chunks_with_logprobs_stay_apart(busy, model):
    each = chunk(content="a")
    each["choices"][0]["logprobs"] = {"content": [{"token": "a", "logprob": 0}]}
    model.script(streams(burst([each] * 50), chunk("stop"), DONE))
    assert (await busy.stream(logprobs=True)).deltas("content") == ["a"] * 50


async def test_chunks_with_several_choices_lose_no_text(busy, model):
    each = chunk(content="0")
    each["choices"].append(each["choices"][0] | {"index": 1})
    model.script(streams(burst([each] * 20), chunk("stop"), DONE))
    choices = [choice for event in (await busy.stream(n=2)).events for choice in event["choices"]]
    assert "".join(each["delta"].get("content") or "" for each in choices if each["index"]) == "0" * 20


async def test_fragments_of_a_call_that_are_alike_all_arrive(busy, model):
    digit = chunk(content="", tool_calls=[{"index": 0, "function": {"arguments": "0"}}])
    call = [fragment(0, "a", "pay", arguments='{"n": 1'), *[digit] * 12, fragment(0, arguments="}")]
    model.script(streams(burst(call), chunk("tool_calls"), DONE))
    reply = await busy.ask(stream=True, tools=[function("pay")])
    assert json.loads(reply.choices[0].message.tool_calls[0].function.arguments) == {"n": 10**12}
