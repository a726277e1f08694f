import csv
import io
import json

import msgspec
import pytest

from tests.cli.commands import on_a_terminal, run
from tests.prompts import cached_usage, teach


@pytest.fixture
def report(database):
    return lambda *options: run("report", "--database", database, *options).stdout


def test_every_form_puts_what_needs_attention_first(service, report):
    teach(service, lambda raw: raw, gateway="exact")
    teach(service, lambda raw: raw + 2000, gateway="hides")

    table = [line.split() for line in report().splitlines() if "o200k_base" in line]
    sheet = list(csv.DictReader(io.StringIO(report("--csv"))))

    assert [row[:7] for row in table] == [
        ["gpt-4o", "hides", "miscounted", "6", "o200k_base", "1.000", "2,000"],
        ["gpt-4o", "exact", "-", "6", "o200k_base", "1.000", "0"],
    ]
    assert "the gateway counts 2,000 more tokens in every request" in report()
    assert [(row["gateway"], row["offset"], row["attention"]) for row in sheet] == [
        ("hides", "2000", "miscounted"),
        ("exact", "0", ""),
    ]
    assert json.loads(report("--json")) == msgspec.to_builtins(service.list_calibrations())
    assert "hides" not in report("--gateway", "exact")


@pytest.mark.parametrize(
    ("name", "cell"),
    [("=1+1", "'=1+1"), (" @SUM(A1)", "' @SUM(A1)"), ("-2", "'-2"), ("a;+b", "a;'+b"), ('a,"é"', 'a,"é"')],
)
def test_csv_cells_stay_text(service, report, name, cell):
    service.report_usage(model=name, gateway=name, raw=100, prompt_tokens=100)

    [row] = csv.DictReader(io.StringIO(report("--csv")))

    assert (row["model"], row["gateway"]) == (cell, cell)


def test_names_are_neither_markup_nor_escape_codes(service, report):
    for _ in range(3):
        service.report_usage(model="[/bold][red]:smile:\x9b2J\u202e", raw=100, prompt_tokens=900)

    assert report().count(r"[/bold][red]:smile:\x9b2J\u202e") == 2


def test_a_narrow_terminal_keeps_names_whole_and_says_what_it_leaves_out(service, database):
    service.report_usage(model="anthropic/claude-sonnet-4.5", raw=100, prompt_tokens=100)

    shown = on_a_terminal("report", "--database", database)

    assert "anthropic/claude-sonnet-4.5" in shown
    assert "factor" in shown
    assert "also shows: tokenizer, drift" in shown


def test_an_empty_database_says_how_to_begin(report):
    assert "tokensvc import" in report()
    assert report("--json") == '{"calibrations":[]}\n'


def test_calls_of_unknown_price_are_not_shown_as_free(service, report):
    local = {"model": "qwen3:8b", "raw": 9000, "conversation": "task"}
    service.report_usage(**local, prompt_tokens=9000)
    service.report_error(**local, error="prompt is too long: 70000 tokens > 64000 maximum")
    assert "2 calls had 0 cache misses. No price is known" in report("--costs")

    service.report_usage(model="gpt-4o", raw=40_000, prompt_tokens=40_000, conversation="other")
    assert "2 calls cost $0.10 at list prices" in report("--costs")
    assert "That leaves out 1 call of unknown price." in report("--costs")


def test_conversations_come_in_every_form(service, report):
    assert "No conversation" in report("--conversations")
    for reads in (9000, 0):
        service.report_usage(model="gpt-4o", raw=32_000, usage=cached_usage(32_000, reads), conversation="=task")
    service.report_usages(
        {"model": "o3", "gateway": "many", "raw": 9, "prompt_tokens": 9, "conversation": each} for each in range(1001)
    )

    [row] = [line.split() for line in report("--conversations", "-g", "default").splitlines() if "gpt-4o" in line]
    sheet = list(csv.DictReader(io.StringIO(report("--conversations", "--csv"))))

    assert row[:8] == ["=task", "gpt-4o", "default", "2", "32,000", "128,000", "25%", "1"]
    assert "2 calls cost $0.15 at list prices, of which $0.040 was lost to 1 cache miss." in report("-g", "default")
    by_cause = [row for row in csv.DictReader(io.StringIO(report("--costs", "--csv"))) if row["by"] == "cause"]
    assert [(row["name"], float(row["wasted_usd"])) for row in by_cause] == [("unknown", pytest.approx(0.04))]
    assert "=task" in report("--conversations", "--search", "4o")
    assert "matches" in report("--conversations", "--day", "2020-01-01")
    assert {row["id"] for row in sheet} == {"'=task", *map(str, range(1001))}
    listed = json.loads(report("--conversations", "--json", "-g", "default"))
    assert listed == msgspec.to_builtins(service.list_conversations("default"))
