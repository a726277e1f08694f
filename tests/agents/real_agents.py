"""Real agents, unmodified, through `tokensvc run`. They call home, so only .ci/agents runs this."""

import json
import subprocess
import sys
from contextlib import ExitStack

import pytest

from benchmarks.agents.gateway import DONE, Gateway, Task
from benchmarks.agents.programs import KEY, PROGRAMS, Home
from tokensvc import TokenService

WITH_SESSION_HEADERS = ("Claude Code", "Codex", "opencode")
every_agent = pytest.mark.parametrize("name", PROGRAMS)


@pytest.fixture
def set_up(tmp_path):
    """A home in which the gateway is named in the agent's own settings, or else in its environment."""
    with ExitStack() as stack:

        def set_up(name, task, in_settings=True):
            home = Home(tmp_path, stack.enter_context(Gateway(task)))
            if in_settings:
                home.write(PROGRAMS[name].files(home.gateway.url))
            else:
                home.environment |= PROGRAMS[name].variables(home.gateway.url)
            return home

        yield set_up


def finish(home, command, options=()):
    """Gives the summary."""
    result = home.run(command, options)
    print(result.output[-1000:], result.errors[-3000:], [call[:3] for call in home.gateway.calls])
    assert result.finished
    assert "tokensvc has a fault" not in result.errors
    return result.errors


def conversations(home):
    with TokenService(home.database) as service:
        return [service.get_conversation(each.id) for each in service.list_conversations().conversations]


@every_agent
def test_a_stated_limit_costs_one_refusal_and_then_none(set_up, name):
    home = set_up(name, Task())

    assert "Rescued 1 call" in finish(home, PROGRAMS[name].command)
    assert home.gateway.refusals == 1
    longest = max(conversations(home), key=lambda each: each.turn_count)
    steps = [call for call in home.gateway.calls if call.kind == "step"]
    assert [turn.prompt_tokens for turn in longest.turns] == [call.tokens for call in steps]

    finish(home, PROGRAMS[name].command)
    assert home.gateway.refusals == 0


@every_agent
@pytest.mark.parametrize(
    ("task", "in_settings"),
    [
        (Task(wording="no numbers"), False),
        (Task(wording="in a stream"), True),
        (Task(part_characters=100, reply_characters=12_000), True),
    ],
    ids=["no numbers", "in a stream", "words alone"],
)
def test_the_task_is_finished_after_at_most_two_refusals(set_up, name, task, in_settings):
    home = set_up(name, task, in_settings)

    summary = finish(home, PROGRAMS[name].command)

    assert 1 <= home.gateway.refusals <= 2
    assert ("its limit is a guess" in summary) == (task.wording == "no numbers")


@pytest.mark.parametrize(
    ("name", "model"),
    [("Claude Code", None), ("Claude Code", "qwen3-coder"), ("Codex", None), ("opencode", None), ("Qwen Code", None)],
)
def test_an_agent_that_is_told_its_window_compacts_by_itself(set_up, name, model):
    home, program = set_up(name, Task(window=72_000, part_characters=20_000)), PROGRAMS[name]
    command = [model or each if each == program.model else each for each in program.command]

    summary = finish(home, command, ["--window", "72000"])

    assert f"{name} was told that its window is 72,000 tokens" in summary
    assert (home.gateway.refusals, home.gateway.summaries > 0) == (0, True)
    if name in WITH_SESSION_HEADERS:
        turns = max(conversations(home), key=lambda each: each.turn_count).turns
        assert len(turns) >= sum(call.kind == "step" for call in home.gateway.calls)
        assert any(turn.shortened and not turn.fitted for turn in turns)


def test_gemini_cli_compacts_a_resumed_session_through_a_fitted_summary_request(set_up):
    """It summarizes only at a user's text, and no setting from outside moves its threshold."""
    home, command = set_up("Gemini CLI", Task()), PROGRAMS["Gemini CLI"].command
    home.write({"project/.gemini/settings.json": json.dumps({"model": {"compressionThreshold": 0.02}})})
    finish(home, command)

    summary = finish(home, [command[0], "--resume", "latest", *command[1:]])

    assert (home.gateway.refusals, home.gateway.summaries > 0) == (0, True)
    assert "Fitted" in summary


def with_a_small_window(home, name):
    """The agent's command, with the user's own settings for compacting early."""
    limit = {"limit": {"context": 40_000, "output": 8000}}
    home.environment |= {
        "CLAUDE_CODE_AUTO_COMPACT_WINDOW": "100000",
        "CLAUDE_AUTOCOMPACT_PCT_OVERRIDE": "60",
        "OPENCODE_CONFIG_CONTENT": json.dumps({"provider": {"acme": {"models": {"qwen3-coder": limit}}}}),
    }
    qwen = {"model": {"generationConfig": {"contextWindowSize": 70_000}}}
    gemini = {"model": {"compressionThreshold": 0.045}}
    home.write({"project/.qwen/settings.json": json.dumps(qwen), "project/.gemini/settings.json": json.dumps(gemini)})
    return [*PROGRAMS[name].command, *(["--config", "model_context_window=40000"] if name == "Codex" else [])]


