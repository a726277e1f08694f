"""Put the proxy in front of the application, whose router would tidy paths and refuse unknown methods."""

from litestar.exceptions import HTTPException
from litestar.types import ASGIApp, Receive, Scope, Send

from tokensvc.api.access import AccessControl
from tokensvc.proxy.downstream import Downstream
from tokensvc.proxy.forwarding import PREFIX, Proxy
from tokensvc.proxy.relay import format_of


def with_proxy(app: ASGIApp, proxy: Proxy, access: AccessControl) -> ASGIApp:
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
