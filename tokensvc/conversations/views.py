"""List and show the conversations that reports have formed."""

from collections.abc import Mapping
from datetime import date, timedelta
from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from tokensvc.conversations.grouping import decode_turn
from tokensvc.conversations.misses import drop_of, miss_of
from tokensvc.conversations.reported_turn import conversation_id
from tokensvc.conversations.turns import TurnRecord
from tokensvc.errors import NotFoundError
from tokensvc.schemas.fields import ConversationFilter, ConversationPageFields, CostFields
from tokensvc.schemas.replies import ConversationDetail, ConversationList, ConversationSummary, Cost, Costs, Turn
from tokensvc.schemas.validation import search_words, valid_name, validated
from tokensvc.storage import conversation_list as listed
from tokensvc.storage.conversation_list import Selection
from tokensvc.storage.conversations import ConversationRow, read_turns
from tokensvc.storage.database import Database

_PAGE_ROWS = 100
_SHOWN_TURNS = 2_000


def list_conversations(database: Database, gateway: str | None, given: Mapping[str, Any], now: int) -> ConversationList:
    page = validated(given, ConversationPageFields)
    selection, is_nested = _selection(gateway, page, now), bool(page.get("nested"))
    with database.read() as connection:
        rows, total = selection.page(connection, is_nested, page.get("limit") or _PAGE_ROWS, page.get("offset") or 0)
        children = listed.descendants(connection, now, [row.id for row in rows]) if is_nested else ()
    return ConversationList(list(map(_summary, rows)), total, list(map(_summary, children)))


def get_conversation(database: Database, conversation: str, now: int) -> ConversationDetail:
    id = conversation_id(valid_name(conversation, "conversation"))
    with database.read() as connection:
        row = listed.read_conversation(connection, now, id)
        if row is None:
            raise NotFoundError(f"conversation {conversation!r} has had no report in the last 30 days")
        rows = read_turns(connection, id, row.turn_count - _SHOWN_TURNS)
    turns = [_turn(each.number, decode_turn(each.turn)) for each in rows]
    return ConversationDetail(**asdict(_summary(row)), turns=turns)


def get_costs(database: Database, gateway: str | None, given: Mapping[str, Any], now: int) -> Costs:
    fields = validated(given, CostFields)
    selection = _selection(gateway, fields, now)
    with database.read() as connection:
        groups = selection.costs(connection, fields.get("utc_offset") or 0)

    def by(key: str) -> list[Cost]:
        grouped: dict[Any, list[Any]] = {}
        for group in groups:
            grouped.setdefault(getattr(group, key), []).append(group)
        costs = [_added_up(name, own) for name, own in grouped.items()]
        return sorted(costs, key=lambda cost: (-(cost.wasted_usd or 0), -cost.cache_misses, str(cost.name)))

    days = [replace(cost, name=str(date(1970, 1, 1) + timedelta(int(cost.name or 0)))) for cost in by("day")]
    return Costs(
        total=_added_up(None, groups),
        by_cause=[cost for cost in by("miss_cause") if cost.name],
        by_project=by("project"),
        by_agent=by("agent"),
        by_day=sorted(days, key=lambda cost: str(cost.name), reverse=True),
    )


def _added_up(name: Any, groups: list[Any]) -> Cost:
    unpriced_turns = sum(group.turns - group.priced_turns for group in groups)
    # A refusal costs nothing, which does not make the unpriced calls beside it free.
    priced = [group for group in groups if group.cost_usd or (group.cost_usd == 0 and not unpriced_turns)]
    return Cost(
        name=name,
        turns=sum(group.turns for group in groups),
        unpriced_turns=unpriced_turns,
        cache_misses=sum(group.turns for group in groups if group.miss_cause),
        cost_usd=sum(group.cost_usd for group in priced) if priced else None,
        wasted_usd=sum(group.wasted_usd or 0.0 for group in priced) if priced else None,
    )


def _selection(gateway: str | None, fields: ConversationFilter, now: int) -> Selection:
    given = {"gateway": gateway, **{name: fields.get(name) for name in ("model", "agent", "project", "parent")}}
    names = {column: valid_name(name, column) for column, name in given.items() if name is not None}
    return Selection(now, names, search_words(fields.get("search")), fields.get("since"), fields.get("until"))


def _summary(row: ConversationRow) -> ConversationSummary:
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
        drop=drop_of(record),
        fitted=record.fitted,
        miss=miss_of(record),
        cost_usd=record.cost_usd,
        compacted=record.compacted,
        partial=record.is_partial,
        side_call=record.side_call,
    )
