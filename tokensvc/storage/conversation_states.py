"""Conversation state, changed by compare-and-swap so that no lock is held while a history is being counted."""

import hashlib
import secrets
from collections.abc import Callable
from typing import Literal, TypeVar

from sqlalchemy import Connection, bindparam, delete, select, update

from tokensvc.errors import ContentionError
from tokensvc.storage.database import Database
from tokensvc.storage.tables import conversation_states

StateKind = Literal["edits", "events"]
T = TypeVar("T")

IDLE_MILLISECONDS = 30 * 24 * 3_600_000
# A call that changes nothing is noted as use at most this often, so that most calls only read.
_TOUCH_MILLISECONDS = 60_000
# An attempt fails only because another call has succeeded.
_ATTEMPTS = 200
_FIND = select(conversation_states).filter_by(id_digest=bindparam("id_digest"), part=bindparam("part"))


def change_state(
    database: Database,
    conversation: str,
    part: StateKind,
    now: int,
    change: Callable[[bytes | None], tuple[bytes | None, T]],
) -> T:
    """`change` gives the new state, or None to leave it. It runs again if another call got in first."""
    key = {"id_digest": _digest(conversation), "part": part}
    for _ in range(_ATTEMPTS):
        with database.read() as connection:
            row = connection.execute(_FIND, key).one_or_none()
        live = row if row is not None and now - row.used_at < IDLE_MILLISECONDS else None
        state, reply = change(live.state if live else None)
        if state is None or (live and state == live.state):
            if live and now - live.used_at >= _TOUCH_MILLISECONDS:
                with database.write() as connection:
                    connection.execute(update(conversation_states).filter_by(**key).values(used_at=now))
            return reply
        # Random, because a counter would start again when a conversation is deleted and made anew.
        values = {"version": secrets.randbits(63), "used_at": now, "state": state}
        swap, parameters = (
            (database.insert_if_absent(conversation_states), key | values)
            if row is None
            else (update(conversation_states).filter_by(**key, version=row.version), values)
        )
        with database.write() as connection:
            if connection.execute(swap, parameters, execution_options={"preserve_rowcount": True}).rowcount:
                return reply
    raise ContentionError("too many calls are changing this conversation at once")


def delete_states(connection: Connection, conversation: str) -> None:
    connection.execute(delete(conversation_states).filter_by(id_digest=_digest(conversation)))


def delete_idle_states(database: Database, now: int) -> None:
    database.delete_until(conversation_states.c.used_at, now - IDLE_MILLISECONDS)


def _digest(conversation: str) -> str:
    return hashlib.sha256(conversation.encode()).hexdigest()[:32]
