"""What every use case works on: the database, the routes in memory and the clock, with the threads that tend them."""

import logging
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Self

from tokensvc.calibration.constants import MAX_INFLATION
from tokensvc.catalog import Catalog
from tokensvc.counting import workers
from tokensvc.errors import InvalidInputError, StorageError
from tokensvc.service.routes import Routes
from tokensvc.storage.conversation_states import delete_idle_states
from tokensvc.storage.conversations import delete_old_conversations
from tokensvc.storage.database import Database
from tokensvc.storage.routes import delete_receipts_before
from tokensvc.tokenizing import engines

REFRESH_SECONDS = 0.25
_CHECK_WRITES_SECONDS = 1
_PRUNE_SECONDS = 600
_FIRST_PRUNE_SECONDS = 5
_STOP_SECONDS = 2
_RECEIPTS_LAST = 90 * 24 * 3_600_000

logger = logging.getLogger("tokensvc")


class Store:
    """The arguments are those of `TokenService`."""

    def __init__(
        self,
        database: str | os.PathLike[str] | None = None,
        *,
        inflation: float = 1.5,
        priors: str | os.PathLike[str] | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        if not 1.0 <= inflation <= MAX_INFLATION:
            raise InvalidInputError("inflation", f"must be from 1 to {MAX_INFLATION:g}")
        self.inflation, self._clock = inflation, clock
        self.catalog = Catalog(None if priors is None else Path(priors))
        self.database = Database(database)
        self.routes = Routes(self.database, self.catalog)
        self._stopped = threading.Event()
        self._read_problem: str | None = None
        # Each has its own thread, because a write that waits or a backlog of pruning must not leave a replica behind.
        self._threads = [
            threading.Thread(target=self._keep_refreshing, name="tokensvc-refresh", daemon=True),
            threading.Thread(target=self._keep_checking_writes, name="tokensvc-writes", daemon=True),
            threading.Thread(target=self._keep_pruning, name="tokensvc-prune", daemon=True),
        ]
        for thread in self._threads:
            thread.start()

    def now(self) -> int:
        """In milliseconds."""
        return int(self._clock() * 1000)

    def is_database_available(self) -> bool:
        """For reading and for writing."""
        return not (self._read_problem or self.database.write_problem or self.database.is_stalled)

    def prune(self) -> None:
        delete_receipts_before(self.database, self.now() - _RECEIPTS_LAST)
        delete_idle_states(self.database, self.now())
        delete_old_conversations(self.database, self.now())

    def close(self) -> None:
        self._stopped.set()
        for thread in self._threads:
            thread.join(_STOP_SECONDS)  # it may be waiting for a database that hangs
        self.database.close()
        engines.stop_threads()
        workers.stop_idle()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _keep_refreshing(self) -> None:
        while not self._stopped.wait(REFRESH_SECONDS):
            problem = _problem_with(self.routes.refresh)
            if problem and not self._read_problem:
                logger.warning("The database is unavailable: %s", problem)
            elif self._read_problem and not problem:
                logger.warning("The database is available again")
            self._read_problem = problem

    def _keep_checking_writes(self) -> None:
        while not self._stopped.wait(REFRESH_SECONDS):
            if problem := self.database.write_problem:
                logger.warning("Writes to the database fail: %s", problem)
                while _problem_with(self.database.check_writes):
                    if self._stopped.wait(_CHECK_WRITES_SECONDS):
                        return
                logger.warning("Writes to the database work again")

    def _keep_pruning(self) -> None:
        pause = _FIRST_PRUNE_SECONDS
        while not self._stopped.wait(pause):
            pause = _PRUNE_SECONDS
            if problem := _problem_with(self.prune):
                logger.warning("Pruning is put off: %s", problem)


def _problem_with(task: Callable[[], None]) -> str | None:
    try:
        task()
    except StorageError as error:
        return str(error)
    except Exception as error:  # if a thread died, replicas would silently part ways, or the database fill up
        return f"unexpected {type(error).__name__}"
    return None
