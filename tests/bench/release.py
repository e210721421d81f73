"""Plain creates, compared with release 0.2.0, or with the source tree in $BENCH_BASELINE."""

import os
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.bench import report
from tests.bench.load import BATCHES, KEYED, SINGLE_CONNECTION, TRANSACTIONS, run_across_restarts
from tests.bench.servers import BenchmarkNode
from tests.support.releases import RELEASES, extract_release

BASELINE = os.environ.get("BENCH_BASELINE", "0.2.0")
"""A release, or a directory."""
WORKLOADS = {
    "16 connections": TRANSACTIONS,
    "16 connections, with a key": KEYED,
    "one at a time": SINGLE_CONNECTION,
    "batches of 500": BATCHES,
}


@contextmanager
def open_baseline_source():
    if BASELINE not in RELEASES:
        # Without this check, the node would import the installed, current source.
        yield Path(BASELINE, "saas").resolve(strict=True).parent
        return
    with tempfile.TemporaryDirectory() as directory:
        yield extract_release(BASELINE, directory)


def run_benchmark(postgres, redis_url):
    with open_baseline_source() as source:
        servers = {
            "Now": lambda: BenchmarkNode(postgres.create_database(), redis_url),
            BASELINE: lambda: BenchmarkNode(postgres.create_database(), redis_url, source=source),
        }
        entries = {
            (name, load_name): workload
            for load_name, workload in WORKLOADS.items()
            for name in servers
        }
        runs = run_across_restarts(servers, entries, starts=3, rounds=7)
    runs = {", ".join(key): rounds for key, rounds in runs.items()}
    report.print_rates(f"Compared with {BASELINE}", runs)
    rows = [
        report.check_ratio(runs, f"Now, {name}", f"{BASELINE}, {name}", 0.95, template="{:.1%}")
        for name in WORKLOADS
    ]
    report.print_targets("Plain creates", rows)
