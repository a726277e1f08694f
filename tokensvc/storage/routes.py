"""Queries on routes and their observations. Those on the path of a report are built once."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, delete, insert, select, update

from tokensvc.storage.database import Database
from tokensvc.storage.tables import clock, observations, receipts, routes, snapshots
from tokensvc.storage.timeouts import slow_statements

# Whatever could list every route is read in pages, so that memory does not grow with their number.
PAGE_ROWS = 1000
_NEWEST_ROUTES = 50


class RouteKey(NamedTuple):
    gateway: str
    model: str


class RouteRow(NamedTuple):
    id: int
    sequence: int
    snapshot_sequence: int


_FIND = select(
    routes.c.id,
    routes.c.sequence,
    select(snapshots.c.sequence).where(snapshots.c.route_id == routes.c.id).scalar_subquery(),
).where(routes.c.gateway == bindparam("gateway"), routes.c.model == bindparam("model"))
_LOCK = (
    select(routes.c.id, routes.c.sequence)
    .where(routes.c.gateway == bindparam("gateway"), routes.c.model == bindparam("model"))
    .with_for_update()
)
_FIND_RECEIPT = select(receipts.c.outcome).filter_by(route_id=bindparam("route_id"), id_digest=bindparam("id_digest"))
_ADD_RECEIPT = insert(receipts)
_ADD_OBSERVATION = insert(observations)
_TICK = update(clock).values(tick=clock.c.tick + 1)
_PUBLISH = (
    update(routes).where(routes.c.id == bindparam("route_id")).values(tick=select(clock.c.tick).scalar_subquery())
)
_CHANGES = (
    select(routes.c.gateway, routes.c.model, routes.c.sequence, routes.c.tick)
    .where(routes.c.tick > bindparam("seen"))
    .order_by(routes.c.tick)
    .limit(PAGE_ROWS)
)


def find_route(connection: Connection, key: RouteKey) -> RouteRow | None:
    row = connection.execute(_FIND, key._asdict()).first()
    return RouteRow(row[0], row[1], row[2] or 0) if row else None


def lock_route(database: Database, connection: Connection, key: RouteKey) -> tuple[int, int]:
    """Its id and newest sequence number. The route is created if need be."""
    names = key._asdict()
    row = connection.execute(_LOCK, names).first()
    if row is None:
        connection.execute(database.insert_if_absent(routes), {**names, "sequence": 0, "tick": 0})
        row = connection.execute(_LOCK, names).one()
    return row[0], row[1]


def read_snapshot(connection: Connection, route_id: int) -> bytes:
    return bytes(connection.scalars(select(snapshots.c.state).where(snapshots.c.route_id == route_id)).one())


def write_snapshot(connection: Connection, route_id: int, sequence: int, state: bytes) -> None:
    connection.execute(delete(snapshots).where(snapshots.c.route_id == route_id))
    connection.execute(insert(snapshots), {"route_id": route_id, "sequence": sequence, "state": state})


def delete_observations(connection: Connection, route_id: int, until: int) -> None:
    is_old = observations.c.sequence <= until
    connection.execute(delete(observations).where(observations.c.route_id == route_id, is_old))


def read_observations(connection: Connection, route_id: int, after: int, until: int) -> list[tuple[str, str]]:
    """Each with its outcome, oldest first."""
    query = (
        select(observations.c.observation, observations.c.outcome)
        .where(observations.c.route_id == route_id, observations.c.sequence.between(after + 1, until))
        .order_by(observations.c.sequence)
    )
    return [(observation, outcome) for observation, outcome in connection.execute(query)]


def add_observations(connection: Connection, route_id: int, rows: Sequence[tuple[int, str, str]]) -> None:
    """Each row is a sequence number, an observation and its outcome."""
    names = observations.c.keys()
    connection.execute(_ADD_OBSERVATION, [dict(zip(names, (route_id, *row), strict=True)) for row in rows])


def publish(connection: Connection, route_id: int, sequence: int, list_columns: Mapping[str, object]) -> None:
    """The last step of a write, because it locks the clock that every writer needs."""
    connection.execute(_TICK)
    connection.execute(_PUBLISH, {"route_id": route_id, "sequence": sequence, **list_columns})


def find_receipt(connection: Connection, route_id: int, id_digest: str) -> str | None:
    """The outcome of the report with this id."""
    outcome: str | None = connection.scalar(_FIND_RECEIPT, {"route_id": route_id, "id_digest": id_digest})
    return outcome


def add_receipts(connection: Connection, route_id: int, rows: Sequence[tuple[str, int, str]]) -> None:
    """Each row is an id's digest, a time and an outcome."""
    names = receipts.c.keys()
    connection.execute(_ADD_RECEIPT, [dict(zip(names, (route_id, *row), strict=True)) for row in rows])


def delete_receipts_of(connection: Connection, route_id: int) -> None:
    with slow_statements():
        connection.execute(delete(receipts).where(receipts.c.route_id == route_id))


def delete_receipts_before(database: Database, at: int) -> None:
    database.delete_until(receipts.c.at, at - 1)


def current_tick(connection: Connection) -> int:
    return int(connection.scalars(select(clock.c.tick)).one())


def changes_since(connection: Connection, tick: int) -> list[tuple[RouteKey, int, int]]:
    """A page of changed routes, each with its sequence number and tick, oldest first."""
    return [(RouteKey(row[0], row[1]), row[2], row[3]) for row in connection.execute(_CHANGES, {"seen": tick})]


def newest_routes(connection: Connection, gateway: str) -> list[tuple[str, str | None, bytes]]:
    """The model, summary and snapshot of a gateway's routes that changed last."""
    query = select(routes.c.model, routes.c.summary, snapshots.c.state).join(
        snapshots, snapshots.c.route_id == routes.c.id
    )
    rows = connection.execute(
        query.where(routes.c.gateway == gateway).order_by(routes.c.tick.desc()).limit(_NEWEST_ROUTES)
    )
    return [(model, summary, snapshot) for model, summary, snapshot in rows]
