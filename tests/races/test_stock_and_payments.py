"""Deterministic races between different operations on one stock row, line, sale or key."""

import threading
from concurrent.futures import wait
from decimal import Decimal
from functools import partial
from itertools import permutations

import pytest

from backends.errors import DatabaseError
from backends.sql import Transaction
from saas.records.claims.operations import CreateClaim
from saas.records.corrections.operations import CreateCorrection
from saas.records.movements.operations import CreateMovement, ReverseMovement
from saas.records.putaways.operations import CreatePutaway, ReversePutaway
from saas.records.receipts.operations import VoidReceipt
from saas.records.refunds.operations import CreateRefund
from saas.records.stock import models as stock_models
from saas.records.transactions import models as payments
from tests.races.bodies import build_count, build_item, build_pick, build_refund, create_stock
from tests.races.invariants import get_violations
from tests.support.bodies import (
    build_claim,
    build_correction,
    build_movement,
    build_putaway,
    build_receipt,
    build_transaction,
    create_receipt_lines,
)
from tests.support.clients import CREATED, REPLAYED, UPDATED
from tests.support.race_helpers import (
    PausedCommit,
    after_first_call,
    count_lock_waiters,
    get_outcomes,
    remove_locks,
    run_sql,
)
from tests.support.waiting import TIMEOUT_SECONDS, run_concurrently, run_in_background, wait_until

pytestmark = pytest.mark.databases("postgresql", "mssql")

INSUFFICIENT_STOCK, STOCK_CHANGED = (409, "insufficient_stock"), (409, "stock_changed")


def read_stock(client):
    return {
        (row["sku"], row["location"]): int(row["quantity"]) for row in client.get_all("/v1/stock")
    }


def get_available_quantities(response):
    return [entry["available"] for entry in response.json["items"]]


@pytest.fixture
def reads_first(monkeypatch):
    monkeypatch.setattr(CreateMovement, "get_optimistic_state", lambda self: None)


@pytest.mark.parametrize("before", [0, 10], ids=["new location", "stocked location"])
@pytest.mark.usefixtures("reads_first")
def test_a_count_detects_a_putaway_committed_after_its_read(
    tenant, other_nodes, after_decide, before
):
    if before:
        create_stock(tenant, before)
    # Locks stay enabled: a putaway does not lock its stock row.
    # The receipt comes first, as under `rowlock` its number could share a slot with the count.
    putaway = build_putaway(*create_receipt_lines(tenant, 5))
    other = tenant.with_node(other_nodes[0])
    after_decide(CreateMovement, lambda: other.post("/v1/putaways", putaway))
    counted = tenant.post("/v1/movements", build_count(7, expected=before))
    assert (counted.outcome, get_available_quantities(counted)) == (
        STOCK_CHANGED,
        [str(before + 5)],
    )
    assert read_stock(tenant) == {("SKU-0", "A-1"): before + 5}


@pytest.mark.databases("postgresql")
@pytest.mark.parametrize("before", [0, 10], ids=["new location", "stocked location"])
def test_a_count_detects_a_putaway_committed_during_its_write(
    node, other_nodes, client, monkeypatch, before
):
    if before:
        create_stock(client, before)
    body, pause = (
        build_putaway(*create_receipt_lines(client, 5)),
        PausedCommit(monkeypatch, other_nodes[0]),
    )
    shelved = run_in_background(client.with_node(other_nodes[0]).post, "/v1/putaways", body)
    pause.wait()
    counted = run_in_background(client.post, "/v1/movements", build_count(7, expected=before))
    wait_until(lambda: count_lock_waiters(node) or counted.done())
    pause.commit()
    assert get_outcomes([shelved.result(), counted.result()]) == [CREATED, STOCK_CHANGED]
    assert read_stock(client) == {("SKU-0", "A-1"): before + 5}


@pytest.mark.usefixtures("reads_first")
def test_a_pick_preserves_a_putaway_committed_after_its_read(client, other_nodes, after_decide):
    create_stock(client, 10)
    after_decide(CreateMovement, lambda: create_stock(client.with_node(other_nodes[0]), 5))
    assert client.post("/v1/movements", build_pick(10)).outcome == CREATED
    assert read_stock(client) == {("SKU-0", "A-1"): 5}


@pytest.mark.parametrize(
    ("operation", "expected"),
    [
        (CreateMovement, STOCK_CHANGED),
        (ReverseMovement, INSUFFICIENT_STOCK),
        (ReversePutaway, INSUFFICIENT_STOCK),
    ],
)
@pytest.mark.usefixtures("reads_first")
def test_a_stream_of_putaways_does_not_starve_a_rejection(
    client, other_nodes, monkeypatch, operation, expected
):
    # The count comes first, or it would reject the putaway's reversal whatever the stock is.
    count_response, shelved = (
        client.post("/v1/movements", build_count(100, expected=0)),
        create_stock(client, 100),
    )
    client.post("/v1/movements", build_pick(200))
    request = {
        CreateMovement: ("/v1/movements", build_count(7, expected=200)),
        ReverseMovement: (f"/v1/movements/{count_response.id}/reverse",),
        ReversePutaway: (f"/v1/putaways/{shelved}/reverse",),
    }[operation]
    decide = operation.decide

    def decide_after_putaway(self, state):
        create_stock(client.with_node(other_nodes[0]), 1)
        return decide(self, state)

    monkeypatch.setattr(operation, "decide", decide_after_putaway)
    assert client.post(*request).outcome == expected


