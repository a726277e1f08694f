"""A request can ask the provider to clear its old tool results, which then never reach the model."""

from collections.abc import Callable

from msgspec.structs import replace

from tokensvc.catalog import Profile
from tokensvc.counting.measure import Measure, sum_counts
from tokensvc.formats import Part, Prompt, Result
from tokensvc.formats.prompt import Clearing

_PLACEHOLDER = "[Tool result was cleared to manage context length]"
_WARNING = "The request has the provider clear old tool results, so those are not counted."
_STDDEV_SHARE = 0.03


def after_clearing(
    prompt: Prompt, clearing: Clearing, as_sent: Measure, measure: Callable[[Prompt], Measure], profile: Profile
) -> Measure:
    weights = profile.prior(prompt.format).weights

    def size(measured: Measure) -> float:
        return sum(weights.get(name, 0) * count for block in measured.blocks for name, count in block.counts.items())

    results = [part for message in prompt.messages for part in message.parts if isinstance(part, Result)]
    clearable = [result for result in results if result.name not in clearing.spared_tools]
    old = {result.call_id for result in clearable[: max(0, len(clearable) - clearing.kept_results)]}
    if not old or len(results) <= clearing.trigger_calls or size(as_sent) <= clearing.trigger_tokens:
        return as_sent

    def cleared(part: Part) -> Part:
        return replace(part, parts=(_PLACEHOLDER,)) if isinstance(part, Result) and part.call_id in old else part

    messages = tuple(replace(message, parts=tuple(map(cleared, message.parts))) for message in prompt.messages)
    after = measure(replace(prompt, messages=messages))
    if size(as_sent) - size(after) < clearing.min_tokens:
        return as_sent
    overhead, *rest = after.blocks
    overhead = replace(overhead, counts=sum_counts([overhead.counts, {"doubt": _STDDEV_SHARE * size(after)}]))
    return replace(after, blocks=(overhead, *rest), warnings=(*after.warnings, _WARNING))
