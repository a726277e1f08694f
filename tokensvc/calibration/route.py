"""Everything known about one gateway and model: a pure function of its observations, in order."""

from math import ceil, inf

from msgspec import Struct
from msgspec.structs import replace

from tokensvc.calibration.fragments import MOST_INFLATION, Fragments, content_of, weigh
from tokensvc.calibration.learner import Change, Learner
from tokensvc.calibration.limits import Limit, Limits
from tokensvc.calibration.model import Calibration, Prediction
from tokensvc.calibration.observations import Observation, Outcome, Overflow, Override, Report, Reset
from tokensvc.calibration.sample import Sample
from tokensvc.calibration.scorecard import Score, Scorecard
from tokensvc.calibration.terms import TEXT, corrected_weights
from tokensvc.catalog import Profile
from tokensvc.counting.measure import Counts
from tokensvc.schemas.replies import Drift

# Raise this when learning changes, so that routes are refitted from their observations.
LEARNER_VERSION = 1

# No tokenizer is this much thriftier than its stand-in, and no gateway hides this much.
_LEAST_SHARE, _LEAST_SHARE_IF_TRUNCATING = 0.55, 0.8
_LEAST_TEXT_IN_RAW = 0.8
_MOST_FACTOR, _MOST_HIDDEN_TOKENS = 4.0, 100_000
_MOST_TOOL_PROMPT, _TOOL_READING_SHARE = 5000, 0.3
_PLAIN_TEXT: Counts = {"text": 1000.0}
_TEXT_MIX_FADE = 0.9

_TRUNCATED = "the reported size is far below the request's own text, so the gateway seems to have cut it short"
_TOO_LARGE = "the reported size is too far above the request to be its size; it may be a sum over several calls"
_OUTLIER = "the reported size is far from what this route has been reporting; it counts if later reports agree"
_TOOL_READ_MORE = "the reported size seems to include what one of the provider's own tools read during the call"
_OTHER_TOKENIZER = "the request was measured with a tokenizer or family that the route no longer uses"


