"""An API key with `store_codes` can neither read, change nor infer another store's payments."""

from contextlib import closing
from itertools import combinations

import pytest

from saas.app import APIS
from tests.saas.admin.test_keys import FORBIDDEN, issue_api_key
from tests.saas.http.batch.support import build_request, post_batch
from tests.support.bodies import (
    build_refund,
    build_transaction,
    create_transaction,
    generate_code,
    to_refund_by_order,
)
from tests.support.clients import CREATED, REPLAYED
from tests.support.outcomes import KEY_REUSED, assert_replayed_rejection, format_time
from tests.support.race_helpers import get_outcomes

ENDPOINTS = [
    endpoint for api in APIS for endpoint in api.endpoints if endpoint.scope.startswith("payments:")
]
OTHER_STORE = "S001"
"""The store of the OpenAPI examples, and not one of `store_client`."""
SAME_REQUEST_ID = {"X-Request-ID": "same"}
SINCE_2020 = "occurred_from=2020-01-01T00:00:00Z"
WRITTEN_TABLES = ("transactions", "refunds", "idempotency_keys", "audit_log")


@pytest.fixture
def store_client(client):
    return issue_api_key(client, store_codes=["S1", "S2"])[0]


def create_records(client, endpoint):
    """Return the path of `endpoint`, and its example bodies, for new records of `OTHER_STORE`."""
    status = "pending" if endpoint.path.endswith(("/succeed", "/fail")) else "succeeded"
    sale = create_transaction(client, store_code=OTHER_STORE, order_number="A-1001", status=status)
    collection, record = endpoint.path.split("/")[2], sale
    if collection != "transactions":
        record = client.post("/v1/refunds", build_refund(sale, 1)).data
    bodies = [example.body for example in endpoint.annotated_examples] or [endpoint.example]
    ids = {"transaction_id": sale["id"]}
    bodies = [body | ids if "transaction_id" in (body or {}) else body for body in bodies]
    return endpoint.path.replace("<id>", record["id"]), bodies


def read_stored_state(node, client):
    return node.read_events(client), [node.read_rows(client, name) for name in WRITTEN_TABLES]


def parametrize_endpoints(is_selected):
    return pytest.mark.parametrize(
        "endpoint", list(filter(is_selected, ENDPOINTS)), ids=lambda endpoint: endpoint.name
    )


@parametrize_endpoints(lambda endpoint: endpoint.method != "GET")
def test_each_write_is_forbidden_before_and_after_its_own_store_sends_it(
    node, client, store_client, endpoint
):
    owner, _ = issue_api_key(client, store_codes=[OTHER_STORE.lower()])
    path, bodies = create_records(client, endpoint)

    def assert_forbidden(body, key):
        before = read_stored_state(node, client)
        item = {"method": endpoint.method, "path": path, "body": body, "idempotency_key": key}
        responses = [
            *post_batch(store_client, [item]),
            *(
                store_client.request(endpoint.method, path, body, key=sent_key, headers=headers)
                for sent_key in (key, None)
                for headers in ({}, {"If-Match": '"99"'})
            ),
        ]
        assert get_outcomes(responses) == [FORBIDDEN] * 5
        for response in responses:
            assert {"existing_id", "version"}.isdisjoint(response.json)
            assert {"ETag", "Idempotent-Replayed"}.isdisjoint(response.headers.keys())
        assert read_stored_state(node, client) == before

    for body in bodies:
        key = generate_code()
        assert_forbidden(body, key)
        assert owner.request(endpoint.method, path, body, key=key).status in (200, 201)
        assert_forbidden(body, key)


@parametrize_endpoints(lambda endpoint: endpoint.method == "GET")
def test_each_read_is_the_same_as_without_the_other_stores_records(
    node, client, store_client, endpoint
):
    path, _ = create_records(client, endpoint)
    urls = [path]
    if endpoint.is_paginated:
        filters = {
            "": "",
            "store_code": OTHER_STORE,
            "format": "csv",
            "order_number": "A-1001",
            "transaction_id": client.get("/v1/transactions").data[0]["id"],
            "status": "succeeded",
            "occurred_from": "2020-01-01T00:00:00Z",
        }
        names = ["", *filters.keys() & endpoint.request_schema.fields.keys()]
        days = f"from={format_time(days=-1)[:10]}&to={format_time(days=1)[:10]}"
        urls = [
            f"{path}?{days if endpoint.example else ''}"
            + "".join(f"&{name}={filters[name]}" for name in pair if name)
            for pair in combinations(["", *names], 2)
        ]
    empty_tenant = node.create_tenant()
    for url in urls:
        visible, hidden, absent = (
            caller.get(url, headers=SAME_REQUEST_ID)
            for caller in (client, store_client, empty_tenant)
        )
        assert OTHER_STORE in visible.text, url
        assert (hidden.status, hidden.text) == (absent.status, absent.text), url
        assert "ETag" not in hidden.headers


