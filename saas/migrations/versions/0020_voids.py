"""Voids of transactions and refunds, final amounts, and a refund's own payment method."""

import sqlalchemy as sa
from alembic import op

from backends.sql.models import only_where
from backends.sql.types import CODE, LONG_TEXT, WORD

revision = "0020"
down_revision = "0019"


def upgrade() -> None:
    for column in (
        sa.Column("status", WORD, nullable=False, server_default="succeeded"),
        sa.Column("version", sa.Integer, nullable=False, server_default="1"),
        sa.Column("void_reason", LONG_TEXT),
        sa.Column("sale_payment_method", CODE),
    ):
        op.add_column("refunds", column)
    for name, columns in (
        ("ix_refunds_unpaid", ["id"]),
        ("ix_refunds_unpaid_occurred", ["occurred_ms", "id"]),
    ):
        where = only_where("status <> 'succeeded'")
        op.create_index(name, "refunds", ["tenant_id", "status", *columns], **where)
    op.add_column("transactions", sa.Column("sent_amount", WORD))
    op.add_column("transactions", sa.Column("status_before_void", WORD))
    op.add_column("transactions", sa.Column("void_reason", LONG_TEXT))
