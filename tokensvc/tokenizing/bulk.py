"""Count much new text with fastokens, which gives tiktoken's counts about ten times sooner.

It takes seconds to load, and 32 MB in each thread that uses it. So it is loaded in the background once there is
much text to count, and it has one thread. tiktoken counts the rest, and whatever comes while that thread is busy.
"""

import gzip
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar, copy_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

from tokensvc.tokenizing.memory import release_freed_memory
from tokensvc.tokenizing.vocabularies import Vocabulary

T = TypeVar("T")

_LOAD_AFTER_CHARACTERS = 1_000_000  # a process that counts less would gain under a tenth of a second
_LOAD_AFTER_SECONDS = 1.0  # by when a one-shot command has ended
_BYTES_PER_ID = 4


class BulkCounter:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._process = os.getpid()
        self._tokenizer: Any = None
        self._characters = 0
        self._loading: threading.Timer | None = None
        self._thread: ThreadPoolExecutor | None = None
        self._turn = threading.Lock()
        self._is_inside = ContextVar("is_inside", default=False)

    def run(self, work: Callable[[], T]) -> T:
        """Inside `work`, `count` answers if this counter is loaded and free."""
        if not self._is_forked and self._turn.acquire(blocking=False):
            try:
                if running := self._start(work):
                    return running.result()
            finally:
                self._turn.release()
        return work()

    def count(self, text: str) -> int | None:
        self._characters += len(text)
        return _tokens(self._tokenizer, text) if self._is_inside.get() else None

    def load(self) -> None:
        # It would start a thread of its own for each core.
        os.environ.setdefault("FASTOKENS_BPE_THREADS", "1")
        import fastokens

        with suppress(OSError), TemporaryDirectory(prefix="tokensvc-") as folder:  # on a full disk, tiktoken goes on
            ranks = Path(folder, "ranks")
            ranks.write_bytes(gzip.decompress(Path(self._vocabulary.file).read_bytes()))
            tokenizer = fastokens.Tokenizer.from_tiktoken(str(ranks), pattern=self._vocabulary.pattern)
            _tokens(tokenizer, "Its first text builds tables that no caller should wait for.")
            self._tokenizer = tokenizer
        release_freed_memory()

    def stop(self) -> None:
        """End its threads. The next `run` starts them again."""
        if self._is_forked:
            return
        with self._turn:
            loading, thread, self._loading, self._thread = self._loading, self._thread, None, None
        if loading:
            loading.cancel()
            loading.join()
        if thread:
            thread.shutdown()

    @property
    def _is_forked(self) -> bool:
        """A forked child has none of the threads, so it would wait for them for ever."""
        return os.getpid() != self._process

    def _start(self, work: Callable[[], T]) -> Future[T] | None:
        """Hand the work to the counter's thread. None if the caller must do it."""
        with suppress(RuntimeError):  # once Python is exiting, it starts no thread and takes no work
            if self._tokenizer is not None:
                self._thread = self._thread or ThreadPoolExecutor(1, "tokensvc-bulk")
                context = copy_context()
                context.run(self._is_inside.set, True)
                return self._thread.submit(context.run, work)
            if self._loading is None and self._characters > _LOAD_AFTER_CHARACTERS:
                loading = threading.Timer(_LOAD_AFTER_SECONDS, self.load)
                loading.daemon = True
                loading.start()
                self._loading = loading
        return None


def _tokens(tokenizer: Any, text: str) -> int:
    """The other ways to encode keep a Python number for each token of the vocabulary, which is 8 MB."""
    ids, _ = tokenizer.encode_batch_flat([text])
    return len(ids) // _BYTES_PER_ID
