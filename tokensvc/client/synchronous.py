"""The client that waits."""

from collections.abc import Mapping
from typing import Any, Self, Unpack

import httpx2

from tokensvc.client.base_client import BaseClient
from tokensvc.client.connection import Reply, checked, conversation_path, encode, reply_of
from tokensvc.client.outbox import FLUSH_SECONDS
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


class TokenClient(BaseClient):
    """`TokenService`'s methods, replies and errors, over HTTP. Thread-safe."""

    def count(self, /, **fields: Unpack[CountFields]) -> Count:
        return self._post("/count", known_keywords(fields, CountFields), Count)

    def count_batch(self, /, **fields: Unpack[BatchFields]) -> BatchCount:
        return self._post("/count/batch", known_keywords(fields, BatchFields), BatchCount)

    def report_usage(self, /, **fields: Unpack[UsageFields]) -> UsageReceipt:
        return self._post("/feedback/usage", known_keywords(fields, UsageFields), UsageReceipt)

    def report_error(self, /, **fields: Unpack[ErrorFields]) -> ErrorReceipt:
        return self._post("/feedback/error", known_keywords(fields, ErrorFields), ErrorReceipt)

    def get_model(
        self, model: str, gateway: str | None = None, *, client: str | None = None, **limits: Unpack[EditorLimits]
    ) -> ModelInfo:
        path = self._connection.path(
            "models",
            model,
            gateway,
            {"client": client or self._connection.client or None, **known_keywords(limits, EditorLimits)},
        )
        return reply_of(self._send("GET", path), ModelInfo)

    def override_model(self, /, model: str, gateway: str | None = None, **fields: Unpack[OverrideFields]) -> ModelInfo:
        return reply_of(self._send("PUT", self._connection.path("models", model, gateway), encode(fields)), ModelInfo)

    def list_calibrations(self, gateway: str | None = None) -> CalibrationList:
        return reply_of(self._send("GET", self._connection.path("calibrations", None, gateway)), CalibrationList)

    def get_calibration(self, model: str, gateway: str | None = None) -> CalibrationDetail:
        return reply_of(self._send("GET", self._connection.path("calibrations", model, gateway)), CalibrationDetail)

    def delete_calibration(self, model: str, gateway: str | None = None) -> None:
        self._send("DELETE", self._connection.path("calibrations", model, gateway))

    def check_summarize(self, /, **fields: Unpack[SummarizeFields]) -> SummaryCheck:
        return self._post("/checks/summarize", known_keywords(fields, SummarizeFields), SummaryCheck)

    def check_cache_drop(self, /, **fields: Unpack[CacheDropFields]) -> CacheCheck:
        return self._post("/checks/cache-drop", known_keywords(fields, CacheDropFields), CacheCheck)

    def plan_context(self, conversation: str, /, **fields: Unpack[ContextFields]) -> ContextPlan:
        return self._post(
            conversation_path(conversation, "context"), known_keywords(fields, ContextFields), ContextPlan
        )

    def rollback_context(self, conversation: str, /, **fields: Unpack[RollbackFields]) -> Rollback:
        return self._post(conversation_path(conversation, "rollback"), known_keywords(fields, RollbackFields), Rollback)

    def observe_events(self, conversation: str, /, **fields: Unpack[EventsFields]) -> CacheNotices:
        return self._post(conversation_path(conversation, "events"), known_keywords(fields, EventsFields), CacheNotices)

    def list_conversations(
        self, gateway: str | None = None, **page: Unpack[ConversationPageFields]
    ) -> ConversationList:
        path = self._connection.path("conversations", None, gateway, known_keywords(page, ConversationPageFields))
        return reply_of(self._send("GET", path), ConversationList)

    def get_conversation(self, conversation: str, /) -> ConversationDetail:
        return reply_of(self._send("GET", conversation_path(conversation)), ConversationDetail)

    def get_costs(self, gateway: str | None = None, **fields: Unpack[CostFields]) -> Costs:
        path = self._connection.path("costs", None, gateway, known_keywords(fields, CostFields))
        return reply_of(self._send("GET", path), Costs)

    def delete_conversation(self, conversation: str, /) -> None:
        self._send("DELETE", conversation_path(conversation))

    def flush(self, timeout: float = FLUSH_SECONDS) -> bool:
        """Wait until wrapped clients' reports have been sent or given up. False if the time ran out first."""
        return self._outbox.flush(timeout)

    def close(self) -> None:
        """Flush, then close the connections. Wrapped clients go on working, and report no more."""
        self._outbox.close()
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _connect(self) -> None:
        self._http = httpx2.Client(**self._connection.http_options())

    def _post(self, path: str, fields: Mapping[str, Any], kind: type[Reply]) -> Reply:
        return reply_of(self._send("POST", path, self._connection.body(fields)), kind)

    def _send(self, method: str, path: str, body: bytes | None = None) -> httpx2.Response:
        with self._connection.reaching():
            return checked(self._http.request(method, path, content=body))
