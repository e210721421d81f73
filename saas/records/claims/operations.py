"""Invariant: a scope and key have at most one claim that is held or completed.

A new claim is inserted as the attempt after the latest, which must be released, or expire in the
same commit. So the unique index on `attempt` admits one successor for each claim.
"""

from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

from backends import Resource
from backends.sql import BoundStatement
from backends.sql.ids import generate_row_identity
from saas.errors import INVALID_STATE, ErrorCode, create_conflict_code
from saas.pipeline import (
    Change,
    Comparison,
    Create,
    Decision,
    Event,
    NoContent,
    Rejection,
    Replay,
    Update,
)
from saas.pipeline.idempotency_keys import KEY_REQUIRED
from saas.pipeline.operation import Fields, UpdateState, get_first
from saas.pipeline.readers import Reader, read_rows
from saas.pipeline.records import RecordType
from saas.records.claims import models
from saas.records.claims.models import (
    Claim,
    ClaimContent,
    Completion,
    Extension,
    NewClaim,
    compute_scope_digest,
)
from saas.records.claims.schemas import ClaimSchema
from saas.records.mismatches import compare_fields, reject_mismatch
from saas.values.codes import normalize_label
from saas.values.documents import normalize_document
from saas.values.placeholders import validate_identifier
from saas.values.text import NO_METADATA, normalize_metadata
from saas.values.times import format_timestamp

_EVENT_NAMES = ("created", "extended", "completed", "released", "expired")
CLAIM = RecordType[Claim]("claim", ClaimSchema(), _EVENT_NAMES, models.BY_ID)
CLAIM_TAKEN = create_conflict_code("claim_taken", "Another claim holds the key")
CLAIM_MISMATCH = create_conflict_code("claim_mismatch", "The claim has another result")
LEASE_LOST = create_conflict_code("lease_lost", "Another attempt has taken over the key")


@dataclass(frozen=True, slots=True)
class Clock:
    """A reading of the database's clock. All are equal, so that a reread confirms a rejection."""

    now_ms: int = field(compare=False)


class KeyState(NamedTuple):
    latest: Claim | None = None
    clock: Clock | None = None
    """`None` in the optimistic state."""

    @property
    def has_lease_ended(self) -> bool:
        latest, clock = self
        if not (latest and clock and latest["status"] == "held" and latest["expires_ms"]):
            return False
        return latest["expires_ms"] <= clock.now_ms


class CreateClaim(Create[NewClaim, KeyState, Claim]):
    """Claim a key within a scope. Send an Idempotency-Key, or your own id in `metadata`."""

    name = "claim.create"
    record_type = CLAIM
    rejections = (CLAIM_TAKEN,)
    has_deduplication_window = True
    identifier_fields = ("scope", "key")

    def get_fingerprint_content(self) -> object:
        content = self.content
        scope, metadata = normalize_label(content["scope"]), normalize_metadata(content["metadata"])
        lease = [content["lease_seconds"]] if content["lease_seconds"] else []
        return [scope, content["key"], metadata, *lease]

    def validate(self, state: KeyState) -> dict[str, list[str]]:
        return validate_identifier(self.content, "key")

    def get_business_key(self) -> str:
        return _build_business_key(self.content)

    def compare(self, record: Claim) -> Comparison:
        stored_content = {name: value for name, value in self.content.items() if name in record}
        return compare_fields(stored_content, record)

    def get_optimistic_state(self) -> KeyState:
        return KeyState()

    def is_key_released(self, record: Claim) -> bool:
        return record["status"] == "released"

    def get_lock_resources(self, state: KeyState | None) -> list[Resource]:
        return [_build_key_resource(self.content)]

    def read_state(self) -> Reader[KeyState]:
        scope_digest = compute_scope_digest(self.content["scope"])
        query = models.LATEST(scope_digest=scope_digest, key=self.content["key"])
        claims, (clock,) = yield from read_rows(query, models.NOW())
        return KeyState(get_first(claims), Clock(**clock))

    def decide(self, state: KeyState) -> Decision[Claim]:
        if rejection := self._require_idempotency_key():
            return rejection
        latest = state.latest
        if latest and latest["status"] != "released" and not state.has_lease_ended:
            return Replay(latest) if self._is_duplicate(latest) else _reject_taken(latest)
        claim, insert = self._build_claim(state)
        if latest and state.has_lease_ended:
            expired, update = _build_update({**latest, "status": "expired"})
            expiry = Event(CLAIM, "expired", expired)
            return Change("created", claim, [update, insert], preceding_events=[expiry])
        return Change("created", claim, [insert])

    def _require_idempotency_key(self) -> Rejection | None:
        if self.preconditions.key:
            return None
        if self.content["lease_seconds"]:
            detail = "lease_seconds requires an Idempotency-Key: a new one for each attempt."
        elif normalize_metadata(self.content["metadata"]) == NO_METADATA:
            detail = "Without metadata or an Idempotency-Key, two callers are indistinguishable."
        else:
            return None
        return Rejection(KEY_REQUIRED(detail))

    def _is_duplicate(self, claim: Claim) -> bool:
        """The workers of one job send equal `metadata`, so it cannot identify a lease's holder."""
        if claim["status"] == "held" and (claim["expires_ms"] or self.content["lease_seconds"]):
            return False
        metadata = normalize_metadata(self.content["metadata"])
        return normalize_metadata(claim["metadata"]) == metadata != NO_METADATA

    def _build_claim(self, state: KeyState) -> tuple[Claim, BoundStatement]:
        content = self.content
        claim: Claim = {
            **generate_row_identity(),
            "scope": content["scope"],
            "scope_digest": compute_scope_digest(content["scope"]),
            "key": content["key"],
            "metadata": content["metadata"],
            "status": "held",
            "attempt": state.latest["attempt"] + 1 if state.latest else 1,
            "expires_ms": None,
            "result": None,
            "version": 1,
        }
        insert = models.INSERT
        if content["lease_seconds"]:
            if state.clock:
                start_ms = state.clock.now_ms
            else:  # The event needs `expires_ms` before the only round trip.
                start_ms, insert = claim["created_ms"], models.INSERT_IF_SYNCHRONIZED
            claim["expires_ms"] = start_ms + content["lease_seconds"] * 1000
        return claim, insert(**claim)


