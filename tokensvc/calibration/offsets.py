"""What a gateway adds to a request that it has not seen: the offset of the nearest kind of request."""

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from tokensvc.calibration.constants import FEW_REPORTS, JUMP_WEIGHT, MAX_KEPT, NOISE_TOKENS, USUAL_TEXT_ERROR
from tokensvc.calibration.point import Point, Vector
from tokensvc.calibration.slopes import median_index
from tokensvc.catalog.fitted import Prior

RequestKind = tuple[int, ...]
WHOLE_ROUTE: RequestKind = ()


class Shift(NamedTuple):
    """A change in what the gateway counts."""

    ratio: float
    tokens: float

    def applied_to(self, size: float) -> int:
        return round(self.ratio * size + self.tokens)


class Offsets(Struct, frozen=True):
    """Each conversation votes with one early report, because later ones also hold the errors of counting its text."""

    by_client: dict[str, dict[RequestKind, tuple[Point, ...]]] = {}  # the newest last, at each level

    def after(self, client: str, report: Point, earlier_turn: Point | None) -> "Offsets":
        """A conversation votes with its first report. If nothing confirmed that, the first confirmed one takes over."""
        if earlier_turn:
            if earlier_turn.is_confirmed or not report.is_confirmed:
                return self
            report = replace(earlier_turn, is_confirmed=True)
        if report.is_partial or (report.media and report.hidden_stddev):  # a file of unknown size is no offset
            return self
        vote = replace(report, prefixes=report.prefixes[-1:])
        by_client = dict(self.by_client)
        own = dict(by_client.pop(client, {}))
        for kind in kinds_of(vote):
            others = [each for each in own.pop(kind, ()) if each.conversation != vote.conversation]
            own[kind] = (*others, vote)[-FEW_REPORTS:]
        by_client[client] = own
        while len(own) > MAX_KEPT:
            del own[next(iter(own))]
        if len(by_client) > MAX_KEPT:
            del by_client[next(iter(by_client))]
        return Offsets(by_client)

    def shifted(self, shift: Shift, before: int) -> "Offsets":
        """The votes with a number under `before`, as they would be reported now."""
        by_client: dict[str, dict[RequestKind, tuple[Point, ...]]] = {}
        for client, own in self.by_client.items():
            for kind, votes in own.items():
                if kept := [replace(vote, size=shift.applied_to(vote.size)) for vote in votes if vote.number < before]:
                    by_client.setdefault(client, {})[kind] = tuple(kept)
        return Offsets(by_client)

    def nearest(self, kinds: Sequence[RequestKind], client: str | None, slopes: Vector) -> Point | None:
        """The report with the median offset of the first kind that has any: the client's own, else the median
        client's."""
        own = {} if client is None else self.by_client.get(client, {})
        for kind in kinds:
            if kind in own:
                return _median(own[kind], slopes)
            medians = (_median(each[kind], slopes) for each in reversed(self.by_client.values()) if kind in each)
            if votes := list(islice(medians, FEW_REPORTS)):
                return _median(votes, slopes)
        return None


def kinds_of(request: Point) -> list[RequestKind]:
    """Nearest first. What comes with media or a server tool says nothing about requests without."""
    shape = (int(request.media > 0), int(request.has_tools), int(request.has_schema), request.settings)
    kinds = [(*shape, request.tools[0], request.head), (*shape, request.tools[0])]
    if not request.has_server_tools:
        kinds += [shape, shape[:3], shape[:2]]
    return kinds if request.media or request.has_server_tools else [*kinds, WHOLE_ROUTE]


def shrunk(base: Point, request: Point, slopes: Vector, text_error: float, prior: Prior) -> float:
    """The offset of `base`, scaled down as far as the error of counting its own text and tools could explain it."""
    tools = prior.tools_error * base.tools[1] * (base.tools != request.tools)
    # Texts differ more than tools do, whose errors partly carry over to other tools.
    noise = 2 * text_error * (base.content - request.shared_with(base)) + tools / 2 + base.hidden_stddev
    offset = base.offset(slopes)
    return offset**3 / (offset**2 + noise**2) if offset else 0.0


def _median(votes: Sequence[Point], slopes: Vector) -> Point:
    if len(votes) == 1:
        return votes[0]
    offsets = [vote.offset(slopes) for vote in votes]
    middle = median_index(offsets, list(map(_weight, votes)))
    if votes[middle].is_confirmed:
        return votes[middle]
    # The first report of a hidden prompt came as a surprise. One that agrees with it speaks for it.
    alike = (vote for vote, offset in zip(votes, offsets, strict=True) if abs(offset - offsets[middle]) < NOISE_TOKENS)
    return replace(votes[middle], is_confirmed=any(vote.is_confirmed for vote in alike))


def _weight(vote: Point) -> float:
    """In a report of over a few thousand tokens, the error of counting its text blurs the offset."""
    precision = NOISE_TOKENS / max(NOISE_TOKENS, USUAL_TEXT_ERROR * vote.raw)
    # A route's first report agreed with the prior at best, and with no other report.
    is_trusted = vote.is_confirmed and not vote.excess and vote.number > 1
    return precision if is_trusted else JUMP_WEIGHT * precision
