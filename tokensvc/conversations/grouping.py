"""Find the conversation that a report belongs to, and add its turn."""

import secrets
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter

import msgspec
from msgspec import msgpack
from msgspec.structs import replace
from sqlalchemy import Connection

from tokensvc.conversations.misses import miss_of
from tokensvc.conversations.reported_turn import ReportedTurn, Session, conversation_id
from tokensvc.conversations.turns import SentTurn, TurnRecord, compared
from tokensvc.storage import conversations as stored
from tokensvc.storage.conversation_states import IDLE_MILLISECONDS
from tokensvc.storage.conversations import ConversationRow, Values
from tokensvc.storage.database import Database

# Between two reports, a conversation grows by fewer messages than this.
_NEWEST_MESSAGES = 200
_NEWEST_CONVERSATIONS = 30
# Unrelated conversations share short messages, such as "continue" and "Done."
_MIN_SHARED_TOKENS = 100
_decode_answered: Callable[[bytes], SentTurn | None] = msgpack.Decoder(SentTurn | None).decode
decode_turn = msgspec.json.Decoder(TurnRecord).decode


def add_turns(database: Database, connection: Connection, turns: Sequence[ReportedTurn]) -> Iterator[TurnRecord | None]:
    """Call inside the reports' transaction. Gives each turn as it was stored, or None if it was there already.

    Turns of one name that follow each other are stored together, as their conversation's row grows with its history.
    """
    if turns:
        stored.wait_for_other_writers(connection)
    for _, group in groupby(turns, key=lambda turn: turn.name or id(turn)):
        together = list(group)
        # Resetting a route forgets its reports' ids, and a log may then be imported again.
        known = stored.conversations_of(connection, [turn.call for turn in together if turn.call is not None])
        new = [turn for turn in together if turn.call not in known]
        records = iter(_add_to_conversation(database, connection, new) if new else ())
        yield from (None if turn.call in known else next(records) for turn in together)


def _add_to_conversation(database: Database, connection: Connection, turns: list[ReportedTurn]) -> list[TurnRecord]:
    name, now = turns[0].name, turns[-1].received_at
    earlier = _lock_named(connection, name, now) if name else _lock_continued(connection, turns[0])
    id = earlier.id if earlier else name or secrets.token_hex(6)
    row: Values = earlier._asdict() if earlier else {"id": id, "message_count": 0}
    answered = _decode_answered(earlier.answered) if earlier else None
    records, turn_rows = [], []
    for reported in turns:
        record, messages = reported.turn.record, reported.messages
        # Against a turn that was sent after it, a late report would look like a cut and a cache miss.
        if not (record.side_call or (answered and record.precedes(answered.record))):
            turn = _following(answered, reported)
            # A refusal leaves the cache as it was, so the next turn is compared with the last that was answered.
            record, answered = turn.record, answered if record.refused else turn
            row |= latest_of(record, row)
            if messages.histories:
                last_reply = next(reversed(messages.replies), None)
                row |= {"history": messages.histories[-1], "last_reply": last_reply}
                row["message_count"] = len(messages.histories)
        row |= described_by(reported.session)
        turn_rows.append(count_turn(row, record) | {"received_at": now, "call": reported.call})
        records.append(record)
    row |= {"received_at": now, "answered": msgpack.encode(answered)}
    if earlier:
        # SQLite rewrites the index of every column that is set, even to the value that it had.
        changed = {column: value for column, value in row.items() if value != getattr(earlier, column)}
        stored.update_conversation(connection, id, changed)
    elif not stored.add_conversation(database, connection, row):
        return _add_to_conversation(database, connection, turns)
    stored.add_turns(connection, turn_rows)
    return records


def _following(answered: SentTurn | None, reported: ReportedTurn) -> SentTurn:
    if answered:
        record = compared(reported.turn, answered, reported.messages.tokens)
    else:  # a subagent can start from a summary of its parent's
        record = replace(reported.turn.record, compacted=False)
    peak = answered.peak_tokens if answered and answered.record.model == record.model else 0
    if not record.refused:
        peak = max(peak, record.prompt_tokens or 0)
    # An answer to a larger prompt shows that this agent had another window than the catalog's.
    if reported.is_limit_assumed and peak > (record.max_input_tokens or 0):
        record = replace(record, max_input_tokens=None)
    return replace(reported.turn, record=record, peak_tokens=peak)


