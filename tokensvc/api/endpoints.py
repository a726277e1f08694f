"""How an endpoint is declared, and how it hands its work to the service without holding up the event loop."""

import asyncio
import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar, get_args

import msgspec
from litestar import Request
from litestar.di import Provide
from litestar.handlers import HTTPRouteHandler
from litestar.openapi import ResponseSpec
from litestar.openapi.spec import Operation, Parameter
from litestar.types import Method, Receive, Scope, Send

from tokensvc.api import problems
from tokensvc.api.access import Access
from tokensvc.api.bodies import parse_body, receive_body
from tokensvc.api.threads import Pools
from tokensvc.cancellation import run_cancellable
from tokensvc.schemas.fields import ConversationPageFields, CostFields, EditorLimits, RoutePageFields
from tokensvc.schemas.validation import validated
from tokensvc.service.store import Store
from tokensvc.service.subjects import DEFAULT_GATEWAY
from tokensvc.storage.routes import RouteKey

T = TypeVar("T")
HttpRequest = Request[Any, Any, Any]
UseCase = Callable[[Store, dict[str, Any]], T]

ROUTE_QUERY = ("model", "gateway", "client")

# Up to this size, a count takes less time than handing it to a thread would.
_SMALL_BODY_BYTES = 4096
_NAME_SCHEMA: Any = {"type": "string", "minLength": 1}
_QUERY_SCHEMAS = {
    name: msgspec.json.schema(get_args(kind)[0])
    for fields in (EditorLimits, RoutePageFields, ConversationPageFields, CostFields)
    for name, kind in fields.__annotations__.items()
}
_PROBLEM = ResponseSpec(
    problems.Problem, generate_examples=False, description="Refused", media_type=problems.MEDIA_TYPE
)


def endpoint(
    method: Method,
    path: str,
    access: Access,
    *,
    body: type | None = None,
    example: object = None,
    query: tuple[str, ...] = (),
    reply: type | None = None,
    refusal: ResponseSpec = _PROBLEM,
    **options: Any,
) -> HTTPRouteHandler:
    """Handlers read their own input, within limits and off the event loop. These arguments describe it to Litestar."""

    @dataclass
    class Described(Operation):
        def __post_init__(self) -> None:
            self.summary, self.description = self.description, None
            # Litestar calls a parameter that may hold slashes a URI, and a model's id is none.
            in_path = [replace(each, schema=_NAME_SCHEMA) for each in self.parameters or ()]
            self.parameters = [*in_path, *map(_query_parameter, query)]
            assert self.responses is not None
            self.responses["default"] = self.responses.pop("400")
            if self.request_body and example:
                self.request_body.content["application/json"].example = example  # type: ignore[union-attr]

    async def body_type(data: body) -> None:  # type: ignore[valid-type]
        """Litestar documents a body that a dependency declares, and never runs a dependency that is not asked for."""

    return HTTPRouteHandler(
        path,
        http_method=method,
        status_code=204 if method == "DELETE" else 200,
        opt={"access": access},
        # As the innermost middleware, it runs in place of Litestar's own call, and so of guards and hooks.
        middleware=[lambda app: answer_post] if method == "POST" else None,
        operation_class=Described,
        dependencies={"body_type": Provide(body_type)} if body else None,
        responses={400: refusal} | ({200: ResponseSpec(reply, generate_examples=False)} if reply else {}),
        **options,
    )


async def answer_post(scope: Scope, receive: Receive, send: Send) -> None:
    """Takes the place of Litestar's way to call a handler and to build its response.

    That way takes longer than a small count does, and its `Response` cannot hold a lone surrogate.
    """
    data = await scope["route_handler"].fn(Request(scope, receive, send))
    try:
        body = msgspec.json.encode(data)
    except UnicodeEncodeError:  # a reply may hold the caller's own strings
        body = json.dumps(msgspec.to_builtins(data)).encode()
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": body, "more_body": False})


def store_of(request: HttpRequest) -> Store:
    store: Store = request.scope["litestar_app"].state["store"]
    return store


def pools_of(request: HttpRequest) -> Pools:
    pools: Pools = request.scope["litestar_app"].state["pools"]
    return pools


async def call_counting(request: HttpRequest, use_case: UseCase[T], **fixed: str) -> T:
    """For one that needs no database. It gets the body's fields and, over those, the `fixed` ones."""
    store, pools = store_of(request), pools_of(request)
    body = await receive_body(request, pools)
    pool = pools.for_counting(body)
    if len(body) <= _SMALL_BODY_BYTES and pool is pools.counting:
        fields = _fields(request, body) | fixed
        if _is_loaded(store, fields):
            return use_case(store, fields)
    # Once the body is read, the only event left is the caller's going.
    hung_up = asyncio.ensure_future(request.receive())
    try:
        return await pool.run(
            lambda: run_cancellable(lambda: use_case(store, _fields(request, body) | fixed), hung_up.done), body
        )
    finally:
        hung_up.cancel()


async def call_storing(request: HttpRequest, use_case: UseCase[T]) -> T:
    """For one that waits for the database. It is finished even if its caller goes."""
    body = await receive_body(request, pools_of(request))
    return await pools_of(request).writing.run(lambda: use_case(store_of(request), _fields(request, body)), body)


async def call_reading(request: HttpRequest, use_case: Callable[[Store], T]) -> T:
    return await pools_of(request).reading.run(lambda: use_case(store_of(request)))


def query_fields(request: HttpRequest, kind: type[T]) -> T:
    return validated(dict(request.query_params), kind, from_text=True)


def _fields(request: HttpRequest, body: bytes) -> dict[str, Any]:
    fields = parse_body(body)
    if request.scope["query_string"]:
        query = request.query_params
        fields |= {name: query[name] for name in ROUTE_QUERY if name in query}
    return fields


def _is_loaded(store: Store, fields: dict[str, Any]) -> bool:
    model, gateway = fields.get("model"), fields.get("gateway") or DEFAULT_GATEWAY
    if model is None and isinstance(request := fields.get("request"), dict):
        model = request.get("model")
    model, family = (model.get("id"), model.get("family")) if isinstance(model, dict) else (model, None)
    are_names = isinstance(gateway, str) and isinstance(family, str | None)
    return isinstance(model, str) and are_names and store.routes.holds(RouteKey(gateway, model), family)


def _query_parameter(name: str) -> Parameter:
    schema: Any = _QUERY_SCHEMAS.get(name, _NAME_SCHEMA)
    return Parameter(name=name, param_in="query", schema=schema)
