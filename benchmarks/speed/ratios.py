"""tokensvc beside a bare endpoint, LiteLLM and ctok. Contestants take turns, and each figure is a median of rounds."""

import asyncio
import subprocess
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from pathlib import Path
from statistics import median, quantiles
from time import perf_counter
from typing import NamedTuple

from benchmarks.speed import servers
from benchmarks.speed.load import Connection, http_post, latencies_during, paced, rate, seconds_for
from benchmarks.speed.servers import CLAUDE, GPT, LITELLM_PATH, OPEN_MODEL, Running
from benchmarks.speed.workloads import (
    Messages,
    base64_text,
    conversation,
    document_counts,
    long_counts,
    small_counts,
    usage_reports,
)

ROUNDS = 5
ROUND_SECONDS = 1.0
_WARM_UP_SECONDS = 6  # for the bulk engine, which loads in the background
_REPORTS_PER_SECOND = 100


class Ratio(NamedTuple):
    name: str
    measured: str
    value: float = 0.0


async def in_turns(*contestants: Callable[[int], Awaitable[float]], rounds: int = ROUNDS) -> list[float]:
    """Each contestant is given the round's number. The first round only warms up."""
    results = [[await contestant(round) for contestant in contestants] for round in range(rounds + 1)]
    return [median(column) for column in zip(*results[1:], strict=True)]


def ratio(name: str, ours: float, theirs: float, unit: str) -> Ratio:
    digits = 0 if min(ours, theirs) >= 100 else 1 if min(ours, theirs) >= 10 else 2
    return Ratio(name, f"**{ours / theirs:.2f}×** ({ours:,.{digits}f} ÷ {theirs:,.{digits}f} {unit})", ours / theirs)


