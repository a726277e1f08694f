"""Assemble the application."""

from collections.abc import Awaitable
from functools import partial
from time import perf_counter

from litestar import Litestar
from litestar.datastructures import State
from litestar.types import ASGIApp, Message, Receive, Scope, Send

from tokensvc.api import check_handlers, count_handlers, dropins, model_handlers, monitoring, openapi, review
from tokensvc.api.access import AccessControl
from tokensvc.api.monitoring import latency
from tokensvc.api.problems import problem_of, problem_response
from tokensvc.api.proxying import with_proxy
from tokensvc.api.server import Settings
from tokensvc.proxy.forwarding import Proxy
from tokensvc.proxy.learning import BackgroundLearner
from tokensvc.service import TokenService
from tokensvc.service.token_service import fitting_for


def create_app(settings: Settings) -> ASGIApp:
    service = TokenService(settings.database, inflation=settings.inflation)
    access = AccessControl(settings.token, settings.count_token)
    proxy = _create_proxy(settings, service) if settings.upstreams else None
    app = Litestar(
        route_handlers=[
            *count_handlers.HANDLERS,
            *check_handlers.HANDLERS,
            *dropins.HANDLERS,
            *model_handlers.HANDLERS,
            *monitoring.HANDLERS,
            *openapi.HANDLERS,
            *review.HANDLERS,
        ],
        middleware=[partial(_with_access_check_and_timing, access=access)],
        exception_handlers={Exception: problem_response},
        state=State({"service": service}),
        on_shutdown=[proxy.close, service.close] if proxy else [service.close],
        openapi_config=None,
        logging_config=None,
    )
    return with_proxy(app, proxy, access) if proxy else app


def _create_proxy(settings: Settings, service: TokenService) -> Proxy:
    learner, fitting = BackgroundLearner(service), fitting_for(service, window=None)
    return Proxy(settings.upstreams, learner, fitting, fit=settings.fit, translate_errors=settings.translate_errors)


def _with_access_check_and_timing(app: ASGIApp, access: AccessControl) -> ASGIApp:
    async def handle(scope: Scope, receive: Receive, send: Send) -> None:
        started = perf_counter()
        status = 500

        def send_noting_status(message: Message) -> Awaitable[None]:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
            return send(message)

        try:
            access.check(dict(scope["headers"]), scope["route_handler"].opt.get("access", "write"))
            await app(scope, receive, send_noting_status)
        except Exception as error:
            status = problem_of(error)[0].status
            raise
        finally:
            latency(scope["path_template"], status).observe(perf_counter() - started)

    return handle
