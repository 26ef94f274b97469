"""Our searches and readings as Anthropic's server tool blocks."""

from base64 import b64decode, b64encode
from collections.abc import Iterator
from datetime import UTC, datetime

from gateway.loop.events import ToolFinished
from gateway.messages import Json
from toolkit.tools.base import Source, ToolResult

_OURS = "seekgate:"
"""Opens the fields that Anthropic encrypts. Ours hide nothing."""
_CITED_CHARS = 150
_CODE_BY_REASON = {"max_uses": "max_uses_exceeded", "budget": "too_many_requests"}
_CODE_BY_WORDS = {
    "only URLs from the user": "url_not_in_prior_context",
    "the URL is longer than": "url_too_long",
    "not a valid URL": "invalid_tool_input",
    "only http and https": "invalid_tool_input",
    "the domain rules do not allow": "url_not_allowed",
    "private": "url_not_allowed",
    "unsupported type": "unsupported_content_type",
    "(HTTP 429)": "too_many_requests",
}


def query_of(call: ToolFinished) -> str:
    """As the tool understood it, whatever the model called the argument."""
    searches = call.result.data.get("searches") or [call.result.data]
    return "; ".join(search.get("query", "") for search in searches)


def search_content(result: ToolResult) -> list[Json] | Json:
    if "error" in result.data and not result.sources:
        return {"type": "web_search_tool_result_error", "error_code": _search_error(result)}
    dates = {hit["url"]: hit.get("published") for hit in result.data["results"]}
    return [
        {
            "type": "web_search_result",
            "url": source.url,
            "title": source.title or source.url,
            "page_age": dates.get(source.url),
            "encrypted_content": _wrapped(source.excerpt),
        }
        for source in result.sources
    ]


def fetches(call: ToolFinished) -> Iterator[tuple[str, Json]]:
    """A URL and a result's content for each page, as Anthropic's tool reads one at a time."""
    result = call.result
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    for source, page in zip(result.sources, result.data["results"], strict=True):
        text = {"type": "text", "media_type": "text/plain", "data": page["content"]}
        document = {"type": "document", "title": source.title or None, "source": text}
        read_at = None if page["cached"] else now
        yield (
            source.url,
            {"type": "web_fetch_result", "url": source.url, "retrieved_at": read_at, "content": document},
        )
    for failure in result.data.get("errors", ()):
        fallback = "url_not_allowed" if result.status == "refused" else "url_not_accessible"
        code = next((code for words, code in _CODE_BY_WORDS.items() if words in failure["error"]), fallback)
        yield failure["url"], _fetch_error(code)
    if not (result.sources or "errors" in result.data):
        asked = call.arguments.get("urls") or call.arguments.get("url") or ""
        yield str(asked[0] if isinstance(asked, list) else asked), _fetch_error(_call_error(result))


def citation(source: Source) -> Json:
    return {
        "type": "web_search_result_location",
        "url": source.url,
        "title": source.title or source.url,
        "cited_text": source.excerpt[:_CITED_CHARS],
        "encrypted_index": _OURS,
    }


def excerpt_in(encrypted_content: str) -> str:
    """Empty unless we wrote the field."""
    if not encrypted_content.startswith(_OURS):
        return ""
    try:
        return b64decode(encrypted_content.removeprefix(_OURS)).decode()
    except ValueError:
        return ""


def _wrapped(excerpt: str) -> str:
    return _OURS + b64encode(excerpt.encode()).decode()


def _search_error(result: ToolResult) -> str:
    if result.status == "invalid" and result.data["error"].startswith("the query is over"):
        return "query_too_long"
    if {attempt.outcome for attempt in result.attempts} == {"rate_limit"}:
        return "too_many_requests"
    return _call_error(result)


def _call_error(result: ToolResult) -> str:
    other = "invalid_tool_input" if result.status == "invalid" else "unavailable"
    return _CODE_BY_REASON.get(result.data.get("reason", ""), other)


def _fetch_error(code: str) -> Json:
    return {"type": "web_fetch_tool_result_error", "error_code": code}
