"""The document is valid, complete, and true of the running API."""

import re
import sys

import pytest
from openapi_spec_validator import OpenAPIV31SpecValidator

from backends.sql.ids import ID_PATTERN
from saas.errors import ErrorCode, Result
from saas.events.types import EVENT_TYPES
from tests.saas.console.support import lock_asset
from tests.saas.http.batch.support import build_request
from tests.saas.openapi.support import (
    DOCUMENT,
    OPERATIONS,
    SeededTenant,
    check_response,
    extract_examples,
    get_request_examples,
    validate_schema,
)
from tests.support.bodies import (
    build_claim,
    build_correction,
    build_item,
    build_movement,
    build_putaway,
    build_receipt,
    build_refund,
    build_repair,
    build_transaction,
    create_receipt_lines,
    create_stock,
)
from tests.support.clients import Client
from tests.support.race_helpers import backdate_rows


@pytest.fixture
def seeded_tenant(isolated_node):
    return SeededTenant(isolated_node)


def iter_values_by_key(key, tree=DOCUMENT):
    """Every value in the document that has this key."""
    pairs = tree.items() if isinstance(tree, dict) else enumerate(tree)
    for name, value in pairs:
        if name == key:
            yield value
        if isinstance(value, dict | list):
            yield from iter_values_by_key(key, value)


def get_enum_values(key):
    return {
        word
        for value in iter_values_by_key(key)
        if isinstance(value, dict)
        for word in value.get("enum", ())
    }


def test_anyone_gets_a_valid_openapi_3_1_document(isolated_node):
    served = Client(isolated_node, None).get("/openapi.json").json
    assert served == DOCUMENT
    assert list(OpenAPIV31SpecValidator(served).iter_errors()) == []


def test_every_route_is_described(isolated_node):
    routes = {
        (method, re.sub(r"<(\w+)>", r"{\1}", rule.rule))
        for rule in isolated_node.app.url_map.iter_rules()
        if rule.rule.split("/")[1] not in ("", "admin", "docs", "openapi.json")
        for method in rule.methods - {"HEAD", "OPTIONS"}
    }
    assert routes == {(operation["method"], operation["path"]) for operation in OPERATIONS.values()}
    assert all(operation["summary"] for operation in OPERATIONS.values())
    tags = {tag for operation in OPERATIONS.values() for tag in operation["tags"]}
    assert tags == {tag["name"] for tag in DOCUMENT["tags"]}


def test_every_result_and_error_code_is_described():
    codes = {
        value.name
        for name, module in list(sys.modules.items())
        if name.startswith("saas.") and not name.startswith("saas.console")
        for value in vars(module).values()
        if isinstance(value, ErrorCode)
    }
    assert get_enum_values("code") == codes
    assert get_enum_values("result") == set(Result)


def test_every_example_fits_its_schema():
    contents = [content for kinds in iter_values_by_key("content") for content in kinds.values()]
    pairs = [
        (example["value"], content["schema"])
        for content in contents
        for example in extract_examples(content)
    ]
    fields = [field for fields in iter_values_by_key("properties") for field in fields.values()]
    pairs += [(example, field) for field in fields for example in field.get("examples", ())]
    assert len(pairs) > len(OPERATIONS)
    for example, schema in pairs:
        validate_schema(example, schema)


def test_an_example_with_a_fictitious_id_says_to_replace_it():
    notes = [
        (field, example.get("description", ""))
        for name in OPERATIONS
        for example in get_request_examples(name)
        for field in re.findall(f"'(\\w+)': '{ID_PATTERN}", str(example["value"]))
    ]
    assert {field for field, _ in notes} == {"receipt_id", "line_id", "transaction_id"}
    assert [field for field, note in notes if f"Replace `{field}`" not in note] == []


