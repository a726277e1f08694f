"""From reports to an estimate and its bound:

known conversation:  its last reported size + slopes x (what was added since)
anything else:       slopes x content + the offset of the nearest kind of request
"""

from functools import cached_property
from math import hypot, inf

from msgspec import Struct
from msgspec.structs import replace

from tokensvc.calibration.anchors import Anchors
from tokensvc.calibration.misses import (
    REMEMBERED_REPORTS,
    WATCHED_REPORTS,
    Miss,
    recurring_miss,
    remembering,
    since_change,
)
from tokensvc.calibration.offsets import WHOLE_ROUTE, Openings, is_possible, kinds_of, nearest_report, with_report
from tokensvc.calibration.point import Point, Step, Vector, dot
from tokensvc.calibration.slopes import (
    LEAST_RATIO,
    NO_SLOPES,
    Slopes,
    dissenters,
    fit_slopes,
    has_weight,
    step_between,
    with_step,
)
from tokensvc.catalog.fitted import Prior

_MOST_CLIENTS = 32
_POOLED_STEPS, _LEAST_STEPS_EACH, _REFIT_EVERY = 64, 4, 8
_VOTE_LASTS = 3_600_000
# Hosts add prompts that no rule knows, and agents' turns hold reminders and reasoning that requests do not show.
_HIDDEN_IF_UNSEEN, _LEAST_HIDDEN, _MOST_HIDDEN, _HIDDEN_SHARE = 400.0, 250.0, 800.0, 0.02
_DEVIATIONS = 3.0
_HEADROOM = 1.3
_LEAST_JUMP, _ODD_TEXT_SHARE = 100.0, 0.6


class Prediction(Struct, frozen=True, gc=False):
    raw: float
    estimate: float
    margin: float
    base: Point | None  # the report that it rests on
    anchored: bool
    new: float  # tokens that only one of the request and the base holds


class ClientReports(Struct, frozen=True):
    number: int = 0  # of its last report
    at: int = 0
    openings: Openings = {}
    steps: tuple[Step, ...] = ()


