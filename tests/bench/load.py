"""Generates load with wrk, and verifies it against the rows written."""

import json
import os
import subprocess
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import NamedTuple

from tests.bench.cpu import read_cpu_times, subtract_cpu_times
from tests.support.bodies import build_repair, build_transaction, generate_code
from tests.support.programs import require_program

ROUNDS = 21
SECONDS = 0.5
RESPONSE_TIMEOUT_SECONDS = 30


class Workload(NamedTuple):
    """The requests to POST. Each @ becomes a unique name, or with `replayed` one of 500 names.

    Each #, in the body or the caller's API key, becomes the next element of `subjects`.
    """

    table: str
    body: dict
    keyed: bool = False
    replayed: bool = False
    connections: int = 16
    reconnecting: bool = False
    subjects: Sequence[str] = ()
    batch: int = 0
    """If set, each request is a batch of this many items, and a `Run` counts those."""
    replay_count: int = 0

    def as_batches(self):
        """A batch needs an Idempotency-Key, unless all of its items are sales."""
        return self._replace(batch=500, connections=4, keyed=self.table != "transactions")

    @property
    def max_in_flight(self):
        return self.connections * (self.batch or 1)


TRANSACTIONS = Workload("transactions", build_transaction(order_number="@"))
SINGLE_CONNECTION = TRANSACTIONS._replace(connections=1)
BATCHES = TRANSACTIONS.as_batches()
KEYED = TRANSACTIONS._replace(keyed=True)
REPLAYS = TRANSACTIONS._replace(replayed=True)
REPAIRS = Workload("repairs", build_repair(asset_code="@"))


@dataclass
class Run:
    requests: int
    created: int
    errors: int
    seconds: float
    p50_ms: float
    p99_ms: float
    cpu_seconds: dict = field(default_factory=dict)

    @property
    def rate(self):
        return self.requests / self.seconds


def _run_wrk(caller, workload, seconds):
    headers = [f"Authorization: Bearer {caller.api_key}", "Content-Type: application/json"]
    headers += ["Idempotency-Key: @"] * workload.keyed
    headers += ["Connection: close"] * workload.reconnecting
    names = ["AGAIN-", 500] if workload.replayed else [f"{generate_code()}-", 0]
    command = [require_program("wrk"), "--threads", 1, "--connections", workload.connections]
    command += ["--timeout", RESPONSE_TIMEOUT_SECONDS]
    command += ["--duration", int(seconds) + RESPONSE_TIMEOUT_SECONDS]  # The script stops earlier.
    path = "batch" if workload.batch else workload.table
    command += ["--script", Path(__file__).with_suffix(".lua"), f"{caller.node.url}/v1/{path}"]
    command += ["--", seconds, json.dumps(workload.body), *names, f"/v1/{workload.table}"]
    command += [workload.batch, workload.replay_count, *headers]
    output = subprocess.check_output(
        list(map(str, command)), input="\n".join(workload.subjects), text=True
    )
    run = Run(**json.loads(output.splitlines()[-1]))
    run.requests *= workload.batch or 1
    assert not run.errors, f"{run.errors} requests failed:\n{output}"
    assert workload.replayed or workload.replay_count or run.created == run.requests, run
    return run


def run_load(caller, workload, seconds):
    """POST as `caller`, assert that all responses are 2xx, and wait for the outbox to drain.

    The `Run` includes the drain's CPU time. Its `seconds` include that time divided over all cores,
    as under a continuous load, but not the background worker's sleep between two polls.
    """
    start_times = read_cpu_times(caller.node)
    run = _run_wrk(caller, workload, seconds)
    drain_start_times = read_cpu_times(caller.node)
    caller.node.wait_until_published()
    end_times = read_cpu_times(caller.node)
    run.cpu_seconds = subtract_cpu_times(end_times, start_times)
    run.seconds += sum(subtract_cpu_times(end_times, drain_start_times).values()) / os.cpu_count()
    return run


@contextmanager
def _verify_row_counts(entries):
    """Yield a counter of 201s by `(node, table)`, and assert that it equals the new rows."""
    tables = {(caller.node, workload.table) for caller, workload in entries.values()}
    expected_counts = Counter({(node, table): node.count_rows(table) for node, table in tables})
    yield expected_counts
    for (node, table), expected_count in expected_counts.items():
        row_count = node.count_rows(table)
        assert row_count == expected_count, f"{table}: {row_count=}, {expected_count=}"


class Rounds(list):
    """The `Run` of each round, for one entry."""

    def get_median(self, metric):
        return median(getattr(run, metric) for run in self)

    def get_cpu_us(self, role):
        """Return the CPU time of `role` per request or batch item, over all rounds."""
        return 1e6 * sum(run.cpu_seconds[role] for run in self) / sum(run.requests for run in self)

    def get_ratios(self, other):
        """Ratios are computed per round, so that drift in machine speed cancels out."""
        return [run.rate / other_run.rate for run, other_run in zip(self, other, strict=True)]

    def get_median_ratio(self, other):
        return median(self.get_ratios(other))


def run_interleaved(entries, rounds=ROUNDS, seconds=SECONDS, *, should_warm_up=True):
    """Alternate between `entries`, `{name: (caller, workload)}`. Return `Rounds` by name.

    The warm-up round also creates the records to replay.
    """
    runs = {name: Rounds() for name in entries}
    with _verify_row_counts(entries) as expected_counts:
        for round_index in range(-1 if should_warm_up else 0, rounds):
            for name in list(entries)[:: -1 if round_index % 2 else 1]:
                caller, workload = entries[name]
                # With much in flight, a run's start and end would be too large a part of it.
                run = run_load(caller, workload, seconds * (1 + (workload.max_in_flight >= 256)))
                expected_counts[caller.node, workload.table] += run.created
                if round_index >= 0:
                    runs[name].append(run)
    return runs


def run_across_restarts(servers, entries, starts, rounds):
    """Return `Rounds` for each of `entries`, `{(server_name, label): workload}`.

    `servers` maps names to node factories. The rate varies by a few percent between starts of
    the same server, so each is started `starts` times.
    """
    runs = {key: Rounds() for key in entries}
    for _ in range(starts):
        with ExitStack() as stack:
            callers = {
                name: stack.enter_context(create_node()).create_tenant()
                for name, create_node in servers.items()
            }
            node_entries = {key: (callers[key[0]], workload) for key, workload in entries.items()}
            for key, new_runs in run_interleaved(node_entries, rounds).items():
                runs[key] += new_runs
    return runs
