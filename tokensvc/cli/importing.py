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

    PATHS are files, folders, or - for standard input: coding agents' sessions, LiteLLM payloads, OpenTelemetry spans,
    or lines with a request and its response; plain, gzip, xz or zstd. Without PATHS, it finds the sessions of Claude
    Code, Codex, opencode, Gemini CLI, Qwen Code and pi. Importing twice counts once. A bad line is named, the rest go
    in, and the exit status is 1.
    """
    from tokensvc.cli.progress import LogReading
    from tokensvc.logs.importing import ALREADY_KNOWN, Import
    from tokensvc.service.store import Store

    reading = LogReading(model, gateway)
    with Store(database) as store:
        job = Import(store)
        try:
            reading.run(paths, job.run)
        except StorageError as error:
            done = plural(job.outcomes.total(), "call")
            raise StorageError(f"the import failed after {done}: {error}. Import again to go on.") from None
    tally, is_whole = job.outcomes + Counter({ALREADY_KNOWN: reading.copies}), reading.is_whole
    for reason, number in job.set_aside_because.most_common(_MAX_REASONS):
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
