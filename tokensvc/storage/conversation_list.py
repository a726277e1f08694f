"""Queries that find conversations, and add up what their turns cost."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Row, func, literal_column, select

from tokensvc.storage.conversation_states import IDLE_MILLISECONDS
from tokensvc.storage.conversations import ConversationRow
from tokensvc.storage.tables import conversations, turns
from tokensvc.storage.timeouts import slow_statements

_DAY = 86_400_000
_row = conversations.c
_SUMMARY = [column for column in _row if column is not _row.answered]


class Selection(NamedTuple):
    """The conversations whose columns have these `names`, that hold all `words`, and that were active in a span."""

    now: int
    names: Mapping[str, str]
    words: Sequence[str]
    since: int | None
    until: int | None

    def page(self, connection: Connection, is_nested: bool, limit: int, offset: int) -> tuple[Sequence[Row[Any]], int]:
        """With the number of rows on all pages. Nested, a match is listed as the oldest of its ancestors."""
        matches = self._matches
        if self._span:
            matches.append(_row.id.in_(select(turns.c.conversation_id).where(*self._span)))
        if is_nested:
            lineage = select(_row.id, _row.parent).where(*matches).cte("lineage", recursive=True)
            lineage = lineage.union(select(_row.id, _row.parent).join(lineage, lineage.c.parent == _row.id))
            parent = conversations.alias()
            has_parent = select(parent).where(parent.c.id == _row.parent, _is_live(self.now, parent)).exists()
            matches = [_is_live(self.now), _row.id.in_(select(lineage.c.id)), ~has_parent]
        page = select(*_SUMMARY).where(*matches).order_by(_row.updated_at.desc(), _row.id).limit(limit).offset(offset)
        total = select(func.count()).select_from(conversations).where(*matches)
        return connection.execute(page).all(), connection.scalars(total).one()

    def costs(self, connection: Connection, utc_offset: int) -> list[Row[Any]]:
        """One row for each cause of a miss or none, project, agent and day. Days are counted from 1970."""
        day = ((turns.c.at + utc_offset * 60_000) // _DAY).label("day")
        keys = (turns.c.miss_cause, _row.project, _row.agent)
        sums = (
            func.count().label("turns"),
            func.count(turns.c.cost_usd).label("priced_turns"),
            func.sum(turns.c.cost_usd).label("cost_usd"),
            func.sum(turns.c.wasted_usd).label("wasted_usd"),
        )
        query = select(*keys, day, *sums).join_from(turns, conversations, turns.c.conversation_id == _row.id)
        with slow_statements():
            query = query.where(*self._matches, *self._span).group_by(*keys, literal_column("day"))
            return list(connection.execute(query))

    @property
    def _matches(self) -> list[ColumnElement[bool]]:
        text: ColumnElement[str] = _row.id
        for column in (_row.model, _row.gateway, _row.agent, _row.project):
            text = text + " " + func.coalesce(column, "")
        return [
            _is_live(self.now),
            *(_row[column] == name for column, name in self.names.items()),
            *(text.icontains(word, autoescape=True) for word in self.words),
        ]

    @property
    def _span(self) -> list[ColumnElement[bool]]:
        since = [] if self.since is None else [turns.c.at >= self.since]
        return since if self.until is None else [*since, turns.c.at < self.until]


def read_conversation(connection: Connection, now: int, id: str) -> ConversationRow | None:
    return connection.execute(select(*_SUMMARY).where(_is_live(now), _row.id == id)).first()


def descendants(connection: Connection, now: int, ids: Sequence[str]) -> Sequence[ConversationRow]:
    """Oldest first."""
    found = select(_row.id).where(_row.parent.in_(ids)).cte("found", recursive=True)
    found = found.union(select(_row.id).join(found, _row.parent == found.c.id))
    query = select(*_SUMMARY).where(_is_live(now), _row.id.in_(select(found.c.id)))
    return connection.execute(query.order_by(_row.started_at, _row.id)).all()


def _is_live(now: int, table: Any = conversations) -> ColumnElement[bool]:
    is_live: ColumnElement[bool] = table.c.received_at > now - IDLE_MILLISECONDS
    return is_live
