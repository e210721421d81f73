"""Consecutive batch items of one operation share a commit, unless one depends on another."""

import pytest

from backends.sql import merging
from saas.pipeline.operation import MAX_LARGE_READING_JOBS
from saas.records.putaways.operations import CreatePutaway
from tests.races.invariants import get_violations
from tests.saas.http.batch.support import build_request, count_commits, post_batch
from tests.support.bodies import (
    build_item,
    build_movement,
    build_owned_claim,
    build_putaway,
    build_receipt,
    build_refund,
    build_repair,
    build_transaction,
    create_receipt_lines,
    create_stock,
    create_transaction,
    generate_code,
    to_refund_by_order,
)
from tests.support.clients import CREATED, REPLAYED
from tests.support.race_helpers import get_outcomes, record_round_trips

UPDATED = (200, "updated")


def post_keyed_batch(client, requests):
    """The batch has no key, as that would take a commit of its own."""
    return post_batch(client, [{"idempotency_key": generate_code()} | item for item in requests])


def create_records(client, table, bodies):
    results = post_keyed_batch(client, [build_request(table, body) for body in bodies])
    return [result.data for result in results]


def create_sales(client, count, **fields):
    return create_records(
        client, "transactions", [build_transaction(**fields) for _ in range(count)]
    )


def build_refunds(client, count):
    return [build_request("refunds", build_refund(sale)) for sale in create_sales(client, count)]


def build_refunds_by_order(client, count):
    bodies = (to_refund_by_order(build_refund(sale), sale) for sale in create_sales(client, count))
    return [build_request("refunds", body) for body in bodies]


def build_settlements(client, count):
    sales = create_sales(client, count, status="pending")
    return [build_request(f"transactions/{sale['id']}/succeed") for sale in sales]


def build_refund_voids(client, count):
    refunds = post_keyed_batch(client, build_refunds(client, count))
    return [build_request(f"refunds/{refund.id}/void") for refund in refunds]


def build_completions(client, count):
    claims = create_records(client, "claims", [build_owned_claim() for _ in range(count)])
    return [build_request(f"claims/{claim['id']}/complete") for claim in claims]


def build_putaways(client, count):
    line_ids = create_receipt_lines(client, *[1] * count)
    return [build_request("putaways", build_putaway(line_id)) for line_id in line_ids]


def build_picks(client, count):
    create_stock(client, *[5] * count)
    items = (build_item(n + 1, sku=f"SKU-{n}") for n in range(count))
    return [build_request("movements", build_movement("pick", item)) for item in items]


@pytest.fixture(autouse=True)
def no_incidents(log):
    """A split group also gives correct results, and would hide a missed dependency."""
    yield
    assert [line for line in log() if line["event"] == "group_error" or line.get("incidents")] == []


@pytest.mark.parametrize(
    "build_requests",
    [
        *(build_refunds, build_refunds_by_order, build_settlements, build_refund_voids),
        *(build_completions, build_putaways, build_picks),
    ],
)
def test_independent_items_share_one_commit(node, client, monkeypatch, build_requests):
    monkeypatch.setattr(merging, "MIN_REPLANNED_CALLS", 2)
    requests = build_requests(client, 3)
    round_trips = record_round_trips(monkeypatch, node)
    assert set(get_outcomes(post_keyed_batch(client, requests))) in ({CREATED}, {UPDATED})
    assert count_commits(round_trips) == 1
    if node.service.database.driver.can_merge:
        statements = [statement for statement, _ in round_trips[-1].calls]
        assert len(statements) == len(set(statements))
    assert get_violations(client) == {}


def test_a_rejection_and_a_replay_do_not_split_a_group(node, client, monkeypatch):
    requests = build_refunds(client, 4)
    post_keyed_batch(client, [requests[1]])
    requests[2]["body"]["amount"] = 1_000_000
    round_trips = record_round_trips(monkeypatch, node)
    outcomes = get_outcomes(post_keyed_batch(client, requests))
    assert outcomes == [CREATED, REPLAYED, (409, "refund_exceeded"), CREATED]
    assert count_commits(round_trips) == 1


def test_putaways_of_one_stock_row_have_running_balances_and_are_read_at_most_twice(
    node, client, monkeypatch
):
    receipts = create_records(client, "receipts", [build_receipt(n) for n in (1, 2, 3, 4)])
    bodies = [build_putaway(receipt["lines"][0]["id"]) for receipt in receipts]
    readers, read_state = [], CreatePutaway.read_state
    monkeypatch.setattr(
        CreatePutaway, "read_state", lambda self: readers.append(self) or read_state(self)
    )
    create_records(client, "putaways", bodies)
    entries = sorted(node.read_rows(client, "stock_entries"), key=lambda row: row["changed_us"])
    assert [entry["balance"] // 10_000 for entry in entries] == [1, 3, 6, 10]
    assert max(map(readers.count, readers)) == 2


def test_a_refund_by_order_replays_an_earlier_item_for_another_tender(client):
    first = create_transaction(client)
    second = create_transaction(client, order_number=first["order_number"], tender_number=2)
    by_id = build_refund(second, 1)
    by_order = to_refund_by_order(by_id, first) | {"tender_number": None}
    requests = [build_request("refunds", body) for body in (by_id, by_order)]
    assert get_outcomes(post_keyed_batch(client, requests)) == [CREATED, REPLAYED]


def test_a_refund_by_order_sees_the_settlement_of_another_tender(client):
    first = create_transaction(client)
    order = {"order_number": first["order_number"]}
    second = create_transaction(client, **order, tender_number=2, status="pending")
    refund = to_refund_by_order(build_refund(first), first) | {"tender_number": None}
    requests = [
        build_request(f"transactions/{second['id']}/succeed"),
        build_request("refunds", refund),
    ]
    _, result = post_keyed_batch(client, requests)
    assert list(result.json["errors"]) == ["tender_number"]


def test_an_edit_takes_the_asset_that_an_earlier_item_freed(client):
    repairs = create_records(client, "repairs", [build_repair(asset_code=code) for code in "AB"])
    requests = [
        build_request(f"repairs/{repair['id']}", {"asset_code": code}, method="PATCH")
        for repair, code in zip(repairs, "CA", strict=True)
    ]
    assert get_outcomes(post_keyed_batch(client, requests)) == [UPDATED] * 2


def test_an_item_with_a_used_key_follows_the_change_of_that_keys_record(node, client, monkeypatch):
    """Its audit entry describes that record."""
    changed = client.post("/v1/transactions", build_transaction(status="pending"), key="k")
    (other,) = build_settlements(client, 1)
    requests = [
        build_request(f"transactions/{changed.id}/succeed"),
        other | {"idempotency_key": "k"},
    ]
    outcomes = get_outcomes(post_keyed_batch(client, requests))
    assert outcomes == [UPDATED, (422, "idempotency_key_reused")]
    entry, *_ = node.admin.get_all(f"/v1/admin/tenants/{client.slug}/audit")
    assert entry["details"]["recorded"]["status"] == "succeeded"


def test_few_items_that_may_read_large_records_share_a_commit(node, client, monkeypatch):
    requests = build_putaways(client, MAX_LARGE_READING_JOBS + 1)
    round_trips = record_round_trips(monkeypatch, node)
    assert set(get_outcomes(post_keyed_batch(client, requests))) == {CREATED}
    assert count_commits(round_trips) == 2
