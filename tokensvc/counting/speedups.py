"""What makes a long prompt quick to count: a cache that threads share without a lock, and the other cores."""

import os
from collections.abc import Callable, Hashable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Generic, TypeVar

Item = TypeVar("Item")
Value = TypeVar("Value")

_HELPERS = min(os.cpu_count() or 1, 4) - 1
_FEWEST_ITEMS = 16


class RecentCache(Generic[Value]):
    """Two generations of entries. A hit moves to the young one, and when that fills up the old one is dropped."""

    def __init__(self, generation_size: int) -> None:
        self._generation_size = generation_size
        self._young: dict[Hashable, Value] = {}
        self._old: dict[Hashable, Value] = {}

    def get(self, key: Hashable) -> Value | None:
        value = self._young.get(key)
        if value is None and (value := self._old.get(key)) is not None:
            self.put(key, value)
        return value

    def put(self, key: Hashable, value: Value) -> None:
        if len(self._young) >= self._generation_size:
            self._old, self._young = self._young, {}
        self._young[key] = value


def map_on_cores(work: Callable[[Item], Value], items: Sequence[Item]) -> Iterable[Value]:
    """For work that releases the GIL. Results come in any order, and no thread outlasts the call."""
    if len(items) < _FEWEST_ITEMS or not _HELPERS:
        return map(work, items)
    results = map(work, items)
    with ThreadPoolExecutor(_HELPERS, "tokensvc-tokenize") as threads:
        helpers = [threads.submit(copy_context().run, lambda: list(results)) for _ in range(_HELPERS)]
        return [*results, *(result for helper in helpers for result in helper.result())]
