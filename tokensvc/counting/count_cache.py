"""Counts of the blocks that were seen lately, by their digests."""

from collections.abc import Callable, Hashable

from tokensvc.catalog import Profile
from tokensvc.counting.measure import Counts
from tokensvc.counting.tally import Tally

Counted = tuple[Counts, tuple[str, ...]]  # with the warnings that counting gave


class RecentCache:
    """Threads share it without a lock. It has two generations of entries.

    A hit moves to the young one, and when that fills up the old one is dropped.
    """

    def __init__(self, generation_size: int) -> None:
        self._generation_size = generation_size
        self._young: dict[Hashable, Counted] = {}
        self._old: dict[Hashable, Counted] = {}

    def get(self, key: Hashable) -> Counted | None:
        value = self._young.get(key)
        if value is None and (value := self._old.get(key)) is not None:
            self.put(key, value)
        return value

    def put(self, key: Hashable, value: Counted) -> None:
        if len(self._young) >= self._generation_size:
            self._old, self._young = self._young, {}
        self._young[key] = value


# An entry is under a kilobyte and holds no text, so a full cache takes at most about 60 MB.
cache = RecentCache(generation_size=30_000)


def scope_of(profile: Profile) -> str:
    """Everything in a profile on which counts depend."""
    vocabulary = profile.vocabulary
    return f"{profile.family} {profile.tokenizer_source} {vocabulary.file} {vocabulary.version}"


def cached_count(identity: tuple[Hashable, ...], count: Callable[[Tally], None], profile: Profile) -> Counted:
    key = (*identity, scope_of(profile))
    if (counted := cache.get(key)) is None:
        count(tally := Tally(profile))
        counted = remember(key, tally)
    return counted


def remember(key: Hashable, tally: Tally) -> Counted:
    counted = (tally.counts, tuple(tally.warnings))
    cache.put(key, counted)
    return counted
