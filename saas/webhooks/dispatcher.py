"""Sends due deliveries from one asyncio event loop.

Each attempt is a task. Each iteration of the main loop records finished attempts, renews or
releases leases, and loads more deliveries. Database calls are batched and run in a thread, and no
transaction spans two calls.
"""

import asyncio
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from itertools import chain, islice

from backends.sql import BoundStatement, Row
from backends.sql.ids import generate_id
from config.open_files import raise_open_file_limit
from saas.log import describe_error, log_event
from saas.service import Service
from saas.webhooks import auditing, priority, statements
from saas.webhooks.bodies import read_bodies
from saas.webhooks.endpoint_queues import MAX_QUEUES, EndpointQueue, EndpointQueues
from saas.webhooks.models import LEASE_MS, get_signing_secrets
from saas.webhooks.retries import Attempt, build_outcome
from saas.webhooks.sender import Sender
from saas.webhooks.statements import EndpointKey, build_endpoint_lock, get_endpoint_key, to_key_row

IDLE_SECONDS = 0.4
"""The poll interval for retries, resends and other workers' fan-outs. Local ones call `wake`."""
BATCH_DELAY_SECONDS = 0.01
"""Lets outcomes accumulate, so that they are recorded in batches."""
RENEW_SECONDS = 1
ERROR_DELAY_SECONDS = 1
TIME_SLICE_SECONDS = 2
"""At the queue limit, a queue that has been open this long is preempted for another endpoint."""
HANDOVER_MS = 2000
"""How long an endpoint stays reserved for its `next_lease_owner`."""
MAX_OPEN_FILES = 8192
"""The file descriptor limit. It covers `MAX_IN_FLIGHT` attempts and keep-alive connections."""


