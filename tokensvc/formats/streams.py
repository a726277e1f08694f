"""Pick the usage or the error out of a provider's reply, whole or streamed."""

import json
import re
from collections import deque
from typing import Any

_MOST_BYTES = 32 * 1024 * 1024
# Figures are cumulative, so the first event and the last few say everything.
_LAST_EVENTS = 4
_TELLING = re.compile(rb'"usage"\s*:\s*\{|"error"\s*(?::\s*[{"]|[,}])')


class ReplyReader:
    """`feed` runs in the caller's thread, so it only sets bytes aside. Parsing waits for `outcome`."""

    def __init__(self, status: int) -> None:
        self.status = status
        self._is_stream: bool | None = False if status >= 400 else None
        self._is_too_large = False
        self._unread = bytearray()
        self._event = bytearray()
        self._first: list[bytes] = []
        self._last: deque[bytes] = deque(maxlen=_LAST_EVENTS)

    @property
    def size(self) -> int:
        return len(self._unread) + len(self._event) + sum(map(len, (*self._first, *self._last)))

    def feed(self, chunk: bytes) -> None:
        if len(self._unread) + len(self._event) + len(chunk) > _MOST_BYTES:
            self._is_too_large = True
        if self._is_too_large:
            self._unread.clear()
            self._event.clear()
            return
        self._unread += chunk
        # Gateways mislabel their content types, so the first character decides.
        if self._is_stream is None and (start := self._unread.lstrip(b" \t\r\n\xef\xbb\xbf")[:1]):
            self._is_stream = start != b"{"
        if self._is_stream and b"\n" in chunk:
            *lines, self._unread = self._unread.split(b"\n")
            for line in lines:
                self._read_line(line)

    def outcome(self) -> dict[str, Any] | None:
        """The `error` or `usage` field of a report."""
        if self.status >= 400:
            return {"error": self._unread.decode(errors="replace")}
        if self._is_stream:
            self.feed(b"\n\n")
        usages = []
        for event in map(_parse, [*self._first, *self._last] if self._is_stream else [bytes(self._unread)]):
            if error := _error_in(event):
                return {"error": error}
            usages += _usages_in(event)
        return {"usage": usages} if usages else None

    def _read_line(self, line: bytearray) -> None:
        if line.startswith(b"data:"):
            self._event += line[5:]
        elif not line.strip():
            if _TELLING.search(self._event):
                (self._last if self._first else self._first).append(bytes(self._event))
            self._event.clear()


def _parse(text: bytes) -> dict[str, Any]:
    try:
        return _object(json.loads(text))
    except (ValueError, RecursionError):
        return {}


def _error_in(event: dict[str, Any]) -> object:
    if event.get("type") == "error" and "error" not in event:
        return {"code": event.get("code"), "message": event.get("message")}
    return event.get("error") or _object(event.get("response")).get("error")


def _usages_in(event: dict[str, Any]) -> list[dict[str, Any]]:
    choices = event.get("choices")
    # Moonshot streams its usage inside the first choice.
    holders = [event, event.get("message"), event.get("response"), *(choices[:1] if isinstance(choices, list) else ())]
    return [usage for holder in holders if (usage := _object(_object(holder).get("usage")))]


def _object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
