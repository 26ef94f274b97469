"""Finding a local Ollama and its models."""

from collections.abc import Mapping
from urllib.parse import urlsplit

import httpx

from gateway.config.problems import ConfigError
from toolkit.network import proxy_for, ssl_context
from toolkit.providers.registry import first_set

OLLAMA_CONTEXT = 4096
"""Ollama's default. It silently drops what does not fit."""


def ollama_url(env: Mapping[str, str]) -> str:
    """`OLLAMA_HOST` may leave out the scheme, the host or the port."""
    address = first_set(["OLLAMA_HOST"], env).rstrip("/").removesuffix("/v1")
    if "://" in address:
        return address
    try:
        parts = urlsplit(f"//{address}")
        host, port = parts.hostname or "0.0.0.0", parts.port or 11434
    except ValueError:
        raise ConfigError("OLLAMA_HOST must be an address such as 127.0.0.1:11434") from None
    host = "127.0.0.1" if host in ("0.0.0.0", "::") else host
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def ollama_models(url: str) -> list[str] | None:
    """The names of the models that the Ollama there has, or None if none answers."""
    try:
        verify = ssl_context() if url.startswith("https") else False  # loading certificates is slow
        reply = httpx.get(f"{url}/api/tags", timeout=1, proxy=proxy_for(url), verify=verify, trust_env=False)
        names = [model["name"] for model in reply.json()["models"]]
        return list(dict.fromkeys(form for name in names for form in (name.removesuffix(":latest"), name)))
    except (httpx.HTTPError, httpx.InvalidURL, ValueError, LookupError, TypeError, AttributeError):
        return None
