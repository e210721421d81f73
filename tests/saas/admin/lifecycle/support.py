"""Helpers that backdate tenant data and run the worker's jobs to completion."""

import time

from backends.sql import ids
from saas.admin.deletion import eraser
from saas.events import retention
from saas.webhooks.sweeper import release_events
from tests.support.bodies import RECORD_TYPE_CASES, generate_code
from tests.support.race_helpers import backdate_rows, run_sql
from tests.support.schema import find_tables_with_column

ALL_DATES_QUERY = "from=2000-01-01&to=2999-01-01"


def get_tenant_path(client, rest=""):
    return f"/v1/admin/tenants/{client.slug}{rest}"


def create_record_of_each_type(client):
    """Create one record of each type, and return their paths."""
    paths = [
        f"{create.path}/{client.post(create.path, create.body(client), key=generate_code()).id}"
        for create in RECORD_TYPE_CASES
    ]
    note = client.post(f"{paths[0]}/notes", {"text": "Zoë says:\n 台北"})
    return [*paths, f"{paths[0]}/notes/{note.id}"]


def call_with_past_clock(monkeypatch, days, action):
    """Call `action` with the id clock set back by `days`."""

    class Clock:
        @staticmethod
        def time_ns():
            return time.time_ns() - days * retention.DAY_MS * 1_000_000

    with monkeypatch.context() as patch:
        patch.setattr(ids, "time", Clock)
        return action()


def age_feed(node, client, days):
    """Publish the tenant's events, and make all that it has published `days` older."""
    node.publish()
    backdate_rows(node, client, "feed_chunks", "published_ms", days * 24 * 3600)


def purge_events(node):
    node.publish()
    list(retention.purge_expired_events(node.service.database, release_events))


def delete_tenant(node, client):
    node.configure(client, status="suspended", lock_wait_ms=0)
    node.admin.delete(get_tenant_path(client))
    list(eraser.resume_due_deletions(node.service))
    assert node.admin.get(get_tenant_path(client)).status == 404


def get_daily_usage(node, client):
    days = node.admin.get_all(f"/v1/admin/usage?{ALL_DATES_QUERY}&tenant={client.slug}")
    return [day["changes"] for day in days]


def count_rows_by_table(node, client):
    """Read the tables from the database's catalog, not the models. Omit zero counts."""
    owners = dict.fromkeys(find_tables_with_column(node, "tenant_id"), "tenant_id")
    owners["tenants"] = "id"
    assert len(owners) > 20
    counts = " UNION ALL ".join(
        f"SELECT '{name}', count(*) FROM {name} WHERE {column} = {client.tenant_id}"
        for name, column in owners.items()
    )
    return {name: count for name, count in run_sql(node, counts) if count}
