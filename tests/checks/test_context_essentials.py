"""What always stays under `auto` and `copilot`, and the order in which the rest goes."""

import json
import re
from itertools import chain, count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.checks.histories import FORMATS, LIST_KEYS, assert_valid, chat, request_of, say, use_tools, words
from tests.formats.bodies import SHAPES, TASK, body_of
from tokensvc import InvalidInputError, TokenService
from tokensvc.checks.editor import CUT_NOTICE
from tokensvc.checks.reads import READ_NOTICE
from tokensvc.checks.results import CLEARED_NOTICE
from tokensvc.formats import Call, Result, parse_request

CONVERSATION_IDS = map(str, count())
REMINDER = "<system-reminder>Keep the list of tasks current.</system-reminder>"
SUMMARIES = {
    "anthropic": lambda text: {"role": "assistant", "content": [{"type": "compaction", "content": text}]},
    "openai-responses": lambda text: {"type": "compaction", "encrypted_content": text},
}
STEPS = st.lists(
    st.sampled_from(["request", "reminder", "instruction", "summary", "pin", "talk"])
    | st.lists(
        st.tuples(st.sampled_from(["a.py", "b.py", None]), st.sampled_from([5, 200, 700])), min_size=1, max_size=2
    ),
    min_size=12,
    max_size=30,
)


@pytest.fixture(scope="module")
def service():
    with TokenService(":memory:") as service:
        yield service


def plan(service, messages, window=4000, conversation=None, **fields):
    conversation = conversation or next(CONVERSATION_IDS)
    return service.plan_context(conversation, model="gpt-4o", messages=messages, context_window=window, **fields)


def shell_loop(format, outputs, first_turn=0):
    calls = (
        use_tools(format, turn, [("shell", {"cmd": "cat a"}, text)]) for turn, text in enumerate(outputs, first_turn)
    )
    return [message for exchange in calls for message in exchange]


def growing(format, steps):
    """After each step: the history, the messages that must stay word for word, and the pins."""
    messages = say(format, "user", "<environment_context>Linux</environment_context>") + say(format, "user", "Start.")
    lasting, newest, pins = list(messages), {}, []
    for turn, step in enumerate(steps):
        added = say(format, "assistant", f"{turn} {words(300)}")
        if isinstance(step, list):
            calls = [("read_file" if path else "run", {"path": path}, f"{turn} {words(size)}") for path, size in step]
            added = use_tools(format, turn, calls)
        elif step == "summary" and format in SUMMARIES:
            newest["summary"] = SUMMARIES[format](f"Summary {turn}")
            added = [newest["summary"], *say(format, "user", REMINDER)]
        elif step == "instruction" and format.startswith("openai"):
            added += [{"role": "developer", "content": f"Rule {turn}."}, *say(format, "user", REMINDER)]
            lasting.append(added[1])
        elif step == "reminder":
            added += say(format, "user", REMINDER)
        else:
            added += say(format, "user", f"Request {turn}. {words(20)}")
            newest["request"] = added[1]
            if step == "pin":
                pins.append(len(messages) + 1)
                lasting.append(added[1])
        messages = messages + added
        yield messages, [*lasting, *newest.values(), *added], list(pins)


@pytest.mark.parametrize("policy", ["auto", "copilot"])
@pytest.mark.parametrize("format", FORMATS)
@settings(max_examples=10)
@given(steps=STEPS)
def test_essentials_stay_and_no_notice_points_at_something_gone(service, format, policy, steps):
    conversation, before = next(CONVERSATION_IDS), []
    for messages, essentials, pins in growing(format, steps):
        fields = {"model": "gpt-4o", "policy": policy, "context_window": 3000, "pin": pins, "format": format}
        planned = service.plan_context(conversation, request=request_of(format, messages), **fields)

        sent = planned.request[LIST_KEYS[format]]
        assert planned.fits
        assert_valid(format, sent)
        assert [message for message in essentials if message not in sent] == []
        assert planned.action != "none" or sent[: len(before)] == before
        deleted = {index for start, end in planned.deleted for index in range(start, end + 1)}
        assert planned.deleted_range == ((min(deleted), max(deleted)) if deleted else None)
        assert deleted.isdisjoint(planned.cleared)

        parts = [part for message in parse_request(planned.request, format).messages for part in message.parts]
        calls, results = ([part for part in parts if isinstance(part, kind)] for kind in (Call, Result))
        outputs = [(call.arguments, str(result.parts)) for call, result in zip(calls, results, strict=True)]
        for position, (arguments, output) in enumerate(outputs):
            later = [text for other, text in outputs[position + 1 :] if other == arguments]
            assert READ_NOTICE not in output or any("word word" in text for text in later)
        before = sent


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    ("task", "later"),
    [
        ("<instructions>Port the parser.</instructions>", REMINDER),
        ("<context>The parser fails on dates.</context>", REMINDER),
        ("Port the parser.", "Attached image(s) from tool result:"),
        ("Port the parser.", "Also keep the old name."),
    ],
)
def test_what_opened_the_turn_stays_whatever_its_tags_and_whatever_comes_among_the_results(
    service, format, task, later
):
    calls = [use_tools(format, turn, [("write", {"text": words(1200)}, "Done.")]) for turn in range(6)]
    greeting = say(format, "user", "hello") + say(format, "assistant", "Hi!")
    messages = [*greeting, *say(format, "user", task), *calls[0], *say(format, "user", later), *chain(*calls[1:])]

    planned = plan(service, messages, format=format)

    assert (planned.action, planned.fits) == ("truncate", True)
    assert say(format, "user", task)[0] in planned.messages
    assert (say(format, "user", later)[0] in planned.messages) == (later != REMINDER)
    assert_valid(format, planned.messages)


