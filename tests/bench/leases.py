"""Claims, with and without a lease, compared with plain creates."""

from tests.bench import report
from tests.bench.bodies import build_claim
from tests.bench.load import KEYED, ROUNDS, TRANSACTIONS, Workload, run_interleaved
from tests.bench.servers import BenchmarkNode

PLAIN, WITH_KEY = "Plain creates", "Creates with an Idempotency-Key"
CLAIMS, LEASED = "Claims", "Leased claims"
WORKLOADS = {
    PLAIN: TRANSACTIONS,
    WITH_KEY: KEYED,  # A lease requires the header, so this separates its cost from the lease's.
    CLAIMS: Workload("claims", build_claim(key="@")),
    LEASED: Workload("claims", build_claim(key="@", lease_seconds=600), keyed=True),
}


def run_benchmark(postgres, redis_url, round_count=ROUNDS):
    with BenchmarkNode(postgres.create_database(), redis_url) as node:
        tenant = node.create_tenant()
        entries = {name: (tenant, workload) for name, workload in WORKLOADS.items()}
        runs = run_interleaved(entries, round_count)
    report.print_rates("Leases", runs)
    rows = [
        report.check_ratio(runs, CLAIMS, PLAIN, 0.6),
        report.check_ratio(runs, LEASED, PLAIN, 0.8),
    ]
    report.print_targets("Compared with plain creates", rows)
