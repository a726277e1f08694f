"""Learn from proxied calls in a thread of their own, so that no call waits for the tokenizer or the database."""

import asyncio
import logging
import re
import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any

from tokensvc.agents import parent_in
from tokensvc.conversations.reported_turn import Session
from tokensvc.counting import measure
from tokensvc.errors import InvalidInputError, StorageError
from tokensvc.feedback.exchange import NothingToReportError
from tokensvc.formats import Prompt, parse_request
from tokensvc.formats.tools import is_run_by_provider
from tokensvc.proxy.calls import Attempt
from tokensvc.proxy.totals import RouteTotals, RunTotals
from tokensvc.schemas.replies import Count, ErrorReceipt, UsageReceipt
from tokensvc.service import counting
from tokensvc.service.reported_call import Origin, read_error_report, read_usage_report
from tokensvc.service.reports import Recorded, record
from tokensvc.service.store import Store
from tokensvc.service.subjects import caller_of
from tokensvc.storage.routes import RouteKey

MAX_WAITING_BYTES = 256 * 2**20
_CALL_BYTES = 16 * 1024  # about what a call holds besides its body
_MAX_WARNINGS = 10_000
_CLOSING_SECONDS = 10.0
_FIGURES = re.compile(r"\d[\d,.]*")

logger = logging.getLogger("tokensvc")


def cause_of(error: Exception) -> str:
    if isinstance(error, NothingToReportError | InvalidInputError):
        return str(error)
    if isinstance(error, StorageError):
        return f"the database is unavailable: {error}"
    return f"tokensvc has a fault ({type(error).__name__})"  # the message could quote the prompt


