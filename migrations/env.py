"""Alembic's entry point. The service passes its own locked connection, and Alembic's command line passes none."""

from alembic import context
from sqlalchemy import Connection

from tokensvc.storage.connections import database_url, open_engine
from tokensvc.storage.tables import metadata


def run(connection: Connection) -> None:
    context.configure(connection=connection, target_metadata=metadata, render_as_batch=True)
    context.run_migrations()


if "connection" in context.config.attributes:
    run(context.config.attributes["connection"])
else:
    with open_engine(database_url(None)).begin() as connection:
        run(connection)
