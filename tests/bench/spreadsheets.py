"""A million transactions as xlsx: the duration, the worker's memory, and other requests."""

import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from zipfile import ZipFile

import requests

from tests.bench import report, seeding
from tests.bench.sales import BASELINE_CREATE_COUNT, INTERVAL_SECONDS, format_latencies
from tests.bench.servers import BenchmarkNode, open_quiet_node
from tests.support.bodies import build_transaction
from tests.support.waiting import TIMEOUT_SECONDS

TRANSACTION_COUNT = 1_000_000


def run_benchmark(postgres, redis_url):
    database_url = postgres.create_database()
    with open_quiet_node(database_url) as node:
        owner = seeding.seed_year_of_sales(node, TRANSACTION_COUNT)
    # With one worker, the download and the other tenant share a process.
    with (
        BenchmarkNode(database_url, redis_url, "--workers", "1") as node,
        tempfile.TemporaryFile() as file,
        ThreadPoolExecutor(1) as pool,
    ):
        measure_create_ms = partial(_measure_create_ms, node.create_tenant())
        before, during = [measure_create_ms() for _ in range(BASELINE_CREATE_COUNT)], []
        worker = node.get_web_worker()
        rss_samples = [worker.memory_info().rss]
        download = pool.submit(_download_xlsx, owner.with_node(node), file)
        while not download.done():
            during.append(measure_create_ms())
            rss_samples.append(worker.memory_info().rss)
        first_byte_seconds, seconds = download.result()
        file_mb = file.tell() / 1e6
        assert _count_rows(file) == TRANSACTION_COUNT + 1

    added_mb = (max(rss_samples) - rss_samples[0]) / 1e6
    report.print_targets(
        f"An xlsx of {TRANSACTION_COUNT:,} rows: {file_mb:.0f} MB in {seconds:.0f} s",
        [
            report.check_maximum("Added to the worker", added_mb, 50, "{:.1f} MB"),
            report.check_maximum("First byte", first_byte_seconds, 60, "{:.0f} s"),
        ],
    )
    report.print_table(
        "Another tenant's creates, on the same worker",
        ["When", "Requests", "p50 ms", "p99 ms", "Slowest ms"],
        [format_latencies("Before", before), format_latencies("During the download", during)],
    )


def _measure_create_ms(client):
    time.sleep(INTERVAL_SECONDS)
    return report.measure_ms(client.post, "/v1/transactions", build_transaction())


def _download_xlsx(owner, file):
    """Write it to `file`. Return the seconds until the response's headers, and until its end."""
    url = f"{owner.node.url}/v1/transactions?format=xlsx&time_zone=Asia/Taipei"
    start_time, headers = time.perf_counter(), {"Authorization": f"Bearer {owner.api_key}"}
    with requests.get(url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS) as response:
        response.raise_for_status()
        file.writelines(response.iter_content(None))
    return response.elapsed.total_seconds(), time.perf_counter() - start_time


def _count_rows(file):
    row_count, tag, overlap = 0, b"</row>", b""
    with ZipFile(file) as archive, archive.open("xl/worksheets/sheet1.xml") as sheet:
        while block := sheet.read(2**20):
            row_count += (overlap + block).count(tag)
            overlap = block[1 - len(tag) :]
    return row_count
