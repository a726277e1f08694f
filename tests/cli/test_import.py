import gzip
import json
import lzma
import subprocess
import sys
import zlib

import pytest

from tests.cli.commands import call, lines, on_a_terminal, run
from tests.prompts import chat
from tests.servers import Server, eventually
from tokensvc.logs import files

LOG = lines(call(300, note="naïve \u2028 日本"), call(900), call(300, note="naïve \u2028 日本"))
OVERFLOW = "prompt is too long: 70000 tokens > 64000 maximum"
SAVED_AS = {
    "bom": LOG.encode("utf-8-sig"),
    "utf-16": LOG.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 with no mark": LOG.encode("utf-16-be"),
    "utf-32": LOG.encode("utf-32"),
    "blank lines": ("\n \n" + LOG.replace("\n", "\r\n\r\n")).encode(),
    "carriage returns": LOG.replace("\n", "\r").rstrip().encode(),
    "joined": b"".join(line.encode("utf-8-sig") + b"\n" for line in LOG.split("\n")),
    "indented": json.dumps([json.loads(line) for line in LOG.split("\n")[:-1]], indent=1),
    "gzip": gzip.compress(LOG.encode("utf-16")),
    "xz": lzma.compress(LOG.encode()),
    "other spelling": "\n".join(json.dumps(json.loads(line), sort_keys=True) for line in LOG.split("\n")[:-1]),
}


@pytest.fixture
def import_log(database, saved):
    return lambda content, *options: run("import", "--database", database, *options, saved(content))


def summary(result):
    return result.stdout.partition("\n")[0]


def samples(service):
    return {(route.gateway, route.model): route.samples for route in service.list_calibrations().calibrations}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_log_counts_once_however_it_is_saved(import_log, service, form):
    first, second = import_log(SAVED_AS[form]), import_log(LOG)

    assert (first.exit_code, summary(first)) == (0, "Read 3 calls: 3 accepted.")
    assert summary(second) == "Read 3 calls: 3 already known."
    assert service.get_calibration("gpt-4o").samples == 3


def test_a_log_that_has_grown_adds_only_its_new_lines(import_log):
    import_log(LOG)

    assert summary(import_log(LOG + lines(call(900), call(50)))) == "Read 5 calls: 3 already known, 2 accepted."


def test_a_call_that_was_reported_live_is_known_by_its_id(import_log, service):
    service.report_usage(**call(300, id="chatcmpl-1"))

    assert summary(import_log(lines(call(300, id="chatcmpl-1")))) == "Read 1 call: 1 already known."


def test_an_id_that_is_only_a_rows_number_hides_no_call(import_log, service):
    service.report_usage(**call(200, id=1))
    exports = [lines(*(call(size + row, id=row) for row in (1, 2))) for size in (300, 900)]

    assert [summary(import_log(each)) for each in exports] == ["Read 2 calls: 2 accepted."] * 2
    assert summary(import_log(exports[0])) == "Read 2 calls: 2 already known."


@pytest.mark.parametrize(("is_rotated", "imports"), [(False, 1), (True, 1), (True, 2)])
def test_calls_are_learned_in_the_order_of_their_times(database, tmp_path, service, is_rotated, imports):
    calls = [call(300 + day, extra=2500 * (day > 10), timestamp=f"2025-03-{day:02}") for day in range(1, 21)]
    files = {"calls.log": calls[10:], "calls.log.1": calls[:10]} if is_rotated else {"calls.log": calls[::-1]}
    for name, own in files.items():
        (tmp_path / name).write_text(lines(*own))

    for names in [files] if imports == 1 else [[name] for name in files]:
        run("import", "--database", database, *(tmp_path / name for name in names))

    assert service.count(model="gpt-4o", request=chat(1000)).estimate == pytest.approx(3507, abs=20)


