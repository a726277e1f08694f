"""Serve the proxy: in front of the application, or alone for as long as a command runs."""

import asyncio
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import uvicorn
from litestar.exceptions import HTTPException
from litestar.types import ASGIApp, Receive, Scope, Send

from tokensvc.api.access import AccessControl
from tokensvc.proxy.downstream import Downstream
from tokensvc.proxy.forwarding import PREFIX, Proxy
from tokensvc.proxy.relay import format_of

SERVER_OPTIONS: dict[str, Any] = {
    "access_log": False,  # URLs can hold keys
    "proxy_headers": False,
    "server_header": False,
    "ws": "none",
    "timeout_keep_alive": 75,
    "timeout_graceful_shutdown": 20,
}


def with_proxy(app: ASGIApp, proxy: Proxy, access: AccessControl) -> ASGIApp:
    """The application's router would tidy paths and refuse unknown methods, so the proxy comes before it."""

    async def handle(scope: Scope, receive: Receive, send: Send) -> None:
        if not scope.get("path", "").startswith(PREFIX):
            return await app(scope, receive, send)
        try:
            access.check_proxied(dict(scope["headers"]))
        except HTTPException as error:
            refusal = format_of(scope["path"]).error_reply(error.status_code, error.detail)
            return await Downstream(scope, receive, send).answer(error.status_code, refusal)
        return await proxy(scope, receive, send)

    return handle


@contextmanager
def loopback_listener() -> Iterator[tuple[socket.socket, str]]:
    """On a free port, with its URL."""
    with socket.socket(proto=socket.IPPROTO_TCP) as listener:  # asyncio sets TCP_NODELAY only if this is named
        listener.bind(("127.0.0.1", 0))
        listener.listen()
        yield listener, f"http://127.0.0.1:{listener.getsockname()[1]}"


@contextmanager
def serving_proxy(proxy: Proxy, listener: socket.socket) -> Iterator[None]:
    """On leaving, the calls so far have been learned from."""
    app = with_proxy(_not_found, proxy, AccessControl(None, None))
    quiet: dict[str, Any] = {"log_config": None, "log_level": "critical"}
    options = {**SERVER_OPTIONS, **quiet, "date_header": False, "lifespan": "off", "timeout_graceful_shutdown": 1}
    server = uvicorn.Server(uvicorn.Config(app, **options))

    async def serve() -> None:
        await server.serve([listener])
        await proxy.close()

    thread = threading.Thread(target=lambda: asyncio.run(serve()), name="tokensvc-server", daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join()


async def _not_found(scope: Any, receive: Any, send: Any) -> None:
    await Downstream(scope, receive, send).answer(404, {"error": {"message": "only /proxy/ is served here"}})
