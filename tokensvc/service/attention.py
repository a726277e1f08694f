"""Which routes need someone's attention, why, and in what order."""

from collections.abc import Iterator
from typing import get_args

from tokensvc.schemas.replies import CalibrationSummary, Concern, ConcernKind

_DRIFT_IS_NEWS_FOR = 7 * 24 * 3_600_000
# A route's first reports are predicted before it has learned anything, so they say little about how well it learns.
_SETTLED_SAMPLES = 20
_LEAST_BOUND_HELD = 0.9
_MOST_ERROR_AFTER = 0.05
_MOST_ERROR_BEFORE = 0.1
_SET_ASIDE_SHARE, _SET_ASIDE_REPORTS = 0.25, 3
_NOTABLE_OFFSET, _NOTABLE_SLOPE = 20, 0.03
_GRAVEST_FIRST = get_args(ConcernKind)


def concerns_of(route: CalibrationSummary, now: int) -> Iterator[Concern]:
    """The gravest comes first."""
    if route.drift and now - route.drift.at < _DRIFT_IS_NEWS_FOR:
        yield Concern("drift", f"The gateway changed: {route.drift.what}.")
    if limit := route.learned_limit:
        how = "guessed at" if limit.source == "guessed" else "stated as"
        yield Concern("refused", f"The gateway refused a request as too long. Its limit was {how} {limit.tokens:,}.")
    if route.scored >= _SETTLED_SAMPLES:
        if route.bound_held is not None and route.bound_held < _LEAST_BOUND_HELD:
            yield Concern("undercounted", f"The bound held for only {route.bound_held:.0%} of recent requests.")
        if route.error_after is not None and route.error_after > _MOST_ERROR_AFTER:
            yield Concern("noisy", f"Estimates are still {route.error_after:.1%} off after correction.")
    reports = route.samples + route.set_aside
    if route.set_aside >= max(_SET_ASIDE_REPORTS, _SET_ASIDE_SHARE * reports):
        yield Concern("set_aside", f"{route.set_aside:,} of {reports:,} reports were set aside.")
    if route.error_before is not None and route.error_before > _MOST_ERROR_BEFORE:
        yield Concern("miscounted", f"Uncorrected counts are {route.error_before:.1%} off: {_cause(route)}.")


def by_attention(route: CalibrationSummary) -> tuple[int, int, str, str]:
    """A sort key: the gravest concern, then the busiest route."""
    rank = _GRAVEST_FIRST.index(route.attention[0].kind) if route.attention else len(_GRAVEST_FIRST)
    return rank, -route.samples, route.model, route.gateway


def _cause(route: CalibrationSummary) -> str:
    causes = []
    if abs(route.offset) >= _NOTABLE_OFFSET:
        causes.append(f"counts {abs(route.offset):,} {'more' if route.offset > 0 else 'fewer'} tokens in every request")
    if abs(route.factor - 1) >= _NOTABLE_SLOPE:
        causes.append(f"finds {abs(route.factor - 1):.0%} {'more' if route.factor > 1 else 'fewer'} tokens in text")
    if not causes:
        return "the gap lies in markup, tools, media or input that the requests do not show"
    return "the gateway " + " and ".join(causes)
