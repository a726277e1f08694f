"""Measure everything on the accuracy page, and write it in."""

import os
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from benchmarks.accuracy.plot import plot_learning
from benchmarks.accuracy.recorded import (
    SCORE_COLUMNS,
    Replay,
    family_rows,
    later_turns,
    rival_rows,
    score_row,
    scored,
    shuffled,
    state_row,
    uncountable_rows,
)
from benchmarks.accuracy.rivals import RIVALS, rival_estimates
from benchmarks.accuracy.scenarios import Scenarios
from benchmarks.accuracy.summarizing import BLIND_SETTING, SETTINGS, counters, play
from benchmarks.environments import vocabulary_packages
from benchmarks.recordings import read_records
from benchmarks.tables import DOCS, fill_in, table
from tokensvc import TokenService

_FILES = ("unseen.jsonl.gz", "agents.jsonl.xz", "long.jsonl.xz", "dev.jsonl.gz")
_SHUFFLES = 5


@click.command()
@click.option(
    "--recordings",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help=f"The folder that holds {', '.join(_FILES)}.",
)
@click.option("--simulate/--no-simulate", default=True, help="Play the simulated scenarios, for about ten minutes.")
def main(recordings: Path | None, simulate: bool) -> None:
    """Regenerate docs/accuracy.md. A part whose input is not given stays as it is."""
    page = DOCS / "accuracy.md"
    with TemporaryDirectory() as nothing_fetched, ProcessPoolExecutor(2) as pool:
        os.environ["TOKENSVC_TOKENIZERS"] = nothing_fetched
        # The simulations get processes of their own, so that their tokenizers do not flatter the recordings.
        jobs = [pool.submit(job, vocabulary_packages()) for job in (_scenarios, _summarizing) if simulate]
        if recordings:
            fill_in(page, _recorded(recordings))
        for job in jobs:
            fill_in(page, job.result())
    click.echo(f"Wrote {page}")


def _recorded(folder: Path) -> dict[str, str]:
    """Only totals of `unseen` are shown, so that nothing gets fitted to it."""
    records = {name.partition(".")[0]: read_records(folder / name) for name in _FILES}
    replays = {name: Replay(calls) for name, calls in records.items()}
    scores: list[list[str]] = []
    beside_rivals: list[list[str]] = []
    for name, result in replays.items():
        pick, title = (later_turns, f"`{name}`, later turns") if name == "agents" else (scored, f"`{name}`")
        scores.append(score_row(f"{title}, no feedback", pick(result.no_feedback)))
        scores.append(score_row(f"{title}, with feedback", pick(result.with_feedback)))
        if name != "agents":
            rivals = rival_estimates(records[name])
            beside_rivals += rival_rows(title, scored(result.with_feedback), rivals)
        if name == "dev":
            plot_learning(scored(result.with_feedback), rivals, DOCS / "accuracy.svg")
    dev = replays["dev"]
    states = [state_row("As recorded", dev)]
    states += (state_row(f"Shuffle {n}", Replay(shuffled(records["dev"], n))) for n in range(1, _SHUFFLES + 1))
    return {
        "scores": table(("Recordings", *SCORE_COLUMNS), scores),
        "rivals": table(("Error", "Calls", *RIVALS, "tokensvc, no feedback", "tokensvc, with feedback"), beside_rivals),
        "state": table(("Order of `dev`", "Mean error, counted again", "Routes over 5% off", "Drift flags"), states),
        "families": table(
            ("Family", "Calls", "No feedback", "With feedback", "Bound held"), family_rows(scored(dev.with_feedback))
        ),
        "uncountable": table(("The body does not show", *SCORE_COLUMNS), uncountable_rows(dev.with_feedback)),
    }


def _scenarios(vocabularies: Path) -> dict[str, str]:
    sys.path.append(str(vocabularies))
    with TokenService(":memory:") as service:
        return {"scenarios": table(("Simulated", "Measured"), Scenarios(service, "qwen").run())}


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