@pytest.mark.parametrize("format", FORMATS)
def test_old_results_are_cleared_oldest_first_and_every_call_and_word_stays(service, format):
    opening = say(format, "user", "hello") + say(format, "assistant", "Hi!") + say(format, "user", "Port the parser.")

    planned = plan(service, opening + shell_loop(format, [words(600)] * 6))

    assert planned.messages == opening + shell_loop(format, [CLEARED_NOTICE] * 4 + [words(600)] * 2)
    assert (planned.action, planned.deleted, planned.deleted_range, len(planned.cleared)) == ("dedupe", [], None, 4)


def test_results_that_are_written_as_text_are_cleared_but_not_the_users_feedback(service):
    def result(text):
        blocks = ["[execute_command for 'make'] Result:", text]
        return {"role": "user", "content": [{"type": "text", "text": block} for block in blocks]}

    feedback = result(f"<feedback>Use tabs. {words(600)}</feedback>")
    results = [feedback, result(words(1500)), *say("anthropic", "user", f"<returncode>0</returncode>{words(1500)}")]
    messages = [*chat(1), *(each for result in results for each in (chat(2)[1], result)), *chat(3)[1:]]

    planned = plan(service, messages)

    assert (planned.cleared, planned.messages[2]) == ([4, 6], feedback)


def test_whole_old_turns_go_around_a_pin_and_the_sides_still_take_turns(service):
    messages = chat(41, 150)

    planned = plan(service, messages, pin=[10])

    assert (planned.action, planned.deleted[0], planned.deleted[1][0]) == ("truncate", (2, 9), 12)
    assert planned.deleted_range == (2, planned.deleted[1][1])
    notice = {"role": "assistant", "content": CUT_NOTICE}
    assert planned.messages == [messages[0], notice, messages[10], notice, *messages[planned.deleted[1][1] + 1 :]]


def test_a_later_pin_brings_a_message_back(service):
    assert chat(41, 150)[6] not in plan(service, chat(41, 150), conversation="pinned later").messages
    assert chat(41, 150)[6] in plan(service, chat(41, 150), conversation="pinned later", pin=[6]).messages


@pytest.mark.parametrize("pin", [[3], [-1], ["first"]])
def test_a_pin_that_names_no_message_is_an_error(service, pin):
    with pytest.raises(InvalidInputError, match="pin"):
        plan(service, chat(3), pin=pin)


@pytest.mark.parametrize("shape", SHAPES)
def test_a_newest_result_that_is_too_large_keeps_its_head_and_tail(service, shape):
    fields = {"model": "gpt-4o", "max_prompt_tokens": 3000, "request": body_of(shape, [f"Head {words(9000)} tail"])}

    planned, again = (service.plan_context(f"large {shape}", **fields) for _ in range(2))

    assert re.search(r"Head word.*characters left out.*word tail", json.dumps(planned.request))
    assert TASK in json.dumps(planned.request)
    assert 0.95 * planned.budget < planned.tokens <= planned.budget
    assert (planned.reason, again.action, again.request) == ("over", "none", planned.request)


@pytest.mark.parametrize("shape", SHAPES)
def test_turns_are_dropped_in_every_format(service, shape):
    planned = service.plan_context(
        f"long {shape}", model="gpt-4o", max_prompt_tokens=2000, request=body_of(shape, ["ok"] * 200)
    )

    after = parse_request(planned.request)
    calls, results = ([p for m in after.messages for p in m.parts if isinstance(p, kind)] for kind in (Call, Result))
    assert (planned.action, planned.fits, after.messages[0].parts) == ("truncate", True, (TASK,))
    assert [call.id for call in calls] == [result.call_id for result in results] != []


LARGE = words(5000)


@pytest.mark.parametrize(
    ("part", "position", "message", "fields"),
    [
        ("the first request", 0, {"role": "user", "content": LARGE}, {}),
        ("the current request", 8, {"role": "user", "content": LARGE}, {}),
        ("the newest exchange", 7, {"role": "assistant", "content": LARGE}, {}),
        ("the instructions", 3, {"role": "developer", "content": LARGE}, {}),
        ("the pinned messages", 4, {"role": "user", "content": LARGE}, {"pin": [4]}),
        ("the provider's summary", 3, SUMMARIES["anthropic"](LARGE), {}),
    ],
)
def test_cannot_help_names_the_part_that_is_too_large(service, part, position, message, fields):
    messages = chat(9)
    messages[position] = message

    planned = plan(service, messages, **fields)

    assert (planned.reason, planned.action, planned.messages) == ("cannot_help", "none", messages)
    assert f"largest part is {part}" in planned.advice


def test_a_notice_stops_pointing_at_a_read_that_was_cut(service):
    read = [("read_file", {"path": "a.py"}, words(1500))]
    messages = say("anthropic", "user", "Fix it.") + use_tools("anthropic", 0, read) + use_tools("anthropic", 1, read)
    assert READ_NOTICE in json.dumps(plan(service, messages, conversation="gone").messages)

    messages += shell_loop("anthropic", [words(1000)] * 3, first_turn=2)
    assert READ_NOTICE not in json.dumps(plan(service, messages, conversation="gone").messages)


def test_cline_cuts_around_instructions_and_tools(service):
    items = chat(21)
    items[4:4] = [
        {"role": "developer", "content": "Never touch b.py."},
        {"type": "additional_tools", "role": "developer", "tools": [{"type": "function", "name": "run"}]},
    ]

    planned = service.plan_context("cline", policy="cline", usage={"tokensIn": 100_000}, request={"input": items})

    assert (planned.deleted, planned.request["input"][2:4]) == ([(2, 3), (6, 11)], items[4:6])
