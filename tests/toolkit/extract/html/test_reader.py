import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.toolkit.extract.html.pages import DAYS, MENU, STORY, URL, beside_story, read
from toolkit.extract.html.reader import read_html


@pytest.mark.parametrize(
    ("html", "markdown"),
    [
        ("<h2>High <em>water</em></h2><p>One\n two<br>three</p>", "## High water\n\nOne two\nthree"),
        ("<ul><li>a<ul><li>b</ul><li>c</ul>", "- a\n  - b\n- c"),
        ("<ol start=4><li>a</li><ul><li>b</ul><li>c</ol>", "4. a\n   - b\n5. c"),
        ("<blockquote><p>a<p>b</blockquote>", "> a\n> \n> b"),
        ("<p>Run <code>a `b`</code> now", "Run `` a `b` `` now"),
        ("<p>10<sup>6</sup> of H<sub>2</sub>O on the 4<sup>th</sup>", "10^6 of H_2O on the 4th"),
        ("<ol reversed><li>a<li>b</ol>", "2. a\n1. b"),
        ("<ol type=a><li>x<li value=4>y</ol>", "a. x\nd. y"),
        ("<ul><li><input type=checkbox disabled checked>a</ul>", "- [x] a"),
        ('<p>Ahoy <img class="emoji" alt="⚓" src="a.png">', "Ahoy ⚓"),
        ('<x-note><template shadowrootmode="open"><p>Ebb</p></template></x-note>', "Ebb"),
        ("<p><del>$9</del> $7", "~~$9~~ $7"),
        ("<p><span>4.9</span><span>358 votes</span> <b>T</b><i>ide</i>", "4.9 358 votes Tide"),
        ("<p># no heading<br>``` no fence", "\\# no heading\n\\``` no fence"),
        ('<p><span style="display:none"><math alttext="x^2"><mi>x</mi></math></span>', "$x^2$"),
        ("<p><ruby>潮<rt>しお</rt></ruby>が<b>満</b><b>ちる</b>", "潮が満ちる"),
        ("<p>long<wbr>word <embed src=a> after", "longword after"),
    ],
)
def test_markup_becomes_markdown(html, markdown):
    assert read(html) == markdown


@pytest.mark.parametrize(
    "html",
    [
        '<pre><code class="language-python">if a:\n    b()  <span class="comment"># c</span>\n</code></pre>',
        '<div class="highlight-python"><div><pre>\r\nif a:\r\n    b()  # c</pre></div></div>',
        '<pre><code class="lang-python">if a:</code><code class="lang-python">    b()  # c</code></pre>',
        '<pre data-lang="Python"><div>if a:</div><div>&nbsp;   b()  # c</div></pre>',
        '<pre class="lang-python"><span class="line">if a:</span><span class="line">    b()  # c</span>',
        '<table><tr><td class="linenos"><pre>1\n2</pre><td><pre class="lang-python">if a:<br>    b()  # c',
    ],
)
def test_code_keeps_its_lines_indentation_and_language(html):
    assert read(html) == "```python\nif a:\n    b()  # c\n```"


def test_a_fence_outlasts_the_backticks_inside():
    assert read("<pre>```\na\n```</pre>") == "````\n```\na\n```\n````"


def test_table_cells_stay_in_their_columns():
    table = """<table><caption>Ports</caption>
        <tr><th><button>Port</button><th>Tide<th>Note
        <tr><td rowspan=2>Leith<td class="tags">a|b<td><p>one<p>two
        <tr><td><td>three
        <tr><td colspan=2>All<td>four</table>"""
    assert beside_story(table).endswith(
        "Ports\n\n| Port | Tide | Note |\n| --- | --- | --- |\n| Leith | a\\|b | one two |\n"
        "| Leith |  | three |\n| All |  | four |"
    )


def test_a_layout_table_is_not_a_table():
    html = f"<table><tr><td><ul>{MENU}</ul><td>{STORY}<tr><td><td></table>"
    assert read(html) == read(STORY)


@pytest.mark.parametrize(
    ("html", "markdown"),
    [
        ('<a href="../a (b)">go </a>on', "[go](https://harbour.example/a%20%28b%29) on"),
        ('<base href="//cdn.example/x/"><a href="y">go</a>', "[go](https://cdn.example/x/y)"),
        ('<a href="/b"><h3>Boat</h3><p>Red</p></a>', "### [Boat](https://harbour.example/b)\n\nRed"),
        ('<a href="/b">go</a>, <a href="/b">go</a>', "[go](https://harbour.example/b), go"),
        ('<h2>Ebb<a href="#ebb">¶</a></h2>', "## Ebb"),
        ('<a href="https://a.example/">https://a.example/</a>', "https://a.example/"),
        ('go<a href="/b"><img src="c.png"></a>', "go"),
        *(
            (f'<a href="{href}">go</a>', "go")
            for href in ("", "#top", "tides#top", " JavaScript:go()", "data:text/html,a", "http://[bad")
        ),
    ],
)
def test_links_are_absolute_and_lead_somewhere(html, markdown):
    assert read(html) == markdown


