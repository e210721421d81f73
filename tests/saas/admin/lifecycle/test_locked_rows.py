"""An external session locks one tenant's row. The worker continues with other tenants."""

import pytest
from psycopg import connect

from backends.sql import database
from saas.admin.deletion import api, eraser
from saas.events import retention
from saas.webhooks.sweeper import release_events
from tests.saas.admin.lifecycle.support import (
    age_feed,
    count_rows_by_table,
    get_tenant_path,
)
from tests.support.bodies import create_transaction
from tests.support.race_helpers import count_lock_waiters
from tests.support.waiting import run_in_background, wait_until

pytestmark = pytest.mark.databases("postgresql")


@pytest.fixture
def tenants(node):
    """Two tenants, each with an expired event."""
    clients = [node.create_tenant(event_retention_days=1, lock_wait_ms=0) for _ in range(2)]
    for tenant_client in clients:
        create_transaction(tenant_client)
        age_feed(node, tenant_client, 2)
    return clients


def lock_event_rows(node, client):
    connection = connect(node.settings["ONCEGATE_DATABASE_URL"])
    connection.execute(
        "SELECT 1 FROM feed_chunks WHERE tenant_id = %s FOR UPDATE", [client.tenant_id]
    )
    return connection


def test_a_deletion_that_is_blocked_blocks_no_other(node, tenants, monkeypatch, capsys):
    monkeypatch.setattr(api, "TIME_BUDGET_SECONDS", 0)
    for tenant_client in tenants:
        node.configure(tenant_client, status="suspended")
        node.admin.delete(get_tenant_path(tenant_client))
    blocked, other = tenants
    monkeypatch.setattr(database, "DEFAULT_LOCK_TIMEOUT_SECONDS", 0.1)
    with lock_event_rows(node, blocked):
        list(eraser.resume_due_deletions(node.service))
    assert count_rows_by_table(node, other) == {"usage_days": 1}
    assert f'"job":"deletions","tenant_id":"{blocked.tenant_id}"' in capsys.readouterr().out
    list(eraser.resume_due_deletions(node.service))
    assert count_rows_by_table(node, blocked) == {"usage_days": 1}


@pytest.mark.parametrize("locked_index", [0, 1])
def test_a_purge_that_is_blocked_blocks_no_other_and_no_feed(
    node, tenants, monkeypatch, locked_index
):
    blocked, other = tenants[locked_index], tenants[1 - locked_index]
    monkeypatch.setattr(database, "DEFAULT_LOCK_TIMEOUT_SECONDS", 600)
    monkeypatch.setattr(retention, "LOCK_TIMEOUT_MS", 300)
    create_transaction(blocked)
    with lock_event_rows(node, blocked):
        purging = run_in_background(
            list, retention.purge_expired_events(node.service.database, release_events)
        )
        wait_until(lambda: purging.done() or count_lock_waiters(node))
        wait_until(run_in_background(node.publish).done)
        purging.result()
    assert other.get("/v1/events").data == []
    assert len(node.read_events(blocked)) == 2
