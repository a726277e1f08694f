"""Bring a database up to this release's schema, or refuse it."""

from pathlib import Path

from sqlalchemy import Column, Connection, MetaData, PrimaryKeyConstraint, String, Table, inspect, text

from tokensvc.errors import StorageError
from tokensvc.storage.tables import clock, metadata

_PACKAGE = Path(__file__).parent.parent
# A wheel carries the migrations inside the package. In a checkout they are beside it.
_MIGRATIONS = (_PACKAGE if (_PACKAGE / "migrations" / "env.py").exists() else _PACKAGE.parent) / "migrations"
_POSTGRES_LOCK = 0x746F6B656E737663  # "tokensvc"
_VERSION = Table(
    "alembic_version",
    MetaData(),
    Column("version_num", String(32)),
    PrimaryKeyConstraint("version_num", name="alembic_version_pkc"),
)


def is_current(connection: Connection) -> bool:
    """Revisions are named by their files' numbers, so an up-to-date start never pays for importing Alembic."""
    tables = inspect(connection).get_table_names()
    if "alembic_version" not in tables:
        # A PostgreSQL database may be shared. A SQLite file with other tables is a mistyped path.
        if tables and connection.dialect.name == "sqlite":
            raise StorageError("it holds another program's tables")
        return False
    known = _revisions()
    found = connection.scalar(text("SELECT version_num FROM alembic_version"))
    if found is not None and found not in known:
        raise StorageError(
            f"its schema version is {found!r} and this release knows only up to {known[-1]!r}, so it belongs to a "
            "newer release or to another program; upgrade tokensvc or choose another database"
        )
    return bool(found == known[-1])


def make_current(connection: Connection) -> None:
    """Call inside a write transaction. Processes that start together take turns, and the later ones find no work."""
    if connection.dialect.name == "postgresql":
        connection.execute(text("SELECT pg_advisory_xact_lock(:key)"), {"key": _POSTGRES_LOCK})
    if inspect(connection).has_table(_VERSION.name):
        migrate(connection)
        return
    # A new database has nothing to migrate, and Alembic would take 12 MB for as long as the process runs.
    metadata.create_all(connection, checkfirst=False)
    _VERSION.create(connection)
    connection.execute(clock.insert().values(id=1, tick=0))
    connection.execute(_VERSION.insert().values(version_num=_revisions()[-1]))


def migrate(connection: Connection, revision: str = "head") -> None:
    from alembic import command
    from alembic.config import Config

    command.upgrade(Config(_MIGRATIONS / "alembic.ini", attributes={"connection": connection}), revision)


def _revisions() -> list[str]:
    return sorted(path.name.partition("_")[0] for path in (_MIGRATIONS / "versions").glob("[0-9]*.py"))
