import json
import os
import pty
import signal
import subprocess
import sys

import pytest

from tests.prompts import chat
from tokensvc.proxy.environment import upstreams_for

AGENT = """
import os, sys, urllib.request
for body in sys.argv[1:]:
    urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body.encode()).read()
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
    """Every variable names the stand-in, so that no call can reach a provider."""
    urls = dict.fromkeys(("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL"), f"{upstream.url}/v1")

    def start(*command, database=database, **options):
        command = [sys.executable, "-m", "tokensvc", "run", "--database", database, "-g", "acme", "--", *command]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "start_new_session": True}
        return subprocess.Popen(command, env=os.environ | urls, text=True, **pipes | options)

    return start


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


def test_an_old_value_or_else_the_provider_is_the_upstream():
    upstreams = upstreams_for(
        ["agent"], {"OPENAI_API_BASE": "https://llm.example:8443/v1", "ANTHROPIC_BASE_URL": ""}, None
    )

    assert {each.name: (each.url, each.gateway) for each in upstreams} == {
        "anthropic_base_url": ("https://api.anthropic.com", "anthropic"),
        "google_gemini_base_url": ("https://generativelanguage.googleapis.com", "google"),
        "openai_base_url": ("https://llm.example:8443/v1", "llm.example:8443"),
        "openai_api_base": ("https://llm.example:8443/v1", "llm.example:8443"),
    }
