"""`tokensvc report`."""

import csv
import io
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import click
import msgspec

from tokensvc.cli.options import database_option, service_to_read
from tokensvc.cli.output import percent, print_table, printable

if TYPE_CHECKING:
    from tokensvc.schemas.replies import CalibrationSummary

_HEADER = (
    *("model", "gateway", "attention", "samples", "tokenizer", "factor", "offset"),
    *("error\nbefore", "error\nafter", "bound\nheld", "learned\nlimit", "refusals", "drift"),
)
_SPARE = ("tokenizer", "drift", "refusals", "learned\nlimit", "bound\nheld", "samples", "attention")
_CSV_HEADER = (
    *("model", "gateway", "samples", "tokenizer", "factor", "offset", "error_before", "error_after", "bound_held"),
    *("refusals", "set_aside", "learned_limit", "drift_at", "drift", "updated_at", "attention"),
)
_FORMULA_STARTS = ("=", "+", "-", "@")


@click.command()
@click.option("--gateway", "-g", help="Show only this gateway's routes.")
@click.option("--json", "as_json", is_flag=True, help="Print what GET /calibrations gives.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV for a spreadsheet.")
@database_option
def report(gateway: str | None, as_json: bool, as_csv: bool, database: str | None) -> None:
    """Show what each route has learned. What needs attention comes first."""
    if as_json and as_csv:
        raise click.UsageError("give only one of --json and --csv")
    with service_to_read(database) as service:
        reply = service.list_calibrations(gateway)
    routes = reply.calibrations
    if as_json:
        click.echo(msgspec.json.encode(reply))
    elif as_csv:
        click.echo(_as_csv(routes).encode(), nl=False)
    elif routes:
        print_table(_HEADER, map(_row, routes), words=("model", "gateway", "tokenizer"), spare=_SPARE)
        _print_concerns(routes)
    else:
        click.echo("No route has had feedback yet. POST a report to /feedback/usage, or run `tokensvc import FILE`.")


def _row(route: "CalibrationSummary") -> list[str]:
    return [
        route.model,
        route.gateway,
        route.attention[0].kind.replace("_", " ") if route.attention else "-",
        f"{route.samples:,}",
        route.tokenizer,
        f"{route.factor:.3f}",
        f"{route.offset:,}",
        percent(route.error_before),
        percent(route.error_after),
        percent(route.bound_held, 0),
        f"{route.learned_limit.tokens:,}" if route.learned_limit else "-",
        f"{route.refusals:,}",
        _time(route.drift.at)[:10] if route.drift else "-",
    ]


def _print_concerns(routes: list["CalibrationSummary"]) -> None:
    for route in routes:
        if route.attention:
            click.secho("\n" + printable(f"{route.model} on {route.gateway}"), bold=True)
            click.echo("\n".join(f"  {concern.message}" for concern in route.attention))


def _as_csv(routes: list["CalibrationSummary"]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(_CSV_HEADER)
    for route in routes:
        cells = msgspec.structs.asdict(route) | {
            "learned_limit": route.learned_limit and route.learned_limit.tokens,
            "drift_at": route.drift and _time(route.drift.at),
            "drift": route.drift and route.drift.what,
            "updated_at": _time(route.updated_at),
            "attention": " ".join(concern.kind for concern in route.attention),
        }
        writer.writerow(_inert(cells[name]) for name in _CSV_HEADER)
    return text.getvalue()


def _inert(cell: object) -> object:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe comes first."""
    if not isinstance(cell, str):
        return cell
    # Where the list separator is a semicolon, a spreadsheet starts a new cell after each one.
    pieces = printable(cell).split(";")
    return ";".join(f"'{piece}" if piece.lstrip(' "').startswith(_FORMULA_STARTS) else piece for piece in pieces)


def _time(milliseconds: int) -> str:
    return f"{datetime.fromtimestamp(milliseconds / 1000, UTC):%Y-%m-%dT%H:%M:%SZ}"
