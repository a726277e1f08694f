"""From a file to its calls. Each line's kind is told by its content."""

import json
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from hashlib import sha256
from pathlib import Path
from pkgutil import resolve_name
from typing import BinaryIO

from tokensvc.agents import AGENTS
from tokensvc.agents.log_reader import LogFile, LogReader, Record
from tokensvc.errors import InvalidInputError
from tokensvc.logs.calls import NO_OUTCOME, LoggedCall
from tokensvc.logs.files import AS_LINES
from tokensvc.logs.litellm import LiteLLMReader
from tokensvc.logs.objects import HalfWritten, TooLargeError, read_objects, read_other
from tokensvc.logs.pairs import FeedbackReader, PairReader
from tokensvc.logs.spans import SpanReader

WHAT_IS_READ = (
    f"These are read: {', '.join(agent.title for agent in AGENTS)} sessions, LiteLLM's standard logging payloads, "
    "OpenTelemetry gen_ai spans, and JSON lines with a `request` and its `response`, `usage` or `error`"
)
_SQLITE_HEADER = b"SQLite format 3\0"

LineProblem = tuple[int, str | None]


class NotALogError(InvalidInputError):
    """No line of the file is of a known kind."""


def for_each_call(
    file: BinaryIO,
    name: str,
    path: Path | None,
    use: Callable[[LoggedCall, int], None],
    model: str | None = None,
    gateway: str | None = None,
) -> Iterator[LineProblem]:
    """Hand each call to `use`, with its line's number. For each call and each bad line, yield that and its fault."""
    log = LogFile(path, read_other)
    agents: dict[LogReader, str] = {resolve_name(agent.log_reader)(log): agent.name for agent in AGENTS}
    readers = [*agents, LiteLLMReader(log), SpanReader(log), PairReader(log), FeedbackReader(log, model is not None)]
    seen: Counter[bytes] = Counter()

    def used(reader: LogReader, records: Iterable[Record], number: int) -> Iterator[LineProblem]:
        faults: list[str] = []
        with noting(faults):
            for record in records:
                own: list[str] = []
                with noting(own):
                    agent = agents.get(reader)
                    if agent and not LoggedCall.is_about_size(record):
                        continue
                    use(
                        LoggedCall.of(record, record["id"] if agent else _id_of(record, seen), model, gateway, agent),
                        number,
                    )
                yield number, next(iter(own), None)
        yield from ((number, fault) for fault in faults)

    if path and path.is_file() and _is_database(file):
        for reader, number, row in _rows(path, name, readers):
            yield from used(reader, reader.read(row), number)
        return

    # Whether a line is bad, or only none of ours, depends on the kind of file, which a later line may show.
    undecided: list[tuple[int, str]] = []
    kind: LogReader | None = None
    damage = None

    def decided() -> Iterator[LineProblem]:
        yield from (each for each in undecided if kind and not (kind.has_other_lines and each[1] == NO_OUTCOME))
        undecided.clear()

    try:
        for number, line in read_objects(file, name):
            candidates = [kind, *readers] if kind in agents else readers
            if isinstance(line, str):
                undecided.append((number, line))
            elif found := next((reader for reader in candidates if reader and reader.recognizes(line)), None):
                kind, found.line_number = found, number
                yield from decided()
                yield from used(found, found.read(line), number)
            else:
                undecided.append((number, NO_OUTCOME))
    except InvalidInputError as error:
        if kind is None and not isinstance(error, TooLargeError):
            raise NotALogError(error.field, error.cause) from None
        damage = error
    if kind is None and undecided:
        first, fault = undecided[0]
        if AS_LINES in fault:
            raise TooLargeError(name, f"line {first} {fault}")
        detail = "" if fault == NO_OUTCOME else f" (line {first}: {fault})"
        raise NotALogError(name, f"is no log of calls{detail}. {WHAT_IS_READ}")
    if kind and kind.has_other_lines and undecided and isinstance(undecided[-1][1], HalfWritten):
        undecided.pop()
    yield from decided()
    for reader in readers:
        for own_number, record in reader.finish():
            yield from used(reader, [record], own_number)
    if damage:
        raise damage


@contextmanager
def noting(faults: list[str]) -> Iterator[None]:
    """What is wrong with one line must not cost the others."""
    try:
        yield
    except InvalidInputError as error:
        faults.append(error.cause if error.field == "line" else str(error))
    except RecursionError:
        faults.append("is nested too deeply")


def _is_database(file: BinaryIO) -> bool:
    head = file.read(len(_SQLITE_HEADER))
    file.seek(0)
    return head == _SQLITE_HEADER


def _rows(path: Path, name: str, readers: list[LogReader]) -> Iterator[tuple[LogReader, int, Record]]:
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as database:
            tables = {table for (table,) in database.execute("SELECT name FROM sqlite_master")}
            reader = next((each for each in readers if each.tables and tables.issuperset(each.tables)), None)
            if reader is None:
                raise NotALogError(name, f"is a database, but not an agent's. {WHAT_IS_READ}")
            yield from ((reader, number, row) for number, row in enumerate(reader.lines_of(database), 1))
    except sqlite3.Error as error:
        raise InvalidInputError(name, f"cannot be read: {error}") from None


def _id_of(record: Record, seen: Counter[bytes]) -> str:
    """One that is the same however the log is saved or grows.

    A log's own id may be a row's number, or the same for every reply of a relay, so it counts only with its call.
    Without one, the content makes the id, and each repeat in a log is a call.
    """
    if record.get("id") not in (None, ""):
        return LoggedCall.fingerprint(record)
    digest = sha256(json.dumps(record, sort_keys=True).encode()).digest()[:16]
    seen[digest] += 1
    return f"{digest.hex()}-{seen[digest]}"
