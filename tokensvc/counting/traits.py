"""Cheap counts of the characters on which tokenizers disagree."""


def _classes() -> bytes:
    table = bytearray(b"." * 128 + b"x" * 128)
    table[ord("0") : ord("9") + 1] = b"0" * 10
    table[ord("\n")] = ord("\n")
    return bytes(table)


_CLASSES = _classes()


def text_traits(encoded: bytes) -> dict[str, float]:
    classes = encoded.translate(_CLASSES)
    return {"digits": classes.count(b"0"), "line_breaks": classes.count(b"\n"), "non_ascii": classes.count(b"x")}
