"""The review page, and the OpenAPI document with its viewer. They hold no data, so they are public."""

import shlex
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import Any

from litestar import MediaType, Response, Router, get
from litestar.openapi import OpenAPIConfig
from litestar.openapi.plugins import JsonRenderPlugin
from litestar.openapi.spec import Components, SecurityScheme
from litestar.response import File, Redirect
from litestar.static_files import create_static_files_router

from tokensvc.api.endpoints import HttpRequest, store_of
from tokensvc.formats.count_endpoints import GEMINI_METHOD

_PUBLIC = {"access": "public"}
_STATIC = Path(__file__).parent / "static"
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
# Without `no-cache`, a browser could mix the modules of two releases.
_PAGE_HEADERS = {"Content-Security-Policy": _POLICY, "X-Content-Type-Options": "nosniff", "Cache-Control": "no-cache"}
# Litestar's own viewer loads from a CDN. These addresses are relative, so they also work under a proxy's prefix.
_VIEWER = """<!doctype html>
<html lang="en"><meta charset="utf-8"><title>tokensvc API</title>
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,"><link rel="stylesheet" href="docs/assets/swagger-ui.css">
<div id="api"></div><script src="docs/assets/swagger-ui-bundle.js"></script>
<script>SwaggerUIBundle({url: "openapi.json", dom_id: "#api", validatorUrl: null})</script></html>
"""


class _Document(JsonRenderPlugin):
    def render(self, request: HttpRequest, openapi_schema: dict[str, Any]) -> bytes:
        """Litestar's router cannot match text after a parameter, so Gemini's method is missing from its paths."""
        paths = {
            path + GEMINI_METHOD * path.startswith(("/v1/models/", "/v1beta/models/")): item
            for path, item in openapi_schema["paths"].items()
        }
        return super().render(request, {**openapi_schema, "paths": paths})


def openapi_config() -> OpenAPIConfig:
    return OpenAPIConfig(
        title="tokensvc",
        version=version("tokensvc"),
        use_handler_docstrings=True,
        operation_id_creator=lambda handler, *_: handler.handler_name,
        components=Components(security_schemes={"token": SecurityScheme(type="http", scheme="bearer")}),
        security=[{}, {"token": []}],
        openapi_router=Router("/schema", route_handlers=[], include_in_schema=False, opt=_PUBLIC),
        render_plugins=[_Document(media_type=MediaType.JSON)],
    )


def routers() -> list[Router]:
    page: list[Any] = [review_page, create_static_files_router("/static", [_STATIC])]
    viewer_assets = create_static_files_router("/docs/assets", [str(files("swagger_ui") / "static")], name="viewer")
    return [
        Router("/", route_handlers=page, include_in_schema=False, opt=_PUBLIC, response_headers=_PAGE_HEADERS),
        Router("/", route_handlers=[import_command], include_in_schema=False, opt={"access": "read"}),
        Router("/", route_handlers=[document, viewer, viewer_assets], include_in_schema=False, opt=_PUBLIC),
    ]


@get("/")
async def review_page() -> File:
    return File(_STATIC / "index.html", media_type=MediaType.HTML, content_disposition_type="inline")


@get("/import-command")
async def import_command(request: HttpRequest) -> dict[str, str]:
    """For the page. A database's URL may hold a password, so only a file is named."""
    path = store_of(request).database.path
    return {"command": f"tokensvc import --database {shlex.quote(str(path)) if path else 'URL_OF_THE_DATABASE'}"}


@get("/openapi.json", media_type=MediaType.JSON)
async def document(request: HttpRequest) -> bytes:
    return _Document().render(request, request.app.openapi_schema.to_schema())


@get("/docs", media_type=MediaType.HTML)
async def viewer(request: HttpRequest) -> Response[str]:
    return Redirect("../docs") if request.scope["raw_path"].endswith(b"/") else Response(_VIEWER)
