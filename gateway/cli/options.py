"""Options that several commands share, and what they stand for."""

import os
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gateway.cli.output import CommandError
from gateway.config.problems import suggest

if TYPE_CHECKING:
    from gateway.config.schema import Config
    from gateway.store.store import Store
    from gateway.teams import Team

ConfigOption = Annotated[
    Path | None,
    typer.Option("--config", "-c", help="The config file. Default: $SEEKGATE_CONFIG, then ./seekgate.yaml."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
SetOption = Annotated[
    list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Any other argument of the tool.")
]
AsTeamOption = Annotated[str | None, typer.Option("--team", help="Apply this team's policy and providers.")]


def load(option: Path | None) -> tuple["Config", Path | None]:
    """The config and its file, which is None for the built-in one."""
    from gateway.config.loader import find_config, load_config

    path = find_config(option, os.environ)
    return load_config(path, os.environ), path


def stored_team(config: "Config", name: str) -> str:
    """The config's spelling of a team's name. The store may also know teams that the config has lost."""
    name = name.strip()
    return next((team for team in config.teams if team.casefold() == name.casefold()), name)


def team_named(config: "Config", name: str) -> "Team":
    from gateway.teams import Teams

    teams = Teams(config).by_name
    if team := teams.get(stored_team(config, name)):
        return team
    raise CommandError(f"There is no team {name}: {suggest(name, teams)}")


@asynccontextmanager
async def store_of(config: "Config") -> AsyncIterator["Store"]:
    from gateway.store.connect import open_store
    from gateway.store.operations import StoreError

    try:
        async with aclosing(await open_store(config.store, os.environ)) as store:
            yield store
    except StoreError as error:
        raise CommandError(str(error)) from None
