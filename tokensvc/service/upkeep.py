"""The background threads that follow other replicas and delete what has expired."""

import logging
import threading
from collections.abc import Callable

from tokensvc.errors import StorageError

REFRESH_SECONDS = 0.25
_PRUNE_SECONDS = 600
_FIRST_PRUNE_SECONDS = 5
_STOP_SECONDS = 2

logger = logging.getLogger("tokensvc")


class Upkeep:
    """Each has its own thread, because a long backlog of pruning must not leave a replica behind."""

    def __init__(self, refresh: Callable[[], None], prune: Callable[[], None]) -> None:
        self._stopped = threading.Event()
        self.problem: str | None = None
        self._threads = [
            threading.Thread(target=self._keep_refreshing, args=[refresh], name="tokensvc-refresh", daemon=True),
            threading.Thread(target=self._keep_pruning, args=[prune], name="tokensvc-prune", daemon=True),
        ]
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        self._stopped.set()
        for thread in self._threads:
            thread.join(_STOP_SECONDS)  # it may be waiting for a database that hangs

    def _keep_refreshing(self, refresh: Callable[[], None]) -> None:
        while not self._stopped.wait(REFRESH_SECONDS):
            problem = _problem_with(refresh)
            if problem and not self.problem:
                logger.warning("The database is unavailable: %s", problem)
            elif self.problem and not problem:
                logger.warning("The database is available again")
            self.problem = problem

    def _keep_pruning(self, prune: Callable[[], None]) -> None:
        pause = _FIRST_PRUNE_SECONDS
        while not self._stopped.wait(pause):
            pause = _PRUNE_SECONDS
            if problem := _problem_with(prune):
                logger.warning("Pruning is put off: %s", problem)


def _problem_with(task: Callable[[], None]) -> str | None:
    try:
        task()
    except StorageError as error:
        return str(error)
    except Exception as error:  # if a thread died, replicas would silently part ways, or the database fill up
        return f"unexpected {type(error).__name__}"
    return None
