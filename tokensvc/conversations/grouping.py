"""Find the conversation that a report belongs to, and add its turn."""

import secrets
from collections.abc import Callable

import msgspec
from msgspec import msgpack
from sqlalchemy import Connection

from tokensvc.conversations.reported_turn import ReportedTurn
from tokensvc.conversations.turns import SentTurn, TurnRecord, compared
from tokensvc.storage import conversations as stored
from tokensvc.storage.conversation_states import IDLE_MILLISECONDS
from tokensvc.storage.conversations import ConversationRow
from tokensvc.storage.database import Database

# Between two reports, a conversation grows by fewer messages than this.
_NEWEST_MESSAGES = 200
_NEWEST_CONVERSATIONS = 30
# Unrelated conversations share short messages, such as "continue" and "Done."
_MIN_SHARED_TOKENS = 100
_decode_answered: Callable[[bytes], SentTurn | None] = msgpack.Decoder(SentTurn | None).decode


def add_turn(database: Database, connection: Connection, reported: ReportedTurn) -> bool:
    """Call inside the report's transaction. Says whether the cache dropped."""
    # Resetting a route forgets its reports' ids, and a log may then be imported again.
    if reported.call is not None and stored.has_call(connection, reported.call):
        return False
    name, now = reported.name, reported.received_at
    earlier = _lock_named(connection, name, now) if name else _lock_continued(connection, reported)
    answered = _decode_answered(earlier.answered) if earlier else None
    record = reported.turn.record
    # Against a turn that was sent after it, a late report would look like a cut and a cache drop.
    is_late = answered is not None and record.precedes(answered.record)
    if answered and not is_late:
        record = compared(reported.turn, answered, [message.tokens for message in reported.messages])
    number = 1 + (earlier.turn_count if earlier else 0)
    values: dict[str, object] = {
        "turn_count": number,
        "cache_drops": record.dropped_cache + (earlier.cache_drops if earlier else 0),
        "updated_at": max(record.at, earlier.updated_at if earlier else 0),
        "received_at": now,
    }
    if not is_late:
        values |= {
            "gateway": record.gateway,
            "model": record.model,
            "tokens": record.tokens or (earlier.tokens if earlier else None),
            "max_input_tokens": record.max_input_tokens,
            # A refusal leaves the cache as it was, so the next turn is compared with the last that was answered.
            "answered": msgpack.encode(answered if record.refused else reported.turn),
        }
    if (reported.messages and not is_late) or not earlier:
        values |= {
            "history": next(reversed(reported.histories), None),
            "last_reply": next(reversed(reported.replies), None),
            "message_count": len(reported.messages),
        }
    id = earlier.id if earlier else name or secrets.token_hex(6)
    if earlier:
        stored.update_conversation(connection, id, values)
    elif not stored.add_conversation(database, connection, id, values):
        return add_turn(database, connection, reported)
    stored.add_turn(connection, id, number, now, reported.call, msgspec.json.encode(record).decode())
    return record.dropped_cache


def last_session(
    database: Database, gateway: str, agent: str, now: int, is_wanted_model: Callable[[str], bool]
) -> TurnRecord | None:
    """The latest answered turn of an agent's own work. A subagent or a side call has fewer tools, or none."""
    with database.read() as connection:
        rows = stored.newest_conversations(connection, now, gateway, _NEWEST_CONVERSATIONS)
    records = (turn.record for row in rows if ":" not in row.id and (turn := _decode_answered(row.answered)))
    own = (each for each in records if each.agent == agent and each.breakdown and each.breakdown.tools)
    return next((each for each in own if is_wanted_model(each.model)), None)


def _lock_named(connection: Connection, name: str, now: int) -> ConversationRow | None:
    conversation = stored.lock_conversation(connection, name)
    if conversation and now - conversation.received_at >= IDLE_MILLISECONDS:
        stored.delete_conversation(connection, name)
        return None
    return conversation


def _lock_continued(connection: Connection, reported: ReportedTurn) -> ConversationRow | None:
    """The one that it extends. Agents also edit and cut their history, so else one whose last reply it holds."""
    record, histories = reported.turn.record, reported.histories
    place = {"gateway": record.gateway, "model": record.model, "now": reported.received_at}
    extended = stored.lock_extended(connection, place, histories[-_NEWEST_MESSAGES:], len(histories))
    if extended and (reported.replies or extended.message_count < len(histories) or _is_retry(reported, extended)):
        return extended

    def shared_tokens(conversation: ConversationRow) -> float:
        answered = _decode_answered(conversation.answered)
        theirs = {digest for _, digest in answered.prefix.messages} if answered and answered.prefix else set()
        return sum({each.digest: each.tokens for each in reported.messages if each.digest in theirs}.values())

    closest = max(
        stored.lock_answered(connection, place, reported.replies[-_NEWEST_MESSAGES:]), key=shared_tokens, default=None
    )
    return closest if closest and shared_tokens(closest) >= _MIN_SHARED_TOKENS else None


def _is_retry(opening: ReportedTurn, earlier: ConversationRow) -> bool:
    """Anyone could begin with the same greeting, and one document may be put to several prompts."""
    answered = _decode_answered(earlier.answered)
    is_same = answered is None or answered.prefix == opening.turn.prefix
    return is_same and opening.turn.history_tokens >= _MIN_SHARED_TOKENS
