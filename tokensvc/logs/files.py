"""Read text as people save it. Compression and encoding are told from the content, never from the name."""

import codecs
import gzip
import io
import json
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import BinaryIO, cast

from tokensvc.errors import InvalidInputError

MOST_LINE_CHARACTERS = 64 * 2**20

_UNPACKERS: dict[bytes, Callable[[BinaryIO], io.BufferedIOBase]] = {b"\x1f\x8b": gzip.open, b"\xfd7zXZ": lzma.open}
_OTHER_ARCHIVES = (b"PK\x03\x04", b"\x28\xb5\x2f\xfd", b"BZh91AY", b"7z\xbc\xaf")
_BINARY = re.compile(r"\A%PDF-|[\x00-\x06]")
_HEAD_BYTES = 64
# No decoder gives a lone surrogate, so one can mark bad bytes, and only the line that holds them is lost.
_BAD_BYTES = "\udfff"
_MARK_BAD_BYTES = "tokensvc.mark"
codecs.register_error(_MARK_BAD_BYTES, lambda error: (_BAD_BYTES, cast(UnicodeDecodeError, error).end))


def read_text(file: BinaryIO, name: str) -> str:
    """Line ends are kept as they are, because they count."""
    with _opened(file, name) as stream:
        text = stream.read()
        if (place := text.find(_BAD_BYTES)) >= 0:
            line = text.count("\n", 0, place) + 1
            raise InvalidInputError(name, f"line {line} {_not_valid(stream)}")
    return text


def read_lines(file: BinaryIO, name: str) -> Iterator[tuple[int, str | InvalidInputError]]:
    """Number each line that is not blank, or its fault. A damaged file raises after its good lines."""
    with _opened(file, name) as stream:
        for number, line in enumerate(iter(lambda: stream.readline(MOST_LINE_CHARACTERS), ""), 1):
            if _is_unfinished(line):
                while _is_unfinished(stream.readline(MOST_LINE_CHARACTERS)):
                    pass
                yield number, InvalidInputError("line", f"is longer than {MOST_LINE_CHARACTERS:,} characters")
            elif _BAD_BYTES in line:
                yield number, InvalidInputError("line", _not_valid(stream))
            # Files that were joined have a byte order mark at each seam.
            elif line := line.lstrip("\ufeff").strip():
                yield number, line


@contextmanager
def _opened(file: BinaryIO, name: str) -> Iterator[io.TextIOWrapper]:
    try:
        head, content = _peek(file)
        if unpack := next((unpack for mark, unpack in _UNPACKERS.items() if head.startswith(mark)), None):
            head, content = _peek(unpack(content))
        if head.startswith(_OTHER_ARCHIVES):
            raise InvalidInputError(name, "is an archive; unpack it first, as only gzip and xz are read")
        encoding = json.detect_encoding(head)
        if _BINARY.search(head.decode(encoding, "ignore")):
            raise InvalidInputError(name, "is a binary file, not text")
        with io.TextIOWrapper(content, encoding, _MARK_BAD_BYTES, newline="") as stream:
            yield stream
    except EOFError:
        raise InvalidInputError(name, "is cut short: its compressed data ends early") from None
    except (gzip.BadGzipFile, zlib.error, lzma.LZMAError) as error:
        raise InvalidInputError(name, f"is damaged: {error}") from None
    except OSError as error:
        raise InvalidInputError(name, f"cannot be read: {error.strerror}") from None


class _Rewound(io.RawIOBase):
    """A stream with its first bytes put back, since a pipe cannot seek. Closing it leaves the stream open."""

    def __init__(self, head: bytes, rest: io.BufferedIOBase) -> None:
        self._head = io.BytesIO(head)
        self._rest = rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        # One read at a time: filling the buffer would lose the good bytes that come just before any damage.
        return self._head.readinto(buffer) or self._rest.readinto1(buffer)


def _peek(stream: BinaryIO | io.BufferedIOBase) -> tuple[bytes, io.BufferedReader]:
    head = stream.read(_HEAD_BYTES)
    return head, io.BufferedReader(_Rewound(head, cast(io.BufferedIOBase, stream)))


def _is_unfinished(line: str) -> bool:
    return len(line) == MOST_LINE_CHARACTERS and not line.endswith(("\n", "\r"))


def _not_valid(stream: io.TextIOWrapper) -> str:
    return f"is not valid {stream.encoding.upper().removesuffix('-SIG')}; save the file as UTF-8"
