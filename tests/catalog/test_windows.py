"""Windows and bounds of ids that hosts spell, cap or map in their own ways."""

import pytest

from benchmarks.tool_loops.loops import LOOPS
from tokensvc.catalog.prices import Billed, call_cost

LONG = {"messages": [{"role": "user", "content": "word " * 20_000}], "options": {"num_ctx": 4096}}


@pytest.mark.parametrize(
    ("model", "listed_as"),
    [
        ("qwen3-coder-480b", "Qwen/Qwen3-Coder-480B-A35B-Instruct"),
        ("qwen/qwen3-coder", "Qwen/Qwen3-Coder-480B-A35B-Instruct"),
        ("qwen3-coder:480b-cloud", "Qwen/Qwen3-Coder-480B-A35B-Instruct"),
        ("qwen3-235b", "Qwen/Qwen3-235B-A22B"),
        ("llama-4-scout-17b", "Llama-4-Scout-17B-16E-Instruct"),
        ("deepseek-v3.1:671b-cloud", "deepseek-v3.1"),
        ("kimi-k2:1t-cloud", "kimi-k2"),
    ],
)
def test_a_short_name_has_its_models_window(catalog, model, listed_as):
    assert catalog.profile(model).context_window == catalog.profile(listed_as).context_window > 30_000


def test_a_size_never_takes_the_window_of_another(catalog):
    assert catalog.profile("qwen3-coder-7b").context_window is None
    assert catalog.profile("deepseek-r1-7b").context_window is None


@pytest.mark.parametrize(
    ("model", "gateway", "cap"),
    [
        ("claude-haiku-4.5", "api.githubcopilot.com", 128_000),
        ("github_copilot/gpt-4o", "litellm", 64_000),
        ("gpt-5.5", "github-copilot", 272_000),
        ("claude-opus-4.6-1m", "copilot", 936_000),
    ],
)
def test_copilot_caps_the_prompt_whatever_is_reserved(service, model, gateway, cap):
    request = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 32_000}
    assert service.count(model=model, gateway=gateway, request=request).max_input_tokens == cap


@pytest.mark.parametrize(
    ("model", "gateway", "fits"),
    [
        ("gpt-oss:120b-cloud", "ollama", True),
        ("gpt-oss:120b", "ollama.com", True),
        ("gpt-oss:120b", "ollama", False),
        ("gpt-oss:120b", "ollama.company.com", False),
        ("gpt-oss:120b", "ollama.eastus.cloudapp.azure.com", False),
    ],
)
def test_only_a_local_ollama_obeys_num_ctx(service, model, gateway, fits):
    assert service.count(model=model, gateway=gateway, request=LONG).fits is fits
    assert (service.check_summarize(model=model, gateway=gateway, request=LONG).budget > 4096) is fits


@pytest.mark.parametrize(
    ("alias", "member"), [("ministral-3b-latest", "ministral-3b-2410"), ("deepseek-chat", "deepseek-v3.2")]
)
def test_an_aliass_bound_covers_its_line_until_a_report(service, alias, member):
    request = LOOPS["63 short calls"]
    before, dearest = (service.count(model=model, request=request) for model in (alias, member))
    assert before.estimate * 1.5 < dearest.estimate <= before.tokens
    service.report_usage(model=alias, request=request, prompt_tokens=before.estimate)
    assert service.count(model=alias, request=LOOPS["4 at a time"]).tokens < dearest.estimate


@pytest.mark.parametrize("gateway", ["default", "aws"])
def test_a_short_name_has_its_models_price(gateway):
    models = ("qwen3-coder-480b", "qwen3-coder:480b-cloud", "qwen3-coder-480b-a35b")
    costs = {call_cost(model, gateway, 1_800_000_000_000, Billed(1_000_000)) for model in models}
    assert len(costs) == 1
    assert 0.1 < costs.pop() < 3
