"""What the calls of one `tokensvc run` came to."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from tokensvc.checks.cache import DEFAULT_FALL, check_cache_drop
from tokensvc.formats import parse_request
from tokensvc.formats.usage import read_cache_reads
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
    last_cache_reads: dict[int, int] = field(default_factory=dict)


class RunTotals:
    def __init__(self) -> None:
        self.routes: dict[tuple[str, str], RouteTotals] = defaultdict(RouteTotals)

    def note_call(self, gateway: str, model: str) -> None:
        self.routes[gateway, model].calls += 1

    def note_refusal(self, gateway: str, model: str) -> None:
        self.routes[gateway, model].refusals += 1

    def note_usage(self, gateway: str, model: str, fields: dict[str, Any], receipt: UsageReceipt, count: Count) -> None:
        route = self.routes[gateway, model]
        if size := receipt.prompt_tokens:
            route.largest = max(route.largest, size)
            route.reported += size
            route.raw_miss += abs(count.raw - size)
            route.learned_miss += abs((receipt.predicted or count.raw) - size)
        if (reads := read_cache_reads(fields["usage"])) is not None:
            conversation = _conversation_of(fields)
            route.cache_drops += check_cache_drop(route.last_cache_reads.get(conversation), reads, DEFAULT_FALL).drop
            route.last_cache_reads[conversation] = reads


def _conversation_of(fields: dict[str, Any]) -> int:
    """Subagents and titles have caches of their own. Each conversation is known by what its user said first."""
    opening = []
    for message in parse_request(fields["request"], fields["format"]).messages:
        if message.role == "assistant":
            break
        if message.role == "user":
            opening.append(message.parts)
    return hash(repr(opening))
