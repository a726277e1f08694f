"""Tell a change in the gateway from faulty reports: most reports are off, for several callers, and in one way."""

from collections.abc import Callable, Iterator, Sequence
from math import comb
from operator import attrgetter
from statistics import fmean, linear_regression, median
from typing import NamedTuple

from msgspec import Struct

from tokensvc.calibration.constants import (
    BOUND_STDDEVS,
    HOUR,
    MAX_DRIFT_CHANCE,
    MIN_DRIFT_REPORTS,
    MIN_DRIFT_WITNESSES,
    NOISE_TOKENS,
    USUAL_TEXT_ERROR,
)
from tokensvc.calibration.judgement import Judgement, Verdict
from tokensvc.calibration.noise import noise_at
from tokensvc.calibration.offsets import Shift
from tokensvc.calibration.point import Point, Vector
from tokensvc.calibration.slopes import Caller, Slopes, Step, fit_slopes
from tokensvc.schemas.replies import Drift

Source = Callable[[Judgement], Caller]
_CALLER: Source = attrgetter("caller")
_CONVERSATION: Source = attrgetter("report.conversation")


class Change(NamedTuple):
    reports: Sequence[Judgement]  # since the change
    shift: Shift | None  # of everything, if the change is as plain as that
    start: Slopes  # what the steps vote against from now on
    steps: tuple[Step, ...]
    slopes: Slopes
    may_be_drift: bool  # else too few callers or reports had agreed on the old state to say that the gateway changed
    is_proven: bool  # enough conversations show it


class SuspectedDrift(Struct, frozen=True):
    """A change that the route has followed, and that is flagged once enough conversations have shown it."""

    since: int  # a report's number
    drift: Drift

    def is_borne_out(self, recent: Sequence[Judgement]) -> bool:
        reports = [each.report for each in recent if each.report.number >= self.since]
        conversations = {report.conversation for report in reports if not report.is_partial}
        return len(conversations) >= MIN_DRIFT_WITNESSES and not any(report.excess for report in reports)


class _Run(NamedTuple):
    before: Sequence[Judgement]
    since: Sequence[Judgement]  # the first of these is a jump

    def witnesses(self, source: Source) -> set[Caller]:
        return {source(each) for each in self.since if each.starts_excess}

    def heard(self, source: Source) -> set[Caller]:
        return {source(each) for each in (*self.before, *self.since) if self.since[-1].at - each.at < HOUR}

    def is_widespread(self, source: Source) -> bool:
        """Whether enough sources have jumped. Where there are fewer, all must have, and a lone conversation far."""
        witnesses = self.witnesses(source)
        agreed = witnesses.intersection(source(each) for each in self.before if not each.report.excess)
        if len(witnesses) + len(agreed) >= MIN_DRIFT_WITNESSES:
            return True
        is_clear = len(self.witnesses(_CONVERSATION)) > 1 or self.since[0].is_far_off
        return is_clear and bool(agreed) and witnesses >= self.heard(source)


def find_change(recent: Sequence[Judgement], slopes: Slopes, steps: Sequence[Step]) -> Change | None:
    if not recent[-1].report.excess or recent[-1].report.is_partial:
        return None
    for run in _unlikely_runs([each for each in recent if not each.report.is_partial]):
        by_callers = run.is_widespread(_CALLER)
        is_proven = by_callers and run.is_widespread(_CONVERSATION)
        # A jump within one conversation may be input that only it hides. But where half of the callers now start
        # their conversations at another size, as when a faulty one has been mended, the route follows them.
        is_followed = not run.since[0].is_anchored and 2 * len(run.witnesses(_CALLER)) >= len(run.heard(_CALLER))
        if is_proven or is_followed:
            return _explained(run, slopes, steps, by_callers and len(run.before) >= MIN_DRIFT_REPORTS, is_proven)
    return None


def _unlikely_runs(recent: Sequence[Judgement]) -> Iterator[_Run]:
    """For each jump after which more reports were off than luck explains, newest first."""
    off, agreeing = 0, set[int]()
    for length, first in enumerate(reversed(recent), 1):
        if not first.report.excess:
            agreeing.add(first.report.conversation)
        elif first.report.conversation in agreeing:  # it came back, which no conversation does after a change
            return
        else:
            off += 1
        if length > 2 * off + MIN_DRIFT_REPORTS:
            return
        if first.starts_excess and off >= max(MIN_DRIFT_REPORTS, length / 2):
            before = [each for each in recent[:-length] if each.verdict.is_a_size]
            # Until it has shown otherwise, a route is taken to jump once in ten reports.
            jump_rate = (1 + sum(each.is_jump for each in before)) / (10 + len(before))
            if comb(length, off) * jump_rate**off < MAX_DRIFT_CHANCE:
                yield _Run(before, recent[-length:])


