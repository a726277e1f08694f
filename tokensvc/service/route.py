"""One route as a process holds it in memory, and how it is brought up to date from the database."""

import msgspec
from msgspec import Struct
from sqlalchemy import Connection

from tokensvc.calibration.observations import Observation
from tokensvc.calibration.route import RouteState
from tokensvc.calibration.sample import Sample, take_sample
from tokensvc.calibration.snapshot import Snapshot
from tokensvc.catalog import Catalog, Profile
from tokensvc.counting import load_tokenizer
from tokensvc.counting.measure import Measure
from tokensvc.errors import InvalidInputError
from tokensvc.formats import Prompt
from tokensvc.storage import routes as stored
from tokensvc.storage.routes import RouteKey

decode_observation = msgspec.json.Decoder(Observation).decode


class Route(Struct, frozen=True):
    """Immutable, so that counts need no lock and a failed write changes nothing."""

    key: RouteKey
    profile: Profile
    state: RouteState
    sequence: int = 0
    snapshot_sequence: int = 0  # 0 when no stored snapshot suits this release
    warnings: tuple[str, ...] = ()

    @classmethod
    def unlearned(cls, key: RouteKey, catalog: Catalog, tokenizer: str | None = None) -> "Route":
        warnings: tuple[str, ...] = ()
        try:
            profile = catalog.profile(key.model, key.gateway, tokenizer)
            load_tokenizer(profile)
        except InvalidInputError as error:
            if tokenizer is None:
                raise
            profile = catalog.profile(key.model, key.gateway)
            warnings = (f"The overriding tokenizer is not in use: {error.cause}",)
        return cls(key, profile, RouteState.unlearned(profile), warnings=(*profile.warnings, *warnings))

    def sample(self, prompt: Prompt, measure: Measure) -> Sample:
        reserved_output = prompt.reserved_output or 0
        return take_sample(measure, self.profile.tokenizer, prompt.format, reserved_output, self.state.knows_prefix)

    def caught_up(self, connection: Connection, catalog: Catalog) -> "Route":
        row = stored.find_route(connection, self.key)
        if row is None or row.sequence <= self.sequence:
            return self

        def observations(after: int, until: int) -> list[Observation]:
            return [decode_observation(each) for each, _ in stored.read_observations(connection, row.id, after, until)]

        route, snapshot_sequence = self, self.snapshot_sequence
        state, start = self.state, self.sequence
        if row.snapshot_sequence > start:
            snapshot = Snapshot.decode(stored.read_snapshot(connection, row.id))
            route, start = Route.unlearned(self.key, catalog, snapshot.override.tokenizer), row.snapshot_sequence
            if snapshot.suits(route.profile):
                state, snapshot_sequence = snapshot.restore(), start
            else:
                state, snapshot_sequence = snapshot.refit(observations(0, start), route.profile), 0
        for observation in observations(start, row.sequence):
            state, _ = state.after(observation, route.profile)
        return Route(self.key, route.profile, state, row.sequence, snapshot_sequence, route.warnings)