class Dispatcher:
    def __init__(self, service: Service) -> None:
        self._database = service.database
        self._allowed_networks = service.settings.webhook_allowed_networks
        self._worker_id = generate_id()
        self._queues = EndpointQueues()
        self._tasks: set[asyncio.Task[None]] = set()
        self._finished: list[tuple[EndpointQueue, Row]] = []
        self._gone_endpoints: dict[EndpointKey, Row] = {}
        self._next_renewal_at = self._next_poll_at = 0.0
        self._wake: Callable[[], object] = lambda: None

    def wake(self) -> None:
        """Signal that there are new deliveries. Thread-safe."""
        with suppress(RuntimeError):  # The event loop is closed.
            self._wake()

    def run(self, stop: threading.Event) -> None:
        """Run until `stop` is set and all in-flight attempts have finished and been recorded."""
        raise_open_file_limit(MAX_OPEN_FILES)
        asyncio.run(self._run(stop))

    async def _run(self, stop: threading.Event) -> None:
        loop = asyncio.get_running_loop()
        self._sender, self._has_work = Sender(self._allowed_networks), asyncio.Event()
        self._wake = lambda: loop.call_soon_threadsafe(self._request_poll)
        try:
            while not stop.is_set() or self._queues:
                self._has_work.clear()
                try:
                    await self._run_iteration(stopping=stop.is_set())
                except Exception as error:
                    log_event("worker_error", job="webhooks", cause=describe_error(error))
                    if stop.is_set():
                        return  # This worker's leases will expire.
                    await asyncio.sleep(ERROR_DELAY_SECONDS)
                with suppress(TimeoutError):
                    async with asyncio.timeout(IDLE_SECONDS if not stop.is_set() else 0.05):
                        await self._has_work.wait()
                        await asyncio.sleep(BATCH_DELAY_SECONDS)
        finally:
            for task in self._tasks:
                task.cancel()
            await self._sender.close()

    def _request_poll(self) -> None:
        self._next_poll_at = 0
        self._has_work.set()

    async def _read(self, *calls: BoundStatement) -> list[list[Row]]:
        return await asyncio.to_thread(self._database.read, None, *calls)

    async def _write(self, *calls: BoundStatement) -> list[list[Row]]:
        return await asyncio.to_thread(self._database.write, None, *calls)

    async def _run_iteration(self, *, stopping: bool) -> None:
        free_slots, free_unhealthy_slots = self._queues.count_free_slots()
        for queue in self._queues.values():
            no_free_slot = (free_unhealthy_slots if queue.is_unhealthy else free_slots) <= 0
            is_time_slice_over = time.monotonic() > queue.opened_at + TIME_SLICE_SECONDS
            if stopping or (no_free_slot and is_time_slice_over):
                queue.close()
        await self._record_outcomes()
        await self._update_leases()
        if not stopping:
            await self._acquire_leases()
            await self._refill_queues()

    async def _record_outcomes(self) -> None:
        finished, gone_endpoints = self._finished[:], dict(self._gone_endpoints)
        if not finished:
            return
        calls = [statements.RECORD_OUTCOMES(rows=[outcome for _, outcome in finished])]
        if gone_endpoints:
            rows = list(map(to_key_row, gone_endpoints))
            audit_inserts = map(auditing.build_disable_audit_insert, gone_endpoints.values())
            calls = [
                build_endpoint_lock(rows),
                *audit_inserts,
                statements.DISABLE(rows=rows),
                *calls,
            ]
        await self._write(*calls)
        del self._finished[: len(finished)]
        for key in gone_endpoints:
            del self._gone_endpoints[key]
        for queue, outcome in finished:
            del queue.buffered_sizes[outcome["id"]]
            if outcome["status"] == "succeeded" or not queue.is_prioritized:
                queue.next_read_at = 0

    async def _update_leases(self) -> None:
        """Release the leases of drained queues, and renew all leases every `RENEW_SECONDS`."""
        started_at, queues, worker_id = time.monotonic(), self._queues, self._worker_id
        to_release = [queue for queue in queues.values() if queue.is_drained]
        to_renew = list(queues.values()) if started_at >= self._next_renewal_at else to_release
        if not to_renew:
            return
        renewal_rows = list(map(_build_renewal_row, to_renew))
        calls = [
            build_endpoint_lock(renewal_rows),
            statements.RENEW(rows=renewal_rows, worker=worker_id),
        ]
        if to_release:
            release_rows = list(map(_build_release_row, to_release))
            calls.append(statements.RELEASE(rows=release_rows, worker=worker_id))
        calls.append(statements.LEASED_ENDPOINTS(rows=renewal_rows, worker=worker_id))
        *_, leased_rows = await self._write(*calls)
        for queue in to_release:
            del queues[queue.key]
            self._next_poll_at = 0  # The endpoint may have new deliveries, and its slot is free.
        if to_renew is not to_release:
            self._next_renewal_at = started_at + RENEW_SECONDS
            self._refresh_queues(to_renew, leased_rows)
            for queue in queues.values():
                queue.leased_until = _get_send_deadline(started_at)
                self._start_attempts(queue)

    def _refresh_queues(self, queues: list[EndpointQueue], leased_rows: list[Row]) -> None:
        """Update `queues`. Close those that are missing from `leased_rows` or await a handover."""
        current = {get_endpoint_key(endpoint): endpoint for endpoint in leased_rows}
        for queue in queues:
            previous, queue.endpoint = queue.endpoint, current.get(queue.key, queue.endpoint)
            if previous["failures"] and not queue.endpoint["failures"]:  # Reset by a resend.
                queue.failures = 0
            if queue.key not in current or queue.endpoint["next_lease_owner"]:
                queue.close()

    async def _acquire_leases(self) -> None:
        started_at, queues, worker_id = time.monotonic(), self._queues, self._worker_id
        if started_at < self._next_poll_at:
            return
        self._next_poll_at = started_at + IDLE_SECONDS / 2
        *due_rows, foreign_leases = await self._read(
            statements.DUE_AND_HEALTHY(worker=worker_id, limit=MAX_QUEUES),
            statements.DUE_AND_UNHEALTHY(worker=worker_id, limit=MAX_QUEUES),
            statements.LEASED_BY_OTHERS(worker=worker_id, limit=MAX_QUEUES),
        )
        healthy, unhealthy = (
            [row for row in rows if get_endpoint_key(row) not in queues] for rows in due_rows
        )
        free_slots, free_unhealthy_slots = queues.count_free_slots()
        candidates = (healthy + unhealthy[: max(free_unhealthy_slots, 0)])[:free_slots]
        if candidates:
            claim = statements.CLAIM(rows=candidates, worker=worker_id)
            read_leased = statements.LEASED_ENDPOINTS(rows=candidates, worker=worker_id)
            *_, acquired_rows = await self._write(
                build_endpoint_lock(candidates), claim, read_leased
            )
            if not queues:
                self._next_renewal_at = started_at + RENEW_SECONDS
            for row in acquired_rows:
                queue = EndpointQueue(row, row["failures"], _get_send_deadline(started_at))
                queues[queue.key] = queue
        elif to_request := _select_handover_endpoints(foreign_leases, len(queues)):
            request = statements.REQUEST_HANDOVER(rows=to_request, worker=worker_id)
            await self._write(build_endpoint_lock(to_request), request)

    async def _refill_queues(self) -> None:
        now, queues = time.monotonic(), self._queues
        queues.refresh_totals()
        limits = {
            queue: len(queue.buffered_sizes) + count
            for queue in queues.values()
            if now >= queue.next_read_at and (count := queues.get_refill_count(queue))
        }
        if not limits:
            return
        prioritized_count = sum(queue.is_prioritized for queue in queues.values())
        scan_rows = priority.SCAN_ROWS // max(prioritized_count, 1)
        calls = {
            queue: _build_due_queries(queue, limit, scan_rows * queue.prioritizer.is_probe_due(now))
            for queue, limit in limits.items()
        }
        results = iter(await self._read(*chain.from_iterable(calls.values())))
        selected = []
        for queue, queue_calls in calls.items():
            due_deliveries, *other_rows = islice(results, len(queue_calls))
            if not due_deliveries and not queue.buffered_sizes:
                queue.close()
                self._has_work.set()
            if other_rows:
                candidates = priority.Candidates(due_deliveries, *other_rows)
                probe_quota = queues.get_probe_quota(queue)
                due_deliveries = queue.prioritizer.select_deliveries(
                    candidates, queue.buffered_sizes, probe_quota, now, unhealthy=queue.is_unhealthy
                )
                del due_deliveries[limits[queue] - len(queue.buffered_sizes) :]
            # Stay open until the next probe, or each new event would reset the probe quota.
            queue.next_read_at = max(now + IDLE_SECONDS / 2, queue.prioritizer.next_probe_at)
            key = {"tenant_id": queue.key[0], "endpoint_id": queue.key[1]}
            selected += [key | row for row in queues.reserve_memory(queue, due_deliveries)]
        if selected:
            await self._load_deliveries(selected)

    async def _load_deliveries(self, selected: list[Row]) -> None:
        queues = self._queues
        keys = {(row["tenant_id"], row["endpoint_id"]) for row in selected}
        bodies = await asyncio.to_thread(read_bodies, self._database, selected)
        # Reread the endpoints, so that no event is signed with secrets that predate it.
        loaded, leased_rows = await self._read(
            statements.LOAD_DELIVERIES(rows=selected),
            statements.LEASED_ENDPOINTS(rows=list(map(to_key_row, keys)), worker=self._worker_id),
        )
        self._refresh_queues([queues[key] for key in keys], leased_rows)
        order = {(row["endpoint_id"], row["id"]): index for index, row in enumerate(selected)}
        for delivery in sorted(loaded, key=lambda row: order[row["endpoint_id"], row["id"]]):
            queue = queues[delivery["tenant_id"], delivery["endpoint_id"]]
            delivery["body"] = bodies.get((delivery["tenant_id"], delivery["id"]))
            if queue.can_send(delivery) and delivery["due_ms"] and delivery["body"]:
                queue.buffered_sizes[delivery["id"]] = delivery["size"]
                queue.ready.append(delivery)
        for key in keys:
            self._start_attempts(queues[key])

    def _start_attempts(self, queue: EndpointQueue) -> None:
        while self._queues.can_start_attempt(queue):
            queue.in_flight += 1
            self._queues.in_flight += 1
            task = asyncio.create_task(self._deliver(queue, queue.ready.popleft()))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def _deliver(self, queue: EndpointQueue, delivery: Row) -> None:
        url, secrets = queue.endpoint["url"], get_signing_secrets(queue.endpoint)
        attempt = await self._sender.send(url, secrets, delivery["id"], delivery.pop("body"))
        queue.in_flight -= 1
        self._queues.in_flight -= 1
        queue.record_attempt(delivery["event_type"], attempt)
        outcome = build_outcome(delivery, attempt)
        if not queue.last_attempt_succeeded:
            _log_failure(outcome, attempt)
        if attempt.status == HTTPStatus.GONE:
            self._gone_endpoints[queue.key] = queue.endpoint
        if attempt.status == HTTPStatus.GONE or queue.backoff_seconds:
            queue.close()
        self._finished.append((queue, outcome))
        self._has_work.set()
        self._start_attempts(queue)


