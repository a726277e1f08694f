"""Serve only the proxy, from a thread, for as long as a command runs."""

import asyncio
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import uvicorn

from tokensvc.api.access import AccessControl
from tokensvc.api.proxying import with_proxy
from tokensvc.api.server import SERVER_OPTIONS
from tokensvc.proxy.downstream import Downstream
from tokensvc.proxy.forwarding import Proxy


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
