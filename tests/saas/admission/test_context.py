"""Requests that wait, on threads and through the API."""

import time
from contextlib import suppress
from functools import partial

import psycopg
import pytest

from backends import LockTimeout
from saas.admission import AdmissionContext, AdmissionController, PermitKind, context, fair_queue
from saas.request_metrics import RequestMetrics
from tests.support.bodies import build_putaway, build_transaction, create_receipt_lines
from tests.support.clients import CREATED
from tests.support.nodes import LocalNode
from tests.support.race_helpers import after_first_call, count_lock_waiters
from tests.support.waiting import TIMEOUT_SECONDS, run_concurrently, run_in_background, wait_until


def is_idle(controller):
    queue = controller.fair_queue
    budgets = (
        controller.request_bodies,
        controller.read_responses,
        controller.write_responses,
        controller.downloads,
    )
    return not any(
        (
            *(queue._connection_count, queue._blocked_count, queue._waiter_counts.total()),
            *(budget.total_bytes for budget in budgets),
            *(flow.long_waiter_count or flow.mutex.wait_queues for flow in queue._flows.values()),
        )
    )


def create_context(controller, flow_id=1):
    return AdmissionContext(controller, flow_id, "endpoint", RequestMetrics(""))


def test_requests_for_one_key_run_in_arrival_order_and_wait_without_a_permit():
    controller, order = AdmissionController(), []

    def run_request(name):
        with create_context(controller) as admission:
            admission.admit(PermitKind.WRITE)
            admission.acquire_mutex([name, "hot"], time.monotonic() + TIMEOUT_SECONDS)
            order.append(name)

    with create_context(controller) as holder:
        holder.acquire_mutex(["hot"], 0)
        waiters, flow = [], controller.fair_queue.activate_flow(1)
        for number in range(3):
            waiters.append(run_in_background(run_request, number))
            wait_until(lambda: flow.long_waiter_count == len(waiters))
        assert controller.fair_queue._connection_count == 0
    run_request("late")
    assert order == [0, 1, 2, "late"]


def test_waiters_that_time_out_neither_leak_nor_share_a_key():
    controller, holders = AdmissionController(pool_size=3), []

    def run_requests():
        for _ in range(100):
            with suppress(LockTimeout), create_context(controller) as admission:
                admission.admit(PermitKind.WRITE)
                admission.acquire_mutex(["hot"], time.monotonic() + 0.001)
                holders.append(1)
                time.sleep(0.0005)
                assert holders.pop() == 1 > len(holders)
                admission.release_permit(is_blocked=True)
                admission.acquire_permit(time.monotonic() + 0.001)

    run_concurrently(*[run_requests] * 8)
    assert is_idle(controller)


@pytest.fixture
def worker(node):
    """A new node, with no admission state."""
    with LocalNode(node.settings) as fresh:
        yield fresh
        wait_until(lambda: is_idle(fresh.service.admission))


@pytest.fixture
def session(node):
    """A function that opens an external database session, in a transaction."""
    connections = []

    def open_connection():
        connections.append(psycopg.connect(node.settings["ONCEGATE_DATABASE_URL"]))
        return connections[-1]

    yield open_connection
    for connection in connections:
        connection.close()


def lock_line(session, client, line_id):
    query = "SELECT FROM receipt_lines WHERE tenant_id = %s AND id = %s FOR UPDATE"
    session.execute(query, (client.tenant_id, line_id))
    return session


def parse_server_timing(response):
    parts = (part.split(";dur=") for part in response.headers["Server-Timing"].split(", "))
    return {name: float(ms) for name, ms in parts}


@pytest.mark.databases("postgresql")
def test_a_tenants_blocked_putaways_block_none_of_its_payments(worker, session, strategy):
    client = worker.create_tenant(lock_strategy=strategy, lock_wait_ms=60_000)
    held, *others = create_receipt_lines(client, *[100] * 13)
    holder = lock_line(session(), client, held)
    bodies = [build_putaway(held, other, quantity=1) for other in others]
    blocked = [
        run_in_background(client.post, "/v1/putaways", b, key=str(n)) for n, b in enumerate(bodies)
    ]
    flow = worker.service.admission.fair_queue.activate_flow(client.tenant_id)
    wait_until(lambda: flow.long_waiter_count >= len(blocked) - 2)

    assert client.post("/v1/transactions", build_transaction()).outcome == CREATED
    assert not any(future.done() for future in blocked)
    holder.rollback()
    assert [future.result(TIMEOUT_SECONDS).outcome for future in blocked] == [CREATED] * len(
        blocked
    )


