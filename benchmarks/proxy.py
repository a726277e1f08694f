"""What the proxy adds to a call, beside a direct call to the same stand-in gateway and beside LiteLLM's proxy."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import uvloop

from benchmarks.environments import LITELLM
from benchmarks.speed import servers
from benchmarks.speed.load import Connection, content_length, http_post
from benchmarks.speed.ratios import Ratio, in_turns, ratio
from benchmarks.speed.servers import GPT, Running
from benchmarks.speed.workloads import conversation
from benchmarks.tables import DOCS, fill_in, machine, table

_PATH = "/v1/chat/completions"
_OUR_PATH = f"/proxy/stand-in{_PATH}"
_ROUNDS, _PAUSE_SECONDS = 31, 0.2
# A model and its stated limit. The stand-in counts about 140,000 tokens in the timed request.
_LIMITS = {
    "far from the limit": (f"{GPT}-far", 1_000_000),
    "near the limit": (f"{GPT}-near", 170_000),
    "fitted": (f"{GPT}-fitted", 100_000),
}
_STREAMS, _EVENTS, _EVENT_CHARACTERS = 200, 500, 10_000


def _chunk(choices: list[object], usage: object = None) -> bytes:
    event = {"id": "1", "object": "chat.completion.chunk", "created": 1, "model": GPT, "choices": choices}
    data = b"data: %b\n\n" % json.dumps({**event, "usage": usage}).encode()
    return b"%x\r\n%b\r\n" % (len(data), data)


def _text(characters: int) -> bytes:
    return _chunk([{"index": 0, "delta": {"role": "assistant", "content": "a" * characters}}])


class StandIn:
    """Sends its first event at once. Once `held` is a list, streams are put there and stay open."""

    def __init__(self) -> None:
        self.held: list[asyncio.StreamWriter] | None = None

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while head := await reader.readuntil(b"\r\n\r\n"):
                if head.startswith(b"GET"):  # for the list of models
                    writer.write(b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n")
                    continue
                size = len(await reader.readexactly(content_length(head))) // 3
                writer.write(
                    b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
                )
                writer.write(_text(10))
                if self.held is None:
                    usage = {"prompt_tokens": size, "completion_tokens": 1, "total_tokens": size + 1}
                    writer.write(_chunk([], usage) + b"e\r\ndata: [DONE]\n\n\r\n0\r\n\r\n")
                else:
                    self.held.append(writer)
        writer.close()


def _request(path: str, messages: object, model: str = GPT) -> bytes:
    tools = [{"type": "function", "function": {"name": "run", "parameters": {"type": "object", "properties": {}}}}]
    settings = {"tools": tools, "stream": True, "stream_options": {"include_usage": True}}
    return http_post(path, {"model": model, "messages": messages, **settings})


async def first_byte(direct: int, ours: Running, peer: Running) -> AsyncIterator[Ratio]:
    history = conversation(0)

    async def milliseconds(connection: Connection, path: str, model: str, round: int) -> float:
        request = _request(path, [*history, *conversation(1000 + round, 1)], model)
        await asyncio.sleep(_PAUSE_SECONDS)  # for what either proxy still does after a call
        started = perf_counter()
        await connection.start_stream(request)
        seconds = perf_counter() - started
        await connection.finish_stream()
        return 1000 * seconds

    async with Connection(direct) as bare, Connection(ours.port) as mine, Connection(peer.port) as theirs:
        for model, limit in _LIMITS.values():
            error = f"prompt is too long: {limit + 1} tokens > {limit} maximum"
            await mine.ask("/feedback/error", gateway="stand-in", model=model, error=error)
        paths = [(bare, _PATH, GPT), (theirs, _PATH, GPT), *((mine, _OUR_PATH, model) for model, _ in _LIMITS.values())]
        alone, peers, *times = await in_turns(*(partial(milliseconds, *each) for each in paths), rounds=_ROUNDS)
        await asyncio.sleep(_PAUSE_SECONDS)
        for model, _ in _LIMITS.values():
            if (await mine.get(f"/calibrations/{model}?gateway=stand-in"))["samples"] < _ROUNDS:
                raise RuntimeError("the timed calls did not teach their route")
            newest = (await mine.get(f"/conversations?search={model}"))["conversations"][0]
            is_fitted = (await mine.get(f"/conversations/{newest['id']}"))["turns"][-1]["fitted"] is not None
            if is_fitted != model.endswith("fitted"):
                raise RuntimeError("the timed calls were not of the kind that their row names")
    yield Ratio("400 KB request, direct: time to the first byte", f"{alone:.2f} ms")
    for kind, time in zip(_LIMITS, times, strict=True):
        yield ratio(f"Time added before the first byte, {kind}: ours ÷ LiteLLM's", time - alone, peers - alone, "ms")


async def open_streams(stand_in: StandIn, ours: Running) -> AsyncIterator[Ratio]:
    event, megabytes, idle = _text(_EVENT_CHARACTERS), [], ours.megabytes
    held = stand_in.held = list[asyncio.StreamWriter]()
    async with AsyncExitStack() as stack:
        connections = [await stack.enter_async_context(Connection(ours.port)) for _ in range(_STREAMS)]
        for seed, connection in enumerate(connections):
            await connection.start_stream(_request(_OUR_PATH, conversation(seed, 2)))
        reading = asyncio.gather(*(connection.finish_stream() for connection in connections))
        for _ in range(_EVENTS):
            for writer in held:
                writer.write(event)
                await writer.drain()
            await asyncio.sleep(0.02)
            megabytes.append(ours.megabytes)
        for writer in held:
            writer.write(b"0\r\n\r\n")
        passed = sum(await reading) / 1e6
    yield ratio(f"{_STREAMS} open streams: memory ÷ that with none", megabytes[0], idle, "MB")
    name = f"The same, while {passed:,.0f} MB pass: peak memory ÷ that of the first tenth"
    yield ratio(name, max(megabytes), max(megabytes[: _EVENTS // 10]), "MB")


async def _measure(folder: Path) -> list[Ratio]:
    stand_in = StandIn()
    server = await asyncio.start_server(stand_in.serve, "127.0.0.1", limit=2**24)
    port = server.sockets[0].getsockname()[1]
    async with servers.tokensvc(folder / "proxy.db", "--upstream", f"stand-in=http://127.0.0.1:{port}") as ours:
        async with servers.litellm(folder, port) as peer:
            figures = [figure async for figure in first_byte(port, ours, peer)]
        return figures + [figure async for figure in open_streams(stand_in, ours)]


def main() -> None:
    with TemporaryDirectory() as folder:
        figures = uvloop.run(_measure(Path(folder)))
    text = table(("Work", "Measured"), [(figure.name, figure.measured) for figure in figures])
    print(text)
    fill_in(DOCS / "speed.md", {"proxy": f"{text}\n\nMeasured on {machine()}, {LITELLM}."})


if __name__ == "__main__":
    main()
