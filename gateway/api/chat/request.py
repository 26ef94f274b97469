"""A chat completions request is the loop's own format, so it needs only checking."""

from gateway.api import fields
from gateway.api.hosted import take_hosted
from gateway.api.run import USUAL_FIELDS, fallbacks_in, model_name, situation, user_in
from gateway.loop.request import RunRequest, Translation
from gateway.messages import Json
from toolkit.json_text import repair_arguments

_CHECKED = frozenset({"model", "models", "messages", "tools", "functions", "plugins", "web_search_options"})


def parse_request(body: Json) -> RunRequest:
    has_options = not USUAL_FIELDS.issuperset(body)
    if has_options:
        fields.refuse_other_spellings(body, _CHECKED)
    _check_messages(body)
    fields.optional(body, "stream_options", dict)
    other_models = fallbacks_in(body) if has_options else ()
    run = RunRequest(
        "chat",
        model_name(body),
        lambda _model, _profile: Translation("chat", body, other_models=other_models),
        situation("chat", body),
        stream=bool(fields.optional(body, "stream", bool)),
        user=user_in(body),
    )
    if has_options:
        _take_options(body, run)
    return run


def _take_options(body: Json, run: RunRequest) -> None:
    fields.optional(body, "response_format", dict)
    fields.objects(body, "functions")
    if not isinstance(body.get("tool_choice"), str | dict | None):
        raise fields.wrong("tool_choice", "a string or an object")
    run.choices = fields.count(body, "n", least=1) or 1
    run.max_tool_calls = fields.count(body, "max_tool_calls")
    body.pop("max_tool_calls", None)
    take_hosted(body, run.hosted)


def _check_messages(body: Json) -> None:
    if not (messages := fields.objects(body, "messages")):
        raise fields.wrong("messages", "an array of at least one message")
    for position, message in enumerate(() if fields.is_plain_chat(messages) else messages):
        content = message.get("content")
        if type(content) is str and type(message.get("role")) is str and "tool_calls" not in message:
            continue
        where = f"messages[{position}]."
        fields.required(message, "role", str, where)
        if type(content) is not str:
            if content is not None and type(content) is not list:
                raise fields.wrong(f"{where}content", "a string or an array of parts")
            fields.objects(message, "content", where)
        for call in fields.objects(message, "tool_calls", where):
            fields.optional(call, "id", str, f"{where}tool_calls[].")
            repair_arguments(call.get("function"))
