"""A million transactions over a year: their totals, and all of them as CSV."""

import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median, quantiles

import requests

from tests.bench import report, seeding
from tests.bench.servers import BenchmarkNode, open_quiet_node
from tests.support.bodies import build_transaction
from tests.support.waiting import TIMEOUT_SECONDS

TRANSACTION_COUNT = 1_000_000
PERIODS = {
    "A day's": ("from=2026-07-15&to=2026-07-15", 50),
    "A month's": ("from=2026-07-01&to=2026-07-31", 500),
}
"""Each period's query string, and its target latency in milliseconds."""
BASELINE_CREATE_COUNT = 100
INTERVAL_SECONDS = 0.02


def run_benchmark(postgres, redis_url):
    database_url = postgres.create_database()
    with open_quiet_node(database_url) as node:
        owner = seeding.seed_year_of_sales(node, TRANSACTION_COUNT)
    # With one worker, the download and the other tenant share a process.
    with BenchmarkNode(database_url, redis_url, "--workers", "1") as node:
        owner = owner.with_node(node)
        report.print_targets(
            f"Totals of {TRANSACTION_COUNT:,} transactions over a year",
            list(_measure_totals(owner)),
        )
        _measure_export(owner, node.create_tenant())


def _measure_totals(owner):
    for name, (dates, max_ms) in PERIODS.items():
        for stores, query in {"all stores": "", "one store": "&store_code=S1"}.items():
            path = f"/v1/totals?{dates}&time_zone=Asia/Taipei{query}"
            sales = sum(row["count"] for row in owner.get(path).data)
            assert sales, path
            label = f"{name}, {stores} ({sales:,} sales)"
            yield report.check_maximum(
                label, report.measure_median_ms(owner.get, path), max_ms, "{:.0f} ms"
            )


def _download_csv(owner, query=""):
    """Return the row count and the duration in seconds."""
    start_time, url = time.perf_counter(), f"{owner.node.url}/v1/transactions?format=csv{query}"
    headers = {"Authorization": f"Bearer {owner.api_key}"}
    with requests.get(url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS) as response:
        response.raise_for_status()
        lines = sum(chunk.count(b"\n") for chunk in response.iter_content(None))
    return lines - 1, time.perf_counter() - start_time


def _measure_export(owner, other_tenant):
    def measure_create_ms():
        time.sleep(INTERVAL_SECONDS)
        return report.measure_ms(other_tenant.post, "/v1/transactions", build_transaction())

    _download_csv(owner, "&store_code=RARE")  # Warm-up.
    before, during = [measure_create_ms() for _ in range(BASELINE_CREATE_COUNT)], []
    worker = owner.node.get_web_worker()
    rss_samples = [worker.memory_info().rss]
    with ThreadPoolExecutor(1) as pool:
        download = pool.submit(_download_csv, owner)
        while not download.done():
            during.append(measure_create_ms())
            rss_samples.append(worker.memory_info().rss)
    rows, seconds = download.result()
    assert rows == TRANSACTION_COUNT, rows

    label = f"Added to the worker by {rows:,} rows in {seconds:.0f} s"
    report.print_targets(
        "CSV",
        [report.check_maximum(label, (max(rss_samples) - rss_samples[0]) / 1e6, 20, "{:.1f} MB")],
    )
    report.print_table(
        "Another tenant's creates, on the same worker",
        ["When", "Requests", "p50 ms", "p99 ms", "Slowest ms"],
        [format_latencies("Before", before), format_latencies("During the download", during)],
    )


def format_latencies(phase, latencies):
    statistics = (
        median(latencies),
        quantiles(latencies, n=100, method="inclusive")[-1],
        max(latencies),
    )
    return phase, f"{len(latencies):,}", *(f"{ms:.1f}" for ms in statistics)
