"""The endpoints of the JSON API. Each calls one use case of the service."""

from contextlib import ExitStack
from functools import partial
from tempfile import SpooledTemporaryFile
from urllib.parse import unquote

import msgspec
from litestar import MediaType
from litestar.background_tasks import BackgroundTask
from litestar.exceptions import HTTPException
from litestar.response import Stream

from tokensvc.api.bodies import parse_body, receive_body
from tokensvc.api.endpoints import (
    ROUTE_QUERY,
    HttpRequest,
    call_counting,
    call_reading,
    call_storing,
    endpoint,
    pools_of,
    query_fields,
    store_of,
)
from tokensvc.conversations import views
from tokensvc.errors import InvalidInputError
from tokensvc.schemas.fields import (
    BatchFields,
    CacheDropFields,
    ContextFields,
    ConversationPageFields,
    CostFields,
    CountFields,
    EditorLimits,
    ErrorFields,
    EventsFields,
    OverrideFields,
    RollbackFields,
    RoutePageFields,
    SummarizeFields,
    UsageFields,
)
from tokensvc.schemas.replies import (
    BatchCount,
    CacheCheck,
    CacheNotices,
    CalibrationDetail,
    CalibrationPage,
    ContextPlan,
    ConversationDetail,
    ConversationList,
    Costs,
    Count,
    ErrorReceipt,
    ModelInfo,
    Rollback,
    SummaryCheck,
    UsageReceipt,
)
from tokensvc.service import calibrations, checks, counting, reports
from tokensvc.service.store import Store
from tokensvc.service.subjects import route_key
from tokensvc.storage.routes import RouteKey

_CHUNK_BYTES = 1024 * 1024
# The schemas cannot say "exactly one subject", so an example made from them alone would be refused.
_CALL = {"model": "gpt-4o", "request": {"messages": [{"role": "user", "content": "Why is the sky blue?"}]}}
_BATCH = {"model": "gpt-4o", "items": ["one", "two"]}
_USAGE = {**_CALL, "usage": {"prompt_tokens": 13}}
_ERROR = {**_CALL, "status": 429, "error": "Rate limit reached"}


@endpoint("POST", "/count", "read", body=CountFields, example=_CALL, query=ROUTE_QUERY)
async def count(request: HttpRequest) -> Count:
    """Count a text, a message or a whole request."""
    return await call_counting(request, counting.count)


@endpoint("POST", "/count/batch", "read", body=BatchFields, example=_BATCH, query=ROUTE_QUERY)
async def count_batch(request: HttpRequest) -> BatchCount:
    """Count many subjects on one route."""
    return await call_counting(request, counting.count_batch)


@endpoint("POST", "/feedback/usage", "write", body=UsageFields, example=_USAGE, query=ROUTE_QUERY)
async def report_usage(request: HttpRequest) -> UsageReceipt:
    """Report how large the gateway said a request was."""
    return await call_storing(request, reports.report_usage)


@endpoint("POST", "/feedback/error", "write", body=ErrorFields, example=_ERROR, query=ROUTE_QUERY)
async def report_error(request: HttpRequest) -> ErrorReceipt:
    """Report a gateway's error. Only an overflow teaches anything."""
    return await call_storing(request, reports.report_error)


@endpoint("POST", "/checks/summarize", "read", body=SummarizeFields, example=_CALL, query=ROUTE_QUERY)
async def check_summarize(request: HttpRequest) -> SummaryCheck:
    """Say whether to summarize before the next call."""
    return await call_counting(request, checks.check_summarize)


@endpoint("POST", "/checks/cache-drop", "read", body=CacheDropFields, example={"previous": 9000, "current": 0})
async def check_cache_drop(request: HttpRequest) -> CacheCheck:
    """Say whether cache reads fell between two calls, and what changed."""
    return await call_counting(request, lambda _, fields: checks.check_cache_drop(fields))


@endpoint("POST", "/conversations/{id:str}/context", "write", body=ContextFields, example=_CALL, query=ROUTE_QUERY)
async def plan_context(request: HttpRequest) -> ContextPlan:
    """Return a history ready to send, shortened if its policy triggers."""
    return await call_storing(request, lambda store, fields: checks.plan_context(store, _id(request), fields))


@endpoint("POST", "/conversations/{id:str}/rollback", "write", body=RollbackFields)
async def rollback_context(request: HttpRequest) -> Rollback:
    """Undo the edits that were made after a moment."""
    return await call_storing(request, lambda store, fields: checks.rollback_context(store, _id(request), fields))


@endpoint("POST", "/conversations/{id:str}/events", "write", body=EventsFields)
async def observe_events(request: HttpRequest) -> CacheNotices:
    """Take Copilot SDK events, and give a notice for each turn's cache reading."""
    return await call_storing(request, lambda store, fields: checks.observe_events(store, _id(request), fields))


@endpoint("GET", "/conversations", "read", query=("gateway", *ConversationPageFields.__annotations__))
async def list_conversations(request: HttpRequest) -> ConversationList:
    """List the conversations that reports have formed, newest first."""
    page, gateway = query_fields(request, ConversationPageFields), request.query_params.get("gateway")
    return await call_reading(
        request, lambda store: views.list_conversations(store.database, gateway, page, store.now())
    )


