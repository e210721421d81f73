import pytest

from saas.events import retention
from saas.http import Context
from saas.webhooks.sweeper import release_events
from tests.saas.admin.lifecycle.support import (
    age_feed,
    call_with_past_clock,
    get_daily_usage,
    purge_events,
)
from tests.support.bodies import build_repair, create_transaction
from tests.support.race_helpers import after_first_call, run_sql

EXPIRED = (410, "cursor_expired")


@pytest.fixture
def client(node):
    return node.create_tenant(event_retention_days=2)


@pytest.fixture
def create_old_sale(node, client):
    """A function that records a sale three days ago, and returns its event's cursor."""

    def create_sale():
        create_transaction(client)
        age_feed(node, client, 3)
        return client.get("/v1/events").json["next_cursor"]

    return create_sale


def read_event_data(client, query=""):
    return [event["data"] for event in client.get(f"/v1/events?{query}").data]


def test_only_the_tenants_expired_events_are_purged(node, client, create_old_sale, monkeypatch):
    monkeypatch.setattr(retention, "BATCH_CHUNKS", 2)
    other = node.create_tenant()
    retained = create_transaction(other)
    age_feed(node, other, 3)
    *missed, caught_up = (create_old_sale() for _ in range(5))
    recent = create_transaction(client)
    age_feed(node, client, 1)
    purge_events(node)

    for cursor in ("0", missed[0], missed[-1], "4"):  # A bare number is from release 0.1.0.
        assert client.get(f"/v1/events?cursor={cursor}").outcome == EXPIRED
    assert (
        read_event_data(client)
        == read_event_data(client, f"cursor={caught_up}")
        == read_event_data(client, "cursor=5")
        == [recent]
    )
    assert client.get(f"/v1/events?cursor=5-{'0' * 32}").status == 422
    assert (node.count(client, "feed_chunks"), node.count(client, "feed_terms")) == (1, 2)
    assert (len(client.get_all("/v1/transactions")), sum(get_daily_usage(node, client))) == (6, 6)
    assert read_event_data(other) == [retained]


def test_a_feed_that_has_fully_expired_resumes_at_its_cursor(node, client, create_old_sale):
    cursor = create_old_sale()
    old_payment = read_event_data(client)[0]
    purge_events(node)
    assert (
        read_event_data(client) == read_event_data(client, f"record_id={old_payment['id']}") == []
    )
    assert client.get("/v1/events").json["next_cursor"] == cursor
    new_payment = create_transaction(client)
    purge_events(node)
    assert (read_event_data(client, f"cursor={cursor}"), sum(get_daily_usage(node, client))) == (
        [new_payment],
        2,
    )


@pytest.mark.parametrize("days", [-365, 365])
def test_a_nodes_clock_does_not_affect_retention(node, client, monkeypatch, days):
    misdated = call_with_past_clock(monkeypatch, days, lambda: create_transaction(client))
    purge_events(node)
    assert read_event_data(client) == [misdated]
    age_feed(node, client, 3)
    purge_events(node)
    assert read_event_data(client) == []


@pytest.mark.parametrize("batch_chunks", [1, 25])
def test_an_event_dated_in_the_future_expires_with_its_successor(
    node, client, create_old_sale, monkeypatch, batch_chunks
):
    monkeypatch.setattr(retention, "BATCH_CHUNKS", batch_chunks)
    for _ in range(4):
        create_old_sale()
    recent = create_transaction(client)
    node.publish()
    condition = f"tenant_id = {client.tenant_id} AND position IN (1, 2, 4)"
    run_sql(node, f"UPDATE feed_chunks SET published_ms = published_ms * 2 WHERE {condition}")
    fourth = read_event_data(client)[3]
    purge_events(node)
    assert read_event_data(client) == [fourth, recent]


def test_a_filtered_reader_is_rejected_only_for_events_that_match_its_filter(
    node, client, create_old_sale
):
    reported = client.post("/v1/repairs", build_repair()).id
    node.publish()
    repairs, sales = (
        f"type={name}&cursor=" + client.get(f"/v1/events?type={name}").json["next_cursor"]
        for name in ("repair.created", "transaction.created")
    )
    create_old_sale()
    polled = client.get(f"/v1/events?record_id={reported}").json["next_cursor"]
    purge_events(node)
    assert read_event_data(client, repairs) == []
    assert read_event_data(client, f"cursor={polled}&record_id={reported}") == []
    for query in (sales, "cursor=0&type=repair.created"):
        assert client.get(f"/v1/events?{query}").outcome == EXPIRED


@pytest.mark.parametrize("has_cursor", [True, False])
def test_a_purge_during_a_read_skips_nothing_silently(
    node, client, create_old_sale, monkeypatch, has_cursor
):
    cursor, _, _ = (create_old_sale() for _ in range(3))
    recent = create_transaction(client)
    node.publish()
    after_first_call(monkeypatch, Context, "read", lambda: purge_events(node))
    if has_cursor:
        assert client.get(f"/v1/events?cursor={cursor}").outcome == EXPIRED
    else:
        assert read_event_data(client) == [recent]


def test_lengthening_the_retention_stops_a_purge(node, client, create_old_sale, monkeypatch):
    monkeypatch.setattr(retention, "BATCH_CHUNKS", 1)
    purge_events(node)
    for _ in range(3):
        create_old_sale()
    node.publish()
    steps = retention.purge_expired_events(node.service.database, release_events)
    next(steps)
    node.configure(client, event_retention_days="")
    list(steps)
    assert len(read_event_data(client)) == 2
