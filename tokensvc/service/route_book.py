"""The routes in use, kept in memory and in step with the database and with other replicas."""

import threading
from collections import OrderedDict
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache

from msgspec.structs import replace

from tokensvc.calibration.observations import Override
from tokensvc.catalog import Catalog
from tokensvc.errors import StorageError
from tokensvc.service.draft import Draft, Recorded, Write
from tokensvc.service.route import Route
from tokensvc.service.subjects import Caller
from tokensvc.service.timelines import add_turn
from tokensvc.storage import routes as stored
from tokensvc.storage.database import Database
from tokensvc.storage.routes import RouteKey

MOST_ROUTES_IN_MEMORY = 4096
_UNREAD = "The database cannot be read, so what this route has learned is not applied."


class RouteBook:
    def __init__(self, database: Database, catalog: Catalog) -> None:
        self._database = database
        self._catalog = catalog
        self._routes: OrderedDict[RouteKey, Route] = OrderedDict()
        self._unlearned = lru_cache(256)(lambda key, override: Route.unlearned(key, catalog, override))
        self._lock = threading.Lock()
        self._is_readable = True
        with database.read() as connection:
            self._seen_tick = stored.current_tick(connection)
        # A route may change while it is being loaded. The next refresh then looks back to before the load.
        self._look_back_to: int | None = None
        # The routes that were loaded while the database was away. Each has the sequence number -1.
        self._unread: set[RouteKey] = set()

    def holds(self, key: RouteKey, editor_family: str | None) -> bool:
        """Counting under an editor's family may first have to load that family's tokenizer."""
        route = self._routes.get(key)
        return route is not None and route.editor_family(editor_family) is None

    def get(self, key: RouteKey) -> Route:
        """Never fails for the database's sake: counting goes on without it."""
        try:
            self._routes.move_to_end(key)
            return self._routes[key]
        except KeyError:
            pass
        seen_tick = self._seen_tick
        route = Route.unlearned(key, self._catalog)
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

    def record(self, write: Write) -> Recorded:
        return self.record_all([write])[0]

    def record_all(self, writes: Sequence[Write]) -> list[Recorded]:
        """Apply and store these in order, in one transaction."""
        return self._write(writes, {write.key for write in writes})

    def save_refit(self, key: RouteKey) -> Route:
        """Store what this release makes of a route that an earlier one wrote."""
        self._write([], {key})
        return self.get(key)

    def _write(self, writes: Sequence[Write], keys: set[RouteKey]) -> list[Recorded]:
        seen_tick = self._seen_tick
        # Every replica locks routes in the same order, so none waits for another that waits for it.
        routes = {key: self.get(key) for key in sorted(keys)}
        with self._database.write() as connection:
            drafts = {}
            for key, route in routes.items():
                route_id, sequence = stored.lock_route(self._database, connection, key)
                route = self._readable(self._routes.get(key, route))
                if route.sequence != sequence:
                    route = route.caught_up(connection, self._catalog)
                id_digests = [write.id_digest for write in writes if write.key == key and write.id_digest]
                drafts[key] = Draft(route, route_id, stored.find_receipts(connection, route_id, id_digests))
            recorded = []
            for write in writes:
                route, outcome, is_duplicate, _ = drafts[write.key].apply(write, self._catalog)
                turn = write.as_turn(route, outcome) if write.as_turn and not is_duplicate else None
                dropped_cache = turn is not None and add_turn(self._database, connection, turn)
                recorded.append(Recorded(route, outcome, is_duplicate, dropped_cache))
            for draft in drafts.values():
                draft.store(connection)
            for draft in drafts.values():
                draft.publish(connection)
        for draft in drafts.values():
            self._remember(draft.route, seen_tick)
        return recorded

    def refresh(self) -> None:
        """Take in what other processes have written. Raises StorageError while the database is away."""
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
        return Route.unlearned(route.key, self._catalog) if route.sequence < 0 else route

    def _remember(self, route: Route, seen_tick: int) -> Route:
        with self._lock:
            held = self._routes.get(route.key)
            if held is not None and held.sequence >= route.sequence:
                return held
            if held is None or held.sequence < 0:
                self._look_back_to = seen_tick if self._look_back_to is None else min(seen_tick, self._look_back_to)
            self._routes[route.key] = route
            (self._unread.add if route.sequence < 0 else self._unread.discard)(route.key)
            if len(self._routes) > MOST_ROUTES_IN_MEMORY:
                self._unread.discard(self._routes.popitem(last=False)[0])
        return route
