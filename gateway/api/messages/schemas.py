"""Anthropic enforces schemas with optional properties. OpenAI refuses to, and fails the request."""

from gateway.api.messages.dialect import Dialect
from gateway.messages import Json


def strictness(schema: Json, dialect: Dialect) -> Json:
    """The `strict` field for a schema that the client wants enforced, where it can be asked for."""
    return {"strict": True} if dialect is Dialect.CLAUDE or _is_closed(schema) else {}


def _is_closed(node: object) -> bool:
    """Whether every object in the schema requires all its properties and allows no others."""
    if isinstance(node, list):
        return all(map(_is_closed, node))
    if not isinstance(node, dict):
        return True
    if node.get("type") == "object":
        names, required = node.get("properties", {}), node.get("required", [])
        requires_all = isinstance(names, dict) and isinstance(required, list) and len(names) == len(required)
        if not requires_all or node.get("additionalProperties") is not False:
            return False
    return all(map(_is_closed, node.values()))
