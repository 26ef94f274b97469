"""Running one tool from the command line."""

import asyncio
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import typer

from gateway.cli.options import load, team_named
from gateway.cli.output import CommandError, note, progress, say, say_json
from gateway.config.access import TeamSettings
from gateway.config.problems import suggest
from gateway.config.schema import Config
from gateway.teams import DEFAULT_TEAM, Team
from toolkit.caller import Caller
from toolkit.kit import Toolkit
from toolkit.tools.base import Tool, ToolResult


def run_tool(
    name: str,
    arguments: Mapping[str, Any],
    more: Sequence[str],
    *,
    config_file: Path | None,
    team: str | None,
    as_json: bool,
) -> None:
    """Print the result. `more` holds further arguments as NAME=VALUE."""
    given = {key: value for key, value in arguments.items() if value is not None}
    config, _ = load(config_file)
    caller = _caller(config, team, name)
    with progress(f"Running {name}"):
        result = asyncio.run(_run(config, name, given, more, caller))
    succeeded = result.status in ("ok", "degraded", "empty")
    if as_json:
        say_json(result.data)
    else:
        (say if succeeded else note)(result.text)
    if not succeeded:
        raise typer.Exit(2 if result.status == "invalid" else 1)


def _caller(config: Config, team_name: str | None, tool: str) -> Caller:
    """The operator needs no grant, but keeps to the top domain rules."""
    if team_name is None:
        return Team(DEFAULT_TEAM, TeamSettings(), config).caller(may_read_pages=True)
    team = team_named(config, team_name)
    decision = team.policy().explain(tool)
    if not decision.allowed:
        raise CommandError(f"Team {team.name} may not use {tool}: {decision.rule}")
    return team.caller()


async def _run(
    config: Config, name: str, arguments: dict[str, Any], more: Sequence[str], caller: Caller
) -> ToolResult:
    async with Toolkit(config, os.environ) as toolkit:
        for warning in toolkit.accounts.warnings:
            note(warning)
        return await toolkit.run(name, arguments | _pairs(toolkit.tools[name], more), caller)


def _pairs(tool: Tool, more: Sequence[str]) -> dict[str, str]:
    """A tool ignores a model's unknown arguments, but a person wants to hear of a typo."""
    known = [name for parameter in tool.parameters for name in (parameter.name, *parameter.aliases)]
    pairs = {}
    for name, equals, value in (pair.partition("=") for pair in more):
        if not equals or name not in known:
            problem = f"{name} is unknown: {suggest(name, known)}" if equals else "write NAME=VALUE"
            raise typer.BadParameter(problem, param_hint="--set")
        pairs[name] = value
    return pairs
