"""Real agents, unmodified, through `tokensvc run`. They call home, so only .ci/agents runs this."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.proxy.upstream import ANSWER, OWN_WORDS, Upstream, like_the_provider, size_of

PROGRAMS = Path(__file__).parent / "node_modules" / ".bin"
OPENCODE = ("opencode", "run", "--title", "Rivers", "--model")
CODEX = ("codex", "exec", "--skip-git-repo-check", "--model", "gpt-5.5")


@pytest.fixture
def upstream():
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run .ci/agents instead"
    with Upstream() as upstream:
        yield upstream


@pytest.fixture
def run_agent(upstream, database, tmp_path):
    home = tmp_path / "home"
    (home / ".gemini").mkdir(parents=True)
    (home / ".gemini/settings.json").write_text(json.dumps({"security": {"auth": {"selectedType": "gemini-api-key"}}}))
    environment = {
        "HOME": str(home),
        "PATH": f"{PROGRAMS}:{os.environ['PATH']}",
        "OPENAI_BASE_URL": f"{upstream.url}/v1",
        "ANTHROPIC_BASE_URL": f"{upstream.url}/v1",
        "GOOGLE_GEMINI_BASE_URL": upstream.url,
        **dict.fromkeys(("CODEX_API_KEY", "OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY"), "dummy-key"),
        "GEMINI_CLI_TRUST_WORKSPACE": "true",
        "OPENCODE_DISABLE_MODELS_FETCH": "true",
        "npm_config_offline": "true",
    }

    def run_agent(*command, options=()):
        ours = [sys.executable, "-m", "tokensvc", "run", "--database", database, "--gateway", "acme", *options]
        result = subprocess.run(
            [*ours, "--", *command, "Name three rivers."],
            env=environment,
            cwd=home,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=90,
        )
        print(result.stdout, result.stderr, [seen[:2] for seen in upstream.seen])
        return result

    return run_agent


@pytest.mark.parametrize(
    ("command", "model"),
    [
        (CODEX, "gpt-5.5"),
        (("gemini", "--model", "gemini-2.5-pro", "--prompt"), "gemini-2.5-pro"),
        ((*OPENCODE, "anthropic/claude-sonnet-4-5"), "claude-sonnet-4-5"),
    ],
    ids=["codex", "gemini", "opencode"],
)
def test_an_agent_teaches_its_route(run_agent, upstream, service, command, model):
    result = run_agent(*command)

    assert result.returncode == 0
    assert ANSWER in result.stdout
    assert f"tokensvc: acme, {model}: " in result.stderr
    assert service.get_calibration(model, "acme").set_aside == 0
    body = max((seen.body for seen in upstream.seen), key=len)
    count = service.count(gateway="acme", model=model, request=json.loads(body))
    assert (count.basis, count.estimate) == ("anchored", size_of(body))


@pytest.mark.parametrize("options", [["--translate-errors"], []], ids=["translated", "as it came"])
def test_opencode_compacts_after_an_overflow_only_if_it_is_translated(run_agent, upstream, service, options):
    def refuse_once(handler, seen):
        upstream.script = like_the_provider
        handler.reply(422, OWN_WORDS)

    upstream.script = refuse_once

    run_agent(*OPENCODE, "anthropic/claude-sonnet-4-5", options=options)

    asked_for_summary = any(
        b"summary" in json.dumps(json.loads(seen.body)["messages"]).lower().encode() for seen in upstream.seen
    )
    assert asked_for_summary == bool(options)
    assert service.get_calibration("claude-sonnet-4-5", "acme").refusals == 1


def test_codex_recognises_a_translated_overflow(run_agent, upstream):
    upstream.script = lambda handler, _: handler.reply(422, OWN_WORDS)

    assert "ran out of room" in run_agent(*CODEX, options=["--translate-errors"]).stderr
