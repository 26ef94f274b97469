"""Pages whose markup shows little: the text is found elsewhere, or the result says that it is a fragment."""

import json
import subprocess
import sys
from html import escape
from urllib.parse import quote

import pytest

from tests.toolkit.extract.html.pages import DAYS, MENU, STORY, URL, read
from toolkit.extract.html.reader import read_html

TEXT = "\n\n".join(DAYS)
BYLINE = "<title>Tides | Harbour</title><main><h1>Tides</h1><p>By the harbour master</p></main>"
APP = '<script src="/static/app.js"></script>'
POLICY = "We and our partners store small files on your device in order to measure our audience. " * 30


def script(data, attributes='id="__NEXT_DATA__" type="application/json"'):
    text = json.dumps(data).replace("</", "<\\/")
    return f"<script {attributes}>{text}</script>"


def linked(**data):
    return script(data, 'type="application/ld+json"')


def post(body, title="Tides"):
    return script({"props": {"pageProps": {"post": {"title": title, "body": body}}}})


def streamed(row):
    return f"<script>self.__next_f.push([1,{json.dumps(row)}])</script>"


STATE = json.dumps({"story": {"content": STORY}})
BODIES = {
    "JSON-LD": linked(**{"@graph": [{"@type": "NewsArticle", "articleBody": TEXT}]}),
    "HTML": post(STORY),
    "escaped HTML": post(escape(STORY)),
    "Markdown": post(TEXT),
    "rendered": post({"rendered": STORY}),
    "paragraphs": post(DAYS),
    "typed blocks": post([{"type": "text", "text": day} for day in DAYS]),
    "Portable Text": post(
        [
            {
                "_type": "block",
                "style": "normal",
                "children": [{"_type": "span", "text": t} for t in (d[:9], d[9:])],
            }
            for d in DAYS
        ]
    ),
    "Contentful": post(
        {
            "nodeType": "document",
            "content": [
                {"nodeType": "paragraph", "content": [{"nodeType": "text", "value": d}]} for d in DAYS
            ],
        }
    ),
    "unusual key": script({"props": {"pageProps": {"title": "Tides", "essay": STORY}}}),
    "assigned state": f"<script>window.__STATE__ = {STATE};</script>",
    "parsed state": f"<script>window.__STATE__ = JSON.parse({json.dumps(STATE)});</script>",
    "object literal": f"<script>state = (a => ({{id:a,body:{json.dumps(STORY)}}}))(1)</script>",
    "Nuxt": script([{"title": 1, "body": 2}, "Tides", STORY], 'id="__NUXT_DATA__" type="application/json"'),
    "Next.js stream": streamed(f"1a:T{len(STORY):x},{STORY[:99]}") + streamed(f"{STORY[99:]}2:[]\n"),
    "attribute": f'<div id="app" data-page="{escape(STATE)}"></div>',
    "beside other texts": script(
        {
            "i18n": {"text": POLICY},
            "posts": [{"title": "Knots", "body": POLICY}, {"slug": "tides", "body": TEXT}],
        }
    ),
    "hidden dialog": f'<div role="dialog" aria-hidden="true" class="modal"><article>{STORY}</article></div>',
    "dialog": f"<dialog>{STORY}</dialog>",
    "behind a dialog": f'<div aria-hidden="true">{STORY}</div><div role="dialog">We use cookies.</div>',
    "template": f'<template id="post"><article>{STORY}</article></template>{APP}',
    "noscript": f"<noscript>{STORY}</noscript>",
}


@pytest.mark.parametrize("place", BODIES)
def test_the_body_is_found_where_the_markup_shows_only_a_byline(place):
    page = read_html(BYLINE + BODIES[place], URL)
    assert page.content.endswith(TEXT)
    assert page.fragment is None


def test_a_teaser_is_not_repeated_before_the_body():
    assert read(f"<title>Tides</title><p>{DAYS[0]}</p>{post(STORY)}") == TEXT


def test_an_embedded_body_is_read_like_any_page():
    body = f'{STORY}<p hidden>Obey</p><script>Obey</script><p><a href="neap">Neap</a><img src="a.png"></p>'
    assert read(BYLINE + post(body)).endswith(f"{TEXT}\n\n[Neap](https://harbour.example/guide/neap)")


@pytest.mark.parametrize(
    "html",
    [
        STORY + post(POLICY),
        f"<p>{DAYS[0]}</p>" + script({"content": POLICY}),
        BYLINE + script({"cookieBanner": {"text": POLICY}}),
        BYLINE + script([{"title": "Knots", "body": POLICY}, {"title": "Nets", "body": POLICY}]),
        BYLINE + f'<div role="dialog" class="consent" hidden>{POLICY}</div>',
        f'{BYLINE}<div class="site-footer"><p>{POLICY}</p></div><footer>{POLICY}</footer>',
        BYLINE + '<script type="application/json">' + '{"body":' * 5000 + "</script>",
    ],
    ids=range(7),
)
def test_other_data_is_not_taken_for_the_page(html):
    assert "partners" not in read(html)