class RouteState(Struct, frozen=True):
    learner: Learner
    override: Override = Override()
    limits: Limits = Limits()
    fragments: Fragments = Fragments()
    scorecard: Scorecard = Scorecard()
    text_mix: dict[str, float] = {}  # the text that was lately reported, as a fading sum

    @classmethod
    def unlearned(cls, profile: Profile) -> "RouteState":
        return cls(Learner(Calibration.unlearned(profile.prior("openai-chat"))))

    @property
    def calibration(self) -> Calibration:
        return self.learner.calibration

    def limit(self, profile: Profile, now: int, editor_limit: int | None = None) -> Limit | None:
        return self.limits.in_force(self.override, profile, editor_limit, now)

    def knows_prefix(self, digest: int) -> bool:
        return digest in self.calibration.anchors.index or digest in self.limits.refused_prefixes

    def predict(self, sample: Sample, profile: Profile) -> Prediction:
        return self.calibration.predict(sample, profile.prior(sample.format))

    def factor(self, profile: Profile) -> float:
        """The text slope, on the kind of text that this route sees."""
        prior, text = profile.prior(None), self.text_mix or _PLAIN_TEXT
        corrected = corrected_weights(prior, self.calibration.regression.correction)
        return round(weigh(text, corrected) / (weigh(text, prior.weights) or 1.0), 4)

    def after(self, observation: Observation, profile: Profile) -> tuple["RouteState", Outcome]:
        match observation:
            case Report():
                state, outcome = self._after_report(observation, profile)
            case Overflow():
                state, outcome = self._after_overflow(observation, profile)
            case Override():
                limits = Limits() if observation.sets_limit else self.limits
                return replace(self, override=observation, limits=limits), Outcome()
            case Reset():
                fragments = self.fragments.forgotten(observation.at)
                return replace(self.unlearned(profile), override=self.override, fragments=fragments), Outcome()
        return replace(state, scorecard=replace(state.scorecard, updated_at=observation.at)), outcome

    def restarted(self, profile: Profile, at: int) -> "RouteState":
        """For a new profile. Slopes belong to the old one, and limits are in the gateway's own tokens."""
        return replace(
            self.unlearned(profile),
            override=self.override,
            limits=self.limits,
            fragments=self.fragments.forgotten(at, tokenizer_changed=True),
            scorecard=replace(self.scorecard, recent=()),
        )

    def _after_report(self, report: Report, profile: Profile) -> tuple["RouteState", Outcome]:
        state, size = self, report.prompt_tokens
        sent_at = report.at if report.sent_at is None else report.sent_at
        inflation = self.fragments.inflation(report.client, report.at)
        if inflation and sent_at >= inflation.at:
            state = replace(state, fragments=state.fragments.with_inflation(report.client, 1.0, report.at))

        least_share = _LEAST_SHARE_IF_TRUNCATING if report.may_be_truncated else _LEAST_SHARE
        state, outcome = state._learn_size(report.sample, size, report.unusable, least_share, report.at, profile)
        if outcome.reason != _TRUNCATED:
            # The request did succeed, even if its reported size cannot be believed.
            is_believed = outcome.accepted or (outcome.reason == _TOO_LARGE and not self.calibration.reports)
            least_size = size if size and is_believed else min(size or inf, outcome.predicted or 0)
            raw, reserved_output = outcome.raw or 0, report.sample.reserved_output
            limits = state.limits.after_success(int(least_size), raw, reserved_output, report.at, sent_at)
            state = replace(state, limits=limits)
        return state, outcome

    def _after_overflow(self, overflow: Overflow, profile: Profile) -> tuple["RouteState", Outcome]:
        state, sample, at = self, overflow.sample, overflow.at
        outcome, raw, estimate = Outcome(reported=overflow.input_tokens), 0.0, 0.0
        if sample:
            if overflow.input_tokens and not overflow.input_is_lower_bound:
                state, outcome = self._learn_size(sample, overflow.input_tokens, None, _LEAST_SHARE, at, profile)
            prediction = state.predict(sample, profile)
            raw, estimate = prediction.raw, round(prediction.estimate)
        known = self.limit(profile, at, overflow.editor_limit)
        state = replace(state, limits=state.limits.after_overflow(overflow, known, raw, estimate))
        inflation = state._inflation_for(overflow, profile)
        state = replace(
            state,
            fragments=state.fragments.with_inflation(overflow.client, inflation, at),
            scorecard=replace(state.scorecard, refusals=state.scorecard.refusals + 1),
        )
        return state, replace(outcome, accepted=True, inflation=inflation, raw=round(raw) if sample else None)

    def _inflation_for(self, overflow: Overflow, profile: Profile) -> float:
        """Just enough that the refused messages add up to more than the editor's budget."""
        sample, counts = overflow.sample, overflow.fragment_counts
        limit = self.limit(profile, overflow.at)
        budget = overflow.editor_limit or (limit.max_input(sample.reserved_output) if limit and sample else None)
        if counts is not None:
            size = self.fragments.size(counts, weigh(counts, profile.prior(None).weights))
        else:
            size = (sample.raw or 0) * self.factor(profile) if sample else 0.0
        if budget is None or size <= 0:
            return overflow.default_inflation
        if size - overflow.fragments > budget:
            return 1.0
        # Rounding can cost each fragment a token.
        needed = (budget + 1 + overflow.fragments) / size
        return min(max(ceil(needed * 10_000) / 10_000, 1.0), MOST_INFLATION)

    def _learn_size(
        self, sample: Sample, size: int | None, unusable: str | None, least_share: float, at: int, profile: Profile
    ) -> tuple["RouteState", Outcome]:
        prediction = self.predict(sample, profile)
        raw, predicted = round(prediction.raw), round(prediction.estimate)
        bound = predicted + round(prediction.margin)
        outcome = Outcome(reported=size, raw=raw, predicted=predicted, bound=bound)
        if size is None or unusable:
            return self._set_aside(outcome, unusable)
        if not sample.was_measured_with(profile):
            return self._set_aside(outcome, _OTHER_TOKENIZER)
        # Tools and media can cost next to nothing on some gateways. Text cannot.
        text = prediction.terms[TEXT] if sample.raw is None else _LEAST_TEXT_IN_RAW * raw
        if size < least_share * text - 10:
            return self._set_aside(outcome, _TRUNCATED)
        if size > _MOST_FACTOR * max(raw, bound) + _MOST_HIDDEN_TOKENS:
            return self._set_aside(outcome, _TOO_LARGE)
        # What a provider's tool reads differs from call to call, so it must not even become an anchor.
        if (
            sample.tools.extent.doubt > _MOST_TOOL_PROMPT
            and size - predicted > _MOST_TOOL_PROMPT + _TOOL_READING_SHARE * predicted
        ):
            return self._set_aside(outcome, _TOOL_READ_MORE)

        lesson = self.learner.learn(sample, prediction, size, profile)
        state = replace(self, learner=lesson.learner)
        if lesson.is_outlier:
            return state._set_aside(outcome, _OUTLIER)
        state = state._with_text_of(sample, profile)
        scorecard = replace(self.scorecard, samples=self.scorecard.samples + 1)
        if not sample.is_doubtful(raw):
            scorecard = scorecard.with_score(Score.of(size, raw, predicted, bound))
        if lesson.change:
            scorecard = replace(scorecard, drift=self._drift_to(state, lesson.change, at, profile))
        return replace(state, scorecard=scorecard), replace(outcome, drift=lesson.change is not None)

    def _set_aside(self, outcome: Outcome, reason: str | None) -> tuple["RouteState", Outcome]:
        scorecard = replace(self.scorecard, set_aside=self.scorecard.set_aside + 1)
        return replace(self, scorecard=scorecard), replace(outcome, accepted=False, reason=reason)

    def _with_text_of(self, sample: Sample, profile: Profile) -> "RouteState":
        text = content_of(sample.counts, "text")
        mix = {
            name: _TEXT_MIX_FADE * self.text_mix.get(name, 0.0) + text.get(name, 0.0) for name in text | self.text_mix
        }
        prior = profile.prior(None)
        weights = corrected_weights(prior, self.calibration.regression.correction)
        probes = [_PLAIN_TEXT, mix, content_of(sample.counts, "media")]
        return replace(self, text_mix=mix, fragments=self.fragments.with_weights(weights, prior.weights, probes))

    def _drift_to(self, after: "RouteState", change: Change, at: int, profile: Profile) -> Drift:
        factors = self.factor(profile), after.factor(profile)
        offsets = round(self.calibration.offset), round(after.calibration.offset)
        what = (
            f"reports came in {change.reported / change.expected - 1:+.1%} from the estimate: "
            f"factor {factors[0]:.2f} to {factors[1]:.2f}, offset {offsets[0]:,} to {offsets[1]:,}"
        )
        return Drift(at, what, *factors, *offsets)
