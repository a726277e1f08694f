"""Compare a conversation's turn with the one before it."""

from collections.abc import Sequence
from itertools import takewhile

from msgspec import Struct
from msgspec.structs import replace

from tokensvc.catalog.caching import cache_rules
from tokensvc.catalog.prices import Billed
from tokensvc.checks.cache import DEFAULT_FALL, CachePrefix, check_cache_drop, first_change
from tokensvc.schemas.replies import Breakdown, CacheCheck, Fit, PrefixChange, SideCall

_SHORTENED_TO = 0.75
_MINUTE = 60_000


class TurnRecord(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """It is stored, so a field can be added but never changed."""

    at: int
    model: str
    gateway: str
    is_timed: bool = True  # a log's line may have no time
    is_partial: bool = False
    is_named: bool = False  # its report named the conversation
    side_call: SideCall | None = None
    compacted: bool = False  # its log says that the history was summarized before it
    refused: bool = False
    prompt_tokens: int | None = None
    predicted: int | None = None
    max_input_tokens: int | None = None
    breakdown: Breakdown | None = None
    cache_reads: int | None = None
    cache_writes: int | None = None
    caches_for_an_hour: bool = False
    hour_writes: int | None = None  # older turns say only whether there were any
    reported_miss: str | None = None  # the provider's own word for the cause
    cost_usd: float | None = None
    agent: str | None = None
    fitted: Fit | None = None
    # The rest is against the last turn that the gateway answered.
    has_previous: bool = False
    previous_tokens: int | None = None
    previous_reads: int | None = None
    previous_writes: int | None = None
    previous_lifetime: int | None = None  # of what that turn left in the cache, in milliseconds
    cache_has_worked: bool = False  # some earlier turn read from it or wrote to it
    pause: int | None = None
    was_compared: bool = False  # both turns showed their requests
    change: PrefixChange | None = None
    mark_moved: int = 0  # blocks from that turn's last cache mark to the next one of this turn
    shortened: bool = False
    rewound: bool = False  # it goes on from an earlier point of the same history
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
    def billed(self) -> Billed:
        """Its prompt alone."""
        writes = self.cache_writes or 0
        hour_writes = writes * self.caches_for_an_hour if self.hour_writes is None else self.hour_writes
        return Billed(self.tokens or 0, 0, self.cache_reads or 0, writes, hour_writes)

    def precedes(self, other: "TurnRecord") -> bool:
        return self.is_timed and other.is_timed and self.at < other.at


class SentTurn(Struct, frozen=True):
    """A turn with the digests of its request, if it showed one."""

    record: TurnRecord
    prefix: CachePrefix | None
    history_tokens: int = 0  # counted here, so that what is learned in between does not move it
    peak_tokens: int = 0  # the largest prompt that its model has answered in this conversation

    @property
    def lifetime(self) -> int | None:
        """As its request states, its usage shows, or its model's maker documents. A read only renews an entry."""
        record, minutes = self.record, cache_rules(self.record.model).lifetime_minutes
        if self.prefix and self.prefix.lifetime:
            return self.prefix.lifetime
        if record.cache_writes and record.billed.hour_writes >= record.cache_writes:
            return 60 * _MINUTE
        usual = minutes and minutes * _MINUTE
        return usual if record.cache_writes else record.previous_lifetime or usual

    @property
    def marks(self) -> list[int]:
        """A log that lacks the request's settings lacks its marks too. Agents put one at the end."""
        return [] if self.prefix is None else self.prefix.marks or [self.prefix.blocks] * self.record.is_partial


def compared(turn: SentTurn, previous: SentTurn, message_tokens: Sequence[float]) -> TurnRecord:
    now, then = turn.record, previous.record
    now = replace(
        now,
        has_previous=True,
        previous_tokens=then.prompt_tokens,
        previous_reads=then.cache_reads,
        previous_writes=then.cache_writes,
        previous_lifetime=previous.lifetime,
        cache_has_worked=then.cache_has_worked or bool(then.cache_reads or then.cache_writes),
        pause=now.at - then.at if now.is_timed and then.is_timed else None,
    )
    if turn.prefix is None or previous.prefix is None or now.is_partial != then.is_partial:
        size = now.prompt_tokens or 0
        shortened = now.compacted or 0 < size < _SHORTENED_TO * (then.prompt_tokens or 0)
        return replace(now, shortened=shortened, new_tokens=size if shortened else 0)
    has_fewer_messages = len(turn.prefix.messages) < len(previous.prefix.messages)
    last_mark = max(previous.marks, default=0)
    now = replace(
        now,
        was_compared=True,
        change=first_change(previous.prefix, turn.prefix),
        mark_moved=min((mark - last_mark for mark in turn.marks if mark >= last_mark > 0), default=0),
        shortened=now.compacted or has_fewer_messages or turn.history_tokens < _SHORTENED_TO * previous.history_tokens,
    )
    if now.change is None or now.breakdown is None:
        return now
    ours, theirs = ([digest for _, digest in each.messages] for each in (turn.prefix, previous.prefix))
    known, scale = set(theirs), now.breakdown.messages / (turn.history_tokens or 1)
    new = scale * sum(tokens for digest, tokens in zip(ours, message_tokens, strict=True) if digest not in known)
    same = len(list(takewhile(lambda pair: pair[0] == pair[1], zip(ours, theirs, strict=False))))
    intact = now.breakdown.system + now.breakdown.tools + scale * sum(message_tokens[:same])
    return replace(
        now,
        new_tokens=round(new),
        intact_tokens=round(intact) if now.change.kind == "message" else 0,
        rewound=now.shortened and same >= max(2, len(ours) - 1),
    )
