"""Summarises a config for `serve` and `check`."""

import asyncio
from collections.abc import Iterable, Iterator, Mapping
from contextlib import aclosing
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from gateway.auth.teams import Team, Teams
from gateway.cli.output import flatten
from gateway.config.schema import Config
from gateway.tools.pins import Pins
from gateway.tools.server import ToolServer
from gateway.tools.servers import ToolServers
from gateway.upstream.http import ConnectionPool
from gateway.upstream.router import ModelRouter
from gateway.verdicts import describe_rule
from toolkit.caller import Caller
from toolkit.kit import Toolkit
from toolkit.providers.accounts import Account
from toolkit.search.routing import general_order, searchers
from toolkit.tools.registry import stand_in

_NAMES_SHOWN = 30


@dataclass(frozen=True, slots=True)
class TeamSummary:
    template: bool
    keys: int
    tools: list[str]
    models: list[str]
    providers: list[str]
    domains: list[str]
    arguments: list[str]
    limits: dict[str, object]


@dataclass(frozen=True, slots=True)
class ConfigSummary:
    config: str
    models: list[str]
    providers: list[str]
    servers: list[str]
    queries: list[str]
    """Where a general query goes, in order, and then where only a call that names the provider goes."""
    loopback_only: bool
    teams: dict[str, TeamSummary]
    warnings: list[str]

    def lines(self, *, detailed: bool) -> Iterator[str]:
        yield f"Config     {self.config}"
        yield f"Models     {_join(_shortened(self.models))}"
        yield f"Providers  {_join(self.providers)}"
        for number, destination in enumerate(self.queries):
            yield f"{'' if number else 'Queries':11}{destination}"
        if self.servers:
            yield f"Servers    {_join(self.servers)}"
        if self.loopback_only:
            yield "Access     loopback only, with any key"
        for name, team in self.teams.items():
            tools = _join(_shortened(team.tools), "no tools (grant some with `tools: {profile: web}`)")
            yield f"{'Template' if team.template else 'Team':11}{name}: {tools}"
            if detailed:
                if not team.template:
                    yield f"             keys       {'any' if self.loopback_only else team.keys}"
                yield f"             models     {_join(_shortened(team.models))}"
                yield f"             providers  {_join(team.providers)}"
                yield f"             domains    {'; '.join(team.domains) or 'all'}"
                yield from (f"             rule       {rule}" for rule in team.arguments)
                yield f"             limits     {_join(flatten(team.limits))}"
        yield from (f"Warning    {warning}" for warning in self.warnings)


def summarize(
    config: Config,
    path: Path | None,
    env: Mapping[str, str],
    with_store: Teams | None = None,
    pins: Mapping[str, Pins] = {},
) -> ConfigSummary:
    """Summarise the file's teams. `with_store` tells which of them have keys in the store."""
    toolkit, known = Toolkit(config, env), with_store or Teams(config)
    servers = ToolServers(config, toolkit, pins)
    teams = Teams(config, registry=toolkit.registry).with_templates()
    summaries = {team.name: _summarize_team(team, config, toolkit) for team in teams}
    warnings = [*config.load_info.all_warnings(), *toolkit.accounts.warnings, *map(str, servers.problems)]
    warnings += _key_warnings(known, has_read_store=bool(with_store))
    if not config.models:
        warnings.append(f"There is no model. {how_to_add_a_model(path)}")
    granted = {team.name: set(team.policy().granted) for team in teams}
    for name, tool in toolkit.registry.tools.items():
        if name not in toolkit.tools and any(name in tools for tools in granted.values()):
            warnings.append(f"The tool {name} is granted but left out: {tool.why_unavailable(config, env)}.")
    if unserved := [
        name for name in granted if stand_in("search") in granted[name] and not summaries[name].providers
    ]:
        warnings.append(f"No provider can search for {_join(unserved)}: list one, and set its key.")
    warnings += dict.fromkeys(_unknown_arguments(config, teams, toolkit))
    warnings += _price_warnings(config, env, [team for team in teams if team.limits.limits_spend], toolkit)
    providers = dict.fromkeys(name for team in summaries.values() for name in team.providers)
    source = str(path or "built-in (no seekgate.yaml here)")
    queries = _destinations(config, teams, toolkit)
    return ConfigSummary(
        source,
        list(config.models),
        list(providers),
        list(map(_describe, servers.servers)),
        queries,
        known.open,
        summaries,
        warnings,
    )


