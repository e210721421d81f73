"""Concurrent sequencers, and the order of tenants. `test_feed.py` has the readers' tests."""

from functools import partial

import pytest
from psycopg import connect

from backends.sql import Statement, build_tenant_filter
from backends.sql.ids import get_time_ms
from saas.events import publishing, sequencer
from saas.events.sequencer import Sequencer
from saas.pipeline.outbox import MAX_CHUNK_EVENTS, outbox
from saas.webhooks.fanout import FANOUT
from tests.saas.events.support import build_paused_writer, pause_publishing_commit
from tests.saas.webhooks.support import insert_outbox_events
from tests.support.bodies import build_repair, create_transaction
from tests.support.nodes import WORKER_ID
from tests.support.race_helpers import PausedCommit, backdate_rows, run_sql
from tests.support.waiting import run_concurrently, run_in_background

on_servers = pytest.mark.databases("postgresql", "mssql")


@pytest.fixture(autouse=True)
def empty_outbox(node):
    node.publish()


def read_records(client):
    return [event["data"] for event in client.get_all("/v1/events?limit=500")]


def start_worker(node, **fanout_overrides):
    """Return the steps of a sequencer that has its own worker id."""
    return Sequencer(node.service.database, FANOUT._replace(**fanout_overrides)).publish_events()


@on_servers
def test_an_event_that_commits_between_its_neighbours_is_not_removed_with_them(
    node, other_nodes, client, monkeypatch
):
    first, slow = create_transaction(client), PausedCommit(monkeypatch, other_nodes[0])
    second = run_in_background(create_transaction, client.with_node(other_nodes[0]))
    slow.wait()
    third = create_transaction(client)
    node.publish(build_writes=build_paused_writer(lambda: (slow.commit(), second.result())))
    node.publish()
    assert read_records(client) == [first, third, second.result()]


def test_events_that_are_erased_during_sequencing_stop_no_others(node, other_nodes, client):
    deleted_client = node.create_tenant()
    create_transaction(deleted_client)
    created, delete = create_transaction(client), outbox.delete().where(build_tenant_filter(outbox))
    database = other_nodes[0].service.database
    erase = partial(database.write, deleted_client.tenant_id, Statement(delete)())
    node.publish(build_writes=build_paused_writer(erase))
    assert (read_records(deleted_client), read_records(client)) == ([], [created])
    assert node.count(deleted_client, "feed_terms") == node.count(deleted_client, "usage_days") == 0


def test_a_paused_sequencer_loses_its_lease_and_repeats_nothing(node, other_nodes, client):
    created = [create_transaction(client)]

    def publish_on_other_node():
        created.append(create_transaction(client))
        backdate_rows(node, client, "feeds", "lease_ms", 3)
        list(start_worker(other_nodes[0]))
        assert read_records(client) == created

    list(start_worker(node, build_writes=build_paused_writer(publish_on_other_node)))
    assert read_records(client) == created


@on_servers
def test_a_step_fails_if_another_worker_has_published_a_late_commit(
    node, other_nodes, client, monkeypatch
):
    """The stale step's own chunk is still in the outbox, so only the feed's head rejects it."""
    monkeypatch.setattr(sequencer, "STEP_BYTES", 1)
    slow = PausedCommit(monkeypatch, other_nodes[0])
    late = run_in_background(insert_outbox_events, client.with_node(other_nodes[0]), 2)
    slow.wait()
    created = create_transaction(client)

    def publish_late_chunk():
        slow.commit()
        late.result()
        next(Sequencer(other_nodes[1].service.database, FANOUT, WORKER_ID).publish_events())

    node.publish(build_writes=build_paused_writer(publish_late_chunk))
    records = read_records(client)
    assert (len(records), records[-1]) == (3, created)


