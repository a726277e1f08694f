"""A PostgreSQL connection that can stop waiting. libpq has no timeout for a server that is reachable and silent."""

from time import monotonic
from typing import Any, TypeVar

import psycopg
from psycopg.abc import PQGen

from tokensvc.storage.timeouts import reply_timeout

T = TypeVar("T")


class TimeoutConnection(psycopg.Connection[Any]):
    def wait(self, gen: PQGen[T], *args: Any, **kwargs: Any) -> T:
        return super().wait(self._watched(gen), *args, **kwargs)

    def _watched(self, operation: PQGen[T]) -> PQGen[T]:
        """psycopg resumes an operation ten times a second, whether or not its socket is ready."""
        deadline = monotonic() + reply_timeout.get()
        try:
            wanted = next(operation)
            while True:
                ready = yield wanted
                if not ready and monotonic() > deadline:
                    self.close()
                    raise psycopg.OperationalError("it does not answer")
                wanted = operation.send(ready)
        except StopIteration as finished:
            result: T = finished.value
            return result