def test_times_are_read_as_programs_write_them(import_log, service):
    spellings = [
        *("2025-03-04 10:00:00 UTC", "2025-03-04 11:00:00 +0100 CET", "2025-03-04T11:00:00+01:00[Europe/Paris]"),
        *("Tue, 04 Mar 2025 10:00:00 GMT", "Tue Mar 04 2025 11:00:00 GMT+0100 (Central European Standard Time)"),
        *("March 4, 2025 10:00 AM", "2025/03/04 10:00:00,000", "1741082400", 1741082400.0, 1741082400 * 10**9),
    ]

    assert import_log(lines(*(call(300, timestamp=each) for each in spellings))).exit_code == 0
    assert [each.at for each in service.get_calibration("gpt-4o").observations] == [1741082400_000] * len(spellings)


def test_a_time_that_is_not_certain_is_named_and_sets_no_limit(import_log, service):
    times = ["last week", "03/04/2025 10:00", "2025-03-04 10:00 CST", "10:00", 45720.4, True, {"seconds": 1}]

    result = import_log(lines(*({"model": "gpt-4o", "error": OVERFLOW, "timestamp": each} for each in times)))

    assert (result.exit_code, result.stderr.count(": timestamp: "), samples(service)) == (1, len(times), {})
    assert "line 2: timestamp: '03/04/2025 10:00' could have the day or the month first" in result.stderr


def test_numbers_saved_as_text_are_numbers(import_log, service):
    usage = {"prompt_tokens": "1,007", "prompt_tokens_details": {"cached_tokens": "0"}}
    log = lines(
        call(1000, usage=usage, request=chat(1000, max_tokens="50")),
        {"model": "gpt-4o", "raw": "1007", "prompt_tokens": "1007.0"},
        {"request": chat(5, model="gpt-4o"), "response": {"status_code": "429", "body": "Slow down"}},
    )

    assert summary(import_log(log)) == "Read 3 calls: 2 accepted, 1 failed for another reason."
    assert [each.reported for each in service.get_calibration("gpt-4o").observations] == [1007, 1007]


def test_only_a_single_document_can_be_too_large_to_hold(import_log, monkeypatch):
    monkeypatch.setattr(files, "MAX_LINE_CHARACTERS", 200_000)
    calls = [call(2000 + size) for size in range(40)]

    whole, apart = (
        import_log(json.dumps(calls, indent=1)),
        import_log("\n".join(json.dumps(c, indent=1) for c in calls)),
    )

    assert whole.exit_code == 1
    assert "has a JSON document of over 200,000 characters at line 1; save one call a line" in whole.stderr
    assert "line 1 is longer than 200,000 characters; save one call a line" in import_log(json.dumps(calls)).stderr
    assert summary(apart) == "Read 40 calls: 40 accepted."


def test_each_kind_of_line_is_read(import_log, service):
    result = import_log(
        lines(
            call(300, provider="recorded", prompt_tokens=307, error=None, status="ok"),
            call(300, provider="ignored", gateway="named"),
            {"gateway": "bare", **chat(300, model="gpt-4o"), "usage": {"input_tokens": 307}},
            {"gateway": "inner", "request": chat(300, model="gpt-4o"), "prompt_tokens": 307},
            {"gateway": "text", "model": {"id": "gpt-4o"}, "text": "hello", "prompt_tokens": 8},
            {"gateway": "raw", "model": "gpt-4o", "raw": 300, "prompt_tokens": 300},
            {"gateway": "zero", "model": "gpt-4o", "raw": 300, "prompt_tokens": 0},
            {"provider": "body", "model": "gpt-4o", "status": 400.0, "body": OVERFLOW},
            {"gateway": "error", "model": "gpt-4o", "raw": 69_000, "error": {"message": OVERFLOW}},
            {"model": "gpt-4o", "status": "502", "body": ""},
        )
    )

    assert (
        summary(result) == "Read 10 calls: 6 accepted, 2 refused as too long, 1 set aside, 1 failed for another reason."
    )
    assert result.stderr.startswith("Set aside 1 call: a prompt size of zero")
    learned = {gateway for (gateway, _), number in samples(service).items() if number}
    assert learned == {"recorded", "named", "bare", "inner", "text", "raw", "error"}
    assert service.get_calibration("gpt-4o", "body").learned_limit.tokens == 64_000


def test_options_name_the_route(import_log, service):
    log = lines({"provider": "anthropic", "body": OVERFLOW})

    assert "line 1: model: is required; name it in the line, or pass --model" in import_log(log).stderr
    assert import_log(log, "--model", "mine", "--gateway", "ours").exit_code == 0
    assert samples(service) == {("ours", "mine"): 0}


