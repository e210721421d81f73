"""Single writes that reach a worker together share a commit, and nothing else.

`test_group_commit.py` runs these under gevent. To run some of them:

    python -m gevent.monkey --module pytest tests/saas/pipeline/test_group_commit_cases.py -k NAME
"""

import pytest

from backends import Resource, concurrency
from backends.errors import DatabaseError
from saas.records.claims.operations import CreateClaim
from saas.records.receipts.models import build_line_resources
from tests.faults.proxy import CommitFault, Proxy
from tests.saas.http.batch.support import (
    build_request,
    build_sale_requests,
    count_commits,
    send_single_request,
)
from tests.saas.pipeline.support import PendingGroup
from tests.support.bodies import (
    build_claim,
    build_item,
    build_movement,
    build_putaway,
    build_receipt,
    build_refund,
    build_repair,
    build_transaction,
    create_receipt_lines,
    create_transaction,
    to_refund_by_order,
)
from tests.support.clients import CREATED, REPLAYED
from tests.support.nodes import LocalNode
from tests.support.race_helpers import get_outcomes, hold_locks, record_round_trips
from tests.support.waiting import TIMEOUT_SECONDS

server_databases = pytest.mark.databases("postgresql", "mssql")


def test_the_wait_primitives_use_gevent():
    assert concurrency._ON_GEVENT


def test_members_share_one_commit_and_each_has_its_own_response_and_log_line(
    node, tenant, monkeypatch, log
):
    requests = [
        *build_sale_requests(2),
        build_request("repairs", build_repair()),
        build_request("receipts", build_receipt(), idempotency_key="k"),
    ]
    group = PendingGroup(monkeypatch, tenant).join(*requests)
    round_trips = record_round_trips(monkeypatch, node)
    responses = group.get_responses()
    assert (get_outcomes(responses), len(round_trips), count_commits(round_trips)) == (
        [CREATED] * 4,
        1,
        1,
    )

    lines = log()
    for request, response in zip(requests, responses, strict=True):
        assert tenant.get(response.headers["Location"]).data == response.data
        (line,) = (line for line in lines if line["request_id"] == response.json["request_id"])
        names = ("order_number", "asset_code", "receipt_number")
        (number,) = (request["body"][name] for name in names if name in request["body"])
        assert line["business_key"].endswith(number)
        assert (line["route"], line["result"]) == (request["path"], "created")
        assert line["strategy"] == response.headers["Lock-Strategy"]
        assert 0 < line["database_ms"] + line["lock_wait_ms"] < line["total_ms"]
        assert f"total;dur={line['total_ms']}" in response.headers["Server-Timing"]
    assert send_single_request(tenant, requests[3]).json["matched_by"] == "idempotency_key"


@server_databases
def test_another_tenant_does_not_join_or_wait(node, client, monkeypatch):
    other_client = node.create_tenant()
    group = PendingGroup(monkeypatch, client).join(*build_sale_requests(1))
    assert other_client.post("/v1/transactions", build_transaction()).outcome == CREATED
    assert get_outcomes(group.get_responses()) == [CREATED]
    assert [
        node.count(tenant_client, "transactions") for tenant_client in (client, other_client)
    ] == [1, 1]


@pytest.mark.databases("postgresql")
@pytest.mark.parametrize("index", [0, 1], ids=["leader", "follower"])
def test_one_blocked_member_does_not_block_its_group(
    node, other_nodes, strategy, monkeypatch, index
):
    client, requests = (
        node.create_tenant(lock_strategy=strategy, lock_wait_ms=30_000),
        build_sale_requests(2),
    )
    requests.insert(index, build_request("transactions", build_transaction(order_number="1")))
    with hold_locks(other_nodes[0], strategy, client.tenant_id, [Resource("order", "S1/1")]):
        others = list(PendingGroup(monkeypatch, client).join(*requests).release())
        blocked = others.pop(index)
        assert [future.result(TIMEOUT_SECONDS).outcome for future in others] == [CREATED] * 2
        assert not blocked.done()
    assert blocked.result(TIMEOUT_SECONDS).outcome == CREATED


def test_conflicts_and_retries_leave_the_others_created(
    node, other_nodes, client, monkeypatch, log
):
    retried, changed, new = build_sale_requests(3)
    for request in (retried, changed):  # On another node, so that this one inserts optimistically.
        send_single_request(client.with_node(other_nodes[0]), request)
    changed["body"]["amount"] = 1
    requests = [
        changed,
        new,
        retried,
        build_request("movements", build_movement("pick", build_item(1))),
    ]
    assert get_outcomes(PendingGroup(monkeypatch, client).join(*requests).get_responses()) == [
        (409, "transaction_mismatch"),
        CREATED,
        REPLAYED,
        (409, "insufficient_stock"),
    ]
    assert [node.count(client, table) for table in ("transactions", "movements")] == [3, 0]
    assert {line["event"] for line in log()} == {"request"}


@pytest.mark.parametrize("index", [0, 1], ids=["leader", "follower"])
def test_a_failing_member_does_not_fail_its_group(node, client, monkeypatch, index):
    def raise_error(self, state):
        raise DatabaseError("staged failure")

    monkeypatch.setattr(CreateClaim, "decide", raise_error)
    requests = build_sale_requests(2)
    requests.insert(index, build_request("claims", build_claim()))
    results = get_outcomes(PendingGroup(monkeypatch, client).join(*requests).get_responses())
    assert (results.pop(index), results) == ((500, "internal_error"), [CREATED] * 2)


