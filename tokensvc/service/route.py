"""One route as a process holds it in memory, and how it is brought up to date from the database."""

import msgspec
from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import Connection

from tokensvc.calibration.observations import Observation, Override
from tokensvc.calibration.route_state import RouteState
from tokensvc.calibration.sample import Sample, take_sample
from tokensvc.calibration.snapshot import Snapshot
from tokensvc.catalog import Catalog, Profile
from tokensvc.catalog.families import UNKNOWN_FAMILY, family_of
from tokensvc.counting import load_tokenizer
from tokensvc.counting.measure import Measure
from tokensvc.errors import InvalidInputError
from tokensvc.formats import Prompt
from tokensvc.storage import routes as stored
from tokensvc.storage.routes import RouteKey

decode_observation = msgspec.json.Decoder(Observation).decode
_NO_OVERRIDE = Override()


class Route(Struct, frozen=True):
    """Immutable, so that counts need no lock and a failed write changes nothing."""

    key: RouteKey
    profile: Profile
    state: RouteState
    sequence: int = 0
    snapshot_sequence: int = 0  # 0 when no stored snapshot suits this release
    warnings: tuple[str, ...] = ()

    @classmethod
    def unlearned(cls, key: RouteKey, catalog: Catalog, override: Override = _NO_OVERRIDE) -> "Route":
        choices = {"tokenizer": override.tokenizer, "family": override.family or override.editor_family}
        warnings: list[str] = []
        while True:
            try:
                profile = catalog.profile(key.model, key.gateway, choices["tokenizer"], choices["family"])
                load_tokenizer(profile)
                return cls(key, profile, RouteState(), warnings=(*profile.warnings, *warnings))
            except InvalidInputError as error:
                # A stored choice can outlive its file, or a family's name.
                if choices.get(error.field) is None:
                    raise
                choices[error.field] = None
                warnings.append(f"The overriding {error.field} is not in use: {error.cause}")

    def reloaded(self, fresh: "Route", at: int) -> "Route":
        """With the profile of `fresh`. What was learned stays only if that is the same profile."""
        state = self.state if fresh.profile == self.profile else self.state.restarted(at)
        return replace(fresh, state=state, sequence=self.sequence)

    def editor_family(self, named: str | None) -> str | None:
        """The family that an editor names, if the route should change to it: the id is unknown, no override says
        otherwise, and nothing was learned under the generic rules."""
        override = self.state.override
        is_generic = self.profile.family == UNKNOWN_FAMILY and not self.state.scorecard.samples
        if named is None or override.family or not (is_generic or override.editor_family):
            return None
        family = family_of(named, self.key.gateway).name
        return None if family in (UNKNOWN_FAMILY, override.editor_family) else family

    def sample(self, prompt: Prompt, measure: Measure) -> Sample:
        reserved_output = prompt.reserved_output or 0
        return take_sample(measure, self.profile, prompt.format, reserved_output, self.state.knows_prefix)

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
            route, start = Route.unlearned(self.key, catalog, snapshot.override), row.snapshot_sequence
            if snapshot.suits(route.profile):
                state, snapshot_sequence = snapshot.restore(), start
            else:
                state, snapshot_sequence = snapshot.refit(observations(0, start), route.profile), 0
        for observation in observations(start, row.sequence):
            state, _ = state.after(observation, route.profile)
        return Route(self.key, route.profile, state, row.sequence, snapshot_sequence, route.warnings)