def test_a_logged_refusal_inflates_no_live_client(import_log, service):
    import_log(lines({"model": "gpt-4o", "error": OVERFLOW}))

    assert service.get_calibration("gpt-4o").refusals == 1
    assert service.count(model="gpt-4o", text="hello world").inflation_expires_at is None


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (b'{"model": ', "is not valid JSON"),
        (b"[1, 2]", "is not a JSON object"),
        (b'{"model": "gpt-4o", "text": "hi"}', "has none of `usage`"),
        (b'{"model": "gpt-4o", "prompt_tokens": 5}', "text, message, request or raw"),
        (b'{"model": "gpt-4o", "text": "hi", "usage": {"cost": 1}}', "usage: holds no token usage"),
        (b'{"model": 7, "text": "hi", "prompt_tokens": 5}', "model: must be a string"),
        (b'{"model": "gpt-4o", "request": [], "prompt_tokens": 5}', "request: expected"),
        (b'{"model": "gpt-4o", "text": "caf\xe9", "prompt_tokens": 5}', "is not valid UTF-8"),
        (b"[" * 100_000, "is nested too deeply"),
        (b"9" * 5000, "holds a number with too many digits"),
        (b"x" * 500_000, "is longer than 200,000 characters"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("command", ["import", "evaluate"])
def test_a_bad_line_is_named_and_the_rest_go_in(command, database, saved, monkeypatch, bad, cause):
    monkeypatch.setattr(files, "MAX_LINE_CHARACTERS", 200_000)
    log = saved(lines(call(300)).encode() + b"\n" + bad + b"\n" + lines(call(900)).encode())

    result = run(command, "--database", database, log)

    assert result.exit_code == 1
    assert f"line 3: {cause}" in result.stderr
    assert "1 of 3 lines could not be used" in result.stderr
    assert "2 calls" in result.stdout


def test_a_gzip_that_is_cut_short_keeps_every_whole_line(import_log):
    whole = gzip.compress(lines(*(call(size) for size in range(300, 340))).encode())
    cut = whole[: len(whole) // 2]
    kept = zlib.decompressobj(31).decompress(cut).count(b"\n")

    result = import_log(cut)

    assert (result.exit_code, summary(result)) == (1, f"Read {kept} calls: {kept} accepted.")
    assert f"is cut short: its compressed data ends early. It was read up to line {kept}." in result.stderr
    assert f"{kept} already known" in import_log(whole).stdout


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "is a binary file"),
        (b"PK\x03\x04\x14\0", "is an archive"),
        (b"\x1f\x8b\x08 is no gzip after all", "is damaged"),
        (lines(*[{"custom_id": "a", "url": "/v1/chat/completions", "body": chat(5, model="gpt-4o")}] * 3), "is no log"),
        (lines({"name": "GET /", "attributes": {"http.request.method": "GET"}}), "is no log"),
        ("model,tokens\ngpt-4o,5\n", "These are read: Claude Code"),
    ],
)
def test_a_file_that_is_no_log_is_refused(import_log, service, content, message):
    result = import_log(content)

    assert result.exit_code == 1
    assert message in result.stderr
    assert result.output.count("\n") == 1
    assert samples(service) == {}


def test_a_running_service_picks_up_a_piped_import(database):
    log = gzip.compress(lines(*(call(size, extra=2000) for size in (300, 900, 2000))).encode())
    with Server(database) as server:
        assert server.post("/count", model="gpt-4o", request=chat(500))["estimate"] == 507

        command = [sys.executable, "-m", "tokensvc", "import", "--database", database, "-"]
        subprocess.run(command, input=log, check=True, capture_output=True)

        eventually(lambda: abs(server.post("/count", model="gpt-4o", request=chat(500))["estimate"] - 2507) < 5)


def test_a_terminal_shows_progress(database, saved):
    shown = on_a_terminal("import", "--database", database, saved(LOG + "oops\n"))

    assert "100%" in shown
    assert "line 4: is not valid JSON" in shown
