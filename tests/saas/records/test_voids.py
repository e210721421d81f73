"""Voids of transactions and refunds, and retries that arrive after them."""

import pytest

from tests.saas.records.support import assert_invalid_fields, get_audit_details
from tests.support.bodies import build_refund, build_transaction, create_transaction
from tests.support.clients import CREATED, REPLAYED, UPDATED
from tests.support.outcomes import KEY_REUSED

INVALID_STATE = (409, "invalid_state")
ORDER = {"store_code": "S1", "order_number": "1001"}


def void_record(client, collection, record, body=None, **options):
    return client.post(f"/v1/{collection}/{record['id']}/void", body, **options)


def create_refund(client, sale, amount="all", **overrides):
    return client.post("/v1/refunds", build_refund(sale, amount, **overrides)).data


def get_events(node, client):
    return [(event["type"], event["data"]) for event in node.read_events(client)]


def test_a_mistyped_sale_leaves_the_totals_and_its_tender_stays_used(node, tenant):
    body = build_transaction(**ORDER, amount="2000.00")
    sale = tenant.post("/v1/transactions", body).data
    voided = void_record(tenant, "transactions", sale, {"reason": "Mistyped."})
    expected = sale | {"status": "voided", "void_reason": "Mistyped.", "version": 2}
    assert (voided.outcome, voided.data) == (UPDATED, expected)
    assert get_events(node, tenant)[1:] == [("transaction.voided", expected)]

    retry = tenant.post("/v1/transactions", body)
    assert (retry.outcome, retry.data) == (REPLAYED, expected)
    corrected = body | {"amount": "20.00"}
    assert tenant.post("/v1/transactions", corrected).outcome == (409, "transaction_mismatch")
    assert tenant.post("/v1/refunds", build_refund(sale)).outcome == INVALID_STATE
    last_day = create_transaction(tenant, **corrected, tender_number=2)["created_at"][:10]
    totals = tenant.get_all(f"/v1/totals?from={sale['created_at'][:10]}&to={last_day}")
    assert [(row["count"], row["amount"]) for row in totals] == [(1, "20.00")]
    assert tenant.get_all("/v1/transactions?status=voided") == [expected]


def test_the_amount_of_a_voided_refund_can_be_refunded_again(node, tenant):
    sale = create_transaction(tenant)
    body = build_refund(sale)
    refund = tenant.post("/v1/refunds", body).data
    assert tenant.post("/v1/refunds", build_refund(sale)).outcome == (409, "refund_exceeded")
    voided = void_record(tenant, "refunds", refund, {"reason": "Declined."})
    expected = refund | {"status": "voided", "void_reason": "Declined.", "version": 2}
    assert (voided.outcome, voided.data) == (UPDATED, expected)
    assert get_events(node, tenant)[3:] == [
        ("refund.voided", expected),
        ("transaction.refund_voided", sale | {"version": 3}),
    ]

    retry = tenant.post("/v1/refunds", body)
    assert (retry.outcome, retry.data) == (REPLAYED, expected)
    second = create_refund(tenant, sale)
    assert void_record(tenant, "refunds", refund).outcome == REPLAYED
    assert tenant.get(f"/v1/transactions/{sale['id']}").data["refunded_amount"] == "12.50"
    for other_filter in ("", "store_code=S1", "occurred_from=2020-01-01T00:00:00Z"):
        assert tenant.get_all(f"/v1/refunds?status=voided&{other_filter}") == [expected]
        assert tenant.get_all(f"/v1/refunds?status=succeeded&{other_filter}") == [second]


def test_a_sale_can_be_voided_only_after_all_of_its_refunds(client):
    sale = create_transaction(client)
    refunds = [create_refund(client, sale, amount) for amount in ("0.01", "2.00")]
    for refund, refunded in zip(refunds, ("2.01", "2.00"), strict=True):
        rejected = void_record(client, "transactions", sale)
        assert rejected.outcome == INVALID_STATE
        assert f"{refunded} USD" in rejected.json["detail"]
        assert void_record(client, "refunds", refund).outcome == UPDATED
    assert void_record(client, "transactions", sale).outcome == UPDATED


@pytest.mark.parametrize("noun", ["transaction", "refund"])
def test_a_second_void_replays_unless_it_has_another_reason(node, client, noun):
    record, collection = create_transaction(client), f"{noun}s"
    if noun == "refund":
        record = create_refund(client, record)
    path = f"/v1/{collection}/{record['id']}/void"
    cases = [({"reason": "x" * 100_000}, "reason"), ({"reason": 1}, "reason"), ({"a": 1}, "a")]
    assert_invalid_fields(node, client, path, cases)
    assert client.post(path, headers={"If-Match": '"2"'}).outcome == (412, "version_mismatch")
    headers = {"If-Match": client.get(f"/v1/{collection}/{record['id']}").headers["ETag"]}
    first = client.post(path, {"reason": "Café"}, key="k", headers=headers)
    assert (first.outcome, first.headers["ETag"]) == (UPDATED, '"2"')
    events = node.read_events(client)

    for body, key in [({"reason": " Cafe\u0301\r\n"}, "k"), ({"reason": ""}, None), (None, "new")]:
        retry = client.post(path, body, key=key, headers=headers)
        assert (retry.outcome, retry.data) == (REPLAYED, first.data)
    assert client.post(path, {"reason": "Other"}, key="k").outcome == KEY_REUSED
    rejected = client.post(path, {"reason": "Other"})
    assert (rejected.outcome, rejected.json["fields"]) == ((409, f"{noun}_mismatch"), ["reason"])
    assert get_audit_details(node, client, rejected)["recorded"]["reason"] == "Café"
    assert node.read_events(client) == events


@pytest.mark.parametrize("step", ["succeed", "fail", None])
def test_after_a_void_only_the_settlement_that_was_applied_replays(client, step):
    sale = create_transaction(client, status="pending")
    path, body = f"/v1/transactions/{sale['id']}", {"reference": "ch_1"}
    if step:
        client.post(f"{path}/{step}", body)
    voided = void_record(client, "transactions", sale)
    for late_step in ("succeed", "fail"):
        expected = REPLAYED if late_step == step else INVALID_STATE
        assert client.post(f"{path}/{late_step}", body).outcome == expected
    assert client.get(path).data == voided.data


def test_the_retry_of_a_refund_by_order_does_not_move_to_the_next_tender(node, client):
    sale = create_transaction(client, **ORDER)
    body = ORDER | {"refund_number": "R-1", "amount": "all"}
    refund = client.post("/v1/refunds", body).data
    void_record(client, "refunds", refund)
    void_record(client, "transactions", sale)
    assert client.post("/v1/refunds", body | {"refund_number": "R-2"}).outcome == INVALID_STATE
    second_sale = create_transaction(client, **ORDER, tender_number=2)

    retry = client.post("/v1/refunds", body)
    assert (retry.outcome, retry.id) == (REPLAYED, refund["id"])
    other = client.post("/v1/refunds", body | {"amount": "1.00"})
    assert (other.outcome, other.data["transaction_id"]) == (CREATED, second_sale["id"])
    assert client.post("/v1/refunds", body).id == refund["id"]
    assert node.count(client, "refunds") == 2
