import json

import pytest

from benchmarks.context.simulated import SCENES, run
from tests.checks.histories import FORMATS, chat, say, use_tools, words
from tokensvc.checks.reads import READ_NOTICE

FILE = words(1000)


def reading(format, *calls):
    messages = say(format, "user", "Fix it.") + say(format, "assistant", "Where?") + say(format, "user", "There.")
    for turn, call in enumerate(calls):
        messages += use_tools(format, turn, [call])
    return messages


def plan(service, messages, window=2000, **fields):
    return service.plan_context("c", model="gpt-4o", messages=messages, context_window=window, **fields)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("read_file", {"path": "a.py"}),
        ("Read", {"file_path": "a.py", "offset": 10}),
        ("mcp__files__read_text_file", {"path": "a.py"}),
        ("str_replace_based_edit_tool", {"command": "view", "path": "a.py"}),
    ],
)
def test_native_reads_are_replaced_and_nothing_else(service, format, tool, arguments):
    planned = plan(service, reading(format, (tool, arguments, FILE), (tool, arguments, FILE)))
    assert planned.action == "dedupe"
    assert planned.messages == reading(format, (tool, arguments, READ_NOTICE), (tool, arguments, FILE))
    assert planned.tokens <= planned.budget < planned.tokens_before


@pytest.mark.parametrize("format", FORMATS)
def test_a_read_made_by_message_1_is_replaced_too(service, format):
    def history(first):
        reads = (
            use_tools(format, turn, [("read_file", {"path": "a"}, text)]) for turn, text in enumerate([first, FILE])
        )
        return sum(reads, say(format, "user", "Fix it."))

    planned = plan(service, history(FILE))
    assert (planned.action, planned.messages) == ("dedupe", history(READ_NOTICE))


@pytest.mark.parametrize(
    "later",
    [
        ("read_file", {"path": "a.py", "start_line": 200}, FILE),
        ("read_file", {"path": "b.py"}, FILE),
        ("write_file", {"path": "a.py"}, FILE),
        ("str_replace_editor", {"command": "create", "path": "a.py"}, FILE),
        ("read_file", {"path": "a.py"}, "Error: the file is locked"),
        ("read_file", {"path": "a.py"}, "File unchanged since last read."),
    ],
)
def test_what_is_no_repeat(service, later):
    filler = ("run", {}, words(3000))
    messages = reading("anthropic", filler, ("read_file", {"path": "a.py"}, FILE), later)
    planned = plan(service, messages, 5000)
    assert (planned.action, planned.saved_fraction, planned.messages[-4:]) == ("dedupe", 0, messages[-4:])


def test_a_result_flagged_as_an_error_is_no_read(service):
    messages = reading("anthropic", *[("read_file", {"path": "a.py"}, FILE)] * 2)
    messages[-1]["content"][0]["is_error"] = True
    assert plan(service, messages).cleared == [4]


def test_it_cuts_until_the_result_fits_with_room_to_grow(service):
    planned = plan(service, chat(201, 100))
    assert planned.fits
    assert 0.55 * planned.budget < planned.tokens < 0.75 * planned.budget
    assert planned.tokens == service.count(model="gpt-4o", request={"messages": planned.messages}).tokens


def test_it_says_when_nothing_will_fit_and_leaves_the_history_whole(service):
    messages = [{"role": "user", "content": words(3000)}, *chat(21)[1:]]
    planned = plan(service, messages)
    assert (planned.action, planned.reason, planned.fits, planned.messages) == ("none", "cannot_help", False, messages)


def test_usage_stands_in_for_the_tools_that_were_not_sent(service):
    usage = {"prompt_tokens": 120_000, "completion_tokens": 0}
    first = plan(service, chat(41, 100), 128_000, usage=usage)
    assert first.action == "truncate"
    assert plan(service, chat(41, 100), 128_000, usage=usage).messages == first.messages


@pytest.mark.parametrize("policy", ["auto", "copilot", "cline"])
def test_a_result_that_was_refused_is_cut_again(service, policy):
    fields = {"policy": policy, "usage": {"prompt_tokens": 120_000, "completion_tokens": 9}}
    first = plan(service, chat(81, 100), 128_000, **fields)
    service.report_error(model="gpt-4o", request={"messages": first.messages}, error="Input is too long.")
    second = plan(service, chat(81, 100), 128_000, **fields)
    assert (second.action, second.reason, second.fits) == ("truncate", "refused", True)
    assert second.deleted_range[1] > first.deleted_range[1] + 6


def test_a_second_user_message_is_not_overwritten(service):
    messages = [{"role": "user", "content": "The setting."}, *chat(61, 100)]
    assert plan(service, messages).messages[:2] == messages[:2]


def test_built_in_tool_items_stay_with_their_output(service):
    items = chat(3)
    for turn in range(60):
        items += [
            {"type": "local_shell_call", "call_id": f"s{turn}", "action": {"command": ["ls"]}},
            {"type": "local_shell_call_output", "call_id": f"s{turn}", "output": words(20)},
        ]
    planned = plan(service, items)
    assert (planned.action, planned.messages[3]["type"]) == ("truncate", "local_shell_call")


def test_vscode_messages(service):
    def read(turn, text):
        call = {"type": "tool_call", "callId": f"c{turn}", "name": "read_file", "input": {"filePath": "a.py"}}
        result = {"type": "tool_result", "callId": f"c{turn}", "content": [{"type": "text", "value": text}]}
        return [{"role": 2, "content": [call]}, {"role": 1, "content": [result]}]

    head = [{"role": role, "content": [{"type": "text", "value": "Hi"}]} for role in (3, 1, 2, 1)]
    assert plan(service, head + read(0, FILE) + read(1, FILE)).messages == head + read(0, READ_NOTICE) + read(1, FILE)


@pytest.mark.parametrize("body", [{"input": FILE * 3}, {"contents": FILE * 3}, {"messages": []}])
def test_a_request_with_no_list_to_cut_comes_back_as_it_was(service, body):
    planned = service.plan_context("c", model="gpt-4o", request=body, context_window=2000)
    assert json.dumps(planned.request) == json.dumps(body)


def test_against_the_simulated_gateway_auto_is_never_refused_and_keeps_more_than_cline():
    auto, cline = (run(SCENES[-1], policy, turns=70, seed=0) for policy in ("auto", "cline"))
    assert auto.refusals == 0
    assert auto.cache_breaks == auto.cuts + auto.dedupes > 0
    assert sum(auto.messages_kept) > sum(cline.messages_kept)