def described_by(session: Session) -> Values:
    """The columns of a conversation that the session knows."""
    parent = session.parent and conversation_id(session.parent)
    columns = {"agent": session.agent, "project": session.project, "parent": parent}
    return {name: value for name, value in columns.items() if value}


def latest_of(record: TurnRecord, row: Values) -> Values:
    """The columns of a conversation that follow its latest turn."""
    return {
        "gateway": record.gateway,
        "model": record.model,
        "tokens": record.tokens or row.get("tokens"),
        "max_input_tokens": record.max_input_tokens,
    }


def count_turn(row: Values, record: TurnRecord) -> Values:
    """Add a turn to the totals in its conversation's row, and give the turn's own row."""
    miss = miss_of(record)
    wasted = None if record.cost_usd is None else (miss and miss.wasted_usd) or 0.0
    is_unpriced = record.cost_usd is None and not record.refused
    added = {
        "turn_count": 1,
        "unpriced_turns": is_unpriced,
        "cache_drops": record.dropped_cache,
        "cache_misses": miss is not None,
        "cost_usd": record.cost_usd,
        "wasted_usd": wasted,
    }
    row |= {name: (row.get(name) or 0) + amount for name, amount in added.items() if amount is not None}
    row["started_at"] = min(record.at, row.get("started_at") or record.at)
    row["updated_at"] = max(record.at, row.get("updated_at") or 0)
    row["peak_tokens"] = max(record.tokens or 0, row.get("peak_tokens") or 0) or None
    row.setdefault("gateway", record.gateway)
    row.setdefault("model", record.model)
    return {
        "conversation_id": row["id"],
        "number": row["turn_count"],
        "turn": msgspec.json.encode(record).decode(),
        "at": record.at,
        "cost_usd": 0.0 if record.refused else record.cost_usd,
        "wasted_usd": wasted,
        "miss_cause": miss and miss.cause,
    }


def last_session(
    database: Database, gateway: str, agent: str, now: int, is_wanted_model: Callable[[str], bool]
) -> TurnRecord | None:
    """The latest answered turn of an agent's own work. A subagent or a side call has fewer tools, or none."""
    with database.read() as connection:
        rows = stored.newest_conversations(connection, now, gateway, _NEWEST_CONVERSATIONS)
    records = (turn.record for row in rows if row.parent is None and (turn := _decode_answered(row.answered)))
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
    record, histories = reported.turn.record, reported.messages.histories
    replies, prefix = reported.messages.replies, reported.turn.prefix
    place = {"gateway": record.gateway, "model": record.model, "now": reported.received_at}
    extended = stored.lock_extended(connection, place, histories[-_NEWEST_MESSAGES:], len(histories))
    if extended and (replies or extended.message_count < len(histories) or _is_retry(reported, extended)):
        return extended

    def shared_tokens(conversation: ConversationRow) -> float:
        answered = _decode_answered(conversation.answered)
        theirs = {digest for _, digest in answered.prefix.messages} if answered and answered.prefix else set()
        ours = zip(prefix.messages if prefix else (), reported.messages.tokens, strict=True)
        return sum({digest: tokens for (_, digest), tokens in ours if digest in theirs}.values())

    candidates = stored.lock_answered(connection, place, replies[-_NEWEST_MESSAGES:])
    shared, closest = max(((shared_tokens(each), each) for each in candidates), key=itemgetter(0), default=(0, None))
    return closest if shared >= _MIN_SHARED_TOKENS else None


def _is_retry(opening: ReportedTurn, earlier: ConversationRow) -> bool:
    """Anyone could begin with the same greeting, and one document may be put to several prompts."""
    answered = _decode_answered(earlier.answered)
    is_same = answered is None or answered.prefix == opening.turn.prefix
    return is_same and opening.turn.history_tokens >= _MIN_SHARED_TOKENS