def median_and_range(runs: Sequence[Ratio]) -> tuple[str, str, str]:
    """The name, the middle run, and the span of all."""
    ordered = sorted(runs, key=lambda run: run.value)
    return runs[0].name, ordered[len(ordered) // 2].measured, f"{ordered[0].value:.2f} to {ordered[-1].value:.2f}"


async def small_texts(ours: Running, bare: Running, peer: Running) -> AsyncIterator[Ratio]:
    texts, prompts = small_counts(), small_counts(LITELLM_PATH, "prompt")
    rates = await in_turns(
        lambda _: rate(ours.port, texts, ROUND_SECONDS),
        lambda _: rate(bare.port, texts, ROUND_SECONDS),
        lambda _: rate(peer.port, prompts, ROUND_SECONDS),
    )
    yield ratio("200-byte texts: our rate ÷ the bare endpoint's", rates[0], rates[1], "a second")
    yield ratio("200-byte texts: our rate ÷ LiteLLM's", rates[0], rates[2], "a second")


async def conversations(ours: Running, peer: Running) -> AsyncIterator[Ratio]:
    async def both(model: str, messages_of: Callable[[int], object]) -> list[float]:
        async def milliseconds(port: int, path: str, round: int) -> float:
            return 1000 * await seconds_for(port, http_post(path, {"model": model, "messages": messages_of(round)}))

        return await in_turns(
            lambda round: milliseconds(peer.port, LITELLM_PATH, round),
            lambda round: milliseconds(ours.port, "/count", round),
            rounds=3 * ROUNDS,
        )

    history = conversation(0)
    for seed in range(4):
        await seconds_for(ours.port, http_post("/count", {"model": GPT, "messages": conversation(seed)}))
    await asyncio.sleep(_WARM_UP_SECONDS)
    for model in (GPT, CLAUDE):
        theirs, mine = await both(model, lambda round: [*history, *conversation(1000 + round, 1)])
        yield ratio(f"400 KB again with one new message, {model}: LiteLLM's time ÷ ours", theirs, mine, "ms")
    for model, seed in ((GPT, 100), (OPEN_MODEL, 200)):
        theirs, mine = await both(model, lambda round, seed=seed: conversation(seed + round))  # type: ignore[misc]
        yield ratio(f"400 KB never seen, {model}: LiteLLM's time ÷ ours", theirs, mine, "ms")


async def cold_claude() -> AsyncIterator[Ratio]:
    for name, messages_of in (("400 KB never seen", conversation), ("200 KB of base64 text", base64_text)):
        theirs, mine = await _beside_ctok(messages_of)
        yield ratio(f"{name}, {CLAUDE}: ctok's time ÷ ours, same count", theirs, mine, "ms")


async def _beside_ctok(messages_of: Callable[[int], Messages]) -> list[float]:
    """Each round starts a new server, so that no word is remembered from an earlier one."""
    import ctok

    frame = ctok.token_count("a", version="3.0") - 1
    totals: dict[int, int] = {}

    async def plain(round: int) -> float:
        messages, started = messages_of(round), perf_counter()
        totals[round] = sum(ctok.token_count(message["content"], version="3.0") - frame for message in messages)
        return 1000 * (perf_counter() - started)

    async def ours(round: int) -> float:
        messages = messages_of(round)
        async with servers.tokensvc(":memory:") as server, Connection(server.port) as connection:
            await connection.ask("/count", model=CLAUDE, text="hello")
            seconds = await connection.seconds(http_post("/count", {"model": CLAUDE, "messages": messages}))
            batch = await connection.ask("/count/batch", model=CLAUDE, items=[m["content"] for m in messages])
        if batch["total"] != totals[round]:
            raise AssertionError(f"tokensvc counts {batch['total']} and ctok {totals[round]}")
        return 1000 * seconds

    return await in_turns(plain, ours, rounds=3)


async def beside_long_counts(ours: Running) -> AsyncIterator[Ratio]:
    texts = small_counts(characters=5000)
    for name, requests in (("400 KB Claude counts", long_counts(CLAUDE)), ("PDF counts", document_counts())):
        busy, idle = [], []
        await rate(ours.port, requests, ROUND_SECONDS, connections=8)
        for _ in range(3):
            busy += await latencies_during(ours.port, texts, rate(ours.port, requests, ROUND_SECONDS, connections=8))
            idle += await latencies_during(ours.port, texts, asyncio.sleep(ROUND_SECONDS))
        for statistic, percentile in (("median time", 50), ("99th percentile", 99)):
            slowed, usual = (1000 * quantiles(each, n=100)[percentile - 1] for each in (busy, idle))
            yield ratio(f"A 5 KB count beside eight {name}: {statistic} ÷ idle", slowed, usual, "ms")


async def beside_reports(ours: Running) -> AsyncIterator[Ratio]:
    texts, reports = small_counts(), usage_reports()

    async def rate_beside_reports(_: int) -> float:
        counted, reported = await asyncio.gather(
            rate(ours.port, texts, 2 * ROUND_SECONDS), paced(ours.port, reports, _REPORTS_PER_SECOND, 2 * ROUND_SECONDS)
        )
        report_rates.append(reported)
        return counted

    report_rates: list[float] = []
    busy, idle = await in_turns(rate_beside_reports, lambda _: rate(ours.port, texts, ROUND_SECONDS))
    yield ratio(f"Small counts beside {_REPORTS_PER_SECOND} reports a second: rate ÷ idle", busy, idle, "a second")
    # Under 1, the reports fall behind, and the row above flatters the counts.
    yield ratio(
        "… reports answered meanwhile ÷ the rate offered", median(report_rates), _REPORTS_PER_SECOND, "a second"
    )


async def warm_memory(ours: Running, peer: Running) -> AsyncIterator[Ratio]:
    yield ratio("Memory once warm, after the work above: ours ÷ LiteLLM's", ours.megabytes, peer.megabytes, "MB")


async def launch(folder: Path) -> AsyncIterator[Ratio]:
    megabytes = {}

    async def ours(_: int) -> float:
        async with servers.tokensvc(folder / "launch.db") as server:
            megabytes["ours"] = server.megabytes
            return server.seconds_to_first_count

    async def peer(_: int) -> float:
        async with servers.litellm(folder) as server:
            megabytes["peer"] = server.megabytes
            return server.seconds_to_first_count

    mine, theirs = await in_turns(ours, peer, rounds=1)
    yield ratio("Launch to first count: our time ÷ LiteLLM's", mine, theirs, "s")
    yield ratio("Memory at that point: ours ÷ LiteLLM's", megabytes["ours"], megabytes["peer"], "MB")


async def run_start(folder: Path) -> AsyncIterator[Ratio]:
    """The command prints one line. Its time to that line is measured with and without `tokensvc run` before it."""
    command = [sys.executable, "-c", "print('started', flush=True)"]
    run = [sys.executable, "-m", "tokensvc", "run", "--database", str(folder / "run.db"), "--"]
    environment = servers.environment() | {"OPENAI_BASE_URL": "http://127.0.0.1:1/v1"}

    async def seconds(*command: str) -> float:
        started = perf_counter()
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
            if not (process.stdout and process.stdout.readline()):
                raise RuntimeError(f"{command} did not start")
            return perf_counter() - started

    async def serve(_: int) -> float:
        async with servers.tokensvc(folder / "run.db") as server:
            return server.seconds_to_first_count

    alone, under_run, launch = await in_turns(
        lambda _: seconds(*command), lambda _: seconds(*run, *command), serve, rounds=3
    )
    name = "Time that `tokensvc run` adds to a command's start ÷ our launch to first count"
    yield ratio(name, under_run - alone, launch, "s")
