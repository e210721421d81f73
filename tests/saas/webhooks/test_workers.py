"""Several workers, killed workers, and changes that race with them."""

import asyncio
import json
import os
import signal
import threading
import time

import psutil
import psycopg
import pytest

from backends.errors import DatabaseUnavailable
from backends.sql import Database
from backends.sql.database import DELETE_BATCH_SIZE
from saas.webhooks import bodies, endpoint_queues, retries, sender, statements, store
from saas.webhooks.dispatcher import Dispatcher
from saas.webhooks.fanout import build_delivery_writes
from saas.webhooks.models import LEASE_MS, endpoints
from saas.webhooks.sweeper import purge_deleted_endpoints
from tests.saas.webhooks.support import (
    Webhook,
    WorkerProcess,
    age_column,
    insert_outbox_events,
    post_transaction,
    run_worker_thread,
)
from tests.support.nodes import ServedNode
from tests.support.race_helpers import count_lock_waiters
from tests.support.waiting import TIMEOUT_SECONDS, run_in_background, wait_until


def get_lease_owners(node, client):
    return {row["holder"] for row in node.read_rows(client, "webhook_endpoints")}


def test_three_workers_send_each_delivery_once(node, client, receiver):
    hooks = [Webhook(client, receiver.url(f"/{n}")) for n in range(4)]
    with (
        run_worker_thread(node.settings),
        run_worker_thread(node.settings),
        run_worker_thread(node.settings),
    ):
        for _ in range(5):
            insert_outbox_events(client, 20)
        for hook in hooks:
            hook.wait_for_deliveries(100)
    assert (
        len(receiver.received)
        == len({(request.path, request.id) for request in receiver.received})
        == 400
    )


def test_of_two_workers_that_found_an_endpoint_one_gets_it(node, client, hook):
    rows = [{"tenant_id": client.tenant_id, "id": hook.id}]

    def acquire_lease(worker):
        calls = (
            statements.CLAIM(rows=rows, worker=worker),
            statements.LEASED_ENDPOINTS(rows=rows, worker=worker),
        )
        return len(node.service.database.write(None, *calls)[-1])

    assert [acquire_lease("a"), acquire_lease("b")] == [1, 0]
    age_column(client, endpoints.c.lease_ms, LEASE_MS)
    assert [acquire_lease("b"), acquire_lease("a")] == [1, 0]


def test_a_lease_is_renewed_while_an_attempt_lasts(
    node, client, hook, receiver, worker, monkeypatch
):
    monkeypatch.setattr(
        sender, "ATTEMPT_TIMEOUT_SECONDS", 2 * TIMEOUT_SECONDS
    )  # A release also updates it.
    receiver.responses["/"] = receiver.hang
    post_transaction(client)
    receiver.wait_for(1)
    (before,) = node.read_rows(client, "webhook_endpoints")
    wait_until(
        lambda: node.read_rows(client, "webhook_endpoints")[0]["lease_ms"] > before["lease_ms"]
    )
    assert len(receiver.received) == 1


@pytest.mark.parametrize("seconds_left", [TIMEOUT_SECONDS, -1])
def test_a_worker_that_could_not_renew_its_lease_starts_nothing_more(seconds_left):
    queue = endpoint_queues.EndpointQueue(
        {}, failures=0, leased_until=time.monotonic() + seconds_left
    )
    queue.ready.append({})
    assert endpoint_queues.EndpointQueues().can_start_attempt(queue) == (seconds_left > 0)


def test_an_idle_worker_is_handed_half_of_a_busy_ones_endpoints(
    node, client, receiver, monkeypatch
):
    async def respond_slowly(request):
        await asyncio.sleep(0.2)
        return 204

    monkeypatch.setattr(endpoint_queues, "CONCURRENCY", 1)
    monkeypatch.setattr(endpoint_queues, "INITIAL_CONCURRENCY", 1)
    for path in ("/a", "/b"):
        receiver.responses[path] = respond_slowly
        Webhook(client, receiver.url(path))
    insert_outbox_events(client, 400)
    with run_worker_thread(node.settings):
        wait_until(lambda: None not in get_lease_owners(node, client))
        with run_worker_thread(node.settings):
            wait_until(lambda: len(get_lease_owners(node, client) - {None}) == 2)
            for path in ("/a", "/b"):
                receiver.wait_for(len(receiver.at(path)) + 2, path)
    assert len(receiver.received) == len(
        {(request.path, request.id) for request in receiver.received}
    )


