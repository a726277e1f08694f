"""The user's answers and the task's skills go last, and a session of words alone still goes on."""

import json

import pytest

from tests.checks.histories import FORMATS, LIST_KEYS, assert_valid, request_of, say, use_tools, words
from tokensvc.checks.results import CLEARED_NOTICE

TASK, GUIDANCE = "Tidy the database.", f"Never touch the ledger. {words(150, 'because')}"
TOOLS = [
    "AskUserQuestion",
    "ask_user",
    "ask_user_question",
    "ask_followup_question",
    "ask_question",
    "vscode_askQuestions",
    "request_user_input",
    "question",
    "mcp__desk__ask_user",
    "Skill",
    "skill",
    "skills",
    "activate_skill",
    "use_skill",
]


def loop(format, steps, output="ok", arguments="make", start=1):
    calls = (
        use_tools(format, step, [("run", {"step": step, "text": arguments}, output)]) for step in range(start, steps)
    )
    return [message for call in calls for message in call]


def plan(service, format, messages, window=2000):
    """With the result as text."""
    planned = service.plan_context("c", model="gpt-4o", request=request_of(format, messages), context_window=window)
    sent = planned.request[LIST_KEYS[format]]
    assert_valid(format, sent)
    assert planned.fits
    assert planned.action != "none"
    return planned, json.dumps(sent)


def guided(format, tool="question", arguments=None, output=GUIDANCE):
    return say(format, "user", TASK) + use_tools(format, 0, [(tool, arguments or {}, output)])


@pytest.mark.parametrize("tool", TOOLS)
def test_guidance_outlasts_plain_results(service, tool):
    _, sent = plan(service, "anthropic", guided("anthropic", tool) + loop("anthropic", 9, words(300)))
    assert GUIDANCE in sent
    assert CLEARED_NOTICE in sent


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("call", [("ask_user", {}), ("skill", {}), ("exec", {"cmd": "cat skills/tidy/SKILL.md"})])
def test_guidance_outlasts_old_exchanges(service, format, call):
    planned, sent = plan(service, format, guided(format, *call) + loop(format, 30, arguments=words(100)))
    assert planned.action == "truncate"
    assert GUIDANCE in sent


@pytest.mark.parametrize("tool", ["task", "list_skills", "search_questions"])
def test_other_tools_are_plain_output(service, tool):
    assert GUIDANCE not in plan(service, "gemini", guided("gemini", tool) + loop("gemini", 9, words(300)))[1]


@pytest.mark.parametrize(("tool", "stays"), [("ask_user", True), ("skill", False)])
def test_an_answer_outlasts_its_task_and_a_skill_does_not(service, tool, stays):
    format = "openai-chat"
    earlier = guided(format, tool) + say(format, "assistant", "Done.") + say(format, "user", "Now the logs.")
    assert (GUIDANCE in plan(service, format, earlier + loop(format, 30, arguments=words(100)))[1]) is stays


def test_skills_that_arrive_as_the_users_text_stay_and_are_not_taken_for_the_request(service):
    messages = say("anthropic", "user", TASK)
    for turn, name in enumerate(["tidy", "backup"]):
        call, result = use_tools("anthropic", turn, [("Skill", {"skill": name}, "Launching")])
        body = f"Base directory for this skill: /{name}\n{GUIDANCE}"
        messages += [call, result, {"role": "user", "content": [{"type": "text", "text": body}]}]
    _, sent = plan(service, "anthropic", messages + loop("anthropic", 30, arguments=words(100), start=2))
    assert sent.count(GUIDANCE) == 2


def test_clines_text_forms_stay(service):
    def result(header, text):
        blocks = [{"type": "text", "text": each} for each in (f"[{header}] Result:", text)]
        return [{"role": "assistant", "content": words(60)}, {"role": "user", "content": blocks}]

    messages = say("anthropic", "user", f"<task>{TASK}</task>") + result("use_skill for 'tidy'", GUIDANCE)
    messages += 2 * result("ask_followup_question for 'Which?'", f"<answer>{GUIDANCE}</answer>")
    _, sent = plan(service, "anthropic", messages + 30 * result("execute_command for 'make'", words(100)))
    assert sent.count(GUIDANCE) == 3


