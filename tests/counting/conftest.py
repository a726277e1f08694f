import json

import pytest

from tokensvc.catalog import Catalog
from tokensvc.counting import measure
from tokensvc.formats import parse_request


@pytest.fixture(autouse=True)
def fetched(tmp_path, monkeypatch):
    """An empty folder of fetched tokenizers, in place of the user's."""
    monkeypatch.setenv("TOKENSVC_TOKENIZERS", str(tmp_path / "fetched"))
    return tmp_path / "fetched"


@pytest.fixture(scope="session")
def catalog():
    return Catalog()


@pytest.fixture
def count(catalog):
    """Measures a request. Gives the summed counts, with the prior's `estimate` and the `warnings`."""

    def count(model, body, gateway="default"):
        profile, prompt = catalog.profile(model, gateway), parse_request(body)
        measured = measure(prompt, profile)
        totals = {}
        for block in measured.blocks:
            for name, amount in block.counts.items():
                totals[name] = totals.get(name, 0) + amount
        weights = profile.prior(prompt.format).weights
        estimate = sum(weights.get(name, 0) * amount for name, amount in totals.items())
        return {**totals, "estimate": estimate, "warnings": " ".join(measured.warnings)}

    return count


@pytest.fixture
def write_tokenizer():
    """Writes a tokenizer.json with one token for each byte, and one for "ab". It asks for truncation to 4 tokens."""

    def write(folder):
        printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
        alphabet = [*map(chr, printable), *map(chr, range(256, 256 + 256 - len(printable)))]
        byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
        flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
        vocabulary = {token: index for index, token in enumerate([*alphabet, "ab"])}
        document = {
            "version": "1.0",
            "truncation": {"direction": "Right", "max_length": 4, "strategy": "LongestFirst", "stride": 0},
            "added_tokens": [{"id": 257, "content": "<end>", "special": True, **flags}],
            "pre_tokenizer": byte_level,
            "decoder": byte_level,
            "model": {"type": "BPE", "vocab": vocabulary, "merges": [["a", "b"]]},
        }
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "tokenizer.json").write_text(json.dumps(document))
        return folder / "tokenizer.json"

    return write
