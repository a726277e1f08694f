"""Go through logs with a progress bar, naming each bad line."""

import sys
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from os.path import commonpath
from pathlib import Path
from typing import BinaryIO

import click
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.table import Column

from tokensvc.agents import AGENTS
from tokensvc.cli.output import plural, printable, warn
from tokensvc.errors import InvalidInputError
from tokensvc.logs.copies import originals
from tokensvc.logs.lines import WHAT_IS_READ, NotALogError, for_each_call
from tokensvc.logs.spool import Entry, Spool

Replay = Callable[[Spool, list[Entry], Callable[[Entry, str | None], None]], None]


class LogReading:
    """`model` and `gateway` win over what the logs name."""

    def __init__(self, model: str | None, gateway: str | None) -> None:
        self._model, self._gateway = model, gateway
        self.is_whole = True  # whether all of the logs could be used
        self.copies = 0  # calls that stand in the logs more than once
        self._lines: Counter[str] = Counter()
        self._bad_lines: Counter[str] = Counter()
        # Or a long path would leave no room for the rest.
        label = TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, max_width=40))
        columns = label, BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
        console = Console(stderr=True, soft_wrap=True)
        self._progress = Progress(*columns, console=console, disable=not sys.stderr.isatty())

    def run(self, paths: Sequence[str], replay: Replay) -> None:
        """Read all logs, and then hand their calls to `replay`, oldest first. Without paths, those of known agents."""
        with self._progress, Spool() as spool:
            for path in paths:
                self._read_path(spool, path)
            if not paths:
                self._read_usual_places(spool)
            entries, self.copies = originals(spool.in_order())
            task = self._progress.add_task("Counting", total=len(entries) or None)

            def done(entry: Entry, fault: str | None) -> None:
                self._progress.advance(task)
                self._note(entry.file, entry.line, fault)

            replay(spool, entries, done)
        for name, bad in self._bad_lines.items():
            warn(f"{name}: {bad:,} of {self._lines[name]:,} lines could not be used.")

    def _read_usual_places(self, spool: Spool) -> None:
        found = {agent: [path for path in agent.usual_logs() if path.exists()] for agent in AGENTS}
        for agent, places in found.items():
            files, before = [file for place in places for file in _files_in(str(place))], self._lines.total()
            self._read_files(spool, agent.title, files, warns=False)
            if calls := self._lines.total() - before:
                where = places[0] if len(places) == 1 else commonpath(places)
                warn(f"Found {plural(calls, 'call')} of {agent.title} in {click.format_filename(where)}.")
        if not self._lines:
            self.is_whole = False
            titles = ", ".join(agent.title for agent in AGENTS)
            warn(f"Found no sessions of {titles} in their usual places. Name the files or folders to read.")

    def _read_path(self, spool: Spool, path: str) -> None:
        """A folder may also hold files that are no logs."""
        name, files = click.format_filename(path), _files_in(path)
        is_folder = files != [path]
        others = self._read_files(spool, name, files, warns=not is_folder)
        self.is_whole &= others < len(files)
        if is_folder and others == len(files):
            warn(f"{name}: holds no log of calls. {WHAT_IS_READ}.")
        elif is_folder and others:
            warn(f"{name}: passed over {plural(others, 'file')} of other kinds.")

    def _read_files(self, spool: Spool, title: str, files: list[str], warns: bool) -> int:
        """Gives the number of those that are no logs."""
        sizes = [0 if file == "-" else Path(file).stat().st_size for file in files]
        task = self._progress.add_task(printable(title), total=sum(sizes) or None, visible=bool(files))
        done = others = 0
        for file, size in zip(files, sizes, strict=True):
            name, last = "<stdin>" if file == "-" else click.format_filename(file), 0
            try:
                with _opened(file) as stream:
                    path, use = None if file == "-" else Path(file), partial(spool.add, name)
                    for number, fault in for_each_call(stream, name, path, use, self._model, self._gateway):
                        self._progress.update(task, completed=done + (stream.tell() if size else 0))
                        self._lines[name] += 1
                        self._note(name, number, fault)
                        last = max(last, number)
            except NotALogError as error:
                others += 1
                if warns:
                    warn(f"{error}.")
            except InvalidInputError as error:
                self._fail(f"{error}. It was read up to line {last}." if last else f"{error}.")
            except OSError as error:
                self._fail(f"{name}: cannot be read: {error.strerror}.")
            except MemoryError:
                self._fail(f"{name}: is too large to hold in memory. Split it, and save one call a line.")
            self._progress.update(task, completed=(done := done + size))
        return others

    def _note(self, name: str, line: int, fault: str | None) -> None:
        if fault:
            self._bad_lines[name] += 1
            self._fail(f"{name}: line {line}: {fault}")

    def _fail(self, message: str) -> None:
        self.is_whole = False
        warn(message)


def _files_in(path: str) -> list[str]:
    is_folder = path != "-" and Path(path).is_dir()
    return sorted(str(each) for each in Path(path).rglob("*") if each.is_file()) if is_folder else [path]


def _opened(file: str) -> AbstractContextManager[BinaryIO]:
    return nullcontext(sys.stdin.buffer) if file == "-" else Path(file).open("rb")
