"""Share a long list of work among the cores. It pays only for work that releases the GIL."""

import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_HELPERS = min(os.cpu_count() or 1, 4) - 1
_FEWEST_ITEMS = 16
_pool = ThreadPoolExecutor(max(_HELPERS, 1), "tokensvc-tokenize")


def map_on_cores(work: Callable[[Item], Result], items: Sequence[Item]) -> Iterable[Result]:
    """Results come in any order. The caller works too, so it never waits for helpers that are busy elsewhere."""
    if len(items) < _FEWEST_ITEMS:
        return map(work, items)
    remaining = iter(items)
    helpers = [_pool.submit(list, map(work, remaining)) for _ in range(_HELPERS)]
    results = list(map(work, remaining))
    for helper in helpers:
        if not helper.cancel():
            results += helper.result()
    return results
