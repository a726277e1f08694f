"""Watch the replies of an SDK's HTTP client as the SDK reads them.

Every way of reading a reply's content goes through `iter_bytes`, after decompression. Tapping it there leaves the
client's transports, proxies and decoders alone, and works for `httpx2` and for the `httpx` of older SDKs.
"""

import logging
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing, closing, contextmanager
from dataclasses import dataclass
from typing import Any

from tokensvc.errors import InvalidInputError
from tokensvc.feedback.exchange import Exchange, keys_in
from tokensvc.formats.registry import FORMATS, read_call_path
from tokensvc.formats.streams import ReplyReader

Submit = Callable[[Exchange], None]

_SENT_AT = "tokensvc.sent_at"

logger = logging.getLogger("tokensvc.client")


def attach(http_client: Any, submit: Submit) -> None:
    if type(http_client).__module__.startswith("ollama."):  # it takes no HTTP client, but makes its own
        http_client = http_client._client
    hooks = getattr(http_client, "event_hooks", None)
    if not isinstance(hooks, dict):
        raise InvalidInputError("http_client", "must be an HTTP client, such as openai.DefaultHttpxClient()")
    watcher = _Watcher(submit)
    if any(getattr(hook, "__self__", None) == watcher for hook in hooks["response"]):
        return
    is_async = hasattr(http_client, "aclose")
    hooks["request"].append(watcher.on_async_request if is_async else watcher.on_request)
    # First, as another hook may read the reply or raise.
    hooks["response"].insert(0, watcher.on_async_response if is_async else watcher.on_response)


@contextmanager
def harmless() -> Iterator[None]:
    """No fault of ours may reach the real call."""
    try:
        yield
    except Exception as error:
        # The message could quote the prompt.
        logger.warning("A call was not reported: %s", type(error).__name__)


@dataclass(frozen=True)
class _Watcher:
    submit: Submit

    def on_request(self, request: Any) -> None:
        with harmless():
            request.extensions[_SENT_AT] = int(time.time() * 1000)

    def on_response(self, response: Any) -> None:
        with harmless():
            request, status = response.request, response.status_code
            path = read_call_path(request.url.path)
            if request.method != "POST" or path is None or path.only_counts or 300 <= status < 400:
                return
            keys, sent_at = keys_in(request.headers), request.extensions[_SENT_AT]
            exchange = Exchange(
                path.format, path.model, request.read(), keys, sent_at, ReplyReader(FORMATS[path.format], status)
            )
            if response.is_stream_consumed:
                exchange.reply.feed(response.content)
                self.submit(exchange)
            else:
                _Tap(response, exchange, self.submit)

    async def on_async_request(self, request: Any) -> None:
        self.on_request(request)

    async def on_async_response(self, response: Any) -> None:
        self.on_response(response)


class _Tap:
    """Stands in for four methods of one response until it has been read or closed."""

    _METHODS = ("iter_bytes", "aiter_bytes", "close", "aclose")

    def __init__(self, response: Any, exchange: Exchange, submit: Submit) -> None:
        self._response, self._exchange, self._submit = response, exchange, submit
        self._own = {name: getattr(response, name) for name in self._METHODS}
        # A response closes itself in the middle of a read, before its last bytes have come through.
        self._is_reading = False
        self._is_finished = False
        for name in self._METHODS:
            setattr(response, name, getattr(self, name))

    def iter_bytes(self, chunk_size: int | None = None) -> Iterator[bytes]:
        self._is_reading = True
        try:
            with closing(self._own["iter_bytes"](chunk_size)) as chunks:
                for chunk in chunks:
                    self._take(chunk)
                    yield chunk
                    self._is_reading = True
        finally:
            self._finish()

    async def aiter_bytes(self, chunk_size: int | None = None) -> AsyncIterator[bytes]:
        self._is_reading = True
        try:
            async with aclosing(self._own["aiter_bytes"](chunk_size)) as chunks:
                async for chunk in chunks:
                    self._take(chunk)
                    yield chunk
                    self._is_reading = True
        finally:
            self._finish()

    def close(self) -> None:
        if not self._is_reading:
            self._finish()
        self._own["close"]()

    async def aclose(self) -> None:
        if not self._is_reading:
            self._finish()
        await self._own["aclose"]()

    def _take(self, chunk: bytes) -> None:
        self._is_reading = False
        if not self._is_finished:
            with harmless():
                self._exchange.reply.feed(chunk)

    def _finish(self) -> None:
        if self._is_finished:
            return
        self._is_finished = True
        with harmless():
            for name in self._METHODS:
                delattr(self._response, name)
            self._submit(self._exchange)
