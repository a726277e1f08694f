"""What reads a log, and what it gives."""

import re
import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct

from tokensvc.formats.usage_figures import as_count
from tokensvc.schemas.replies import SideCall

Record = dict[str, Any]
"""A line of a log. Readers turn theirs into feedback bodies with a `timestamp`, and `partial` if tools are missing.

An agent's reader adds `session`, an `InSession`, and gives an `id` that only this call and its copies have. It leaves
the `request` out if its log does. It never changes a request or a message that it has given, and gives the same
objects again where a later prompt repeats them, so that they are stored and counted once.
"""

_WHOLE_NUMBER = re.compile(r"\s*([0-9]{1,15}|[0-9]{1,3}(,[0-9]{3}){1,4})(\.0+)?\s*")


class InSession(Struct, frozen=True):
    """What an agent's log says of a call, beyond the fields of feedback."""

    folder: object = None  # in which the agent worked
    parent: object = None  # the conversation that started this subagent or fork
    window: object = None  # that the agent worked with
    compacted: bool = False  # the history was summarized since the call before
    side_call: SideCall | None = None
    is_copy: bool = False  # the file shows that another session made the call


class LogFile(NamedTuple):
    path: Path | None  # None for standard input
    read_other: Callable[[Path], Iterator[Record]]  # the objects of another log, as far as it can be read


class LogReader(ABC):
    """Reads the lines of one kind in one file, in order."""

    has_other_lines = False  # most lines of a session or a trace are not about a call, and the last may be half written
    tables: tuple[str, ...] = ()  # for a log that is a SQLite database
    line_number = 0  # of the line that is being read

    def __init__(self, file: LogFile) -> None:
        self.file = file

    @abstractmethod
    def recognizes(self, line: Record) -> bool: ...

    @abstractmethod
    def read(self, line: Record) -> Iterable[Record]:
        """The calls that this line completes."""

    def finish(self) -> Iterable[tuple[int, Record]]:
        """The calls that only the whole file shows, each with its line's number."""
        return ()

    def lines_of(self, database: sqlite3.Connection) -> Iterable[Record]:
        """The rows of its `tables`, as lines for `read`."""
        return ()


def object_at(value: Any, *keys: str) -> Record:
    """Empty if there is none."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def objects_in(value: Any) -> list[Record]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def ids_in(value: Any) -> list[str]:
    return list(map(str, value)) if isinstance(value, list) else []


def as_number(value: Any) -> Any:
    """Exports save numbers as text. Anything else is left as it is."""
    found = _WHOLE_NUMBER.fullmatch(value) if isinstance(value, str) else None
    return int(found[1].replace(",", "")) if found else value


def count_in(value: object) -> int:
    """0 if it is no count."""
    return as_count(as_number(value)) or 0
