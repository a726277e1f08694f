"""`tokensvc report`."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING

import click
import msgspec
from msgspec.structs import asdict

from tokensvc.cli.options import database_option, store_to_read
from tokensvc.cli.output import percent, print_csv, print_table, printable
from tokensvc.schemas.replies import CalibrationSummary, ConversationSummary

if TYPE_CHECKING:
    from tokensvc.schemas.replies import ConversationList
    from tokensvc.service.store import Store

_HEADER = (
    *("model", "gateway", "attention", "samples", "tokenizer", "factor", "offset"),
    *("error\nbefore", "error\nafter", "bound\nheld", "learned\nlimit", "refusals", "drift"),
)
_SPARE = ("tokenizer", "drift", "refusals", "learned\nlimit", "bound\nheld", "samples", "attention")
_CSV_HEADER = (
    *("model", "gateway", "samples", "tokenizer", "factor", "offset", "error_before", "error_after", "bound_held"),
    *("refusals", "set_aside", "learned_limit", "drift_at", "drift", "updated_at", "attention"),
)
_CONVERSATION_HEADER = (
    *("conversation", "model", "gateway", "turns", "tokens", "limit", "full", "cache\ndrops", "last turn\n(UTC)"),
)
_FIRST_STEPS = "POST a report to /feedback/usage, or run `tokensvc import FILE`."


@click.command()
@click.option("--gateway", "-g", help="Show only this gateway's.")
@click.option("--conversations", is_flag=True, help="Show conversations, newest first, in place of routes.")
@click.option("--json", "as_json", is_flag=True, help="Print what GET /calibrations or GET /conversations gives.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV for a spreadsheet.")
@database_option
def report(gateway: str | None, conversations: bool, as_json: bool, as_csv: bool, database: str | None) -> None:
    """Show what each route has learned. What needs attention comes first."""
    if as_json and as_csv:
        raise click.UsageError("give only one of --json and --csv")
    with store_to_read(database) as store:
        (_report_conversations if conversations else _report_routes)(store, gateway, as_json, as_csv)


def _report_routes(store: "Store", gateway: str | None, as_json: bool, as_csv: bool) -> None:
    from tokensvc.service.calibrations import list_calibrations

    routes = list(list_calibrations(store, gateway, {}))
    if as_json:
        click.echo(msgspec.json.encode({"calibrations": routes}))
    elif as_csv:
        print_csv(_CSV_HEADER, map(_cells, routes))
    elif routes:
        print_table(_HEADER, map(_row, routes), words=("model", "gateway", "tokenizer"), spare=_SPARE)
        _print_concerns(routes)
    else:
        click.echo(f"No route has had feedback yet. {_FIRST_STEPS}")


def _report_conversations(store: "Store", gateway: str | None, as_json: bool, as_csv: bool) -> None:
    from tokensvc.conversations.views import list_conversations
    from tokensvc.schemas.fields import MAX_PAGE_ROWS

    def page(offset: int) -> "ConversationList":
        return list_conversations(store.database, gateway, {"limit": MAX_PAGE_ROWS, "offset": offset}, store.now())

    reply = page(0)
    found = reply.conversations
    while len(found) < reply.total and (more := page(len(found)).conversations):
        found += more
    if as_json:
        click.echo(msgspec.json.encode(reply))
    elif as_csv:
        cells = (asdict(each) | {"updated_at": _time(each.updated_at)} for each in found)
        print_csv(ConversationSummary.__struct_fields__, cells)
    elif found:
        words = ("conversation", "model", "gateway")
        print_table(_CONVERSATION_HEADER, map(_conversation_row, found), words, spare=("limit", "gateway"))
    else:
        click.echo(f"No conversation has had a report in the last 30 days. {_FIRST_STEPS}")


def _conversation_row(conversation: ConversationSummary) -> list[str]:
    tokens, limit = conversation.tokens, conversation.max_input_tokens
    return [
        conversation.id,
        conversation.model,
        conversation.gateway,
        f"{conversation.turn_count:,}",
        f"{tokens:,}" if tokens else "-",
        f"{limit:,}" if limit else "-",
        percent(tokens / limit if tokens and limit else None, 0),
        f"{conversation.cache_drops:,}",
        _time(conversation.updated_at)[:16].replace("T", " "),
    ]


def _row(route: CalibrationSummary) -> list[str]:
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


def _print_concerns(routes: list[CalibrationSummary]) -> None:
    for route in routes:
        if route.attention:
            click.secho("\n" + printable(f"{route.model} on {route.gateway}"), bold=True)
            click.echo("\n".join(f"  {printable(concern.message)}" for concern in route.attention))


def _cells(route: CalibrationSummary) -> dict[str, object]:
    return asdict(route) | {
        "learned_limit": route.learned_limit and route.learned_limit.tokens,
        "drift_at": route.drift and _time(route.drift.at),
        "drift": route.drift and route.drift.what,
        "updated_at": _time(route.updated_at),
        "attention": " ".join(dict.fromkeys(concern.kind for concern in route.attention)),
    }


def _time(milliseconds: int) -> str:
    return f"{datetime.fromtimestamp(milliseconds / 1000, UTC):%Y-%m-%dT%H:%M:%SZ}"
