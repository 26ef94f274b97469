"""Search and fetch blocks that a client sends back, as calls of our tools."""

from gateway.api import fields
from gateway.api.messages.parts import untranslatable
from gateway.api.messages.web_blocks import excerpt_in
from gateway.loop.ask import PastCall
from gateway.messages import Json
from policies.tools import EXTRACT, SEARCH
from toolkit.extract.rendering import untrusted
from toolkit.tools.base import Source


class Replay:
    """Those of one assistant turn. They may be Anthropic's own, from before the client came to us."""

    def __init__(self) -> None:
        self.calls: list[PastCall] = []
        self._inputs: dict[str, Json] = {}

    def add(self, block: Json, where: str) -> None:
        match block["type"]:
            case "server_tool_use":
                if block.get("name") not in ("web_search", "web_fetch"):
                    raise fields.wrong(
                        f"{where}name", "`web_search` or `web_fetch`: no other server tool is served"
                    )
                use_id = fields.required(block, "id", str, where)
                self._inputs[use_id] = fields.required(block, "input", dict, where)
            case "web_search_tool_result":
                self._add_call(SEARCH, block, where)
            case "web_fetch_tool_result":
                self._add_call(EXTRACT, block, where)
            case _:
                raise untranslatable(block, where)

    def _add_call(self, tool: str, block: Json, where: str) -> None:
        given = self._inputs.get(fields.required(block, "tool_use_id", str, where), {})
        arguments = {"query": given.get("query", "")} if tool == SEARCH else {"urls": [given.get("url", "")]}
        content = block.get("content")
        if type(content) is dict and "error_code" in content:
            code = fields.required(content, "error_code", str, f"{where}content.")
            self.calls.append(PastCall(tool, arguments, f"Error: {code}"))
            return
        sources = _hits(block, where) if tool == SEARCH else [_page(block, where)]
        listing = "\n".join(f"[{n}] {s.title}\n{s.url}\n{s.excerpt}" for n, s in enumerate(sources, 1))
        self.calls.append(
            PastCall(tool, arguments, untrusted(listing) if sources else "No results.", sources)
        )


def _hits(block: Json, where: str) -> list[Source]:
    path = f"{where}content[]."
    return [
        Source(
            fields.required(hit, "url", str, path),
            fields.optional(hit, "title", str, path) or "",
            excerpt_in(fields.optional(hit, "encrypted_content", str, path) or ""),
        )
        for hit in fields.objects(block, "content", where)
    ]


def _page(block: Json, where: str) -> Source:
    result, where = fields.required(block, "content", dict, where), f"{where}content."
    url = fields.required(result, "url", str, where)
    document, where = fields.required(result, "content", dict, where), f"{where}content."
    source = fields.required(document, "source", dict, where)
    is_text = source.get("type") == "text"
    text = fields.required(source, "data", str, f"{where}source.") if is_text else "A PDF. Read it again."
    return Source(url, fields.optional(document, "title", str, where) or "", text)
