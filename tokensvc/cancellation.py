"""Stop a count whose caller has gone. A thread cannot be stopped from outside, so long work asks between its steps."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")

_is_cancelled: ContextVar[Callable[[], bool]] = ContextVar("is_cancelled", default=lambda: False)


class CancelledError(Exception):
    """Nobody waits for the result any more."""


def run_cancellable(work: Callable[[], T], is_cancelled: Callable[[], bool]) -> T:
    previous = _is_cancelled.set(is_cancelled)
    try:
        stop_if_cancelled()
        return work()
    finally:
        _is_cancelled.reset(previous)


def stop_if_cancelled() -> None:
    if _is_cancelled.get()():
        raise CancelledError
