"""Queries on conversations and their turns. Those on the path of a report are built once."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from sqlalchemy import Connection, Row, bindparam, delete, func, insert, or_, select, update

from tokensvc.storage.conversation_states import IDLE_MILLISECONDS
from tokensvc.storage.database import Database
from tokensvc.storage.tables import conversations, turns

ConversationRow = Row[Any]
Values = dict[str, Any]

_POSTGRES_LOCK = 0x7475726E  # "turn"
_MAX_CANDIDATES = 16
_MAX_PARAMETERS = 500
_row = conversations.c
_is_live = _row.received_at > bindparam("now") - IDLE_MILLISECONDS
_is_of_model = _row.model == bindparam("model")
_on_gateway = select(conversations).where(_is_live, _row.gateway == bindparam("gateway")).with_for_update()
_LOCK = select(conversations).where(_row.id == bindparam("id")).with_for_update()
_EXTENDED = (
    _on_gateway.where(_row.history.in_(bindparam("histories", expanding=True)))
    # One prompt that is tried on two models is two conversations.
    .where(or_(_is_of_model, _row.message_count < bindparam("message_count")))
    .order_by(_row.message_count.desc(), _is_of_model.desc(), _row.received_at.desc())
    .limit(1)
)
_ANSWERED = (
    _on_gateway.where(_row.last_reply.in_(bindparam("replies", expanding=True)), _is_of_model)
    .order_by(_row.received_at.desc())
    .limit(_MAX_CANDIDATES)
)
_HOLDERS = select(turns.c.call, turns.c.conversation_id).where(turns.c.call.in_(bindparam("calls", expanding=True)))
_UPDATE = update(conversations).where(_row.id == bindparam("conversation_id"))
_ADD_TURN = insert(turns)


def wait_for_other_writers(connection: Connection) -> None:
    """Writers of turns go one at a time, as they always do on SQLite.

    A conversation with no name is only found as it is locked, so two batches cannot lock theirs in the same order.
    """
    if connection.dialect.name == "postgresql":
        connection.execute(select(func.pg_advisory_xact_lock(_POSTGRES_LOCK)))


def lock_conversation(connection: Connection, id: str) -> ConversationRow | None:
    return connection.execute(_LOCK, {"id": id}).first()


def lock_extended(
    connection: Connection, place: Mapping[str, object], histories: Sequence[int], message_count: int
) -> ConversationRow | None:
    """The longest conversation whose messages have one of these digests. `place` is a gateway, a model and now."""
    return connection.execute(_EXTENDED, {**place, "histories": histories, "message_count": message_count}).first()


def lock_answered(
    connection: Connection, place: Mapping[str, object], replies: Sequence[int]
) -> Sequence[ConversationRow]:
    """The newest conversations whose last reply is one of these."""
    return connection.execute(_ANSWERED, {**place, "replies": replies}).all() if replies else ()


def conversations_of(connection: Connection, calls: Sequence[int]) -> dict[int, str]:
    """The conversation of each of these calls that is a turn."""
    chunks = (calls[start : start + _MAX_PARAMETERS] for start in range(0, len(calls), _MAX_PARAMETERS))
    return {call: id for chunk in chunks for call, id in connection.execute(_HOLDERS, {"calls": chunk})}


def add_conversation(database: Database, connection: Connection, values: Values) -> bool:
    """False if another replica has just added it."""
    options = {"preserve_rowcount": True}
    added = connection.execute(database.insert_if_absent(conversations), values, execution_options=options)
    return bool(added.rowcount)


def update_conversation(connection: Connection, id: str, values: Mapping[str, object]) -> None:
    connection.execute(_UPDATE, {"conversation_id": id, **values})


def add_turns(connection: Connection, rows: Sequence[Values]) -> None:
    connection.execute(_ADD_TURN, rows)


def put_conversation(connection: Connection, values: Values, turn_rows: Sequence[Values]) -> None:
    """In the place of one that this transaction has deleted."""
    connection.execute(insert(conversations), values)
    add_turns(connection, turn_rows)


def newest_conversations(connection: Connection, now: int, gateway: str, limit: int) -> Sequence[ConversationRow]:
    query = (
        select(conversations).where(_is_live, _row.gateway == gateway).order_by(_row.received_at.desc()).limit(limit)
    )
    return connection.execute(query, {"now": now}).all()


def read_turns(connection: Connection, id: str, after: int = 0) -> Sequence[Row[Any]]:
    """Oldest first."""
    query = select(turns).where(turns.c.conversation_id == id, turns.c.number > after)
    return connection.execute(query.order_by(turns.c.number)).all()


def turns_between(connection: Connection, start: int, end: int, but_calls: Collection[int]) -> list[Row[Any]]:
    rows = connection.execute(select(turns).where(turns.c.at.between(start, end)))
    return [row for row in rows if row.call not in but_calls]


def delete_conversation(connection: Connection, id: str) -> None:
    connection.execute(delete(conversations).where(_row.id == id))
    connection.execute(delete(turns).where(turns.c.conversation_id == id))


def delete_old_conversations(database: Database, now: int) -> None:
    """Turns go first, so that none outlives its conversation and meets a new one of the same name."""
    database.delete_until(turns.c.received_at, now - IDLE_MILLISECONDS)
    database.delete_until(_row.received_at, now - IDLE_MILLISECONDS)
