"""The first schema."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None


def _columns(of: Any, names: str, key: bool = False) -> list[sa.Column[Any]]:
    return [sa.Column(name, of, nullable=False, primary_key=key) for name in names.split()]


def upgrade() -> None:
    op.create_table(
        "trajectories",
        *_columns(sa.BigInteger().with_variant(sa.Integer, "sqlite"), "number", key=True),
        *_columns(sa.Integer, "version"),
        *_columns(sa.Double, "saved_at"),
        *_columns(sa.BigInteger, "bytes"),
        *_columns(sa.LargeBinary, "id"),
        *_columns(sa.Text, "name agent_id service environment tenant status grade user_id session_id"),
        *_columns(sa.BigInteger, "start_ns end_ns steps llm_calls unpriced_calls tool_calls"),
        *_columns(sa.BigInteger, "input_tokens output_tokens cache_read_tokens cache_write_tokens"),
        *_columns(sa.Double, "cost_usd"),
        *_columns(sa.Text, "anomalies"),
        *_columns(sa.Boolean, "absorbed"),
        sqlite_autoincrement=True,
    )
    active = sa.text("status IN ('running', 'waiting')")
    op.create_index("trajectories_id", "trajectories", ["id"], unique=True)
    op.create_index("trajectories_active", "trajectories", ["number"], sqlite_where=active, postgresql_where=active)
    op.create_table(
        "segments",
        *_columns(sa.BigInteger, "trajectory", key=True),
        *_columns(sa.Integer, "version", key=True),
        *_columns(sa.LargeBinary, "steps spans"),
    )
    op.create_table(
        "sessions",
        *_columns(sa.Text, "id environment tenant", key=True),
        *_columns(sa.Text, "agent_id"),
        *_columns(sa.Integer, "day"),
        *_columns(sa.BigInteger, "last_ns tokens"),
        *_columns(sa.Double, "saved_at"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "baselines",
        *_columns(sa.Integer, "day", key=True),
        *_columns(sa.Text, "environment tenant agent_id measure", key=True),
        *_columns(sa.Integer, "bucket", key=True),
        *_columns(sa.BigInteger, "count"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "checkpoints",
        *_columns(sa.Text, "writer", key=True),
        *_columns(sa.BigInteger, "number", key=True),
        *_columns(sa.LargeBinary, "state"),
    )
    op.create_table(
        "stops",
        *_columns(sa.LargeBinary, "trace_id", key=True),
        *_columns(sa.Text, "who reason code result"),
        *_columns(sa.Double, "ordered_at"),
        sa.Column("acknowledged_at", sa.Double),
    )
    op.create_table(
        "holds",
        *_columns(sa.Text, "id", key=True),
        *_columns(sa.Text, "kind subject source reason code episode"),
        sa.Column("environment", sa.Text),
        sa.Column("tenant", sa.Text),
        sa.Column("until", sa.Double),
        *_columns(sa.Boolean, "lifted"),
    )
    op.create_table(
        "audit",
        *_columns(sa.BigInteger().with_variant(sa.Integer, "sqlite"), "number", key=True),
        *_columns(sa.Double, "time"),
        *_columns(sa.Text, "who action target reason result"),
    )
    op.create_table(
        "daily_spend",
        *_columns(sa.Integer, "day", key=True),
        *_columns(sa.Text, "environment tenant agent_id model user_id", key=True),
        *_columns(sa.Double, "cost_usd assumed_usd"),
        *_columns(sa.BigInteger, "calls unpriced_calls input_tokens output_tokens"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "recent_spend",
        *_columns(sa.BigInteger, "slot", key=True),
        *_columns(sa.Text, "environment tenant agent_id", key=True),
        *_columns(sa.Double, "usd"),
        sqlite_with_rowid=False,
    )
