"""Putaways that name their lines by `receipt_number`, as an offline scanner does."""

from contextlib import ExitStack

import pytest

from backends.sql.ids import compute_digest
from saas.records.putaways import references
from saas.records.putaways.operations import CreatePutaway
from saas.records.putaways.schemas import NewPutawaySchema
from saas.records.receipts import models as receipts
from tests.saas.records.support import assert_invalid_fields, get_audit_details
from tests.saas.records.test_putaways import EXCEEDED, PATH, get_stock_rows
from tests.support.bodies import build_correction, build_receipt
from tests.support.clients import CREATED, REPLAYED, UPDATED
from tests.support.outcomes import KEY_REQUIRED, KEY_REUSED, assert_replayed_rejection
from tests.support.plans import get_sqlite_plan
from tests.support.race_helpers import (
    add_barrier_after_read,
    after_first_call,
    before_next_commit,
    get_outcomes,
    hold_locks,
    post_concurrently,
    remove_locks,
    wait_until_blocked,
)
from tests.support.waiting import run_in_background

WHOLE_RECEIPT = {"receipt_number": "RC-1", "location": "A"}


def build_item(**overrides):
    return {"receipt_number": "RC-1", "sku": "SKU-0", "location": "A", **overrides}


parametrize_forms = pytest.mark.parametrize(
    "body", [WHOLE_RECEIPT, {"items": [build_item()]}], ids=["receipt", "items"]
)


def create_receipt(client, quantity):
    return client.post("/v1/receipts", build_receipt(quantity, receipt_number="RC-1")).data


def create_lines(client, *goods, receipt_number="RC-1"):
    """Tally 10 of each `(sku, batch_number)` in `goods`, and return the line ids."""
    lines = [{"sku": sku, "batch_number": batch, "quantity": 10} for sku, batch in goods]
    receipt = client.post("/v1/receipts", {"receipt_number": receipt_number, "lines": lines})
    return [line["id"] for line in receipt.data["lines"]]


def replace_receipt(client, receipt, quantity):
    assert client.post(f"/v1/receipts/{receipt['id']}/void").outcome == UPDATED
    return create_receipt(client, quantity)


def test_one_batch_tallies_and_shelves_and_its_retry_shelves_nothing(tenant):
    requests = [
        {"path": "/v1/receipts", "body": build_receipt(10, 5, receipt_number="RC-1")},
        {"path": PATH, "body": {"items": [build_item(quantity=4)]}},
        {"path": PATH, "body": {"items": [build_item(quantity=4)]}},
        {"path": PATH, "body": WHOLE_RECEIPT | {"location": "B"}},
    ]
    for expected in ("created", "replayed"):
        results = tenant.post("/v1/batch", {"requests": requests}, key="k").json["results"]
        assert [result["result"] for result in results] == [expected] * 4
        assert get_stock_rows(tenant) == [
            ("SKU-0", None, "8", "A"),
            ("SKU-0", None, "2", "B"),
            ("SKU-1", None, "5", "B"),
        ]


def test_scanned_codes_are_equivalent_to_clean_ones(client):
    _, line_id = create_lines(client, ("SKU-0", "B6"), ("SKU-0", "B7"))
    scanned = build_item(
        receipt_number="]C1rc-1\r\n", sku=" ｓｋｕ–0", batch_number="b7", line_id=""
    )
    created = client.post(PATH, {"items": [scanned]})
    assert [item["line_id"] for item in created.data["items"]] == [line_id]
    retry = client.post(PATH, {"items": [build_item(batch_number="B7")]})
    assert (retry.outcome, retry.id) == (REPLAYED, created.id)


def test_several_matching_lines_are_listed_even_if_only_one_has_a_remainder(client):
    first, second, _ = create_lines(client, ("SKU-0", "B7"), ("SKU-0", None), ("SKU-1", "B7"))
    assert client.post(PATH, {"items": [build_item(batch_number="B7")]}).outcome == CREATED
    errors = client.post(PATH, {"items": [build_item()]}).json["errors"]
    assert f"2 lines: {first} (batch_number B7), {second}." in errors["items"]["0"]["sku"][0]
    only_line = client.post(PATH, {"items": [build_item(sku="SKU-1")]})
    assert only_line.data["items"][0]["batch_number"] == "B7"


