"""What replicas share."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "4"
down_revision = "3"

_COUNTED = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def _table(name: str, key: dict[str, Any], optional: dict[str, Any] | None = None, **required: Any) -> None:
    op.create_table(
        name,
        *(sa.Column(column, of, primary_key=True) for column, of in key.items()),
        *(sa.Column(column, of) for column, of in (optional or {}).items()),
        *(sa.Column(column, of, nullable=False) for column, of in required.items()),
    )


def upgrade() -> None:
    op.add_column("trajectories", sa.Column("owner", sa.Text))
    op.add_column("trajectories", sa.Column("marks", sa.LargeBinary))
    op.add_column("stops", sa.Column("revision", sa.BigInteger))
    op.create_index("stops_revision", "stops", ["revision"])
    by_name = {"name": sa.Text}
    when_gone = {"session": sa.Text, "gone_at": sa.Double}
    _table("writers", by_name, when_gone, spend_number=sa.BigInteger, pending_spend=sa.LargeBinary)
    _table("replicas", by_name, beat=sa.BigInteger, is_watched=sa.Boolean, about=sa.LargeBinary)
    _table("mail", {"number": _COUNTED}, trace_id=sa.LargeBinary, sender=sa.Text, steps=sa.LargeBinary)
    _table("messages", {"number": _COUNTED}, recipient=sa.Text, body=sa.LargeBinary)
    _table("spend_news", {"writer": sa.Text, "number": sa.BigInteger}, saved_at=sa.Double, settled=sa.LargeBinary)
    _table("claims", by_name, until=sa.Double)
    _table("figures", by_name, number=sa.BigInteger)
    if op.get_bind().dialect.name == "postgresql":
        # These are compressed already, and trying again costs PostgreSQL more than storing them.
        op.execute("ALTER TABLE segments ALTER spans SET STORAGE EXTERNAL")
        op.execute("ALTER TABLE mail ALTER steps SET STORAGE EXTERNAL")
