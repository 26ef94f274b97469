"""How the built-in reader treats sites: its name, their pauses, their robots.txt and their cookies."""

import asyncio
import gzip
import time
from email.utils import formatdate
from importlib.metadata import version
from types import SimpleNamespace

import brotli
import pytest
from aiohttp import web

from tests.toolkit.extract.site import PUBLIC, zstd
from toolkit.caller import Caller

OTHER = Caller("other")
NAME = f"Seekgate/{version('seekgate')}"


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(ahead=0)
    clock.time = lambda: time.time() + clock.ahead
    monkeypatch.setattr("toolkit.extract.hosts.time", clock)
    return clock


@pytest.fixture
def obedient(make_tools):
    return make_tools(robots="all")


@pytest.mark.parametrize(
    ("settings", "sent"),
    [
        ({}, f"Mozilla/5.0 (compatible; {NAME})"),
        ({"contact": "ops@acme.example"}, f"Mozilla/5.0 (compatible; {NAME}; +ops@acme.example)"),
        ({"user_agent": "AcmeBot/2"}, "AcmeBot/2"),
    ],
)
async def test_the_reader_says_who_it_is(make_tools, site, settings, sent):
    await make_tools(**settings).extract("http://site.example/")
    assert site.requests[0].headers["User-Agent"] == sent


@pytest.mark.parametrize(
    ("status", "header", "seconds"),
    [(429, "600", 600), (503, "60", 60), (429, "in five minutes", 300), (429, "31536000", 900)],
)
async def test_a_pause_that_the_site_names_holds_for_all(make_tools, site, clock, status, header, seconds):
    header = formatdate(time.time() + 300, usegmt=True) if header == "in five minutes" else header
    await make_tools().extract(site.serve("/busy", "", status=status, headers={"Retry-After": header}))
    tools, url = make_tools(), site.serve("/a", "hello")  # as after a reload

    clock.ahead = seconds - 30
    assert (await tools.extract(url, OTHER)).failures[0].code == "rate_limited"
    assert site.paths == ["/busy"]
    assert (await tools.extract("http://elsewhere.example/a")).status == "ok"
    clock.ahead = seconds
    assert (await tools.extract(url)).status == "ok"


@pytest.mark.parametrize("headers", [{}, {"Retry-After": "soon"}, {"Retry-After": "nan"}])
async def test_a_429_that_names_no_time_pauses_only_the_team_that_got_it(tools, site, headers):
    await tools.extract(site.serve("/busy", "", status=429, headers=headers))
    url = site.serve("/a", "hello")
    assert "not asked again" in (await tools.extract(url)).text
    assert (await tools.extract(url, OTHER)).status == "ok"


async def test_a_site_cannot_pause_another_by_redirecting_to_it(tools, site):
    url = site.serve("/a", "hello")
    site.serve("/go", "", status=302, headers={"Location": url, "Retry-After": "600"})
    assert (await tools.extract("http://elsewhere.example/go")).status == "ok"


async def test_a_short_pause_is_waited_out(tools, site, clock):
    async def tell_the_time(_):
        return web.Response(text=str(clock.time()))

    site.pages["/time"], began = tell_the_time, clock.time()
    await tools.extract(site.serve("/busy", "", status=429, headers={"Retry-After": "60"}))
    clock.ahead = 59.7
    assert float((await tools.page("http://site.example/time"))["content"]) > began + 59.95


async def test_pages_that_were_waiting_for_the_site_are_not_sent_into_its_pause(tools, site):
    url = site.serve("/busy", "", status=429, headers={"Retry-After": "600"})
    await tools.extract([f"{url}?{n}" for n in range(10)])
    assert len(site.requests) == 4


async def test_waiting_for_the_site_does_not_use_up_the_time_to_download(make_tools, site):
    async def slow(_):
        await asyncio.sleep(0.06)
        return web.Response(status=410)

    site.pages["/slow"] = slow
    tools = make_tools(max_downloads_per_host=1, fetch_seconds=0.2)
    result = await tools.extract([f"http://site.example/slow?{n}" for n in range(5)])
    assert result.text.count("HTTP 410") == 5


@pytest.mark.parametrize(
    ("rules", "is_read"),
    [
        ("User-agent: *\nDisallow: /docs", False),
        ("\ufeffUser-agent: *\r\nDisallow: /*?page=", False),
        ("User-agent: *\nDisallow: /\nAllow: /docs/", True),
        ("User-agent: *\nAllow: /\n\nUser-agent: seekgate\nDisallow: /", False),
        ("User-agent: *\nDisallow: /\n\nUser-agent: Seekgate\nDisallow:", True),
        ("User-agent: Mozilla\nDisallow: /", True),
        ("User-agent: Seekgate/0.1.0\rDisallow: /", False),
        ("User-agent: Seek\nAllow: /\n\nUser-agent: *\nDisallow: /", False),
        ("<html><body>Not found</body></html>", True),
        ("User-agent: *\n" + "Disallow: /elsewhere\n" * 1000 + "Disallow: /docs\n" + "#\n" * 400_000, False),
    ],
    ids=range(10),
)
async def test_robots_txt_decides(obedient, site, rules, is_read):
    site.serve("/robots.txt", rules)
    result = await obedient.extract(site.serve("/docs/a", "", status=410) + "?page=2")
    assert result.status == ("failed" if is_read else "refused")
    assert ("/docs/a" in site.paths) == is_read