def test_an_invalid_reference_names_its_field(node, client):
    (line_id,) = create_lines(client, ("SKU-0", "B7"))
    create_lines(node.create_tenant(), ("SKU-0", None), receipt_number="OTHER")
    item_cases = [
        (build_item(receipt_number="OTHER"), "receipt_number"),
        (build_item(receipt_number=None), "receipt_number"),
        (build_item(sku="SKU-9"), "sku"),
        (build_item(sku=" "), "sku"),
        (build_item(batch_number="B8"), "batch_number"),
        (build_item(line_id=line_id), "sku"),
        ({"line_id": line_id, "batch_number": "B7", "location": "A"}, "batch_number"),
        ({"location": "A"}, "line_id"),
    ]
    cases = [
        *(({"items": [item]}, f"items.0.{field}") for item, field in item_cases),
        (WHOLE_RECEIPT | {"receipt_number": "OTHER"}, "receipt_number"),
        (WHOLE_RECEIPT | {"receipt_id": line_id[:32]}, "receipt_number"),
        ({"receipt_number": "RC-1", "items": [build_item()]}, "receipt_number"),
        ({"receipt_number": "RC-1"}, "location"),
    ]
    assert_invalid_fields(node, client, PATH, cases)


def test_references_in_different_forms_to_one_line_are_summed(client):
    (line_id,) = create_lines(client, ("SKU-0", "B7"))
    forms = [{"line_id": line_id, "location": "A"}, build_item(), build_item(batch_number="B7")]

    def post_quantities(*quantities):
        pairs = zip(forms, quantities, strict=True)
        return client.post(PATH, {"items": [item | {"quantity": q} for item, q in pairs]})

    assert list(post_quantities(1, "all", 1).json["errors"]["items"]["1"]) == ["quantity"]
    assert post_quantities(4, 4, 4).outcome == EXCEEDED
    assert post_quantities(1, 1, 1).outcome == KEY_REQUIRED
    assert post_quantities(4, 4, 2).outcome == CREATED
    assert get_stock_rows(client) == [("SKU-0", "B7", "10", "A")]


@parametrize_forms
def test_a_late_retry_does_not_shelve_a_receipt_that_reuses_the_number(client, body):
    rejected = client.post(PATH, body, key="early")
    receipt = create_receipt(client, 10)
    created = client.post(PATH, body, key="first")
    client.post(f"{PATH}/{created.id}/reverse")
    client.post(f"/v1/receipts/{receipt['id']}/void")
    assert "status tallied" in client.post(PATH, body).text
    create_receipt(client, 7)

    assert_replayed_rejection(client.post(PATH, body, key="early"), rejected)
    assert client.post(PATH, body, key="first").id == created.id
    assert client.post(PATH, body).outcome == KEY_REQUIRED
    assert get_stock_rows(client) == []
    assert client.post(PATH, body, key="second").outcome == CREATED
    assert get_stock_rows(client) == [("SKU-0", None, "7", "A")]


@parametrize_forms
def test_a_keyless_retry_does_not_shelve_what_a_correction_added(client, body):
    (line_id,) = create_lines(client, ("SKU-0", None))
    client.post(PATH, body)
    assert client.post("/v1/corrections", build_correction(line_id, 12)).outcome == CREATED
    assert client.post(PATH, body).outcome == KEY_REQUIRED
    assert get_stock_rows(client) == [("SKU-0", None, "10", "A")]


@pytest.mark.databases("postgresql", "mssql")
@parametrize_forms
def test_without_locks_a_void_before_the_commit_is_detected(
    monkeypatch, node, other_nodes, client, body
):
    receipt, other_client = create_receipt(client, 10), client.with_node(other_nodes[0])
    remove_locks(monkeypatch, node)
    before_next_commit(monkeypatch, node, lambda: replace_receipt(other_client, receipt, 7))
    assert client.post(PATH, body).outcome == CREATED
    assert get_stock_rows(client) == [("SKU-0", None, "7", "A")]


@pytest.mark.databases("postgresql", "mssql")
@parametrize_forms
def test_without_locks_concurrent_copies_shelve_once(monkeypatch, other_nodes, client, body):
    create_receipt(client, 10)
    remove_locks(monkeypatch, *other_nodes[:2])
    add_barrier_after_read(monkeypatch, CreatePutaway, 2)
    responses = post_concurrently(client, other_nodes[:2], PATH, body)
    assert get_outcomes(responses) == [CREATED, REPLAYED]
    assert get_stock_rows(client) == [("SKU-0", None, "10", "A")]


