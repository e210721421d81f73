"""The speedup from each use of a library's private API, relative to its public API."""

from functools import partial

from tests.bench import report
from tests.bench.load import SINGLE_CONNECTION, TRANSACTIONS, Workload, run_across_restarts
from tests.bench.servers import PatchedNode
from tests.support.bodies import build_receipt

BASELINE, CURSORS, FIELDS = "Unpatched", "psycopg's pipeline", "marshmallow's deserialize"
LOOPS = "marshmallow's loops"
MODULES = {
    BASELINE: "wsgi",
    LOOPS: "tests.bench.plain_schemas",
    CURSORS: "tests.bench.plain_cursors",
    FIELDS: "tests.bench.plain_fields",
}
WORKLOADS = {
    "creates over 16 connections": (TRANSACTIONS, (CURSORS, BASELINE)),
    "creates one at a time": (SINGLE_CONNECTION, (CURSORS, BASELINE)),
    "batches of 500": (SINGLE_CONNECTION._replace(batch=500), (LOOPS, BASELINE, FIELDS)),
    "receipts of 1,000 lines": (
        Workload("receipts", build_receipt(*[5] * 1000, receipt_number="@"), connections=1),
        (LOOPS, BASELINE, FIELDS),
    ),
}


def run_benchmark(postgres, redis_url):
    def create_node(module):
        return PatchedNode(module, postgres.create_database(), redis_url)

    servers = {name: partial(create_node, module) for name, module in MODULES.items()}
    entries = {
        (name, load_name): workload
        for load_name, (workload, names) in WORKLOADS.items()
        for name in names
    }
    runs = run_across_restarts(servers, entries, starts=2, rounds=7)
    report.print_rates("Shortcuts", {", ".join(key): runs[key] for key in runs})
    rows = []
    for (name, load_name), plain in sorted(runs.items()):
        if name != BASELINE:
            ratios = plain.get_ratios(runs[BASELINE, load_name])
            rows.append((name, load_name, report.format_samples(ratios, "{:.0%}")))
    report.print_table("Public API's rate / unpatched rate", ["Public API", "Work", "Rate"], rows)
