"""Injects faults under traffic, then checks the responses against stored rows and events."""

import itertools
import os
import time
from collections import Counter

import psycopg
import pytest

from saas.events.usage import SECONDARY_EVENT_TYPES
from tests.faults.deployment import STRATEGIES, Deployment, run_two_nodes
from tests.faults.history import FIELDS_AFTER
from tests.faults.proxy import CommitFault
from tests.support.race_helpers import run_sql
from tests.support.waiting import TIMEOUT_SECONDS, wait_until


def interrupt_group_commit(deployment, fault):
    assert deployment.proxy.cut_next_commit(fault, is_group=True).wait(TIMEOUT_SECONDS)


def disconnect_around_group_commit(deployment, traffic):
    for fault in (CommitFault.BEFORE, CommitFault.AFTER):
        interrupt_group_commit(deployment, fault)


def kill_node_during_group_commit(deployment, traffic):
    """Kill the node after it sends a group commit, before it responds to any request in it."""
    interrupt_group_commit(deployment, CommitFault.SILENTLY)
    deployment.nodes[1].kill()
    deployment.nodes[1].start()


def kill_background_workers_while_publishing(deployment, traffic):
    """A table lock stops a sequencer within its commit, which the server then completes."""
    inspector = deployment.inspector
    with psycopg.connect(inspector.settings["ONCEGATE_DATABASE_URL"]) as connection:
        connection.execute("LOCK TABLE usage_days")
        waiters = "SELECT 1 FROM pg_locks WHERE relation = 'usage_days'::regclass AND NOT granted"
        workers = [node.find_background_worker() for node in deployment.nodes]
        wait_until(lambda: connection.execute(waiters).fetchall())
        for worker in workers:
            worker.kill()


FAULTS = [
    Deployment.switch_strategies,
    Deployment.disconnect_after_commit,
    Deployment.kill_node,
    Deployment.flush_redis,
    Deployment.pause_node_past_leases,
    Deployment.disconnect_before_commit,
    Deployment.stop_redis,
    Deployment.kill_background_workers,
    Deployment.pause_redis,
    Deployment.restart_node_gracefully,
    Deployment.kill_postgresql,
    kill_background_workers_while_publishing,
    disconnect_around_group_commit,
    kill_node_during_group_commit,
]
LONG_RUN_REQUESTS = int(os.environ.get("ONCEGATE_TEST_FAULT_REQUESTS", 100_000))
REQUESTS_PER_FAULT = 2000
CONFLICTING_KINDS = (
    *("repairs", "transactions", "putaways", "refunds", "movements", "corrections", "claims"),
)
REQUIRED_RESULTS = {
    *itertools.product([*CONFLICTING_KINDS, "notes"], ("created", "replayed")),
    *itertools.product(FIELDS_AFTER, ["updated"]),
    *itertools.product(("succeed", "void", "reverse", "release", "complete"), ["replayed"]),
    *itertools.product([*CONFLICTING_KINDS, "fail", "void", "complete", "extend"], ["conflict"]),
}
"""The (kind, result) pairs that the short run must contain."""


def run_faults(deployment, faults, requests_per_fault=0, required_results=frozenset()):
    with deployment.create_traffic(*STRATEGIES, webhooks=True) as traffic:
        traffic.wait_for_requests()
        for number, fault in enumerate(faults, 1):
            fault(deployment, traffic)
            traffic.wait_for_requests()
            traffic.wait_for_requests(number * requests_per_fault - len(traffic.request_logs))
        traffic.wait_for_results(required_results)
    history = deployment.build_history(traffic)
    history.delivered = deployment.wait_for_deliveries(traffic)
    return history


def get_usage(deployment):
    wait_until(lambda: not run_sql(deployment.inspector, "SELECT 1 FROM outbox_chunks LIMIT 1"))
    return run_sql(deployment.inspector, "SELECT sum(changes) FROM usage_days")[0][0] or 0


def test_nothing_is_lost_or_duplicated_under_any_fault(deployment):
    initial_usage = get_usage(deployment)
    history = run_faults(
        deployment, FAULTS, requests_per_fault=100, required_results=REQUIRED_RESULTS
    )

    assert history.find_violations() == {}
    assert {"lost response", "commit_unknown"} <= set(history.failures)
    assert "claim.expired" in {event["type"] for event in history.feed}
    change_count = sum(event["type"] not in SECONDARY_EVENT_TYPES for event in history.feed)
    assert get_usage(deployment) - initial_usage == change_count
    batched = {
        attempt.result for e in history.request_logs if e.is_batched for attempt in e.attempts
    }
    assert batched >= {"created", "replayed", "conflict"}
    premature = {
        (e.kind, e.is_batched) for e in history.request_logs if e.is_premature and e.copy_attempts
    }
    assert premature == {
        *itertools.product(("movements", "refunds", "claims", "void"), (False, True))
    }
    assert {a.result for e in history.request_logs for a in e.copy_attempts} >= {
        "replayed",
        "conflict",
    }
    singles = {
        e.attempts[0].id
        for e in history.request_logs
        if not e.is_batched and e.attempts[0].result == "created"
    }
    commits = run_sql(
        deployment.inspector, "SELECT array_agg(id) FROM transactions GROUP BY xmin::text"
    )
    assert any(len(singles.intersection(ids)) > 1 for (ids,) in commits), "no singles were grouped"


@pytest.mark.databases("sqlite", "mssql")
def test_nothing_is_lost_or_duplicated_when_nodes_are_killed(fresh_settings):
    with run_two_nodes(fresh_settings) as deployment:
        history = run_faults(deployment, [Deployment.kill_node] * 2)

    assert history.find_violations() == {}
    assert "lost response" in history.failures


@pytest.mark.slow
def test_the_long_fault_run(deployment, capsys):
    count = LONG_RUN_REQUESTS // REQUESTS_PER_FAULT
    faults = list(itertools.islice(itertools.cycle(FAULTS), count))
    started_at = time.monotonic()
    history = run_faults(deployment, faults, REQUESTS_PER_FAULT)

    statistics = {
        "Seconds": round(time.monotonic() - started_at),
        "Faults": Counter(fault.__name__ for fault in faults),
        "Requests": Counter(request_log.kind for request_log in history.request_logs),
        "Requests in batches": sum(request_log.is_batched for request_log in history.request_logs),
        "Premature requests": sum(request_log.is_premature for request_log in history.request_logs),
        "Abandoned and delayed copies": sum(len(e.copy_attempts) for e in history.request_logs),
        "Final statuses": Counter(
            request_log.attempts[-1].status for request_log in history.request_logs
        ),
        "Guarded by": Counter(
            request_log.attempts[-1].strategy for request_log in history.request_logs
        ),
        "Retries": history.failures,
        "Incidents logged": Counter(
            incident for node in deployment.nodes for incident in node.read_incidents()
        ),
        "Records": len(history.records),
        "Events read from the feed": len(history.feed),
        "Events delivered": len(history.delivered),
        "Deliveries repeated": len(deployment.receiver.received) - len(history.delivered),
        "Violations": len(history.find_violations()),
    }
    with capsys.disabled():
        print(
            "",
            *(f"{name}: {_format_statistic(value)}" for name, value in statistics.items()),
            sep="\n",
        )
    assert history.find_violations() == {}
    assert len(history.request_logs) >= LONG_RUN_REQUESTS


def _format_statistic(value):
    if not isinstance(value, Counter):
        return f"{value:,}"
    return f"{value.total():,} ({', '.join(f'{part}: {n:,}' for part, n in value.most_common())})"