def test_a_sequencer_that_dies_in_its_commit_loses_nothing(node, other_nodes, client, monkeypatch):
    created = create_transaction(client)
    publishing, commit = pause_publishing_commit(monkeypatch, other_nodes[0])
    commit.fail()
    publishing.result()
    assert read_records(client) == []
    node.publish()
    assert read_records(client) == [created]


@pytest.mark.parametrize("has_leases", [True, False])
def test_several_sequencers_publish_each_event_once_in_order(
    node, other_nodes, client, monkeypatch, has_leases
):
    monkeypatch.setattr(sequencer, "STEP_COST", 1)
    path, assignees = f"/v1/repairs/{client.post('/v1/repairs', build_repair()).id}", []

    def edit_repair():
        for n in range(30):
            assignees.append(client.patch(path, {"assignee": str(n)}).data["assignee"])

    def publish_until_done(worker):
        while len(assignees) < 30:
            list(start_worker(worker)) if has_leases else worker.publish()

    run_concurrently(edit_repair, *(partial(publish_until_done, n) for n in other_nodes[:3]))
    backdate_rows(node, client, "feeds", "lease_ms", 2)
    assert [event["data"]["assignee"] for event in node.read_events(client)] == [None, *assignees]


def test_workers_take_different_large_backlogs(node, other_nodes, monkeypatch):
    monkeypatch.setattr(sequencer, "STEP_COST", MAX_CHUNK_EVENTS)
    first, second = node.create_tenant(), node.create_tenant()
    insert_outbox_events(first, 100)
    insert_outbox_events(second, 150)

    def run_other_worker():
        lease_ms = get_time_ms() + 2 * publishing.LEASE_MS  # The longest that is honoured.
        run_sql(node, f"UPDATE feeds SET lease_ms = {lease_ms} WHERE tenant_id = {first.tenant_id}")
        list(start_worker(other_nodes[0]))
        assert (len(read_records(first)), len(read_records(second))) == (0, 150)

    list(start_worker(node, build_writes=build_paused_writer(run_other_worker)))
    assert len(read_records(first)) == 100


def test_a_new_event_waits_for_one_step_of_a_large_backlog(node, client, monkeypatch):
    monkeypatch.setattr(sequencer, "ROUND_SECONDS", -1000)
    monkeypatch.setattr(sequencer, "BACKLOG_QUERY_RATIO", 0)
    importer = node.create_tenant()
    insert_outbox_events(importer, 1000)
    steps = start_worker(node, count_subscribers=lambda *_: {importer.tenant_id: 19})
    next(steps)
    assert len(read_records(importer)) == 100  # With 19 deliveries each, they cost `STEP_COST`.
    created = create_transaction(client)
    next(steps)
    assert (read_records(client), len(read_records(importer))) == ([created], 100)
    list(steps)
    assert len(read_records(importer)) == 1000


def test_a_step_of_large_events_is_cut_by_size(node, client, monkeypatch):
    monkeypatch.setattr(sequencer, "STEP_BYTES", 1000)
    insert_outbox_events(client, 3, padding=20_000)
    assert [len(read_records(client)) for _ in start_worker(node)] == [1, 2, 3]


@pytest.mark.databases("postgresql")
@pytest.mark.parametrize("table", ["feeds", "usage_days", "outbox_chunks"])
def test_one_tenants_locked_row_stops_no_other_feed(node, client, table, log):
    blocked = node.create_tenant()
    create_transaction(blocked)
    node.publish()
    create_transaction(blocked)
    created = create_transaction(client)
    with connect(node.settings["ONCEGATE_DATABASE_URL"]) as connection:
        query = f"SELECT 1 FROM {table} WHERE tenant_id = %s FOR UPDATE"
        connection.execute(query, [blocked.tenant_id])
        node.publish()
    assert (read_records(client), len(read_records(blocked))) == ([created], 1)
    assert [line["tenant_id"] for line in log() if line.get("job")] == [str(blocked.tenant_id)]
    assert len(node.read_events(blocked)) == 2
