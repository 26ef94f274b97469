"""Each request starts with the one before, whichever API the client and the upstream speak."""

import datetime
import random
import time
from itertools import count
from unittest.mock import patch

import pytest

from gateway.loop.memory import conversation
from tests.support import anthropic_server as claude
from tests.support.apps import APPS, MODELS, ChatApp, MessagesApp, ResponsesApp, Round, reading, searching
from tests.support.model import answers, call, calls, search
from tests.support.web import OSLO

SEEDS = range(2)
TURNS = 7
every_pair = pytest.mark.parametrize(
    ("client", "upstream"), [(client, upstream) for client in APPS for upstream in MODELS]
)


@pytest.fixture
def pass_midnight(monkeypatch):
    class Date(datetime.date):
        now = datetime.date(2027, 3, 1)

        @classmethod
        def fromtimestamp(cls, _seconds):
            return cls.now

    def pass_midnight():
        Date.now += datetime.timedelta(days=1)
        return str(Date.now)

    monkeypatch.setattr(conversation, "date", Date)
    return pass_midnight


class RandomChat:
    """A conversation in which the user, the app and the model each do one of the things that they may."""

    def __init__(self, seed, client, model, web, page_words=40):
        self.chance = chance = random.Random(f"{seed} {client} {model.api}")
        self.model, self.web, self.page_words = model, web, page_words
        self.has_tools, self.declares_search = chance.random() < 0.8, chance.random() < 0.4
        self.app = APPS[client](model.name, has_tools=self.has_tools, declares_search=self.declares_search)
        self.numbers = count()

    async def take_turn(self, gateways, least_reads=0):
        chance, app, is_first = self.chance, self.app, not self.app.history
        texts = (f"Page {n}. {'word ' * self.page_words}The end." for n in self.numbers)
        urls = [self.web.page(f"/{next(self.numbers)}", next(texts)) for _ in range(3)]
        if hasattr(app, "remind") and chance.random() < 0.3:
            app.remind(f"Mind rule {next(self.numbers)}.")
        app.say(f"Question {next(self.numbers)}, about {' and '.join(urls)}")
        if hasattr(app, "add_tool") and self.has_tools and chance.random() < 0.2:
            app.add_tool(f"added_{next(self.numbers)}")
        rounds = [Round("", [reading(url)]) for url in urls[:least_reads]]
        self.model.plan.extend([*rounds, *(self.round(urls) for _ in range(chance.choice([0, 1, 2, 5])))])
        # A conversation that begins by ruling the gateway's tools out is not given them.
        choices = ["search"] * self.declares_search + ["none"] * (not is_first and not least_reads)
        choices += ["any"] * self.has_tools
        choice = chance.choice(choices) if choices and chance.random() < 0.4 else None
        if self.has_tools and not is_first and not least_reads and chance.random() < 0.15:
            choice = "crm"
            self.model.plan.appendleft(Round("", [("crm", {})]))
        self.model.plan.append(Round(chance.choice(["Yes.", f"It snows, says [the forecast]({OSLO})."])))
        while True:
            await app.send(chance.choice(gateways), stream=chance.random() < 0.5, choice=choice)
            if not app.calls:
                return
            choice = None

    def round(self, urls):
        chance, app, number = self.chance, self.app, next(self.numbers)
        possible = [searching(f"query {number}"), reading(chance.choice(urls))]
        if self.has_tools:
            possible += [(chance.choice(["crm", *app.loaded]), {"number": number})]
            possible += [(app.finder, {"name": f"deferred_{number}"})] if app.finder else []
        text = chance.choice(["", "", "Let me look.", "One moment.\n"])
        return Round(text, chance.sample(possible, chance.choice([1, 1, 2])), thinks=chance.random() < 0.8)


@every_pair
@pytest.mark.parametrize("seed", SEEDS)
async def test_each_request_starts_with_the_one_before(
    upstreams, start, web, pass_midnight, client, upstream, seed
):
    model = upstreams[upstream]
    chat = RandomChat(seed, client, model, web)
    budget = {"support": {"limits": {"tool_calls_per_day": chat.chance.choice([5, 1000])}}}
    gateways = [await start(loop={"max_rounds": rounds}, teams=budget) for rounds in (3, 6)]
    for _ in range(TURNS):
        today = pass_midnight() if chat.chance.random() < 0.3 else None
        if chat.chance.random() < 0.2:
            await gateways[0].service.reload(chat.chance.choice(gateways).service.runtime.config)
        await chat.take_turn(gateways)
        assert not today or f"Today is {today}." in str(model.requests[-1])
    assert model.server.refusals == []
    assert model.rewrites() == []


