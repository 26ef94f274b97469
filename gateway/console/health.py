"""How the providers, the models' deployments and the tool servers are answering this worker."""

import asyncio
import os
from datetime import datetime
from typing import Generic, Literal

from fastapi import APIRouter
from pydantic import BaseModel, Field

from gateway.api.admin.dependencies import CurrentService, Item
from gateway.service import Service
from gateway.tools.pins import difference
from gateway.tools.server import ToolServer
from gateway.tools.servers import ToolServers
from gateway.upstream.deployments import Deployment
from gateway.usage.prices import ModelPrice
from toolkit.caller import Caller
from toolkit.kit import Toolkit
from toolkit.providers.accounts import Account
from toolkit.providers.health import LatestCalls
from toolkit.tools.base import Traits

router = APIRouter()

State = Literal["disabled", "cooldown", "failing", "healthy", "unused"]


class HealthReport(BaseModel, Generic[Item]):
    data: list[Item]
    warnings: list[str] = []
    worker: int = Field(default_factory=os.getpid)
    since: datetime


class CooldownReport(BaseModel):
    seconds: float
    cause: str
    teams: list[str] | None
    """The teams that it binds, or None for all."""


class ProviderHealth(BaseModel):
    provider: str
    state: State
    latest: LatestCalls
    cooldowns: list[CooldownReport] = []
    searches: bool
    extracts: bool
    price: float | None
    """US dollars a call, or None if that is unknown."""
    own_key: bool
    teams: list[str] = []
    disabled_by: list[str] = []
    """The teams that have turned it off for themselves."""
    calls: int
    errors: int
    outcomes: dict[str, int]
    p50_ms: int | None
    p95_ms: int | None


class DeploymentHealth(BaseModel):
    address: str
    state: State
    latest: LatestCalls
    cooldowns: list[CooldownReport]
    running: int


class ModelHealth(BaseModel):
    name: str
    fallbacks: list[str]
    price: ModelPrice | None
    deployments: list[DeploymentHealth]


class ToolStatus(BaseModel):
    name: str
    status: str
    problem: str
    traits: Traits | None
    difference: list[str]
    """How the listed definition differs from the accepted one, as a unified diff."""


class ServerHealth(BaseModel):
    name: str
    state: State
    error: str | None = None
    tools: list[ToolStatus] = []


@router.get("/providers")
async def get_providers(service: CurrentService) -> HealthReport[ProviderHealth]:
    """Give each credential a row, so that a team with its own key has its own."""
    toolkit = service.runtime.toolkit
    shared = toolkit.accounts.all_for(Caller()).values()
    rows = {account.credential: _provider(toolkit, account, own_key=False) for account in shared}
    for team in service.runtime.teams.by_name.values():
        caller = team.caller()
        disabled = (await toolkit.preferences.for_caller(caller)).disabled
        for account in toolkit.accounts.all_for(caller).values():
            if not (row := rows.get(account.credential)):
                row = rows[account.credential] = _provider(toolkit, account, own_key=True)
            row.teams.append(team.name)
            if account.name in disabled:
                row.disabled_by.append(team.name)
            [seen] = toolkit.health.snapshot([account], caller.scope)
            if cause := seen["cooldown_reason"]:
                row.cooldowns.append(
                    CooldownReport(seconds=seen["cooldown_seconds"], cause=cause, teams=[team.name])
                )
    for row in rows.values():
        if row.cooldowns and len(row.cooldowns) == len(row.teams):
            row.cooldowns = [max(row.cooldowns, key=lambda each: each.seconds)]
            row.cooldowns[0].teams = None
        is_off = row.provider in toolkit.preferences.configured.disabled
        is_off |= bool(row.teams) and row.disabled_by == row.teams
        row.state = "disabled" if is_off else _state(row.latest, row.cooldowns)
    return _report(service, list(rows.values()), toolkit.accounts.warnings)


@router.get("/deployments")
async def get_deployments(service: CurrentService) -> HealthReport[ModelHealth]:
    models = [
        ModelHealth(
            name=model.name,
            fallbacks=list(model.settings.fallbacks),
            price=await model.price(),
            deployments=list(map(_deployment, model.deployments)),
        )
        for model in service.runtime.models.known()
    ]
    return _report(service, models, [])


@router.get("/servers")
async def get_servers(service: CurrentService) -> HealthReport[ServerHealth]:
    servers, settings = service.runtime.servers, service.runtime.config.tool_servers
    rows = [await _server(servers, server) for server in servers.servers]
    rows += [ServerHealth(name=name, state="disabled") for name, each in settings.items() if each.disabled]
    return _report(service, rows, [str(problem) for problem in servers.problems])


def _report(service: Service, data: list[Item], warnings: list[str]) -> HealthReport[Item]:
    return HealthReport(data=data, warnings=warnings, since=service.runtime.toolkit.health.started)


def _state(latest: LatestCalls, cooldowns: list[CooldownReport]) -> State:
    if any(each.teams is None for each in cooldowns):
        return "cooldown"
    return "failing" if latest.failures_in_a_row else "healthy" if latest.answered_at else "unused"


def _provider(toolkit: Toolkit, account: Account, *, own_key: bool) -> ProviderHealth:
    return ProviderHealth(
        **toolkit.health.snapshot([account])[0],
        state="unused",
        latest=toolkit.health.latest(account),
        searches=account.provider.searches,
        extracts=account.provider.extracts,
        price=account.price if account.is_price_known else None,
        own_key=own_key,
    )


def _deployment(deployment: Deployment) -> DeploymentHealth:
    cooldowns = [
        CooldownReport(seconds=each.seconds_left, cause=each.cause, teams=None if team is None else [team])
        for team, each in deployment.cooldowns.items()
        if each.seconds_left
    ]
    return DeploymentHealth(
        address=deployment.address,
        state=_state(deployment.latest, cooldowns),
        latest=deployment.latest,
        cooldowns=cooldowns,
        running=deployment.openings.total(),
    )


async def _server(servers: ToolServers, server: ToolServer) -> ServerHealth:
    pins, tools = server.pins, []
    statuses = {name: servers.status(server, name) for name in pins.names} if pins else {}
    for name, (status, problem) in statuses.items():
        assert pins
        definition = pins.pending.get(name) or pins.accepted.get(name)
        tools.append(
            ToolStatus(
                name=server.tool_name(name),
                status=status,
                problem=problem,
                traits=definition and server.traits(definition),
                difference=await asyncio.to_thread(difference, pins.change(name))
                if name in pins.pending
                else [],
            )
        )
    return ServerHealth(
        name=server.name,
        state="failing" if server.error else "healthy" if server.was_tried.is_set() else "unused",
        error=server.error and server.describe(server.error),
        tools=tools,
    )
