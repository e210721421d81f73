import pytest

from tests.saas.records.support import assert_invalid_fields, get_audit_details
from tests.support.bodies import (
    build_refund,
    build_transaction,
    create_transaction,
    to_refund_by_order,
)
from tests.support.clients import CREATED, REPLAYED

PATH = "/v1/refunds"
EXCEEDED = (409, "refund_exceeded")


def test_a_refund_happens_once_by_id_or_by_order_and_changes_its_sale(node, tenant):
    sent = build_transaction(tender_number=2)
    payment = tenant.post("/v1/transactions", sent).data
    body = build_refund(payment, 2.5, reason="Torn.", metadata={"till": "4"})
    created = tenant.post(PATH, to_refund_by_order(body, payment))
    inherited = ("store_code", "order_number", "tender_number", "currency", "payment_method")
    assert created.outcome == CREATED
    assert created.data == body | {name: payment[name] for name in inherited} | {
        "id": created.id,
        "amount": "2.50",
        "status": "succeeded",
        "void_reason": None,
        "version": 1,
        **dict.fromkeys(("created_at", "occurred_at"), created.data["created_at"]),
    }
    for retry_body in (
        body | {"amount": "2.500", "reason": " Torn.\r\n"},
        to_refund_by_order(body, payment),
    ):
        retry = tenant.post(PATH, retry_body)
        assert (retry.outcome, retry.data) == (REPLAYED, created.data)

    after = payment | {"refunded_amount": "2.50", "version": 2}
    assert tenant.post("/v1/transactions", sent).data == after
    assert [(event["type"], event["data"]) for event in node.read_events(tenant)[1:]] == [
        ("refund.created", created.data),
        ("transaction.refunded", after),
    ]


@pytest.mark.parametrize(
    ("currency", "amount", "part", "rest", "zero"),
    [
        ("USD", "99999999999999.99", "0.01", "99999999999999.98", "0.00"),
        ("JPY", "1200", "200", "1000", "0"),
        ("KWD", "1.234", "0.004", "1.230", "0.000"),
    ],
)
def test_refunds_never_exceed_their_sale(client, currency, amount, part, rest, zero):
    payment = create_transaction(client, currency=currency, amount=amount)
    assert client.post(PATH, build_refund(payment, part)).data["amount"] == part
    excess_response = client.post(PATH, build_refund(payment, amount))
    assert (excess_response.outcome, excess_response.json["refundable"]) == (EXCEEDED, rest)

    remainder_body = build_refund(payment, " ALL")
    assert client.post(PATH, remainder_body).data["amount"] == rest
    for same in ("all", rest):
        assert client.post(PATH, remainder_body | {"amount": same}).outcome == REPLAYED
    for more in ("all", part):
        rejected = client.post(PATH, build_refund(payment, more))
        assert (rejected.outcome, rejected.json["refundable"]) == (EXCEEDED, zero)
    assert client.get(f"/v1/transactions/{payment['id']}").data["refunded_amount"] == amount


def test_a_mismatch_names_the_fields_and_is_audited_without_metadata(node, client):
    body = build_refund(create_transaction(client), 1)
    created = client.post(PATH, body)
    for change in ({"amount": 99}, {"amount": "all"}, {"reason": "R", "metadata": {"a": "secret"}}):
        rejected = client.post(PATH, body | change)
        assert (rejected.outcome, rejected.json["fields"]) == (
            (409, "refund_mismatch"),
            list(change),
        )
        details = get_audit_details(node, client, rejected)
        assert (details["existing_id"], "secret" in str(details)) == (created.id, False)
    assert client.get_all(PATH) == [created.data]


def test_only_what_was_paid_can_be_refunded(client):
    pending, failed = (create_transaction(client, status="pending") for _ in range(2))
    client.post(f"/v1/transactions/{failed['id']}/fail")
    for unpaid in (pending, failed):
        assert client.post(PATH, build_refund(unpaid, 99)).outcome == (409, "invalid_state")
    client.post(f"/v1/transactions/{pending['id']}/succeed")
    assert client.post(PATH, build_refund(pending)).outcome == CREATED
    assert client.post(PATH, build_refund(create_transaction(client, amount=0))).outcome == EXCEEDED


def test_numbers_are_exact_and_per_sale_and_the_filters_find_them(client):
    first_sale, second_sale = (
        create_transaction(client),
        create_transaction(client, store_code="S2"),
    )
    numbers = [(first_sale, "r1"), (first_sale, "R1"), (second_sale, "r1")]
    created = [
        client.post(PATH, build_refund(payment, 1, refund_number=n)).data for payment, n in numbers
    ]
    assert client.get_all(f"{PATH}?transaction_id={first_sale['id']}&limit=1") == [
        created[1],
        created[0],
    ]
    assert client.get_all(f"{PATH}?store_code=s2") == [created[2]]


def test_bad_input_is_named(node, client):
    payment = create_transaction(client)
    body = build_refund(payment)
    order = to_refund_by_order(body, payment)
    cases = [
        (body | {"amount": value}, "amount") for value in (0, -1, None, "", "1.005", "1,00", True)
    ]
    cases += [
        (body | {"transaction_id": value}, "transaction_id") for value in (None, "0" * 32, "x", 7)
    ]
    cases += [
        (body | {"refund_number": " "}, "refund_number"),
        (body | {"store_code": "S1"}, "store_code"),
        (body | {"tender_number": 2}, "tender_number"),
        (body | {"currency": "USD"}, "currency"),
        (order | {"store_code": None}, "store_code"),
        (order | {"order_number": "unknown"}, "order_number"),
        (order | {"tender_number": 2}, "order_number"),
    ]
    assert_invalid_fields(node, client, PATH, cases)
