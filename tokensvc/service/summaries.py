"""A route's row in the list of calibrations."""

from msgspec.structs import replace

from tokensvc.schemas.replies import CalibrationSummary, LearnedLimitInfo
from tokensvc.service.attention import concerns_of
from tokensvc.service.route import Route


def summarize(route: Route) -> CalibrationSummary | None:
    """None for a route that has had no feedback."""
    state, scorecard = route.state, route.state.scorecard
    if scorecard.updated_at is None:
        return None
    learned_limit = None
    if learned := state.limits.learned_at(scorecard.updated_at):
        limit = learned.limit
        learned_limit = LearnedLimitInfo(limit.max_input(), limit.window is not None, limit.source, learned.expires_at)
    error_before, error_after, bound_held = scorecard.means()
    return CalibrationSummary(
        model=route.key.model,
        gateway=route.key.gateway,
        tokenizer=route.profile.tokenizer,
        samples=scorecard.samples,
        factor=state.factor(route.profile),
        offset=round(state.calibration.offset),
        error_before=error_before,
        error_after=error_after,
        bound_held=bound_held,
        learned_limit=learned_limit,
        refusals=scorecard.refusals,
        set_aside=scorecard.set_aside,
        drift=scorecard.drift,
        updated_at=scorecard.updated_at,
        scored=len(scorecard.recent),
    )


def as_of(summary: CalibrationSummary, now: int) -> CalibrationSummary:
    """Add what depends on the time, and so cannot be stored."""
    if summary.learned_limit and now >= summary.learned_limit.expires_at:
        summary = replace(summary, learned_limit=None)
    return replace(summary, attention=list(concerns_of(summary, now)))
