"""The client for asyncio."""

import asyncio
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


class AsyncTokenClient(BaseClient):
    """`TokenClient`, to be awaited."""

    async def count(self, /, **fields: Unpack[CountFields]) -> Count:
        return await self._post("/count", known_keywords(fields, CountFields), Count)

    async def count_batch(self, /, **fields: Unpack[BatchFields]) -> BatchCount:
        return await self._post("/count/batch", known_keywords(fields, BatchFields), BatchCount)

    async def report_usage(self, /, **fields: Unpack[UsageFields]) -> UsageReceipt:
        return await self._post("/feedback/usage", known_keywords(fields, UsageFields), UsageReceipt)

    async def report_error(self, /, **fields: Unpack[ErrorFields]) -> ErrorReceipt:
        return await self._post("/feedback/error", known_keywords(fields, ErrorFields), ErrorReceipt)

    async def get_model(
        self, model: str, gateway: str | None = None, *, client: str | None = None, **limits: Unpack[EditorLimits]
    ) -> ModelInfo:
        path = self._connection.path(
            "models",
            model,
            gateway,
            {"client": client or self._connection.client or None, **known_keywords(limits, EditorLimits)},
        )
        return reply_of(await self._send("GET", path), ModelInfo)

    async def override_model(
        self, /, model: str, gateway: str | None = None, **fields: Unpack[OverrideFields]
    ) -> ModelInfo:
        return reply_of(
            await self._send("PUT", self._connection.path("models", model, gateway), encode(fields)), ModelInfo
        )

    async def list_calibrations(self, gateway: str | None = None) -> CalibrationList:
        return reply_of(await self._send("GET", self._connection.path("calibrations", None, gateway)), CalibrationList)

    async def get_calibration(self, model: str, gateway: str | None = None) -> CalibrationDetail:
        return reply_of(
            await self._send("GET", self._connection.path("calibrations", model, gateway)), CalibrationDetail
        )

    async def delete_calibration(self, model: str, gateway: str | None = None) -> None:
        await self._send("DELETE", self._connection.path("calibrations", model, gateway))

    async def check_summarize(self, /, **fields: Unpack[SummarizeFields]) -> SummaryCheck:
        return await self._post("/checks/summarize", known_keywords(fields, SummarizeFields), SummaryCheck)

    async def check_cache_drop(self, /, **fields: Unpack[CacheDropFields]) -> CacheCheck:
        return await self._post("/checks/cache-drop", known_keywords(fields, CacheDropFields), CacheCheck)

    async def plan_context(self, conversation: str, /, **fields: Unpack[ContextFields]) -> ContextPlan:
        return await self._post(
            conversation_path(conversation, "context"), known_keywords(fields, ContextFields), ContextPlan
        )

    async def rollback_context(self, conversation: str, /, **fields: Unpack[RollbackFields]) -> Rollback:
        return await self._post(
            conversation_path(conversation, "rollback"), known_keywords(fields, RollbackFields), Rollback
        )

    async def observe_events(self, conversation: str, /, **fields: Unpack[EventsFields]) -> CacheNotices:
        return await self._post(
            conversation_path(conversation, "events"), known_keywords(fields, EventsFields), CacheNotices
        )

    async def list_conversations(
        self, gateway: str | None = None, **page: Unpack[ConversationPageFields]
    ) -> ConversationList:
        path = self._connection.path("conversations", None, gateway, known_keywords(page, ConversationPageFields))
        return reply_of(await self._send("GET", path), ConversationList)

    async def get_conversation(self, conversation: str, /) -> ConversationDetail:
        return reply_of(await self._send("GET", conversation_path(conversation)), ConversationDetail)

    async def get_costs(self, gateway: str | None = None, **fields: Unpack[CostFields]) -> Costs:
        path = self._connection.path("costs", None, gateway, known_keywords(fields, CostFields))
        return reply_of(await self._send("GET", path), Costs)

    async def delete_conversation(self, conversation: str, /) -> None:
        await self._send("DELETE", conversation_path(conversation))

    async def flush(self, timeout: float = FLUSH_SECONDS) -> bool:
        return await asyncio.to_thread(self._outbox.flush, timeout)

    async def close(self) -> None:
        await asyncio.to_thread(self._outbox.close)
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _connect(self) -> None:
        self._http = httpx2.AsyncClient(**self._connection.http_options())

    async def _post(self, path: str, fields: Mapping[str, Any], kind: type[Reply]) -> Reply:
        return reply_of(await self._send("POST", path, self._connection.body(fields)), kind)

    async def _send(self, method: str, path: str, body: bytes | None = None) -> httpx2.Response:
        with self._connection.reaching():
            return checked(await self._http.request(method, path, content=body))