@pytest.mark.databases("postgresql")
def test_a_real_deadlock_is_retried_and_counted(worker, session, log):
    client = worker.create_tenant(lock_strategy="rowlock", lock_wait_ms=60_000)
    first, second, third = create_receipt_lines(client, 1, 1, 1)
    pause, competitor = lock_line(session(), client, second), lock_line(session(), client, third)
    competitor.execute("SET deadlock_timeout = '1min'")  # Make the request the deadlock victim.
    putaway_future = run_in_background(
        client.post, "/v1/putaways", build_putaway(first, second, third)
    )
    wait_until(lambda: count_lock_waiters(worker) == 1)
    lock_future = run_in_background(lock_line, competitor, client, first)
    wait_until(lambda: count_lock_waiters(worker) == 2)
    pause.rollback()  # The request proceeds to the third line, which closes the cycle.

    lock_future.result(TIMEOUT_SECONDS).rollback()
    assert putaway_future.result(TIMEOUT_SECONDS).outcome == CREATED
    # The retry can lock the first line before the competitor wakes, and so deadlock again.
    assert set(log()[-1]["incidents"]) == {"deadlock"}
    assert "oncegate_deadlock_retries_total{" in worker.admin.get("/metrics").text


@pytest.mark.databases("sqlite")
def test_a_wait_for_a_permit_is_reported_and_times_out(worker, monkeypatch, log):
    client, controller = worker.create_tenant(), worker.service.admission
    monkeypatch.setattr(fair_queue, "LONG_LOCK_TIMEOUT_MS", fair_queue.SHORT_LOCK_TIMEOUT_MS + 1)
    monkeypatch.setattr(fair_queue, "_is_blocked", lambda permit, now: False)
    pay = partial(client.post, "/v1/transactions", build_transaction())
    with create_context(controller, client.tenant_id) as costly:
        costly.admit(PermitKind.WRITE, body_bytes=10**6)
        waiter = run_in_background(pay)
        wait_until(lambda: controller.fair_queue.activate_flow(client.tenant_id).long_waiter_count)
        monkeypatch.setattr(context, "TIMEOUT_SECONDS", 0)
        assert pay().outcome == (429, "too_many_waiters")
    response = waiter.result(TIMEOUT_SECONDS)
    assert (
        response.outcome,
        parse_server_timing(response)["queue"] >= fair_queue.SHORT_LOCK_TIMEOUT_MS,
    ) == (
        CREATED,
        True,
    )
    assert log()[-1]["queue_ms"] == parse_server_timing(response)["queue"]


@pytest.mark.databases("postgresql")
def test_a_batchs_wait_for_a_lock_is_logged(worker, session, log):
    client = worker.create_tenant(lock_wait_ms=200)
    (line,) = create_receipt_lines(client, 1)
    lock_line(session(), client, line)
    batch = {
        "requests": [{"path": "/v1/putaways", "body": build_putaway(line), "idempotency_key": "k"}]
    }
    assert client.post("/v1/batch", batch).json["results"][0]["code"] == "lock_timeout"
    assert log()[-1]["lock_wait_ms"] >= 150


@pytest.mark.databases("postgresql")
def test_a_worker_sees_its_own_change_during_a_cache_refresh(worker, monkeypatch):
    client = worker.create_tenant()
    assert client.get("/v1/stock").status == 200
    monkeypatch.setattr("tenants.key_cache.REFRESH_INTERVAL_SECONDS", TIMEOUT_SECONDS)
    worker.service.key_cache.invalidate()
    suspend = partial(
        worker.admin.patch, f"/v1/admin/tenants/{client.slug}", {"status": "suspended"}
    )
    after_first_call(monkeypatch, worker.service.database, "read", suspend)
    worker.service.key_cache.get_caller(client.api_key)
    assert client.get("/v1/stock").outcome == (403, "tenant_suspended")
