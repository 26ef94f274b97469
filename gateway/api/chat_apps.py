"""Search and page reading in the shapes that chat apps' own web search settings expect."""

import asyncio

from starlette.routing import Route

from gateway.api import fields
from gateway.api.endpoint import route
from gateway.api.request import HttpRequest
from gateway.api.tools import run_tool
from gateway.errors import ApiError
from gateway.messages import Json
from gateway.service import Service
from toolkit.tools.base import ToolResult
from toolkit.tools.registry import stand_in

_MAX_LOADER_URLS = 100
_MAX_LOADER_CHARS = 250_000
_FAILURES = {"invalid": (400, "invalid_request"), "refused": (403, "refused")}


def routes(service: Service) -> list[Route]:
    return [
        route(service, "POST", "/openwebui/search", open_webui_search),
        route(service, "POST", "/openwebui/loader", open_webui_loader),
        route(service, "GET", "/searxng/search", searxng_search, error_body=_searxng_error),
        route(service, "POST", "/firecrawl/v1/scrape", firecrawl_scrape, error_body=_firecrawl_error),
        route(service, "POST", "/firecrawl/v2/scrape", firecrawl_scrape, error_body=_firecrawl_error),
    ]


async def open_webui_search(request: HttpRequest) -> None:
    body = await request.json()
    arguments = {"query": fields.required(body, "query", str), "count": fields.count(body, "count", least=1)}
    hits = await _results(request, stand_in("search"), arguments)
    await request.response.json(
        [{"link": hit["url"], "title": hit["title"], "snippet": hit["snippet"]} for hit in hits]
    )


async def open_webui_loader(request: HttpRequest) -> None:
    """Load pages for Open WebUI. A page that fails is left out, as an error would lose the whole batch."""
    body = await request.json()
    fields.required(body, "urls", list)
    urls = list(dict.fromkeys(fields.strings(body, "urls")))
    if len(urls) > _MAX_LOADER_URLS:
        raise fields.wrong("urls", f"at most {_MAX_LOADER_URLS} URLs")
    if sum(map(len, urls)) > _MAX_LOADER_CHARS:
        raise fields.wrong("urls", f"at most {_MAX_LOADER_CHARS} characters in all")
    await request.admit(request.end_user())
    with request.response.while_connected():
        pages = await _load(request, urls)
    await request.response.json(
        [
            {"page_content": page["content"], "metadata": {"source": page["url"], "title": page["title"]}}
            for page in pages
        ]
    )


async def _load(request: HttpRequest, urls: list[str]) -> list[Json]:
    """Read the URLs in batches small enough that no page is shortened to make room for the others."""
    settings = request.runtime.config.extract
    size = max(1, min(settings.max_urls, settings.max_context_chars // settings.char_limit))
    toolkit, caller = request.runtime.toolkit, request.team.caller()
    tool = toolkit.tools[stand_in("fetch")]
    # The query guard refuses a whole call, so a URL that it will stop goes alone.
    stopped = [url for url in urls if await toolkit.find_leak(tool, {"urls": [url]}, caller)]
    urls = [url for url in urls if url not in stopped]
    batches = [urls[at : at + size] for at in range(0, len(urls), size)] + [[url] for url in stopped]
    calls = (run_tool(request, tool.name, {"urls": batch}) for batch in batches)
    outcomes = await asyncio.gather(*calls, return_exceptions=True)
    pages = [page for each in outcomes if isinstance(each, ToolResult) for page in each.data["results"]]
    for outcome in outcomes:
        if isinstance(outcome, BaseException) and not (pages and isinstance(outcome, ApiError)):
            raise outcome
    return pages


async def searxng_search(request: HttpRequest) -> None:
    query, page = request.query.get("q", ""), request.query.get("pageno") or "1"
    if not query.strip():
        raise fields.wrong("q", "the words to search for")
    if not (page.isdecimal() and len(page) <= 3 and int(page)):
        raise fields.wrong("pageno", "a number from 1 to 999")
    safesearch = request.query.get("safesearch") or None
    if safesearch not in (None, "0", "1", "2"):
        raise fields.wrong("safesearch", "0, 1 or 2")
    category = request.query.get("categories", "").partition(",")[0].strip().lower()
    arguments = {
        "query": query,
        "offset": (int(page) - 1) * request.runtime.config.search.max_results,
        "search_type": category if category in ("news", "images") else "web",
        "safesearch": safesearch,
        "time_range": request.query.get("time_range"),
        "language": None if request.query.get("language") == "all" else request.query.get("language"),
    }
    # No provider searches videos, and web pages in their place would cost a search and mislead.
    hits = [] if category == "videos" else await _results(request, stand_in("search"), arguments)
    await request.response.json({"query": query, "results": list(map(_searxng_hit, hits)), "suggestions": []})


def _searxng_hit(hit: Json) -> Json:
    shown = {"url": hit["url"], "title": hit["title"], "content": hit["snippet"]}
    images = {"img_src": hit.get("image_url"), "thumbnail": hit.get("thumbnail_url")}
    return shown | {"publishedDate": hit.get("published")} | {key: url for key, url in images.items() if url}


def _searxng_error(error: ApiError) -> Json:
    return {"error": error.message}


async def firecrawl_scrape(request: HttpRequest) -> None:
    body = await request.json()
    url, milliseconds = fields.required(body, "url", str), fields.count(body, "timeout", least=1)
    arguments = {"urls": [url], "max_urls": 1, "deadline_seconds": milliseconds and milliseconds / 1000}
    page, *_ = await _results(request, stand_in("fetch"), arguments)
    metadata = {"title": page["title"], "sourceURL": url, "url": page.get("final_url", page["url"])}
    await request.response.json(
        {"success": True, "data": {"markdown": page["content"], "metadata": metadata}}
    )


def _firecrawl_error(error: ApiError) -> Json:
    return {"success": False, "error": error.message}


async def _results(request: HttpRequest, tool: str, arguments: Json) -> list[Json]:
    with request.response.while_connected():
        result = await run_tool(request, tool, arguments)
    if result.error and result.has_failed:
        raise ApiError(*_FAILURES.get(result.status, (502, "tool_failed")), result.error.message)
    return list(result.data["results"])
