"""The transactions table, and its statements."""

from typing import Literal, TypedDict

from sqlalchemy import BigInteger, CheckConstraint, Index, func
from sqlalchemy.orm import Mapped, mapped_column

from backends.sql import GuardedStatement, InsertRow, Statement, TenantModel, get_table, param
from backends.sql.ids import RowIdentity
from backends.sql.listing import paginate_newest_first
from backends.sql.types import CODE, ID, LONG_TEXT, WORD
from saas.records.occurrence import build_list_queries, build_store_index
from saas.records.tables import build_index, build_versioned_update, select_by
from saas.values.numbers import parse_stored_amount

type Status = Literal["succeeded", "pending", "failed", "voided"]


class Tender(TypedDict):
    store_code: str
    order_number: str
    tender_number: int


class NewPayment(Tender):
    amount: str
    currency: str
    payment_method: str
    status: Status
    reference: str | None
    occurred_ms: int | None
    metadata: str


class Payment(RowIdentity, NewPayment):
    """A transaction in the API. In the code, "transaction" means a database transaction."""

    sent_status: Status
    sent_reference: str | None
    sent_amount: str | None
    status_before_void: Status | None
    void_reason: str | None
    balance: int | None
    version: int


def get_refundable_amount(payment: Payment) -> int:
    balance = payment["balance"]
    return parse_stored_amount(payment["amount"]) if balance is None else balance


def get_refunded_amount(payment: Payment) -> int:
    balance = payment["balance"]
    return 0 if balance is None else parse_stored_amount(payment["amount"]) - balance


def build_unpaid_indexes(table: str) -> tuple[Index, Index]:
    """Index the few rows whose `status` is not `succeeded`, by id and by occurrence."""
    where = "status <> 'succeeded'"
    return (
        build_index(f"ix_{table}_unpaid", "status", "id", where=where),
        build_index(f"ix_{table}_unpaid_occurred", "status", "occurred_ms", "id", where=where),
    )


class PaymentModel(TenantModel):
    __tablename__ = "transactions"
    __table_args__ = (
        build_index(
            "uq_transactions_tender", "order_number", "store_code", "tender_number", unique=True
        ),
        # For one store's list, one store's periods, and all stores' periods. None can replace
        # another: `occurred_ms` precedes `id` in the last two, and is NULL only in some rows.
        build_index("ix_transactions_store", "store_code", "id"),
        build_store_index("transactions"),
        build_index("ix_transactions_occurred", "occurred_ms", "id"),
        build_index("ix_transactions_reference", "reference", "id", not_null="reference"),
        *build_unpaid_indexes("transactions"),
    )

    id: Mapped[str] = mapped_column(ID, primary_key=True)
    store_code: Mapped[str] = mapped_column(CODE)
    order_number: Mapped[str] = mapped_column(CODE)
    amount: Mapped[str] = mapped_column(WORD)
    """Decimal text, with the currency's decimals. SQLite has no exact numeric type."""
    currency: Mapped[str] = mapped_column(WORD)
    payment_method: Mapped[str] = mapped_column(CODE)
    metadata_json: Mapped[str] = mapped_column("metadata", LONG_TEXT)
    created_ms: Mapped[int] = mapped_column(BigInteger)
    tender_number: Mapped[int] = mapped_column(server_default="1")
    status: Mapped[str] = mapped_column(WORD, server_default="succeeded")
    reference: Mapped[str | None] = mapped_column(CODE)
    sent_status: Mapped[str] = mapped_column(WORD, server_default="succeeded")
    """A retry is compared with this and `sent_reference`. Settlement changes neither."""
    sent_reference: Mapped[str | None] = mapped_column(CODE)
    occurred_ms: Mapped[int | None] = mapped_column(BigInteger)
    balance: Mapped[int | None] = mapped_column(
        BigInteger, CheckConstraint("balance >= 0", "balance")
    )
    """The refundable amount in ten-thousandths. NULL until the first refund."""
    version: Mapped[int] = mapped_column(server_default="1")
    sent_amount: Mapped[str | None] = mapped_column(WORD)
    """The amount of the create, for its retries. NULL unless settlement gave an `amount`."""
    status_before_void: Mapped[str | None] = mapped_column(WORD)
    """The retry of a settlement is compared with it. NULL unless `status` is `voided`."""
    void_reason: Mapped[str | None] = mapped_column(LONG_TEXT)


transactions = get_table(PaymentModel)

_columns = transactions.c
BY_ID = Statement[Payment](select_by(transactions, "id"))
BY_ORDER = Statement[Payment](select_by(transactions, "order_number", "store_code"))
BY_TENDER = Statement[Payment](
    select_by(transactions, "order_number", "store_code", "tender_number")
)
INSERT = InsertRow(transactions)
SETTLE = GuardedStatement(
    build_versioned_update(transactions, "status", "reference", "amount", "sent_amount")
)
VOID = GuardedStatement(
    build_versioned_update(transactions, "status", "status_before_void", "void_reason")
)
_balance = func.coalesce(_columns.balance, param(_columns.balance, "initial_balance"))
_new_balance = _balance - param(_columns.balance, "refund")
REFUND = GuardedStatement(build_versioned_update(transactions).values(balance=_new_balance))

LISTINGS = build_list_queries(
    transactions,
    paginate_newest_first(
        transactions,
        *("store_code", "order_number", "status", "reference"),
        selective=["order_number", "store_code"],
        flags={"unpaid": _columns.status != "succeeded"},
    ),
    selective=["order_number", "reference"],
)
