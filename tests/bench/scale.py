"""Performance with a million records, compared with ten thousand and with none."""

from statistics import median

from saas.records.stock.schemas import ENTRY_CURSOR
from saas.values.times import format_timestamp
from tests.bench import report, seeding
from tests.bench.load import TRANSACTIONS, run_interleaved
from tests.bench.seeding import build_row_id
from tests.bench.servers import BenchmarkNode, open_quiet_node

SMALL, LARGE = 10_000, 1_000_000
SAMPLE_COUNT = 15
MAX_GROWTH = 2

_DEEP_CURSOR = f"cursor={build_row_id(1000)}"
_ENTRY = {"changed_us": (seeding.START_MS * 1000) + 4000, "location": "L1", "batch_number": "B1"}
_DEEP_ENTRY = f"&cursor={ENTRY_CURSOR.encode_key(_ENTRY)}"
_EARLY_TIME = format_timestamp(int(build_row_id(2000)[:12], 16))
_ALL_TIME = f"occurred_from={format_timestamp(seeding.START_MS)}"
_PERIODS = (_ALL_TIME, f"occurred_to={_EARLY_TIME}", f"{_ALL_TIME}&occurred_to={_EARLY_TIME}")
QUERIES = {
    "transactions": (
        *("", _DEEP_CURSOR, f"created_to={_EARLY_TIME}", "store_code=S1", "store_code=RARE"),
        *("order_number=N20", "store_code=RARE&order_number=N20", f"store_code=S1&{_DEEP_CURSOR}"),
        *("store_code=NONE", "status=succeeded", "status=pending", "status=failed"),
        *("reference=P220", "reference=P220&store_code=S1", "reference=P220&status=succeeded"),
        *("store_code=S1&status=pending", "store_code=RARE&status=succeeded", *_PERIODS),
        *(
            f"{_ALL_TIME}&{query}"
            for query in ("store_code=S1", "store_code=RARE", "status=pending")
        ),
        *(
            f"{_ALL_TIME}&{query}"
            for query in ("status=failed", "order_number=N20", "reference=P20")
        ),
    ),
    "refunds": (
        *(
            "",
            _DEEP_CURSOR,
            f"transaction_id={build_row_id(20)}",
            "store_code=S1",
            "store_code=RARE",
        ),
        *(*_PERIODS, f"{_ALL_TIME}&store_code=S1", f"{_ALL_TIME}&store_code=RARE"),
        *(f"transaction_id={build_row_id(220)}&{query}" for query in (_ALL_TIME, "store_code=S1")),
    ),
    "repairs": (
        *("", _DEEP_CURSOR, "status=open", "status=completed", "asset_code=A28", "assignee=p1"),
        *("assignee=rare", "reported_by=rare", "assignee=p1&status=open"),
        *("assignee=rare&status=completed", "asset_code=A28&status=completed"),
        *("priority=low", "priority=urgent", "priority=low&status=open", *_PERIODS),
        *("asset_code=A28&priority=low", f"{_ALL_TIME}&asset_code=A28"),
        *("started=true", "started=false", "status=open&started=true"),
        *("status=open&started=false", "status=completed&started=false"),
        *("assignee=p1&started=false", "assignee=rare&started=true", "asset_code=A28&started=true"),
    ),
    f"repairs/{build_row_id(28)}/notes": ("",),
    "receipts": (
        *("", _DEEP_CURSOR, "receipt_number=R31", "sku=K1", "sku=RARE", "batch_number=B31"),
        *("pending=true", "pending=false", "sku=K1&pending=true", "sku=K1&batch_number=B231"),
    ),
    "corrections": ("", _DEEP_CURSOR, "correction_number=C35", f"receipt_id={build_row_id(31)}"),
    "putaways": ("", _DEEP_CURSOR, f"receipt_id={build_row_id(31)}"),
    "movements": (
        *("", _DEEP_CURSOR, "movement_number=M36", "kind=pick", "kind=count", "sku=K1", "sku=RARE"),
        *("location=L1", "location=RARE", "location=DOCK", "movement_number=M236&kind=pick"),
        *("movement_number=M236&sku=K1", "movement_number=M237&location=DOCK"),
        *("kind=pick&sku=RARE", "kind=count&sku=K1", "kind=count&location=L1"),
        *("kind=pick&location=DOCK", "sku=K1&location=RARE", "sku=RARE&location=L1"),
    ),
    "stock": (
        *("", "sku=K1", "sku=RARE", "batch_number=B31", "location=L1", "location=RARE"),
        *("sku=K1&location=RARE", "cursor=SzQKQjEKTDE"),
    ),
    "stock/history": (
        *(f"sku=K1{query}" for query in ("", "&location=L1", "&batch_number=B1", _DEEP_ENTRY)),
        *(f"sku=K1&{query}" for query in ("location=RARE", "batch_number=RARE")),
        *("sku=K1&location=L1&batch_number=B1", "sku=K1&location=L2&batch_number=B1", "sku=RARE"),
    ),
    "claims": (
        *(
            "",
            _DEEP_CURSOR,
            "scope=coupon",
            "scope=rare",
            "key=Y238",
            "status=held",
            "status=released",
        ),
        *("scope=coupon&key=Y238", "scope=coupon&key=Y238&status=held"),
        *("scope=coupon&status=released", "scope=rare&status=held"),
    ),
    "events": (
        *("", "cursor=4000", "type=repair.created", "type=receipt.voided"),
        *(
            f"record_id={build_row_id(4008)}",
            f"record_id={build_row_id(4008)}&type=transaction.created",
        ),
    ),
}
PATHS = [f"/v1/{name}?{query}" for name, queries in QUERIES.items() for query in queries]


