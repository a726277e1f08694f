"""Read what providers say back: usage reports and error bodies."""

from tokensvc.feedback.error import ErrorReading, read_error
from tokensvc.feedback.usage import Usage, read_cache_reads, read_usage

__all__ = ["ErrorReading", "Usage", "read_cache_reads", "read_error", "read_usage"]
