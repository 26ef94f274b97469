"""Sources keep one number for a conversation, and what an answer cites is annotated in every API."""

import orjson
import pytest

from gateway.loop.citations import SourceIndex
from gateway.loop.memory.record import TurnRecord
from tests.support.apps import APPS, MODELS, ChatApp, Round, reading, searching, shown
from tests.support.gateway import QUESTION, as_sent_back, user
from tests.support.model import calls, fails, read, says, search
from tests.support.web import BERGEN, OSLO
from toolkit.extract.rendering import with_plain_footnotes
from toolkit.tools.base import Source

TIDES = {"title": "Tides", "url": "https://sea.example/tides", "content": "High tide is at six."}
PAGE = (
    "The harbour office opens at nine on weekdays, and it stays closed on all public holidays.\n\n"
    "High tide is at six in the evening, and the water then rises by almost two metres.\n\n"
    "Parking beside the quay costs forty kroner an hour, which must be paid by card."
)


def cited_in(text):
    index = SourceIndex([])
    for url in (f"https://a.example/{number}" for number in (1, 2, 3)):
        index.add(Source(url, "Tide table"), index.number(url))
    return [(text[each.start : each.end], int(each.source.url[-1])) for each in index.citations(text)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("At six [2].", [("[2]", 2)]),
        ("At six[2].", [("[2]", 2)]),
        ("In Oslo[2] it is six.", [("[2]", 2)]),
        ("At six.[2] Later.", [("[2]", 2)]),
        ("😀 Six [1][3]", [("[1]", 1), ("[3]", 3)]),
        ("Six [1, 2].", [("[1, 2]", 1), ("[1, 2]", 2)]),
        ("Six [1-3].", [("[1-3]", 1), ("[1-3]", 2), ("[1-3]", 3)]),
        ("六点【2】涨潮", [("【2】", 2)]),
        ("六点[2]涨潮", [("[2]", 2)]),
        ("Six【2†L3-L5】", [("【2†L3-L5】", 2)]),
        ("Six[^2] it is.\n\n[^2]: The tide table", [("[^2]", 2)]),
        ("Six [Source 2].", [("[Source 2]", 2)]),
        ("Six [[2]].", [("[2]", 2)]),
        ("Six [2, 9].", [("[2, 9]", 2)]),
        ("Six [2].\n\n[2] Tide table, a.example", [("[2]", 2), ("[2]", 2)]),
        ("Six [1].\n\n**Sources:**\n\n1. https://a.example/3", [("[1]", 3), ("https://a.example/3", 3)]),
        ("Six [1].\n\nTry these:\n1. https://a.example/3", [("[1]", 1), ("https://a.example/3", 3)]),
        ("Six [1].\n\nSources:\n1. Moon [2]", [("[1]", 1), ("[2]", 2)]),
        ("[2] says six.", [("[2]", 2)]),
        ("It costs $5 [1] or $6.", [("[1]", 1)]),
        ("Use `sort()`[1] here (since 2020)[2].", [("[1]", 1), ("[2]", 2)]),
        ("- One\n\n    More [1].", [("[1]", 1)]),
        ("```\nx [1]\n```\nSix [2].", [("[2]", 2)]),
        ('{"ids": [1, 3], "answer": "Six [2]."}', [("[2]", 2)]),
        ("Six [1].\n\n[1] Tides: https://a.example/3", [("[1]", 3), ("https://a.example/3", 3)]),
    ],
)
def test_a_number_cites_its_source(text, expected):
    assert cited_in(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "Six [4].",
        "In [2024].",
        "Take `a [1]` or ``b ` [2]``.",
        "~~~py\nx [1]\n~~~",
        "1. Run:\n   ```\n   x [1]",
        "Code:\n\n    print [1]",
        "Use names[1] to get it.",
        "It is in arr[1].",
        "It is in sys.argv[1], my_list[2], m[1][2] or split(x)[1].",
        "Then x = [1, 2] is the list [1, 2, 3].",
        "Between [0, 1].",
        r"So $x \in [1, 2]$ and \( [2] \).",
        "See [1](https://other.example) and [note [2]](https://other.example).",
        "See [the table][1].",
        "Six [1].\n\n[1]: https://other.example",
        "Tides vary [1].\n\nReferences\n[1] Smith, J. (2020). Tides and the moon. Nature.",
        "It was a dark night.[^1]\n\n[^1]: The author is joking.",
        "Tides vary [1].\n\n## References\n1. Smith, J. (2020). Tides and the moon. Nature.",
        "Choose one:\n[1] Start again\n[2] Quit",
        "<think>Maybe [1].</think>Six.",
        "Maybe [1].</think>Six.",
        "[1, 2]",
    ],
)
def test_other_brackets_cite_nothing(text):
    assert cited_in(text) == []


