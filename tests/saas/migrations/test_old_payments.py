"""Sales and refunds that released versions stored can be voided."""

from tests.saas.migrations.history import get_totals
from tests.support.bodies import build_refund
from tests.support.clients import UPDATED


def void_record(client, collection, record):
    voided = client.post(f"/v1/{collection}/{record['id']}/void")
    assert (voided.outcome, voided.data["status"]) == (UPDATED, "voided")


def test_a_sale_of_0_1_0_is_voided_and_its_create_still_replays(upgrade):
    upgraded = upgrade("0.1.0", "0.1.0")
    history = upgraded.data.all_writes.history
    client = history.client.with_node(upgraded.node)
    sales = client.get_all("/v1/transactions")
    void_record(client, "refunds", client.post("/v1/refunds", build_refund(sales[0])).data)
    assert get_totals(client, sales[-1]) != []
    for sale in sales:
        void_record(client, "transactions", sale)
    assert get_totals(client, sales[-1]) == []
    history.retry_all(upgraded.node)


def test_sales_and_refunds_of_0_2_0_are_voided_and_every_retry_still_replays(upgrade):
    upgraded = upgrade("0.2.0", "0.2.0")
    history = upgraded.data.all_writes.history
    client = history.client.with_node(upgraded.node)
    refunds = client.get_all("/v1/refunds")
    assert {(refund["status"], refund["version"]) for refund in refunds} == {("succeeded", 1)}
    refunded_path = f"/v1/transactions/{refunds[0]['transaction_id']}"
    assert client.post(f"{refunded_path}/void").outcome == (409, "invalid_state")
    for refund in refunds:
        void_record(client, "refunds", refund)
    for sale in client.get_all("/v1/transactions"):
        void_record(client, "transactions", sale)
    history.retry_all(upgraded.node)
