"""The gateway inside a command, with the store, limits and audit trail of the one that serves."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from gateway.cli.options import team_named
from gateway.cli.output import CommandError
from gateway.config.schema import Config
from gateway.errors import CLIENT_GONE, ApiError, new_request_id
from gateway.governance.visit import Visit
from gateway.service import Service
from gateway.store.operations import StoreError
from gateway.teams import DEFAULT_TEAM, Team, Teams


@asynccontextmanager
async def running(config: Config, path: Path | None) -> AsyncIterator[Service]:
    try:
        async with Service(config, os.environ, path).running() as service:
            yield service
    except (ApiError, StoreError) as error:
        raise CommandError(str(error)) from None


def without_models(config: Config) -> Config:
    """A command that only runs tools need not wait for litellm to load."""
    return config.model_copy(update={"models": {}})


@asynccontextmanager
async def visiting(service: Service, team: Team, endpoint: str) -> AsyncIterator[Visit]:
    """One request of the team's. Raises ApiError over a limit."""
    setup, status = service.setup, CLIENT_GONE
    visit = await service.governor.admit(team.name, team.limits, None, endpoint, new_request_id())
    setup.requests += 1
    try:
        yield visit
        status = 200
    except ApiError as error:
        status = error.status
        raise
    finally:
        setup.requests -= 1
        visit.close(status)


def chosen_team(config: Config, name: str | None) -> Team:
    """With no name, the only team, or else the one called `default`."""
    if name is not None:
        return team_named(config, name)
    teams = Teams(config).by_name
    if len(teams) > 1 and DEFAULT_TEAM not in teams:
        raise CommandError(f"Choose a team with --team: {', '.join(teams)}.")
    return teams.get(DEFAULT_TEAM) or next(iter(teams.values()))
