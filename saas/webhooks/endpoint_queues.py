"""One queue per leased endpoint, and the concurrency and memory limits that they share.

An endpoint is unhealthy after `UNHEALTHY_AFTER_FAILURES` consecutive failures. It gets lower
limits, and its prioritizer selects its deliveries. After `BACKOFF_AFTER_FAILURES`, the worker makes
one attempt at a time, with a delay between attempts. This module performs no I/O.
"""

import math
import time
from collections import deque
from dataclasses import dataclass, field

from backends.sql import Row
from saas.webhooks.priority import DeliveryPrioritizer
from saas.webhooks.retries import Attempt
from saas.webhooks.statements import UNHEALTHY_AFTER_FAILURES, EndpointKey, get_endpoint_key

MAX_QUEUES = 500
"""Each queue may always have one attempt in flight. Unhealthy endpoints get at most half."""
CONCURRENCY = 32
"""The limit on in-flight attempts to an endpoint whose last attempt succeeded."""
INITIAL_CONCURRENCY = 4
"""The limit if the last attempt failed, or if the queue has made no attempt yet."""
SHARED_CONCURRENCY = 256
"""Divided among the queues whose last attempt succeeded, and separately among the others.

Failing endpoints therefore do not reduce the concurrency of healthy ones.
"""
MAX_IN_FLIGHT = 750
READ_AHEAD = 4
"""Deliveries buffered in memory per unit of concurrency."""
HEALTHY_READ_AHEAD = 16
"""The same after a success, so that a fast receiver is not idle during a refill's queries."""
MAX_QUEUE_BYTES = 4 * 1024 * 1024
MAX_BYTES = 24 * 1024 * 1024
"""The limit on event bodies in all queues. Read-ahead may use only half of it."""
MAX_UNHEALTHY_BYTES = 8 * 1024 * 1024
"""The limit for unhealthy endpoints. Healthy endpoints' bodies don't count toward it."""
SMALL_BODY_BYTES = 16 * 1024
"""An empty queue may load a body up to this size regardless of the shared limits."""
BACKOFF_AFTER_FAILURES = 100
"""Consecutive failures. Backoff limits the cost of an unavailable endpoint's backlog."""
UNAVAILABLE_STATUSES = {None, 408, 429, 502, 503, 504}
"""Any other status may be specific to one event, so it ends the backoff for the other events."""
MAX_BACKOFF_SECONDS = 30


@dataclass(slots=True, eq=False)
class EndpointQueue:
    endpoint: Row
    failures: int
    leased_until: float
    opened_at: float = field(default_factory=time.monotonic)
    ready: deque[Row] = field(default_factory=deque)
    buffered_sizes: dict[str, int] = field(default_factory=dict)
    """Body size by id, of each delivery that is in `ready`, in flight or not yet recorded."""
    in_flight: int = 0
    last_attempt_succeeded: bool = False
    is_closing: bool = False
    """The queue starts no attempts. Its lease is released once it `is_drained`."""
    next_read_at: float = 0
    """The earliest time of the next query for deliveries."""
    blocked_bytes: int = 0
    """The size of the body that has been waiting for memory since `blocked_since`."""
    blocked_since: float = math.inf
    prioritizer: DeliveryPrioritizer = field(default_factory=DeliveryPrioritizer)

    @property
    def key(self) -> EndpointKey:
        return get_endpoint_key(self.endpoint)

    @property
    def is_drained(self) -> bool:
        return self.is_closing and not self.buffered_sizes

    @property
    def is_unhealthy(self) -> bool:
        return self.failures >= UNHEALTHY_AFTER_FAILURES

    @property
    def backoff_seconds(self) -> int:
        return min(max(self.failures - BACKOFF_AFTER_FAILURES + 1, 0), MAX_BACKOFF_SECONDS)

    @property
    def is_prioritized(self) -> bool:
        return self.is_unhealthy or self.prioritizer.has_failing_type

    def can_send(self, delivery: Row) -> bool:
        is_failing = self.prioritizer.is_failing(delivery, unhealthy=self.is_unhealthy)
        is_probe = delivery["id"] in self.prioritizer.probe_ids
        return not self.is_closing and (not is_failing or is_probe)

    def record_attempt(self, event_type: str, attempt: Attempt) -> None:
        self.last_attempt_succeeded = attempt.error is None
        self.failures = 0 if self.last_attempt_succeeded else self.failures + 1
        if attempt.status not in UNAVAILABLE_STATUSES:
            self.failures = min(self.failures, BACKOFF_AFTER_FAILURES - 1)
        self.prioritizer.record_attempt(event_type, succeeded=self.last_attempt_succeeded)
        if not self.last_attempt_succeeded:
            self._discard_unsendable()

    def close(self) -> None:
        self.is_closing = True
        self._discard_unsendable()

    def _discard_unsendable(self) -> None:
        read_ahead, self.ready = self.ready, deque()
        for delivery in read_ahead:
            if self.can_send(delivery):
                self.ready.append(delivery)
            else:
                del self.buffered_sizes[delivery["id"]]


