"""`/v1/transactions`."""

from saas.http import Api, Context
from saas.http.exports import ExportRows, add_exports
from saas.records.occurrence_lists import find_rows
from saas.records.transactions import operations, schemas
from saas.records.transactions.models import LISTINGS
from saas.records.transactions.operations import TRANSACTION
from saas.records.transactions.voids import VoidSchema

EXAMPLE = {
    "store_code": "S001",
    "order_number": "A-1001",
    "amount": "12.50",
    "currency": "USD",
    "payment_method": "card",
}

api = Api("Transactions", "One payment transaction per store, order number and tender.", "payments")
api.write(
    "POST",
    "/v1/transactions",
    operations.CreateTransaction,
    request_schema=schemas.NewTransactionSchema(),
    example=EXAMPLE,
)
api.read("/v1/transactions/<id>", TRANSACTION)
api.write(
    "POST",
    "/v1/transactions/<id>/succeed",
    operations.SucceedTransaction,
    request_schema=schemas.SuccessSchema(),
    example={"reference": "ch_3P8x"},
)
api.write(
    "POST",
    "/v1/transactions/<id>/fail",
    operations.FailTransaction,
    request_schema=schemas.SettlementSchema(),
    example={"reference": "ch_3P8x"},
)
api.write(
    "POST",
    "/v1/transactions/<id>/void",
    operations.VoidTransaction,
    request_schema=VoidSchema(),
    example={"reason": "The amount was mistyped."},
)


@api.route_list("/v1/transactions", schemas.TransactionQuery(), TRANSACTION.schema)
@add_exports(TRANSACTION.schema)
def list_transactions(context: Context) -> ExportRows:
    """List transactions, newest first. A filter on `occurred_at` also sorts them by it."""
    return find_rows(context, LISTINGS)
