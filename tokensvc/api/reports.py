"""While counts pour in, usage reports wait a moment and are written together, which halves their cost."""

import asyncio
from time import monotonic
from typing import Any

from tokensvc.api import lanes
from tokensvc.errors import InvalidInputError
from tokensvc.schemas.replies import UsageReceipt
from tokensvc.service import TokenService

_GATHER_SECONDS = 0.1
_MOST_GATHERED = 100
# A caller that counts and reports in turn never reaches this, so it never waits.
_BUSY_COUNTS, _BUSY_SECONDS = 32, 0.1


class ReportGatherer:
    """Only the event loop touches it."""

    def __init__(self, service: TokenService) -> None:
        self._service = service
        self._counts = 0
        self._busy_until = self._counting_since = 0.0
        self._gathered: list[tuple[dict[str, Any], int]] = []
        self._writing: asyncio.Task[list[UsageReceipt | InvalidInputError]] | None = None

    def note_count(self) -> None:
        self._counts += 1
        if self._counts % _BUSY_COUNTS == 0:
            now = monotonic()
            if now - self._counting_since < _BUSY_SECONDS:
                self._busy_until = now + _BUSY_SECONDS
            self._counting_since = now

    @property
    def is_busy(self) -> bool:
        return monotonic() < self._busy_until

    async def report(self, fields: dict[str, Any], weight: int) -> UsageReceipt:
        if self._writing is None or len(self._gathered) >= _MOST_GATHERED:
            self._gathered = []
            self._writing = asyncio.create_task(self._write(self._gathered))
        place = len(self._gathered)
        self._gathered.append((fields, weight))
        receipt = (await asyncio.shield(self._writing))[place]
        if isinstance(receipt, InvalidInputError):
            raise receipt
        return receipt

    async def _write(self, gathered: list[tuple[dict[str, Any], int]]) -> list[UsageReceipt | InvalidInputError]:
        await asyncio.sleep(_GATHER_SECONDS)
        if self._gathered is gathered:
            self._gathered, self._writing = [], None
        reports, weights = zip(*gathered, strict=True)
        return await lanes.writing.run(lambda: self._service.report_usages(reports), sum(weights))
