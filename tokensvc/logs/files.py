"""Read text as people save it. Compression and encoding are told from the content, never from the name."""

import gzip
import io
import json
import lzma
import re
import sys
import zlib
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, NamedTuple

import filetype

from tokensvc.errors import InvalidInputError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAX_LINE_CHARACTERS = 64 * 2**20

AS_LINES = "save one call a line, as `jq -c '.[]'` does"

_PACKINGS = {"gz": gzip, "xz": lzma, "zst": zstd}
_ARCHIVES = ("zip", "7z", "bz2", "rar", "tar")
_HEAD_BYTES = 64
_BINARY = re.compile(r"\A%PDF-|[\x00-\x06]")
# Bytes that are no UTF-8 become these, so that only the line that holds them is lost.
_BAD_BYTE = re.compile("[\udc80-\udcff]")
_NOT_UTF_8 = "is not valid UTF-8; save the file as UTF-8"


class Line(NamedTuple):
    number: int
    text: str | InvalidInputError
    is_ended: bool = True  # a last line with no line end may still be being written


def read_text(file: BinaryIO, name: str) -> str:
    """Line ends are kept as they are, because they count."""
    with _opened(file, name) as stream:
        text = stream.read()
    if bad := _BAD_BYTE.search(text):
        line = text.count("\n", 0, bad.start()) + 1
        raise InvalidInputError(name, f"line {line} {_NOT_UTF_8}")
    return text


def read_lines(file: BinaryIO, name: str) -> Generator[Line]:
    """Number each line that is not blank, or its fault. A damaged file raises after its good lines."""
    with _opened(file, name) as stream:
        for number, line in enumerate(iter(lambda: stream.readline(MAX_LINE_CHARACTERS), ""), 1):
            is_ended = line.endswith(("\n", "\r"))
            if _is_unfinished(line):
                while _is_unfinished(stream.readline(MAX_LINE_CHARACTERS)):
                    pass
                too_long = f"is longer than {MAX_LINE_CHARACTERS:,} characters; {AS_LINES}"
                yield Line(number, InvalidInputError("line", too_long))
            elif not line.isascii() and _BAD_BYTE.search(line):
                yield Line(number, InvalidInputError("line", _NOT_UTF_8), is_ended)
            # Files that were joined have a byte order mark at each seam.
            elif line := line.lstrip("\ufeff").strip():
                yield Line(number, line, is_ended)


@contextmanager
def _opened(file: BinaryIO, name: str) -> Iterator[io.TextIOWrapper]:
    buffered = io.BufferedReader(file)  # type: ignore[type-var]
    try:
        content: Any = buffered
        kind = filetype.guess_extension(content.peek(_HEAD_BYTES))
        if kind in _ARCHIVES:
            raise InvalidInputError(name, "is an archive; unpack it first, as only gzip, xz and zstd are read")
        if kind in _PACKINGS:
            content = _PACKINGS[kind].open(content)
        head = content.peek(_HEAD_BYTES)[:_HEAD_BYTES]
        encoding = json.detect_encoding(head)
        if _BINARY.search(head.decode(encoding, "ignore")):
            raise InvalidInputError(name, "is a binary file, not text")
        stream = io.TextIOWrapper(content, encoding, "surrogateescape", newline="")
        yield stream
    except EOFError:
        raise InvalidInputError(name, "is cut short: its compressed data ends early") from None
    except UnicodeError:
        raise InvalidInputError(name, f"is not valid {encoding.upper()}; save the file as UTF-8") from None
    except (gzip.BadGzipFile, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
        raise InvalidInputError(name, f"is damaged: {error}") from None
    except OSError as error:
        raise InvalidInputError(name, f"cannot be read: {error.strerror}") from None
    finally:
        buffered.detach()  # the file is its caller's to close


def _is_unfinished(line: str) -> bool:
    return len(line) == MAX_LINE_CHARACTERS and not line.endswith(("\n", "\r"))
