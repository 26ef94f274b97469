"""The tool servers, as `tools`, `check` and `doctor` see them."""

import asyncio
import os
from collections.abc import AsyncIterator, Collection
from contextlib import aclosing, asynccontextmanager, suppress

from gateway.cli.model_checks import CheckResult
from gateway.cli.store import StoreUnavailable, connected_store
from gateway.config.schema import Config
from gateway.tools.connection import ServerError
from gateway.tools.pins import Pins, PinStore
from gateway.tools.server import ToolServer
from gateway.tools.servers import ToolServers
from toolkit.kit import Toolkit


async def stored_pins(config: Config) -> dict[str, Pins]:
    """Read what the servers last listed, without starting any. A store that is down knows nothing."""
    with suppress(StoreUnavailable):
        if config.tool_servers:
            async with connected_store(config) as store:
                await (pins := PinStore(store)).refresh()
                return pins.by_server
    return {}


@asynccontextmanager
async def listed_servers(
    config: Config, only: Collection[str] = ()
) -> AsyncIterator[tuple[ToolServers, PinStore]]:
    """Ask the servers, or those named, for their tools now, and note the answers as a gateway does."""
    async with connected_store(config) as store, Toolkit(config, os.environ) as toolkit:
        await (pins := PinStore(store)).refresh()
        async with aclosing(ToolServers(config, toolkit, pins.by_server)) as servers:
            await servers.prepare(pins)
            await asyncio.gather(
                *(servers.refresh(each) for each in servers.servers if not only or each.name in only)
            )
            yield servers, pins


async def check_servers(config: Config) -> list[CheckResult]:
    """List each server's tools, with every team's credentials too. No tool is called."""
    with suppress(StoreUnavailable):  # the store has a check of its own
        if config.tool_servers:
            async with listed_servers(config) as (servers, _):
                teams = [_check_team(each, team) for each in servers.servers for team in each.credentials]
                return [
                    *map(_check_server, servers.servers),
                    *await asyncio.gather(*teams),
                    *(
                        CheckResult(
                            "server",
                            each.server,
                            "failed" if each.is_error else "warning",
                            each.detail,
                            each.fix,
                        )
                        for each in servers.problems
                    ),
                ]
    return []


def _check_server(server: ToolServer) -> CheckResult:
    if not server.error:
        count = len(server.recorded.tools) if server.recorded else 0
        return CheckResult(
            "server", server.name, "ok" if count else "warning", f"lists {count} tool{'s' * (count != 1)}"
        )
    block = "openapi_servers" if hasattr(server.settings, "spec") else "mcp_servers"
    fix = f"Check {block}.{server.name}, and that the server is up."
    if server.credentials and not server.settings.list_as:
        fix += " To list its tools with one team's credentials, name that team in its `list_as`."
    return CheckResult("server", server.name, "failed", server.describe(server.error), fix)


async def _check_team(server: ToolServer, team: str) -> CheckResult:
    label = f"{server.name} ({team})"
    try:
        await server.list_over(server.connection(server.credentials[team]))
    except ServerError as error:
        fix = f"Check teams.{team}.server_credentials.{server.name}."
        return CheckResult("server", label, "failed", server.describe(error), fix)
    return CheckResult("server", label, "ok", "lists its tools")
