"""`tokensvc serve`."""

import signal
import sys

import click

from tokensvc.cli.options import database_option, fit_option, translate_errors_option


@click.command(context_settings={"auto_envvar_prefix": "TOKENSVC", "show_default": True})
@click.option("--host", default="127.0.0.1", show_envvar=True, help="Any address but loopback needs a token.")
@click.option("--port", default=8787, type=click.IntRange(0, 65535), show_envvar=True)
@database_option
@click.option("--workers", default=1, type=click.IntRange(1), show_envvar=True, help="Processes to run.")
@click.option("--token", show_envvar=True, help="Callers must send this. Prefer the variable: `ps` shows options.")
@click.option("--count-token", show_envvar=True, help="A second token that can count and read, but not write.")
@click.option(
    "--inflation",
    default=1.5,
    type=click.FloatRange(1, 2),
    show_envvar=True,
    help="Applied to fragments after a refusal that leaves nothing to compute one from.",
)
@click.option(
    "--upstream",
    multiple=True,
    metavar="NAME=URL",
    show_envvar=True,
    help="Forward /proxy/NAME/ to URL, and learn from the calls. May be repeated.",
)
@fit_option
@translate_errors_option
def serve(
    host: str,
    port: int,
    database: str | None,
    workers: int,
    token: str | None,
    count_token: str | None,
    inflation: float,
    upstream: tuple[str, ...],
    fit: bool,
    translate_errors: bool,
) -> None:
    """Run the HTTP service."""
    from tokensvc.api import server
    from tokensvc.api.app import Settings
    from tokensvc.proxy.upstreams import parse_upstreams

    # uvicorn drains its requests on SIGTERM and then raises the signal again. That is a clean stop, not a failure.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    settings = Settings(database, inflation, token, count_token, parse_upstreams(upstream), fit, translate_errors)
    server.serve(settings, host, port, workers)
