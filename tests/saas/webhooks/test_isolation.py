"""Slow and dead receivers delay no others. Here they never respond, so a delay fails a test."""

import asyncio
import threading

import pytest

from backends.sql.ids import get_time_ms
from saas.webhooks import clock, dispatcher, endpoint_queues, sender, statements
from saas.webhooks.models import LEASE_MS, endpoints
from tests.saas.webhooks.support import (
    Webhook,
    age_column,
    insert_outbox_events,
    post_transaction,
    run_worker_thread,
)
from tests.support.bodies import build_repair
from tests.support.clients import REPLAYED
from tests.support.waiting import TIMEOUT_SECONDS, wait_until


@pytest.fixture(autouse=True)
def _long_attempt_timeout(monkeypatch):
    monkeypatch.setattr(sender, "ATTEMPT_TIMEOUT_SECONDS", 10 * TIMEOUT_SECONDS)


@pytest.fixture
def long_backoffs(monkeypatch):
    """Backoffs begin at five failures, and last longer than the test."""
    monkeypatch.setattr(
        endpoint_queues.EndpointQueue,
        "backoff_seconds",
        property(lambda queue: clock.SKEW_THRESHOLD_MS // 1000 * (queue.failures >= 5)),
    )


def test_a_hanging_backlog_holds_a_few_sockets_and_no_transaction(node, hook, receiver, worker):
    receiver.responses["/"] = receiver.hang
    insert_outbox_events(hook.client, 200)
    receiver.wait_for(endpoint_queues.INITIAL_CONCURRENCY)
    healthy = Webhook(hook.client, receiver.url("/healthy"))
    assert hook.client.post(f"{hook.path}/rotate-secret").status == 200
    post_transaction(hook.client)
    healthy.wait_for_deliveries()
    assert len(receiver.at("/")) == endpoint_queues.INITIAL_CONCURRENCY


@pytest.mark.databases("postgresql")
def test_many_hanging_endpoints_leave_a_good_one_its_full_concurrency(node, receiver, worker):
    for client in (node.create_tenant() for _ in range(5)):
        for n in range(20):
            receiver.responses[f"/{n}"] = receiver.hang
            Webhook(client, receiver.url(f"/{n}"))
        insert_outbox_events(client, 5)
    wait_until(lambda: len(receiver.received) >= 100)

    # Its first responses raise its concurrency limit. Later requests hang.
    receiver.responses["/healthy"] = lambda r: (
        204 if len(receiver.at("/healthy")) <= 4 else receiver.hang(r)
    )
    healthy = Webhook(node.create_tenant(), receiver.url("/healthy"))
    insert_outbox_events(healthy.client, 100)
    healthy.wait_for_deliveries(4)
    assert (
        len(receiver.wait_for(4 + endpoint_queues.CONCURRENCY, "/healthy"))
        == 4 + endpoint_queues.CONCURRENCY
    )


@pytest.mark.databases("sqlite")
def test_slow_names_delay_no_other_name(node, receiver, dns_records):
    released, lookups = threading.Event(), []

    def resolve_slowly():
        lookups.append(True)
        released.wait(2 * TIMEOUT_SECONDS)
        return ["127.0.0.1"]

    clients = [node.create_tenant() for _ in range(2)]
    for n in range(40):  # More than asyncio's own pool ever has threads.
        dns_records[f"slow{n}.test"] = ["127.0.0.1"]
        Webhook(clients[n % 2], receiver.url(host=f"slow{n}.test"))
        dns_records[f"slow{n}.test"] = resolve_slowly
    dns_records["healthy.test"] = ["127.0.0.1"]
    healthy = Webhook(node.create_tenant(), receiver.url(host="healthy.test"))
    with run_worker_thread(node.settings):
        try:
            for client in clients:
                post_transaction(client)
            wait_until(lambda: len(lookups) == 40)
            post_transaction(healthy.client)
            assert len(healthy.wait_for_deliveries()) == len(receiver.received) == 1
        finally:
            released.set()


def test_the_worker_backs_off_from_a_dead_endpoint_until_it_responds(
    node, hook, receiver, long_backoffs
):
    receiver.responses["/"] = 503
    insert_outbox_events(hook.client, 50)
    with run_worker_thread(node.settings):
        wait_until(lambda: node.read_rows(hook.client, "webhook_endpoints")[0]["failures"] >= 5)
        healthy = Webhook(hook.client, receiver.url("/healthy"))
        post_transaction(hook.client)
        healthy.wait_for_deliveries()
        assert len(receiver.at("/")) < 5 + endpoint_queues.INITIAL_CONCURRENCY

        del receiver.responses["/"]
        wait_until(
            lambda: (
                not any(row["holder"] for row in node.read_rows(hook.client, "webhook_endpoints"))
            )
        )
        untried = next(delivery for delivery in hook.get_deliveries() if not delivery["attempts"])
        assert hook.resend(untried).outcome == REPLAYED  # Due already, but the backoff still ends.
        rows = node.read_rows(hook.client, "webhook_endpoints")
        assert max(row["lease_ms"] for row in rows) <= get_time_ms() + LEASE_MS
        hook.wait_for_deliveries(40)


def test_a_resend_ends_the_backoff_though_an_attempt_is_in_flight(
    node, hook, receiver, long_backoffs
):
    resend_event = threading.Event()

    async def fail_once_resent(request):
        await asyncio.to_thread(resend_event.wait, TIMEOUT_SECONDS)
        return 503

    receiver.responses["/"] = fail_once_resent
    insert_outbox_events(hook.client, 3)
    node.publish()
    age_column(hook.client, endpoints.c.failures, -5)
    with run_worker_thread(node.settings):
        receiver.wait_for(1)
        hook.resend(hook.get_deliveries()[-1])
        del receiver.responses["/"]
        resend_event.set()
        hook.wait_for_deliveries(2)


@pytest.mark.parametrize("status", [400, 500])
def test_events_that_the_receiver_rejects_do_not_block_one_that_it_accepts(
    node, hook, receiver, monkeypatch, status
):
    monkeypatch.setattr(endpoint_queues, "BACKOFF_AFTER_FAILURES", 5)
    receiver.responses["/"] = lambda _: 204 if b"repair" in receiver.received[-1].body else status
    insert_outbox_events(hook.client, 30)
    created = hook.client.post("/v1/repairs", build_repair())
    insert_outbox_events(hook.client, 30)
    with run_worker_thread(node.settings):
        (delivery,) = hook.wait_for_deliveries()
    assert (
        next(request for request in receiver.received if request.id == delivery["id"]).event["data"]
        == created.data
    )


def test_the_newest_event_is_tried_after_a_backoff(node, hook, receiver, long_backoffs):
    receiver.responses["/"] = 503
    insert_outbox_events(hook.client, 50)
    with run_worker_thread(node.settings):
        wait_until(lambda: node.read_rows(hook.client, "webhook_endpoints")[0]["failures"] >= 5)
    created = hook.client.post("/v1/repairs", build_repair())
    node.publish()
    age_column(hook.client, endpoints.c.lease_ms, 600_000)
    before = len(receiver.received)
    with run_worker_thread(node.settings):
        first_attempt = receiver.wait_for(before + 1)[before]
    assert first_attempt.event["data"] == created.data


@pytest.mark.databases("sqlite")
def test_busy_endpoints_are_time_sliced_when_queues_are_exhausted(
    node, hook, receiver, monkeypatch
):
    monkeypatch.setattr(endpoint_queues, "MAX_QUEUES", 1)
    monkeypatch.setattr(dispatcher, "TIME_SLICE_SECONDS", 0.2)

    def enqueue_next_event(request):
        insert_outbox_events(hook.client, 1)
        return 204

    receiver.responses["/"] = enqueue_next_event
    insert_outbox_events(hook.client, 300)
    with run_worker_thread(node.settings):
        receiver.wait_for(1)
        late = Webhook(node.create_tenant(), receiver.url("/late"))
        post_transaction(late.client)
        assert late.wait_for_deliveries()


def test_a_new_event_does_not_cost_an_endpoint_its_queue_position(node, hook, receiver):
    later = Webhook(node.create_tenant(), receiver.url())
    for webhook, waited_ms in ((hook, 2 * TIMEOUT_SECONDS * 1000), (later, 1000), (hook, 0)):
        post_transaction(webhook.client)
        node.publish()
        age_column(webhook.client, endpoints.c.due_ms, waited_ms)
    (due,) = node.service.database.read(None, statements.DUE_AND_HEALTHY(worker="a", limit=2))
    assert [endpoint["id"] for endpoint in due] == [hook.id, later.id]


def test_large_events_stay_within_the_memory_budget():
    queues = endpoint_queues.EndpointQueues()
    waiting = [{"id": str(n), "size": 150_000} for n in range(128)]
    for n in range(endpoint_queues.MAX_QUEUES):
        queue = queues[n, "e"] = endpoint_queues.EndpointQueue(
            {}, failures=0, leased_until=0, last_attempt_succeeded=True
        )
        queues.refresh_totals()
        queue.buffered_sizes = {
            delivery["id"]: delivery["size"] for delivery in queues.reserve_memory(queue, waiting)
        }
    sizes = [sum(queue.buffered_sizes.values()) for queue in queues.values()]
    assert endpoint_queues.MAX_BYTES // 2 < sum(sizes) <= endpoint_queues.MAX_BYTES
    assert max(sizes) <= endpoint_queues.MAX_QUEUE_BYTES
    assert queues.reserve_memory(queue, [{"id": "small", "size": 500}])


@pytest.mark.parametrize(
    "failures", [0, endpoint_queues.UNHEALTHY_AFTER_FAILURES], ids=["healthy", "unhealthy"]
)
@pytest.mark.parametrize(
    "other_failures",
    [0, endpoint_queues.UNHEALTHY_AFTER_FAILURES],
    ids=["of healthy", "of unhealthy"],
)
def test_a_large_event_waits_one_round_at_most_behind_endless_backlogs(failures, other_failures):
    queues, waiting, others = (
        endpoint_queues.EndpointQueues(),
        [{"id": "large", "size": 1_000_000}],
        60,
    )
    for n in range(others):
        queues[n, "e"] = endpoint_queues.EndpointQueue({}, other_failures, leased_until=0)
    late = queues[others, "e"] = endpoint_queues.EndpointQueue({}, failures, leased_until=0)

    round_count = 0
    while round_count <= others:  # Each round refills empty queues, then ends one attempt.
        queues.refresh_totals()
        for queue in (queue for queue in queues.values() if not queue.buffered_sizes):
            queue.buffered_sizes = {
                delivery["id"]: delivery["size"]
                for delivery in queues.reserve_memory(queue, waiting)
            }
        if late.buffered_sizes:
            break
        next(queue for queue in queues.values() if queue.buffered_sizes).buffered_sizes = {}
        round_count += 1
    assert late.buffered_sizes
    assert (round_count > 0) == (failures == other_failures)


def test_an_event_within_its_share_does_not_queue_behind_larger_ones():
    queues, large = endpoint_queues.EndpointQueues(), [{"id": "large", "size": 1_000_000}]
    queues |= {(n, "e"): endpoint_queues.EndpointQueue({}, 0, leased_until=0) for n in range(61)}
    *others, late = queues.values()
    assert 0 < sum(len(queues.reserve_memory(queue, large)) for queue in others) < len(others)
    assert queues.reserve_memory(late, [{"id": "medium", "size": 100_000}])


def test_a_large_event_is_measured_and_arrives_whole(node, hook, receiver, worker):
    post_transaction(hook.client, metadata={str(n): "x" * 3000 for n in range(50)})
    (received,) = receiver.wait_for(1)
    assert received.verify(hook.secret)
    (row,) = node.read_rows(hook.client, "webhook_deliveries")
    assert (
        150_000 < len(received.body) <= row["size"] <= 2 * len(received.body)
    )  # SQL Server stores UTF-16.
