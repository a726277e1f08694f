"""Bedrock streams in Amazon's binary event framing, with a JSON payload in each frame."""

import base64
import re
import struct
from collections.abc import Iterator
from contextlib import suppress

_PRELUDE = struct.Struct(">II4x")  # the lengths of the frame and of its headers, then a checksum
_CHECKSUM_BYTES = 4
# A model's own event, when it is invoked directly.
_WRAPPED = re.compile(rb'"bytes"\s*:\s*"([^"]*)"')


class FrameSplitter:
    def __init__(self) -> None:
        self._pending = bytearray()

    @staticmethod
    def starts(chunk: bytes) -> bool:
        """A frame begins with its length, which is under 16 MiB. No text begins with a zero."""
        return chunk.startswith(b"\0")

    @property
    def size(self) -> int:
        return len(self._pending)

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        """The JSON text of each event that this chunk completes."""
        self._pending += chunk
        while len(self._pending) >= _PRELUDE.size:
            length, header_length = _PRELUDE.unpack_from(self._pending)
            if not _PRELUDE.size + header_length + _CHECKSUM_BYTES <= length <= len(self._pending):
                return
            frame = bytes(self._pending[_PRELUDE.size : length - _CHECKSUM_BYTES])
            del self._pending[:length]
            headers, payload = frame[:header_length], frame[header_length:]
            if b":exception-type" in headers:
                payload = b'{"error":%b}' % payload
            elif b"chunk" in headers and (wrapped := _WRAPPED.search(payload)):
                with suppress(ValueError):
                    payload = base64.b64decode(wrapped[1])
            yield payload

    def close(self) -> Iterator[bytes]:
        return iter(())
