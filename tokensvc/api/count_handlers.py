"""Counting and feedback."""

import msgspec
from litestar import Request, asgi, post
from litestar.exceptions import MethodNotAllowedException
from litestar.types import Receive, Scope, Send

from tokensvc.api.dispatch import HttpRequest, call_counting, call_storing, read_fields, service_of
from tokensvc.api.reports import ReportGatherer
from tokensvc.schemas.fields import BatchFields, CountFields, ErrorFields, UsageFields
from tokensvc.schemas.replies import BatchCount, Count, ErrorReceipt, UsageReceipt

_ROUTE_QUERY = ("model", "gateway", "client")
_encode = msgspec.json.Encoder().encode


@asgi("/count", copy_scope=False, opt={"access": "read", "body": CountFields, "reply": Count, "query": _ROUTE_QUERY})
async def count(scope: Scope, receive: Receive, send: Send) -> None:
    """Count a text, a message or a whole request."""
    # This is in editors' render loops, and building Litestar's response objects takes as long as the count.
    request: HttpRequest = Request(scope, receive)
    state = scope["litestar_app"].state
    if scope.get("method") != "POST":
        raise MethodNotAllowedException(headers={"Allow": "POST"})
    state["reports"].note_count()
    body = _encode(await call_counting(request, state["service"].count))
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": body, "more_body": False})


@post("/count/batch", status_code=200, opt={"access": "read", "body": BatchFields, "query": _ROUTE_QUERY})
async def count_batch(request: HttpRequest) -> BatchCount:
    """Count many subjects on one route."""
    return await call_counting(request, service_of(request).count_batch)


@post("/feedback/usage", status_code=200, opt={"body": UsageFields, "query": _ROUTE_QUERY})
async def report_usage(request: HttpRequest) -> UsageReceipt:
    """Report how large the gateway said a request was."""
    gatherer: ReportGatherer = request.app.state["reports"]
    if gatherer.is_busy:
        return await gatherer.report(*await read_fields(request))
    return await call_storing(request, service_of(request).report_usage)


@post("/feedback/error", status_code=200, opt={"body": ErrorFields, "query": _ROUTE_QUERY})
async def report_error(request: HttpRequest) -> ErrorReceipt:
    """Report a gateway's error. Only an overflow teaches anything."""
    return await call_storing(request, service_of(request).report_error)


HANDLERS = [count, count_batch, report_usage, report_error]
