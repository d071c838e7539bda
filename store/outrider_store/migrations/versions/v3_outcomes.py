"""The outcome log."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "3"
down_revision = "2"

_Serial = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def _columns(of: Any, names: str, nullable: bool = False, **more: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, of, nullable=nullable, **more) for name in names.split()]


def upgrade() -> None:
    op.create_table(
        "outcomes",
        *_columns(_Serial, "number", primary_key=True),
        *_columns(sa.LargeBinary, "id"),
        *_columns(sa.Double, "saved_at"),
        *_columns(sa.Text, "agent_id service environment tenant status user_id session_id anomalies"),
        *_columns(sa.BigInteger, "start_ns end_ns"),
        *_columns(sa.Boolean, "due erased"),
        *_columns(sa.BigInteger, "bytes"),
        *_columns(sa.Double, "weakness", nullable=True),
        *_columns(sa.BigInteger, "asked", nullable=True),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "outcome_texts",
        *_columns(_Serial, "number", primary_key=True, autoincrement=False),
        *_columns(sa.LargeBinary, "checks"),
        *_columns(sa.Text, "request response", nullable=True),
    )
    op.create_table(
        "outcome_remarks",
        *_columns(sa.LargeBinary, "id", primary_key=True),
        *_columns(sa.Text, "kind"),
        *_columns(sa.BigInteger, "time_ns"),
        *_columns(sa.LargeBinary, "trace_id", nullable=True),
        *_columns(sa.Text, "session_id response_id"),
        *_columns(sa.Text, "environment tenant", nullable=True),
        *_columns(sa.Text, "name judge version label text"),
        *_columns(sa.Double, "score value", nullable=True),
        *_columns(sa.Double, "saved_at"),
        *_columns(sa.Double, "seek_at", nullable=True),
        *_columns(sa.Boolean, "counted"),
    )
    op.create_table(
        "outcome_logged",
        *_columns(sa.LargeBinary, "trace_id span_id", primary_key=True),
        *_columns(sa.Boolean, "is_answer", primary_key=True),
        *_columns(sa.BigInteger, "time_ns"),
        *_columns(sa.Double, "saved_at"),
        *_columns(sa.Integer, "bytes"),
        *_columns(sa.Text, "text"),
    )
    op.create_table(
        "outcome_news",
        *_columns(_Serial, "number", primary_key=True),
        *_columns(sa.LargeBinary, "id"),
        *_columns(sa.Double, "saved_at"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "outcome_tallies",
        *_columns(_Serial, "number", primary_key=True),
        *_columns(sa.Text, "writer"),
        *_columns(sa.Double, "saved_at"),
        *_columns(sa.LargeBinary, "counts"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "judge_queue",
        *_columns(_Serial, "number", primary_key=True, autoincrement=False),
        *_columns(sa.Double, "saved_at due_at"),
        *_columns(sa.Integer, "attempts"),
    )
    op.create_table(
        "judge_spend",
        *_columns(sa.Integer, "day", primary_key=True, autoincrement=False),
        *_columns(sa.Double, "usd"),
    )
    op.create_index("outcomes_id", "outcomes", ["id"], unique=True)
    op.create_index("outcome_remarks_trace", "outcome_remarks", ["trace_id"])
    op.create_index("outcome_news_id", "outcome_news", ["id"])
    op.create_index("outcome_logged_age", "outcome_logged", ["saved_at", "bytes"])
    for table, name, columns, condition in (
        ("outcomes", "session", "session_id, start_ns", "session_id <> ''"),
        ("outcomes", "weakest", "weakness, number", "weakness IS NOT NULL"),
        ("outcomes", "due", "number", "due"),
        ("outcome_remarks", "session", "session_id, time_ns", "session_id <> ''"),
        ("outcome_remarks", "sought", "seek_at", "seek_at IS NOT NULL"),
        ("outcome_remarks", "waiting", "saved_at", "NOT counted"),
    ):
        op.execute(f"CREATE INDEX {table}_{name} ON {table} ({columns}) WHERE {condition}")
