"""From what the user typed to a configured SQLAlchemy engine."""

import errno
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from platformdirs import user_data_path
from sqlalchemy import URL, Engine, StaticPool, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError

from tokensvc.errors import InvalidInputError
from tokensvc.storage.timeouts import WAIT_SECONDS

# One for each of a server's threads, so that writes that wait for a lock cannot take them all.
_KEPT_CONNECTIONS, _EXTRA_CONNECTIONS = 5, 25
_IN_MEMORY = ":memory:"
_MIN_PAGE = 512


def database_url(location: str | os.PathLike[str] | None) -> URL:
    location = os.fspath(location or os.environ.get("TOKENSVC_DATABASE") or _default_path())
    if "://" not in location:
        return URL.create("sqlite", database=location if location == _IN_MEMORY else str(Path(location).expanduser()))
    try:
        url = make_url(location)
    except (ArgumentError, ValueError):
        raise InvalidInputError("database", "is neither a path nor a valid database URL") from None
    if url.drivername in ("postgres", "postgresql", "postgresql+psycopg"):
        return url.set(drivername="postgresql+psycopg")
    if url.drivername in ("sqlite", "sqlite+pysqlite"):
        return url.set(drivername="sqlite", database=url.database or _IN_MEMORY)
    raise InvalidInputError("database", f"{url.drivername} is not supported; give a SQLite path or a postgresql:// URL")


def name_of(url: URL) -> str:
    """Fit to be shown: a password can also be in the query."""
    return str(url.database) if url.drivername == "sqlite" else url.set(query={}).render_as_string(hide_password=True)


def is_in_memory(url: URL) -> bool:
    return url.drivername == "sqlite" and url.database == _IN_MEMORY


def open_engine(url: URL) -> Engine:
    return _sqlite(url) if url.drivername == "sqlite" else _postgres(url)


def _default_path() -> Path:
    return user_data_path("tokensvc") / "tokensvc.db"


def _make_private(path: Path) -> None:
    """Its digests confirm a guess at a message. SQLite gives its other files the mode of this one."""
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    with suppress(FileExistsError):
        path.touch(0o600, exist_ok=False)
    # A file that the user named may be shared on purpose.
    if path == _default_path():
        for each in (path.parent, *path.parent.glob(f"{path.name}*")):
            with suppress(OSError):  # it is another user's, or its journal has just gone
                each.chmod(each.stat().st_mode & 0o700)


def _sqlite(url: URL) -> Engine:
    pool: dict[str, Any] = {"poolclass": StaticPool}
    if not is_in_memory(url):
        # A connection loses its cached pages whenever another one writes, so the last one used is used again.
        pool = {"max_overflow": -1, "pool_use_lifo": True}
        path = Path(str(url.database))
        _make_private(path)
        # SQLite would take a one-byte file for an empty database. Opening the file to look would drop its locks.
        if path.is_file() and 0 < path.stat().st_size < _MIN_PAGE:
            raise OSError(errno.EINVAL, "file is not a database")
    # The driver's own transaction handling is off: it would not lock before reading, nor cover schema changes.
    arguments = {"timeout": WAIT_SECONDS, "check_same_thread": False, "isolation_level": None}
    engine = create_engine(url, connect_args=arguments, hide_parameters=True, **pool)

    @event.listens_for(engine, "connect")
    def make_commits_durable(connection: Any, _: object) -> None:
        connection.execute("PRAGMA synchronous = FULL")

    return engine


def _postgres(url: URL) -> Engine:
    try:
        from tokensvc.storage.postgres import TimeoutConnection
    except ImportError:
        raise InvalidInputError("database", "PostgreSQL needs tokensvc installed with its `postgres` extra") from None

    milliseconds = WAIT_SECONDS * 1000
    defaults = {
        "connect_timeout": str(WAIT_SECONDS),
        "tcp_user_timeout": str(3 * milliseconds),
        # The second frees the locks of a replica that froze in the middle of a write.
        "options": f"-c lock_timeout={milliseconds} -c idle_in_transaction_session_timeout={10 * milliseconds}",
    }
    url = url.set(query={**defaults, **url.query})
    pool = {"pool_size": _KEPT_CONNECTIONS, "max_overflow": _EXTRA_CONNECTIONS, "pool_timeout": WAIT_SECONDS}
    engine = create_engine(url, pool_pre_ping=True, hide_parameters=True, **pool)

    @event.listens_for(engine, "do_connect")
    def connect(_dialect: object, _record: object, arguments: list[Any], options: dict[str, Any]) -> object:
        return TimeoutConnection.connect(*arguments, **options)

    return engine
