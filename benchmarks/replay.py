"""Replay recorded calls and show what each model learned: `python -m benchmarks.replay [FILE]`."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

import click
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from benchmarks.recordings import Record, Replayed, is_scored, read_records, replay
from benchmarks.simulation.conversations import Conversation
from benchmarks.simulation.gateway import Gateway
from tokensvc import TokenService

_SIMULATED = {
    "gpt-4o": Gateway("o200k_base", hidden_tokens=25_000),
    "gpt-4.1": Gateway("o200k_base", factor=1.3),
    "house-model": Gateway("cl100k_base", hidden_tokens=400),
}


def simulated_records() -> Iterator[Record]:
    for model, gateway in _SIMULATED.items():
        for seed in range(4):
            for request in Conversation(seed, agent=seed % 2).requests(10):
                yield {
                    "provider": "simulated",
                    "model": model,
                    "request": request,
                    "prompt_tokens": gateway.size(request),
                }


@click.command()
@click.argument("file", required=False, type=click.Path(exists=True, dir_okay=False, path_type=Path))
def main(file: Path | None) -> None:
    """Count each call in FILE, then report it. Without FILE, the calls go to a simulated gateway."""
    with TokenService(":memory:") as service:
        results = list(replay(service, read_records(file) if file else simulated_records()))
        calibrations = service.list_calibrations().calibrations
    scored = [result for result in results if is_scored(result.record)]
    by_route: dict[tuple[str, str], list[Replayed]] = defaultdict(list)
    for result in scored:
        by_route[result.record.get("provider", "default"), result.record["model"]].append(result)

    numbers = ("samples", "factor", "offset", "scored", "error before", "error after")
    table = Table("gateway", "model", *(Column(name, justify="right") for name in numbers), box=None)
    for route in calibrations:
        own = by_route[route.gateway, route.model]
        learned = (str(route.samples), f"{route.factor:.3f}", str(route.offset))
        table.add_row(Text(route.gateway), Text(route.model), *learned, str(len(own)), *_mean_errors(own))
    console = Console(width=160, highlight=False)
    console.print(table)
    before, after = _mean_errors(scored)
    console.print(f"\n{len(results):,} {'recorded' if file else 'simulated'} calls counted, {len(scored):,} scored.")
    console.print(f"Mean error: {before} before learning, {after} with learning.")


def _mean_errors(results: list[Replayed]) -> tuple[str, str]:
    if not results:
        return "-", "-"
    return f"{fmean(r.raw_error for r in results):.2%}", f"{fmean(r.error for r in results):.2%}"


if __name__ == "__main__":
    main()
