"""Learn from proxied calls in a thread of their own, so that no call waits for the tokenizer or the database."""

import logging
import re
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from queue import SimpleQueue
from typing import Any

from tokensvc.errors import InvalidInputError, StorageError
from tokensvc.feedback.exchange import Exchange, NothingToReportError
from tokensvc.proxy.decoding import decoded
from tokensvc.proxy.totals import RunTotals
from tokensvc.schemas.replies import ErrorReceipt
from tokensvc.service import TokenService
from tokensvc.service.reported_call import Origin
from tokensvc.service.subjects import caller_of
from tokensvc.service.token_service import report_call

MOST_WAITING_BYTES = 256 * 2**20
_CALL_BYTES = 16 * 1024  # about what a call holds besides its body
_MOST_WARNINGS = 10_000
_CLOSING_SECONDS = 10.0
_FIGURES = re.compile(r"\d[\d,.]*")

logger = logging.getLogger("tokensvc")


@dataclass(frozen=True)
class ProxiedCall:
    exchange: Exchange
    gateway: str
    client: str | None
    encoding: str  # of the request's body

    def fields(self) -> dict[str, Any]:
        exchange = replace(self.exchange, body=decoded(self.exchange.body, self.encoding))
        return {**exchange.subject(), "gateway": self.gateway, "client": self.client}


class BackgroundLearner:
    def __init__(
        self, service: TokenService, show: Callable[[str], None] = logger.warning, totals: RunTotals | None = None
    ) -> None:
        self._service, self._show, self._totals = service, show, totals
        self._waiting: SimpleQueue[tuple[ProxiedCall, int] | None] = SimpleQueue()
        self._waiting_bytes = 0
        self._warned: set[object] = set()
        self._lock = threading.Lock()
        self._thread = threading.Thread(target=self._learn_all, name="tokensvc-proxy", daemon=True)
        self._thread.start()

    def submit(self, call: ProxiedCall) -> None:
        size = call.exchange.size + _CALL_BYTES
        with self._lock:
            if has_room := self._waiting_bytes + size <= MOST_WAITING_BYTES:
                self._waiting_bytes += size
                self._waiting.put((call, size))
        if not has_room:
            self.explain(call.gateway, None, "calls arrive faster than they can be learned from")

    def estimate(self, call: ProxiedCall) -> int:
        return self._service.count(**call.fields()).estimate

    def explain(self, gateway: str, model: str | None, cause: str, result: str = "taught nothing") -> None:
        """Say why a call taught nothing, once for each route and cause, whatever the sizes in it."""
        route = f"{gateway}, {model!r}" if model else gateway
        is_status = cause.startswith("the upstream answered")
        self.warn(f"{route}: a call {result}: {cause}", (route, cause if is_status else _FIGURES.sub("", cause)))

    def warn(self, text: str, kind: object = None) -> None:
        with self._lock:
            if (kind or text) in self._warned:
                return
            if len(self._warned) >= _MOST_WARNINGS:
                self._warned.clear()
            self._warned.add(kind or text)
        self._show(text)

    def close(self) -> None:
        self._waiting.put(None)
        self._thread.join(_CLOSING_SECONDS)
        if self._thread.is_alive():
            self.warn("the last calls taught nothing: they were still waiting when the proxy stopped")

    def _learn_all(self) -> None:
        while waiting := self._waiting.get():
            self._learn(waiting[0])
            with self._lock:
                self._waiting_bytes -= waiting[1]
            del waiting  # or the prompt would stay in memory until the next call

    def _learn(self, call: ProxiedCall) -> None:
        model, cause = None, None
        try:
            fields = call.fields()
            model = caller_of(fields, fields["request"]).key.model  # type: ignore[arg-type]
            if self._totals and not call.exchange.reply.only_counts:
                self._totals.note_call(call.gateway, model)
            self._report(call, model, fields | call.exchange.outcome())
        except (NothingToReportError, InvalidInputError) as error:
            cause = str(error)
        except StorageError as error:
            cause = f"the database is unavailable: {error}"
        except Exception as error:
            # The message could quote the prompt.
            cause = f"tokensvc has a fault ({type(error).__name__})"
        if cause:
            self.explain(call.gateway, model, cause)

    def _report(self, call: ProxiedCall, model: str, fields: dict[str, Any]) -> None:
        only_counted = call.exchange.reply.only_counts
        totals = None if only_counted else self._totals
        on_cache_drop = partial(totals.note_cache_drop, call.gateway, model) if totals else None
        origin = Origin(only_counted=only_counted, on_cache_drop=on_cache_drop)
        receipt = report_call(self._service, fields, "error" in fields, origin)
        if isinstance(receipt, ErrorReceipt):
            if totals:
                totals.note_refusal(call.gateway, model)
            return
        if not receipt.accepted:
            self.explain(call.gateway, model, str(receipt.reason), "was set aside")
        if totals:
            totals.note_usage(call.gateway, model, receipt, self._service.count(**fields))
