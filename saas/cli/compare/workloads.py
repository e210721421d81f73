"""The benchmark's workloads. Each request is derived from its sequence number."""

import random
from collections.abc import Callable
from functools import partial

from backends.sql import Row
from saas.http.parsing import load_input
from saas.pipeline import AnyOperation, Preconditions
from saas.records.putaways.operations import CreatePutaway
from saas.records.putaways.schemas import NewItem, NewPutaway
from saas.records.receipts.operations import CreateReceipt
from saas.records.receipts.schemas import NewReceiptSchema
from saas.records.transactions.api import EXAMPLE
from saas.records.transactions.operations import CreateTransaction
from saas.records.transactions.schemas import NewTransaction, NewTransactionSchema
from tenants import Tenant

LINE_COUNT = 40
LINES_PER_BATCH = 5
ONE_UNIT = 10_000

type Workload = Callable[[Tenant, int], AnyOperation]

_ITEM: NewItem = {
    "line_id": None,
    "receipt_number": None,
    "sku": None,
    "batch_number": None,
    "location": "A",
    "quantity": ONE_UNIT,
}
_PAYMENT: NewTransaction = load_input(NewTransactionSchema(), EXAMPLE)


def build_large_receipt(tenant: Tenant) -> CreateReceipt:
    """Build a receipt whose quantities the putaways cannot exhaust."""
    lines = [{"sku": sku, "quantity": 100_000_000} for sku in range(LINE_COUNT)]
    receipt = load_input(NewReceiptSchema(), {"receipt_number": 1, "lines": lines})
    return CreateReceipt(tenant, receipt)


def build_workloads(receipt: Row) -> dict[str, Workload]:
    line_ids = [line["id"] for line in receipt["lines"]]
    return {
        "spread keys": _build_payment,
        "one hot key": partial(_build_putaway, line_ids[:1], 1),
        "overlapping batches": partial(_build_putaway, line_ids, LINES_PER_BATCH),
    }


def _build_payment(tenant: Tenant, number: int) -> CreateTransaction:
    return CreateTransaction(tenant, {**_PAYMENT, "order_number": str(number)})


def _build_putaway(
    line_ids: list[str], item_count: int, tenant: Tenant, number: int
) -> CreatePutaway:
    sampled_ids = random.Random(number).sample(line_ids, item_count)
    items: list[NewItem] = [{**_ITEM, "line_id": line_id} for line_id in sampled_ids]
    content: NewPutaway = {
        "items": items,
        "operator": None,
        "receipt_id": None,
        "receipt_number": None,
        "location": None,
    }
    return CreatePutaway(tenant, content, preconditions=Preconditions(key=str(number)))
