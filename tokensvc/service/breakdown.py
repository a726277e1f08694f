"""Share an estimate out among the parts of its request."""

from itertools import accumulate, pairwise

from tokensvc.calibration.fragments import content_of, weigh
from tokensvc.calibration.sample import Sample, add_counts
from tokensvc.counting.measure import Counts, Measure
from tokensvc.formats import Prompt
from tokensvc.schemas.replies import Breakdown, Detail, MessageShare, ToolShare
from tokensvc.service.route import Route


def break_down(
    route: Route, prompt: Prompt, measured: Measure, sample: Sample, estimate: int, detail: bool
) -> tuple[Breakdown, Detail | None]:
    """What the parts do not explain is overhead. If they explain too much, all shrink alike."""
    weights = route.state.weights(route.profile.prior(prompt.format))

    def size(counts: Counts) -> float:
        return max(0.0, weigh(counts, weights))

    all_blocks = [*measured.blocks, *(tool for block in measured.blocks for tool in block.tools)]

    def size_without_media(section: str) -> float:
        counts = add_counts({}, (block for block in all_blocks if block.section == section))
        return size(counts) - size(content_of(counts, "media"))

    system, tools, markup = map(size_without_media, ("system", "tools", "overhead"))
    media = size(content_of(sample.counts, "media"))
    messages = size(sample.counts) - system - tools - markup - media if sample.prefixes else 0.0
    parts = [max(0.0, part) for part in (system, tools, messages, media)]
    scale = min(1.0, estimate / (sum(parts) or 1.0))
    parts = [part * scale for part in parts]
    breakdown = Breakdown(*_rounded([*parts, estimate - sum(parts)]))
    if not detail:
        return breakdown, None

    def shares(section: str) -> list[tuple[str, int]]:
        blocks = [block for block in all_blocks if block.section == section]
        sizes = _rounded([(size(block.counts) - size(add_counts({}, block.tools))) * scale for block in blocks])
        # A name may hold a lone surrogate, which JSON in UTF-8 cannot carry back.
        labels = [block.label.encode(errors="backslashreplace").decode() for block in blocks]
        return list(zip(labels, sizes, strict=True))

    return breakdown, Detail(
        tools=[ToolShare(*share) for share in shares("tools")],
        messages=[
            MessageShare(message.index, *share)
            for message, share in zip(prompt.messages, shares("messages"), strict=True)
        ],
    )


def _rounded(sizes: list[float]) -> list[int]:
    """Rounding the running total keeps the sum right."""
    return [later - earlier for earlier, later in pairwise(map(round, accumulate(sizes, initial=0.0)))]
