"""The answer for one request: the calibration's prediction, held against the limit and against refusals."""

from msgspec import Struct

from tokensvc.calibration.route_state import RouteState
from tokensvc.calibration.sample import Sample
from tokensvc.catalog import Profile
from tokensvc.schemas.replies import Basis

_NARROW_BUDGET_MARGIN, _MOST_BUDGET_MARGIN = 0.02, 0.2


class Estimate(Struct, frozen=True, gc=False):
    raw: int
    estimate: int
    tokens: int
    basis: Basis
    max_input_tokens: int | None


def estimate_request(
    state: RouteState, profile: Profile, sample: Sample, exact: bool, editor_limit: int | None, client: str, now: int
) -> Estimate:
    prediction = state.predict(sample, profile, client)
    raw, estimate, margin = round(prediction.raw), round(prediction.estimate), round(prediction.margin)
    limit = state.limit(profile, client, now, editor_limit)
    room = limit.max_input(sample.reserved_output) if limit else None

    basis: Basis = "learned" if state.learner.reports else "exact" if exact else "prior"
    if prediction.anchored:
        basis = "anchored"
    if refusal := state.limits.refusal_of(sample, prediction.raw, estimate, client, now):
        basis = "overflow"
        if refusal.least_size:
            estimate = max(estimate, refusal.least_size + max(0, round(prediction.raw - refusal.raw)))
        # Whatever the limit is said to be, this request is known to be over it.
        if room is None or estimate + margin <= room:
            room = max(0, min(estimate, round(refusal.estimate)) - 1)
    return Estimate(raw, estimate, estimate + margin, basis, room)


def fragment_budget(state: RouteState, profile: Profile, max_input_tokens: int, client: str, now: int) -> int:
    """What an editor's fragments may add up to: the limit less the overhead, and the margin of a prompt that large."""
    room = max(0.0, max_input_tokens - max(0.0, state.learner.offset(client)))
    full = state.predict_plain(profile, room, client)
    margin = min(full.margin / max(full.estimate, 1.0), _MOST_BUDGET_MARGIN)
    # A wide margin must not make the editor cut a prompt that has just been accepted.
    unproven = 1.0 - state.limits.largest_success(now) / max(max_input_tokens, 1)
    margin = min(margin, max(unproven / 2, _NARROW_BUDGET_MARGIN))
    return max(0, int(room - margin * max_input_tokens))
