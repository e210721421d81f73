"""`/v1/putaways`."""

from saas.http import Api, Context, Page
from saas.http.api import Example
from saas.http.pagination import iter_filtered_rows, list_large_records
from saas.records.putaways import models
from saas.records.putaways.operations import PUTAWAY, CreatePutaway, ReversePutaway
from saas.records.putaways.schemas import NewPutawaySchema, PutawayQuery

_RECEIPT_ID = "01a3c5e7f9b20000c0ffee00c0ffee00"
_BY_RECEIPT = Example(
    "A whole receipt",
    {"receipt_id": _RECEIPT_ID, "location": "A-01-03"},
    "**Replace `receipt_id`** with the `id` that `POST /v1/receipts` gave you.",
)
_BY_ITEM = Example(
    "Item by item",
    {"items": [{"line_id": f"{_RECEIPT_ID}-000", "location": "A-01-03", "quantity": "all"}]},
    "**Replace `line_id`** with the `id` of one of the `lines` that `POST /v1/receipts` "
    "gave you. A `quantity` that leaves some of the line needs an `Idempotency-Key`.",
)
_NUMBER_NOTE = "**First send** the example of `POST /v1/receipts`, which tallies `RC-2001`."
_BY_NUMBER = Example(
    "A whole receipt, by number", {"receipt_number": "RC-2001", "location": "A-01-03"}, _NUMBER_NOTE
)
_BY_SKU = Example(
    "Item by item, by SKU",
    {"items": [{"receipt_number": "RC-2001", "sku": "BOLT-M8", "location": "A-01-03"}]},
    f"{_NUMBER_NOTE} Add `batch_number` if several of its lines have the `sku`.",
)
_EXAMPLES = (_BY_RECEIPT, _BY_ITEM, _BY_NUMBER, _BY_SKU)

api = Api("Putaways", "Tallied goods are shelved once, and add up to the stock.", "warehouse")
api.write(
    "POST", "/v1/putaways", CreatePutaway, request_schema=NewPutawaySchema(), examples=_EXAMPLES
)
api.read("/v1/putaways/<id>", PUTAWAY)
api.write("POST", "/v1/putaways/<id>/reverse", ReversePutaway)


@api.route_list("/v1/putaways", PutawayQuery(), PUTAWAY.schema)
def list_putaways(context: Context) -> Page:
    """List putaways, newest first."""
    return list_large_records(context, iter_filtered_rows(context, models.LISTING), PUTAWAY)
