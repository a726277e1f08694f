"""A Calibration: the regression and the anchors together turn a Sample into an estimate with a bound."""

from math import sqrt

from msgspec import Struct

from tokensvc.calibration.anchors import Anchor, Anchors
from tokensvc.calibration.noise import noise_loads
from tokensvc.calibration.regression import Regression
from tokensvc.calibration.sample import Sample
from tokensvc.calibration.terms import FIRST_TOKENS, OFFSET, OVERALL, TINY_PROMPT, Array, terms_of, terms_of_raw
from tokensvc.catalog.prior import Prior

# Errors have heavier tails than a normal curve, whose 99th percentile lies at 2.33 deviations.
_BOUND_DEVIATIONS = 3.2
_ANCHORED_TRUST = 0.5


class Prediction(Struct, frozen=True, gc=False):
    raw: float
    estimate: float
    deviation: float
    anchored: bool
    terms: Array
    # What the anchor leaves unexplained: this is the row that a report adds to the regression.
    new_terms: Array
    new_loads: Array
    inherited_excess: float
    new_tokens: float

    @property
    def margin(self) -> float:
        return _BOUND_DEVIATIONS * self.deviation


class Calibration(Struct, frozen=True):
    regression: Regression
    anchors: Anchors = Anchors()
    reports: int = 0

    @classmethod
    def unlearned(cls, prior: Prior) -> "Calibration":
        return cls(Regression.unlearned(prior))

    @property
    def offset(self) -> float:
        correction = self.regression.correction
        return float(correction[OFFSET] + TINY_PROMPT * correction[FIRST_TOKENS])

    def predict(self, sample: Sample, prior: Prior) -> Prediction:
        """An anchor's error carries over as far as it comes from the part that both prompts share: wholly, when the
        new prompt extends it."""
        fit = self.regression
        terms = terms_of(sample.counts, prior) if sample.raw is None else terms_of_raw(sample.raw)
        extent = sample.extent
        best: tuple[float, float, Anchor | None, Array, float] | None = None
        for anchor in self.anchors.candidates(sample) if sample.raw is None else ():
            shared = anchor.shared_with(sample)
            own, theirs = extent.less(shared), anchor.extent.less(shared)
            shared_loads, their_loads = noise_loads(shared, prior), noise_loads(theirs, prior)
            shared_variance = float(shared_loads @ fit.scales)
            trust = shared_variance / (shared_variance + float(their_loads @ fit.scales) + 1e-12)
            loads = noise_loads(own, prior) + trust**2 * their_loads + (1.0 - trust) ** 2 * shared_loads
            variance = float(loads @ fit.scales)
            if best is None or variance < best[0] - 1e-9:
                unshared = own.text + own.tools + own.media + trust * (theirs.text + theirs.tools + theirs.media)
                best = variance, trust, anchor, loads, unshared + (1.0 - trust) * (shared.text + shared.tools)
        raw = float(terms[OVERALL])
        if best is None:
            loads = noise_loads(extent, prior)
            best = float(loads @ fit.scales), 0.0, None, loads, raw

        variance, trust, chosen, loads, new_tokens = best
        new_terms = terms - trust * chosen.terms if chosen else terms
        inherited = trust * (chosen.reported - float(chosen.terms[OVERALL])) if chosen else 0.0
        estimate = raw + inherited + float(new_terms @ fit.correction)
        return Prediction(
            raw=raw,
            estimate=max(estimate, min(raw, 1.0)),
            deviation=sqrt(variance + max(0.0, float(new_terms @ fit.covariance @ new_terms))),
            anchored=trust >= _ANCHORED_TRUST,
            terms=terms,
            new_terms=new_terms,
            new_loads=loads,
            inherited_excess=inherited,
            new_tokens=new_tokens,
        )

    def surprise(self, prediction: Prediction, reported: int) -> float:
        """The error in deviations, giving every story the benefit of the doubt."""
        fit, terms = self.regression, prediction.new_terms
        variance = float(prediction.new_loads @ fit.scales) + max(0.0, float(terms @ fit.open_covariance @ terms))
        # Gateways wobble by a few tokens even on one prompt.
        wobble = 2.0 + 0.001 * prediction.estimate
        return (reported - prediction.estimate) / sqrt(max(variance, prediction.deviation**2) + wobble**2)

    def learn(self, sample: Sample, prediction: Prediction, reported: int, prior: Prior) -> "Calibration":
        regression = self.regression
        # A repeat of a known prompt is no new evidence, and must not push real evidence out.
        if abs(prediction.new_terms).max() > 1e-6:
            excess = reported - prediction.raw - prediction.inherited_excess
            regression = regression.with_row(prediction.new_terms, excess, prediction.new_loads, prior)
        return Calibration(regression, self.anchors, self.reports + 1).anchor(sample, prediction, reported)

    def anchor(self, sample: Sample, prediction: Prediction, reported: int) -> "Calibration":
        if sample.raw is not None:
            return self
        anchors = self.anchors.adding(Anchor.of(sample, prediction.terms, reported))
        return Calibration(self.regression, anchors, self.reports)
