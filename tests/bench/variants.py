"""Creates compared with common Python stacks, and with keys, replays or no event feed."""

from backends.locks.registry import BUILT_IN
from tests.bench import report
from tests.bench.load import KEYED, REPAIRS, REPLAYS, TRANSACTIONS, run_interleaved
from tests.bench.servers import BareNode, BenchmarkNode, MiddlewarePeer, TextbookPeer

VARIANTS = {"with an Idempotency-Key": KEYED, "new repairs": REPAIRS, "replays": REPLAYS}


def run_benchmark(postgres, redis_url):
    with (
        TextbookPeer.create_with_best_tuning(postgres, redis_url) as textbook,
        MiddlewarePeer.create_with_best_tuning(postgres, redis_url) as middleware,
        BenchmarkNode(postgres.create_database(), redis_url) as node,
        BareNode("tests.bench.bare", postgres.create_database(), redis_url) as bare,
    ):
        tenants = {name: node.create_tenant(lock_strategy=name) for name in BUILT_IN}
        entries = {
            "Textbook": (textbook.caller, textbook.workload),
            "Middleware peer": (middleware.caller, middleware.workload),
            "applock, without feed and metrics": (bare.create_tenant(), TRANSACTIONS),
        }
        for name, tenant in tenants.items():
            entries[name] = (tenant, TRANSACTIONS)
            if name == "applock":
                entries["applock, 256 connections"] = (
                    tenant,
                    TRANSACTIONS._replace(connections=256),
                )
            entries |= {
                f"{name}, {label}": (tenant, workload) for label, workload in VARIANTS.items()
            }
        runs = run_interleaved(entries, rounds=9)
        report.print_table(
            f"Textbook: {' '.join(textbook.arguments)}. Peer: {middleware.arguments[0]} workers.",
            ["Work", *report.STATISTICS_HEADERS, "Worker MB"],
            [_format_row(name, runs[name], entries[name][0].node) for name in runs],
        )

    def check_ratio(name, baseline, minimum, template="{:.0%}"):
        return report.check_ratio(runs, name, baseline, minimum, template=template)

    report.print_targets(
        "Creates",
        [
            check_ratio("applock", "Middleware peer", 2, "{:.2f}x"),
            *(check_ratio(name, "Textbook", 2, "{:.2f}x") for name in ("rowlock", "redis")),
            *(
                check_ratio(f"{name}, {label}", name, 0.8)
                for name in BUILT_IN
                for label in VARIANTS
            ),
            check_ratio("applock, 256 connections", "applock", 0.8),
            check_ratio("applock", "applock, without feed and metrics", 0.95, "{:.1%}"),
        ],
    )


def _format_row(name, rounds, node):
    return name, *report.format_statistics(rounds), f"{node.get_max_rss_mb():.0f}"
