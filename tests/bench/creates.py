"""Creates by strategy and kind of batch, with database latency, and in PostgreSQL alone."""

import re
import subprocess
import tempfile

from backends.locks.registry import BUILT_IN
from tests.bench import report
from tests.bench.lag import measure_lags_under_load
from tests.bench.load import BATCHES, TRANSACTIONS, Workload, run_interleaved
from tests.bench.noise import open_latency_proxy
from tests.bench.servers import BenchmarkNode, TextbookPeer
from tests.support.bodies import build_putaway, create_receipt_lines
from tests.support.programs import require_program

ROUNDS = 9
BATCH_VARIANTS = {
    "replayed": BATCHES._replace(replay_count=500),
    "10% replayed": BATCHES._replace(replay_count=50),
    "with a key": BATCHES._replace(keyed=True),
}

_INSERT = """
    WITH inserted AS (
        INSERT INTO transactions (tenant_id, id, store_code, order_number, amount, currency,
            payment_method, metadata, created_ms)
        SELECT 1, id, 'S1', id, '12.50', 'USD', 'card', '{{}}', 0
        FROM (SELECT lpad(nextval('ids')::text, 32, '0') AS id FROM generate_series(1, {})) AS ids
        RETURNING *
    )
    INSERT INTO outbox_chunks (tenant_id, enqueued_ms, event_count, summary, body)
    SELECT 1, 0, count(*), json_agg(id), json_agg(inserted) FROM inserted
    GROUP BY CAST(id AS bigint) / 32;
"""


def run_benchmark(postgres, redis_url):
    def create_node():
        return BenchmarkNode(postgres.create_database(), redis_url)

    with create_node() as node:
        rows = _compare_strategies_and_batches(node)
    with create_node() as node:
        rows += _measure_batch_scaling_and_feed_lag(node)
    with (
        create_node() as local_node,
        open_latency_proxy(postgres.create_database(), 5) as url,
        BenchmarkNode(url, redis_url) as remote_node,
    ):
        workload = TRANSACTIONS._replace(connections=64)
        nodes = {"local": local_node, "remote": remote_node}
        entries = {name: (node.create_tenant(), workload) for name, node in nodes.items()}
        runs = run_interleaved(entries, ROUNDS)
        label = "64 connections, 5 ms database latency / none"
        rows.append(report.check_ratio(runs, "remote", "local", 0.9, label))
    with (
        TextbookPeer.create_on_new_database(postgres, redis_url, "-w 4 --threads 4") as textbook,
        create_node() as node,
    ):
        rows.append(_measure_hot_line(textbook, node))
    report.print_targets("Creates", rows)
    with create_node() as node:
        node.stop()
        report.print_table(
            "PostgreSQL alone", ["Rows per commit", "Rows/s"], _measure_database_alone(node)
        )


def _compare_strategies_and_batches(node):
    tenants = {name: node.create_tenant(lock_strategy=name) for name in BUILT_IN}
    entries = {name: (tenants[name], TRANSACTIONS) for name in ("applock", "rowlock")}
    entries |= {f"{name}, batches": (tenants[name], BATCHES) for name in BUILT_IN}
    entries |= {
        f"applock, batches, {name}": (node.create_tenant(), workload)
        for name, workload in BATCH_VARIANTS.items()
    }
    runs = run_interleaved(entries, ROUNDS)
    report.print_rates("Strategies and batches", runs)
    return [
        report.check_ratio(runs, "rowlock", "applock", 0.8),
        *(
            report.check_ratio(runs, f"{name}, batches", "applock, batches", 0.8)
            for name in ("rowlock", "redis")
        ),
        *(
            report.check_ratio(runs, f"applock, batches, {name}", "applock, batches", 0.7)
            for name in BATCH_VARIANTS
        ),
    ]


def _measure_batch_scaling_and_feed_lag(node):
    tenant = node.create_tenant()
    sizes = {size: (tenant, BATCHES._replace(batch=size, connections=1)) for size in (100, 1000)}
    runs = run_interleaved(sizes, ROUNDS)
    growth = [
        large.p50_ms / small.p50_ms for small, large in zip(runs[100], runs[1000], strict=True)
    ]
    lag = max(measure_lags_under_load(tenant, tenant, BATCHES, 10))
    return [
        report.check_maximum("A batch of 1,000 / a batch of 100, in time", growth, 11, "{:.1f}x"),
        report.check_maximum("The feed's lag in 10 s at the full batch rate", lag, 2, "{:.1f} s"),
    ]


def _measure_hot_line(textbook, node):
    tenant = node.create_tenant()
    insert_line_sql = (
        "INSERT INTO lines (tenant_id, sku, remaining) VALUES (1, 'A', 1e8) RETURNING id"
    )
    lines = {
        textbook: textbook.execute_sql(insert_line_sql)[0][0],
        node: create_receipt_lines(tenant, 10**8)[0],
    }
    entries = {
        name: (
            caller,
            Workload("putaways", build_putaway(lines[caller.node], quantity=1), keyed=True),
        )
        for name, caller in (("textbook", textbook.caller), ("oncegate", tenant))
    }
    label = "16 clients putting away from one hot line / the textbook"
    runs = run_interleaved(entries, ROUNDS)
    return report.check_ratio(runs, "oncegate", "textbook", 2, label, "{:.2f}x")


def _measure_database_alone(node):
    """Insert transaction and outbox rows with pgbench, without locks or the event feed."""
    node.execute_sql("CREATE SEQUENCE ids")
    for rows, clients in ((1, 16), (500, 4)):
        with tempfile.NamedTemporaryFile("w") as script:
            script.write(_INSERT.format(rows))
            script.flush()
            command = [
                require_program("initdb").resolve().with_name("pgbench"),
                "-n",
                "-M",
                "prepared",
            ]
            command += ["-c", str(clients), "-T", "4", "-f", script.name, node.database_url]
            output = subprocess.check_output(command, text=True)
        yield rows, f"{rows * float(re.search(r'tps = ([0-9.]+)', output)[1]):,.0f}"
