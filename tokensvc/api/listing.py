"""The reply to `GET /calibrations`, in memory that does not grow with the number of routes."""

import sqlite3
from collections.abc import Iterable
from contextlib import ExitStack, closing
from functools import partial
from tempfile import SpooledTemporaryFile
from typing import IO

import msgspec
from litestar import MediaType
from litestar.background_tasks import BackgroundTask
from litestar.exceptions import HTTPException
from litestar.response import Stream

from tokensvc.schemas.replies import CalibrationSummary
from tokensvc.service.attention import by_attention

_CHUNK_BYTES = 1024 * 1024


def list_reply(routes: Iterable[CalibrationSummary]) -> Stream:
    """The whole body is written first, so a failure still gets its status, and a slow reader holds only a file."""
    try:
        with ExitStack() as on_failure:
            body = on_failure.enter_context(SpooledTemporaryFile(_CHUNK_BYTES))
            _write_in_order(routes, body)
            headers = {"content-length": str(body.tell())}
            body.seek(0)
            on_failure.pop_all()
    except (OSError, sqlite3.OperationalError) as error:
        raise HTTPException(status_code=503, detail=f"the temporary folder cannot take the list: {error}") from None
    chunks = iter(partial(body.read, _CHUNK_BYTES), b"")
    return Stream(chunks, media_type=MediaType.JSON, headers=headers, background=BackgroundTask(body.close))


def _write_in_order(routes: Iterable[CalibrationSummary], body: IO[bytes]) -> None:
    # A SQLite database with no name spills to a temporary file when it outgrows its cache.
    with closing(sqlite3.connect("")) as sorter:
        sorter.execute("CREATE TABLE list (rank, quietness, model, gateway, json)")
        rows = ((*by_attention(route), msgspec.json.encode(route)) for route in routes)
        sorter.executemany("INSERT INTO list VALUES (?, ?, ?, ?, ?)", rows)
        body.write(b'{"calibrations":[')
        for place, (json,) in enumerate(
            sorter.execute("SELECT json FROM list ORDER BY rank, quietness, model, gateway")
        ):
            body.write(b"," + json if place else json)
        body.write(b"]}")
