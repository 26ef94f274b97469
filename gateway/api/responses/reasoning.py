"""Reasoning that a client sends back, and the signed blocks that ride in `encrypted_content`."""

from base64 import b64decode, b64encode

import orjson

from gateway.api import fields
from gateway.messages import Json

_OURS = "seekgate:"


def reasoning_text(item: Json, where: str) -> str:
    name = "content" if item.get("content") else "summary"
    parts = fields.objects(item, name, where)
    return "\n\n".join(fields.required(part, "text", str, f"{where}{name}[].") for part in parts)


def pack_blocks(model: str, blocks: list[Json]) -> str:
    """Encoded, not encrypted: it holds only reasoning that the client saw, and its signature."""
    return _OURS + b64encode(orjson.dumps({"model": model, "blocks": blocks})).decode()


def signed_blocks(item: Json, model: str, where: str) -> list[Json]:
    """Those that this model signed. No other could read them, as we cannot read OpenAI's."""
    packed = fields.optional(item, "encrypted_content", str, where) or ""
    if not packed.startswith(_OURS):
        return []
    try:
        content = orjson.loads(b64decode(packed.removeprefix(_OURS)))
        return fields.objects(content, "blocks", where) if content["model"] == model else []
    except (ValueError, TypeError, KeyError):
        raise fields.wrong(f"{where}encrypted_content", "exactly as the gateway sent it") from None
