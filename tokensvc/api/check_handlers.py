"""Summaries, context plans and cache drops."""

import json
from functools import partial
from typing import Any

import msgspec
from litestar import Response, delete, post

from tokensvc.api import lanes
from tokensvc.api.dispatch import HttpRequest, call_counting, call_storing, service_of
from tokensvc.schemas.fields import CacheDropFields, ContextFields, EventsFields, RollbackFields, SummarizeFields
from tokensvc.schemas.replies import CacheCheck, CacheNotices, ContextPlan, Rollback, SummaryCheck

_ROUTE_QUERY = ("model", "gateway")


class _Echo(Response[Any]):
    """For replies that hold the caller's own strings, in which a lone surrogate is legal."""

    def render(self, content: Any, *_: Any, **__: Any) -> bytes:
        try:
            return msgspec.json.encode(content)
        except UnicodeEncodeError:
            return json.dumps(msgspec.to_builtins(content)).encode()


_post = partial(post, status_code=200, response_class=_Echo)


@_post("/checks/summarize", opt={"access": "read", "body": SummarizeFields, "query": _ROUTE_QUERY})
async def check_summarize(request: HttpRequest) -> SummaryCheck:
    """Say whether to summarize before the next call."""
    return await call_counting(request, service_of(request).check_summarize)


@_post("/checks/cache-drop", opt={"access": "read", "body": CacheDropFields})
async def check_cache_drop(request: HttpRequest) -> CacheCheck:
    """Say whether cache reads fell between two calls, and what changed."""
    return await call_counting(request, service_of(request).check_cache_drop)


@_post("/conversations/{id:str}/context", opt={"body": ContextFields, "query": _ROUTE_QUERY})
async def plan_context(request: HttpRequest) -> ContextPlan:
    """Return a history ready to send, shortened if its policy triggers."""
    return await call_storing(request, partial(service_of(request).plan_context, request.path_params["id"]))


@_post("/conversations/{id:str}/rollback", opt={"body": RollbackFields})
async def rollback_context(request: HttpRequest) -> Rollback:
    """Undo the edits that were made after a moment."""
    return await call_storing(request, partial(service_of(request).rollback_context, request.path_params["id"]))


@_post("/conversations/{id:str}/events", opt={"body": EventsFields})
async def observe_events(request: HttpRequest) -> CacheNotices:
    """Take Copilot SDK events, and give a notice for each turn's cache reading."""
    return await call_storing(request, partial(service_of(request).observe_events, request.path_params["id"]))


@delete("/conversations/{id:str}")
async def delete_conversation(request: HttpRequest) -> None:
    """Forget a conversation's edits and cache baselines."""
    await lanes.writing.run(lambda: service_of(request).delete_conversation(request.path_params["id"]))


HANDLERS = [check_summarize, check_cache_drop, plan_context, rollback_context, observe_events, delete_conversation]
