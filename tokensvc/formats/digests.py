"""Recognize content without keeping it.

Stored anchors, edits and turns are found again by these digests, so the encoding can never change. It is spelled out
in each part's `layout`, so classes can be renamed or gain fields.
"""

import hashlib
from typing import Any, NamedTuple

from msgspec import Struct, msgpack

_encode = msgpack.Encoder().encode


class Layout(NamedTuple):
    """A part is encoded as an array of this tag and the values of these fields."""

    tag: str
    fields: tuple[str, ...]


class Digested(Struct, frozen=True, gc=False):
    @property
    def layout(self) -> Layout:
        raise NotImplementedError


def digest_of(content: object) -> bytes:
    """SHA-256 of the content as MessagePack, cut to 16 bytes."""
    try:
        encoded = _encode(as_arrays(content))
    except UnicodeEncodeError:  # MessagePack cannot hold half of a surrogate pair
        encoded = _as_ascii(content).encode()
    return hashlib.sha256(encoded).digest()[:16]


def as_arrays(content: Any) -> object:
    if type(content) is tuple or type(content) is list:
        return [each if type(each) is str else as_arrays(each) for each in content]
    if isinstance(content, Digested):
        tag, fields = content.layout
        return as_arrays((tag, *[getattr(content, name) for name in fields]))
    return content


def _as_ascii(content: Any) -> str:
    """Python's own notation, with `Tag(field=value, ...)` for a part."""
    if isinstance(content, Digested):
        tag, fields = content.layout
        return f"{tag}({', '.join(f'{name}={_as_ascii(getattr(content, name))}' for name in fields)})"
    if type(content) is tuple or type(content) is list:
        items = ", ".join(map(_as_ascii, content))
        return f"[{items}]" if type(content) is list else f"({items}{',' * (len(content) == 1)})"
    return ascii(content)
