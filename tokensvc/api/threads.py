"""The threads that do what would hold up the event loop. Each kind of work has its own, so none starves another."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from time import monotonic
from typing import TypeVar

from tokensvc.errors import BusyError, ContentionError, StorageError

T = TypeVar("T")

MAX_WAITING_BYTES = 256 * 1024 * 1024
# Larger bodies have a budget of their own, so these are served however many large ones are held.
LARGE_BODY_BYTES = 1024 * 1024
_CALL_BYTES = 16 * 1024  # about what a request holds besides its body
_SHORT_COUNT_BYTES = 64 * 1024
_PDF_IN_BASE64 = b"JVBERi0"  # a small PDF can inflate to seconds of work
_QUEUED_SECONDS = 0.5  # a shorter wait for a thread is no sign of a queue


class Pool:
    """Waiting work holds its body, so the queue has a limit."""

    def __init__(self, name: str, threads: int) -> None:
        self.executor = ThreadPoolExecutor(threads, f"tokensvc-{name}")
        self._waiting_bytes = 0

    async def run(self, work: Callable[[], T], body: bytes = b"") -> T:
        weight = _CALL_BYTES + (len(body) if len(body) <= LARGE_BODY_BYTES else 0)
        if self._waiting_bytes + weight > MAX_WAITING_BYTES:
            raise BusyError("too many requests are waiting; try again")
        self._waiting_bytes += weight
        try:
            return await asyncio.get_running_loop().run_in_executor(self.executor, work)
        finally:
            self._waiting_bytes -= weight


class _WritingPool(Pool):
    """When the database fails a write, those queued behind it fail at once, instead of each waiting for a timeout."""

    _last_failure = (0.0, "")

    async def run(self, work: Callable[[], T], body: bytes = b"") -> T:
        queued_at = monotonic()
        return await super().run(lambda: self._unless_database_failed(work, queued_at), body)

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


class Pools:
    def __init__(self) -> None:
        self.counting = Pool("count", 8)
        # More threads would finish no sooner, and a short count would wait for the GIL behind each of them.
        self.long_counting = Pool("long-count", 2)
        self.longest_counting = Pool("longest-count", 2)
        self.reading = Pool("read", 4)
        self.writing = _WritingPool("write", 16)

    def for_counting(self, body: bytes) -> Pool:
        """By how long the count can take: milliseconds, a fraction of a second, or seconds."""
        if len(body) > LARGE_BODY_BYTES or _PDF_IN_BASE64 in body:
            return self.longest_counting
        return self.long_counting if len(body) > _SHORT_COUNT_BYTES else self.counting

    def close(self) -> None:
        """Work that has begun is finished, and the rest is dropped."""
        for pool in vars(self).values():
            pool.executor.shutdown(wait=False, cancel_futures=True)
