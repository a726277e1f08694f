"""Run a command so that whoever started us cannot tell the difference."""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NoReturn

import psutil

from tokensvc.cli.output import warn

# A terminal sends these to the command as well. Twice, one Ctrl-C would make an agent quit.
_FROM_KEYS = ("SIGINT", "SIGQUIT")
_PASSED_ON = (*_FROM_KEYS, "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")
# As shells have them.
_CANNOT_EXECUTE, _NOT_FOUND, _KILLED = 126, 127, 128
_STRAGGLER_SECONDS = 0.5  # an agent's helpers end just after it does


def die_of_ctrl_c() -> None:
    """A shell stops its loop only for a command that the signal has killed, and not for one that exits after it."""
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.SIG_DFL)


def run_to_end(command: Sequence[str], environment: Mapping[str, str]) -> int:
    """The exit status, or minus the signal that killed it."""
    process: subprocess.Popen[bytes] | None = None
    early: list[int] = []

    def pass_on(number: int, _: object) -> None:
        if process is None:
            early.append(number)
        elif signal.Signals(number).name not in _FROM_KEYS or not _is_in_foreground():
            process.send_signal(number)

    # What `nohup` has ignored stays ignored for the command.
    passed_on = [
        each for each in signal.Signals if each.name in _PASSED_ON and signal.getsignal(each) != signal.SIG_IGN
    ]
    for each in passed_on:
        signal.signal(each, pass_on)
    try:
        # Descriptors that this process was given are the command's too. Python's own are never inherited.
        process = subprocess.Popen(command, env=environment, close_fds=False)
    except OSError as error:
        warn(f"tokensvc: {command[0]}: {error.strerror}")
        sys.exit(_NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_EXECUTE)

    for number in early:
        process.send_signal(number)
    status = process.wait()
    die_of_ctrl_c()
    return status


def exit_with(status: int) -> NoReturn:
    if status == -signal.SIGINT:
        signal.raise_signal(signal.SIGINT)
    sys.exit(status if status >= 0 else _KILLED - status)


def left_running(variable: str, value: str) -> list[str]:
    """The names of the processes that still have this in their environment."""
    started, found = psutil.Process().create_time(), {}
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.create_time() >= started and process.environ().get(variable) == value:
                found[process] = process.name()
    return sorted({found[each] for each in psutil.wait_procs(found, _STRAGGLER_SECONDS)[1]})


def _is_in_foreground() -> bool:
    if sys.platform == "win32":
        return True
    try:
        with open(os.ctermid(), "rb", buffering=0) as terminal:  # noqa: PTH123
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
