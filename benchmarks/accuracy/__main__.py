"""Measure everything on the accuracy page, and write it in."""

import os
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import click

from benchmarks.accuracy import recorded
from benchmarks.accuracy.plot import plot_learning
from benchmarks.accuracy.rivals import RIVALS, rival_estimates
from benchmarks.accuracy.scenarios import Scenarios
from benchmarks.accuracy.summarizing import BLIND_SETTING, SETTINGS, counters, play
from benchmarks.environments import vocabulary_packages
from benchmarks.figure import figure_table
from benchmarks.recordings import is_scored, read_records
from benchmarks.tables import DOCS, fill_in, table
from tokensvc import TokenService

_FILE = click.Path(exists=True, path_type=Path)
_OURS = ("tokensvc, no feedback", "tokensvc, with feedback")


@click.command()
@click.option("--recordings", type=_FILE, help="Short recorded calls, as JSON Lines.")
@click.option("--long", type=_FILE, help="Long recorded conversations on Gemini.")
@click.option("--gemma", type=_FILE, help="Gemma 3's tokenizer.json, for the long conversations.")
@click.option("--simulate/--no-simulate", default=True, help="Play the simulated scenarios, for about ten minutes.")
def main(recordings: Path | None, long: Path | None, gemma: Path | None, simulate: bool) -> None:
    """Regenerate docs/accuracy.md. A part whose input is not given stays as it is."""
    page = DOCS / "accuracy.md"
    with TemporaryDirectory() as nothing_fetched, ProcessPoolExecutor(2) as pool:
        os.environ["TOKENSVC_TOKENIZERS"] = nothing_fetched
        # The simulations get processes of their own, so that their tokenizers do not flatter the recordings.
        jobs = [pool.submit(job, vocabulary_packages()) for job in (_scenarios, _summarizing) if simulate]
        if recordings:
            fill_in(page, _recorded(recordings))
        if long:
            fill_in(page, _long(long, gemma))
        for job in jobs:
            fill_in(page, job.result())
    click.echo(f"Wrote {page}")


def _recorded(path: Path) -> dict[str, str]:
    records = read_records(path)
    held_out, rivals = recorded.replay_held_out(records), rival_estimates(records)
    scored = held_out.scored
    plot_learning(scored, rivals, DOCS / "accuracy.svg")
    unspoiled = fmean(result.error for result in held_out.without_uncountable if is_scored(result.record))
    return {
        "headline": figure_table(f"{len(scored):,} scored calls of {len(records):,}", recorded.headline(held_out)),
        "families": table(
            ("Family", "Calls", "No feedback", "With feedback", "Bound held"), recorded.family_rows(scored)
        ),
        "rivals": table(("Mean error", "Calls", *RIVALS, *_OURS), recorded.rival_rows(scored, rivals)),
        "uncountable": table(
            ("The body does not show", "Calls", "Median error", "Median margin", "Bound held"),
            recorded.uncountable_rows(held_out),
        )
        + f"\n\nThe scored set's mean error is {fmean(r.error for r in scored):.2%} with these reports replayed, "
        f"and {unspoiled:.2%} with them left out.",
    }


def _long(path: Path, gemma: Path | None) -> dict[str, str]:
    records = read_records(path)
    figures, results = recorded.long_figures(records, gemma)
    rivals = table(
        ("Mean error", "Calls", *RIVALS, *_OURS), list(recorded.rival_rows(results, rival_estimates(records)))[1:]
    )
    return {"long": f"{figure_table(f'{len(records)} long calls', figures)}\n\n{rivals}"}


def _scenarios(vocabularies: Path) -> dict[str, str]:
    sys.path.append(str(vocabularies))
    with TokenService(":memory:") as service:
        return {"scenarios": figure_table("Simulated", Scenarios(service, "qwen", "tekken").run())}


def _summarizing(vocabularies: Path) -> dict[str, str]:
    sys.path.append(str(vocabularies))
    with TokenService(":memory:") as service:
        makers = counters(service)
        rows = []
        for setting in (*SETTINGS, BLIND_SETTING):
            tallies = [play(make(setting), setting, "qwen") for make in makers.values()]
            cells = [f"{tally.refusals} · {tally.early_summaries} of {tally.summaries}" for tally in tallies]
            rows.append([setting.name.capitalize(), *cells])
    return {"summarizing": table(("Simulated route: refusals · early summaries", *makers), rows)}


if __name__ == "__main__":
    main()
