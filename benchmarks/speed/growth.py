"""How time grows with the request and the database."""

import sqlite3
from collections.abc import AsyncIterator, Iterator
from contextlib import closing
from functools import partial
from itertools import cycle, islice
from pathlib import Path

from benchmarks.speed import servers
from benchmarks.speed.load import Connection, http_post, rate, seconds_for
from benchmarks.speed.ratios import ROUND_SECONDS, Ratio, in_turns, ratio
from benchmarks.speed.servers import GPT, Running
from benchmarks.speed.workloads import conversation, next_turns, usage_reports

_REPORTS_PER_ROUTE = 1000


async def request_size(ours: Running) -> AsyncIterator[Ratio]:
    async def milliseconds(seed: int, messages: int) -> float:
        request = http_post("/count", {"model": GPT, "messages": conversation(seed, messages)})
        return 1000 * await seconds_for(ours.port, request)

    large, small = await in_turns(lambda n: milliseconds(3000 + n, 2000), lambda n: milliseconds(4000 + n, 200))
    yield ratio("4 MB never seen: time ÷ that of 400 KB", large, small, "ms")


async def database_size(folder: Path) -> AsyncIterator[Ratio]:
    """Databases are filled by copying one route that was really taught, as teaching them all would take an hour."""
    taught, briefly_taught = folder / "taught.db", folder / "briefly-taught.db"
    for database, reports in ((taught, _REPORTS_PER_ROUTE), (briefly_taught, _REPORTS_PER_ROUTE // 10)):
        async with servers.tokensvc(database) as server, Connection(server.port) as connection:
            for report in islice(usage_reports(), reports):
                await connection.send(report)

    async def rates(more: Path, fewer: Path, routes_in_use: tuple[int, int]) -> list[float]:
        more_texts, fewer_texts = (next_turns(_names(routes)) for routes in routes_in_use)
        async with servers.tokensvc(more) as one, servers.tokensvc(fewer) as other:
            for server, texts in ((one, more_texts), (other, fewer_texts)):
                async with Connection(server.port) as connection:
                    for text in islice(texts, max(routes_in_use)):
                        await connection.send(text)
            return await in_turns(
                lambda _: rate(one.port, more_texts, ROUND_SECONDS),
                lambda _: rate(other.port, fewer_texts, ROUND_SECONDS),
            )

    million, tenth = _copied(taught, 1000), _copied(taught, 100)
    more, fewer = await rates(million, _copied(briefly_taught, 1000), (1, 1))
    name = "1,000 reports on each of 1,000 routes: count rate ÷ that with 100 on each"
    yield ratio(name, more, fewer, "a second")
    more, fewer = await rates(million, tenth, (1000, 100))
    yield ratio("1,000 learned routes in use: count rate ÷ that with 100", more, fewer, "a second")

    async def launch(database: Path) -> float:
        async with servers.tokensvc(database) as server:
            return server.seconds_to_first_count

    full, empty = await in_turns(lambda _: launch(million), lambda _: launch(folder / "empty.db"), rounds=3)
    yield ratio("A million stored reports: launch to first count ÷ that with none", full, empty, "s")


async def conversations(folder: Path) -> AsyncIterator[Ratio]:
    """Each conversation has been reported once, and they are then counted and reported in turn."""

    def calls(path: str, number: int) -> Iterator[bytes]:
        bodies = ({"model": GPT, "messages": conversation(n, 3, 300), "prompt_tokens": 500} for n in range(number))
        return cycle([http_post(path, body) for body in bodies])

    async with servers.tokensvc(folder / "many.db") as many, servers.tokensvc(folder / "few.db") as few:
        sizes = ((many, 5000), (few, 200))
        for server, number in sizes:
            async with Connection(server.port) as connection:
                for report in islice(calls("/feedback/usage", number), number):
                    await connection.send(report)
        for name, path in (("count", "/count"), ("report", "/feedback/usage")):
            contestants = (partial(_rate, server.port, calls(path, number)) for server, number in sizes)
            more, fewer = await in_turns(*contestants)
            yield ratio(f"5,000 conversations on one route: {name} rate ÷ that with 200", more, fewer, "a second")
        yield ratio("… memory ÷ that with 200", many.megabytes, few.megabytes, "MB")


async def _rate(port: int, requests: Iterator[bytes], _round: int) -> float:
    return await rate(port, requests, ROUND_SECONDS)


def _names(routes: int) -> tuple[str, ...]:
    return (GPT, *(f"copy-{number}/{GPT}" for number in range(1, routes)))


def _copied(taught: Path, routes: int) -> Path:
    path = taught.with_name(f"{taught.stem}-{routes}.db")
    with closing(sqlite3.connect(taught)) as source, closing(sqlite3.connect(path)) as copy:
        source.backup(copy)
        for id, name in enumerate(_names(routes)[1:], 2):
            copy.execute(
                "INSERT INTO routes (id, gateway, model, sequence, tick, summary) "
                "SELECT ?, gateway, ?, sequence, tick, summary FROM routes WHERE id = 1",
                (id, name),
            )
            for table, columns in (
                ("snapshots", "sequence, state"),
                ("observations", "sequence, observation, outcome"),
                ("receipts", "id_digest, at, outcome"),
            ):
                copy.execute(f"INSERT INTO {table} SELECT ?, {columns} FROM {table} WHERE route_id = 1", (id,))
        copy.commit()
    return path
