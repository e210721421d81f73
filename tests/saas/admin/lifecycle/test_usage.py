import json
from datetime import datetime, timedelta

import pytest

from saas.events.models import LOCK_FEED
from tests.saas.admin.lifecycle.support import (
    ALL_DATES_QUERY,
    call_with_past_clock,
    get_daily_usage,
)
from tests.saas.cli.test_commands import invoke_cli
from tests.saas.events.support import build_paused_writer, pause_publishing_commit
from tests.support.bodies import build_claim, build_refund, build_transaction, create_transaction
from tests.support.race_helpers import (
    backdate_rows,
    wait_until_blocked,
)
from tests.support.waiting import run_in_background


def test_a_change_counts_once_on_its_day_and_a_replay_or_rejection_never(node, client, monkeypatch):
    call_with_past_clock(monkeypatch, 2, lambda: create_transaction(client))
    body = build_transaction()
    payment = client.post("/v1/transactions", body).data
    assert client.post("/v1/transactions", body).status == 200
    assert client.post("/v1/transactions", body | {"amount": 1}).status == 409
    node.publish()
    assert client.post("/v1/refunds", build_refund(payment)).status == 201  # It has two events.
    for _ in range(2):
        node.publish()

    today = datetime.fromisoformat(payment["created_at"]).date()
    tenant_fields = {"tenant": client.slug, "tenant_id": str(client.tenant_id), "deleted_at": None}
    assert node.admin.get_all(
        f"/v1/admin/usage?{ALL_DATES_QUERY}&tenant={client.slug}&limit=1"
    ) == [
        tenant_fields | {"date": str(today - timedelta(days=2)), "changes": 1},
        tenant_fields | {"date": str(today), "changes": 2},
    ]


@pytest.mark.databases("sqlite")
def test_a_change_with_two_events_counts_once(node, client):
    refund = client.post("/v1/refunds", build_refund(create_transaction(client)))
    assert client.post(f"/v1/refunds/{refund.id}/void").status == 200
    claim = build_claim(lease_seconds=60)
    assert client.post("/v1/claims", claim, key="first").status == 201
    backdate_rows(node, client, "claims", "expires_ms", 61)
    assert client.post("/v1/claims", claim, key="takeover").status == 201
    node.publish()
    assert (len(node.read_events(client)), sum(get_daily_usage(node, client))) == (8, 5)


def test_days_and_totals_are_paged_and_limited_to_their_range(node, monkeypatch):
    clients = [node.create_tenant() for _ in range(3)]
    for sales, client in enumerate(clients, 1):
        for days in (402, *[401] * sales, 400, 399):
            last = call_with_past_clock(
                monkeypatch, days, lambda client=client: create_transaction(client)
            )
    node.publish()
    create_transaction(clients[0])

    first, second = (datetime.fromisoformat(last["created_at"]) - timedelta(n) for n in (2, 1))
    days = {"from": str(first.date()), "to": str(second.date())}
    query = "from={from}&to={to}".format(**days)
    listed = node.admin.get_all(f"/v1/admin/usage?{query}&limit=2")
    assert [day["tenant"] for day in listed] == [client.slug for client in clients] * 2
    assert [day["changes"] for day in listed] == [1, 2, 3, 1, 1, 1]
    assert len(node.admin.get(f"/v1/admin/usage?{query}&format=csv").text.splitlines()) == 7
    result = invoke_cli(
        node.settings, "usage", "--from", days["from"], "--to", days["to"], "--json"
    )
    assert json.loads(result.stdout) == listed

    totals = {
        total["tenant"]: total for total in node.admin.get_all(f"/v1/admin/usage/totals?{query}")
    }
    assert list(totals) == sorted(totals)
    counts = [
        (totals[tenant_client.slug]["changes"], totals[tenant_client.slug]["uncounted_events"])
        for tenant_client in clients
    ]
    assert counts == [(2, 1), (3, 0), (4, 0)]


def test_uncounted_events_include_those_that_are_not_published_yet(node, client):
    def get_uncounted_event_counts():
        totals = {
            total["tenant"]: total
            for total in node.admin.get_all(f"/v1/admin/usage/totals?{ALL_DATES_QUERY}")
        }
        return [
            totals[tenant_client.slug]["uncounted_events"]
            for tenant_client in (client, idle_client)
        ]

    idle_client = node.create_tenant()
    create_transaction(client)
    node.publish()
    create_transaction(client)
    assert get_uncounted_event_counts() == [1, 0]
    node.publish()
    assert get_uncounted_event_counts() == [0, 0]


@pytest.mark.databases("sqlite")
def test_a_bad_query_names_its_field(node):
    for query, field in [
        ("to=2027-01-01", "from"),
        ("from=2027-01-02&to=2027-01-01", "to"),
        ("from=1/2/2027&to=2027-03-01", "from"),
        (f"{ALL_DATES_QUERY}&tenant=nobody", "tenant"),
        (f"{ALL_DATES_QUERY}&tenant_id={2**63}", "tenant_id"),
        (f"{ALL_DATES_QUERY}&tenant_id=7&tenant=nobody", "tenant_id"),
        (f"{ALL_DATES_QUERY}&cursor=7", "cursor"),
    ]:
        assert list(node.admin.get(f"/v1/admin/usage?{query}").json["errors"]) == [field]


@pytest.mark.parametrize("crashes", [False, True])
def test_a_second_worker_or_a_crash_changes_no_count(
    node, other_nodes, client, monkeypatch, crashes
):
    node.publish()
    create_transaction(client)
    first, paused = pause_publishing_commit(monkeypatch, other_nodes[0])
    second = run_in_background(other_nodes[1].publish)
    wait_until_blocked(node, second)
    (paused.fail if crashes else paused.commit)()
    first.result()
    second.result()
    node.publish()
    assert get_daily_usage(node, client) == [1]


@pytest.mark.databases("postgresql", "mssql")
@pytest.mark.parametrize("erased", [False, True])
def test_a_paused_sequencer_counts_nothing_stale(node, other_nodes, client, erased):
    node.publish()
    create_transaction(client)

    def run_concurrent_change():
        if erased:
            other_nodes[0].service.tenants.erase(client.tenant_id, LOCK_FEED())
        else:
            create_transaction(client)
            other_nodes[0].publish()

    node.publish(build_writes=build_paused_writer(run_concurrent_change))
    assert [row["changes"] for row in node.read_rows(client, "usage_days")] == (
        [] if erased else [2]
    )
    assert node.count(client, "feeds") == (0 if erased else 1)
