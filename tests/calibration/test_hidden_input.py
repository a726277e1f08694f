"""What an agent's next turn holds and its body does not show."""

import pytest

from tests.prompts import words

ROUTE = {"model": "gpt-5.4", "format": "openai-responses"}
QUESTION = {"role": "user", "content": words(20_000)}


def step(number):
    return [
        {"type": "reasoning", "summary": []},
        {"type": "function_call", "call_id": f"call_{number}", "name": "read", "arguments": "{}"},
        {"type": "function_call_output", "call_id": f"call_{number}", "output": words(300, number)},
    ]


def hidden(service, items):
    count = service.count(**ROUTE, request={"input": items})
    return count.estimate - count.raw


def report(service, items, hidden_tokens, output_tokens):
    size = service.count(**ROUTE, request={"input": items}).raw + hidden_tokens
    usage = {"input_tokens": size, "output_tokens": output_tokens}
    return service.report_usage(**ROUTE, request={"input": items}, usage=usage)


def test_hidden_reasoning_is_as_large_as_its_reply_was_until_the_model_drops_it(service):
    report(service, [QUESTION], 0, output_tokens=3000)
    first = hidden(service, [QUESTION, *step(1)])
    assert first == pytest.approx(3000, abs=30)

    assert report(service, [QUESTION, *step(1)], first, output_tokens=1000).accepted
    assert hidden(service, [QUESTION, *step(1), *step(2)]) == pytest.approx(4000, abs=60)
    assert hidden(service, [QUESTION, *step(1), {"role": "user", "content": "Thanks."}]) == 0


def test_a_reply_whose_reasoning_is_not_sent_back_adds_nothing(service):
    report(service, [QUESTION], 0, output_tokens=3000)

    assert hidden(service, [QUESTION, *step(1)[1:]]) == 0


def test_loaded_tools_that_a_log_does_not_define_get_a_usual_size_and_a_warning(service):
    def loading(names, **fields):
        references = [{"type": "tool_reference", "tool_name": name} for name in names]
        result = {"type": "tool_result", "tool_use_id": "a", "content": references}
        return service.count(
            model="claude-opus-4-6", max_tokens=9, messages=[{"role": "user", "content": [result]}], **fields
        )

    one, three = loading("a"), loading("abc")
    assert three.estimate - one.estimate == pytest.approx(1800, abs=30)
    assert three.tokens > three.estimate + 3000
    assert "does not define" in three.warnings[-1]
    defined = loading("a", tools=[{"name": "a", "input_schema": {}, "defer_loading": True}])
    assert not any("does not define" in warning for warning in defined.warnings)


def test_the_bound_holds_when_a_summary_drops_a_server_tool_that_the_gateway_ignored(service):
    size = service.count(**ROUTE, request={"input": [QUESTION]}).raw
    service.report_usage(**ROUTE, request={"input": [QUESTION], "tools": [{"type": "web_search"}]}, prompt_tokens=size)

    summary = {"input": [QUESTION, {"role": "user", "content": "Summarize."}]}
    count = service.count(**ROUTE, request=summary)

    assert count.tokens >= count.raw > size