class EndpointQueues(dict[EndpointKey, EndpointQueue]):
    def __init__(self) -> None:
        self.in_flight = 0
        self._group_sizes = {True: 1, False: 1}  # By `last_attempt_succeeded`.
        self._bytes = self._unhealthy_bytes = 0

    def refresh_totals(self) -> None:
        succeeding_count = sum(queue.last_attempt_succeeded for queue in self.values())
        other_count = len(self) - succeeding_count
        self._group_sizes = {True: max(succeeding_count, 1), False: max(other_count, 1)}
        self._bytes = self._unhealthy_bytes = 0
        for queue in self.values():
            self._add_bytes(queue, sum(queue.buffered_sizes.values()))

    def count_free_slots(self) -> tuple[int, int]:
        """Return how many more queues may open: in total, and for unhealthy endpoints."""
        free_count = MAX_QUEUES - len(self)
        unhealthy_count = sum(queue.is_unhealthy for queue in self.values())
        return free_count, min(free_count, MAX_QUEUES // 2 - unhealthy_count)

    def get_concurrency(self, queue: EndpointQueue) -> int:
        succeeded = queue.last_attempt_succeeded
        share = 0 if queue.backoff_seconds else SHARED_CONCURRENCY // self._group_sizes[succeeded]
        return max(min(share, CONCURRENCY if succeeded else INITIAL_CONCURRENCY), 1)

    def can_start_attempt(self, queue: EndpointQueue) -> bool:
        if not queue.ready or time.monotonic() > queue.leased_until:
            return False
        return not queue.in_flight or (
            queue.in_flight < self.get_concurrency(queue) and self.in_flight < MAX_IN_FLIGHT
        )

    def get_refill_count(self, queue: EndpointQueue) -> int:
        """Return how many deliveries to read for `queue`, or 0 if it needs no refill yet."""
        concurrency = self.get_concurrency(queue)
        is_saturated = not queue.last_attempt_succeeded and queue.in_flight >= concurrency
        read_ahead = HEALTHY_READ_AHEAD if queue.last_attempt_succeeded else READ_AHEAD
        capacity, buffered_count = concurrency * read_ahead, len(queue.buffered_sizes)
        if queue.is_closing or is_saturated or buffered_count > capacity // 2:
            return 0
        return capacity - buffered_count

    def get_probe_quota(self, queue: EndpointQueue) -> int:
        return min(self.get_concurrency(queue), INITIAL_CONCURRENCY)

    def reserve_memory(self, queue: EndpointQueue, due_deliveries: list[Row]) -> list[Row]:
        """Reserve memory for the `due_deliveries` that are new to `queue` and fit. Return them."""
        group_size = self._group_sizes[queue.last_attempt_succeeded]
        byte_quota = min(MAX_QUEUE_BYTES, MAX_BYTES // 4 // group_size)
        held_bytes, selected = sum(queue.buffered_sizes.values()), []
        for delivery in due_deliveries:
            if delivery["id"] in queue.buffered_sizes:
                continue
            size = delivery["size"]
            if held_bytes:
                fits = held_bytes + size <= byte_quota and self._bytes + size <= MAX_BYTES // 2
                if queue.is_unhealthy:
                    fits &= self._unhealthy_bytes + size <= MAX_UNHEALTHY_BYTES // 2
            else:
                fits = size <= SMALL_BODY_BYTES or self._try_grant_memory(queue, size)
            if not fits:
                break
            held_bytes, queue.blocked_bytes, queue.blocked_since = held_bytes + size, 0, math.inf
            self._add_bytes(queue, size)
            selected.append(delivery)
        return selected

    def _try_grant_memory(self, queue: EndpointQueue, size: int) -> bool:
        """Grant memory in FIFO order, so that a queue cannot immediately reuse what it freed.

        A body within an equal share of half the limit is exempt, as it cannot starve other queues.
        """
        limit = MAX_UNHEALTHY_BYTES if queue.is_unhealthy else MAX_BYTES
        used_bytes = self._unhealthy_bytes if queue.is_unhealthy else self._bytes
        if size <= min(limit // 2 // len(self), limit - used_bytes):
            return True
        queue.blocked_bytes = size
        queue.blocked_since = min(queue.blocked_since, time.perf_counter())
        peers = (other for other in self.values() if other.is_unhealthy == queue.is_unhealthy)
        earlier_peers = (other for other in peers if other.blocked_since < queue.blocked_since)
        earlier_bytes = sum(other.blocked_bytes for other in earlier_peers)
        return used_bytes + earlier_bytes + size <= limit

    def _add_bytes(self, queue: EndpointQueue, size: int) -> None:
        self._bytes += size
        self._unhealthy_bytes += size * queue.is_unhealthy
