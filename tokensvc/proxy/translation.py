"""Put a gateway's overflow error in the words of the format's provider, which are the ones that agents look for."""

import re

from tokensvc.feedback import read_error
from tokensvc.formats import WireFormat
from tokensvc.formats.streams import events_in
from tokensvc.formats.wire_format import Excess

# Whatever is longer is no error message, and is not held back.
MAX_ERROR_BYTES = 2**20
_MAY_BE_ERROR = re.compile(rb'"error"(?!\s*:\s*null)')


def excess_in(reply: bytes, status: int, format: WireFormat, request: bytes) -> Excess | None:
    """The sizes in a reply or an event, if it is an overflow error that needs translating."""
    if not format.own_overflow or (status < 400 and not _MAY_BE_ERROR.search(reply)):
        return None
    text = reply.decode(errors="replace")
    if status <= 400 and re.search(format.own_overflow, text):
        return None
    error = text if status >= 400 else next(filter(None, map(format.error_in, events_in(text))), None)
    reading = read_error(error, status if status >= 400 else None, request) if error else None
    if reading is None or reading.kind != "context_overflow":
        return None
    size = None if reading.input_is_lower_bound and not reading.output_tokens else reading.input_tokens
    return Excess(size, reading.limit, reading.output_tokens)


class EventTranslator:
    """Holds back only the end of a chunk that is not yet a whole line, of which no client could make use."""

    def __init__(self, format: WireFormat, request: bytes) -> None:
        self._format, self._request = format, request
        self._held = b""

    def feed(self, chunk: bytes) -> bytes:
        lines = (self._held + chunk).splitlines(keepends=True)
        is_unfinished = lines and not lines[-1].endswith((b"\n", b"\r")) and len(lines[-1]) < MAX_ERROR_BYTES
        self._held = lines.pop() if is_unfinished else b""
        return b"".join(map(self._translated, lines))

    def close(self) -> bytes:
        return self._translated(self._held)

    def _translated(self, line: bytes) -> bytes:
        if line.startswith(b"data:") and (excess := excess_in(line, 200, self._format, self._request)):
            return self._format.overflow_event(excess) + line[len(line.rstrip(b"\r\n")) :]
        return line
