"""What the calls of one `tokensvc run` came to."""

from collections import defaultdict
from dataclasses import dataclass

from tokensvc.schemas.replies import Count, UsageReceipt


@dataclass
class RouteTotals:
    """`reported` and the two misses are sums of tokens, over the calls that gave their size."""

    calls: int = 0
    refusals: int = 0
    largest: int = 0
    cache_drops: int = 0
    reported: int = 0
    raw_miss: int = 0
    learned_miss: int = 0


class RunTotals:
    def __init__(self) -> None:
        self.routes: dict[tuple[str, str], RouteTotals] = defaultdict(RouteTotals)

    def note_call(self, gateway: str, model: str) -> None:
        self.routes[gateway, model].calls += 1

    def note_refusal(self, gateway: str, model: str) -> None:
        self.routes[gateway, model].refusals += 1

    def note_usage(self, gateway: str, model: str, receipt: UsageReceipt, count: Count) -> None:
        route = self.routes[gateway, model]
        if size := receipt.prompt_tokens:
            route.largest = max(route.largest, size)
            route.reported += size
            route.raw_miss += abs(count.raw - size)
            route.learned_miss += abs((receipt.predicted or count.raw) - size)

    def note_cache_drop(self, gateway: str, model: str) -> None:
        self.routes[gateway, model].cache_drops += 1
