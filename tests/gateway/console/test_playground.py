import asyncio

from playwright.async_api import expect

from tests.gateway.console.browser import ask, send, sign_in
from tests.support.gateway import eventually
from tests.support.model import DROP, calls, chunk, says, search, streams
from tests.support.web import OSLO


async def test_the_timeline_shows_the_loop_while_it_runs(gateway, model, web, page):
    model.script(calls(search()), says(f"It [snows]({OSLO})."))
    web.gate.clear()
    await sign_in(page, gateway)
    turn = await send(page, "Weather?")
    await expect(turn.locator(".step.running")).to_contain_text("oslo weather")
    await expect(turn.get_by_role("status")).to_have_text("running")

    web.gate.set()
    await expect(turn.get_by_role("status")).to_have_text("done")
    await expect(turn.locator(".step")).to_contain_text(["Round 1", "searxng ok", "Round 2"])
    await expect(turn.locator(".facts")).to_contain_text("Tokens in20Tokens out10")
    await expect(turn.get_by_role("link", name="snows")).to_have_attribute("href", OSLO)
    await expect(turn.locator(".sources li")).to_have_text(
        ["Oslo weatherweather.examplecited", "Bergen guidetravel.example"]
    )


async def test_a_chat_keeps_its_history_until_the_team_changes(start, model, page):
    gateway = await start(teams={"bare": {"keys": ["sk-test-team-key-0002"], "tools": {"profile": "none"}}})
    model.script(calls(search()), says("Snow."), calls(search()), says("Still snow."), says("Hello."))
    await sign_in(page, gateway)
    await ask(page, "Weather?")
    await page.get_by_role("link", name="Usage").click()
    await page.get_by_role("link", name="Playground").first.click()
    await expect(await ask(page, "And now?")).to_contain_text("cache hit")
    said = [message["content"] for message in model.requests[2]["messages"]]
    assert "Snow." in said and said[-1] == "And now?"

    await page.get_by_label("Team", exact=True).select_option("bare")
    await expect(page.get_by_text("No web tools with this team")).to_be_visible()
    await ask(page, "Hi")
    assert model.requests[-1]["messages"] == [{"role": "user", "content": "Hi"}]
    assert model.tool_names(-1) == []


async def test_a_stopped_failed_or_refused_turn_says_so(start, model, page):
    gateway = await start(teams={"support": {"limits": {"requests_per_minute": 2}}})
    model.script(streams(chunk(content="Once"), asyncio.Event()), streams(chunk(content="Twice"), DROP))
    await sign_in(page, gateway)
    turn = await send(page, "First")
    await expect(turn.locator(".answer")).to_have_text("Once")
    await page.keyboard.press("Escape")
    await expect(turn.get_by_role("status")).to_have_text("stopped")
    await eventually(model.cancelled.is_set)

    turn = await ask(page, "Second", ending="failed")
    await expect(turn.locator(".answer")).to_have_text("Twice")
    assert model.requests[1]["messages"][-1]["content"] == "Second" and "First" not in str(model.requests[1])
    turn = await ask(page, "Third", ending="failed")
    await expect(turn.get_by_role("alert")).to_contain_text("limit of 2 requests a minute")


async def test_the_window_follows_a_long_answer(gateway, model, page):
    model.script(says("A line.\n\n" * 80 + "The end."))
    await sign_in(page, gateway)
    await ask(page, "Go on")
    await expect(page.get_by_text("The end.")).to_be_in_viewport()


async def test_a_name_that_a_pattern_passes_through_can_be_typed(start, model, page):
    gateway = await start(models={"local": None, "*": {"base_url": f"{model.url}/v1"}})
    model.script(says("Hello."))
    await sign_in(page, gateway)
    await expect(page.get_by_label("Model")).to_have_value("alpha")
    await page.get_by_label("Model").fill("unlisted")
    await ask(page, "Hi")
    assert model.requests[0]["model"] == "unlisted"


RENDERED = {
    "# Title\ntext": "<h3>Title</h3><p>text</p>",
    "**a** *b* ***c*** `**d**`": (
        "<p><strong>a</strong> <em>b</em> <strong><em>c</em></strong> <code>**d**</code></p>"
    ),
    "snake_case_name, 2 * 3 * 4, \\*x\\*, [half](ht": "<p>snake_case_name, 2 * 3 * 4, *x*, [half](ht</p>",
    "3. a\n   - b\n\n4. c\n\nd": (
        '<ol start="3"><li><p>a</p><ul><li><p>b</p></li></ul></li><li><p>c</p></li></ol><p>d</p>'
    ),
    "```html\n<b>\n\n# x": '<pre tabindex="0">&lt;b&gt;\n\n# x</pre>',
    "> a\n\n---": "<blockquote><p>a</p></blockquote><hr>",
    "| a |\n|---|\n| 1 |": (
        '<div class="table" tabindex="0"><table><thead><tr><th>a</th></tr></thead>'
        "<tbody><tr><td>1</td></tr></tbody></table></div>"
    ),
}
LINKED = {
    "[a [1]](https://a.example/x_(y))": ["https://a.example/x_(y)"],
    '[a](https://a.example/ "Title")': ["https://a.example/"],
    "See https://a.example/x_(y). Or (https://b.example/z).": [
        "https://a.example/x_(y)",
        "https://b.example/z",
    ],
    "[https://shown.example](https://real.example/)": ["https://real.example/"],
    "[a](JavaScript:void(0)) [b](data:text/html,x) [c](//a.example) [d](/console) [e](http://)": [],
    "> " * 5000 + "[" * 50_000 + " *a" * 20_000 + "[a](" * 20_000: [],
}
RENDER = """async (text) => {
    const { markdown } = await import("/console/static/js/markdown.js");
    const box = document.createElement("div");
    box.append(...markdown(text));
    return { html: box.innerHTML, links: [...box.querySelectorAll("a")].map((link) => link.href) };
}"""


async def test_markdown_is_rendered_and_only_web_addresses_are_links(gateway, page):
    await page.goto(f"{gateway.url}/console")
    for text, html in RENDERED.items():
        assert (await page.evaluate(RENDER, text))["html"] == html
    for text, links in LINKED.items():
        assert (await page.evaluate(RENDER, text))["links"] == links
