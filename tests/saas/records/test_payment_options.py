"""A settlement's final amount, a declined attempt, and a refund's own payment method."""

import pytest

from tests.saas.records.support import assert_invalid_fields, get_audit_details
from tests.support.bodies import build_refund, build_transaction, create_transaction
from tests.support.clients import CREATED, REPLAYED, UPDATED
from tests.support.outcomes import KEY_REUSED, assert_replayed_rejection

MISMATCH = (409, "transaction_mismatch")


def get_totals(client, record, *names):
    day = record["occurred_at"][:10]
    rows = client.get_all(f"/v1/totals?from={day}&to={day}")
    return [tuple(row[name] for name in names) for row in rows]


@pytest.mark.parametrize("key", ["k", None])
def test_a_tip_changes_the_amount_and_the_create_still_replays(node, client, key):
    body = build_transaction(amount="40.00", status="pending")
    sale = client.post("/v1/transactions", body, key=key).data
    path = f"/v1/transactions/{sale['id']}/succeed"
    settled = client.post(path, {"amount": 46}, key="tip")
    expected = sale | {"amount": "46.00", "status": "succeeded", "version": 2}
    assert (settled.outcome, settled.data) == (UPDATED, expected)
    assert node.read_events(client)[-1]["data"] == expected
    assert get_totals(client, sale, "amount") == [("46.00",)]

    for retry in (
        client.post("/v1/transactions", body, key=key),
        client.post(path, {"amount": " ４６.0"}, key="tip"),
        client.post(path, {"amount": "46.00"}),
        client.post(path),
    ):
        assert (retry.outcome, retry.data) == (REPLAYED, expected)
    assert client.post("/v1/transactions", body | {"amount": 46}).outcome == MISMATCH
    assert client.post(path, {"amount": 47}, key="tip").outcome == KEY_REUSED
    rejected = client.post(path, {"amount": 40})
    assert (rejected.outcome, rejected.json["fields"]) == (MISMATCH, ["amount"])
    details = get_audit_details(node, client, rejected)
    assert (details["sent"]["amount"], details["recorded"]["amount"]) == ("40.00", "46.00")
    assert client.post("/v1/refunds", build_refund(sale)).data["amount"] == "46.00"


def test_a_final_amount_is_checked_in_the_currency_of_the_sale(node, client):
    path = f"/v1/transactions/{create_transaction(client, status='pending')['id']}"
    amounts = ["1.005", "1.00001", "25.000", "-1", "1,5", "", "all", True, 10**14]
    cases = [({"amount": amount}, "amount") for amount in amounts]
    assert_invalid_fields(node, client, f"{path}/succeed", cases)
    assert_invalid_fields(node, client, f"{path}/fail", [({"amount": 1}, "amount")])
    assert client.post(f"{path}/succeed", {"amount": 0}).data["amount"] == "0.00"


def test_a_declined_attempt_is_recorded_and_not_counted(client):
    body = build_transaction(status="failed")
    created, retry = (client.post("/v1/transactions", body) for _ in range(2))
    assert (created.outcome, retry.outcome, retry.data["status"]) == (CREATED, REPLAYED, "failed")
    assert get_totals(client, created.data, "amount") == []
    assert client.post(f"/v1/transactions/{created.id}/fail").outcome == REPLAYED
    assert client.post(f"/v1/transactions/{created.id}/succeed").outcome == (409, "invalid_state")


def test_a_refund_counts_under_its_own_payment_method(client):
    sale = create_transaction(client, occurred_at="2026-01-05T10:00:00Z")
    body = build_refund(sale, payment_method="Store Credit", occurred_at=sale["occurred_at"])
    assert client.post("/v1/refunds", body).data["payment_method"] == "store credit"
    assert get_totals(client, sale, "payment_method", "net_amount") == [
        ("card", "12.50"),
        ("store credit", "-12.50"),
    ]


@pytest.mark.parametrize("key", ["k", None])
@pytest.mark.parametrize(
    ("method", "same_method", "other_method"),
    [(None, " CARD", "cash"), ("card", "", "cash"), ("kartı", "KARTI", None)],
)
def test_an_omitted_payment_method_means_that_of_the_sale(
    client, key, method, same_method, other_method
):
    body = build_refund(create_transaction(client), 1)
    created, retry, rejected = (
        client.post("/v1/refunds", body | {"payment_method": sent}, key=key)
        for sent in (method, same_method, other_method)
    )
    assert (retry.outcome, retry.data) == (REPLAYED, created.data)
    assert rejected.outcome == (KEY_REUSED if key else (409, "refund_mismatch"))
    assert key or rejected.json["fields"] == ["payment_method"]


def test_a_stored_rejection_is_bound_to_the_payment_method(client):
    body = build_refund(create_transaction(client), 99, payment_method="cash")
    first, retry = (client.post("/v1/refunds", body, key="k") for _ in range(2))
    assert_replayed_rejection(retry, first)
    other_body = body | {"payment_method": "voucher"}
    assert client.post("/v1/refunds", other_body, key="k").outcome == KEY_REUSED
