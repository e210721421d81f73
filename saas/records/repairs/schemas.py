"""Request, query and response schemas for repairs."""

from typing import Any, Literal, TypedDict

from marshmallow import Schema, ValidationError, fields, validates_schema

from backends.sql import Row
from saas.pipeline import VersionedSchema
from saas.records.occurrence_lists import OccurredAt, OccurrenceQuery
from saas.records.repairs.models import RepairFields
from saas.values.base import JsonOutput, build_enum_output
from saas.values.codes import ChoiceField, CodeField
from saas.values.schemas import InputSchema
from saas.values.text import MetadataField, NameField, TextField
from saas.values.times import TimestampField, TimestampOutput

ASSET_TYPES = ("fixed", "other")
PRIORITIES = ("low", "normal", "high", "urgent")
STATUSES = ("open", "completed", "cancelled")


class RepairEdit(TypedDict, total=False):
    asset_type: Literal["fixed", "other"]
    asset_code: str | None
    description: str
    reported_by: str | None
    assignee: str | None
    priority: str
    metadata: str


class Completion(TypedDict):
    resolution: str | None


def validate_asset(repair: RepairFields) -> dict[str, list[str]]:
    if repair["asset_type"] == "fixed" and repair["asset_code"] is None:
        return {"asset_code": ["Required for a fixed asset."]}
    return {}


class RepairEditSchema(InputSchema):
    asset_type = ChoiceField(ASSET_TYPES, load_default="fixed", allow_blank=True)
    asset_code = CodeField(
        load_default=None, allow_blank=True, metadata={"description": "Required if `fixed`."}
    )
    description = TextField(required=True)
    reported_by = NameField(load_default=None)
    assignee = NameField(load_default=None)
    priority = ChoiceField(PRIORITIES, load_default="normal", allow_blank=True)
    metadata = MetadataField()


class NewRepairSchema(RepairEditSchema):
    occurred_ms = TimestampField(data_key="occurred_at", load_default=None, allow_blank=True)

    @validates_schema
    def _validate_asset(self, content: RepairFields, **_: Any) -> None:
        if errors := validate_asset(content):
            raise ValidationError(errors)


class CompletionSchema(Schema):
    resolution = TextField(load_default=None, allow_blank=True)


class RepairQuery(OccurrenceQuery):
    asset_code = CodeField()
    status = ChoiceField(STATUSES)
    assignee = NameField()
    reported_by = NameField()
    priority = ChoiceField(PRIORITIES)
    started = ChoiceField(("true", "false"))

    def convert_to_filters(self, query: Row) -> None:
        super().convert_to_filters(query)
        if query.get("started") == "false":
            query["unstarted"] = query.pop("started")


class RepairSchema(VersionedSchema):
    asset_type = build_enum_output(ASSET_TYPES)
    asset_code = fields.String(allow_none=True)
    description = fields.String()
    reported_by = fields.String(allow_none=True)
    assignee = fields.String(allow_none=True)
    priority = build_enum_output(PRIORITIES)
    started_at = TimestampOutput(attribute="started_ms", allow_none=True)
    resolution = fields.String(allow_none=True)
    metadata = JsonOutput()
    status = build_enum_output(STATUSES)
    occurred_at = OccurredAt()
    closed_at = TimestampOutput(attribute="closed_ms", allow_none=True)
