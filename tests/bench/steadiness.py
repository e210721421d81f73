"""Rate variation between restarts, and memory growth over half a million requests."""

from tests.bench import report
from tests.bench.load import KEYED, REPAIRS, REPLAYS, TRANSACTIONS, run_interleaved, run_load
from tests.bench.servers import BenchmarkNode

RESTART_COUNT = 5
REQUEST_COUNT = 500_000
CLIENTS = {
    "kept-alive clients": TRANSACTIONS,
    "a connection per request": TRANSACTIONS._replace(reconnecting=True),
}


def run_restart_benchmark(postgres, redis_url):
    """Interleave each new node with a long-running reference node, to cancel machine drift."""
    samples = {clients: [] for clients in CLIENTS}
    with BenchmarkNode(postgres.create_database(), redis_url) as reference:
        for _ in range(RESTART_COUNT):
            with BenchmarkNode(postgres.create_database(), redis_url) as new_node:
                for clients, workload in CLIENTS.items():
                    entries = {
                        node: (node.create_tenant(), workload) for node in (new_node, reference)
                    }
                    new_runs, reference_runs = run_interleaved(entries).values()
                    samples[clients].append(
                        (new_runs.get_median("rate"), new_runs.get_median_ratio(reference_runs))
                    )
    rows = []
    for clients, pairs in samples.items():
        rates, ratios = zip(*pairs, strict=True)
        label = f"Rate spread, {clients} ({min(rates):,.0f} to {max(rates):,.0f}/s)"
        rows.append(report.check_maximum(label, max(ratios) / min(ratios) - 1, 0.2, "{:.0%}"))
    report.print_targets(f"{RESTART_COUNT} restarts", rows)


def _get_private_memory(node):
    """Return RSS by pid, without mapped files, which the kernel can evict at any time."""
    sizes = {process.pid: process.memory_info() for process in node.list_processes()}
    return {pid: size.rss - size.shared for pid, size in sizes.items()}


def run_memory_benchmark(postgres, redis_url):
    with BenchmarkNode(postgres.create_database(), redis_url) as node:
        tenants = [
            node.create_tenant(lock_strategy=name) for name in ("applock", "rowlock", "redis")
        ]
        workloads = (TRANSACTIONS, KEYED, REPAIRS, REPLAYS)

        def run_round(seconds):
            return sum(
                run_load(tenant, workload, seconds).requests
                for tenant in tenants
                for workload in workloads
            )

        run_round(seconds=1)
        initial_sizes, request_count = _get_private_memory(node), 0
        while request_count < REQUEST_COUNT:
            request_count += run_round(seconds=3)
        max_rss_mb, final_sizes = node.get_max_rss_mb(), _get_private_memory(node)
    growth = max(final_sizes[pid] / size for pid, size in initial_sizes.items()) - 1
    report.print_targets(
        "Memory",
        [
            report.check_maximum(
                f"A worker after {request_count:,} requests", max_rss_mb, 120, "{:.0f} MB"
            ),
            report.check_maximum(
                "Largest growth of a process after warm-up", growth, 0.05, "{:.1%}"
            ),
        ],
    )
