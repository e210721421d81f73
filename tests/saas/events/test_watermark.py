"""Queries of the outbox skip deleted rows that an old snapshot retains, and no live row."""

import pytest
from psycopg import IsolationLevel, connect

from saas.events import publishing, watermark
from saas.monitoring.gauges import GAUGES
from tests.support.bodies import create_transaction
from tests.support.nodes import LocalNode
from tests.support.race_helpers import PausedCommit, run_sql
from tests.support.waiting import run_in_background

pytestmark = pytest.mark.databases("postgresql")
DEAD_ROW_COUNT = 30_000


@pytest.fixture(autouse=True)
def no_settling(monkeypatch):
    monkeypatch.setattr(watermark, "SETTLE_SECONDS", 0)


def count_buffers(node, call):
    """Return how many pages the query reads."""
    statement, params = call
    compiled = node.service.database.driver.compile(statement)
    sql = compiled.sql
    for number, name in enumerate(compiled.parameters, 1):
        sql = sql.replace(f"${number}", str(params[name]))
    ((plans,),) = run_sql(node, f"EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) {sql}")
    return plans[0]["Plan"]["Shared Hit Blocks"] + plans[0]["Plan"]["Shared Read Blocks"]


@pytest.mark.parametrize("is_analyzed_when_full", [True, False])
def test_an_old_snapshot_does_not_make_polls_read_dead_rows(
    migrated_settings, is_analyzed_when_full
):
    with (
        LocalNode(migrated_settings) as node,
        connect(migrated_settings["ONCEGATE_DATABASE_URL"]) as backup,
    ):
        client = node.create_tenant()
        backup.isolation_level = IsolationLevel.REPEATABLE_READ
        backup.execute("SELECT pg_current_xact_id()")
        run_sql(
            node,
            "INSERT INTO outbox_chunks (tenant_id, enqueued_ms, event_count, summary, body) "
            f"SELECT {client.tenant_id}, 0, 1, '', '' FROM generate_series(1, {DEAD_ROW_COUNT})",
        )
        statements = ["ANALYZE outbox_chunks", "DELETE FROM outbox_chunks"]
        for sql in statements if is_analyzed_when_full else reversed(statements):
            run_sql(node, sql)
        created = create_transaction(client)
        polls = [publishing.BACKLOGS(), publishing.OLDEST_CHUNKS(owner=client.tenant_id, limit=9)]
        polls += [gauge.statement() for gauge in GAUGES if gauge.name.startswith("event_")]
        assert min(count_buffers(node, poll) for poll in polls) > 100
        watermark.advance_watermark(node.service.database)
        assert max(count_buffers(node, poll) for poll in polls) < 20
        assert [event["data"] for event in node.read_events(client)] == [created]


def test_it_does_not_pass_an_uncommitted_event(node, other_nodes, client, monkeypatch):
    slow = PausedCommit(monkeypatch, other_nodes[0])
    late = run_in_background(create_transaction, client.with_node(other_nodes[0]))
    slow.wait()
    early = create_transaction(client)
    node.publish()
    watermark.advance_watermark(node.service.database)
    slow.commit()
    expected = [early, late.result()]
    watermark.advance_watermark(node.service.database)
    assert [event["data"] for event in node.read_events(client)] == expected


def test_it_is_reset_after_the_sequence_restarts(migrated_settings):
    with LocalNode(migrated_settings) as node:
        client = node.create_tenant()
        run_sql(node, "UPDATE outbox_watermark SET serial = 1000")
        created = create_transaction(client)
        watermark.advance_watermark(node.service.database)
        assert [event["data"] for event in node.read_events(client)] == [created]
