"""Calls that are measured once, so that any learner can replay them in seconds."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from statistics import fmean
from typing import Any, NamedTuple

from benchmarks.recordings import Record, is_scored
from tokensvc.calibration.constants import KEPT_PREFIXES
from tokensvc.calibration.observations import Report
from tokensvc.calibration.route_state import RouteState
from tokensvc.calibration.sample import Sample, take_sample
from tokensvc.catalog import Catalog, Profile
from tokensvc.counting import measure
from tokensvc.formats.usage import read_usage
from tokensvc.logs.calls import LoggedCall
from tokensvc.service.subjects import prompt_of
from tokensvc.storage.routes import RouteKey


class Call(NamedTuple):
    route: RouteKey
    report: Report  # with no size, the request is only counted
    true_size: int | None  # None if the call is not scored


class Result(NamedTuple):
    error: float
    bound_held: float
    margin: float  # by which the bound lies above the true size, on average
    drift_flags: int  # routes that were flagged


class Sampler:
    """Keeps the prefixes that a route would know, as the service does."""

    def __init__(self) -> None:
        self._known: dict[RouteKey, set[int]] = defaultdict(set)

    def sample(self, route: RouteKey, fields: Any) -> tuple[Sample, bool]:
        """With whether the provider holds part of the input."""
        prompt, profile, known = prompt_of(fields), profile_of(route), self._known[route]
        measured = measure(prompt, profile)
        sample = take_sample(measured, profile, prompt.format, 0, known.__contains__)
        known.update(prefix.digest for prefix in sample.prefixes[-KEPT_PREFIXES:])
        return sample, measured.held_by_provider


@cache
def profile_of(route: RouteKey) -> Profile:
    return _catalog().profile(route.model, route.gateway)


def recorded_calls(records: Iterable[Record], later_turns_only: bool) -> Iterator[Call]:
    sampler, conversations = Sampler(), set()
    for record in records:
        call, usage = LoggedCall.of(record), read_usage(record["usage"], model=record["model"])
        sample, is_held = sampler.sample(call.route, call.fields)
        unusable = "held by the provider" if is_held else usage.reason
        size, client = record["prompt_tokens"], call.fields["client"]
        report = Report(0, sample, client, None, size, unusable, output_tokens=usage.output_tokens)
        counts = record["conversation"] in conversations if later_turns_only else is_scored(record)
        conversations.add(record["conversation"])
        yield Call(call.route, report, size if counts else None)


def replay(calls: Iterable[Call]) -> Result:
    """Each call is predicted before it is learned from."""
    states: dict[RouteKey, RouteState] = defaultdict(RouteState)
    errors, margins = [], []
    for route, report, true_size in calls:
        state, outcome = states[route].after(report, profile_of(route))
        if report.prompt_tokens is not None:
            states[route] = state
        if true_size:
            errors.append(abs((outcome.predicted or 0) / true_size - 1))
            margins.append((outcome.bound or 0) / true_size - 1)
    flags = sum(state.scorecard.drift is not None for state in states.values())
    return Result(fmean(errors), fmean(margin >= 0 for margin in margins), fmean(margins), flags)


@cache
def _catalog() -> Catalog:
    return Catalog()
