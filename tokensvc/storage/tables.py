"""The schema. A change here needs a migration; a test compares the two."""

from sqlalchemy import (
    BigInteger,
    Column,
    ForeignKey,
    Integer,
    LargeBinary,
    MetaData,
    String,
    Table,
    Text,
    UniqueConstraint,
)

metadata = MetaData()

# One row. A write takes the next tick just before it commits and holds the row's lock until then, so ticks become
# visible in order and a replica that has seen one has seen all before it.
clock = Table(
    "clock",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("tick", BigInteger, nullable=False),
)

routes = Table(
    "routes",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("gateway", Text, nullable=False),
    Column("model", Text, nullable=False),
    Column("sequence", BigInteger, nullable=False),  # of its newest observation
    Column("tick", BigInteger, nullable=False, index=True),
    Column("summary", Text),  # its row in the list of calibrations; null when it has learned nothing
    UniqueConstraint("gateway", "model", name="uq_routes_gateway_model"),
)

# Apart from `routes`, so that a report does not rewrite a large value.
snapshots = Table(
    "snapshots",
    metadata,
    Column("route_id", ForeignKey("routes.id"), primary_key=True, autoincrement=False),
    Column("sequence", BigInteger, nullable=False),
    Column("state", LargeBinary, nullable=False),
)

observations = Table(
    "observations",
    metadata,
    Column("route_id", ForeignKey("routes.id"), primary_key=True),
    Column("sequence", BigInteger, primary_key=True),
    Column("observation", Text, nullable=False),
    Column("outcome", Text, nullable=False),
)

# Outlives its observation, so that a late retry or a second import still counts once.
receipts = Table(
    "receipts",
    metadata,
    Column("route_id", ForeignKey("routes.id"), primary_key=True),
    Column("id_digest", String(32), primary_key=True),
    Column("at", BigInteger, nullable=False, index=True),
    Column("outcome", Text, nullable=False),
)

# Positions, digests and counts only. A conversation has one row for its edits and one for its event stream.
conversations = Table(
    "conversations",
    metadata,
    Column("id_digest", String(32), primary_key=True),
    Column("part", String(16), primary_key=True),
    Column("version", BigInteger, nullable=False),
    Column("used_at", BigInteger, nullable=False, index=True),
    Column("state", LargeBinary, nullable=False),
)
