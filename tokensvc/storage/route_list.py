"""Queries on the list of routes. Their memory does not grow with the number of routes."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, get_args

from sqlalchemy import BigInteger, ColumnElement, Connection, Row, and_, case, cast, func, select, true

from tokensvc.schemas.fields import RoutePageFields
from tokensvc.schemas.replies import ConcernKind
from tokensvc.storage.database import Database
from tokensvc.storage.routes import PAGE_ROWS, RouteKey
from tokensvc.storage.tables import routes
from tokensvc.storage.timeouts import slow_statements

_MEANS = ("error_before", "error_after", "bound_held", "close_before", "close_after")
# These columns hold a summary's field of the same name.
FIGURES = ("tokenizer", "samples", "scored", "refusals", "factor", "offset", *_MEANS)
LIST_COLUMNS = [name for name in routes.c.keys() if name not in ("id", "gateway", "model", "sequence", "tick")]  # noqa: SIM118

_row = routes.c
_RANKS = {kind: rank for rank, kind in enumerate(get_args(ConcernKind))}


class RouteList(NamedTuple):
    """The routes of one gateway or of all, as they stand `now`. A drift is a concern if it came after `drift_since`."""

    gateway: str | None
    words: Sequence[str]
    now: int
    drift_since: int

    def summaries(self, connection: Connection, page: RoutePageFields) -> Iterator[str]:
        # PostgreSQL would sort text by its locale.
        model, gateway, search_text = (
            _row[name].collate("C") if connection.dialect.name == "postgresql" else _row[name]
            for name in ("model", "gateway", "search_text")
        )
        rank = func.coalesce(self._rank, len(_RANKS))
        keys: dict[str, ColumnElement[Any]] = {
            "attention": rank,
            "model": search_text,
            "learned_limit": case((_row.limit_expires_at > self.now, _row.limit_tokens)),
            "drift": _row.drift_at,
        }
        column = page.get("sort") or "attention"
        key = keys[column] if column in keys else _row[column]
        order = (key.desc() if page.get("descending") else key.asc()).nulls_last()
        query = select(_row.summary).where(_is_listed(self.gateway), self._matches)
        query = query.order_by(order, rank, _row.samples.desc(), model, gateway)
        with slow_statements():
            rows = query.limit(page.get("limit")).offset(page.get("offset")).execution_options(yield_per=PAGE_ROWS)
            yield from connection.scalars(rows)

    def totals(self, connection: Connection) -> Sequence[Any]:
        """The routes that match; then of all, the routes, flagged routes, gateways, samples, and the means."""
        query = select(
            func.count().filter(self._matches),
            func.count(),
            func.count(self._rank),
            func.count(_row.gateway.distinct()),
            cast(func.coalesce(func.sum(_row.samples), 0), BigInteger),
            *(func.sum(_row[name] * _row.scored) / func.nullif(func.sum(_row.scored), 0) for name in _MEANS),
        )
        with slow_statements():
            return connection.execute(query.where(_is_listed(self.gateway))).one()

    @property
    def _passing_concerns(self) -> dict[str, ColumnElement[bool]]:
        is_refused = and_(_row.limit_expires_at > self.now, _row.limit_source != "listed")
        return {"drift": _row.drift_at > self.drift_since, "refused": is_refused}

    @property
    def _rank(self) -> ColumnElement[int]:
        return case(*((holds, _RANKS[kind]) for kind, holds in self._passing_concerns.items()), else_=_row.concern_rank)

    @property
    def _matches(self) -> ColumnElement[bool]:
        text: ColumnElement[str] = _row.search_text
        for kind, holds in self._passing_concerns.items():
            text = text + case((holds, f" {kind}"), else_="")
        return and_(true(), *(text.contains(word, autoescape=True) for word in self.words))


def stale_routes(database: Database, gateway: str | None, learner_version: int) -> Iterator[RouteKey]:
    """Those whose summary another learner made."""
    is_stale = and_(_is_listed(gateway), _row.learner_version.is_distinct_from(learner_version))
    return (RouteKey(row.gateway, row.model) for row in _scan(database, is_stale, _row.gateway, _row.model))


def scan_summaries(database: Database, gateway: str | None) -> Iterator[str]:
    return (row.summary for row in _scan(database, _is_listed(gateway), _row.summary))


def _is_listed(gateway: str | None) -> ColumnElement[bool]:
    # As an expression, because the gateway's index would make each page of a scan sort all of that gateway's routes.
    return and_(_row.summary.is_not(None), true() if gateway is None else _row.gateway + "" == gateway)


def _scan(database: Database, condition: ColumnElement[bool], *columns: ColumnElement[Any]) -> Iterator[Row[Any]]:
    """No transaction stays open between pages."""
    query = select(_row.id, *columns).where(condition).order_by(_row.id).limit(PAGE_ROWS)
    last_id = 0
    while True:
        with database.read() as connection, slow_statements():
            page = connection.execute(query.where(_row.id > last_id)).all()
        yield from page
        if len(page) < PAGE_ROWS:
            return
        last_id = page[-1].id
