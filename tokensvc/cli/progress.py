"""Go through a log with a progress bar, naming each bad line."""

import os
import sys
from collections.abc import Callable
from typing import BinaryIO

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from tokensvc.cli.options import name_of
from tokensvc.cli.output import printable, warn
from tokensvc.errors import InvalidInputError
from tokensvc.logs.calls import Call, for_each_call


def read_log(file: BinaryIO, use: Callable[[Call], None], model: str | None, gateway: str | None) -> bool:
    """Whether all of it could be used."""
    name, good, bad = name_of(file), 0, 0
    size = os.fstat(file.fileno()).st_size if file.seekable() else None
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    console = Console(stderr=True, soft_wrap=True)
    with Progress(*columns, console=console, disable=not sys.stderr.isatty()) as progress:
        task = progress.add_task(printable(name), total=size)
        try:
            for number, problem in for_each_call(file, name, use, model, gateway):
                if problem:
                    bad += 1
                    warn(f"{name}: line {number}: {problem}")
                else:
                    good += 1
                progress.update(task, completed=file.tell() if size else 0)
        except InvalidInputError as error:
            if not good + bad:
                raise
            warn(f"{error}. It was read up to line {number}.")
            return False
    if bad and not good:
        warn(f"{name}: no line could be used. Each must be one JSON object: a request with its usage or error.")
    elif bad:
        warn(f"{name}: {bad:,} of {good + bad:,} lines could not be used.")
    return not bad
