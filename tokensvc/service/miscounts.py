"""Say in which direction a route is miscounted, and why."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import median

from tokensvc.calibration.scorecard import Score
from tokensvc.schemas.replies import CalibrationSummary

# One odd sample can move a mean a long way, so a claim needs this many that bear it out.
MIN_WITNESSES = 3
NOTABLE_TOKENS = 20
_NOTABLE_SLOPE = 0.03
_EXPLAINED_SHARE = 0.75
_MEDIA = "images or other media"
# The size of these cannot be told from a request, so they account for any gap.
_UNSEEN = {
    "server_tools": "a tool that the provider runs",
    "reasoning_parts": "encrypted reasoning",
    "tool_references": "tools that a search loaded",
    "doubt": "content whose size the request does not show",
}
# These are named only if the requests without them are counted well.
_SETTINGS = {"has_tools": "tools", "thinking": "thinking turned on"}


def cause_of_miscount(route: CalibrationSummary, scores: Sequence[Score], off: Sequence[Score]) -> str:
    """`off` are those of the scores that are far off."""
    plain = [score for score in scores if _unseen_in(score) is None]
    groups: dict[str | None, list[Score]] = defaultdict(list)
    for score in off:
        groups[_unseen_in(score)].append(score)
    clauses = [
        f"the gateway counts {_direction(own)} in {_requests(own)} with {unseen}"
        if unseen
        else _fitted_cause(route, plain, len(scores)) or _gap_of(own, plain)
        for unseen, own in sorted(groups.items(), key=lambda group: -len(group[1]))
    ]
    return "; ".join([clauses[0], *(clause.removeprefix("the gateway counts ") for clause in clauses[1:])])


def _unseen_in(score: Score) -> str | None:
    if score.has_media:
        return _MEDIA
    for feature in score.holds:
        if feature in _UNSEEN:
            return _UNSEEN[feature]
    return None


def _fitted_cause(route: CalibrationSummary, plain: Sequence[Score], scored: int) -> str | None:
    """The route's offset and factor, if they account for the requests that show all their input."""
    explained = _explained(plain, route.factor, route.offset)
    causes = []
    if abs(route.offset) >= NOTABLE_TOKENS:
        where = "every request" if len(explained) == scored else f"{len(explained)} of the requests"
        causes.append(f"counts {abs(route.offset):,} {'more' if route.offset > 0 else 'fewer'} tokens in {where}")
    if abs(route.factor - 1) >= _NOTABLE_SLOPE:
        causes.append(f"finds {abs(route.factor - 1):.0%} {'more' if route.factor > 1 else 'fewer'} tokens in text")
    if not causes or len(explained) < max(MIN_WITNESSES, _EXPLAINED_SHARE * len(plain)):
        return None
    sizes = [score.raw for score in explained]
    if max(sizes) < 2 * min(sizes):
        gap = round(median(_gaps(explained)))
        return f"the gap is about {gap:+,} tokens, in requests too alike in size to tell an offset from a factor"
    return "the gateway " + " and ".join(causes)


def _gap_of(off: Sequence[Score], plain: Sequence[Score]) -> str:
    """Only some requests may have a gap, and then it is not the route's offset."""
    gap = round(median(_gaps(off)))
    sharing = _explained(plain, 1, gap)
    shared = set(sharing)
    if is_one_gap := sum(score in shared for score in off) >= max(2, _EXPLAINED_SHARE * len(off)):
        off, amount = sharing, f"about {abs(gap):,} {'more' if gap > 0 else 'fewer'} tokens"
    else:
        amount = _direction(off)
    for feature, words in _SETTINGS.items():
        having = sum(feature in score.holds for score in plain)
        if all(feature in score.holds for score in off) and having < len(plain) and len(off) >= having / 2:
            return f"the gateway counts {amount} in {_requests(off)} with {words}"
    return f"the gateway counts {amount} in {_requests(off)}{'' if is_one_gap else ' with no visible cause'}"


def _direction(scores: Sequence[Score]) -> str:
    gaps = _gaps(scores)
    if min(gaps) < 0 < max(gaps):
        return f"from {-min(gaps):,} fewer to {max(gaps):,} more tokens"
    least, most = min(map(abs, gaps)), max(map(abs, gaps))
    return f"{least:,}{f' to {most:,}' * (most > least)} {'more' if gaps[0] > 0 else 'fewer'} tokens"


def _requests(scores: Sequence[Score]) -> str:
    return f"{len(scores)} request{'s' * (len(scores) > 1)}"


def _gaps(scores: Sequence[Score]) -> list[int]:
    return [score.reported - score.raw for score in scores]


def _explained(scores: Sequence[Score], factor: float, offset: int) -> list[Score]:
    """Those whose gap this factor and offset mostly account for."""
    return [
        score
        for score, gap in zip(scores, _gaps(scores), strict=True)
        if score.raw > 0 and abs(score.raw * factor + offset - score.reported) <= (1 - _EXPLAINED_SHARE) * abs(gap)
    ]
