"""Replies in HTML or XML. These run in a thread, which is also where lxml is first imported."""

from typing import Any

Element = Any
"""An lxml element."""


def parse_html(body: bytes) -> Element:
    from lxml import etree

    return _parse(body, etree.HTMLParser(encoding="utf-8", remove_comments=True))


def parse_xml(body: bytes) -> Element:
    from lxml import etree

    return _parse(body, etree.XMLParser(resolve_entities=False))


def _parse(body: bytes, parser: Any) -> Element:
    from lxml import etree

    try:
        return etree.fromstring(body, parser)
    except etree.LxmlError:
        raise ValueError("not a document") from None


def has_class(name: str) -> str:
    """An XPath test for a whole class name."""
    return f"(contains(@class, '{name}') and contains(concat(' ', normalize-space(@class), ' '), ' {name} '))"


def text_at(element: Element, xpath: str) -> str:
    """The text of the first match, or nothing."""
    return str(element.xpath(f"string({xpath})"))