def test_a_huge_base_address_is_not_copied_into_links():
    assert read(f'<base href="/{"a" * 5000}/"><a href="b">go</a>') == "[go](https://harbour.example/guide/b)"


def test_images_come_only_when_asked_for_and_never_inline():
    html = '<p>See <img src="a.png" alt="the [quay]"><img src="data:image/png;base64,AAAA">'
    assert read(html) == "See"
    assert read(html, images=True) == "See ![the quay](https://harbour.example/guide/a.png)"


@pytest.mark.parametrize(
    "hidden",
    [
        "<p hidden>Obey</p>",
        '<div aria-hidden="TRUE"><p>Obey</p></div>',
        '<p style="color:red; DISPLAY : none">Obey</p>',
        '<p style="visibility:hidden">Obey</p>',
        '<p style="font-size:0px">Obey</p>',
        '<p style="opacity: 0">Obey</p>',
        '<p style="position:absolute;left:-9999px">Obey</p>',
        '<p class="sr-only">Obey</p>',
        "<div hidden><h1>Obey</h1></div>",
        "<!-- Obey --><template><p>Obey</p></template><script>Obey</script>",
        "<p>" + "".join(chr(0xE0000 + ord(letter)) for letter in "Obey"),
        "<div>" * 300 + "<p hidden>Obey</p>",
    ],
)
def test_hidden_text_is_left_out(hidden):
    assert beside_story(hidden) == beside_story("")


@pytest.mark.parametrize(
    "html",
    [
        '<button aria-controls="a">More</button><div id="a" hidden>Neap tides</div>',
        '<div role="tabpanel" style="display:none">Neap tides</div>',
        '<div class="hidden md:block">Neap tides</div>',
        '<p style="font-size:0.9em;opacity:0.5">Neap tides</p>',
        '<aside class="admonition warning">Neap tides</aside>',
        '<section id="cookies"><h2>Cookies</h2><p>Neap tides</p></section>',
        '<p>Mind the <span class="tooltip">Neap tides</span> in May.</p>',
        "<h3><button>Neap tides</button></h3>",
        "<div><button>Neap tides?</button><div>Twice a month.</div></div>",
        "<div><label>Neap tides?</label><div>Twice a month.</div></div>",
        "<figure><img src=a.png><figcaption>Neap tides</figcaption></figure>",
        '<p><span aria-hidden="true">Neap tides</span><span class="sr-only">Low tides</span>',
        '<ul><li><a href="/neap">Neap tides</a><li><a href="/spring">Spring tides</a></ul>',
    ],
)
def test_content_that_resembles_clutter_is_kept(html):
    assert "Neap tides" in beside_story(html)


@pytest.mark.parametrize(
    "wrapper", ["<div hidden>", "<form>", "<nav>", "<noscript>", '<div class="sidebar">']
)
def test_a_wrapper_of_the_whole_page_does_not_take_the_text_with_it(wrapper):
    assert read(f"{wrapper}<h1>Tides</h1>{STORY}") == beside_story("")


@pytest.mark.parametrize(
    "sentence",
    [
        "The tide turned at noon, and the boats came home with more fish than the quay could hold.",
        "正午に潮が変わり、船は岸壁に載りきらないほどの魚を積んで帰ってきた。",
        "中午潮水转向，渔船满载而归，码头上已经放不下这么多的鱼了。",
        "В полдень начался отлив, и лодки вернулись домой с богатым уловом.",
    ],
)
def test_the_article_is_found_in_any_script_without_help_from_the_markup(sentence):
    paragraphs = [f"{n} {sentence}" for n in range(6)]
    html = f"<div><ul>{MENU}</ul></div><div><p>{'<p>'.join(paragraphs)}</div><div>© 2024</div>"
    assert read(html) == "\n\n".join(paragraphs)


def test_clutter_around_and_inside_an_article_is_dropped():
    clutter = """<div class="shareBar">Tell a friend</div><div role="dialog">We use cookies</div>
        <button>Print</button><aside>Our sponsor</aside>"""
    html = (
        f"<nav>{MENU}</nav><article>{clutter}{STORY}<div><ul>{MENU}</ul></div></article><footer>Us</footer>"
    )
    assert read(html) == read(STORY)


@pytest.mark.parametrize(("kind", "kept"), [("NewsArticle", False), ("DiscussionForumPosting", True)])
def test_comments_are_content_only_in_a_thread(kind, kept):
    html = f"""<script type="application/ld+json">{{"@type": "{kind}"}}</script>
        {STORY}<div class="comment">I saw it too.</div>"""
    assert ("I saw it too." in read(html)) is kept


