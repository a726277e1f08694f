"""The answer for one request: the calibration's prediction, held against the limit and against refusals."""

from msgspec import Struct
from msgspec.structs import replace

from tokensvc.calibration.anchors import Anchors
from tokensvc.calibration.fragments import weigh
from tokensvc.calibration.model import Prediction
from tokensvc.calibration.route import RouteState
from tokensvc.calibration.sample import Extent, Sample, Stretch
from tokensvc.catalog import Profile
from tokensvc.counting.measure import MEASURE_VERSION
from tokensvc.schemas.replies import Basis

_NARROW_BUDGET_MARGIN, _MOST_BUDGET_MARGIN = 0.02, 0.2


class Estimate(Struct, frozen=True, gc=False):
    raw: int
    estimate: int
    tokens: int
    basis: Basis
    max_input_tokens: int | None


def estimate_request(
    state: RouteState, profile: Profile, sample: Sample, exact: bool, editor_limit: int | None, now: int
) -> Estimate:
    prediction = state.predict(sample, profile)
    raw, estimate, margin = round(prediction.raw), round(prediction.estimate), round(prediction.margin)
    limit = state.limit(profile, now, editor_limit)
    room = limit.max_input(sample.reserved_output) if limit else None

    basis: Basis = "learned" if state.calibration.reports else "exact" if exact else "prior"
    if prediction.anchored:
        basis = "anchored"
    if refusal := state.limits.refusal_of(sample, prediction.raw, estimate, now):
        basis = "overflow"
        if refusal.least_size:
            estimate = max(estimate, refusal.least_size + max(0, round(prediction.raw - refusal.raw)))
        # Whatever the limit is said to be, this request is known to be over it.
        if room is None or estimate + margin <= room:
            room = max(0, min(estimate, round(refusal.estimate)) - 1)
    return Estimate(raw, estimate, estimate + margin, basis, room)


def predict_plain(state: RouteState, profile: Profile, raw: float) -> Prediction:
    """For one new message of this prior size, made of the kind of text that the route has lately seen."""
    mix = state.text_mix if state.text_mix.get("text") else {"text": 1.0}
    scale = raw / (weigh(mix, profile.prior(None).weights) or 1.0)
    counts = {name: count * scale for name, count in mix.items()} | {"requests": 1.0, "messages": 1.0}
    only_message = Stretch(0, Extent.of(counts, 1))
    sample = Sample(profile.tokenizer, MEASURE_VERSION, counts, "vscode", prefixes=(only_message,))
    return replace(state.calibration, anchors=Anchors()).predict(sample, profile.prior(sample.format))


def fragment_budget(state: RouteState, profile: Profile, max_input_tokens: int, now: int) -> int:
    """What an editor's fragments may add up to: the limit less the overhead, and the margin of a prompt that large."""
    room = max(0.0, max_input_tokens - max(0.0, state.calibration.offset))
    full = predict_plain(state, profile, room)
    margin = min(full.margin / max(full.estimate, 1.0), _MOST_BUDGET_MARGIN)
    # A wide margin must not make the editor cut a prompt that has just been accepted.
    unproven = 1.0 - state.limits.largest_success(now) / max(max_input_tokens, 1)
    margin = min(margin, max(unproven / 2, _NARROW_BUDGET_MARGIN))
    return max(0, int(room - margin * max_input_tokens))
