"""A route's row in the list of calibrations, and why it needs someone's attention."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import median
from typing import get_args

import msgspec
from msgspec.structs import replace

from tokensvc.calibration.route_state import RouteState
from tokensvc.calibration.scorecard import Score
from tokensvc.calibration.snapshot import LEARNER_VERSION
from tokensvc.catalog import Profile
from tokensvc.schemas.replies import CalibrationSummary, Concern, ConcernKind, LearnedLimitInfo
from tokensvc.service.miscounts import MIN_WITNESSES, NOTABLE_TOKENS, cause_of_miscount
from tokensvc.storage.route_list import FIGURES, LIST_COLUMNS
from tokensvc.storage.routes import RouteKey

DRIFT_IS_NEWS_FOR = 7 * 24 * 3_600_000
# A route's first reports are predicted before it has learned anything, so they say little about how well it learns.
_SETTLED_SAMPLES = 20
_MIN_BOUND_HELD = 0.9
_MAX_ERROR_AFTER = 0.05
_MAX_ERROR_BEFORE = 0.1
_NOTABLY_WORSE = 0.01
_SET_ASIDE_SHARE = 0.25
_MAX_CLIENT_GAP = 0.05
_GRAVEST_FIRST = get_args(ConcernKind)

decode_summary = msgspec.json.Decoder(CalibrationSummary).decode


def summarize(key: RouteKey, profile: Profile, state: RouteState) -> CalibrationSummary | None:
    """None for a route that has had no feedback."""
    scorecard = state.scorecard
    if scorecard.updated_at is None:
        return None
    learned_limit = None
    if binding := state.limits.binding(None, scorecard.updated_at):
        learned = min(binding, key=lambda each: each.limit.max_input())
        limit = learned.limit
        learned_limit = LearnedLimitInfo(limit.max_input(), limit.window is not None, limit.source, learned.expires_at)
    error_before, error_after, bound_held = scorecard.means()
    summary = CalibrationSummary(
        model=key.model,
        gateway=key.gateway,
        tokenizer=profile.tokenizer,
        samples=scorecard.samples,
        factor=state.factor(profile),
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
        close_before=_close_share([score.error_before for score in scorecard.recent]),
        close_after=_close_share([score.error_after for score in scorecard.recent]),
    )
    return replace(summary, attention=list(_lasting_concerns(summary, scorecard.recent)))


def _close_share(errors: list[float]) -> float | None:
    """Unlike a mean, it is not carried by a few calls that are far off."""
    return round(len([error for error in errors if error <= _MAX_ERROR_AFTER]) / len(errors), 5) if errors else None


def as_of(summary: CalibrationSummary, now: int) -> CalibrationSummary:
    """Add what depends on the time, and so cannot be stored."""
    if summary.learned_limit and now >= summary.learned_limit.expires_at:
        summary = replace(summary, learned_limit=None)
    return replace(summary, attention=[*_passing_concerns(summary, now), *summary.attention])


def row_of(summary: CalibrationSummary | None) -> dict[str, object]:
    """The columns by which the database sorts and filters the list."""
    if summary is None:
        return dict.fromkeys(LIST_COLUMNS)
    limit, kinds = summary.learned_limit, [concern.kind for concern in summary.attention]
    names = (summary.model, summary.gateway, summary.tokenizer, *(kind.replace("_", " ") for kind in kinds))
    return {
        **{name: getattr(summary, name) for name in FIGURES},
        "summary": msgspec.json.encode(summary).decode(),
        "learner_version": LEARNER_VERSION,
        "search_text": " ".join(names).lower(),
        "concern_rank": _GRAVEST_FIRST.index(kinds[0]) if kinds else None,
        "drift_at": summary.drift and summary.drift.at,
        "limit_tokens": limit and limit.tokens,
        "limit_source": limit and limit.source,
        "limit_expires_at": limit and limit.expires_at,
    }


def _passing_concerns(route: CalibrationSummary, now: int) -> Iterator[Concern]:
    """The concerns that end by themselves. They are graver than the others."""
    if (drift := route.drift) and now - drift.at < DRIFT_IS_NEWS_FOR:
        yield Concern("drift", f"The gateway changed, or its requests did: {drift.what}.")
    if (limit := route.learned_limit) and limit.source != "listed":
        how = "guessed at" if limit.source == "guessed" else "stated as"
        yield Concern("refused", f"The gateway refused a request as too long. Its limit was {how} {limit.tokens:,}.")


def _lasting_concerns(route: CalibrationSummary, scores: Sequence[Score]) -> Iterator[Concern]:
    """The gravest comes first."""
    before, after, held = route.error_before or 0.0, route.error_after or 0.0, route.bound_held
    over = f"over {len(scores)} samples"
    is_settled = len(scores) >= _SETTLED_SAMPLES
    if is_settled and held is not None and held < _MIN_BOUND_HELD:
        yield Concern("undercounted", f"The bound held for only {held:.0%} of the last {len(scores)} samples.")
    # Each mean is checked first, because this runs for every report.
    made_worse = (_matters(score.error_after - score.error_before, _NOTABLY_WORSE, score) for score in scores)
    still_off = (_matters(score.error_after, _MAX_ERROR_AFTER, score) for score in scores)
    if after > before + _NOTABLY_WORSE and sum(made_worse) >= MIN_WITNESSES:
        yield Concern("noisy", f"Correction makes it worse: {before:.1%} off before and {after:.1%} after, {over}.")
    elif is_settled and after > _MAX_ERROR_AFTER and sum(still_off) >= MIN_WITNESSES:
        yield Concern("noisy", f"Estimates are still {after:.1%} off after correction, {over}.")
    yield from _disagreements(scores)
    reports = route.samples + route.set_aside
    if route.set_aside >= max(MIN_WITNESSES, _SET_ASIDE_SHARE * reports):
        yield Concern("set_aside", f"{route.set_aside:,} of {reports:,} reports were set aside.")
    if before <= _MAX_ERROR_BEFORE:
        return
    off = [score for score in scores if _matters(score.error_before, _MAX_ERROR_BEFORE, score)]
    if len(off) >= MIN_WITNESSES:
        yield Concern(
            "miscounted", f"Uncorrected counts are {before:.1%} off {over}: {cause_of_miscount(route, scores, off)}."
        )


def _matters(error: float, max_error: float, score: Score) -> bool:
    """A few tokens are a large share of a tiny prompt, and of no window."""
    return error > max_error and error * score.reported >= NOTABLE_TOKENS


def _disagreements(scores: Sequence[Score]) -> Iterator[Concern]:
    if len({score.client for score in scores}) < 2:
        return
    by_client: dict[str, list[float]] = defaultdict(list)
    for score in scores:
        by_client[score.client].append(score.above_route)
    gaps = {client: median(own) for client, own in by_client.items() if len(own) >= MIN_WITNESSES}
    apart = {client: gap for client, gap in gaps.items() if abs(gap) > _MAX_CLIENT_GAP}
    rest = (gap for client, own in by_client.items() if client not in apart for gap in own)
    if sum(abs(gap) <= _MAX_CLIENT_GAP for gap in rest) < MIN_WITNESSES:
        return
    for client, gap in apart.items():
        who = f'The client "{client}" disagrees' if client else "Reports with no client disagree"
        sizes = f"{abs(gap):.0%} {'above' if gap > 0 else 'below'} what the others' reports imply"
        yield Concern("noisy", f"{who} with the rest: sizes are {sizes}, over {len(by_client[client])} samples.")
