"""Embeddings from an upstream that is not OpenAI-compatible."""

import struct
from base64 import b64encode

from gateway.messages import Json
from gateway.upstream.via_litellm import LitellmUpstream, _translating_errors, load_litellm

_REQUEST_FIELDS = ("input", "dimensions")
"""litellm would take any other, such as `api_base`, for a setting of its own."""


class LitellmEmbeddings(LitellmUpstream):
    async def embed(self, model: str, body: Json) -> Json:
        litellm = await load_litellm()
        arguments = {name: body[name] for name in _REQUEST_FIELDS if name in body} | {"model": model}
        reply = await _translating_errors(litellm.aembedding(**(self._arguments | arguments)))
        # OpenAI's SDKs ask for base64 unless told otherwise, and most providers lack it.
        encode = _as_base64 if body.get("encoding_format") == "base64" else list
        data = [
            {"object": "embedding", "index": index, "embedding": encode(item["embedding"])}
            for index, item in enumerate(reply.data)
        ]
        tokens = (reply.usage.prompt_tokens or reply.usage.total_tokens) if reply.usage else 0
        usage = {"prompt_tokens": tokens, "total_tokens": tokens}
        return {"object": "list", "model": reply.model or model, "data": data, "usage": usage}


def _as_base64(vector: list[float]) -> str:
    return b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()
