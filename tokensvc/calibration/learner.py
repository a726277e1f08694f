"""Which reports to believe, and when to conclude that the gateway itself has changed.

A surprising report opens a run. While the run lasts, reports are also judged by the calibration as it stood before,
because anchors would otherwise absorb a change one conversation at a time and hide it.
"""

from math import inf
from statistics import fmean

from msgspec import Struct
from msgspec.structs import replace

from tokensvc.calibration.model import Calibration, Prediction
from tokensvc.calibration.sample import Sample
from tokensvc.catalog import Profile

_REPORTS_TO_JUDGE = 3
_REPORTS_TO_FLAG = 5
# In deviations: what makes a report a suspect, and what can make it an outlier.
_SUSPICIOUS, _FAR_OFF = 2.5, 4.0
_EXPLAINABLE_TOKENS = 20.0  # beyond the leeway of the new content
# Drift takes three suspects, whose surprises beyond the first two deviations add up to this.
_SUSPECTS_FOR_DRIFT, _EVIDENCE_FOR_DRIFT = 3, 8.0
_MOST_EXPLAINABLE_EVIDENCE = 2.5  # odd text can cause any surprise, but seldom four in a row
_LONGEST_RUN = 8
_NEAR_SHARE = 0.06


class Suspect(Struct, frozen=True, array_like=True):
    sample: Sample
    reported: int
    expected: float
    deviation: float


class Run(Struct, frozen=True):
    before: Calibration
    suspects: tuple[Suspect, ...] = ()
    evidence: float = 0.0
    calm_reports: int = 0


class Change(Struct, frozen=True):
    """The reports that proved a gateway to have changed, summed."""

    expected: float
    reported: float


class Lesson(Struct, frozen=True):
    learner: "Learner"
    is_outlier: bool = False
    change: Change | None = None


class Learner(Struct, frozen=True):
    calibration: Calibration
    run: Run | None = None

    def learn(self, sample: Sample, prediction: Prediction, reported: int, profile: Profile) -> Lesson:
        calibration, prior = self.calibration, profile.prior(sample.format)
        error = abs(reported - prediction.estimate)
        if sample.is_doubtful(prediction.raw) and error > prediction.margin:
            # What the body does not show can be any size. The report holds for this prompt and teaches no more.
            return Lesson(replace(self, calibration=calibration.anchor(sample, prediction, reported)))
        surprise = error / calibration.tolerance(prediction)
        is_explainable = error <= prediction.leeway + _EXPLAINABLE_TOKENS
        is_outlier = surprise > _FAR_OFF and not is_explainable
        if calibration.reports < _REPORTS_TO_JUDGE:
            if is_outlier and prediction.anchored:
                # One of the two is garbage. If it is this one, the next report will replace it in turn.
                calibration = Calibration.unlearned(prior)
                prediction = calibration.predict(sample, prior)
            return Lesson(Learner(calibration.learn(sample, prediction, reported, prior)))

        run = self.run or (Run(calibration) if surprise > _SUSPICIOUS else None)
        if run:
            # The surprise is today's, so a conversation that carries one odd message along adds nothing more.
            evidence = min(max(0.0, surprise - 2.0), _MOST_EXPLAINABLE_EVIDENCE if is_explainable else inf)
            run = _continued(run, sample, reported, evidence, profile)
        if run and (relearned := _relearn(run, profile)):
            change = Change(sum(s.expected for s in run.suspects), sum(s.reported for s in run.suspects))
            return Lesson(Learner(relearned), change=change if run.before.reports >= _REPORTS_TO_FLAG else None)
        if is_outlier:
            return Lesson(Learner(calibration, run), is_outlier=True)
        return Lesson(Learner(calibration.learn(sample, prediction, reported, prior), run))


def _continued(run: Run, sample: Sample, reported: int, evidence: float, profile: Profile) -> Run | None:
    """None once calm reports have caught up with the suspects."""
    prediction = run.before.predict(sample, profile.prior(sample.format))
    deviation = run.before.tolerance(prediction)
    if abs(reported - prediction.estimate) > _SUSPICIOUS * deviation:
        suspect = Suspect(sample, reported, prediction.estimate, deviation)
        run = replace(run, suspects=(*run.suspects, suspect), evidence=run.evidence + evidence)
    else:
        run = replace(run, calm_reports=run.calm_reports + 1)
    is_over = run.calm_reports > min(len(run.suspects), 2) or len(run.suspects) > _LONGEST_RUN
    return None if is_over else run


def _relearn(run: Run, profile: Profile) -> Calibration | None:
    """Start again from the latest suspects, if they agree with each other. Garbage does not."""
    suspects = run.suspects[-_SUSPECTS_FOR_DRIFT:]
    if len(suspects) < _SUSPECTS_FOR_DRIFT or run.evidence < _EVIDENCE_FOR_DRIFT:
        return None
    expected, reported = [s.expected for s in suspects], [s.reported for s in suspects]
    # A size that stays put while the prompts grow is a cap, not a count.
    if max(reported) - min(reported) < 0.4 * (max(expected) - min(expected)) - _EXPLAINABLE_TOKENS:
        return None
    shift, shift_misfit = _fit_change(suspects, [1.0] * len(suspects))
    growth, ratio_misfit = _fit_change(suspects, expected)
    prior = profile.prior(suspects[0].sample.format)
    if run.before.reports < _REPORTS_TO_FLAG:
        calibration = Calibration.unlearned(prior)
    elif shift_misfit < _SUSPICIOUS and ratio_misfit > 2 * shift_misfit + 1:
        # Only the overhead has changed, so the slopes still hold.
        calibration = Calibration(run.before.regression.shifted(shift), reports=run.before.reports)
    elif shift_misfit < ratio_misfit:
        calibration = Calibration(run.before.regression.shifted(shift).reopened(prior))
    else:
        calibration = Calibration(run.before.regression.reopened(prior, 1.0 + growth))
    for suspect in suspects:
        prior = profile.prior(suspect.sample.format)
        prediction = calibration.predict(suspect.sample, prior)
        calibration = calibration.learn(suspect.sample, prediction, suspect.reported, prior)
    # The last one must have been foreseen from the others.
    foreseen_within = max(0.5 * abs(suspect.reported - suspect.expected), _NEAR_SHARE * suspect.reported)
    return calibration if abs(suspect.reported - prediction.estimate) < foreseen_within else None


def _fit_change(suspects: tuple[Suspect, ...], shape: list[float]) -> tuple[float, float]:
    """The multiple of `shape` that best explains the suspects' errors, and the worst misfit in deviations."""
    pairs = [(x / s.deviation, (s.reported - s.expected) / s.deviation) for x, s in zip(shape, suspects, strict=True)]
    multiple = fmean(x * y for x, y in pairs) / (fmean(x * x for x, _ in pairs) or 1.0)
    return multiple, max(abs(y - multiple * x) for x, y in pairs)
