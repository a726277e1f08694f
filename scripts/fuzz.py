"""Fuzz a reader of callers' input: `python -m scripts.fuzz error|usage|prompt [-max_total_time=60]`.

Needs `pip install atheris`. Any exception but InvalidInputError is a fault, and so is an input that takes two seconds.
Inputs are built from the words that the reader's own source holds, because random bytes seldom get past its first test.
"""

import ast
import json
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import atheris  # type: ignore[import-untyped]

with atheris.instrument_imports(include=["tokensvc"]):
    import tokensvc
    from tokensvc.catalog import Catalog
    from tokensvc.counting import measure
    from tokensvc.feedback import read_error
    from tokensvc.formats import parse_message, parse_request
    from tokensvc.formats.usage import read_cache_reads, read_usage

ODD_VALUES = (None, True, "", "\ud800", 0, -1, 0.5, 4096, 200_000, 2**31, 10**400, 1e300, float("nan"), float("inf"))
MARKS = (*"{}[]()'\":,.;+-/<>=\\\n", "\\u003e", "data:", "4096", "200,000", "128k", "9" * 30)
PROFILES = [Catalog().profile(model, "default") for model in ("gpt-4o", "claude-sonnet-4-5", "gemini-2.5-pro", "qwen3")]


class Source:
    """Turns the fuzzer's bytes into JSON values and sentences."""

    def __init__(self, data: bytes, words: list[str]) -> None:
        self._data, self._words = atheris.FuzzedDataProvider(data), words

    def pick(self, choices: Any) -> Any:
        return self._data.PickValueInList(list(choices))

    def sentence(self) -> str:
        parts = [self.pick(self.pick([MARKS, self._words])) for _ in range(self.pick(range(24)))]
        return str(self.pick([" ", ""]).join(parts) * self.pick([1] * 60 + [500]) + self._data.ConsumeUnicode(3))

    def object(self, depth: int = 0) -> dict[str, Any]:
        return {self.pick(self._words): self.value(depth + 1) for _ in range(self.pick(range(5)))}

    def value(self, depth: int = 0) -> Any:
        match self.pick(range(6 if depth < 6 else 3)):
            case 0:
                return self.pick(ODD_VALUES)
            case 1:
                return self.pick(self._words)
            case 2:
                return self.sentence()
            case 3:
                return [self.value(depth + 1) for _ in range(self.pick(range(4)))]
        return self.object(depth)


def fuzz_error(source: Source) -> None:
    read_error(source.pick([lambda value: value, json.dumps, repr])(source.value()), source.pick([None, 400, 413, 429]))


def fuzz_usage(source: Source) -> None:
    usage = source.pick([lambda value: value, json.dumps])(source.value())
    read_cache_reads(usage)
    read_usage(usage, model="claude")


def fuzz_prompt(source: Source) -> None:
    block = {"type": source.value(6), **source.object(2)}
    message = {"role": source.pick(["user", "assistant", "tool", 1]), source.pick(["content", "parts"]): [block]}
    message |= source.object(2)
    tool = {"name": "tool", source.pick(["parameters", "input_schema"]): source.object(), **source.object(3)}
    body = {source.pick(["messages", "input", "contents"]): [message], "tools": [tool], **source.object(2)}
    measure(source.pick([lambda: parse_request(body), lambda: parse_message(message)])(), source.pick(PROFILES))


TARGETS: dict[str, tuple[Callable[[Source], None], tuple[str, ...]]] = {
    "error": (fuzz_error, ("feedback/error*.py",)),
    "usage": (fuzz_usage, ("feedback/usage*.py",)),
    "prompt": (fuzz_prompt, ("prompt/*.py", "counting/schemas.py", "counting/templates/*.py")),
}


def words_in(patterns: tuple[str, ...]) -> list[str]:
    files = [file for pattern in patterns for file in Path(tokensvc.__file__).parent.glob(pattern)]
    nodes = [node for file in files for node in ast.walk(ast.parse(file.read_bytes()))]
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    texts = [str(node.value) for node in nodes if isinstance(node, ast.Constant) and node not in docstrings]
    return sorted({word for text in texts for word in re.findall(r"[$\w]{2,}", text)})


def main() -> None:
    if len(sys.argv) < 2 or sys.argv[1] not in TARGETS:
        raise SystemExit(__doc__)
    target, patterns = TARGETS[sys.argv[1]]
    words = words_in(patterns)
    for profile in PROFILES:  # Loading a tokenizer would look like a slow input.
        measure(parse_message({"role": "user", "content": "Hello"}), profile)

    def try_one(data: bytes) -> None:
        with suppress(tokensvc.InvalidInputError):
            target(Source(data, words))

    atheris.Setup([sys.argv[0], "-timeout=2", "-len_control=0", "-max_len=512", *sys.argv[2:]], try_one)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