def test_a_killed_workers_deliveries_are_taken_over(node, client, hook, receiver):
    receiver.responses["/"] = receiver.hang
    insert_outbox_events(client, 10)
    with WorkerProcess(node.settings) as killed_worker:
        receiver.wait_for(1)
        killed_worker.kill()
    del receiver.responses["/"]
    age_column(client, endpoints.c.lease_ms, LEASE_MS)
    with run_worker_thread(node.settings):
        sent = {delivery["id"] for delivery in hook.wait_for_deliveries(10)}
    assert {request.id for request in receiver.received} == sent


@pytest.mark.slow
def test_serve_delivers_and_restarts_a_killed_worker(node, client, hook, receiver):
    receiver.responses["/"] = receiver.hang
    with ServedNode(node.settings, "--workers", "1") as served:
        post_transaction(client.with_node(served))
        receiver.wait_for(1)
        children = psutil.Process(served.process.pid).children()
        (background,) = [child for child in children if "worker" in child.cmdline()]
        os.kill(background.pid, signal.SIGKILL)
        del receiver.responses["/"]
        (delivery,) = hook.wait_for_deliveries()
    assert [request.id for request in receiver.received] == [delivery["id"]] * 2


@pytest.mark.databases("sqlite")
def test_a_stopping_worker_records_the_attempts_in_flight(
    node, client, hook, receiver, monkeypatch
):
    is_stopping, run_round = threading.Event(), Dispatcher._run_iteration

    async def record_round(dispatcher, *, stopping):
        await run_round(dispatcher, stopping=stopping)
        if stopping:
            is_stopping.set()

    async def respond_when_stopping(request):
        assert await asyncio.to_thread(is_stopping.wait, TIMEOUT_SECONDS)
        return 204

    monkeypatch.setattr(Dispatcher, "_run_iteration", record_round)
    receiver.responses["/"] = respond_when_stopping
    post_transaction(client)
    with run_worker_thread(node.settings):
        receiver.wait_for(1)
    assert len(hook.get_deliveries("succeeded")) == 1
    assert get_lease_owners(node, client) == {None}


@pytest.mark.databases("sqlite")
def test_an_outcome_survives_a_database_outage(client, hook, receiver, worker, monkeypatch):
    write, outages = Database.write, [DatabaseUnavailable("away")]

    def fail_first_write(database, tenant_id, *calls):
        if calls[0][0] is statements.RECORD_OUTCOMES and outages:
            raise outages.pop()
        return write(database, tenant_id, *calls)

    monkeypatch.setattr(Database, "write", fail_first_write)
    post_transaction(client)
    hook.wait_for_deliveries()
    assert (outages, len(receiver.received)) == ([], 1)


def test_a_late_outcome_does_not_undo_a_later_one(node, client, hook):
    post_transaction(client)
    node.publish()
    (row,) = node.read_rows(client, "webhook_deliveries")
    for attempt in (retries.Attempt(2, 0, 204, None), retries.Attempt(1, 0, None, "No reply.")):
        outcome = retries.build_outcome(row | {"tenant_id": client.tenant_id}, attempt)
        node.service.database.write(None, statements.RECORD_OUTCOMES(rows=[outcome]))
    assert [delivery["status"] for delivery in hook.get_deliveries()] == ["succeeded"]


@pytest.mark.databases("postgresql")
def test_a_resend_is_not_lost_to_a_worker_that_is_releasing_its_lease(node, client, hook, receiver):
    def get_blocked_locks():
        with psycopg.connect(node.settings["ONCEGATE_DATABASE_URL"]) as connection:
            return connection.execute("SELECT 1 FROM pg_locks WHERE NOT granted").fetchall()

    post_transaction(client)
    with pytest.MonkeyPatch.context() as patch, run_worker_thread(node.settings):
        patch.setattr("saas.webhooks.dispatcher.RENEW_SECONDS", TIMEOUT_SECONDS)
        (first,) = hook.wait_for_deliveries()
        receiver.responses["/"] = receiver.hang
        post_transaction(client)
        receiver.wait_for(2)
        with node.service.database.transaction(client.tenant_id) as transaction:
            store.resend_delivery(transaction, hook.id, first["id"])
            transaction.run()
            receiver.release()
            wait_until(get_blocked_locks)
            transaction.commit()
        assert receiver.wait_for(3)[-1].id == first["id"]


