"""Reads the main content of an HTML page as Markdown."""

import trafilatura

from toolkit.providers.types import Page


def read_html(html: str, url: str, *, links: bool = True, images: bool = False) -> Page:
    """The page's main content, which is empty when it has none."""
    content = trafilatura.extract(
        html, url=url, output_format="markdown", include_links=links, include_images=images
    )
    metadata = trafilatura.extract_metadata(html, default_url=url, extensive=False)
    return Page(url, metadata.title or "", content or "", metadata.date)
