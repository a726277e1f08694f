"""Decide whether a call is counted and edited before it goes, and keep the calls that are far from a limit quick."""

import asyncio
import json
from collections import OrderedDict
from contextlib import suppress
from time import monotonic

import httpx2

from tokensvc.errors import StorageError
from tokensvc.proxy.calls import Call, CallSettings, Edited, upstream_headers
from tokensvc.proxy.edits import CallToFit, Fitting
from tokensvc.proxy.learning import BackgroundLearner, cause_of
from tokensvc.proxy.listings import NoWindow, served_window
from tokensvc.storage.routes import RouteKey

# A smaller body fits any window, so it never waits.
MIN_FITTED_BYTES = 2048

_MAX_ROUTES = 4096
_ASK_EVERY_SECONDS = 600.0  # a server can be restarted with another window
_MAX_ASKS_IN_A_ROW = 5
# A local server answers at once, and its first call may be a resumed session that it would cut in silence.
_FIRST_LISTING_SECONDS = 0.25
# For the reports of earlier calls, which make the count exact. A refusal must be learned before it can be acted on.
_REPORTS_SECONDS, _REFUSAL_SECONDS = 2.0, 20.0


class _Route:
    """What this process remembers of a route's calls."""

    def __init__(self) -> None:
        self.next_ask = 0.0
        self.failed_asks = 0
        self.asking: asyncio.Task[None] | None = None
        self.storing: asyncio.Future[None] | None = None
        # A conversation keeps its edits even if no limit is known, as after a 413.
        self.min_edited_bytes = float("inf")


class Fitter:
    def __init__(self, fitting: Fitting, learner: BackgroundLearner, fits: bool) -> None:
        self.fits = fits
        self._fitting, self._learner = fitting, learner
        self._routes: OrderedDict[RouteKey, _Route] = OrderedDict()

    async def read_settings(self, call: Call) -> CallSettings | None:
        """None for a call that cannot be read. The learner says why."""
        with suppress(ValueError, RecursionError):
            return await asyncio.to_thread(call.settings) if call.is_compressed else call.settings()
        return None

    def ask_for_window(self, call: Call, settings: CallSettings, transport: httpx2.AsyncBaseTransport) -> None:
        """In the background. A server lists the window of the last call, so not if calls choose their own."""
        route = self._route(settings.caller.key)
        if not settings.own_window and monotonic() >= route.next_ask and not route.asking:
            route.asking = asyncio.create_task(self._ask(route, call, settings.caller.key, transport))

    async def before_sending(self, call: Call, settings: CallSettings) -> Edited | None:
        caller, size, route = settings.caller, len(call.body), self._route(settings.caller.key)
        if not self.fits or size < MIN_FITTED_BYTES:
            return None
        if route.asking and not route.next_ask and not route.failed_asks:
            await asyncio.wait([route.asking], timeout=_FIRST_LISTING_SECONDS)
        if route.storing:
            await asyncio.wait([route.storing], timeout=_REPORTS_SECONDS)
        is_near = self._fitting.may_be_too_long(caller, size, settings.reserved_output, settings.own_window)
        if not is_near and size < route.min_edited_bytes:
            return None
        await self._learner.caught_up(_REPORTS_SECONDS)
        return await self._fit(call, settings, was_refused=False)

    async def after_refusal(self, call: Call, settings: CallSettings) -> Edited | None:
        await self._learner.caught_up(_REFUSAL_SECONDS)
        return await self._fit(call, settings, was_refused=True)

    async def close(self) -> None:
        """A short run's listing is still of use to the next."""
        if asking := [route.asking for route in self._routes.values() if route.asking]:
            await asyncio.wait(asking, timeout=_FIRST_LISTING_SECONDS)
        await asyncio.gather(*(route.storing for route in self._routes.values() if route.storing))
        for task in asking:
            task.cancel()

    async def _fit(self, call: Call, settings: CallSettings, was_refused: bool) -> Edited | None:
        def fit() -> Edited | None:
            to_fit = CallToFit(
                caller=settings.caller,
                request=json.loads(call.body),
                format=call.path.format,
                session=call.session,
                asks_for_summary=call.asks_for_summary,
                was_refused=was_refused,
            )
            if (fitted := self._fitting.fit(to_fit)) is None:
                return None
            # Half of a surrogate pair becomes the JSON escape that it came as.
            text = json.dumps(fitted.request, ensure_ascii=False, separators=(",", ":"))
            return Edited(text.encode(errors="backslashreplace"), fitted.fit)

        try:
            edited = await asyncio.to_thread(fit)
        except Exception as error:
            self._learner.explain(*settings.caller.key, cause_of(error), "went as it came, since fitting failed")
            return None
        if edited:
            route = self._route(settings.caller.key)
            # Halved, as an agent may drop some of its history and keep the part that was edited.
            route.min_edited_bytes = min(route.min_edited_bytes, len(call.body) / 2)
        return edited

    async def _ask(self, route: _Route, call: Call, key: RouteKey, transport: httpx2.AsyncBaseTransport) -> None:
        try:
            window = await served_window(transport, call.url, httpx2.Headers(upstream_headers(call.headers)), key.model)
            route.failed_asks = route.failed_asks + 1 if window is NoWindow.NOT_YET else 0
            if not 0 < route.failed_asks < _MAX_ASKS_IN_A_ROW:
                route.next_ask = monotonic() + _ASK_EVERY_SECONDS
            if not isinstance(window, NoWindow):
                sizes = window.context_window, window.max_input_tokens, window.truncates
                route.storing = asyncio.create_task(self._store(route, key, *sizes))
        finally:
            route.asking = None

    async def _store(self, route: _Route, key: RouteKey, window: int | None, cap: int | None, cuts: bool) -> None:
        try:
            await asyncio.to_thread(self._fitting.note_listing, key, window, cap, cuts)
        except StorageError as error:
            self._learner.warn(f"{key.gateway}: a listed window was not kept: {cause_of(error)}")
        finally:
            route.storing = None

    def _route(self, key: RouteKey) -> _Route:
        route = self._routes.setdefault(key, _Route())
        self._routes.move_to_end(key)
        if len(self._routes) > _MAX_ROUTES:
            self._routes.popitem(last=False)
        return route
