"""Checks and conversations."""

from functools import partial

from litestar import delete, get

from tokensvc.api import lanes
from tokensvc.api.dispatch import HttpRequest, call_counting, call_storing, query_fields, service_of
from tokensvc.api.posts import post
from tokensvc.schemas.fields import (
    CacheDropFields,
    ContextFields,
    EventsFields,
    PageFields,
    RollbackFields,
    SummarizeFields,
)
from tokensvc.schemas.replies import (
    CacheCheck,
    CacheNotices,
    ContextPlan,
    ConversationDetail,
    ConversationList,
    Rollback,
    SummaryCheck,
)

_ROUTE_QUERY = ("model", "gateway", "client")


@post("/checks/summarize", opt={"access": "read", "body": SummarizeFields, "query": _ROUTE_QUERY})
async def check_summarize(request: HttpRequest) -> SummaryCheck:
    """Say whether to summarize before the next call."""
    return await call_counting(request, service_of(request).check_summarize)


@post("/checks/cache-drop", opt={"access": "read", "body": CacheDropFields})
async def check_cache_drop(request: HttpRequest) -> CacheCheck:
    """Say whether cache reads fell between two calls, and what changed."""
    return await call_counting(request, service_of(request).check_cache_drop)


@post("/conversations/{id:str}/context", opt={"body": ContextFields, "query": _ROUTE_QUERY})
async def plan_context(request: HttpRequest) -> ContextPlan:
    """Return a history ready to send, shortened if its policy triggers."""
    return await call_storing(request, partial(service_of(request).plan_context, request.path_params["id"]))


@post("/conversations/{id:str}/rollback", opt={"body": RollbackFields})
async def rollback_context(request: HttpRequest) -> Rollback:
    """Undo the edits that were made after a moment."""
    return await call_storing(request, partial(service_of(request).rollback_context, request.path_params["id"]))


@post("/conversations/{id:str}/events", opt={"body": EventsFields})
async def observe_events(request: HttpRequest) -> CacheNotices:
    """Take Copilot SDK events, and give a notice for each turn's cache reading."""
    return await call_storing(request, partial(service_of(request).observe_events, request.path_params["id"]))


@get("/conversations", opt={"access": "read", "query": ("gateway", *PageFields.__annotations__)})
async def list_conversations(request: HttpRequest) -> ConversationList:
    """List the conversations that reports have formed, newest first."""
    page, gateway = query_fields(request, PageFields), request.query_params.get("gateway")
    return await lanes.reading.run(lambda: service_of(request).list_conversations(gateway, **page))


@get("/conversations/{id:str}", opt={"access": "read"})
async def get_conversation(request: HttpRequest) -> ConversationDetail:
    """Show what filled each turn of a conversation, and what its cache did."""
    return await lanes.reading.run(lambda: service_of(request).get_conversation(request.path_params["id"]))


@delete("/conversations/{id:str}")
async def delete_conversation(request: HttpRequest) -> None:
    """Forget a conversation's turns, edits and cache baselines."""
    await lanes.writing.run(lambda: service_of(request).delete_conversation(request.path_params["id"]))


HANDLERS = [
    check_summarize,
    check_cache_drop,
    plan_context,
    rollback_context,
    observe_events,
    list_conversations,
    get_conversation,
    delete_conversation,
]
