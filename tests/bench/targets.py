"""The main targets in one run: rates against the tuned peer, feed lag, WAL and memory."""

from contextlib import ExitStack
from functools import partial
from statistics import harmonic_mean, median

from tests.bench import lag, report, webhooks
from tests.bench.load import BATCHES, TRANSACTIONS, run_interleaved, run_load
from tests.bench.servers import BenchmarkNode, SQLiteNode, TunedPeer
from tests.bench.workloads import create_multi_tenant_entry, create_refund_and_pick_workloads
from tests.support.receiver import ALLOW_LOOPBACK

ROUNDS = 9
SQLITE_ROUNDS = 3
TENANT_COUNT = 1000
LAG_SECONDS = 5
IMPORT_SALE_COUNT = 20_000
BACKLOG_EVENT_COUNT = 40_000
MIN_PEER_RATIOS = {16: 1.25, 64: 1.5, 256: 1.5}
"""By connection count."""

SALES, SALE_BATCHES, REDIS = "Sales, 16 connections", "Sales, batches", "Sales under `redis`"
MULTI_TENANT = f"Sales of {TENANT_COUNT:,} tenants, 16 connections"


def run_benchmark(postgres, redis_url):
    def create_node(**options):
        return BenchmarkNode(postgres.create_database(), redis_url, **options)

    workloads = {count: TRANSACTIONS._replace(connections=count) for count in MIN_PEER_RATIOS}
    tunings = TunedPeer.find_best_tunings(postgres, redis_url, workloads.values())
    with create_node() as node, ExitStack() as stack:
        wal_kb = _measure_wal_kb_per_sale(node)
        tenant, entries = node.create_tenant(), {}
        for (count, workload), tuning in zip(workloads.items(), tunings, strict=True):
            peer = stack.enter_context(
                TunedPeer.create_on_new_database(postgres, redis_url, tuning)
            )
            peer.assert_even_distribution(count)
            print(
                f"The peer at {count} connections:",
                "{} workers, pools of {}".format(*peer.arguments),
            )
            entries[f"Tuned peer, {count} connections"] = peer.caller, workload
            entries[f"Sales, {count} connections"] = tenant, workload
        member, multi_tenant_entry = create_multi_tenant_entry(node, TENANT_COUNT)
        entries[MULTI_TENANT] = multi_tenant_entry
        entries[REDIS] = node.create_tenant(lock_strategy="redis"), TRANSACTIONS
        workflows = create_refund_and_pick_workloads(tenant)
        runs = run_interleaved(entries | _build_entries(tenant, workflows), ROUNDS)
        report.print_rates("On PostgreSQL", runs)
        multi_tenant_lags = lag.measure_lags_under_load(member, *multi_tenant_entry, LAG_SECONDS)
        rss_samples_mb = [node.get_max_rss_mb()]
    with create_node(settings=ALLOW_LOOPBACK) as node:
        import_lags = lag.measure_lags_beside_import(node, IMPORT_SALE_COUNT)
        rss_samples_mb.append(node.get_max_rss_mb())
    delivery_rates, worker_mb = webhooks.measure_backlog(postgres, BACKLOG_EVENT_COUNT)
    rss_samples_mb += [worker_mb, _measure_sqlite(redis_url)]

    import_label = f"beside an import of {IMPORT_SALE_COUNT:,} sales with 20 webhooks"
    delivery_rate = harmonic_mean(delivery_rates)
    backlog_ratios = [delivery_rate / run.rate for run in runs[SALES]]
    backlog_label = f"A webhook backlog ({delivery_rate:,.0f}/s) / {SALES}"
    rows = [
        *_check_ratios(runs, workflows),
        _check_lags(f"A quiet tenant's feed lag, {import_label}", import_lags),
        _check_lags(f"Feed lag during sales of {TENANT_COUNT:,} tenants", multi_tenant_lags),
        report.check_maximum("WAL per sale in a batch", wal_kb, 1.6, "{:.2f} KB"),
        report.check_minimum(backlog_label, backlog_ratios, 1, "{:.0%}"),
        report.check_maximum("The largest process", max(rss_samples_mb), 150, "{:.0f} MB"),
    ]
    report.print_targets("Targets", rows)


def _build_entries(tenant, workflows):
    """Return entries for sales and `workflows`, singly and in batches."""
    workloads = {SALES: TRANSACTIONS, **workflows, SALE_BATCHES: BATCHES}
    workloads |= {f"{name}, batches": workload.as_batches() for name, workload in workflows.items()}
    return {name: (tenant, workload) for name, workload in workloads.items()}


def _check_ratios(runs, workflows):
    check_ratio = partial(report.check_ratio, runs)
    peers = {count: f"Tuned peer, {count} connections" for count in MIN_PEER_RATIOS}
    for count, minimum in MIN_PEER_RATIOS.items():
        yield check_ratio(f"Sales, {count} connections", peers[count], minimum, template="{:.2f}x")
    fastest_peer = max(peers.values(), key=lambda name: runs[name].get_median("rate"))
    yield check_ratio(SALE_BATCHES, fastest_peer, 5, template="{:.1f}x")
    yield from (check_ratio(name, SALES, 0.7) for name in workflows)
    yield from (check_ratio(f"{name}, batches", SALE_BATCHES, 0.5) for name in workflows)
    yield check_ratio(REDIS, SALES, 0.8)
    ratios = runs[MULTI_TENANT].get_ratios(runs[SALES])
    yield f"{MULTI_TENANT} / of one", report.format_samples(ratios, "{:.0%}"), "none", ""


def _check_lags(label, lags):
    label += f": the longest of {len(lags)} (median: {median(lags):.2f} s)"
    return report.check_maximum(label, max(lags), 2, "{:.2f} s")


def _measure_wal_kb_per_sale(node):
    """Include the feed's WAL, and exclude the full-page writes that follow a checkpoint."""
    tenant = node.create_tenant()
    node.execute_sql("CHECKPOINT")  # The next is then minutes, or hundreds of MB, away.
    run_load(tenant, BATCHES, 1)
    ((start_lsn,),) = node.execute_sql("SELECT pg_current_wal_insert_lsn()")
    run = run_load(tenant, BATCHES, 2)
    ((byte_count,),) = node.execute_sql(
        "SELECT pg_current_wal_insert_lsn() - %s::pg_lsn", start_lsn
    )
    return int(byte_count) / run.created / 1000


def _measure_sqlite(redis_url):
    """Print the rates, and return the resident memory of the largest process in MB."""
    with SQLiteNode(redis_url) as node:
        tenant = node.create_tenant()
        entries = _build_entries(tenant, create_refund_and_pick_workloads(tenant))
        report.print_rates("On SQLite", run_interleaved(entries, SQLITE_ROUNDS))
        return node.get_max_rss_mb()
