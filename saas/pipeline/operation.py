"""The operation interface. It is independent of HTTP, lock strategies and database drivers."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, NotRequired, TypedDict, cast

from sqlalchemy import Table

from backends import Resource
from backends.sql import BoundStatement, Row
from backends.sql.ids import RowIdentity, compute_digest
from saas.errors import ErrorCode, Match, Problem, Result
from saas.pipeline.readers import Reader
from saas.pipeline.records import RecordType
from tenants import Tenant

type Fields = Mapping[str, object]

MAX_READING_JOBS, MAX_LARGE_READING_JOBS = 128, 16
"""They bound the memory of one transaction's reads. A large record has up to 1,000 rows."""


class NoContent(TypedDict):
    pass


@dataclass(frozen=True, slots=True)
class Event[Record: RowIdentity]:
    record_type: RecordType[Record]
    event_name: str
    record: Record


@dataclass(frozen=True, slots=True)
class Change[Record: RowIdentity]:
    """Create or update `record`, and emit the event `<noun>.<event_name>`.

    Each of `writes` must fail if the state has changed since `read_state`: through a unique
    index, a check constraint or a guarded statement. That preserves the invariant if a lock is
    lost.
    """

    event_name: str
    record: Record
    writes: Sequence[BoundStatement]
    related_events: Sequence[Event[Any]] = ()
    """Events for other records that `writes` modify."""
    preceding_events: Sequence[Event[Any]] = ()
    """Like `related_events`, but before the event of `record` in the feed."""
    has_permanent_key: bool = False
    """Set if only the Idempotency-Key identifies the change, so that the key must not expire."""


@dataclass(frozen=True, slots=True)
class Replay[Record: RowIdentity]:
    """The request was already applied, and `record` is its result."""

    record: Record
    matched_by: Match = Match.CONTENT


@dataclass(frozen=True, slots=True)
class Rejection:
    problem: Problem
    audit_fields: Mapping[str, object] = field(default_factory=dict)
    """Written to the audit log in addition to `problem.members`. Must not contain metadata."""
    is_mismatch: bool = False
    """Whether the request has the identifiers of the record `existing_id`, but other content."""
    is_stored: bool = True
    """Whether it is stored under the Idempotency-Key. False if only the request is at fault."""
    audit: Mapping[str, object] | None = None
    """The details of the audit entry, if one is written. Set by the pipeline."""


class Comparison(TypedDict):
    """The difference between a request and a record, for the audit log. Omits metadata values."""

    fields: list[str]
    """The names of the fields that differ."""
    sent: Row
    recorded: Row
    metadata_names: NotRequired[list[str]]


type Decision[Record: RowIdentity] = Change[Record] | Replay[Record] | Rejection


class Preconditions(NamedTuple):
    """The `Idempotency-Key` and `If-Match` headers of a request."""

    key: str = ""
    """The Idempotency-Key. Empty if there is none."""
    legacy_key: str = ""
    """The key as release 0.1.0 parsed it, if that differs: it read `k,k` as one key."""
    versions: frozenset[str] | None = None
    """The versions that `If-Match` allows. `None` allows any version."""


def get_first[A](rows: Sequence[A]) -> A | None:
    return rows[0] if rows else None


def omit_defaults(content: Mapping[str, Any], **defaults: object) -> dict[str, Any]:
    """Omit fields at their default, so that a new field does not change stored fingerprints."""
    return {name: value for name, value in content.items() if value != defaults.get(name, ...)}


