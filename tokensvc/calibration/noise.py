"""How far a report is expected to lie from its estimate. The margin, and every judgement, is a multiple of this."""

from math import hypot

from tokensvc.calibration.constants import BOUND_STDDEVS, NEW_KIND_TOKENS, NOISE_SHARE, NOISE_TOKENS
from tokensvc.calibration.point import Point
from tokensvc.catalog.fitted import Prior


def noise_at(size: float) -> float:
    """One standard deviation of what a conversation of this size gains unseen in a turn."""
    return hypot(NOISE_TOKENS, NOISE_SHARE * size)


def expected_error(request: Point, base: Point | None, is_anchored: bool, text_stddev: float, prior: Prior) -> float:
    """One standard deviation, in tokens, of an estimate that rests on the report `base`."""
    is_same_kind = base is not None and (base.head, base.settings) == (request.head, request.settings)
    if base and is_same_kind and not request.differs_by(base):
        return 0.0
    tools = 0.0 if base and base.tools == request.tools else prior.tools_error * request.tools[1]
    hidden = request.hidden_stddev_from(base) if base else request.hidden_stddev
    if base and base.has_server_tools and not request.has_server_tools:
        # A gateway that ignores the provider's own tools never added their prompt, so dropping them frees nothing.
        hidden += max(0.0, (base.raw - base.content) - (request.raw - request.content)) / 2
    noise = noise_at(base.size if base and is_anchored else 0)
    return max(noise, 0.0 if is_same_kind else NEW_KIND_TOKENS / BOUND_STDDEVS) + hypot(text_stddev, tools, hidden)
