"""Leases, attempts and results of claims."""

import sqlalchemy as sa
from alembic import op

from backends.sql.types import LONG_TEXT
from saas.migrations.frozen.queries import declare_table

revision = "0019"
down_revision = "0018"

claims = declare_table("claims", "id key scope_digest status attempt")


def upgrade() -> None:
    # Alembic omits a new column's check on SQL Server, and SQLite cannot add one afterwards.
    is_positive = sa.CheckConstraint("attempt > 0", name="ck_claims_attempt")
    attempt = sa.Column("attempt", sa.Integer, is_positive, nullable=False, server_default="1")
    sa.Table("claims", sa.MetaData(), attempt)
    definition = sa.schema.CreateColumn(attempt).compile(dialect=op.get_context().dialect)
    op.execute(f"ALTER TABLE claims ADD {definition}")
    op.add_column("claims", sa.Column("expires_ms", sa.BigInteger))
    op.add_column("claims", sa.Column("result", LONG_TEXT))
    _number_attempts()
    op.drop_index("uq_claims_held", "claims")
    columns = ["tenant_id", "key", "scope_digest", "attempt"]
    op.create_index("uq_claims_attempt", "claims", columns, unique=True)


def _number_attempts() -> None:
    """The held claim of a key goes last, even if a node with a slow clock generated its id."""
    attempt = sa.func.row_number().over(
        partition_by=[claims.c.tenant_id, claims.c.key, claims.c.scope_digest],
        order_by=[sa.case((claims.c.status == "held", 1), else_=0), claims.c.id],
    )
    numbered = sa.select(claims.c.tenant_id, claims.c.id, attempt.label("attempt")).subquery()
    is_same_claim = (claims.c.tenant_id == numbered.c.tenant_id) & (claims.c.id == numbered.c.id)
    update = claims.update().where(is_same_claim, numbered.c.attempt > 1)
    op.execute(update.values(attempt=numbered.c.attempt))
