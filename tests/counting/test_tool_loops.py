"""The expected counts are the makers' renderers' and chat templates', from `python -m benchmarks.tool_loops`."""

import pytest

from benchmarks.tool_loops.chat_templates import TEMPLATES
from benchmarks.tool_loops.loops import LOOPS

RENDERED = {
    "open-mistral-nemo": [4239, 5120, 6706, 9052],
    "mistral-small-2503": [3610, 4321, 5657, 7693, 3682],
    "mistral-small-2506": [2791, 3461, 5007, 7173, 2992],
    "mistral-large-2512": [1799, 2159, 4231, 6529, 1994],
    "deepseek-v4-pro": [5349, 5573, 6651, 8797, 4888],
    "deepseek-v4.1-flash": [4908, 5270, 6288, 8494, 4585],
    "gpt-oss-120b": [2741, 3672, 4700, 7104, 3334],
}

BY_TEMPLATE = {
    "qwen3-32b": [3081, 3346, 5079, 7308, 3084],
    "qwen3-coder-30b": [3650, 3957, 5580, 7739, 3613],
    "qwen3.5-27b": [3798, 3976, 5689, 7778, 3546],
    "qwen3.6-27b": [3798, 3976, 5689, 7778, 3546],
    "qwen3.8-27b": [3835, 4013, 5726, 7815, 3723],
    "glm-4.5": [2600, 2909, 4515, 6925, 2697],
    "glm-4.7": [1902, 2144, 4010, 6520, 2038],
    "glm-5.1": [1935, 2134, 4030, 6530, 2009],
    "glm-5.2": [1942, 2141, 4037, 6537, 2051],
    "glm-5.3": [1942, 2141, 4037, 6537, 2051],
    "kimi-k2": [3039, 3451, 4726, 7219, 3079],
    "kimi-k3": [6501, 6438, 7456, 9410, 5804],
    "minimax-m2": [3659, 3777, 5236, 7633, 3483],
    "minimax-m3": [4081, 4070, 5619, 7986, 3782],
    "deepseek-v3.1": [1713, 1987, 3715, 6311, 1852],
    "deepseek-v3.2": [5548, 5480, 6798, 8904, 4889],
    "gemma-4-31b-it": [2546, 3197, 4537, 7387, 2783],
}
# Of "Code results", by chat templates that recorded calls disagree with.
BY_DISPUTED_TEMPLATE = {
    "gpt-oss-120b": 7584,
    "llama-3.1-8b": 7639,
}


@pytest.mark.parametrize("model", RENDERED)
def test_long_tool_loops_count_as_their_maker_renders_them(service, model):
    """Only gpt-oss has its own vocabulary here. A stand-in adds its error to the others'."""
    counts = [service.count(model=model, request=loop).raw for loop in LOOPS.values()][: len(RENDERED[model])]
    assert counts == pytest.approx(RENDERED[model], rel=0.03 if "gpt-oss" in model else 0.08)


@pytest.mark.parametrize("model", BY_TEMPLATE)
def test_long_tool_loops_count_as_their_chat_template_does(service, model):
    """Most have a stand-in here, which accounts for the tolerance."""
    loops = [loop if TEMPLATES[model].shows_tools else loop["messages"] for loop in LOOPS.values()]
    counts = [service.count(model=model, request=loop).raw for loop in loops]
    assert counts == pytest.approx(BY_TEMPLATE[model], rel=0.035)


@pytest.mark.parametrize("model", BY_DISPUTED_TEMPLATE)
def test_the_bound_covers_a_template_that_recordings_disagree_with(service, model):
    count = service.count(model=model, request=LOOPS["Code results"])
    assert count.estimate < BY_DISPUTED_TEMPLATE[model] <= count.tokens


@pytest.mark.parametrize(
    ("model", "is_kept"),
    [("qwen3.6-27b", False), ("qwen3.8-27b", True), ("glm-5.2", False), ("glm-5.3", True), ("kimi-k3", True)],
)
def test_newer_models_keep_the_reasoning_of_earlier_turns(service, model, is_kept):
    reply = {"role": "assistant", "content": "Yes.", "reasoning_content": "word " * 1000}
    messages = [{"role": "user", "content": "Is it?"}, reply, {"role": "user", "content": "Why?"}]
    assert (service.count(model=model, request=messages).raw > 900) is is_kept
