"""How long a call to the database may wait."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# For a lock or a connection.
WAIT_SECONDS = 3
# For any answer from PostgreSQL. It is the longer wait, so that a lock's timeout comes first and names its cause.
reply_timeout = ContextVar("reply_timeout", default=2 * WAIT_SECONDS)


@contextmanager
def slow_statements() -> Iterator[None]:
    """For the few whose work grows with what is stored."""
    token = reply_timeout.set(3600)
    try:
        yield
    finally:
        reply_timeout.reset(token)
