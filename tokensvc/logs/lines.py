"""From a file to its calls. Each line's kind is told by its content."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from hashlib import sha256
from typing import Any, BinaryIO

from tokensvc.errors import InvalidInputError
from tokensvc.logs.calls import NO_OUTCOME, LoggedCall
from tokensvc.logs.claude_code import ClaudeCodeReader
from tokensvc.logs.codex import CodexReader
from tokensvc.logs.files import read_lines
from tokensvc.logs.gemini_cli import GeminiCliReader
from tokensvc.logs.litellm import LiteLLMReader
from tokensvc.logs.pairs import FeedbackReader, PairReader
from tokensvc.logs.records import LogReader, Record
from tokensvc.logs.spans import SpanReader

WHAT_IS_READ = (
    "These are read: Claude Code, Codex and Gemini CLI sessions, LiteLLM's standard logging payloads, OpenTelemetry "
    "gen_ai spans, and JSON lines with a `request` and its `response`, `usage` or `error`"
)
_SPACE = re.compile(r"\s*")

LineProblem = tuple[int, str | None]


class NotALogError(InvalidInputError):
    """No line of the file is of a known kind."""


def for_each_call(
    file: BinaryIO, name: str, use: Callable[[LoggedCall], None], model: str | None = None, gateway: str | None = None
) -> Iterator[LineProblem]:
    """Hand each call to `use`. For each call and each bad line, yield the line's number and its fault, if any."""
    readers: list[LogReader] = [ClaudeCodeReader(), CodexReader(), GeminiCliReader(), LiteLLMReader(), SpanReader()]
    readers += [PairReader(), FeedbackReader(model is not None)]
    seen: Counter[bytes] = Counter()

    def used(records: Iterable[Record], number: int) -> Iterator[LineProblem]:
        faults: list[str] = []
        with _noting(faults):
            for record in records:
                own: list[str] = []
                with _noting(own):
                    use(LoggedCall.of(record, _id_of(record, seen), model, gateway))
                yield number, next(iter(own), None)
        yield from ((number, fault) for fault in faults)

    # Whether a line is bad, or only none of ours, depends on the kind of file, which a later line may show.
    undecided: list[tuple[int, str]] = []
    kind: LogReader | None = None
    number, damage = 0, None

    def decided() -> Iterator[LineProblem]:
        yield from (each for each in undecided if kind and not (kind.has_other_lines and each[1] == NO_OUTCOME))
        undecided.clear()

    try:
        for number, line in _objects(file, name):
            if isinstance(line, str):
                undecided.append((number, line))
            elif reader := next((reader for reader in readers if reader.recognizes(line)), None):
                kind, reader.line_number = reader, number
                yield from decided()
                yield from used(reader.read(line), number)
            else:
                undecided.append((number, NO_OUTCOME))
    except InvalidInputError as error:
        if kind is None:
            raise NotALogError(error.field, error.cause) from None
        damage = error
    if kind is None and undecided:
        first, fault = undecided[0]
        detail = "" if fault == NO_OUTCOME else f" (line {first}: {fault})"
        raise NotALogError(name, f"is no log of calls{detail}. {WHAT_IS_READ}")
    if kind and kind.has_other_lines and undecided and undecided[-1][0] == number:
        undecided.pop()
    yield from decided()
    for reader in readers:
        for own_number, record in reader.finish():
            yield from used([record], own_number)
    if damage:
        raise damage


@contextmanager
def _noting(faults: list[str]) -> Iterator[None]:
    try:
        yield
    except InvalidInputError as error:
        faults.append(error.cause if error.field == "line" else str(error))
    except RecursionError:
        faults.append("is nested too deeply")


def _objects(file: BinaryIO, name: str) -> Iterator[tuple[int, Record | str]]:
    """Each JSON object with its line's number, or else what is wrong there."""
    lines = read_lines(file, name)
    for place, (number, line) in enumerate(lines):
        if place == 0 and line in ("{", "[", "[{"):
            yield from _indented([(number, line), *lines])
        elif isinstance(line, InvalidInputError):
            yield number, line.cause
        else:
            try:
                yield from ((number, each) for each in _as_objects(json.loads(line)))
            except (ValueError, RecursionError) as error:
                yield number, _fault(error)


def _indented(lines: list[tuple[int, str | InvalidInputError]]) -> Iterator[tuple[int, Record | str]]:
    """Documents that each span many lines."""
    if bad := [(number, line.cause) for number, line in lines if isinstance(line, InvalidInputError)]:
        yield from bad
        return
    text, start, row = "\n".join(str(line) for _, line in lines), 0, 0
    while start < len(text):
        try:
            value, end = json.JSONDecoder().raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            yield lines[getattr(error, "lineno", row + 1) - 1][0], _fault(error)
            return
        yield from ((lines[row][0], each) for each in _as_objects(value))
        end = space.end() if (space := _SPACE.match(text, end)) else end
        start, row = end, row + text.count("\n", start, end)


def _as_objects(value: Any) -> list[Record | str]:
    listed = value if isinstance(value, list) else [value]
    return listed if all(isinstance(each, dict) for each in listed) else ["is not a JSON object"]


def _fault(error: ValueError | RecursionError) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"is not valid JSON: {error.msg}: column {error.colno}"
    return "is nested too deeply" if isinstance(error, RecursionError) else "holds a number with too many digits"


def _id_of(record: Record, seen: Counter[bytes]) -> object:
    """One made from the content is the same however the log is saved or grows, yet differs for each repeat in it."""
    if record.get("id") not in (None, ""):
        return record["id"]
    digest = sha256(json.dumps(record, sort_keys=True).encode()).digest()[:16]
    seen[digest] += 1
    return f"{digest.hex()}-{seen[digest]}"
