"""The config used when there is no file, made from the usual variables and a local Ollama."""

from collections.abc import Mapping
from typing import Any

from gateway.config.ollama import OLLAMA_CONTEXT, ollama_models, ollama_url
from gateway.config.problems import ConfigError
from toolkit.providers import registry

VENDORS = (
    ("ANTHROPIC_API_KEY", "claude-*", "litellm", "anthropic/*"),
    ("GEMINI_API_KEY", "gemini-*", "litellm", "gemini/*"),
    ("XAI_API_KEY", "grok-*", "base_url", "https://api.x.ai/v1"),
    ("DEEPSEEK_API_KEY", "deepseek-*", "base_url", "https://api.deepseek.com/v1"),
    ("MISTRAL_API_KEY", "mistral-*", "base_url", "https://api.mistral.ai/v1"),
    ("OPENROUTER_API_KEY", "*/*", "base_url", "https://openrouter.ai/api/v1"),
)
"""The key's variable, the names that go to the vendor, and the setting that reaches it."""

VARIABLES = (
    ("models.*.base_url", "OPENAI_BASE_URL"),
    ("models.*.api_key", "OPENAI_API_KEY"),
    *((f"models.{pattern}.api_key", variable) for variable, pattern, *_ in VENDORS),
    ("teams.default.keys[0]", "SEEKGATE_API_KEY"),
    ("admin.keys[0]", "SEEKGATE_ADMIN_KEY"),
)
"""Where the settings that can be wrong come from, so that an error names what the operator set."""


def built_in_values(env: Mapping[str, str]) -> dict[str, Any]:
    values: dict[str, Any] = {
        "models": _models(env),
        "providers": _providers(env),
        "tools": {"profile": "web"},
    }
    if "SEEKGATE_API_KEY" in env:
        if not env["SEEKGATE_API_KEY"].strip():
            raise ConfigError("SEEKGATE_API_KEY is empty: give it a key, or unset it to serve loopback only")
        values["teams"] = {"default": {"keys": [env["SEEKGATE_API_KEY"].strip()]}}
    if admin_key := registry.first_set(["SEEKGATE_ADMIN_KEY"], env):
        values["admin"] = {"keys": [admin_key]}
    return values


def _providers(env: Mapping[str, str]) -> dict[str, Any]:
    found: dict[str, Any] = registry.from_environment(env)
    if any(registry.provider_named(name).searches for name in found):
        return found
    return found | {name: {} for name in registry.KEYLESS}


def _models(env: Mapping[str, str]) -> dict[str, Any]:
    """Exact names come first and the catch-all last."""
    ollama = {"base_url": f"{ollama_url(env)}/v1", "context_window": OLLAMA_CONTEXT}
    local_names = ollama_models(ollama_url(env))
    models: dict[str, Any] = dict.fromkeys(local_names or (), ollama)
    for variable, pattern, setting, target in VENDORS:
        if key := registry.first_set([variable], env):
            models[pattern] = {setting: target, "api_key": key}
    key = registry.first_set(["OPENAI_API_KEY"], env)
    base_url = registry.first_set(["OPENAI_BASE_URL"], env)
    if key or base_url:
        models["*"] = {"base_url": base_url or "https://api.openai.com/v1", "api_key": key or None}
    elif local_names is not None:
        models["*"] = ollama
    return models
