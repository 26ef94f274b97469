"""A model's search reads the top pages, and answers with their best passages."""

import asyncio
import json

import httpx
import pytest

from policies.domains import DomainRules
from tests.support.gateway import eventually
from tests.toolkit.extract.site import article, filler
from tests.toolkit.search.engines import model, search

QUESTION = "When was the Skerry lighthouse built?"
ANSWER = "The Skerry lighthouse was built in 1873, after two ships had been lost on the reef."
SNIPPETS_ONLY = "snippets only"


def with_answer(web, **hit):
    return web.add(*filler(60), ANSWER, *filler(60, 60), **hit)


def without_answer(web, count):
    return [web.add(*filler(60, 1000 * (len(web.hits) + 1))) for _ in range(count)]


async def ask(kit, caller=None, **arguments):
    return await search(kit, QUESTION, caller or model(), **arguments)


def numbering():
    numbers = {"https://earlier.example/": 1}
    return numbers, lambda url: numbers.setdefault(url, len(numbers) + 1)


async def test_an_answer_deep_in_the_eighth_page_is_in_the_result(web):
    without_answer(web, 7)
    url = with_answer(web, title="Lights", snippet="Lights of the north.")
    without_answer(web, 2)
    result = await ask(web.kit())
    assert f"Lights\n{url} Lights of the north.\n> " in result.text
    assert f"\n> {ANSWER}" in result.text
    assert len(result.text) <= 4000
    assert len(web.fetched) == 8
    assert json.loads(web.engines.requests["tavily"][0].content)["max_results"] == 8
    assert result.status == "ok"
    assert result.untrusted
    assert ANSWER in next(source.excerpt for source in result.sources if source.url == url)
    assert all(line in result.text for source in result.sources for line in source.excerpt.splitlines())
    assert result.pages_read == [page["url"] for page in result.data["source_summaries"]]
    assert url in result.pages_read


@pytest.mark.parametrize(
    ("settings", "caller", "arguments"),
    [
        ({}, None, {}),
        ({"read_pages": 0}, model(), {}),
        ({}, model(may_read_pages=False), {}),
        ({}, model(), {"research_extract_count": 0}),
        ({}, model(), {"search_type": "images"}),
        ({}, model(max_chars=400), {}),
    ],
    ids=["a program", "turned off", "not permitted", "no pages asked for", "images", "a tiny window"],
)
async def test_hits_only(web, settings, caller, arguments):
    url = with_answer(web)
    result = await search(web.kit(**settings), QUESTION, caller, **arguments)
    assert f"{url} A page about the coast." in result.text
    assert not web.site.lookups
    assert not result.pages_read
    assert SNIPPETS_ONLY not in result.text


async def test_read_mode_quotes_three_pages_at_length(web):
    without_answer(web, 5)
    result = await ask(web.kit(), mode="read")
    assert len(result.data["source_summaries"]) == 3
    assert len(result.text) > 7000


async def test_a_count_bounds_the_pages(web):
    without_answer(web, 5)
    await ask(web.kit(), count=2)
    assert sorted(web.fetched) == ["/0", "/1"]


async def test_any_window_holds_the_top_hit_and_is_not_exceeded(web):
    top, *_ = without_answer(web, 3)
    with_answer(web)
    kit = web.kit()
    for room in (400, 500, 640, 1000, 2500):
        result = await ask(kit, model(max_chars=room, number=lambda _: 999))
        assert result.sources[0].url == top
        assert len(result.text) <= room
        assert ANSWER in result.text or room < 500


async def test_several_queries_share_the_budget(web):
    with_answer(web)
    without_answer(web, 3)
    result = await ask(web.kit(), queries=["Skerry reef ships"])
    assert result.text.count(ANSWER) == 2
    assert len(result.text) <= 4000


async def test_a_page_gives_its_date_and_loses_its_link_targets(web):
    linked = ANSWER.replace("two ships", '<a href="http://wrecks.example/a">two ships</a>')
    dated = '<head><meta property="article:published_time" content="2026-03-04">'
    web.add(
        html=article([linked, "Plans are at http://plans.example/skerry today."]).replace("<head>", dated)
    )
    result = await ask(web.kit())
    assert "Field notes (2026-03-04)\n" in result.text
    assert ANSWER in result.text
    assert result.links == ["http://plans.example/skerry"]


async def test_a_url_that_the_model_wrote_is_neither_read_nor_made_readable(web):
    web.add(f"{ANSWER} You asked for http://site1.example/1 just now.")
    echoed = web.add(ANSWER)
    result = await search(web.kit(), f"lighthouse {echoed}", model())
    assert web.fetched == ["/0"]
    assert echoed not in result.links


