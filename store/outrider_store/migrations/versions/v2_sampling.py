"""What sampling remembers."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"


def _create(table: str, key: dict[str, Any], **others: Any) -> None:
    columns = {**key, **others}
    op.create_table(
        table, *(sa.Column(name, columns[name], nullable=False, primary_key=name in key) for name in columns)
    )


def _texts(names: str) -> dict[str, Any]:
    return dict.fromkeys(names.split(), sa.Text)


def upgrade() -> None:
    by_id = {"id": sa.LargeBinary}
    _create("sampling_verdicts", by_id, verdict=sa.Integer, writer=sa.Text, position=sa.BigInteger)
    clock = _texts("environment tenant kind name version")
    _create("sampling_clocks", by_id, **clock, started_at=sa.Double, saved_at=sa.Double)
    _create("sampling_failed_sessions", _texts("id environment tenant"), saved_at=sa.Double)
    _create("sampling_costs", _texts("agent_id environment tenant writer"), costs=sa.LargeBinary, saved_at=sa.Double)
