"""Statements that every report runs."""

from collections import namedtuple
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from sqlalchemy import Connection, Insert, Row, Select, Update
from sqlalchemy.dialects import sqlite

Values = Mapping[str, Any]


class _Compiled(NamedTuple):
    sql: str
    parameters: list[tuple[str, object]]  # in the order of their places, each with its value if the statement fixes it


class Prepared:
    """On SQLite it goes straight to the driver, as SQLAlchemy's work on a statement costs three times the database's.

    That leaves out type conversions, so values are numbers, strings and bytes, or a list of them for an `IN`.
    """

    def __init__(self, statement: "Select[*tuple[Any, ...]] | Insert | Update") -> None:
        self._statement = statement
        names = statement.selected_columns.keys() if isinstance(statement, Select) else []
        self._row_type: Any = namedtuple("_row_type", names)  # type: ignore[misc]
        self._compiled = lru_cache(256)(self._compile)

    def all(self, connection: Connection, values: Values) -> Sequence[Row[Any]]:
        """On SQLite the rows are plain named tuples."""
        if connection.dialect.name != "sqlite":
            return connection.execute(self._statement, values).all()
        return list(map(self._row_type._make, self._on_sqlite(connection, values)))

    def first(self, connection: Connection, values: Values) -> Row[Any] | None:
        return next(iter(self.all(connection, values)), None)

    def write(self, connection: Connection, *rows: Values) -> None:
        """Run it once for each row."""
        if connection.dialect.name != "sqlite":
            connection.execute(self._statement, rows)
            return
        for values in rows:
            self._on_sqlite(connection, values)

    def _on_sqlite(self, connection: Connection, values: Values) -> Any:
        lengths = tuple((name, len(value)) for name, value in values.items() if type(value) is list)
        compiled = self._compiled(tuple(values), lengths)
        arguments = []
        for name, fixed in compiled.parameters:
            value = values.get(name, fixed)
            arguments += value if type(value) is list else [value]
        return connection.connection.cursor().execute(compiled.sql, arguments)

    def _compile(self, names: tuple[str, ...], lengths: tuple[tuple[str, int], ...]) -> _Compiled:
        """The names choose the columns that are written, and a list has a place for each item."""
        compiled = self._statement.compile(dialect=sqlite.dialect(), column_keys=list(names))
        example = dict.fromkeys(names) | {name: [0] * length for name, length in lengths}
        sql = compiled.construct_expanded_state(example).statement
        return _Compiled(sql, [(name, compiled.params[name]) for name in compiled.positiontup or ()])
