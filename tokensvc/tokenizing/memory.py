"""Give the system back the memory that loading a tokenizer has freed."""

import ctypes
import sys


def release_freed_memory() -> None:
    """glibc would keep it, and it is about a third of what the tokenizer itself takes."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
