"""Download a Llama-style model with bfloat16 weights and write it as an 8-bit GGUF file for llama.cpp.

It runs in an environment of its own (see `demo.model`): python convert.py REPOSITORY OUTPUT
"""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf.utility import LocalTensor, SafetensorsLocal
from huggingface_hub import snapshot_download

_FILES = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
_EIGHT_BIT = gguf.GGMLQuantizationType.Q8_0
_HEADS_SETTING = {"q_proj": "num_attention_heads", "k_proj": "num_key_value_heads"}


def convert(source: Path, output: Path) -> None:
    config = json.loads((source / "config.json").read_bytes())
    writer = gguf.GGUFWriter(output, gguf.MODEL_ARCH_NAMES[gguf.MODEL_ARCH.LLAMA])
    _describe_network(writer, config)
    _describe_tokenizer(writer, source)
    names = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    with SafetensorsLocal(source / "model.safetensors") as tensors:
        for name, tensor in tensors.items():
            module = name.removesuffix(".weight")
            weights = _floats(tensor)
            if setting := _HEADS_SETTING.get(module.rpartition(".")[2]):
                weights = weights[_rotary_order(len(weights), config[setting])]
            target = f"{names[module]}.weight"
            if weights.ndim == 1:
                writer.add_tensor(target, weights)
            else:
                writer.add_tensor(target, gguf.quantize(weights, _EIGHT_BIT), raw_dtype=_EIGHT_BIT)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _describe_network(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    for setting, add in {
        "hidden_size": writer.add_embedding_length,
        "intermediate_size": writer.add_feed_forward_length,
        "max_position_embeddings": writer.add_context_length,
        "num_attention_heads": writer.add_head_count,
        "num_hidden_layers": writer.add_block_count,
        "num_key_value_heads": writer.add_head_count_kv,
        "rms_norm_eps": writer.add_layer_norm_rms_eps,
        "rope_theta": writer.add_rope_freq_base,
    }.items():
        add(config[setting])


def _describe_tokenizer(writer: gguf.GGUFWriter, source: Path) -> None:
    tokenizer = json.loads((source / "tokenizer.json").read_bytes())
    by_id = {number: text for text, number in tokenizer["model"]["vocab"].items()}
    kinds = [gguf.TokenType.NORMAL] * len(by_id)
    for added in tokenizer["added_tokens"]:
        kinds[added["id"]] = gguf.TokenType.CONTROL
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([by_id[number] for number in range(len(by_id))])
    writer.add_token_types(kinds)
    writer.add_add_bos_token(False)
    # The merges, the start and end tokens, and the stock chat template.
    gguf.SpecialVocab(source, load_merges=True).add_to_gguf(writer, quiet=True)


def _floats(tensor: LocalTensor) -> np.ndarray:
    values = gguf.dequantize(np.asarray(tensor.mmap_bytes()), gguf.GGMLQuantizationType.BF16)
    return values.reshape(tensor.shape)


def _rotary_order(rows: int, heads: int) -> list[int]:
    """Transformers rotates each row of a head with the one half a head further; llama.cpp, with the next."""
    size = rows // heads
    half = size // 2
    return [start + row + step for start in range(0, rows, size) for row in range(half) for step in (0, half)]


if __name__ == "__main__":
    repository, destination = sys.argv[1], Path(sys.argv[2])
    # The file gets its name only when it is whole, so an interrupted run starts again.
    with tempfile.TemporaryDirectory(dir=destination.parent) as scratch:
        snapshot_download(repository, allow_patterns=_FILES, local_dir=scratch)
        convert(Path(scratch), Path(scratch, "model.gguf"))
        Path(scratch, "model.gguf").replace(destination)
