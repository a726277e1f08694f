"""The reply to `GET /calibrations`, in memory that does not grow with the number of routes."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from tempfile import SpooledTemporaryFile
from typing import IO

import msgspec
from litestar import MediaType
from litestar.background_tasks import BackgroundTask
from litestar.exceptions import HTTPException
from litestar.response import Stream
from msgspec import UNSET, Struct, UnsetType

from tokensvc.schemas.fields import RouteColumn, RoutePageFields
from tokensvc.schemas.replies import CalibrationSummary
from tokensvc.schemas.validation import search_words
from tokensvc.service.attention import by_attention

_CHUNK_BYTES = 1024 * 1024
_USUAL_ORDER = "rank, quietness, model, gateway"
_MEANS = ("error_before", "error_after", "bound_held")
_TOTALS = f"""
    SELECT count(json), count(*), count(*) FILTER (WHERE flagged), count(DISTINCT gateway), ifnull(-sum(quietness), 0),
        {", ".join(f"sum({name} * scored) / sum(scored)" for name in _MEANS)}
    FROM list
"""


class RouteTotals(Struct):
    """Of all routes, whatever the search. The means weigh each route by its scored samples."""

    routes: int
    need_attention: int
    gateways: int
    samples: int
    error_before: float | None
    error_after: float | None
    bound_held: float | None


class CalibrationPage(Struct):
    """With a `limit`, `total` counts the routes that match, on all pages."""

    calibrations: list[CalibrationSummary]
    total: int | UnsetType = UNSET
    totals: RouteTotals | UnsetType = UNSET


def list_reply(routes: Iterable[CalibrationSummary], page: RoutePageFields) -> Stream:
    """The whole body is written first, so a failure still gets its status, and a slow reader holds only a file."""
    try:
        with ExitStack() as on_failure:
            body = on_failure.enter_context(SpooledTemporaryFile(_CHUNK_BYTES))
            _write_in_order(routes, page, body)
            headers = {"content-length": str(body.tell())}
            body.seek(0)
            on_failure.pop_all()
    except (OSError, sqlite3.OperationalError) as error:
        raise HTTPException(status_code=503, detail=f"the temporary folder cannot take the list: {error}") from None
    chunks = iter(partial(body.read, _CHUNK_BYTES), b"")
    return Stream(chunks, media_type=MediaType.JSON, headers=headers, background=BackgroundTask(body.close))


def _write_in_order(routes: Iterable[CalibrationSummary], page: RoutePageFields, body: IO[bytes]) -> None:
    # A SQLite database with no name spills to a temporary file when it outgrows its cache.
    with closing(sqlite3.connect("")) as sorter:
        sorter.execute(f"CREATE TABLE list (json, key, {_USUAL_ORDER}, flagged, scored, {', '.join(_MEANS)})")
        sorter.executemany("INSERT INTO list VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", _rows(routes, page))
        direction, limit = "DESC" if page.get("descending") else "ASC", page.get("limit")
        order = f"key IS NULL, key {direction}, {_USUAL_ORDER}"
        query = f"SELECT json FROM list WHERE json IS NOT NULL ORDER BY {order} LIMIT ? OFFSET ?"
        body.write(b'{"calibrations":[')
        for place, (json,) in enumerate(sorter.execute(query, (limit or -1, page.get("offset") or 0))):
            body.write(b"," + json if place else json)
        body.write(b"]")
        if limit:
            total, *totals = sorter.execute(_TOTALS).fetchone()
            body.write(b',"total":%d,"totals":%b' % (total, msgspec.json.encode(RouteTotals(*totals))))
        body.write(b"}")


def _rows(routes: Iterable[CalibrationSummary], page: RoutePageFields) -> Iterator[tuple[object, ...]]:
    """A route that the search leaves out has no JSON, and still counts in the totals."""
    words, column = search_words(page.get("search")), page.get("sort") or "attention"
    for route in routes:
        kinds = [concern.kind.replace("_", " ") for concern in route.attention]
        names = " ".join((route.model, route.gateway, route.tokenizer, *kinds)).lower()
        json = msgspec.json.encode(route) if all(word in names for word in words) else None
        means = (getattr(route, name) for name in _MEANS)
        yield json, _sort_key(route, column), *by_attention(route), bool(kinds), route.scored, *means


def _sort_key(route: CalibrationSummary, column: RouteColumn) -> object:
    match column:
        case "attention":
            return by_attention(route)[0]
        case "model":
            return route.model.lower()
        case "learned_limit":
            return route.learned_limit and route.learned_limit.tokens
        case "drift":
            return route.drift and route.drift.at
    return getattr(route, column)
