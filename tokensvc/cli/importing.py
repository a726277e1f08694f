"""`tokensvc import`."""

import sys
from collections import Counter
from pathlib import Path

import click

from tokensvc.cli.options import database_option, log_argument, log_gateway_option, log_model_option
from tokensvc.cli.output import plural, printable, warn
from tokensvc.errors import StorageError

_MAX_REASONS = 5


@click.command(name="import")
@log_argument
@log_model_option
@log_gateway_option
@database_option
def import_log(paths: tuple[str, ...], model: str | None, gateway: str | None, database: str | None) -> None:
    """Learn from agents' sessions, and from other logs of calls.

    PATHS are files, folders, or - for standard input: Claude Code, Codex and Gemini CLI sessions, LiteLLM payloads,
    OpenTelemetry spans, or lines with a request and its response; plain, gzip or xz. Importing twice counts once. A bad
    line is named, the rest go in, and the exit status is 1.
    """
    from tokensvc.cli.progress import read_logs
    from tokensvc.logs.calls import LoggedCall
    from tokensvc.schemas.replies import ErrorReceipt
    from tokensvc.service.store import Store

    tally: Counter[str] = Counter()
    reasons: Counter[str] = Counter()
    with Store(database) as store:

        def learn(call: LoggedCall) -> None:
            receipt = call.report(store)
            if receipt.duplicate:
                tally["already known"] += 1
            elif isinstance(receipt, ErrorReceipt):
                tally["refused as too long" if receipt.accepted else "failed for another reason"] += 1
            elif receipt.accepted:
                tally["accepted"] += 1
            else:
                tally["set aside"] += 1
                reasons[str(receipt.reason)] += 1

        try:
            is_whole = read_logs(paths, learn, model, gateway)
        except StorageError as error:
            done = plural(tally.total(), "call")
            raise StorageError(f"the database failed after {done}: {error}. Import again to go on.") from None
    for reason, number in reasons.most_common(_MAX_REASONS):
        warn(f"Set aside {plural(number, 'call')}: {reason}.")
    outcomes = ", ".join(f"{number:,} {outcome}" for outcome, number in tally.most_common())
    if tally or is_whole:
        click.echo(f"Read {plural(tally.total(), 'call')}{': ' if outcomes else ''}{outcomes}.")
        click.echo(f"The database is {printable(_place_of(database))}")
    sys.exit(0 if is_whole else 1)


def _place_of(database: str | None) -> str:
    from tokensvc.storage.connections import database_url, is_in_memory, name_of

    url = database_url(database)
    if url.drivername != "sqlite":
        return name_of(url)
    return "in memory, so nothing was saved" if is_in_memory(url) else str(Path(name_of(url)).absolute())
