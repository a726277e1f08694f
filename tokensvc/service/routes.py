"""The routes in memory: one route, one that is locked for a write, and the cache that holds them."""

import threading
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache

import msgspec
from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import Connection

from tokensvc.calibration.observations import Observation, Outcome, Override, Reset
from tokensvc.calibration.route_state import RouteState
from tokensvc.calibration.sample import Sample, take_sample
from tokensvc.calibration.snapshot import Snapshot, encode_snapshot
from tokensvc.catalog import Catalog, Profile
from tokensvc.catalog.families import UNKNOWN_FAMILY, family_of
from tokensvc.counting import load_tokenizer
from tokensvc.counting.measure import Measure
from tokensvc.errors import InvalidInputError, StorageError
from tokensvc.formats import Prompt
from tokensvc.service.subjects import Caller
from tokensvc.service.summaries import row_of, summarize
from tokensvc.storage import routes as stored
from tokensvc.storage.database import Database
from tokensvc.storage.routes import RouteKey
from tokensvc.tokenizing.vocabularies import fetched_files

MAX_ROUTES_IN_MEMORY = 4096
SNAPSHOT_EVERY = 50
KEPT_OBSERVATIONS = 1000
_ANCHORS_PER_REPORT = 10
_UNREAD = "The database cannot be read, so what this route has learned is not applied."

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
    fetches: int = 0  # how often the fetched tokenizers had changed when it was loaded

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
        return replace(fresh, state=state, sequence=self.sequence, fetches=self.fetches)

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
        return Route(self.key, route.profile, state, row.sequence, snapshot_sequence, route.warnings, self.fetches)