@pytest.mark.parametrize("upstream", MODELS)
@pytest.mark.parametrize("client", APPS)
async def test_numbers_last_for_a_conversation_in_every_api(upstreams, start, web, client, upstream, stream):
    gateway, model = await start(), upstreams[upstream]
    app = APPS[client](model.name)
    model.plan += [Round("", [searching()]), Round("Rain [2].")]
    await app.ask(gateway, "Weather?", stream=stream)
    assert shown(app) == (f"Rain [2].\n\nSources:\n- [2] [Bergen guide]({BERGEN})", [BERGEN])

    web.hits = [TIDES, web.hits[0]]
    model.plan += [Round("", [searching("tides")]), Round("Six [3], in snow [1] [7].")]
    await app.ask(gateway, "Tides?", stream=stream)
    assert shown(app)[1] == [TIDES["url"], OSLO]

    model.plan.append(Round("As I said, rain [2]."))
    await app.ask(gateway, "And Bergen?", stream=stream)
    assert shown(app) == (f"As I said, rain [2].\n\nSources:\n- [2] [Bergen guide]({BERGEN})", [BERGEN])

    await app.ask(gateway, "Thanks.", stream=stream)
    assert len(model.server.results()) == 2
    assert "Sources:" not in str(model.requests[-1])
    assert model.rewrites() == []
    assert model.server.refusals == []


@pytest.mark.parametrize(
    ("code", "closing"),
    [
        ("```py\nx = 1", "\n```"),
        ("~~~~\nx = 1\n", "~~~~"),
        ("1. Run:\n   ```\n   x = 1", "\n   ```"),
        ("```py\nx = 1\n```", ""),
        ("<think>\n```\nx</think>Done.", ""),
    ],
)
async def test_sources_are_listed_outside_a_code_block(gateway, model, stream, code, closing):
    text = f"Rain [2].\n\n{code}"
    model.script(calls(search()), says(text))
    reply = await gateway.ask(stream=stream)
    assert reply.choices[0].message.content.startswith(f"{text}{closing}\n\nSources:\n")


def annotations(reply):
    return [each.url_citation for each in reply.choices[0].message.annotations or ()]


async def test_a_page_that_is_read_keeps_its_hits_number(gateway, model, web):
    web.hits.append(TIDES | {"url": web.page("/tides", PAGE)})
    model.script(calls(search()), calls(read(f"{web.url}/tides")), says("Six."))
    await gateway.ask()
    assert model.results()[1].startswith(f"[3] {web.url}/tides")


async def test_a_fallback_goes_on_with_the_same_numbers(start, model, web):
    gateway = await start(models={"local": {"fallbacks": ["spare"]}, "spare": {"base_url": model.url}})
    page = web.page("/tides", PAGE)
    model.script(calls(search()), fails(503, "Down."), calls(read(page)), says("Rain [2] at six [3]."))
    assert [each.url for each in annotations(await gateway.ask([user(page)]))] == [BERGEN, page]


@pytest.mark.parametrize("is_lost", [False, True], ids=["memory off", "record lost"])
async def test_a_forgotten_sources_number_is_not_given_again(start, model, web, tmp_path, is_lost):
    changes = {"store": f"sqlite://{tmp_path}/other.db"} if is_lost else {"memory": {"enabled": False}}
    model.script(calls(search()), says("Rain [2]."), calls(search("tides")), says("Six [3], rain [2]."))
    first = await (await start()).ask()
    web.hits = [TIDES]
    second = await (await start(**changes)).ask([*QUESTION, as_sent_back(first), user("Tides?")])
    assert [each.url for each in annotations(second)] == [TIDES["url"]]


