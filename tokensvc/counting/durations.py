"""How long a recording plays, from its header."""

import io
import re
import struct
from contextlib import suppress

from tokensvc.formats.prompt import Timing

_HEADER_BYTES = 8_192
_MAX_SECONDS = 10**7
# Matroska's elements: an id, a size with its top bit set, and the value.
_MATROSKA_DURATION = re.compile(rb"\x44\x89(?:\x84(.{4})|\x88(.{8}))", re.DOTALL)
_MATROSKA_TICK = re.compile(rb"\x2a\xd7\xb1([\x81-\x88])(.{8})", re.DOTALL)
_USUAL_TICK_NANOSECONDS = 1_000_000
# The microseconds of a frame, three other fields, and the number of frames.
_AVI_HEADER = re.compile(rb"avih.{4}(.{4}).{12}(.{4})", re.DOTALL)


def played_seconds(content: bytes, timing: Timing) -> float | None:
    """Of the part that the request asks for. None when neither the file nor the request tells."""
    # Raw samples can look like any header. Only a WAV file is often sent under their type.
    is_raw = timing.bytes_per_second and not content.startswith(b"RIFF")
    whole = len(content) / timing.bytes_per_second if is_raw else _from_header(content)
    end = min(filter(None, (whole, timing.end)), default=None)
    return None if end is None else max(end - timing.start, 0.0)


def _from_header(content: bytes) -> float | None:
    head = content[:_HEADER_BYTES]
    if head.startswith(b"\x1a\x45\xdf\xa3"):
        seconds = _matroska_seconds(head)
    elif head[8:12] == b"AVI " and (header := _AVI_HEADER.search(head)):
        seconds = int.from_bytes(header[1], "little") * int.from_bytes(header[2], "little") / 1e6
    else:
        seconds = _tagged_seconds(content)
    return seconds if seconds and 0 < seconds < _MAX_SECONDS else None


def _matroska_seconds(head: bytes) -> float | None:
    """WebM is Matroska too."""
    duration, tick = _MATROSKA_DURATION.search(head), _MATROSKA_TICK.search(head)
    if duration is None:
        return None
    ticks: float = struct.unpack(">f" if duration[1] else ">d", duration[1] or duration[2])[0]
    return ticks * (int.from_bytes(tick[2][: tick[1][0] - 0x80]) if tick else _USUAL_TICK_NANOSECONDS) / 1e9


def _tagged_seconds(content: bytes) -> float | None:
    """MP4, QuickTime and the usual audio files."""
    from tinytag import TinyTag, TinyTagException

    with suppress(TinyTagException):
        return TinyTag.get(file_obj=io.BytesIO(content), tags=False).duration
    return None
