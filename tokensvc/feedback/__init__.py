"""Read providers' error bodies."""

from tokensvc.feedback.error import ErrorReading, read_error

__all__ = ["ErrorReading", "read_error"]