def import_logs(home):
    """From their usual places."""
    command = [sys.executable, "-m", "tokensvc", "import", "--database", home.database]
    return subprocess.run(command, env=home.environment, check=True, capture_output=True, text=True).stdout


@every_agent
def test_an_imported_log_shows_what_the_gateway_saw(set_up, name):
    home = set_up(name, Task(window=400_000, parts=10, part_characters=14_000, delegates=True))
    command = with_a_small_window(home, name)
    finish(home, command, None)
    calls = home.gateway.calls
    if name == "Gemini CLI":  # it summarizes only at a user's text, and does not log those calls
        finish(home, [command[0], "--resume", "latest", *command[1:]], None)
        calls = [call for call in calls + home.gateway.calls if call.kind != "summary"]

    assert "set aside" not in import_logs(home)

    def sizes(*kinds):
        return [call.tokens for call in calls if call.kind in kinds]

    [session] = [each for each in conversations(home) if each.parent is None]
    subagents = sorted((each for each in conversations(home) if each.parent), key=lambda each: each.started_at)
    assert [turn.prompt_tokens for turn in session.turns] == sizes("step", "summary")
    assert [turn.prompt_tokens for each in subagents for turn in each.turns] == sizes("subagent") != []
    assert {(each.parent, each.project, each.agent) for each in subagents} == {(session.id, "project", session.agent)}
    assert any(turn.compacted for turn in session.turns)
    # The history was rebuilt as it was sent if what the log does not show stays the same, across the compaction too.
    steps = [turn for turn in session.turns if not turn.side_call]
    unseen = [turn.breakdown.overhead for turn in steps]
    assert max(unseen) - min(unseen) < 0.1 * session.peak_tokens
    assert not any(turn.cache.change for turn in steps[1:] if not turn.compacted)
    if name == "Claude Code":
        assert steps[0].predicted == pytest.approx(steps[0].prompt_tokens, rel=0.1)


@every_agent
def test_a_session_that_was_proxied_and_then_imported_counts_once(set_up, name):
    home = set_up(name, Task(window=400_000, parts=2, delegates=True))
    finish(home, PROGRAMS[name].command)
    proxied = conversations(home)
    assert any(each.parent for each in proxied) == (name in WITH_SESSION_HEADERS)

    calls = sum(call.kind != "other" for call in home.gateway.calls)
    assert f"Read {calls} calls: {calls} already known." in import_logs(home)

    assert [(each.id, each.turn_count) for each in conversations(home)] == [(e.id, e.turn_count) for e in proxied]
    assert max(conversations(home), key=lambda each: each.turn_count).project == "project"


@pytest.mark.parametrize("name", ["Claude Code", "Codex", "opencode", "Qwen Code"])
def test_a_window_that_the_user_set_wins_and_an_early_summary_is_explained(set_up, name):
    home = set_up(name, Task(window=400_000))

    summary = finish(home, with_a_small_window(home, name), ["--window", "400000"])

    assert "was told" not in summary
    assert f"{name} summarized its history at" in summary


def test_qwen_code_is_redirected_in_its_model_providers(set_up):
    home = set_up("Qwen Code", Task(window=72_000, part_characters=20_000), in_settings=False)
    entry = {"id": "qwen3-coder-plus", "envKey": "OPENAI_API_KEY", "baseUrl": home.environment["OPENAI_BASE_URL"]}
    home.write({"project/.qwen/settings.json": json.dumps({"modelProviders": {"openai": [entry]}})})
    del home.environment["OPENAI_BASE_URL"]

    assert "Qwen Code was told" in finish(home, PROGRAMS["Qwen Code"].command, ["--window", "72000"])
    assert home.gateway.summaries > 0


def test_the_commands_that_claude_code_runs_do_not_inherit_the_proxy(set_up):
    home = set_up("Claude Code", Task(parts=1, command="cat part-{}.txt; printenv ANTHROPIC_BASE_URL"))

    finish(home, PROGRAMS["Claude Code"].command)

    last = home.gateway.calls[-1]
    assert last.headers["x-api-key"] == KEY
    assert f"{home.gateway.url}\\n" in json.dumps(last.request["messages"])


@pytest.mark.parametrize(("option", "finishes"), [("--translate-errors", True), ("--no-translate-errors", False)])
def test_without_fitting_opencode_goes_on_only_if_the_refusal_is_translated(set_up, option, finishes):
    home = set_up("opencode", Task())

    assert (DONE in home.run(PROGRAMS["opencode"].command, ["--no-fit", option]).output) == finishes


def test_without_fitting_codex_recognises_the_translated_refusal(set_up):
    home = set_up("Codex", Task())

    assert "ran out of room" in home.run(PROGRAMS["Codex"].command, ["--no-fit"]).errors
