"""Queries on conversations and their turns. Those on the path of a report are built once."""

from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import Connection, Row, bindparam, delete, func, insert, or_, select, update

from tokensvc.storage.conversation_states import IDLE_MILLISECONDS
from tokensvc.storage.database import Database
from tokensvc.storage.tables import conversations, turns

ConversationRow = Row[Any]

_MAX_CANDIDATES = 16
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
_HAS_CALL = select(turns.c.number).where(turns.c.call == bindparam("call")).limit(1)
_UPDATE = update(conversations).where(_row.id == bindparam("conversation_id"))
_ADD_TURN = insert(turns)
_SUMMARY = [column for column in _row if column is not _row.answered]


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


def has_call(connection: Connection, call: int) -> bool:
    return connection.execute(_HAS_CALL, {"call": call}).first() is not None


def add_conversation(database: Database, connection: Connection, id: str, values: Mapping[str, object]) -> bool:
    """False if another replica has just added it."""
    options = {"preserve_rowcount": True}
    added = connection.execute(
        database.insert_if_absent(conversations), {"id": id, **values}, execution_options=options
    )
    return bool(added.rowcount)


def update_conversation(connection: Connection, id: str, values: Mapping[str, object]) -> None:
    connection.execute(_UPDATE, {"conversation_id": id, **values})


def add_turn(connection: Connection, id: str, number: int, received_at: int, call: int | None, turn: str) -> None:
    names = turns.c.keys()
    connection.execute(_ADD_TURN, dict(zip(names, (id, number, received_at, call, turn), strict=True)))


def read_page(
    connection: Connection, now: int, gateway: str | None, words: Sequence[str], limit: int, offset: int
) -> tuple[Sequence[ConversationRow], int]:
    """With the number of rows on all pages."""
    names = _row.id + " " + _row.model + " " + _row.gateway
    matches = [_is_live, *(names.icontains(word, autoescape=True) for word in words)]
    if gateway is not None:
        matches.append(_row.gateway == gateway)
    page = select(*_SUMMARY).where(*matches).order_by(_row.updated_at.desc(), _row.id).limit(limit).offset(offset)
    total = select(func.count()).where(*matches)
    return connection.execute(page, {"now": now}).all(), connection.scalars(total, {"now": now}).one()


def newest_conversations(connection: Connection, now: int, gateway: str, limit: int) -> Sequence[ConversationRow]:
    query = (
        select(conversations).where(_is_live, _row.gateway == gateway).order_by(_row.received_at.desc()).limit(limit)
    )
    return connection.execute(query, {"now": now}).all()


def read_conversation(connection: Connection, now: int, id: str) -> ConversationRow | None:
    return connection.execute(select(*_SUMMARY).where(_is_live, _row.id == id), {"now": now}).first()


def read_turns(connection: Connection, id: str, after: int) -> list[tuple[int, str]]:
    """Each with its number, oldest first."""
    query = select(turns.c.number, turns.c.turn).where(turns.c.conversation_id == id, turns.c.number > after)
    return [(number, turn) for number, turn in connection.execute(query.order_by(turns.c.number))]


def delete_conversation(connection: Connection, id: str) -> None:
    connection.execute(delete(conversations).where(_row.id == id))
    connection.execute(delete(turns).where(turns.c.conversation_id == id))


def delete_old_conversations(database: Database, now: int) -> None:
    """Turns go first, so that none outlives its conversation and meets a new one of the same name."""
    database.delete_until(turns.c.received_at, now - IDLE_MILLISECONDS)
    database.delete_until(_row.received_at, now - IDLE_MILLISECONDS)
