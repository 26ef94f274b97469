"""The proxies that are compared. Each runs as processes of its own, so that its CPU is its own."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from benchmarks.comparison import company
from benchmarks.harness import litellm_proxy, servers
from benchmarks.harness.apis import MESSAGES, RESPONSES
from benchmarks.harness.load import Manner
from benchmarks.harness.processes import HOST, Server, serve_module
from benchmarks.harness.stub import MODEL

Start = Callable[[Path, str], contextlib.AbstractContextManager[list[Server]]]


@dataclass(frozen=True, slots=True)
class Contender:
    about: str
    start: Start
    """From a folder and the stub's URL. The first server takes the requests, and the CPU of all counts."""
    manner: Manner = field(default_factory=Manner)
    searches: bool = True


@contextlib.contextmanager
def _seekgate(
    folder: Path, stub_url: str, *, limits: bool = False, redis: bool = False, **model: str
) -> Iterator[list[Server]]:
    config = servers.stub_config(stub_url, {"limits": servers.UNREACHED_LIMITS} if limits else None)
    config["models"][MODEL] |= model
    with contextlib.ExitStack() as stack:
        stores = [stack.enter_context(servers.redis(folder))] if redis else []
        if stores:
            config["store"] = f"redis://{HOST}:{stores[0].port}/0"
        yield [stack.enter_context(servers.seekgate(folder, config)), *stores]


def _alone(start: Callable[[Path, str], contextlib.AbstractContextManager[Server]]) -> Start:
    @contextlib.contextmanager
    def started(folder: Path, stub_url: str) -> Iterator[list[Server]]:
        with start(folder, stub_url) as server:
            yield [server]

    return started


CONTENDERS = {
    "seekgate": Contender("chat completions, shipped defaults, a key among 1,000, tools injected", _seekgate),
    "relay": Contender(
        "a bare relay on FastAPI, aiohttp and orjson",
        _alone(partial(serve_module, "benchmarks.harness.relay")),
        Manner(search_tool="web_search"),
    ),
    "litellm": Contender(
        f"LiteLLM {litellm_proxy.VERSION}, Python proxy with websearch_interception",
        _alone(litellm_proxy.python_path),
        Manner(search_tool="litellm_web_search"),
    ),
    "responses": Contender(
        "Seekgate on /v1/responses, with store: false", _seekgate, Manner(RESPONSES, {"store": False})
    ),
    "responses-stored": Contender("the same, keeping each response", _seekgate, Manner(RESPONSES)),
    "responses-native": Contender(
        "with store: false, to a Responses upstream",
        partial(_seekgate, api="responses"),
        Manner(RESPONSES, {"store": False}),
        searches=False,
    ),
    "messages": Contender("Seekgate on /v1/messages", _seekgate, Manner(MESSAGES)),
    "messages-native": Contender(
        "the same, to an Anthropic upstream",
        partial(_seekgate, api="anthropic", model="claude-opus-5-5"),
        Manner(MESSAGES),
        searches=False,
    ),
    "litellm-rust": Contender(
        f"LiteLLM {litellm_proxy.VERSION}, Rust path on /v1/messages, to an Anthropic upstream",
        _alone(litellm_proxy.rust_path),
        Manner(MESSAGES, search_tool="none", reply_headers={"x-litellm-gateway": "rust"}),
        searches=False,
    ),
    "stored-keys": Contender(
        "Seekgate with 10,000 stored keys in 1,000 teams, each key in turn",
        company.seekgate,
        Manner(credentials=company.stored_keys),
        searches=False,  # a chat's turns would fall to different teams, which share no memory
    ),
    "tokens": Contender(
        "the same with 1,000 users' JWTs in turn",
        company.seekgate,
        Manner(credentials=company.tokens),
        searches=False,
    ),
    "sqlite-limits": Contender("Seekgate with all five limits set", partial(_seekgate, limits=True)),
    "redis": Contender("Seekgate on Redis, whose CPU counts too", partial(_seekgate, redis=True)),
    "redis-limits": Contender(
        "the same with all five limits set", partial(_seekgate, limits=True, redis=True)
    ),
}
