"""Assemble the application."""

from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager, closing
from functools import partial
from time import perf_counter

import msgspec
from litestar import Litestar
from litestar.datastructures import State
from litestar.types import ASGIApp, Message, Receive, Scope, Send

from tokensvc.api import dropins, handlers, monitoring, pages
from tokensvc.api.access import AccessControl
from tokensvc.api.monitoring import latency
from tokensvc.api.problems import problem_response
from tokensvc.api.proxy import with_proxy
from tokensvc.api.threads import Pools
from tokensvc.proxy.edits import Fitting
from tokensvc.proxy.forwarding import Proxy
from tokensvc.proxy.learning import BackgroundLearner
from tokensvc.proxy.upstreams import Upstream
from tokensvc.service.store import Store


class Settings(msgspec.Struct, frozen=True):
    """The command line fills this in, and each worker gets a copy."""

    database: str | None
    inflation: float
    token: str | None
    count_token: str | None
    upstreams: list[Upstream]
    fit: bool
    translate_errors: bool


def create_app(settings: Settings) -> ASGIApp:
    """The database is opened at once, so that a bad one stops the start with its own message."""
    store = Store(settings.database, inflation=settings.inflation)
    access = AccessControl(settings.token, settings.count_token)
    proxy = _create_proxy(settings, store) if settings.upstreams else None

    @asynccontextmanager
    async def lifespan(app: Litestar) -> AsyncIterator[None]:
        with store, closing(Pools()) as app.state.pools:
            yield
            if proxy:
                await proxy.close()

    app = Litestar(
        route_handlers=[*handlers.HANDLERS, *dropins.HANDLERS, *monitoring.HANDLERS, *pages.routers()],
        middleware=[partial(_with_access_check, access=access)],
        exception_handlers={Exception: problem_response},
        state=State({"store": store}),
        lifespan=[lifespan],
        openapi_config=pages.openapi_config(),
        logging_config=None,
    )
    timed = _with_timing(app)
    return with_proxy(timed, proxy, access) if proxy else timed


def _create_proxy(settings: Settings, store: Store) -> Proxy:
    learner, fitting = BackgroundLearner(store), Fitting(store, window=None)
    return Proxy(settings.upstreams, learner, fitting, fit=settings.fit, translate_errors=settings.translate_errors)


def _with_access_check(app: ASGIApp, access: AccessControl) -> ASGIApp:
    def handle(scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        access.check(dict(scope["headers"]), scope["route_handler"].opt.get("access", "write"))
        return app(scope, receive, send)

    return handle


def _with_timing(app: ASGIApp) -> ASGIApp:
    """Around the whole application, where an exception has already become a reply."""

    async def handle(scope: Scope, receive: Receive, send: Send) -> None:
        started = perf_counter()
        status = 500

        def send_noting_status(message: Message) -> Awaitable[None]:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
            return send(message)

        try:
            await app(scope, receive, send_noting_status)
        finally:
            if path := scope.get("path_template"):  # an endpoint was found
                latency(path, status).observe(perf_counter() - started)

    return handle
