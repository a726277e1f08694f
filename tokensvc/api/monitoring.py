"""Health, and Prometheus metrics. No label takes more than a bounded number of values."""

import heapq
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from operator import attrgetter
from typing import Literal

from litestar import Response, get
from msgspec import Struct
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from tokensvc.api.endpoints import HttpRequest, call_reading, endpoint, store_of
from tokensvc.errors import StorageError
from tokensvc.schemas.replies import CalibrationSummary
from tokensvc.service.calibrations import iter_calibrations
from tokensvc.service.store import Store

MAX_LABELLED_ROUTES = 50

_LATENCY = Histogram(
    "tokensvc_request_seconds",
    "Time to answer, by path pattern and status",
    ("path", "status"),
    buckets=(0.0005, 0.002, 0.01, 0.05, 0.25, 1.0, 5.0),
    registry=None,
)
_TALLIES = {"samples": "Reports accepted", "set_aside": "Reports set aside", "refusals": "Overflow errors"}
_TOTALS = {
    "routes": "Routes that have had feedback",
    "drifted_routes": "Routes flagged for drift",
    **{name: f"{meaning}, on all routes" for name, meaning in _TALLIES.items()},
}
_GAUGES = {
    "error_before": "Recent mean relative error without learning",
    "error_after": "Recent mean relative error with learning",
    "bound_held": "Recent share of reports that were at most `tokens`",
    "factor": "Learned text slope",
    "offset": "Learned offset, in tokens",
}


@cache
def latency(path: str, status: int) -> Histogram:
    return _LATENCY.labels(path, status)


def render_metrics(store: Store) -> bytes:
    registry = CollectorRegistry(auto_describe=False)
    if "PROMETHEUS_MULTIPROC_DIR" in os.environ:
        MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    else:
        registry.register(_LATENCY)
    registry.register(_Calibrations(store))
    return generate_latest(registry)


class _Calibrations(Collector):
    """Read from the database, so that every replica gives the same figures and a restart loses none."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def collect(self) -> Iterator[Metric]:
        metrics = []
        with suppress(StorageError):
            metrics = list(_route_metrics(iter_calibrations(self._store)))
        is_up = bool(metrics) and self._store.is_database_available()
        yield GaugeMetricFamily("tokensvc_database_up", "Whether the database can be read and written", is_up)
        yield from metrics


def _route_metrics(routes: Iterable[CalibrationSummary]) -> Iterator[Metric]:
    totals = dict.fromkeys(_TOTALS, 0)

    def tallied(route: CalibrationSummary) -> CalibrationSummary:
        totals["routes"] += 1
        totals["drifted_routes"] += bool(route.drift)
        for name in _TALLIES:
            totals[name] += getattr(route, name)
        return route

    busiest = heapq.nlargest(MAX_LABELLED_ROUTES, map(tallied, routes), key=attrgetter("samples"))
    for name, meaning in _TOTALS.items():
        yield GaugeMetricFamily(f"tokensvc_{name}", meaning, totals[name])

    columns = {name: (meaning, [getattr(r, name) for r in busiest]) for name, meaning in (_TALLIES | _GAUGES).items()}
    columns["drift_timestamp_seconds"] = "When it last drifted", [r.drift and r.drift.at / 1000 for r in busiest]
    for name, (meaning, values) in columns.items():
        family = GaugeMetricFamily(f"tokensvc_route_{name}", meaning, labels=("gateway", "model"))
        for route, value in zip(busiest, values, strict=True):
            if value is not None:
                family.add_metric((route.gateway, route.model), value)
        yield family


class Health(Struct, frozen=True):
    """A `degraded` service cannot read or write its database. It still counts, so it still answers 200."""

    status: Literal["ok", "degraded"]


@endpoint("GET", "/healthz", "public")
async def health(request: HttpRequest) -> Health:
    """Say whether the service is up."""
    return Health("ok" if store_of(request).is_database_available() else "degraded")


@get("/metrics", include_in_schema=False, opt={"access": "read"})
async def metrics(request: HttpRequest) -> Response[bytes]:
    text = await call_reading(request, render_metrics)
    return Response(text, media_type=CONTENT_TYPE_LATEST.removesuffix("; charset=utf-8"))


HANDLERS = [health, metrics]
