"""TokenService: every use case, for the HTTP API, the command line and Python programs alike."""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self, Unpack

from tokensvc.calibration.fragments import MAX_INFLATION
from tokensvc.catalog import Catalog
from tokensvc.counting import workers
from tokensvc.counting.speedups import other_cores
from tokensvc.errors import InvalidInputError
from tokensvc.schemas.fields import (
    BatchFields,
    CacheDropFields,
    ContextFields,
    CountFields,
    EditorLimits,
    ErrorFields,
    EventsFields,
    OverrideFields,
    PageFields,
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
    Count,
    ErrorReceipt,
    ModelInfo,
    Rollback,
    SummaryCheck,
    UsageReceipt,
)
from tokensvc.schemas.validation import valid_name, validated
from tokensvc.service import calibrations, checks, conversation_views, conversations, counting, feedback, models
from tokensvc.service.attention import by_attention
from tokensvc.service.fitting import Fitting
from tokensvc.service.reported_call import Origin
from tokensvc.service.route_book import RouteBook
from tokensvc.service.subjects import DEFAULT_GATEWAY, caller_of, route_key
from tokensvc.service.upkeep import Upkeep
from tokensvc.storage.conversation_states import delete_idle_conversations
from tokensvc.storage.database import Database
from tokensvc.storage.routes import RouteKey, delete_receipts_before
from tokensvc.storage.timelines import delete_old_timelines

_RECEIPTS_LAST = 90 * 24 * 3_600_000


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
        if not 1.0 <= inflation <= MAX_INFLATION:
            raise InvalidInputError("inflation", f"must be from 1 to {MAX_INFLATION:g}")
        self._inflation = inflation
        self._clock = clock
        self._catalog = Catalog(None if priors is None else Path(priors))
        self._database = Database(database)
        self._routes = RouteBook(self._database, self._catalog)
        self._upkeep = Upkeep(self._routes.refresh, self.prune)

    def count(self, /, **fields: Unpack[CountFields]) -> Count:
        return counting.count(self._routes, fields, self._now())

    def count_batch(self, /, **fields: Unpack[BatchFields]) -> BatchCount:
        return counting.count_batch(self._routes, fields, self._now())

    def report_usage(self, /, **fields: Unpack[UsageFields]) -> UsageReceipt:
        """Returns once the report is durable."""
        return feedback.report_usage(self._routes, fields, self._now(), self._inflation)

    def report_usages(self, reports: Iterable[Mapping[str, Any]], /) -> list[UsageReceipt | InvalidInputError]:
        """Several of `report_usage` in one transaction. A bad report gives its error, and the rest go in."""
        return feedback.report_usages(self._routes, reports, self._now(), self._inflation)

    def report_error(self, /, **fields: Unpack[ErrorFields]) -> ErrorReceipt:
        return feedback.report_error(self._routes, fields, self._now(), self._inflation)

    def get_model(
        self, model: str, gateway: str | None = None, *, client: str | None = None, **limits: Unpack[EditorLimits]
    ) -> ModelInfo:
        """With the limits that bind `client`: its own refusals do, even before they bind the route."""
        caller = caller_of({"model": model, "gateway": gateway, "client": client})
        return models.describe_model(
            self._routes.for_caller(caller), caller.client, self._now(), validated(limits, EditorLimits)
        )

    def override_model(self, /, model: str, gateway: str | None = None, **fields: Unpack[OverrideFields]) -> ModelInfo:
        return models.override_model(self._routes, self._catalog, route_key(model, gateway), fields, self._now())

    def list_calibrations(self, gateway: str | None = None) -> CalibrationList:
        """Every route that has had feedback, or those of one gateway."""
        return CalibrationList(sorted(self.iter_calibrations(gateway), key=by_attention))

    def iter_calibrations(self, gateway: str | None = None) -> Iterator[CalibrationSummary]:
        """The rows of `list_calibrations` in no stated order, without holding them all in memory."""
        only = None if gateway is None else valid_name(gateway, "gateway")
        return calibrations.iter_calibrations(self._database, self._routes, only, self._now())

    def get_calibration(self, model: str, gateway: str | None = None) -> CalibrationDetail:
        return calibrations.show_calibration(self._database, self._routes, route_key(model, gateway), self._now())

    def delete_calibration(self, model: str, gateway: str | None = None) -> None:
        """Forget what the route has learned. Its overrides stay."""
        calibrations.forget_calibration(self._routes, route_key(model, gateway), self._now())

    def check_summarize(self, /, **fields: Unpack[SummarizeFields]) -> SummaryCheck:
        return checks.check_summarize(self._routes, fields, self._now())

    def check_cache_drop(self, /, **fields: Unpack[CacheDropFields]) -> CacheCheck:
        return checks.check_cache_drop(fields)

    def plan_context(self, conversation: str, /, **fields: Unpack[ContextFields]) -> ContextPlan:
        """The given history is not changed. The reply shares its unedited messages with it."""
        return conversations.plan_context(self._database, self._routes, conversation, fields, self._now())

    def rollback_context(self, conversation: str, /, **fields: Unpack[RollbackFields]) -> Rollback:
        return conversations.rollback_context(self._database, conversation, fields, self._now())

    def observe_events(self, conversation: str, /, **fields: Unpack[EventsFields]) -> CacheNotices:
        return conversations.observe_events(self._database, conversation, fields, self._now())

    def list_conversations(self, gateway: str | None = None, **page: Unpack[PageFields]) -> ConversationList:
        """A page of the conversations that reports have formed, newest first."""
        return conversation_views.list_conversations(self._database, gateway, page, self._now())

    def get_conversation(self, conversation: str, /) -> ConversationDetail:
        return conversation_views.show_conversation(self._database, conversation, self._now())

    def delete_conversation(self, conversation: str, /) -> None:
        conversations.delete_conversation(self._database, conversation)

    def is_loaded(self, model: str, gateway: str | None = None, family: str | None = None) -> bool:
        """Whether counting on this route needs memory alone, so that an event loop can afford a small count."""
        return self._routes.holds(RouteKey(gateway or DEFAULT_GATEWAY, model), family)

    def is_database_available(self) -> bool:
        """As of the last background check, a fraction of a second ago."""
        return self._upkeep.problem is None and not self._database.is_stalled

    def prune(self) -> None:
        """Delete what has expired. This also runs by itself, every ten minutes."""
        delete_receipts_before(self._database, self._now() - _RECEIPTS_LAST)
        delete_idle_conversations(self._database, self._now())
        delete_old_timelines(self._database, self._now())

    def close(self) -> None:
        self._upkeep.stop()
        self._database.close()
        other_cores.stop()
        workers.stop_idle()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _now(self) -> int:
        return int(self._clock() * 1000)


def report_call(
    service: TokenService, fields: Mapping[str, Any], failed: bool, origin: Origin
) -> UsageReceipt | ErrorReceipt:
    """For the proxy and for logs. It is no method, because every method of the service is a promise to its users."""
    report = feedback.report_error if failed else feedback.report_usage
    return report(service._routes, fields, service._now(), service._inflation, origin)


def fitting_for(service: TokenService, window: int | None) -> Fitting:
    """For the proxy."""
    return Fitting(service._database, service._routes, service._now, window)
