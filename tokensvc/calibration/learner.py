"""Which reports to believe, and when to conclude that the gateway itself has changed."""

from msgspec import Struct
from msgspec.structs import replace

from tokensvc.calibration.model import Calibration, Prediction
from tokensvc.calibration.sample import Sample
from tokensvc.catalog import Profile

_REPORTS_TO_JUDGE = 3
_REPORTS_TO_FLAG = 5
_OUTLIER_DEVIATIONS = 4.0
_DOUBTFUL_SHARE = 0.005
# No tokenizer or template differs from another by more than this share of the new content, plus a little markup.
_EXPLAINABLE_SHARE, _EXPLAINABLE_TOKENS = 0.3, 30.0
# A cumulative-sum test. One report adds at most 3.5 to the pressure, so drift takes at least three.
_SURPRISE_CAP, _SURPRISE_ALLOWANCE, _DRIFT_PRESSURE = 5.0, 1.5, 10.0
_LONGEST_RUN = 8


class Suspect(Struct, frozen=True, array_like=True):
    sample: Sample
    reported: int
    expected: float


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
    pressure: float = 0.0  # signed: how consistently recent reports were too high or too low
    run: tuple[Suspect, ...] = ()

    def learn(self, sample: Sample, prediction: Prediction, reported: int, profile: Profile) -> Lesson:
        calibration, prior = self.calibration, profile.prior(sample.format)
        is_doubtful = sample.extent.doubt > _DOUBTFUL_SHARE * prediction.raw
        if is_doubtful and abs(reported - prediction.estimate) > prediction.margin:
            # What the body does not show can be any size. The report holds for this prompt and teaches no more.
            return Lesson(replace(self, calibration=calibration.anchor(sample, prediction, reported)))
        if calibration.reports < _REPORTS_TO_JUDGE:
            return Lesson(Learner(calibration.learn(sample, prediction, reported, prior)))

        surprise = calibration.surprise(prediction, reported)
        is_outlier = (
            abs(surprise) > _OUTLIER_DEVIATIONS
            and abs(reported - prediction.estimate) > _EXPLAINABLE_SHARE * prediction.new_tokens + _EXPLAINABLE_TOKENS
        )
        suspect = Suspect(sample, reported, prediction.estimate)
        pressure, run = self._pressed(surprise, suspect)
        if abs(pressure) >= _DRIFT_PRESSURE and (relearned := _relearn(run, profile)):
            was_settled = calibration.reports >= _REPORTS_TO_FLAG
            change = Change(sum(s.expected for s in run), sum(s.reported for s in run))
            return Lesson(Learner(relearned), change=change if was_settled else None)
        if not is_outlier:
            calibration = calibration.learn(sample, prediction, reported, prior)
        return Lesson(Learner(calibration, pressure, run), is_outlier)

    def _pressed(self, surprise: float, suspect: Suspect) -> tuple[float, tuple[Suspect, ...]]:
        direction = 1.0 if self.pressure > 0 else -1.0
        push = max(-_SURPRISE_CAP, min(_SURPRISE_CAP, surprise))
        carried = min(abs(self.pressure), _DRIFT_PRESSURE) + direction * push - _SURPRISE_ALLOWANCE
        fresh = abs(push) - _SURPRISE_ALLOWANCE
        if self.pressure and carried > max(0.0, fresh):
            agrees = direction * push > _SURPRISE_ALLOWANCE
            return direction * carried, (*self.run, suspect)[-_LONGEST_RUN:] if agrees else self.run
        if fresh > 0:
            return (fresh if push > 0 else -fresh), (suspect,)
        return 0.0, ()


def _relearn(run: tuple[Suspect, ...], profile: Profile) -> Calibration | None:
    """Start again from the latest suspects, if they agree with each other. Garbage does not."""
    suspects = run[-_REPORTS_TO_JUDGE:]
    expected, reported = [s.expected for s in suspects], [s.reported for s in suspects]
    # A size that stays put while the prompts grow is a cap, not a count.
    if max(reported) - min(reported) < 0.4 * (max(expected) - min(expected)) - _EXPLAINABLE_TOKENS:
        return None
    calibration = Calibration.unlearned(profile.prior(suspects[0].sample.format))
    for suspect in suspects:
        prior = profile.prior(suspect.sample.format)
        prediction = calibration.predict(suspect.sample, prior)
        calibration = calibration.learn(suspect.sample, prediction, suspect.reported, prior)
    is_better = abs(suspect.reported - prediction.estimate) < 0.5 * abs(suspect.reported - suspect.expected)
    return calibration if is_better else None
