"""Replay recorded calls and show what each model learned: `python -m benchmarks.replay [FILE]`."""

from collections.abc import Iterator
from pathlib import Path

import click

from benchmarks.recordings import Record, read_records
from benchmarks.simulation.conversations import Conversation
from benchmarks.simulation.gateway import Gateway
from tokensvc.cli.evaluate import print_results
from tokensvc.logs import MIN_SCORED_TOKENS
from tokensvc.logs.calls import LoggedCall
from tokensvc.logs.evaluation import Evaluation
from tokensvc.service.store import Store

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
    with Store(":memory:") as store:
        evaluation = Evaluation(store, MIN_SCORED_TOKENS)
        for record in read_records(file) if file else simulated_records():
            evaluation.add(LoggedCall.of(record))
        print_results(evaluation.results(), "recorded call" if file else "simulated call")


if __name__ == "__main__":
    main()
