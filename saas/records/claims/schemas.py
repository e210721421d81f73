"""Request, query and response schemas for claims."""

from typing import get_args

from marshmallow import fields

from backends.sql import Row
from saas.http import RecordQuery
from saas.pipeline import VersionedSchema
from saas.records.claims.models import Status, compute_scope_digest
from saas.values.base import JsonOutput, build_enum_output
from saas.values.codes import ChoiceField, ExactCodeField, LabelField
from saas.values.documents import DocumentField, DocumentOutput
from saas.values.numbers import IntegerField
from saas.values.schemas import InputSchema
from saas.values.text import MetadataField
from saas.values.times import TimestampOutput

MAX_KEY_LENGTH = 255
MAX_LEASE_SECONDS = 24 * 3600


class NewClaimSchema(InputSchema):
    scope = LabelField(required=True)
    key = ExactCodeField(MAX_KEY_LENGTH, required=True)
    metadata = MetadataField()
    lease_seconds = IntegerField(
        1,
        MAX_LEASE_SECONDS,
        load_default=None,
        metadata={"description": "Requires an Idempotency-Key. By default, a claim never expires."},
    )


class ClaimCompletionSchema(InputSchema):
    result = DocumentField()


class LeaseExtensionSchema(InputSchema):
    lease_seconds = IntegerField(1, MAX_LEASE_SECONDS, required=True)


class ClaimQuery(RecordQuery):
    scope = LabelField()
    key = ExactCodeField(MAX_KEY_LENGTH)
    status = ChoiceField(get_args(Status.__value__))

    def convert_to_filters(self, query: Row) -> None:
        super().convert_to_filters(query)
        if "scope" in query:
            query["scope_digest"] = compute_scope_digest(query.pop("scope"))


class ClaimSchema(VersionedSchema):
    scope = fields.String()
    key = fields.String()
    status = build_enum_output(get_args(Status.__value__))
    metadata = JsonOutput()
    attempt = fields.Integer(
        metadata={"description": "Rises by 1 with each claim of the key: a fencing token."}
    )
    expires_at = TimestampOutput(attribute="expires_ms", allow_none=True)
    result = DocumentOutput()
