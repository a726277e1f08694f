"""Cheap counts of the characters on which tokenizers disagree."""

from collections.abc import Iterable, Mapping

# Each UTF-8 byte maps to a class, so that a trait is a count of short strings of classes.
_BYTE_CLASSES: dict[str, Iterable[int]] = {
    "0": range(0x30, 0x3A),
    "A": range(0x41, 0x5B),
    "a": range(0x61, 0x7B),
    " ": b" \r",
    "t": b"\t",
    "\n": b"\n",
    "_": b"_",
    "x": range(0x80, 0x100),
}
# The first byte of a character tells its script well enough.
_LEAD_CLASSES: dict[str, Iterable[int]] = {
    "l": (*range(0xC2, 0xCC), 0xE1),
    "i": (0xE0,),
    "h": range(0xE3, 0xEA),
    "k": range(0xEA, 0xEE),
    "e": (0xE2, *range(0xEE, 0xF5)),
}
_SYMBOL = "."

BASIC_TRAITS = {"digits": (b"0",), "line_breaks": (b"\n",), "non_ascii": (b"x",)}
WORD_TRAITS = {
    "digit_pairs": (b"00",),
    "digit_triples": (b"000",),
    "capitals": (b"A",),
    "capitalized_words": (b"Aa",),
    "long_words": (b"aaaaaa",),
    "symbols": (b".",),
    "underscored_words": (b"_a", b"_A"),
    "dotted_words": (b"a.a", b"a.A", b"A.a"),
    "symbols_at_line_end": (b".\n",),
    "line_numbers": (b"\n0",),
    "blanks_after_tabs": (b"t  ", b"t\n"),  # as in a file that is shown with line numbers
}
SCRIPT_TRAITS = {"accented": (b"l",), "indic": (b"i",), "han_kana": (b"h",), "hangul": (b"k",), "pictographs": (b"e",)}


def _table(classes: Mapping[str, Iterable[int]]) -> bytes:
    names = {byte: name for name, members in classes.items() for byte in members}
    return "".join(names.get(byte, _SYMBOL) for byte in range(256)).encode()


_BYTE_TABLE = _table(_BYTE_CLASSES)
_LEAD_TABLE = _table(_LEAD_CLASSES)
# Basic and script traits are single bytes, so all other bytes can be dropped before they are counted, which is quicker.
_PLAIN_BYTES = bytes(byte for byte in range(256) if (_BYTE_TABLE[byte : byte + 1],) not in BASIC_TRAITS.values())
_NO_LEAD_BYTES = bytes(range(0xC0))


def add_traits(counts: dict[str, float], text: str, detailed: bool) -> None:
    """Add the text's traits to `counts`. The detailed ones only pay when the tokenizer is a stand-in."""
    encoded = text.encode(errors="replace")
    _add(counts, encoded.translate(_BYTE_TABLE, _PLAIN_BYTES), BASIC_TRAITS)
    if len(encoded) > len(text):
        _add(counts, encoded.translate(_LEAD_TABLE, _NO_LEAD_BYTES), SCRIPT_TRAITS)
    if detailed:
        _add(counts, encoded.translate(_BYTE_TABLE), WORD_TRAITS)


def _add(counts: dict[str, float], classes: bytes, traits: Mapping[str, tuple[bytes, ...]]) -> None:
    for trait, patterns in traits.items():
        for pattern in patterns:
            if found := classes.count(pattern):
                counts[trait] = counts.get(trait, 0) + found
