"""`/v1/refunds`."""

from saas.http import Api, Context
from saas.http.api import Example
from saas.http.exports import ExportRows, add_exports
from saas.records.occurrence_lists import find_rows
from saas.records.refunds.models import LISTINGS
from saas.records.refunds.operations import REFUND, CreateRefund, VoidRefund
from saas.records.refunds.schemas import NewRefundSchema, RefundQuery
from saas.records.transactions.voids import VoidSchema

_BY_ORDER = Example(
    "By order",
    {"refund_number": "R-1", "store_code": "S001", "order_number": "A-1001", "amount": "2.50"},
    "**First record the sale**, with the example of `POST /v1/transactions`.",
)
_BY_TRANSACTION = Example(
    "By transaction",
    {"refund_number": "R-2", "transaction_id": "01a3c5e7f9b20000c0ffee00c0ffee00", "amount": "all"},
    "**Replace `transaction_id`** with the `id` that `POST /v1/transactions` gave you.",
)
_EXAMPLES = (_BY_ORDER, _BY_TRANSACTION)

api = Api("Refunds", "Each is applied once. Their sum never exceeds the sale.", "payments")
api.write("POST", "/v1/refunds", CreateRefund, request_schema=NewRefundSchema(), examples=_EXAMPLES)
api.read("/v1/refunds/<id>", REFUND)
api.write(
    "POST",
    "/v1/refunds/<id>/void",
    VoidRefund,
    request_schema=VoidSchema(),
    example={"reason": "The processor declined it."},
)


@api.route_list("/v1/refunds", RefundQuery(), REFUND.schema)
@add_exports(REFUND.schema)
def list_refunds(context: Context) -> ExportRows:
    """List refunds, newest first. A filter on `occurred_at` also sorts them by it."""
    return find_rows(context, LISTINGS)
