import pytest

from tests.checks.histories import chat

START, END = {"type": "assistant.turn_start", "data": {}}, {"type": "assistant.turn_end", "data": {}}


@pytest.mark.parametrize(("current", "fall", "drop"), [(5905, 4095, False), (5904, 4096, True), (90_000, 0, False)])
def test_a_drop_is_a_fall_of_the_threshold_or_more(service, current, fall, drop):
    check = service.check_cache_drop(previous=10_000, current=current)
    assert (check.fall, check.drop, check.change) == (fall, drop, None)
    assert service.check_cache_drop(previous=10_000, current=current, threshold=10).drop == (fall > 0)


@pytest.mark.parametrize("count", [None, -1, float("nan"), float("inf"), "0", True, {}])
def test_an_unusable_count_is_not_zero(service, count):
    for current in (count, {"inputTokens": 50_000, "cacheReadTokens": count}):
        check = service.check_cache_drop(previous=40_000, current=current)
        assert (check.drop, check.previous, check.current, check.fall) == (False, 40_000, None, None)


def test_the_input_size_plays_no_part(service):
    previous = {"usage": {"prompt_tokens_details": {"cached_tokens": 9000}}}
    assert service.check_cache_drop(previous=previous, current={"inputTokens": -1, "cacheReadTokens": 0}).fall == 9000


def tools(*names):
    return [{"name": name, "input_schema": {"type": "object"}} for name in names]


BEFORE = {"model": "claude-haiku-4-5", "system": "Be brief.", "tools": tools("a", "b"), "messages": chat(3)}
MARKED = [{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}]


@pytest.mark.parametrize(
    ("changes", "place"),
    [
        ({"messages": chat(5), "system": MARKED, "temperature": 1}, None),
        ({"model": "claude-opus-4-5", "tools": []}, ("model", None, "claude-opus-4-5")),
        ({"tools": tools("a", "b", "c"), "system": "Other."}, ("tool", 2, "c")),
        ({"tools": tools("b")}, ("tool", 0, "a")),
        ({"system": "Other.", "messages": chat(3, 9)}, ("system", None, None)),
        ({"messages": chat(1) + chat(5, 9)[1:]}, ("message", 1, None)),
        ({"messages": chat(2)}, ("message", 2, None)),
    ],
)
def test_the_first_changed_place(service, changes, place):
    change = service.check_cache_drop(
        previous=9000, current=0, previous_request=BEFORE, request=BEFORE | changes
    ).change
    assert (change and (change.kind, change.index, change.name)) == place


ITEMS = {"model": "gpt-5", "input": chat(3)}
CONTENTS = {"contents": "Hi"}
SCHEMA = {"type": "json_schema", "name": "answer", "schema": {"type": "object"}}


@pytest.mark.parametrize(
    ("request_", "before", "after", "name"),
    [
        (ITEMS, {"reasoning": {"effort": "low"}}, {"reasoning": {"effort": "high"}}, "reasoning.effort"),
        (ITEMS, {"prompt_cache_key": "a"}, {"prompt_cache_key": "b"}, "prompt_cache_key"),
        (ITEMS, {}, {"text": {"format": SCHEMA}}, "response schema"),
        ({"messages": chat(3)}, {}, {"reasoning_effort": "low"}, "reasoning_effort"),
        (BEFORE, {"thinking": {"budget_tokens": 1024}}, {"thinking": {"budget_tokens": 2048}}, "thinking"),
        (BEFORE, {}, {"tool_choice": {"type": "any"}}, "tool_choice"),
        (BEFORE, {"system": MARKED}, {}, "cache marks"),
        (CONTENTS, {}, {"generation_config": {"thinking_config": {"thinking_budget": 0}}}, "thinkingConfig"),
        (BEFORE, {}, {"tool_choice": {"type": "auto"}, "max_tokens": 9}, None),
        (BEFORE, {"system": MARKED}, {"cache_control": {"type": "ephemeral"}}, None),
    ],
)
def test_a_changed_setting_is_named(service, request_, before, after, name):
    check = service.check_cache_drop(
        previous=9000, current=0, previous_request=request_ | before, request=request_ | after
    )
    assert (check.change and (check.change.kind, check.change.name)) == (name and ("model", name))


@pytest.mark.parametrize("kind", ["background", "compaction", "sampling", "subagent"])
def test_a_background_call_is_no_reading(observe, kind):
    aside, own = usage(0, interactionType=f"conversation-{kind}"), usage(9500, interactionType="conversation-agent")
    assert observe(START, usage(9000), END, START, aside, own, END)[-1] == (9000, 9500, "info")


def usage(reads, **data):
    return {"type": "assistant.usage", "data": {"model": "m", "cacheReadTokens": reads, **data}}


@pytest.fixture
def observe(service):
    def observe(*events):
        notices = service.observe_events("c", events=list(events)).notices
        return [(notice.previous, notice.current, notice.level) for notice in notices]

    return observe


def test_a_drop_is_reported_once(service):
    events = [event for reads in (9000, 100, 100) for event in (START, usage(reads), END)]
    notices = service.observe_events("c", events=events).notices
    assert [(n.previous, n.fall, n.level, n.ephemeral) for n in notices] == [
        (None, None, "info", True),
        (9000, 8900, "warning", False),
        (100, 0, "info", True),
    ]


def test_a_turn_has_one_reading_and_may_span_calls(observe):
    assert observe(usage(1), START) == []
    assert observe(usage(9000), usage(2)) == [(None, 9000, "info")]
    assert observe(usage(3), END, START, END, usage(4)) == []


def test_side_calls_do_not_use_the_reading_up(observe):
    side_calls = [usage(1, initiator="sub-agent"), usage(2, initiator="mcp-sampling"), usage(3, parentToolCallId="t")]
    sub_agent = [event | {"agentId": "a"} for event in (usage(4), END)]
    assert observe(START, *side_calls, *sub_agent, usage(9000, parentToolCallId=None)) == [(None, 9000, "info")]


def test_an_unusable_reading_uses_the_turn_up_and_leaves_the_baseline(observe):
    observe(START, usage(9000))
    assert observe(START, usage(None), usage(0)) == []
    assert observe(START, usage(0)) == [(9000, 0, "warning")]


def test_baselines_are_per_model(service, observe):
    observe(START, usage(9000))
    [notice] = service.observe_events("c", events=[START, usage(0, model=None)]).notices
    assert (notice.model, notice.previous) == ("unknown", None)
    assert observe(START, usage(9500)) == [(9000, 9500, "info")]


def test_a_repeated_id_is_ignored_until_the_conversation_is_deleted(service, observe):
    turn = [START | {"id": "1"}, usage(9000) | {"id": "2"}]
    assert len(observe(*turn, *turn)) == 1
    assert observe(*turn, usage(0)) == []
    service.delete_conversation("c")
    assert observe(*turn) == [(None, 9000, "info")]
