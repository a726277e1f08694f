"""Alembic's entry point. The service runs it at start, inside its own locked transaction."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], render_as_batch=True)
context.run_migrations()
