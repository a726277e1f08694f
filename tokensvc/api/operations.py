"""Health and metrics."""

from typing import Literal

from litestar import Response, get
from msgspec import Struct
from prometheus_client import CONTENT_TYPE_LATEST

from tokensvc.api import lanes
from tokensvc.api.calls import HttpRequest, service_of
from tokensvc.api.metrics import render_metrics


class Health(Struct, frozen=True):
    """A `degraded` service has lost its database. It still counts, so it still answers 200."""

    status: Literal["ok", "degraded"]


@get("/healthz", opt={"access": "public"})
async def health(request: HttpRequest) -> Health:
    """Say whether the service is up."""
    return Health("ok" if service_of(request).is_database_available() else "degraded")


@get("/metrics", include_in_schema=False, opt={"access": "read"})
async def metrics(request: HttpRequest) -> Response[bytes]:
    text = await lanes.reading.run(lambda: render_metrics(service_of(request)))
    return Response(text, media_type=CONTENT_TYPE_LATEST.removesuffix("; charset=utf-8"))


HANDLERS = [health, metrics]
