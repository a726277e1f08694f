"""How a gateway's count grows with the content, fitted to differences between reports."""

from collections.abc import Mapping, Sequence
from itertools import accumulate

import numpy as np
from msgspec import Struct

from tokensvc.calibration.point import SLOPED_COUNTS, Point, Step, Vector, dot

NO_SLOPES: Vector = (0.0,) * (1 + len(SLOPED_COUNTS))
# Outside these a ratio is no tokenizer's, but a sum or a truncation.
LEAST_RATIO, MOST_RATIO = 0.5, 2.0
# Evidence is weighed in tokens. The slopes stay until it outweighs this, which no single step can.
_PRIOR_WEIGHT = 2500.0
_MOST_STEP_WEIGHT, _VOTING_WEIGHT = 2400.0, 800.0
_SMALLEST_STEP = 10.0
_MOST_MARKUP = 100.0
_MOST_STEPS = 48
_MOST_DISAGREEMENT = 0.04
# How far each slope is expected to lie from the median ratio: one standard deviation, in tokens for each unit.
_SPREADS = np.array([0.05, 3.0, 10.0, 0.3, 0.2, 0.08, 0.6, 0.25, 0.3, 0.5])
_IS_MARKUP = np.array([name in ("messages", "calls") for name in ("content", *SLOPED_COUNTS)])
_FULL_WEIGHT = 10000.0
_FRAMING_NOISE = 5.0
# One for each round. The first are lenient, or a kind of text that costs more would be taken for outliers.
_TOLERANCES = (0.1, 0.05, 0.03, 0.03)
_LEAST_ERROR = 0.003


class Slopes(Struct, frozen=True):
    values: Vector = NO_SLOPES  # tokens to add to the prior's, for each unit of a Point's vector
    error: float | None = None  # the relative standard deviation of a step, once there are enough of them

    def foresaw(self, step: Step) -> bool:
        return abs(step.miss(self.values)) < _FRAMING_NOISE + 2 * (self.error or 0.0) * abs(step.vector[0])


def step_between(earlier: Point, later: Point) -> Step | None:
    """None unless the difference is text that both reports show."""
    step = Step.between(earlier, later)
    growth = abs(step.vector[0])
    doubt = abs(later.doubt - earlier.doubt) if later.extends(earlier) else later.doubt + earlier.doubt
    is_plain = growth >= max(_SMALLEST_STEP, 10 * doubt) and later.media == earlier.media
    if is_plain and (abs(step.surplus) < _MOST_MARKUP or LEAST_RATIO <= _ratio(step, NO_SLOPES) <= MOST_RATIO):
        return step
    return None


def with_step(steps: Sequence[Step], step: Step) -> tuple[Step, ...]:
    """The lightest of the older half makes room, so that small steps do not push out large ones."""
    kept = [*steps, step]
    if len(kept) > _MOST_STEPS:
        kept.remove(min(kept[: _MOST_STEPS // 2], key=lambda old: min(_weight(old), _PRIOR_WEIGHT / 4)))
    return tuple(kept)


def has_weight(steps: Sequence[Step]) -> bool:
    return any(total >= _VOTING_WEIGHT for total in accumulate(map(_weight, steps)))


def dissenters(steps: Mapping[str, Sequence[Step]], slopes: Slopes, is_active: Mapping[str, bool]) -> list[str]:
    """The clients whose steps disagree with the median client's. `is_active` names those that vote.
    A tie goes to the one that is still reporting, then to the prior."""
    if len(steps) < 2:
        return []
    ratios = {
        client: _median([_ratio(step, slopes.values) for step in own], list(map(_weight, own)))
        for client, own in steps.items()
    }
    ranked = sorted(is_active, key=ratios.__getitem__)
    middle = ranked[(len(ranked) - 1) // 2], ranked[len(ranked) // 2]
    leader = min(middle, key=lambda client: (not is_active[client], abs(ratios[client] * (1 + slopes.values[0]) - 1)))
    most = _MOST_DISAGREEMENT + min(slopes.error or 0.0, _MOST_DISAGREEMENT)
    return [client for client, ratio in ratios.items() if abs(ratio / ratios[leader] - 1) > most]


def fit_slopes(steps: Sequence[Step], start: Vector) -> Slopes:
    """The median ratio to `start`, then a robust regression around it for the kinds of text."""
    weights = list(map(_weight, steps))
    if not steps:
        return Slopes(start)
    vectors, surpluses = np.array([step.vector for step in steps]), np.array([step.surplus for step in steps])
    ratios = (vectors[:, 0] + surpluses) / (vectors[:, 0] + vectors @ start)
    ratio = _median([1.0, *ratios.tolist()], [_PRIOR_WEIGHT, *weights])
    centre = ratio * np.array(start)
    centre[0] += ratio - 1

    sizes, surpluses = abs(vectors[:, 0]), surpluses - vectors @ centre
    misses = surpluses
    # Small steps can show the markup of a message. Only many tokens can move a slope of the text.
    spreads = np.where(_IS_MARKUP, _SPREADS, _SPREADS * min(1.0, (sum(weights) / _FULL_WEIGHT) ** 2))
    for tolerance in _TOLERANCES:
        variances = (tolerance * sizes) ** 2 + _FRAMING_NOISE**2
        # A step counts for less the further it lies off, and never for more than its tokens allow.
        trust = 1 / variances / (1 + misses**2 / variances / 4) ** 2
        weighted = vectors.T * trust
        change = np.linalg.solve(weighted @ vectors + np.diag(spreads**-2), weighted @ surpluses)
        misses = surpluses - vectors @ change
    # The prior votes here too. Where it broke a tie, the outvoted steps would else pass for the noise of the text.
    error = max(1.5 * _median([0.0, *(abs(misses) / sizes).tolist()], [_PRIOR_WEIGHT, *weights]), _LEAST_ERROR)
    is_measured = len(steps) > len(start) and sum(weights) >= _FULL_WEIGHT
    return Slopes(tuple((centre + change).round(6).tolist()), error if is_measured else None)


def median_index(values: Sequence[float], weights: Sequence[float]) -> int:
    """Of the weighted median. A tie goes to the value nearer to zero."""
    left = sum(weights) / 2
    for index in sorted(range(len(values)), key=values.__getitem__):
        left -= weights[index]
        if left < -1e-9 or (left <= 1e-9 and values[index] >= 0):
            break
    return index


def _median(values: Sequence[float], weights: Sequence[float]) -> float:
    return values[median_index(values, weights)]


def _ratio(step: Step, slopes: Vector) -> float:
    growth = step.vector[0]
    return (growth + step.surplus) / (growth + dot(step.vector, slopes) or growth)


def _weight(step: Step) -> float:
    """Markup blurs a small step, so a hundred of them weigh less than one that is a hundred times as large."""
    tokens = abs(step.vector[0])
    return min(tokens * tokens / (tokens + 1000), _MOST_STEP_WEIGHT)
