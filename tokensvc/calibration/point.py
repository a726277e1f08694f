"""A request in the prior's tokens, with its reported size once it has one."""

from collections.abc import Sequence
from operator import mul, sub

from msgspec import Struct
from msgspec.structs import replace

from tokensvc.calibration.constants import KEPT_PREFIXES, NOISE_SHARE, PRIOR_STDDEVS
from tokensvc.calibration.sample import Reply, Sample, Span
from tokensvc.catalog.fitted import Prior
from tokensvc.counting.features import KINDS

# What gets a slope beside the content as a whole: markup, and the characters on which tokenizers disagree.
SLOPED_COUNTS = tuple(PRIOR_STDDEVS)[1:]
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
    hidden_stddev: float = 0.0  # of the input that its body does not show
    text: float = 0.0
    media: float = 0.0
    has_server_tools: bool = False
    unread: float = 0.0
    has_tools: bool = False
    has_schema: bool = False
    size: int = 0
    number: int = 0  # of its report on the route
    conversation: int = 0  # the number of the conversation's first report
    excess: float = 0.0  # the sum of its conversation's jumps: how far that lies from the rest of the route
    is_partial: bool = False  # its size holds tools or system text that it does not show
    is_confirmed: bool = False  # it, or an earlier turn, came in as predicted
    output_tokens: int = 0  # of its reply
    reasoning_parts: float = 0.0
    reasoning: float = 0.0  # tokens of hidden reasoning beyond the guess in `raw`, known from earlier replies
    client: str = ""  # that reported it
    is_jump: bool = False  # its size was not as predicted

    @classmethod
    def of(cls, sample: Sample, prior: Prior) -> "Point":
        if sample.raw is not None:
            return cls(sample.raw, (sample.raw, *[0.0] * len(SLOPED_COUNTS)), text=sample.raw)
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
            "server_tools" in counts,
            counts.get("unread", 0.0),
            "has_tools" in counts,
            "has_schema" in counts,
            is_partial=sample.is_partial,
            reasoning_parts=counts.get("reasoning_parts", 0.0),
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
        if self.head != earlier.head or not earlier.prefixes:
            return False
        added = round(self.vector[1] - earlier.vector[1])  # messages
        tokens = earlier.prefixes[-1][1]
        is_kept = 0 < added < min(len(self.prefixes), KEPT_PREFIXES)
        return is_kept and abs(self.prefixes[-1 - added][1] - tokens) < NOISE_SHARE * tokens

    def shared_with(self, other: "Point") -> float:
        """Messages count even when the system text before them changed, as agents rewrite it every turn."""
        theirs = dict(other.prefixes)
        messages = next((tokens for digest, tokens in reversed(self.prefixes) if digest in theirs), 0.0)
        return messages + self.tools[1] * (self.tools == other.tools) + self.system[1] * (self.system == other.system)

    def beyond(self, other: "Point") -> Vector:
        return tuple(map(sub, self.vector, other.vector))

    def differs_by(self, other: "Point") -> float:
        """The tokens that only one of the two holds."""
        return self.content + other.content - 2 * self.shared_with(other)

    def hidden_stddev_from(self, other: "Point") -> float:
        """What a later turn hides is mostly what the earlier one hid, and that cancels out."""
        if self.extends(other):
            return abs(self.hidden_stddev - other.hidden_stddev) + max(0.0, other.reasoning - self.reasoning) / 2
        return max(self.hidden_stddev, other.hidden_stddev)

    def with_reasoning(self, anchor: "Point", reply: Reply | None, prior: Prior, slopes: Vector) -> "Point":
        """A reply's output tokens, less what the next request shows of that reply, are its hidden reasoning."""
        new_parts, hidden = 0.0, 0.0
        if reply and reply.answers == anchor.messages:
            shown, guess = Point.of(Sample("", 0, reply.counts), prior), reply.counts.get("opaque", 0.0)
            new_parts, hidden = shown.reasoning_parts, anchor.output_tokens - shown.counted(slopes)
            # The count may be of another reply to the same request or, in some logs, of a stream's first event.
            is_this_replys = anchor.output_tokens > shown.text + guess / 2 and not (
                guess and hidden > 2 * guess + shown.hidden_stddev
            )
            hidden = max(hidden, -guess) if is_this_replys else 0.0
        # Many models drop their earlier reasoning at the user's next message.
        is_kept = self.reasoning_parts >= anchor.reasoning_parts + new_parts and self.extends(anchor)
        reasoning = hidden + anchor.reasoning * is_kept
        return replace(self, reasoning=reasoning) if reasoning else self

    def counted(self, slopes: Vector) -> float:
        """Its size without any offset."""
        return self.raw + self.reasoning + dot(self.vector, slopes)

    def offset(self, slopes: Vector) -> float:
        """What is left of its size once the slopes have been applied."""
        return self.size - self.counted(slopes)


def part_of(span: Span) -> DigestAndTokens:
    return span.digest, span.counts.text + span.counts.tool_schemas + span.counts.media


def dot(first: Sequence[float], second: Sequence[float]) -> float:
    return float(sum(map(mul, first, second)))