async def test_by_default_a_page_that_is_asked_for_is_read_without_robots_txt(tools, site):
    await tools.extract("http://site.example/a")
    assert site.paths == ["/a"]


@pytest.mark.parametrize(("status", "is_read"), [(404, True), (403, True), (500, False), (429, False)])
async def test_a_missing_robots_txt_allows_all_and_a_failing_one_nothing(obedient, site, status, is_read):
    site.serve("/robots.txt", "User-agent: *\nDisallow: /", status=status)
    await obedient.extract("http://site.example/a")
    assert site.paths == ["/robots.txt", "/a"][: 1 + is_read]


async def test_robots_txt_is_fetched_once_for_a_site_and_on_the_pages_connection(obedient, site):
    await obedient.extract([f"http://site.example/{n}" for n in range(3)])
    await obedient.extract("http://site.example/later")
    assert site.paths.count("/robots.txt") == 1
    assert len(site.connections) == 4


async def test_the_site_that_a_page_redirects_to_has_its_say_too(obedient, site):
    async def rules(request):
        return web.Response(text="User-agent: *\nDisallow: /" if request.host == "strict.example" else "")

    site.pages["/robots.txt"] = rules
    assert "robots.txt" in (await obedient.extract(site.redirect("/go", "http://strict.example/a"))).text
    assert "/a" not in site.paths


async def test_a_robots_txt_that_redirects_is_followed(obedient, site):
    site.redirect("/robots.txt", site.serve("/rules", "User-agent: *\nDisallow: /"))
    assert (await obedient.extract("http://site.example/a")).status == "refused"


async def test_a_robots_txt_cannot_lead_past_the_guard(obedient, site):
    site.redirect("/robots.txt", "http://10.0.0.7/robots.txt")
    await obedient.extract("http://site.example/a")
    assert set(site.connections) == {(PUBLIC, 80)}


async def test_a_provider_is_not_asked_for_what_robots_txt_excludes(make_tools, site, vendors):
    site.serve("/robots.txt", "User-agent: *\nDisallow: /")
    result = await make_tools(["tavily"], robots="all").extract("http://site.example/a")
    assert result.status == "refused"
    assert not result.attempts


@pytest.mark.parametrize(
    ("encoding", "compress"), [("gzip", gzip.compress), ("br", brotli.compress), ("zstd", zstd.compress)]
)
async def test_a_compressed_page_is_read(tools, site, encoding, compress):
    url = site.serve("/a", compress(b"tide " * 200_000), headers={"Content-Encoding": encoding})
    assert (await tools.page(url))["total_chars"] == 1_000_000
    assert encoding in site.requests[0].headers["Accept-Encoding"]


@pytest.mark.parametrize("proxy", [None, "http://proxy.example:3128"])
async def test_a_cookie_lasts_for_one_read(tools, site, proxy):
    async def paper(request):
        if request.headers.get("Cookie") == "pass=a/b==":
            return web.Response(text="the paper")
        return web.Response(status=302, headers={"Location": "/authorize"})

    site.pages["/paper"], site.proxy = paper, proxy
    cookie = "pass=a/b==; Domain=site.example; Path=/; HttpOnly"
    site.serve("/authorize", "", status=302, headers={"Location": "/paper", "Set-Cookie": cookie})
    for _ in range(2):
        page = await tools.page("http://site.example/paper", no_cache=True)
        assert page["content"] == "the paper"
        assert "final_url" not in page
    assert site.paths == ["/paper", "/authorize", "/paper"] * 2


@pytest.mark.parametrize("cookie", ["id=1", "id=1; Domain=elsewhere.example"])
async def test_a_cookie_does_not_reach_another_site(tools, site, cookie):
    headers = {"Location": "http://elsewhere.example/end", "Set-Cookie": cookie}
    await tools.extract(site.serve("/go", "", status=302, headers=headers))
    assert "Cookie" not in site.requests[1].headers


@pytest.mark.parametrize(
    "cookie", ["=", "a b=é", 'id="\\015\\012X: y"', "id=1; Max-Age=x; Expires=0", "id=é"]
)
async def test_an_odd_cookie_does_not_fail_the_read(tools, site, cookie):
    headers = {"Location": site.serve("/end", "", status=410), "Set-Cookie": cookie}
    assert "HTTP 410" in (await tools.extract(site.serve("/go", "", status=302, headers=headers))).text
    assert "X" not in site.requests[1].headers
