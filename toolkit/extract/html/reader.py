"""Reads the main content of an HTML page as Markdown."""

from urllib.parse import urljoin

from toolkit.extract.html.boilerplate import without_boilerplate
from toolkit.extract.html.markdown import Writer
from toolkit.extract.html.metadata import date_of, title_of
from toolkit.extract.html.region import main_region
from toolkit.extract.html.tree import parse
from toolkit.extract.html.visible import drop_hidden
from toolkit.providers.types import Page

_LONGEST_BASE = 2048
"""It is repeated in every relative link."""


def read_html(html: str, url: str, *, links: bool = True, images: bool = False) -> Page:
    """The page's main content, which is empty when it has none."""
    document = parse(html)
    drop_hidden(document.root)
    scope = without_boilerplate(document)
    title, published = title_of(document, scope), date_of(document, scope)
    writer = Writer(url.partition("#")[0], _base(url, document.base), links, images)
    return Page(url, title, writer.write(main_region(document, scope)), published)


def _base(url: str, declared: str) -> str:
    try:
        return urljoin(url, declared.strip()) if len(declared) <= _LONGEST_BASE else url
    except ValueError:
        return url
