"""The OpenAPI document and its viewer.

Handlers read their own bodies, so Litestar cannot see their types. Each names its body and its query parameters in
`opt`, and the schemas come from the same classes that validate the input.
"""

import inspect
from collections.abc import Iterator
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal, get_args, get_type_hints

import msgspec
from litestar import Litestar, MediaType, Response, get
from litestar.exceptions import NotFoundException
from litestar.handlers import BaseRouteHandler
from litestar.response import File, Redirect
from litestar.routes import BaseRoute, HTTPRoute

from tokensvc.api.dispatch import HttpRequest
from tokensvc.api.problems import MEDIA_TYPE, Problem
from tokensvc.schemas.fields import EditorLimits, RoutePageFields

_PUBLIC = {"access": "public"}
_ASSETS = {"swagger-ui.css": "text/css", "swagger-ui-bundle.js": "text/javascript"}
# The schemas cannot say "exactly one subject", so an example made from them alone would be refused.
_CALL = {"model": "gpt-4o", "request": {"messages": [{"role": "user", "content": "Why is the sky blue?"}]}}
_EXAMPLES: dict[str, object] = {
    "/count": _CALL,
    "/count/batch": {"model": "gpt-4o", "items": ["one", "two"]},
    "/feedback/usage": {**_CALL, "usage": {"prompt_tokens": 13}},
    "/feedback/error": {**_CALL, "status": 429, "error": "Rate limit reached"},
    "/checks/summarize": _CALL,
    "/checks/cache-drop": {"previous": 9000, "current": 0},
    "/conversations/{id}/context": _CALL,
}
_TYPED_PARAMETERS = {
    name: msgspec.json.schema(get_args(kind)[0])
    for fields in (EditorLimits, RoutePageFields)
    for name, kind in fields.__annotations__.items()
}
# Addresses are relative, so that the viewer also works under a proxy's prefix.
_VIEWER = """<!doctype html>
<html lang="en"><meta charset="utf-8"><title>tokensvc API</title>
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,"><link rel="stylesheet" href="docs/swagger-ui.css">
<div id="api"></div><script src="docs/swagger-ui-bundle.js"></script>
<script>SwaggerUIBundle({url: "openapi.json", dom_id: "#api", validatorUrl: null})</script></html>
"""


@get(["/openapi.json", "/schema/openapi.json"], include_in_schema=False, opt=_PUBLIC)
async def openapi_document(request: HttpRequest) -> dict[str, Any]:
    return _document(request.app)


@get("/docs", include_in_schema=False, media_type=MediaType.HTML, opt=_PUBLIC)
async def viewer(request: HttpRequest) -> Response[str]:
    return Redirect("../docs") if request.scope["raw_path"].endswith(b"/") else Response(_VIEWER)


@get("/docs/{name:str}", include_in_schema=False, opt=_PUBLIC)
async def viewer_asset(request: HttpRequest) -> File:
    name, package = request.path_params["name"], find_spec("swagger_ui")
    if name not in _ASSETS or package is None or package.origin is None:
        raise NotFoundException
    path = Path(package.origin).parent / "static" / name
    return File(path, media_type=_ASSETS[name], content_disposition_type="inline")


@cache
def _document(app: Litestar) -> dict[str, Any]:
    operations = list(_operations(app))
    types = {kind: None for *_, handler in operations for kind in (handler.opt.get("body"), _reply(handler)) if kind}
    kinds = [Problem, *types]
    references, components = msgspec.json.schema_components(kinds, ref_template="#/components/schemas/{name}")
    schemas = dict(zip(kinds, references, strict=True))
    paths: dict[str, dict[str, Any]] = {}
    for route, method, handler in operations:
        paths.setdefault(route.path_format + handler.opt.get("path_suffix", ""), {})[method] = _operation(
            route, handler, schemas
        )
    return {
        "openapi": "3.1.0",
        "info": {"title": "tokensvc", "version": version("tokensvc")},
        "paths": paths,
        "components": {"schemas": components, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
        "security": [{}, {"token": []}],
    }


def _operations(app: Litestar) -> Iterator[tuple[BaseRoute, str, BaseRouteHandler]]:
    for route in app.routes:
        if isinstance(route, HTTPRoute):
            for handler in route.route_handlers:
                if handler.include_in_schema is not False:
                    yield from ((route, method.lower(), handler) for method in handler.http_methods - {"OPTIONS"})


def _reply(handler: BaseRouteHandler) -> Any:
    reply = handler.opt.get("reply") or get_type_hints(handler.fn)["return"]
    return None if reply is type(None) else reply


def _operation(route: BaseRoute, handler: BaseRouteHandler, schemas: dict[Any, Any]) -> dict[str, Any]:
    def content(kind: Any, media_type: str = "application/json", example: object = None) -> dict[str, Any]:
        shown = {"example": example} if example else {}
        return {"content": {media_type: {"schema": schemas[kind], **shown}}} if kind else {}

    def parameter(name: str, place: Literal["path", "query"]) -> dict[str, Any]:
        schema = _TYPED_PARAMETERS.get(name, {"type": "string", "minLength": 1})
        return {"name": name, "in": place, "required": place == "path", "schema": schema}

    body = handler.opt.get("body")
    return {
        "operationId": handler.handler_name,
        "summary": inspect.getdoc(handler.fn),
        "parameters": [
            *(parameter(name, "path") for name in route.path_parameters),
            *(parameter(name, "query") for name in handler.opt.get("query", ())),
        ],
        **(
            {"requestBody": {"required": True, **content(body, example=_EXAMPLES.get(route.path_format))}}
            if body
            else {}
        ),
        "responses": {
            str(getattr(handler, "status_code", 200)): {"description": "Done", **content(_reply(handler))},
            "default": {"description": "Refused", **handler.opt.get("refusal", content(Problem, MEDIA_TYPE))},
        },
    }


HANDLERS = [openapi_document, viewer, viewer_asset]
