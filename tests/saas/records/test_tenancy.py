"""One tenant's data is neither visible to another nor in conflict with it."""

import pytest
from sqlalchemy import select

from backends.sql import TENANT_ID, Statement, build_tenant_filter
from backends.sql.drivers.sqlite import SQLite
from saas.app import APIS
from saas.http import Access
from saas.records.receipts.models import lines, receipts
from tests.races.bodies import build_lease, build_putaways_by_number, create_ended_lease
from tests.races.invariants import get_violations
from tests.saas.http.batch.support import build_request, build_sale_requests, post_batch
from tests.support.bodies import (
    ALL_CREATE_CASES,
    RECORD_TYPE_CASES,
    build_correction,
    build_item,
    build_movement,
    build_putaway,
    build_receipt,
    build_refund,
    build_transaction,
    create_stock,
    create_transaction,
    to_refund_by_order,
)
from tests.support.clients import CREATED, REPLAYED, Client
from tests.support.race_helpers import get_outcomes, record_round_trips

ENDPOINTS = [endpoint for api in APIS for endpoint in api.endpoints]


def test_another_tenants_id_is_exactly_like_an_unknown_one(node, client):
    other_client = node.create_tenant()
    ids = {
        create.table: client.post(create.path, create.body(client)).id
        for create in RECORD_TYPE_CASES
    }
    note_id = client.post(f"/v1/repairs/{ids['repairs']}/notes", {"text": "It hums."}).id
    before = node.read_events(client)
    endpoints = [
        endpoint
        for endpoint in ENDPOINTS
        if "<id>" in endpoint.path and endpoint.path.split("/")[2] in ids
    ]
    assert len(endpoints) == 26
    for endpoint in endpoints:
        other_result, unknown = (
            other_client.request(
                endpoint.method,
                endpoint.path.replace("<id>", record_id).replace("<note_id>", note_id),
                endpoint.example,
                headers={"X-Request-ID": "same"},
            )
            for record_id in (ids[endpoint.path.split("/")[2]], "0" * 32)
        )
        assert (other_result.status, other_result.json) == (404, unknown.json), endpoint.path
    assert node.read_events(client) == before

    for endpoint in ENDPOINTS:
        if endpoint.is_paginated and endpoint.access is Access.TENANT and "<" not in endpoint.path:
            today = f"from={before[0]['created_at'][:10]}&to={before[-1]['created_at'][:10]}"
            query = {"/v1/totals": f"?{today}", "/v1/stock/history": "?sku=SKU-0"}
            path = endpoint.path + query.get(endpoint.path, "")
            assert other_client.get_all(path) == [], path
            if "format" in endpoint.request_schema.fields:
                csv = path + ("&" if "?" in path else "?") + "format=csv"
                assert (
                    client.get(csv).text.count("\n") > other_client.get(csv).text.count("\n") == 1
                )
    for record_id in ids.values():
        assert other_client.get_all(f"/v1/events?record_id={record_id}") == []


def test_another_tenants_goods_cannot_be_shelved_or_found(node, client):
    other_client, created = node.create_tenant(), client.post("/v1/receipts", build_receipt())
    for body in (
        build_putaway(created.data["lines"][0]["id"]),
        *build_putaways_by_number(created.data),
        {"receipt_id": created.id, "location": "A"},
    ):
        assert other_client.post("/v1/putaways", body).status == 422
    assert client.post("/v1/putaways", body).outcome == CREATED
    for query in (
        f"putaways?receipt_id={created.id}",
        "receipts?sku=SKU-0",
        "stock?sku=SKU-0",
        "stock/history?sku=SKU-0",
    ):
        assert (len(client.get_all(f"/v1/{query}")), other_client.get_all(f"/v1/{query}")) == (
            1,
            [],
        )


def test_another_tenants_sale_line_and_stock_cannot_be_named_in_a_body(node, client):
    other_client, payment, (putaway_record,) = (
        node.create_tenant(),
        create_transaction(client),
        create_stock(client, 5)["items"],
    )
    for path, body, rejection, query in [
        ("refunds", build_refund(payment, 1), 422, f"transaction_id={payment['id']}"),
        (
            "refunds",
            to_refund_by_order(build_refund(payment, 1), payment),
            422,
            "occurred_from=2020-01-01T00:00:00Z",
        ),
        (
            "corrections",
            build_correction(putaway_record["line_id"], 6),
            422,
            f"receipt_id={putaway_record['line_id'][:32]}",
        ),
        ("movements", build_movement("pick", build_item(1)), 409, "sku=SKU-0&location=A-1"),
    ]:
        before, created, after = (
            tenant_client.post(f"/v1/{path}", body)
            for tenant_client in (other_client, client, other_client)
        )
        assert (before.status, created.status, after.status) == (rejection, 201, rejection)
        assert created.data in client.get_all(f"/v1/{path}?{query}")
        assert other_client.get_all(f"/v1/{path}?{query}") == []


