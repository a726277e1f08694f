"""Which routes need someone's attention, why, and in what order."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import median
from typing import get_args

from tokensvc.calibration.scorecard import Score
from tokensvc.schemas.replies import CalibrationSummary, Concern, ConcernKind

_DRIFT_IS_NEWS_FOR = 7 * 24 * 3_600_000
# One odd sample can move a mean a long way, so a claim needs this many that bear it out.
_MIN_WITNESSES = 3
# A route's first reports are predicted before it has learned anything, so they say little about how well it learns.
_SETTLED_SAMPLES = 20
_MIN_BOUND_HELD = 0.9
_MAX_ERROR_AFTER = 0.05
_MAX_ERROR_BEFORE = 0.1
_NOTABLY_WORSE = 0.01
_SET_ASIDE_SHARE = 0.25
_NOTABLE_TOKENS, _NOTABLE_SLOPE = 20, 0.03
_EXPLAINED_SHARE = 0.75
_MAX_CLIENT_GAP = 0.05
_GRAVEST_FIRST = get_args(ConcernKind)


def news_of(route: CalibrationSummary, now: int) -> Iterator[Concern]:
    """The concerns that end by themselves. They are graver than the others."""
    if (drift := route.drift) and now - drift.at < _DRIFT_IS_NEWS_FOR:
        yield Concern("drift", f"The gateway changed, or its requests did: {drift.what}.")
    if (limit := route.learned_limit) and limit.source != "listed":
        how = "guessed at" if limit.source == "guessed" else "stated as"
        yield Concern("refused", f"The gateway refused a request as too long. Its limit was {how} {limit.tokens:,}.")


def concerns_of(route: CalibrationSummary, scores: Sequence[Score]) -> Iterator[Concern]:
    """The gravest comes first. Released clients refuse a new kind, so all that spoils a correction is `noisy`."""
    before, after, held = route.error_before or 0.0, route.error_after or 0.0, route.bound_held
    over = f"over {len(scores)} samples"
    is_settled = len(scores) >= _SETTLED_SAMPLES
    if is_settled and held is not None and held < _MIN_BOUND_HELD:
        yield Concern("undercounted", f"The bound held for only {held:.0%} of the last {len(scores)} samples.")
    # Each mean is checked first, because this runs for every report.
    made_worse = (_matters(score.error_after - score.error_before, _NOTABLY_WORSE, score) for score in scores)
    still_off = (_matters(score.error_after, _MAX_ERROR_AFTER, score) for score in scores)
    if after > before + _NOTABLY_WORSE and sum(made_worse) >= _MIN_WITNESSES:
        yield Concern("noisy", f"Correction makes it worse: {before:.1%} off before and {after:.1%} after, {over}.")
    elif is_settled and after > _MAX_ERROR_AFTER and sum(still_off) >= _MIN_WITNESSES:
        yield Concern("noisy", f"Estimates are still {after:.1%} off after correction, {over}.")
    yield from _disagreements(scores)
    reports = route.samples + route.set_aside
    if route.set_aside >= max(_MIN_WITNESSES, _SET_ASIDE_SHARE * reports):
        yield Concern("set_aside", f"{route.set_aside:,} of {reports:,} reports were set aside.")
    if before <= _MAX_ERROR_BEFORE:
        return
    off = [score for score in scores if _matters(score.error_before, _MAX_ERROR_BEFORE, score)]
    if len(off) >= _MIN_WITNESSES:
        yield Concern("miscounted", f"Uncorrected counts are {before:.1%} off {over}: {_cause(route, scores, off)}.")


def by_attention(route: CalibrationSummary) -> tuple[int, int, str, str]:
    """A sort key: the gravest concern, then the busiest route."""
    rank = _GRAVEST_FIRST.index(route.attention[0].kind) if route.attention else len(_GRAVEST_FIRST)
    return rank, -route.samples, route.model, route.gateway


def _matters(error: float, max_error: float, score: Score) -> bool:
    """A few tokens are a large share of a tiny prompt, and of no window."""
    return error > max_error and error * score.reported >= _NOTABLE_TOKENS


def _disagreements(scores: Sequence[Score]) -> Iterator[Concern]:
    if len({score.client for score in scores}) < 2:
        return
    by_client: dict[str, list[float]] = defaultdict(list)
    for score in scores:
        by_client[score.client].append(score.above_route)
    gaps = {client: median(own) for client, own in by_client.items() if len(own) >= _MIN_WITNESSES}
    apart = {client: gap for client, gap in gaps.items() if abs(gap) > _MAX_CLIENT_GAP}
    rest = (gap for client, own in by_client.items() if client not in apart for gap in own)
    if sum(abs(gap) <= _MAX_CLIENT_GAP for gap in rest) < _MIN_WITNESSES:
        return
    for client, gap in apart.items():
        who = f'The client "{client}" disagrees' if client else "Reports with no client disagree"
        sizes = f"{abs(gap):.0%} {'above' if gap > 0 else 'below'} what the others' reports imply"
        yield Concern("noisy", f"{who} with the rest: sizes are {sizes}, over {len(by_client[client])} samples.")


def _cause(route: CalibrationSummary, scores: Sequence[Score], off: Sequence[Score]) -> str:
    """The fitted offset and factor are named only if they account for the samples."""
    if all(score.has_media for score in off):
        return f"the {len(off)} that are far off all hold images or other media"
    plain = [score for score in scores if not score.has_media]
    explained = [score for score in plain if _is_explained(score, route)]
    causes = []
    if abs(route.offset) >= _NOTABLE_TOKENS:
        where = "every request" if len(explained) == len(scores) else f"{len(explained)} of the requests"
        causes.append(f"counts {abs(route.offset):,} {'more' if route.offset > 0 else 'fewer'} tokens in {where}")
    if abs(route.factor - 1) >= _NOTABLE_SLOPE:
        causes.append(f"finds {abs(route.factor - 1):.0%} {'more' if route.factor > 1 else 'fewer'} tokens in text")
    if not causes or len(explained) < max(_MIN_WITNESSES, _EXPLAINED_SHARE * len(plain)):
        return f"{len(off)} are far off, and no one offset or factor accounts for them"
    if max(score.raw for score in explained) < 2 * min(score.raw for score in explained):
        gap = round(median(score.reported - score.raw for score in explained))
        return f"the gap is about {gap:+,} tokens, in requests too alike in size to tell an offset from a factor"
    return "the gateway " + " and ".join(causes)


def _is_explained(score: Score, route: CalibrationSummary) -> bool:
    left = abs(score.raw * route.factor + route.offset - score.reported)
    return score.raw > 0 and left <= (1 - _EXPLAINED_SHARE) * abs(score.reported - score.raw)
