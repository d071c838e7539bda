"""Sampling's part of today's schema."""

from sqlalchemy import BigInteger, Column, Double, Integer, LargeBinary, Table, Text

from outrider_store.tables import metadata

# A row lives as long as its trajectory's.
verdicts = Table(
    "sampling_verdicts",
    metadata,
    Column("id", LargeBinary, primary_key=True),
    Column("verdict", Integer, nullable=False),
    # The first replica that had spans of it, if any, and how much of that one's journal the verdict accounts for.
    Column("writer", Text, nullable=False),
    Column("position", BigInteger, nullable=False),
)

clocks = Table(
    "sampling_clocks",
    metadata,
    Column("id", LargeBinary, primary_key=True),  # a digest of the next five, which may be too long for an index
    *(Column(name, Text, nullable=False) for name in ("environment", "tenant", "kind", "name", "version")),
    Column("started_at", Double, nullable=False),
    Column("saved_at", Double, nullable=False),
)

failed_sessions = Table(
    "sampling_failed_sessions",
    metadata,
    *(Column(name, Text, primary_key=True) for name in ("id", "environment", "tenant")),
    Column("saved_at", Double, nullable=False),
)

# Traces are spread evenly over the replicas, so each ranks by its own, and a new one starts from another's.
costs = Table(
    "sampling_costs",
    metadata,
    *(Column(name, Text, primary_key=True) for name in ("agent_id", "environment", "tenant", "writer")),
    Column("costs", LargeBinary, nullable=False),
    Column("saved_at", Double, nullable=False),
)