@every_pair
@pytest.mark.parametrize("seed", SEEDS[::2])
async def test_cuts_are_seldom_and_leave_no_stale_thinking(upstreams, start, web, client, upstream, seed):
    model = upstreams[upstream]
    chat = RandomChat(seed, client, model, web, page_words=250)
    models = {model.name: chat.chance.choice([{"max_result_bytes": 12_000}, {"context_window": 11_000}])}
    gateways = [await start(models=models, loop={"max_rounds": 3}) for _ in range(2)]
    while len(web.fetched) < 18:
        await chat.take_turn(gateways, least_reads=1)
    assert model.server.refusals == []
    assert 1 <= len(model.rewrites()) <= len(model.requests) // 5
    assert all("The end." in text for each in range(-3, 0) for text in pages_in(model, each))


def pages_in(model, request):
    return [text for text in model.server.results(request) if "Page " in text]


def step(api, number, call_name, arguments):
    """A whole reply with thinking and one call. The strict servers would take too long over 300 of them."""
    if api == "chat":
        return calls(call(call_name, arguments, f"call_{number}"), reasoning_content="Hm.")
    if api == "anthropic":
        thinking = {"type": "thinking", "thinking": "", "signature": f"signature {number}"}
        use = {"type": "tool_use", "id": f"toolu_{number}", "name": call_name, "input": arguments}
        return answers({"content": [thinking, use], "stop_reason": "tool_use", "usage": {}})
    reasoning = {"type": "reasoning", "id": f"rs_{number}", "summary": [], "encrypted_content": str(number)}
    function = call(call_name, arguments)["function"]
    return answers({"output": [reasoning, {"type": "function_call", "call_id": f"c{number}", **function}]})


@pytest.mark.parametrize("api", APPS)
async def test_a_run_of_300_steps_only_grows(start, model, web, pass_midnight, api):
    upstream = MODELS[api](model)
    gateway = await start(models={upstream.name: {"api": api, "base_url": model.url}})
    app, urls = APPS[api](upstream.name), {n: web.page(f"/{n}", f"Page {n}.") for n in range(0, 300, 25)}
    app.say(" ".join(urls.values()))
    for number in range(300):
        if number in urls:
            model.script(step(api, f"{number}a", *reading(urls[number])))
        if number == 150:
            pass_midnight()
        model.script(step(api, number, "crm", {}))
        await app.send(gateway)
    assert upstream.rewrites() == []
    assert str(model.requests[-1]).count("Page ") == len(urls)


async def searched_turn(app, model, gateway, question="Weather?", **options):
    model.plan += [
        Round("Looking.", [searching(f"query {len(app.history)}")]),
        Round(f"Snow {len(app.history)}."),
    ]
    await app.ask(gateway, question, **options)


async def test_a_run_past_the_most_turns_that_are_restored_is_cut_in_batches(upstreams, start, monkeypatch):
    monkeypatch.setattr(conversation, "_MOST_TURNS", 10)
    monkeypatch.setattr(conversation, "_LEFT_OUT_TURNS_READ", 2)
    gateway, model = await start(), upstreams["chat"]
    app = ChatApp(model.name)
    for _ in range(24):
        await searched_turn(app, model, gateway)
    assert len(model.rewrites()) == 3


async def test_a_cut_in_one_chat_does_not_touch_another_that_began_alike(upstreams, start, pass_midnight):
    model = upstreams["chat"]
    gateway, apps = await start(memory={"turns": 2}), [ChatApp(model.name) for _ in range(2)]
    for app, turns in zip(apps, (2, 5), strict=True):
        model.plan.append(Round("Hello."))
        await app.ask(gateway, "Hi")
        for _ in range(turns):
            await searched_turn(app, model, gateway, f"One of {turns} questions.")
        pass_midnight()
    await apps[0].ask(gateway, "Thanks.")
    earlier = model.requests[4]["messages"]
    assert model.requests[-1]["messages"][: len(earlier)] == earlier


@pytest.mark.parametrize("client", APPS)
@pytest.mark.parametrize("upstream", ["anthropic", "responses"])
@pytest.mark.parametrize("memory", [{"enabled": False}, {"chars_per_turn": 200}, {"turns": 1}], ids=str)
async def test_little_or_no_memory_leaves_no_stale_thinking(upstreams, start, web, client, upstream, memory):
    gateway, model = await start(memory=memory), upstreams[upstream]
    web.hits[0]["content"] = "Snow and more snow. " * 30
    app = APPS[client](model.name, declares_search=client == upstream)
    for stored in (True, False):
        model.plan += [Round("", [searching("a"), ("crm", {})]), Round("Found.")]
        await app.ask(gateway, "Find Ann.", **{"store": stored} if client == "responses" else {})
        await searched_turn(app, model, gateway)
    await app.ask(gateway, "Thanks.")
    assert model.server.refusals == []


