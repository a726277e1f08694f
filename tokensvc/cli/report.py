"""`tokensvc report`."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import click
import msgspec
from msgspec.structs import asdict

from tokensvc.cli.options import database_option, store_to_read
from tokensvc.cli.output import percent, plural, print_csv, print_table, printable
from tokensvc.schemas.replies import CalibrationSummary, ConversationSummary, Cost, Costs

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
    *("conversation", "model", "gateway", "turns", "peak", "limit", "fullest", "cache\nmisses", "lost", "cost"),
    *("project", "agent", "last turn\n(UTC)"),
)
_CONVERSATION_WORDS = ("conversation", "model", "gateway", "project", "agent")
_CONVERSATION_SPARE = ("limit", "gateway", "model", "peak", "cache\nmisses", "turns", "agent")
_COST_WORDS = ("cause", "project", "agent", "day (UTC)")
_SHOWN_COSTS = 10
_FIRST_STEPS = "POST a report to /feedback/usage, or run `tokensvc import`."


@click.command()
@click.option("--gateway", "-g", help="Show only this gateway's.")
@click.option("--conversations", is_flag=True, help="Show conversations, newest first, in place of routes.")
@click.option("--costs", is_flag=True, help="Show only what calls and cache misses cost, in full.")
@click.option("--search", "-s", help="Words that a conversation's project, agent, id, model or gateway must hold.")
@click.option("--day", type=click.DateTime(["%Y-%m-%d"]), help="Only conversations with a turn on this day, in UTC.")
@click.option("--json", "as_json", is_flag=True, help="Print what GET /calibrations, /conversations or /costs gives.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV for a spreadsheet.")
@database_option
def report(
    gateway: str | None,
    conversations: bool,
    costs: bool,
    search: str | None,
    day: datetime | None,
    as_json: bool,
    as_csv: bool,
    database: str | None,
) -> None:
    """Show what each route has learned, with what needs attention first, and then what cache misses cost."""
    from tokensvc.conversations.views import get_costs

    if as_json and as_csv:
        raise click.UsageError("give only one of --json and --csv")
    if conversations and costs:
        raise click.UsageError("give only one of --conversations and --costs")
    if (search or day) and not (conversations or costs):
        raise click.UsageError("--search and --day need --conversations or --costs")
    wanted: dict[str, object] = {"search": search}
    if day:
        since = round(day.replace(tzinfo=UTC).timestamp() * 1000)
        wanted |= {"since": since, "until": since + 86_400_000}
    with store_to_read(database) as store:
        if costs:
            _report_costs(get_costs(store.database, gateway, wanted, store.now()), as_json, as_csv)
            return
        if conversations:
            _report_conversations(store, gateway, wanted, as_json, as_csv)
        else:
            _report_routes(store, gateway, as_json, as_csv)
        if not (as_json or as_csv) and (spent := get_costs(store.database, gateway, wanted, store.now())).total.turns:
            click.echo()
            _print_costs(spent, _SHOWN_COSTS)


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


def _report_conversations(
    store: "Store", gateway: str | None, wanted: dict[str, object], as_json: bool, as_csv: bool
) -> None:
    from tokensvc.conversations.views import list_conversations
    from tokensvc.schemas.fields import MAX_PAGE_ROWS

    def page(offset: int) -> "ConversationList":
        fields = {**wanted, "limit": MAX_PAGE_ROWS, "offset": offset, "nested": not (as_json or as_csv)}
        return list_conversations(store.database, gateway, fields, store.now())

    reply = page(0)
    found, children = reply.conversations, reply.children
    while len(found) < reply.total and (more := page(len(found))).conversations:
        found += more.conversations
        children += more.children
    if as_json:
        click.echo(msgspec.json.encode(reply))
    elif as_csv:
        times = ("updated_at", "started_at")
        cells = (
            {name: _time(cell) if cell and name in times else cell for name, cell in asdict(each).items()}
            for each in found
        )
        print_csv(ConversationSummary.__struct_fields__, cells)
    elif found:
        by_parent = defaultdict(list)
        for child in children:
            by_parent[child.parent].append(child)
        rows = (row for each in found for row in _family_rows(each, by_parent))
        print_table(_CONVERSATION_HEADER, rows, _CONVERSATION_WORDS, _CONVERSATION_SPARE)
    elif gateway or any(wanted.values()):
        click.echo("No conversation matches.")
    else:
        click.echo(f"No conversation has had a report in the last 30 days. {_FIRST_STEPS}")


def _family_rows(
    conversation: ConversationSummary, by_parent: Mapping[str | None, list[ConversationSummary]], depth: int = 0
) -> Iterator[list[str]]:
    """Its own row, and under it those of its subagents and forks."""
    peak, limit = conversation.peak_tokens, conversation.max_input_tokens
    yield [
        "> " * depth + conversation.id,
        conversation.model,
        conversation.gateway,
        f"{conversation.turn_count:,}",
        f"{peak:,}" if peak else "-",
        f"{limit:,}" if limit else "-",
        percent(peak / limit if peak and limit else None, 0),
        "-" if conversation.cache_misses is None else f"{conversation.cache_misses:,}",
        _dollars(conversation.wasted_usd),
        _dollars(conversation.cost_usd),
        conversation.project or "-",
        conversation.agent or "-",
        _time(conversation.updated_at)[:16].replace("T", " "),
    ]
    for child in by_parent.get(conversation.id, ()):
        yield from _family_rows(child, by_parent, depth + 1)


def _report_costs(costs: Costs, as_json: bool, as_csv: bool) -> None:
    if as_json:
        click.echo(msgspec.json.encode(costs))
    elif as_csv:
        groups = {"total": [costs.total], **_groups_of(costs)}
        print_csv(("by", *Cost.__struct_fields__), ({"by": by, **asdict(each)} for by in groups for each in groups[by]))
    else:
        _print_costs(costs, None)


def _groups_of(costs: Costs) -> dict[str, list[Cost]]:
    return dict(zip(_COST_WORDS, (costs.by_cause, costs.by_project, costs.by_agent, costs.by_day), strict=True))


def _print_costs(costs: Costs, max_rows: int | None) -> None:
    total = costs.total
    misses = f"{total.cache_misses:,} cache miss{'es' * (total.cache_misses != 1)}"
    if total.cost_usd is None:
        click.echo(f"{plural(total.turns, 'call')} had {misses}. No price is known for them.")
    else:
        spent = f"{plural(total.turns - total.unpriced_turns, 'call')} cost {_dollars(total.cost_usd)} at list prices"
        unpriced = f" That leaves out {plural(total.unpriced_turns, 'call')} of unknown price." * bool(
            total.unpriced_turns
        )
        click.echo(f"{spent}, of which {_dollars(total.wasted_usd)} was lost to {misses}.{unpriced}")
    if max_rows and not total.cache_misses:
        return
    for by, groups in _groups_of(costs).items():
        if any(each.name for each in groups):
            rows = (
                (each.name or "unknown", f"{each.cache_misses:,}", _dollars(each.wasted_usd), _dollars(each.cost_usd))
                for each in groups[:max_rows]
            )
            click.echo()
            print_table((by, "misses", "lost", "cost of\nthese calls"), rows, words=_COST_WORDS)
            if max_rows and len(groups) > max_rows:
                click.echo(f"--costs shows {len(groups) - max_rows:,} more.")


def _dollars(amount: float | None) -> str:
    return "-" if amount is None else f"${amount:,.{3 if 0 < amount < 0.1 else 2}f}"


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
