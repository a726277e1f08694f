"""Know content again without keeping it. Digests are stored, so the encoding here can never change."""

import hashlib

import msgspec

_encode = msgspec.msgpack.Encoder().encode


def digest_of(content: object) -> bytes:
    try:
        encoded = _encode(content)
    except UnicodeEncodeError:  # a lone surrogate
        encoded = ascii(content).encode()
    return hashlib.sha256(encoded).digest()[:16]
