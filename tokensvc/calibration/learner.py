"""Predict a request, judge its report, and learn from it. The estimate is:

known conversation:  its last reported size + slopes x (what was added since)
anything else:       slopes x content + the offset of the nearest kind of request
"""

from functools import cached_property
from math import hypot, inf

from msgspec import Struct
from msgspec.structs import replace

from tokensvc.calibration.anchors import Anchors
from tokensvc.calibration.constants import (
    BOUND_STDDEVS,
    FEW_REPORTS,
    MAX_CONFIRMED_SHARE,
    MAX_KEPT,
    MAX_UNCONFIRMED_SHARE,
)
from tokensvc.calibration.drift import Change, SuspectedDrift, find_change
from tokensvc.calibration.judgement import Judgement, Prediction, Verdict
from tokensvc.calibration.noise import expected_error
from tokensvc.calibration.offsets import WHOLE_ROUTE, Offsets, kinds_of, shrunk
from tokensvc.calibration.point import Point
from tokensvc.calibration.sample import Reply
from tokensvc.calibration.shortfalls import Shortfall, measured_margin, shortfalls_in
from tokensvc.calibration.slopes import Slopes, Step, fit_slopes, with_step
from tokensvc.catalog.fitted import Prior


class Learner(Struct, frozen=True, dict=True):
    reports: int = 0
    slopes: Slopes = Slopes()
    start: Slopes = Slopes()  # what the steps vote against: the prior, or the slopes when the gateway last changed
    steps: tuple[Step, ...] = ()
    offsets: Offsets = Offsets()
    recent: tuple[Judgement, ...] = ()
    anchors: Anchors = Anchors()
    suspected: SuspectedDrift | None = None

    def predict(
        self, request: Point, prior: Prior, client: str | None, max_input: int | None, reply: Reply | None = None
    ) -> Prediction:
        """With no `client`, for a new conversation on the route as most of its clients see it."""
        slopes = self.slopes.values
        text_error = prior.text_error if self.slopes.text_error is None else self.slopes.text_error
        anchor = None if client is None else self.anchors.find(request, client)
        earlier_turn = anchor or self._rewritten_turn(request, client)
        base = earlier_turn or self.offsets.nearest([*kinds_of(request), WHOLE_ROUTE], client, slopes)

        room = _room(base, max_input)
        if anchor:
            request = request.with_reasoning(anchor, reply, prior, slopes)
            offset = anchor.offset(slopes)
            # What a log did not show is no offset, and can be of any size.
            left_out = 0.0 if anchor.is_partial else max(0.0, offset - MAX_CONFIRMED_SHARE * (max_input or inf))
            offset -= left_out
        else:
            offset = shrunk(base, request, slopes, text_error, prior) if base else 0.0
            left_out = max(0.0, offset - room)
            offset -= left_out
            room -= offset
        estimate = max(request.counted(slopes) + offset, request.text / 2, min(request.raw, 1.0))

        stddev = expected_error(request, base, anchor is not None, self._text_stddev(request, base, prior), prior)
        measured = measured_margin(self._shortfalls, request, estimate, client, anchor is not None)
        margin = max(BOUND_STDDEVS * stddev, measured)
        if margin > room:
            by_prior = expected_error(request, None, False, prior.text_error * request.content, prior)
            margin = min(margin, max(room, BOUND_STDDEVS * by_prior))
        margin += max(0.0, request.unread - (anchor.unread if anchor else 0.0))
        # Two requests can share an opening message, and little else.
        continues = earlier_turn is not None and (request.extends(earlier_turn) or len(request.prefixes) > 2)
        return Prediction(request, estimate, stddev, margin, base, anchor is not None, continues, left_out)

    def offset(self, client: str | None = None, max_input: int | None = None) -> float:
        """Of the whole route."""
        report = self.offsets.nearest([WHOLE_ROUTE], client, self.slopes.values)
        return min(report.offset(self.slopes.values), _room(report, max_input)) if report else 0.0

    def learn(self, judgement: Judgement, prediction: Prediction, prior: Prior) -> tuple["Learner", Change | None]:
        report, verdict, base, earlier_turn = (
            judgement.report,
            judgement.verdict,
            prediction.base,
            prediction.earlier_turn,
        )
        learner = replace(self, reports=report.number)
        if verdict.is_a_size:
            learner = replace(learner, anchors=self.anchors.adding(report))
            # What a partial report hides cancels out only against the turn before it.
            is_next_turn = earlier_turn is not None and earlier_turn.head == report.head
            if report.unread or (base and base.unread) or (report.is_partial and not is_next_turn):
                return learner, None
            learner = replace(learner, offsets=self.offsets.after(judgement.client, report, earlier_turn))
            # An outlier may be right where a slope is wrong, so its step counts if any tokenizer could give it.
            if base and base.tools == report.tools and (not judgement.is_far_off or judgement.step.is_plausible):
                learner = learner._with_step(judgement.step, prior)
        elif verdict is not Verdict.TRUNCATED:  # those are kept, as they may turn out to be a thriftier tokenizer's
            return self, None
        learner = replace(learner, recent=(*self.recent, judgement)[-MAX_KEPT:])
        change = find_change(learner.recent, learner.slopes, learner.steps)
        return learner._after(change) if change else learner, change

    def _with_step(self, step: Step, prior: Prior) -> "Learner":
        if not any(step.vector):
            return self
        steps = with_step(self.steps, step)
        # Fitting is most of a report's cost, and hardly moves for a step that it foresaw.
        is_due = self.reports % FEW_REPORTS == 0 or not self.slopes.foresaw(step)
        slopes = fit_slopes(steps, self.start, prior.text_error) if is_due else self.slopes
        return replace(self, steps=steps, slopes=slopes)

    def _after(self, change: Change) -> "Learner":
        """The reports since the change were right after all, and those before it no longer hold as they stand."""
        since = change.reports[0].report.number
        vindicated = [each.vindicated() for each in change.reports]
        offsets = self.offsets.shifted(change.shift, since) if change.shift else Offsets()
        anchors = self.anchors
        for each in reversed(vindicated):  # so that each conversation is left with its earliest vote
            offsets = offsets.after(each.client, each.report, None)
        for each in vindicated:
            anchors = anchors.adding(each.report)
        recent = (*(each for each in self.recent if each.report.number < since), *vindicated)
        return Learner(self.reports, change.slopes, change.start, change.steps, offsets, recent, anchors)

    @cached_property
    def _shortfalls(self) -> list[Shortfall]:
        return shortfalls_in(self.recent, self.slopes.values)

    def _rewritten_turn(self, request: Point, client: str | None) -> Point | None:
        for each in reversed(self.recent[-FEW_REPORTS:]):
            report = each.report
            if each.client == client and request.seems_to_extend(report) and each.verdict.is_a_size:
                return None if report.is_partial else report
        return None

    def _text_stddev(self, request: Point, base: Point | None, prior: Prior) -> float:
        new = request.differs_by(base) if base else request.content
        if self.slopes.text_error is None or base is None:
            return prior.text_error * new
        # On a kind of text that no step has priced, a stand-in can be as far off as its prior says. What passes for
        # the model's own tokenizer can be too, once it has turned out to differ on another kind.
        if prior.text_error:
            unpriced = min(self.slopes.stddev(request.beyond(base)), prior.text_error * new)
        else:
            unpriced = self.slopes.mismatch * self.slopes.stddev(request.beyond(base))
        return hypot(self.slopes.text_error * new, unpriced)


def _room(base: Point | None, max_input: int | None) -> float:
    """What reports may add to a request, as its offset and its margin."""
    if max_input is None:
        return inf
    return max_input * (MAX_CONFIRMED_SHARE if base and base.is_confirmed else MAX_UNCONFIRMED_SHARE)
