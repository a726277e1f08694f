"""The caller's side of one call, over ASGI."""

import asyncio
from collections.abc import AsyncIterator, Coroutine, Iterable
from contextlib import suppress
from typing import Any

import httpx2
import msgspec

from tokensvc.proxy.deadline import ReadDeadline
from tokensvc.proxy.decoding import MAX_BODY_BYTES

Headers = list[tuple[bytes, bytes]]

# These describe one connection, not the call (RFC 9110, section 7.6.1).
_HOP_BY_HOP = frozenset(
    b"connection keep-alive proxy-authenticate proxy-authorization proxy-connection te trailer transfer-encoding "
    b"upgrade".split()
)


def end_to_end(headers: Iterable[tuple[bytes, bytes]], without: Iterable[bytes] = ()) -> Headers:
    lowered = [(name.lower(), value) for name, value in headers]
    named = {each.strip().lower() for name, value in lowered if name == b"connection" for each in value.split(b",")}
    dropped = named.union(_HOP_BY_HOP, without)
    return [(name, value) for name, value in lowered if name not in dropped]


class Downstream(httpx2.AsyncByteStream):
    """As a stream, it is the request's body."""

    def __init__(self, scope: Any, receive: Any, send: Any) -> None:
        self.method: str = scope["method"]
        self.query: bytes = scope["query_string"]
        self.headers = httpx2.Headers(scope["headers"])
        self.is_answered = self._has_ended = False
        self._receive, self._send = receive, send
        self._upload = ReadDeadline(receive)
        self._read_ahead = b""
        self._is_read = asyncio.Event()
        if not self.has_body:
            self._is_read.set()

    @property
    def has_body(self) -> bool:
        return "transfer-encoding" in self.headers or self.headers.get("content-length", "0") != "0"

    async def read_body(self) -> bytes | None:
        """None if it is too large to hold. Either way, the stream still gives all of it."""
        chunks, size = [], 0
        while not self._is_read.is_set() and size <= MAX_BODY_BYTES:
            chunks.append(await self._next_chunk())
            size += len(chunks[-1])
        self._read_ahead = b"".join(chunks)
        return self._read_ahead if size <= MAX_BODY_BYTES else None

    async def __aiter__(self) -> AsyncIterator[bytes]:
        if self._read_ahead:
            yield self._read_ahead
        while not self._is_read.is_set():
            yield await self._next_chunk()

    async def _next_chunk(self) -> bytes:
        event = await self._upload.receive()
        if event["type"] != "http.request":
            raise ConnectionAbortedError
        if not event.get("more_body"):
            self._is_read.set()
        chunk: bytes = event["body"]
        return chunk

    async def read_rest(self) -> None:
        """An upstream can answer before it has taken the whole body."""
        async for _ in self:
            pass

    async def unless_hung_up(self, work: Coroutine[Any, Any, None]) -> None:
        tasks = asyncio.create_task(work), asyncio.create_task(self._hung_up())
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
        with suppress(asyncio.CancelledError, ConnectionAbortedError):
            await tasks[0]

    async def _hung_up(self) -> None:
        await self._is_read.wait()
        while (await self._receive())["type"] != "http.disconnect":
            pass

    async def start(self, status: int, headers: Headers) -> None:
        self.is_answered = True
        await self._send({"type": "http.response.start", "status": status, "headers": headers})

    async def write(self, chunk: bytes) -> None:
        await self._send({"type": "http.response.body", "body": chunk, "more_body": True})

    async def end(self) -> None:
        if not self._has_ended:
            self._has_ended = True
            await self._send({"type": "http.response.body", "body": b""})

    async def answer(self, status: int, body: object, headers: Iterable[tuple[bytes, bytes]] = ()) -> None:
        """A whole reply of the proxy's own: JSON, or server-sent events if `body` is bytes."""
        content = body if isinstance(body, bytes) else msgspec.json.encode(body)
        kind = b"text/event-stream" if isinstance(body, bytes) else b"application/json"
        own = [(b"content-type", kind), (b"content-length", b"%d" % len(content))]
        if "upgrade" in self.headers or status == 408:  # the server would take its body for the next request
            own.append((b"connection", b"close"))
        await self.start(status, end_to_end(headers, (b"content-encoding", b"content-type", b"content-length")) + own)
        await self.write(content)
        await self.end()
