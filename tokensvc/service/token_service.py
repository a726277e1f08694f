"""TokenService: the use cases as the methods of a Python library."""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Self, Unpack

from tokensvc.conversations import views
from tokensvc.errors import InvalidInputError
from tokensvc.schemas.fields import (
    BatchFields,
    CacheDropFields,
    ContextFields,
    ConversationPageFields,
    CostFields,
    CountFields,
    EditorLimits,
    ErrorFields,
    EventsFields,
    OverrideFields,
    RollbackFields,
    SummarizeFields,
    UsageFields,
)
from tokensvc.schemas.replies import (
    BatchCount,
    CacheCheck,
    CacheNotices,
    CalibrationDetail,
    CalibrationList,
    CalibrationSummary,
    ContextPlan,
    ConversationDetail,
    ConversationList,
    Costs,
    Count,
    ErrorReceipt,
    ModelInfo,
    Rollback,
    SummaryCheck,
    UsageReceipt,
)
from tokensvc.schemas.validation import known_keywords
from tokensvc.service import calibrations, checks, counting, reports
from tokensvc.service.reported_call import ReportedCall, read_usage_report
from tokensvc.service.store import Store
from tokensvc.service.subjects import DEFAULT_GATEWAY, route_key
from tokensvc.storage.routes import RouteKey


class TokenService:
    """Thread-safe. Methods take the HTTP API's fields as keywords and return its replies as objects.

    `database` is a SQLite path, a `postgresql://` URL or ":memory:". It defaults to $TOKENSVC_DATABASE, then to a
    file in the user's data folder. `inflation` applies after a refusal that leaves nothing to compute one from.
    `priors` is a file that replaces the shipped priors, and `clock` gives Unix seconds.
    """

    def __init__(
        self,
        database: str | os.PathLike[str] | None = None,
        *,
        inflation: float = 1.5,
        priors: str | os.PathLike[str] | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._store = Store(database, inflation=inflation, priors=priors, clock=clock)

    def count(self, /, **fields: Unpack[CountFields]) -> Count:
        return counting.count(self._store, known_keywords(fields, CountFields))

    def count_batch(self, /, **fields: Unpack[BatchFields]) -> BatchCount:
        return counting.count_batch(self._store, known_keywords(fields, BatchFields))

    def report_usage(self, /, **fields: Unpack[UsageFields]) -> UsageReceipt:
        """Returns once the report is durable."""
        return reports.report_usage(self._store, known_keywords(fields, UsageFields))

    def report_usages(self, usages: Iterable[Mapping[str, Any]], /) -> list[UsageReceipt | InvalidInputError]:
        """Several of `report_usage` in one transaction. A bad report gives its error, and the rest go in."""
        calls: list[ReportedCall | InvalidInputError] = []
        for fields in usages:
            try:
                calls.append(read_usage_report(self._store, known_keywords(fields, UsageFields)))
            except InvalidInputError as error:
                calls.append(error)
        recorded = iter(reports.record(self._store, [each for each in calls if isinstance(each, ReportedCall)]))
        return [next(recorded).usage_receipt() if isinstance(each, ReportedCall) else each for each in calls]

    def report_error(self, /, **fields: Unpack[ErrorFields]) -> ErrorReceipt:
        return reports.report_error(self._store, known_keywords(fields, ErrorFields))

    def get_model(
        self, model: str, gateway: str | None = None, *, client: str | None = None, **limits: Unpack[EditorLimits]
    ) -> ModelInfo:
        """With the limits that bind `client`: its own refusals do, even before they bind the route."""
        return calibrations.get_model(
            self._store, route_key(model, gateway), client, known_keywords(limits, EditorLimits)
        )

    def override_model(self, /, model: str, gateway: str | None = None, **fields: Unpack[OverrideFields]) -> ModelInfo:
        return calibrations.override_model(self._store, route_key(model, gateway), fields)

    def list_calibrations(self, gateway: str | None = None) -> CalibrationList:
        """Every route that has had feedback, or those of one gateway."""
        return CalibrationList(list(calibrations.list_calibrations(self._store, gateway, {})))

    def iter_calibrations(self, gateway: str | None = None) -> Iterator[CalibrationSummary]:
        """The rows of `list_calibrations` in no stated order, without holding them all in memory."""
        return calibrations.iter_calibrations(self._store, gateway)

    def get_calibration(self, model: str, gateway: str | None = None) -> CalibrationDetail:
        return calibrations.get_calibration(self._store, route_key(model, gateway))

    def delete_calibration(self, model: str, gateway: str | None = None) -> None:
        """Forget what the route has learned. Its overrides stay."""
        calibrations.delete_calibration(self._store, route_key(model, gateway))

    def check_summarize(self, /, **fields: Unpack[SummarizeFields]) -> SummaryCheck:
        return checks.check_summarize(self._store, known_keywords(fields, SummarizeFields))

    def check_cache_drop(self, /, **fields: Unpack[CacheDropFields]) -> CacheCheck:
        return checks.check_cache_drop(known_keywords(fields, CacheDropFields))

    def plan_context(self, conversation: str, /, **fields: Unpack[ContextFields]) -> ContextPlan:
        """The given history is not changed. The reply shares its unedited messages with it."""
        return checks.plan_context(self._store, conversation, known_keywords(fields, ContextFields))

    def rollback_context(self, conversation: str, /, **fields: Unpack[RollbackFields]) -> Rollback:
        return checks.rollback_context(self._store, conversation, known_keywords(fields, RollbackFields))

    def observe_events(self, conversation: str, /, **fields: Unpack[EventsFields]) -> CacheNotices:
        return checks.observe_events(self._store, conversation, known_keywords(fields, EventsFields))

    def list_conversations(
        self, gateway: str | None = None, **page: Unpack[ConversationPageFields]
    ) -> ConversationList:
        """A page of the conversations that reports have formed, newest first."""
        return views.list_conversations(
            self._store.database, gateway, known_keywords(page, ConversationPageFields), self._store.now()
        )

    def get_conversation(self, conversation: str, /) -> ConversationDetail:
        return views.get_conversation(self._store.database, conversation, self._store.now())

    def get_costs(self, gateway: str | None = None, **fields: Unpack[CostFields]) -> Costs:
        """What calls and cache misses cost, by cause, project, agent and day."""
        return views.get_costs(self._store.database, gateway, known_keywords(fields, CostFields), self._store.now())

    def delete_conversation(self, conversation: str, /) -> None:
        checks.state_of(self._store, conversation).delete()

    def is_loaded(self, model: str, gateway: str | None = None, family: str | None = None) -> bool:
        """Whether counting on this route needs memory alone, so that an event loop can afford a small count."""
        return self._store.routes.holds(RouteKey(gateway or DEFAULT_GATEWAY, model), family)

    def is_database_available(self) -> bool:
        """As of the last background check, a fraction of a second ago."""
        return self._store.is_database_available()

    def prune(self) -> None:
        """Delete what has expired. This also runs by itself, every ten minutes."""
        self._store.prune()

    def close(self) -> None:
        self._store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
