"""Peak memory under ever new model names, clients and conversations."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from pathlib import Path

import httpx

from benchmarks.speed import servers
from benchmarks.speed.load import Connection, http_post
from benchmarks.speed.ratios import Ratio, ratio
from benchmarks.speed.servers import GPT, Running

# A request, and what its reply must hold to show that the work was done.
Exchange = tuple[bytes, bytes]

_HISTORY = [{"role": role, "content": "hello"} for role in ("user", "assistant") * 4]
_SAMPLING_SECONDS = 0.05


def _new_model(n: int) -> Iterator[Exchange]:
    fields = {"model": f"model-{n}", "client": f"client-{n}", "text": "hello"}
    yield http_post("/count", fields), b'"basis":"prior"'
    yield http_post("/feedback/usage", {**fields, "prompt_tokens": 9}), b'"accepted":true'


def _new_client(n: int) -> Iterator[Exchange]:
    fields = {"model": GPT, "client": f"client-{n}", "error": "Prompt is too long"}
    yield http_post("/feedback/error", fields), b'"inflation":1.5'


def _new_conversation(n: int) -> Iterator[Exchange]:
    fields = {"policy": "cline", "messages": _HISTORY, "usage": {"prompt_tokens": 120_000}}
    yield http_post(f"/conversations/{n}/context", fields), b'"action":"truncate"'


_FLOODS = {
    "model names, each counted and reported": _new_model,
    "clients, each refused": _new_client,
    "conversations, each cut": _new_conversation,
}


async def many_names(folder: Path, number: int) -> AsyncIterator[Ratio]:
    """Nothing is timed, so the floods run side by side, each on a server of its own."""
    floods = (_flood(name, exchanges, number, folder) for name, exchanges in _FLOODS.items())
    for figure in await asyncio.gather(*floods):
        yield figure


async def _flood(name: str, exchanges: Callable[[int], Iterator[Exchange]], number: int, folder: Path) -> Ratio:
    async def send(port: int, names: range) -> None:
        async with Connection(port) as connection:
            for n in names:
                for request, expected in exchanges(n):
                    if expected not in (reply := await connection.send(request)):
                        raise RuntimeError(f"{name}: {reply!r} lacks {expected!r}")
        await _review(port)

    async with servers.tokensvc(folder / f"{exchanges.__name__}.db") as server:
        early = await _peak(server, asyncio.create_task(send(server.port, range(number // 10))))
        late = await _peak(server, asyncio.create_task(send(server.port, range(number // 10, number))))
    return ratio(f"{number:,} {name}: peak memory ÷ that of the first tenth", late, early, "MB")


async def _review(port: int) -> None:
    """These two read every stored route."""
    async with httpx.AsyncClient(base_url=f"http://127.0.0.1:{port}", timeout=None, trust_env=False) as http:
        for path in ("/metrics", "/calibrations"):
            async with http.stream("GET", path) as reply:
                async for _ in reply.raise_for_status().aiter_raw():
                    pass


async def _peak(server: Running, work: asyncio.Task[None]) -> float:
    peak = 0.0
    while not work.done():
        peak = max(peak, server.process.memory_info().rss / 1e6)
        await asyncio.sleep(_SAMPLING_SECONDS)
    await work
    return peak
