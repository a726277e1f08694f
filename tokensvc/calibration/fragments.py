"""What editors add up: slopes without an offset, a passing inflation, and the revision that tells them to recount."""

from math import floor

from msgspec import Struct, structs

from tokensvc.calibration.constants import INFLATION_LASTS, MAX_INFLATED_CLIENTS, REVISION_STEP
from tokensvc.counting.features import KINDS
from tokensvc.counting.measure import Counts


class Inflation(Struct, frozen=True, array_like=True):
    factor: float
    at: int

    @property
    def expires_at(self) -> int:
        return self.at + INFLATION_LASTS


class Fragments(Struct, frozen=True):
    # The weights as of the last revision, so that a client's cached counts equal fresh ones. None is the prior's.
    weights: dict[str, float] | None = None
    inflations: dict[str, Inflation] = {}
    changes: int = 0

    def revision(self, now: int) -> int:
        if not self.inflations:
            return self.changes
        return self.changes + len(self.inflations) - len(self._living(now))

    def inflation(self, client: str, now: int) -> Inflation | None:
        inflation = self.inflations.get(client)
        return inflation if inflation and now < inflation.expires_at else None

    def size(self, counts: Counts, raw: float) -> float:
        if self.weights is None:
            return raw
        # Slopes of opposite signs can cancel out on a text that is unlike all that was reported.
        return max(weigh(counts, self.weights), raw / 3)

    def with_weights(self, weights: Counts, prior_weights: Counts, probes: list[Counts]) -> "Fragments":
        """Publish `weights` if they move the count of any of the `probes` by a step."""
        published = prior_weights if self.weights is None else self.weights
        sizes = ((weigh(probe, published), weigh(probe, weights)) for probe in probes)
        if not any(abs(new - old) >= REVISION_STEP * old > 0 for old, new in sizes):
            return self
        return Fragments(dict(weights), self.inflations, self.changes + 1)

    def with_inflation(self, client: str, factor: float, now: int) -> "Fragments":
        """Replace the client's inflation, so that it never compounds. A factor of 1 ends it."""
        living = self._living(now)
        expired = len(self.inflations) - len(living)
        changed = living.pop(client, None) is not None or factor > 1.0
        if factor > 1.0:
            living[client] = Inflation(factor, now)
        if len(living) > MAX_INFLATED_CLIENTS:
            del living[next(iter(living))]
        return structs.replace(self, inflations=living, changes=self.changes + expired + changed)

    def forgotten(self, now: int, tokenizer_changed: bool = False) -> "Fragments":
        moved = tokenizer_changed or self.weights is not None or bool(self._living(now))
        return Fragments(changes=self.revision(now) + moved)

    def _living(self, now: int) -> dict[str, Inflation]:
        since = now - INFLATION_LASTS
        return {client: inflation for client, inflation in self.inflations.items() if inflation.at > since}


def weigh(counts: Counts, weights: Counts) -> float:
    total = 0.0
    for feature, count in counts.items():
        total += weights.get(feature, 0.0) * count
    return total


def content_of(counts: Counts, *kinds: str) -> dict[str, float]:
    return {feature: count for feature, count in counts.items() if KINDS.get(feature) in kinds}


def round_fairly(size: float, digest: bytes, draw: int = 0) -> int:
    """Round up with a chance equal to the fraction, so that a sum of many fragments is not biased."""
    whole = floor(size + 1e-9)
    return whole + (size - whole > int.from_bytes(digest[4 * draw : 4 * draw + 4]) / 2**32 + 1e-9)
