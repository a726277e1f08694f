"""Hand a request to the service without holding up the event loop."""

from collections.abc import Callable
from typing import Any, TypeVar

from litestar import Request

from tokensvc.api import lanes
from tokensvc.api.bodies import parse_body, receive_body
from tokensvc.api.lanes import weight_of
from tokensvc.right_of_way import right_of_way
from tokensvc.service import TokenService

T = TypeVar("T")
HttpRequest = Request[Any, Any, Any]

# Up to this size, a count takes less time than handing it to a thread would.
_SMALL_BODY_BYTES = 4096
_QUICKLY_PARSED_BYTES = 100_000
_PDF_IN_BASE64 = b"JVBER"  # a small PDF can inflate to seconds of work


def service_of(request: HttpRequest) -> TokenService:
    service: TokenService = request.scope["litestar_app"].state["service"]
    return service


async def call_counting(request: HttpRequest, method: Callable[..., T]) -> T:
    """Call a method that needs no database, with the body's fields."""
    body = await receive_body(request)
    if len(body) > _SMALL_BODY_BYTES or _PDF_IN_BASE64 in body:
        return await lanes.counting.run(lambda: method(**_fields(request, body)), weight_of(body))
    fields = _fields(request, body)
    if _is_loaded(service_of(request), fields):
        right_of_way.claim()
        return method(**fields)
    return await lanes.counting.run(lambda: method(**fields), weight_of(body))


async def call_storing(request: HttpRequest, method: Callable[..., T]) -> T:
    """Call a method that waits for the database, with the body's fields."""
    body = await receive_body(request)
    return await lanes.writing.run(lambda: method(**_fields(request, body)), weight_of(body))


async def read_fields(request: HttpRequest) -> tuple[dict[str, Any], int]:
    """The body's fields, and their weight in a lane."""
    body = await receive_body(request)
    weight = weight_of(body)
    if len(body) > _QUICKLY_PARSED_BYTES:
        return await lanes.counting.run(lambda: _fields(request, body), weight), weight
    return _fields(request, body), weight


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