@pytest.mark.databases("postgresql", "mssql")
def test_it_locks_the_lines_of_a_receipt_that_took_the_number_after_the_first_read(
    monkeypatch, node, other_nodes, client
):
    receipt, other_client, new_lines = create_receipt(client, 10), client.with_node(node), []
    with ExitStack() as held_locks:

        def replace_and_lock_receipt():
            new_lines.extend(replace_receipt(other_client, receipt, 7)["lines"])
            resources = receipts.build_line_resources([new_lines[0]["id"]])
            held_locks.enter_context(hold_locks(node, "applock", client.tenant_id, resources))

        after_first_call(monkeypatch, references, "resolve_references", replace_and_lock_receipt)
        body = {"items": [build_item()]}
        future = run_in_background(lambda: client.with_node(other_nodes[0]).post(PATH, body))
        wait_until_blocked(node, future)
    assert future.result().data["items"][0]["line_id"] == new_lines[0]["id"]


def test_1000_items_may_differ_only_in_batch_number(client):
    batch_numbers = [f"B{index}" for index in range(1000)]
    line_ids = create_lines(client, *(("SKU-0", batch) for batch in batch_numbers))
    ambiguous = client.post(PATH, {"items": [build_item(quantity=1)] * 1000}).json["errors"]
    (message,) = ambiguous["items"]["0"]["sku"]
    assert message.startswith("Matches 1,000 lines")
    assert message.count("(batch_number") == references.MAX_LISTED_LINES

    body = {"items": [build_item(batch_number=batch) for batch in batch_numbers]}
    assert [item["line_id"] for item in client.post(PATH, body).data["items"]] == line_ids


@pytest.mark.databases("sqlite")
def test_the_items_may_select_at_most_10000_lines(client):
    for number in range(10):
        goods = (("SKU-0", f"B{index}") for index in range(1000))
        create_lines(client, *goods, receipt_number=number)
    create_lines(client, ("SKU-0", "B0"), receipt_number=10)
    items = [build_item(receipt_number=number, batch_number="B0") for number in range(11)]
    assert "over 10,000 lines" in client.post(PATH, {"items": items}).json["errors"]["items"][0]
    assert client.post(PATH, {"items": items[:10]}).outcome == CREATED


def test_a_reused_key_is_audited_with_the_items_that_differ(node, client):
    line_id, _ = create_lines(client, ("SKU-0", None), ("SKU-1", None))
    by_id = {"line_id": line_id, "location": "A"}
    client.post(PATH, {"items": [by_id, build_item(sku="SKU-1", quantity=4)]}, key="k")
    rejected = client.post(PATH, {"items": [by_id, build_item(sku="SKU-1", quantity=5)]}, key="k")
    assert rejected.outcome == KEY_REUSED
    details = get_audit_details(node, client, rejected)
    assert details["sent"]["items"] == [{"sku": "SKU-1", "location": "A", "quantity": "5"}]
    assert details["recorded"]["items"] == [{"sku": "SKU-1", "location": "A", "quantity": "4"}]


def test_the_fingerprints_of_requests_by_id_are_unchanged():
    receipt_id = "0" * 32
    item = {"line_id": f"{receipt_id}-000", "location": "A"}
    released = {"operator": None, "items": [], "receipt_id": None, "location": None}
    whole_receipt = {"receipt_id": receipt_id, "location": "A"}
    for body, expected in [
        ({"items": [item | {"sku": None}]}, released | {"items": [[*item.values(), 0]]}),
        (whole_receipt | {"receipt_number": ""}, released | whole_receipt),
    ]:
        operation = CreatePutaway(None, NewPutawaySchema().load(body))
        assert operation.fingerprint == compute_digest(["putaway.create", "", expected])


@pytest.mark.databases("sqlite")
def test_lines_are_found_by_index_seeks(node):
    by_number, by_sku = (
        get_sqlite_plan(node, query) for query in (receipts.LINES_BY_NUMBER, receipts.LINES_BY_SKU)
    )
    assert "(tenant_id=? AND receipt_number=?)" in by_number
    assert "(tenant_id=? AND id>? AND id<?)" in by_number
    assert "(tenant_id=? AND receipt_number=?)" in by_sku
    assert "(tenant_id=? AND sku=? AND receipt_id=?)" in by_sku
