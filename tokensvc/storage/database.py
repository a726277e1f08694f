"""Transactions, with every failure of the database turned into a StorageError."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import ColumnElement, Connection, Table, delete, select, tuple_
from sqlalchemy.dialects import sqlite
from sqlalchemy.exc import DBAPIError, OperationalError, SQLAlchemyError
from sqlalchemy.sql.dml import Insert

from tokensvc.errors import StorageError
from tokensvc.storage import schema
from tokensvc.storage.engines import WAIT_SECONDS, database_url, is_in_memory, open_engine

_START_SECONDS = 20
_STALL_SECONDS = 2
_DELETED_AT_ONCE = 2_000


class Database:
    def __init__(self, location: str | os.PathLike[str] | None) -> None:
        url = database_url(location)
        self._is_sqlite = url.drivername == "sqlite"
        self.is_private = is_in_memory(url)
        # SQLite has one writer and makes the others sleep and retry. Queueing here is quicker.
        self._sqlite_turn = threading.Lock()
        self._asked_at: float | None = None
        name = url.database if self._is_sqlite else url.set(query={}).render_as_string(hide_password=True)
        try:
            self._engine = open_engine(url, lambda: self.is_stalled)
        except OSError as error:
            raise StorageError(f"cannot open the database {name}: {error.strerror}") from None
        try:
            self._prepare()
        except StorageError as error:
            self.close()
            raise StorageError(f"cannot open the database {name}: {error}") from None

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """Every query inside sees the same moment."""
        with self._connect(alone=self.is_private) as connection:
            isolation = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"
            connection.exec_driver_sql("BEGIN" if self._is_sqlite else isolation)
            yield connection

    @contextmanager
    def watched_read(self) -> Iterator[Connection]:
        """For the one quick query that is asked again and again. A database that hangs raises no error and would trap
        every thread, so while this query is overdue, new transactions fail at once and waiting ones give up."""
        self._asked_at = time.monotonic()
        try:
            with self.read() as connection:
                yield connection
        finally:
            self._asked_at = None

    @property
    def is_stalled(self) -> bool:
        asked_at = self._asked_at
        return asked_at is not None and time.monotonic() - asked_at > _STALL_SECONDS

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """Durable once the block ends. On PostgreSQL, lock the rows that you read in order to change them."""
        with self._connect(alone=self._is_sqlite) as connection:
            if self._is_sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection
            connection.commit()

    def insert_if_absent(self, table: Table) -> Insert:
        if self._is_sqlite:
            return sqlite.insert(table).on_conflict_do_nothing()
        from sqlalchemy.dialects import postgresql

        return postgresql.insert(table).on_conflict_do_nothing()

    def delete_in_batches(self, table: Table, condition: ColumnElement[bool]) -> None:
        """In short transactions, so that other writers get their turn."""
        some = select(*table.primary_key).where(condition).limit(_DELETED_AT_ONCE)
        statement = delete(table).where(condition, tuple_(*table.primary_key).in_(some))
        deleted = _DELETED_AT_ONCE
        while deleted >= _DELETED_AT_ONCE:
            with self.write() as connection:
                deleted = connection.execute(statement).rowcount

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _connect(self, alone: bool) -> Iterator[Connection]:
        if self.is_stalled:
            raise StorageError("it does not answer")
        if alone and not self._sqlite_turn.acquire(timeout=WAIT_SECONDS):
            raise StorageError("the database is busy")
        try:
            with self._engine.connect() as connection:
                yield connection
        except SQLAlchemyError as error:
            cause = error.orig if isinstance(error, DBAPIError) else error
            raise StorageError(str(cause).partition("\n")[0]) from error
        finally:
            if alone:
                self._sqlite_turn.release()

    def _prepare(self) -> None:
        """Nothing is written until the database is known to be ours. A lock may be another process migrating it."""
        deadline = time.monotonic() + _START_SECONDS
        while True:
            try:
                with self.read() as connection:
                    is_current = schema.is_current(connection)
                if self._is_sqlite:
                    with self._connect(alone=True) as connection:
                        connection.exec_driver_sql("PRAGMA journal_mode = WAL")
                if not is_current:
                    with self.write() as connection:
                        schema.migrate(connection)
                return
            except StorageError as error:
                is_locked = isinstance(error.__cause__, OperationalError) and "lock" in str(error)
                if not is_locked or time.monotonic() > deadline:
                    raise
                time.sleep(0.05)
