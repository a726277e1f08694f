"""How long a call waits for the database before its caller is told to retry."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# For a lock or a connection.
WAIT_SECONDS = 3
# For any answer from PostgreSQL. It is the longer wait, so that a lock's timeout comes first and names its cause.
longest_silence = ContextVar("longest_silence", default=2 * WAIT_SECONDS)


@contextmanager
def slow_statements() -> Iterator[None]:
    """For the few whose work grows with what is stored."""
    token = longest_silence.set(3600)
    try:
        yield
    finally:
        longest_silence.reset(token)
