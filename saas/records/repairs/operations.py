"""Invariant: a fixed asset has at most one open repair, after any create, edit or reopen."""

from abc import abstractmethod
from typing import ClassVar

from backends import Resource
from backends.sql.ids import generate_row_identity, get_time_ms
from saas.errors import INVALID_STATE, build_validation_problem, create_conflict_code
from saas.pipeline import Change, Comparison, Create, Decision, NoContent, Rejection, Replay, Update
from saas.pipeline.operation import Fields, UpdateState, get_first, omit_defaults
from saas.pipeline.readers import Reader, read_rows
from saas.pipeline.records import RecordType
from saas.records.mismatches import compare_fields
from saas.records.occurrence import is_other_occurrence, validate_occurred_at
from saas.records.repairs import models
from saas.records.repairs.models import NewRepair, Repair, RepairFields, Status
from saas.records.repairs.schemas import Completion, RepairEdit, RepairSchema, validate_asset
from saas.values.placeholders import validate_identifier
from saas.values.text import NO_METADATA, normalize_content, normalize_metadata

_EVENT_NAMES = ("created", "updated", "started", "completed", "cancelled", "reopened")
REPAIR = RecordType[Repair]("repair", RepairSchema(), _EVENT_NAMES, models.BY_ID)
ASSET_HAS_OPEN_REPAIR = create_conflict_code(
    "asset_has_open_repair", "The asset has an open repair"
)
_TEXT_FIELDS = ("description", "reported_by", "assignee")


def _get_fixed_asset_code(repair: RepairFields) -> str | None:
    return repair["asset_code"] if repair["asset_type"] == "fixed" else None


def _build_asset_resources(asset_code: str | None) -> list[Resource]:
    return [Resource("asset", asset_code)] if asset_code else []


def _read_open_repairs(asset_code: str | None) -> Reader[list[Repair]]:
    if not asset_code:
        return []
    return (yield from read_rows(models.OPEN_FOR_ASSET(asset_code=asset_code)))[0]


def _build_conflict_rejection(other: Repair, **members: object) -> Rejection:
    detail = f"{other['asset_code']} already has an open repair. Complete or cancel that first."
    return Rejection(ASSET_HAS_OPEN_REPAIR(detail, existing_id=other["id"], **members))


def _close_repair(repair: Repair, status: Status) -> Repair:
    """Keep the `closed_ms` of a closed repair, so that a retry changes nothing."""
    closed_ms = get_time_ms() if repair["status"] == "open" else repair["closed_ms"]
    return {**repair, "status": status, "closed_ms": closed_ms}


class CreateRepair(Create[NewRepair, list[Repair], Repair]):
    """Open a repair order. A fixed asset can have only one open at a time."""

    name = "repair.create"
    record_type = REPAIR
    rejections = (ASSET_HAS_OPEN_REPAIR,)
    has_deduplication_window = True
    identifier_fields = ("asset_code",)

    def get_fingerprint_content(self) -> object:
        content = normalize_content(self.content, *_TEXT_FIELDS)
        del content["occurred_ms"]
        return omit_defaults(content, metadata=NO_METADATA)

    def get_unhashed_content(self) -> object:
        return self.content["occurred_ms"]

    def matches_record(self, record: Repair) -> bool:
        return not is_other_occurrence(self.content["occurred_ms"], record)

    def validate(self, state: list[Repair]) -> dict[str, list[str]]:
        errors = validate_identifier(self.content, "asset_code")
        return errors | validate_occurred_at(self.content["occurred_ms"])

    def get_business_key(self) -> str | None:
        return self.content["asset_code"]

    def compare(self, record: Repair) -> Comparison:
        return compare_fields(self.content, record, *_TEXT_FIELDS)

    def get_optimistic_state(self) -> list[Repair]:
        return []

    def is_key_released(self, record: Repair) -> bool:
        return record["asset_type"] == "fixed" and record["status"] != "open"

    def get_lock_resources(self, state: list[Repair] | None) -> list[Resource]:
        return _build_asset_resources(_get_fixed_asset_code(self.content))

    def read_state(self) -> Reader[list[Repair]]:
        return _read_open_repairs(_get_fixed_asset_code(self.content))

    def decide(self, state: list[Repair]) -> Decision[Repair]:
        for existing in state:
            if existing["fingerprint"] != self.fingerprint:
                return _build_conflict_rejection(existing)
            if not self.matches_record(existing):
                return _build_conflict_rejection(existing, fields=["occurred_at"])
            return Replay(existing)
        repair: Repair = {
            **generate_row_identity(),
            **self.content,
            "status": "open",
            "started_ms": None,
            "closed_ms": None,
            "resolution": None,
            "fingerprint": self.fingerprint,
            "version": 1,
        }
        return Change("created", repair, [models.INSERT(**repair)])


