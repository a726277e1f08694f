"""Conversations as their reports show them, turn by turn."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "timelines",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("gateway", sa.Text, nullable=False),
        sa.Column("model", sa.Text, nullable=False),
        sa.Column("turn_count", sa.Integer, nullable=False),
        sa.Column("tokens", sa.BigInteger),
        sa.Column("max_input_tokens", sa.BigInteger),
        sa.Column("cache_drops", sa.Integer, nullable=False),
        sa.Column("updated_at", sa.BigInteger, nullable=False, index=True),
        sa.Column("received_at", sa.BigInteger, nullable=False, index=True),
        sa.Column("history", sa.BigInteger, index=True),
        sa.Column("last_reply", sa.BigInteger, index=True),
        sa.Column("message_count", sa.Integer, nullable=False),
        sa.Column("answered", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "turns",
        sa.Column("timeline_id", sa.Text, primary_key=True),
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("received_at", sa.BigInteger, nullable=False, index=True),
        sa.Column("call", sa.BigInteger, index=True),
        sa.Column("turn", sa.Text, nullable=False),
    )