@pytest.mark.parametrize(
    ("name", "example"),
    [(name, example["value"]) for name in OPERATIONS for example in get_request_examples(name)],
)
def test_an_operation_accepts_its_example_and_responds_as_described(seeded_tenant, name, example):
    seeded_tenant.prepare_for(name)

    anonymous_response = seeded_tenant.send(name, example, caller=Client(seeded_tenant.node, None))
    assert anonymous_response.status == (401 if OPERATIONS[name]["security"] else 200)
    assert seeded_tenant.send(name, example).status in (200, 201)
    assert seeded_tenant.send(name, example).status < 500


def test_downloads_are_as_described(seeded_tenant):
    lists = {name: operation["responses"].get("200", {}) for name, operation in OPERATIONS.items()}
    names = [name for name, response in lists.items() if "text/csv" in response.get("content", ())]
    assert len(names) == 8
    for name in names:
        assert seeded_tenant.send(name, query={"format": "csv"}).text.startswith("\ufeff")


def test_the_rejections_of_refunds_stock_and_claims_are_as_described(seeded_tenant):
    client, (putaway_record,) = seeded_tenant.client, create_stock(seeded_tenant.client, 5)["items"]
    refund_body, picked = build_refund(seeded_tenant.paid, 1), build_movement("pick", build_item(1))
    corrected, claimed = (
        build_correction(putaway_record["line_id"], 6),
        build_claim(metadata={"order": "7"}),
    )
    counted = build_movement("count", build_item(1, location="B-1", expected_quantity=0))
    earlier_pick = build_movement(
        "pick", build_item(1, location="B-1"), occurred_at="2020-01-02T00:00:00Z"
    )
    for name, body, changes, get_error_code in [
        ("refund", refund_body, {"amount": 2}, "refund_mismatch"),
        ("refund", refund_body, build_refund(seeded_tenant.paid, 99), "refund_exceeded"),
        ("movement", picked, {"operator": "Al"}, "movement_mismatch"),
        ("movement", picked, build_movement("pick", build_item(9999)), "insufficient_stock"),
        (
            "movement",
            picked,
            build_movement("count", build_item(1, expected_quantity=1)),
            "stock_changed",
        ),
        ("movement", counted, earlier_pick, "counted_since"),
        ("correction", corrected, {"quantity": 7}, "correction_mismatch"),
        ("correction", corrected, {"correction_number": 1, "quantity": 1}, "already_shelved"),
        ("claim", claimed, {"metadata": {"a": "b"}}, "claim_taken"),
    ]:
        assert client.post(f"/v1/{name}s", body).data
        rejected = client.post(f"/v1/{name}s", body | changes)
        assert rejected.outcome == (409, get_error_code)
        check_response(OPERATIONS[f"create_{name}"]["responses"]["409"], rejected)
        assert (
            rejected.json.keys()
            <= DOCUMENT["components"]["schemas"]["Problem"]["properties"].keys()
        )


