"""One entry under `models`."""

from typing import Any, Literal, Self

from pydantic import Field, SecretStr, model_validator

from toolkit.section import BaseUrl, Section


class UpstreamSettings(Section):
    base_url: BaseUrl | None = None
    """An OpenAI-compatible server, such as `http://127.0.0.1:8000/v1`. With `litellm`, its `api_base`."""
    litellm: str | None = None
    """A litellm model name, for every other kind of upstream. A `*` in it stands for the name sent."""
    model: str | None = None
    """The upstream's name for the model. Default: as the client sent it."""
    api_key: SecretStr | None = None
    """The upstream's key. A client's key never goes upstream."""
    headers: dict[str, SecretStr] = Field(default_factory=dict)
    """More headers for the upstream."""
    litellm_params: dict[str, Any] = Field(default_factory=dict, repr=False)
    """More arguments for litellm, such as `aws_region_name` or `api_version`."""
    context_window: int | None = Field(None, ge=512)
    """Tokens that the model can hold. Tool results are fitted into the room left."""
    max_result_bytes: int = Field(150_000, ge=1000)
    """Size of all tool results in one request, whatever the context window."""
    fallbacks: list[str] = Field(default_factory=list)
    """Models to try in order when this one fails before any of the answer has been sent."""
    timeout: float = Field(600, gt=0)
    """Seconds that the upstream may stay silent."""
    tool_calling: Literal["native", "prompt"] = "native"
    """`prompt` gives search to a model that cannot call functions."""
    stream_usage: bool = True
    """Ask for token counts in streams. An upstream that refuses is not asked again."""
    strip_fields: list[str] = Field(default_factory=list)
    """Fields to take out of assistant messages, for an upstream that refuses them."""

    @model_validator(mode="after")
    def _has_an_address(self) -> Self:
        if not (self.base_url or self.litellm):
            raise ValueError("set base_url (an OpenAI-compatible server) or litellm (any other upstream)")
        if self.litellm and self.model:
            raise ValueError("remove model: with litellm, the litellm value names the model")
        return self
