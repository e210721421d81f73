"""A tenant with webhooks, through a suspension, the expiry of its events and its deletion."""

import json
from collections import Counter

import pytest

from saas.admin.deletion import api, eraser
from saas.events import retention
from saas.server import worker as worker_module
from tenants import audit
from tests.saas.admin.lifecycle.support import (
    age_feed,
    count_rows_by_table,
    create_record_of_each_type,
    get_daily_usage,
    get_tenant_path,
    purge_events,
)
from tests.saas.console.support import build_stats_row, store_stats_rows
from tests.saas.webhooks.support import (
    Webhook,
    post_transaction,
    run_worker_thread,
)
from tests.support.clients import UPDATED, Client
from tests.support.race_helpers import run_sql
from tests.support.waiting import wait_until


def test_a_suspended_tenants_deliveries_wait_untried(node, client, hook, receiver):
    payment, other = post_transaction(client), node.create_tenant()
    node.publish()
    node.configure(client, status="suspended")
    assert "\noncegate_webhook_backlog 0.0\n" in node.admin.get("/metrics").text
    others_hook = Webhook(other, receiver.url())
    with run_worker_thread(node.settings):
        post_transaction(other)
        others_hook.wait_for_deliveries()
        assert [row["tries"] for row in node.read_rows(client, "webhook_deliveries")] == [0]
        node.configure(client, status="active")
        assert len(hook.wait_for_deliveries()[0]["attempts"]) == 1
    assert receiver.wait_for(2)[1].verify(hook.secret)["data"] == payment


def test_an_expired_event_is_kept_until_it_is_delivered(node, client, hook, receiver, monkeypatch):
    monkeypatch.setattr(retention, "BATCH_CHUNKS", 2)
    payments = [post_transaction(client) for _ in range(4)]
    age_feed(node, client, 2)
    for position, status in ((1, "failed"), (2, "succeeded")):
        condition = f"position = {position} AND tenant_id = {client.tenant_id}"
        run_sql(
            node,
            f"UPDATE webhook_deliveries SET status = '{status}', due_ms = NULL WHERE {condition}",
        )
    node.configure(client, event_retention_days=1)
    for _ in range(2):
        purge_events(node)
    assert (client.get_all("/v1/events"), hook.get_deliveries("succeeded")) == ([], [])

    assert hook.resend(hook.get_deliveries("failed")[0]).status == 200
    with run_worker_thread(node.settings):
        received_ids = {
            request.verify(hook.secret)["data"]["id"] for request in receiver.wait_for(3)
        }
        wait_until(lambda: not hook.get_deliveries("pending"))
    assert received_ids == {payments[n]["id"] for n in (0, 2, 3)}
    for _ in range(2):
        purge_events(node)
    assert node.count(client, "feed_chunks") == 0
    assert hook.get_deliveries() == []


def test_only_usage_remains_of_a_deleted_tenant_and_others_lose_no_row(node, receiver, monkeypatch):
    monkeypatch.setattr(api, "TIME_BUDGET_SECONDS", 60)
    monkeypatch.setattr(eraser, "PROPAGATION_MS", 0)
    deleted_client, retained = (node.create_tenant(lock_strategy="rowlock") for _ in range(2))
    for client in (deleted_client, retained):
        assert client.post("/v1/webhooks", {"url": receiver.url()}, key="k").data
        create_record_of_each_type(client)
        node.publish()
        client.post("/v1/repairs", {"asset_type": "other", "description": "In the outbox."})
        store_stats_rows(node, build_stats_row(client, created=1))
    node.configure(deleted_client, status="suspended", lock_wait_ms=0)
    before = count_rows_by_table(node, retained)
    assert len(count_rows_by_table(node, deleted_client)) > 25

    deleted = node.admin.delete(get_tenant_path(deleted_client))
    assert (deleted.outcome, bool(deleted.data["finished_at"])) == (UPDATED, True)
    assert deleted.data["rows_deleted"] == deleted.data["rows_total"] > 1024
    assert count_rows_by_table(node, deleted_client) == {"usage_days": 1}
    assert Counter(before) <= Counter(
        count_rows_by_table(node, retained)
    )  # It may have more stats rows.
    assert (
        deleted_client.get("/v1/stock").status,
        node.admin.delete(get_tenant_path(deleted_client)).status,
    ) == (401, 404)
    entries = node.read_rows(Client(node, None, tenant_id=audit.INSTALLATION), "audit_log")
    tenant_entries = [
        (entry["action"], json.loads(entry["details"]))
        for entry in entries
        if deleted_client.slug in str(entry)
    ]
    assert tenant_entries == [("tenant.deleted", {"slug": deleted_client.slug})]
    assert node.create_tenant(slug=deleted_client.slug).get("/v1/transactions").data == []


@pytest.mark.databases("sqlite")
def test_the_worker_counts_purges_and_resumes_a_deletion(node, monkeypatch):
    for name in ("HOUSEKEEPING", "DELETIONS"):
        monkeypatch.setattr(worker_module, f"{name}_IDLE_SECONDS", 0.02)
    monkeypatch.setattr(eraser, "PROPAGATION_MS", 0)
    monkeypatch.setattr(eraser, "RESUME_AFTER_MS", 0)
    monkeypatch.setattr(api, "TIME_BUDGET_SECONDS", 0)
    client = node.create_tenant(event_retention_days=1)
    deleted_client = node.create_tenant(status="suspended", lock_wait_ms=0)
    post_transaction(client)
    age_feed(node, client, 2)
    assert node.admin.delete(get_tenant_path(deleted_client)).data["finished_at"] is None
    with run_worker_thread(node.settings):
        wait_until(lambda: client.get("/v1/events?cursor=0").status == 410)
        wait_until(lambda: node.admin.get(get_tenant_path(deleted_client)).status == 404)
    assert get_daily_usage(node, client) == [1]
