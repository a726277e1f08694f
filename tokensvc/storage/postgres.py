"""A PostgreSQL connection that can stop waiting. libpq has no timeout for a server that is reachable and silent."""

from collections.abc import Callable
from time import monotonic
from typing import Any, TypeVar

import psycopg
from psycopg.abc import PQGen

Result = TypeVar("Result")


class ImpatientConnection(psycopg.Connection[Any]):
    gives_up_after: Callable[[float], bool]  # is given the seconds waited so far

    def wait(self, gen: PQGen[Result], *args: Any, **kwargs: Any) -> Result:
        return super().wait(self._watched(gen), *args, **kwargs)

    def _watched(self, operation: PQGen[Result]) -> PQGen[Result]:
        """psycopg resumes an operation ten times a second, whether or not its socket is ready."""
        started = monotonic()
        try:
            wanted = next(operation)
            while True:
                ready = yield wanted
                if not ready and self.gives_up_after(monotonic() - started):
                    self.close()
                    raise psycopg.OperationalError("it does not answer")
                wanted = operation.send(ready)
        except StopIteration as finished:
            result: Result = finished.value
            return result
