"""Connects a request in any of the chat APIs to the loop."""

from collections.abc import Collection, Hashable, Mapping

from gateway.api import fields
from gateway.api.request import HttpRequest
from gateway.errors import BadRequest
from gateway.loop.events import Emit, RunResult
from gateway.loop.request import HostedTool, RunRequest
from gateway.messages import Json
from gateway.tools.executor import ignore
from gateway.upstream.router import checked_name

_TOOLS_HEADER = "X-Seekgate-Tools"
USUAL_FIELDS = frozenset(
    {"model", "messages", "stream", "stream_options", "temperature", "max_tokens", "user"}
)
"""A chat request with only these skips the checks of all others, so none may name a tool or a fallback."""
_SUFFIXES = ("online", "offline")


async def run_loop(request: HttpRequest, run: RunRequest, emit: Emit = ignore) -> RunResult:
    """Run the loop within the team's limits, for as long as the client stays."""
    apply_overrides(request, run)
    team = request.team
    meter = request.meter or await request.admit(run.user)
    if run.stream:
        watch = request.response.while_connected(keep_alive=team.loop.keep_alive_seconds)
    else:
        watch = request.response.while_connected(deadline=team.loop.deadline_seconds)
    with watch:
        return await request.runtime.runner.run(run, team, meter, emit)


def apply_overrides(request: HttpRequest, run: RunRequest) -> None:
    """Apply the options that all APIs share: headers, and suffixes on the model's name."""
    run.named_user, run.chat_id = request.named_user(run.user), request.chat_id(run.user)
    run.user, run.is_large = request.end_user(run.user), request.is_large
    if (listed := tools_in_header(request)) is not None:
        run.narrow(listed)
    if ":" in run.model:  # other suffixes, such as Ollama's tags, stay
        name, *suffixes = run.model.split(":")
        words = [suffix.strip().lower() for suffix in suffixes]
        run.model = ":".join(
            [name, *(s for s, word in zip(suffixes, words, strict=True) if word not in _SUFFIXES)]
        )
        if "online" in words:
            run.hosted.setdefault("search", HostedTool(":online", must_search=True))
        if "offline" in words:
            run.narrow(())


def tools_in_header(request: HttpRequest) -> list[str] | None:
    if (header := request.header(_TOOLS_HEADER)) is None:
        return None
    catalog = request.runtime.toolkit.registry.catalog
    entries = [entry for entry in header.replace(",", " ").split() if entry.lower() != "none"]
    try:
        return catalog.select(list(map(catalog.check_entry, entries)))
    except ValueError as error:
        raise BadRequest(f"The {_TOOLS_HEADER} header cannot be used: {error}.") from None


def headers_named(names: Collection[bytes], headers: Mapping[bytes, bytes]) -> dict[str, str]:
    return {name.decode(): headers[name].decode("latin-1") for name in names if name in headers}


def model_name(body: Json) -> str:
    return checked_name(fields.required(body, "model", str))


def fallbacks_in(body: Json) -> list[str]:
    """Return the models that OpenRouter is asked to fall back to."""
    names = fields.strings(body, "models")
    if any(":online" in name.lower() for name in names):
        raise fields.wrong("models", "names without `:online`; put that suffix on `model`")
    return names


def user_in(body: Json) -> str | None:
    return fields.optional(body, "user", str) or fields.optional(body, "safety_identifier", str)


def situation(api: str, body: Json) -> Hashable:
    """Describe what is unusual about a request, since a refusal may be due to that alone."""
    effort = body.get("reasoning_effort") or body.get("reasoning") or body.get("output_config")
    return api, frozenset(body) - USUAL_FIELDS, effort and str(effort)[:200]


def not_applied(names: list[str]) -> list[str]:
    """Return the note for fields that are accepted and have no effect, if there are any."""
    return [f"Not applied: {', '.join(names)[:1000]}."] if names else []


def note_media(result: RunResult) -> None:
    """Add a note if the model made audio or images, which only chat completions can return."""
    if media := [name for name in ("audio", "images") if name in result.fields]:
        result.summary.notes.append(f"The model's {' and '.join(media)} need /v1/chat/completions.")
