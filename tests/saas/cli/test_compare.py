"""`oncegate compare`, which is also how the suite compares the strategies on each database."""

import json
import signal
import subprocess
from collections import Counter

import pytest
from click.testing import CliRunner

from backends.sql import db
from saas.cli import main
from saas.cli.compare.benchmark import Benchmark, BenchmarkResults, Sample
from saas.cli.compare.report import build_report, find_fastest_strategy
from saas.cli.compare.scratch import create_scratch_tenant
from saas.events.watermark import watermark
from saas.records.stock import models as stock
from saas.request_metrics import RequestMetrics
from tenants.models import installation
from tests.saas.webhooks.support import WorkerProcess
from tests.support.bodies import build_putaway, build_transaction, create_receipt_lines
from tests.support.nodes import ONCEGATE_COMMAND, LocalNode, build_process_environment, run_cli
from tests.support.race_helpers import NoLock, run_sql
from tests.support.waiting import TIMEOUT_SECONDS, wait_until


def dump_tables(node):
    """Return all rows, except the counters that any admin write or worker increments."""
    tables = set(db.metadata.tables) - {watermark.name, installation.name}
    return {name: Counter(map(repr, run_sql(node, f"SELECT * FROM {name}"))) for name in tables}


def run_benchmark(node):
    with create_scratch_tenant(node.service) as tenant:
        return build_report(Benchmark(node.service, tenant, clients=4).run(1, lambda share: None))


def invoke_compare(node, monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *_: None)  # The test run keeps its own Ctrl-C.
    return CliRunner().invoke(main, ["compare", "--seconds=1"], env=node.settings)


def test_under_load_waits_deadlocks_and_transaction_times_are_reported(
    node, strategy, exclusive_lock_required
):
    with LocalNode(node.settings) as local_node:
        for other in set(local_node.service.strategies) - {strategy, "applock"}:
            local_node.service.strategies[other].obstacle = lambda: "Another test has it."
        summary = run_benchmark(local_node)

    assert (summary["duplicates"], summary["excludes"][strategy]) == (0, True)
    assert list(summary["workloads"]) == ["spread keys", "one hot key", "overlapping batches"]
    for workload in summary["workloads"].values():
        strategy_stats = workload["strategies"][strategy]
        assert (
            strategy_stats["timeouts"],
            strategy_stats["deadlocks"],
            strategy_stats["fallbacks"],
        ) == (0, 0, 0)
        assert strategy_stats["per_second"] > 0 < strategy_stats["transaction_p50_ms"]
        assert strategy_stats["wait_p99_ms"] >= strategy_stats["wait_p50_ms"]
    hot = summary["workloads"]["one hot key"]["strategies"][strategy]
    assert (hot["wait_p99_ms"] > 0, hot["caught_by_database"]) == (True, 0)


@pytest.mark.databases("postgresql")
def test_a_lock_that_does_not_exclude_is_detected(node, monkeypatch):
    monkeypatch.setitem(node.service.strategies, "rowlock", NoLock(node.service.settings))
    summary = run_benchmark(node)
    assert summary["excludes"] == {"applock": True, "rowlock": False, "redis": True}
    assert (summary["ok"], summary["duplicates"]) == (False, 0)
    assert summary["workloads"]["one hot key"]["strategies"]["rowlock"]["caught_by_database"] > 0
    assert summary["recommendation"] != "rowlock"


@pytest.mark.databases("sqlite")
def test_goods_shelved_twice_are_detected(node, monkeypatch):
    changes_of = stock.compute_changes
    monkeypatch.setattr(stock, "compute_changes", lambda items, sign: changes_of(items, 2 * sign))
    result = invoke_compare(node, monkeypatch)
    assert (result.exit_code, "DUPLICATED OR LOST" in result.stdout) == (1, True)
    assert "Recommendation:" not in result.stdout


@pytest.mark.databases("sqlite")
def test_the_command_fails_for_a_lock_that_does_not_exclude(node, monkeypatch):
    monkeypatch.setattr(
        Benchmark, "_verify_mutual_exclusion", lambda self, name, receipt: name != "rowlock"
    )
    result = invoke_compare(node, monkeypatch)
    assert (result.exit_code, "rowlock DOES NOT EXCLUDE" in result.stdout) == (1, True)


def test_a_strategy_that_fell_back_is_not_recommended():
    def get_recommendation(*incidents):
        metrics = RequestMetrics("test")
        metrics.incidents += incidents
        samples = {
            "applock": Sample([1], [RequestMetrics("test")]),
            "redis": Sample([9], [metrics]),
        }
        findings = BenchmarkResults(
            excludes=dict.fromkeys(samples, True), samples={"load": samples}
        )
        return build_report(findings)["recommendation"]

    assert (get_recommendation(), get_recommendation("fallback")) == ("redis", None)


def test_a_winner_must_lead_by_more_than_the_noise():
    assert find_fastest_strategy({"a": [100, 110, 120], "b": [80, 90, 99]}) == "a"
    assert find_fastest_strategy({"a": [100, 150, 160], "b": [80, 90, 101]}) is None
    assert find_fastest_strategy({"a": [102, 102, 102], "b": [100, 100, 100]}) is None
    assert find_fastest_strategy({"a": [100]}) is None


def test_the_command_changes_no_other_row(migrated_settings, database, xfail_on_babelfish):
    xfail_on_babelfish("accepts UPDLOCK and locks nothing")
    with LocalNode(migrated_settings) as busy:  # It flushes its statistics on exit.
        other_client = busy.create_tenant(lock_strategy="rowlock")
        other_client.post("/v1/transactions", build_transaction(), key="k")
        other_client.post("/v1/putaways", build_putaway(*create_receipt_lines(other_client, 5)))
    with LocalNode(migrated_settings) as node:
        before = dump_tables(node)
        assert all(before[name] for name in ("transactions", "stock", "stats_minutes"))
        as_json = ["--json"] * (database == "postgresql")
        result = run_cli(
            migrated_settings | {"ONCEGATE_REDIS_URL": ""}, "compare", "--seconds=1", *as_json
        )
        after = dump_tables(node)
    assert after == before
    assert result.returncode == 0, result.stdout + result.stderr
    if as_json:
        assert json.loads(result.stdout)["excludes"] == {"applock": True, "rowlock": True}
    else:
        assert all(text in result.stdout for text in ("█", "One hot key", "redis was left out"))
        assert max(map(len, result.stdout.splitlines())) <= 80


@pytest.mark.databases("postgresql")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP], ids=["ctrl_c", "hang_up"])
def test_an_interrupted_run_leaves_no_row_though_a_worker_is_publishing(migrated_settings, number):
    with LocalNode(migrated_settings) as node, WorkerProcess(migrated_settings):
        before = dump_tables(node)
        options = {
            "env": build_process_environment(migrated_settings),
            "stderr": subprocess.DEVNULL,
        }
        with subprocess.Popen(
            [*ONCEGATE_COMMAND, "compare", "--seconds=600"], **options
        ) as process:
            try:
                wait_until(lambda: run_sql(node, "SELECT count(*) FROM feed_chunks")[0][0] > 10)
            finally:
                for _ in range(3):
                    process.send_signal(number)
            assert process.wait(TIMEOUT_SECONDS) == 1
        assert dump_tables(node) == before
