"""What the calls of one `tokensvc run` came to."""

from collections import defaultdict
from dataclasses import dataclass, field

from tokensvc.schemas.replies import Count, Fit, UsageReceipt
from tokensvc.storage.routes import RouteKey


@dataclass
class RouteTotals:
    """`reported` and the two misses are sums of tokens, over the calls that gave their size."""

    calls: int = 0
    refusals: int = 0
    cache_drops: int = 0
    largest: int = 0
    reported: int = 0
    raw_miss: int = 0
    learned_miss: int = 0
    refused_calls: int = 0  # one call can be refused several times
    rescued: int = 0  # refused, and answered once they were fitted
    fits: list[Fit] = field(default_factory=list)  # of the calls that were answered
    too_long: int = 0  # the size of a call that went over the limit although it had no history to cut
    summarized_at: list[int] = field(default_factory=list)  # the size of the last step before each summary
    _last_steps: dict[str | None, int] = field(default_factory=dict)

    @property
    def unanswered(self) -> int:
        """The calls whose refusal reached the agent."""
        return self.refused_calls - self.rescued

    def note_usage(self, receipt: UsageReceipt, count: Count) -> None:
        if size := receipt.prompt_tokens:
            self.largest = max(self.largest, size)
            self.reported += size
            self.raw_miss += abs(count.raw - size)
            self.learned_miss += abs((receipt.predicted or count.raw) - size)

    def note_step(self, session: str | None, tokens: int) -> None:
        self._last_steps[session] = tokens

    def note_summary(self, session: str | None) -> None:
        if tokens := self._last_steps.pop(session, None):
            self.summarized_at.append(tokens)


RunTotals = defaultdict[RouteKey, RouteTotals]
