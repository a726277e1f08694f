"""Go through logs with a progress bar, naming each bad line."""

import sys
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import BinaryIO

import click
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.table import Column

from tokensvc.cli.output import plural, printable, warn
from tokensvc.errors import InvalidInputError
from tokensvc.logs.calls import LoggedCall
from tokensvc.logs.lines import WHAT_IS_READ, LineProblem, NotALogError, for_each_call


def read_logs(paths: Iterable[str], use: Callable[[LoggedCall], None], model: str | None, gateway: str | None) -> bool:
    """Whether all of them could be used. A folder may also hold files that are no logs."""
    # Or a long path would leave no room for the rest.
    label = TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, max_width=40))
    columns = label, BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    console, is_whole = Console(stderr=True, soft_wrap=True), True
    with Progress(*columns, console=console, disable=not sys.stderr.isatty()) as progress:
        for path in paths:
            name, is_folder = click.format_filename(path), path != "-" and Path(path).is_dir()
            files = sorted(str(each) for each in Path(path).rglob("*") if each.is_file()) if is_folder else [path]
            sizes = [0 if file == "-" else Path(file).stat().st_size for file in files]
            task, done, others = progress.add_task(printable(name), total=sum(sizes) or None), 0, 0
            for file, size in zip(files, sizes, strict=True):
                try:
                    with _opened(file) as stream:
                        own_name = "<stdin>" if file == "-" else click.format_filename(file)
                        advance = partial(progress.update, task)
                        problems = for_each_call(stream, own_name, use, model, gateway)
                        is_whole &= _told(own_name, _showing(problems, stream if size else None, done, advance))
                except NotALogError as error:
                    others += 1
                    if not is_folder:
                        warn(f"{error}.")
                except OSError as error:
                    is_whole = False
                    warn(f"{click.format_filename(file)}: cannot be read: {error.strerror}.")
                progress.update(task, completed=(done := done + size))
            is_whole &= others < len(files)
            if is_folder and others == len(files):
                warn(f"{name}: holds no log of calls. {WHAT_IS_READ}.")
            elif is_folder and others:
                warn(f"{name}: passed over {plural(others, 'file')} of other kinds.")
    return is_whole


def _opened(file: str) -> AbstractContextManager[BinaryIO]:
    return nullcontext(sys.stdin.buffer) if file == "-" else Path(file).open("rb")


def _showing(
    problems: Iterable[LineProblem], stream: BinaryIO | None, done: int, advance: Callable[..., None]
) -> Iterable[LineProblem]:
    for problem in problems:
        advance(completed=done + (stream.tell() if stream else 0))
        yield problem


def _told(name: str, problems: Iterable[LineProblem]) -> bool:
    """Whether there was nothing to tell."""
    good = bad = last = 0
    try:
        for number, problem in problems:
            last = max(last, number)
            if problem:
                bad += 1
                warn(f"{name}: line {number}: {problem}")
            else:
                good += 1
    except NotALogError:
        raise
    except InvalidInputError as error:
        warn(f"{error}. It was read up to line {last}.")
        return False
    if bad:
        warn(f"{name}: {bad:,} of {good + bad:,} lines could not be used.")
    return not bad