class LockedRoute:
    """The changes to a route within one transaction, gathered so that they are stored together."""

    def __init__(self, route: Route, route_id: int, connection: Connection, catalog: Catalog) -> None:
        self.route = route
        self._id, self._connection, self._catalog = route_id, connection, catalog
        self._observations: list[tuple[int, str, str]] = []
        self._receipts: dict[str, tuple[int, str]] = {}
        self._reset_at = 0

    def receipt(self, id_digest: str | None) -> Outcome | None:
        """What an earlier report with this id was told."""
        if id_digest is None:
            return None
        pending = self._receipts.get(id_digest)
        outcome = pending[1] if pending else stored.find_receipt(self._connection, self._id, id_digest)
        return None if outcome is None else msgspec.json.decode(outcome, type=Outcome)

    def keep_receipt(self, id_digest: str | None, received_at: int, outcome: Outcome) -> None:
        if id_digest:
            self._receipts[id_digest] = received_at, _json(outcome)

    def adopt_family(self, editor_family: str | None, now: int) -> None:
        if family := self.route.editor_family(editor_family):
            self.apply(replace(self.route.state.override, at=now, sets_limit=False, editor_family=family))

    def apply(self, observation: Observation) -> Outcome:
        route = self.route
        if isinstance(observation, Override | Reset):
            # These are never replayed: a fresh route has no snapshot, so one is written at once.
            override = observation if isinstance(observation, Override) else route.state.override
            route = route.reloaded(Route.unlearned(route.key, self._catalog, override), observation.at)
        state, outcome = route.state.after(observation, route.profile)
        self.route = replace(route, state=state, sequence=route.sequence + 1)
        self._observations.append((self.route.sequence, _json(observation), _json(outcome)))
        if isinstance(observation, Reset):
            self._reset_at = self.route.sequence
        return outcome

    def store(self) -> None:
        route, route_id, connection = self.route, self._id, self._connection
        if self._observations:
            stored.add_observations(connection, route_id, self._observations)
        if self._reset_at:
            stored.delete_receipts_of(connection, route_id)
        if self._receipts:
            stored.add_receipts(connection, route_id, [(digest, *rest) for digest, rest in self._receipts.items()])
        # A snapshot holds every anchor, so a large one is written less often. Each report then pays the same share.
        interval = max(SNAPSHOT_EVERY, len(route.state.learner.anchors) // _ANCHORS_PER_REPORT)
        if not route.snapshot_sequence or route.sequence - route.snapshot_sequence >= interval:
            stored.write_snapshot(connection, route_id, route.sequence, encode_snapshot(route.state, route.profile))
            stored.delete_observations(connection, route_id, max(self._reset_at, route.sequence - KEPT_OBSERVATIONS))
            self.route = replace(route, snapshot_sequence=route.sequence)

    def publish(self) -> None:
        """Update its row in the list of routes, and let other replicas see that it has changed."""
        route = self.route
        stored.publish(
            self._connection, self._id, route.sequence, row_of(summarize(route.key, route.profile, route.state))
        )


class Routes:
    """Those in use, kept in memory and in step with the database and with other replicas."""

    def __init__(self, database: Database, catalog: Catalog) -> None:
        self._database = database
        self._catalog = catalog
        self._routes: OrderedDict[RouteKey, Route] = OrderedDict()
        self._unlearned = lru_cache(256)(lambda key, override: Route.unlearned(key, catalog, override))
        self._lock = threading.Lock()
        self._is_readable = True
        self._fetched, self._fetches = fetched_files(), 0
        with database.read() as connection:
            self._seen_tick = stored.current_tick(connection)
        # A route may change while it is being loaded. The next refresh then looks back to before the load.
        self._look_back_to: int | None = None
        # The routes that were loaded while the database was away. Each has the sequence number -1.
        self._unread: set[RouteKey] = set()

    def holds(self, key: RouteKey, editor_family: str | None) -> bool:
        """Counting under an editor's family may first have to load that family's tokenizer."""
        route = self._routes.get(key)
        return route is not None and route.fetches == self._fetches and route.editor_family(editor_family) is None

    def get(self, key: RouteKey) -> Route:
        """Never fails for the database's sake: counting goes on without it."""
        try:
            self._routes.move_to_end(key)
            if (route := self._routes[key]).fetches == self._fetches:
                return route
        except KeyError:
            pass
        seen_tick = self._seen_tick
        route = self._fresh(key)
        if self._is_readable:
            with suppress(StorageError):
                return self._remember(self._read(route), seen_tick)
        return self._remember(replace(route, sequence=-1, warnings=(*route.warnings, _UNREAD)), seen_tick)

    def for_caller(self, caller: Caller, latest: bool = False) -> Route:
        """Under the family that the caller's editor names. Counts never write, so only feedback makes that last."""
        route = self.latest(caller.key) if latest else self.get(caller.key)
        family = route.editor_family(caller.editor_family)
        if family is None:
            return route
        fresh = self._unlearned(route.key, Override(tokenizer=route.state.override.tokenizer, editor_family=family))
        state = route.state.restarted(0)
        # Nothing is stored, so the revision and the inflations stay.
        return replace(fresh, state=replace(state, fragments=replace(route.state.fragments, weights=None)))

    def latest(self, key: RouteKey) -> Route:
        """With every write that any replica has acknowledged."""
        seen_tick = self._seen_tick
        return self._remember(self._read(self.get(key)), seen_tick)

    @contextmanager
    def locked(self, keys: Iterable[RouteKey]) -> Iterator[tuple[Connection, dict[RouteKey, LockedRoute]]]:
        """One transaction. What is applied inside is stored at its end, and only then replaces what memory holds."""
        seen_tick = self._seen_tick
        # Every replica locks routes in the same order, so none waits for another that waits for it.
        known = {key: self.get(key) for key in sorted(set(keys))}
        with self._database.write() as connection:
            locked = {}
            for key, route in known.items():
                route_id, sequence = stored.lock_route(self._database, connection, key)
                route = self._readable(self._routes.get(key, route))
                if route.sequence != sequence:
                    route = route.caught_up(connection, self._catalog)
                locked[key] = LockedRoute(route, route_id, connection, self._catalog)
            yield connection, locked
            for each in locked.values():
                each.store()
            for each in locked.values():
                each.publish()
        for each in locked.values():
            self._remember(each.route, seen_tick)

    def apply(self, key: RouteKey, observation: Observation) -> None:
        """In a transaction of its own."""
        with self.locked([key]) as (_, locked):
            locked[key].apply(observation)

    def refresh(self) -> None:
        """Take in what other processes have written. Raises StorageError while the database is away."""
        if (fetched := fetched_files()) != self._fetched:
            # Each route is then loaded again at its next use, as after a restart.
            self._unlearned.cache_clear()
            self._fetched, self._fetches = fetched, self._fetches + 1
        with self._lock:
            since = self._seen_tick if self._look_back_to is None else min(self._seen_tick, self._look_back_to)
            self._look_back_to = None
        try:
            while True:
                with self._database.watched_read() as connection:
                    changes = stored.changes_since(connection, since)
                self._is_readable = True
                for key, sequence, tick in changes:
                    if (held := self._routes.get(key)) and held.sequence < sequence:
                        self._remember(self._read(held), since)
                    since = tick
                if len(changes) < stored.PAGE_ROWS:
                    break
            for key in self._unread.copy():
                if held := self._routes.get(key):
                    self._remember(self._read(held), since)
        except StorageError:
            self._is_readable = False
            raise
        finally:
            self._seen_tick = since

    def _read(self, route: Route) -> Route:
        with self._database.read() as connection:
            return self._readable(route).caught_up(connection, self._catalog)

    def _readable(self, route: Route) -> Route:
        return self._fresh(route.key) if route.sequence < 0 else route

    def _fresh(self, key: RouteKey) -> Route:
        fetches = self._fetches  # read first, so that a fetch during the load is not missed
        return replace(Route.unlearned(key, self._catalog), fetches=fetches)

    def _remember(self, route: Route, seen_tick: int) -> Route:
        with self._lock:
            held = self._routes.get(route.key)
            if held is not None and (held.fetches, held.sequence) >= (route.fetches, route.sequence):
                return held
            if held is None or held.sequence < 0 or held.fetches != route.fetches:
                self._look_back_to = seen_tick if self._look_back_to is None else min(seen_tick, self._look_back_to)
            self._routes[route.key] = route
            (self._unread.add if route.sequence < 0 else self._unread.discard)(route.key)
            if len(self._routes) > MAX_ROUTES_IN_MEMORY:
                self._unread.discard(self._routes.popitem(last=False)[0])
        return route


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
