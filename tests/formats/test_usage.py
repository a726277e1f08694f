import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.prompts import chat
from tokensvc.errors import InvalidInputError
from tokensvc.feedback import read_error
from tokensvc.formats.usage import read_cache_reads, read_usage

CHAT = {"prompt_tokens": 1000, "completion_tokens": 50, "prompt_tokens_details": {"cached_tokens": 300}}
ANTHROPIC = {
    "input_tokens": 600,
    "cache_read_input_tokens": 300,
    "cache_creation_input_tokens": 100,
    "output_tokens": 50,
}
GEMINI = {
    "promptTokenCount": 1000,
    "cachedContentTokenCount": 300,
    "candidatesTokenCount": 20,
    "thoughtsTokenCount": 30,
}
RESPONSES = {"input_tokens": 1000, "input_tokens_details": {"cached_tokens": 300}, "output_tokens": 50}
START = {"type": "message_start", "message": {"usage": ANTHROPIC | {"output_tokens": 1}}}
DELTA = {"type": "message_delta", "usage": {"input_tokens": None, "output_tokens": 50}}

# Every one of these is a prompt of 1,000 tokens, 300 of them read from the cache, and 50 tokens of output.
SHAPES = {
    "openai chat": CHAT,
    "openai responses": RESPONSES,
    "anthropic": ANTHROPIC,
    "bedrock": {"inputTokens": 600, "cacheReadInputTokens": 300, "cacheWriteInputTokens": 100, "outputTokens": 50},
    "gemini": GEMINI | {"toolUsePromptTokenCount": 70, "totalTokenCount": 1120},
    "gemini python": {"prompt_token_count": 1000, "cached_content_token_count": 300, "candidates_token_count": 50},
    "deepseek": {
        "prompt_tokens": 1000,
        "prompt_cache_hit_tokens": 300,
        "prompt_cache_miss_tokens": 700,
        "completion_tokens": 50,
    },
    "openrouter": CHAT | {"prompt_tokens_details": {"cached_tokens": 300, "cache_write_tokens": 990}},
    "litellm": CHAT | {"cache_creation_input_tokens": 100, "cache_read_input_tokens": 300},
    "ai sdk 4": {
        "usage": {"promptTokens": 600, "completionTokens": 50},
        "providerMetadata": {"anthropic": {"cacheReadInputTokens": 300, "cacheCreationInputTokens": 100}},
    },
    "ai sdk 5": {"inputTokens": 1000, "cachedInputTokens": 300, "outputTokens": 50},
    "ai sdk 6": {"inputTokens": 1000, "inputTokenDetails": {"cacheReadTokens": 300}, "outputTokens": 50},
    "ai sdk 6 provider": {"inputTokens": {"total": 1000, "cacheRead": 300}, "outputTokens": {"total": 50}},
    "copilot sdk": {
        "type": "assistant.usage",
        "data": {"inputTokens": 1000.0, "cacheReadTokens": 300.0, "outputTokens": 50},
    },
    "cline": {"tokensIn": 600, "cacheReads": 300, "cacheWrites": 100, "tokensOut": 50},
    "opentelemetry": {
        "gen_ai.usage.input_tokens": 1000,
        "gen_ai.usage.cache_read.input_tokens": 300,
        "gen_ai.usage.output_tokens": 50,
    },
    "langchain": {"input_tokens": 1000, "input_token_details": {"cache_read": 300}, "output_tokens": 50},
    "codex": {
        "info": {
            "total_token_usage": {"input_tokens": 90_000},
            "last_token_usage": {"input_tokens": 1000, "cached_input_tokens": 300, "output_tokens": 50},
        }
    },
    "codex exec": {
        "input_tokens": 1000,
        "cached_input_tokens": 300,
        "cache_write_input_tokens": 0,
        "output_tokens": 50,
    },
    "gemini cli": {
        "type": "gemini",
        "tokens": {"input": 1000, "cached": 300, "output": 20, "thoughts": 30, "total": 1050},
    },
    "opencode": {
        "part": {"tokens": {"input": 600, "output": 20, "reasoning": 30, "cache": {"read": 300, "write": 100}}}
    },
    "pi": {"usage": {"input": 600, "output": 50, "cacheRead": 300, "cacheWrite": 100, "totalTokens": 1050}},
    "a total that includes the cache": CHAT | {"prompt_tokens": 700, "total_tokens": 1050},
    "a total that does not": ANTHROPIC | {"input_tokens": 1000, "total_tokens": 1050},
    "agent sdk, one turn": {"type": "result", "num_turns": 1, "usage": ANTHROPIC},
    "whole response": {"choices": [{"message": {"content": "Hi"}}], "usage": CHAT},
    "gemini response": {"candidates": [], "usageMetadata": GEMINI},
    "responses event": {"type": "response.completed", "response": {"usage": RESPONSES}},
    "moonshot chunk": {"choices": [{"usage": CHAT}], "usage": None},
    "chat stream": [{"choices": [], "usage": None}, {"choices": [], "usage": CHAT}],
    "anthropic stream": [START, {"type": "ping"}, DELTA],
    "repeated in the delta": [START, {"usage": ANTHROPIC}],
    "zeros in the delta": [START, {"usage": {"input_tokens": 0, "output_tokens": 50}}],
    "split in the delta": [{"message": {"usage": {"input_tokens": 1000}}}, {"usage": ANTHROPIC}],
    "json text": json.dumps({"usage": CHAT}),
    "sse text": f"event: message_start\r\ndata: {json.dumps(START)}\r\n\r\ndata: {json.dumps(DELTA)}\n\ndata: [DONE]\n",
}


