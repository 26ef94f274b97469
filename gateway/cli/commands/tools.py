import hashlib
import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gateway.cli.options import ConfigOption, JsonOption, resolve_config
from gateway.cli.output import CommandError, echo, echo_err, echo_json, echo_table, spinner
from gateway.config.problems import suggest

if TYPE_CHECKING:
    from pathlib import Path

    from gateway.config.schema import Config
    from gateway.tools.pins import Pins
    from gateway.tools.server import ToolServer
    from gateway.tools.servers import ToolServers

command = typer.Typer()

_NamesArgument = Annotated[
    list[str] | None, typer.Argument(metavar="[NAME]...", help="Servers or tools. Default: all.")
]


@command.callback(invoke_without_command=True)
def tools(context: typer.Context, config_file: ConfigOption = None, as_json: JsonOption = False) -> None:
    """List, compare and accept the tools of MCP and OpenAPI servers.

    A tool that is new or has changed since it was accepted is withheld from every team.

    \b
    Examples:
      seekgate tools
      seekgate tools diff crm
      seekgate tools accept crm_refund
    """
    context.obj = config_file
    if not context.invoked_subcommand:
        list_(context, None, config_file, as_json)


@command.command("list")
def list_(
    context: typer.Context,
    names: _NamesArgument = None,
    config_file: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Ask the servers for their tools, and show the state of each.

    \b
    Example:
      seekgate tools list crm
    """
    chosen = _Chosen(config_file or context.obj, names or [])
    rows = [chosen.row(server, name) for server, _, name in chosen.tools()]
    if as_json:
        echo_json(rows)
    elif rows:
        cells = (
            [row["tool"], row["status"], row["effect"], row["problem"] or _first_line(row["description"])]
            for row in rows
        )
        echo_table(["Tool", "Status", "Effect", "About"], cells)
    chosen.show_problems()
    chosen.fail_for_errors()


@command.command()
def diff(
    context: typer.Context,
    names: _NamesArgument = None,
    config_file: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show how the servers' tools differ from the accepted ones.

    \b
    Example:
      seekgate tools diff crm
    """
    chosen = _Chosen(config_file or context.obj, names or [])
    if as_json:
        echo_json({"changes": chosen.changes, "digest": chosen.digest})
    elif chosen.changes:
        from gateway.tools.pins import difference

        for change in chosen.changes:
            echo("\n".join([f"{change['tool']} ({change['status']})", *difference(change), ""]))
        echo(
            " ".join(["To accept just this: seekgate tools accept", *chosen.names, "--digest", chosen.digest])
        )
    else:
        echo("Nothing has changed.")
    chosen.fail_for_errors()


@command.command()
def accept(
    context: typer.Context,
    names: _NamesArgument = None,
    digest: Annotated[
        str | None, typer.Option(help="Accept only if all is still as `diff` showed it.")
    ] = None,
    config_file: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Accept new, changed and removed tools. Running gateways follow within two seconds.

    \b
    Examples:
      seekgate tools accept crm
      seekgate tools accept crm_refund --digest 9f86d081884c
    """
    chosen = _Chosen(config_file or context.obj, names or [], accept=True, digest=digest)
    if as_json:
        echo_json({"changes": chosen.changes, "digest": chosen.digest})
    else:
        echo(
            "\n".join(f"Accepted {each['tool']} ({each['status']})." for each in chosen.changes)
            or "Nothing has changed."
        )
    chosen.show_problems()  # accepting a new name leaves the rules for the old one without a tool


class _Chosen:
    """The named tools as their servers list them now."""

    servers: "ToolServers"
    changes: list[dict[str, Any]]

    def __init__(
        self, config_file: "Path | None", names: list[str], *, accept: bool = False, digest: str | None = None
    ) -> None:
        import asyncio

        config, _ = resolve_config(config_file)
        if not config.tool_servers:
            raise CommandError("The config has no mcp_servers or openapi_servers.")
        self.names = names
        self._owners = {_server_of(name, config) for name in names}
        with spinner("Asking the servers"):
            asyncio.run(self._load(config, accept, digest))

    async def _load(self, config: "Config", accept: bool, digest: str | None) -> None:
        from gateway.cli.servers import listed_servers

        async with listed_servers(config, self._owners) as (self.servers, store):
            self._check_names()
            pending = [(server, pins, name) for server, pins, name in self.tools() if name in pins.pending]
            self.changes = [
                {"tool": server.tool_name(name), **pins.change(name)} for server, pins, name in pending
            ]
            self.digest = hashlib.sha256(json.dumps(self.changes, sort_keys=True).encode()).hexdigest()[:12]
            if not accept:
                return
            self.fail_for_errors()
            if digest and digest != self.digest:
                raise CommandError(
                    "Nothing was accepted: the tools differ from what `diff` showed. Run it again."
                )
            for server in dict.fromkeys(server for server, _, _ in pending):
                await store.accept(
                    server.key, {name: pins.pending[name] for each, pins, name in pending if each is server}
                )
            self.servers.apply_pins()

    def includes(self, server: str) -> bool:
        return not self._owners or server in self._owners

    def tools(self) -> Iterator[tuple["ToolServer", "Pins", str]]:
        wanted = {name.lower() for name in self.names}
        for server in self.servers.servers:
            if (pins := server.pins) and self.includes(server.name):
                for name in pins.names:
                    if not wanted or wanted & {server.key, server.tool_name(name).lower()}:
                        yield server, pins, name

    def row(self, server: "ToolServer", name: str) -> dict[str, str]:
        assert server.pins
        status, problem = self.servers.status(server, name)
        tool = server.pins.pending.get(name) or server.pins.accepted.get(name)
        traits = tool and server.traits(tool)
        effect = ""
        if traits:
            effect = "needs approval" if traits.needs_approval else "reads" if traits.read_only else "acts"
        row = {"server": server.name, "tool": server.tool_name(name), "status": status, "effect": effect}
        return row | {"description": tool.description if tool else "", "problem": problem}

    def show_problems(self) -> None:
        for problem in self.servers.problems:
            if self.includes(problem.server):
                echo_err(str(problem))

    def fail_for_errors(self) -> None:
        if errors := [f"The server {s.name} {s.describe(s.error)}." for s in self.servers.servers if s.error]:
            raise CommandError("\n".join(errors))

    def _check_names(self) -> None:
        known = [each.key for each in self.servers.servers]
        known += [s.tool_name(name).lower() for s in self.servers.servers if s.pins for name in s.pins.names]
        if unknown := next((name for name in self.names if name.lower() not in known), None):
            self.fail_for_errors()
            raise CommandError(f"There is no tool or enabled server {unknown}: {suggest(unknown, known)}")


def _server_of(name: str, config: "Config") -> str:
    if not (server := config.server_of(f"{name}_")):
        raise CommandError(f"There is no server or tool {name}: {suggest(name, config.tool_servers)}")
    return server


def _first_line(text: str) -> str:
    line = text.strip().partition("\n")[0]
    return line if len(line) <= 70 else f"{line[:69]}…"
