"""Conversations' edits and cache baselines."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "conversations",
        sa.Column("id_digest", sa.String(32), primary_key=True),
        sa.Column("part", sa.String(16), primary_key=True),
        sa.Column("version", sa.BigInteger, nullable=False),
        sa.Column("used_at", sa.BigInteger, nullable=False, index=True),
        sa.Column("state", sa.LargeBinary, nullable=False),
    )
