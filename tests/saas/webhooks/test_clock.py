"""The database's clock is set back. Here the stored times move forward instead."""

import pytest
from aiohttp import web

from backends.errors import ConcurrencyError
from backends.sql import Statement, build_tenant_filter
from backends.sql.database import DELETE_BATCH_SIZE
from backends.sql.ids import get_time_ms
from saas.webhooks import clock, statements
from saas.webhooks.models import LEASE_MS, deliveries, endpoints
from tests.saas.webhooks.support import (
    age_column,
    insert_outbox_events,
    post_transaction,
    run_worker_thread,
)
from tests.support.waiting import TIMEOUT_SECONDS, wait_until

STEP_MS = 600_000


def set_clock_back(client):
    calls = (
        Statement(
            table.update()
            .where(build_tenant_filter(table))
            .values({n: table.c[n] + STEP_MS for n in names})
        )()
        for table, names in ((endpoints, ("due_ms", "lease_ms")), (deliveries, ("due_ms",)))
    )
    client.node.service.database.write(client.tenant_id, *calls)


def test_an_endpoint_that_was_idle_gets_new_events(node, client, hook, worker):
    post_transaction(client)
    hook.wait_for_deliveries()
    wait_until(lambda: node.read_rows(client, "webhook_endpoints")[0]["holder"] is None)
    set_clock_back(client)
    post_transaction(client)
    assert len(hook.wait_for_deliveries(2)) == 2


def test_a_backlog_that_no_worker_had_seen_is_sent(node, client, hook, receiver):
    insert_outbox_events(client, 20)
    node.publish()
    set_clock_back(client)
    with run_worker_thread(node.settings):
        hook.wait_for_deliveries(20)
    assert len(receiver.received) == 20


def test_a_retry_keeps_its_delay(node, client, hook, receiver):
    receiver.responses["/"] = lambda _: web.Response(status=429, headers={"Retry-After": "3600"})
    post_transaction(client)
    with run_worker_thread(node.settings):
        hook.wait_for_attempts()
    (before,) = node.read_rows(client, "webhook_deliveries")
    set_clock_back(client)
    assert [clock.correct_clock_skew(node.service.database) for _ in range(2)] == [True, False]
    (after,) = node.read_rows(client, "webhook_deliveries")
    assert after["due_ms"] == pytest.approx(before["due_ms"], abs=TIMEOUT_SECONDS * 1000)


def test_a_backoff_ends(node, client, hook, receiver):
    receiver.responses["/"] = 503
    insert_outbox_events(client, 2)
    node.publish()
    age_column(client, endpoints.c.failures, -200)
    with run_worker_thread(node.settings):
        hook.wait_for_attempts()
    set_clock_back(client)
    del receiver.responses["/"]
    with run_worker_thread(node.settings):
        assert hook.wait_for_deliveries()


def test_a_lease_neither_ends_at_once_nor_survives_its_worker(node, client, hook):
    database, rows = node.service.database, [{"tenant_id": client.tenant_id, "id": hook.id}]

    def acquire_lease(worker):
        keys = {"rows": rows, "worker": worker}
        return len(
            database.write(None, statements.CLAIM(**keys), statements.LEASED_ENDPOINTS(**keys))[-1]
        )

    post_transaction(client)
    node.publish()
    assert acquire_lease("a") == 1
    set_clock_back(client)
    clock.correct_clock_skew(database)
    assert acquire_lease("b") == 0
    age_column(client, endpoints.c.lease_ms, LEASE_MS)
    assert acquire_lease("b") == 1


@pytest.mark.parametrize("write", ["CLAIM", "RENEW", "RELEASE", "fan-out", "resend"])
def test_no_write_hides_the_clock_step(node, client, hook, write):
    database, key = node.service.database, {"tenant_id": client.tenant_id, "id": hook.id}
    post_transaction(client)
    node.publish()
    (delivery,) = hook.get_deliveries()
    if write.isupper():
        database.write(None, statements.CLAIM(rows=[key], worker="a"))
    set_clock_back(client)
    if write == "fan-out":
        post_transaction(client)
        node.publish()
    elif write == "resend":
        hook.resend(delivery)
    else:
        row = key | {"failures": 0, "failures_read": 0, "holder": None, "delay_ms": 0}
        database.write(None, getattr(statements, write)(rows=[row], worker="a"))
    assert clock.correct_clock_skew(database)
    assert (
        max(row["due_ms"] for row in node.read_rows(client, "webhook_deliveries")) <= get_time_ms()
    )


@pytest.mark.databases("postgresql")
def test_two_workers_move_a_long_backlog_once(node, client, hook):
    database = node.service.database
    for count in (DELETE_BATCH_SIZE, 1):
        insert_outbox_events(client, count)
        node.publish()
    set_clock_back(client)
    ((skewed_row,),) = database.read(None, clock._SKEWED_ENDPOINTS())
    clock.correct_clock_skew(database)
    assert (
        max(row["due_ms"] for row in node.read_rows(client, "webhook_deliveries")) <= get_time_ms()
    )
    with pytest.raises(ConcurrencyError), database.transaction(client.tenant_id) as transaction:
        clock._reschedule_endpoint(transaction, skewed_row)


def test_a_worker_in_the_middle_of_a_backlog_continues(node, client, hook, receiver, worker):
    receiver.responses["/"] = receiver.hang
    insert_outbox_events(client, 100)
    receiver.wait_for(1)
    set_clock_back(client)
    receiver.release()
    assert len(hook.wait_for_deliveries(100)) == 100