def test_rejections_are_as_described(seeded_tenant):
    def get_error_code(name, body=None, **options):
        return seeded_tenant.send(name, body, **options).json.get("code")

    client, repair_body, payment, receipt_record = (
        seeded_tenant.client,
        build_repair(),
        build_transaction(),
        build_receipt(),
    )
    client.post("/v1/repairs", repair_body, key="used")
    client.post("/v1/transactions", payment)
    client.post("/v1/receipts", receipt_record)
    client.post(f"/v1/repairs/{seeded_tenant.ids['repairs']}/cancel")
    line = create_receipt_lines(client, 5)[0]

    assert (
        get_error_code("create_repair", repair_body | {"description": "Other"})
        == "asset_has_open_repair"
    )
    assert get_error_code("create_repair", build_repair(), key="used") == "idempotency_key_reused"
    assert get_error_code("create_repair", build_repair(), key="") == "invalid_idempotency_key"
    assert get_error_code("create_repair", {}) == "invalid_fields"
    assert get_error_code("create_repair", b"{") == "malformed_json"
    assert get_error_code("create_repair", b" " * 2**21) == "body_too_large"
    assert get_error_code("complete_repair") == "invalid_state"
    assert get_error_code("complete_repair", key="rejected") == "invalid_state"
    assert (
        seeded_tenant.send("complete_repair", key="rejected").headers["Idempotent-Replayed"]
        == "true"
    )
    assert get_error_code("create_claim", build_claim(metadata=None)) == "idempotency_key_required"
    assert (
        get_error_code("run_batch", {"requests": [build_request("repairs", repair_body)]})
        == "idempotency_key_required"
    )
    assert get_error_code("create_transaction", payment | {"amount": 1}) == "transaction_mismatch"
    assert (
        get_error_code("create_receipt", receipt_record | {"lines": build_receipt(1)["lines"]})
        == "receipt_mismatch"
    )
    assert get_error_code("create_putaway", build_putaway(line, quantity=6)) == "quantity_exceeded"
    assert (
        get_error_code("create_putaway", build_putaway(line, quantity=1))
        == "idempotency_key_required"
    )
    assert get_error_code("get_repair", caller=seeded_tenant.node.create_tenant()) == "not_found"
    check_response(
        DOCUMENT["components"]["responses"]["MethodNotAllowed"], client.delete("/v1/stock")
    )

    seeded_tenant.node.configure(client, lock_wait_ms=1)
    with lock_asset(seeded_tenant.node, client, "HELD"):
        assert get_error_code("create_repair", build_repair(asset_code="HELD")) == "lock_timeout"
    seeded_tenant.node.configure(client, status="suspended")
    assert get_error_code("create_repair", build_repair()) == "tenant_suspended"


def test_a_batchs_results_are_as_described(seeded_tenant):
    sale_request, held = (
        build_request("transactions", build_transaction()),
        build_request("repairs", build_repair(asset_code="HELD")),
    )
    requests = [
        sale_request,
        sale_request,
        build_request("transactions", sale_request["body"] | {"amount": 1}),
        build_request("stock"),
        None,
    ]
    requests += [
        build_request("claims", method="PATCH"),
        build_request("refunds", build_refund(seeded_tenant.paid, 99)),
        held,
        sale_request,
    ]
    seeded_tenant.node.configure(seeded_tenant.client, lock_wait_ms=1)
    with lock_asset(seeded_tenant.node, seeded_tenant.client, "HELD"):
        results = seeded_tenant.send("run_batch", {"requests": requests}, key="batch").json[
            "results"
        ]
    assert [result["status"] for result in results] == [201, 200, 409, 404, 422, 405, 409, 429, 429]
    described = DOCUMENT["components"]["schemas"]["BatchResult"]["properties"]
    assert all(result.keys() <= described.keys() for result in results)


def test_every_event_is_as_its_webhook_describes(seeded_tenant):
    seeded_tenant.send("edit_repair", {"assignee": "night shift"})
    for name in [
        "start_repair",
        "complete_repair",
        "reopen_repair",
        "cancel_repair",
        "void_receipt",
        "reverse_putaway",
        "reverse_movement",
        "release_claim",
        "succeed_transaction",
        "void_transaction",
        "void_refund",
    ]:
        seeded_tenant.send(name)
    seeded_tenant.ids["transactions"] = seeded_tenant.send(
        "create_transaction", build_transaction(status="pending")
    ).id
    seeded_tenant.send("fail_transaction")

    lease = build_claim(lease_seconds=60)
    seeded_tenant.ids["claims"] = seeded_tenant.send("create_claim", lease, key="first").id
    seeded_tenant.send("extend_claim", {"lease_seconds": 60})
    backdate_rows(seeded_tenant.node, seeded_tenant.client, "claims", "expires_ms", 61)
    seeded_tenant.ids["claims"] = seeded_tenant.send("create_claim", lease, key="second").id
    seeded_tenant.send("complete_claim", {"result": [1]})

    events = seeded_tenant.node.read_events(seeded_tenant.client)
    assert {event["type"] for event in events} == set(DOCUMENT["webhooks"]) == set(EVENT_TYPES)
    for event in events:
        body = DOCUMENT["webhooks"][event["type"]]["post"]["requestBody"]
        validate_schema(event, body["content"]["application/json"]["schema"])
