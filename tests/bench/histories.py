"""Pages through one record's long history, and through as many events of the unfiltered feed."""

from statistics import median
from tempfile import TemporaryDirectory

from saas.server.housekeeping import refresh_statistics
from tests.bench import report, seeding
from tests.bench.servers import open_quiet_node

EVENT_COUNT = 20_000
SAMPLE_COUNT = 3
MAX_RATIO = 1.5

_RECORD_ID = "f" * 32
_FILTERS = {
    "a history": f"record_id={_RECORD_ID}",
    "a history of one type": f"record_id={_RECORD_ID}&type=transaction.created",
}


def run_benchmark(postgres, redis_url):
    with TemporaryDirectory() as directory:
        urls = {
            "SQLite": f"sqlite:///{directory}/histories.db",
            "PostgreSQL": postgres.create_database(),
        }
        rows = [row for name, url in urls.items() for row in _measure_paging(name, url)]
    report.print_targets(f"Paging {EVENT_COUNT:,} events, against the unfiltered feed", rows)


def _measure_paging(name, url):
    with open_quiet_node(url) as node:
        client = node.create_tenant()
        seeding.seed_outbox(node, client, EVENT_COUNT, events_per_commit=1, record_id=_RECORD_ID)
        node.publish()
        refresh_statistics(node.service.database)

        def read_all_pages(query):
            assert len(client.get_all(f"/v1/events?limit=100&{query}")) == EVENT_COUNT

        queries = {"feed": ""} | _FILTERS
        samples = [
            {label: report.measure_ms(read_all_pages, query) for label, query in queries.items()}
            for _ in range(SAMPLE_COUNT)
        ]
    times_ms = {label: median(sample[label] for sample in samples) for label in queries}
    for label in _FILTERS:
        work = f"{name}: {label}, {times_ms[label]:,.0f} ms against {times_ms['feed']:,.0f} ms"
        yield report.check_maximum(work, times_ms[label] / times_ms["feed"], MAX_RATIO, "{:.2f}x")
