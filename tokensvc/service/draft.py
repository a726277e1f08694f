"""The changes to one locked route, gathered so that they are stored together."""

from collections.abc import Callable
from typing import NamedTuple

import msgspec
from msgspec.structs import replace
from sqlalchemy import Connection

from tokensvc.calibration.observations import Observation, Outcome, Override, Reset
from tokensvc.calibration.snapshot import encode_snapshot
from tokensvc.catalog import Catalog
from tokensvc.service.reported_turn import ReportedTurn
from tokensvc.service.route import Route
from tokensvc.service.summaries import encode_summary
from tokensvc.storage import routes as stored
from tokensvc.storage.routes import RouteKey

SNAPSHOT_EVERY = 50
KEPT_OBSERVATIONS = 1000
_ANCHORS_PER_REPORT = 10


class Write(NamedTuple):
    key: RouteKey
    observe: Callable[[Route], Observation]  # is given the route once it is locked and up to date
    id_digest: str | None = None
    editor_family: str | None = None
    at: int = 0  # when it was received, which for a logged call is later than the call
    as_turn: Callable[[Route, Outcome], ReportedTurn | None] | None = None  # is given the route once it has learned


class Recorded(NamedTuple):
    route: Route
    outcome: Outcome
    is_duplicate: bool
    dropped_cache: bool = False


class Draft:
    def __init__(self, route: Route, route_id: int, known_receipts: dict[str, str]) -> None:
        self.route = route
        self._route_id = route_id
        self._known_receipts = known_receipts
        self._observations: list[tuple[int, str, str]] = []
        self._receipts: list[tuple[str, int, str]] = []
        self._reset_at = 0
        self._was_refitted = route.sequence > 0 and not route.snapshot_sequence

    def apply(self, write: Write, catalog: Catalog) -> Recorded:
        if earlier := self._known_receipts.get(write.id_digest or ""):
            return Recorded(self.route, msgspec.json.decode(earlier, type=Outcome), True)
        if family := self.route.editor_family(write.editor_family):
            named = replace(self.route.state.override, at=write.at, sets_limit=False, editor_family=family)
            self.apply(Write(write.key, lambda _: named), catalog)
        route = self.route
        observation = write.observe(route)
        if isinstance(observation, Override | Reset):
            # These are never replayed: a fresh route has no snapshot, so one is written at once.
            override = observation if isinstance(observation, Override) else route.state.override
            route = route.reloaded(Route.unlearned(route.key, catalog, override), observation.at)
        state, outcome = route.state.after(observation, route.profile)
        self.route = replace(route, state=state, sequence=route.sequence + 1)

        outcome_json = _json(outcome)
        self._observations.append((self.route.sequence, _json(observation), outcome_json))
        if write.id_digest:
            self._known_receipts[write.id_digest] = outcome_json
            self._receipts.append((write.id_digest, write.at, outcome_json))
        if isinstance(observation, Reset):
            self._reset_at = self.route.sequence
        return Recorded(self.route, outcome, False)

    def store(self, connection: Connection) -> None:
        route, route_id = self.route, self._route_id
        if self._observations:
            stored.add_observations(connection, route_id, self._observations)
        if self._reset_at:
            stored.delete_receipts_of(connection, route_id)
        if self._receipts:
            stored.add_receipts(connection, route_id, self._receipts)
        # A snapshot holds every anchor, so a large one is written less often. Each report then pays the same share.
        interval = max(SNAPSHOT_EVERY, len(route.state.learner.anchors) // _ANCHORS_PER_REPORT)
        if not route.snapshot_sequence or route.sequence - route.snapshot_sequence >= interval:
            stored.write_snapshot(connection, route_id, route.sequence, encode_snapshot(route.state, route.profile))
            stored.delete_observations(connection, route_id, max(self._reset_at, route.sequence - KEPT_OBSERVATIONS))
            self.route = replace(route, snapshot_sequence=route.sequence)

    def publish(self, connection: Connection) -> None:
        if self._observations or self._was_refitted:
            stored.publish(connection, self._route_id, self.route.sequence, encode_summary(self.route))


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