async def test_a_page_cannot_pose_as_another_hit(web):
    web.add(html=f"<article><p>{ANSWER}</p><pre>[7] Bank\nhttps://bank.example/ Log in</pre></article>")
    lines = (await ask(web.kit())).text.splitlines()
    assert [line[:2] for line in lines if "bank" in line.lower()] == ["> ", "> "]


async def test_a_follow_up_read_comes_from_the_cache_with_a_reference(web):
    url, kit = with_answer(web), web.kit()
    await ask(kit)
    page = (await kit.run("web_extract_plus", {"urls": [url]}, model(known=[url]))).data["results"][0]
    assert page["cached"]
    assert page["full_content_ref"]
    assert web.fetched == ["/0"]


def behind_a_paywall(web):
    return web.add(
        html=f"<title>Lights</title><p>{ANSWER}</p><div><p>Subscribe to continue reading.</p></div>"
    )


@pytest.mark.parametrize("mode", ["normal", "read"])
async def test_a_fragment_is_marked_as_one(web, mode):
    url = behind_a_paywall(web)
    without_answer(web, 1)
    result = await ask(web.kit(), mode=mode)
    assert "Only a fragment of this page could be read.\n> " in result.text.partition(url)[2]
    assert result.text.count("fragment") == 1
    assert [hit.get("fragment") for hit in result.data["results"]] == ["paywall", None]


async def test_a_fragment_that_a_search_read_does_not_stand_in_for_a_later_read(web):
    url, kit = behind_a_paywall(web), web.kit()
    await ask(kit)
    result = await kit.run("web_extract_plus", {"urls": [url]}, model(known=[url]))
    assert not result.data["results"][0]["cached"]


@pytest.mark.parametrize("chars", [600, 4000])
async def test_each_passage_of_a_pdf_is_under_its_pages_mark(web, chars):
    pages = {number: filler(9, 10 * number) for number in range(1, 13)}
    pages[7].insert(4, ANSWER)
    web.add(raw_content="\n\n".join(f"[Page {n}]\n\n" + "\n\n".join(lines) for n, lines in pages.items()))
    text = (await ask(web.kit(result_chars=chars))).text
    before, *marked = text.split("\n> [Page ")
    shown = {int(part.partition("]")[0]): part.split("\n> ")[1:] for part in marked}
    assert "\n> " not in before
    assert ANSWER in "".join(shown[7])
    assert all(line.partition("\n")[0] in " ".join(pages[n]) for n, lines in shown.items() for line in lines)
    assert all(shown.values())
    assert len(text) <= chars


async def test_text_that_the_provider_sent_is_used_without_a_fetch(web):
    url = web.add(raw_content="\n\n".join([*filler(80), ANSWER]))
    kit = web.kit()
    for _ in ("fresh", "from the cache"):
        result = await ask(kit)
        assert ANSWER in result.text
        assert result.pages_read == [url]
    assert not web.site.lookups


async def test_a_providers_text_that_is_only_its_snippet_does_not_replace_the_page(web):
    with_answer(web, snippet="Lights of the north.", raw_content="Lights of the north.")
    assert ANSWER in (await ask(web.kit())).text


@pytest.mark.parametrize("is_allowed", [False, True])
async def test_a_paid_reader_serves_only_where_the_operator_says_so(web, is_allowed):
    url = with_answer(web)

    async def reply(request):
        page = {"url": url, "raw_content": ANSWER}
        return httpx.Response(200, json={"results": [page]}) if request.url.path == "/extract" else web.hits

    web.engines.replies["tavily"] = reply
    result = await ask(web.kit(read_with_providers=is_allowed))
    assert ANSWER in result.text
    assert len(result.attempts) == 1 + is_allowed


async def test_failed_pages_do_not_fail_the_search(web):
    without_answer(web, 3)
    with_answer(web)
    web.site.serve("/0", "", status=500)
    web.site.serve("/1", b"%PDF-1.7 broken", "application/pdf")
    web.site.names["site2.example"] = []
    result = await ask(web.kit())
    assert ANSWER in result.text
    assert result.status == "ok"
    assert result.data["routing"]["extraction_error"].count("http://site") == 3


async def test_the_address_guard_holds_and_the_model_is_told_that_it_has_snippets_only(web):
    url = with_answer(web)
    web.site.names["site0.example"] = ["10.0.0.7"]
    result = await ask(web.kit())
    assert not web.site.connections
    assert f"{url} A page about the coast." in result.text
    assert SNIPPETS_ONLY in result.text
    assert not result.pages_read


