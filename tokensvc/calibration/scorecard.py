"""How well a route has been predicted lately. Every report is predicted before it is learned from."""

from statistics import fmean

from msgspec import Struct, structs

from tokensvc.calibration.constants import MAX_KEPT
from tokensvc.schemas.replies import Drift

# What a request can hold that may explain a miscount.
TELLING_FEATURES = ("server_tools", "reasoning_parts", "tool_references", "doubt", "has_tools", "thinking")


class Score(Struct, frozen=True, array_like=True, gc=False):
    error_before: float
    error_after: float
    bound_held: bool
    # Snapshots of the first release lack the rest.
    raw: int = 0
    reported: int = 0
    has_media: bool = False
    client: str = ""
    above_route: float = 0.0  # against what the route as a whole makes of the request
    holds: tuple[str, ...] = ()  # those of `TELLING_FEATURES` that its request has

    @classmethod
    def of(cls, reported: int, raw: int, predicted: int, bound: int) -> "Score":
        errors = abs(raw - reported) / reported, abs(predicted - reported) / reported
        return cls(*errors, bound >= reported, raw, reported)


class Scorecard(Struct, frozen=True):
    samples: int = 0
    set_aside: int = 0
    refusals: int = 0
    updated_at: int | None = None
    drift: Drift | None = None
    recent: tuple[Score, ...] = ()
    scored_at: int = 0  # the time of the newest call that has a score

    def with_score(self, score: Score, at: int) -> "Scorecard":
        recent = (*self.recent, score)[-MAX_KEPT:]
        return structs.replace(self, recent=recent, scored_at=max(self.scored_at, at))

    def with_report(self, is_believed: bool, drift: Drift | None) -> "Scorecard":
        samples, set_aside = self.samples + is_believed, self.set_aside + (not is_believed)
        return structs.replace(self, samples=samples, set_aside=set_aside, drift=drift or self.drift)

    def means(self) -> tuple[float, float, float] | tuple[None, None, None]:
        """The recent error before and after correction, and how often the bound held."""
        if not self.recent:
            return None, None, None
        before = fmean([score.error_before for score in self.recent])
        after = fmean([score.error_after for score in self.recent])
        held = fmean([score.bound_held for score in self.recent])
        return round(before, 5), round(after, 5), round(held, 5)
