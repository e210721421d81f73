"""Workloads that need existing records or tenants."""

from itertools import batched

from tests.bench.bodies import build_refund
from tests.bench.load import TRANSACTIONS, Workload
from tests.support.bodies import build_putaway, build_receipt, build_transaction, generate_code
from tests.support.clients import Client

SUBJECT_COUNT = 4000
"""Sales to refund and stock rows to pick from, round-robin: twice the batch items in flight."""
_MAX_LINES = 1000


def send_in_batches(tenant, creates):
    """Send `creates`, pairs of a table and a body, through /v1/batch. Return the records."""
    records = []
    for chunk in batched(creates, 500, strict=False):
        requests = [{"path": f"/v1/{table}", "body": body} for table, body in chunk]
        response = tenant.post("/v1/batch", {"requests": requests}, key=generate_code())
        records += [result["data"] for result in response.json["results"]]
    return records


def create_multi_tenant_entry(node, tenant_count):
    """Return one of `tenant_count` new tenants, and an entry that rotates sales over them all."""
    tenants = [node.create_tenant() for _ in range(tenant_count)]
    workload = TRANSACTIONS._replace(subjects=[tenant.api_key for tenant in tenants])
    return tenants[-1], (Client(node, "#"), workload)


def create_refund_and_pick_workloads(tenant):
    """Create sales and stock for `tenant`. Return workloads by name; `as_batches` suits each."""
    creates = (("transactions", build_transaction(amount="10000")) for _ in range(SUBJECT_COUNT))
    sales = send_in_batches(tenant, creates)
    skus = [f"SKU-{n}" for n in range(SUBJECT_COUNT)]
    for chunk in batched(skus, _MAX_LINES, strict=False):
        receipt = build_receipt(lines=[{"sku": sku, "quantity": 1_000_000} for sku in chunk])
        line_ids = [line["id"] for line in tenant.post("/v1/receipts", receipt).data["lines"]]
        assert tenant.post("/v1/putaways", build_putaway(*line_ids)).status == 201

    def build_refund_workload(field, **subject):
        body = build_refund(refund_number="@", **subject)
        return Workload("refunds", body, subjects=[sale[field] for sale in sales])

    item = {"sku": "#", "location": "A-1", "quantity": 1}
    pick = {"movement_number": "@", "kind": "pick", "items": [item]}
    return {
        "Refunds by id": build_refund_workload("id", transaction_id="#"),
        "Refunds by order": build_refund_workload(
            "order_number", store_code="S1", order_number="#"
        ),
        "One-line picks": Workload("movements", pick, subjects=skus),
    }
