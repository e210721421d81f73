"""Saved replies, and the record that each event is about."""

import sqlalchemy as sa
from alembic import op

from backends.sql.types import DIGEST, ID, LONG_TEXT

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    # The sequencer's turn. It locks the two tables below in the other order.
    op.execute("UPDATE sequencer SET turns = turns + 1")
    op.create_table(
        "saved_replies",
        sa.Column("digest", DIGEST),
        sa.Column("tenant_id", sa.BigInteger, nullable=False),
        sa.Column("fingerprint", DIGEST, nullable=False),
        sa.Column("salt", DIGEST, nullable=False),
        sa.Column("data", LONG_TEXT, nullable=False),
        sa.Column("expires_ms", sa.BigInteger, nullable=False),
        sa.PrimaryKeyConstraint("digest", name="pk_saved_replies"),
        sa.Index("ix_saved_replies_expiry", "expires_ms"),
    )
    op.add_column("events", sa.Column("record_id", ID))
    op.create_index("ix_events_record", "events", ["tenant_id", "record_id", "position"])
    op.add_column("outbox", sa.Column("record_id", ID))  # Last, as it stops every write.
