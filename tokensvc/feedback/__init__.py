"""Read providers' error bodies."""

from tokensvc.feedback.error import ErrorKind, ErrorReading, read_error

__all__ = ["ErrorKind", "ErrorReading", "read_error"]
