import pytest

from tests.toolkit.extract.site import article, filler
from toolkit.extract.formats.cleaning import clean_prose


async def causes(tools, urls):
    result = await tools.extract(urls)
    assert result.data["results"] == []
    return [error["error"] for error in result.data["errors"]]


async def test_a_web_page_becomes_markdown_with_its_title_and_absolute_links(tools, site):
    linked = 'The full tables are in <a href="/next">the appendix</a>, along with the notes on method.'
    result = await tools.extract(site.serve("/a", article([*filler(5), linked]), "text/html"))

    page = result.data["results"][0]
    assert (page["title"], page["provider"], page["truncated"]) == ("Field notes", "local", False)
    assert "[the appendix](http://site.example/next)" in page["content"]
    assert result.links == ["http://site.example/next"]
    assert [source.url for source in result.sources] == ["http://site.example/a"]


async def test_a_charset_named_only_in_the_markup_is_honoured(tools, site):
    texts = {
        "shift_jis": "東京の天気は晴れです。",
        "gbk": "北京今天天气很好。",
        "windows-1251": "В Москве ясно. ",
    }
    urls = [
        site.serve(f"/{name}", f'<meta charset="{name}">{article([text * 30])}'.encode(name), "text/html")
        for name, text in texts.items()
    ]
    pages = (await tools.extract(urls)).data["results"]
    assert [text in page["content"] for text, page in zip(texts.values(), pages, strict=True)] == [True] * 3


async def test_data_and_plain_text_come_back_untouched(tools, site):
    files = [
        ('name,note\r\n"Zoë","<b>x</b>"\r\n', "text/csv", "utf-8-sig"),
        ("a\tb\n1\t\n", "text/tab-separated-values", "utf-16"),
        ('{ "e\u0301":  [1,2] }', "application/json", "utf-8"),
        ("  indented\n\n\n<html> is a tag\n", "text/plain", "utf-8"),
        ("x,y\n1,2\n", "application/octet-stream", "utf-8"),
    ]
    urls = [site.serve(f"/{n}", text.encode(coding), kind) for n, (text, kind, coding) in enumerate(files)]
    pages = (await tools.extract(urls)).data["results"]
    assert [page["content"] for page in pages] == [text for text, _, _ in files]


async def test_a_large_data_file_is_a_preview_of_whole_rows_and_a_reference(tools, site):
    table = "id,value\n" + "".join(f"{row},{row * row}\n" for row in range(10_000))
    page = await tools.page(site.serve("/big.csv", table), query="9801")

    assert table.startswith(page["content"])
    assert page["content"].endswith("\n")
    assert len(page["content"]) <= 3000
    rest = await tools.page(full_content_ref=page["full_content_ref"], content_start=len(table) - 14)
    assert rest["content"] == "9999,99980001\n"


async def test_other_types_are_unsupported_even_when_served_as_text(tools, site):
    urls = [
        site.serve("/a", b"\x89PNG\r\n\x1a\n", "image/png"),
        site.serve("/b", b"PK\x03\x04words", "application/octet-stream"),
        site.serve("/c", bytes(range(256)), "text/html"),
    ]
    assert [cause.split(":")[0] for cause in await causes(tools, urls)] == [
        "unsupported type (image/png)",
        "unsupported type (application/octet-stream)",
        "unsupported type (binary data)",
    ]


async def test_walls_and_shells_are_named_rather_than_returned_as_content(tools, site):
    check = article(["Verify you are human by completing the action below."], "Just a moment...")
    shell = (
        "<html><title>App</title><body><div id='root'></div>{}<script src='app.js'></script></body></html>"
    )
    pages = [
        ("bot wall", check, 200),
        ("bot wall", check, 403),
        ("needs JavaScript", shell.format(""), 200),
        ("needs JavaScript", shell.format("<noscript>You need to enable JavaScript.</noscript>"), 200),
        ("no readable text", "<html><body></body></html>", 200),
        ("refuses this reader (HTTP 403)", "Forbidden", 403),
    ]
    urls = [site.serve(f"/{n}", body, "text/html", status) for n, (_, body, status) in enumerate(pages)]
    for (expected, _, _), cause in zip(pages, await causes(tools, urls), strict=True):
        assert expected in cause


