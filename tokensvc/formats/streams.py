"""Read a provider's reply as its bytes arrive: server-sent events, JSON lines, or one JSON document."""

import codecs
import json
import re
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

from tokensvc.formats.aws_events import FrameSplitter
from tokensvc.formats.reading import Json, objects_in, plain_key, plain_keys, value_at
from tokensvc.formats.registry import FORMATS
from tokensvc.formats.wire_format import WireFormat

_MAX_BYTES = 32 * 1024 * 1024
# Figures are cumulative, so the first event and the last few say everything.
_LAST_EVENTS = 4
FULL_WINDOW = "model_context_window_exceeded"
# With the words of Mistral and of gateways.
_FULL_WINDOW_REASONS = (FULL_WINDOW, "context_window_exceeded", "context_length_exceeded", "model_length")
_ANY_FULL_WINDOW = "|".join(_FULL_WINDOW_REASONS)
_STOP_KEYS = frozenset(plain_keys("finish_reason native_finish_reason stop_reason rawFinishReason reason"))
_STOP_HOLDERS = frozenset(
    plain_keys("choices data delta incomplete_details message messageStop response response_metadata")
)
_MISS_REASONS = [
    f"{holder}{path}"
    for holder in ("", "message.", "delta.", "response.")
    for path in ("diagnostics.cache_miss_reason.type", "prompt_cache_diagnostics.reason")
]
# Their other values, such as `unavailable`, say that the provider does not know.
_IS_A_MISS_REASON = re.compile("[a-z_]{1,40}_(changed|compacted)")
# A reply holds its usage in an object, or has the input count at its top.
_USAGE_KEYS = "|".join(
    name for format in FORMATS.values() for name in f"{format.usage_names.holders} {format.usage_names.input}".split()
)
_TELLING = re.compile(
    rf'"(?:{_USAGE_KEYS})"\s*:\s*[{{\d]|"error"\s*(?::\s*[{{"]|[,}}])|"(?:{_ANY_FULL_WINDOW})"'.encode()
)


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
    """`feed` runs beside the real call, so once the model answers it only sets a few events aside."""

    def __init__(self, format: WireFormat, status: int, only_counts: bool = False) -> None:
        self.status, self.only_counts = status, only_counts
        self._format = format
        self._splitter: EventSplitter | FrameSplitter = EventSplitter()
        self.has_output = False
        self._has_begun = False
        self._error = bytearray()
        self._first: list[bytes] = []
        self._last: deque[bytes] = deque(maxlen=_LAST_EVENTS)
        self._is_too_large = False

    @property
    def size(self) -> int:
        return len(self._error) + self._splitter.size + sum(map(len, (*self._first, *self._last)))

    def feed(self, chunk: bytes) -> None:
        if not self._has_begun and FrameSplitter.starts(chunk):
            self._splitter = FrameSplitter()
        self._has_begun |= bool(chunk)
        if self._is_too_large or len(self._error) + self._splitter.size + len(chunk) > _MAX_BYTES:
            self._is_too_large, self._splitter, self._error = True, EventSplitter(), bytearray()
        elif self.status >= 400:
            self._error += chunk
        else:
            self._keep(self._splitter.feed(chunk))

    @property
    def has_error_event(self) -> bool:
        return any(map(self._format.error_in, _decoded([*self._first, *self._last])))

    def close(self) -> None:
        self._keep(self._splitter.close())

    def outcome(self) -> dict[str, Any] | None:
        """The `error` or `usage` field of a report. It holds none of the reply's text."""
        if self.status >= 400:
            return {"error": self._error.decode(errors="replace")}
        self.close()
        usages: list[Json] = []
        events = list(_decoded([*self._first, *self._last]))
        for event in events:
            if error := self._format.error_in(event):
                return {"error": error}
            if isinstance(usage := event if self.only_counts else self._format.usage_in(event), dict) and usage:
                usages.append(usage)
        if stopped_for_context(events):
            usages.append({"stop_reason": FULL_WINDOW})
        if usages and (reason := cache_miss_reason(events)):
            usages.append({"prompt_cache_diagnostics": {"reason": reason}})
        return {"usage": usages} if usages else None

    def _keep(self, events: Iterable[bytes]) -> None:
        for event in events:
            self.has_output = self.has_output or any(map(self._format.holds_output, _decoded([event])))
            if self.only_counts or _TELLING.search(event):
                (self._last if self._first else self._first).append(event)


def events_in(text: str) -> list[Json]:
    """Every event of a reply that is already whole."""
    splitter = EventSplitter()
    return list(_decoded([*splitter.feed(text.encode(errors="replace")), *splitter.close()]))


def stopped_for_context(reply: object, levels: int = 5) -> bool:
    """Whether a reply or its events give a full window as the reason to stop, which some servers do with a 200."""
    if isinstance(reply, str):
        return re.search(_ANY_FULL_WINDOW, reply) is not None and stopped_for_context(events_in(reply), levels)
    if callable(dump := getattr(reply, "model_dump", None)):
        reply = dump()
    if isinstance(reply, dict):
        if any(plain_key(key) in _STOP_KEYS and value in _FULL_WINDOW_REASONS for key, value in reply.items()):
            return True
        reply = [value for key, value in reply.items() if plain_key(key) in _STOP_HOLDERS and type(value) is not str]
    return (
        levels > 0 and isinstance(reply, list | tuple) and any(stopped_for_context(each, levels - 1) for each in reply)
    )


def cache_miss_reason(reply: object) -> str | None:
    """Anthropic and OpenAI say why their cache missed, in a reply or its events, when the request asks them to."""
    if isinstance(reply, str):
        reply = events_in(reply) if "diagnostics" in reply else []
    if callable(dump := getattr(reply, "model_dump", None)):
        reply = dump()
    events = objects_in(reply if isinstance(reply, list | tuple) else [reply])
    reasons = (value_at(event, path) for event in events for path in _MISS_REASONS)
    return next((each for each in reasons if isinstance(each, str) and _IS_A_MISS_REASON.fullmatch(each)), None)


def _decoded(events: Iterable[bytes]) -> Iterator[Json]:
    for event in events:
        try:
            value = json.loads(event)
        except (ValueError, RecursionError):
            continue
        yield from objects_in(value if isinstance(value, list) else [value])
