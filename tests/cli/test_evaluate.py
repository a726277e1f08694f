import json

import pytest

from tests.cli.commands import call, lines, run
from tests.prompts import words


def evaluate(log, *options):
    return json.loads(run("evaluate", "--json", *options, log).stdout)


@pytest.mark.parametrize(
    "subject",
    [{}, {"request": None, "text": words(993)}, {"request": None, "raw": 1000}],
    ids=["request", "text", "raw"],
)
def test_each_call_is_predicted_before_it_is_learned_from(saved, subject):
    results = evaluate(saved(lines(*[call(993, extra=1000, **subject)] * 4)))

    [route] = results["routes"]
    assert route["samples"] == 4
    assert route["accuracy"] == results["accuracy"]
    assert results["accuracy"]["error_before"] == 0.5
    assert results["accuracy"]["error_after"] == pytest.approx(0.5 / 4, abs=0.005)
    assert results["accuracy"]["bound_held"] == 0.75


def test_what_is_scored(saved):
    unscored = [call(50), call(300, countable=False), call(300, tags=["image"]), call(300, error="overloaded")]
    log = saved(lines(call(300, id="a"), call(300, id="a"), *unscored))

    results = evaluate(log)

    assert (results["calls"], results["accuracy"]["scored"]) == (5, 1)
    assert evaluate(log, "--min-tokens", 1)["accuracy"]["scored"] == 2


def test_it_says_why_reports_were_set_aside(saved):
    output = run("evaluate", saved(lines(call(993), call(5000, extra=-4000), call(6000, extra=-5000)))).stdout

    [line] = [each for each in output.splitlines() if "set aside" in each]
    assert line.startswith("2 reports set aside: the reported size is far below the request's own text")


def test_the_table_has_each_route_and_the_mean(saved):
    output = run("evaluate", saved(lines(call(993, extra=1000, gateway="a"), call(993, gateway="b")))).stdout

    assert output.splitlines()[3].split() == ["b", "gpt-4o", "1", "1.000", "0", "1", "0.00%", "0.00%", "100.0%"]
    assert "Mean error: 25.00% before learning, 25.00% with learning." in output


def test_the_users_database_is_never_opened(saved, tmp_path, monkeypatch):
    log, named = saved(lines(call(300))), tmp_path / "named.db"
    named.write_text("opening this would fail")
    monkeypatch.setenv("TOKENSVC_DATABASE", str(tmp_path / "usual.db"))

    assert [run("evaluate", *options, log).exit_code for options in ([], ["--database", named])] == [0, 0]
    assert set(tmp_path.iterdir()) == {log, named}
    assert named.read_text() == "opening this would fail"
