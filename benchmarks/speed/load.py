"""A client that costs little enough to share a machine with the server that it measures."""

import asyncio
import json
import re
from collections.abc import Awaitable, Iterator
from contextlib import AsyncExitStack
from time import perf_counter
from typing import Any, Self

import msgspec

KEY = "sk-benchmark"
_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)


def http_post(path: str, fields: dict[str, Any]) -> bytes:
    body = msgspec.json.encode(fields)
    headers = f"Host: localhost\r\nAuthorization: Bearer {KEY}\r\nContent-Type: application/json"
    return f"POST {path} HTTP/1.1\r\n{headers}\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body


def content_length(head: bytes) -> int:
    return int(found[1]) if (found := _LENGTH.search(head)) else 0


class Connection:
    def __init__(self, port: int) -> None:
        self._port = port

    async def __aenter__(self) -> Self:
        self._reader, self._writer = await asyncio.open_connection("127.0.0.1", self._port, limit=2**24)
        return self

    async def __aexit__(self, *_: object) -> None:
        self._writer.close()

    async def send(self, request: bytes) -> bytes:
        self._writer.write(request)
        head = await self._reader.readuntil(b"\r\n\r\n")
        body = await self._reader.readexactly(content_length(head))
        if not head.startswith(b"HTTP/1.1 200"):
            raise RuntimeError(f"{head.splitlines()[0]!r}: {body[:300]!r}")
        return body

    async def start_stream(self, request: bytes) -> None:
        """Returns with the first chunk of the reply's body."""
        await self.send(request)
        await self._read_chunk()

    async def finish_stream(self) -> int:
        """How many more bytes came."""
        total = 0
        while size := await self._read_chunk():
            total += size
        return total

    async def _read_chunk(self) -> int:
        size = int(await self._reader.readline(), 16)
        await self._reader.readexactly(size + 2)
        return size

    async def get(self, path: str) -> Any:
        return json.loads(await self.send(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode()))

    async def ask(self, path: str, **fields: Any) -> Any:
        return json.loads(await self.send(http_post(path, fields)))

    async def seconds(self, request: bytes) -> float:
        started = perf_counter()
        await self.send(request)
        return perf_counter() - started


async def seconds_for(port: int, request: bytes) -> float:
    async with Connection(port) as connection:
        return await connection.seconds(request)


async def rate(port: int, requests: Iterator[bytes], seconds: float, connections: int = 16) -> float:
    async def keep_asking(connection: Connection) -> int:
        answered = 0
        while perf_counter() < started + seconds:
            await connection.send(next(requests))
            answered += 1
        return answered

    async with AsyncExitStack() as stack:
        opened = [await stack.enter_async_context(Connection(port)) for _ in range(connections)]
        started = perf_counter()
        return sum(await asyncio.gather(*map(keep_asking, opened))) / (perf_counter() - started)


async def latencies_during(port: int, requests: Iterator[bytes], work: Awaitable[object]) -> list[float]:
    """One request after another, as an editor sends them."""
    async with Connection(port) as connection:
        task, latencies = asyncio.ensure_future(work), []
        while not task.done():
            latencies.append(await connection.seconds(next(requests)))
        await task
    return latencies


async def paced(port: int, requests: Iterator[bytes], per_second: int, seconds: float, connections: int = 32) -> float:
    """Send on a fixed schedule, and give the rate that was achieved."""

    async def send_share(first: int) -> None:
        async with Connection(port) as connection:
            for number in range(first, total, connections):
                await asyncio.sleep(started + number / per_second - perf_counter())
                await connection.send(next(requests))

    started, total = perf_counter(), round(per_second * seconds)
    await asyncio.gather(*map(send_share, range(connections)))
    return total / max(seconds, perf_counter() - started)
