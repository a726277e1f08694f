"""The measured margin: the bound also covers the jumps above the estimate that a route keeps showing."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from math import log
from statistics import pvariance
from typing import NamedTuple

from tokensvc.calibration.constants import BOUND_STDDEVS, HEADROOM, MAX_ERROR_SHARE, MAX_EXTRA_TOKENS
from tokensvc.calibration.judgement import Judgement
from tokensvc.calibration.point import Point, Vector


class Shortfall(NamedTuple):
    """So many tokens, or such a share of the request."""

    judgement: Judgement
    tokens: float = 0.0
    share: float = 0.0


def shortfalls_in(recent: Sequence[Judgement], slopes: Vector) -> list[Shortfall]:
    """Left out are misses that the slopes have since explained, and conversations that jump up again and again, as
    running totals do."""
    jumps = [each for each in recent if each.z_score > BOUND_STDDEVS and each.verdict.is_a_size]
    climbing = {each.report.conversation for each in jumps if each.carried > 0}
    by_client = defaultdict(list)
    for each in jumps:
        tokens = each.step.miss(slopes)
        if 0 < tokens < each.report.size and each.report.conversation not in climbing:
            by_client[each.client].append(Shortfall(each, tokens, tokens / (each.report.size - tokens)))
    return [shortfall for own in by_client.values() for shortfall in _plausible(own)]


def _plausible(shortfalls: Sequence[Shortfall]) -> Iterator[Shortfall]:
    """One client's jumps are a prompt of some size or a share of each request, whichever varies less. What is too
    large for either comes from a faulty caller."""
    by_tokens, by_share = _spread([each.tokens for each in shortfalls]), _spread([each.share for each in shortfalls])
    for judgement, tokens, share in shortfalls:
        if by_tokens <= by_share and tokens <= MAX_EXTRA_TOKENS:
            yield Shortfall(judgement, tokens=tokens)
        if by_share <= by_tokens and tokens <= MAX_ERROR_SHARE * judgement.report.size:
            yield Shortfall(judgement, share=share)


def _spread(values: Sequence[float]) -> float:
    return pvariance(map(log, values))


def measured_margin(
    shortfalls: Iterable[Shortfall], request: Point, estimate: float, client: str | None, is_anchored: bool
) -> float:
    """The second largest, as one alone is an accident. Any other client adds only its largest, so it cannot widen
    this client's bound by itself."""
    largest: dict[object, float] = {}
    for earlier, tokens, share in shortfalls:
        # An anchor holds what its conversation's start hides, and a server tool reads only for requests that have one.
        if (is_anchored and not earlier.is_anchored) or earlier.report.has_server_tools > request.has_server_tools:
            continue
        witness = earlier.report.number if client in (None, earlier.client) else earlier.client
        largest[witness] = max(tokens + share * estimate, largest.get(witness, 0.0))
    return HEADROOM * sorted([0.0, 0.0, *largest.values()])[-2]
