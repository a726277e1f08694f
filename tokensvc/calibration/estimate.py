"""The answer for one request: the calibration's prediction, held against the limit and against refusals."""

from msgspec import Struct

from tokensvc.calibration.constants import MAX_ERROR_SHARE, USUAL_TEXT_ERROR
from tokensvc.calibration.route_state import RouteState
from tokensvc.calibration.sample import Sample
from tokensvc.catalog import Profile
from tokensvc.schemas.replies import Basis


class Estimate(Struct, frozen=True, gc=False):
    raw: int
    estimate: int
    tokens: int
    basis: Basis
    max_input_tokens: int | None
    left_out: int = 0  # tokens that reports say the gateway adds, but that would leave no room under the limit


def estimate_request(
    state: RouteState, profile: Profile, sample: Sample, exact: bool, editor_limit: int | None, client: str, now: int
) -> Estimate:
    limit = state.limit(profile, client, now, editor_limit)
    prediction = state.predict(sample, profile, client, limit)
    raw, estimate, margin = round(prediction.raw), round(prediction.estimate), round(prediction.margin)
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
    return Estimate(raw, estimate, estimate + margin, basis, room, round(prediction.left_out))


def fragment_budget(state: RouteState, profile: Profile, max_input_tokens: int, client: str, now: int) -> int:
    """What an editor's fragments may add up to: the limit less the overhead, and the margin of a prompt that large."""
    room = max(0.0, max_input_tokens - max(0.0, state.learner.offset(client, max_input_tokens)))
    full = state.predict_plain(profile, room, client, max_input_tokens)
    # An editor loses more by a wide margin than by a rare refusal, and must not cut a prompt that was just accepted.
    unproven = 1.0 - state.limits.largest_success(now) / max(max_input_tokens, 1)
    margin = min(full.margin / max(full.estimate, 1.0), MAX_ERROR_SHARE, max(unproven / 2, USUAL_TEXT_ERROR))
    return max(0, int(room * (1 - margin)))
