"""Transactions, with every failure of the database turned into a StorageError."""

import os
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import Column, Connection, Table, delete, insert, select
from sqlalchemy.dialects import sqlite
from sqlalchemy.exc import DBAPIError, OperationalError, SQLAlchemyError
from sqlalchemy.sql.dml import Insert

from tokensvc.errors import ContentionError, StorageError
from tokensvc.storage import migrating
from tokensvc.storage.connections import database_url, is_in_memory, name_of, open_engine
from tokensvc.storage.tables import conversation_states
from tokensvc.storage.timeouts import WAIT_SECONDS, slow_statements

_START_SECONDS = 20
_STALL_SECONDS = 2
_DELETED_AT_ONCE = 2_000
_TRIAL_BYTES = 2**20
_LOCK_TIMEOUT = "55P03"  # PostgreSQL's code


class Database:
    def __init__(self, location: str | os.PathLike[str] | None) -> None:
        url = database_url(location)
        self._is_sqlite = url.drivername == "sqlite"
        self.path = Path(str(url.database)).absolute() if self._is_sqlite and not is_in_memory(url) else None
        self.is_private = is_in_memory(url)
        # SQLite has one writer and makes the others sleep and retry. Queueing here is quicker.
        self._sqlite_turn = threading.Lock()
        self._asked_at: float | None = None
        self.write_problem: str | None = None  # why a write failed, until `check_writes` finds that they work again
        self._closed = threading.Event()
        name = name_of(url)
        try:
            self._engine = open_engine(url)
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
        every thread, so while this query is overdue, other transactions fail at once."""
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
        try:
            with self._connect(alone=self._is_sqlite) as connection:
                if self._is_sqlite:
                    connection.exec_driver_sql("BEGIN IMMEDIATE")
                yield connection
                connection.commit()
        except StorageError as error:
            if not isinstance(error, ContentionError):  # one row is locked, and the others can be written
                self.write_problem = str(error)
            raise

    def check_writes(self) -> None:
        """Write a large row and delete it. A small write proves nothing: a full disk still takes some."""
        key = {"id_digest": secrets.token_hex(16), "part": "trial"}
        row = {**key, "version": 0, "used_at": 0, "state": secrets.token_bytes(_TRIAL_BYTES)}
        with self.write() as connection:
            connection.execute(insert(conversation_states), row)
        with self.write() as connection:
            connection.execute(delete(conversation_states).filter_by(**key))
        self.write_problem = None

    def insert_if_absent(self, table: Table) -> Insert:
        if self._is_sqlite:
            return sqlite.insert(table).on_conflict_do_nothing()
        from sqlalchemy.dialects import postgresql

        return postgresql.insert(table).on_conflict_do_nothing()

    def delete_until(self, column: Column[int], last: int) -> None:
        """Delete the rows whose indexed `column` is at most `last`, in short transactions."""
        end_of_batch = select(column).where(column <= last).order_by(column).offset(_DELETED_AT_ONCE).limit(1)
        while True:
            with self.write() as connection:
                started, end = time.monotonic(), connection.scalar(end_of_batch)
                connection.execute(delete(column.table).where(column <= (last if end is None else end)))
            # SQLite does not queue its writers. They get a turn only if this one rests.
            if end is None or self._closed.wait(time.monotonic() - started):
                return

    def close(self) -> None:
        self._closed.set()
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
            kind = ContentionError if getattr(cause, "sqlstate", None) == _LOCK_TIMEOUT else StorageError
            raise kind(str(cause).partition("\n")[0]) from error
        finally:
            if alone:
                self._sqlite_turn.release()

    def _prepare(self) -> None:
        """Nothing is written until the database is known to be ours. A lock may be another process migrating it."""
        deadline = time.monotonic() + _START_SECONDS
        while True:
            try:
                with self.read() as connection:
                    is_current = migrating.is_current(connection)
                if self._is_sqlite:
                    with self._connect(alone=True) as connection:
                        connection.exec_driver_sql("PRAGMA journal_mode = WAL")
                if not is_current:
                    with self.write() as connection, slow_statements():
                        migrating.make_current(connection)
                self.write_problem = None
                return
            except StorageError as error:
                is_locked = isinstance(error.__cause__, OperationalError) and "lock" in str(error)
                if not is_locked or time.monotonic() > deadline:
                    raise
                time.sleep(0.05)