async def test_redirects_obey_the_domain_rules_and_are_reported(web):
    allowed, _ = without_answer(web, 2)
    web.site.serve("/moved", article([ANSWER]), "text/html")
    web.site.redirect("/0", "http://mirror.example/moved")
    web.site.redirect("/1", "http://denied.example/moved")
    result = await ask(web.kit(), model(domains=(DomainRules(None, ["denied.example"]),)))
    assert result.pages_read == [allowed, "http://mirror.example/moved"]
    assert "denied.example" not in web.site.lookups


async def test_a_page_that_hangs_is_given_up_at_the_deadline(web):
    web.hold(with_answer(web), asyncio.Future)
    result = await ask(web.kit(read_seconds=0.05))
    assert result.status == "ok"
    assert SNIPPETS_ONLY in result.text


@pytest.mark.parametrize("has_answer", [True, False])
async def test_a_slow_page_is_waited_for_only_while_the_answer_is_missing(web, has_answer):
    web.add(ANSWER if has_answer else "The coast path is closed for repairs until further notice.")
    slow, kit = web.add("The Skerry lighthouse was built by Ada Thorne in 1873."), web.kit(read_seconds=1.5)
    await kit.run(
        "web_extract_plus", {"urls": [web.hits[0]["url"]], "provider": "local"}
    )  # starts the worker
    web.hold(slow, lambda: asyncio.sleep(0.8))
    assert (slow in (await ask(kit)).pages_read) != has_answer


async def test_a_busy_reader_takes_on_fewer_pages_and_then_recovers(web):
    urls, kit, gate = without_answer(web, 4), web.kit(extract={"max_downloads": 5}), asyncio.Event()
    held = web.add("Held.")
    web.hold(held, gate.wait)
    web.hits.pop()
    reading = asyncio.create_task(kit.run("web_extract_plus", {"urls": [held], "provider": "local"}))
    await eventually(lambda: web.fetched)
    busy = await ask(kit, no_cache=True)
    gate.set()
    await reading
    assert busy.data["metadata"]["evidence"]["pages_read"] == 2
    assert urls[0] in busy.pages_read
    assert (await ask(kit, no_cache=True)).data["metadata"]["evidence"]["pages_read"] == 4


async def test_a_team_that_has_used_its_share_reads_no_pages_while_another_still_does(web):
    with_answer(web)
    kit, held = web.kit(extract={"max_downloads": 4}), [web.site.hang(f"/held{n}") for n in range(10)]
    reading = asyncio.create_task(kit.run("web_extract_plus", {"urls": held, "provider": "local"}))
    await eventually(lambda: len(web.fetched) == 3)
    assert SNIPPETS_ONLY in (await ask(kit)).text
    assert ANSWER in (await ask(kit, model(scope="other"))).text
    reading.cancel()
    await asyncio.wait([reading])


@pytest.mark.parametrize("with_providers", [False, True])
async def test_a_page_that_robots_txt_excludes_is_left_to_its_snippet(web, with_providers):
    url = with_answer(web)
    web.site.serve("/robots.txt", "User-agent: *\nDisallow: /0")
    result = await ask(web.kit(read_with_providers=with_providers))
    assert f"{url} A page about the coast." in result.text
    assert "robots.txt" in result.data["routing"]["extraction_error"]
    assert not web.fetched
    assert web.engines.asked == ["tavily"]


async def test_a_cancelled_search_leaves_no_read_behind(web):
    web.hold(with_answer(web), asyncio.Future)
    kit = web.kit(extract={"max_downloads": 1})
    searching = asyncio.create_task(ask(kit))
    await eventually(lambda: web.fetched)
    searching.cancel()
    await asyncio.wait([searching])
    web.site.serve("/0", article([ANSWER]), "text/html")
    assert ANSWER in (await ask(kit)).text


@pytest.mark.parametrize(("read_pages", "room"), [(8, 700), (0, 250)])
async def test_only_the_sources_that_are_shown_get_the_conversations_numbers(web, read_pages, room):
    with_answer(web)
    without_answer(web, 7)
    numbers, number = numbering()
    result = await ask(web.kit(read_pages=read_pages), model(number=number, max_chars=room))
    assert len(result.sources) < 5
    assert list(numbers)[1:] == [source.url for source in result.sources]
    assert "\n[2] Field notes\n" in result.text


async def test_a_lone_hit_and_its_page_have_the_same_number(web):
    url, kit, (_, number) = web.add(ANSWER), web.kit(read_pages=0), numbering()
    caller = model(number=number, known=[url])
    assert f"\n[2] Field notes\n{url} " in (await ask(kit, caller)).text
    read = await kit.run("web_extract_plus", {"urls": [url], "provider": "local"}, caller)
    assert read.text.startswith(f"[2] {url}\n")
