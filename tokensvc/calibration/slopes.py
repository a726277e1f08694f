"""How a gateway's count grows with the content, fitted to differences between reports."""

from collections.abc import Sequence
from functools import cached_property
from math import hypot
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from tokensvc.calibration.constants import (
    BOUND_STDDEVS,
    JUMP_WEIGHT,
    MARKUP_STDDEV,
    MAX_CALLER_VOTES,
    MAX_KEPT,
    NOISE_TOKENS,
    PRIOR_STDDEVS,
    USUAL_TEXT_ERROR,
)
from tokensvc.calibration.point import Point, Vector, dot
from tokensvc.counting.features import TEXT_TRAITS

NO_SLOPES: Vector = (0.0,) * len(PRIOR_STDDEVS)
_PRIOR_VARIANCES = np.square(list(PRIOR_STDDEVS.values()))

Caller = str | int  # a client's name or, where none is given, a conversation's number
Numbers = NDArray[np.floating[Any]]


class Step(Struct, frozen=True, array_like=True, gc=False):
    """The difference between two reports. Whatever both hide cancels out."""

    vector: Vector
    surplus: float  # the growth in reported size, less the growth by the prior
    new: float  # tokens that only one of the two holds
    hidden_stddev: float  # of what does not cancel out
    number: int  # of the later report
    caller: Caller
    weight: float = 1.0

    @classmethod
    def between(cls, earlier: Point, later: Point, caller: Caller) -> "Step":
        hidden = hypot(
            later.hidden_stddev_from(earlier),
            later.media - earlier.media,
            later.reasoning - earlier.reasoning,
            NOISE_TOKENS * ((later.head, later.settings) != (earlier.head, earlier.settings)),
        )
        surplus = later.offset(NO_SLOPES) - earlier.offset(NO_SLOPES)
        vector = later.beyond(earlier)
        return cls(vector, surplus, max(later.differs_by(earlier), abs(vector[0])), hidden, later.number, caller)

    @property
    def noise(self) -> float:
        """The miss that is to be expected even with the right slopes."""
        return hypot(MARKUP_STDDEV, self.hidden_stddev, USUAL_TEXT_ERROR * self.new)

    @property
    def is_plausible(self) -> bool:
        """For some tokenizer, whatever this route has learned so far."""
        return abs(self.surplus) < BOUND_STDDEVS * Slopes().stddev(self.vector)

    def miss(self, slopes: Vector) -> float:
        return self.surplus - dot(self.vector, slopes)

    def scaled(self, ratio: float) -> "Step":
        return replace(self, surplus=ratio * (self.vector[0] + self.surplus) - self.vector[0])


class Slopes(Struct, frozen=True, dict=True):
    values: Vector = NO_SLOPES  # tokens to add to the prior's, for each unit of a Point's vector
    text_error: float | None = None  # the relative standard deviation of new text, once steps have shown it
    covariance: tuple[Vector, ...] = ()  # of the values; empty while it is the prior's

    @property
    def is_measured(self) -> bool:
        return bool(self.covariance) and self.covariance[0][0] < (PRIOR_STDDEVS["content"] / 2) ** 2

    @cached_property
    def mismatch(self) -> float:
        """From 0 to 1: how far the slope of any kind of text has moved, against how far a stand-in's usually does."""
        slopes = zip(PRIOR_STDDEVS.items(), self.values, strict=True)
        return min(1.0, max(abs(value) / stddev for (name, stddev), value in slopes if name in TEXT_TRAITS))

    def stddev(self, vector: Vector) -> float:
        """How many tokens of a difference could be down to slopes that are not yet known."""
        if not self.covariance:
            return hypot(*(count * stddev for count, stddev in zip(vector, PRIOR_STDDEVS.values(), strict=True)))
        variance = sum(count * dot(row, vector) for count, row in zip(vector, self.covariance, strict=True) if count)
        return float(max(variance, 0.0) ** 0.5)

    def foresaw(self, step: Step) -> bool:
        return hypot(step.miss(self.values), self.stddev(step.vector)) < step.noise

    def scaled(self, ratio: float) -> "Slopes":
        overall, *others = (ratio * value for value in self.values)
        return Slopes((overall + ratio - 1, *others), self.text_error)


