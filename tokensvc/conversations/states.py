"""What the checks remember of a conversation: its edits, and where its event stream stands."""

from collections.abc import Collection, Sequence

from msgspec import msgpack

from tokensvc.checks import context, events
from tokensvc.checks.edits import Round, with_round
from tokensvc.checks.events import Watch
from tokensvc.checks.history import History
from tokensvc.checks.summarize import Situation, Sizer
from tokensvc.conversations.reported_turn import conversation_id
from tokensvc.schemas.fields import Event
from tokensvc.schemas.replies import CacheNotices, ContextPlan, Rollback
from tokensvc.storage.conversation_states import change_state, delete_states
from tokensvc.storage.conversations import delete_conversation
from tokensvc.storage.database import Database


class ConversationState:
    def __init__(self, database: Database, name: str, now: int) -> None:
        self._database, self._name, self._now = database, name, now

    def has_edits(self) -> bool:
        return change_state(self._database, self._name, "edits", self._now, lambda state: (None, state is not None))

    def plan(
        self,
        history: History,
        is_whole: bool,
        pins: Collection[int],
        situation: Situation,
        size_of: Sizer,
        timestamp: float,
    ) -> ContextPlan:
        """Apply the stored edits, and store any new ones."""

        def plan(state: bytes | None) -> tuple[bytes | None, ContextPlan]:
            rounds = _rounds(state)
            reply, made = context.plan_context(history, is_whole, pins, rounds, situation, size_of, timestamp)
            return msgpack.encode(with_round(rounds, made, history)) if made else None, reply

        return change_state(self._database, self._name, "edits", self._now, plan)

    def roll_back(self, timestamp: float) -> Rollback:
        def roll_back(state: bytes | None) -> tuple[bytes | None, Rollback]:
            rounds = _rounds(state)
            kept = [made for made in rounds if made.timestamp <= timestamp]
            return msgpack.encode(kept) if rounds else None, Rollback(undone=len(rounds) - len(kept), kept=len(kept))

        return change_state(self._database, self._name, "edits", self._now, roll_back)

    def observe(self, new_events: Sequence[Event], threshold: int) -> CacheNotices:
        def observe(state: bytes | None) -> tuple[bytes | None, CacheNotices]:
            watch = Watch() if state is None else msgpack.decode(state, type=Watch)
            after, notices = events.observe_events(watch, new_events, threshold)
            return None if after == watch else msgpack.encode(after), CacheNotices(notices)

        return change_state(self._database, self._name, "events", self._now, observe)

    def delete(self) -> None:
        """With the conversation's turns."""
        with self._database.write() as connection:
            delete_states(connection, self._name)
            delete_conversation(connection, conversation_id(self._name))


def _rounds(state: bytes | None) -> list[Round]:
    return [] if state is None else msgpack.decode(state, type=list[Round])
