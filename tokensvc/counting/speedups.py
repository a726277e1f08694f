"""What makes a long prompt quick to count: a cache that threads share without a lock, and the other cores."""

import os
import threading
from collections.abc import Callable, Hashable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Generic, TypeVar

Item = TypeVar("Item")
Value = TypeVar("Value")

_HELPERS = min(os.cpu_count() or 1, 4) - 1
_MIN_ITEMS = 16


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


class _OtherCores:
    """The threads are kept between calls, because tiktoken builds its automata anew in each new one."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._pool: ThreadPoolExecutor | None = None

    def map(self, work: Callable[[Item], Value], items: Sequence[Item]) -> Iterable[Value]:
        """For work that releases the GIL. Results come in any order.

        The caller works too, so it never waits for threads that are busy elsewhere.
        """
        remaining = map(work, items)
        if len(items) < _MIN_ITEMS or not _HELPERS:
            return remaining
        with self._lock:
            self._pool = self._pool or ThreadPoolExecutor(_HELPERS, "tokensvc-tokenize")
            shares = [self._pool.submit(copy_context().run, lambda: list(remaining)) for _ in range(_HELPERS)]
        results = list(remaining)
        for share in shares:
            if not share.cancel():
                results += share.result()
        return results

    def stop(self) -> None:
        """The next call starts them again."""
        with self._lock:
            pool, self._pool = self._pool, None
        if pool:
            pool.shutdown()


other_cores = _OtherCores()
