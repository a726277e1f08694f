import copy

import pytest

from tests.checks.histories import assert_valid, chat, say, use_tools
from tokensvc.checks.editor import CUT_NOTICE
from tokensvc.checks.reads import READ_NOTICE

HALF, QUARTER = {"tokensIn": 100_000}, {"tokensIn": 200_000}


@pytest.fixture
def plan(service):
    return lambda messages, usage=HALF, **fields: service.plan_context(
        "c", policy="cline", messages=messages, usage=usage, **fields
    )


def result(tool, path, text):
    blocks = [{"type": "text", "text": f"[{tool} for '{path}'] Result:"}, {"type": "text", "text": text}]
    return {"role": "user", "content": blocks}


def with_results(*results):
    messages = chat(2, 0)
    for each in results:
        messages += [each, {"role": "assistant", "content": "ok"}]
    return [*messages, {"role": "user", "content": "go"}]


def tagged(text):
    return f'Saved.\n<final_file_content path="a.py">{text}</final_file_content>\nCarry on.'


@pytest.mark.parametrize(
    ("length", "usage", "deleted"),
    [(5, HALF, None), (6, HALF, (2, 3)), (11, HALF, (2, 5)), (21, HALF, (2, 9)), (21, QUARTER, (2, 15))],
)
def test_the_range(plan, length, usage, deleted):
    messages = chat(length)
    planned = plan(messages, usage)
    assert planned.deleted_range == deleted
    if deleted:
        notice = {"role": "assistant", "content": CUT_NOTICE}
        assert (planned.action, planned.messages) == ("truncate", [messages[0], notice, *messages[deleted[1] + 1 :]])
    else:
        assert (planned.action, planned.messages) == ("none", messages)


def test_one_fewer_goes_when_the_last_would_be_a_user_message(plan):
    messages = chat(11)
    messages[5]["role"] = "user"
    assert plan(messages).deleted_range == (2, 4)


def test_a_later_cut_starts_where_the_last_ended(plan):
    assert plan(chat(21)).deleted_range == (2, 9)
    between = plan(chat(23), {"tokensIn": 50_000})
    assert (between.action, between.deleted_range) == ("none", (2, 9))
    assert plan(chat(31)).deleted_range == (2, 19)


def test_one_history_with_one_usage_is_cut_once(plan):
    first, again = plan(chat(21)), plan(chat(21))
    assert (again.action, again.messages) == ("none", first.messages)
    assert plan(chat(21), {"tokensIn": 100_001}).deleted_range == (2, 13)


def test_every_read_but_the_last_is_replaced(plan):
    messages = with_results(
        result("read_file", "a.py", "x" * 2000),
        result("read_file", "b.py", "only copy"),
        result("write_to_file", "a.py", tagged("y" * 2000) + tagged("second tag")),
        result("replace_in_file", "a.py", tagged("last copy")),
        result("replace_in_file", "a.py", "The user rejected this edit."),
    )
    expected, sent = copy.deepcopy(messages), copy.deepcopy(messages)
    expected[2]["content"][1]["text"] = READ_NOTICE
    expected[6]["content"][1]["text"] = tagged(READ_NOTICE) + tagged("second tag")
    planned = plan(messages)
    assert (planned.action, planned.deleted_range, planned.messages) == ("dedupe", None, expected)
    assert messages == sent
    assert plan(messages).messages == expected


@pytest.mark.parametrize(("image", "action"), [(0, "dedupe"), (1, "truncate")])
def test_saving_30_percent_is_enough(plan, image, action):
    messages = with_results(result("read_file", "a", "x" * (300 + len(READ_NOTICE))), result("read_file", "a", "y"))
    taken = 300 + len(READ_NOTICE) + 1 + 2 * len("[read_file for 'a'] Result:") + len("0 1 okok")
    source = {"type": "base64", "media_type": "image/png", "data": "A" * (400 + image)}
    messages[-1]["content"] = [{"type": "text", "text": "z" * (600 - taken)}, {"type": "image", "source": source}]
    planned = plan(messages)
    assert (planned.action, planned.saved_fraction) == (action, 300 / (1000 + image))


def test_an_earlier_saving_does_not_count_again(plan):
    reads = [result("read_file", "a.py", "x" * 2000)] * 2
    assert plan(with_results(*reads)).action == "dedupe"
    later = plan(with_results(*reads, result("read_file", "b.py", "new")))
    assert (later.action, later.saved_fraction) == ("truncate", 0)


def test_leading_system_messages_stay_and_have_no_index(plan):
    system = [{"role": "system", "content": "Be brief."}, {"role": "developer", "content": "Be kind."}]
    planned = plan(system + chat(11))
    assert (planned.deleted_range, planned.messages[:3]) == ((2, 5), system + chat(1))


def test_the_head_keeps_the_results_of_message_1(plan):
    messages = say("anthropic", "user", "Fix it.")
    for turn in range(10):
        messages += use_tools("anthropic", turn, [("run", {}, "done")])
    planned = plan(messages)
    assert planned.messages[:3] == messages[:3]
    assert planned.deleted_range == (3, 8)
    assert_valid("anthropic", planned.messages)


def test_moving_cache_marks_is_no_rewrite(plan):
    messages = chat(11)
    plan(messages)
    messages[2]["content"] = [{"type": "text", "text": messages[2]["content"], "cache_control": {"type": "ephemeral"}}]
    assert plan(messages, None).deleted_range == (2, 5)


def test_a_rewritten_history_loses_its_cut(plan):
    messages = chat(11)
    plan(messages)
    assert plan(messages[:5], None).messages == messages[:5]
    messages[3]["content"] = "Something else."
    assert plan(messages, None).messages == messages


def test_a_read_comes_back_when_the_later_one_is_gone(plan):
    messages = with_results(*[result("read_file", "a.py", "x" * 2000)] * 2)
    assert plan(messages).action == "dedupe"
    messages[4] = {"role": "user", "content": "Never mind."}
    assert plan(messages, None).messages == messages