def _explained(
    run: _Run, slopes: Slopes, old_steps: Sequence[Step], may_be_drift: bool, is_proven: bool
) -> Change | None:
    """What was learned before is shifted, if a plain shift explains the change, and else forgotten."""
    start, steps = Slopes(slopes.values, slopes.text_error), _steps_within(run.since)
    if shift := _plain_shift(run.since, steps, start):
        kept = (step.scaled(shift.ratio) for step in old_steps if step.number < run.since[0].report.number)
        start, steps = start.scaled(shift.ratio), (*kept, *steps)
    fitted = fit_slopes(steps, start, USUAL_TEXT_ERROR)
    if not _share_an_offset(run.since, fitted.values):
        return None
    # Slopes that were never measured cannot have drifted.
    was_unknown = not slopes.is_measured and abs(fitted.values[0] - slopes.values[0]) > USUAL_TEXT_ERROR
    # Jumps that neither a shift nor other slopes explain come from input that each conversation hides by itself.
    has_cause = shift is not None or _are_repriced(run.since, slopes.values, fitted.values)
    return Change(run.since, shift, start, steps, fitted, may_be_drift and has_cause and not was_unknown, is_proven)


def _are_repriced(reports: Sequence[Judgement], old: Vector, new: Vector) -> bool:
    points = (each.report for each in reports)
    return any(abs(point.counted(new) - point.counted(old)) > noise_at(point.size) for point in points)


def _plain_shift(reports: Sequence[Judgement], steps: Sequence[Step], slopes: Slopes) -> Shift | None:
    """So many more tokens, so much more of everything, or both: whichever suits the jumps and the steps since."""
    jumps = [(each.step.miss(slopes.values), each.report.size) for each in reports if each.is_jump]
    if not jumps or not all(each.verdict.is_a_size for each in reports):
        return None

    def mean_z_score(shift: Shift) -> float:
        scaled = slopes.scaled(shift.ratio).values
        of_jumps = (abs(shift.applied_to(size - miss) - size) / noise_at(size) for miss, size in jumps)
        return max(fmean(of_jumps), fmean([0.0, *(abs(step.miss(scaled)) / step.noise for step in steps)]))

    tokens = median(miss for miss, _ in jumps)
    ratio = median(size / max(size - miss, 1.0) for miss, size in jumps)
    shifts = [Shift(1.0, tokens), Shift(ratio, 0.0)]
    before, after = [size - miss for miss, size in jumps], [size for _, size in jumps]
    if len(jumps) > 2 and max(before) > 2 * min(before) > 0:  # enough to tell a ratio and an offset apart
        shifts.append(Shift(*linear_regression(before, after)))
    best = min(shifts, key=mean_z_score)
    return best if mean_z_score(best) < BOUND_STDDEVS and 1 / 2 < best.ratio < 2 else None


def _steps_within(reports: Sequence[Judgement]) -> tuple[Step, ...]:
    steps = []
    last_turns: dict[int, Point] = {}
    last_with_tools: dict[int, Point] = {}
    for each in reports:
        report = each.report
        if earlier := last_turns.get(report.conversation) or last_with_tools.get(report.tools[0]):
            steps.append(Step.between(earlier, report, each.caller))
        last_turns[report.conversation] = last_with_tools[report.tools[0]] = report
    return tuple(steps)


def _share_an_offset(reports: Sequence[Judgement], slopes: Vector) -> bool:
    """Running totals share none. Prompts that were cut to one size share only one that is below zero."""
    offsets = [each.report.offset(slopes) for each in reports]
    middle, noise = median(offsets), NOISE_TOKENS + USUAL_TEXT_ERROR * max(each.report.raw for each in reports)
    if any(each.verdict is Verdict.TRUNCATED for each in reports) and middle < -noise:
        return False
    return all(abs(offset - middle) <= BOUND_STDDEVS * noise for offset in offsets)