@pytest.mark.databases("postgresql")
def test_two_workers_lease_updates_and_a_fan_out_do_not_deadlock(node, client, receiver):
    """A writer that locked the last endpoint before the middle one would deadlock with the test."""
    database = node.service.database
    hook_ids = sorted(Webhook(client, receiver.url(f"/{n}")).id for n in range(3))
    rows = [{"tenant_id": client.tenant_id, "id": hook_id} for hook_id in hook_ids]
    for row in reversed(rows):  # A sequential scan now finds them in descending order.
        database.write(None, statements.CLAIM(rows=[row], worker="a"))
    post_transaction(client)

    def update_leases(statement, worker_id):
        renewals = [row | {"failures": 0, "failures_read": 0} for row in reversed(rows)]
        lock = statements.build_endpoint_lock(renewals)
        with database.transaction(None) as transaction:  # `write` would retry after a deadlock.
            transaction.commit(lock, statement(rows=renewals, worker=worker_id))

    def build_writes(transaction, publications):
        calls = build_delivery_writes(transaction, publications)
        with database.transaction(None) as other:  # The sequencer's lock timeout is too short.
            other.commit(*calls)
        return []

    with database.transaction(None) as transaction:
        transaction.run(statements.build_endpoint_lock([rows[1]]))
        writers = [
            run_in_background(update_leases, statements.RENEW, "a"),
            run_in_background(update_leases, statements.REQUEST_HANDOVER, "b"),
            run_in_background(node.publish, build_writes=build_writes),
        ]
        wait_until(lambda: count_lock_waiters(node) == len(writers))
        transaction.commit(statements.build_endpoint_lock([rows[2]]))
    assert [writer.result(TIMEOUT_SECONDS) for writer in writers] == [None] * len(writers)
    assert node.count(client, "webhook_deliveries") == len(rows)


def test_bodies_are_read_in_batches_of_chunks_and_only_if_selected(node, client, hook, monkeypatch):
    monkeypatch.setattr(bodies, "BATCH_CHUNKS", 2)
    for _ in range(3):
        insert_outbox_events(client, 2)
    expected = {(client.tenant_id, event["id"]): event for event in node.read_events(client)[::2]}
    deliveries = [
        row | {"tenant_id": client.tenant_id}
        for row in node.read_rows(client, "webhook_deliveries")
        if (client.tenant_id, row["id"]) in expected
    ]
    loaded = bodies.read_bodies(node.service.database, deliveries)
    assert len(loaded) == 3
    assert {key: json.loads(body) for key, body in loaded.items()} == expected


@pytest.mark.databases("postgresql", "mssql")
def test_an_endpoint_deleted_during_the_fan_out_leaves_nothing_behind(node, client, hook, receiver):
    retained, database = Webhook(client, receiver.url("/kept")), node.service.database

    def delete_during_fan_out(transaction, published):
        calls = build_delivery_writes(transaction, published)
        run_in_background(client.delete, hook.path).result(TIMEOUT_SECONDS)
        purge_deleted_endpoints(database)
        return calls

    post_transaction(client)
    node.publish(build_writes=delete_during_fan_out)
    assert [row["endpoint_id"] for row in node.read_rows(client, "webhook_deliveries")] == [
        retained.id
    ]
    assert len(node.read_events(client)) == 1


def test_a_deleted_endpoint_is_sent_no_more(node, client, hook, receiver, monkeypatch):
    receiver.responses["/"] = receiver.hang
    insert_outbox_events(client, 100)
    with run_worker_thread(node.settings):
        receiver.wait_for(endpoint_queues.INITIAL_CONCURRENCY)
        client.delete(hook.path)
        receiver.release()
        wait_until(lambda: get_lease_owners(node, client) <= {None})
    assert (
        len(receiver.received) <= endpoint_queues.INITIAL_CONCURRENCY * endpoint_queues.READ_AHEAD
    )


def test_a_deleted_endpoints_deliveries_are_purged_in_batches(node, client, hook, receiver):
    insert_outbox_events(client, DELETE_BATCH_SIZE)
    node.publish()
    retained = Webhook(client, receiver.url("/kept"))
    post_transaction(client)
    node.publish()
    client.delete(hook.path)
    remaining_counts = []
    while purge_deleted_endpoints(node.service.database):
        remaining_counts.append(node.count(client, "webhook_deliveries"))
    assert remaining_counts == [2, 1]
    assert [row["id"] for row in node.read_rows(client, "webhook_endpoints")] == [retained.id]