def test_a_putaway_reversal_is_rejected_atomically_after_a_pick(client, other_client, after_decide):
    shelved = create_stock(client, 10, 10)
    after_decide(ReversePutaway, lambda: other_client.post("/v1/movements", build_pick(1)))
    reversal = client.post(f"/v1/putaways/{shelved}/reverse")
    assert (reversal.outcome, get_available_quantities(reversal)) == (INSUFFICIENT_STOCK, ["9"])
    assert read_stock(client) == {("SKU-0", "A-1"): 9, ("SKU-1", "A-1"): 10}
    assert get_violations(client) == {}


def test_a_pick_loses_to_a_putaways_reversal(client, other_client, after_decide):
    shelved = create_stock(client, 10)
    after_decide(CreateMovement, lambda: other_client.post(f"/v1/putaways/{shelved}/reverse"))
    picked = client.post("/v1/movements", build_pick(1))
    assert (picked.outcome, get_available_quantities(picked)) == (INSUFFICIENT_STOCK, ["0"])
    assert get_violations(client) == {}


@pytest.mark.parametrize("kind", ["movements", "putaways"])
def test_a_retried_reversal_is_not_rejected_for_stock_that_its_original_removed(
    client, other_client, monkeypatch, kind
):
    post_count = partial(client.post, "/v1/movements", build_count(10, expected=0))
    record_id = post_count().id if kind == "movements" else create_stock(client, 10)
    path = f"/v1/{kind}/{record_id}/reverse"
    # With no lock resources, it decides on its first read, which sees an active record and no
    # stock.
    for operation in (ReverseMovement, ReversePutaway):
        monkeypatch.setattr(operation, "get_lock_resources", lambda self, state: [])
    after_first_call(monkeypatch, Transaction, "run", lambda: other_client.post(path))
    assert client.post(path).outcome == REPLAYED


LINE_OPERATIONS = {"correct": CreateCorrection, "shelve": CreatePutaway, "void": VoidReceipt}
EXPECTED_AFTER_RACE = {
    # (delayed request, concurrent request): the former's outcome, line quantity and remaining.
    ("correct", "shelve"): ((409, "already_shelved"), "10", "4"),
    ("correct", "void"): ((409, "invalid_state"), "10", "0"),
    ("shelve", "correct"): ((409, "quantity_exceeded"), "5", "5"),
    ("shelve", "void"): ((409, "quantity_exceeded"), "10", "0"),
    ("void", "correct"): (UPDATED, "5", "0"),
    ("void", "shelve"): ((409, "invalid_state"), "10", "4"),
}


def build_line_requests(client):
    created = client.post("/v1/receipts", build_receipt(10))
    line = created.data["lines"][0]["id"]
    return {
        "correct": lambda caller: caller.post("/v1/corrections", build_correction(line, 5)),
        "shelve": lambda caller: caller.post(
            "/v1/putaways", build_putaway(line, quantity=6), key="k"
        ),
        "void": lambda caller: caller.post(f"/v1/receipts/{created.id}/void"),
    }


@pytest.mark.parametrize(("delayed", "concurrent"), list(permutations(LINE_OPERATIONS, 2)))
def test_a_correction_a_putaway_and_a_void_race_on_one_line(
    client, other_client, after_decide, delayed, concurrent
):
    send = build_line_requests(client)
    after_decide(LINE_OPERATIONS[delayed], lambda: send[concurrent](other_client))
    outcome = send[delayed](client).outcome
    (line,) = client.get_all("/v1/receipts")[0]["lines"]
    assert (outcome, line["quantity"], line["remaining"]) == EXPECTED_AFTER_RACE[
        delayed, concurrent
    ]
    assert get_violations(client) == {}


def test_a_correction_and_a_putaways_reversal_both_take_effect(client, other_client, after_decide):
    (line,) = create_receipt_lines(client, 10)
    shelved = client.post("/v1/putaways", build_putaway(line))
    after_decide(
        ReversePutaway, lambda: other_client.post("/v1/corrections", build_correction(line, 12))
    )
    assert client.post(f"/v1/putaways/{shelved.id}/reverse").outcome == UPDATED
    assert client.get_all("/v1/receipts")[0]["lines"][0]["remaining"] == "12"