@pytest.mark.parametrize("client", APPS)
async def test_a_record_that_has_expired_leaves_no_stale_thinking(upstreams, start, client):
    model = upstreams["anthropic"]
    app, gateways = APPS[client](model.name), [await start(memory={"hours": hours}) for hours in (1, 2)]
    await searched_turn(app, model, gateways[0])
    await searched_turn(app, model, gateways[1])
    with patch("time.time", return_value=time.time() + 5000):
        await app.ask(gateways[1], "Thanks.")
    assert len(model.server.results()) == 1
    assert model.server.refusals == []


async def test_tools_that_join_a_conversation_late_leave_no_stale_thinking(upstreams, start):
    gateway, model = await start(), upstreams["anthropic"]
    app = MessagesApp(model.name)
    await app.ask(gateway, "Hi", choice="none")
    await searched_turn(app, model, gateway)
    assert model.server.refusals == []


@pytest.mark.parametrize("client", APPS)
async def test_tools_that_stay_declared_do_not_run_against_the_clients_choice(upstreams, start, web, client):
    gateway, model = await start(), upstreams["chat"]
    app = APPS[client](model.name)
    await searched_turn(app, model, gateway)
    model.server.script(calls(search("again")), calls(search("again"), call("crm")))
    app.say("Now without tools.")
    await app.send(gateway, choice="none")
    assert "again" not in web.queries


@pytest.mark.parametrize(
    "fields",
    [
        {
            "tool_choice": {
                "type": "allowed_tools",
                "mode": "auto",
                "tools": [{"type": "function", "name": "crm"}],
            }
        },
        {"text": {"format": {"type": "json_object"}}},
    ],
    ids=["allowed tools", "output format"],
)
async def test_a_turn_that_may_not_search_keeps_the_prompt_and_the_results(upstreams, start, fields):
    gateway, model = await start(), upstreams["responses"]
    app = ResponsesApp(model.name)
    await searched_turn(app, model, gateway)
    await app.ask(gateway, "Once more.", **fields)
    assert model.rewrites() == []
    assert model.requests[-1].items() >= fields.items()


async def test_an_answer_that_the_upstream_paused_goes_on_with_its_results(upstreams, start, stream):
    gateway, model = await start(), upstreams["anthropic"]
    app, run = MessagesApp(model.name), claude.server_tool_use("code_execution", {"code": "1"})
    app.tools.append({"type": "code_execution_20250825", "name": "code_execution"})
    failure = {"type": "code_execution_tool_result_error", "error_code": "unavailable"}
    ran = {"type": "code_execution_tool_result", "tool_use_id": run["id"], "content": failure}
    model.server.script(
        claude.says(claude.thinking(), claude.tool_use(*searching("a"))),
        claude.says(claude.thinking(), "Computing.", run, stop="pause_turn"),
        claude.says(ran, claude.thinking(), claude.tool_use(*searching("b"))),
    )
    await app.ask(gateway, "Weather?", stream=stream)
    await app.send(gateway, stream=stream)
    assert app.notes == []
    await app.ask(gateway, "Thanks.", stream=stream)
    assert model.server.refusals == []
    assert len(model.server.results()) == 2
    assert str(model.requests[-1]).count("'signature'") == 4


async def test_a_round_that_was_tried_again_is_not_sent_back(upstreams, start, stream):
    gateway, model = await start(), upstreams["anthropic"]
    app = MessagesApp(model.name)
    model.plan += [Round(""), Round("Hello.")]
    await app.ask(gateway, "Hi", stream=stream)
    await app.ask(gateway, "Thanks.", stream=stream)
    assert model.server.refusals == []


async def test_an_app_that_adds_reasoning_blocks_to_answers_keeps_claudes_cache(upstreams, start):
    gateway, model = await start(), upstreams["anthropic"]
    app = ChatApp(model.name)
    for _ in range(3):
        await searched_turn(app, model, gateway)
        app.history[-1]["content"] = (
            f"<details><summary>Thought</summary></details>{app.history[-1]['content']}"
        )
    assert model.server.refusals == []
    assert model.rewrites() == []


@every_pair
async def test_a_model_without_function_calling_gets_a_prompt_that_only_grows(
    upstreams, start, pass_midnight, client, upstream
):
    model = upstreams[upstream]
    gateway = await start(models={model.name: {"tool_calling": "prompt"}})
    app = APPS[client](model.name, has_tools=False)
    for lookup in ("SEARCH: oslo", "NONE", "SEARCH: bergen", "NONE"):
        model.plan.append(Round(lookup))
        await app.ask(gateway, "Weather?")
        if lookup == "SEARCH: oslo":
            today = pass_midnight()
    del model.requests[::2]
    assert model.server.refusals == []
    assert model.rewrites() == []
    assert str(model.requests[-1]).count("snow, -7 C") == 2
    assert today in str(model.requests[-1])