def _unknown_arguments(config: Config, teams: list[Team], toolkit: Toolkit) -> Iterator[str]:
    """Warn of a rule on a misspelt argument or an alias, which no call ever has."""
    entries = [None, *(name for name, model in config.models.items() if model.tools.arguments)]
    for policy in (team.policy(entry) for team in teams for entry in entries):
        for name in filter(toolkit.tools.__contains__, policy.granted):
            for rule in policy.argument_rules(name):
                known = toolkit.schema(name, full=True)["parameters"].get("properties")
                for unknown in sorted(rule.names.difference(known)) if known else ():
                    yield f"The rule `{rule.origin}` names {unknown}, but {name} takes {_join(known)}."


def _price_warnings(config: Config, env: Mapping[str, str], teams: list[Team], toolkit: Toolkit) -> list[str]:
    """Warn of what `spend_per_month` cannot count, for the teams that have that limit."""

    async def unpriced_models() -> list[str]:
        async with aclosing(ConnectionPool()) as connections:
            router = ModelRouter(config.models, env, connections)
            usable = (name for name in config.models if "*" in name or any(t.may_use(name) for t in teams))
            return [name for name in usable if not await router.has_prices(name)]

    if not teams:
        return []
    missing = [f"models.{name}.price" for name in asyncio.run(unpriced_models())]
    accounts = (each for team in teams for each in toolkit.accounts.for_caller(team.caller()).values())
    missing += dict.fromkeys(f"providers.{each.name}.price" for each in accounts if not each.is_price_known)
    advice = f"spend_per_month does not count what has no price. Set {_join(missing)}, to 0 if it is free."
    return [advice] if missing else []


def _key_warnings(teams: Teams, *, has_read_store: bool) -> list[str]:
    where = "" if has_read_store and teams.knows_stored_keys else " in the file"
    return [
        f"Team {name} has no keys{where}: `seekgate keys make --team {name}` makes one."
        for name in ([] if teams.open else teams.without_keys())
    ]


def _describe(server: ToolServer) -> str:
    return (
        f"{server.name} ({f'{len(server.pins.offered)} accepted' if server.pins else 'no tools known yet'})"
    )


def _destinations(config: Config, teams: list[Team], toolkit: Toolkit) -> list[str]:
    by_team = [toolkit.accounts.for_caller(team.caller()) for team in teams]
    accounts = {name: account for each in by_team for name, account in each.items()}
    routing = config.search.routing
    automatic = general_order(accounts, routing)
    lines = [f"{'then' if number else 'go'} to {_destination(each)}" for number, each in enumerate(automatic)]
    named = (account for account in searchers(accounts, routing).values() if account not in automatic)
    lines += [f"only when a call names it, to {_destination(account)}" for account in named]
    private = toolkit.accounts.private_for(Caller()).values()
    return lines + [f"of {account.name}_search go only to {_destination(account)}" for account in private]


def _destination(account: Account) -> str:
    host = urlsplit(account.provider.base_url).hostname
    how = ", scraped" if account.provider.scrapes else ", without a key" if account.is_keyless_tier else ""
    return f"{account.name} ({host or 'a local program'}{how})"


def how_to_add_a_model(path: Path | None) -> str:
    if path:
        return "Add one under `models`."
    return (
        "Set OPENAI_API_KEY, OPENAI_BASE_URL, ANTHROPIC_API_KEY or GEMINI_API_KEY, or start Ollama "
        "(elsewhere: set OLLAMA_HOST). Then run this again."
    )


def _summarize_team(team: Team, config: Config, toolkit: Toolkit) -> TeamSummary:
    caller, models = team.caller(), team.settings.models
    policy = team.policy()
    return TeamSummary(
        template=team.settings.template,
        keys=len(team.settings.keys),
        tools=[*(tool for tool in policy.granted if tool in toolkit.tools), *policy.awaited],
        models=list(config.models if models is None else models),
        providers=list(toolkit.accounts.for_caller(caller)),
        domains=[
            f"{verb} {_join(sorted(domains))}"
            for rules in caller.domains
            for verb, domains in (("allow", rules.allow), ("deny", rules.deny or None))
            if domains is not None
        ],
        arguments=list(map(describe_rule, team.policy().all_argument_rules)),
        limits=team.limits.model_dump(exclude_none=True),
    )


def _shortened(models: list[str]) -> list[str]:
    """Keep every pattern but only the first names, since a server may list hundreds."""
    hidden = set([name for name in models if "*" not in name][_NAMES_SHOWN:])
    shown = [name for name in models if name not in hidden]
    return [*shown, f"and {len(hidden)} more"] if hidden else shown


def _join(names: Iterable[str], otherwise: str = "none") -> str:
    return ", ".join(names) or otherwise
