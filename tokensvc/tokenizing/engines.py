"""Load a vocabulary and count text with it. Every engine takes any string, in time near its length."""

import atexit
import binascii
import gzip
import hashlib
import re
import threading
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from tokensvc.cancellation import stop_if_cancelled
from tokensvc.errors import InvalidInputError
from tokensvc.tokenizing.bulk import BulkCounter
from tokensvc.tokenizing.hugging_face import token_counter
from tokensvc.tokenizing.memory import release_freed_memory
from tokensvc.tokenizing.vocabularies import MAX_TOKENIZER_BYTES, Vocabulary

T = TypeVar("T")

# It also stands in for most other vocabularies. On cl100k_base the two engines disagree about U+180E.
_COUNTED_IN_BULK = "o200k_base"
_MAX_LOADED = 24
_loaded: dict[Vocabulary, "Engine"] = {}
_loading = threading.Lock()


class Engine(ABC):
    """Long text is counted in chunks, cut where no token can span the cut."""

    chunk = 32_768
    longest_chunk = 4 * chunk  # a run with no safe cut is cut anyway: regex engines overflow their stacks on long ones
    cut = re.compile(r"[^\W_](?=[ \n.,\u3001\u3002\uff0c])|\n(?=\w)")
    sample_above: int | None = None  # characters; a longer text is counted from evenly spaced chunks
    bulk: BulkCounter | None = None

    def in_bulk(self, work: Callable[[], T]) -> T:
        """Do work that counts much text, in whatever way is quickest for this engine."""
        return self.bulk.run(work) if self.bulk else work()

    def count(self, text: str) -> int:
        stop_if_cancelled()
        try:
            text.encode()
        except UnicodeEncodeError:  # it holds half of a surrogate pair
            text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        if len(text) <= self.chunk:
            return self._count(text)
        return self.in_bulk(lambda: self._count_in_chunks(text))

    def _count_in_chunks(self, text: str) -> int:
        first, *rest = self._chunks(text)
        step = -(-len(text) // self.sample_above) if self.sample_above else 1
        sample = rest[::step]
        tokens = 0
        for chunk, times in Counter(sample).items():
            stop_if_cancelled()
            tokens += self._count_continued(chunk) * times
        share = sum(map(len, sample)) / sum(map(len, rest)) if rest else 1
        return self._count(first) + round(tokens / share)

    def _chunks(self, text: str) -> Iterator[str]:
        start = 0
        while start < len(text):
            limit = start + self.longest_chunk
            cut = self.cut.search(text, start + self.chunk, limit)
            end = cut.end() if cut else limit
            yield text[start:end]
            start = end

    @abstractmethod
    def _count(self, text: str) -> int: ...

    def _count_continued(self, text: str) -> int:
        """Tokens of text that does not start the input, which some tokenizers mark."""
        return self._count("a" + text) - self._count("a")


class _Tiktoken(Engine):
    def __init__(self, name: str, pattern: str, ranks: dict[bytes, int], bulk: BulkCounter | None = None) -> None:
        import tiktoken

        # The same pattern. Grouped, all that needs no look-ahead runs as one automaton, which is a fifth quicker.
        simple, look_ahead, rest = pattern.partition(r"|\s+(?!\S)")
        pattern = f"(?:{simple}){look_ahead}{rest}"
        self._encode = tiktoken.Encoding(
            name, pat_str=pattern, mergeable_ranks=ranks, special_tokens={}
        ).encode_ordinary
        ranks.clear()  # tiktoken has copied them, and needs these only to decode
        self.bulk = bulk

    def _count(self, text: str) -> int:
        return (self.bulk and self.bulk.count(text)) or len(self._encode(text))

    def _count_continued(self, text: str) -> int:
        return self._count(text)


class _Claude(Engine):
    """The pieces before and after a cut are those of the whole text, so only a sampled count differs from ctok's."""

    chunk = 4_096  # marking holds the GIL, so it is done a little at a time
    longest_chunk = sample_above = 2_000_000
    cut = re.compile(
        # A letter before ASCII white space or punctuation, but no apostrophe. The ranges, from Latin to Ethiopic, leave
        # out the numerals and the letters that normalizing splits or joins.
        r"[A-Za-z\u03b1-\u0939\u0985-\u09b9\u0a05-\u0a32\u0a85-\u0b39\u0b85-\u0bb9\u0c05-\u0c39\u0c85-\u0d3a"
        r"\u0d85-\u0eae\u1000-\u10ff\u1200-\u135a](?<=[^\W\d])(?=[ \n\t!-&(-/:-@\[-`{-~])"
        # A digit, Han or Hangul before the end of a line or clause.
        r"|[0-9\u4e00-\u9fff\uac00-\ud7a3](?=[\n,.\u3001\u3002\uff0c])"
    )

    def __init__(self, version: str) -> None:
        from tokensvc.tokenizing.claude.tiling import Tiler

        self._tiler = Tiler(version)

    def _count(self, text: str) -> int:
        return self._tiler.count(text) if text else 0


class _TokenizerJson(Engine):
    cut = re.compile(r"[A-Za-z](?= )")

    def __init__(self, path: Path) -> None:
        import tokenizers

        self._counter = token_counter(tokenizers.Tokenizer.from_file(str(path)))
        # A vocabulary with no fallback for unseen characters should fail now, not in the middle of a count.
        self._count("a \U00013000")

    def _count(self, text: str) -> int:
        return self._counter(text)


def load(vocabulary: Vocabulary) -> Engine:
    """The vocabulary's engine. One that is loaded already never waits for another's loading."""
    engine = _loaded.get(vocabulary)
    if engine is None:
        with _loading:
            engine = _loaded.get(vocabulary) or _load(vocabulary)
            _loaded[vocabulary] = engine
            if len(_loaded) > _MAX_LOADED:
                del _loaded[next(iter(_loaded))]
        release_freed_memory()
    return engine


@atexit.register
def stop_threads() -> None:
    """A thread that is still loading native code when Python exits can abort the process."""
    for engine in list(_loaded.values()):
        if engine.bulk:
            engine.bulk.stop()


def _load(vocabulary: Vocabulary) -> Engine:
    path = Path(vocabulary.file)
    match vocabulary.engine:
        case "ctok":
            return _Claude(vocabulary.version)
        case "tiktoken":
            bulk = BulkCounter(vocabulary) if vocabulary.name == _COUNTED_IN_BULK else None
            return _Tiktoken(vocabulary.name, vocabulary.pattern, _read_ranks(path, vocabulary.sha256), bulk)
        case "tekken":
            return _read_tekken(vocabulary.name, path)
    try:
        if path.stat().st_size <= MAX_TOKENIZER_BYTES:
            return _TokenizerJson(path)
    except Exception as error:  # tokenizers raises a bare Exception, whose message may quote the file
        raise InvalidInputError("tokenizer", f"{path} is not a usable tokenizer.json") from error
    raise InvalidInputError("tokenizer", f"{path} is larger than {MAX_TOKENIZER_BYTES} bytes")


def _read_ranks(path: Path, sha256: str) -> dict[bytes, int]:
    content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    if sha256 and hashlib.sha256(content).hexdigest() != sha256:
        raise InvalidInputError("tokenizer", f"{path} does not have the expected SHA-256; reinstall its package")
    fields = content.split()
    with suppress(ValueError):
        ranks = dict(zip(map(binascii.a2b_base64, fields[::2]), map(int, fields[1::2]), strict=True))
        # tiktoken panics on a byte that has no token, and on two tokens of one rank.
        if all(bytes([byte]) in ranks for byte in range(256)) and len(set(ranks.values())) == len(ranks):
            return ranks
    raise InvalidInputError("tokenizer", f"{path} is not a usable file of ranks")


def _read_tekken(name: str, path: Path) -> Engine:
    document = msgspec.json.decode(path.read_bytes())
    config = document["config"]
    entries = document["vocab"][: config["default_vocab_size"] - config["default_num_special_tokens"]]
    ranks = {binascii.a2b_base64(entry["token_bytes"]): entry["rank"] for entry in entries}
    return _Tiktoken(name, config["pattern"], ranks)