def _get_send_deadline(started_at: float) -> float:
    """Return the last time to start an attempt, which precedes the lease's expiry."""
    return started_at + LEASE_MS / 1000 * 0.8


def _build_due_queries(queue: EndpointQueue, limit: int, scan_rows: int) -> list[BoundStatement]:
    """Query the oldest deliveries, or the three lists of `Candidates` if `queue` is prioritized."""
    key = {"owner": queue.key[0], "endpoint_id": queue.key[1]}
    if not queue.is_prioritized:
        return [statements.OLDEST_DUE(**key, limit=limit)]

    def build_query(cursor: tuple[int, str], limit: int) -> BoundStatement:
        due_ms, row_id = cursor
        return statements.DUE_AFTER_CURSOR(**key, after_due_ms=due_ms, after_id=row_id, limit=limit)

    return [
        build_query(priority.INITIAL_CURSOR, limit),
        statements.NEWEST_DUE(**key, limit=limit + scan_rows // 10),
        build_query(queue.prioritizer.cursor, limit + scan_rows),
    ]


def _build_renewal_row(queue: EndpointQueue) -> Row:
    counts = {"failures": queue.failures, "failures_read": queue.endpoint["failures"]}
    return to_key_row(queue.key) | counts


def _build_release_row(queue: EndpointQueue) -> Row:
    next_lease_owner = None if queue.backoff_seconds else queue.endpoint["next_lease_owner"]
    delay_ms = HANDOVER_MS if next_lease_owner else queue.backoff_seconds * 1000
    return to_key_row(queue.key) | {"holder": next_lease_owner, "delay_ms": delay_ms}


def _select_handover_endpoints(foreign_leases: list[Row], own_count: int) -> list[Row]:
    """Select endpoints of the busiest other worker, so that both lease about the same number."""
    endpoints_by_owner = defaultdict(list)
    # Sorted, so that a repeated request is identical.
    for endpoint in sorted(foreign_leases, key=get_endpoint_key):
        endpoints_by_owner[endpoint["holder"]].append(endpoint)
    busiest = max(endpoints_by_owner.values(), key=len, default=[])
    return busiest[: max(len(busiest) - own_count, 0) // 2]


def _log_failure(outcome: Row, attempt: Attempt) -> None:
    log_event(
        "webhook_failure",
        tenant_id=str(outcome["tenant_id"]),
        webhook_id=outcome["endpoint_id"],
        event_id=outcome["id"],
        status=attempt.status,
        error=attempt.error,
        gave_up=outcome["status"] == "failed",
    )