@pytest.mark.parametrize("format", FORMATS)
def test_when_nothing_else_is_left_a_skill_goes_before_an_answer(service, format):
    messages = guided(format) + use_tools(format, 1, [("skill", {}, words(3000, "rule"))]) + loop(format, 4, start=2)
    _, sent = plan(service, format, messages)
    assert GUIDANCE in sent
    assert "rule rule" not in sent


def test_an_answer_goes_when_it_alone_is_too_long(service):
    messages = guided("anthropic", output=words(3000, "rule")) + loop("anthropic", 2, words(100))
    planned, _ = plan(service, "anthropic", messages)
    assert (planned.cleared, planned.request["messages"][-1]) == ([2], messages[-1])


def test_a_huge_newest_result_is_shortened_before_guidance_goes(service):
    _, sent = plan(service, "anthropic", guided("anthropic") + loop("anthropic", 2, words(9000)))
    assert GUIDANCE in sent


@pytest.mark.parametrize("format", FORMATS)
def test_a_newest_call_that_writes_a_whole_file_is_cut_to_valid_arguments(service, format):
    file = f'first "line"\n{words(4000)}\nlast line'
    messages = guided(format) + use_tools(format, 1, [("write", {"path": "a.py", "files": [{"text": file}]}, "ok")])
    planned, sent = plan(service, format, messages)
    assert all(text in sent for text in (GUIDANCE, "a.py", "first", "last line", "left out here"))
    result = planned.request[LIST_KEYS[format]]
    if format == "anthropic":
        assert result[-2]["content"][0] == messages[-2]["content"][0]
    elif format == "openai-responses":
        assert json.loads(result[-2]["arguments"])["files"][0]["text"].startswith('first "line"\n')

    again = service.plan_context("c", model="gpt-4o", request=request_of(format, messages), context_window=2000)
    assert (again.action, again.request) == ("none", planned.request)


def test_a_patch_in_plain_text_is_cut_too(service):
    call = {"type": "custom_tool_call", "call_id": "p", "name": "patch", "input": f"Begin\n{words(4000)}\nEnd"}
    items = [
        *say("openai-responses", "user", TASK),
        call,
        {"type": "custom_tool_call_output", "call_id": "p", "output": ""},
    ]
    patch = plan(service, "openai-responses", items)[0].request["input"][1]["input"]
    assert (patch[:6], patch[-4:]) == ("Begin\n", "\nEnd")


@pytest.mark.parametrize("format", FORMATS)
def test_an_agents_long_last_reply_is_cut_and_the_users_words_are_not(service, format):
    question = words(900, "why")
    messages = guided(format) + say(format, "assistant", words(3000)) + say(format, "user", question)
    planned, sent = plan(service, format, messages)
    assert planned.cleared == [len(messages) - 2]
    assert question in sent


def test_long_reasoning_is_cut_only_where_no_signature_covers_it(service):
    unsigned, signed = guided("openai-chat", "run"), guided("anthropic", "run")
    unsigned[1]["reasoning_content"] = signed[1]["content"][0]["thinking"] = words(4000)
    assert "left out here" in plan(service, "openai-chat", unsigned)[0].request["messages"][2]["reasoning_content"]
    planned = service.plan_context("signed", model="claude-opus-4-5", messages=signed, context_window=2000)
    assert (planned.reason, planned.messages) == ("cannot_help", signed)


def test_the_only_signed_reasoning_of_a_tool_loop_stays(service):
    messages = say("anthropic", "user", TASK) + loop("anthropic", 30, arguments=words(100))
    for reply in messages[3::2]:
        del reply["content"][0]
    assert plan(service, "anthropic", messages)[0].request["messages"][:3] == messages[:3]


@pytest.mark.parametrize("format", FORMATS)
def test_a_request_for_a_summary_keeps_the_first_request_and_the_current_task(service, format):
    setting = say(format, "user", "This is the Qwen Code. We are setting up the context for our chat.")
    messages = setting + say(format, "assistant", "Got it.") + say(format, "user", TASK) + loop(format, 9, words(99))
    messages += say(format, "assistant", "Done.") + say(format, "user", "Now the logs.")
    messages += loop(format, 12, arguments=words(900), start=10) + say(format, "assistant", words(300))
    planned, sent = plan(service, format, messages + say(format, "user", "Write a summary of our work."), 1500)
    assert planned.action == "truncate"
    assert all(text in sent for text in (TASK, "Now the logs.", "Write a summary"))
