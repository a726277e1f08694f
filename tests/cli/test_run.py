import json
import os
import pty
import re
import shlex
import shutil
import signal
import sqlite3
import ssl
import subprocess
import sys
from contextlib import closing

import pytest

from tests.checks.histories import say
from tests.programs import require
from tests.prompts import chat, words
from tests.proxy.test_fit import WINDOW, limited, loop, refusals
from tests.proxy.upstream import Upstream, like_the_provider
from tokensvc.agents import agent_started_by
from tokensvc.cli.run_summary import RouteSummary
from tokensvc.proxy.totals import RouteTotals

RUN = (sys.executable, "-m", "tokensvc", "run")
AGENT = """
import contextlib, os, sys, urllib.request
for body in sys.argv[1:]:
    url, agent = os.environ["OPENAI_BASE_URL"] + "/chat/completions", {"user-agent": "QwenCode/1"}
    with contextlib.suppress(urllib.error.HTTPError):
        urllib.request.urlopen(urllib.request.Request(url, body.encode(), agent)).read()
print("done")
sys.exit(3)
"""
COUNTS_SIGNALS = """
import signal, sys, time
seen = []
for number in (signal.SIGINT, signal.SIGTERM):
    signal.signal(number, lambda number, _: seen.append(number))
print("ready", flush=True)
while not seen:
    time.sleep(0.01)
time.sleep(0.3)
sys.exit(sum(seen))
"""


@pytest.fixture
def start(upstream, database):
    environment = {name: value for name, value in os.environ.items() if not name.endswith(("_BASE_URL", "_API_BASE"))}
    environment["HOME"] = str(database.parent)

    def start(*command, database=database, ours=(), variables=None, shell=(), **options):
        command = [*shell, *RUN, "--database", database, "-g", "acme", *ours, "--", *command]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "start_new_session": True}
        variables = {"OPENAI_BASE_URL": f"{upstream.url}/v1"} if variables is None else variables
        return subprocess.Popen(command, env=environment | variables, text=True, **pipes | options)

    return start


@pytest.mark.soak
def test_it_says_how_many_calls_it_had_no_time_to_learn_from(start, service, database):
    calls = [json.dumps(chat(50, model="gpt-4o", seed=seed)) for seed in range(20)]
    with closing(sqlite3.connect(database, isolation_level=None)) as other_program:
        other_program.execute("BEGIN EXCLUSIVE")
        _, summary = start(sys.executable, "-c", AGENT, *calls, ours=["--no-fit"]).communicate()

    assert re.search(r"1\d calls taught nothing: they were still waiting", summary)


def test_the_calls_teach_and_are_summed_up(start, upstream, service):
    cached = iter([0, 9000, 0, 9000, 0])
    upstream.script = lambda handler, _: handler.reply(
        200, {"usage": {"prompt_tokens": 12_800, "prompt_tokens_details": {"cached_tokens": next(cached)}}}
    )
    main, title = (json.dumps(chat(6393, model="gpt-4o", seed=seed)) for seed in (1, 2))

    agent = start(sys.executable, "-c", AGENT, main, main, title, main, main)
    output, summary = agent.communicate()

    assert (agent.returncode, output) == (3, "done\n")
    assert summary.splitlines()[:2] == [
        "tokensvc: acme, gpt-4o: 5 calls, 1 cache drop",
        "  The largest prompt had 12,800 tokens, 10% of the window's 128,000.",
    ]
    assert "The uncorrected count was off by 50.0%" in summary
    assert upstream.seen[0].path == "/v1/chat/completions"
    assert service.get_calibration("gpt-4o", "acme").samples == 5


def test_a_signal_is_passed_on_and_a_death_by_it_is_told(start, tmp_path):
    agent = start("sh", "-c", "echo ready; exec sleep 30", database=tmp_path)
    agent.stdout.readline()

    agent.terminate()

    assert "nothing was saved" in agent.communicate()[1]
    assert agent.returncode == 128 + signal.SIGTERM


def test_ctrl_c_reaches_the_command_once(start):
    keyboard, terminal = pty.openpty()
    options = {"stdin": terminal, "start_new_session": False, "preexec_fn": lambda: os.login_tty(os.dup(0))}
    agent = start(sys.executable, "-c", COUNTS_SIGNALS, **options)
    while b"ready" not in os.read(keyboard, 100):
        pass

    os.write(keyboard, b"\x03")

    agent.communicate()
    os.close(keyboard), os.close(terminal)
    assert agent.returncode == signal.SIGINT


