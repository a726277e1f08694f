"""A resumed or forked session begins with a copy of its parent's calls. Find the session that made each call."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import cache

from msgspec.structs import replace

from tokensvc.logs.spool import Entry


def departure(calls: Iterable[tuple[object, int | None]], shared: Collection[object]) -> int:
    """When a session first made a call of its own, or else its last shared one. The earliest is the original.

    `calls` are its ids and times, oldest first.
    """
    last = 0
    for id, at in calls:
        last = at or last
        if id not in shared:
            break
    return last


def originals(entries: list[Entry]) -> tuple[list[Entry], int]:
    """Without the copies, of which it gives the number. A session that copied calls gets their maker as its parent."""
    holders: dict[object, list[Entry]] = defaultdict(list)
    calls: dict[str | None, dict[object, int | None]] = defaultdict(dict)
    for entry in entries:
        holders[_identity(entry)].append(entry)
        calls[entry.conversation][_identity(entry)] = entry.at

    @cache
    def departures(rivals: frozenset[str | None]) -> dict[str | None, int]:
        shared = set.intersection(*(set(calls[name]) for name in rivals))
        return {name: departure(calls[name].items(), shared) for name in rivals}

    kept: set[Entry] = set()
    parents: dict[str | None, str | None] = {}
    for copies in holders.values():
        rivals = frozenset(entry.conversation for entry in copies)
        left_at = departures(rivals) if len(rivals) > 1 else {}
        maker = min(copies, key=lambda each: (each.is_copy, each.at or 0, left_at.get(each.conversation, 0)))
        kept.add(maker)
        parents |= {name: maker.conversation for name in rivals - {maker.conversation} if maker.session.agent}
    for entry in kept:
        if entry.conversation in parents and not entry.session.parent:
            entry.session = replace(entry.session, parent=parents[entry.conversation])
    return [entry for entry in entries if entry in kept], len(entries) - len(kept)


def _identity(entry: Entry) -> object:
    """A copy may name another gateway, as a session can be resumed through one."""
    return entry.id, entry.session.agent or entry.route
