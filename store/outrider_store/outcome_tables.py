"""The outcome log's tables."""

from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, LargeBinary, Table, Text, text

from outrider_store.tables import metadata

_Serial = BigInteger().with_variant(Integer, "sqlite")


def _partial(name: str, condition: str, *columns: str) -> Index:
    return Index(name, *columns, sqlite_where=text(condition), postgresql_where=text(condition))


# Narrow, so that a scan of a million is short.
outcomes = Table(
    "outcomes",
    metadata,
    Column("number", _Serial, primary_key=True),
    Column("id", LargeBinary, nullable=False),
    Column("saved_at", Double, nullable=False),
    *(
        Column(name, Text, nullable=False)
        for name in ("agent_id", "service", "environment", "tenant", "status", "user_id", "session_id", "anomalies")
    ),
    *(Column(name, BigInteger, nullable=False) for name in ("start_ns", "end_ns")),
    Column("due", Boolean, nullable=False),  # there is content or a remark that it does not reflect yet
    Column("erased", Boolean, nullable=False),
    Column("bytes", BigInteger, nullable=False),  # of its texts and remarks
    Column("weakness", Double),  # its lowest score, negated: one walk of the index then gives the newest among equals
    Column("asked", BigInteger),  # a fingerprint of who was asked what
    Index("outcomes_id", "id", unique=True),
    _partial("outcomes_session", "session_id <> ''", "session_id", "start_ns"),
    _partial("outcomes_weakest", "weakness IS NOT NULL", "weakness", "number"),
    _partial("outcomes_due", "due", "number"),
    sqlite_autoincrement=True,
)

texts = Table(
    "outcome_texts",
    metadata,
    Column("number", _Serial, primary_key=True, autoincrement=False),
    Column("checks", LargeBinary, nullable=False),
    Column("request", Text),
    Column("response", Text),
)

# Feedback and scores. They may come before their trajectory.
remarks = Table(
    "outcome_remarks",
    metadata,
    Column("id", LargeBinary, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("time_ns", BigInteger, nullable=False),
    Column("trace_id", LargeBinary),
    *(Column(name, Text, nullable=False) for name in ("session_id", "response_id")),
    *(Column(name, Text) for name in ("environment", "tenant")),
    *(Column(name, Text, nullable=False) for name in ("name", "judge", "version", "label", "text")),
    *(Column(name, Double) for name in ("score", "value")),
    Column("saved_at", Double, nullable=False),
    Column("seek_at", Double),  # when to look for the trajectory of its session or response id
    Column("counted", Boolean, nullable=False),  # it has reached a record, and the metrics
    Index("outcome_remarks_trace", "trace_id"),
    _partial("outcome_remarks_session", "session_id <> ''", "session_id", "time_ns"),
    _partial("outcome_remarks_sought", "seek_at IS NOT NULL", "seek_at"),
    _partial("outcome_remarks_waiting", "NOT counted", "saved_at"),
)

# Of the content in log events, each span's last user message and its answer.
logged = Table(
    "outcome_logged",
    metadata,
    Column("trace_id", LargeBinary, primary_key=True),
    Column("span_id", LargeBinary, primary_key=True),
    Column("is_answer", Boolean, primary_key=True),
    Column("time_ns", BigInteger, nullable=False),
    Column("saved_at", Double, nullable=False),
    Column("bytes", Integer, nullable=False),
    Column("text", Text, nullable=False),
    Index("outcome_logged_age", "saved_at", "bytes"),
)

# Traces that have just had a remark or a log event. A record and a remark that are saved at the same time do not
# see each other, so this is looked at for a while.
news = Table(
    "outcome_news",
    metadata,
    Column("number", _Serial, primary_key=True),
    Column("id", LargeBinary, nullable=False),
    Column("saved_at", Double, nullable=False),
    Index("outcome_news_id", "id"),
    sqlite_autoincrement=True,
)

# What a replica has yet to add to its counters. The save that holds the counters deletes it.
tallies = Table(
    "outcome_tallies",
    metadata,
    Column("number", _Serial, primary_key=True),
    Column("writer", Text, nullable=False),
    Column("saved_at", Double, nullable=False),
    Column("counts", LargeBinary, nullable=False),
    sqlite_autoincrement=True,
)

judge_queue = Table(
    "judge_queue",
    metadata,
    Column("number", _Serial, primary_key=True, autoincrement=False),  # of the outcome
    Column("saved_at", Double, nullable=False),
    Column("due_at", Double, nullable=False),
    Column("attempts", Integer, nullable=False),
)

judge_spend = Table(
    "judge_spend",
    metadata,
    Column("day", Integer, primary_key=True, autoincrement=False),
    Column("usd", Double, nullable=False),  # calls in flight count at the most that they can cost
)
