"""Signed reasoning, rebuilt from its pieces. The next round is refused if any of it differs."""

from gateway.messages import Json

READABLE_FIELDS = ("reasoning_content", "reasoning")
ECHOED_FIELDS = (
    *READABLE_FIELDS,
    "reasoning_details",
    "reasoning_items",
    "thinking_blocks",
    "extra_content",
    "provider_specific_fields",
)
"""What an upstream may want back on an assistant message that it wrote."""


def add_thinking(blocks: list[Json], piece: Json) -> Json | None:
    """Add a piece of Anthropic's `thinking_blocks`. Returns the block that it completes, if any."""
    if piece.get("type") == "redacted_thinking":
        blocks.append(piece)
        return piece
    if not blocks or blocks[-1]["type"] != "thinking" or blocks[-1].get("signature"):
        blocks.append({"type": "thinking", "thinking": ""})
    block, text = blocks[-1], piece.get("thinking") or ""
    signature = piece.get("signature")
    if not (signature and text == block["thinking"]):  # litellm repeats the whole text with the signature
        block["thinking"] += text
    if not signature:
        return None
    block["signature"] = signature
    return block


def add_detail(details: list[Json], piece: Json) -> None:
    """Add a piece of OpenRouter's `reasoning_details`."""
    identity = piece.get("type"), piece.get("index")
    held = next((d for d in reversed(details) if (d.get("type"), d.get("index")) == identity), None)
    if held is None or held.get("signature") or piece.get("type") == "reasoning.encrypted":
        details.append(dict(piece))
        return
    for key, value in piece.items():
        if value:
            held[key] = (held.get(key) or "") + value if key in ("text", "summary") else value
