"""Claude Sonnet 4.5 lists $3 for a million tokens, $3.75 to cache them, $6 for an hour, and $0.30 to read them."""

import pytest

from tests.prompts import cached_usage, chat, words
from tokensvc import TokenService

MODEL = "claude-sonnet-4-5"
MARK = {"type": "ephemeral"}


def request(length, system="Be brief.", mark=MARK, **fields):
    messages = chat(10_000, *[10] * (length - 1))["messages"]
    messages[-1]["content"] = [{"type": "text", "text": messages[-1]["content"], "cache_control": mark}]
    return {"system": system, "messages": messages, **fields}


def send(service, body, reads, writes, hour_writes=0, conversation="task", **reply):
    usage = {"input_tokens": 0, "cache_read_input_tokens": reads, "cache_creation_input_tokens": writes}
    usage |= {"output_tokens": 100, "cache_creation": {"ephemeral_1h_input_tokens": hour_writes}}
    service.report_usage(model=MODEL, request=body, usage={"usage": usage, **reply}, conversation=conversation)


def causes(service):
    return [turn.miss and turn.miss.cause for turn in service.get_conversation("task").turns]


def test_a_cache_that_is_written_and_never_read_misses_on_every_turn(service):
    for length in (1, 3, 5):
        send(service, request(length, f"It is {length} o'clock."), 0, 100_000)

    found = service.get_conversation("task")
    assert (causes(service), found.cache_misses, found.cache_drops) == ([None, "system", "system"], 2, 0)
    assert found.cost_usd == pytest.approx(3 * (0.375 + 0.0015))
    assert found.wasted_usd == pytest.approx(2 * (0.375 - 0.03), rel=0.01)


@pytest.mark.parametrize(
    ("mark", "hour_writes", "minutes", "cause"),
    [
        (MARK, 0, 4, "unknown"),
        (MARK, 0, 6, "expired"),
        ({**MARK, "ttl": "1h"}, 0, 50, "unknown"),
        (MARK, 10_000, 50, "unknown"),
        (MARK, 10_000, 70, "expired"),
    ],
)
def test_a_pause_is_blamed_only_beyond_the_stated_lifetime(service, clock, mark, hour_writes, minutes, cause):
    send(service, request(1, mark=mark), 0, 10_000, hour_writes)
    send(service, request(3, mark=mark), 10_000, 0)
    clock.advance(minutes=minutes)
    send(service, request(5, mark=mark), 0, 10_050)

    assert causes(service) == [None, None, cause]


@pytest.mark.parametrize(
    ("later", "reply", "cause"),
    [
        (request(19), {}, "unknown"),
        (request(21), {}, "lookback"),
        (request(3, tool_choice={"type": "any"}), {}, "settings"),
        (request(3, tools=[{"name": "f", "input_schema": {}}]), {}, "tools"),
        (request(3), {"diagnostics": {"cache_miss_reason": {"type": "tools_changed"}}}, "tools"),
        (request(3), {"diagnostics": {"cache_miss_reason": {"type": "unavailable"}}}, "unknown"),
        (request(3), {"prompt_cache_diagnostics": {"reason": "context_compacted"}}, None),
        ({"system": "Be brief.", **chat(3000, seed="summary")}, {}, None),
    ],
    ids=range(8),
)
def test_the_cause_is_named_and_a_summary_is_no_miss(service, later, reply, cause):
    send(service, request(1), 0, 10_000)
    send(service, later, 0, 10_300, **reply)

    assert causes(service) == [None, cause]


def test_claude_codes_billing_block_is_neither_counted_nor_blamed(service):
    def system(*texts):
        return [{"type": "text", "text": text} for text in (*texts, "Be brief.")]

    bodies = [request(1, system(f"x-anthropic-billing-header: cch={number};")) for number in (1, 2)]

    assert service.check_cache_drop(previous=0, current=0, previous_request=bodies[0], request=bodies[1]).change is None
    assert len({service.count(model=MODEL, request=body).raw for body in (*bodies, request(1, system()))}) == 1


def test_only_the_writes_for_an_hour_cost_more(service):
    send(service, request(1), 0, 100_000)
    send(service, request(1), 0, 100_000, hour_writes=1000)

    assert service.get_conversation("task").turns[1].miss.wasted_usd == pytest.approx(0.099 * 3.75 + 0.006 - 0.03)


@pytest.mark.parametrize(
    ("reads", "has_a_clock", "expected"),
    [
        ((0, 9000, 0, 0), False, [None, None, "unknown", "unknown"]),
        ((0, 0, 0), False, [None] * 3),
        ((0, 0, 0), True, [None, "system", "system"]),
    ],
    ids=["a miss after a miss", "a gateway with no cache", "a clock"],
)
def test_a_cache_that_needs_no_marks(service, reads, has_a_clock, expected):
    for turn, read in enumerate(reads):
        body = chat(9000, *[10] * 2 * turn)
        body["messages"].insert(0, {"role": "system", "content": words(20, turn * has_a_clock)})
        service.report_usage(
            model="gpt-4o", request=body, usage=cached_usage(9050 + 30 * turn, read), conversation="task"
        )

    assert causes(service) == expected


def test_costs_are_added_up_by_cause_and_day(any_database, clock):
    with TokenService(any_database, clock=clock) as service:
        send(service, request(1), 0, 100_000)
        send(service, request(3, "Be kind."), 0, 100_000)
        clock.advance(days=1)
        send(service, request(5, "Be kind."), 0, 100_000)
        service.report_usage(model="house-model", request=chat(50), prompt_tokens=60)
        costs, today = service.get_costs(utc_offset=60), service.get_costs(since=clock.milliseconds, search="task")
        listed = service.list_conversations(nested=True, until=clock.milliseconds)

    assert (costs.total.turns, costs.total.unpriced_turns, costs.total.cache_misses) == (4, 1, 2)
    assert (costs.total.cost_usd, costs.total.wasted_usd) == pytest.approx((1.1295, 0.69), rel=0.01)
    assert {each.name: each.cache_misses for each in costs.by_cause} == {"system": 1, "expired": 1}
    assert [(each.turns, each.cache_misses) for each in costs.by_day] == [(2, 1), (2, 1)]
    assert ([each.name for each in today.by_cause], [each.id for each in listed.conversations]) == (
        ["expired"],
        ["task"],
    )
