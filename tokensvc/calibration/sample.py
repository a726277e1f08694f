"""A measured request, reduced to what learning needs and what may be stored."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from msgspec import Struct

from tokensvc.catalog import Profile
from tokensvc.counting.measure import MEASURE_VERSION, Block, Counts, Measure
from tokensvc.formats import Format

_MODULUS = 2**61 - 1
_MULTIPLIER = 0x1B873593CC9E2D51
_DOUBTFUL_SHARE = 0.005
_NEWEST_MARKS = 3
_MOST_KNOWN_MARKS = 4


class Extent(NamedTuple):
    """How much of each error-prone thing a stretch of a prompt holds."""

    requests: float = 0.0
    blocks: float = 0.0
    text: float = 0.0
    non_english: float = 0.0  # roughly in tokens
    tools: float = 0.0
    media: float = 0.0
    doubt: float = 0.0

    @classmethod
    def of(cls, counts: Counts, blocks: int) -> "Extent":
        get = counts.get
        return cls(
            get("requests", 0.0),
            blocks,
            get("text", 0.0),
            # One accent stands for several words of its language.
            0.2 * get("non_ascii", 0.0) + 6.0 * get("accented", 0.0),
            get("tool_schemas", 0.0),
            get("media", 0.0),
            get("doubt", 0.0),
        )

    @property
    def leeway(self) -> float:
        """The most that another tokenizer or template could plausibly add to this, or take from it."""
        return 0.25 * self.text + 0.5 * (self.non_english + self.tools + self.media) + 10.0 * self.blocks

    def plus(self, other: "Extent") -> "Extent":
        return Extent(*[mine + theirs for mine, theirs in zip(self, other, strict=True)])

    def less(self, other: "Extent") -> "Extent":
        return Extent(*[max(0.0, mine - theirs) for mine, theirs in zip(self, other, strict=True)])


class Stretch(Struct, frozen=True, array_like=True, gc=False):
    """A run of blocks that another prompt may share. An empty one has digest 0."""

    digest: int = 0
    extent: Extent = Extent()


class Sample(Struct, frozen=True, omit_defaults=True, gc=False):
    tokenizer: str
    version: int
    counts: dict[str, float]
    format: Format | None = None
    raw: int | None = None  # set when the caller sent only this number
    overhead: Stretch = Stretch()
    tools: Stretch = Stretch()
    system: Stretch = Stretch()
    # Some prefixes of the messages, shortest first. The last is all of them.
    prefixes: tuple[Stretch, ...] = ()
    reserved_output: int = 0
    tokenizer_version: str = ""
    chosen_family: str = ""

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
        return (
            self.version == MEASURE_VERSION
            and self.tokenizer == profile.tokenizer
            and self.tokenizer_version in ("", profile.vocabulary.version)
            and self.chosen_family == profile.chosen_family
        )

    def is_doubtful(self, raw: float) -> bool:
        """Whether a share of the request that matters, such as encrypted reasoning, could only be guessed."""
        return self.counts.get("doubt", 0.0) > _DOUBTFUL_SHARE * raw

    @property
    def head(self) -> int:
        """One digest of the tools and the system text."""
        return (self.tools.digest * _MULTIPLIER + self.system.digest) % _MODULUS

    @property
    def messages(self) -> Stretch:
        return self.prefixes[-1] if self.prefixes else Stretch()

    @property
    def extent(self) -> Extent:
        if self.raw is not None:
            return Extent(requests=1, text=self.raw)
        return self.overhead.extent.plus(self.tools.extent).plus(self.system.extent).plus(self.messages.extent)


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
    known = [length for length, digest in enumerate(chain, 1) if is_known(digest)]
    lengths = {
        *known[-_MOST_KNOWN_MARKS:],
        *(1 << power for power in range(len(messages).bit_length())),
        *range(max(1, len(messages) - _NEWEST_MARKS + 1), len(messages) + 1),
    }

    counts: dict[str, float] = {}
    prefixes = []
    start = 0
    for length in sorted(lengths):
        add_counts(counts, messages[start:length])
        prefixes.append(Stretch(chain[length - 1], Extent.of(counts, length)))
        start = length

    heads = {}
    for name, blocks in sections.items():
        own = add_counts({}, blocks)
        heads[name] = Stretch(_chain(blocks)[-1], Extent.of(own, len(blocks))) if blocks else Stretch()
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
    )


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
