"""Everything known about one gateway and model: a pure function of its observations, in order."""

from math import ceil

from msgspec import Struct
from msgspec.structs import replace

from tokensvc.calibration.constants import BOUND_STDDEVS, FEW_REPORTS, MAX_INFLATION, MAX_LATENESS
from tokensvc.calibration.drift import Change, SuspectedDrift
from tokensvc.calibration.fragments import Fragments, content_of, weigh
from tokensvc.calibration.judgement import Prediction, Verdict, Window, judge
from tokensvc.calibration.learner import Learner
from tokensvc.calibration.limits import Limit, Limits, Success
from tokensvc.calibration.observations import BodyCap, Listing, Observation, Outcome, Overflow, Override, Report, Reset
from tokensvc.calibration.point import SLOPED_COUNTS, Point
from tokensvc.calibration.sample import Sample, Span
from tokensvc.calibration.scorecard import TELLING_FEATURES, Score, Scorecard
from tokensvc.catalog import Prior, Profile
from tokensvc.counting.measure import Counts
from tokensvc.schemas.replies import Drift

_PLAIN_TEXT: Counts = {"text": 1000.0}


class RouteState(Struct, frozen=True):
    learner: Learner = Learner()
    override: Override = Override()
    limits: Limits = Limits()
    fragments: Fragments = Fragments()
    scorecard: Scorecard = Scorecard()
    text_mix: dict[str, float] = {}  # the text that was lately reported, as a fading sum

    def limit(self, profile: Profile, client: str, now: int, editor_limit: int | None = None) -> Limit | None:
        return self.limits.in_force(self.override, profile, editor_limit, client, now)

    def knows_prefix(self, digest: int) -> bool:
        return self.learner.anchors.get(digest) is not None or digest in self.limits.refused_prefixes

    def predict(self, sample: Sample, profile: Profile, client: str, limit: Limit | None = None) -> Prediction:
        prior, max_input = profile.prior(sample.format), limit.max_input() if limit else None
        return self.learner.predict(Point.of(sample, prior), prior, client, max_input, sample.reasoned_reply)

    def predict_plain(
        self, profile: Profile, raw: float, client: str | None = None, max_input: int | None = None
    ) -> Prediction:
        """For one new message of this size, like the requests and the text that the route has lately seen."""
        mix, prior = self.text_mix if self.text_mix.get("text") else _PLAIN_TEXT, profile.prior(None)
        scale = raw / (weigh(mix, prior.weights) or 1.0)
        counts = {name: count * scale for name, count in mix.items()}
        sample = Sample("", 0, counts, prefixes=(Span.of(0, counts),))
        return self.learner.predict(Point.of(sample, prior), prior, client, max_input)

    def weights(self, prior: Prior) -> dict[str, float]:
        """Tokens for each unit of each count once the slopes are applied."""
        overall, *slopes = self.learner.slopes.values
        weights = {name: weight * (1 + overall) for name, weight in prior.weights.items()} | {"media": 1.0}
        for name, slope in zip(SLOPED_COUNTS, slopes, strict=True):
            weights[name] = weights.get(name, 0.0) + slope
        return weights

    def factor(self, profile: Profile) -> float:
        """The text slope, on the kind of text that this route sees."""
        prior, text = profile.prior(None), self.text_mix or _PLAIN_TEXT
        return round(weigh(text, self.weights(prior)) / (weigh(text, prior.weights) or 1.0), 4)

    def after(self, observation: Observation, profile: Profile) -> tuple["RouteState", Outcome]:
        match observation:
            case Report():
                state, outcome = self._after_report(observation, profile)
            case Overflow():
                state, outcome = self._after_overflow(observation, profile)
            case BodyCap():
                return replace(self, limits=self.limits.after_body_cap(observation)), Outcome()
            case Listing():
                return replace(self, limits=self.limits.after_listing(observation)), Outcome()
            case Override():
                limits = Limits() if observation.sets_limit else self.limits
                return replace(self, override=observation, limits=limits), Outcome()
            case Reset():
                fragments = self.fragments.forgotten(observation.at)
                return RouteState(override=self.override, fragments=fragments), Outcome()
        updated_at = max(state.scorecard.updated_at or 0, observation.at)  # a log can bring older calls
        return replace(state, scorecard=replace(state.scorecard, updated_at=updated_at)), outcome

    def restarted(self, at: int) -> "RouteState":
        """For a new profile. Slopes belong to the old one, and limits are in the gateway's own tokens."""
        fragments = self.fragments.forgotten(at, tokenizer_changed=True)
        return RouteState(Learner(), self.override, self.limits, fragments, replace(self.scorecard, recent=()))

    def _after_report(self, report: Report, profile: Profile) -> tuple["RouteState", Outcome]:
        if report.only_counted:
            return self._learn_size(report, profile)[:2]
        state, at, client = self, report.at, report.client
        sent_at = at if report.sent_at is None else report.sent_at
        inflation = self.fragments.inflation(client, at)
        if inflation and sent_at >= inflation.at:
            state = replace(state, fragments=state.fragments.with_inflation(client, 1.0, at))
        state, outcome, proven_size = state._learn_size(report, profile)
        if proven_size:
            success, reserved_output = Success(at, proven_size, client), report.sample.reserved_output
            state = replace(
                state, limits=state.limits.after_success(success, outcome.raw or 0, reserved_output, sent_at)
            )
        return state, outcome

    def _after_overflow(self, overflow: Overflow, profile: Profile) -> tuple["RouteState", Outcome]:
        state, sample, at, client = self, overflow.sample, overflow.at, overflow.client
        outcome, raw, estimate = Outcome(reported=overflow.input_tokens), 0.0, 0.0
        if sample:
            if overflow.input_tokens and not overflow.input_is_lower_bound:
                state, outcome, _ = self._learn_size(Report(at, sample, client, None, overflow.input_tokens), profile)
            prediction = state.predict(sample, profile, client)
            raw, estimate = prediction.raw, round(prediction.estimate)
        known = self._known_limit(profile, client, at, overflow.editor_limit)
        state = replace(state, limits=state.limits.after_overflow(overflow, known, raw, estimate))
        inflation = state._inflation_for(overflow, profile)
        state = replace(
            state,
            fragments=state.fragments.with_inflation(client, inflation, at),
            scorecard=replace(state.scorecard, refusals=state.scorecard.refusals + 1),
        )
        return state, replace(outcome, accepted=True, inflation=inflation, raw=round(raw) if sample else None)

    def _inflation_for(self, overflow: Overflow, profile: Profile) -> float:
        """Just enough that the refused messages add up to more than the editor's budget."""
        sample, counts = overflow.sample, overflow.fragment_counts
        limit = self.limit(profile, overflow.client, overflow.at)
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
        return min(max(ceil(needed * 10_000) / 10_000, 1.0), MAX_INFLATION)

    def _learn_size(self, report: Report, profile: Profile) -> tuple["RouteState", Outcome, int | None]:
        """Predict, judge, learn. The last result is the size that the report proves the gateway to take."""
        if report.at < self.scorecard.scored_at - MAX_LATENESS:
            # An older log must not undo what newer calls have taught. Like a partial one, it teaches no offset.
            report = replace(report, sample=replace(report.sample, is_partial=True))
        sample, size, client = report.sample, report.prompt_tokens, report.client
        prior, limit = profile.prior(sample.format), self.limit(profile, client, report.at)
        prediction = self.predict(sample, profile, client, limit)
        raw, predicted = round(prediction.raw), round(prediction.estimate)
        outcome = Outcome(False, report.unusable, size, raw, predicted, predicted + round(prediction.margin))
        if not size or report.unusable or not sample.was_measured_with(profile):
            reason = report.unusable or (Verdict.OTHER_PROFILE if size else Verdict.UNUSABLE).value
            return (
                replace(self, scorecard=self.scorecard.with_report(False, None)),
                replace(outcome, reason=reason),
                None,
            )

        known = self._known_limit(profile, client, report.at)
        truncates = report.may_be_truncated or self.limits.truncates or profile.truncates
        window = Window(known.max_input() if known else None, truncates)
        judgement = judge(report, self.learner.reports + 1, prediction, self.learner.slopes, window)
        learner, change = self.learner.learn(judgement, prediction, prior)
        verdict = Verdict.ACCEPTED if change else judgement.verdict
        is_accepted = verdict is Verdict.ACCEPTED
        state = replace(self, learner=learner)._with_text_of(sample, is_accepted, profile)
        state, drift = self._flagging(state, change, report.at, profile)

        # A conversation or a client can agree with its own wrong reports, so a proof needs the route's word too.
        of_route = self.learner.predict(prediction.request, prior, None, None)
        proven_size = min(size, round(of_route.estimate + BOUND_STDDEVS * of_route.stddev)) if is_accepted else None
        scorecard = self.scorecard.with_report(is_accepted, drift)
        if verdict.is_a_size and not sample.is_partial:
            score = replace(
                Score.of(size, raw, predicted, outcome.bound or 0),
                has_media="media" in sample.counts,
                holds=tuple(filter(sample.counts.get, TELLING_FEATURES)),
                client=client,
                above_route=size / max(of_route.estimate, 1.0) - 1,
            )
            scorecard = scorecard.with_score(score, report.at)
        outcome = replace(outcome, accepted=is_accepted, reason=verdict.value or None, drift=drift is not None)
        return replace(state, scorecard=scorecard), outcome, proven_size

    def _known_limit(self, profile: Profile, client: str, now: int, editor_limit: int | None = None) -> Limit | None:
        """Our own guess is no evidence of a request's size."""
        return self.limits.without_guesses().in_force(self.override, profile, editor_limit, client, now)

    def _with_text_of(self, sample: Sample, is_accepted: bool, profile: Profile) -> "RouteState":
        mix, prior = self.text_mix, profile.prior(None)
        if is_accepted:
            text = content_of(sample.counts, "text")
            mix = {name: (1 - 1 / FEW_REPORTS) * mix.get(name, 0.0) + text.get(name, 0.0) for name in text | mix}
        fragments = self.fragments.with_weights(self.weights(prior), prior.weights, [_PLAIN_TEXT, mix])
        return replace(self, text_mix=mix, fragments=fragments)

    def _flagging(
        self, after: "RouteState", change: Change | None, at: int, profile: Profile
    ) -> tuple["RouteState", Drift | None]:
        """Anchors from before a drift are dropped, because their sizes no longer hold."""
        learner, suspected = after.learner, after.learner.suspected
        if change and change.may_be_drift:
            suspected = SuspectedDrift(change.reports[0].report.number, self._drift_to(after, change, at, profile))
        if suspected is None:
            return after, None
        if not ((change and change.is_proven) or suspected.is_borne_out(learner.recent)):
            is_recent = suspected.since >= learner.recent[0].report.number
            return replace(after, learner=replace(learner, suspected=suspected if is_recent else None)), None
        learner = replace(learner, suspected=None, anchors=learner.anchors.since(suspected.since))
        return replace(after, learner=learner), replace(suspected.drift, at=at)

    def _drift_to(self, after: "RouteState", change: Change, at: int, profile: Profile) -> Drift:
        factors = self.factor(profile), after.factor(profile)
        offsets = round(self.learner.offset()), round(after.learner.offset())
        excess = sum(each.report.excess for each in change.reports)
        share = excess / max(sum(each.report.size for each in change.reports) - excess, 1.0)
        what = (
            f"reports came in {share:+.1%} from the estimate: "
            f"factor {factors[0]:.2f} to {factors[1]:.2f}, offset {offsets[0]:,} to {offsets[1]:,}"
        )
        return Drift(at, what, *factors, *offsets)
