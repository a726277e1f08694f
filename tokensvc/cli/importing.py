"""`tokensvc import`."""

import sys
from collections import Counter
from typing import BinaryIO

import click

from tokensvc.cli.options import database_option, log_argument, log_gateway_option, log_model_option
from tokensvc.cli.output import plural
from tokensvc.errors import StorageError


@click.command(name="import")
@log_argument
@log_model_option
@log_gateway_option
@database_option
def import_log(file: BinaryIO, model: str | None, gateway: str | None, database: str | None) -> None:
    """Learn from a log of requests with their usage or errors.

    FILE is JSON Lines: plain, gzip or xz, or - for standard input. Importing twice counts once. A bad line is named,
    the rest go in, and the exit status is 1.
    """
    from tokensvc.cli.progress import read_log
    from tokensvc.logs.calls import Call
    from tokensvc.service import TokenService

    tally: Counter[str] = Counter()
    with TokenService(database) as service:

        def learn(call: Call) -> None:
            receipt = call.report(service)
            if receipt.duplicate:
                tally["already known"] += 1
            elif call.failed:
                tally["refused as too long" if receipt.accepted else "failed for another reason"] += 1
            else:
                tally["accepted" if receipt.accepted else "set aside"] += 1

        try:
            is_whole = read_log(file, learn, model, gateway)
        except StorageError as error:
            done = plural(tally.total(), "call")
            raise StorageError(f"the database failed after {done}: {error}. Import again to go on.") from None
    outcomes = ", ".join(f"{number:,} {outcome}" for outcome, number in tally.most_common())
    click.echo(f"Read {plural(tally.total(), 'call')}{': ' if outcomes else ''}{outcomes}.")
    sys.exit(0 if is_whole else 1)
