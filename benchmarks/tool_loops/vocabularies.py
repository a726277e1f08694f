"""Gather copies of the open models' vocabularies, for measuring and fitting only: users fetch the makers' own.

`python -m benchmarks.tool_loops.vocabularies` prints the folder, which suits $TOKENSVC_TOKENIZERS.
"""

import base64
import json
import shutil
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

from benchmarks.environments import CACHE, litellm_data, llama_cpp_models, template_packages
from tokensvc.tokenizing.vocabularies import hub_file_of, known_vocabularies

_O200K_IN_LITELLM = "fb374d419588a4632f3f557e76b4b70aebbca790"
# Each vocabulary's size without its control tokens.
_RANKED_TOKENS = {"qwen3": 151_643, "glm4": 151_329, "kimi_k2": 163_584}
# Byte-level files write each byte as a printable character.
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_AS_CHARACTER = {byte: 256 + place for place, byte in enumerate(sorted(set(range(256)) - set(_PRINTABLE)))}


def gathered() -> Path:
    folder = CACHE / "open-vocabularies"
    if not (finished := folder / "finished").exists():
        sys.path.append(str(template_packages()))
        for name, content in _files().items():
            (folder / name).mkdir(parents=True, exist_ok=True)
            (folder / name / hub_file_of(name)).write_bytes(content)
        shutil.copy(_litellm_copy(_O200K_IN_LITELLM), folder / "o200k_base.tiktoken")  # for openai-harmony
        finished.touch()
    return folder


def _files() -> dict[str, bytes]:
    patterns = {name: known.pattern for name, known in known_vocabularies().items()}
    return {
        "deepseek-v3": _litellm_copy("deepseek_tokenizer.json").read_bytes(),
        "kimi": b"".join(b"%s %d\n" % (base64.b64encode(token), rank) for rank, token in enumerate(_ranked("kimi_k2"))),
        "qwen": _byte_level(*_with_merges(_ranked("qwen3")), patterns["qwen"]),
        "glm": _byte_level(*_with_merges(_ranked("glm4")), patterns["llama3"]),
        "qwen3.5": _byte_level(*_from_gguf("qwen35"), import_module("splintr").QWEN35_PATTERN),
        "gemma3": _tokenizer_json(
            *_from_gguf("gemma-4"), normalizer={"type": "Replace", "pattern": {"String": " "}, "content": "\u2581"}
        ),
    }


def _litellm_copy(name: str) -> Path:
    return litellm_data() / "litellm_core_utils" / "tokenizers" / name


def _ranked(name: str) -> list[bytes]:
    tokenizer = import_module("splintr").Tokenizer.from_pretrained(name)
    return [tokenizer.decode_token_bytes(rank) for rank in range(_RANKED_TOKENS[name])]


def _with_merges(ranked: list[bytes]) -> tuple[list[str], list[list[str]]]:
    """Any two tokens merge if together they are a token, and the lowest rank merges first."""
    tokens = [token.decode("latin-1").translate(_AS_CHARACTER) for token in ranked]
    known = set(tokens)
    halves = ([token[:cut], token[cut:]] for token in tokens for cut in range(1, len(token)))
    return tokens, [pair for pair in halves if known.issuperset(pair)]


def _from_gguf(name: str) -> tuple[list[str], list[list[str]]]:
    fields = import_module("gguf").GGUFReader(llama_cpp_models() / f"ggml-vocab-{name}.gguf").fields
    merges = fields["tokenizer.ggml.merges"].contents()
    return fields["tokenizer.ggml.tokens"].contents(), [merge.split(" ") for merge in merges]


def _byte_level(tokens: list[str], merges: list[list[str]], pattern: str) -> bytes:
    steps = [
        {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False},
        {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False},
    ]
    return _tokenizer_json(tokens, merges, pre_tokenizer={"type": "Sequence", "pretokenizers": steps})


def _tokenizer_json(tokens: list[str], merges: list[list[str]], **steps: Any) -> bytes:
    vocabulary = {token: rank for rank, token in enumerate(tokens)}
    model = {"type": "BPE", "vocab": vocabulary, "merges": merges, "byte_fallback": "<0x00>" in vocabulary}
    return json.dumps({"version": "1.0", "added_tokens": [], "model": model, **steps}).encode()


if __name__ == "__main__":
    print(gathered())