def run_benchmark(postgres, redis_url):
    with (
        BenchmarkNode(postgres.create_database(), redis_url) as empty,
        BenchmarkNode(postgres.create_database(), redis_url) as small,
        BenchmarkNode(postgres.create_database(), redis_url) as large,
    ):
        owners = [_seed_node(small, SMALL), _seed_node(large, LARGE)]
        times = measure_list_latencies(*owners)
        entries = {
            "empty": (empty.create_tenant(), TRANSACTIONS),
            "full": (owners[1], TRANSACTIONS),
        }
        runs = run_interleaved(entries)
    rows = [report.check_ratio(runs, "full", "empty", 0.8, "Creates / on an empty database")]
    growth = {path: large_ms / small_ms for path, (small_ms, large_ms) in times.items()}
    missed = [path for path in PATHS if growth[path] > MAX_GROWTH]
    worst = max(growth.keys() - missed, key=growth.get)
    for path, prefix in (
        (worst, f"Worst of {len(PATHS) - len(missed)} lists: "),
        *((missed_path, "") for missed_path in missed),
    ):
        small_ms, large_ms = times[path]
        label = f"{prefix}`{path}` ({large_ms:.1f} ms) / at {SMALL:,} records ({small_ms:.1f} ms)"
        rows.append(report.check_maximum(label, growth[path], MAX_GROWTH, "{:.2f}x"))
    report.print_targets(f"{LARGE:,} records", rows)


def _seed_node(server, record_count):
    with open_quiet_node(server.database_url) as node:
        return seeding.seed_records(node, record_count).with_node(server)


def measure_list_latencies(*owners):
    """Return each path's median latency for each of `owners`, with interleaved samples."""
    times = {}
    for path in PATHS:
        assert len({len(owner.get(path).data) for owner in owners}) == 1, (
            f"{path}: page sizes differ"
        )
        samples = [
            [report.measure_ms(owner.get, path) for owner in owners] for _ in range(SAMPLE_COUNT)
        ]
        times[path] = list(map(median, zip(*samples, strict=True)))
    return times
