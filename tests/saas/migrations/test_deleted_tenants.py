from saas.admin.deletion import eraser
from tests.saas.admin.lifecycle.support import get_daily_usage, get_tenant_path
from tests.support.bodies import create_transaction
from tests.support.nodes import LocalNode
from tests.support.race_helpers import run_sql
from tests.support.revisions import load_revision, open_operations


def test_a_deletion_that_spans_the_upgrade_counts_no_event_twice(fresh_settings):
    with LocalNode(fresh_settings) as node:
        client, other_client = node.create_tenant(), node.create_tenant()
        create_transaction(client)
        node.publish()
        node.configure(client, status="suspended", lock_wait_ms=60_000)
        node.admin.delete(get_tenant_path(client))
        # The state in which a node of release 0.2.0 may have stopped.
        run_sql(node, "DELETE FROM feeds")
        run_sql(node, "UPDATE tenant_deletions SET settled_ms = 0, due_ms = 0")
        run_sql(node, "DROP TABLE deleted_tenants")

        with open_operations(node) as operations:
            operations.rename_table("tenant_deletions", "deletions")
            load_revision("0012").upgrade()
            operations.rename_table("deletions", "tenant_deletions")

        create_transaction(other_client)
        node.publish()
        list(eraser.resume_due_deletions(node.service))
        assert node.admin.get(get_tenant_path(client)).status == 404
        assert (get_daily_usage(node, client), get_daily_usage(node, other_client)) == ([1], [1])
