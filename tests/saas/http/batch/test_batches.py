"""What docs/reference/batches.md says of outcomes, keys, limits and counts."""

import pytest

from backends import Resource
from backends.errors import DatabaseError
from saas.http.batch import api
from saas.pipeline import executor
from saas.records.claims.operations import CreateClaim
from tests.faults.proxy import CommitFault, Proxy
from tests.saas.console.support import get_stats, lock_asset
from tests.saas.http.batch.support import (
    build_request,
    build_sale_requests,
    count_commits,
    post_batch,
    send_single_request,
)
from tests.saas.monitoring.support import scrape_metrics
from tests.support.bodies import (
    RECORD_TYPE_CASES,
    build_claim,
    build_item,
    build_movement,
    build_receipt,
    build_repair,
    build_transaction,
    generate_code,
)
from tests.support.clients import CREATED, REPLAYED, UPDATED
from tests.support.nodes import LocalNode
from tests.support.race_helpers import get_outcomes, hold_locks, record_round_trips
from tests.support.waiting import run_concurrently

TIMED_OUT, NOT_ATTEMPTED = (429, "lock_timeout"), (429, "not_attempted")
INVALID, REUSED = (422, "invalid_fields"), (422, "idempotency_key_reused")
server_databases = pytest.mark.databases("postgresql", "mssql")


def build_refund_request(sale_request, number="R-1"):
    order = {name: sale_request["body"][name] for name in ("store_code", "order_number")}
    return build_request("refunds", {"refund_number": number, "amount": "all", **order})


def test_a_bad_request_fails_alone_an_equal_one_replays_and_a_refund_follows_its_sale(tenant):
    (sale_request,) = build_sale_requests(1)
    other_amount = build_request("transactions", sale_request["body"] | {"amount": 1})
    requests = [
        build_refund_request(sale_request),
        sale_request,
        build_request("claims"),
        sale_request,
        other_amount,
        build_refund_request(sale_request),
    ]
    results = post_batch(tenant, requests, key="k")
    mismatch = 409, "transaction_mismatch"
    assert get_outcomes(results) == [INVALID, CREATED, INVALID, REPLAYED, mismatch, CREATED]
    assert results[1].id == results[3].id == results[5].data["transaction_id"]


def test_each_kind_of_record_is_made_and_then_replayed(tenant):
    requests = [build_request(create.table, create.body(tenant)) for create in RECORD_TYPE_CASES]
    created, retry = post_batch(tenant, requests, key="k"), post_batch(tenant, requests, key="k")
    assert get_outcomes(created + retry) == [CREATED] * len(created) + [REPLAYED] * len(created)
    for request, first, second in zip(requests, created, retry, strict=True):
        assert first.data == second.data == tenant.get(f"{request['path']}/{first.id}").data


def test_patch_and_if_match(client):
    path = f"repairs/{client.post('/v1/repairs', build_repair()).id}"
    versions = [1.0, 1, "2", '"3"', 'W/"4"', '"1", "5"', "*", None]
    edits = [
        build_request(path, {"assignee": f"No. {n}"}, method="PATCH", if_match=version)
        for n, version in enumerate(versions)
    ]
    results = post_batch(client, [*edits, {"path": f"/v1/{path}/complete/"}], key="k")
    assert get_outcomes(results) == [UPDATED, (412, "version_mismatch"), *[UPDATED] * 7]
    assert (results[-1].data["status"], results[-1].data["version"]) == ("completed", 9)


def test_a_thousand_creates_share_one_commit(node, client, monkeypatch, log):
    round_trips = record_round_trips(monkeypatch, node)
    assert get_outcomes(post_batch(client, build_sale_requests(1000))) == [CREATED] * 1000
    assert (len(round_trips), node.count(client, "transactions")) == (1, 1000)
    assert {line["event"] for line in log()} == {"request"}


def test_creates_share_a_commit_until_one_needs_an_earlier_ones_lock(node, tenant, monkeypatch):
    def build_five_creates():
        tables = ("transactions", "repairs", "receipts", "movements", "claims")
        return [
            build_request(create.table, create.body(tenant))
            for create in RECORD_TYPE_CASES
            if create.table in tables
        ]

    first, second, (a, b) = build_five_creates(), build_five_creates(), build_sale_requests(2)
    counted = second[3]["body"]["items"][0]["sku"]
    round_trips = record_round_trips(monkeypatch, node)
    for requests, expected in [
        (first, 1),
        (
            [
                *second,
                build_request("movements", build_movement("pick", build_item(1, sku=counted))),
                *build_sale_requests(3),
            ],
            2,
        ),
        ([a, b, build_refund_request(a), build_refund_request(b), *build_sale_requests(2)], 3),
    ]:
        keyed_requests = [request | {"idempotency_key": generate_code()} for request in requests]
        round_trips.clear()
        assert all(result.data for result in post_batch(tenant, keyed_requests))
        assert count_commits(round_trips) == expected


