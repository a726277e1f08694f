"""`tokensvc run`."""

import os
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import click

from tokensvc.cli.options import database_option, fit_option, translate_errors_option
from tokensvc.cli.output import warn
from tokensvc.errors import InvalidInputError, StorageError
from tokensvc.schemas.fields import MAX_TOKENS

if TYPE_CHECKING:
    from tokensvc.agents.agent import ProxiedAgent
    from tokensvc.agents.launch import Launch
    from tokensvc.service.store import Store

_WINDOW_VARIABLE = "TOKENSVC_WINDOW"
_NO_CALLS = (
    "no model call came through the proxy. The command made none, took its URL from a setting of its own, "
    "or left its work to another program, such as a running editor or a nested `tokensvc run`."
)


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True)
@click.option("--gateway", "-g", help="The label of every call. By default, the provider's name or the URL's host.")
@click.option(
    "--window",
    type=click.IntRange(1, MAX_TOKENS),
    metavar="TOKENS",
    envvar=_WINDOW_VARIABLE,
    show_envvar=True,
    help="The largest prompt that the gateway takes, if you know it.",
)
@fit_option
@translate_errors_option
@database_option
def run(
    command: tuple[str, ...],
    gateway: str | None,
    window: int | None,
    fit: bool,
    translate_errors: bool,
    database: str | None,
) -> None:
    """Run an agent through the proxy, which keeps it inside its gateway's window.

    Calls go only where COMMAND would have sent them. The exit status is COMMAND's.
    """
    from tokensvc.cli.process import die_of_ctrl_c, exit_with, left_running, run_to_end

    die_of_ctrl_c()
    from tokensvc.agents import agent_started_by
    from tokensvc.agents.launch import Launch, NotProxiedError, Window
    from tokensvc.api.proxy import loopback_listener, serving_proxy
    from tokensvc.cli.run_summary import RouteSummary
    from tokensvc.proxy.edits import Fitting
    from tokensvc.proxy.forwarding import Proxy
    from tokensvc.proxy.learning import BackgroundLearner
    from tokensvc.proxy.redirects import RUN_VARIABLE, Redirects
    from tokensvc.proxy.totals import RouteTotals, RunTotals
    from tokensvc.service.calibrations import get_model

    # They wait for the end, as the command may be drawing on the terminal.
    notes: list[str] = []
    agent = agent_started_by(command[0])
    with ExitStack() as stack:
        store = stack.enter_context(_open_store(database, notes))
        listener, url = stack.enter_context(loopback_listener())
        scratch = Path(stack.enter_context(TemporaryDirectory(prefix="tokensvc-run-")))
        redirects, fitting = Redirects(url, gateway, os.environ), Fitting(store, window)

        def find_window(url: str, model: str | None, alias: str = "") -> Window | None:
            session = agent and fitting.next_session(redirects.gateway_of(url), agent.name, model, alias)
            return Window(*session) if session else None

        launch = Launch(list(command), os.environ, scratch, redirects.proxied, find_window)
        totals: RunTotals = defaultdict(RouteTotals)
        learner = BackgroundLearner(store, notes.append, totals)
        try:
            _prepare(launch, agent)
            only_for = agent if launch.assumes_url else None
            proxy = Proxy(
                redirects.upstreams, learner, fitting, fit=fit, translate_errors=translate_errors, only_for=only_for
            )
        except (NotProxiedError, InvalidInputError) as error:
            warn(f"tokensvc: {agent.title if agent else command[0]} runs without the proxy: {error}")
            stack.close()
            exit_with(run_to_end(command, os.environ))

        variables = launch.variables | redirects.variables() | ({_WINDOW_VARIABLE: str(window)} if window else {})
        with serving_proxy(proxy, listener):
            status = run_to_end(launch.command, {**os.environ, **variables})
            left = left_running(RUN_VARIABLE, variables[RUN_VARIABLE])
        for key, route in sorted(totals.items()):
            info = get_model(store, key)
            for line in RouteSummary(route, info, window, fit, agent, launch.told_window).lines():
                warn(line)
    if left:
        notes.append(
            f"{command[0]} has ended, but left {', '.join(left)} running. The proxy has stopped, so any model call "
            "from there will fail. Keep the command in the foreground, or use `tokensvc serve --upstream`."
        )
    for note in notes if totals or notes else [_NO_CALLS]:
        warn(f"tokensvc: {note}")
    exit_with(status)


def _open_store(database: str | None, notes: list[str]) -> "Store":
    from tokensvc.service.store import Store

    try:
        return Store(database)
    except StorageError as error:
        notes.append(f"nothing was saved, as the database is unavailable: {error}")
        return Store(":memory:")


def _prepare(launch: "Launch", agent: "ProxiedAgent | None") -> None:
    from tokensvc.agents.launch import URL_VARIABLES, NotProxiedError

    if agent:
        return agent.prepare(launch)
    launch.redirect_set_variables()
    if not launch.variables:
        names = ", ".join(URL_VARIABLES[:3])
        raise NotProxiedError(f"none of {names} is set. Export the one that it reads, with the URL that it calls.")
    return None
