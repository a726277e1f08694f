"""The background thread that follows other replicas and deletes what has expired."""

import logging
import threading
import time
from collections.abc import Callable

from tokensvc.errors import StorageError

REFRESH_SECONDS = 0.25
_PRUNE_SECONDS = 600
_FIRST_PRUNE_SECONDS = 5
_STOP_SECONDS = 5

logger = logging.getLogger("tokensvc")


class Upkeep:
    def __init__(self, refresh: Callable[[], None], prune: Callable[[], None]) -> None:
        self._refresh = refresh
        self._prune = prune
        self._stopped = threading.Event()
        self.problem: str | None = None
        self._thread = threading.Thread(target=self._run, name="tokensvc-upkeep", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join(_STOP_SECONDS)  # it may be waiting for a database that hangs

    def _run(self) -> None:
        next_prune = time.monotonic() + _FIRST_PRUNE_SECONDS
        while not self._stopped.wait(REFRESH_SECONDS):
            problem = None
            try:
                self._refresh()
                if time.monotonic() >= next_prune:
                    next_prune = time.monotonic() + _PRUNE_SECONDS
                    self._prune()
            except StorageError as error:
                problem = str(error)
            except Exception as error:  # if this thread died, replicas would silently part ways
                problem = f"unexpected {type(error).__name__}"
            if problem and not self.problem:
                logger.warning("The database is unavailable: %s", problem)
            elif self.problem and not problem:
                logger.warning("The database is available again")
            self.problem = problem
