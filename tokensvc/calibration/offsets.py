"""What a gateway adds to a request that it has not seen: the offset of the nearest kind of request."""

from collections.abc import Mapping, Sequence
from itertools import islice

from msgspec.structs import replace

from tokensvc.calibration.point import Point, Vector
from tokensvc.calibration.slopes import median_index

_MOST_KINDS = 200
_RECENT_VOTES, _MOST_VOTERS = 9, 5
# A gateway may skip tools, markup and media. It cannot skip more than about this share of the text.
_MOST_MISSING_TEXT = 0.2


RequestKind = tuple[int, ...]
# One client's, newest last. Each report votes with the one that opened its conversation: that is the smallest, so an
# error in the slopes matters least there.
Openings = dict[RequestKind, tuple[Point, ...]]
WHOLE_ROUTE: RequestKind = ()


def kinds_of(request: Point) -> list[RequestKind]:
    """Nearest first. What comes with media or a server tool says nothing about requests without."""
    shape = (int(request.media > 0), int(request.has_tools), int(request.has_schema), request.settings)
    kinds = [(*shape, request.tools[0], request.head), (*shape, request.tools[0])]
    if not request.has_server_tools:
        kinds += [shape, shape[:3], shape[:2]]
    return kinds if request.media or request.has_server_tools else [*kinds, WHOLE_ROUTE]


def with_report(openings: Openings, report: Point, anchor: Point | None) -> Openings:
    """A jump that the next turn bears out replaces what the conversation showed at its start."""
    # A file of unknown size is no offset.
    if (anchor and report.jump) or (report.media and report.doubt):
        return openings
    opening: Point | None = replace(report, prefixes=report.prefixes[-1:])
    is_confirmed = anchor is not None and not anchor.jump
    if is_confirmed:
        alike = (each for kind in kinds_of(report) for each in reversed(openings.get(kind, ())))
        opening = next((each for each in alike if each.conversation == report.conversation), None)
    if opening is None:
        return openings
    openings = dict(openings)
    for kind in kinds_of(opening):
        kept = [each for each in openings.pop(kind, ()) if is_confirmed or each.conversation != report.conversation]
        openings[kind] = (*kept, opening)[-2 * _RECENT_VOTES :]
    while len(openings) > _MOST_KINDS:
        del openings[next(iter(openings))]
    return openings


def is_possible(report: Point, slopes: Vector) -> bool:
    return -report.offset(slopes) <= report.raw - (1 - _MOST_MISSING_TEXT) * report.text


def nearest_report(
    by_client: Mapping[str, Openings], kinds: list[RequestKind], client: str | None, slopes: Vector, before: float
) -> Point | None:
    """The report with the median offset of the first kind that has any: the caller's own, else the median client's.
    Only reports with a number under `before` count."""

    def median_of(openings: Sequence[Point]) -> Point | None:
        earlier = (each for each in reversed(openings) if each.number < before and is_possible(each, slopes))
        votes = list(islice(earlier, _RECENT_VOTES))
        return _median(votes, [1.0] * len(votes), slopes)

    own = {} if client is None else by_client.get(client, {})
    for kind in kinds:
        if kind in own and (report := median_of(own[kind])):
            return report
        medians = (median_of(each[kind]) for each in reversed(list(by_client.values())) if kind in each)
        if votes := list(islice(filter(None, medians), _MOST_VOTERS)):
            # In a tie, the client that has been silent longest yields.
            return _median(votes, [*[1.0] * (len(votes) - 1), 0.5], slopes)
    return None


def _median(reports: list[Point], votes: Sequence[float], slopes: Vector) -> Point | None:
    return reports[median_index([each.offset(slopes) for each in reports], votes)] if reports else None