def test_a_stored_rejection_is_replayed_only_to_its_own_store(client, store_client):
    sale = create_transaction(client, store_code=OTHER_STORE)
    by_id = build_refund(sale, 99)
    for key, body in (("a", by_id), ("b", to_refund_by_order(by_id, sale))):
        first = client.post("/v1/refunds", body, key=key)
        assert store_client.post("/v1/refunds", body, key=key).outcome == FORBIDDEN
        assert_replayed_rejection(client.post("/v1/refunds", body, key=key), first)


@pytest.mark.parametrize("store_code", ["S2", OTHER_STORE])
def test_a_reused_key_names_only_a_record_of_the_callers_stores(client, store_client, store_code):
    sale = client.post("/v1/transactions", build_transaction(store_code=store_code), key="a").data
    body = build_refund(sale, 1)
    refund = client.post("/v1/refunds", body, key="b").data
    same_fingerprint = body | {"transaction_id": create_transaction(store_client)["id"]}
    responses = [
        store_client.post("/v1/transactions", build_transaction(), key="a"),
        store_client.post("/v1/refunds", same_fingerprint, key="b"),
        store_client.post("/v1/refunds", same_fingerprint, key="a"),
        store_client.post("/v1/batch", {"requests": [{"path": "/v1/refunds"}]}, key="a"),
    ]
    assert get_outcomes(responses) == [KEY_REUSED] * 4
    visible_ids = [sale["id"], refund["id"]] if store_code == "S2" else [None, None]
    assert [each.json.get("existing_id") for each in responses] == [*visible_ids, None, None]


def test_a_batch_applies_only_the_items_of_the_callers_stores(client, store_client):
    store_codes = ["S1", OTHER_STORE, " s2"]
    items = [build_request("transactions", build_transaction(store_code=c)) for c in store_codes]
    for caller, expected in [
        (store_client, [CREATED, FORBIDDEN, CREATED]),
        (client, [REPLAYED, CREATED, REPLAYED]),
        (store_client, [REPLAYED, FORBIDDEN, REPLAYED]),
    ]:
        assert get_outcomes(post_batch(caller, items, key="k")) == expected


def test_a_batch_key_does_not_confirm_a_guess_of_another_stores_batch(node, client, store_client):
    sent, guessed = (
        [build_request("transactions", build_transaction(store_code=OTHER_STORE))] for _ in range(2)
    )
    post_batch(client, sent, key="k")
    before = read_stored_state(node, client)
    for items, key in ((sent, "k"), (guessed, "k"), (guessed, "unused")):
        assert get_outcomes(post_batch(store_client, items, key=key)) == [FORBIDDEN]
    assert read_stored_state(node, client) == before


def test_pages_of_several_stores_equal_the_filtered_list(client, store_client):
    bodies = [
        build_transaction(
            store_code=("S1", "S2", OTHER_STORE, "S1")[index % 4],
            status="pending" if index % 5 == 0 else "succeeded",
            occurred_at=f"2026-01-0{1 + index % 7}T00:00:00Z" if index % 3 else None,
            reference="shared" if index % 2 == 0 else None,
        )
        for index in range(30)
    ]
    post_batch(client, [build_request("transactions", body) for body in bodies])
    for order in ("", SINCE_2020):
        for other_filter in ("", "status=pending", "reference=shared", "store_code=s2"):
            path = f"/v1/transactions?{order}&{other_filter}"
            expected = [row for row in client.get_all(path) if row["store_code"] != OTHER_STORE]
            assert store_client.get_all(f"{path}&limit=3") == expected != [], path


@pytest.mark.databases("sqlite")
@pytest.mark.parametrize(
    ("path", "index_columns"),
    [
        ("transactions?", ["store_code"]),
        ("transactions?status=pending", ["status"]),
        ("transactions?order_number=1", ["order_number", "store_code"]),
        ("transactions?reference=1", ["reference"]),
        ("refunds?", ["store_code"]),
        ("refunds?status=voided", ["status"]),
        (f"refunds?transaction_id={'0' * 32}", ["transaction_id"]),
    ],
)
def test_each_query_of_a_list_seeks_on_its_filters(
    node, store_client, monkeypatch, path, index_columns
):
    """SQLite plans without statistics, so an empty table shows the plans of a full one."""
    database, statements = node.service.database, []
    read = database.read

    def record_read(tenant_id, *calls):
        if tenant_id == store_client.tenant_id:
            statements.extend(statement for statement, _ in calls)
        return read(tenant_id, *calls)

    monkeypatch.setattr(database, "read", record_read)
    for order in ("", SINCE_2020):
        assert store_client.get(f"/v1/{path}&{order}").data == []
    assert len(statements) >= 3
    with closing(database.engine.raw_connection()) as connection:
        for statement in statements:
            sql, parameters, *_ = database.driver.compile(statement)
            cursor = connection.cursor().execute(f"EXPLAIN QUERY PLAN {sql}", [1] * len(parameters))
            plan = str(cursor.fetchall())
            assert all(f"{column}=?" in plan for column in index_columns), plan
            assert index_columns[0] != "store_code" or "TEMP B-TREE" not in plan