def test_a_requests_key_is_the_same_as_the_header(client):
    repair_request = build_request("repairs", {"asset_type": "other", "description": "It hums."})
    one, two, seven = (repair_request | {"idempotency_key": key} for key in ("one", "two", "7"))
    created = send_single_request(client, one)
    requests = [one, two, two, build_request("claims", build_claim(), idempotency_key="two")]
    results = post_batch(client, [*requests, repair_request | {"idempotency_key": 7}])
    assert get_outcomes(results) == [REPLAYED, CREATED, REPLAYED, REUSED, CREATED]
    assert (results[0].id, results[0].json["matched_by"]) == (created.id, "idempotency_key")
    assert [send_single_request(client, request).id for request in (two, seven)] == [
        results[1].id,
        results[4].id,
    ]


def test_the_header_supplies_a_key_on_each_request_that_has_none(node, client):
    repair_request = build_request("repairs", {"asset_type": "other", "description": "It hums."})
    requests = [repair_request, repair_request, repair_request | {"idempotency_key": "own"}]
    created = post_batch(client, requests, key="day-1")
    assert get_outcomes(created) == [CREATED] * 3
    assert client.post(f"/v1/repairs/{created[0].id}/cancel").outcome == UPDATED

    reordered = [dict(reversed(request.items())) for request in requests]
    retry = post_batch(client, reordered, key="day-1")
    assert [(response.outcome, response.id) for response in retry] == [
        (REPLAYED, response.id) for response in created
    ]
    assert get_outcomes(post_batch(client, requests, key="day-2")) == [CREATED, CREATED, REPLAYED]
    assert node.count(client, "repairs") == 5


def test_the_header_with_anything_else_is_rejected_entirely(node, client):
    requests = build_sale_requests(2)
    post_batch(client, requests, key="batch")
    client.post("/v1/claims", build_claim(), key="single")
    for others in (requests[:1], requests[::-1], [*requests, *build_sale_requests(1)]):
        assert client.post("/v1/batch", {"requests": others}, key="batch").outcome == REUSED
    assert (
        client.post("/v1/batch", {"requests": build_sale_requests(1)}, key="single").outcome
        == REUSED
    )
    assert client.post("/v1/transactions", build_transaction(), key="batch").outcome == REUSED
    assert node.count(client, "transactions") == 2


@server_databases
def test_of_two_lists_that_race_under_one_key_one_is_executed(node, other_nodes, client):
    def build_sender(other_node):
        return lambda: (
            client.with_node(other_node)
            .post("/v1/batch", {"requests": build_sale_requests(3)}, key="k")
            .status
        )

    assert sorted(run_concurrently(*map(build_sender, other_nodes[:3]))) == [200, 422, 422]
    assert node.count(client, "transactions") == 3


@server_databases
def test_after_a_busy_request_nothing_is_attempted_and_a_retry_completes_it(node, other_nodes):
    client, (early, late) = node.create_tenant(lock_wait_ms=50), build_sale_requests(2)
    held = build_request("repairs", build_repair(asset_code="HELD"))
    requests = [
        early,
        held,
        late,
        build_refund_request(late),
        *build_sale_requests(1),
        build_request("claims"),
        *build_sale_requests(1),
    ]
    with lock_asset(other_nodes[0], client, "HELD"):
        results = post_batch(client, requests, key="k")
    assert get_outcomes(results) == [
        CREATED,
        TIMED_OUT,
        *[NOT_ATTEMPTED] * 3,
        INVALID,
        NOT_ATTEMPTED,
    ]
    assert {results[n].json["result"] for n in (1, 2)} == {"busy"}
    assert node.count(client, "transactions") == 1
    retry_outcome = post_batch(client, requests, key="k")
    assert get_outcomes(retry_outcome) == [REPLAYED, *[CREATED] * 4, INVALID, CREATED]


def test_a_request_that_fails_does_not_roll_back_earlier_ones(node, client, monkeypatch, log):
    def raise_error(self, state):
        raise DatabaseError("staged failure")

    monkeypatch.setattr(CreateClaim, "decide", raise_error)
    results = post_batch(
        client,
        [*build_sale_requests(3), build_request("claims", build_claim()), *build_sale_requests(2)],
        key="k",
    )
    assert get_outcomes(results) == [*[CREATED] * 3, (500, "internal_error"), *[NOT_ATTEMPTED] * 2]
    assert node.count(client, "transactions") == 3
    (line,) = (line for line in log() if line["event"] == "batch_item")
    assert (line["index"], line["cause"]) == (3, "DatabaseError: staged failure")
    assert line["request_id"] == results[3].json["request_id"]


