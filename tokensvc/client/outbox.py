"""Send reports from a thread of their own, so that no call to a provider waits for the service."""

import atexit
import os
import threading
import uuid
import weakref
from collections import deque

import httpx2

from tokensvc.client.connection import Connection, ServiceError, checked
from tokensvc.client.tap import harmless, logger
from tokensvc.errors import TokensvcError
from tokensvc.feedback.exchange import Exchange, NothingToReportError

MAX_REPORTS = 1000
MAX_BYTES = 64 * 1024 * 1024
FLUSH_SECONDS = 5.0
_EXIT_FLUSH_SECONDS = 2.0


class Outbox:
    """Bounded: the oldest reports give way. Its thread lives only while there is something to send."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._is_closed = False
        self._last_trouble: str | None = None
        self.start_afresh()
        _OUTBOXES.add(self)

    def start_afresh(self) -> None:
        # Reentrant, as the garbage collector can end an abandoned stream, and so submit, at any moment.
        self._changed = threading.Condition(threading.RLock())
        self._waiting: deque[tuple[Exchange, int]] = deque()
        self._bytes = 0
        self._is_sending = False
        self._http: httpx2.Client | None = None

    def submit(self, exchange: Exchange) -> None:
        size = exchange.size
        with self._changed:
            if self._is_closed or size > MAX_BYTES:
                return
            self._waiting.append((exchange, size))
            self._bytes += size
            while len(self._waiting) > MAX_REPORTS or self._bytes > MAX_BYTES:
                self._take()
            if not self._is_sending:
                self._is_sending = True
                try:
                    threading.Thread(target=self._send_all, name="tokensvc-reports", daemon=True).start()
                except RuntimeError:
                    self._is_sending = False
                    raise

    def flush(self, timeout: float) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: not self._is_sending, timeout)

    def close(self) -> None:
        self.flush(FLUSH_SECONDS)
        with self._changed:
            self._is_closed = True
            self._waiting.clear()
            if self._http is not None:
                self._http.close()

    def _take(self) -> Exchange:
        exchange, size = self._waiting.popleft()
        self._bytes -= size
        return exchange

    def _send_all(self) -> None:
        while True:
            with self._changed:
                if not self._waiting:
                    self._is_sending = False
                    self._changed.notify_all()
                    return
                exchange = self._take()
            with harmless():
                self._report(exchange)

    def _report(self, exchange: Exchange) -> None:
        try:
            fields = exchange.outcome() | exchange.subject() | {"id": uuid.uuid4().hex}
        except NothingToReportError as cause:
            logger.info("A call taught nothing: %s", cause)
        else:
            self._send("/feedback/error" if "error" in fields else "/feedback/usage", self._connection.body(fields))

    def _send(self, path: str, body: bytes) -> None:
        try:
            try:
                self._post(path, body)
            except ServiceError as error:
                if error.status is not None or self._is_closed:
                    raise
                self._post(path, body)  # The report's id makes it count once.
        except TokensvcError as error:
            if str(error) != self._last_trouble:
                logger.warning("A call was not reported: %s", error)
            self._last_trouble = str(error)
        else:
            self._last_trouble = None

    def _post(self, path: str, body: bytes) -> None:
        self._http = self._http or httpx2.Client(**self._connection.http_options())
        with self._connection.reaching():
            checked(self._http.post(path, content=body))


_OUTBOXES: weakref.WeakSet[Outbox] = weakref.WeakSet()


@atexit.register
def _flush_all() -> None:
    for outbox in list(_OUTBOXES):
        outbox.flush(_EXIT_FLUSH_SECONDS)


def _leave_to_parent() -> None:
    """A forked child has no sending thread, and must share neither its parent's reports nor its connection."""
    for outbox in _OUTBOXES:
        outbox.start_afresh()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_to_parent)
