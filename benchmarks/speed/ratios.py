"""tokensvc beside a bare endpoint, LiteLLM and ctok. Contestants take turns, and each figure is a median of rounds."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from statistics import median, quantiles
from time import perf_counter
from typing import NamedTuple

from benchmarks.speed import servers
from benchmarks.speed.load import Connection, http_post, latencies_during, paced, rate, seconds_for
from benchmarks.speed.servers import CLAUDE, GPT, LITELLM_PATH, Running
from benchmarks.speed.workloads import (
    Messages,
    base64_text,
    conversation,
    document_counts,
    long_counts,
    small_counts,
    usage_reports,
)

ROUNDS = 7
ROUND_SECONDS = 1.5
_REPORTS_PER_SECOND = 100


class Ratio(NamedTuple):
    name: str
    measured: str


async def in_turns(*contestants: Callable[[int], Awaitable[float]], rounds: int = ROUNDS) -> list[float]:
    """Each contestant is given the round's number. The first round only warms up."""
    results = [[await contestant(round) for contestant in contestants] for round in range(rounds + 1)]
    return [median(column) for column in zip(*results[1:], strict=True)]


def ratio(name: str, ours: float, theirs: float, unit: str) -> Ratio:
    digits = 0 if min(ours, theirs) >= 100 else 1 if min(ours, theirs) >= 10 else 2
    return Ratio(name, f"**{ours / theirs:.2f}×** ({ours:,.{digits}f} ÷ {theirs:,.{digits}f} {unit})")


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
    for model in (GPT, CLAUDE):
        theirs, mine = await both(model, lambda round: [*history, *conversation(1000 + round, 1)])
        yield ratio(f"400 KB again with one new message, {model}: LiteLLM's time ÷ ours", theirs, mine, "ms")
    theirs, mine = await both(GPT, lambda round: conversation(1 + round))
    yield ratio(f"400 KB never seen, {GPT}: LiteLLM's time ÷ ours", theirs, mine, "ms")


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
    name = f"Small counts beside {median(report_rates):.0f} reports a second: rate ÷ idle"
    yield ratio(name, busy, idle, "a second")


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

    mine, theirs = await in_turns(ours, peer, rounds=3)
    yield ratio("Launch to first count: our time ÷ LiteLLM's", mine, theirs, "s")
    yield ratio("Memory at that point: ours ÷ LiteLLM's", megabytes["ours"], megabytes["peer"], "MB")
