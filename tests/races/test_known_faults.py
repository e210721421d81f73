"""Regression tests for bugs that other projects have shipped, adapted to this API.

Those that need real processes are in `tests/faults`. The late commit is in `test_feed.py`.
"""

import gc
import tracemalloc
from functools import partial
from itertools import pairwise

import pytest

from backends import Resource
from backends.locks.redislock import build_lock_key
from backends.locks.rowlock import SLOTS_PER_TENANT
from saas.admission import AdmissionContext
from saas.pipeline import Preconditions
from saas.records.transactions.operations import CreateTransaction
from saas.records.transactions.schemas import NewTransactionSchema
from saas.request_metrics import RequestMetrics
from saas.server import housekeeping
from tests.support.bodies import (
    build_putaway,
    build_repair,
    build_transaction,
    create_receipt_lines,
    parametrize_all_creates,
)
from tests.support.clients import CREATED, REPLAYED, UPDATED
from tests.support.nodes import LocalNode
from tests.support.race_helpers import (
    PausedCommit,
    get_outcomes,
    hold_locks,
    post_concurrently,
    run_sql,
)
from tests.support.waiting import run_concurrently, run_in_background

EXCEEDED = (409, "quantity_exceeded")


def read_stock(client):
    return {row["sku"]: row["quantity"] for row in client.get_all("/v1/stock")}


@pytest.mark.parametrize("asset_type", ["fixed", "other"])
def test_five_concurrent_duplicates_create_one_repair(other_nodes, tenant, asset_type):
    responses = post_concurrently(
        tenant, other_nodes, "/v1/repairs", build_repair(asset_type=asset_type)
    )
    assert get_outcomes(responses) == [CREATED, *[REPLAYED] * 4]
    assert len({response.id for response in responses}) == len(tenant.get_all("/v1/repairs")) == 1


def test_two_operators_shelve_the_same_line(other_nodes, tenant):
    (line,) = create_receipt_lines(tenant, 500)
    bodies = (build_putaway(line, operator=name) for name in ("forklift 1", "forklift 2"))
    assert get_outcomes(post_concurrently(tenant, other_nodes, "/v1/putaways", *bodies)) == [
        CREATED,
        EXCEEDED,
    ]
    assert read_stock(tenant) == {"SKU-0": "500"}


def test_of_overlapping_batches_one_wins_and_the_other_writes_nothing(other_nodes, tenant):
    lines = create_receipt_lines(tenant, *[5] * 10)
    batches = (build_putaway(*(lines[n] for n in batch)) for batch in ([1, 3, 5], [1, 3, 8, 9]))
    winner, lost = post_concurrently(tenant, other_nodes, "/v1/putaways", *batches)
    assert get_outcomes([winner, lost]) == [CREATED, EXCEEDED]
    assert read_stock(tenant) == {item["sku"]: "5" for item in winner.data["items"]}


def test_opposite_orders_and_a_reversal_never_deadlock(other_nodes, tenant, log):
    one, two = create_receipt_lines(tenant, 1000, 1000)
    forward, backward = build_putaway(one, two, quantity=1), build_putaway(two, one, quantity=1)
    a, b, c = (tenant.with_node(node) for node in other_nodes[:3])
    last = a.post("/v1/putaways", forward, key="first")
    for n in range(100):
        responses = run_concurrently(
            partial(a.post, "/v1/putaways", forward, key=f"a{n}"),
            partial(b.post, "/v1/putaways", backward, key=f"b{n}"),
            partial(c.post, f"/v1/putaways/{last.id}/reverse"),
        )
        assert get_outcomes(responses) == [CREATED, CREATED, UPDATED]
        last = responses[0]
    assert read_stock(tenant) == {"SKU-0": "101", "SKU-1": "101"}
    assert not any("deadlock" in line.get("incidents", ()) for line in log())


def test_a_retry_after_its_key_was_purged_creates_no_second_transaction(node, tenant):
    body = build_transaction()
    created = tenant.post("/v1/transactions", body, key="k")
    run_sql(
        node, f"UPDATE idempotency_keys SET expires_ms = 0 WHERE tenant_id = {tenant.tenant_id}"
    )
    housekeeping.purge_expired_rows(node.service.database)
    assert node.count(tenant, "idempotency_keys") == 0
    retry = tenant.post("/v1/transactions", body, key="k")
    assert (retry.outcome, retry.id) == (REPLAYED, created.id)


