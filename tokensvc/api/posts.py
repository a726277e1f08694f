"""The handler of every POST route: it answers 200 with JSON."""

import json
from functools import partial
from typing import Any

import msgspec
from litestar import Litestar, Request
from litestar.handlers import HTTPRouteHandler
from litestar.types import ASGIApp, Receive, Scope, Send


class _JsonHandler(HTTPRouteHandler):
    """Litestar's `Response` cannot hold a lone surrogate, and building one takes longer than a small count."""

    async def to_response(self, app: Litestar, data: Any, request: Request[Any, Any, Any]) -> ASGIApp:
        try:
            body = msgspec.json.encode(data)
        except UnicodeEncodeError:  # a reply may hold the caller's own strings
            body = json.dumps(msgspec.to_builtins(data)).encode()
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]

        async def respond(scope: Scope, receive: Receive, send: Send) -> None:
            await send({"type": "http.response.start", "status": self.status_code, "headers": headers})
            await send({"type": "http.response.body", "body": body, "more_body": False})

        return respond


post = partial(_JsonHandler, http_method="POST", status_code=200)
