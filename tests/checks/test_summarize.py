import pytest

from tests.checks.histories import chat, words
from tokensvc import InvalidInputError


def tokens_of(service, request):
    return service.count(request=request).tokens


def request(messages, **settings):
    return {"model": "gpt-4o", "messages": messages, **settings}


@pytest.mark.parametrize("policy", ["auto", "copilot", "cline"])
def test_nothing_triggers_without_a_request_or_usage(service, policy):
    check = service.check_summarize(model="gpt-4o", policy=policy, max_prompt_tokens=1, context_window=1)
    assert (check.summarize, check.reason, check.tokens, check.keep) == (False, "unknown", None, None)


@pytest.mark.parametrize("error", ["prompt is too long: 9000 tokens > 8192 maximum", "Input is too long."])
@pytest.mark.parametrize("policy", ["auto", "copilot", "cline"])
def test_a_refused_request_triggers_every_policy(service, policy, error):
    refused = request(chat(41, 150))
    assert not service.check_summarize(policy=policy, request=refused).summarize
    service.report_error(request=refused, error=error)
    check = service.check_summarize(policy=policy, request=refused)
    assert (check.summarize, check.reason) == (True, "refused")
    assert not service.check_summarize(policy=policy, request=request(chat(3))).summarize


@pytest.mark.parametrize("error", ["prompt is too long: 2500 tokens > 1500 maximum", "Input is too long."])
@pytest.mark.parametrize("length", [1, 9])
def test_what_a_refusal_taught_does_not_keep_it_from_triggering(service, error, length):
    refused = request(chat(length, 100))
    service.report_error(request=refused, error=error)
    check = service.check_summarize(request=refused)
    assert (check.summarize, check.reason) == (True, "refused")
    if length == 1:
        assert "smaller last message" in check.advice
    else:
        assert service.plan_context("c", request=refused).action == "truncate"


def test_auto_blames_output_that_leaves_no_room_even_for_a_summary(service):
    check = service.check_summarize(request=request(chat(99, 100), max_tokens=9990), context_window=10_000)
    assert (check.summarize, check.reason) == (False, "output_reserved")


def test_auto_boundary_on_a_request(service):
    body = request(chat(21, 50))
    tokens = tokens_of(service, body)
    at = service.check_summarize(request=body, max_prompt_tokens=2 * tokens, threshold=0.5)
    past = service.check_summarize(request=body, max_prompt_tokens=2 * tokens - 1, threshold=0.5)
    assert (at.reason, at.tokens, at.budget, at.keep) == ("under", tokens, tokens, None)
    assert (past.summarize, past.reason, past.keep) == (True, "over", "half")


@pytest.mark.parametrize(("output", "reason"), [(800, "under"), (801, "over")])
def test_auto_boundary_on_usage(service, output, reason):
    usage = {"input_tokens": 8_000, "cache_read_input_tokens": 100_000, "output_tokens": output}
    check = service.check_summarize(model="gpt-4o", usage=usage)
    assert (check.reason, check.budget) == (reason, 108_800)


def test_auto_does_not_take_a_sum_for_a_size(service):
    usage = {"input_tokens": 500_000, "server_tool_use": {"web_search_requests": 9}}
    assert service.check_summarize(model="gpt-4o", usage=usage).reason == "unknown"


def test_auto_needs_a_limit(service):
    assert service.check_summarize(model="nobody-knows", usage={"prompt_tokens": 10**6}).reason == "unknown"


def test_auto_uses_what_the_route_has_learned(service):
    body = request(chat(21, 50))
    assert service.check_summarize(request=body, context_window=20_000).reason == "under"
    service.report_usage(request=body, prompt_tokens=17_500)
    assert service.check_summarize(request=body, context_window=20_000).reason == "over"


TOOLS = [{"type": "function", "function": {"name": f"t{i}", "description": words(100)}} for i in range(30)]


@pytest.mark.parametrize(
    ("body", "remedy"),
    [
        (request(chat(9), tools=TOOLS), "fewer tools"),
        (request([{"role": "system", "content": words(3000)}, *chat(9)]), "Shorten the system text"),
        (request([*chat(8), {"role": "user", "content": words(3000)}]), "smaller last message"),
    ],
)
def test_auto_says_what_helps_when_a_summary_cannot(service, body, remedy):
    check = service.check_summarize(request=body, context_window=2000)
    assert (check.summarize, check.reason) == (False, "cannot_help")
    assert remedy in check.advice
    service.report_error(request=body, error="prompt is too long: 3200 tokens > 2000 maximum")
    assert service.check_summarize(request=body).reason == "cannot_help"


def test_auto_asks_for_a_summary_that_averts_a_refusal_and_then_stops(service):
    system = {"role": "system", "content": words(1400)}
    assert service.check_summarize(request=request([system, *chat(99)]), context_window=2000).reason == "over"
    assert service.check_summarize(request=request([system, *chat(3)]), context_window=2000).reason == "cannot_help"


