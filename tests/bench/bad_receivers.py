"""One worker, and in-process receivers that hang on some events or reject them."""

import time

from tests.bench import report
from tests.bench.servers import open_quiet_node
from tests.saas.webhooks.support import (
    Webhook,
    WorkerProcess,
    insert_outbox_events,
    post_transaction,
)
from tests.support.receiver import ALLOW_LOOPBACK, Receiver
from tests.support.waiting import wait_until

HANGING_EVENT_COUNT = 40
REJECTED_EVENT_COUNT = 20_000
MEASUREMENT_SECONDS = 15
DELIVERY_TIMEOUT_SECONDS = 60


def _measure_delivery_seconds(client, receiver):
    """Return the seconds from a payment to its webhook, at most `DELIVERY_TIMEOUT_SECONDS`."""
    start_time, offset = time.time(), len(receiver.received)
    payment_id = post_transaction(client)["id"].encode()
    while time.time() < start_time + DELIVERY_TIMEOUT_SECONDS:
        new_requests = receiver.received[offset:]
        offset += len(new_requests)
        for request in new_requests:
            if payment_id in request.body:
                return request.at - start_time
        time.sleep(0.05)
    return DELIVERY_TIMEOUT_SECONDS


def _measure_hanging_receiver(node):
    with Receiver() as receiver, WorkerProcess(node.settings):
        receiver.responses["/"] = receiver.respond_by_event(
            lambda event: receiver.hang if event["type"] == "repair.created" else 204
        )
        client = Webhook(node.create_tenant(), receiver.url()).client
        insert_outbox_events(client, HANGING_EVENT_COUNT, event_type="repair.created")
        receiver.wait_for(1)
        seconds = _measure_delivery_seconds(client, receiver)
        receiver.release()
        return seconds


def _measure_rejecting_receiver(node):
    """Return attempts per second, and the delivery latencies of this tenant and of another.

    The backlog has the payment's event type, so only the delivery order can reduce its latency.
    """
    with Receiver() as receiver, Receiver() as healthy:
        receiver.responses["/"] = receiver.respond_by_event(
            lambda event: 204 if "amount" in event["data"] else 500
        )
        client, other_client = (
            Webhook(node.create_tenant(), server.url()).client for server in (receiver, healthy)
        )
        insert_outbox_events(client, REJECTED_EVENT_COUNT)
        node.publish()
        with WorkerProcess(node.settings):
            wait_until(lambda: receiver.received)
            time.sleep(MEASUREMENT_SECONDS)
            rate = len(receiver.received) / MEASUREMENT_SECONDS
            other_seconds = _measure_delivery_seconds(other_client, healthy)
            return rate, _measure_delivery_seconds(client, receiver), other_seconds


def run_benchmark(postgres, redis_url):
    def run_scenario(scenario):
        with open_quiet_node(postgres.create_database(), ALLOW_LOOPBACK) as node:
            return scenario(node)

    hanging_seconds = run_scenario(_measure_hanging_receiver)
    rate, rejected_seconds, other_seconds = run_scenario(_measure_rejecting_receiver)
    hanging_label = f"A payment behind {HANGING_EVENT_COUNT} events on which its receiver hangs"
    rejected_label = (
        f"Attempts at a receiver that answers 500 to a backlog of {REJECTED_EVENT_COUNT:,}"
    )
    report.print_targets(
        "Bad receivers",
        [
            report.check_maximum(hanging_label, hanging_seconds, 20, "{:.1f} s"),
            report.check_maximum(rejected_label, rate, 12, "{:,.0f}/s"),
            report.check_maximum("A payment after that backlog", rejected_seconds, 5, "{:.1f} s"),
            report.check_maximum(
                "Another tenant's payment meanwhile", other_seconds, 1, "{:.2f} s"
            ),
        ],
    )
