"""An entry under `models`, checked for the slips that would otherwise fail every request."""

import re
from collections.abc import Iterator
from urllib.parse import urlsplit

from pydantic import SecretStr, field_validator

from gateway.config.access import ToolFilter
from gateway.upstream.settings import UpstreamSettings

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


class ModelSettings(UpstreamSettings):
    tools: ToolFilter = ToolFilter()
    """A further filter on tools, for every team that uses this model."""

    def doubts(self) -> Iterator[str]:
        """What is usually a mistake, but suits some servers."""
        if self.api_key is not None and not self.api_key.get_secret_value():
            yield "has an empty api_key: set its variable, or remove the line"
        if not self.litellm and not urlsplit(self.base_url or "").path:
            yield "has a base URL without a path: most servers need /v1 at its end"

    @field_validator("base_url")
    @classmethod
    def _names_no_endpoint(cls, url: str | None) -> str | None:
        if url and urlsplit(url).path.endswith("/chat/completions"):
            raise ValueError("remove /chat/completions from its end: the gateway adds that")
        return url

    @field_validator("api_key")
    @classmethod
    def _is_a_bare_key(cls, key: SecretStr | None) -> SecretStr | None:
        text = key.get_secret_value() if key else ""
        if not (text.isascii() and text.isprintable()):
            raise ValueError("has a line break, a curly quote or the like in it: copy the key again")
        if text.lower().startswith("bearer "):
            raise ValueError("remove Bearer from its start: the gateway adds that")
        return key

    @field_validator("headers")
    @classmethod
    def _can_be_sent(cls, headers: dict[str, SecretStr]) -> dict[str, SecretStr]:
        if not all(map(_HEADER_NAME.fullmatch, headers)):
            raise ValueError("a header's name must be one word, such as X-Title")
        if not all(value.get_secret_value().isprintable() for value in headers.values()):
            raise ValueError("a header's value must be one line of text")
        return headers
