"""A robust Bayesian regression of what the gateway adds to the prior estimate."""

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from tokensvc.calibration.noise import SOURCES, UNSEEN, expected_scales
from tokensvc.calibration.terms import OFFSET, OVERALL, TERMS, Array, Explanations, explanations_for
from tokensvc.catalog.prior import Prior

# Recent rows are weighed anew at every fit. Older ones are folded into sums, which fade slowly.
RECENT_ROWS = 48
_FADE = 0.998
_MOST_UNFITTED_ROWS = 7
_TAIL_DEGREES = 4.0  # of the Student's t that the errors are taken to follow
_SCALE_PRIOR_ROWS = 2.0
_PLAUSIBLE = 0.05
_LEAST_VARIANCE = 0.1  # reports are whole numbers
_WIDTH = len(TERMS)
_IDENTITY = np.eye(_WIDTH)


class Regression(Struct, frozen=True):
    start: Array  # the correction before any of the rows: none, unless the gateway has drifted
    rows: Array  # each: the terms, the excess over the start, the noise loads
    weights: Array
    folded: Array  # weighted sum of outer products of (terms, excess)
    scales: Array
    correction: Array
    covariance: Array
    open_covariance: Array  # under the story that allows everything; used to judge surprises
    unfitted_rows: int = 0

    @classmethod
    def unlearned(cls, prior: Prior) -> "Regression":
        spreads = explanations_for(prior).spreads
        return cls(
            start=np.zeros(_WIDTH),
            rows=np.zeros((0, _WIDTH + 1 + SOURCES)),
            weights=np.zeros(0),
            folded=np.zeros((_WIDTH + 1, _WIDTH + 1)),
            scales=np.ones(SOURCES),
            correction=np.zeros(_WIDTH),
            covariance=np.diag(spreads[0] ** 2),
            open_covariance=np.diag(spreads[-1] ** 2),
        )

    def shifted(self, tokens: float) -> "Regression":
        """As if every report so far had been larger by `tokens`."""
        step = tokens * _IDENTITY[OFFSET]
        return replace(self, start=self.start + step, correction=self.correction + step)

    def reopened(self, prior: Prior, factor: float = 1.0) -> "Regression":
        """Forget the evidence, and tell the same stories about how the gateway now differs from `factor` times this."""
        start = factor * self.correction + (factor - 1.0) * _IDENTITY[OVERALL]
        return replace(self.unlearned(prior), start=start, correction=start, scales=self.scales)

    def with_row(self, terms: Array, excess: float, loads: Array, prior: Prior) -> "Regression":
        rows = np.vstack([self.rows, np.concatenate([terms, [excess - terms @ self.start], loads])])
        weights = np.append(self.weights, 1.0)
        folded = self.folded
        if len(rows) > RECENT_ROWS:
            oldest = rows[0, : _WIDTH + 1]
            variance = rows[0, _WIDTH + 1 :] @ self.scales + _LEAST_VARIANCE
            folded = _FADE * folded + np.outer(oldest, oldest) * (weights[0] / variance)
            rows, weights = rows[1:], weights[1:]
            # Fitting is most of a report's cost, and a settled fit hardly moves for a row that it foresaw.
            noise = loads @ self.scales + _LEAST_VARIANCE
            miss = excess - terms @ self.correction
            if self.unfitted_rows < _MOST_UNFITTED_ROWS and max(miss**2 / 4, terms @ self.covariance @ terms) < noise:
                return replace(self, rows=rows, weights=weights, folded=folded, unfitted_rows=self.unfitted_rows + 1)
        return _fit(self.start, rows, weights, folded, self.scales, prior)


def _fit(start: Array, rows: Array, weights: Array, folded: Array, scales: Array, prior: Prior) -> Regression:
    """Alternate between the line, the weight of each row and the noise, starting from the last fit."""
    explanations = explanations_for(prior)
    points, loads = rows[:, : _WIDTH + 1], rows[:, _WIDTH + 1 :]
    terms, excess = points[:, :_WIDTH], points[:, _WIDTH]

    def sums() -> Array:
        total: Array = folded + (points.T * (weights / (loads @ scales + _LEAST_VARIANCE))) @ points
        return total

    stories = _Posteriors(sums(), explanations)
    best = int(stories.chances.argmax())
    expected = expected_scales(prior, bool(explanations.changes_tokenizer[best]))
    if len(rows) <= 3:
        scales = np.maximum(scales, expected)

    variances = loads @ scales + _LEAST_VARIANCE
    # A row pulls the line towards itself. Judge it by the error it would have had if left out.
    freedom = np.clip(1.0 - ((terms @ stories.covariance(best)) * terms).sum(axis=1) * weights / variances, 1e-3, 1.0)
    left_out_errors = (excess - terms @ stories.means[best]) / freedom
    left_out_variances = variances * (1.0 + (1.0 / freedom - 1.0) / weights)
    surprises = left_out_errors**2 / left_out_variances
    weights = np.clip((_TAIL_DEGREES + 1.0) / (_TAIL_DEGREES + surprises), 1e-6, 1.0)
    shares = loads * scales / left_out_variances[:, None]
    # Pull halfway to the expected scale, in ratio, so that a route can prove far steadier than its family.
    pull = np.sqrt(scales * expected)
    scales = (scales * ((weights * surprises) @ shares) + _SCALE_PRIOR_ROWS * pull) / (
        shares.sum(axis=0) + _SCALE_PRIOR_ROWS
    )
    scales[UNSEEN] = 1.0

    stories = _Posteriors(sums(), explanations)
    correction = stories.means[stories.chances.argmax()]
    # The best story gives the estimate. Its plausible rivals widen the bound.
    plausible = np.flatnonzero(stories.chances >= _PLAUSIBLE)
    covariance = np.zeros((_WIDTH, _WIDTH))
    for story, chance in zip(
        plausible.tolist(), stories.chances[plausible] / stories.chances[plausible].sum(), strict=True
    ):
        gap = stories.means[story] - correction
        covariance += chance * (stories.covariance(story) + np.outer(gap, gap))
    return Regression(start, rows, weights, folded, scales, start + correction, covariance, stories.covariance(-1))


class _Posteriors:
    """Each story's probability, mean and covariance. Terms are measured in spreads, so a spread may be zero."""

    def __init__(self, sums: Array, explanations: Explanations) -> None:
        spreads = self._spreads = explanations.spreads
        # The relative ridge keeps collinear terms apart when a diagonal is too large for adding 1 to register.
        ridged = sums[:_WIDTH, :_WIDTH] * (1.0 + 1e-12 * _IDENTITY)
        self._precisions = ridged * spreads[:, :, None] * spreads[:, None, :] + _IDENTITY
        pulls = sums[:_WIDTH, _WIDTH] * spreads
        means = np.linalg.solve(self._precisions, pulls[:, :, None])[:, :, 0]
        evidence = explanations.log_odds + 0.5 * ((pulls * means).sum(axis=1) - np.linalg.slogdet(self._precisions)[1])
        chances = np.exp(evidence - evidence.max())
        self.chances: Array = chances / chances.sum()
        self.means: Array = means * spreads

    def covariance(self, story: int) -> Array:
        spreads = self._spreads[story]
        covariance: Array = np.linalg.inv(self._precisions[story]) * np.outer(spreads, spreads)
        return covariance
