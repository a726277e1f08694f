"""Measure a table of the speed page, and write it in."""

from collections.abc import AsyncIterator
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import uvloop

from benchmarks.environments import LITELLM
from benchmarks.speed import editor, growth, memory, ratios, servers
from benchmarks.speed.ratios import Ratio, median_and_range
from benchmarks.tables import DOCS, fill_in, machine, table

_RUNS = 3


@click.command()
@click.option("--load", is_flag=True, help="Instead, measure it beside long counts and with a large database.")
@click.option("--names", type=click.IntRange(10), help="Instead, watch memory under this many different names.")
def main(load: bool, names: int | None) -> None:
    """Regenerate docs/speed.md. Run it on an idle machine, with Python 3.12 or later."""
    if load or names:
        with TemporaryDirectory() as folder:
            figures = _measure(memory.many_names(Path(folder), names) if names else _under_load(Path(folder)))
        text = table(("Work", "Measured"), [(figure.name, figure.measured) for figure in figures])
        fill_in(DOCS / "speed.md", {"memory" if names else "load": f"{text}\n\nMeasured on {machine()}."})
        return
    runs = []
    for _ in range(_RUNS):
        with TemporaryDirectory() as folder:
            runs.append(_measure(_beside_others(Path(folder))))
    text = table(("Work", "Median run", "Range"), map(median_and_range, zip(*runs, strict=True)))
    fill_in(DOCS / "speed.md", {"speed": f"{text}\n\nMeasured on {machine()}, {LITELLM}."})


def _measure(figures: AsyncIterator[Ratio]) -> list[Ratio]:
    async def collect() -> list[Ratio]:
        collected = []
        async for figure in figures:
            click.echo(f"{figure.name}: {figure.measured}")
            collected.append(figure)
        return collected

    return uvloop.run(collect())


async def _in_order(*parts: AsyncIterator[Ratio]) -> AsyncIterator[Ratio]:
    for part in parts:
        async for figure in part:
            yield figure


async def _beside_others(folder: Path) -> AsyncIterator[Ratio]:
    async with servers.tokensvc(folder / "speed.db") as ours, servers.bare() as bare, servers.litellm(folder) as peer:
        async for figure in _in_order(
            ratios.small_texts(ours, bare, peer),
            ratios.conversations(ours, peer),
            ratios.beside_reports(ours),
            ratios.warm_memory(ours, peer),
        ):
            yield figure
    async for figure in _in_order(ratios.cold_claude(), ratios.launch(folder), ratios.run_start(folder)):
        yield figure


async def _under_load(folder: Path) -> AsyncIterator[Ratio]:
    async with servers.tokensvc(folder / "load.db") as ours, servers.bare() as bare:
        parts = editor.first_render(ours, bare), ratios.beside_long_counts(ours), growth.request_size(ours)
        async for figure in _in_order(*parts):
            yield figure
    async for figure in _in_order(growth.database_size(folder), growth.conversations(folder)):
        yield figure


if __name__ == "__main__":
    main()
