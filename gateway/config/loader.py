"""Loads and validates a config from a file and the environment."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic.alias_generators import to_snake
from pydantic_core import ErrorDetails

from gateway.config.builtin import (
    VARIABLES,
    built_in_keys,
    built_in_values,
    recheck_seconds,
    unused_key_warnings,
)
from gateway.config.keys import entry_hash
from gateway.config.problems import ConfigError, Location, Problem, safe_name, suggest
from gateway.config.schema import Config, LoadInfo
from gateway.config.yaml_loader import FILE_PREFIX, ConfigFile, YamlLoader, public_fields
from policies.patterns import matches, overlap
from toolkit.extract.types import LOCAL
from toolkit.providers import registry
from toolkit.providers.registry import first_set

DEFAULT_FILE = Path("seekgate.yaml")

_REWORDINGS = (
    (r"^(Input|String|Value) should", "must"),
    (r", unable to .*", ""),
    # The URL parser quotes what it could not read, which may be part of a password.
    (r"^(Port could not|netloc '|.* does not appear to be an IP).*", "has a bad host or port"),
)

_ROUTING_NAMES = (
    "default_provider",
    "fallback_provider",
    "provider_priority",
    "extract_provider_priority",
    "auto_allow",
    "disabled",
)


def find_config(option: Path | None, env: Mapping[str, str]) -> Path | None:
    """Find the config file. A named file is returned even if it is missing, so that loading it fails."""
    if asked := option or env.get("SEEKGATE_CONFIG", "").strip():
        return Path(asked).expanduser()
    usual = (DEFAULT_FILE, DEFAULT_FILE.with_suffix(".yml"))
    return next((path for path in usual if path.exists() or path.is_symlink()), None)


def load_config(path: Path | None, env: Mapping[str, str], *, needs_team_secrets: bool = True) -> Config:
    """Load the file, or the built-in config if `path` is None. Raises ConfigError with every problem.

    Without `needs_team_secrets`, a team's or an admin's secret that is unset here is only a warning.
    """
    config = (
        _load_built_in(env) if path is None else _load_file(ConfigFile.read(path), env, needs_team_secrets)
    )
    if problems := config.environment_problems(env):
        raise ConfigError("\n".join(problems))
    return config


def load_admin_config(path: Path | None, env: Mapping[str, str]) -> Config:
    """Load only the store and its size, the teams' names, keys and limits, and what records are kept.

    Commands that work on the store need no more, so they run without the gateway's secrets.
    """
    loader = YamlLoader(env, path.parent if path else Path())
    if path is None:
        return _validate(built_in_keys(env), loader, "built-in config")
    values = _admin_part(loader.load(ConfigFile.read(path)))
    loader.problems = [problem for problem in loader.problems if _is_for_admin(problem.location)]
    loader.unset = {at: name for at, name in loader.unset.items() if at[0] in ("store", "store_max_mb")}
    return _validate(values, loader, str(path))


def _admin_part(values: dict[str, Any], at: Location = ()) -> dict[str, Any]:
    return {
        name: _admin_part(value, (*at, name)) if isinstance(value, dict) else value
        for name, value in values.items()
        if _is_for_admin((*at, name))
    }


def _is_for_admin(at: Location) -> bool:
    match at:
        case () | ("store" | "store_max_mb" | "admin", *_) | ("teams" | "observability",) | ("teams", _):
            return True
        case ("teams", _, "template" | "keys" | "limits", *_):
            return True
        case ("observability", "audit" | "audit_days" | "audit_records" | "usage_days"):
            return True
    return False


def _load_built_in(env: Mapping[str, str]) -> Config:
    try:
        config = _validate(built_in_values(env), YamlLoader(env), "built-in config")
    except ConfigError as error:
        message = str(error)
        for setting, variable in VARIABLES:
            message = message.replace(setting, variable)
        # One variable may fill several entries.
        raise ConfigError("\n".join(dict.fromkeys(message.splitlines()))) from None
    warnings = (*_model_warnings(config), *unused_key_warnings(env, config.models))
    default = config.models.get("*") if first_set(["OPENAI_API_KEY"], env) else None
    listed = tuple(name for name, model in config.models.items() if "*" not in name and model == default)
    info = LoadInfo(warnings=warnings, recheck_seconds=recheck_seconds(env), listed_models=listed)
    return config.with_load_info(info)


def _load_file(file: ConfigFile, env: Mapping[str, str], needs_team_secrets: bool) -> Config:
    fingerprint = file.fingerprint()  # It comes first, so that a secret rotated meanwhile is loaded again.
    loader = YamlLoader(env, file.path.parent)
    values, unchecked = loader.load(file), []
    for at in [] if needs_team_secrets else list(filter(_is_team_secret, loader.unset)):
        problem = Problem(at, _unset_message(loader.unset.pop(at)), loader.line_of(at))
        unchecked.append(f"{problem.describe(str(file.path))}. The gateway will not start without it.")
    config = _validate(values, loader, str(file.path))
    keyless = {str(at[1]): name for at, name in loader.unset.items() if at[0] == "providers"}
    for team in config.teams.values():
        keyless = {provider: name for provider, name in keyless.items() if provider not in team.provider_keys}
    providers = {name: settings for name, settings in config.providers.items() if name not in keyless}
    warnings = (*unchecked, *_warnings(config, loader, env))
    info = LoadInfo(fingerprint, tuple(keyless.items()), warnings, folder=file.path.parent.absolute())
    return config.model_copy(update={"providers": providers}).with_load_info(info)


def _validate(values: dict[str, Any], loader: YamlLoader, source: str) -> Config:
    problems = loader.problems + [
        Problem(at, _unset_message(name)) for at, name in loader.unset.items() if not _is_provider_key(at)
    ]
    references = _broken_references(values)
    try:
        config = Config.model_validate(values)
    except ValidationError as invalid:
        # A rejected value is already reported, so pydantic's complaint that it is missing is dropped.
        explained = {problem.location for problem in problems}
        explained |= {at[:-1] for at in explained}
        if references:
            explained.add(())  # The toolkit checks the same names, but cannot give a line.
        found = (_problem(error, loader) for error in invalid.errors())
        problems += [problem for problem in found if problem.location not in explained]
    if problems := problems + references:
        placed = (item._replace(line=item.line or loader.line_of(item.location)) for item in problems)
        raise ConfigError.listing(source, placed)
    return config


def _unset_message(name: str) -> str:
    if name.startswith(FILE_PREFIX):
        return f"the file {name.removeprefix(FILE_PREFIX)} is missing, empty or unreadable"
    return f"set the environment variable {name}: it is unset or empty"


def _is_team_secret(at: Location) -> bool:
    match at:
        case ("admin", "keys", *_) | ("teams", _, "keys" | "provider_keys" | "server_credentials", *_):
            return True
    return False


def _is_provider_key(at: Location) -> bool:
    match at:
        case ("qveris", "api_key") | ("providers", _, "api_key" | "secrets", *_):
            return True
    return False


def _problem(error: ErrorDetails, loader: YamlLoader) -> Problem:
    at = error["loc"]
    if error["type"] == "missing":
        return Problem((*at[:-1], to_snake(str(at[-1]))), "is required")
    if error["type"] == "extra_forbidden" and _is_pasted_wrapper(at):
        fix = "put the servers directly under a top-level `mcp_servers`, without this key"
        return Problem(at[:2], fix, loader.line_of(at[:2]))
    if error["type"] == "extra_forbidden" and at[:-1] in loader.sections:
        key = str(at[-1])
        fix = suggest(to_snake(key), public_fields(loader.sections[at[:-1]]))
        fix = "put a colon and a space after the key" if re.search("[:=]", key) else fix
        return Problem((*at[:-1], safe_name(key)), f"unknown key: {fix}", loader.line_of(at))
    message = error["msg"].removeprefix("Value error, ")
    for pattern, replacement in _REWORDINGS:
        message = re.sub(pattern, replacement, message)
    return Problem(tuple(step for step in at if step != "[key]"), message)


def _is_pasted_wrapper(at: Location) -> bool:
    """Tell whether an unknown key is due to the one under which MCP clients list their servers."""
    match at:
        case ("servers",) | ("mcp_servers" | "mcpServers", "mcpServers" | "mcp_servers" | "servers", _):
            return True
    return False


def _warnings(config: Config, loader: YamlLoader, env: Mapping[str, str]) -> Iterator[str]:
    if name := loader.unset.get(("qveris", "api_key")):
        yield f"qveris.api_key is empty: set {name}."
    yield from _model_warnings(config)
    named = config.search.routing.named_providers()
    named += [name for team in config.teams.values() for name in team.providers or ()]
    for name in dict.fromkeys(named):
        if name in config.providers and config.providers[name].private:
            yield (
                f"Provider {name} is private, so search.routing and a team's `providers` do not apply to it: "
                f"remove it there. tools.alsoAllow grants it, as {name}_search."
            )
    if env.get("SEEKGATE_API_KEY") and not config.teams:
        yield 'SEEKGATE_API_KEY is not read when there is a config file: add "${SEEKGATE_API_KEY}" to a team.'


def _model_warnings(config: Config) -> list[str]:
    return [
        f"Model {name} {warning}." for name, model in config.models.items() for warning in model.warnings()
    ]


def _broken_references(values: dict[str, Any]) -> list[Problem]:
    return [
        *_unknown_models(values),
        *_unknown_providers(values),
        *_unknown_teams(values),
        *_duplicate_keys(values),
    ]


def _unknown_models(values: dict[str, Any]) -> Iterator[Problem]:
    models = values.get("models", {})
    for entry, model in models.items():
        for at, name in _names(model, ("models", entry, "fallbacks")):
            if "*" in name:
                yield Problem(at, "a fallback is one model's name, not a pattern")
            elif name.casefold() == entry.casefold():
                yield Problem(at, "a model cannot be its own fallback")
            elif not any(matches(other, name) for other in models):
                yield Problem(at, f"{name} is not under models: {suggest(name, models)}")
    for team, settings in values.get("teams", {}).items():
        for at, name in _names(settings, ("teams", team, "models")):
            if not any(overlap(entry, name) for entry in models):
                yield Problem(at, f"{name} is not under models: {suggest(name, models)}")


def _unknown_providers(values: dict[str, Any]) -> Iterator[Problem]:
    search = values.get("search", {})
    listed = list(values.get("providers", {}))
    usable = listed + list(registry.KEYLESS if "keyless_fallback" in search else ())
    for team, settings in values.get("teams", {}).items():
        for field in ("providers", "provider_keys"):
            for at, name in _names(settings, ("teams", team, field)):
                if name.lower() not in usable:
                    yield Problem(at, f"{safe_name(name)} is not under providers: {suggest(name, usable)}")
    for field in _ROUTING_NAMES:
        for at, name in _names(search.get("routing", {}), ("search", "routing", field)):
            if name.lower() not in (*listed, LOCAL) and name.lower() not in (known := registry.names()):
                yield Problem(at, f"{name} is not a provider: {suggest(name, listed + known)}")


def _unknown_teams(values: dict[str, Any]) -> Iterator[Problem]:
    teams = values.get("teams", {})
    templates = {name.casefold() for name, team in teams.items() if is_template(team)}
    for field in ("default_team", "team_values"):
        for at, name in _names(values.get("auth", {}).get("jwt") or {}, ("auth", "jwt", field)):
            if name.casefold() in templates:
                yield Problem(at, f"{name} is a template: name a team that is made from it")
            # With a template, the team may be in the store.
            elif not templates and name.casefold() not in map(str.casefold, teams):
                yield Problem(at, f"{name} is not under teams: {suggest(name, teams)}")


def is_template(team: dict[str, Any]) -> bool:
    """Tell a template by its values before validation, where a flag is still text."""
    return team.get("template", "").lower() in ("true", "yes", "on", "1", "t", "y")


def _duplicate_keys(values: dict[str, Any]) -> Iterator[Problem]:
    holders: list[tuple[str, Location, dict[str, Any]]] = [
        (f"team {team}", ("teams", team, "keys"), settings)
        for team, settings in values.get("teams", {}).items()
    ]
    holders.append(("admin", ("admin", "keys"), values.get("admin", {})))
    owners: dict[str, str] = {}
    for holder, location, settings in holders:
        for at, key in _names(settings, location):
            if key and (owner := owners.setdefault(entry_hash(key), holder)) != holder:
                yield Problem(at, f"is also a key of {owner}: give each its own")


def _names(block: dict[str, Any], at: Location) -> list[tuple[Location, str]]:
    """Return each name in the setting at `at`, with its location. It may be a string, list or mapping."""
    value = block.get(str(at[-1])) or []
    if isinstance(value, str):
        return [(at, value)]
    return [((*at, name if isinstance(value, dict) else index), name) for index, name in enumerate(value)]
