"""The body of `GET /calibrations`, in memory that does not grow with the number of routes."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing

import msgspec

from tokensvc.errors import StorageError
from tokensvc.usecases.attention import by_attention
from tokensvc.wire.replies import CalibrationSummary

_ROWS_IN_A_CHUNK = 500


def calibration_list_json(routes: Iterable[CalibrationSummary]) -> Iterator[bytes]:
    """All reading and sorting is done before this returns, so a failure can still be answered with its status."""
    with ExitStack() as stack:
        # A SQLite database with no name spills to a temporary file when it outgrows its cache.
        sorter = stack.enter_context(closing(sqlite3.connect("", check_same_thread=False)))
        try:
            sorter.execute("CREATE TABLE list (rank, quietness, model, gateway, json)")
            rows = ((*by_attention(route), msgspec.json.encode(route)) for route in routes)
            sorter.executemany("INSERT INTO list VALUES (?, ?, ?, ?, ?)", rows)
            in_order = sorter.execute("SELECT json FROM list ORDER BY rank, quietness, model, gateway")
        except sqlite3.OperationalError as error:
            raise StorageError(f"the list cannot be sorted in the temporary folder: {error}") from None
        return _chunks(in_order, stack.pop_all())


def _chunks(in_order: sqlite3.Cursor, sorter: ExitStack) -> Iterator[bytes]:
    with sorter:
        yield b'{"calibrations":['
        separator = b""
        while rows := in_order.fetchmany(_ROWS_IN_A_CHUNK):
            yield separator + b",".join(json for (json,) in rows)
            separator = b","
        yield b"]}"
