"""Compare the context policies, and write the tables into docs/checks.md."""

from pathlib import Path
from statistics import fmean
from typing import get_args

import click

from benchmarks.context.recorded import replay
from benchmarks.context.simulated import SCENES, run
from benchmarks.recordings import read_records
from benchmarks.tables import DOCS, fill_in, table
from tokensvc.schemas.fields import Policy


@click.command(help=__doc__)
@click.option("--recordings", type=click.Path(exists=True, dir_okay=False, path_type=Path), help="Real conversations.")
@click.option("--turns", default=300, show_default=True, type=click.IntRange(1), help="Of each simulated one.")
@click.option("--seed", default=0, show_default=True)
def main(recordings: Path | None, turns: int, seed: int) -> None:
    sections = {"simulated": _simulated(turns, seed)} | ({"recorded": _recorded(recordings)} if recordings else {})
    fill_in(DOCS / "checks.md", sections)
    click.echo("\n\n".join(sections.values()))


def _simulated(turns: int, seed: int) -> str:
    rows = []
    for scene in SCENES:
        for policy in get_args(Policy):
            result = run(scene, policy, turns, seed)
            counts = map(str, (result.refusals, result.cuts, result.cache_breaks, round(fmean(result.messages_kept))))
            shares = (f"{share:.0%}" for share in (fmean(result.window_used), max(result.window_used)))
            rows.append([f"{scene.name}, `{policy}`", *counts, *shares])
    columns = ("Refusals", "Cuts", "Cache breaks", "Mean messages kept", "Mean window used", "Peak")
    return table(("Simulated gateway", *columns), rows)


def _recorded(path: Path) -> str:
    records, rows = read_records(path), []
    for policy in get_args(Policy):
        tally = replay(records, policy)
        counts = (f"{count:,}" for count in (tally.calls, tally.lost_requests, tally.too_long, tally.cache_breaks))
        rows.append([f"`{policy}`", *counts, f"{tally.words_kept / tally.words_written:.0%}"])
    return table(("Policy", "Calls", "Lost a request", "Too long", "Cache breaks", "Own words kept"), rows)


if __name__ == "__main__":
    main()