@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_counts_each_token_once(shape):
    usage = read_usage(SHAPES[shape])
    assert (usage.prompt_tokens, usage.cache_read_tokens, usage.output_tokens) == (1000, 300, 50)
    assert read_cache_reads(SHAPES[shape]) == 300


def test_an_ambiguous_shape_gives_both_readings():
    usage = read_usage(SHAPES["ai sdk 5"], model="anthropic/Claude-Sonnet-4.5")
    assert (usage.prompt_tokens, usage.alternative) == (1300, 1000)
    assert read_usage(SHAPES["ai sdk 5"]).alternative == 1300
    assert read_usage(SHAPES["cline"]).alternative == 600


def test_a_cache_figure_above_the_input_proves_it_is_left_out():
    usage = read_usage({"inputTokens": 4, "cachedInputTokens": 9000})
    assert (usage.prompt_tokens, usage.alternative) == (9004, None)


def test_the_first_pass_is_the_request_and_the_last_is_the_context():
    passes = [("message", 1000), ("advisor_message", 5000), ("message", 1200)]
    usage = read_usage({"input_tokens": 2200, "iterations": [{"type": t, "input_tokens": n} for t, n in passes]})
    assert (usage.prompt_tokens, usage.context_tokens) == (1000, 1200)


def test_the_first_step_is_the_request():
    steps = [{"usage": {"inputTokens": 1000}}, {"usage": {"inputTokens": 1200}}]
    assert read_usage({"usage": {"inputTokens": 2200}, "steps": steps}).prompt_tokens == 1000


@pytest.mark.parametrize(
    "report",
    [
        {"prompt_tokens": 0, "completion_tokens": 0},
        {"promptTokens": None, "completionTokens": None},
        {"promptTokens": float("nan")},
        {"choices": [], "usage": None},
        {"total_tokens": 80},
        DELTA,
        {"eval_count": 12, "done": True},
        ANTHROPIC | {"server_tool_use": {"web_search_requests": 2}},
        {"input_tokens": 9, "iterations": [{"type": "compaction", "input_tokens": 900}]},
        {"total_token_usage": {"input_tokens": 90_000}},
        {"totalUsage": {"inputTokens": 90_000}},
        {"totalTokensIn": 90_000},
        {"requests": 3, "input_tokens": 90_000},
        {"type": "result", "num_turns": 12, "usage": ANTHROPIC},
        {"type": "turn.completed", "usage": RESPONSES},
        {"response": "Done.", "stats": {"models": {}}},
    ],
)
def test_zeros_nulls_and_sums_give_a_reason(report):
    usage = read_usage(report)
    assert usage.prompt_tokens is None
    assert usage.reason


def test_ollama_may_have_cut_the_prompt():
    usage = read_usage({"message": {"content": "Hi"}, "prompt_eval_count": 2048, "eval_count": 5})
    assert (usage.prompt_tokens, usage.may_be_truncated) == (2048, True)


@pytest.mark.parametrize("count", [-1, "12", True, 1.5, float("inf"), 10**30, [], {}])
def test_a_bad_count_names_its_field(count):
    with pytest.raises(InvalidInputError) as raised:
        read_usage({"usage": {"prompt_tokens": count}}, field="previous")
    assert raised.value.field == "previous.usage.prompt_tokens"


