"""`tokensvc evaluate`."""

import sys
from typing import TYPE_CHECKING

import click
import msgspec

from tokensvc.cli.options import log_argument, log_gateway_option, log_model_option
from tokensvc.cli.output import percent, plural, print_table
from tokensvc.logs import MIN_SCORED_TOKENS

if TYPE_CHECKING:
    from tokensvc.logs.evaluation import Results

_HEADER = ("gateway", "model", "samples", "factor", "offset", "scored", "error before", "error after", "bound held")


@click.command()
@log_argument
@log_model_option
@log_gateway_option
@click.option(
    "--min-tokens",
    default=MIN_SCORED_TOKENS,
    type=click.IntRange(1),
    show_default=True,
    help="Smaller prompts are learned from, but not scored.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the results as JSON.")
@click.option(
    "--database", metavar="URL_OR_PATH", expose_value=False, help="Accepted as by the other commands, and never opened."
)
def evaluate(paths: tuple[str, ...], model: str | None, gateway: str | None, min_tokens: int, as_json: bool) -> None:
    """Measure accuracy on logs, leaving your database alone.

    PATHS are as `import` takes them. Each call is predicted and then learned from, in an empty database in memory.
    """
    from tokensvc.cli.progress import LogReading
    from tokensvc.logs.evaluation import Evaluation
    from tokensvc.service.store import Store

    with Store(":memory:") as store:
        evaluation = Evaluation(store, min_tokens)
        reading = LogReading(model, gateway)
        reading.run(paths, evaluation.run)
        results, is_whole = evaluation.results(), reading.is_whole
    if as_json:
        click.echo(msgspec.json.encode(results))
    elif results.calls or is_whole:
        print_results(results, "call")
        if results.partial_calls:
            click.echo(
                f"The logs lack the tools or system text of {plural(results.partial_calls, 'call')}. Those are most of "
                "the error before learning, and the first call of each such conversation is not scored."
            )
        for reason, reports in results.set_aside.items():
            click.echo(f"{plural(reports, 'report')} set aside: {reason}.")
        if results.routes and not results.accuracy.scored:
            click.echo(f"Only successful calls of {min_tokens:,} tokens or more are scored; see --min-tokens.")
    sys.exit(0 if is_whole else 1)


def print_results(results: "Results", noun: str) -> None:
    rows = [
        (
            *(route.gateway, route.model, f"{route.samples:,}", f"{route.factor:.3f}", f"{route.offset:,}"),
            f"{route.accuracy.scored:,}",
            percent(route.accuracy.error_before, 2),
            percent(route.accuracy.error_after, 2),
            percent(route.accuracy.bound_held),
        )
        for route in results.routes
    ]
    if rows:
        print_table(_HEADER, rows, words=("gateway", "model"))
        click.echo()
    total = results.accuracy
    click.echo(f"{plural(results.calls, noun)} counted, {total.scored:,} scored.")
    if total.scored:
        before, after = percent(total.error_before, 2), percent(total.error_after, 2)
        click.echo(f"Mean error: {before} before learning, {after} with learning.")
        click.echo(
            f"With learning, the median is {percent(total.median_error_after, 2)}, the 90th percentile is "
            f"{percent(total.p90_error_after, 2)}, and the bound held for {percent(total.bound_held)}."
        )
