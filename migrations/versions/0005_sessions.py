"""Whose a conversation is, how large it got, and what it and its cache misses cost. How often a route is close.

Older turns did not record their output, so they stay without a price.
"""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

_COLUMNS: dict[str, dict[type[sa.types.TypeEngine[Any]], str]] = {
    "conversations": {
        sa.Text: "agent project parent",
        sa.BigInteger: "started_at peak_tokens",
        sa.Integer: "cache_misses unpriced_turns",
        sa.Float: "cost_usd wasted_usd",
    },
    "routes": {sa.Float: "close_before close_after"},
    "turns": {sa.BigInteger: "at", sa.Float: "cost_usd wasted_usd", sa.Text: "miss_cause"},
}


def upgrade() -> None:
    for table, columns in _COLUMNS.items():
        for kind, names in columns.items():
            for name in names.split():
                op.add_column(table, sa.Column(name, kind))
    op.execute(f"UPDATE turns SET at = {_number('at')}")
    own_turns = "FROM turns WHERE conversation_id = conversations.id"
    op.execute(
        f"""UPDATE conversations SET
            started_at = (SELECT min(at) {own_turns}),
            peak_tokens = (SELECT max(coalesce({_number("prompt_tokens")}, {_number("predicted")})) {own_turns}),
            unpriced_turns = turn_count"""
    )
    # A route's summary is made again when the list is next read.
    op.execute("UPDATE routes SET learner_version = NULL")
    op.create_index("ix_conversations_parent", "conversations", ["parent"])
    op.create_index("ix_turns_at", "turns", ["at"])


def _number(field: str) -> str:
    """A field of a turn's JSON."""
    if op.get_bind().dialect.name == "sqlite":
        return f"json_extract(turn, '$.{field}')"
    return f"CAST(CAST(turn AS json) ->> '{field}' AS bigint)"
