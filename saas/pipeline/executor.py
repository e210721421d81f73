"""Runs jobs in one transaction: lock, read, decide, and commit the writes with key and event."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import chain, compress

from backends import Hold, LockStrategy, LockTimeout, StrategyUnavailable
from backends.errors import ConcurrencyError, DatabaseError
from backends.locks.registry import DEFAULT_STRATEGY
from backends.sql import Database, Transaction
from backends.sql.merging import merge_writes
from saas.admission import AdmissionContext
from saas.errors import Outcome, Problem
from saas.pipeline.idempotency import ReadResult
from saas.pipeline.job import Group, Job
from saas.pipeline.operation import MAX_READING_JOBS, Rejection
from saas.pipeline.outbox import build_outbox_inserts
from saas.pipeline.readers import run_readers
from saas.request_metrics import Incident

MAX_ATTEMPTS = 20
"""A concurrent request commits for each failed attempt, so a working lock needs at most three."""
GROUP_LOCK_TIMEOUT_MS = 50
"""How long several jobs wait for a lock that only one of them may need."""


class GroupSplit(Exception):
    """The jobs cannot share a transaction. Nothing was written."""


class _StaleRead(Exception):
    """The attempt must restart, with other locks or from a new read."""


class TransactionExecutor:
    """Executes a group, once. A single request is a group of one.

    It removes from the group each job that a read shows to depend on an earlier one.
    """

    def __init__(
        self,
        database: Database,
        strategies: Mapping[str, LockStrategy],
        group: Group,
        admission: AdmissionContext,
        deadline: float,
    ) -> None:
        self._database, self._strategies, self._group = database, strategies, group
        self._admission, self._deadline = admission, deadline
        self._run_readers = partial(run_readers, should_merge=database.driver.can_merge)
        self._tenant = self._jobs[0].operation.tenant
        self._strategy_name = self._jobs[0].metrics.strategy or self._tenant.lock_strategy
        self._holds_strategy_lock = self._waits_for_strategy = False
        self._lock_wait_ms = self._fallback_wait_ms = self._database_ms = 0.0
        self._incidents: list[Incident] = []

    @property
    def _jobs(self) -> list[Job]:
        return self._group.jobs

    @property
    def _is_group(self) -> bool:
        return len(self._group.jobs) > 1

    def execute(self, *, is_optimistic: bool) -> list[Outcome | Problem]:
        """Return each remaining job's result. If `is_optimistic`, it first tries without a read."""
        attempt_count = 0
        try:
            self._resolve_lock_resources()
            while (attempt_count := attempt_count + 1) <= MAX_ATTEMPTS:
                if not is_optimistic and len(self._jobs) > MAX_READING_JOBS:
                    raise GroupSplit
                try:
                    with self._begin_transaction() as transaction:
                        return self._run_attempt(transaction, is_optimistic)
                except _StaleRead:
                    is_optimistic = self._waits_for_strategy = False  # It holds a permit again.
                except LockTimeout:
                    if self._is_group or time.monotonic() >= self._deadline:
                        raise
                    self._waits_for_strategy |= not self._holds_strategy_lock
                    self._admission.release_permit(is_blocked=self._holds_strategy_lock)
                    attempt_count = 0
                except StrategyUnavailable:
                    # Others may hold the other kind of lock. The constraints exclude them.
                    self._strategy_name, self._waits_for_strategy = DEFAULT_STRATEGY, False
                    self._fallback_wait_ms = self._lock_wait_ms
                    self._incidents.append("fallback")
                except ConcurrencyError as error:
                    # A violation on the optimistic insert indicates a client retry, not a race.
                    if not is_optimistic or error.reason == "deadlock":
                        self._incidents.append(error.reason)
                        if self._is_group:
                            raise
                    is_optimistic = self._waits_for_strategy = False
        finally:
            self._record_metrics()
        if (violation_count := self._incidents.count("check_violation")) >= MAX_ATTEMPTS - 1:
            raise DatabaseError(
                f"{self._jobs[0].operation.name} violated a check constraint in "
                f"{violation_count} of {MAX_ATTEMPTS} attempts"
            )
        raise LockTimeout

    def _run_attempt(
        self, transaction: Transaction, is_optimistic: bool
    ) -> list[Outcome | Problem]:
        send = transaction.run
        if is_optimistic:
            reads = [job.optimistic_read for job in self._jobs if job.optimistic_read]
        else:
            reads = self._run_readers([job.checker.read_state() for job in self._jobs], send)
            if not self._jobs[0].optimistic_read:  # Otherwise no resource depends on the state.
                reads = self._check_lock_resources(dict(zip(self._jobs, reads, strict=True)))
        jobs = self._jobs
        pairs = list(zip(jobs, reads, strict=True))
        decisions = self._run_readers([job.checker.decide(read) for job, read in pairs], send)

        # No constraint backs a rejection. If the lock failed, another copy of the request may have
        # committed between two of its queries, so a second read must confirm it.
        rejected = [*compress(pairs, (isinstance(decision, Rejection) for decision in decisions))]
        if rejected:
            rereads = self._run_readers([job.checker.read_state() for job, _ in rejected], send)
            if rereads != [read for _, read in rejected]:
                raise _StaleRead

        built = map(Job.build_writes, jobs, reads, decisions, strict=True)
        writes, results, events = zip(*built, strict=True)
        if any(writes):
            merged = merge_writes(writes, should_merge=self._database.driver.can_merge)
            transaction.commit(*merged, *build_outbox_inserts(chain.from_iterable(events)))
        elif any(isinstance(result, Outcome) or result.is_replayed for result in results):
            transaction.wait_for_replication()
        return list(results)

    def _resolve_lock_resources(self) -> None:
        if jobs := [job for job in self._jobs if job.needs_unlocked_read]:
            with self._database.transaction(self._tenant.id) as transaction:
                readers = [job.operation.read_lock_state() for job in jobs]
                states = self._run_readers(readers, transaction.read_autocommit)
            self._database_ms += transaction.database_ms
            for job, state in zip(jobs, states, strict=True):
                job.update_resources(ReadResult(state))
            self._remove_dependent_jobs()

    def _remove_dependent_jobs(self) -> None:
        was_group = self._is_group
        self._group.remove_dependent_jobs()
        if was_group and not self._is_group and not self._group.is_ordered:
            # Alone it could wait until its deadline, while the removed requests wait for it.
            raise GroupSplit

    def _check_lock_resources(self, reads: dict[Job, ReadResult]) -> list[ReadResult]:
        """Return the reads of the jobs that remain in the group, if those hold all their locks."""
        unlocked_jobs = {job for job, read in reads.items() if job.update_resources(read)}
        self._remove_dependent_jobs()
        if not unlocked_jobs.isdisjoint(self._jobs):
            raise _StaleRead
        return [reads[job] for job in self._jobs]

    @contextmanager
    def _begin_transaction(self) -> Iterator[Transaction]:
        """Yield a transaction whose first round trip takes the locks."""
        strategy = self._strategies.get(self._strategy_name)
        if strategy is None:  # Its package is not installed on this node.
            raise StrategyUnavailable
        tenant_id, admission, deadline = self._tenant.id, self._admission, self._deadline
        metrics, resources = self._jobs[0].metrics, [*job.resources for job in self._jobs]
        hold, self._holds_strategy_lock, inside_seconds = Hold(), False, 0.0
        start, queue_ms = time.monotonic(), admission.metrics.queue_ms
        try:
            if not self._is_group:
                # While it waits for the strategy, only requests for the same locks queue behind it.
                keys = self._jobs[0].mutex_keys
                admission.acquire_mutex(keys[:1] if self._waits_for_strategy else keys, deadline)
            metrics.strategy, metrics.resources = self._strategy_name, resources
            # A wait outside the database must hold no permit, so the first call does not wait.
            with strategy.hold(
                tenant_id, resources, deadline if self._waits_for_strategy else start
            ) as hold:
                metrics.resources, metrics.hold, self._holds_strategy_lock = (), hold, True
                timeout_ms = admission.acquire_permit(deadline)
                timeout_ms = GROUP_LOCK_TIMEOUT_MS if self._is_group else timeout_ms
                entered_at = time.monotonic()
                try:
                    with self._database.transaction(tenant_id, deadline, timeout_ms) as transaction:
                        transaction.queue(hold.statements)
                        metrics.transaction = transaction
                        try:
                            yield transaction
                        finally:
                            metrics.transaction = None
                            self._lock_wait_ms += transaction.lock_wait_ms
                            self._database_ms += transaction.database_ms - transaction.lock_wait_ms
                finally:
                    inside_seconds = time.monotonic() - entered_at
        finally:
            metrics.resources, metrics.hold = (), None
            # It includes the release, which takes a second if Redis hangs.
            outside_ms = (time.monotonic() - start - inside_seconds) * 1000
            self._lock_wait_ms += outside_ms - (admission.metrics.queue_ms - queue_ms)
            if hold.lost:
                self._incidents.append("lease_lost")

    def _record_metrics(self) -> None:
        incidents = self._incidents
        for job in self._jobs:
            metrics = job.metrics
            metrics.strategy = self._strategy_name
            metrics.lock_wait_ms += self._lock_wait_ms
            metrics.fallback_wait_ms += self._fallback_wait_ms
            metrics.database_ms += self._database_ms
            if incidents:
                metrics.incidents += incidents
                # A fallback counts for each job, and any other incident once per transaction.
                incidents = [incident for incident in incidents if incident == "fallback"]
