"""How far a report is expected to lie from its estimate. The margin, and every judgement, is a multiple of this."""

from math import hypot

from tokensvc.calibration.point import Point
from tokensvc.catalog.fitted import Prior

# The bound lies this many standard deviations above the estimate, and a miss beyond it is a jump.
BOUND_STDDEVS = 3.0
# Hosts add prompts that no rule knows, and agents add reminders that their logs do not show. The bound needs both
# figures to hold 99 times in 100 on recorded calls: the first on short ones, the second on agents' long ones.
NOISE_TOKENS, _NOISE_SHARE = 110.0, 0.003
# Tools, system text or settings that a route has not seen can bring a prompt of 400 tokens with them.
_NEW_KIND_STDDEV = 400 / BOUND_STDDEVS
# What slopes leave unexplained of a text, where the tokenizer is not the gateway's own.
USUAL_TEXT_ERROR = 0.02
# A report that has jumped votes with this weight, so it takes four of them to outvote one that has not.
JUMP_WEIGHT = 0.3


def noise_at(size: float) -> float:
    """One standard deviation of what a conversation of this size gains unseen in a turn."""
    return hypot(NOISE_TOKENS, _NOISE_SHARE * size)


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
    return max(noise, 0.0 if is_same_kind else _NEW_KIND_STDDEV) + hypot(text_stddev, tools, hidden)
