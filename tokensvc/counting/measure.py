"""What can be counted locally about a prompt: named numbers and digests, never text."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Literal

from msgspec import Struct

# Stored with each observation. Raise it when a stored count changes its meaning.
MEASURE_VERSION = 3
# Older counts still hold, but for tool calls in the templates whose names start like this, by version.
RECOUNTED = {2: ("mistral", "harmony"), 3: ("qwen", "glm", "kimi", "minimax", "gemma", "gemini", "deepseek")}

Counts = Mapping[str, float]
Section = Literal["tools", "system", "messages", "overhead"]


class Block(Struct, frozen=True, gc=False):
    """One tool, the system text, one message, or the markup around them all."""

    section: Section
    label: str  # a tool's name or a message's role; shown to the caller and never stored
    digest: bytes  # of the content alone, so it is the same wherever the block stands
    counts: Counts
    tools: tuple["Block", ...] = ()  # those that a message adds to the prompt; its own counts include theirs


class Measure(Struct, frozen=True, gc=False):
    """A whole request. Blocks come in cache order: overhead, tools, system text, messages."""

    blocks: tuple[Block, ...]
    exact: bool  # both the tokenizer and the markup are known to the token
    held_by_provider: bool  # part of the input is stored on the provider's side, so its size is unknown
    warnings: tuple[str, ...]


class FragmentMeasure(Struct, frozen=True, gc=False):
    """A text or one message, without any markup around it."""

    counts: Counts
    digest: bytes
    exact: bool
    warnings: tuple[str, ...]


def sum_counts(many: Iterable[Counts]) -> Counts:
    total: Counter[str] = Counter()
    for counts in many:
        total.update(counts)
    return dict(total)
