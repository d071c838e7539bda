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
IS_CUT_SHORT: TextClause = text("status IN ('failed', 'stopped', 'abandoned')")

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
    # The writer that has it open. No other writes the row or counts its steps.
    Column("owner", Text),
    # What a writer that has gone knew of it, until another takes it up.
    Column("marks", LargeBinary),
    Index("trajectories_id", "id", unique=True),
    Index("trajectories_active", "number", sqlite_where=IS_ACTIVE, postgresql_where=IS_ACTIVE),
    Index("trajectories_cut_short", "number", sqlite_where=IS_CUT_SHORT, postgresql_where=IS_CUT_SHORT),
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

# Each journal that has saved here. Only the process with that session may save for it.
writers = Table(
    "writers",
    metadata,
    Column("name", Text, primary_key=True),
    Column("session", Text),
    Column("gone_at", Double),
    Column("spend_number", BigInteger, nullable=False),
    Column("pending_spend", LargeBinary, nullable=False),
)

# The writers that are running, or were until a moment ago. Apart, so that a heartbeat never waits for a save.
replicas = Table(
    "replicas",
    metadata,
    Column("name", Text, primary_key=True),
    Column("beat", BigInteger, nullable=False),
    Column("is_watched", Boolean, nullable=False),
    Column("about", LargeBinary, nullable=False),
)

# Steps on their way to their trajectory's owner, or back to the sender if it has none.
mail = Table(
    "mail",
    metadata,
    Column("number", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("trace_id", LargeBinary, nullable=False),
    Column("sender", Text, nullable=False),
    Column("steps", LargeBinary, nullable=False),
)

# Questions from one replica to another, and their answers.
messages = Table(
    "messages",
    metadata,
    Column("number", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("recipient", Text, nullable=False),
    Column("body", LargeBinary, nullable=False),
)

# What each save added to the spend, so that the other replicas need not read all of it again.
spend_news = Table(
    "spend_news",
    metadata,
    Column("writer", Text, primary_key=True),
    Column("number", BigInteger, primary_key=True),
    Column("saved_at", Double, nullable=False),
    Column("settled", LargeBinary, nullable=False),
)

# Work that only one replica may do.
claims = Table("claims", metadata, Column("name", Text, primary_key=True), Column("until", Double, nullable=False))

figures = Table(
    "figures", metadata, Column("name", Text, primary_key=True), Column("number", BigInteger, nullable=False)
)

stops = Table(
    "stops",
    metadata,
    Column("trace_id", LargeBinary, primary_key=True),
    *(Column(name, Text, nullable=False) for name in ("who", "reason", "code", "result")),
    Column("ordered_at", Double, nullable=False),
    Column("acknowledged_at", Double),
    Column("revision", BigInteger),
    Index("stops_revision", "revision"),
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