@server_databases
@pytest.mark.parametrize(
    ("cut", "retry_outcome"), [(CommitFault.BEFORE, CREATED), (CommitFault.AFTER, REPLAYED)]
)
def test_all_requests_in_a_lost_commit_get_its_error(node, client, cut, retry_outcome):
    requests = build_sale_requests(3)
    requests.append(build_refund_request(requests[0]) | {"idempotency_key": "refund"})
    with (
        Proxy(node.settings["ONCEGATE_DATABASE_URL"]) as proxy,
        LocalNode(node.settings | {"ONCEGATE_DATABASE_URL": proxy.url}) as proxied_node,
    ):
        proxy.cut_next_commit(cut)
        results = post_batch(client.with_node(proxied_node), requests)
    assert get_outcomes(results) == [*[(503, "commit_unknown")] * 3, NOT_ATTEMPTED]
    assert get_outcomes(post_batch(client, requests)) == [*[retry_outcome] * 3, CREATED]


@server_databases
def test_the_requests_of_a_batch_share_one_lock_timeout(node, other_nodes, monkeypatch):
    client, allowed = node.create_tenant(lock_wait_ms=300), []
    run = executor.TransactionExecutor.execute

    def run_after_a_wait(self, **options):
        allowed.append(self._deadline - executor.time.monotonic())
        self._lock_wait_ms += 200
        return run(self, **options)

    monkeypatch.setattr(executor.TransactionExecutor, "execute", run_after_a_wait)
    (sale_request,) = build_sale_requests(1)
    held = build_request("transactions", build_transaction(order_number="1"), idempotency_key="k")
    with hold_locks(other_nodes[0], "applock", client.tenant_id, [Resource("order", "S1/1")]):
        results = post_batch(
            client, [sale_request, build_refund_request(sale_request), held], key="k"
        )
    assert get_outcomes(results) == [CREATED, CREATED, TIMED_OUT]
    assert allowed[1] <= 0.1
    assert allowed[2] <= -0.1


def test_once_the_response_is_full_the_rest_is_not_executed(node, client, monkeypatch):
    monkeypatch.setattr(api, "MAX_RESPONSE_BYTES", 50_000)
    large = client.post("/v1/receipts", build_receipt(*[1] * 200)).id
    results = get_outcomes(
        post_batch(
            client,
            [*[build_request(f"receipts/{large}/void")] * 8, *build_sale_requests(2)],
            key="k",
        )
    )
    completed_count = results.index((413, "body_too_large"))
    assert results == [
        UPDATED,
        *[REPLAYED] * (completed_count - 1),
        *[(413, "body_too_large")] * (10 - completed_count),
    ]
    assert 2 <= completed_count <= 4
    assert node.count(client, "transactions") == 0


@server_databases
def test_each_request_counts_in_the_metrics_and_the_console(node, other_nodes):
    client, (sale_request,) = node.create_tenant(lock_wait_ms=50), build_sale_requests(1)
    requests = [
        sale_request,
        *build_sale_requests(2),
        sale_request,
        build_request("transactions", sale_request["body"] | {"amount": 1}),
    ]
    requests += [
        build_request("claims"),
        build_request("repairs", build_repair(asset_code="HELD")),
        build_refund_request(sale_request),
        sale_request,
    ]
    with LocalNode(node.settings) as local_node, lock_asset(other_nodes[0], client, "HELD"):
        post_batch(client.with_node(local_node), requests, key="k")
        total = scrape_metrics(local_node)

    expected = {"created": 3, "replayed": 1, "conflict": 1, "invalid": 1, "busy": 3}
    for result, count in expected.items():
        assert total("tenant_results_total", tenant=client.slug, result=result) == count, result
    assert total("results_total", operation="transaction.create", result="created") == 3
    assert total("lock_timeouts_total") == 1
    assert (expected | {"writes": 9}).items() <= get_stats(node, client)["total"].items()


def test_a_batch_is_admitted_entirely_and_charged_to_the_rate_limit(node):
    client = node.create_tenant(requests_per_second=1)
    assert get_outcomes(post_batch(client, build_sale_requests(200))) == [CREATED] * 200
    rejected = client.post("/v1/batch", {"requests": build_sale_requests(1)})
    assert rejected.outcome == (429, "rate_limited")
    assert 140 <= int(rejected.headers["Retry-After"]) <= 200
    assert node.count(client, "transactions") == 200
