"""The checks that remember a conversation: its edits, and where its event stream stands."""

from collections.abc import Mapping
from typing import Any

from msgspec import msgpack

from tokensvc.checks import context, events
from tokensvc.checks.cache import DEFAULT_FALL
from tokensvc.checks.edits import Round, with_round
from tokensvc.checks.events import Watch
from tokensvc.checks.history import History
from tokensvc.errors import InvalidInputError
from tokensvc.schemas.fields import ContextFields, EventsFields, RollbackFields
from tokensvc.schemas.replies import CacheNotices, ContextPlan, Rollback
from tokensvc.schemas.validation import valid_name, validated
from tokensvc.service.checks import assess
from tokensvc.service.reported_turn import conversation_id
from tokensvc.service.route_book import RouteBook
from tokensvc.storage import conversation_states as stored
from tokensvc.storage.database import Database
from tokensvc.storage.timelines import delete_timeline


def plan_context(
    database: Database, routes: RouteBook, conversation: str, given: Mapping[str, Any], now: int
) -> ContextPlan:
    fields = validated(given, ContextFields)
    request, messages, timestamp = fields.get("request"), fields.get("messages"), fields.get("timestamp")
    if request is not None and messages is not None:
        raise InvalidInputError("messages and request", "send only one of them")
    if isinstance(request, list):
        request, messages = None, request
    if request is not None:
        history = History(request, fields.get("format"))
    elif messages is not None:
        history = History.of_messages(messages, fields.get("format"))
    else:
        raise InvalidInputError("messages or request", "one of them is required")
    pins = set(fields.get("pin") or ())
    if max(pins, default=-1) >= len(history):
        cause = f"there are {len(history)} messages, counted from 0 after the leading system messages"
        raise InvalidInputError("pin", f"names message {max(pins)}, but {cause}")
    # A cut lasts, so it is made on what every replica has learned.
    situation, size_of = assess(lambda caller: routes.for_caller(caller, latest=True), fields, now)

    def plan(state: bytes | None) -> tuple[bytes | None, ContextPlan]:
        rounds = _rounds(state)
        at = now if timestamp is None else timestamp
        reply, made = context.plan_context(history, request is not None, pins, rounds, situation, size_of, at)
        return msgpack.encode(with_round(rounds, made, history)) if made else None, reply

    return stored.change_state(database, _valid(conversation), "edits", now, plan)


def rollback_context(database: Database, conversation: str, given: Mapping[str, Any], now: int) -> Rollback:
    timestamp = validated(given, RollbackFields)["timestamp"]

    def roll_back(state: bytes | None) -> tuple[bytes | None, Rollback]:
        rounds = _rounds(state)
        kept = [made for made in rounds if made.timestamp <= timestamp]
        return msgpack.encode(kept) if rounds else None, Rollback(undone=len(rounds) - len(kept), kept=len(kept))

    return stored.change_state(database, _valid(conversation), "edits", now, roll_back)


def observe_events(database: Database, conversation: str, given: Mapping[str, Any], now: int) -> CacheNotices:
    fields = validated(given, EventsFields)

    def observe(state: bytes | None) -> tuple[bytes | None, CacheNotices]:
        watch = Watch() if state is None else msgpack.decode(state, type=Watch)
        after, notices = events.observe_events(watch, fields["events"], fields.get("threshold") or DEFAULT_FALL)
        return None if after == watch else msgpack.encode(after), CacheNotices(notices)

    return stored.change_state(database, _valid(conversation), "events", now, observe)


def delete_conversation(database: Database, conversation: str) -> None:
    name = _valid(conversation)
    with database.write() as connection:
        stored.delete_conversation(connection, name)
        delete_timeline(connection, conversation_id(name))


def _rounds(state: bytes | None) -> list[Round]:
    return [] if state is None else msgpack.decode(state, type=list[Round])


def _valid(conversation: str) -> str:
    return valid_name(conversation, "conversation")
