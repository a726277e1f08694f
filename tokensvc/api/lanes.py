"""The threads that do what would hold up the event loop. Each kind of work has its own, so none starves another."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from time import monotonic
from typing import TypeVar

from litestar.exceptions import HTTPException

from tokensvc.errors import ContentionError, StorageError

T = TypeVar("T")

MOST_WAITING_BYTES = 256 * 1024 * 1024
# Larger bodies have a budget of their own, so these are served however many large ones are held.
LARGE_BODY_BYTES = 1024 * 1024
_CALL_BYTES = 16 * 1024  # about what a request holds besides its body
_SHORT_COUNT_BYTES = 64 * 1024
_PDF_IN_BASE64 = b"JVBERi0"  # a small PDF can inflate to seconds of work
_QUEUED_SECONDS = 0.5  # a shorter wait for a thread is no sign of a queue


def weight_of(body: bytes) -> int:
    return _CALL_BYTES + (len(body) if len(body) <= LARGE_BODY_BYTES else 0)


class Lane:
    """Waiting work holds its body, so the queue has a limit."""

    def __init__(self, name: str, threads: int) -> None:
        self._threads = ThreadPoolExecutor(threads, f"tokensvc-{name}")
        self._waiting_bytes = 0

    async def run(self, work: Callable[[], T], weight: int = _CALL_BYTES) -> T:
        if self._waiting_bytes + weight > MOST_WAITING_BYTES:
            raise HTTPException(status_code=503, detail="too many requests are waiting; try again")
        self._waiting_bytes += weight
        try:
            return await asyncio.get_running_loop().run_in_executor(self._threads, work)
        finally:
            self._waiting_bytes -= weight


class _WritingLane(Lane):
    """When the database fails a write, those queued behind it fail at once, instead of each waiting for a timeout."""

    _last_failure = (0.0, "")

    async def run(self, work: Callable[[], T], weight: int = _CALL_BYTES) -> T:
        queued_at = monotonic()
        return await super().run(lambda: self._unless_database_failed(work, queued_at), weight)

    def _unless_database_failed(self, work: Callable[[], T], queued_at: float) -> T:
        failed_at, cause = self._last_failure
        if failed_at > queued_at + _QUEUED_SECONDS:
            raise StorageError(cause)
        try:
            return work()
        except StorageError as error:
            if not isinstance(error, ContentionError):
                self._last_failure = monotonic(), str(error)
            raise


counting = Lane("count", 8)
# More threads would finish no sooner, and a short count would wait for the GIL behind each of them.
long_counting = Lane("long-count", 2)
longest_counting = Lane("longest-count", 2)
reading = Lane("read", 4)
writing = _WritingLane("write", 16)


def for_counting(body: bytes) -> Lane:
    """By how long the count can take: milliseconds, a fraction of a second, or seconds."""
    if len(body) > LARGE_BODY_BYTES or _PDF_IN_BASE64 in body:
        return longest_counting
    return long_counting if len(body) > _SHORT_COUNT_BYTES else counting