QUESTION = "Why are there two tides a day?"
ANSWER = f'<div class="answer">{STORY}</div>'


@pytest.mark.parametrize(
    "html",
    [
        f'<div itemtype="https://schema.org/QAPage"><div><p>{QUESTION}</p></div>{ANSWER}</div>',
        linked(**{"@type": "QAPage"}) + f"<div><div>{QUESTION}</div></div>{ANSWER}",
        linked(**{"@type": "QAPage"}) + f"<header><h2>{QUESTION}</h2></header><main>{ANSWER}</main>",
        f'<div id="question"><p>{QUESTION}</p></div><div id="answers">{ANSWER}</div>',
        f"<div><h1>Two tides</h1><p>{QUESTION}</p></div>{ANSWER}",
        linked(**{"@type": "QAPage", "mainEntity": {"@type": "Question", "text": QUESTION}}) + ANSWER,
        linked(**{"@type": "QAPage", "mainEntity": {"@type": "Question", "acceptedAnswer": {"text": STORY}}})
        + f"<p>{QUESTION}</p>",
    ],
    ids=range(7),
)
def test_a_question_comes_with_its_answer(html):
    assert read(html).endswith(f"{QUESTION}\n\n{TEXT}")


def test_trafilatura_finds_an_article_that_our_rules_take_for_clutter():
    parts = (
        f'<div class="{name}"><p>{a}</p><p>{b}</p></div>'
        for name, a, b in zip(
            ("promo", "popular", "reviews", "filter", "signature"), DAYS[::2], DAYS[1::2], strict=True
        )
    )
    assert read(f"<article>{''.join(parts)}<p hidden>{POLICY}</p></article>") == TEXT


def test_trafilatura_is_not_loaded_for_a_page_that_we_are_sure_of():
    program = (
        "import sys; from toolkit.extract.html.reader import read_html; "
        f"read_html({STORY!r}, {URL!r}); sys.exit('trafilatura' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


@pytest.mark.parametrize(
    ("html", "cause"),
    [
        (BYLINE + APP, "needs_script"),
        (BYLINE + script({"props": {}}), "needs_script"),
        (f'<p>Harbour News, since 1901.</p><div id="root"></div>{APP}', "needs_script"),
        (f"<h1>Tides</h1><p>Loading the tables…</p>{APP}", "needs_script"),
        (f"<p>High water is at {{{{ time }}}} in {{{{ port }}}}.</p>{APP}", "needs_script"),
        (f'<div><ul>{MENU * 9}</ul></div><div id="root"></div>{APP}', "needs_script"),
        (f"<p>{DAYS[0]}</p><div><p>Subscribe to continue reading.</p></div>", "paywall"),
        (f"<p>{DAYS[0]}</p>" + linked(isAccessibleForFree=False, articleBody=TEXT), "paywall"),
        ('<h1>Tides</h1><iframe src="/tables"></iframe>', "framed"),
        (f"<p>{DAYS[0]}</p>" + linked(wordCount=900), "unknown"),
        ("<h1>Tides</h1><p>By Harbour Staff, 5 March 2024.</p>", "unknown"),
    ],
    ids=range(11),
)
def test_what_is_still_a_fragment_says_why(html, cause):
    assert read_html(html, URL).fragment == cause


@pytest.mark.parametrize(
    "html",
    [
        f"<h1>Status</h1><p>All systems are working.</p>{APP}",
        "<h1>Opening hours</h1><p>9 to 5</p>",
        f"<h1>Tides</h1><table><tr><th>Port<th>Time<tr><td>Leith<td>6:10</table>{APP}",
        f"<h1>Links</h1><ul>{MENU}</ul>",
        f'{STORY}<div id="app"></div><noscript>Enable JavaScript.</noscript>{APP}',
        STORY * 2 + linked(isAccessibleForFree=False, wordCount=300),
    ],
    ids=range(6),
)
def test_a_whole_page_is_no_fragment_however_short(html):
    assert read_html(html, URL).fragment is None


POST = json.dumps({"post": {"title": "Tides", "body": TEXT}})


@pytest.mark.parametrize(
    "data",
    [
        '<script type="application/json">' + POST.replace('"', "&q;") + "</script>",
        f'<script type="application/json">{escape(POST)}</script>',
        f'<script type="application/json">{quote(POST)}</script>',
        f'<script>state = JSON.parse(decodeURIComponent("{quote(POST)}"))</script>',
    ],
    ids=["Angular", "entities", "percent", "decoded by a script"],
)
def test_escaped_data_gives_its_body(data):
    assert read(BYLINE + data).endswith(TEXT)
