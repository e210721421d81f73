"""Digests are stored, so a change to their format would turn old retries into conflicts."""

import pytest

from backends import Resource
from backends.sql.ids import compute_digest
from saas.app import APIS
from saas.http.parsing import load_input
from saas.records.transactions.operations import CreateTransaction
from tenants.keys import hash_key

BODIES = {
    "create_repair": {"asset_code": "A", "description": "é\r\n"},
    "edit_repair": {"assignee": None},
    "create_transaction": {
        "store_code": "S",
        "order_number": "1",
        "amount": "1",
        "currency": "USD",
        "payment_method": "card",
        "metadata": {"b": "1", "a": "2"},
    },
    "create_receipt": {
        "receipt_number": "R",
        "lines": [{"sku": "B", "quantity": 1}, {"sku": "A", "quantity": 2}],
    },
    "create_putaway": {
        "items": [{"line_id": "00000000000000000000000000000000-000", "location": "A"}]
    },
    "create_refund": {"refund_number": "r", "transaction_id": "0" * 32, "amount": "all"},
    "create_correction": {"correction_number": "C", "line_id": "0" * 32 + "-000", "quantity": 0},
    "create_movement": {
        "movement_number": "M",
        "kind": "move",
        "items": [{"sku": sku, "location": "A", "to_location": "B", "quantity": 1} for sku in "BA"],
    },
    "complete_claim": {"result": {"b": [10, None], "a": "é"}},
    "extend_claim": {"lease_seconds": 60},
    "create_note": {"text": "é\r\n"},
    "create_claim": {"scope": "Kartı", "key": "k", "metadata": {"a": "1"}},
}
LATER_DEFAULTS = {
    "create_repair": {"metadata": {}},
    "complete_repair": {"resolution": None},
    "create_claim": {"lease_seconds": None},
    "create_transaction": {"tender_number": 1, "status": "succeeded", "reference": ""},
    "succeed_transaction": {"amount": None},
    "create_refund": {"payment_method": "card"},
    "create_receipt": {"metadata": {}},
}
"""Fields that release 0.1.0 did not have."""
FINGERPRINTS = {
    "create_repair": "864ea4c09fd85094",
    "edit_repair": "107748b9fac20196",
    "complete_repair": "881f433230b2b1b7",
    "cancel_repair": "217ed71fca38d4a7",
    "reopen_repair": "f7ce107463f6449f",
    "create_transaction": "5d52463b7b624fc2",
    "create_receipt": "05e3a03f544a6101",
    "void_receipt": "4e4e3dea382ece5b",
    "create_putaway": "2d1ce10f972a5828",
    "reverse_putaway": "f1580eb73469ee16",
    "start_repair": "b2ab53f0b938c097",
    "create_note": "bb197f6a65b78e71",
    "succeed_transaction": "c6e398e0ef0d9864",
    "fail_transaction": "a6241af71d56a778",
    "create_refund": "91dc34194737345c",
    "void_transaction": "c27582be7ab1fe97",
    "void_refund": "0fa42753d9afcc13",
    "create_correction": "736481bcfbf3624f",
    "create_movement": "5fff93899edab5be",
    "reverse_movement": "c73202fbe0ad3eff",
    "create_claim": "991746df50d99a0b",
    "complete_claim": "935d1864eef0a189",
    "extend_claim": "7dc3424e507f8475",
    "release_claim": "58c907854980a39d",
}


@pytest.mark.parametrize(
    "endpoint",
    [endpoint for api in APIS for endpoint in api.endpoints if endpoint.operation],
    ids=lambda e: e.name,
)
def test_fingerprints_never_change(endpoint):
    body, record_id = BODIES.get(endpoint.name, {}), "id" if "<id>" in endpoint.path else ""
    for request_body in (body, body | LATER_DEFAULTS.get(endpoint.name, {})):
        operation = endpoint.operation(
            None, load_input(endpoint.request_schema, request_body), record_id
        )
        assert operation.fingerprint[:16] == FINGERPRINTS[endpoint.name]


def test_accented_metadata_is_fingerprinted_as_sorted_nfc_json():
    sent = {"payment_method": "card", "metadata": '{"e\u0301":"\\"","z":"o\u0308"}'}
    assert (
        CreateTransaction(None, sent).get_fingerprint_content()["metadata"]
        == '{"z":"\u00f6","\u00e9":"\\""}'
    )


def test_key_digests_and_lock_names_never_change():
    """Old and new nodes must also agree on lock names during a rolling upgrade."""
    assert (hash_key("k")[:16], compute_digest("k")[:16]) == (
        "8254c329a92850f6",
        "37664d5895f78758",
    )
    assert Resource("asset", "A").digest(1).hex() == "41247d3f5fdf5f92"
