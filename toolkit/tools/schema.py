"""A tool's JSON Schema, in the few keywords that every model accepts."""

from typing import Any

from toolkit.tools.base import Parameter, Tool


def tool_schema(tool: Tool, *, full: bool) -> dict[str, Any]:
    shown = [each for each in tool.parameters if full or each.brief is not None]
    names = {each.name for each in shown}
    parameters: dict[str, Any] = {
        "type": "object",
        "properties": {each.name: _property(each, full) for each in shown},
    }
    if required := [each.name for each in shown if each.required and names.isdisjoint(each.alternatives)]:
        parameters["required"] = required
    return {
        "name": tool.name,
        "description": tool.description if full else tool.brief,
        "parameters": parameters,
    }


def _property(parameter: Parameter, full: bool) -> dict[str, Any]:
    schema: dict[str, Any] = {"type": parameter.type}
    if parameter.type == "array":
        schema["items"] = {"type": "string"}
    if description := parameter.description if full else parameter.brief:
        schema["description"] = description
    return schema
