"""The refunds table, and its statements."""

from typing import Literal

from sqlalchemy import BigInteger, CheckConstraint
from sqlalchemy.orm import Mapped, mapped_column

from backends.sql import (
    GuardedStatement,
    InsertRow,
    Statement,
    TenantModel,
    build_tenant_filter,
    get_table,
)
from backends.sql.ids import RowIdentity
from backends.sql.listing import paginate_newest_first
from backends.sql.types import CODE, ID, LONG_TEXT, WORD
from saas.records.occurrence import build_list_queries, build_store_index
from saas.records.tables import build_index, build_versioned_update, select_by
from saas.records.transactions.models import Tender, build_unpaid_indexes, transactions

type Status = Literal["succeeded", "voided"]


class Refund(RowIdentity, Tender):
    refund_number: str
    transaction_id: str
    amount: int
    sent_amount: int | None
    currency: str
    payment_method: str
    reason: str | None
    occurred_ms: int | None
    metadata: str
    status: Status
    version: int
    void_reason: str | None
    sale_payment_method: str | None


class RefundModel(TenantModel):
    """Denormalizes the transaction's immutable columns, so that lists and totals need no join."""

    __tablename__ = "refunds"
    __table_args__ = (
        CheckConstraint("amount > 0", "amount"),
        build_index("uq_refunds_number", "transaction_id", "refund_number", unique=True),
        build_index("ix_refunds_store", "store_code", "id"),
        build_store_index("refunds"),
        build_index("ix_refunds_occurred", "occurred_ms", "id"),
        *build_unpaid_indexes("refunds"),
    )

    id: Mapped[str] = mapped_column(ID, primary_key=True)
    refund_number: Mapped[str] = mapped_column(CODE)
    transaction_id: Mapped[str] = mapped_column(ID)
    store_code: Mapped[str] = mapped_column(CODE)
    order_number: Mapped[str] = mapped_column(CODE)
    tender_number: Mapped[int]
    amount: Mapped[int] = mapped_column(BigInteger)
    """In ten-thousandths."""
    sent_amount: Mapped[int | None] = mapped_column(BigInteger)
    """NULL if the requested amount was "all"."""
    currency: Mapped[str] = mapped_column(WORD)
    payment_method: Mapped[str] = mapped_column(CODE)
    reason: Mapped[str | None] = mapped_column(LONG_TEXT)
    occurred_ms: Mapped[int | None] = mapped_column(BigInteger)
    metadata_json: Mapped[str] = mapped_column("metadata", LONG_TEXT)
    created_ms: Mapped[int] = mapped_column(BigInteger)
    status: Mapped[str] = mapped_column(WORD, server_default="succeeded")
    version: Mapped[int] = mapped_column(server_default="1")
    void_reason: Mapped[str | None] = mapped_column(LONG_TEXT)
    sale_payment_method: Mapped[str | None] = mapped_column(CODE)
    """The default for a retry's `payment_method`. NULL if that of the refund equals it."""


refunds = get_table(RefundModel)

BY_ID = Statement[Refund](select_by(refunds, "id"))
OF_TRANSACTION = Statement[Refund](select_by(refunds, "transaction_id", "refund_number"))
OF_ORDER = Statement[Refund](
    select_by(refunds, "refund_number").where(
        build_tenant_filter(transactions, "order_number", "store_code"),
        refunds.c.transaction_id == transactions.c.id,
    )
)
INSERT = InsertRow(refunds)
VOID = GuardedStatement(build_versioned_update(refunds, "status", "void_reason"))
LISTINGS = build_list_queries(
    refunds,
    paginate_newest_first(
        refunds,
        *("transaction_id", "store_code", "status"),
        selective=["transaction_id"],
        flags={"unpaid": refunds.c.status != "succeeded"},
    ),
    selective=["transaction_id"],
)
