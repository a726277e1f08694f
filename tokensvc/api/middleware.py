"""What every request passes through: the gate and the stopwatch."""

from collections.abc import Awaitable
from time import perf_counter

from litestar.types import ASGIApp, Message, Receive, Scope, Send

from tokensvc.api.access import Gate
from tokensvc.api.metrics import latency
from tokensvc.api.problems import problem_of


def guarded_and_timed(app: ASGIApp, gate: Gate) -> ASGIApp:
    async def handle(scope: Scope, receive: Receive, send: Send) -> None:
        started = perf_counter()
        status = 500

        def send_noting_status(message: Message) -> Awaitable[None]:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
            return send(message)

        try:
            gate.check(dict(scope["headers"]), scope["route_handler"].opt.get("access", "write"))
            await app(scope, receive, send_noting_status)
        except Exception as error:
            status = problem_of(error)[0].status
            raise
        finally:
            latency(scope["path_template"], status).observe(perf_counter() - started)

    return handle