class Learner(Struct, frozen=True, dict=True):
    reports: int = 0
    slopes: Slopes = Slopes()
    start: Vector = NO_SLOPES  # the slopes before the last drift
    clients: dict[str, ClientReports] = {}  # the one with the latest call comes last
    dissenters: tuple[str, ...] = ()
    misses: tuple[Miss, ...] = ()  # of estimates that were too low
    watched: tuple[Miss, ...] = ()  # of the last few reports
    anchors: Anchors = Anchors()
    drifted_at: float = -inf  # a report's number

    def predict(self, request: Point, prior: Prior, client: str | None, use_anchors: bool = True) -> Prediction:
        """With no `client`, for the route as most of its clients see it."""
        slopes, error = self.slopes.values, self._text_error(prior)
        anchor = self.anchors.find(request) if use_anchors else None
        own_last = (each.report for each in reversed(self.watched) if each.client == client)
        base = anchor or next(filter(request.seems_to_extend, own_last), None) or self._nearest_report(request, client)
        new, offset = request.content, 0.0
        if base:
            shared = request.shared_with(base)
            new, offset = request.content + base.content - 2 * shared, base.offset(slopes)
            if offset and not anchor:
                # The other report's own text and tools were counted with an error, which must not pass for an offset.
                tools_noise = prior.tools_error * base.tools[1] * (base.tools != request.tools)
                noise = 2 * error * (base.content - shared) + tools_noise + base.doubt
                offset *= offset**2 / (offset**2 + noise**2)
        estimate = max(request.raw + dot(request.vector, slopes) + offset, LEAST_RATIO * request.text)

        misses = [miss for miss in self.misses if miss.bears_on(request, anchor is not None)]
        measured = _HEADROOM * recurring_miss(misses, request.raw, self._caller(client), slopes)
        margin = max(_expected_margin(request, base, new, error, prior), measured)
        margin += max(0.0, request.unread - (anchor.unread if anchor else 0.0))
        return Prediction(request.raw, max(estimate, min(request.raw, 1.0)), margin, base, anchor is not None, new)

    def offset(self, client: str | None = None) -> float:
        """Of the whole route."""
        report = nearest_report(self._openings, [WHOLE_ROUTE], client, self.slopes.values, inf)
        return report.offset(self.slopes.values) if report else 0.0

    def learn(self, report: Point, prediction: Prediction, prior: Prior, client: str, at: int) -> "Learner":
        """`report` holds its size, and `prediction` was made for it. Every report anchors; medians decide the rest."""
        number, anchor = self.reports + 1, prediction.base if prediction.anchored else None
        # Two requests can share an opening message, and little else.
        continues = anchor is not None and (report.extends(anchor) or len(report.prefixes) > 2)
        report = replace(report, number=number, conversation=anchor.conversation if anchor and continues else number)
        miss = self._miss(report, prediction, prior, client)
        if miss.evidence(self.slopes.values) > 1:
            report = replace(report, jump=1 if miss.step.miss(self.slopes.values) > 0 else -1)
        learner = replace(self, reports=number, anchors=self.anchors.adding(report))
        # What a partial report hides cancels out only against the turn before it.
        is_next_turn = anchor is not None and continues and anchor.head == report.head
        if report.unread or (anchor and anchor.unread) or (report.is_partial and not is_next_turn):
            return learner

        own = self.clients.get(client, ClientReports())
        alike = own.openings.get(kinds_of(report)[0])
        earlier = anchor or (max(alike, key=lambda each: each.number) if alike else None)
        step = step_between(earlier, report) if earlier and earlier.tools == report.tools else None
        openings = (
            own.openings if report.is_partial else with_report(own.openings, report, anchor if continues else None)
        )
        clients = {name: other for name, other in self.clients.items() if name != client}
        clients[client] = ClientReports(
            number, max(at, own.at), openings, with_step(own.steps, step) if step else own.steps
        )
        met = replace(miss, step=Step.between(prediction.base or report, report))
        learner = replace(
            learner,
            clients=dict(sorted(clients.items(), key=lambda each: each[1].at)[-_MOST_CLIENTS:]),
            misses=remembering(
                self.misses, met, self.slopes.values, is_sum=bool(anchor and anchor.jump == report.jump == 1)
            ),
            watched=self.watched if report.is_partial else (*self.watched, miss)[-WATCHED_REPORTS:],
        )
        # Fitting is most of a report's cost, and hardly moves for a step that it foresaw.
        is_due = step and (number % _REFIT_EVERY == 0 or not self.slopes.foresaw(step))
        return learner._refitted() if is_due else learner

    def after_drift(self, at: int) -> "tuple[Learner, float] | None":
        """If the gateway has changed: a learner that has forgotten what came before, and the relative change."""
        is_alone = sum(at - client.at < _VOTE_LASTS for client in self.clients.values()) == 1
        off = since_change(self.watched, self.slopes.values, is_alone)
        if not off:
            return None
        since = off[0][0].report.number
        clients = {}
        for name, client in self.clients.items():
            openings: Openings = {}
            for miss, _ in reversed(off):
                openings = with_report(openings, miss.report, None) if miss.client == name else openings
            steps = tuple(step for step in client.steps if step.number >= since)
            clients[name] = replace(client, openings=openings, steps=steps)
        # A change explains its misses. A second one so soon means two backends, which the bound must cover.
        is_restless = since - self.drifted_at < REMEMBERED_REPORTS
        misses = tuple(miss for miss in self.misses if is_restless or miss.report.number < since)
        anchors = Anchors.of([anchor for anchor in self.anchors.all() if anchor.number >= since])
        learner = Learner(self.reports, start=self.slopes.values, clients=clients, misses=misses, anchors=anchors)
        # The error that was measured since then is the change itself, and says nothing of the text.
        learner = replace(learner, slopes=replace(self.slopes, error=off[0][0].error), drifted_at=since)._refitted()
        if not all(is_possible(miss.report, learner.slopes.values) for miss, _ in off):
            return None
        change = sum(tokens for _, tokens in off)
        return learner, change / max(sum(miss.report.size for miss, _ in off) - change, 1.0)

    @cached_property
    def _openings(self) -> dict[str, Openings]:
        return {name: client.openings for name, client in self.clients.items() if name not in self.dissenters}

    def _caller(self, client: str | None) -> str | None:
        """A lone client's misses are everyone's."""
        return None if len(self.clients) == 1 else client or ""

    def _nearest_report(self, request: Point, client: str | None, before: float = inf) -> Point | None:
        return nearest_report(self._openings, [*kinds_of(request), WHOLE_ROUTE], client, self.slopes.values, before)

    def _text_error(self, prior: Prior) -> float:
        return prior.text_error if self.slopes.error is None else self.slopes.error

    def _miss(self, report: Point, prediction: Prediction, prior: Prior, client: str) -> Miss:
        """Against what came before the watched reports, which a change has not reached."""
        before = self.watched[0].report.number if self.watched else report.number
        base = prediction.base if prediction.anchored else self._nearest_report(report, client, before)
        if base is None or base.tools != report.tools or not (prediction.anchored or base.head == report.head):
            base = report
        slopes, earlier = self.slopes.values, [miss for miss in self.misses if miss.report.number < before]
        jumps = [miss for miss in earlier if (miss.evidence(slopes) > 1 if miss.anchored else not prediction.anchored)]
        usual = recurring_miss(jumps, report.raw, self._caller(client), slopes)
        expected = _DEVIATIONS * (self._text_error(prior) * prediction.new + abs(report.doubt - base.doubt))
        leeway = _ODD_TEXT_SHARE * prediction.new if prediction.anchored else inf
        # Until the slopes are measured, a miss that they could explain is no sign of a change.
        unlearned = leeway if prediction.anchored and self.slopes.error is None else 0.0
        noise = _LEAST_JUMP + max(expected, usual, unlearned)
        return Miss(report, Step.between(base, report), client, prediction.anchored, noise, leeway, self.slopes.error)

    def _refitted(self) -> "Learner":
        steps = {name: client.steps for name, client in self.clients.items() if client.steps}
        voters = {name: self.clients[name] for name in steps if has_weight(steps[name])}
        newest = max((client.at for client in voters.values()), default=0)
        is_active = {
            name: self.reports - client.number < WATCHED_REPORTS
            for name, client in voters.items()
            if newest - client.at < _VOTE_LASTS
        }
        outvoted = dissenters({name: steps[name] for name in voters}, self.slopes, is_active)
        each = max(_POOLED_STEPS // max(len(steps), 1), _LEAST_STEPS_EACH)
        pooled = [step for name, own in steps.items() if name not in outvoted for step in own[-each:]]
        slopes = fit_slopes(pooled, self.start)
        # A drift leaves few steps, and the text as easy to count as before.
        slopes = replace(slopes, error=slopes.error or self.slopes.error)
        return replace(self, slopes=slopes, dissenters=tuple(outvoted))


def _expected_margin(request: Point, base: Point | None, new: float, text_error: float, prior: Prior) -> float:
    """For an estimate that rests on `base`, from which the request differs by `new` tokens."""
    hidden = _HIDDEN_IF_UNSEEN
    if base and (base.head, base.settings) == (request.head, request.settings):
        hidden = min(max(_HIDDEN_SHARE * base.size, _LEAST_HIDDEN), _MOST_HIDDEN) if new else 0.0
    tools = 0.0 if base and base.tools == request.tools else prior.tools_error * request.tools[1]
    doubt = abs(request.doubt - base.doubt) if base and request.extends(base) else request.doubt
    return hidden + _DEVIATIONS * hypot(text_error * new, tools, doubt)
