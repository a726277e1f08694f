"""What coding agents send beyond plain messages and functions."""

import base64
import io
import wave

import pytest

from tests.formats.bodies import SCHEMA, body_of, words

HI = {"role": "user", "content": "Hi"}
LONG = words(3000)
CLAUDE, GPT = "claude-sonnet-4-5", "gpt-5.5"


def says(role, *blocks):
    return {"role": role, "content": list(blocks)}


def function(name="look", description=LONG, **more):
    return {"type": "function", "name": name, "description": description, "parameters": SCHEMA, **more}


def deferred(name):
    return {"name": name, "description": LONG, "input_schema": SCHEMA, "defer_loading": True}


def test_tools_and_instructions_sent_as_items_have_their_own_shares(service):
    tools = {"type": "additional_tools", "role": "developer", "tools": [function()]}
    count = service.count(model=GPT, input=[tools, {"role": "developer", "content": words(1000)}, HI])

    assert count.warnings == []
    assert 3000 < count.breakdown.tools < 3100
    assert 1000 <= count.breakdown.system < 1020
    assert count.breakdown.messages < 20


GRAMMAR = {"syntax": "lark", "definition": LONG}
FOUND = {"type": "tool_search_output", "call_id": "a", "tools": [function(defer_loading=True)]}
REFERENCE = {"type": "tool_result", "tool_use_id": "a", "content": [{"type": "tool_reference", "tool_name": "one"}]}
SHOWN = {
    "examples": (
        CLAUDE,
        {"messages": [HI], "tools": [{"name": "f", "input_schema": {}, "input_examples": [{"q": LONG}]}]},
    ),
    "grammar": (GPT, {"input": [HI], "tools": [{"type": "custom", "name": "f", "format": GRAMMAR}]}),
    "chat grammar": (
        GPT,
        {"messages": [HI], "tools": [{"type": "custom", "custom": {"format": {"grammar": GRAMMAR}}}]},
    ),
    "namespace": (
        GPT,
        {"input": [HI], "tools": [{"type": "namespace", "description": LONG, "tools": [function("f", "")]}]},
    ),
    "added tool": (GPT, {"input": [HI, {"type": "additional_tools", "role": "developer", "tools": [function()]}]}),
    "found tool": (GPT, {"input": [HI, FOUND]}),
    "referenced tool": (CLAUDE, {"messages": [says("user", REFERENCE)], "tools": [deferred("one"), deferred("two")]}),
    "shell output": (GPT, {"input": [HI, {"type": "shell_call_output", "call_id": "a", "output": [{"stdout": LONG}]}]}),
    "summary": (CLAUDE, {"messages": [says("assistant", {"type": "compaction", "content": LONG}), HI]}),
}


@pytest.mark.parametrize("kind", SHOWN)
def test_what_the_model_sees_is_counted_once(service, kind):
    count = service.count(model=SHOWN[kind][0], request=SHOWN[kind][1])
    assert 3000 < count.estimate < 3700
    assert not any(warning.startswith(("Unread", "A block")) for warning in count.warnings)


@pytest.mark.parametrize("kind", ["added tool", "found tool", "referenced tool"])
def test_a_tool_that_joins_in_mid_history_is_in_the_tools_share(service, kind):
    count = service.count(model=SHOWN[kind][0], request=SHOWN[kind][1], detail=True)
    assert 3000 < count.breakdown.tools == sum(tool.tokens for tool in count.detail.tools) < 3500
    assert count.breakdown.messages == pytest.approx(sum(each.tokens for each in count.detail.messages), abs=1)
    assert count.breakdown.messages < 200


def test_history_before_a_compaction_is_not_counted(service):
    before = [{"role": "user", "content": LONG}, {"role": "assistant", "content": LONG}, HI]
    item = {"type": "compaction", "encrypted_content": "gAAA" * 300}

    def claude(summary):
        return service.count(
            model=CLAUDE, messages=[*before, says("assistant", {"type": "compaction", "content": summary}), HI]
        )

    assert claude("So far, so good.").estimate < 50
    assert claude(None).estimate > 6000
    assert service.count(model=GPT, input=[*before, item, HI]).estimate < 100
    assert service.count(model=GPT, input=[before[0], item, HI]).estimate > 3000


def test_a_report_from_before_a_compaction_anchors_nothing_after_it(service):
    before = [{"role": "user", "content": LONG}]
    service.report_usage(model=CLAUDE, system="Be brief.", messages=before, prompt_tokens=3010)
    after = [*before, says("assistant", {"type": "compaction", "content": "Done."}), HI]
    assert service.count(model=CLAUDE, system="Be brief.", messages=after).estimate < 100