@pytest.mark.parametrize("same_order", [True, False])
def test_one_key_racing_with_two_amounts_never_gives_the_loser_a_2xx(
    other_nodes, tenant, same_order
):
    first = build_transaction(amount=100)
    second = (first if same_order else build_transaction()) | {"amount": 200}
    winner, lost = post_concurrently(
        tenant, other_nodes, "/v1/transactions", first, second, key="k"
    )
    assert get_outcomes([winner, lost]) == [CREATED, (422, "idempotency_key_reused")]
    assert tenant.get_all("/v1/transactions") == [winner.data]


def test_a_lost_response_is_replayed_by_a_new_node(node, tenant):
    body = build_transaction()
    created = tenant.post("/v1/transactions", body, key="k")
    with LocalNode(node.settings) as new_node:
        for key in ("k", None):
            retry = tenant.with_node(new_node).post("/v1/transactions", body, key=key)
            assert (retry.outcome, retry.id) == (REPLAYED, created.id)


@parametrize_all_creates
def test_a_failure_releases_the_lock_and_the_idempotency_key(
    node, other_nodes, tenant, create, monkeypatch
):
    node.configure(tenant, lock_wait_ms=1000)  # Shorter than a Redis lease.
    body, paused = create.body(tenant), PausedCommit(monkeypatch, other_nodes[0])
    paused.fail()
    assert tenant.with_node(other_nodes[0]).post(create.path, body, key="k").status == 500
    assert tenant.post(create.path, body, key="k").outcome == CREATED


@pytest.mark.usefixtures("exclusive_lock_required")
def test_nothing_runs_unlocked_after_a_lock_timeout(node, other_nodes, strategy, tenant):
    node.configure(tenant, lock_wait_ms=100)
    with hold_locks(other_nodes[0], strategy, tenant.tenant_id, [Resource("order", "S1/1")]):
        busy = tenant.post("/v1/transactions", build_transaction(order_number="1"))
    assert (busy.outcome, busy.json["result"]) == ((429, "lock_timeout"), "busy")
    assert busy.headers["Retry-After"] == "1"
    assert tenant.get_all("/v1/transactions") == node.read_events(tenant) == []


def test_a_holder_that_outlives_its_lease(node, other_nodes, redis_server, monkeypatch, log):
    client, body = node.create_tenant(lock_strategy="redis"), build_transaction(order_number="1")
    order, paused = Resource("order", "S1/1"), PausedCommit(monkeypatch, node)
    key = build_lock_key(client.tenant_id, order)
    with redis_server.client() as redis:
        holder = run_in_background(client.post, "/v1/transactions", body)
        paused.wait()
        redis.delete(key)  # Simulates lease expiry.
        with (
            other_nodes[0]
            .service.strategies["redis"]
            .hold(client.tenant_id, [order], 0) as successor
        ):
            token = redis.get(key)
            paused.commit()
            assert holder.result().outcome == CREATED
            assert redis.get(key) == token
    assert not successor.lost
    assert client.with_node(other_nodes[0]).post("/v1/transactions", body).outcome == REPLAYED
    assert len(client.get_all("/v1/transactions")) == 1
    (line,) = (line for line in log() if line["request_id"] == holder.result().json["request_id"])
    assert line["incidents"] == ["lease_lost"]


@pytest.mark.databases("postgresql")
@pytest.mark.parametrize("keys", [2000, pytest.param(100_000, marks=pytest.mark.slow)])
def test_nothing_grows_with_the_number_of_distinct_keys(node, tenant, redis_server, keys):
    cached_tenant = node.service.key_cache.get_caller(tenant.api_key).tenant
    content = NewTransactionSchema().load(build_transaction())

    def create_and_measure(numbers):
        for n in numbers:
            operation = CreateTransaction(
                cached_tenant, content | {"order_number": str(n)}, "", Preconditions(str(n))
            )
            with AdmissionContext(
                node.service.admission, cached_tenant.id, "", RequestMetrics("test")
            ) as admission:
                node.service.batcher.submit(operation, admission)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    # A leak shows in every round. A one-time allocation can fall in any round, such as the second
    # Redis connection, opened when a lease renewal first coincides with a request.
    per_round = keys // 5
    tracemalloc.start()
    try:
        sizes = [
            create_and_measure(range(first, first + per_round))
            for first in range(0, keys, per_round)
        ]
    finally:
        tracemalloc.stop()
    bytes_per_key = min(after - before for before, after in pairwise(sizes)) / per_round
    assert bytes_per_key < 8
    assert node.count(tenant, "lock_slots") <= SLOTS_PER_TENANT
    with redis_server.client() as redis:
        assert redis.keys(f"*{tenant.tenant_id}*") == []
    node.service.tenants.erase(tenant.tenant_id)
