"""List and show the conversations that reports have formed."""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec.structs import asdict

from tokensvc.catalog.prices import reread_cost
from tokensvc.conversations.reported_turn import conversation_id
from tokensvc.conversations.turns import TurnRecord, evidence_of
from tokensvc.errors import NotFoundError
from tokensvc.schemas.fields import PageFields
from tokensvc.schemas.replies import CacheDrop, ConversationDetail, ConversationList, ConversationSummary, Turn
from tokensvc.schemas.validation import search_words, valid_name, validated
from tokensvc.storage import conversations as stored
from tokensvc.storage.database import Database

_PAGE_ROWS = 100
_SHOWN_TURNS = 2_000


def list_conversations(database: Database, gateway: str | None, given: Mapping[str, Any], now: int) -> ConversationList:
    page = validated(given, PageFields)
    only, words = None if gateway is None else valid_name(gateway, "gateway"), search_words(page.get("search"))
    limit, offset = page.get("limit") or _PAGE_ROWS, page.get("offset") or 0
    with database.read() as connection:
        rows, total = stored.read_page(connection, now, only, words, limit, offset)
    return ConversationList(list(map(_summary, rows)), total)


def get_conversation(database: Database, conversation: str, now: int) -> ConversationDetail:
    id = conversation_id(valid_name(conversation, "conversation"))
    with database.read() as connection:
        row = stored.read_conversation(connection, now, id)
        if row is None:
            raise NotFoundError(f"conversation {conversation!r} has had no report in the last 30 days")
        records = stored.read_turns(connection, id, row.turn_count - _SHOWN_TURNS)
    turns = [_turn(number, msgspec.json.decode(record, type=TurnRecord)) for number, record in records]
    return ConversationDetail(**asdict(_summary(row)), turns=turns)


def _summary(row: stored.ConversationRow) -> ConversationSummary:
    return msgspec.convert(row, ConversationSummary, from_attributes=True)


def _turn(number: int, record: TurnRecord) -> Turn:
    return Turn(
        number=number,
        at=record.at,
        model=record.model,
        prompt_tokens=record.prompt_tokens,
        predicted=record.predicted,
        max_input_tokens=record.max_input_tokens,
        breakdown=record.breakdown,
        cache_read_tokens=record.cache_reads,
        refused=record.refused,
        shortened=record.shortened,
        pause=record.pause,
        cache=record.cache,
        drop=_drop(record) if record.dropped_cache else None,
        fitted=record.fitted,
    )


def _drop(record: TurnRecord) -> CacheDrop:
    tokens = record.reread_tokens
    usd, provider = reread_cost(
        record.model,
        record.gateway,
        record.at,
        prompt_tokens=record.tokens or 0,
        reread_tokens=tokens,
        written_tokens=min(tokens, record.cache_writes or 0),
        for_an_hour=record.caches_for_an_hour,
    )
    return CacheDrop(evidence_of(record), tokens, usd, provider)
