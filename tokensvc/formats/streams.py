"""Read a provider's reply as its bytes arrive: server-sent events, JSON lines, or one JSON document."""

import codecs
import json
import re
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

from tokensvc.formats.reading import Json, objects_in
from tokensvc.formats.registry import FORMATS
from tokensvc.formats.wire_format import WireFormat

_MOST_BYTES = 32 * 1024 * 1024
# Figures are cumulative, so the first event and the last few say everything.
_LAST_EVENTS = 4
_HOLDERS = "|".join(name for format in FORMATS.values() for name in format.usage_names.holders.split())
_TELLING = re.compile(rf'"(?:{_HOLDERS})"\s*:\s*\{{|"error"\s*(?::\s*[{{"]|[,}}])'.encode())


class EventSplitter:
    """Splits bytes into the JSON text of each event. It goes by content, as gateways mislabel their content types."""

    def __init__(self) -> None:
        self._line = bytearray()
        self._event = bytearray()
        self._is_sse = False

    @property
    def size(self) -> int:
        return len(self._line) + len(self._event)

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        """The events that this chunk completes."""
        for piece in chunk.splitlines(keepends=True):
            # A line that ends in CR is held back, as LF may follow in the next chunk.
            if self._line.endswith(b"\r") and piece != b"\n":
                yield from self._end_line()
            self._line += piece
            if piece.endswith(b"\n"):
                yield from self._end_line()

    def close(self) -> Iterator[bytes]:
        yield from self._end_line()
        yield from self._end_event()

    def _end_line(self) -> Iterator[bytes]:
        line = bytes(self._line).removeprefix(codecs.BOM_UTF8).strip()
        self._line.clear()
        if line.startswith(b"data:"):
            self._is_sse, line = True, line[5:].lstrip()
        elif self._is_sse:
            if not line:
                yield from self._end_event()
            return
        # Within one JSON document, only these can follow a closing brace.
        if self._event.endswith(b"}") and line[:1] not in b",}]":
            yield from self._end_event()
        if self._event or line.startswith((b"{", b"[")):
            self._event += line

    def _end_event(self) -> Iterator[bytes]:
        event = bytes(self._event)
        self._event.clear()
        if event:
            yield event


class ReplyReader:
    """`feed` runs beside the real call, so it only sets a few events aside. Parsing waits for `outcome`."""

    def __init__(self, format: WireFormat, status: int) -> None:
        self.status = status
        self._format = format
        self._splitter = EventSplitter()
        self._error = bytearray()
        self._first: list[bytes] = []
        self._last: deque[bytes] = deque(maxlen=_LAST_EVENTS)
        self._is_too_large = False

    @property
    def size(self) -> int:
        return len(self._error) + self._splitter.size + sum(map(len, (*self._first, *self._last)))

    def feed(self, chunk: bytes) -> None:
        if self._is_too_large or len(self._error) + self._splitter.size + len(chunk) > _MOST_BYTES:
            self._is_too_large, self._splitter, self._error = True, EventSplitter(), bytearray()
        elif self.status >= 400:
            self._error += chunk
        else:
            self._keep(self._splitter.feed(chunk))

    def outcome(self) -> dict[str, Any] | None:
        """The `error` or `usage` field of a report. It holds none of the reply's text."""
        if self.status >= 400:
            return {"error": self._error.decode(errors="replace")}
        self._keep(self._splitter.close())
        usages = []
        for event in _decoded([*self._first, *self._last]):
            if error := self._format.error_in(event):
                return {"error": error}
            if isinstance(usage := self._format.usage_in(event), dict) and usage:
                usages.append(usage)
        return {"usage": usages} if usages else None

    def _keep(self, events: Iterable[bytes]) -> None:
        for event in filter(_TELLING.search, events):
            (self._last if self._first else self._first).append(event)


def events_in(text: str) -> list[Json]:
    """Every event of a reply that is already whole."""
    splitter = EventSplitter()
    return list(_decoded([*splitter.feed(text.encode(errors="replace")), *splitter.close()]))


def _decoded(events: Iterable[bytes]) -> Iterator[Json]:
    for event in events:
        try:
            value = json.loads(event)
        except (ValueError, RecursionError):
            continue
        yield from objects_in(value if isinstance(value, list) else [value])
