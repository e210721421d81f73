"""The upgrade builds the ledger of stock that released versions stored."""

from collections import defaultdict
from decimal import Decimal
from operator import itemgetter
from urllib.parse import quote

from tests.support.clients import UPDATED
from tests.support.race_helpers import run_sql

get_stock_key = itemgetter("sku", "batch_number", "location")


def read_ledger(client):
    """Return all entries, oldest first for each SKU. Their balances must end in the stock."""
    records = client.get_all("/v1/putaways") + client.get_all("/v1/movements")
    items = [*record["items"] for record in records]
    entries = [
        *reversed(client.get_all(f"/v1/stock/history?limit=2&sku={quote(sku)}"))
        for sku in {item["sku"] for item in items}
    ]
    balances = defaultdict(Decimal)
    for entry in entries:
        balances[get_stock_key(entry)] += Decimal(entry["delta"])
        assert Decimal(entry["balance"]) == balances[get_stock_key(entry)] >= 0
    stock = {get_stock_key(row): Decimal(row["quantity"]) for row in client.get_all("/v1/stock")}
    assert {key: balance for key, balance in balances.items() if balance} == stock != {}
    return entries


def list_stock_events(node, client):
    events = node.read_events(client)
    return [event for event in events if event["type"].startswith(("putaway.", "movement."))]


def test_stock_of_0_2_0_has_its_ledger_and_continues_it(upgrade):
    upgraded = upgrade("0.2.0", "0.2.0")
    client = upgraded.data.all_writes.history.client.with_node(upgraded.node)
    times = {(row["type"], row["record_id"]): row["created_at"] for row in read_ledger(client)}
    expected = {
        (event["type"], event["data"]["id"]): (
            event if event["type"].endswith("reversed") else event["data"]
        )["created_at"]
        for event in list_stock_events(upgraded.node, client)
    }
    assert times == expected
    assert {event_type for event_type, _ in times} >= {"movement.reversed", "movement.created"}

    data = upgraded.data.records
    client = data.client.with_node(upgraded.node)
    assert client.post(f"/v1/movements/{data.counted.id}/reverse").outcome == UPDATED
    balances = ["50", "47", "40", "47"]
    assert [row["balance"] for row in read_ledger(client) if row["sku"] == "SKU-0"] == balances


def test_reversals_of_0_1_0_whose_events_have_expired_have_entries(upgrade):
    def delete_events(node):
        for table_name in ("events", "outbox"):
            run_sql(node, f"DELETE FROM {table_name}")

    upgraded = upgrade("0.1.0", "0.1.0", delete_events)
    client = upgraded.data.all_writes.history.client.with_node(upgraded.node)
    reversals = [row for row in read_ledger(client) if row["type"] == "putaway.reversed"]
    assert [(row["delta"], row["balance"]) for row in reversals] == [("-100", "0")]
