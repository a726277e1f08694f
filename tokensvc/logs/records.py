"""What each kind of log is read into, and what reads it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

Record = dict[str, Any]
"""A line of a log. Readers turn theirs into feedback bodies, with a `timestamp`, and `partial` if tools are missing."""

_MIN_MILLISECONDS = 1e11  # as seconds, this would be the year 5138


class LogReader(ABC):
    """Reads the lines of one kind in one file, in order."""

    has_other_lines = False  # most lines of a session or a trace are not about a call, and the last may be half written
    line_number = 0  # of the line that is being read

    @abstractmethod
    def recognizes(self, line: Record) -> bool: ...

    @abstractmethod
    def read(self, line: Record) -> Iterable[Record]:
        """The calls that this line completes."""

    def finish(self) -> Iterable[tuple[int, Record]]:
        """The calls that only the whole file shows, each with its line's number."""
        return ()


def object_at(value: Any, *keys: str) -> Record:
    """Empty if there is none."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def objects_in(value: Any) -> list[Record]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def milliseconds(time: object) -> int | None:
    """From ISO 8601, in UTC unless it says otherwise, or from Unix time in any unit."""
    if not isinstance(time, str | int | float) or isinstance(time, bool):
        return None
    try:
        number = float(time)
    except (ValueError, OverflowError):
        try:
            moment = datetime.fromisoformat(str(time))
        except ValueError:
            return None
        number = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    if not 0 < number < 1e20:
        return None
    number *= 1000
    while number >= 1000 * _MIN_MILLISECONDS:
        number /= 1000
    return round(number)
