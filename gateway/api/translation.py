"""What the formats that are translated to chat completions share: Responses and Messages."""

import re

from gateway.api.converse import converse
from gateway.api.hosted import take_suffixes
from gateway.api.request import Request
from gateway.loop.ask import Ask
from gateway.loop.events import Answer, Emit
from gateway.messages import Json
from gateway.upstream.errors import UpstreamError
from gateway.upstream.models import Model

_OPENAI_MODEL = re.compile(r"(?:openai/|azure/)?(?:gpt-(?:4[o.]|[5-9])|o\d)")
_OPENAI_URL = re.compile(r"https://(?:[\w.-]+\.)?(?:api\.openai|openai\.azure)\.com(?:[:/]|$)", re.IGNORECASE)
_ABOUT_EFFORT = re.compile(r"reasoning[_. ]effort|support thinking", re.IGNORECASE)


def model_name(body: Json) -> str:
    """Without the gateway's suffixes, which the body keeps."""
    named = {"model": body.get("model")}
    take_suffixes(named)
    return str(named["model"])


def is_openai(model: Model) -> bool:
    return bool(_OPENAI_MODEL.match(model.upstream_name) or _OPENAI_URL.match(model.settings.base_url or ""))


def cap_field(model: Model) -> str:
    """OpenAI's reasoning models refuse the old name, and many other servers know no other."""
    return "max_completion_tokens" if is_openai(model) and not model.settings.litellm else "max_tokens"


def not_applied(names: list[str]) -> list[str]:
    """The note for fields that are accepted and have no effect, if there are any."""
    return [f"Not applied: {', '.join(names)[:1000]}."] if names else []


async def converse_translated(request: Request, ask: Ask, emit: Emit, notes: list[str]) -> Answer:
    """The answer's notes gain `notes`, and whatever else could not be carried over."""
    try:
        answer = await converse(request, ask, emit)
    except UpstreamError as error:
        # Coding agents ask every model to reason, and their users cannot always stop that.
        if not (_refuses_effort(ask, error) and request.visit and request.visit.is_unused):
            raise
        effort = ask.body.pop("reasoning_effort")
        notes = [
            *notes,
            f"The model refused a reasoning effort of `{effort[:20]}`, and answered without one.",
        ]
        answer = await converse(request, ask, emit)
    answer.summary["notes"] += notes
    if media := [name for name in ("audio", "images") if name in answer.fields]:
        answer.summary["notes"].append(f"The model's {' and '.join(media)} need /v1/chat/completions.")
    return answer


def _refuses_effort(ask: Ask, error: UpstreamError) -> bool:
    is_named = _ABOUT_EFFORT.search(f"{error.param} {error.message}")
    return bool(error.blames_the_request and is_named and "reasoning_effort" in ask.body)