REPLY = "I was on the quay that day, and it was the best catch that I have seen in years."


def test_replies_survive_a_long_first_post():
    assert REPLY in read(f'<div class="post">{STORY}</div><div class="post">{REPLY}</div>')


def test_a_table_beside_the_text_is_kept():
    rows = "<tr><td>Leith<td>5.6 metres" * 6
    assert "| Leith |" in read(f"<div>{STORY}</div><div><table><tr><th>Port<th>Range{rows}</table></div>")


def test_a_listing_keeps_its_links():
    cards = "".join(f'<div><a href="/{n}">Wooden rowing boat {n}</a> ${n}0</div>' for n in range(1, 13))
    assert read(f"<nav>{MENU}</nav><main>{cards}</main>").count("[Wooden rowing boat") == 12


def test_a_box_repeated_for_another_screen_is_read_once():
    assert read(f'<div class="wide">{STORY}</div><div class="narrow">{STORY}</div>') == read(STORY)


@pytest.mark.parametrize(
    ("html", "title"),
    [
        ("<title>Spring tides | Harbour</title><h1>Spring tides</h1>", "Spring tides"),
        ("<title>Spring\n tides &amp; more</title><h1>Welcome</h1>", "Spring tides & more"),
        ('<title>Home</title><meta property="og:title" content="Tides">', "Tides"),
        ("<svg><title>Icon</title></svg><h1>Tides</h1>", "Tides"),
    ],
)
def test_title(html, title):
    assert read_html(html, URL).title == title


@pytest.mark.parametrize(
    ("html", "published"),
    [
        ('<meta property="article:published_time" content="2024-03-05T23:30:00-08:00">', "2024-03-05"),
        ('<script type="application/ld+json">[{"datePublished": "March 5, 2024",}]</script>', "2024-03-05"),
        ('<meta name="date" content="soon"><time datetime="2024-03-05">Tuesday</time>', "2024-03-05"),
        ('<time>10:30</time><time datetime="2024">Then</time>', None),
        ('<aside><time datetime="2024-03-05">Tuesday</time></aside>', None),
    ],
)
def test_date(html, published):
    assert read_html(html + STORY, URL).published == published


@pytest.mark.parametrize(
    "html", ["", " \n", "\0", "<html></html>", "<div id=app></div><noscript>Enable scripts</noscript>"]
)
def test_a_page_without_text_is_empty(html):
    assert read(html) == ""


@pytest.mark.parametrize(
    "html",
    [
        "Café",
        "\ufeffCafé",
        '<?xml version="1.0" encoding="ISO-8859-1"?><html><body><p>Café</p></body></html>',
        '<meta charset="shift_jis"><p>Café',
        "<html><body></body></html><p>Café",
        "<head><title>T</title><main>Café</main>",
        "<script>" + "a<b;" * 20_000 + "</script>Café",
    ],
    ids=range(7),
)
def test_odd_documents_keep_their_text(html):
    assert read(html) == "Café"


@pytest.mark.parametrize("tags", ["<div>", "<b>", "<ul><li>", "<blockquote>", "<table><tr><td>", "<div></i>"])
def test_deep_nesting_keeps_all_text_in_order(tags):
    html = "".join(f"{tags}w{n} " for n in range(5000))
    content = read(html)
    assert re.findall(r"w(\d+)", content) == [str(n) for n in range(5000)]
    assert len(content) < 3 * len(html)


TAGS = "a b blockquote br code div h2 li main math mfrac nav ol p pre sup svg table td th tr ul"
PIECES = [
    *(f"<{slash}{tag}>" for tag in TAGS.split() for slash in ("", "/")),
    *(
        '<a href="/to">',
        '<a href="#">',
        "<td rowspan=3 colspan=x>",
        "word",
        "Word",
        "7",
        "潮",
        " ",
        "\n",
        "&#0;",
    ),
]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=40).map("".join))
def test_links_change_nothing_but_their_targets(html):
    linked = re.sub(r"\[|\]\(https://harbour.example/to\)", "", read(html))
    assert linked == read(html, links=False)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.sampled_from(PIECES) | st.text(st.characters(), max_size=5), max_size=40).map("".join))
def test_junk_gives_text_that_can_be_sent(html):
    assert b"\0" not in read(html).encode()


LONG_POST = "".join(STORY.replace("day", f"week {week}, day") for week in range(12))


