"""A job is one request's operation. A group is jobs that can share a transaction."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from backends.sql import BoundStatement
from saas.errors import Outcome, Problem, Result
from saas.pipeline.idempotency import IdempotencyChecker, ReadResult
from saas.pipeline.operation import AnyOperation, Change, Decision, Event, Rejection
from saas.pipeline.outbox import EncodedEvent
from saas.request_metrics import RequestMetrics

type JobResult = Outcome | Exception


class JobWrites(NamedTuple):
    """What to commit for a decision, and the job's result once that is committed."""

    writes: list[BoundStatement]
    result: Outcome | Problem
    events: Sequence[EncodedEvent] = ()


class Job:
    def __init__(
        self,
        operation: AnyOperation,
        metrics: RequestMetrics,
        check_limits: Callable[[], Problem | None] = lambda: None,
    ) -> None:
        """A problem from `check_limits` rejects the job, unless its Idempotency-Key is stored.

        Raises `FORBIDDEN` if the content of `operation` names a store that the caller lacks.
        """
        self.operation, self.metrics = operation, metrics
        metrics.business_key = operation.get_business_key()
        self.checker = IdempotencyChecker(operation, metrics.caller, check_limits)
        self.optimistic_read = self.checker.get_optimistic_read()
        """A job that has one depends on no other such job, unless they share a resource."""
        self.group_kind = "" if self.optimistic_read else operation.name
        """Only jobs of one kind share a commit, as resources don't show all other dependencies."""
        self.record_resources = operation.get_lock_resources(None)
        self.resources = self.record_resources + self.checker.resources
        """All that it locks: also its Idempotency-Key, or its deduplication entry."""
        self.unlocked_keys: list[Hashable] = []
        """What else it may have in common with a job of its kind."""
        if not self.optimistic_read:
            self._set_unlocked_keys(None)
        self._unresolved_keys = self.unlocked_keys if self.needs_unlocked_read else []

    @property
    def needs_unlocked_read(self) -> bool:
        return self.operation.requires_read_before_lock and not self.record_resources

    def update_resources(self, read: ReadResult) -> bool:
        """Return whether `read` requires other locks: a repair may have moved to another asset."""
        self._set_unlocked_keys(read.state)
        if read.key_row:
            if record_id := read.key_row["record_id"]:
                self.unlocked_keys.append(record_id)
            return False
        required = self.operation.get_lock_resources(read.state)
        if set(required).issubset(self.record_resources):
            return False
        self.record_resources, self.resources = required, required + self.checker.resources
        return True

    def _set_unlocked_keys(self, state: Any) -> None:
        # The business key of an update is its record's id. The audit log detects repeats by it.
        resources = self.operation.get_unlocked_resources(state)
        self.unlocked_keys = [self.metrics.business_key, *resources]

    @property
    def mutex_keys(self) -> list[Hashable]:
        """The first is shared only by requests for exactly the same locks."""
        first_key = tuple(self.record_resources) or self.operation.fingerprint
        return [first_key, *self.resources, *self._unresolved_keys]

    def build_writes(self, read: ReadResult, decision: Decision[Any]) -> JobWrites:
        origin, record_type = self.metrics.origin, self.operation.record_type
        if isinstance(decision, Rejection):
            return JobWrites(*self.checker.build_rejection_writes(read, decision, origin))
        data = record_type.serialize(decision.record)
        writes = self.checker.build_success_writes(read, decision, origin)
        if not isinstance(decision, Change):
            return JobWrites(writes, Outcome(Result.REPLAYED, data, decision.matched_by))
        events = [
            *map(self._encode_event, decision.preceding_events),
            record_type.encode_event(decision.event_name, data, origin.actor),
            *map(self._encode_event, decision.related_events),
        ]
        outcome = Outcome(self.operation.success_result, data)
        return JobWrites([*writes, *decision.writes], outcome, events)

    def _encode_event(self, event: Event[Any]) -> EncodedEvent:
        record_type, actor = event.record_type, self.metrics.origin.actor
        data = record_type.serialize(event.record)
        return record_type.encode_event(event.event_name, data, actor)


class Group:
    """One tenant's jobs that are independent, so that they can share a transaction."""

    _resource_count: int

    def __init__(self, first: Job, max_resources: int, *, is_ordered: bool = False) -> None:
        """`is_ordered` means that no job may commit before an earlier one, as in a batch."""
        self._max_resources, self.is_ordered = max_resources, is_ordered
        self._max_jobs = (
            max_resources if first.optimistic_read else first.operation.max_reading_jobs
        )
        self._reset(first)

    def try_add(self, job: Job) -> bool:
        resource_count = self._resource_count + (len(job.resources) or 1)
        if resource_count > self._max_resources or len(self.jobs) >= self._max_jobs:
            return False
        keys = [*job.resources, *job.unlocked_keys]
        if job.group_kind != self.jobs[0].group_kind or not self._keys.isdisjoint(keys):
            return False
        self.jobs.append(job)
        self._keys.update(keys)
        self._resource_count = resource_count
        return True

    def remove_dependent_jobs(self) -> None:
        """Call it after `Job.update_resources`. The first job always stays."""
        first, *others = self.jobs
        self._reset(first)
        for job in others:
            if not self.try_add(job) and self.is_ordered:
                return

    def _reset(self, first: Job) -> None:
        self.jobs = [first]
        self._keys = {*first.resources, *first.unlocked_keys}
        self._resource_count = len(first.resources) or 1
