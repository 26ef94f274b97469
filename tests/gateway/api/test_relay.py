"""Embeddings, audio, images and moderations, with the OpenAI SDK."""

import asyncio
import email
import email.policy
import json

import httpx
import openai
import pytest
from aiohttp import web as server
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.api.relay.body import FormPart, read_form, write_form
from gateway.api.relay.routes import UsageScanner
from gateway.usage.reports import usage
from tests.support.gateway import eventually
from tests.support.model import DROP, after, answers, fails, streams

VECTORS = {
    "object": "list",
    "data": [{"object": "embedding", "index": 0, "embedding": [0.5, -0.25]}],
    "model": "upstream-model",
    "usage": {"prompt_tokens": 7, "total_tokens": 7},
}
SOUND = bytes(range(256)) * 4000 + b"\r\n--\r\n"
EMBED = {"model": "local", "input": "hello"}


def form_fields(model):
    head = f"Content-Type: {model.headers[-1]['content-type']}\r\n\r\n".encode()
    parts = email.message_from_bytes(head + model.requests[-1], policy=email.policy.HTTP).iter_parts()
    return {part.get_param("name", header="content-disposition"): part for part in parts}


async def tokens_counted(gateway):
    await gateway.service.metering.flush()
    (row,) = await usage(gateway.service.store, ["model"])
    return row["model"], row["input_tokens"], row["output_tokens"]


async def test_embeddings_go_to_the_alias_with_its_key_and_are_counted(start, model):
    gateway = await start(models={"local": {"api_key": "upstream-secret"}})
    model.script(answers(VECTORS))
    reply = await gateway.openai.embeddings.create(**EMBED, dimensions=2)
    assert reply.data[0].embedding == [0.5, -0.25]
    assert model.requests == [
        EMBED | {"model": "upstream-model", "dimensions": 2, "encoding_format": "base64"}
    ]
    assert (model.paths, model.headers[0]["authorization"]) == (["/v1/embeddings"], "Bearer upstream-secret")
    assert await tokens_counted(gateway) == ("local", 7, 0)


async def test_an_upload_arrives_whole_with_the_alias_rewritten(gateway, model):
    model.script(answers({"text": "Hello."}))
    file = ("møte 1.wav", SOUND, "audio/wav")
    reply = await gateway.openai.audio.transcriptions.create(model="local", file=file, prompt="a\r\nb")
    sent = form_fields(model)
    assert (reply.text, model.paths) == ("Hello.", ["/v1/audio/transcriptions"])
    assert (sent["model"].get_content(), sent["prompt"].get_content()) == ("upstream-model", "a\r\nb")
    assert (sent["file"].get_filename(), sent["file"].get_content(), sent["file"].get_content_type()) == file


@pytest.mark.parametrize("compressed", [False, True])
async def test_speech_comes_back_byte_for_byte(gateway, model, compressed):
    async def speak(_request, _body):
        response = server.Response(body=SOUND, content_type="audio/mpeg")
        if compressed:
            response.enable_compression()
        return response

    model.script(speak)
    reply = await gateway.openai.audio.speech.create(model="local", voice="alloy", input="Hello.")
    assert (reply.content, reply.response.headers["content-type"]) == (SOUND, "audio/mpeg")


async def test_events_pass_on_as_they_come_and_their_usage_counts(gateway, model):
    gate, counts = (
        asyncio.Event(),
        {"type": "tokens", "input_tokens": 4, "output_tokens": 2, "total_tokens": 6},
    )
    done = {"type": "transcript.text.done", "text": "Hi", "usage": counts}
    model.script(streams({"type": "transcript.text.delta", "delta": "Hi"}, gate, done))
    events = await gateway.openai.audio.transcriptions.create(model="local", file=b"sound", stream=True)
    assert (await anext(events)).delta == "Hi"
    gate.set()
    assert [event.text async for event in events] == ["Hi"]
    assert await tokens_counted(gateway) == ("local", 4, 2)


async def test_a_slow_reader_holds_the_upstream_back_and_leaving_cancels_it(idle_clock, gateway, model):
    written = []

    async def endless(request, _body):
        response = server.StreamResponse(headers={"content-type": "audio/pcm"})
        await response.prepare(request)
        while len(written) < 200:
            await response.write(SOUND)
            written.append(len(SOUND))
        return response

    model.script(endless)
    async with gateway.http.stream("POST", "/v1/audio/speech", json=EMBED):
        await eventually(lambda: written)
        await asyncio.sleep(0.1)  # on the idle clock, this ends only once nothing moves any more
        assert 0 < len(written) < 50
    await eventually(lambda: not gateway.service.runtime.requests)
    assert len(written) < 200


async def test_leaving_before_the_reply_cancels_the_upstream(gateway, model):
    model.script(after(asyncio.Event(), answers({})))
    call = asyncio.create_task(gateway.openai.images.generate(model="local", prompt="A fjord"))
    await eventually(lambda: model.requests)
    call.cancel()
    await eventually(model.cancelled.is_set)


async def test_a_reply_that_breaks_off_does_not_pass_for_whole(gateway, model):
    model.script(streams(b"half", DROP))
    with pytest.raises(httpx.RemoteProtocolError):
        await gateway.http.post("/v1/audio/speech", json=EMBED)


