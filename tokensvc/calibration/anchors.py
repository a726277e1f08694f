"""Reported prompts, found again by the digests of what they share with a new one."""

from collections.abc import Iterator
from functools import cached_property

from msgspec import Struct

from tokensvc.calibration.sample import Extent, Sample, Stretch
from tokensvc.calibration.terms import Array

MOST_ANCHORS = 256


class Anchor(Struct, frozen=True, array_like=True, gc=False):
    reported: int
    terms: Array
    extent: Extent
    heads: tuple[int, int, int]  # digests of the overhead, the tools and the system text
    head: int
    prefixes: tuple[int, ...]

    @classmethod
    def of(cls, sample: Sample, terms: Array, reported: int) -> "Anchor":
        heads = (sample.overhead.digest, sample.tools.digest, sample.system.digest)
        return cls(reported, terms, sample.extent, heads, sample.head, tuple(p.digest for p in sample.prefixes))

    def shared_with(self, sample: Sample) -> Extent:
        """Messages count as shared even when the system text before them changed: agents rewrite it every turn."""
        shared = next((p for p in reversed(sample.prefixes) if p.digest in self.prefixes), Stretch()).extent
        for digest, stretch in zip(self.heads, (sample.overhead, sample.tools, sample.system), strict=True):
            if digest == stretch.digest:
                shared = shared.plus(stretch.extent)
        return shared

    def keys(self) -> Iterator[int]:
        yield from (key for key in (self.heads[1], self.head) if key)
        for prefix in self.prefixes:
            yield prefix
            yield prefix ^ self.head
        yield self.identity

    @property
    def identity(self) -> int:
        return _whole(self.heads[0], self.head, self.prefixes[-1] if self.prefixes else 0)


class Anchors(Struct, frozen=True, dict=True):
    newest_last: tuple[Anchor, ...] = ()

    @cached_property
    def index(self) -> dict[int, Anchor]:
        return {key: anchor for anchor in self.newest_last for key in anchor.keys()}  # noqa: SIM118

    def candidates(self, sample: Sample) -> list[Anchor]:
        """Those that share the most first."""
        head, index = sample.head, self.index
        keys = [_whole(sample.overhead.digest, head, prefix.digest) for prefix in reversed(sample.prefixes)]
        groups = [
            keys or [_whole(sample.overhead.digest, head, 0)],
            [prefix.digest ^ head for prefix in reversed(sample.prefixes)],
            [prefix.digest for prefix in reversed(sample.prefixes)],
            [head, sample.tools.digest],
        ]
        found = (next((index[key] for key in group if key in index), None) for group in groups)
        return list({id(anchor): anchor for anchor in found if anchor is not None}.values())

    def adding(self, anchor: Anchor) -> "Anchors":
        index = self.index.copy()
        kept = self.newest_last
        dropped = index.get(anchor.identity) or (kept[0] if len(kept) >= MOST_ANCHORS else None)
        if dropped is not None:
            kept = tuple(other for other in kept if other is not dropped)
            for key in dropped.keys():  # noqa: SIM118
                if index.get(key) is dropped:
                    del index[key]
        index.update(dict.fromkeys(anchor.keys(), anchor))
        anchors = Anchors((*kept, anchor))
        # Rebuilding the index would cost more than the rest of a report. The same prompt keeps its old keys, so
        # the result is the one that a rebuild gives.
        if dropped is None or dropped is self.newest_last[0] or dropped.prefixes == anchor.prefixes:
            anchors.__dict__["index"] = index
        return anchors


def _whole(overhead: int, head: int, messages: int) -> int:
    return (overhead << 1) ^ head ^ messages
