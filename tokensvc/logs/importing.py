"""Learn from logged calls, each once, in the order of their times."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence

import msgspec
from msgspec.structs import replace
from sqlalchemy import Connection

from tokensvc.calibration.observations import Outcome
from tokensvc.conversations import imported
from tokensvc.conversations.imported import Sighting
from tokensvc.conversations.reported_turn import call_key
from tokensvc.errors import InvalidInputError
from tokensvc.formats.usage import Usage
from tokensvc.logs.copies import departure
from tokensvc.logs.folding import Folder
from tokensvc.logs.lines import noting
from tokensvc.logs.spool import Entry, Spool
from tokensvc.service import reports
from tokensvc.service.reported_call import ReportedCall, receipt_digest
from tokensvc.service.store import Store
from tokensvc.storage import routes
from tokensvc.storage.conversations import conversations_of

ALREADY_KNOWN = "already known"
# One transaction takes this many calls. A running service's reports wait for it.
_BATCH_CALLS = 100


class Import:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.outcomes: Counter[str] = Counter()
        self.set_aside_because: Counter[str] = Counter()

    def run(self, spool: Spool, entries: list[Entry], done: Callable[[Entry, str | None], None]) -> None:
        """`done` is told of each call, with its fault if it has one."""
        known, folder = self._known(entries), Folder()
        batch: list[ReportedCall] = []
        for entry in entries:
            faults: list[str] = []
            if entry in known:
                self.outcomes[ALREADY_KNOWN] += 1
            else:
                with noting(faults):
                    call = spool.load(entry).read(self._store, folder.measure)
                    batch.append(replace(call, origin=call.origin._replace(session=entry.session)))
            done(entry, next(iter(faults), None))
            if len(batch) == _BATCH_CALLS:
                self._record(batch)
        self._record(batch)

    def _record(self, batch: list[ReportedCall]) -> None:
        for recorded in reports.record(self._store, batch):
            call = recorded.call
            if recorded.is_duplicate:
                outcome = "put back in their conversations" if recorded.stored_turn else ALREADY_KNOWN
            elif not isinstance(call.outcome, Usage):
                outcome = "refused as too long" if call.was_refused else "failed for another reason"
            elif call.origin.lacks_prompt:
                outcome = "logged without a prompt"
            elif recorded.outcome.accepted:
                outcome = "accepted"
            else:
                outcome = "set aside"
                self.set_aside_because[str(recorded.outcome.reason)] += 1
            self.outcomes[outcome] += 1
        batch.clear()

    def _known(self, entries: list[Entry]) -> set[Entry]:
        """The calls that need not even be measured."""
        sessions: dict[str, list[Entry]] = defaultdict(list)
        for entry in entries:
            if entry.session.agent and entry.conversation and entry.at:
                sessions[entry.conversation].append(entry)
        keys = {entry: call_key(entry.route, entry.session.agent, entry.id, entry.failed) for entry in entries}
        with self._store.database.read() as connection:
            holders = conversations_of(connection, list(keys.values()))
            known = set(_already_learned(connection, entries, lambda entry: keys[entry] in holders))
        # The proxy gives a conversation a name of its own if the agent sends none.
        stored_as: dict[str | None, str] = {}
        for name, own in sessions.items():
            new = [entry for entry in own if keys[entry] not in holders]
            rivals = {holders.get(keys[entry], name) for entry in own} - {name}
            if not (new or rivals):
                continue
            with self._store.database.write() as connection:
                for rival in rivals:
                    if taken := _take_back(connection, rival, own, keys):
                        known -= taken
                    elif not own[-1].session.parent:  # this session is the copy
                        own[-1].session = replace(own[-1].session, parent=rival)
                proxied = _proxied(connection, name, new, holders)
                known |= proxied.keys()
                session = own[0].session
                makers = [holder for entry, holder in proxied.items() if entry.is_copy and holder != name]
                if makers and not session.parent:
                    session = own[-1].session = replace(own[-1].session, parent=makers[-1])
                for holder in dict.fromkeys(each for each in proxied.values() if each not in makers):
                    stored_as.setdefault(name, holder)
                    parent = stored_as.get(session.parent, session.parent)
                    imported.describe(connection, holder, replace(session, parent=parent))
        return known


def _already_learned(
    connection: Connection, entries: list[Entry], has_turn: Callable[[Entry], bool]
) -> Iterator[Entry]:
    """Those that were imported and still have their turn, and those that were reported live under the log's own id."""
    rows = {key: routes.find_route(connection, key) for key in {entry.route for entry in entries}}

    def receipt(entry: Entry, id: object) -> str | None:
        try:
            row, digest = rows[entry.route], receipt_digest(id, not entry.failed)
        except InvalidInputError:  # feedback refuses such an id
            return None
        return routes.find_receipt(connection, row.id, digest) if row else None

    def was_reported_live(entry: Entry) -> bool:
        """The size must agree too, as the id may be no more than a row's number."""
        live = None if entry.stated_id is None else receipt(entry, entry.stated_id)
        return bool(live and (not entry.sizes or msgspec.json.decode(live, type=Outcome).reported in entry.sizes))

    return (entry for entry in entries if (has_turn(entry) and receipt(entry, entry.id)) or was_reported_live(entry))


def _proxied(connection: Connection, name: str, entries: list[Entry], own: Collection[int]) -> dict[Entry, str]:
    """The calls that went through the proxy, each with the conversation that it is in."""
    sightings = [
        Sighting(each.at or 0, name, next(iter(each.sizes), None), each.session.agent, each.is_copy) for each in entries
    ]
    holders = zip(entries, imported.seen_before(connection, sightings, own), strict=True)
    return {entry: holder for entry, holder in holders if holder}


def _take_back(connection: Connection, rival: str, own: Sequence[Entry], keys: dict[Entry, int]) -> set[Entry]:
    """The calls that a copy of this session got, because it was imported first. They are taken out of it."""
    theirs = dict(imported.stored_calls(connection, rival))
    shared = {keys[entry]: entry for entry in own if keys[entry] in theirs and not entry.is_copy}
    if not shared:
        return set()
    key, first = next(iter(shared.items()))
    our_claim = first.at or 0, departure(((keys[entry], entry.at) for entry in own), shared)
    if our_claim >= (theirs[key], departure(theirs.items(), shared)):
        return set()
    imported.give_back(connection, rival, shared, str(first.conversation))
    return set(shared.values())
