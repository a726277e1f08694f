"""Score a log: predict each call, then learn from it."""

from collections import Counter, defaultdict
from collections.abc import Callable
from statistics import fmean, median, quantiles

from msgspec import Struct
from msgspec.structs import astuple

from tokensvc.agents.log_reader import Record
from tokensvc.calibration.scorecard import Score
from tokensvc.logs.calls import LoggedCall
from tokensvc.logs.folding import Folder
from tokensvc.logs.lines import noting
from tokensvc.logs.spool import Entry, Spool
from tokensvc.schemas.fields import MAX_TOKENS
from tokensvc.service.calibrations import iter_calibrations
from tokensvc.service.counting import count_measured
from tokensvc.service.reports import record
from tokensvc.service.store import Store
from tokensvc.storage.routes import RouteKey

_MEDIA_TAGS = ("image", "document")


class Accuracy(Struct, frozen=True):
    """Errors are fractions of the reported size. Those that name no other statistic are means."""

    scored: int
    error_before: float | None = None
    error_after: float | None = None
    median_error_after: float | None = None
    p90_error_after: float | None = None
    bound_held: float | None = None


class RouteAccuracy(Struct, frozen=True):
    gateway: str
    model: str
    samples: int
    factor: float
    offset: int
    accuracy: Accuracy


class Results(Struct, frozen=True):
    calls: int
    accuracy: Accuracy
    routes: list[RouteAccuracy]
    partial_calls: int = 0  # whose log lacks their tools or system text
    set_aside: dict[str, int] = {}  # how many reports, for each reason


def is_fit_to_score(call: Record, reported: int, min_tokens: int) -> bool:
    tags = call.get("tags")
    has_media = isinstance(tags, list) and any(tag in _MEDIA_TAGS for tag in tags)
    return call.get("countable") is not False and reported >= min_tokens and not has_media


class Evaluation:
    """`store` should start empty, and learns from every call."""

    def __init__(self, store: Store, min_tokens: int) -> None:
        self._store = store
        self._min_tokens = min_tokens
        self._folder = Folder()
        self._calls = self._partial_calls = 0
        self._set_aside = Counter[str]()
        self._scores: dict[RouteKey, list[Score]] = defaultdict(list)

    def run(self, spool: Spool, entries: list[Entry], done: Callable[[Entry, str | None], None]) -> None:
        """`done` is told of each call, with its fault if it has one."""
        for entry in entries:
            faults: list[str] = []
            with noting(faults):
                self.add(spool.load(entry))
            done(entry, next(iter(faults), None))

    def add(self, call: LoggedCall) -> None:
        store, count = self._store, None
        report = call.read(store, self._folder.measure)
        if (request := report.request) and call.fields.get("request") is not None:
            route = store.routes.for_caller(report.caller)
            count = count_measured(route, report.caller, request.prompt, request.measure, report.received_at)
        [recorded] = record(store, [report], keeps_turns=False)
        self._calls += 1
        self._partial_calls += call.origin.is_partial
        if call.failed or call.origin.lacks_prompt:
            return
        stated, outcome = call.stated_size, recorded.outcome
        if outcome.reason:
            self._set_aside[outcome.reason] += 1
        reported = int(stated) if isinstance(stated, int | float) and 0 <= stated <= MAX_TOKENS else outcome.reported
        # A session's first call is mostly tools and system text, which its log does not show.
        is_foreseeable = not call.origin.is_partial or (count is not None and count.basis == "anchored")
        if reported and is_foreseeable and is_fit_to_score(call.fields, reported, self._min_tokens):
            # A `text`, `message` or `raw` cannot be counted as a request, but the route notes what it expected of one.
            noted = outcome.raw or 0, outcome.predicted or 0, outcome.bound or 0
            raw, estimate, bound = (count.raw, count.estimate, count.tokens) if count else noted
            self._scores[call.route].append(Score.of(reported, raw, estimate, bound))

    def results(self) -> Results:
        routes = []
        for route in sorted(iter_calibrations(self._store), key=lambda r: (r.model, r.gateway)):
            accuracy = _accuracy(self._scores[RouteKey(route.gateway, route.model)])
            routes.append(
                RouteAccuracy(route.gateway, route.model, route.samples, route.factor, route.offset, accuracy)
            )
        return Results(
            self._calls,
            _accuracy([score for own in self._scores.values() for score in own]),
            routes,
            self._partial_calls,
            dict(self._set_aside.most_common()),
        )


def _accuracy(scores: list[Score]) -> Accuracy:
    if not scores:
        return Accuracy(0)
    before, after, held, *_ = zip(*map(astuple, scores), strict=True)
    p90 = quantiles(after, n=10, method="inclusive")[-1] if len(after) > 1 else after[0]
    return Accuracy(len(scores), fmean(before), fmean(after), median(after), p90, fmean(held))
