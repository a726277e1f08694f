"""Routes and what they have observed."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    clock = op.create_table(
        "clock",
        sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("tick", sa.BigInteger, nullable=False),
    )
    op.bulk_insert(clock, [{"id": 1, "tick": 0}])
    op.create_table(
        "routes",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("gateway", sa.Text, nullable=False),
        sa.Column("model", sa.Text, nullable=False),
        sa.Column("sequence", sa.BigInteger, nullable=False),
        sa.Column("tick", sa.BigInteger, nullable=False, index=True),
        sa.Column("summary", sa.Text),
        sa.UniqueConstraint("gateway", "model", name="uq_routes_gateway_model"),
    )
    op.create_table(
        "snapshots",
        sa.Column("route_id", sa.Integer, sa.ForeignKey("routes.id"), primary_key=True, autoincrement=False),
        sa.Column("sequence", sa.BigInteger, nullable=False),
        sa.Column("state", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "observations",
        sa.Column("route_id", sa.Integer, sa.ForeignKey("routes.id"), primary_key=True),
        sa.Column("sequence", sa.BigInteger, primary_key=True),
        sa.Column("observation", sa.Text, nullable=False),
        sa.Column("outcome", sa.Text, nullable=False),
    )
    op.create_table(
        "receipts",
        sa.Column("route_id", sa.Integer, sa.ForeignKey("routes.id"), primary_key=True),
        sa.Column("id_digest", sa.String(32), primary_key=True),
        sa.Column("at", sa.BigInteger, nullable=False, index=True),
        sa.Column("outcome", sa.Text, nullable=False),
    )
