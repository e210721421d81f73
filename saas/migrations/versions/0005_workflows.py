"""Tenders, refunds, movements, corrections, notes and claims.

Each new column of an old table has a default or may be NULL, for the last release's inserts.
"""

from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.schema import CreateColumn

from backends.sql.models import only_where, unless_null
from backends.sql.types import CODE, DIGEST, ID, LONG_CODE, LONG_TEXT, NAME, WORD

revision = "0005"
down_revision = "0004"


def _required(name: str, kind: Any, default: str | None = None) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False, server_default=default)


def _index(name: str, table: str, *columns: str, **options: Any) -> None:
    op.create_index(name, table, ["tenant_id", *columns], **options)


def _store_index(table: str) -> None:
    columns = ("store_code", "occurred_ms", "id")
    _index(f"ix_{table}_store_occurred", table, *columns, **unless_null("store_code"))


def _records(table: str, *parts: Any) -> None:
    op.create_table(
        table,
        sa.Column("tenant_id", sa.BigInteger),
        sa.Column("id", ID),
        *parts,
        _required("created_ms", sa.BigInteger),
        sa.PrimaryKeyConstraint("tenant_id", "id", name=f"pk_{table}"),
    )


def upgrade() -> None:
    _refunds()
    _movements()
    _corrections()
    _notes()
    _claims()
    # The old tables come last, as each stops its writes until the commit.
    _repairs()
    op.add_column("receipts", sa.Column("metadata", LONG_TEXT))
    _transactions()


def _transactions() -> None:
    for column in (
        _required("tender_number", sa.Integer, "1"),
        _required("status", WORD, "succeeded"),
        sa.Column("reference", CODE),
        _required("sent_status", WORD, "succeeded"),
        sa.Column("sent_reference", CODE),
        sa.Column("occurred_ms", sa.BigInteger),
        _required("version", sa.Integer, "1"),
    ):
        op.add_column("transactions", column)
    # SQLite can add a check only with its column, and Alembic leaves such a one out on SQL Server.
    not_negative = sa.CheckConstraint("balance >= 0", name="ck_transactions_balance")
    balance = sa.Table(
        "transactions", sa.MetaData(), sa.Column("balance", sa.BigInteger, not_negative)
    ).c.balance
    definition = CreateColumn(balance).compile(dialect=op.get_context().dialect)
    op.execute(f"ALTER TABLE transactions ADD {definition}")
    tender = ("order_number", "store_code", "tender_number")
    _index("uq_transactions_tender", "transactions", *tender, unique=True)
    op.drop_index("uq_transactions_order", "transactions")
    _store_index("transactions")
    _index("ix_transactions_occurred", "transactions", "occurred_ms", "id")
    _index(
        "ix_transactions_reference", "transactions", "reference", "id", **unless_null("reference")
    )
    _index(
        "ix_transactions_unpaid",
        "transactions",
        "status",
        "id",
        **only_where("status <> 'succeeded'"),
    )
    _index(
        "ix_transactions_unpaid_occurred",
        "transactions",
        *("status", "occurred_ms", "id"),
        **only_where("status <> 'succeeded'"),
    )


def _refunds() -> None:
    _records(
        "refunds",
        _required("refund_number", CODE),
        _required("transaction_id", ID),
        _required("store_code", CODE),
        _required("order_number", CODE),
        _required("tender_number", sa.Integer),
        _required("amount", sa.BigInteger),
        sa.Column("sent_amount", sa.BigInteger),
        _required("currency", WORD),
        _required("payment_method", CODE),
        sa.Column("reason", LONG_TEXT),
        sa.Column("occurred_ms", sa.BigInteger),
        _required("metadata", LONG_TEXT),
        sa.CheckConstraint("amount > 0", name="ck_refunds_amount"),
    )
    _index("uq_refunds_number", "refunds", "transaction_id", "refund_number", unique=True)
    _index("ix_refunds_store", "refunds", "store_code", "id")
    _store_index("refunds")
    _index("ix_refunds_occurred", "refunds", "occurred_ms", "id")


def _movements() -> None:
    _records(
        "movements",
        _required("movement_number", CODE),
        _required("kind", WORD),
        sa.Column("operator", NAME),
        _required("metadata", LONG_TEXT),
        _required("status", WORD),
        _required("fingerprint", DIGEST),
        _required("version", sa.Integer),
    )
    _index("uq_movements_number", "movements", "movement_number", unique=True)
    _index("ix_movements_kind", "movements", "kind", "id")
    items = "movement_items"
    op.create_table(
        items,
        sa.Column("tenant_id", sa.BigInteger),
        sa.Column("movement_id", ID),
        sa.Column("position", sa.Integer),
        _required("kind", WORD),
        _required("sku", CODE),
        sa.Column("batch_number", CODE),
        _required("location", CODE),
        sa.Column("to_location", CODE),
        _required("quantity", sa.BigInteger),
        sa.Column("expected_quantity", sa.BigInteger),
        sa.PrimaryKeyConstraint("tenant_id", "movement_id", "position", name=f"pk_{items}"),
    )
    _index(f"ix_{items}_sku", items, "sku", "movement_id")
    _index(f"ix_{items}_location", items, "location", "movement_id")
    _index(
        f"ix_{items}_to_location", items, "to_location", "movement_id", **unless_null("to_location")
    )


def _corrections() -> None:
    _records(
        "corrections",
        _required("correction_number", CODE),
        _required("line_id", ID),
        _required("receipt_id", ID),
        _required("sku", CODE),
        sa.Column("batch_number", CODE),
        _required("previous_quantity", sa.BigInteger),
        _required("quantity", sa.BigInteger),
        sa.Column("reason", LONG_TEXT),
    )
    _index("uq_corrections_number", "corrections", "correction_number", unique=True)
    _index("ix_corrections_receipt", "corrections", "receipt_id", "id")


def _repairs() -> None:
    op.add_column("repairs", sa.Column("started_ms", sa.BigInteger))
    op.add_column("repairs", sa.Column("resolution", LONG_TEXT))
    op.add_column("repairs", sa.Column("metadata", LONG_TEXT))
    for name, test in (("started", "IS NOT NULL"), ("unstarted", "IS NULL")):
        where = only_where(f"started_ms {test}")
        _index(f"ix_repairs_{name}", "repairs", "id", mssql_include=["started_ms"], **where)


def _notes() -> None:
    _records(
        "notes", _required("repair_id", ID), _required("text", LONG_TEXT), sa.Column("author", NAME)
    )
    _index("ix_notes_repair", "notes", "repair_id", "id")


def _claims() -> None:
    _records(
        "claims",
        _required("scope", CODE),
        _required("scope_digest", DIGEST),
        _required("key", LONG_CODE),
        _required("status", WORD),
        _required("metadata", LONG_TEXT),
        _required("version", sa.Integer),
    )
    _index(
        "uq_claims_held",
        "claims",
        "key",
        "scope_digest",
        unique=True,
        **only_where("status = 'held'"),
    )
    _index("ix_claims_key", "claims", "key", "id")
    _index("ix_claims_scope", "claims", "scope_digest", "id")
    _index("ix_claims_scope_status", "claims", "scope_digest", "status", "id")
    _index("ix_claims_status", "claims", "status", "id")
