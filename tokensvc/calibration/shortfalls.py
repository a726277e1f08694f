"""The measured margin: the bound also covers the jumps above the estimate that a route keeps showing."""

from collections.abc import Iterable, Sequence
from math import inf
from typing import NamedTuple

from tokensvc.calibration.constants import BOUND_STDDEVS, HEADROOM, MAX_ERROR_SHARE, MAX_EXTRA_TOKENS, MAX_GROWTH
from tokensvc.calibration.judgement import Judgement
from tokensvc.calibration.point import Point, Vector


class Shortfall(NamedTuple):
    tokens: float
    judgement: Judgement

    @property
    def share(self) -> float:
        """Of the reported size."""
        return self.tokens / self.judgement.report.size


def shortfalls_in(recent: Sequence[Judgement], slopes: Vector) -> list[Shortfall]:
    """Left out are misses that the slopes have since explained, and those of faulty callers: sizes far too large,
    and conversations that jump up again and again, as running totals do."""
    jumps = [each for each in recent if each.z_score > BOUND_STDDEVS and each.verdict.is_a_size]
    climbing = {each.report.conversation for each in jumps if each.carried > 0}
    misses = (Shortfall(each.step.miss(slopes), each) for each in jumps if each.report.conversation not in climbing)
    return _without_faults([each for each in misses if each.tokens > 0])


def _without_faults(shortfalls: Sequence[Shortfall]) -> list[Shortfall]:
    """A caller that reports twice the size gives itself away on large requests. On small ones its jumps could pass
    for a backend's prompt, so a client's jumps of about that share go too."""
    faulty_share: dict[str, float] = {}
    for each in sorted(shortfalls, key=lambda each: -each.share):
        if each.tokens > MAX_EXTRA_TOKENS and each.share > MAX_ERROR_SHARE:
            faulty_share[each.judgement.client] = max((1 - MAX_ERROR_SHARE) * each.share, MAX_ERROR_SHARE)
    return [each for each in shortfalls if each.share <= faulty_share.get(each.judgement.client, inf)]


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
        growth = min(estimate / max(earlier.report.size - tokens, 1.0), MAX_GROWTH)
        by_share = estimate / (1 - MAX_ERROR_SHARE) - estimate
        covered = max(min(tokens, MAX_EXTRA_TOKENS), min(tokens * growth, by_share))
        if client in (None, earlier.client):
            own.append(covered)
        else:
            others[earlier.client] = max(covered, others.get(earlier.client, 0.0))
    return HEADROOM * sorted([*own, *others.values()])[-2]
