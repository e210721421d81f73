"""A deletion counts the tenant's remaining events, and retains its usage with its slug."""

import json

import pytest

from saas.admin.deletion import api, eraser
from saas.events import sequencer
from saas.pipeline import outbox
from tenants import erasure
from tests.saas.admin.lifecycle.support import (
    ALL_DATES_QUERY,
    call_with_past_clock,
    count_rows_by_table,
    delete_tenant,
    get_daily_usage,
    get_tenant_path,
)
from tests.saas.cli.test_commands import invoke_cli
from tests.saas.console.support import ConsoleClient
from tests.saas.events.support import build_paused_writer
from tests.saas.webhooks.support import insert_outbox_events
from tests.support.bodies import build_refund, create_transaction, generate_code


def get_totals(node, slug, query=ALL_DATES_QUERY):
    totals = node.admin.get_all(f"/v1/admin/usage/totals?{query}")
    return [total for total in totals if total["tenant"] == slug]


def create_tenants_with_one_slug(node):
    """Return two deleted tenants and an active one, with 1, 2 and 3 changes."""
    slug, clients = f"0-{generate_code()}", []
    for change_count in (1, 2, 3):
        clients.append(node.create_tenant(slug=slug))
        insert_outbox_events(clients[-1], change_count)
        if change_count < 3:
            delete_tenant(node, clients[-1])
    node.publish()
    return clients


def test_counted_published_and_unpublished_changes_are_all_retained(node, client, monkeypatch):
    call_with_past_clock(monkeypatch, 2, lambda: create_transaction(client))
    node.publish()
    transaction = create_transaction(client)
    node.publish()
    assert client.post("/v1/refunds", build_refund(transaction)).status == 201
    delete_tenant(node, client)

    assert get_daily_usage(node, client) == [1, 2]
    assert count_rows_by_table(node, client) == {"usage_days": 2}
    (total,) = get_totals(node, client.slug)
    assert (total["changes"], total["uncounted_events"]) == (3, 0)
    assert total["deleted_at"] >= transaction["created_at"]
    assert get_totals(node, client.slug, "from=2020-01-01&to=2020-01-31") == []


def test_a_deletion_that_restarts_after_each_step_counts_each_change_once(
    node, client, monkeypatch
):
    node.publish()
    monkeypatch.setattr(api, "TIME_BUDGET_SECONDS", 0)
    monkeypatch.setattr(outbox, "MAX_CHUNK_EVENTS", 1)
    monkeypatch.setattr(sequencer, "STEP_COST", 2)
    monkeypatch.setattr(erasure, "DELETE_BATCH_SIZE", 2)
    insert_outbox_events(client, 5)
    node.configure(client, status="suspended", lock_wait_ms=0)
    while not node.admin.delete(get_tenant_path(client)).data["finished_at"]:
        assert len(get_totals(node, client.slug)) == 1
        if node.count(client, "feed_chunks") in range(1, 5):  # The feed is partly erased.
            node.publish()
    assert get_daily_usage(node, client) == [5]


@pytest.mark.databases("postgresql", "mssql")
def test_a_stalled_sequencer_does_not_recount_an_erased_feed(
    node, other_nodes, client, monkeypatch
):
    monkeypatch.setattr(api, "TIME_BUDGET_SECONDS", 0)
    node.publish()
    create_transaction(client)
    node.configure(client, status="suspended", lock_wait_ms=0)

    def erase_feed():
        other_nodes[0].admin.delete(get_tenant_path(client))
        for _ in eraser.resume_deletion(other_nodes[0].service, client.tenant_id):
            if count_rows_by_table(node, client).keys() <= {"tenants", "usage_days"}:
                return

    node.publish(build_writes=build_paused_writer(erase_feed))
    assert count_rows_by_table(node, client) == {"tenants": 1, "usage_days": 1}
    assert get_daily_usage(node, client) == [1]


def test_tenants_that_had_one_slug_are_reported_separately(node):
    clients = create_tenants_with_one_slug(node)
    slug = clients[0].slug
    expected = [
        (str(tenant_client.tenant_id), n, n < 3) for n, tenant_client in enumerate(clients, 1)
    ]
    days = node.admin.get_all(f"/v1/admin/usage?{ALL_DATES_QUERY}")
    for items in (get_totals(node, slug, f"{ALL_DATES_QUERY}&limit=1"), days):
        assert [
            (item["tenant_id"], item["changes"], bool(item["deleted_at"]))
            for item in items
            if item["tenant"] == slug
        ] == expected

    assert get_daily_usage(node, clients[-1]) == [3]
    (day,) = node.admin.get_all(
        f"/v1/admin/usage?{ALL_DATES_QUERY}&tenant_id={clients[0].tenant_id}"
    )
    assert (day["tenant"], day["changes"]) == (slug, 1)
    delete_tenant(node, clients[-1])
    assert get_daily_usage(node, clients[-1]) == [3]

    page = node.admin.get(
        f"/v1/admin/usage/totals?{ALL_DATES_QUERY}&cursor={slug}"
    )  # As 0.2.0 issued it.
    assert all(total["tenant"] > slug for total in page.data)


@pytest.mark.databases("sqlite")
def test_the_command_and_the_console_report_deleted_tenants(node):
    first, _, active = create_tenants_with_one_slug(node)
    result = invoke_cli(node.settings, "usage", "--tenant-id", str(first.tenant_id), "--json")
    assert [day["changes"] for day in json.loads(result.stdout)] == [1]
    (total, *_) = get_totals(node, first.slug)
    for options in ([], ["--totals"]):
        lines = invoke_cli(node.settings, "usage", *options).stdout.splitlines()
        (line,) = (line for line in lines if str(first.tenant_id) in line)
        assert total["deleted_at"] in line

    admin = ConsoleClient(node)
    admin.sign_in()
    page, data_path = admin.open("/admin/usage"), f"/admin/tenants/{active.slug}/data"
    assert page.text.count(f"{first.slug} Deleted") == 2
    assert len(page.find("a", href=data_path)) == 1
    assert "3 committed changes" in admin.open(data_path).text
    assert f"{first.slug},{first.tenant_id}," in admin.open("/admin/usage/csv").html
