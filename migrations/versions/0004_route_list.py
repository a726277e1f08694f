"""Columns to sort the list of routes by, tables that are named for what they hold, and one place for anchors.

A route's new columns are filled when the list is next read, as for a route that another learner wrote.
"""

import struct
from typing import Any

import sqlalchemy as sa
from alembic import op
from msgspec import msgpack

revision = "0004"
down_revision = "0003"

_snapshots = sa.table("snapshots", sa.column("route_id", sa.Integer), sa.column("state", sa.LargeBinary))
_COLUMNS = {
    sa.Integer: "learner_version concern_rank scored",
    sa.BigInteger: "samples refusals offset drift_at limit_tokens limit_expires_at",
    sa.Float: "factor error_before error_after bound_held",
    sa.Text: "search_text tokenizer limit_source",
}


def upgrade() -> None:
    for kind, names in _COLUMNS.items():
        for name in names.split():
            op.add_column("routes", sa.Column(name, kind))
    _rename("conversations", "conversation_states", "used_at")
    _rename("timelines", "conversations", "updated_at received_at history last_reply")
    op.alter_column("turns", "timeline_id", new_column_name="conversation_id")
    _move_anchors()


def _rename(old: str, new: str, indexed: str) -> None:
    op.rename_table(old, new)
    if op.get_bind().dialect.name == "postgresql":  # so that the key has the name that a new database gives it
        op.execute(f"ALTER INDEX {old}_pkey RENAME TO {new}_pkey")
    for column in indexed.split():
        op.drop_index(f"ix_{old}_{column}")
        op.create_index(f"ix_{new}_{column}", new, [column])


def _move_anchors() -> None:
    """The first release kept them inside its learner."""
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
