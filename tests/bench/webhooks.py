"""One worker, delivering to a receiver in this process."""

import asyncio
import subprocess
import time
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from itertools import pairwise
from statistics import quantiles

import httptools
import psutil

from tests.bench import report, seeding
from tests.bench.servers import open_quiet_node
from tests.support.bodies import build_transaction
from tests.support.nodes import ONCEGATE_COMMAND, build_process_environment
from tests.support.receiver import ALLOW_LOOPBACK, Receiver
from tests.support.waiting import wait_until

BACKLOG = 200_000
SLOW_BACKLOG = 4000
LIGHT_EVENTS = 200
IDLE_SECONDS = 20


class _CountingProtocol(asyncio.Protocol):
    def __init__(self, receiver):
        self._receiver, self._parser = receiver, httptools.HttpRequestParser(self)

    def connection_made(self, transport):
        self._transport = transport

    def data_received(self, data):
        self._parser.feed_data(data)

    def on_header(self, name, value):
        if name == b"webhook-id":
            self._event_id = value

    def on_message_complete(self):
        self._receiver.received.append((self._event_id, time.time()))
        response = b"HTTP/1.1 204 No Content\r\n\r\n"
        if delay_seconds := self._receiver.delay_seconds:
            asyncio.get_running_loop().call_later(delay_seconds, self._transport.write, response)
        else:
            self._transport.write(response)


class _CountingReceiver(Receiver):
    """Records only `(event_id, time)`. aiohttp's server needs half as much CPU as the worker."""

    def __init__(self, delay_seconds):
        super().__init__()
        self.delay_seconds = delay_seconds

    async def _start(self):
        create_protocol = partial(_CountingProtocol, self)
        self._server = await self._loop.create_server(create_protocol, sock=self._socket)

    async def _stop(self):
        self._server.close()
        self._server.close_clients()


@contextmanager
def _run_worker(node):
    environment = build_process_environment(node.settings)
    with subprocess.Popen([*ONCEGATE_COMMAND, "worker"], env=environment) as process:
        try:
            yield psutil.Process(process.pid)
        finally:
            process.terminate()


def _create_subscribed_tenant(node, receiver):
    tenant = node.create_tenant()
    assert tenant.post("/v1/webhooks", {"url": receiver.url()}).status == 201
    return tenant


def _drain_backlog(node, event_count, delay_seconds):
    """Return the delivery rate in each quarter of a backlog, and the worker's peak RSS in MB."""
    with _CountingReceiver(delay_seconds) as receiver:
        seeding.seed_outbox(node, _create_subscribed_tenant(node, receiver), event_count)
        with _run_worker(node) as worker:
            rss_samples_mb = []

            def is_drained():
                rss_samples_mb.append(worker.memory_info().rss / 1e6)
                return len(receiver.received) >= event_count

            wait_until(is_drained, timeout_seconds=1000)
    event_ids, arrival_times = zip(*receiver.received, strict=True)
    assert len(set(event_ids)) == len(event_ids) == event_count
    timestamps = [arrival_times[(event_count - 1) * quarter // 4] for quarter in range(5)]
    return [event_count / 4 / (end - start) for start, end in pairwise(timestamps)], max(
        rss_samples_mb
    )


def _measure_light_load(node):
    """Return the p99 latency from commit to delivery, and the idle worker's CPU utilization."""
    with Receiver() as receiver, _run_worker(node) as worker:
        tenant, *_ = (_create_subscribed_tenant(node, receiver) for _ in range(seeding.TENANTS))
        for n in range(LIGHT_EVENTS):
            assert tenant.post("/v1/transactions", build_transaction()).status == 201
            time.sleep(0.3 * (n % 7 == 0) + 0.05)
        delays = [
            request.at - datetime.fromisoformat(request.event["created_at"]).timestamp()
            for request in receiver.wait_for(LIGHT_EVENTS)
        ]
        time.sleep(2)
        worker.cpu_percent()
        time.sleep(IDLE_SECONDS)
        return quantiles(delays, n=100)[-1], worker.cpu_percent() / 100


def measure_backlog(postgres, event_count, delay_seconds=0):
    with open_quiet_node(postgres.create_database(), ALLOW_LOOPBACK) as node:
        return _drain_backlog(node, event_count, delay_seconds)


def run_benchmark(postgres, redis_url):
    rates, megabytes = measure_backlog(postgres, BACKLOG)
    slow_rates, _ = measure_backlog(postgres, SLOW_BACKLOG, delay_seconds=0.1)
    with open_quiet_node(postgres.create_database(), ALLOW_LOOPBACK) as node:
        p99, idle_cpu = _measure_light_load(node)
    backlog_label = f"Slowest quarter of a backlog of {BACKLOG:,} (fastest: {max(rates):,.0f}/s)"
    report.print_targets(
        "Webhooks",
        [
            report.check_minimum(backlog_label, min(rates), 500, "{:,.0f}/s"),
            report.check_maximum("The worker's peak memory meanwhile", megabytes, 150, "{:.0f} MB"),
            report.check_minimum(
                "To a receiver that takes 100 ms", min(slow_rates), 200, "{:,.0f}/s"
            ),
            report.check_maximum("Commit to delivery at light load, p99", p99, 1, "{:.2f} s"),
            report.check_maximum(
                "An idle worker's share of a core, 1,000 tenants", idle_cpu, 0.01, "{:.1%}"
            ),
        ],
    )
