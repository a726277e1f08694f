"""Processes for long work in pure Python, which in a thread would keep the GIL from every other count.

`multiprocessing` would run the user's script again in each worker, and leaves a tracker process behind.
"""

import atexit
import logging
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from tokensvc.cancellation import stop_if_cancelled
from tokensvc.errors import TokensvcError

T = TypeVar("T")

_PROGRAM = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"
_turns = threading.Semaphore(min(os.cpu_count() or 1, 4))
# By the id of their parent, so that a fork does not share its parent's pipes.
_idle: dict[int, list["_Worker"]] = defaultdict(list)

logger = logging.getLogger("tokensvc")


class WorkerDiedError(Exception):
    """The work ended a new worker too."""


class _Worker:
    def __init__(self) -> None:
        command = [sys.executable, "-c", _PROGRAM, *sys.path]
        # A traceback or a warning could quote the prompt.
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )

    def ask(self, request: object) -> Any:
        """Stops the worker unless it answers."""
        assert self._process.stdin
        assert self._process.stdout
        try:
            pickle.dump(request, self._process.stdin)
            self._process.stdin.flush()
            return pickle.load(self._process.stdout)
        except BaseException:
            self.stop()
            raise

    def stop(self) -> None:
        with suppress(OSError), self._process:
            self._process.kill()
        self._process.wait()


def call(function: Callable[..., T], *arguments: object) -> T:
    """`function(*arguments)` in a worker. Workers start when they are needed, and one that has died is replaced."""
    with _turns:
        for get_worker in (_idle_or_new, _Worker):
            stop_if_cancelled()
            worker = get_worker()
            try:
                result: T | TokensvcError = worker.ask((function, arguments))
            except (EOFError, OSError, pickle.UnpicklingError):
                logger.warning("A worker process died")
                continue
            _idle[os.getpid()].append(worker)
            if isinstance(result, TokensvcError):
                raise result
            return result
    raise WorkerDiedError


def _idle_or_new() -> _Worker:
    try:
        return _idle[os.getpid()].pop()
    except IndexError:
        return _Worker()


@atexit.register
def stop_idle() -> None:
    with suppress(IndexError):
        while True:
            _idle[os.getpid()].pop().stop()


def serve() -> None:
    """A worker's whole life. It ends with its input, so it does not outlast its parent."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group, and the parent may yet need it
    replies, sys.stdout = sys.stdout.buffer, sys.stderr
    with suppress(EOFError):
        while True:
            pickle.dump(_answer(*pickle.load(sys.stdin.buffer)), replies)
            replies.flush()


def _answer(function: Callable[..., object], arguments: tuple[object, ...]) -> object:
    try:
        return function(*arguments)
    except TokensvcError as error:
        return error
