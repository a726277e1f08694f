"""The measured margin: the bound also covers the jumps above the estimate that a route keeps showing."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tokensvc.calibration.judgement import MAX_EXTRA_SHARE, MAX_EXTRA_TOKENS, Judgement
from tokensvc.calibration.noise import BOUND_STDDEVS
from tokensvc.calibration.point import Point, Vector

_HEADROOM = 1.3  # the next shortfall can be somewhat larger than those that were seen
_MAX_GROWTH = 3.0  # a miss on a small request says little about one that is many times as large


class Shortfall(NamedTuple):
    tokens: float
    judgement: Judgement


def shortfalls_in(recent: Sequence[Judgement], slopes: Vector) -> list[Shortfall]:
    """Left out are misses that the slopes have since explained, and those of faulty callers: sizes far too large,
    and conversations that jump up again and again, as running totals do."""
    jumps = [each for each in recent if each.z_score > BOUND_STDDEVS and each.verdict.is_a_size]
    climbing = {each.report.conversation for each in jumps if each.carried > 0}
    shortfalls = []
    for each in jumps:
        tokens = each.step.miss(slopes)
        max_tokens = max(MAX_EXTRA_TOKENS, MAX_EXTRA_SHARE * (each.report.size - tokens))
        if 0 < tokens <= max_tokens and each.report.conversation not in climbing:
            shortfalls.append(Shortfall(tokens, each))
    return shortfalls


def measured_margin(
    shortfalls: Iterable[Shortfall], request: Point, estimate: float, client: str | None, is_anchored: bool
) -> float:
    """The second largest, as one alone is an accident. Any other client adds only its largest, so it cannot widen
    this client's bound by itself."""
    own, others = [0.0, 0.0], dict[str, float]()
    for tokens, earlier in shortfalls:
        # An anchor holds what its conversation's start hides, and a server tool reads only for requests that have one.
        if (is_anchored and not earlier.is_anchored) or earlier.report.has_server_tools > request.has_server_tools:
            continue
        # It may be a prompt of a fixed size, or a share of the request.
        growth = min(estimate / max(earlier.report.size - tokens, 1.0), _MAX_GROWTH)
        covered = max(min(tokens, MAX_EXTRA_TOKENS), min(tokens * growth, MAX_EXTRA_SHARE * estimate))
        if client in (None, earlier.client):
            own.append(covered)
        else:
            others[earlier.client] = max(covered, others.get(earlier.client, 0.0))
    return _HEADROOM * sorted([*own, *others.values()])[-2]
