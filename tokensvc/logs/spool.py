"""Hold the calls of all logs until they can be replayed in the order of their times.

They are held in a temporary file that has no name, since logs can be larger than memory. An agent's call is written as
its difference from the one before, since each repeats all of the history.
"""

import pickle
import tempfile
from collections import OrderedDict
from dataclasses import dataclass, replace
from itertools import groupby
from math import inf
from typing import Any, NamedTuple, Self

from tokensvc.checks.cache import shared_length
from tokensvc.conversations.reported_turn import Session, conversation_named
from tokensvc.errors import StorageError
from tokensvc.logs import MAX_OPEN_SESSIONS
from tokensvc.logs.calls import LoggedCall
from tokensvc.storage.routes import RouteKey

Request = dict[str, Any]


@dataclass(slots=True, eq=False)
class Entry:
    """What is known of a call without loading it."""

    file: str
    line: int
    offset: int
    base: "Entry | None"  # the call that its request is a difference from
    at: int | None
    route: RouteKey
    id: str
    stated_id: object
    failed: bool
    sizes: tuple[int, ...]
    conversation: str | None
    session: Session
    is_copy: bool


class _Longer(NamedTuple):
    """A list that begins as it did in the request before."""

    kept: int
    added: list[Any]


class Spool:
    def __init__(self) -> None:
        self._entries: list[Entry] = []
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._end = 0
        self._written: dict[str | None, tuple[Entry, Request]] = {}
        self._loaded: OrderedDict[Entry, Request] = OrderedDict()

    def add(self, file: str, call: LoggedCall, line: int) -> None:
        if self._entries and self._entries[-1].file != file:
            self._written.clear()
        conversation, request = conversation_named(call.fields.get("conversation")), call.fields.get("request")
        facts = (call.origin.at, call.route, str(call.fields["id"]), call.stated_id, call.failed, call.sizes)
        entry = Entry(file, line, self._end, None, *facts, conversation, call.origin.session, call.is_copy)
        if call.origin.session.agent and request:
            entry.base, earlier = self._written.pop(conversation, (None, {}))
            self._written[conversation] = entry, request
            if len(self._written) > MAX_OPEN_SESSIONS:
                del self._written[next(iter(self._written))]
            call = replace(call, fields={**call.fields, "request": _difference(earlier, request)})
        try:
            self._file.seek(self._end)
            pickle.dump(call, self._file)
            self._file.flush()
        except OSError as error:
            raise StorageError(f"the temporary folder cannot hold the logs' calls: {error.strerror}") from None
        self._end = self._file.tell()
        self._entries.append(entry)

    def in_order(self) -> list[Entry]:
        """A call with no time is taken for one of now. Calls of the same moment follow their file's direction."""
        entries = []
        for _, group in groupby(self._entries, key=lambda entry: entry.file):
            own = list(group)
            times = [entry.at for entry in own if entry.at]
            is_newest_first = len(times) == len(own) and times[0] > times[-1] and times == sorted(times, reverse=True)
            entries += own[::-1] if is_newest_first else own
        return sorted(entries, key=lambda entry: entry.at or inf)

    def load(self, entry: Entry) -> LoggedCall:
        call = self._read(entry)
        if not (entry.session.agent and call.fields.get("request")):
            return call
        differences, base = [call.fields["request"]], entry.base
        while base and base not in self._loaded:
            differences.append(self._read(base).fields["request"])
            base = base.base
        request = self._loaded.pop(base) if base else {}
        for difference in reversed(differences):
            request = _applied(request, difference)
        self._loaded[entry] = request
        if len(self._loaded) > MAX_OPEN_SESSIONS:
            self._loaded.popitem(last=False)
        return replace(call, fields={**call.fields, "request": request})

    def _read(self, entry: Entry) -> LoggedCall:
        self._file.seek(entry.offset)
        call: LoggedCall = pickle.load(self._file)
        return call

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()


def _difference(earlier: Request, request: Request) -> Request:
    """An ellipsis stands for a value that has not changed."""
    difference: Request = {}
    for key, value in request.items():
        if isinstance(value, list) and isinstance(earlier.get(key), list):
            kept = shared_length(earlier[key], value)
            difference[key] = _Longer(kept, value[kept:])
        else:
            difference[key] = ... if key in earlier and earlier[key] == value else value
    return difference


def _applied(earlier: Request, difference: Request) -> Request:
    def value_of(key: str, change: Any) -> Any:
        if isinstance(change, _Longer):
            return earlier[key][: change.kept] + change.added
        return earlier[key] if change is ... else change

    return {key: value_of(key, change) for key, change in difference.items()}