def test_business_keys_are_per_tenant(node, client):
    other_client = node.create_tenant()
    for create in [*RECORD_TYPE_CASES, ALL_CREATE_CASES[-1]]:
        body = create.body(client)
        own_ids = {k: v for k, v in create.body(other_client).items() if k.endswith("_id")}
        if create.table != "putaways":
            assert client.post(create.path, body).outcome == CREATED
            assert other_client.post(create.path, body | own_ids).outcome == CREATED


def test_leases_attempts_and_results_are_per_tenant(node, client):
    other_client, claim = node.create_tenant(), create_ended_lease(client)
    body = build_lease(claim, metadata={"job": "1"})
    other_claim = other_client.post("/v1/claims", body, key="first").data
    assert other_claim["attempt"] == 1
    assert other_client.post(f"/v1/claims/{other_claim['id']}/complete", {"result": 1}).data
    assert [record["status"] for record in client.get_all("/v1/claims")] == ["held"]

    takeover = client.post("/v1/claims", body, key="first")
    assert (takeover.outcome, takeover.data["attempt"], takeover.data["result"]) == (
        CREATED,
        2,
        None,
    )
    assert [record["status"] for record in other_client.get_all("/v1/claims")] == ["completed"]


def test_receipt_numbers_and_ledgers_are_per_tenant(node, client):
    clients_by_quantity = {"3": client, "5": node.create_tenant()}
    for quantity, tenant_client in clients_by_quantity.items():
        tenant_client.post("/v1/receipts", build_receipt(quantity, receipt_number="R"))
    for tenant_client in clients_by_quantity.values():
        tenant_client.post("/v1/putaways", {"receipt_number": "R", "location": "A-1"})
    for quantity, tenant_client in clients_by_quantity.items():
        (entry,) = tenant_client.get_all("/v1/stock/history?sku=SKU-0")
        assert (entry["delta"], entry["balance"]) == (quantity, quantity)
        assert get_violations(tenant_client) == {}


def test_a_batch_sees_no_other_tenants_records_or_keys(node, client):
    other_client, payment = node.create_tenant(), create_transaction(client, status="pending")
    requests = [
        request | {"idempotency_key": f"k{n}"} for n, request in enumerate(build_sale_requests(10))
    ]
    own_results = post_batch(client, requests, key="k")
    # After a retry the next batch reads before it writes, which runs the merged reads.
    assert get_outcomes(post_batch(other_client, build_sale_requests(1) * 2)) == [CREATED, REPLAYED]
    other_result = post_batch(other_client, requests[::-1], key="k")
    assert get_outcomes(own_results + other_result) == [CREATED] * 20
    assert [tenant_client.id for tenant_client in post_batch(client, requests)] == [
        result.id for result in own_results
    ]

    before = node.read_events(client)
    referencing_requests = [
        build_request(f"transactions/{payment['id']}/fail"),
        build_request(f"transactions/{payment['id']}/void"),
        build_request("refunds", build_refund(own_results[0].data)),
    ]
    assert [
        result.status for result in post_batch(other_client, referencing_requests, key="naming")
    ] == [404, 404, 422]
    assert node.read_events(client) == before
    node.configure(client, status="suspended")
    assert client.post("/v1/batch", {"requests": requests}).outcome == (403, "tenant_suspended")


def test_every_endpoint_needs_its_own_kind_of_key(node, client):
    for endpoint in ENDPOINTS:
        wrong_kind = client if endpoint.access is Access.ADMIN else node.admin
        for caller in (wrong_kind, Client(node, None), Client(node, "og_" + "0" * 64)):
            assert caller.request(endpoint.method, endpoint.path).status == 401, endpoint.path


def test_a_known_key_costs_no_query_and_unknown_keys_are_not_kept(node, client, monkeypatch):
    client.post("/v1/transactions", build_transaction())
    directory = node.service.key_cache
    known = dict(directory._snapshot.callers)
    for n in range(20):
        assert directory.get_caller(f"og_{n:064x}") is None
    assert directory._snapshot.callers == known

    monkeypatch.setattr(directory, "_fresh_until", float("inf"))
    monkeypatch.setattr(directory, "_database", None)
    round_trips = record_round_trips(monkeypatch, node)
    assert client.post("/v1/transactions", build_transaction()).outcome == CREATED
    assert len(round_trips) == 1


@pytest.mark.parametrize(
    "sql",
    [
        select(receipts),
        select(receipts).where(receipts.c.tenant_id != TENANT_ID),
        select(receipts).where(receipts.c.tenant_id == 1),
        select(receipts, lines).where(build_tenant_filter(receipts)),
        select(lines.alias("other")).where(build_tenant_filter(lines)),
        receipts.update().values(status="void"),
        receipts.delete(),
        receipts.insert().values(tenant_id=1),
    ],
    ids=range(8),
)
def test_a_statement_without_a_tenant_filter_cannot_run(sql):
    with pytest.raises(TypeError, match="not scoped to the tenant"):
        SQLite.compile(Statement(sql))
