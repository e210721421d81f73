"""The requests that receivers get, and the lifecycle of a delivery."""

import time
from datetime import datetime
from itertools import count

import pytest
from aiohttp import web
from standardwebhooks import WebhookVerificationError

from saas.server import housekeeping
from saas.webhooks import retries, store
from saas.webhooks.models import deliveries, endpoints
from tests.saas.webhooks.support import (
    Webhook,
    age_column,
    insert_outbox_events,
    post_transaction,
    run_worker_thread,
)
from tests.support.bodies import build_repair, build_transaction
from tests.support.clients import UPDATED
from tests.support.waiting import wait_until

DAY_MS = 24 * 3600 * 1000


def get_retry_delay_seconds(delivery):
    """Return the seconds between the start of the latest attempt and `next_attempt_at`."""
    last, following = delivery["attempts"][-1]["started_at"], delivery["next_attempt_at"]
    return (datetime.fromisoformat(following) - datetime.fromisoformat(last)).total_seconds()


def get_gauges(node):
    lines = (line.split() for line in node.admin.get("/metrics").text.splitlines())
    prefix = "oncegate_webhook_"
    return {
        line[0].removeprefix(prefix): float(line[1]) for line in lines if line[0].startswith(prefix)
    }


def test_the_body_is_the_feeds_event_and_is_signed(client, hook, receiver, worker):
    post_transaction(client, metadata={"note": "货 🚚 \\\n'\""})
    (received,) = receiver.wait_for(1)
    (delivery,) = hook.wait_for_deliveries()
    feed = client.get("/v1/events")

    assert received.verify(hook.secret) == feed.data[0]
    assert received.body.decode() in feed.text
    assert received.headers["content-type"] == "application/json"
    assert received.id == delivery["event_id"] == feed.data[0]["id"]
    assert (delivery["event_type"], delivery["next_attempt_at"]) == ("transaction.created", None)
    assert [(attempt["status"], attempt["error"]) for attempt in delivery["attempts"]] == [
        (204, None)
    ]


def test_an_endpoint_gets_only_its_tenants_new_events_of_its_types(node, client, receiver):
    post_transaction(client)
    node.publish()
    unfiltered_hook = Webhook(client, receiver.url("/all"))
    repairs = Webhook(client, receiver.url("/repairs"), event_types=["repair.created"])
    other_hook = Webhook(node.create_tenant(), receiver.url("/stranger"))
    body = build_transaction()
    for _ in range(2):  # The replay makes no event.
        client.post("/v1/transactions", body)
    client.post("/v1/repairs", build_repair())
    with run_worker_thread(node.settings):
        unfiltered_hook.wait_for_deliveries(2)
        repairs.wait_for_deliveries(1)
    assert other_hook.get_deliveries() == []
    assert sorted((request.path, request.event["type"]) for request in receiver.received) == [
        ("/all", "repair.created"),
        ("/all", "transaction.created"),
        ("/repairs", "repair.created"),
    ]


def test_a_backlog_is_sent_once(node, client, hook, receiver):
    insert_outbox_events(client, 300)
    with run_worker_thread(node.settings):
        assert len(hook.wait_for_deliveries(300)) == 300
    assert len(receiver.received) == len({request.id for request in receiver.received}) == 300
    (endpoint,) = node.read_rows(client, "webhook_endpoints")
    assert (endpoint["due_ms"], endpoint["holder"]) == (None, None)


def test_a_failure_is_retried_about_five_seconds_later_with_the_same_id(node, hook, receiver):
    receiver.responses["/"] = 500
    post_transaction(hook.client)
    with run_worker_thread(node.settings):
        hook.wait_for_attempts()
    (delivery,) = hook.get_deliveries()
    assert delivery["status"] == "pending"
    assert 4.4 < get_retry_delay_seconds(delivery) < 60

    receiver.responses["/"] = 200
    age_column(hook.client, deliveries.c.due_ms, 60_000)
    age_column(hook.client, endpoints.c.due_ms, 60_000)
    with run_worker_thread(node.settings):
        (delivery,) = hook.wait_for_deliveries()
    first, *_, last = delivery["attempts"]
    assert (first["status"], first["error"]) == (500, "The status was 500, not 2xx.")
    assert (last["status"], last["error"]) == (200, None)
    assert {request.id for request in receiver.received} == {delivery["id"]}


def test_retry_after_is_honoured_until_the_tenant_resends(hook, receiver, worker):
    receiver.responses["/"] = lambda _: web.Response(status=429, headers={"Retry-After": "3600"})
    post_transaction(hook.client)
    delivery = hook.wait_for_attempts()
    assert 3599 < get_retry_delay_seconds(delivery) < 4100
    del receiver.responses["/"]
    assert hook.resend(delivery).outcome == UPDATED
    assert len(hook.wait_for_deliveries()[0]["attempts"]) == 2


def test_a_delivery_that_exhausted_its_retries_stays_and_can_be_sent_again(
    node, hook, receiver, worker, monkeypatch
):
    monkeypatch.setattr(retries, "RETRY_DELAYS_SECONDS", (0.01, 0.01))
    receiver.responses["/"] = 503
    post_transaction(hook.client)
    (delivery,) = hook.wait_for_deliveries(status="failed")
    assert (len(delivery["attempts"]), delivery["next_attempt_at"]) == (3, None)
    assert hook.get_deliveries("pending") == hook.get_deliveries("succeeded") == []
    wait_until(lambda: get_gauges(node)["endpoints_failing"] == 1)
    assert get_gauges(node)["deliveries_failed"] == 1

    response = hook.resend(delivery)
    assert (response.outcome, response.data["status"]) == (UPDATED, "pending")
    hook.wait_for_attempts(6)  # It has the whole schedule again.
    del receiver.responses["/"]
    hook.resend(delivery)
    assert [attempt["status"] for attempt in hook.wait_for_deliveries()[0]["attempts"]] == [
        503
    ] * 6 + [204]
    wait_until(lambda: not any(get_gauges(node).values()))