def get_incident_lines(log):
    return [line for line in log() if line["event"] == "group_error" or line.get("incidents")]


def test_two_creates_with_one_key_are_not_both_created(node, client, monkeypatch, log):
    requests = [request | {"idempotency_key": "k"} for request in build_sale_requests(2)]
    results = get_outcomes(
        PendingGroup(monkeypatch, client).join(requests[0]).queue(requests[1]).get_responses()
    )
    assert sorted(results) == [CREATED, (422, "idempotency_key_reused")]
    assert node.count(client, "transactions") == 1
    assert get_incident_lines(log) == []  # No constraint was violated.


def test_two_creates_with_one_business_key_are_not_both_created(node, client, monkeypatch, log):
    """They share only the lock on their number."""
    counts = (build_item(1, location=location, expected_quantity=0) for location in "AB")
    requests = [
        build_request("movements", build_movement("count", stock_item, movement_number="M"))
        for stock_item in counts
    ]
    results = get_outcomes(
        PendingGroup(monkeypatch, client).join(requests[0]).queue(requests[1]).get_responses()
    )
    assert sorted(results) == [CREATED, (409, "movement_mismatch")]
    assert get_incident_lines(log) == []


def test_a_duplicate_waits_for_its_original_in_the_group(node, client, monkeypatch):
    original, other = build_sale_requests(2)
    group = PendingGroup(monkeypatch, client).join(original, other).queue(original)
    assert get_outcomes(group.get_responses()) == [CREATED, CREATED, REPLAYED]


@server_databases
@pytest.mark.parametrize(
    ("cut", "retried"), [(CommitFault.BEFORE, CREATED), (CommitFault.AFTER, REPLAYED)]
)
def test_a_lost_commit_is_unknown_for_all(node, client, monkeypatch, cut, retried):
    requests = build_sale_requests(3)
    with (
        Proxy(node.settings["ONCEGATE_DATABASE_URL"]) as proxy,
        LocalNode(node.settings | {"ONCEGATE_DATABASE_URL": proxy.url}) as proxied_node,
    ):
        group = PendingGroup(monkeypatch, client.with_node(proxied_node)).join(*requests)
        proxy.cut_next_commit(cut)
        assert get_outcomes(group.get_responses()) == [(503, "commit_unknown")] * 3
    assert [send_single_request(client, request).outcome for request in requests] == [retried] * 3


def build_refund_requests(sales):
    bodies = (to_refund_by_order(build_refund(sale), sale) for sale in sales)
    return [build_request("refunds", body) for body in bodies]


def test_refunds_share_their_reads_and_one_commit_despite_a_rejection(node, client, monkeypatch):
    first, *requests = build_refund_requests([create_transaction(client) for _ in range(4)])
    requests[1]["body"]["order_number"] = "unknown"
    group = PendingGroup(monkeypatch, client, first, "refund.create").join(*requests)
    round_trips = record_round_trips(monkeypatch, node)
    assert [response.status for response in group.get_responses()] == [201, 422, 201]
    assert (len(round_trips), count_commits(round_trips)) == (4, 1)


def test_a_refund_of_the_same_order_waits_outside_the_group(node, client, monkeypatch, log):
    sales = [create_transaction(client) for _ in range(2)]
    first, original, second = build_refund_requests([*sales, sales[1]])
    group = PendingGroup(monkeypatch, client, first, "refund.create").join(original).queue(second)
    assert get_outcomes(group.get_responses()) == [CREATED, (409, "refund_exceeded")]
    assert get_incident_lines(log) == []


def test_only_the_putaway_that_shares_a_stock_row_leaves_the_group(node, client, monkeypatch, log):
    first, *requests = (
        build_request(
            "putaways", build_putaway(*create_receipt_lines(client, 1), location=location)
        )
        for location in "ABBCD"
    )
    group = PendingGroup(monkeypatch, client, first, "putaway.create").join(*requests)
    round_trips = record_round_trips(monkeypatch, node)
    assert get_outcomes(group.get_responses()) == [CREATED] * 4
    assert (count_commits(round_trips), get_incident_lines(log)) == (2, [])


@server_databases
def test_a_removed_follower_does_not_wait_for_its_leaders_lock(node, other_nodes, monkeypatch):
    client = node.create_tenant(lock_wait_ms=60_000)
    receipts = [client.post("/v1/receipts", build_receipt(1)).data for _ in range(3)]
    first, leader, follower = (
        build_request("putaways", {"receipt_id": receipt["id"], "location": location})
        for receipt, location in zip(receipts, "ABB", strict=True)
    )
    group = PendingGroup(monkeypatch, client, first, "putaway.create").join(leader, follower)
    resources = build_line_resources([receipts[1]["lines"][0]["id"]])
    with hold_locks(other_nodes[0], "applock", client.tenant_id, resources):
        blocked, removed = group.release()
        assert removed.result(TIMEOUT_SECONDS / 2).outcome == CREATED
    assert blocked.result(TIMEOUT_SECONDS).outcome == CREATED
