"""Measure everything on the speed page, and write it in."""

from collections.abc import AsyncIterator
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import uvloop

from benchmarks.environments import LITELLM
from benchmarks.speed import editor, growth, memory, ratios, servers
from benchmarks.speed.ratios import Ratio
from benchmarks.tables import DOCS, fill_in, machine, table


@click.command()
@click.option("--names", type=click.IntRange(10), help="Instead, watch memory under this many different names.")
def main(names: int | None) -> None:
    """Regenerate docs/speed.md. Run it on an idle machine, with Python 3.12 or later."""
    with TemporaryDirectory() as folder:
        figures = uvloop.run(_collect(memory.many_names(Path(folder), names) if names else _speed(Path(folder))))
    rival = "" if names else f", {LITELLM}"
    text = f"{table(('Work', 'Measured'), figures)}\n\nMeasured on {machine()}{rival}."
    fill_in(DOCS / "speed.md", {"memory" if names else "speed": text})


async def _collect(figures: AsyncIterator[Ratio]) -> list[Ratio]:
    collected = []
    async for figure in figures:
        click.echo(f"{figure.name}: {figure.measured}")
        collected.append(figure)
    return collected


async def _speed(folder: Path) -> AsyncIterator[Ratio]:
    async with servers.tokensvc(folder / "speed.db") as ours, servers.bare() as bare, servers.litellm(folder) as peer:
        for part in (
            ratios.small_texts(ours, bare, peer),
            editor.first_render(ours, bare),
            ratios.conversations(ours, peer),
            ratios.cold_claude(),
            ratios.beside_long_counts(ours),
            ratios.beside_reports(ours),
            growth.request_size(ours),
        ):
            async for figure in part:
                yield figure
    for part in (ratios.launch(folder), growth.database_size(folder), growth.conversations(folder)):
        async for figure in part:
            yield figure


if __name__ == "__main__":
    main()