@pytest.mark.parametrize("report", [[], "hello", 12, None, {"colour": "red"}])
def test_no_usage_at_all_is_refused(report):
    with pytest.raises(InvalidInputError, match="holds no token usage"):
        read_usage(report)


KEYS = st.sampled_from(["usage", "iterations", "steps", "type", "message", "inputTokens", "total", *ANTHROPIC, *CHAT])
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=12,
)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(JSON)
def test_any_json_is_read_or_refused(value):
    assert read_error(value).limit is None
    assert (read_cache_reads(value) or 0) >= 0
    try:
        usage = read_usage(value)
    except InvalidInputError:
        return
    assert (usage.prompt_tokens is None) == (usage.reason is not None)


@pytest.mark.parametrize("usage", [{}, {"sent": 10, "output": 2, "totalTokens": 112}])
def test_a_report_with_no_known_input_figure_is_not_accepted(service, usage):
    receipt = service.report_usage(model="gpt-4o", text="Hello", usage=usage)
    assert (receipt.accepted, receipt.reason) == (False, "the report has no input count")


REQUEST = {"model": "gpt-4o", "messages": [{"role": "user", "content": " ".join(["word"] * 20_000)}]}


@pytest.mark.parametrize(
    ("usage", "size"),
    [
        ({"input_tokens": 20_010, "cache_read_input_tokens": 19_000}, 20_010),
        ({"inputTokens": 20_010, "cacheReadInputTokens": 9000}, 20_010),
        ({"prompt_tokens": 12_010, "prompt_tokens_details": {"cached_tokens": 8000}}, 20_010),
        ({"input_tokens": 12_010, "cache_read_input_tokens": 8000}, 20_010),
        # Neither reading is the request's size, so the shape decides.
        ({"input_tokens": 26_000, "cache_read_input_tokens": 8000}, 34_000),
        # Both are, so it decides too.
        ({"input_tokens": 20_000, "cache_read_input_tokens": 500}, 20_500),
    ],
)
def test_the_request_settles_whether_the_cache_is_included(service, usage, size):
    assert service.report_usage(request=REQUEST, usage=usage).prompt_tokens == size


def test_what_other_conversations_hide_does_not_add_the_cache_twice(service):
    def report(request, size, cached):
        usage = {"prompt_tokens": size, "prompt_tokens_details": {"cached_tokens": cached}}
        return service.report_usage(model="gpt-4o", request=request, usage=usage).prompt_tokens

    report(chat(5000, seed="other"), 28_000, 0)
    assert report(chat(5000), 22_000, 6000) == 22_000
    # Its own conversation can still show that this gateway leaves the cache out.
    assert report(chat(5000, 10, 10), 16_030, 6000) == 22_030


@pytest.mark.parametrize("policy", ["auto", "copilot", "cline"])
def test_a_sum_asks_for_no_summary(service, policy):
    usage = {"num_turns": 12, "usage": {"input_tokens": 300_000, "output_tokens": 9}}
    assert service.check_summarize(model="gpt-4o", policy=policy, usage=usage).reason == "unknown"


FULL = "model_context_window_exceeded"


@pytest.mark.parametrize(
    "reply",
    [
        {"choices": [{"finish_reason": FULL}], "usage": {"prompt_tokens": 0, "completion_tokens": 0}},
        {"stopReason": FULL, "usage": {"inputTokens": 0}},
        [{"type": "message_delta", "delta": {"stop_reason": FULL}}],
        f'data: {{"choices": [{{"finish_reason": "{FULL}"}}]}}\n\n',
    ],
)
def test_a_reply_that_stopped_for_lack_of_context_is_a_refusal(service, reply):
    assert service.check_summarize(model="gpt-4o", usage=reply).reason == "refused"
    assert not service.report_usage(request=REQUEST, usage=reply).accepted
    assert service.count(request=REQUEST).fits is False


def test_a_reply_that_filled_the_window_is_still_a_size(service):
    reply = {"stop_reason": FULL, "usage": {"input_tokens": 20_010, "output_tokens": 900}}
    assert service.report_usage(request=REQUEST, usage=reply).accepted
    assert service.check_summarize(request=REQUEST, usage=reply).summarize


def test_a_reply_that_only_speaks_of_the_stop_reason_is_no_refusal():
    assert not read_usage({"choices": [{"message": {"content": FULL}}], "usage": CHAT}).ran_out_of_context
