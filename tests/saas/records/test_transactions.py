import pytest

from tests.saas.records.support import assert_invalid_fields, get_audit_details
from tests.support.bodies import build_transaction, create_transaction
from tests.support.clients import CREATED, REPLAYED, UPDATED

PATH = "/v1/transactions"
MISMATCH = (409, "transaction_mismatch")


def test_create_then_replay(node, tenant):
    body = build_transaction(metadata={"till": "4"})
    first, second = tenant.post(PATH, body), tenant.post(PATH, body)

    assert (first.outcome, second.outcome) == (CREATED, REPLAYED)
    assert first.data == second.data == tenant.get(f"{PATH}/{first.id}").data
    assert first.data == body | {
        "id": first.id,
        **dict.fromkeys(("created_at", "occurred_at"), first.data["created_at"]),
        "version": 1,
        "tender_number": 1,
        "status": "succeeded",
        "reference": None,
        "refunded_amount": "0.00",
        "void_reason": None,
    }
    assert [(event["type"], event["data"]) for event in node.read_events(tenant)] == [
        ("transaction.created", first.data)
    ]


@pytest.mark.parametrize(
    "change",
    [
        {"amount": "12.51"},
        {"currency": "EUR"},
        {"payment_method": "cash"},
        {"metadata": {"till": "5"}},
        {"status": "pending"},
        {"reference": "ch_1"},
        {"amount": "1", "payment_method": "cash"},
    ],
    ids="+".join,
)
def test_mismatch_names_the_fields_and_is_audited(node, client, change):
    body = build_transaction()
    first = client.post(PATH, body)
    second = client.post(PATH, body | change)

    assert second.outcome == (409, "transaction_mismatch")
    assert (second.json["fields"], second.json["existing_id"]) == (list(change), first.id)
    entry = node.admin.get(f"/v1/admin/tenants/{client.slug}/audit").data[0]
    assert (entry["action"], entry["request_id"]) == (
        "transaction_mismatch",
        second.json["request_id"],
    )
    assert entry["details"]["fields"] == list(change)
    assert client.get_all(PATH) == [first.data]
    assert len(node.read_events(client)) == 1


def test_the_same_number_in_another_currency_differs_only_in_currency(client):
    body = build_transaction(amount="12")
    client.post(PATH, body)
    assert client.post(PATH, body | {"currency": "JPY"}).json["fields"] == ["currency"]


def test_formatting_makes_no_difference(client):
    first = client.post(PATH, build_transaction(order_number="77", metadata={"a": "1", "b": "2"}))
    equivalent_body = """\ufeff {"metadata": {"b": "2", "a": "1"}, "payment_method": " CARD ",\r
        "currency": "usd", "amount": 12.5000, "order_number": 77, "store_code": "ｓ１\\r\\n"}"""
    second = client.post(PATH, equivalent_body.encode(), headers={"Content-Type": "text/plain"})
    assert (second.outcome, second.id) == (REPLAYED, first.id)


@pytest.mark.parametrize("metadata", [None, {}])
def test_empty_metadata_is_no_metadata(client, metadata):
    body = build_transaction()
    client.post(PATH, body)
    assert client.post(PATH, body | {"metadata": metadata}).outcome == REPLAYED


def test_order_numbers_are_exact_and_per_store(tenant):
    orders = [
        ("S1", "aB1"),
        ("S1", "Ab1"),
        ("S2", "aB1"),
        ("S1", "ａB1"),
        ("S1/A", "B"),
        ("S1", "A/B"),
    ]
    for store, number in orders:
        body = build_transaction(store_code=store, order_number=number)
        assert tenant.post(PATH, body).outcome == CREATED

    def find_orders(query):
        return [
            (record["store_code"], record["order_number"])
            for record in tenant.get_all(f"{PATH}?{query}")
        ]

    assert find_orders("order_number=aB1") == [("S2", "aB1"), ("S1", "aB1")]
    assert find_orders("order_number=aB1&limit=1") == [("S2", "aB1"), ("S1", "aB1")]
    assert find_orders("store_code=s2") == [("S2", "aB1")]
    assert find_orders("store_code=s1&order_number=%20Ab1") == [("S1", "Ab1")]


