"""Replay all calls with each mechanism switched off in turn, and write the comparison into the accuracy page."""

import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from benchmarks.ablation.calls import Call, Result, recorded_calls, replay
from benchmarks.ablation.mechanisms import MECHANISMS
from benchmarks.ablation.scenarios import SEEDS, simulated_calls
from benchmarks.environments import small_tokenizer, vocabulary_packages
from benchmarks.recordings import read_records
from benchmarks.tables import DOCS, fill_in, table

# `unseen` is left out, because this comparison decides what the learner holds.
_FILES = ("agents.jsonl.xz", "long.jsonl.xz", "dev.jsonl.gz")
# Smaller differences are chance: a twentieth of the error, half a point of the bound, and half of the margin.
_WORSE_ERROR, _WORSE_BOUND, _WORSE_MARGIN = 1.05, 0.005, 1.5


@click.command()
@click.option(
    "--recordings",
    required=True,
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help=f"The folder that holds {', '.join(_FILES)}.",
)
def main(recordings: Path) -> None:
    """Fails if switching off some mechanism makes nothing worse."""
    with TemporaryDirectory() as nothing_fetched:
        os.environ["TOKENSVC_TOKENIZERS"] = nothing_fetched
        calls: dict[str, list[Call]] = {}
        for file in _FILES:
            name = file.partition(".")[0]
            calls[f"`{name}`"] = list(recorded_calls(read_records(recordings / file), name == "agents"))
        # Only now, so that the simulated gateway's tokenizers do not flatter the recordings.
        sys.path.append(str(vocabulary_packages()))
        simulated = simulated_calls("qwen", "tekken", str(small_tokenizer()))
    calls |= simulated

    whole = {name: replay(own) for name, own in calls.items()}
    harms = {}
    for mechanism, switched_off in MECHANISMS.items():
        with switched_off():
            harms[mechanism] = sorted(_harms(whole, {name: replay(own) for name, own in calls.items()}), reverse=True)
    conditions = (
        [name, f"{error:.2%}", f"{held:.1%}", f"{margin:.1%}", f"{flags} of {SEEDS}"]
        for name, (error, held, margin, flags) in whole.items()
        if name in simulated
    )
    rows = ([name, "; ".join(text for _, text in own[:2]) or "Nothing"] for name, own in harms.items())
    sections = {
        "conditions": table(("Simulated", "Mean error", "Bound held", "Mean margin", "Routes flagged"), conditions),
        "ablation": table(("Switched off", "What suffers most"), rows),
    }
    fill_in(DOCS / "accuracy.md", sections)
    if idle := [name for name, own in harms.items() if not own]:
        raise click.ClickException(f"these mechanisms show no gain: {', '.join(idle)}")


def _harms(whole: Mapping[str, Result], without: Mapping[str, Result]) -> Iterator[tuple[float, str]]:
    """Each with how many times worse it is."""
    for name, before in whole.items():
        after = without[name]
        if after.error > _WORSE_ERROR * before.error:
            yield after.error / before.error, f"{name}: error {before.error:.2%} to {after.error:.2%}"
        elif after.bound_held < before.bound_held - _WORSE_BOUND:
            times = (1 - after.bound_held) / max(1 - before.bound_held, _WORSE_BOUND)
            yield times, f"{name}: bound held {before.bound_held:.1%} to {after.bound_held:.1%}"
        elif after.margin > _WORSE_MARGIN * before.margin > 0:
            yield after.margin / before.margin, f"{name}: margin {before.margin:.1%} to {after.margin:.1%}"
        elif after.drift_flags > before.drift_flags and not name.startswith("Drift"):
            yield 1.0, f"{name}: false drift flags {before.drift_flags} to {after.drift_flags}"


if __name__ == "__main__":
    main()
