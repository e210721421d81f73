"""Lets one tenant's concurrent writes in one process share a commit.

A request without concurrent writes starts at once. Otherwise it opens a group as its leader, and
others join as followers until the event loop is idle. So an idle server adds no latency.
"""

import threading
import time

from backends.concurrency import call_when_idle, create_acquired_lock, create_native_lock
from backends.sql.drivers.base import LOCKS_PER_CONNECTION
from saas.admission import AdmissionContext
from saas.pipeline.job import Group, Job, JobResult

MAX_IN_FLIGHT = 2
HIGH_LATENCY_SECONDS, HIGH_LATENCY_MAX_RESOURCES = 0.004, 8
"""Above this commit latency, a group is capped at that many resources, to overlap CPU and I/O."""
MAX_WAIT_SECONDS = 0.008
"""For an event loop that is never idle, or slow commits in flight."""
BLOCKED_SECONDS = 0.1
"""An older commit may be waiting for a lock, and no longer counts as in flight."""


class CommitGroup(Group):
    """Its first job is the leader's, which executes all of them."""

    def __init__(self, leader: Job, max_resources: int) -> None:
        super().__init__(leader, max_resources)
        self.start_signal: threading.Lock | None = None
        """`None` if it starts at once."""
        self.follower_signals: list[threading.Lock] = []
        self.is_complete = False
        """The event loop has been idle, so every request that has arrived has joined."""
        self.results: dict[Job, JobResult] = {}
        """A job has none if the group was split, or if the job was removed from it."""


class GroupCommit:
    """One tenant's groups of one `Job.group_kind`."""

    def __init__(self) -> None:
        self._lock = create_native_lock()
        self._open_group: CommitGroup | None = None
        self._start_times: dict[CommitGroup, float] = {}
        self._commit_seconds = 0.0
        self._has_concurrent_writes = False

    def join(self, job: Job, admission: AdmissionContext) -> CommitGroup:
        """A follower returns once its group has finished. A leader must call `finish`."""
        with self._lock:
            if not ((group := self._open_group) and group.try_add(job)):
                return self._create_group(job)
            group.follower_signals.append(signal := create_acquired_lock())
        admission.release_connection()
        signal.acquire()
        return group

    def wait_for_start(self, group: CommitGroup) -> None:
        def start_if_below_limit() -> None:
            with self._lock:
                group.is_complete = True
                if self._open_group is group and self._count_in_flight() < MAX_IN_FLIGHT:
                    self._start_open_group()

        if group.start_signal is None:
            return
        try:
            with call_when_idle(start_if_below_limit):
                group.start_signal.acquire(timeout=MAX_WAIT_SECONDS)
        finally:
            with self._lock:
                if self._open_group is group:
                    self._start_open_group()

    def finish(self, group: CommitGroup) -> None:
        with self._lock:
            duration = time.monotonic() - self._start_times.pop(group)
            if group.is_complete:  # Otherwise it includes the CPU time of other requests.
                self._commit_seconds = min(
                    duration, self._commit_seconds + HIGH_LATENCY_SECONDS / 8
                )
            self._has_concurrent_writes = bool(self._open_group or group.follower_signals)
            if self._open_group and self._open_group.is_complete:
                self._start_open_group()  # First, so that the database works while we respond.
        for signal in group.follower_signals:
            signal.release()

    def _create_group(self, leader: Job) -> CommitGroup:
        is_high_latency = self._commit_seconds > HIGH_LATENCY_SECONDS
        max_resources = HIGH_LATENCY_MAX_RESOURCES if is_high_latency else LOCKS_PER_CONNECTION
        group = CommitGroup(leader, max_resources)
        if self._has_concurrent_writes or (self._start_times and self._count_in_flight()):
            self._start_open_group()  # It is full, or `leader` depends on one of its jobs.
            self._open_group, group.start_signal = group, create_acquired_lock()
        else:
            self._start_times[group], group.is_complete = time.monotonic(), True
        return group

    def _count_in_flight(self) -> int:
        cutoff = time.monotonic() - BLOCKED_SECONDS
        return sum(start > cutoff for start in self._start_times.values())

    def _start_open_group(self) -> None:
        if (group := self._open_group) and group.start_signal:
            self._start_times[group], self._open_group = time.monotonic(), None
            group.start_signal.release()
