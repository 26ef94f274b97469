"""Reads the main content of an HTML page as Markdown."""

from urllib.parse import urljoin

from toolkit.extract.html.boilerplate import without_boilerplate
from toolkit.extract.html.markdown import Writer
from toolkit.extract.html.metadata import date_of, is_thread, title_of
from toolkit.extract.html.region import main_region
from toolkit.extract.html.tree import Document, parse
from toolkit.extract.html.visible import drop_hidden
from toolkit.providers.types import Page

_NO_COMMENTS = "[Comments left out]"
_NEXT_TO_NOTHING = 200
_LONGEST_BASE = 2048
"""It is repeated in every relative link."""


def read_html(html: str, url: str, *, links: bool = True, images: bool = False) -> Page:
    """The page's main content, which is empty when it has none."""
    document, hidden_bytes = _visible(html, url, shown_by_script=False)
    scope, had_comments = without_boilerplate(document)
    if scope.size < _NEXT_TO_NOTHING < hidden_bytes:
        document, _ = _visible(html, url, shown_by_script=True)
        scope, had_comments = without_boilerplate(document)
    title, published = title_of(document, scope), date_of(document, scope)
    writer = Writer(url.partition("#")[0], _base(url, document.base), links, images)
    content = writer.write(main_region(document, scope))
    return Page(url, title, f"{content}\n\n{_NO_COMMENTS}" if had_comments else content, published)


def _visible(html: str, url: str, *, shown_by_script: bool) -> tuple[Document, int]:
    """The page without its hidden text, and the size of that text."""
    document = parse(html)
    document.is_thread = is_thread(document, url)
    size = document.root.size
    drop_hidden(document.root, shown_by_script=shown_by_script)
    return document, size - document.root.size


def _base(url: str, declared: str) -> str:
    try:
        return urljoin(url, declared.strip()) if len(declared) <= _LONGEST_BASE else url
    except ValueError:
        return url