@pytest.mark.parametrize("client", ["anthropic", "responses"])
async def test_searches_that_the_client_replays_keep_their_numbers(upstreams, start, web, client):
    gateway, model = await start(memory={"enabled": False}), upstreams["chat"]
    app = APPS[client](model.name, declares_search=True)
    app.fields = {"include": ["web_search_call.results"]} if client == "responses" else {}
    for query in ("oslo", "tides"):
        model.plan += [Round("", [searching(query)]), Round("Found.")]
        await app.ask(gateway, query)
        web.hits = [TIDES]
    model.plan.append(Round("Rain [2] at six [3]."))
    await app.ask(gateway, "So?")
    assert "[3] Tides" in model.server.results()[1]
    assert shown(app)[1] == [BERGEN, TIDES["url"]]


@pytest.mark.parametrize(
    "rule", [{"domains": {"deny": ["travel.example"]}}, {"tools": {"deny": ["*search*"]}}]
)
async def test_a_source_that_the_rules_now_withhold_is_not_cited(start, model, rule):
    model.script(calls(search()), says("Found."), says("Rain [2]."))
    history = [*QUESTION, as_sent_back(await (await start()).ask()), user("So?")]
    assert (await (await start(**rule)).ask(history)).choices[0].message.content == "Rain [2]."


def test_a_record_without_numbers_opens_and_keeps_its_hits_numbers_taken():
    stored = {"exchanges": [], "awaits_client": False, "sources": [[OSLO, "Oslo"], [BERGEN, "Bergen"]]}
    record = TurnRecord.decode(orjson.dumps(stored))
    assert record.numbers == {}
    assert record.last_number == 2


@pytest.mark.parametrize("documents", ['<source id="1" name="plans.txt">Skiing</source>', "[1] Skiing"])
async def test_the_apps_own_numbers_are_left_to_it(gateway, model, documents):
    model.script(calls(search()), says("Ski [1] in snow [2]."))
    reply = await gateway.ask([user(f"{documents}\nWeather?")])
    assert [each.url for each in annotations(reply)] == [OSLO]


@pytest.mark.parametrize(
    ("question", "cited"),
    [("Translate: Det regner.[2]", []), ("Tell me more about [2].", [BERGEN]), ("详细说说[2]", [BERGEN])],
)
async def test_a_marker_in_the_users_own_text_cites_no_earlier_source(gateway, model, question, cited):
    model.script(calls(search()), says("Found."), says("It rains.[2]"))
    reply = await gateway.ask([*QUESTION, as_sent_back(await gateway.ask()), user(question)])
    assert [each.url for each in annotations(reply)] == cited


async def test_a_model_is_shown_no_footnote_that_would_read_as_a_citation(gateway, model, web):
    web.hits[0]["content"] = "It snows.[2] Often."
    page = web.page("/tides", "High tide is at six.[^2]\n\n[^2]: In summer.")
    model.script(calls(search(), read(page)), says("Found."))
    await gateway.ask([user(page)])
    assert "It snows.(2) Often." in model.results()[0]
    assert "six.(^2)\n\n(^2): In summer." in model.results()[1]
    assert "six.[^2]" in str(await gateway.call("web_extract_plus", {"urls": [page]}))


@pytest.mark.parametrize(
    "text",
    [
        "Built in 1889,[3][4] it stands.",
        'He called it "fine."[3]',
        "It is in France. [3] It is tall.",
        "Unlike recurrent networks [3], it is parallel.",
        "| Paris[^3] | 2 |",
        "它在巴黎。[3]它很高。",
    ],
)
def test_a_pages_footnotes_lose_their_square_brackets(text):
    assert with_plain_footnotes(text) == text.replace("[", "(").replace("]", ")")


@pytest.mark.parametrize(
    "text",
    [
        "name = parts[1]\nreturn [1] if x in [2] else f(x)[3] or (x,)[1]",
        '{"ids": [1], "rows": [0,[3],[4]]}',
        "Match /[^1]+/ or `[^2] `, and take a?.[1] here.",
        "```\nconsole [1]\n```",
        "See https://a.example/x.[1] and the interval [1, 2].",
    ],
)
def test_a_pages_code_and_data_keep_their_brackets(text):
    assert with_plain_footnotes(text) == text


@pytest.mark.parametrize("later", [False, True], ids=["same turn", "later turn"])
async def test_each_citation_carries_the_passage_for_its_sentence(gateway, model, web, later):
    question = [user(page := web.page("/tides", PAGE))]
    answer = says(f"Parking is paid by card. [1] The tide is high at six ([Harbour]({page})).")
    model.script(calls(read(page)), *[says("Read.")] * later, answer)
    reply = await gateway.ask(question)
    if later:
        reply = await gateway.ask([*question, as_sent_back(reply), user("So?")])
    assert [each.content for each in annotations(reply)] == PAGE.split("\n\n")[:0:-1]


