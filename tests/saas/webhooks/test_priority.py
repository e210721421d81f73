"""Delivery priority when a receiver rejects some events and accepts others."""

import asyncio
import threading

import pytest

from saas.webhooks import priority, retries, sender
from saas.webhooks.endpoint_queues import INITIAL_CONCURRENCY
from saas.webhooks.models import endpoints
from saas.webhooks.statements import UNHEALTHY_AFTER_FAILURES
from tests.saas.webhooks.support import (
    Webhook,
    age_column,
    insert_outbox_events,
    post_transaction,
    run_worker_thread,
)
from tests.support.waiting import TIMEOUT_SECONDS, wait_until

FAILING_TYPE = "repair.created"
MAX_ATTEMPTS_WHILE_HEALTHY = INITIAL_CONCURRENCY + UNHEALTHY_AFTER_FAILURES - 1
"""The maximum number of attempts that start before the endpoint is marked unhealthy."""


@pytest.fixture
def single_probe(monkeypatch):
    monkeypatch.setattr(priority, "PROBE_INTERVAL_SECONDS", 10 * TIMEOUT_SECONDS)


def set_failing_type_response(receiver, answer):
    receiver.responses["/"] = receiver.respond_by_event(
        lambda event: answer if event["type"] == FAILING_TYPE else 204
    )


def wait_for_dispatch_rounds(node, receiver):
    """Deliver three events of another tenant sequentially, so that the dispatcher runs rounds."""
    other = Webhook(node.create_tenant(), receiver.url("/other"))
    for count in (1, 2, 3):
        post_transaction(other.client)
        other.wait_for_deliveries(count)


@pytest.mark.parametrize("later", [0, 40])
def test_a_payment_waits_for_one_deadline_behind_a_type_that_hangs(
    node, hook, receiver, monkeypatch, later
):
    monkeypatch.setattr(sender, "ATTEMPT_TIMEOUT_SECONDS", 10 * TIMEOUT_SECONDS)
    deadline = threading.Event()

    async def block_until_deadline(request):
        """Only the first attempts time out."""
        if deadline.is_set():
            return await receiver.hang(request)
        await asyncio.to_thread(deadline.wait, TIMEOUT_SECONDS)
        request.transport.close()
        return 204

    set_failing_type_response(receiver, block_until_deadline)
    insert_outbox_events(hook.client, 40, event_type=FAILING_TYPE)
    with run_worker_thread(node.settings):
        try:
            receiver.wait_for(INITIAL_CONCURRENCY)
            post_transaction(hook.client)
            insert_outbox_events(hook.client, later, event_type=FAILING_TYPE)
            wait_until(lambda: len(hook.get_deliveries()) == 41 + later)
            deadline.set()
            assert [delivery["event_type"] for delivery in hook.wait_for_deliveries()] == [
                "transaction.created"
            ]
        finally:
            receiver.release()


@pytest.mark.parametrize("status", [400, 500])
def test_a_rejected_backlog_gets_only_its_probe_quota(node, hook, receiver, single_probe, status):
    receiver.responses["/"] = status
    insert_outbox_events(hook.client, 200)
    with run_worker_thread(node.settings):
        receiver.wait_for(INITIAL_CONCURRENCY + 1)
        wait_for_dispatch_rounds(node, receiver)
    assert len(receiver.at("/")) <= MAX_ATTEMPTS_WHILE_HEALTHY + INITIAL_CONCURRENCY


def test_a_stream_of_rejected_events_gets_no_more(node, hook, receiver, single_probe, monkeypatch):
    monkeypatch.setattr(
        retries, "RETRY_DELAYS_SECONDS", (10 * TIMEOUT_SECONDS,)
    )  # Count no retries.
    receiver.responses["/"] = 500
    with run_worker_thread(node.settings):
        for count in range(1, UNHEALTHY_AFTER_FAILURES + 2):  # The last is the probe.
            post_transaction(hook.client)
            receiver.wait_for(count)
            wait_until(lambda: all(delivery["attempts"] for delivery in hook.get_deliveries()))
        wait_for_dispatch_rounds(node, receiver)
        post_transaction(hook.client)
        wait_for_dispatch_rounds(node, receiver)
    assert len(receiver.at("/")) == UNHEALTHY_AFTER_FAILURES + 1


def test_a_probe_includes_the_newest_event(node, hook, receiver, single_probe):
    receiver.responses["/"] = receiver.respond_by_event(
        lambda event: 204 if "amount" in event["data"] else 500
    )
    insert_outbox_events(hook.client, 200)
    payment = post_transaction(hook.client)
    node.publish()
    with run_worker_thread(node.settings):
        hook.wait_for_deliveries()
    first = receiver.received[: MAX_ATTEMPTS_WHILE_HEALTHY + INITIAL_CONCURRENCY]
    assert payment in [request.event["data"] for request in first]


def test_a_type_that_works_is_not_throttled_and_raises_no_other_quota(
    node, hook, receiver, single_probe
):
    set_failing_type_response(receiver, 500)
    insert_outbox_events(hook.client, 100, event_type=FAILING_TYPE)
    insert_outbox_events(hook.client, 200)
    node.publish()
    with run_worker_thread(node.settings):
        hook.wait_for_deliveries(200)
    assert len(receiver.received) - 200 <= MAX_ATTEMPTS_WHILE_HEALTHY + INITIAL_CONCURRENCY


def test_an_event_in_the_middle_of_a_rejected_backlog_is_found(node, hook, receiver, monkeypatch):
    monkeypatch.setattr(priority, "SCAN_ROWS", 50)
    set_failing_type_response(receiver, 500)
    insert_outbox_events(hook.client, 300, event_type=FAILING_TYPE)
    post_transaction(hook.client)
    insert_outbox_events(hook.client, 300, event_type=FAILING_TYPE)
    node.publish()
    with run_worker_thread(node.settings):
        (delivery,) = hook.wait_for_deliveries()
    # From either end, 300 would have come before it. A few do, for as long as the search takes.
    assert [request.id for request in receiver.received].index(delivery["id"]) < 300


def test_the_search_begins_again_at_the_end():
    rows = [{"id": str(n), "due_ms": 1, "event_type": FAILING_TYPE, "tries": 0} for n in range(4)]
    state, cursors = priority.DeliveryPrioritizer(), []
    for searched in (rows[:2], rows[2:]):
        state.select_deliveries(
            priority.Candidates(rows[:1], rows[-1:], searched), (), 1, 0, unhealthy=True
        )
        cursors.append(state.cursor)
    assert cursors == [(1, "1"), priority.INITIAL_CURSOR]


def test_a_receiver_that_recovers_is_no_longer_throttled(node, hook, receiver, single_probe):
    age_column(hook.client, endpoints.c.failures, -UNHEALTHY_AFTER_FAILURES)
    insert_outbox_events(hook.client, 200)
    with run_worker_thread(node.settings):
        assert len(hook.wait_for_deliveries(200)) == 200
