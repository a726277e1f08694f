"""Move the anchors of the first release's snapshots to where later releases keep them. No table changes."""

import struct
from typing import Any

import sqlalchemy as sa
from alembic import op
from msgspec import msgpack

revision = "0004"
down_revision = "0003"

_snapshots = sa.table("snapshots", sa.column("route_id", sa.Integer), sa.column("state", sa.LargeBinary))


def upgrade() -> None:
    connection = op.get_bind()
    # One at a time, because a snapshot can take megabytes.
    for route_id in connection.scalars(sa.select(_snapshots.c.route_id)).all():
        is_route = _snapshots.c.route_id == route_id
        snapshot = msgpack.decode(connection.scalars(sa.select(_snapshots.c.state).where(is_route)).one())
        if snapshot.get("anchors") is None:
            stored = snapshot["learner"]["calibration"]["anchors"]["newest_last"]
            snapshot["anchors"] = {"settled": {"newest_last": [_point(*anchor) for anchor in stored]}}
            connection.execute(_snapshots.update().where(is_route).values(state=msgpack.encode(snapshot)))


def _point(
    size: int, packed: Any, counts: list[float], digests: list[int], head: int, prefixes: list[int]
) -> list[Any]:
    """From an anchor's 25 terms as doubles and its span's counts, to the fields of a Point in their stored order."""
    terms = struct.unpack(f"<{len(packed[1]) // 8}d", packed[1])
    _, _, text, _, tool_schemas, media, hidden_stddev = counts
    raw, (settings, tools, system) = terms[2], digests
    vector = [raw - media, *(terms[index] for index in (18, 19, 7, 10, 12, 13, 14, 15, 16))]
    spans = [[tools, tool_schemas], [system, 0.0], [[digest, text + media] for digest in prefixes[-1:]]]
    return [raw, vector, head, settings, *spans, hidden_stddev, terms[3], media, False, 0.0, False, False, size]
