"""`tokensvc run`."""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import click

from tokensvc.cli.options import database_option, translate_errors_option
from tokensvc.cli.output import percent, plural, warn
from tokensvc.errors import StorageError

if TYPE_CHECKING:
    from tokensvc.proxy.totals import RouteTotals

# A terminal sends these to the command as well. Twice, one Ctrl-C would make an agent quit.
_FROM_KEYS = ("SIGINT", "SIGQUIT")
_PASSED_ON = (*_FROM_KEYS, "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")
# As shells have them.
_CANNOT_EXECUTE, _NOT_FOUND, _KILLED = 126, 127, 128


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True)
@click.option("--gateway", "-g", help="The label of every call. By default, the provider's name or the URL's host.")
@translate_errors_option
@database_option
def run(command: tuple[str, ...], gateway: str | None, translate_errors: bool, database: str | None) -> None:
    """Run an agent through the proxy, and learn from its calls.

    The usual base-URL variables are pointed at the proxy. Their old values, or else the providers' own URLs, are the
    upstreams. The exit status is COMMAND's.
    """
    from tokensvc.api.background import serving_proxy
    from tokensvc.proxy.environment import pointed_at, upstreams_for, with_settings
    from tokensvc.proxy.forwarding import Proxy
    from tokensvc.proxy.learning import BackgroundLearner
    from tokensvc.proxy.totals import RunTotals
    from tokensvc.service import TokenService

    upstreams = upstreams_for(command, os.environ, gateway)
    # They wait for the end, as the command may be drawing on the terminal.
    notes: list[str] = []
    try:
        service = TokenService(database)
    except StorageError as error:
        service = TokenService(":memory:")
        notes.append(f"nothing was saved, as the database is unavailable: {error}")
    with service:
        totals = RunTotals()
        proxy = Proxy(upstreams, BackgroundLearner(service, notes.append, totals), translate_errors)
        with serving_proxy(proxy) as url:
            status = _run_to_end(with_settings(command, url, os.environ), pointed_at(url, upstreams, os.environ))
        for (label, model), route in sorted(totals.routes.items()):
            _print_route(f"{label}, {model}", route, service.get_model(model, label).max_input_tokens)
    if not totals.routes and not notes:
        notes.append("no model call came through the proxy; the command may need a setting of its own (docs/proxy.md)")
    for note in notes:
        warn(f"tokensvc: {note}")
    sys.exit(status)


def _run_to_end(command: Sequence[str], environment: Mapping[str, str]) -> int:
    process: subprocess.Popen[bytes] | None = None
    early: list[int] = []

    def pass_on(number: int, _: object) -> None:
        if process is None:
            early.append(number)
        elif signal.Signals(number).name not in _FROM_KEYS or not _is_in_foreground():
            process.send_signal(number)

    for each in signal.Signals:
        # What `nohup` has ignored stays ignored for the command.
        if each.name in _PASSED_ON and signal.getsignal(each) != signal.SIG_IGN:
            signal.signal(each, pass_on)
    try:
        # Descriptors that this process was given are the command's too. Python's own are never inherited.
        process = subprocess.Popen(command, env=environment, close_fds=False)
    except OSError as error:
        warn(f"tokensvc: {command[0]}: {error.strerror}")
        sys.exit(_NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_EXECUTE)

    for number in early:
        process.send_signal(number)
    status = process.wait()
    return status if status >= 0 else _KILLED - status


def _is_in_foreground() -> bool:
    if sys.platform == "win32":
        return True
    try:
        with open(os.ctermid(), "rb", buffering=0) as terminal:  # noqa: PTH123
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def _print_route(name: str, route: "RouteTotals", limit: int | None) -> None:
    refusals = f", {route.refusals:,} refused as too long" if route.refusals else ""
    warn(f"tokensvc: {name}: {plural(route.calls, 'call')}{refusals}, {plural(route.cache_drops, 'cache drop')}")
    if route.reported:
        share = (
            f", {percent(route.largest / limit, 0)} of the window's {limit:,}" if limit else "; the window is unknown"
        )
        warn(f"  The largest prompt had {route.largest:,} tokens{share}.")
        raw, learned = percent(route.raw_miss / route.reported), percent(route.learned_miss / route.reported)
        warn(f"  The uncorrected count was off by {raw}, and the learned one by {learned}.")