def test_410_disables_the_endpoint_until_it_is_enabled(node, client, hook, receiver):
    receiver.responses["/"] = 410
    post_transaction(client)
    with run_worker_thread(node.settings):
        delivery = hook.wait_for_attempts()
        assert client.get(hook.path).data["status"] == "disabled"
        assert hook.resend(delivery).outcome == (409, "invalid_state")
        assert (get_gauges(node)["endpoints_disabled"], get_gauges(node)["backlog"]) == (1, 0)
    age_column(client, deliveries.c.due_ms, 60_000)
    age_column(client, endpoints.c.due_ms, 60_000)
    del receiver.responses["/"]
    witness = Webhook(client, receiver.url("/witness"))
    post_transaction(client)
    with run_worker_thread(node.settings):
        witness.wait_for_deliveries()
        assert len(receiver.at("/")) == len(hook.get_deliveries()) == 1
        assert client.post(f"{hook.path}/enable").outcome == UPDATED
        assert hook.wait_for_deliveries()[0]["id"] == delivery["id"]


def test_both_secrets_sign_for_a_day_after_a_rotation(client, hook, receiver, worker):
    rotated = client.post(f"{hook.path}/rotate-secret").data
    until = datetime.fromisoformat(rotated["old_secret_expires_at"]).timestamp()
    assert until == pytest.approx(time.time() + 24 * 3600, abs=120)
    post_transaction(client)
    (during,) = receiver.wait_for(1)
    assert during.verify(hook.secret) == during.verify(rotated["secret"])

    age_column(client, endpoints.c.old_secret_until_ms, store.SECRET_OVERLAP_MS + 1)
    post_transaction(client)
    _, after = receiver.wait_for(2)
    assert after.verify(rotated["secret"])
    with pytest.raises(WebhookVerificationError):
        after.verify(hook.secret)


def test_a_rotation_that_is_retried_keeps_the_secret_in_use(client, hook, receiver, worker):
    def rotate_secret():
        return client.post(f"{hook.path}/rotate-secret").data["secret"]

    secrets = [hook.secret, rotate_secret(), rotate_secret()]
    post_transaction(client)
    (received,) = receiver.wait_for(1)
    assert all(received.verify(secret) for secret in secrets)

    def count_signatures():
        before = len(receiver.received)
        post_transaction(client)
        return len(receiver.wait_for(before + 1)[-1].headers["webhook-signature"].split())

    age_column(client, endpoints.c.old_secret_until_ms, store.SECRET_OVERLAP_MS + 1)
    rotate_secret()
    assert count_signatures() == 2  # Those that had expired stay so.
    for _ in range(store.MAX_OLD_SECRETS):
        rotate_secret()
    assert count_signatures() == 1 + store.MAX_OLD_SECRETS


def test_the_gauges_count_what_is_waiting(node, client, hook):
    insert_outbox_events(client, 3)
    node.publish()
    age_column(client, deliveries.c.due_ms, 600_000)
    assert get_gauges(node)["backlog"] == 3
    assert 600 <= get_gauges(node)["backlog_age_seconds"] < 700
    client.delete(hook.path)
    assert not any(get_gauges(node).values())


def test_housekeeping_purges_only_old_successes(node, client, receiver, monkeypatch):
    monkeypatch.setattr(retries, "RETRY_DELAYS_SECONDS", ())
    receiver.responses["/failed"] = 500
    succeeded, failed, resent_hook = (
        Webhook(client, receiver.url(url_path)) for url_path in ("/done", "/failed", "/resent")
    )
    post_transaction(client)
    with run_worker_thread(node.settings):
        succeeded.wait_for_deliveries()
        failed.wait_for_deliveries(status="failed")
        (delivery,) = resent_hook.wait_for_deliveries()
    resent_hook.resend(delivery)

    def count_retained_after(days):
        age_column(client, deliveries.c.expires_ms, days * DAY_MS)
        housekeeping.purge_expired_rows(node.service.database)
        return [len(webhook.get_deliveries()) for webhook in (succeeded, failed, resent_hook)]

    assert count_retained_after(6) == [1, 1, 1]
    assert count_retained_after(2) == [0, 1, 1]
    assert len(node.read_events(client)) == 1


def test_retry_delays_grow_with_jitter_for_about_three_days():
    def iter_retry_delays():
        delivery = {"tenant_id": 1, "endpoint_id": "e", "id": "d", "due_ms": 1}
        rejected = retries.Attempt(0, 0, 500, "no")
        for tries in count():
            outcome = retries.build_outcome(delivery | {"tries": tries, "attempts": "[]"}, rejected)
            if not outcome["retry_delay_ms"]:
                return
            yield outcome["retry_delay_ms"]

    delays = list(iter_retry_delays())
    assert 4500 <= delays[0] <= 5500
    assert delays == sorted(delays)
    assert 2.7 < sum(delays) / DAY_MS < 3.4
    assert delays != list(iter_retry_delays())