@pytest.mark.parametrize("key", [None, "k"])
def test_metadata_names_that_differ_only_in_encoding_are_both_compared(client, key):
    sent = build_transaction(metadata={"caf\u00e9": "1", "cafe\u0301": "2"})
    assert client.post("/v1/transactions", sent, key=key).status == 201
    for name in sent["metadata"]:
        other = sent | {"metadata": sent["metadata"] | {name: "3"}}
        assert client.post("/v1/transactions", other, key=key).json["result"] == "conflict"
    assert client.post("/v1/transactions", sent, key=key).status == 200


def test_an_order_has_one_transaction_for_each_tender(node, client):
    cash = build_transaction(payment_method="cash")
    card = cash | {"payment_method": "card", "tender_number": 99}
    created = [client.post(PATH, body).data for body in (card, cash)]
    assert client.get_all(f"{PATH}?order_number={cash['order_number']}") == created[::-1]
    assert client.post(PATH, cash | {"tender_number": "1"}).data == created[1]
    rejected = client.post(PATH, card | {"amount": 1})
    assert (rejected.outcome, rejected.json["existing_id"]) == (MISMATCH, created[0]["id"])
    assert get_audit_details(node, client, rejected)["tender_number"] == 99


@pytest.mark.parametrize(
    ("action", "status", "other"), [("succeed", "succeeded", "fail"), ("fail", "failed", "succeed")]
)
def test_a_pending_transaction_settles_once(node, client, action, status, other):
    body = build_transaction(status="pending", reference="auth_1")
    created = client.post(PATH, body)
    path = f"{PATH}/{created.id}"
    settled = client.post(f"{path}/{action}", {"reference": "ch_1"})
    assert settled.outcome == UPDATED
    assert settled.data == created.data | {"status": status, "reference": "ch_1", "version": 2}

    for retry_body in ({"reference": "ch_1"}, None):
        assert client.post(f"{path}/{action}", retry_body).outcome == REPLAYED
    twice = client.post(f"{path}/{action}", {"reference": "ch_2"})
    assert (twice.outcome, twice.json["fields"]) == (MISMATCH, ["reference"])
    assert get_audit_details(node, client, twice)["reference"] == "ch_2"
    assert client.post(f"{path}/{other}").outcome == (409, "invalid_state")

    assert client.post(PATH, body).data == client.get(path).data == settled.data
    current_state_response = client.post(PATH, body | {"status": "succeeded", "reference": "ch_1"})
    assert current_state_response.json["fields"] == ["status", "reference"]
    assert [(event["type"], event["data"]) for event in node.read_events(client)[1:]] == [
        (f"transaction.{status}", settled.data)
    ]


def test_filters_on_status_and_reference(client):
    payment, pending = (
        create_transaction(client, reference="ch_A"),
        create_transaction(client, status="pending"),
    )
    failed = client.post(
        f"{PATH}/{create_transaction(client, status='pending', reference='ch_a')['id']}/fail"
    )
    for query, expected in {
        "status=succeeded": [payment],
        "status=pending": [pending],
        "status=failed&occurred_from=2020-01-01T00:00:00Z": [failed.data],
        "reference=ch_a": [failed.data],
        "reference=ch_A&status=failed": [],
    }.items():
        assert client.get_all(f"{PATH}?{query}") == expected, query


@pytest.mark.databases("sqlite")
def test_bad_input_is_named(node, client):
    times = ["2027-01-31", "2027-01-31T09:30:00", "31/01/2027 09:30Z", 1800000000]
    for name, values in {
        "tender_number": [0, 100, 1.5, True, "two"],
        "status": ["voided", "paid"],
        "reference": ["x" * 65, 1.5],
        "occurred_at": [*times, "0001-01-01T00:00:00Z", "1970-01-01T00:00:00Z"],
    }.items():
        assert_invalid_fields(
            node, client, PATH, [(build_transaction(**{name: value}), name) for value in values]
        )
