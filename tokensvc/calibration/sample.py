"""A measured request, reduced to what learning needs and what may be stored."""

from collections.abc import Callable, Iterable
from itertools import islice, repeat
from typing import NamedTuple

from msgspec import Struct

from tokensvc.calibration.constants import KEPT_PREFIXES
from tokensvc.catalog import Profile
from tokensvc.counting.measure import MEASURE_VERSION, RECOUNTED, Block, Counts, Measure
from tokensvc.formats import Format

_MODULUS = 2**61 - 1
_MULTIPLIER = 0x1B873593CC9E2D51


class SpanCounts(NamedTuple):
    """The order is a stored format."""

    requests: float = 0.0
    blocks: float = 0.0
    text: float = 0.0
    non_ascii: float = 0.0
    tool_schemas: float = 0.0
    media: float = 0.0
    doubt: float = 0.0


class Span(Struct, frozen=True, array_like=True, gc=False):
    """A run of blocks that another prompt may share. An empty one has digest 0."""

    digest: int = 0
    counts: SpanCounts = SpanCounts()

    @classmethod
    def of(cls, digest: int, counts: Counts) -> "Span":
        return cls(digest, SpanCounts._make(map(counts.get, SpanCounts._fields, repeat(0.0))))


class Reply(Struct, frozen=True, array_like=True, gc=False):
    """The model's last reply, as a later request repeats it."""

    answers: int  # the digest of the messages before it
    counts: dict[str, float]


class Sample(Struct, frozen=True, omit_defaults=True, gc=False):
    tokenizer: str
    version: int
    counts: dict[str, float]
    format: Format | None = None
    raw: int | None = None  # set when the caller sent only this number
    overhead: Span = Span()
    tools: Span = Span()
    system: Span = Span()
    # Some prefixes of the messages, shortest first. The last is all of them.
    prefixes: tuple[Span, ...] = ()
    reserved_output: int = 0
    tokenizer_version: str = ""
    chosen_family: str = ""
    is_partial: bool = False  # it comes from a log that lacks its tools or system text
    reasoned_reply: Reply | None = None  # only if the model still sees that reply's reasoning

    @classmethod
    def of_raw(cls, raw: int, profile: Profile) -> "Sample":
        return cls(
            profile.tokenizer,
            MEASURE_VERSION,
            {},
            raw=raw,
            tokenizer_version=profile.vocabulary.version,
            chosen_family=profile.chosen_family,
        )

    def was_measured_with(self, profile: Profile) -> bool:
        """The first release stored no tokenizer version."""
        changed = tuple(name for version, names in RECOUNTED.items() if version > self.version for name in names)
        was_recounted = "calls" in self.counts and profile.rules.template.startswith(changed)
        return (
            1 <= self.version <= MEASURE_VERSION
            and not was_recounted
            and self.tokenizer == profile.tokenizer
            and self.tokenizer_version in ("", profile.vocabulary.version)
            and self.chosen_family == profile.chosen_family
        )

    @property
    def head(self) -> int:
        """One digest of the tools and the system text."""
        return (self.tools.digest * _MULTIPLIER + self.system.digest) % _MODULUS

    @property
    def messages(self) -> Span:
        return self.prefixes[-1] if self.prefixes else Span()


def take_sample(
    measure: Measure, profile: Profile, format: Format, reserved_output: int, is_known: Callable[[int], bool]
) -> Sample:
    """Keeping every prefix would make storage grow with the square of a conversation's length. So keep those at
    powers of two, the newest few, and the longest ones that the route already knows."""
    sections: dict[str, list[Block]] = {"overhead": [], "tools": [], "system": [], "messages": []}
    for block in measure.blocks:
        sections[block.section].append(block)
    messages = sections.pop("messages")
    chain = _chain(messages)
    known = (length for length in range(len(chain), 0, -1) if is_known(chain[length - 1]))
    lengths = {
        *islice(known, KEPT_PREFIXES),
        *(1 << power for power in range(len(messages).bit_length())),
        *range(max(1, len(messages) - KEPT_PREFIXES + 2), len(messages) + 1),
    }

    counts: dict[str, float] = {}
    prefixes = []
    start = 0
    for length in sorted(lengths):
        add_counts(counts, messages[start:length])
        prefixes.append(Span.of(chain[length - 1], counts))
        start = length

    heads = {}
    for name, blocks in sections.items():
        own = add_counts({}, blocks)
        heads[name] = Span.of(_chain(blocks)[-1], own) if blocks else Span()
        for feature, count in own.items():
            counts[feature] = counts.get(feature, 0.0) + count
    return Sample(
        profile.tokenizer,
        MEASURE_VERSION,
        {feature: float(count) for feature, count in counts.items() if count},
        format,
        overhead=heads["overhead"],
        tools=heads["tools"],
        system=heads["system"],
        prefixes=tuple(prefixes),
        reserved_output=reserved_output,
        tokenizer_version=profile.vocabulary.version,
        chosen_family=profile.chosen_family,
        reasoned_reply=_reasoned_reply(messages, chain) if "reasoning_parts" in counts else None,
    )


def folded(messages: list[Block]) -> Block:
    """One block that can stand for a request's first messages: every longer prefix keeps its digest and its counts."""
    digest = (_chain(messages)[-1] - _MULTIPLIER) % _MODULUS
    tools = tuple(tool for block in messages for tool in block.tools)
    return Block("messages", "", digest.to_bytes(8), add_counts({}, messages), tools)


def _reasoned_reply(messages: list[Block], chain: list[int]) -> Reply | None:
    """One reply can be several messages in a row: its reasoning, its text and each of its calls."""
    end = len(messages)
    while end and messages[end - 1].label != "assistant":
        end -= 1
    start = end
    while start and messages[start - 1].label == "assistant":
        start -= 1
    counts = add_counts({}, messages[start:end])
    return Reply(chain[start - 1], counts) if start and "reasoning_parts" in counts else None


def add_counts(total: dict[str, float], blocks: Iterable[Block]) -> dict[str, float]:
    get = total.get
    for block in blocks:
        for feature, count in block.counts.items():
            total[feature] = get(feature, 0.0) + count
    return total


def _chain(blocks: Iterable[Block]) -> list[int]:
    chain = []
    digest = 1
    for block in blocks:
        digest = (digest * _MULTIPLIER + int.from_bytes(block.digest[:8])) % _MODULUS
        chain.append(digest)
    return chain
