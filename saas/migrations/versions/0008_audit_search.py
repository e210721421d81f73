"""Finding audit entries. `old_audit` indexes those that are stored already."""

import sqlalchemy as sa
from alembic import op

from backends.sql.types import ID, WORD

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    kind = sa.Column("kind", WORD, nullable=False, server_default="unindexed")
    op.add_column("audit_entries", kind)
    for name, columns in {
        "action": ["action", "id"],
        "kind": ["kind", "id"],
        "request": ["request_id", "kind"],
    }.items():
        op.create_index(f"ix_audit_entries_{name}", "audit_entries", ["tenant_id", *columns])
    op.create_table(
        "audit_terms",
        sa.Column("tenant_id", sa.BigInteger),
        sa.Column("term", sa.BigInteger),
        sa.Column("id", ID),
        sa.Column("action", WORD, nullable=False),
        sa.PrimaryKeyConstraint("tenant_id", "term", "id", name="pk_audit_terms"),
        sa.Index("ix_audit_terms_action", "tenant_id", "term", "action", "id"),
    )
