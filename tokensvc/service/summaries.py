"""A route's row in the list of calibrations."""

import msgspec
from msgspec.structs import asdict, replace

from tokensvc.calibration.snapshot import LEARNER_VERSION
from tokensvc.schemas.replies import CalibrationSummary, LearnedLimitInfo
from tokensvc.service.attention import concerns_of, news_of
from tokensvc.service.route import Route


def summarize(route: Route) -> CalibrationSummary | None:
    """None for a route that has had no feedback."""
    state, scorecard = route.state, route.state.scorecard
    if scorecard.updated_at is None:
        return None
    learned_limit = None
    if binding := state.limits.binding(None, scorecard.updated_at):
        learned = min(binding, key=lambda each: each.limit.max_input())
        limit = learned.limit
        learned_limit = LearnedLimitInfo(limit.max_input(), limit.window is not None, limit.source, learned.expires_at)
    error_before, error_after, bound_held = scorecard.means()
    summary = CalibrationSummary(
        model=route.key.model,
        gateway=route.key.gateway,
        tokenizer=route.profile.tokenizer,
        samples=scorecard.samples,
        factor=state.factor(route.profile),
        offset=round(state.learner.offset()),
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
    return replace(summary, attention=list(concerns_of(summary, scorecard.recent)))


def encode_summary(route: Route) -> str | None:
    summary = summarize(route)
    return msgspec.json.encode(asdict(summary) | {"learner_version": LEARNER_VERSION}).decode() if summary else None


def decode_summary(stored: str) -> tuple[CalibrationSummary, bool]:
    """With whether this release's learner made it."""
    fields = msgspec.json.decode(stored)
    return msgspec.convert(fields, CalibrationSummary), fields.get("learner_version") == LEARNER_VERSION


def as_of(summary: CalibrationSummary, now: int) -> CalibrationSummary:
    """Add what depends on the time, and so cannot be stored."""
    if summary.learned_limit and now >= summary.learned_limit.expires_at:
        summary = replace(summary, learned_limit=None)
    return replace(summary, attention=[*news_of(summary, now), *summary.attention])
