"""Each conversation's last report, found again by the digests of its messages."""

from functools import cached_property
from math import isqrt

from msgspec import Struct
from msgspec.structs import replace

from tokensvc.calibration.constants import KEPT_PREFIXES, MAX_ANCHORS
from tokensvc.calibration.point import Point

_BATCH = isqrt(2 * MAX_ANCHORS)  # at this many, copying the recent anchors costs about as much as settling them


class _Index(Struct, frozen=True, dict=True):
    newest_last: tuple[Point, ...] = ()

    @cached_property
    def by_key(self) -> dict[int, Point]:
        by_key = {digest: anchor for anchor in self.newest_last for digest, _ in anchor.prefixes}
        return by_key | {_key(anchor, anchor.messages): anchor for anchor in self.newest_last}

    def adding(self, anchor: Point) -> "_Index":
        index = _Index((*self.newest_last, anchor))
        # Copying the keys is many times faster than working them out again.
        vars(index)["by_key"] = self.by_key | _Index((anchor,)).by_key
        return index


class Anchors(Struct, frozen=True):
    """Immutable, so a report copies only the few recent ones. They join the settled ones in batches."""

    settled: _Index = _Index()
    recent: _Index = _Index()

    @classmethod
    def of(cls, newest_last: list[Point]) -> "Anchors":
        """Only the newest reports keep a place beside their conversation's last, for retries and edited turns."""
        last_turns = {anchor.conversation: anchor for anchor in newest_last}
        older = max(0, len(newest_last) - MAX_ANCHORS // 16)
        kept = [anchor for anchor in newest_last[:older] if last_turns[anchor.conversation] is anchor]
        kept += newest_last[older:]
        return cls(_Index(tuple(kept[-MAX_ANCHORS:])))

    def __len__(self) -> int:
        return len(self.settled.newest_last) + len(self.recent.newest_last)

    def all(self) -> list[Point]:
        return [*self.settled.newest_last, *self.recent.newest_last]

    def since(self, number: int) -> "Anchors":
        return self.of([anchor for anchor in self.all() if anchor.number >= number])

    def get(self, key: int) -> Point | None:
        return self.recent.by_key.get(key) or self.settled.by_key.get(key)

    def find(self, request: Point, client: str) -> Point | None:
        """The report that shares the most messages with it, provided that the two are one conversation."""
        for digest, _ in reversed(request.prefixes):
            if anchor := self.get(_key(request, digest)):
                return anchor
            # A request that shows the tools which a log lacked would have them counted twice.
            if (anchor := self.get(digest)) and not (anchor.is_partial and anchor.head != request.head):
                is_later_turn = digest == anchor.messages != request.messages
                is_alike = (anchor.tools, anchor.settings) == (request.tools, request.settings)
                # Other conversations can open with the same long message, and a wrong size must not reach them.
                is_safe = not anchor.is_jump and anchor.client in ("", client)
                if is_later_turn or (is_alike and is_safe and 2 * request.shared_with(anchor) > anchor.content):
                    return anchor
        return None

    def adding(self, report: Point) -> "Anchors":
        if not report.prefixes:
            return self
        anchor = replace(report, prefixes=report.prefixes[-KEPT_PREFIXES:])
        if len(self.recent.newest_last) >= _BATCH:
            return self.of([*self.all(), anchor])
        return Anchors(self.settled, self.recent.adding(anchor))


def _key(request: Point, messages: int) -> int:
    """Of the request that has these settings, tools and system text, and ends with those messages."""
    return (request.settings << 1) ^ request.head ^ messages
