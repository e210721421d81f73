"""Groups jobs into transactions: concurrent single requests, or the items of a batch."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from backends import LockStrategy, LockTimeout
from backends.errors import ConcurrencyError, DatabaseUnavailable
from backends.sql import Database
from saas.admission import AdmissionContext
from saas.errors import Outcome, Problem, Result
from saas.log import describe_error, log_event
from saas.pipeline.executor import GroupSplit, TransactionExecutor
from saas.pipeline.group_commit import GroupCommit
from saas.pipeline.job import Group, Job, JobResult
from saas.pipeline.operation import AnyOperation
from saas.request_metrics import RequestMetrics

MAX_BATCH_RESOURCES = 1000
"""In one transaction of a batch. They count against the database's limits on locks."""


class Batcher:
    def __init__(self, database: Database, strategies: Mapping[str, LockStrategy]) -> None:
        self._database, self._strategies = database, strategies
        self.active_requests: dict[RequestMetrics, float] = {}
        """The writes in progress, each with its start by `time.monotonic()`."""
        self._group_commits: defaultdict[tuple[int, str], GroupCommit] = defaultdict(GroupCommit)
        """By tenant and `Job.group_kind`."""
        self._retry_streams: set[tuple[int, str]] = set()
        """The tenant and operation of recent jobs that were not all new.

        Retries come in runs, and an optimistic attempt only saves time if every job is new.
        """

    def submit(self, operation: AnyOperation, admission: AdmissionContext) -> Outcome:
        """Raises a `Problem` for a rejection, or one of `backends.errors`."""
        metrics, tenant = admission.metrics, operation.tenant
        job, metrics.strategy = Job(operation, metrics), tenant.lock_strategy
        self.active_requests[metrics] = start = time.monotonic()
        deadline = start + tenant.lock_wait_ms / 1000
        try:
            _acquire_mutex(job, admission, deadline)
            group_commit = self._group_commits[tenant.id, job.group_kind]
            group = group_commit.join(job, admission)
            if group.jobs[0] is job:
                try:
                    group_commit.wait_for_start(group)
                    admission.job_count = len(group.jobs)
                    results = self._execute(group, admission, deadline)
                    group.results = dict(zip(group.jobs, results, strict=True))
                except GroupSplit:
                    pass
                finally:
                    group_commit.finish(group)
            if job in group.results:
                return _unwrap_result(group.results[job])
            admission.renew_permit()
            return _unwrap_result(self._execute(Group(job, 0), admission, deadline)[0])
        finally:
            admission.release_mutex()
            del self.active_requests[metrics]

    def submit_batch(
        self, jobs: Iterable[Job], admission: AdmissionContext
    ) -> Iterator[tuple[Job, JobResult]]:
        """Yield each job with the result that it would have alone, after the jobs before it.

        It stops after a result that is busy or failed. The jobs share one `lock_wait_ms`.
        """
        for whole in _iter_groups(jobs):
            stack = [whole]
            while stack:
                group = stack.pop()
                part = list(group.jobs)
                try:
                    results = self._execute_batch_part(group, admission)
                except GroupSplit:
                    halves = part[: len(part) // 2], part[len(part) // 2 :]
                    stack += reversed([*_iter_groups(half) for half in halves])
                    continue
                except Problem as problem:  # It got no permit.
                    results = [problem]
                yield from zip(part, results, strict=False)
                if not _is_final(results[-1]):
                    return
                # The executor has removed these, and updated their resources.
                stack += reversed(list(_iter_groups(part[len(results) :])))

    @contextmanager
    def track_request(self, metrics: RequestMetrics) -> Iterator[None]:
        self.active_requests[metrics] = time.monotonic()
        try:
            yield
        finally:
            del self.active_requests[metrics]

    def _execute_batch_part(self, group: Group, admission: AdmissionContext) -> Sequence[JobResult]:
        first = group.jobs[0]
        batch, metrics, tenant = admission.metrics, first.metrics, first.operation.tenant
        if batch.strategy:  # An earlier part has run.
            admission.renew_permit()
        deadline = time.monotonic() + (tenant.lock_wait_ms - batch.lock_wait_ms) / 1000
        # Not zero after a split.
        lock_wait_ms, database_ms = metrics.lock_wait_ms, metrics.database_ms
        try:
            with self.track_request(metrics):
                return self._execute(group, admission, deadline)
        finally:
            admission.release_mutex()
            batch.lock_wait_ms += metrics.lock_wait_ms - lock_wait_ms
            batch.database_ms += metrics.database_ms - database_ms
            batch.strategy = metrics.strategy

    def _execute(
        self, group: Group, admission: AdmissionContext, deadline: float
    ) -> Sequence[JobResult]:
        """Raises `GroupSplit` if several jobs meet an error that may belong to only one."""
        jobs = group.jobs
        streams = {(job.operation.tenant.id, job.operation.name) for job in jobs}
        is_optimistic = bool(jobs[0].optimistic_read) and streams.isdisjoint(self._retry_streams)
        executor = TransactionExecutor(self._database, self._strategies, group, admission, deadline)
        try:
            results = executor.execute(is_optimistic=is_optimistic)
        except Exception as error:
            self._retry_streams |= streams
            if isinstance(error, GroupSplit):
                raise
            if len(group.jobs) > 1 and not isinstance(error, DatabaseUnavailable):
                if not isinstance(error, LockTimeout | ConcurrencyError):
                    log_event("group_error", cause=describe_error(error))
                raise GroupSplit from None
            if isinstance(error, LockTimeout):
                jobs[0].metrics.incidents.append("timeout")
            return [error] * len(group.jobs)
        if all(
            isinstance(result, Outcome) and result.result is Result.CREATED for result in results
        ):
            self._retry_streams -= streams
        else:
            self._retry_streams |= streams
        return results


def _acquire_mutex(job: Job, admission: AdmissionContext, deadline: float) -> None:
    """Wait before joining a group, so that a hot key delays no other job of the group."""
    start = time.monotonic()
    try:
        admission.acquire_mutex(job.mutex_keys, deadline)
    except LockTimeout:
        job.metrics.incidents.append("timeout")
        raise
    finally:
        job.metrics.lock_wait_ms += (time.monotonic() - start) * 1000
    admission.acquire_permit()


def _iter_groups(jobs: Iterable[Job]) -> Iterator[Group]:
    """Start a new group at each job that may depend on an earlier job of the current one."""
    group = None
    for job in jobs:
        if group is None or not group.try_add(job):
            if group:
                yield group
            group = Group(job, MAX_BATCH_RESOURCES, is_ordered=True)
    if group:
        yield group


def _unwrap_result(result: JobResult) -> Outcome:
    if isinstance(result, Exception):
        raise result
    return result


def _is_final(result: JobResult) -> bool:
    if isinstance(result, Problem):
        return result.code.result not in (Result.BUSY, Result.FAILED)
    return isinstance(result, Outcome)
