"""Bad requests get a 4xx in OpenAI's error shape."""

import json
import random

import pytest

from tests.support.gateway import QUESTION, function, mutated, tool_reply
from tests.support.model import call, says
from tests.support.web import OSLO

PATH = "/v1/chat/completions"
GOOD = {"model": "local", "messages": QUESTION}


def error_of(response):
    error = response.json()["error"]
    assert error.keys() == {"message", "type", "param", "code"}
    return response.status_code, error["param"]


def nested(depth):
    return json.dumps(GOOD)[:-1].encode() + b', "x": ' + b"[" * depth + b"]" * depth + b"}"


@pytest.mark.parametrize(
    "body",
    [b"", b"{", b"[]", b"\xff\xfe", b'{"model": NaN}', nested(300), nested(100_000)],
    ids=["empty", "cut", "array", "bytes", "nan", "deep", "absurd"],
)
async def test_a_body_that_is_not_a_usable_object_gets_400(gateway, model, body):
    assert (error_of(await gateway.http.post(PATH, content=body)), model.requests) == ((400, None), [])


async def test_a_byte_order_mark_is_harmless(gateway, model):
    model.script(says("Hi."))
    assert (await gateway.http.post(PATH, content=json.dumps(GOOD).encode("utf-8-sig"))).status_code == 200


@pytest.mark.parametrize(
    ("change", "param"),
    [
        ({"model": None}, "model"),
        ({"model": "x" * 300}, "model"),
        ({"messages": []}, "messages"),
        ({"messages": ["hi"]}, "messages"),
        ({"messages": [{"content": "hi"}]}, "messages[0].role"),
        ({"messages": [{"role": "user", "content": 5}]}, "messages[0].content"),
        ({"stream": "yes"}, "stream"),
        ({"n": 0}, "n"),
        ({"tools": {}}, "tools"),
        ({"tool_choice": 1}, "tool_choice"),
        ({"user": 7}, "user"),
        ({"Model": "other"}, "Model"),
        ({"toolſ": []}, "toolſ"),
        ({"tools": [{}] * 2001}, "tools"),
        ({"web_search_options": {"user_location": "Graz"}}, "web_search_options.user_location"),
    ],
)
async def test_a_wrong_type_is_named(gateway, change, param):
    assert error_of(await gateway.http.post(PATH, json=GOOD | change)) == (400, param)


async def test_an_unknown_model_path_or_method_says_what_to_do(gateway):
    assert error_of(await gateway.post(model="nope")) == (404, "model")
    assert "ends in /v1" in (await gateway.http.post("/chat/completions")).json()["error"]["message"]
    assert error_of(await gateway.http.get(PATH)) == (405, None)


async def test_a_body_over_the_limit_gets_413_with_or_without_a_length(start):
    gateway = await start(server={"max_body_mb": 0.1})

    async def chunked():
        for _ in range(20):
            yield b" " * 10_000

    for content in (b" " * 200_000, chunked()):
        assert error_of(await gateway.http.post(PATH, content=content)) == (413, None)


async def test_there_is_room_for_images(gateway, model):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 31 * 2**20}}
    model.script(says("A cat."))
    assert (await gateway.post([{"role": "user", "content": [image]}])).status_code == 200


async def test_no_mutation_of_a_request_gets_a_500(start, model):
    gateway = await start(
        models={"local": {"context_window": 4096}}, tools={"deny": ["shell"], "on_denied": "strip"}
    )
    asked = {
        "role": "assistant",
        "content": [{"type": "text", "text": "Hm."}],
        "tool_calls": [call("crm", {}, "c")],
    }
    hosted = {"type": "openrouter:web_fetch", "parameters": {"allowed_domains": ["a.example"], "max_uses": 2}}
    request = GOOD | {
        "messages": [{"role": "system", "content": "Be brief."}, *QUESTION, asked, tool_reply("c", "Ann")],
        "tools": [function("crm"), function("shell"), hosted],
        "tool_choice": {"type": "function", "function": {"name": "web_search_plus"}},
        "stream": True,
        "stream_options": {"include_usage": True},
        "max_tokens": 50,
        "plugins": [{"id": "web", "max_results": 2}],
    }

    async def searches_once(http_request, body):
        has_searched = "snow" in json.dumps(body)
        reply = says("Done.") if has_searched else says(None, call("web_search_plus", {"query": "a"}))
        return await reply(http_request, body)

    model.script(*[searches_once] * 3000)
    chance, answered = random.Random(1), 0
    for _ in range(300):
        body = mutated(request, chance)
        response = await gateway.http.post(PATH, json=body)
        assert response.status_code < 500, body
        assert "internal_error" not in response.text, body
        assert "levels deep" not in response.text, body
        answered += response.status_code == 200
    assert answered > 30


async def test_a_fault_inside_the_gateway_is_a_logged_500(gateway, monkeypatch, caplog):
    async def broken(*_):
        raise TypeError("a bug")

    monkeypatch.setattr(gateway.service.runtime.runner, "run", broken)
    response = await gateway.post()
    assert response.status_code == 500
    assert "TypeError: a bug" in caplog.text


async def test_an_upstreams_malformed_annotations_do_not_cost_the_answer(gateway, model, stream):
    model.script(says(None, call("web_search_plus", {"query": "a"})), says(f"See {OSLO}", annotations=1))
    message = (await gateway.ask(stream=stream)).choices[0].message
    assert len(message.annotations) == 1


@pytest.mark.parametrize("path", [PATH, "/v1/responses", "/v1/messages", "/v1/embeddings", "/mcp"])
@pytest.mark.parametrize(
    ("item", "count"), [(b"{},", 400_000), (b"0,", 4_100_000)], ids=["objects", "numbers"]
)
async def test_a_body_of_countless_tiny_values_is_refused_unparsed(gateway, path, item, count):
    response = await gateway.http.post(path, content=b'{"x": [' + item * count)
    assert (response.status_code, "brackets" in response.json()["error"]["message"]) == (413, True)


@pytest.mark.parametrize(
    "change",
    [
        {"Enable_Search": True},
        {"plugins": [{"ID": "web"}]},
        {"tools": [function("find") | {"Type": "web_search"}]},
    ],
)
async def test_hosted_search_cannot_slip_upstream_in_another_letter_case(gateway, model, change):
    assert ((await gateway.http.post(PATH, json=GOOD | change)).status_code, model.requests) == (400, [])


@pytest.mark.parametrize(
    ("method", "path", "status", "field"),
    [
        ("POST", "/v1/messages/batches", 404, "type"),
        ("GET", "/v1/messages", 405, "type"),
        ("GET", "/mcp", 405, "jsonrpc"),
        ("GET", "/firecrawl/v2/scrape", 405, "success"),
    ],
)
async def test_a_wrong_path_or_method_gets_its_apis_error_shape(gateway, method, path, status, field):
    response = await gateway.http.request(method, path)
    assert (response.status_code, field in response.json()) == (status, True)
