"""Read the time of a logged call. A time that is not certain is refused, since it decides which limits are in force."""

import re
from contextlib import suppress
from datetime import UTC, datetime

from dateutil import parser

from tokensvc.errors import InvalidInputError

_MIN_SECONDS, _MAX_SECONDS = 1e8, 1e11  # 1973 and the year 5138, which tells seconds from smaller units
# Go, Java and JavaScript name the zone after its offset. GMT before an offset would make dateutil invert it.
_AROUND_OFFSET = re.compile(r"(?:GMT|UTC)?([+-]\d\d:?\d\d|(?<=GMT|UTC)[+-]\d\d?)(?: [A-Z]{3,5}| \(.*\)|\[.*\])?$")
_DAY_OR_MONTH_FIRST = re.compile(r"(\d\d?)[/.-](\d\d?)[/.-]\d\d")
_NO_DATE = datetime(1, 1, 1)


def milliseconds(time: object, field: str = "timestamp") -> int | None:
    """From Unix time in any unit, or a date as programs write it, in UTC unless it says otherwise. None if absent."""
    if time in (None, "", 0):
        return None
    with suppress(ValueError, TypeError, OverflowError):
        if _MIN_SECONDS <= (seconds := float(time)) < 1e20:  # type: ignore[arg-type]
            while seconds >= _MAX_SECONDS:
                seconds /= 1000
            return round(seconds * 1000)
    text, cause = str(time).strip(), "is no time that can be read"
    if (
        (date := _DAY_OR_MONTH_FIRST.match(text))
        and int(date[1]) != int(date[2])
        and max(map(int, date.groups())) <= 12
    ):
        cause = "could have the day or the month first"
    elif isinstance(time, str):
        with suppress(ValueError, OverflowError):
            moment = parser.parse(_AROUND_OFFSET.sub(r"\1", text), default=_NO_DATE, tzinfos=_offset)
            if (seconds := moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()) >= _MIN_SECONDS:
                return round(seconds * 1000)
    raise InvalidInputError(field, f"{text[:60]!r} {cause}; write it as 2025-03-04T10:00:00+01:00, or as Unix time")


def _offset(name: str | None, seconds: int | None) -> int | None:
    if name and seconds is None:
        raise ValueError("several zones share such a name, as with CST")
    return seconds