@pytest.mark.parametrize(("reserved", "reason"), [(1000, "under"), (5000, "over"), (5001, "output_reserved")])
def test_auto_blames_output_that_takes_over_half_the_window(service, reserved, reason):
    check = service.check_summarize(request=request(chat(45, 100), max_tokens=reserved), context_window=10_000)
    assert check.reason == reason
    assert ("max_tokens" in check.advice) == (reason == "output_reserved")


@pytest.mark.parametrize(
    ("usage", "previous", "reason"),
    [
        ({"promptTokens": 99_000, "outputTokens": 1000}, None, "under"),
        ({"promptTokens": 99_000, "outputTokens": 1001}, None, "over"),
        ({"promptTokens": 99_000}, {"promptTokens": 5, "outputTokens": 1001}, "over"),
        ({"outputTokens": 1001}, {"promptTokens": 99_000, "outputTokens": 5}, "over"),
        ({"promptTokens": 99_000, "outputTokens": 0}, {"outputTokens": 1001}, "under"),
        ({}, {"promptTokens": 99_000, "outputTokens": 1001}, "over"),
        ({"promptTokens": 200_000}, None, "unknown"),
    ],
)
def test_copilot_on_usage(service, usage, previous, reason):
    check = service.check_summarize(policy="copilot", usage=usage, previous_usage=previous, max_prompt_tokens=115_000)
    assert (check.reason, check.budget) == (reason, 97_750)


def test_copilot_on_a_request(service):
    body = request(chat(21, 50))
    min_limit = -(-tokens_of(service, body) * 100 // 85)
    assert not service.check_summarize(policy="copilot", request=body, max_prompt_tokens=min_limit).summarize
    assert service.check_summarize(policy="copilot", request=body, max_prompt_tokens=min_limit - 1).summarize


@pytest.mark.parametrize(
    ("fields", "budget", "first_over"),
    [
        ({"context_window": 64_000}, 37_000, 37_000),
        ({"context_window": 128_000}, 98_000, 98_000),
        ({"context_window": 200_000}, 160_000, 160_000),
        ({"context_window": 1_000_000}, 960_000, 960_000),
        ({"context_window": 32_768}, 26_214, 26_215),
        ({"model": "gpt-4o"}, 98_000, 98_000),
        ({"model": "claude-3-5-haiku"}, 160_000, 160_000),
        ({"model": "house-DeepSeek-tune"}, 37_000, 37_000),
        ({"model": "nobody-knows"}, 98_000, 98_000),
    ],
)
def test_cline_budgets(service, fields, budget, first_over):
    def check(total):
        usage = {"tokensIn": total - 600, "tokensOut": 100, "cacheWrites": 200, "cacheReads": 300}
        return service.check_summarize(policy="cline", usage=usage, **fields)

    assert (check(first_over - 1).summarize, check(first_over).summarize) == (False, True)
    assert check(first_over).budget == budget


@pytest.mark.parametrize(("reads", "keep"), [(196_000, "half"), (196_001, "quarter")])
def test_cline_keeps_a_quarter_past_twice_the_budget(service, reads, keep):
    assert service.check_summarize(policy="cline", usage={"cacheReads": reads}).keep == keep


def test_cline_counts_cached_tokens_once(service):
    usage = {"prompt_tokens": 90_000, "completion_tokens": 10, "prompt_tokens_details": {"cached_tokens": 80_000}}
    assert service.check_summarize(policy="cline", usage=usage).tokens == 90_010


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"policy": "roo"}, "policy"),
        ({"threshold": 85}, "threshold"),
        ({"context_window": 0}, "context_window"),
        ({"previous_usage": {"promptTokens": -1}}, "previous_usage.promptTokens"),
        ({"request": {"messages": [7]}}, "request.messages[0]"),
    ],
)
def test_bad_input_names_its_field(service, fields, field):
    with pytest.raises(InvalidInputError) as raised:
        service.check_summarize(**fields)
    assert raised.value.field == field


@pytest.mark.parametrize("error", ["prompt token count of 9000 exceeds the limit of 5000", "Input is too long."])
def test_a_refusal_that_binds_only_its_client_triggers_for_that_client(service, error):
    larger, refused = request(chat(1, 20_000)), request(chat(41, 200))
    service.report_usage(request=larger, client="roomy", prompt_tokens=tokens_of(service, larger))
    service.report_error(request=refused, client="cramped", error=error)

    assert service.check_summarize(request=refused, client="cramped").reason == "refused"
    assert service.check_summarize(request=refused, client="roomy").reason == "under"
    plan = service.plan_context("cramped", request=refused, client="cramped")
    assert (plan.action, plan.fits) == ("truncate", True)
    assert service.count(request=plan.request, client="cramped").tokens == plan.tokens
    assert service.plan_context("roomy", request=refused, client="roomy").action == "none"
