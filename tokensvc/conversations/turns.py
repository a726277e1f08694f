"""Compare a conversation's turn with the one before it, and say what the two show of a cache drop."""

from collections.abc import Sequence
from itertools import takewhile

from msgspec import Struct
from msgspec.structs import replace

from tokensvc.checks.cache import DEFAULT_FALL, CachePrefix, check_cache_drop, first_change
from tokensvc.schemas.replies import Breakdown, CacheCheck, Fit, PrefixChange

_SHORTENED_TO = 0.75


class TurnRecord(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """It is stored, so a field can be added but never changed."""

    at: int
    model: str
    gateway: str
    is_timed: bool = True  # a log's line may have no time
    is_partial: bool = False
    refused: bool = False
    prompt_tokens: int | None = None
    predicted: int | None = None
    max_input_tokens: int | None = None
    breakdown: Breakdown | None = None
    cache_reads: int | None = None
    cache_writes: int | None = None
    caches_for_an_hour: bool = False
    agent: str | None = None  # when the proxy knew it
    fitted: Fit | None = None
    # The rest is against the last turn that the gateway answered.
    has_previous: bool = False
    previous_tokens: int | None = None
    previous_reads: int | None = None
    previous_writes: int | None = None
    pause: int | None = None
    was_compared: bool = False  # both turns showed their requests
    change: PrefixChange | None = None
    shortened: bool = False
    intact_tokens: int = 0  # before a message that changed
    new_tokens: int = 0  # of a changed request, in messages that the other did not hold

    @property
    def tokens(self) -> int | None:
        return self.prompt_tokens or self.predicted

    @property
    def cache(self) -> CacheCheck | None:
        if not self.has_previous or self.cache_reads is None:
            return None
        return check_cache_drop(self.previous_reads, self.cache_reads, DEFAULT_FALL, self.change)

    @property
    def dropped_cache(self) -> bool:
        return (cache := self.cache) is not None and cache.drop

    @property
    def reread_tokens(self) -> int:
        """After a summary, most of what fell out of the cache is not sent again."""
        cached = (self.previous_reads or 0) + (self.previous_writes or 0)
        return max(0, min(cached, (self.tokens or 0) - self.new_tokens) - (self.cache_reads or 0))

    def precedes(self, other: "TurnRecord") -> bool:
        return self.is_timed and other.is_timed and self.at < other.at


class SentTurn(Struct, frozen=True):
    """A turn with the digests of its request, if it showed one."""

    record: TurnRecord
    prefix: CachePrefix | None
    history_tokens: int = 0  # counted here, so that what is learned in between does not move it


def compared(turn: SentTurn, previous: SentTurn, message_tokens: Sequence[float]) -> TurnRecord:
    now, then = turn.record, previous.record
    now = replace(
        now,
        has_previous=True,
        previous_tokens=then.prompt_tokens,
        previous_reads=then.cache_reads,
        previous_writes=then.cache_writes,
        pause=now.at - then.at if now.is_timed and then.is_timed else None,
    )
    if turn.prefix is None or previous.prefix is None or now.is_partial != then.is_partial:
        size = now.prompt_tokens or 0
        shortened = 0 < size < _SHORTENED_TO * (then.prompt_tokens or 0)
        return replace(now, shortened=shortened, new_tokens=size if shortened else 0)
    has_fewer_messages = len(turn.prefix.messages) < len(previous.prefix.messages)
    now = replace(
        now,
        was_compared=True,
        change=first_change(previous.prefix, turn.prefix),
        shortened=has_fewer_messages or turn.history_tokens < _SHORTENED_TO * previous.history_tokens,
    )
    if now.change is None or now.breakdown is None:
        return now
    ours, theirs = ([digest for _, digest in each.messages] for each in (turn.prefix, previous.prefix))
    known, scale = set(theirs), now.breakdown.messages / (turn.history_tokens or 1)
    new = scale * sum(tokens for digest, tokens in zip(ours, message_tokens, strict=True) if digest not in known)
    same = len(list(takewhile(lambda pair: pair[0] == pair[1], zip(ours, theirs, strict=False))))
    intact = now.breakdown.system + now.breakdown.tools + scale * sum(message_tokens[:same])
    return replace(now, new_tokens=round(new), intact_tokens=round(intact) if now.change.kind == "message" else 0)


def evidence_of(turn: TurnRecord) -> str:
    """A pause is stated and not blamed: how long a cache lasts is the provider's secret."""
    if turn.change == PrefixChange("model", name=turn.model):
        return f"The model changed to {turn.model}."
    unexplained = min(turn.intact_tokens, turn.previous_reads or 0) - (turn.cache_reads or 0)
    if turn.change and unexplained < DEFAULT_FALL:
        return f"The prefix changed at {turn.change}."
    shrinkage = turn.previous_tokens - turn.prompt_tokens if turn.previous_tokens and turn.prompt_tokens else 0
    if turn.change:
        prefix = f"The prefix changed only at {turn.change}, yet about {unexplained:,} tokens before it were not read."
    elif not turn.was_compared:
        prefix = "The requests could not be compared."
    elif shrinkage > 0:
        prefix = f"The requests show no change in the prefix, yet the gateway counted {shrinkage:,} fewer tokens."
    elif turn.is_partial:
        prefix = "The earlier messages are unchanged. The log does not show all tools and system text."
    else:
        prefix = "The requests show no change in the prefix."
    pause = "The pause before it is not known" if turn.pause is None else f"It came after {_duration(turn.pause)}"
    return f"{prefix} {pause}."


def _duration(milliseconds: int) -> str:
    units = (("days", 86_400_000), ("hours", 3_600_000), ("minutes", 60_000), ("seconds", 1_000))
    spans = (f"a pause of {round(milliseconds / size):,} {unit}" for unit, size in units if milliseconds >= 2 * size)
    return next(spans, "a pause of under 2 seconds")
