"""Data that a node of release 0.1.0 stored is read and replayed after the upgrade."""

from collections import Counter
from copy import copy
from decimal import Decimal

from tests.saas.admin.lifecycle.support import get_daily_usage
from tests.saas.migrations.history import get_totals, omit_new_fields
from tests.saas.webhooks.support import run_worker_thread
from tests.support.bodies import (
    build_item,
    build_movement,
    build_receipt,
    build_refund,
    build_repair,
    to_refund_by_order,
)
from tests.support.clients import CREATED, REPLAYED, UPDATED, Client
from tests.support.nodes import run_cli
from tests.support.waiting import wait_until


def get_findings(upgraded, client):
    return [line for line in upgraded.findings if line.startswith(f"Tenant {client.slug}: ")]


def test_everything_reads_as_before_and_every_retry_replays(upgraded, receiver, monkeypatch):
    node, data = upgraded.node, upgraded.data.all_writes
    history, before = data.history, data.lists
    assert omit_new_fields(history.read_lists(node), before) == before
    for path, expected in data.admin_responses.items():
        assert omit_new_fields(node.admin.get(path).data, expected) == expected
    assert Client(node, data.revoked_key).get("/v1/events").status == 401
    hook = copy(data.hook)
    client = hook.client = history.client.with_node(node)
    for name in before.keys() - {"webhooks"}:
        rest = client.get(f"/v1/{name}?cursor={data.cursors[name]}").data
        assert omit_new_fields(rest, before[name][1:]) == before[name][1:] != []

    history.retry_all(node)
    assert node.read_events(client) == before["events"]
    events = before["events"]
    for record_id in {event["data"]["id"] for event in events}:
        expected = [event for event in events if event["data"]["id"] == record_id]
        assert client.get_all(f"/v1/events?record_id={record_id}") == expected
    assert sum(get_daily_usage(node, client)) == len(events) == history.changes

    monkeypatch.delitem(receiver.responses, "/")
    receiver.received.clear()
    assert hook.resend(data.undelivered).status == 200
    with run_worker_thread(node.settings):
        # The database may have another tenant's delivery too.
        (request, *_) = wait_until(
            lambda: [
                request
                for request in receiver.received
                if data.undelivered["id"].encode() in request.body
            ]
        )
    event = request.verify(hook.secret)
    assert (event["id"], event["timestamp"]) == (data.undelivered["id"], event["created_at"])


def test_renormalized_codes_are_found_and_block_duplicates(upgraded):
    node, data = upgraded.node, upgraded.data.codes
    client = data.history.client.with_node(node)
    stock_finding = (
        f'Tenant {client.slug}: the stock of 4 at {{"sku":"]C1BOLT","batch_number":"B۷","location":'
        '"A-۱"} is added to that at {"sku":"BOLT","batch_number":"B7","location":"A-1"}.'
    )
    expected = [] if upgraded.was_reported else [stock_finding]
    assert get_findings(upgraded, client) == expected
    data.history.retry_all(node)
    for code in ("klima-1", "ag-12", "ƛ-1"):
        assert len(client.get(f"/v1/repairs?asset_code={code}").data) == 1
        retry = client.post("/v1/repairs", build_repair(asset_code=code, description="Again."))
        assert retry.outcome == (409, "asset_has_open_repair")
    clean = data.payment | {"store_code": "s7", "order_number": "x1", "payment_method": "nakit"}
    assert client.post("/v1/transactions", clean).outcome == REPLAYED
    retry = client.post("/v1/receipts", build_receipt(receipt_number="RC-1"))
    assert retry.outcome == (409, "receipt_mismatch")

    stock = "/v1/stock?sku=bolt&batch_number=b7&location=a-1"
    assert [row["quantity"] for row in client.get(stock).data] == ["9"]
    assert client.post(f"/v1/putaways/{data.putaway_id}/reverse").outcome == UPDATED
    assert [row["quantity"] for row in client.get(stock).data] == ["5"]


def test_records_that_become_equal_are_both_kept_and_reported_once(upgraded):
    node, data = upgraded.node, upgraded.data.duplicates
    client, ids, pairs = data.client.with_node(node), data.ids, data.pairs
    findings = [line.split() for line in get_findings(upgraded, client)]
    reported_ids = [sorted(set(words) & set(ids[words[2]])) for words in findings]
    assert reported_ids == ([] if upgraded.was_reported else list(ids.values()))
    for name, both in ids.items():
        assert sorted(record["id"] for record in client.get_all(f"/v1/{name}")) == both
    audit = node.admin.get(f"/v1/admin/tenants/{client.slug}/audit").data
    assert [entry["action"] for entry in audit].count("duplicate_found") == 3
    for record_id in ids["repairs"]:
        assert client.post(f"/v1/repairs/{record_id}/complete").outcome == UPDATED
    assert client.post("/v1/repairs", pairs["repairs"][1], key="k").outcome == CREATED


def test_the_command_prints_the_findings_once(database, old_databases):
    with old_databases(database, "0.1.0") as (settings, _):
        first, second = (run_cli(settings, "migrate").stdout for _ in range(2))
    assert (first.count("now have the same code"), first.count("the stock of")) == (3, 1)
    assert second == "The database is up to date.\n"


def test_old_records_support_new_operations(upgraded):
    node, data = upgraded.node, upgraded.data.records
    client, sales, repair_id = data.client.with_node(node), data.sales, data.repair_id
    client.post(f"/v1/repairs/{repair_id}/notes", {"text": "It hums."})
    assert client.post("/v1/refunds", build_refund(sales[0], "2.5")).outcome == CREATED
    named = to_refund_by_order(build_refund(sales[1]), sales[1] | {"tender_number": None})
    assert client.post("/v1/refunds", named).data["amount"] == "1.234"
    sums = Counter()
    for row in get_totals(client, sales[0]):
        sums[row["currency"]] += Decimal(row["net_amount"])
    assert sums == {"USD": 10, "KWD": 0}
    results = client.get_all("/v1/transactions?status=succeeded&occurred_from=2020-01-01T00:00:00Z")
    assert [record["occurred_at"] for record in results] == [
        sale_record["created_at"] for sale_record in sales[::-1]
    ]

    assert client.post("/v1/movements", build_movement("pick", build_item(2))).outcome == CREATED
    assert [row["quantity"] for row in client.get_all("/v1/stock")] == ["3"]
    undo = client.post(f"/v1/putaways/{data.putaway_id}/reverse")
    assert undo.outcome == (409, "insufficient_stock")
    assert client.post(f"/v1/repairs/{repair_id}/start").outcome == UPDATED

    node.publish()
    record_ids = repair_id, sales[0]["id"], sales[1]["id"]
    expected = [["repair.created", "note.created", "repair.started"]]
    expected += [["transaction.created", "transaction.refunded"]] * 2
    histories = (client.get_all(f"/v1/events?record_id={record_id}") for record_id in record_ids)
    assert [[event["type"] for event in events] for events in histories] == expected
