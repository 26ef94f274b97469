"""Real Chromium, whose pages come from `site`. A start takes seconds, so each test tries much at once."""

import asyncio
import json
import os
import socket

import psutil
import pytest
from aiohttp import web
from pydantic import ValidationError

from policies.domains import DomainRules
from tests.gateway.console.browser import CHROMIUM
from tests.support.gateway import eventually
from tests.toolkit.extract.processes import has_ended
from tests.toolkit.extract.site import PUBLIC, filler
from toolkit.caller import Caller
from toolkit.extract.browser import chromium
from toolkit.extract.settings import ExtractSettings
from toolkit.extract.types import ReadOptions
from toolkit.settings import ToolkitSettings

TEXT = " ".join(filler(8))
SHOW = f"""const show = text => root.innerHTML = `<article><p>${{text}}</p><p>{TEXT}</p></article>`;"""
BYLINE = "<h1>Tides</h1><p>By the harbour master</p>"


@pytest.fixture
def make_browser(make_tools):
    if not CHROMIUM:
        (pytest.fail if "CI" in os.environ else pytest.skip)("chromium is not installed")

    def make(browser=None, **settings):
        browser = {"seconds": 80, "sandbox": False} | (browser or {})
        return make_tools(browser=browser, deadline_seconds=100, **settings)

    return make


@pytest.fixture
def app(site):
    def app(script, before=""):
        markup = f'<title>Tides</title>{before}<div id="root"></div><script>{SHOW}{script}</script>'
        return site.serve("/app", markup, "text/html; charset=utf-8")

    return app


@pytest.fixture
def trap():
    """A loopback port of our own, for TCP and UDP, that nothing must reach."""
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.bind(("127.0.0.1", 0))
        yield tcp.getsockname()[1], udp.getsockname()[1]
        tcp.setblocking(False)
        udp.setblocking(False)
        with pytest.raises(BlockingIOError):
            tcp.accept()
        with pytest.raises(BlockingIOError):
            udp.recv(1)


async def test_a_scripted_page_is_rendered_and_shares_nothing_with_the_next(make_browser, site, app):
    async def api(request):
        said = f"{await request.text()} with {request.headers['Cookie']}"
        return web.Response(text=said, headers={"Set-Cookie": "later=1; Max-Age=3600"})

    site.pages["/api"] = api
    site.redirect("/old.js", "http://cdn.example/new.js")
    site.serve("/new.js", "var word = 'Zoë';", "text/javascript; charset=utf-8")
    script = """
        document.cookie = `visit=${localStorage.seen ?? 'first'}`;
        localStorage.seen = 'second';
        if (navigator.onLine) fetch('/api', {method: 'POST', body: word}).then(r => r.text()).then(text => {
            show(text);
            const box = root.firstChild.appendChild(document.createElement('div'));
            box.attachShadow({mode: 'open'}).innerHTML = '<p>High tide is in the shadows.</p>';
        });"""
    url = app(script, '<img src="/photo.png"><script src="/old.js"></script>')
    tools = make_browser()

    page = await tools.page(url)
    assert page["content"] == f"Zoë with visit=first\n\n{TEXT}\n\nHigh tide is in the shadows."
    assert page["rendered"]
    assert "/photo.png" not in site.paths
    assert set(site.lookups) == {"site.example", "cdn.example"}
    assert all("Seekgate/" in request.headers["User-Agent"] for request in site.requests)
    assert (await tools.page(url))["cached"]
    assert (await tools.page(url, no_cache=True))["content"] == page["content"]
    without_cdn = Caller(domains=(DomainRules(deny=["cdn.example"]),))
    assert (await tools.extract(page["full_content_ref"], without_cdn)).status == "failed"