def test_a_missing_command_is_named(start):
    agent = start("no-such-agent")

    assert "no-such-agent: No such file" in agent.communicate()[1]
    assert agent.returncode == 127


def summary_of(start, *requests, **options):
    bodies = (json.dumps({"model": "gemini-2.5-pro", **request}) for request in requests)
    return start(sys.executable, "-c", AGENT, *bodies, **options).communicate()[1]


def test_a_variable_that_is_not_set_stays_so(start, upstream):
    show = "import os; print(*sorted(name for name in os.environ if name.endswith(('_BASE_URL', '_API_BASE'))))"

    agent = start(sys.executable, "-c", show, variables={"OPENAI_API_BASE": upstream.url})

    assert agent.communicate()[0] == "OPENAI_API_BASE\n"


def test_with_nothing_to_proxy_it_says_so_first(start):
    agent = start("sh", "-c", "echo started $OPENAI_BASE_URL >&2; exit 4", variables={})

    warning, started = agent.communicate()[1].splitlines()

    assert (agent.returncode, started) == (4, "started")
    assert "runs without the proxy" in warning
    assert "Export the one that it reads" in warning


def test_a_web_proxy_that_cannot_be_used_does_not_stop_the_command(start):
    variables = {"OPENAI_BASE_URL": "https://llm.example/v1", "https_proxy": "ftp://proxy.example"}

    output, warning = start("sh", "-c", "echo $OPENAI_BASE_URL", variables=variables).communicate()

    assert output == "https://llm.example/v1\n"
    assert "runs without the proxy: HTTPS_PROXY" in warning


