"""SmolLM2-135M-Instruct from the Hugging Face Hub, converted for llama.cpp once and kept under .cache/."""

import json
import struct
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

from benchmarks.environments import CACHE, gguf_package

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
# The keys of a GGUF file, and where the model's configuration has their values.
SIZES = {
    "block_count": "num_hidden_layers",
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
}
FRACTIONS = {"rope.freq_base": "rope_theta", "attention.layer_norm_rms_epsilon": "rms_norm_eps"}


def model_file():
    path = CACHE / "SmolLM2-135M-Instruct-F16.gguf"
    if not path.exists():
        sys.path.append(str(gguf_package()))
        _convert(unfinished := path.with_suffix(".part"))
        unfinished.rename(path)
    return path


def _download(name):
    return Path(hf_hub_download(REPOSITORY, name))


def _convert(path):
    gguf, config = import_module("gguf"), json.loads(_download("config.json").read_bytes())
    file = gguf.GGUFWriter(path, arch="llama")
    for key, source in SIZES.items():
        file.add_uint32(f"llama.{key}", config[source])
    for key, source in FRACTIONS.items():
        file.add_float32(f"llama.{key}", config[source])
    _add_tokenizer(file, config, gguf.TokenType)
    renamed = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    for name, values in _tensors(_download("model.safetensors")):
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            values = values[_paired_rows(len(values), head_size)]
        file.add_tensor(
            renamed[name.removesuffix(".weight")] + ".weight", values.astype(np.float16) if values.ndim == 2 else values
        )
    for write in (file.write_header_to_file, file.write_kv_data_to_file, file.write_tensors_to_file, file.close):
        write()


def _add_tokenizer(file, config, kinds):
    document = json.loads(_download("tokenizer.json").read_bytes())
    by_id = {id: token for token, id in document["model"]["vocab"].items()}
    controls = {added["id"] for added in document["added_tokens"]}
    fields = {
        "tokens": [by_id[id] for id in range(len(by_id))],
        "token_type": [int(kinds.CONTROL if id in controls else kinds.NORMAL) for id in range(len(by_id))],
        "merges": [" ".join(pair) if isinstance(pair, list) else pair for pair in document["model"]["merges"]],
    }
    for key, values in fields.items():
        file.add_array(f"tokenizer.ggml.{key}", values)
    for key, text in {"model": "gpt2", "pre": "smollm"}.items():
        file.add_string(f"tokenizer.ggml.{key}", text)
    for key in ("bos_token_id", "eos_token_id"):
        file.add_uint32(f"tokenizer.ggml.{key}", config[key])
    file.add_bool("tokenizer.ggml.add_bos_token", False)
    file.add_chat_template(json.loads(_download("tokenizer_config.json").read_bytes())["chat_template"])


def _tensors(path):
    """The file holds bfloat16, which numpy lacks. Two zero bytes below each number make it a float32."""
    with path.open("rb") as file:
        (header_size,) = struct.unpack("<Q", file.read(8))
        header = json.loads(file.read(header_size))
        header.pop("__metadata__", None)
        for name, place in header.items():
            file.seek(8 + header_size + place["data_offsets"][0])
            halves = np.zeros((np.prod(place["shape"]), 2), "<u2")
            halves[:, 1] = np.fromfile(file, "<u2", len(halves))
            yield name, halves.view("<f4").reshape(place["shape"])


def _paired_rows(rows, head_size):
    """Hugging Face rotates a head's first half with its second, and llama.cpp rotates neighbours."""
    within_head = [row // 2 + row % 2 * head_size // 2 for row in range(head_size)]
    return [start + row for start in range(0, rows, head_size) for row in within_head]
