"""A route's recent misses. They widen its bound, and show when the gateway itself has changed."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec import Struct

from tokensvc.calibration.point import Point, Step, Vector

WATCHED_REPORTS = 8
REMEMBERED_REPORTS = 100
_LEAST_REMEMBERED = 100.0
# A miss up to this may be a hidden prompt, which any request can meet. A larger one is a share of its request.
_LARGEST_HIDDEN_PROMPT = 5000.0
_MOST_SHARE = 0.5  # beyond it, a report is a sum and no size
_MOST_GROWTH = 3.0
# What proves a change: this many reports and tokens are off, with enough evidence or the same jump again and again.
_LEAST_OFF, _LEAST_TOKENS, _ENOUGH_EVIDENCE, _ENOUGH_REPEATS = 4, 5000, 3, 5
_LEAST_SHARE, _STRIKING_SHARE = 0.005, 0.05  # of a report's size


class Miss(Struct, frozen=True, array_like=True, gc=False):
    """Kept as a step from the report that the estimate rested on, so that it is gone once the slopes explain it."""

    report: Point
    step: Step
    client: str
    anchored: bool
    noise: float  # a miss beyond it is a jump
    leeway: float  # the most that odd text, or a prompt hidden in this one conversation, could explain
    error: float | None = None  # of the slopes, before this report

    def bears_on(self, request: Point, is_anchored: bool) -> bool:
        """An anchor holds what an opening hides, and what a server tool read is in no request without one."""
        return (self.anchored or not is_anchored) and (request.has_server_tools or not self.report.has_server_tools)

    def evidence(self, slopes: Vector) -> int:
        """That the gateway has changed, from 0 to 3."""
        tokens = abs(self.step.miss(slopes))
        if tokens <= max(self.noise, self.leeway):
            return int(tokens > self.noise)
        return 3 if tokens > _STRIKING_SHARE * self.report.size else 2


def remembering(misses: Sequence[Miss], new: Miss, slopes: Vector, is_sum: bool) -> tuple[Miss, ...]:
    """A conversation that jumps up turn after turn `is_sum`: it reports running totals, which no bound must cover."""
    recent = [old for old in misses if old.report.number > new.report.number - REMEMBERED_REPORTS]
    if is_sum:
        return tuple(old for old in recent if old.report.conversation != new.report.conversation)
    most = max(_LARGEST_HIDDEN_PROMPT, _MOST_SHARE * (new.report.raw - abs(new.step.vector[0]) / 2))
    return (*recent, new) if _LEAST_REMEMBERED < new.step.miss(slopes) <= most else tuple(recent)


def recurring_miss(misses: Sequence[Miss], raw: float, client: str | None, slopes: Vector) -> float:
    """The second largest, as one alone is an accident, on a request of this `raw` size. Any other client adds only its
    largest, so it cannot move the caller's figure by itself. With no `client`, all are the caller's own."""
    own: list[float] = []
    others: dict[str, float] = {}
    for miss in misses:
        tokens, growth = miss.step.miss(slopes), raw / max(miss.report.raw, 1.0)
        most_growth = _MOST_GROWTH if tokens < _MOST_SHARE * miss.report.raw / 2 else 1.0
        tokens = max(tokens * min(growth, most_growth), min(tokens, _LARGEST_HIDDEN_PROMPT))
        if client in (None, miss.client):
            own.append(tokens)
        else:
            others[miss.client] = max(tokens, others.get(miss.client, 0.0))
    return sorted([0.0, 0.0, *own, *others.values()])[-2]


def since_change(watched: Sequence[Miss], slopes: Vector, is_alone: bool) -> list[tuple[Miss, float]]:
    """The reports that are off, each with how far, if they prove a change. An anchor absorbs a jump, so a conversation
    stays off by the sum of its misses since."""
    evidence: dict[int, list[int]] = defaultdict(list)
    carried: dict[int, float] = defaultdict(float)
    off, repeats = [], 0
    for miss in watched:
        conversation, tokens = miss.report.conversation, miss.step.miss(slopes)
        if strength := miss.evidence(slopes):
            evidence[conversation].append(strength)
            repeats += (strength == 1) * (1 if tokens > 0 else -1)
        if conversation in evidence:
            carried[conversation] += tokens
            if abs(carried[conversation]) > _LEAST_SHARE * miss.report.size:
                off.append((miss, carried[conversation]))
    # A change happens once. A conversation that keeps jumping has running totals, or two backends.
    once = {conversation: max(own) for conversation, own in evidence.items() if len(own) - own.count(1) < 2}
    off = [(miss, tokens) for miss, tokens in off if miss.report.conversation in once]
    is_proven = (
        len(off) >= _LEAST_OFF
        and sum(miss.report.raw for miss, _ in off) >= _LEAST_TOKENS
        and (sum(once.values()) >= _ENOUGH_EVIDENCE or abs(repeats) >= _ENOUGH_REPEATS)
        and (is_alone or len({miss.client for miss, _ in off}) > 1)
    )
    return off if is_proven else []
