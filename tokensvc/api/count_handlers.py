"""Counting and feedback."""

from tokensvc.api.dispatch import HttpRequest, call_counting, call_storing, service_of
from tokensvc.api.posts import post
from tokensvc.schemas.fields import BatchFields, CountFields, ErrorFields, UsageFields
from tokensvc.schemas.replies import BatchCount, Count, ErrorReceipt, UsageReceipt

_ROUTE_QUERY = ("model", "gateway", "client")


@post("/count", opt={"access": "read", "body": CountFields, "query": _ROUTE_QUERY})
async def count(request: HttpRequest) -> Count:
    """Count a text, a message or a whole request."""
    return await call_counting(request, service_of(request).count)


@post("/count/batch", opt={"access": "read", "body": BatchFields, "query": _ROUTE_QUERY})
async def count_batch(request: HttpRequest) -> BatchCount:
    """Count many subjects on one route."""
    return await call_counting(request, service_of(request).count_batch)


@post("/feedback/usage", opt={"body": UsageFields, "query": _ROUTE_QUERY})
async def report_usage(request: HttpRequest) -> UsageReceipt:
    """Report how large the gateway said a request was."""
    return await call_storing(request, service_of(request).report_usage)


@post("/feedback/error", opt={"body": ErrorFields, "query": _ROUTE_QUERY})
async def report_error(request: HttpRequest) -> ErrorReceipt:
    """Report a gateway's error. Only an overflow teaches anything."""
    return await call_storing(request, service_of(request).report_error)


HANDLERS = [count, count_batch, report_usage, report_error]