async def test_an_upstream_error_keeps_its_status_and_body_but_not_our_key(start, model):
    gateway = await start(models={"local": {"api_key": "upstream-secret"}})
    model.script(fails(429, "upstream-secret is busy", {"retry-after": "3"}, code="slow_down"))
    with pytest.raises(openai.RateLimitError) as raised:
        await gateway.openai.embeddings.create(**EMBED)
    assert (raised.value.body["message"], raised.value.code) == ("[redacted] is busy", "slow_down")
    assert raised.value.response.headers["retry-after"] == "3"


@pytest.mark.parametrize(
    ("entry", "alias", "sent"),
    [("moderations", "guard", "guard"), ("moderations", None, None), ("*", None, None)],
)
async def test_no_model_means_the_one_called_after_the_endpoint(start, model, entry, alias, sent):
    gateway = await start(models={entry: {"base_url": f"{model.url}/v1", "model": alias}})
    model.script(answers({"id": "modr-1", "model": "guard", "results": []}))
    assert (await gateway.openai.moderations.create(input="hello")).id == "modr-1"
    assert model.requests[0].get("model") == sent


async def test_a_team_keeps_to_its_models_and_limits(start, model):
    team = {"models": ["local"], "limits": {"tokens_per_day": 5}}
    gateway = await start(models={"*": {"base_url": f"{model.url}/v1"}}, teams={"support": team})
    model.script(answers(VECTORS))
    statuses = []
    for name in ("dear", None, "local", "local"):
        statuses.append((await gateway.http.post("/v1/embeddings", json=EMBED | {"model": name})).status_code)
        await gateway.service.metering.flush()
    assert (statuses, len(model.requests)) == ([403, 400, 200, 429], 1)


async def test_embeddings_that_end_before_their_counts_are_still_counted(gateway, model):
    model.script(streams(b'{"data": [', asyncio.Event()))
    async with gateway.http.stream("POST", "/v1/embeddings", json=EMBED | {"input": "word " * 1000}):
        pass
    await eventually(lambda: not gateway.service.runtime.requests)
    assert 1000 < (await tokens_counted(gateway))[1] < 2000


async def test_no_path_leaves_its_prefix(gateway, model):
    for path in (
        "%2e%2e/chat/completions",
        "..%2ffiles",
        "%252e%252e/files",
        "/x",
        "",
        "x%3fy",
        "x%5cy",
        "x%0a",
    ):
        assert (await gateway.http.post(f"/v1/audio/{path}", json=EMBED)).status_code == 404, path
    assert model.requests == []


async def test_bad_bodies_are_refused_by_name(gateway, model):
    field = b'--b\r\nContent-Disposition: form-data; name="model"\r\n\r\nlocal\r\n'
    form = "multipart/form-data; boundary=b"
    for content_type, body, words in [
        (form, field, "closing boundary"),
        (form, field * 2 + b"--b--", "more than once"),
        (form, field * 1001 + b"--b--", "1000 parts"),
        (form, b"--b\r\n\x00\r\n", "not a valid multipart"),
        ("multipart/form-data", field, "no `boundary`"),
        ("application/json", b'{"model": 1}', "must be a string"),
        ("application/json", b"{}", "`model` is missing"),
        ("application/json", b'{"model": "local", "Model": "dear"}', "must be spelled"),
        ("application/json", b'{"model": "local", "models": ["dear"]}', "`models` cannot"),
        (form, field + field.replace(b"model", b"MODEL") + b"--b--", "must be spelled"),
        (form, field + field.replace(b"model", b"models[]") + b"--b--", "`models` cannot"),
    ]:
        response = await gateway.http.post(
            "/v1/images/edits", content=body, headers={"content-type": content_type}
        )
        assert (response.status_code, words in response.json()["error"]["message"]) == (400, True), words
    assert model.requests == []


async def test_a_litellm_model_embeds_and_refuses_the_rest(start, model):
    gateway = await start(
        models={"local": {"model": None, "litellm": "openai/small", "api_key": "upstream-key"}}
    )
    model.script(answers(VECTORS), answers(VECTORS))
    ignored = {"api_base": f"{model.url}/elsewhere"}
    plain = await gateway.openai.embeddings.create(**EMBED, encoding_format="float", extra_body=ignored)
    packed = await gateway.http.post("/v1/embeddings", json=EMBED | {"encoding_format": "base64"})
    assert (plain.data[0].embedding, packed.json()["data"][0]["embedding"]) == ([0.5, -0.25], "AAAAPwAAgL4=")
    assert (set(model.paths), model.requests[0]["model"]) == ({"/v1/embeddings"}, "small")
    assert await tokens_counted(gateway) == ("local", 14, 0)
    with pytest.raises(openai.BadRequestError, match="only embeddings"):
        await gateway.openai.images.generate(model="local", prompt="A fjord")


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.tuples(st.binary(max_size=20), st.binary(max_size=50)), min_size=1, max_size=4))
def test_a_written_form_reads_back_part_for_part_whatever_its_names(fields):
    parts = read_form(*write_form([FormPart(name, [value], name) for name, value in fields]))
    assert [b"".join(part.pieces) for part in parts] == [value for _, value in fields]


@pytest.mark.parametrize("size", [1, 7, 1000, 10**6])
def test_usage_is_found_however_the_reply_is_split_and_never_inside_text(size):
    counts = {"input_tokens": 3, "details": {"text_tokens": 3}}
    reply = json.dumps({"data": "x" * 3000, "usage": counts, "text": '"usage": {"input_tokens": 9}'}).encode()
    scanner = UsageScanner()
    for start in range(0, len(reply), size):
        scanner.feed(reply[start : start + size])
    assert scanner.usage == counts