@pytest.mark.parametrize(("variable", "calls"), [("NODE_EXTRA_CA_CERTS", 1), ("UNRELATED", 0)])
def test_the_certificate_that_an_agent_is_given_is_trusted(start, tmp_path, variable, calls):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    arguments = shlex.split("req -x509 -nodes -newkey rsa:2048 -subj /CN=acme -addext subjectAltName=IP:127.0.0.1")
    openssl = require(shutil.which("openssl"), "OpenSSL")
    subprocess.run([openssl, *arguments, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context, gateway = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), Upstream()
    context.load_cert_chain(certificate, key)
    gateway.socket = context.wrap_socket(gateway.socket, server_side=True)
    variables = {"OPENAI_BASE_URL": gateway.url.replace("http", "https"), variable: str(certificate)}

    with gateway:
        summary_of(start, chat(100), variables=variables)

    assert len(gateway.seen) == calls


def test_the_summary_tells_what_was_rescued_and_a_second_run_is_not_refused(start, upstream):
    upstream.script = limited()

    first, second = (summary_of(start, loop(3, task=task), loop(12, task=task)) for task in ("One.", "Two."))

    assert refusals(upstream) == 1
    assert "2 calls, 1 refused as too long" in first
    assert "Rescued 1 call" in first
    assert f"of the window's {WINDOW:,}" in first
    assert "cleared or shortened" in first
    assert "Rescued" not in second
    assert "Fitted 1 call" in second


def test_a_stated_window_spares_the_refusal(start, upstream):
    upstream.script = limited()

    summary = summary_of(start, loop(3), loop(12), ours=["--window", str(WINDOW)])

    assert (refusals(upstream), "Fitted 1 call" in summary) == (0, True)


def test_the_summary_gives_both_sizes_of_a_first_prompt_that_cannot_fit(start, upstream):
    upstream.script = lambda handler, _: handler.reply(
        400, {"detail": "prompt is too long: 9123 tokens > 8000 maximum"}
    )

    summary = summary_of(start, chat(9000, tools=[{"type": "function", "function": {"name": "run"}}]))

    assert "A first prompt of about 9,123 tokens cannot fit the window's 8,000." in summary


def test_the_summary_calls_a_guess_a_guess(start, upstream):
    upstream.script = limited(lambda handler, _: handler.reply(400, {"detail": "The input is too long."}))

    summary = summary_of(start, loop(6), loop(8), ours=["--no-fit"])

    assert "its limit is a guess" in summary
    assert "--window" in summary
    assert "The agent was refused 1 time" in summary
    assert "of the window's" not in summary


def test_a_summary_request_is_not_called_a_first_prompt(start, upstream):
    upstream.script = limited()

    summary = summary_of(
        start, {"messages": say("openai-chat", "user", f"{words(9000)} generate the <state_snapshot>")}
    )

    assert "Rescued 1 call" in summary
    assert "cannot fit" not in summary


@pytest.mark.parametrize(("status", "was_refused"), [(429, False), (400, True)])
def test_the_summary_counts_only_refusals_that_reached_the_agent(start, upstream, status, was_refused):
    def script(handler, seen):
        return handler.reply(status, {}) if b"context window" in seen.body else limited()(handler, seen)

    upstream.script = script

    summary = summary_of(start, loop(12), loop(13))

    assert ("The agent was refused 2 times" if was_refused else "2 calls, 1 refused as too long") in summary
    assert ("The agent was refused" in summary) == was_refused


@pytest.mark.parametrize(("window", "is_early"), [(70_000, False), (400_000, True)])
def test_an_agent_is_not_advised_to_set_the_window_that_it_worked_to(service, window, is_early):
    totals, route = RouteTotals(summarized_at=[33_000]), service.get_model("m", "acme")

    lines = RouteSummary(totals, route, window, True, agent_started_by("qwen"), window).lines()

    assert ("summarized its history at 33,000" in " ".join(lines)) == is_early


def test_the_summary_names_the_cure_for_an_early_compaction(start, upstream, tmp_path):
    upstream.script = like_the_provider
    program = tmp_path / "qwen"
    program.write_text(f"#!{sys.executable}{AGENT}")
    program.chmod(0o700)
    asking = {"messages": [*loop(3)["messages"], {"role": "user", "content": "Now generate the <state_snapshot>."}]}

    agent = start(
        program, *(json.dumps({"model": "m", **each}) for each in (loop(3), asking)), ours=["--window", "50000"]
    )

    assert "though the gateway takes 50,000. Unless you asked it to, set generationConfig." in agent.communicate()[1]


def test_ctrl_c_stops_a_loop_around_it(start):
    shell = ("bash", "-c", 'for _ in 1 2; do "$@"; done; echo went on', "-")
    agent = start("sh", "-c", "echo ready; exec sleep 30", shell=shell)
    agent.stdout.readline()

    os.killpg(agent.pid, signal.SIGINT)

    assert (agent.communicate(timeout=20)[0], agent.returncode) == ("", -signal.SIGINT)


def test_a_nested_run_stores_each_call_once(start, database, service):
    body = json.dumps(chat(100, model="gpt-4o"))

    start(*RUN, "--database", database, "--", sys.executable, "-c", AGENT, body).communicate()

    assert [(each.gateway, each.samples) for each in service.list_calibrations().calibrations] == [("acme", 1)]


def test_a_command_that_detaches_is_told_that_the_proxy_has_stopped(start):
    agent = start("sh", "-c", "setsid sleep 30 >/dev/null 2>&1 & echo $!")

    child, summary = agent.communicate()

    os.kill(int(child), signal.SIGKILL)
    assert "sh has ended, but left sleep running. The proxy has stopped" in summary
    assert "no model call" not in summary


def test_a_child_process_does_not_reach_a_provider_that_was_only_assumed(start, upstream, tmp_path):
    """The stand-in is the company's HTTPS proxy here, so it sees each call that leaves, and lets none through."""
    program = tmp_path / "claude"
    program.write_text(f"""#!{sys.executable}
import httpx, os
for caller, key in (("claude-cli/2", "own"), ("script", "own"), ("script", "private")):
    url, headers = os.environ["ANTHROPIC_BASE_URL"] + "/v1/files", {{"user-agent": caller, "x-api-key": key}}
    print(httpx.post(url, headers=headers, content="text", trust_env=False).status_code)
""")
    program.chmod(0o700)

    output, summary = start(
        program, variables={"https_proxy": upstream.url, "no_proxy": "", "NO_PROXY": ""}
    ).communicate()

    assert output.split() == ["502", "502", "403"]
    assert [(seen.method, seen.path) for seen in upstream.seen] == [("CONNECT", "api.anthropic.com:443")] * 2
    assert "a program that Claude Code started inherited its base URL" in summary
