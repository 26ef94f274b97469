"""The toolkit's front door: the tools, their schemas and one way to run them."""

import logging
import traceback
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

from toolkit.caller import Caller
from toolkit.extract.service import Extractor
from toolkit.http import Http
from toolkit.preferences import PreferenceStore
from toolkit.providers.accounts import Accounts
from toolkit.providers.health import Health
from toolkit.search.service import Searcher
from toolkit.settings import ToolkitSettings
from toolkit.state import MemoryState, State
from toolkit.tools.arguments import ArgumentReader, quoted
from toolkit.tools.base import ArgumentError, Tool, ToolResult
from toolkit.tools.benchmark import BenchmarkTool
from toolkit.tools.extract import ExtractTool
from toolkit.tools.health import HealthTool
from toolkit.tools.qveris import qveris_tools
from toolkit.tools.routing.tool import RoutingTool
from toolkit.tools.schema import tool_schema
from toolkit.tools.search.tool import SearchTool

if TYPE_CHECKING:
    import httpx

logger = logging.getLogger("seekgate.toolkit")


class Toolkit:
    """Cheap to build, with no I/O. Pass `state`, `cache` and `health` on to a successor to keep them.

    Raises ValueError for what `settings.environment_problems` reports.
    """

    def __init__(
        self,
        settings: ToolkitSettings,
        env: Mapping[str, str],
        *,
        state: State | None = None,
        cache: State | None = None,
        health: Health | None = None,
        transport: "httpx.AsyncBaseTransport | None" = None,
    ) -> None:
        state = MemoryState() if state is None else state
        cache = MemoryState() if cache is None else cache
        self._http = Http(transport)
        self.health = health or Health()
        self.accounts = Accounts(
            settings.providers, env, self._http, keyless_fallback=settings.search.keyless_fallback
        )
        self.secrets = self.accounts.secrets.union(filter(None, [settings.qveris.key(env)]))
        """The operator's credentials, from the settings or the environment, for a host to redact."""
        preferences = PreferenceStore(settings.search.routing, state)
        self._extractor = Extractor(settings.extract, self.accounts, self.health, preferences, state, cache)
        searcher = Searcher(settings.search, self.accounts, self.health, preferences, cache, self._extractor)
        tools: list[Tool] = [
            SearchTool(searcher),
            ExtractTool(self._extractor),
            RoutingTool(self.accounts, preferences),
            HealthTool(self.accounts, self.health),
            BenchmarkTool(self._extractor),
            *qveris_tools(settings.qveris, env, self._http, state, cache),
        ]
        self.tools: Mapping[str, Tool] = {tool.name: tool for tool in tools}
        self._readers = {tool.name: ArgumentReader(tool.parameters) for tool in tools}
        self._schemas = {
            (tool.name, full): tool_schema(tool, full=full) for tool in tools for full in (False, True)
        }

    def schema(self, name: str, full: bool = False) -> dict[str, Any]:
        """`name`, `description` and `parameters`. It is the same object every time: do not change it."""
        return self._schemas[name, full]

    async def run(self, name: str, arguments: Mapping[str, Any], caller: Caller | None = None) -> ToolResult:
        """Never raises: whatever goes wrong is a result that says so."""
        caller = caller or Caller()
        if name not in self.tools:
            return ToolResult.error(
                "invalid", f"there is no tool {quoted(name)}; use {', '.join(self.tools)}"
            )
        try:
            result = await self.tools[name].run(self._readers[name].read(arguments, caller.defaults), caller)
        except ArgumentError as error:
            return ToolResult.error("invalid", str(error))
        except Exception as error:
            # Without the exception's message, which could quote a key, a query or a page.
            where = "".join(traceback.format_tb(error.__traceback__))
            logger.error("%s raised %s\n%s", name, type(error).__name__, where)
            return ToolResult.error("failed", f"{name} met an internal error ({type(error).__name__})")
        self.health.attribute(caller.scope, result.attempts)
        return result

    async def aclose(self) -> None:
        await self._extractor.aclose()
        await self.accounts.aclose()
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
