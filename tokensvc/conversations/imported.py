"""Reconcile an agent's log with the turns that are already stored."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from sqlalchemy import Connection

from tokensvc.conversations.grouping import count_turn, decode_turn, described_by, latest_of
from tokensvc.conversations.reported_turn import Session
from tokensvc.storage import conversations as stored

# The proxy notes when a call was sent, and an agent when its reply came. This is longer than any reply takes.
_MAX_TIME_APART = 15 * 60_000


class Sighting(NamedTuple):
    """What both a log and the proxy see of a call. A refusal has no size, as the two may not know the same one."""

    at: int
    conversation: str
    size: int | None
    agent: str | None
    is_copy: bool  # a fork repeats it, so the proxy saw it in another session


def seen_before(connection: Connection, calls: Sequence[Sighting], own: Collection[int]) -> Iterator[str | None]:
    """For each call of one session, the conversation that already holds it under another id or none.

    The proxy knows neither a log's ids nor its label for the gateway, so a call is known by its size and its time.
    `own` are the keys of the turns that this log has made itself.
    """
    if not calls:
        return
    times = [call.at for call in calls]
    candidates: dict[int | None, list[tuple[int, str, bool]]] = defaultdict(list)
    for row in stored.turns_between(connection, min(times) - _MAX_TIME_APART, max(times) + _MAX_TIME_APART, own):
        turn = decode_turn(row.turn)
        could_be_theirs = (row.call is None or not turn.is_named) and turn.agent in (None, calls[0].agent)
        if could_be_theirs and (turn.refused or turn.prompt_tokens):
            candidates[None if turn.refused else turn.prompt_tokens].append(
                (row.at, row.conversation_id, turn.is_named)
            )
    for alike in candidates.values():
        alike.sort()
    for call in calls:
        alike = candidates[call.size]
        start, end = (bisect_left(alike, (call.at + side * _MAX_TIME_APART,)) for side in (-1, 1))
        near = (each for each in alike[start:end] if call.is_copy or each[1] == call.conversation or not each[2])
        if found := min(near, key=lambda each: abs(each[0] - call.at), default=None):
            alike.remove(found)
        yield found[1] if found else None


def describe(connection: Connection, id: str, session: Session) -> None:
    """A log knows the project, which the proxy does not."""
    values = {name: value for name, value in described_by(session).items() if (name, value) != ("parent", id)}
    stored.update_conversation(connection, id, values)


def stored_calls(connection: Connection, id: str) -> list[tuple[int | None, int]]:
    """The key and the time of each turn."""
    return [(row.call, row.at) for row in stored.read_turns(connection, id)]


def give_back(connection: Connection, id: str, calls: Collection[int], parent: str) -> None:
    """Take the turns out of a conversation that were only copied from its parent, which was imported later."""
    stored.wait_for_other_writers(connection)
    earlier = stored.lock_conversation(connection, id)
    kept = [row for row in stored.read_turns(connection, id) if row.call not in calls]
    stored.delete_conversation(connection, id)
    if earlier is None or not kept:
        return
    same = ("id", "agent", "project", "received_at", "history", "last_reply", "message_count", "answered")
    row, turn_rows = {name: getattr(earlier, name) for name in same} | {"parent": parent}, []
    for each in kept:
        record = decode_turn(each.turn)
        row |= {} if record.side_call else latest_of(record, row)
        turn_rows.append(count_turn(row, record) | {"received_at": each.received_at, "call": each.call})
    stored.put_conversation(connection, row, turn_rows)
