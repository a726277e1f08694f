"""The JSON objects of a text file: one a line, or in documents that span many lines."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import closing
from io import StringIO
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

from tokensvc.agents.log_reader import Record
from tokensvc.errors import InvalidInputError
from tokensvc.logs import files
from tokensvc.logs.files import Line

Numbered = tuple[int, Record | str]
"""An object with its line's number, or else what is wrong there."""

_SPACE = re.compile(r"\s*")
_FIRST_TRY_CHARACTERS = 2**16
_REST_IS_LOST = "nothing after it was read"


class TooLargeError(InvalidInputError):
    """It may well be a log, so it is never passed over as a file of another kind."""


class HalfWritten(str):
    """A fault at the very end of a file, which its writer may yet mend."""


def read_objects(file: BinaryIO, name: str) -> Iterator[Numbered]:
    # After a fault, they must be closed before their file is.
    with closing(files.read_lines(file, name)) as lines:
        yield from _objects_in(lines, name)


def _objects_in(lines: Iterator[Line], name: str) -> Iterator[Numbered]:
    for place, (number, line, is_ended) in enumerate(lines):
        if isinstance(line, InvalidInputError):
            yield number, line.cause if is_ended else HalfWritten(line.cause)
        elif place == 0 and (line in ("{", "[{") or (line.startswith("[") and not line.endswith("]"))):
            yield from _documents(chain([Line(number, line, is_ended)], lines), name)
        else:
            try:
                yield from ((number, each) for each in _as_objects(json.loads(line)))
            except (ValueError, RecursionError, MemoryError) as error:
                yield number, _fault(error) if is_ended else HalfWritten(_fault(error))


def read_other(path: Path) -> Iterator[Record]:
    """For a log that another one points at. Its faults are named when it is imported itself."""
    try:
        with path.open("rb") as file:
            yield from (each for _, each in read_objects(file, str(path)) if isinstance(each, dict))
    except (OSError, InvalidInputError):
        return


def _documents(lines: Iterable[Line], name: str) -> Iterator[Numbered]:
    """One document is held at a time. Each try to finish it waits for twice the text of the try before."""
    held, first, last, next_try = StringIO(), 1, 1, _FIRST_TRY_CHARACTERS
    open_line = None
    for number, line, is_ended in chain(lines, [Line(0, "")]):
        if isinstance(line, InvalidInputError):
            yield number, f"{line.cause}; {_REST_IS_LOST}" if is_ended else HalfWritten(line.cause)
            return
        open_line = open_line if is_ended else number
        held.write("\n" * (number - last) + line)
        last, is_end = number, not line
        if held.tell() < min(next_try, files.MAX_LINE_CHARACTERS) and not is_end:
            continue
        text, end = held.getvalue(), 0
        while (start := _after_space(text, end)) < len(text):
            first += text.count("\n", end, start)
            try:
                value, end = json.JSONDecoder().raw_decode(text, start)
            except (ValueError, RecursionError, MemoryError) as error:
                place = getattr(error, "pos", start)
                if place == len(text) and not is_end:
                    break
                at, fault = first + text.count("\n", start, place), _fault(error)
                yield at, HalfWritten(fault) if place == len(text) or at == open_line else f"{fault}; {_REST_IS_LOST}"
                return
            yield from ((first, each) for each in _as_objects(value))
            first += text.count("\n", start, end)
        if len(text) - start >= files.MAX_LINE_CHARACTERS:
            size = f"over {files.MAX_LINE_CHARACTERS:,} characters"
            raise TooLargeError(name, f"has a JSON document of {size} at line {first}; {files.AS_LINES}")
        held = StringIO()
        next_try = max(_FIRST_TRY_CHARACTERS, 2 * held.write(text[start:]))


def _after_space(text: str, start: int) -> int:
    return space.end() if (space := _SPACE.match(text, start)) else start


def _as_objects(value: Any) -> list[Record | str]:
    listed = value if isinstance(value, list) else [value]
    return listed if all(isinstance(each, dict) for each in listed) else ["is not a JSON object"]


def _fault(error: BaseException) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"is not valid JSON: {error.msg}: column {error.colno}"
    if isinstance(error, MemoryError):
        return f"is too large to hold in memory; {files.AS_LINES}"
    return "is nested too deeply" if isinstance(error, RecursionError) else "holds a number with too many digits"