class _UpdateRepair[Content: Fields](Update[Content, Repair, Repair]):
    """The related state is another open repair of the asset that the updated repair needs."""

    record_type = REPAIR
    table = models.repairs
    rejections = (INVALID_STATE, ASSET_HAS_OPEN_REPAIR)
    identifier_fields = CreateRepair.identifier_fields
    has_deduplication_window = True
    event_name: ClassVar[str]
    allowed_statuses: ClassVar[tuple[Status, ...]] = ("open",)

    @abstractmethod
    def apply_update(self, repair: Repair) -> Repair:
        """Return a copy of `repair` with this update applied."""

    def _get_required_asset_code(self, repair: Repair) -> str | None:
        updated = self.apply_update(repair)
        return _get_fixed_asset_code(updated) if updated["status"] == "open" else None

    def get_related_resources(self, repair: Repair, conflicting: Repair | None) -> list[Resource]:
        return _build_asset_resources(self._get_required_asset_code(repair))

    def get_unlocked_resources(self, state: UpdateState[Repair, Repair] | None) -> list[Resource]:
        """An edit may free the repair's current asset for another repair."""
        return _build_asset_resources(state and _get_fixed_asset_code(state.record))

    def read_related(self, repair: Repair) -> Reader[Repair | None]:
        rows = yield from _read_open_repairs(self._get_required_asset_code(repair))
        return get_first([row for row in rows if row["id"] != self.record_id])

    def decide_update(self, repair: Repair, conflicting: Repair | None) -> Decision[Repair]:
        updated = self.apply_update(repair)
        if updated == repair:
            return Replay(repair)
        if repair["status"] not in self.allowed_statuses:
            detail = f"The repair is {repair['status']}, so it can't be {self.event_name}."
            return Rejection(INVALID_STATE(detail, existing_id=repair["id"]))
        if errors := validate_asset(updated):
            return Rejection(build_validation_problem(errors))
        if conflicting:
            return _build_conflict_rejection(conflicting)
        update = models.UPDATE(**updated, expected_version=repair["version"], expect=1)
        updated["version"] += 1
        return Change(self.event_name, updated, [update])


class EditRepair(_UpdateRepair[RepairEdit]):
    """Edit an open repair. `null` clears a field, or restores its default."""

    name = "repair.edit"
    event_name = "updated"

    def get_fingerprint_content(self) -> object:
        return normalize_content(self.content, *_TEXT_FIELDS)

    def validate(self, state: UpdateState[Repair, Repair] | None) -> dict[str, list[str]]:
        is_unchanged = state and state.record["asset_code"] == self.content.get("asset_code")
        return {} if is_unchanged else validate_identifier(self.content, "asset_code")

    def compare(self, record: Repair) -> Comparison:
        return compare_fields({"id": self.record_id, **self.content}, record, *_TEXT_FIELDS)

    def apply_update(self, repair: Repair) -> Repair:
        edited: Repair = {**repair, **self.content}
        if normalize_metadata(edited["metadata"]) == normalize_metadata(repair["metadata"]):
            edited["metadata"] = repair["metadata"]
        return edited


class StartRepair(_UpdateRepair[NoContent]):
    """Mark work on an open repair as started. It stays open."""

    name = "repair.start"
    event_name = "started"
    has_deduplication_window = False  # Nothing clears `started_ms`, so no retry can change it.

    def apply_update(self, repair: Repair) -> Repair:
        return {**repair, "started_ms": repair["started_ms"] or get_time_ms()}


class CompleteRepair(_UpdateRepair[Completion]):
    """Complete an open repair."""

    name = "repair.complete"
    event_name = "completed"

    def get_fingerprint_content(self) -> object:
        return omit_defaults(normalize_content(self.content, "resolution"), resolution=None)

    def apply_update(self, repair: Repair) -> Repair:
        stored = normalize_content(repair, "resolution")["resolution"]
        requested = normalize_content(self.content, "resolution")["resolution"]
        source = repair if requested in (None, stored) else self.content
        return {**_close_repair(repair, "completed"), "resolution": source["resolution"]}


class CancelRepair(_UpdateRepair[NoContent]):
    """Cancel an open repair."""

    name = "repair.cancel"
    event_name = "cancelled"

    def apply_update(self, repair: Repair) -> Repair:
        return _close_repair(repair, "cancelled")


class ReopenRepair(_UpdateRepair[NoContent]):
    """Reopen a completed or cancelled repair, unless its asset has another open."""

    name = "repair.reopen"
    event_name = "reopened"
    allowed_statuses = ("completed", "cancelled")

    def apply_update(self, repair: Repair) -> Repair:
        return {**repair, "status": "open", "closed_ms": None, "resolution": None}
