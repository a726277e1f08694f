"""The schema. A change here needs a migration; a test compares the two."""

from sqlalchemy import (
    BigInteger,
    Column,
    Float,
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
    # The rest repeats the summary, for the database to sort and filter by.
    Column("learner_version", Integer),
    Column("search_text", Text),  # its names and lasting concerns, in lower case, with the model first
    Column("concern_rank", Integer),  # of its gravest lasting concern
    Column("tokenizer", Text),
    Column("samples", BigInteger),
    Column("scored", Integer),
    Column("refusals", BigInteger),
    Column("factor", Float),
    Column("offset", BigInteger),
    Column("error_before", Float),
    Column("error_after", Float),
    Column("bound_held", Float),
    Column("close_before", Float),
    Column("close_after", Float),
    Column("drift_at", BigInteger),
    Column("limit_tokens", BigInteger),
    Column("limit_source", Text),
    Column("limit_expires_at", BigInteger),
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
conversation_states = Table(
    "conversation_states",
    metadata,
    Column("id_digest", String(32), primary_key=True),
    Column("part", String(16), primary_key=True),
    Column("version", BigInteger, nullable=False),
    Column("used_at", BigInteger, nullable=False, index=True),
    Column("state", LargeBinary, nullable=False),
)

# A conversation as its reports show it: its row in the list, and what its next report is compared with.
conversations = Table(
    "conversations",
    metadata,
    Column("id", Text, primary_key=True),
    Column("gateway", Text, nullable=False),
    Column("model", Text, nullable=False),
    Column("turn_count", Integer, nullable=False),
    Column("tokens", BigInteger),
    Column("max_input_tokens", BigInteger),
    Column("cache_drops", Integer, nullable=False),
    Column("updated_at", BigInteger, nullable=False, index=True),
    Column("received_at", BigInteger, nullable=False, index=True),  # later than `updated_at` for an imported log
    # The next report finds it by these two digests, of all its messages and of the last one that the model wrote.
    Column("history", BigInteger, index=True),
    Column("last_reply", BigInteger, index=True),
    Column("message_count", Integer, nullable=False),
    Column("answered", LargeBinary, nullable=False),  # its last turn that was not refused, with its request's digests
    Column("agent", Text),
    Column("project", Text),
    Column("parent", Text, index=True),
    Column("started_at", BigInteger),
    Column("peak_tokens", BigInteger),
    Column("cache_misses", Integer),
    Column("cost_usd", Float),
    Column("wasted_usd", Float),
    Column("unpriced_turns", Integer),
)

turns = Table(
    "turns",
    metadata,
    Column("conversation_id", Text, primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("received_at", BigInteger, nullable=False, index=True),
    Column("call", BigInteger, index=True),  # a digest of its report's id and route
    Column("turn", Text, nullable=False),
    # These repeat the turn, for the database to search and to add up.
    Column("at", BigInteger, index=True),
    Column("cost_usd", Float),  # null when the price is not known
    Column("wasted_usd", Float),
    Column("miss_cause", Text),
)