@pytest.mark.databases("postgresql")
@pytest.mark.parametrize("locks", ["applock", "rowlock", "redis", None])
@pytest.mark.parametrize("kinds", ["move move", "move putaway", "putaway move", "putaway putaway"])
def test_moves_and_putaways_in_opposite_orders_do_not_deadlock(
    node, other_nodes, monkeypatch, log, locks, kinds
):
    client, skus = node.create_tenant(lock_strategy=locks or "applock"), ["SKU-0", "SKU-1", "SKU-2"]
    if not locks:
        remove_locks(monkeypatch, *other_nodes)
    for location in "AB":
        create_stock(client, 10, 10, 10, location=location)

    def build_request(kind, step, source, destination):
        if kind == "putaway":
            return "/v1/putaways", build_putaway(
                *create_receipt_lines(client, 1, 1, 1)[::step], location="A"
            )
        items = (build_item(1, source, sku, to_location=destination) for sku in skus[::step])
        return "/v1/movements", build_movement("move", *items)

    forwards, backwards = kinds.split()
    requests = build_request(forwards, 1, "A", "B"), build_request(backwards, -1, "B", "A")
    expected_waiter_count = 1 if (locks, kinds) == ("redis", "move move") else 2
    free_rows = (
        f"SELECT location FROM stock WHERE tenant_id = {client.tenant_id} AND sku = 'SKU-2' "
        "FOR UPDATE SKIP LOCKED"
    )
    # A deadlock can end as a short, retried wait that is not logged. So block both requests at the
    # middle SKU, and check that neither has locked the last SKU.
    with node.service.database.transaction(client.tenant_id) as blocker:
        blocker.run(*stock_models.build_updates({("SKU-1", "", location): 0 for location in "AB"}))
        sends = zip(other_nodes, requests, strict=False)
        futures = [
            run_in_background(client.with_node(other_node).post, *sent)
            for other_node, sent in sends
        ]
        wait_until(lambda: count_lock_waiters(node) == expected_waiter_count)
        assert len(run_sql(node, free_rows)) == 2
    assert get_outcomes([future.result() for future in futures]) == [CREATED, CREATED]
    assert [line["incidents"] for line in log() if line.get("incidents")] == []
    assert get_violations(client) == {}


def test_a_refund_of_all_takes_the_remainder_after_a_concurrent_refund(
    client, other_client, after_decide
):
    sale = client.post("/v1/transactions", build_transaction(amount="10.00")).data
    after_decide(CreateRefund, lambda: other_client.post("/v1/refunds", build_refund(sale, "4.00")))
    assert client.post("/v1/refunds", build_refund(sale, "all")).data["amount"] == "6.00"
    assert get_violations(client) == {}


def test_a_retried_claim_is_not_created_after_its_original_was_released(
    client, other_client, after_decide
):
    body = build_claim(metadata={"order": "1"})
    after_decide(
        CreateClaim,
        lambda: other_client.post(f"/v1/claims/{other_client.post('/v1/claims', body).id}/release"),
    )
    assert client.post("/v1/claims", body).outcome == (400, "idempotency_key_required")
    assert [record["status"] for record in client.get_all("/v1/claims")] == ["released"]


@pytest.mark.databases("sqlite", "postgresql", "mssql")
def test_a_check_constraint_rejects_a_refund_above_the_sale_amount(node, client):
    sale = client.post("/v1/transactions", build_transaction(amount="1.00"))
    excess_refund = payments.REFUND(
        id=sale.id, expected_version=1, initial_balance=10_000, refund=10_001, expect=1
    )
    with pytest.raises(DatabaseError):
        node.service.database.write(client.tenant_id, excess_refund)
    assert client.get(f"/v1/transactions/{sale.id}").data == sale.data


@pytest.mark.databases("sqlite", "postgresql", "mssql")
def test_totals_agree_with_the_lists_under_concurrent_writes(other_nodes, client):
    noon = {"occurred_at": "2026-03-01T12:00:00Z"}
    path, has_read = "/v1/totals?from=2026-03-01&to=2026-03-01", threading.Semaphore(0)

    def create_and_refund_sales(caller):
        for _ in range(6):
            assert has_read.acquire(
                timeout=TIMEOUT_SECONDS
            )  # Interleaves the reads with the writes.
            sale = caller.post("/v1/transactions", build_transaction(status="pending", **noon)).data
            assert caller.post(f"/v1/transactions/{sale['id']}/succeed").outcome == UPDATED
            assert caller.post("/v1/refunds", build_refund(sale, "all", **noon)).outcome == CREATED

    def count_listed():
        return [
            len(client.get_all(f"/v1/{x}")) for x in ("transactions?status=succeeded", "refunds")
        ]

    writers = [partial(create_and_refund_sales, client.with_node(node)) for node in other_nodes[:3]]
    writing, after = run_in_background(run_concurrently, *writers), [0, 0]
    while not wait([writing], 0).done:
        has_read.release()
        before, rows, after = after, client.get_all(path), count_listed()
        for row in rows:
            sales, refunds = row["count"], row["refund_count"]
            assert before[0] <= sales <= after[0]
            assert before[1] <= refunds <= after[1]
            # At any one moment, each writer has at most one sale that is not refunded.
            assert 0 <= sales - refunds <= len(writers)
            assert Decimal(row["net_amount"]) == (sales - refunds) * Decimal("12.50")
    writing.result()
    assert count_listed() == [18, 18]
    assert get_violations(client) == {}
