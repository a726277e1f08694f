"""The review page. Its files hold no data, so they are public; the page calls the JSON API like any other client."""

from pathlib import Path

from litestar import Response, get
from litestar.exceptions import NotFoundException

from tokensvc.api.dispatch import HttpRequest

_FOLDER = Path(__file__).parent / "static"
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_ASSETS = {path.name: path for path in _FOLDER.iterdir() if path.suffix in _MEDIA_TYPES and path.suffix != ".html"}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
# Without `no-cache`, a browser could mix the modules of two releases.
_HEADERS = {"Content-Security-Policy": _POLICY, "X-Content-Type-Options": "nosniff", "Cache-Control": "no-cache"}


@get("/", include_in_schema=False, opt={"access": "public"})
async def review_page() -> Response[bytes]:
    return _served(_FOLDER / "index.html")


@get("/static/{name:str}", include_in_schema=False, opt={"access": "public"})
async def review_asset(request: HttpRequest) -> Response[bytes]:
    path = _ASSETS.get(request.path_params["name"])
    if path is None:
        raise NotFoundException
    return _served(path)


def _served(path: Path) -> Response[bytes]:
    return Response(path.read_bytes(), media_type=_MEDIA_TYPES[path.suffix], headers=_HEADERS)


HANDLERS = [review_page, review_asset]
