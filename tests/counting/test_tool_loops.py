"""The expected counts are the makers' renderers', from `python -m benchmarks.tool_loops`."""

import pytest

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


@pytest.mark.parametrize("model", RENDERED)
def test_long_tool_loops_count_as_their_maker_renders_them(service, model):
    """Only gpt-oss has its own vocabulary here. A stand-in adds its error to the others'."""
    counts = [service.count(model=model, request=loop).raw for loop in LOOPS.values()][: len(RENDERED[model])]
    assert counts == pytest.approx(RENDERED[model], rel=0.03 if "gpt-oss" in model else 0.08)
