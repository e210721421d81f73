"""Moves committed events from the outbox to their tenants' feeds.

A serial assigned before commit cannot be a cursor: 11 may commit before 10, and a reader would skip
10. Positions are therefore assigned after commit, by the worker that has leased the feed.

A round gives each tenant that has a backlog one bounded step. No lock is held between two round
trips, so a worker that stalls or dies delays only the feeds of its step, until their leases end.
"""

import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from backends.errors import ConcurrencyError, DatabaseError, DatabaseUnavailable, LockTimeout
from backends.sql import BoundStatement, Database, Row, Transaction
from backends.sql.ids import generate_id
from saas.events import publishing
from saas.events.models import Publication, parse_summary
from saas.events.usage import build_usage_writes
from saas.log import describe_error, log_event

STEP_TENANTS = 100
STEP_COST = 2000
"""Events plus their deliveries. A step may exceed this and `STEP_BYTES` by one chunk per tenant."""
STEP_BYTES = 16 * 1024 * 1024
ROUND_SECONDS = 0.2
"""Until then, a tenant with a remaining backlog gets further steps in the same round."""
BACKLOG_QUERY_RATIO = 5
"""A round lasts at least this many times its query of backlogs, which reads the whole outbox."""
LOCK_TIMEOUT_MS = 250
"""How long one tenant's locked row delays a step."""


class Fanout(NamedTuple):
    """Creates the deliveries of events, in the commit that publishes them."""

    count_subscribers: Callable[[Database, list[int]], Mapping[int, int]]
    build_writes: Callable[[Transaction, list[Publication]], list[BoundStatement]]


@dataclass(slots=True)
class _Backlog:
    tenant_id: int
    chunk_count: int
    event_count: int
    event_cost: int
    """1, plus the tenant's subscribers."""

    @property
    def cost(self) -> int:
        return self.event_count * self.event_cost

    @property
    def chunk_limit(self) -> int:
        """How many chunks of average size fill a step."""
        return min(self.chunk_count, self.chunk_count * STEP_COST // self.cost + 1)


class Sequencer:
    def __init__(self, database: Database, fanout: Fanout, worker_id: str = "") -> None:
        self._database, self._fanout = database, fanout
        self._worker_id = worker_id or generate_id()
        # With a single writer, a wait is not for one tenant's row.
        self._lock_timeout_ms = None if database.driver.has_single_writer else LOCK_TIMEOUT_MS

    def publish_events(self, tenant_id: int | None = None) -> Iterator[bool]:
        """Publish the backlog of `tenant_id`, or of all tenants.

        After each step, yield whether one of its tenants has subscribers.
        """
        has_backlog = True
        while has_backlog:
            start_time = time.monotonic()
            queue = deque(self._find_backlogs(tenant_id))
            now = time.monotonic()
            deadline = now + max(ROUND_SECONDS, BACKLOG_QUERY_RATIO * (now - start_time))
            has_backlog = False
            while queue:
                remaining = self._run_step(backlogs := _pop_step(queue))
                if time.monotonic() < deadline:
                    queue += remaining
                else:
                    has_backlog |= bool(remaining)
                yield any(backlog.event_cost > 1 for backlog in backlogs)

    def _find_backlogs(self, tenant_id: int | None) -> list[_Backlog]:
        """Return them by ascending cost."""
        (rows,) = self._database.read(None, publishing.BACKLOGS())
        if not (rows := [row for row in rows if tenant_id in (None, row["tenant_id"])]):
            return []
        counts = self._fanout.count_subscribers(self._database, [row["tenant_id"] for row in rows])
        backlogs = (_Backlog(**row, event_cost=1 + counts.get(row["tenant_id"], 0)) for row in rows)
        return sorted(backlogs, key=lambda backlog: backlog.cost)

    def _run_step(self, backlogs: list[_Backlog]) -> list[_Backlog]:
        """Return those of `backlogs` that have made progress, and have more."""
        publish = partial(self._publish_step, backlogs)
        try:
            publications = self._database.run_with_retries(
                None, publish, lock_timeout_ms=self._lock_timeout_ms
            )
        except DatabaseUnavailable:
            raise
        except (ConcurrencyError, DatabaseError, LockTimeout) as error:
            if len(backlogs) > 1:  # One tenant's error must not stop the others.
                return [*self._run_step([backlog]) for backlog in backlogs]
            tenant_id = str(backlogs[0].tenant_id)
            log_event("worker_error", job="feed", tenant_id=tenant_id, cause=describe_error(error))
            return []
        by_tenant = {backlog.tenant_id: backlog for backlog in backlogs}
        for publication in publications:
            by_tenant[publication.tenant_id].chunk_count -= 1
            by_tenant[publication.tenant_id].event_count -= len(publication.headers)
        served = map(by_tenant.__getitem__, {row.tenant_id for row in publications})
        return [backlog for backlog in served if min(backlog.chunk_count, backlog.event_count) > 0]

    def _publish_step(
        self, backlogs: list[_Backlog], transaction: Transaction
    ) -> list[Publication]:
        by_tenant = {backlog.tenant_id: backlog for backlog in backlogs}
        *_, feeds = transaction.commit(*publishing.build_lease_calls(by_tenant, self._worker_id))
        leased = [by_tenant[feed["tenant_id"]] for feed in feeds]
        queries = [
            publishing.OLDEST_CHUNKS(owner=row.tenant_id, limit=row.chunk_limit) for row in leased
        ]
        pending = transaction.read_autocommit(*queries) if queries else []
        if publications := list(_assign_positions(leased, feeds, pending)):
            transaction.commit(
                *publishing.build_publish_writes(publications),
                *build_usage_writes(publications),
                *self._fanout.build_writes(transaction, publications),
            )
        return publications


def _pop_step(queue: deque[_Backlog]) -> list[_Backlog]:
    """Remove small backlogs, or one large one, so that other workers can take other large ones."""
    backlogs = [queue.popleft()]
    cost = backlogs[0].cost
    while queue and len(backlogs) < STEP_TENANTS and (cost := cost + queue[0].cost) <= STEP_COST:
        backlogs.append(queue.popleft())
    return backlogs


def _assign_positions(
    backlogs: list[_Backlog], feeds: list[Row], pending: list[list[Row]]
) -> Iterator[Publication]:
    cost = byte_count = 0
    for backlog, feed, chunks in zip(backlogs, feeds, pending, strict=True):
        head = feed["head"]
        for chunk in chunks:
            headers = parse_summary(chunk["summary"], head + 1)
            yield Publication(backlog.tenant_id, chunk["serial"], headers)
            head += len(headers)
            cost += len(headers) * backlog.event_cost
            byte_count += sum(header.size for header in headers)
            if cost >= STEP_COST or byte_count >= STEP_BYTES:
                break