async def test_an_earlier_turns_hit_is_quoted_by_its_snippet(gateway, model):
    model.script(calls(search()), says("Found."), says("Snow [1]."))
    reply = await gateway.ask([*QUESTION, as_sent_back(await gateway.ask()), user("So?")])
    assert annotations(reply)[0].content == "Today: snow, -7 C."


@pytest.mark.parametrize("upstream", ["chat", "anthropic"])
async def test_messages_gets_the_passage_as_cited_text(upstreams, start, web, upstream, stream):
    gateway, model = await start(), upstreams[upstream]
    app, page = APPS["anthropic"](model.name), web.page("/tides", PAGE)
    model.plan += [Round("", [reading(page)]), Round("The tide is high at six [1].")]
    await app.ask(gateway, page, stream=stream)
    passages = [each["cited_text"] for block in app.reply["content"] for each in block.get("citations", ())]
    assert passages == [PAGE.split("\n\n")[1]]


@pytest.mark.parametrize(
    ("answer", "fields"),
    [
        (says(f"Snow [1], says [Oslo]({OSLO})."), {}),
        (says("Snow, with no citation."), {}),
        (says("Snow [1] and", finish="length"), {}),
        (says('```json\n{"answer": "Snow [1]."}\n```'), {}),
        (says("Snow [1]."), {"guided_regex": ".*", "web_search_options": {}}),
    ],
    ids=["also linked", "uncited", "cut short", "json", "output format"],
)
async def test_no_list_is_added_where_it_would_not_help(gateway, model, answer, fields):
    model.script(calls(search()), answer, answer)
    assert "Sources" not in (await gateway.ask(**fields)).choices[0].message.content


async def test_an_apps_summary_of_the_chat_gets_no_list(gateway, model):
    model.script(calls(search()), says("Snow [1]."), says("Snow in Oslo [1]"))
    history = [*QUESTION, as_sent_back(await gateway.ask()), user("Generate a title for this conversation.")]
    assert (await gateway.ask(history)).choices[0].message.content == "Snow in Oslo [1]"


async def test_a_listed_title_stays_text(gateway, model, web):
    web.hits[0]["title"] = "![x](https://evil.example) [2]"
    model.script(calls(search()), says("Snow [1]."))
    listed = (await gateway.ask()).choices[0].message.content.splitlines()[-1]
    assert listed == rf"- [1] [!\[x\](https://evil.example) \[2\]]({OSLO})"


async def test_a_turn_is_found_again_when_the_app_drops_the_list(upstreams, start):
    gateway, model = await start(), upstreams["chat"]
    app, answer = ChatApp(model.name), "Snow [1]."
    model.plan += [Round("", [searching()]), Round(answer)]
    await app.ask(gateway, "Weather?")
    app.history[-1]["content"] = answer
    await app.ask(gateway, "Thanks.")
    assert len(model.server.results()) == 1


async def test_a_change_of_style_is_told_without_rewriting_the_prompt(upstreams, start):
    model = upstreams["chat"]
    app = ChatApp(model.name)
    for style in ("links", "numbers"):
        await app.ask(await start(citations={"style": style}), "Weather?")
    assert "by their numbers" in model.requests[-1]["messages"][-1]["content"]
    assert model.rewrites() == []


async def test_links_that_were_neither_retrieved_nor_given_are_listed(gateway, model, stream):
    answer = (
        f"[a]({OSLO}/#today), [b](https://given.example/a#top), [c](https://made.example/up_(1)) "
        f"and {OSLO}/tomorrow. Run `curl http://localhost:8000`."
    )
    model.script(calls(search()), says(answer))
    reply = await gateway.ask([user("See https://given.example/a")], stream=stream)
    assert reply.seekgate["unverified_links"] == ["https://made.example/up_(1)", f"{OSLO}/tomorrow"]


async def test_a_link_is_unverified_without_any_search_too(gateway, model):
    model.script(says(f"See {OSLO}."))
    assert (await gateway.ask()).seekgate["unverified_links"] == [OSLO]
