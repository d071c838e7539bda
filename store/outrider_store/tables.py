"""Today's schema. A test holds the migrations to it."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TextClause,
    text,
)

metadata = MetaData()

IS_ACTIVE: TextClause = text("status IN ('running', 'waiting')")

trajectories = Table(
    "trajectories",
    metadata,
    # In order of first saving. SQLite numbers only a plain INTEGER by itself.
    Column("number", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("version", Integer, nullable=False),
    Column("saved_at", Double, nullable=False),
    Column("bytes", BigInteger, nullable=False),
    Column("id", LargeBinary, nullable=False),
    *(
        Column(name, Text, nullable=False)
        for name in ("name", "agent_id", "service", "environment", "tenant", "status", "grade", "user_id", "session_id")
    ),
    *(
        Column(name, BigInteger, nullable=False)
        for name in (
            "start_ns",
            "end_ns",
            "steps",
            "llm_calls",
            "unpriced_calls",
            "tool_calls",
            "input_tokens",
            "output_tokens",
            "cache_read_tokens",
            "cache_write_tokens",
        )
    ),
    Column("cost_usd", Double, nullable=False),
    Column("anomalies", Text, nullable=False),
    Column("absorbed", Boolean, nullable=False),
    Index("trajectories_id", "id", unique=True),
    Index("trajectories_active", "number", sqlite_where=IS_ACTIVE, postgresql_where=IS_ACTIVE),
    sqlite_autoincrement=True,
)

# Append-only: the steps that one save added to one trajectory, and their spans.
segments = Table(
    "segments",
    metadata,
    Column("trajectory", BigInteger, primary_key=True),
    Column("version", Integer, primary_key=True),
    Column("steps", LargeBinary, nullable=False),
    Column("spans", LargeBinary, nullable=False),
)

sessions = Table(
    "sessions",
    metadata,
    Column("id", Text, primary_key=True),
    Column("environment", Text, primary_key=True),
    Column("tenant", Text, primary_key=True),
    Column("agent_id", Text, nullable=False),
    Column("day", Integer, nullable=False),
    Column("last_ns", BigInteger, nullable=False),
    Column("tokens", BigInteger, nullable=False),
    Column("saved_at", Double, nullable=False),
    sqlite_with_rowid=False,
)

baselines = Table(
    "baselines",
    metadata,
    Column("day", Integer, primary_key=True),
    Column("environment", Text, primary_key=True),
    Column("tenant", Text, primary_key=True),
    Column("agent_id", Text, primary_key=True),
    Column("measure", Text, primary_key=True),
    Column("bucket", Integer, primary_key=True),
    Column("count", BigInteger, nullable=False),
    sqlite_with_rowid=False,
)

# One replica's own progress: a whole state, and then what each later save changed.
checkpoints = Table(
    "checkpoints",
    metadata,
    Column("writer", Text, primary_key=True),
    Column("number", BigInteger, primary_key=True),
    Column("state", LargeBinary, nullable=False),
)

stops = Table(
    "stops",
    metadata,
    Column("trace_id", LargeBinary, primary_key=True),
    *(Column(name, Text, nullable=False) for name in ("who", "reason", "code", "result")),
    Column("ordered_at", Double, nullable=False),
    Column("acknowledged_at", Double),
)

holds = Table(
    "holds",
    metadata,
    Column("id", Text, primary_key=True),
    *(Column(name, Text, nullable=False) for name in ("kind", "subject", "source", "reason", "code", "episode")),
    Column("environment", Text),
    Column("tenant", Text),
    Column("until", Double),
    Column("lifted", Boolean, nullable=False),
)

audit = Table(
    "audit",
    metadata,
    Column("number", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("time", Double, nullable=False),
    *(Column(name, Text, nullable=False) for name in ("who", "action", "target", "reason", "result")),
)

daily_spend = Table(
    "daily_spend",
    metadata,
    Column("day", Integer, primary_key=True),
    *(Column(name, Text, primary_key=True) for name in ("environment", "tenant", "agent_id", "model", "user_id")),
    *(Column(name, Double, nullable=False) for name in ("cost_usd", "assumed_usd")),
    *(
        Column(name, BigInteger, nullable=False)
        for name in ("calls", "unpriced_calls", "input_tokens", "output_tokens")
    ),
    sqlite_with_rowid=False,
)

# The last hour, finely enough for a window that rolls.
recent_spend = Table(
    "recent_spend",
    metadata,
    Column("slot", BigInteger, primary_key=True),
    *(Column(name, Text, primary_key=True) for name in ("environment", "tenant", "agent_id")),
    Column("usd", Double, nullable=False),
    sqlite_with_rowid=False,
)