@endpoint("GET", "/conversations/{id:str}", "read")
async def get_conversation(request: HttpRequest) -> ConversationDetail:
    """Show what filled each turn of a conversation, and what its cache did."""
    return await call_reading(request, lambda store: views.get_conversation(store.database, _id(request), store.now()))


@endpoint("GET", "/costs", "read", query=("gateway", *CostFields.__annotations__))
async def get_costs(request: HttpRequest) -> Costs:
    """Add up what calls and cache misses cost, by cause, project, agent and day."""
    fields, gateway = query_fields(request, CostFields), request.query_params.get("gateway")
    return await call_reading(request, lambda store: views.get_costs(store.database, gateway, fields, store.now()))


@endpoint("DELETE", "/conversations/{id:str}", "write")
async def delete_conversation(request: HttpRequest) -> None:
    """Forget a conversation's turns, edits and cache baselines."""
    await pools_of(request).writing.run(checks.state_of(store_of(request), _id(request)).delete)


@endpoint("GET", "/models/{model:path}", "read", query=("gateway", "client", *EditorLimits.__annotations__))
async def get_model(request: HttpRequest) -> ModelInfo:
    """Show a route's tokenizer and limits, and where each came from."""
    key, client, limits = _route(request), request.query_params.get("client"), query_fields(request, EditorLimits)
    describe = partial(calibrations.get_model, key=key, client=client, limits=limits)
    # Editors ask this for their budget, so it must not queue behind reads that wait for the database.
    if store_of(request).routes.holds(key, None):
        return describe(store_of(request))
    return await call_reading(request, describe)


@endpoint("PUT", "/models/{model:path}", "write", body=OverrideFields, query=("gateway",))
async def override_model(request: HttpRequest) -> ModelInfo:
    """Override a route's tokenizer or limits."""
    body = await receive_body(request, pools_of(request))

    def override() -> ModelInfo:
        fields = parse_body(body)
        if misplaced := fields.keys() & {"model", "gateway"}:
            raise InvalidInputError(min(misplaced), "belongs in the URL, not in the body")
        return calibrations.override_model(store_of(request), _route(request), fields)

    return await pools_of(request).writing.run(override, body)


@endpoint("GET", "/calibrations", "read", query=("gateway", *RoutePageFields.__annotations__), reply=CalibrationPage)
async def list_calibrations(request: HttpRequest) -> Stream:
    """List what each route has learned."""
    page, gateway = query_fields(request, RoutePageFields), request.query_params.get("gateway")
    return await call_reading(request, lambda store: _spooled_list(store, gateway, page))


@endpoint("GET", "/calibrations/{model:path}", "read", query=("gateway",))
async def get_calibration(request: HttpRequest) -> CalibrationDetail:
    """Show one route with its recent observations."""
    return await call_reading(request, lambda store: calibrations.get_calibration(store, _route(request)))


@endpoint("DELETE", "/calibrations/{model:path}", "write", query=("gateway",))
async def delete_calibration(request: HttpRequest) -> None:
    """Forget what a route has learned. Its overrides stay."""
    await pools_of(request).writing.run(partial(calibrations.delete_calibration, store_of(request), _route(request)))


def _id(request: HttpRequest) -> str:
    return str(request.path_params["id"])


def _route(request: HttpRequest) -> RouteKey:
    """The router tidies slashes away, but local servers name models by absolute paths. So read the id as sent."""
    sent = unquote(request.scope["raw_path"].decode(errors="replace"))
    return route_key(sent.lstrip("/").partition("/")[2], request.query_params.get("gateway"))


def _spooled_list(store: Store, gateway: str | None, page: RoutePageFields) -> Stream:
    """The whole body is written first, so a failure still gets its status, and a slow reader holds only a file."""
    try:
        with ExitStack() as on_failure:
            body = on_failure.enter_context(SpooledTemporaryFile(_CHUNK_BYTES))
            body.write(b'{"calibrations":[')
            for place, summary in enumerate(calibrations.list_calibrations(store, gateway, page)):
                body.write(b"," * bool(place) + msgspec.json.encode(summary))
            body.write(b"]")
            if page.get("limit"):
                total, totals = calibrations.total_calibrations(store, gateway, page)
                body.write(b',"total":%d,"totals":%b' % (total, msgspec.json.encode(totals)))
            body.write(b"}")
            headers = {"content-length": str(body.tell())}
            body.seek(0)
            on_failure.pop_all()
    except OSError as error:
        raise HTTPException(status_code=503, detail=f"the temporary folder cannot take the list: {error}") from None
    chunks = iter(partial(body.read, _CHUNK_BYTES), b"")
    return Stream(chunks, media_type=MediaType.JSON, headers=headers, background=BackgroundTask(body.close))


HANDLERS = [
    *(count, count_batch, report_usage, report_error),
    *(check_summarize, check_cache_drop, plan_context, rollback_context, observe_events),
    *(list_conversations, get_conversation, delete_conversation, get_costs),
    *(get_model, override_model, list_calibrations, get_calibration, delete_calibration),
]