class BackgroundLearner:
    def __init__(
        self, store: Store, show: Callable[[str], None] = logger.warning, totals: RunTotals | None = None
    ) -> None:
        self._store, self._show, self._totals = store, show, totals
        self._waiting: SimpleQueue[tuple[Attempt, int] | Future[None] | None] = SimpleQueue()
        self._waiting_bytes = self._waiting_calls = 0
        self._warned: set[object] = set()
        self._lock = threading.Lock()
        self._thread = threading.Thread(target=self._learn_all, name="tokensvc-proxy", daemon=True)
        self._thread.start()

    def submit(self, attempt: Attempt) -> None:
        size = attempt.size + _CALL_BYTES
        with self._lock:
            if has_room := self._waiting_bytes + size <= MAX_WAITING_BYTES:
                self._waiting_bytes += size
                self._waiting_calls += 1
                self._waiting.put((attempt, size))
        if not has_room:
            self.explain(attempt.call.gateway, None, "calls arrive faster than they can be learned from")

    async def caught_up(self, seconds: float) -> None:
        """Wait until the calls so far have been learned from, but no longer than this."""
        if self._waiting_calls:
            mark = Future[None]()
            mark.set_running_or_notify_cancel()
            self._waiting.put(mark)
            await asyncio.wait([asyncio.wrap_future(mark)], timeout=seconds)

    def estimate(self, attempt: Attempt) -> int:
        return counting.count(self._store, attempt.fields()).estimate

    def explain(self, gateway: str, model: str | None, cause: str, result: str = "taught nothing") -> None:
        """Say why a call taught nothing, once for each route and cause, whatever the sizes in it."""
        route = f"{gateway}, {model!r}" if model else gateway
        is_status = cause.startswith("the upstream answered")
        self.warn(f"{route}: a call {result}: {cause}", (route, cause if is_status else _FIGURES.sub("", cause)))

    def warn(self, text: str, kind: object = None) -> None:
        with self._lock:
            if (kind or text) in self._warned:
                return
            if len(self._warned) >= _MAX_WARNINGS:
                self._warned.clear()
            self._warned.add(kind or text)
        self._show(text)

    def close(self) -> None:
        self._waiting.put(None)
        self._thread.join(_CLOSING_SECONDS)
        if self._thread.is_alive():
            self.warn(f"{self._waiting_calls:,} calls taught nothing: they were still waiting when the proxy stopped")

    def _learn_all(self) -> None:
        while (waiting := self._waiting.get()) is not None:
            if isinstance(waiting, Future):
                waiting.set_result(None)
                continue
            self._learn(waiting[0])
            with self._lock:
                self._waiting_bytes -= waiting[1]
                self._waiting_calls -= 1
            del waiting  # or the prompt would stay in memory until the next call

    def _learn(self, attempt: Attempt) -> None:
        model = None
        try:
            fields = attempt.fields()
            key = caller_of(fields, fields["request"]).key  # type: ignore[arg-type]
            model = key.model
            self._report(attempt, key, fields)
        except Exception as error:
            self.explain(attempt.call.gateway, model, cause_of(error))

    def _report(self, attempt: Attempt, key: RouteKey, fields: dict[str, Any]) -> None:
        call, fit = attempt.call, attempt.edited.fit if attempt.edited else None
        totals = None if self._totals is None or call.path.only_counts else self._totals[key]
        if totals:
            totals.calls += not attempt.is_resend
            if fit and attempt.reply.has_output:
                totals.fits.append(fit)
                totals.rescued += attempt.is_resend
            elif fit and attempt.is_resend and attempt.invites_retry() and not attempt.was_refused():
                totals.refused_calls -= 1  # the agent got this error, and not the refusal
        prompt = parse_request(fields["request"], call.path.format) if totals or call.session else None
        is_step = prompt is not None and _is_step(prompt)
        fields = {**fields, **attempt.exchange().outcome(), "conversation": call.session if is_step else None}
        session = Session(call.agent, parent=parent_in(call.headers) if is_step else None)
        origin = Origin(only_counted=call.path.only_counts, session=session, fitted=fit)
        read = read_error_report if "error" in fields else read_usage_report
        [recorded] = record(self._store, [read(self._store, fields, origin)])
        receipt = recorded.error_receipt() if "error" in fields else recorded.usage_receipt()
        if totals and recorded.stored_turn:
            totals.cache_drops += recorded.stored_turn.dropped_cache
        if isinstance(receipt, UsageReceipt) and not receipt.accepted:
            self.explain(*key, str(receipt.reason), "was set aside")
        if totals and prompt:
            self._add_to(totals, attempt, prompt, self._count(recorded, prompt), receipt)

    def _count(self, recorded: Recorded, prompt: Prompt) -> Count:
        """With what the call has taught. One that could teach nothing has not been measured yet."""
        call, route = recorded.call, recorded.route
        measured = call.request.measure if call.request else measure(prompt, route.profile)
        return counting.count_measured(route, call.caller, prompt, measured, self._store.now())

    def _add_to(
        self, totals: RouteTotals, attempt: Attempt, prompt: Prompt, count: Count, receipt: UsageReceipt | ErrorReceipt
    ) -> None:
        session, was_refused = attempt.call.session, attempt.was_refused()
        totals.refusals += was_refused
        totals.refused_calls += was_refused and not (attempt.is_resend and attempt.edited)
        if isinstance(receipt, UsageReceipt):
            totals.note_usage(receipt, count)
        size = (receipt.input_tokens if isinstance(receipt, ErrorReceipt) else None) or count.estimate
        is_opening = not any(message.role == "assistant" for message in prompt.messages)
        if attempt.call.asks_for_summary(prompt):
            totals.note_summary(session)
            return
        if is_opening and (was_refused or not receipt.accepted):
            totals.too_long = max(totals.too_long, size)
        if _is_step(prompt) and not was_refused:
            totals.note_step(session, size)


def _is_step(prompt: Prompt) -> bool:
    """A request for a title or a web search has its session's headers too, but is no turn of its conversation."""
    return prompt.uses_tools and not (prompt.tools and all(map(is_run_by_provider, prompt.tools)))
