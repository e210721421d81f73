"""What the pipeline adds to operations: store access, Idempotency-Keys, deduplication, If-Match."""

from collections.abc import Callable
from typing import Any, NamedTuple

from backends import Resource
from backends.sql import BoundStatement, Row
from backends.sql.ids import compute_digest
from saas.errors import VERSION_MISMATCH, Match, Problem, build_validation_problem
from saas.pipeline import auditing, deduplication, idempotency_keys
from saas.pipeline.idempotency_keys import KEY_REQUIRED, build_key_insert
from saas.pipeline.operation import (
    AnyOperation,
    Change,
    Create,
    Decision,
    Rejection,
    Replay,
    Update,
)
from saas.pipeline.readers import Reader, append_queries
from saas.pipeline.store_access import build_forbidden_problem, has_store_access, is_restricted
from tenants import Caller, Origin


class ReadResult(NamedTuple):
    state: Any
    """The operation's own. `None` if `key_row` or `is_forbidden` is set, which decides alone."""
    key_row: Row | None = None
    entry: deduplication.Entry | None = None
    is_forbidden: bool = False
    """Whether the operation's record belongs to a store that the caller lacks."""


class IdempotencyChecker:
    """Wraps one operation's `read_state` and `decide`."""

    def __init__(
        self,
        operation: AnyOperation,
        caller: Caller | None,
        check_limits: Callable[[], Problem | None],
    ) -> None:
        if not has_store_access(caller, operation.get_store_code(None)):
            raise build_forbidden_problem()
        self._operation, self._caller, self._check_limits = operation, caller, check_limits
        self._create = operation if isinstance(operation, Create) else None
        self._key_digest, self._window_ms = "", 0
        self._queries: list[BoundStatement] = []
        self.resources: list[Resource] = []
        """To lock, in addition to the operation's own."""
        key, legacy_key, versions = operation.preconditions
        window_ms = operation.tenant.duplicate_window_s * 1000
        is_unconditional = self._create is not None or versions is None
        if key:
            self._key_digest = compute_digest(key)
            self._queries = [idempotency_keys.FIND(key_digest=self._key_digest)]
            if legacy_key:
                self._queries.append(idempotency_keys.FIND(key_digest=compute_digest(legacy_key)))
            self.resources = [Resource("idempotency_key", self._key_digest)]
        elif operation.has_deduplication_window and window_ms and is_unconditional:
            self._window_ms = window_ms
            self._queries = [deduplication.FIND(fingerprint=operation.fingerprint)]
            self.resources = [Resource("fingerprint", operation.fingerprint)]

    def get_optimistic_read(self) -> ReadResult | None:
        """Return what a new request would read, if constraints reject any other request."""
        if self._create is None or self._create.preconditions.legacy_key:
            return None
        state = self._create.get_optimistic_state()
        return None if state is None else ReadResult(state)

    def read_state(self) -> Reader[ReadResult]:
        # `_queries` go last, so that they see every commit that the operation's queries saw.
        state, rows = yield from append_queries(self._operation.read_state(), self._queries)
        if not has_store_access(self._caller, self._operation.get_store_code(state)):
            return ReadResult(None, is_forbidden=True)
        if not rows:
            return ReadResult(state)
        if self._key_digest:
            return ReadResult(None, key_row=rows[0])
        return ReadResult(state, entry=deduplication.Entry.from_row(rows[0], self._window_ms))

    def decide(self, read: ReadResult) -> Reader[Decision[Any]]:
        if read.is_forbidden:
            return Rejection(build_forbidden_problem(), is_stored=False)
        if read.key_row:
            decision = yield from self._decide_by_key(read.key_row)
        elif problem := self._check_limits():
            decision = Rejection(problem, is_stored=False)
        elif isinstance(decision := self._operation.decide(read.state), Replay):
            pass
        elif retry_decision := (yield from self._decide_by_entry(read.entry)):
            decision = retry_decision
        else:
            decision = self._check_new_request(read, decision) or decision
        if isinstance(decision, Rejection) and not decision.problem.is_replayed:
            return (yield from auditing.add_audit_details(decision, self._operation, read.state))
        return decision

    def build_success_writes(
        self, read: ReadResult, decision: Change[Any] | Replay[Any], origin: Origin
    ) -> list[BoundStatement]:
        """Return the writes by which a retry of this request will be recognized."""
        operation, record_id = self._operation, decision.record["id"]
        if self._window_ms:
            return [deduplication.build_entry_write(operation.fingerprint, record_id, read.entry)]
        if not self._key_digest or read.key_row:
            return []
        key = self._key_digest, operation.fingerprint, record_id
        if isinstance(decision, Change):
            return [build_key_insert(*key, is_permanent=decision.has_permanent_key)]
        writes = [build_key_insert(*key, matched_by=Match.CONTENT)]
        if self._create:  # To the client it is a new action, so it may have reused a number.
            details = auditing.describe_operation(operation, decision.record)
            details |= self._describe_key(record_id)
            writes += auditing.build_audit_writes("replayed_under_new_key", origin, details)
        return writes

    def build_rejection_writes(
        self, read: ReadResult, rejection: Rejection, origin: Origin
    ) -> tuple[list[BoundStatement], Problem]:
        """Return the writes that audit it and make it final for the key, and the response."""
        problem, writes = rejection.problem, []
        if self._key_digest and not read.key_row and rejection.is_stored:
            problem = idempotency_keys.mark_final(problem)
            writes = [build_key_insert(self._key_digest, self._hash_content(), rejection=problem)]
        if rejection.audit is not None:
            writes += auditing.build_audit_writes(problem.code.name, origin, rejection.audit)
        return writes, problem

    def _hash_content(self) -> str:
        """A rejection has no record with which `matches_record` could compare a retry."""
        return compute_digest([self._operation.fingerprint, self._operation.get_unhashed_content()])

    def _decide_by_key(self, key_row: Row) -> Reader[Decision[Any]]:
        record_id = key_row["record_id"]
        if key_row["rejection"] and key_row["fingerprint"] == self._hash_content():
            return Rejection(Problem.deserialize(key_row["rejection"]))
        if key_row["fingerprint"] == self._operation.fingerprint:
            record = yield from self._operation.record_type.read(record_id)
            if self._operation.matches_record(record):
                return Replay(record, Match(key_row["matched_by"] or Match.KEY))
        is_visible = yield from self._is_record_visible(record_id)
        problem = idempotency_keys.build_key_reused_problem(record_id if is_visible else "")
        return Rejection(problem, self._describe_key(record_id), is_mismatch=True)

    def _is_record_visible(self, record_id: str) -> Reader[bool]:
        """All stores share the tenant's Idempotency-Keys, so a key's record may be of any store."""
        if not is_restricted(self._caller):
            return True
        record = yield from self._operation.record_type.read(record_id)
        return record is not None and has_store_access(self._caller, record["store_code"])

    def _decide_by_entry(self, entry: deduplication.Entry | None) -> Reader[Decision[Any] | None]:
        """Return `None` unless this repeats a create within the deduplication window."""
        if not ((create := self._create) and entry and entry.is_recent):
            return None
        record: Any = yield from create.record_type.read(entry.record_id)
        if not create.matches_record(record):
            return None
        if not create.is_key_released(record):
            return Replay(record)
        detail = (
            f"A {create.record_type.noun} with this content was just created, and is now "
            f"{record['status']}. This may be a late retry. To create another, send a key."
        )
        return Rejection(KEY_REQUIRED(detail, existing_id=entry.record_id))

    def _check_new_request(self, read: ReadResult, decision: Decision[Any]) -> Rejection | None:
        operation, entry = self._operation, read.entry
        if errors := operation.validate(read.state):
            return Rejection(build_validation_problem(errors), is_stored=False)
        if isinstance(decision, Change) and entry and not entry.is_expired:
            detail = (
                "The same request succeeded in the last 24 hours, so this may be its retry. "
                "To do it a second time, send an Idempotency-Key."
            )
            return Rejection(KEY_REQUIRED(detail, existing_id=entry.record_id))
        versions = operation.preconditions.versions
        if versions is None or not isinstance(operation, Update):
            return None
        record = operation.get_target_record(read.state)
        if record is None or str(record["version"]) in versions:
            return None
        detail = f"The record is at version {record['version']}. Read it again before updating it."
        problem = VERSION_MISMATCH(detail, existing_id=record["id"], version=record["version"])
        return Rejection(problem)

    def _describe_key(self, record_id: str) -> Row:
        return {"idempotency_key": self._operation.preconditions.key, "existing_id": record_id}
