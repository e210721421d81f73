"""`/v1/totals`."""

from saas.http import Api, Context
from saas.http.exports import ExportRows, add_csv_export
from saas.records.totals.reader import iter_totals
from saas.records.totals.schemas import CURSOR, TotalSchema, TotalsQuery

_TOTAL = TotalSchema()

api = Api(
    "Totals", "Each day's sales and refunds, by store, currency and payment method.", "payments"
)


@api.route_list(
    "/v1/totals", TotalsQuery(), _TOTAL, example={"from": "2027-01-01", "to": "2027-01-31"}
)
@add_csv_export(_TOTAL)
def list_totals(context: Context) -> ExportRows:
    """Total each local date's succeeded transactions and refunds, oldest first."""
    return ExportRows(iter_totals(context, context.get_store_codes()), CURSOR.encode_key)
