"""A request in the prior's tokens, with its reported size once it has one."""

from collections.abc import Sequence
from operator import mul, sub

from msgspec import Struct

from tokensvc.calibration.sample import Sample, Span
from tokensvc.catalog.fitted import Prior
from tokensvc.counting.features import KINDS

# What gets a slope beside the content as a whole: markup, and the characters on which tokenizers disagree.
# Anchors are stored in this order.
SLOPED_COUNTS = ("messages", "calls", "digits", "line_breaks", "non_ascii", "accented", "han_kana", "hangul", "indic")
_REWRITTEN_SHARE = 0.005
_TEXT_IN_RAW = 0.8  # a guess, for a report that sent only `raw`
_LEAST_SERVER_TOOL_DOUBT = 5000  # how the first release marked a server tool

Vector = tuple[float, ...]
DigestAndTokens = tuple[int, float]


class Point(Struct, frozen=True, array_like=True, gc=False):
    """Stored with the anchors, so fields can only be added."""

    raw: float
    vector: Vector  # `raw` less the media, then SLOPED_COUNTS
    head: int = 0
    settings: int = 0
    tools: DigestAndTokens = (0, 0.0)
    system: DigestAndTokens = (0, 0.0)
    prefixes: tuple[DigestAndTokens, ...] = ()
    doubt: float = 0.0
    text: float = 0.0
    media: float = 0.0
    has_server_tools: bool = False
    unread: float = 0.0
    has_tools: bool = False
    has_schema: bool = False
    size: int = 0
    number: int = 0  # of its report on the route
    conversation: int = 0  # the number of the conversation's first report
    jump: int = 0  # 1 or -1 when its size lies above or below what its anchor and odd text can explain
    is_partial: bool = False  # its size holds tools or system text that it does not show

    @classmethod
    def of(cls, sample: Sample, prior: Prior) -> "Point":
        if sample.raw is not None:
            return cls(sample.raw, (sample.raw, *[0.0] * len(SLOPED_COUNTS)), text=_TEXT_IN_RAW * sample.raw)
        counts, raw, text = sample.counts, 0.0, 0.0
        for name, count in counts.items():
            tokens = prior.weights.get(name, 0.0) * count
            raw += tokens
            text += tokens if KINDS.get(name) == "text" else 0.0
        media = counts.get("media", 0.0)
        return cls(
            raw,
            (raw - media, *[counts.get(name, 0.0) for name in SLOPED_COUNTS]),
            sample.head,
            sample.overhead.digest,
            part_of(sample.tools),
            part_of(sample.system),
            tuple([part_of(span) for span in sample.prefixes]),
            counts.get("doubt", 0.0),
            text,
            media,
            "server_tools" in counts or sample.tools.counts.doubt > _LEAST_SERVER_TOOL_DOUBT,
            counts.get("unread", 0.0),
            "has_tools" in counts,
            "has_schema" in counts,
            is_partial=sample.is_partial,
        )

    @property
    def messages(self) -> int:
        return self.prefixes[-1][0] if self.prefixes else 0

    @property
    def content(self) -> float:
        """The tokens that digests cover."""
        return self.tools[1] + self.system[1] + (self.prefixes[-1][1] if self.prefixes else 0.0) or self.raw

    def extends(self, earlier: "Point") -> bool:
        return any(digest == earlier.messages for digest, _ in self.prefixes)

    def seems_to_extend(self, earlier: "Point") -> bool:
        """By sizes alone, for agents that rewrite a date or a reminder in an early message."""
        tokens = earlier.prefixes[-1][1] if earlier.prefixes else 0.0
        is_near = (abs(own - tokens) < _REWRITTEN_SHARE * tokens for _, own in self.prefixes[:-1])
        return self.head == earlier.head and any(is_near)

    def shared_with(self, other: "Point") -> float:
        """Messages count even when the system text before them changed, as agents rewrite it every turn."""
        theirs = dict(other.prefixes)
        messages = next((tokens for digest, tokens in reversed(self.prefixes) if digest in theirs), 0.0)
        return messages + self.tools[1] * (self.tools == other.tools) + self.system[1] * (self.system == other.system)

    def offset(self, slopes: Vector) -> float:
        """What is left of its size once the slopes have been applied."""
        return self.size - self.raw - dot(self.vector, slopes)


def part_of(span: Span) -> DigestAndTokens:
    return span.digest, span.counts.text + span.counts.tool_schemas + span.counts.media


def dot(first: Sequence[float], second: Sequence[float]) -> float:
    return float(sum(map(mul, first, second)))


class Step(Struct, frozen=True, array_like=True, gc=False):
    """The difference between two reports. Whatever both hide cancels out."""

    vector: Vector
    surplus: float  # the growth in reported size, less the growth in `raw`
    number: int  # of the earlier report

    @classmethod
    def between(cls, earlier: Point, later: Point) -> "Step":
        surplus = later.size - earlier.size - (later.raw - earlier.raw)
        return cls(tuple(map(sub, later.vector, earlier.vector)), surplus, earlier.number)

    def miss(self, slopes: Vector) -> float:
        return self.surplus - dot(self.vector, slopes)
