"""Finds the few trajectories that did not complete. The others never enter this index, so ingest pays little."""

import sqlalchemy as sa
from alembic import op

revision = "5"
down_revision = "4"


def upgrade() -> None:
    ended = sa.text("status IN ('failed', 'stopped', 'abandoned')")
    op.create_index("trajectories_cut_short", "trajectories", ["number"], sqlite_where=ended, postgresql_where=ended)
