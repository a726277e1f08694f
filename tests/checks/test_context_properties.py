from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.checks.histories import FORMATS, LIST_KEYS, assert_valid, chat, request_of, say, use_tools, words
from tokensvc import TokenService

POLICIES = ("auto", "copilot", "cline")
WINDOW = 1500
CONVERSATION_IDS = map(str, count())

CALLS = st.tuples(
    st.sampled_from(["read_file", "run"]),
    st.fixed_dictionaries({"path": st.sampled_from(["a.py", "b.py", "c.py"])}),
    st.sampled_from([3, 80, 250]).map(words),
)
TURNS = st.lists(st.lists(CALLS, max_size=3), min_size=6, max_size=14)


@pytest.fixture(scope="module")
def service():
    with TokenService(":memory:") as service:
        yield service


def growing(format, turns):
    """The history after each turn. A turn without calls is a plain reply and the user's answer."""
    messages = say(format, "user", "Fix the bug.")
    for number, calls in enumerate(turns):
        plain = say(format, "assistant", words(60)) + say(format, "user", f"Go on {number}.")
        messages = messages + (use_tools(format, number, calls) if calls else plain)
        yield messages


def converse(service, conversation, format, policy, turns):
    """Yields what was sent each turn, and the plan that came back."""
    usage = None
    for timestamp, messages in enumerate(growing(format, turns)):
        fields = {"model": "gpt-4o", "policy": policy, "context_window": WINDOW, "timestamp": timestamp}
        fields |= {"request": request_of(format, messages), "usage": usage}
        plan = service.plan_context(conversation, **fields)
        yield fields, plan
        usage = {"prompt_tokens": plan.tokens, "completion_tokens": 20}


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("format", FORMATS)
@settings(max_examples=8)
@given(turns=TURNS)
def test_results_are_valid_and_grow_only_at_the_end_between_triggers(service, format, policy, turns):
    key, conversation, before = LIST_KEYS[format], next(CONVERSATION_IDS), []
    for fields, plan in converse(service, conversation, format, policy, turns):
        sent, messages = fields["request"], plan.request[key]
        assert_valid(format, messages)
        assert plan.request | {key: None} == sent | {key: None}
        assert (messages[0], messages[-1]) == (sent[key][0], sent[key][-1])
        if plan.action == "none":
            assert messages[: len(before)] == before
        else:
            assert plan.reason == "over"
            assert plan.fits or policy == "cline"
        again = service.plan_context(conversation, **fields)
        assert (again.action, again.request) == ("none", plan.request)
        before = messages


@pytest.mark.parametrize("policy", POLICIES)
@settings(max_examples=10)
@given(format=st.sampled_from(FORMATS), turns=TURNS)
def test_a_rollback_gives_what_was_returned_at_that_time(service, policy, format, turns):
    conversation = next(CONVERSATION_IDS)
    for fields, plan in reversed(list(converse(service, conversation, format, policy, turns))):
        service.rollback_context(conversation, timestamp=fields["timestamp"])
        assert service.plan_context(conversation, **fields).request == plan.request


@pytest.mark.parametrize("policy", POLICIES)
@given(
    messages=st.lists(
        st.fixed_dictionaries(
            {
                "role": st.sampled_from(["system", "user", "assistant", "tool"]),
                "content": st.none() | st.text() | st.just([]),
            }
        ),
        max_size=3,
    )
)
@settings(max_examples=40)
def test_histories_of_up_to_three_messages_come_back_whole(service, policy, messages):
    usage = {"prompt_tokens": 500_000, "completion_tokens": 1}
    plan = service.plan_context("short", model="gpt-4o", policy=policy, messages=messages, usage=usage)
    assert (plan.action, plan.messages) == ("none", messages)


@pytest.mark.parametrize("policy", POLICIES)
@settings(max_examples=10)
@given(length=st.integers(20, 60), size=st.integers(80, 200))
def test_plain_chats_still_take_turns(service, policy, length, size):
    fields = {"policy": policy, "context_window": WINDOW, "usage": {"prompt_tokens": WINDOW}}
    plan = service.plan_context(next(CONVERSATION_IDS), model="gpt-4o", messages=chat(length | 1, size), **fields)
    assert plan.action == "truncate"
    assert [message["role"] for message in plan.messages] == [message["role"] for message in chat(len(plan.messages))]
