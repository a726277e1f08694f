"""A Calibration: the regression and the anchors together turn a Sample into an estimate with a bound."""

from math import sqrt
from statistics import median_low

from msgspec import Struct
from msgspec.structs import replace

from tokensvc.calibration.anchors import Anchor, Anchors
from tokensvc.calibration.noise import noise_loads
from tokensvc.calibration.regression import Regression
from tokensvc.calibration.sample import Extent, Sample
from tokensvc.calibration.terms import FIRST_TOKENS, OFFSET, OVERALL, TEXT, TINY_PROMPT, Array, terms_of, terms_of_raw
from tokensvc.catalog.prior import Prior

# A normal curve's 99th percentile lies at 2.33 deviations. Single prompts scatter with heavier tails than that.
_FIT_DEVIATIONS, _NOISE_DEVIATIONS = 2.6, 4.0
# Even a route that has been exact so far meets requests with a little markup that no rule knows.
_ALLOWANCE_SHARE, _MOST_ALLOWANCE = 0.02, 60.0
_REMEMBERED_MISSES = 21
_ANCHORED_TRUST = 0.5
_LEAST_TEXT_SHARE = 0.5


class Prediction(Struct, frozen=True, gc=False):
    raw: float
    estimate: float
    deviation: float
    margin: float
    anchored: bool
    terms: Array
    # What the anchor leaves unexplained: this is the row that a report adds to the regression.
    new_terms: Array
    new_loads: Array
    inherited_excess: float
    leeway: float


class Calibration(Struct, frozen=True):
    regression: Regression
    anchors: Anchors = Anchors()
    reports: int = 0
    misses: tuple[float, ...] = ()  # relative, of the latest anchored predictions

    @classmethod
    def unlearned(cls, prior: Prior) -> "Calibration":
        return cls(Regression.unlearned(prior))

    @property
    def offset(self) -> float:
        correction = self.regression.correction
        return float(correction[OFFSET] + TINY_PROMPT * correction[FIRST_TOKENS])

    def predict(self, sample: Sample, prior: Prior) -> Prediction:
        fit = self.regression
        terms = terms_of(sample.counts, prior) if sample.raw is None else terms_of_raw(sample.raw)
        extent = sample.extent
        candidates = self.anchors.candidates(sample) if sample.raw is None else []
        bases = [_anchored(anchor, sample, extent, prior, fit.scales) for anchor in candidates]
        base = min(bases, key=lambda base: base.variance, default=None)
        raw = float(terms[OVERALL])
        if base is None:
            loads = noise_loads(extent, prior)
            base = _Base(float(loads @ fit.scales), loads, extent.leeway)
        new_terms, inherited = terms, 0.0
        if base.anchor:
            new_terms = terms - base.trust * base.anchor.terms
            inherited = base.trust * (base.anchor.reported - float(base.anchor.terms[OVERALL]))
        estimate = raw + inherited + float(new_terms @ fit.correction)
        estimate = max(estimate, min(raw, 1.0), _LEAST_TEXT_SHARE * float(terms[TEXT]))
        fit_variance = max(0.0, float(new_terms @ fit.covariance @ new_terms))
        margin = sqrt(_FIT_DEVIATIONS**2 * fit_variance + _NOISE_DEVIATIONS**2 * base.variance)
        if base.leeway >= 1.0:  # a prompt that was itself reported holds nothing unknown
            margin += min(_ALLOWANCE_SHARE * estimate, _MOST_ALLOWANCE)
        return Prediction(
            raw=raw,
            estimate=estimate,
            deviation=sqrt(base.variance + fit_variance),
            margin=margin,
            anchored=base.trust >= _ANCHORED_TRUST,
            terms=terms,
            new_terms=new_terms,
            new_loads=base.loads,
            inherited_excess=inherited,
            leeway=base.leeway,
        )

    def tolerance(self, prediction: Prediction) -> float:
        """One deviation, giving every story the benefit of the doubt."""
        fit, terms = self.regression, prediction.new_terms
        variance = float(prediction.new_loads @ fit.scales) + max(0.0, float(terms @ fit.open_covariance @ terms))
        # Gateways wobble by a few tokens even on one prompt, and some by more.
        usual_miss = median_low(self.misses) if self.misses else 0.0
        wobble = 2.0 + max(0.001, 2.0 * usual_miss) * prediction.estimate
        return sqrt(max(variance, prediction.deviation**2) + wobble**2)

    def learn(self, sample: Sample, prediction: Prediction, reported: int, prior: Prior) -> "Calibration":
        regression = self.regression
        # A repeat of a known prompt is no new evidence, and must not push real evidence out.
        if abs(prediction.new_terms).max() > 1e-6:
            excess = reported - prediction.raw - prediction.inherited_excess
            regression = regression.with_row(prediction.new_terms, excess, prediction.new_loads, prior)
        misses = self.misses
        if prediction.anchored:
            misses = (*misses, abs(prediction.estimate / reported - 1.0))[-_REMEMBERED_MISSES:]
        return Calibration(regression, self.anchors, self.reports + 1, misses).anchor(sample, prediction, reported)

    def anchor(self, sample: Sample, prediction: Prediction, reported: int) -> "Calibration":
        if sample.raw is not None:
            return self
        anchors = self.anchors.adding(Anchor.of(sample, prediction.terms, reported))
        return replace(self, anchors=anchors)


class _Base(Struct, frozen=True, gc=False):
    """What a prediction starts from, and the noise that is left."""

    variance: float
    loads: Array
    leeway: float
    trust: float = 0.0
    anchor: Anchor | None = None


def _anchored(anchor: Anchor, sample: Sample, extent: Extent, prior: Prior, scales: Array) -> _Base:
    """An anchor's error carries over as far as it comes from the part that both prompts share: wholly, when the new
    prompt extends it."""
    shared = anchor.shared_with(sample)
    own, theirs = extent.less(shared), anchor.extent.less(shared)
    shared_loads, their_loads = noise_loads(shared, prior), noise_loads(theirs, prior)
    shared_variance = float(shared_loads @ scales)
    trust = shared_variance / (shared_variance + float(their_loads @ scales) + 1e-12)
    loads = noise_loads(own, prior) + trust**2 * their_loads + (1.0 - trust) ** 2 * shared_loads
    leeway = own.leeway + trust * theirs.leeway + (1.0 - trust) * shared.leeway
    return _Base(float(loads @ scales), loads, leeway, trust, anchor)
