"""Hand a request to the service without holding up the event loop."""

import asyncio
from collections.abc import Callable
from typing import Any, TypeVar

from litestar import Request

from tokensvc.api import lanes
from tokensvc.api.bodies import parse_body, receive_body
from tokensvc.api.lanes import weight_of
from tokensvc.cancellation import run_cancellable
from tokensvc.schemas.validation import validated
from tokensvc.service import TokenService

T = TypeVar("T")
HttpRequest = Request[Any, Any, Any]

# Up to this size, a count takes less time than handing it to a thread would.
_SMALL_BODY_BYTES = 4096


def service_of(request: HttpRequest) -> TokenService:
    service: TokenService = request.scope["litestar_app"].state["service"]
    return service


async def call_counting(request: HttpRequest, method: Callable[..., T], **fixed: str) -> T:
    """Call a method that needs no database, with the body's fields and, over those, the `fixed` ones."""
    body = await receive_body(request)
    lane = lanes.for_counting(body)
    if len(body) <= _SMALL_BODY_BYTES and lane is lanes.counting:
        fields = _fields(request, body) | fixed
        if _is_loaded(service_of(request), fields):
            return method(**fields)
    # Once the body is read, the only event left is the caller's going.
    hung_up = asyncio.ensure_future(request.receive())
    try:
        return await lane.run(
            lambda: run_cancellable(lambda: method(**_fields(request, body) | fixed), hung_up.done), weight_of(body)
        )
    finally:
        hung_up.cancel()


async def call_storing(request: HttpRequest, method: Callable[..., T]) -> T:
    """Call a method that waits for the database, with the body's fields. It is finished even if its caller goes."""
    body = await receive_body(request)
    return await lanes.writing.run(lambda: method(**_fields(request, body)), weight_of(body))


def query_fields(request: HttpRequest, kind: type[T]) -> T:
    return validated(dict(request.query_params), kind, from_text=True)


def _fields(request: HttpRequest, body: bytes) -> dict[str, Any]:
    fields = parse_body(body)
    if request.scope["query_string"]:
        query = request.query_params
        fields |= {name: query[name] for name in ("model", "gateway", "client") if name in query}
    return fields


def _is_loaded(service: TokenService, fields: dict[str, Any]) -> bool:
    model, gateway = fields.get("model"), fields.get("gateway")
    if model is None and isinstance(request := fields.get("request"), dict):
        model = request.get("model")
    model, family = (model.get("id"), model.get("family")) if isinstance(model, dict) else (model, None)
    are_names = isinstance(gateway, str | None) and isinstance(family, str | None)
    return isinstance(model, str) and are_names and service.is_loaded(model, gateway, family)