async def test_an_article_about_bot_walls_is_still_an_article(tools, site):
    text = ["Sites ask you to verify you are human, or to enable JavaScript.", *filler(15)]
    assert (
        "verify you are human" in (await tools.page(site.serve("/a", article(text), "text/html")))["content"]
    )


async def test_a_stub_that_forwards_is_followed_under_the_guard(tools, site):
    stub = '<html><meta http-equiv="refresh" content="0; URL={}"><body>Redirecting...</body></html>'
    site.serve("/new", "moved here")
    urls = [
        site.serve("/old", stub.format("new"), "text/html"),
        site.serve("/trap", stub.format("http://10.0.0.7/"), "text/html"),
    ]
    result = await tools.extract(urls)
    assert result.data["results"][0]["content"] == "moved here"
    assert "private" in result.data["errors"][0]["error"]


@pytest.mark.parametrize(
    ("text", "cleaned"),
    [
        ("a ![A chart](data:image/png;base64,AAAA) b", "a [IMAGE: A chart] b"),
        ('<img src="data:image/png;base64,AAAA" alt="Logo">', "[IMAGE: Logo]"),
        (f"url(data:image/gif;base64,{'A' * 99})", "url([IMAGE: image])"),
        (
            "![kept](https://site.example/a.png) data:image/",
            "![kept](https://site.example/a.png) data:image/",
        ),
        ("cafe\u0301\U000e0041", "café"),
    ],
)
def test_prose_loses_inline_images_and_hidden_characters(text, cleaned):
    assert clean_prose(text) == cleaned


def test_an_endless_run_of_combining_marks_is_cleaned_without_sorting_it_whole():
    marks = "\u0301\u0316" * 1000
    cleaned = clean_prose(f"x{marks} cafe\u0301")
    assert cleaned.endswith(" café")
    assert sorted(cleaned[1:-5]) == sorted(marks) != list(cleaned[1:-5])


async def test_links_are_resolved_against_the_page_that_a_redirect_led_to(tools, site):
    site.serve("/new/home/", article([*filler(5), 'See the <a href="tides">tides</a>.']), "text/html")
    result = await tools.extract(site.redirect("/old", "http://moved.example/new/home/"))
    assert result.links == ["http://moved.example/new/home/tides"]


async def test_a_urls_escapes_are_sent_as_written(tools, site):
    signed = "/a%3Ab~?sig=x%2Fy%7E%3d"
    site.serve("/a:b~", "signed")
    site.serve("/é b", "escaped")
    for url in (f"http://site.example{signed}", site.redirect("/go", signed), "http://site.example/x/../é b"):
        await tools.page(url)
    assert [request.raw_path for request in site.requests] == [signed, "/go", signed, "/%C3%A9%20b"]


async def test_a_hit_can_be_handed_back_whole(tools, site):
    assert (await tools.page([{"title": "A", "url": site.serve("/a", "one")}]))["content"] == "one"


@pytest.mark.parametrize("kind", ["text/plain", "text/html"])
@pytest.mark.parametrize(("declared", "coding"), [("iso-8859-1", "utf-8"), ("utf-8", "cp1252")])
async def test_a_charset_that_the_bytes_belie_is_not_believed(tools, site, kind, declared, coding):
    text = "The café by the quay serves crème brûlée."
    page = await tools.page(site.serve("/a", text.encode(coding), f"{kind}; charset={declared}"))
    assert page["content"] == text


async def test_one_bad_byte_does_not_change_the_charset(tools, site):
    page = await tools.page(site.serve("/a", "crème brûlée ".encode() + b"\xff", "text/plain; charset=utf-8"))
    assert page["content"].startswith("crème brûlée")


async def test_utf_32_is_known_by_its_mark(tools, site):
    assert (await tools.page(site.serve("/a", "café".encode("utf-32"))))["content"] == "café"
