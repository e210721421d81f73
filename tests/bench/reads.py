"""Feed pages and lists, compared with an older source tree. Both are seeded through the API."""

import time
from contextlib import closing
from http.client import HTTPConnection
from statistics import median

from tests.bench import report
from tests.bench.release import BASELINE, open_baseline_source
from tests.bench.servers import BenchmarkNode, SQLiteNode
from tests.bench.workloads import send_in_batches
from tests.support import bodies

SAMPLE_COUNT = 30
WARM_UP_COUNT = 12
"""PostgreSQL chooses a prepared statement's plan after its fifth execution."""
MAX_RATIO = 1.1
LIMITS = (50, 500)
RECORD_COUNT = 510
"""Of each type but sales: enough for a full page after a cursor."""
LISTS = (
    *("transactions?", "transactions?store_code=S1&", "transactions?status=succeeded&"),
    "transactions?occurred_from=2026-01-01T00:00:00Z&",
    *(f"{name}?" for name in ("refunds", "repairs", "receipts", "putaways", "movements")),
    *("stock?", "claims?"),
)
_ONE_WORKER = ("--workers", "1")


def run_benchmark(postgres, redis_url):
    def create_postgres_node(**options):
        return BenchmarkNode(postgres.create_database(), redis_url, *_ONE_WORKER, **options)

    def create_sqlite_node(**options):
        return SQLiteNode(redis_url, *_ONE_WORKER, **options)

    with open_baseline_source() as source:
        compare_reads("PostgreSQL", create_postgres_node, source)
        compare_reads("SQLite", create_sqlite_node, source)


def compare_reads(database_name, create_node, source):
    with create_node() as node, create_node(source=source) as baseline_node:
        reads, baseline_reads = _seed_node(node), _seed_node(baseline_node)
        rows = [_compare_read(label, reads[label], baseline_reads[label]) for label in reads]
    report.print_targets(f"Time of a read on {database_name} / in {BASELINE}", rows)


def _send_singly(tenant, requests):
    return [tenant.post(f"/v1/{table}", body).data for table, body in requests]


def _seed_node(node):
    """Return `(tenant, path)` by label."""
    single_tenant, batch_tenant = node.create_tenant(), node.create_tenant()
    feeds = {
        "single creates": (single_tenant, _seed_feed(single_tenant, _send_singly, 1)),
        "batches": (batch_tenant, _seed_feed(batch_tenant, send_in_batches, 19)),
    }
    _seed_other_records(batch_tenant)
    node.wait_until_published()
    node.execute_sql("ANALYZE")
    reads = {
        f"Feed of {origin}, {label}": (tenant, path)
        for origin, (tenant, record_ids) in feeds.items()
        for label, path in _iter_feed_paths(tenant, *record_ids)
    }
    paths = [f"/v1/{query}limit={limit}" for query in LISTS for limit in LIMITS]
    return reads | {f"`{path}`": (batch_tenant, path) for path in paths}


def _seed_feed(tenant, send_requests, sales_per_repair):
    """Return the ids of a sale that has one event, and of one that has a long history."""
    requests = []
    for _ in range(RECORD_COUNT):
        requests += [("transactions", bodies.build_transaction()) for _ in range(sales_per_repair)]
        requests.append(("repairs", bodies.build_repair()))
    sale, *_, refunded_sale, _ = send_requests(tenant, requests)
    refunds = [("refunds", bodies.build_refund(refunded_sale, "0.01")) for _ in range(RECORD_COUNT)]
    send_requests(tenant, refunds)
    return sale["id"], refunded_sale["id"]


def _seed_other_records(tenant):
    def create_records(table, new_bodies):
        return send_in_batches(tenant, [(table, body) for body in new_bodies])

    skus = [f"SKU-{index}" for index in range(RECORD_COUNT)]
    receipts = create_records(
        "receipts", (bodies.build_receipt(lines=[{"sku": sku, "quantity": 5}]) for sku in skus)
    )
    create_records("putaways", (bodies.build_putaway(row["lines"][0]["id"]) for row in receipts))
    create_records(
        "movements", (bodies.build_movement("pick", bodies.build_item(1, sku=sku)) for sku in skus)
    )
    create_records("claims", (bodies.build_owned_claim() for _ in skus))


def _iter_feed_paths(tenant, sale_id, refunded_sale_id):
    yield "a record with one event", f"/v1/events?record_id={sale_id}"
    filters = {
        "unfiltered": "",
        "type of sales": "type=transaction.created&",
        "type of repairs": "type=repair.created&",
        "a record with a long history": f"record_id={refunded_sale_id}&",
    }
    for label, query in filters.items():
        path = f"/v1/events?{query}"
        page = tenant.get(f"{path}limit=5")
        for limit in LIMITS:
            yield f"{label}, limit {limit}", f"{path}limit={limit}&{_format_cursor(page)}"
        while page.data:
            page = tenant.get(f"{path}limit=500&{_format_cursor(page)}")
        yield f"{label}, poll at the head", f"{path}{_format_cursor(page)}"


def _format_cursor(page):
    return f"cursor={page.json['next_cursor']}"


def _compare_read(label, *reads):
    page_sizes = [len(tenant.get(path).data) for tenant, path in reads]
    assert len(set(page_sizes)) == 1, f"{label}: page sizes differ: {page_sizes}"
    with (
        closing(HTTPConnection("127.0.0.1", reads[0][0].node.port)) as connection,
        closing(HTTPConnection("127.0.0.1", reads[1][0].node.port)) as baseline_connection,
    ):
        samples = [
            (_measure_ms(connection, *reads[0]), _measure_ms(baseline_connection, *reads[1]))
            for _ in range(WARM_UP_COUNT + SAMPLE_COUNT)
        ][WARM_UP_COUNT:]
    current_ms, baseline_ms = map(median, zip(*samples, strict=True))
    label += f" ({current_ms:.2f} ms / {baseline_ms:.2f} ms)"
    ratios = [current / baseline for current, baseline in samples]
    return report.check_maximum(label, ratios, MAX_RATIO, "{:.2f}x")


def _measure_ms(connection, tenant, path):
    """Time a GET with http.client: the overhead of `requests` would hide a small difference."""
    start_time = time.perf_counter()
    connection.request("GET", path, headers={"Authorization": f"Bearer {tenant.api_key}"})
    response = connection.getresponse()
    content = response.read()
    assert response.status == 200, content
    return (time.perf_counter() - start_time) * 1000