def with_step(steps: Sequence[Step], step: Step) -> tuple[Step, ...]:
    """A caller that holds over half of the steps makes room itself, so a burst cannot push out the others'.
    Of the older half, the smallest goes."""
    kept = [*steps, step]
    if len(kept) > MAX_KEPT:
        own = [each for each in kept if each.caller == step.caller]
        yielding = own if 2 * len(own) > MAX_KEPT else kept
        large = NOISE_TOKENS / PRIOR_STDDEVS["content"]  # from this size on, the oldest goes
        kept.remove(min(yielding[: len(yielding) // 2], key=lambda old: min(abs(old.vector[0]), large)))
    return tuple(kept[-MAX_KEPT:])


def fit_slopes(steps: Sequence[Step], start: Slopes, prior_text_error: float) -> Slopes:
    """The steps vote on one ratio to `start`. A regression around that ratio then prices each kind of text."""
    if not steps:
        return start
    table = np.array([(*step.vector, step.surplus, step.new, step.hidden_stddev, step.weight) for step in steps])
    vectors, (surpluses, new, hidden, weights) = table[:, :-4], table[:, -4:].T
    numbers: dict[Caller, int] = {}
    callers = np.array([numbers.setdefault(step.caller, len(numbers)) for step in steps])
    growth, kinds = vectors[:, 0], vectors[:, 1:]
    noise = hidden**2 + NOISE_TOKENS**2

    # A step's vote is the share of its variance that the ratio explains. So a small step counts for little, as does
    # one in a script that has a slope of its own, and none counts as much as the prior.
    expected = growth + vectors @ start.values
    ratios = (growth + surpluses) / np.where(expected == 0, 1.0, expected)
    to_prior = ratios * (1 + start.values[0])
    is_plausible = (to_prior > 1 / 2) & (to_prior < 2)  # beyond that lie sums and cut prompts
    by_ratio = _PRIOR_VARIANCES[0] * growth**2
    by_kinds = kinds**2 @ _PRIOR_VARIANCES[1:]
    shares = by_ratio / (by_ratio + by_kinds + noise)
    votes = _capped(is_plausible * shares, callers)
    values = np.array(start.scaled(1 + _vote(0.0, ratios - 1, votes, weights)).values)

    # A caller that lost the vote is not asked about scripts either, where it may be the only one with steps.
    misses, variances = surpluses - vectors @ values, (USUAL_TEXT_ERROR * new) ** 2 + hidden**2 + MARKUP_STDDEV**2
    agrees = misses**2 < BOUND_STDDEVS**2 * (variances + by_kinds)
    is_heard = _sums(np.where(agrees, shares, -shares), callers) > -JUMP_WEIGHT
    covariance = np.zeros((len(values), len(values)))
    covariance[0, 0] = _PRIOR_VARIANCES[0] / (1 + votes @ weights) ** 2
    change, covariance[1:, 1:] = _regress(kinds[is_heard], misses[is_heard], variances[is_heard])
    values[1:] += change

    by_text = _PRIOR_VARIANCES[0] * new**2
    errors = 1.5 * abs(surpluses - vectors @ values) / np.maximum(new, 1)  # a median miss is 2/3 of a deviation
    first_error = prior_text_error if start.text_error is None else start.text_error
    text_error = _vote(first_error, errors, _capped(by_text / (by_text + noise), callers), weights)
    # Rounded, so that replicas whose arithmetic differs in the last digit stay alike.
    rows = tuple(map(tuple, covariance.round(12).tolist()))
    return Slopes(tuple(values.round(6).tolist()), round(text_error, 6), rows)


def _regress(kinds: Numbers, surpluses: Numbers, variances: Numbers) -> tuple[Numbers, Numbers]:
    """The slopes of the kinds of text and their covariance, by a ridge regression that is deaf to outliers."""
    misses, unknown = surpluses, kinds**2 @ _PRIOR_VARIANCES[1:]
    for _ in range(3):
        # A step counts for less the further it lies off. Each round knows the slopes better, and so is stricter.
        trust = (1 + misses**2 / (variances + unknown) / BOUND_STDDEVS) ** -4
        weighted = kinds.T * (trust / variances)
        covariance = np.linalg.inv(weighted @ kinds + np.diag(1 / _PRIOR_VARIANCES[1:]))
        slopes = covariance @ (weighted @ surpluses)
        misses, unknown = surpluses - kinds @ slopes, ((kinds @ covariance) * kinds).sum(axis=1)
    return slopes, covariance


def median_index(values: Sequence[float], weights: Sequence[float]) -> int:
    """Of the weighted median. A tie goes to the value nearer to zero."""
    order, left = sorted(range(len(values)), key=values.__getitem__), sum(weights) / 2
    for place, index in enumerate(order):
        left -= weights[index]
        if left <= 1e-9:
            tied = order[place : place + 2] if left > -1e-9 else [index]
            return min(tied, key=lambda each: abs(values[each]))
    return order[-1]


def _vote(prior: float, values: Numbers, votes: Numbers, weights: Numbers) -> float:
    """The weighted median. The prior has one vote, of the steps' usual weight."""
    candidates: list[float] = [prior, *values.tolist()]
    prior_weight = float(votes @ weights / votes.sum()) if votes.any() else 1.0
    return candidates[median_index(candidates, [prior_weight, *(votes * weights).tolist()])]


def _capped(votes: Numbers, callers: NDArray[np.intp]) -> Numbers:
    capped: Numbers = votes / np.maximum(1.0, _sums(votes, callers) / MAX_CALLER_VOTES)
    return capped


def _sums(values: Numbers, callers: NDArray[np.intp]) -> Numbers:
    """For each step, the sum over all steps of its caller."""
    return np.bincount(callers, values)[callers].astype(float)