@pytest.mark.parametrize(
    ("edit", "results_left"),
    [
        ({}, 8),
        ({"trigger": {"type": "input_tokens", "value": 5000}}, 3),
        ({"trigger": {"type": "tool_uses", "value": 4}, "keep": {"type": "tool_uses", "value": 1}}, 1),
        ({"trigger": {"type": "tool_uses", "value": 4}, "exclude_tools": ["read_file"]}, 8),
        ({"trigger": {"type": "tool_uses", "value": 4}, "clear_at_least": {"value": 9000}}, 8),
    ],
)
def test_results_that_the_provider_clears_are_not_counted(service, edit, results_left):
    edits = {"edits": [{"type": "clear_tool_uses_20250919", **edit}]}
    count = service.count(model=CLAUDE, request=body_of("anthropic", [words(1000)] * 8) | {"context_management": edits})
    assert count.breakdown.messages // 1000 == results_left


def test_a_continued_thread_teaches_nothing(service):
    thread = {"type": "continue", "previous_message_id": "msg_1"}
    assert not service.report_usage(model=CLAUDE, messages=[HI], thread=thread, prompt_tokens=30_000).accepted
    assert service.report_usage(model=CLAUDE, messages=[HI], thread={"type": "create"}, prompt_tokens=8).accepted


THOUGHT = {"messages": [HI, {"role": "assistant", "content": "Hello", "reasoning_content": LONG}, HI]}
ITEMS = {"input": [HI, {"type": "reasoning", "encrypted_content": "gAAA" * 5000}, HI]}
BLOCKS = {"messages": [HI, says("assistant", {"type": "thinking", "thinking": LONG}), HI]}


def clearing(keep):
    return {"context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": keep}]}}


@pytest.mark.parametrize(
    ("model", "request_", "setting", "is_kept"),
    [
        ("gpt-5.6", ITEMS, {"reasoning": {"context": "current_turn"}}, False),
        ("gpt-5.4", ITEMS, {"reasoning": {"context": "all_turns"}}, True),
        ("glm-4.7", THOUGHT, {"thinking": {"type": "enabled", "clear_thinking": False}}, True),
        ("glm-4.7", THOUGHT, {"chat_template_kwargs": {"clear_thinking": False}}, True),
        ("kimi-k2.5", THOUGHT, {"thinking": {"type": "enabled", "keep": "all"}}, True),
        (CLAUDE, BLOCKS, clearing("all"), True),
        ("claude-opus-4-6", BLOCKS, clearing({"type": "thinking_turns", "value": 1}), False),
    ],
)
def test_a_request_can_keep_or_drop_earlier_reasoning(service, model, request_, setting, is_kept):
    assert (service.count(model=model, request=request_).estimate > 2500) is not is_kept
    assert (service.count(model=model, request=request_ | setting).estimate > 2500) is is_kept


@pytest.mark.parametrize(("model", "added"), [(CLAUDE, 590), ("claude-sonnet-5", 790)])
def test_citations_add_their_prompt(service, model, added):
    def estimate(enabled):
        source = {"type": "text", "media_type": "text/plain", "data": "The sky is blue."}
        document = {"type": "document", "source": source, "citations": {"enabled": enabled}}
        return service.count(model=model, messages=[says("user", document)]).estimate

    assert estimate(True) - estimate(False) == added


@pytest.mark.parametrize(("model", "tokens"), [("gemini-2.5-flash", 320), ("gpt-4o-audio-preview", 100)])
@pytest.mark.parametrize("rate", [8000, 48_000])
def test_audio_is_priced_by_its_duration(service, model, tokens, rate):
    file = io.BytesIO()
    with wave.open(file, "wb") as recording:
        recording.setparams((1, 2, rate, 0, "NONE", ""))
        recording.writeframes(bytes(2 * rate * 10))
    audio = {
        "type": "input_audio",
        "input_audio": {"format": "wav", "data": base64.b64encode(file.getvalue()).decode()},
    }
    assert service.count(model=model, messages=[says("user", audio)]).breakdown.media == tokens


@pytest.mark.parametrize(
    ("model", "tools", "least", "most"),
    [
        (CLAUDE, [{"type": "tool_search_tool_regex_20251119"}, *map(deferred, map(str, range(40)))], 500, 2500),
        (GPT, [{"type": "tool_search", "execution": "client", "description": "Finds tools."}], 20, 1000),
        (GPT, [{"type": "shell"}, {"type": "apply_patch"}, {"type": "computer"}], 300, 5000),
        (GPT, [{"type": "web_search"}], 4000, 8000),
        (CLAUDE, [{"type": "computer_toolset_20260801"}], 4500, 8000),
        (CLAUDE, [{"type": "browser_toolset_20260801"}], 6600, 11_000),
    ],
)
def test_tools_add_only_their_definitions_to_the_bound(service, model, tools, least, most):
    count = service.count(model=model, messages=[HI], tools=tools)
    assert least < count.estimate < count.tokens < most


def test_tools_that_read_later_leave_a_small_window_usable(service):
    tools = [{"type": "web_search_20250305"}, {"type": "web_fetch_20250910"}, {"type": "code_execution_20260120"}]
    check = service.check_summarize(model=CLAUDE, context_window=16_000, request={"messages": [HI], "tools": tools})
    assert check.reason == "under"
