"""Hand a request to the service without holding up the event loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from time import monotonic
from typing import Any, TypeVar

from litestar import Request

from tokensvc.api.bodies import parse_body, receive_body
from tokensvc.errors import StorageError
from tokensvc.right_of_way import right_of_way
from tokensvc.service import TokenService

Reply = TypeVar("Reply")
HttpRequest = Request[Any, Any, Any]

# Up to this size, a count takes less time than handing it to a thread would.
_SMALL_BODY_BYTES = 4096
_QUICKLY_PARSED_BYTES = 100_000
_PDF_IN_BASE64 = b"JVBER"  # a small PDF can inflate to seconds of work
# Apart, so that calls that wait for a locked database cannot starve counts.
_COUNTING = ThreadPoolExecutor(8, "tokensvc-count")
_STORAGE = ThreadPoolExecutor(16, "tokensvc-storage")
_QUEUED_SECONDS = 0.5  # a shorter wait for a thread is no sign of a queue


class _StorageQueue:
    """Calls that queued behind one that the database failed share its fate, and do not each wait out a timeout."""

    def __init__(self) -> None:
        self._last_failure = (0.0, "")

    def run(self, work: Callable[[], Reply], queued_at: float) -> Reply:
        failed_at, cause = self._last_failure
        if failed_at > queued_at + _QUEUED_SECONDS:
            raise StorageError(cause)
        try:
            return work()
        except StorageError as error:
            self._last_failure = monotonic(), str(error)
            raise


_storage_queue = _StorageQueue()


def service_of(request: HttpRequest) -> TokenService:
    service: TokenService = request.scope["litestar_app"].state["service"]
    return service


async def call_counting(request: HttpRequest, method: Callable[..., Reply]) -> Reply:
    """Call a method that needs no database, with the body's fields."""
    body = await receive_body(request)
    if len(body) > _SMALL_BODY_BYTES or _PDF_IN_BASE64 in body:
        return await _in_thread(_COUNTING, lambda: method(**_fields(request, body)))
    fields = _fields(request, body)
    if _is_loaded(service_of(request), fields):
        right_of_way.claim()
        return method(**fields)
    return await _in_thread(_COUNTING, lambda: method(**fields))


async def call_storing(request: HttpRequest, method: Callable[..., Reply]) -> Reply:
    """Call a method that waits for the database, with the body's fields."""
    body = await receive_body(request)
    return await in_storage_thread(lambda: method(**_fields(request, body)))


async def read_fields(request: HttpRequest) -> dict[str, Any]:
    body = await receive_body(request)
    if len(body) > _QUICKLY_PARSED_BYTES:
        return await in_storage_thread(lambda: _fields(request, body))
    return _fields(request, body)


async def in_storage_thread(work: Callable[[], Reply]) -> Reply:
    return await _in_thread(_STORAGE, partial(_storage_queue.run, work, monotonic()))


async def _in_thread(pool: ThreadPoolExecutor, work: Callable[[], Reply]) -> Reply:
    return await asyncio.get_running_loop().run_in_executor(pool, work)


def _fields(request: HttpRequest, body: bytes) -> dict[str, Any]:
    fields = parse_body(body)
    if request.scope["query_string"]:
        query = request.query_params
        fields |= {name: query[name] for name in ("model", "gateway", "client") if name in query}
    return fields


def _is_loaded(service: TokenService, fields: dict[str, Any]) -> bool:
    model, gateway = fields.get("model"), fields.get("gateway")
    if model is None and isinstance(request := fields.get("request"), dict):
        model = request.get("model")
    if isinstance(model, dict):
        model = model.get("id")
    return (
        isinstance(model, str) and (gateway is None or isinstance(gateway, str)) and service.is_loaded(model, gateway)
    )
