"""The totals of 3,000 stores, in pages and whole."""

from pathlib import Path
from tempfile import TemporaryDirectory

from tests.bench import report
from tests.bench.servers import BenchmarkNode, open_quiet_node
from tests.saas.records.store_sales import FIRST_DAY, seed_store_sales

STORE_COUNT = 3000
DAY_COUNT = 7
SALES_PER_STORE = 10
PATH = f"/v1/totals?from={FIRST_DAY}&to=2026-05-07"
LIMITS = (500, 100)
SAMPLE_COUNT = 3


def run_benchmark(postgres, redis_url):
    with TemporaryDirectory() as directory:
        database_urls = {
            "PostgreSQL": postgres.create_database(),
            "SQLite": f"sqlite:///{Path(directory, 'oncegate.db')}",
        }
        rows = [
            (name, *row)
            for name, database_url in database_urls.items()
            for row in _measure_paging(database_url, redis_url)
        ]
    report.print_table(
        f"Totals of {STORE_COUNT:,} stores over {DAY_COUNT} days",
        ["Database", "`limit`", "Rows", "Seconds", "Relative to no `limit`"],
        rows,
    )


def _measure_paging(database_url, redis_url):
    with open_quiet_node(database_url) as node:
        owner = seed_store_sales(node, STORE_COUNT, DAY_COUNT, SALES_PER_STORE)
    with BenchmarkNode(database_url, redis_url, "--workers", "1") as node:
        owner = owner.with_node(node)
        expected = owner.get_all(PATH)

        def read_totals(path):
            assert owner.get_all(path) == expected, path

        paths = {"none": PATH} | {limit: f"{PATH}&limit={limit}" for limit in LIMITS}
        durations_ms = {
            limit: report.measure_median_ms(read_totals, path, sample_count=SAMPLE_COUNT)
            for limit, path in paths.items()
        }
    return [
        (limit, f"{len(expected):,}", f"{ms / 1000:.2f}", f"{ms / durations_ms['none']:.1f}x")
        for limit, ms in durations_ms.items()
    ]