class _UpdateClaim[Content: Fields, Related = None](Update[Content, Claim, Related]):
    """Locks the scope and key instead of the row, as a takeover does."""

    record_type = CLAIM
    table = models.claims
    rejections: ClassVar[tuple[ErrorCode, ...]] = (LEASE_LOST, INVALID_STATE)
    requires_read_before_lock = True
    identifier_fields = CreateClaim.identifier_fields

    def get_lock_resources(self, state: UpdateState[Claim, Related] | None) -> list[Resource]:
        return [_build_key_resource(state.record)] if state else []


class CompleteClaim(_UpdateClaim[Completion]):
    """Complete a claim, with an optional `result`. Its key can never be claimed again."""

    name = "claim.complete"
    rejections = (*_UpdateClaim.rejections, CLAIM_MISMATCH)

    def get_fingerprint_content(self) -> object:
        return normalize_document(self.content["result"])

    def decide_update(self, claim: Claim, related: None) -> Decision[Claim]:
        result = self.content["result"]
        if claim["status"] == "held":
            return _build_change("completed", {**claim, "status": "completed", "result": result})
        if claim["status"] != "completed":
            return _reject_not_held(claim)
        if normalize_document(claim["result"]) == normalize_document(result):
            return Replay(claim)
        return reject_mismatch(CLAIM_MISMATCH, "completion", claim["id"], ["result"])


class ExtendClaim(_UpdateClaim[Extension, Clock]):
    """Make a claim's lease end `lease_seconds` from now. Send a new Idempotency-Key each time."""

    name = "claim.extend"
    has_deduplication_window = True

    def read_related(self, claim: Claim) -> Reader[Clock]:
        ((clock,),) = yield from read_rows(models.NOW())
        return Clock(**clock)

    def decide_update(self, claim: Claim, clock: Clock | None) -> Decision[Claim]:
        if claim["status"] != "held":
            return _reject_not_held(claim)
        if claim["expires_ms"] is None:
            detail = "The claim has no lease, so it never expires."
            return Rejection(INVALID_STATE(detail, existing_id=claim["id"]))
        assert clock is not None
        expires_ms = clock.now_ms + self.content["lease_seconds"] * 1000
        return _build_change("extended", {**claim, "expires_ms": expires_ms})


class ReleaseClaim(_UpdateClaim[NoContent]):
    """Release a claim, and free its key."""

    name = "claim.release"

    def decide_update(self, claim: Claim, related: None) -> Decision[Claim]:
        if claim["status"] == "held":
            return _build_change("released", {**claim, "status": "released"})
        return Replay(claim) if claim["status"] == "released" else _reject_not_held(claim)


def _build_business_key(claim: ClaimContent) -> str:
    return f"{normalize_label(claim['scope'])}/{claim['key']}"


def _build_key_resource(claim: ClaimContent) -> Resource:
    return Resource("claim_key", _build_business_key(claim))


def _build_update(claim: Claim) -> tuple[Claim, BoundStatement]:
    """`claim` has the new values, and the `version` that was read."""
    update = models.UPDATE(**claim, expected_version=claim["version"], expect=1)
    return {**claim, "version": claim["version"] + 1}, update


def _build_change(event_name: str, claim: Claim) -> Change[Claim]:
    updated, update = _build_update(claim)
    return Change(event_name, updated, [update])


def _reject_taken(claim: Claim) -> Rejection:
    detail, members = "Another claim holds this key.", {"existing_id": claim["id"]}
    if claim["status"] == "completed":
        detail = "A completed claim holds this key permanently."
    elif claim["expires_ms"]:
        members["expires_at"] = format_timestamp(claim["expires_ms"])
    return Rejection(CLAIM_TAKEN(detail, **members))


def _reject_not_held(claim: Claim) -> Rejection:
    if claim["status"] == "expired":
        detail = f"The lease of attempt {claim['attempt']} ended, and another attempt took over."
        return Rejection(LEASE_LOST(detail, existing_id=claim["id"]))
    return Rejection(INVALID_STATE(f"The claim is {claim['status']}.", existing_id=claim["id"]))