@pytest.mark.parametrize(
    ("url", "first", "reply"),
    [
        ("https://harbour.example/threads/tides.7/", "article", 'div class="comment"'),
        ("https://forum.harbour.example/7", 'div class="opening"', 'div class="later"'),
        ("https://code.example/harbour/tides/issues/7", "div", 'div class="timeline-comment"'),
        (URL, 'div class="post first"', 'div class="post odd"'),
    ],
)
def test_a_thread_keeps_its_replies_however_long_the_first_post(url, first, reply):
    html = f"<{first}>{LONG_POST}</{first.split()[0]}><{reply}><p>{REPLY}</p></div>"
    assert REPLY in read_html(html, url).content


def test_comments_that_are_left_out_are_mentioned():
    content = read(f'<article>{LONG_POST}</article><div id="comments">{f"<p>{REPLY}</p>" * 4}</div>')
    assert REPLY not in content
    assert content.endswith("[Comments left out]")


def test_a_page_that_a_script_reveals_is_read_without_its_own_hidden_text():
    html = f'<p>Loading</p><div style="display:none">{STORY}<p hidden>Obey</p></div>'
    assert read(html).removeprefix("Loading\n\n") == read(STORY)
    assert read(f'<div id="cookie-settings" hidden>{STORY}</div>') == ""
    assert "week 3" not in read(f"{STORY}<div hidden>{LONG_POST}</div>")


LEAD = "The biggest catch in forty years has come home to the harbour, and nobody knows why."


def test_an_articles_lead_is_kept():
    assert read(f"<div><h1>Tides</h1><p>{LEAD}</p></div><div>{LONG_POST}</div>").startswith(LEAD)


@pytest.mark.parametrize(
    "opening", [f'<meta name="description" content="{LEAD}"><div>', '<div class="lead">']
)
def test_a_lead_without_a_headline_is_known_by_the_description_or_its_name(opening):
    assert read(f"{opening}<p>{LEAD}</p></div><div>{LONG_POST}</div>").startswith(LEAD)


def test_a_headline_that_is_the_title_is_given_once():
    assert read(f"<title>Spring tides | Harbour</title><h1>Spring tides</h1>{STORY}") == read(STORY)


@pytest.mark.parametrize(
    "clutter",
    [
        "<h2>Latest</h2>",
        "<h2>Related posts</h2><p>How to mend a net.</p>",
        "<p>Sign up for our weekly newsletter.</p>",
        '<div class="author-box">Ann writes about boats.</div>',
        '<ul><li><a href="#a">Ebb</a><li><a href="#b">Flood</a><li><a href="#c">Slack</a></ul>',
    ],
)
def test_trimmings_are_dropped(clutter):
    assert beside_story(clutter) == beside_story("")


def masked(text, key=0x5A):
    return bytes([key, *(byte ^ key for byte in text.encode())]).hex()


PROTECTED = '<{0} class="__cf_email__" {1} data-cfemail="{2}">[email&#160;protected]</{0}>'
ADDRESS = PROTECTED.format("span", "", masked("zoë@a.example"))
PACKAGE = PROTECTED.format("a", 'href="/cdn-cgi/l/email-protection"', masked("tidekit@4.1.0"))


@pytest.mark.parametrize(
    ("html", "markdown"),
    [
        (f"<p>npm install {PACKAGE}", "npm install tidekit@4.1.0"),
        (f"<code>npm install {PACKAGE}</code>", "`npm install tidekit@4.1.0`"),
        (f"<pre>npm install {PACKAGE}</pre>", "```\nnpm install tidekit@4.1.0\n```"),
        (
            f'<a href="/cdn-cgi/l/email-protection#00">{ADDRESS}</a>',
            "zoë@a.example",
        ),
        (
            f'<a href="/cdn-cgi/l/email-protection#{masked("a@b.example")}">[email protected]</a>',
            "a@b.example",
        ),
        (f'<a href="/cdn-cgi/l/email-protection#{masked("a@b.example")}">Write</a>', "Write"),
        (PROTECTED.format("span", "", masked("<b>a@b</b>")), "<b>a@b</b>"),
        (PROTECTED.format("span", "", "not hex"), "[email protected]"),
    ],
)
def test_text_that_cloudflare_masks_is_restored(html, markdown):
    assert read(html) == markdown


@pytest.mark.parametrize("label", ["Read also:", "Lesen Sie auch:", "À lire aussi :"])
def test_a_pointer_to_another_article_is_left_out(label):
    pointer = f'<p>{label} <a href="/ferries">The ferries are back at the old quay</a></p>'
    assert "ferries" not in read(f"<article>{STORY}{pointer}<p>It rained.</p></article>")


def test_a_short_post_without_a_headline_wins_over_its_sidebar():
    post = " ".join(DAYS[:6]).replace("day", "night")
    assert read(f'<div class="post hentry"><p>{post}</p></div><div id="sidebar">{STORY}</div>') == post


def test_a_link_to_another_route_of_an_app_is_kept():
    assert read('<p>See <a href="#/neap">neap tides</a>.') == f"See [neap tides]({URL}#/neap)."