@pytest.mark.parametrize("has_namespace", [True, False])
async def test_no_request_gets_past_the_guard(make_browser, site, app, trap, monkeypatch, has_namespace):
    if not has_namespace:
        monkeypatch.setattr(chromium, "_isolation", tuple)
    elif not chromium._isolation():
        pytest.skip("this system allows no network namespace")
    tcp, udp = trap
    inside = f"http://127.0.0.1:{tcp}"
    site.redirect("/bounce", f"{inside}/redirected")
    site.redirect("/detour", "http://denied.example/secret")
    asks = f"""for (const url of {json.dumps([inside, "/bounce", "/detour", "//denied.example/secret"])})
        fetch(url, {{mode: 'no-cors'}}).catch(() => {{}});
        new WebSocket('ws://127.0.0.1:{tcp}');"""
    site.serve("/worker.js", f"{asks} fetch('/from-worker');", "text/javascript")
    site.serve("/frame", f"<script>{asks} fetch('/from-frame');</script>", "text/html")
    site.serve("/file", "data", "application/zip", headers={"Content-Disposition": "attachment"})
    hints = "".join(
        f'<link rel="{rel}" href="{inside}/">' for rel in ("preconnect", "prefetch", "stylesheet")
    )
    frames = "".join(f'<iframe src="{url}"></iframe>' for url in (inside, "//other.example/frame", "/file"))
    rules = json.dumps({kind: [{"urls": [f"{inside}/{kind}"]}] for kind in ("prefetch", "prerender")})
    script = f"""{asks}
        new Worker('/worker.js');
        new EventSource('{inside}/events');
        navigator.sendBeacon('{inside}/beacon');
        window.open('{inside}/window');
        fetch('/secret', {{method: 'DELETE'}}).catch(() => {{}});
        const turn = {{urls: 'turn:127.0.0.1:{tcp}?transport=tcp', username: 'a', credential: 'b'}};
        const peer = new RTCPeerConnection({{iceServers: [{{urls: 'stun:127.0.0.1:{udp}'}}, turn]}});
        peer.createDataChannel('out');
        peer.setLocalDescription().then(() => setTimeout(show, 1000, 'All were tried.'));"""
    url = app(script, f'{hints}{frames}<script type="speculationrules">{rules}</script>')
    tools = make_browser({"sandbox": has_namespace})

    page = await tools.page(url, Caller(domains=(DomainRules(deny=["denied.example"]),)))
    assert "All were tried." in page["content"]
    assert {"/bounce", "/detour", "/from-worker", "/from-frame"} <= set(site.paths)
    assert "/secret" not in site.paths
    assert set(site.connections) == {(PUBLIC, 80)}
    assert set(site.lookups) == {"site.example", "other.example"}


async def test_a_public_page_cannot_reach_the_intranet_that_its_caller_may_read(make_browser, site, app):
    site.names["wiki.example"] = ["10.0.0.7"]
    url = app("location.assign('http://wiki.' + 'example/')")
    result = await make_browser(allow_private_urls=True).extract(url)
    assert "a public page leads to a private address" in result.text
    assert set(site.connections) == {(PUBLIC, 80)}


async def test_a_page_that_never_yields_is_ended_and_its_fragment_kept(make_browser, app):
    result = await make_browser({"seconds": 3}).extract(app("while (true);", BYLINE))
    assert result.data["results"][0]["fragment"] == "needs_script"
    assert "extract.browser.seconds" in result.data["warnings"][0]


async def test_a_page_that_takes_too_much_memory_is_ended(make_browser, app):
    url = app(
        "const kept = []; while (kept.length < 100) kept.push(new Uint8Array(1e7).fill(1)); while (true);"
    )
    assert "extract.browser.memory_mb" in (await make_browser({"memory_mb": 600}).extract(url)).text


async def test_a_teams_pages_take_turns_and_a_cancelled_read_leaves_no_browser(make_browser, site, app):
    site.hang("/api")
    url = app("fetch('/api')")
    reading = asyncio.create_task(make_browser().extract([f"{url}?{n}" for n in range(3)]))
    await eventually(lambda: "/api" in site.paths, 80)
    drivers = [each for each in psutil.Process().children() if "browser.child" in " ".join(each.cmdline())]
    assert len(drivers) == 1
    started = [*drivers, *drivers[0].children(recursive=True)]
    reading.cancel()
    await asyncio.wait([reading])
    await eventually(lambda: all(has_ended(each.pid) for each in started))


async def test_the_browser_is_only_for_pages_that_were_asked_for_and_need_it(make_tools, site, app, tmp_path):
    tools, url = make_tools(browser={"executable": str(tmp_path / "absent")}), app("", BYLINE)
    assert "warnings" not in (await tools.extract(site.serve("/a", f"<p>{TEXT}</p>", "text/html"))).data
    assert not (await tools.extractor.read([url], Caller(), options=ReadOptions(unasked=True))).warnings

    # The fragment that the unasked read cached does not stand in for the page.
    assert "Chromium was not found" in (await tools.extract(url)).data["warnings"][0]


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr("toolkit.settings.find_spec", lambda name: name != "playwright")
    assert "seekgate[browser]" in ToolkitSettings(extract={"browser": True}).environment_problems({})[0]


def test_a_mistake_in_the_block_is_reported_once():
    with pytest.raises(ValidationError) as raised:
        ExtractSettings(browser={"second": 3})
    assert [error["loc"] for error in raised.value.errors()] == [("browser", "second")]


async def test_each_route_of_an_app_is_a_page_of_its_own(make_browser, app):
    tools, url = make_browser(), app("show(location.hash)", f"<p>{TEXT}</p>")
    await tools.extract(url)
    result = await tools.extract(f"{url}#/neap")
    assert "#/neap" in result.data["results"][0]["content"]
    assert f"{url}#/neap" in result.text.partition("<untrusted>")[0]


async def test_without_a_browser_a_route_is_a_fragment(tools, site):
    url = site.serve("/app", f"<p>{TEXT}</p>", "text/html")
    result = await tools.extract([f"{url}#/neap", f"{url}#neap", f"{url}#/"])
    assert [page.get("fragment") for page in result.data["results"]] == ["needs_script", None, None]
    assert {request.raw_path for request in site.requests} == {"/app"}