class Operation[Content: Fields, State, Record: RowIdentity](ABC):
    """One write request. Subclass `Create` or `Update`.

    `Content` is the loaded request body, `State` the result of `read_state`, and `Record` the
    record in the response.
    """

    name: ClassVar[str]
    """Part of stored fingerprints, so it never changes."""
    record_type: ClassVar[RecordType[Record]]
    rejections: ClassVar[tuple[ErrorCode, ...]] = ()
    success_result: ClassVar[Result]
    requires_read_before_lock: ClassVar[bool] = False
    """Whether some requests need `read_lock_state` to determine their lock resources."""
    identifier_fields: ClassVar[tuple[str, ...]] = ()
    """The fields that identify the record to users. Audit entries include them."""
    has_deduplication_window: ClassVar[bool] = False
    """Set if a retry without an Idempotency-Key could apply twice, and so needs deduplication."""
    max_reading_jobs: ClassVar[int] = MAX_READING_JOBS
    """Set it to `MAX_LARGE_READING_JOBS` if a small request can read a large record."""

    def __init__(
        self,
        tenant: Tenant,
        content: Content,
        record_id: str = "",
        preconditions: Preconditions = Preconditions(),  # noqa: B008 (immutable)
    ) -> None:
        self.tenant = tenant
        self.content = content
        self.record_id = record_id
        """The id of the record to update, or of a new record's parent. May be empty."""
        self.preconditions = preconditions
        self._fingerprint = ""

    @property
    def fingerprint(self) -> str:
        """A digest that is equal for two semantically equal requests."""
        if not self._fingerprint:
            content = self.get_fingerprint_content()
            self._fingerprint = compute_digest([self.name, self.record_id, content])
        return self._fingerprint

    def get_fingerprint_content(self) -> object:
        """Return `content` in canonical form, for `fingerprint`."""
        return self.content

    def get_unhashed_content(self) -> object:
        """Return the content that `get_fingerprint_content` omits and `matches_record` compares."""
        return None

    def validate(self, state: State) -> dict[str, list[str]]:
        """Return errors by field name. A replay skips this, as stored records may not pass."""
        return {}

    def matches_record(self, record: Record) -> bool:
        """Compare a request that has the fingerprint of `record` on the unhashed content."""
        return True

    def get_business_key(self) -> str | None:
        """Return the value of the log field `business_key`."""
        return self.record_id

    def get_store_code(self, state: State | None) -> str | None:
        """Return the store that the caller needs access to. Called with `None`, then the state."""
        return cast("str | None", self.content.get("store_code"))

    def get_identifiers(self, record: Record | None = None) -> Row:
        """Return the values of `identifier_fields`, from `content` or else from `record`."""
        sources: tuple[Fields, ...] = (record or {}, self.content)
        return {
            name: row[name] for row in sources for name in self.identifier_fields if row.get(name)
        }

    def get_state_identifiers(self, state: State) -> Row:
        """Return identifiers that the request omits, such as the order of a transaction's id."""
        return {}

    def build_identifiers_query(self, state: State) -> BoundStatement | None:
        """Return a query for identifiers that `state` lacks too. Only a rejection runs it."""
        return None

    def compare(self, record: Record) -> Comparison | None:
        """Compare `content` with `record`, after a mismatch or a reused Idempotency-Key."""
        return None

    def get_unlocked_resources(self, state: State | None) -> list[Resource]:
        """Return what it reads or changes without a lock, and other requests of its class change.

        Two requests that share one never share a commit. Called like `get_lock_resources`.
        """
        return []

    def read_lock_state(self) -> Reader[State]:
        """Read, without a lock, at least the part of the state that determines the resources."""
        return self.read_state()

    @abstractmethod
    def get_lock_resources(self, state: State | None) -> list[Resource]:
        """Return the resources to lock. Called with `None`, and again after `read_state`."""

    @abstractmethod
    def read_state(self) -> Reader[State]:
        """Read the state that `decide` needs. States are compared with `==`."""

    @abstractmethod
    def decide(self, state: State) -> Decision[Record]:
        """Apply the business rule. Does not access the database, and may be called repeatedly."""


class Create[Content: Fields, State, Record: RowIdentity](Operation[Content, State, Record]):
    success_result = Result.CREATED

    def get_optimistic_state(self) -> State | None:
        """Return the state of a new request, or `None` if no constraint would catch a duplicate.

        With this state, the pipeline sends the lock, the writes and the commit without calling
        `read_state`.
        """
        return None

    def is_key_released(self, record: Record) -> bool:
        """Return whether `record` has released its business key, so that it can be reused."""
        return False


class UpdateState[Record, Related](NamedTuple):
    record: Record
    related: Related | None


class Update[Content: Fields, Record: RowIdentity, Related = None](
    Operation[Content, UpdateState[Record, Related] | None, Record]
):
    """Locks and reads the row `record_id` of `table`. If there is none, the state is `None`."""

    success_result = Result.UPDATED
    table: ClassVar[Table]

    def read_related(self, record: Record, /) -> Reader[Related | None]:
        """Read any other state that `decide_update` needs."""
        yield from ()
        return None

    def get_related_resources(self, record: Record, related: Related | None, /) -> list[Resource]:
        """Return the resources to lock in addition to `record`."""
        return []

    @abstractmethod
    def decide_update(self, record: Record, related: Related | None, /) -> Decision[Record]:
        """The writes of a `Change` must fail unless the stored version still equals `record`'s."""

    def get_target_record(self, state: UpdateState[Record, Related] | None) -> Record | None:
        return state.record if state else None

    def get_store_code(self, state: UpdateState[Record, Related] | None) -> str | None:
        record: Fields = self.get_target_record(state) or {}
        return cast("str | None", record.get("store_code"))

    def get_state_identifiers(self, state: UpdateState[Record, Related] | None) -> Row:
        return self.get_identifiers(self.get_target_record(state))

    def get_lock_resources(self, state: UpdateState[Record, Related] | None) -> list[Resource]:
        resource = Resource(self.record_type.noun, self.record_id, self.table)
        return [resource, *self.get_related_resources(*state)] if state else [resource]

    def read_state(self) -> Reader[UpdateState[Record, Related] | None]:
        record = yield from self.record_type.read(self.record_id)
        return UpdateState(record, (yield from self.read_related(record))) if record else None

    def decide(self, state: UpdateState[Record, Related] | None) -> Decision[Record]:
        if state is None:
            return Rejection(self.record_type.build_not_found_error())
        return self.decide_update(*state)


type AnyOperation = Operation[Any, Any, Any]
