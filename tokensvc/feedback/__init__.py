"""Read providers' error bodies."""

from tokensvc.feedback.error import ErrorReading, max_body_bytes, read_error

__all__ = ["ErrorReading", "max_body_bytes", "read_error"]
