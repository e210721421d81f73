"""Request and response schemas of API keys and admin keys."""

import csv
from typing import Any

from marshmallow import Schema, ValidationError, fields, post_load

from backends.sql import Row
from saas.admin.schemas import WithSecret
from saas.pipeline import RecordSchema
from saas.values.base import InputField
from saas.values.codes import ChoiceField, CodeField
from saas.values.text import NameField
from saas.values.times import TimestampField, TimestampOutput
from tenants.callers import AREAS, SCOPES, STORE_SCOPES

MAX_STORE_CODES = 100

_SCOPE = ChoiceField(SCOPES)
_STORE_CODE = CodeField()
_SCOPES = {"type": "array", "items": {"type": "string", "enum": list(SCOPES)}}


class ScopesField(InputField[list[str]]):
    """Rejects an empty list, which could mean either no scopes or all scopes."""

    json_schema = _SCOPES | {"minItems": 1, "maxItems": 100, "description": "All, by default."}

    def read(self, value: Any) -> list[str]:
        if not isinstance(value, list) or not 1 <= len(value) <= 100:
            raise ValidationError("Must be a list of one or more scopes. Omit it for all scopes.")
        try:
            requested_scopes = set(map(_SCOPE.read, value))
        except ValidationError:
            message = f"Each must be AREA:read or AREA:write. The areas are {', '.join(AREAS)}."
            raise ValidationError(message) from None
        return [scope for scope in SCOPES if scope in requested_scopes]


class StoreCodesField(InputField[list[str]]):
    """Rejects an empty list, which could mean either no stores or all stores."""

    json_schema = {  # noqa: RUF012
        "type": "array",
        "items": CodeField.json_schema,
        "minItems": 1,
        "maxItems": MAX_STORE_CODES,
        "description": "Restricts the key to these stores' payments. All stores, by default.",
    }

    def read(self, value: Any) -> list[str]:
        if not isinstance(value, list) or not 1 <= len(value) <= MAX_STORE_CODES:
            raise ValidationError(
                f"Must be a list of 1 to {MAX_STORE_CODES} store codes. Omit it for all stores."
            )
        store_codes = set()
        for number, item in enumerate(value, 1):
            try:
                store_codes.add(_STORE_CODE.read(item))
            except ValidationError as error:
                raise ValidationError(f"Store code {number}: {error}") from None
        return sorted(store_codes)


def split_store_codes(text: str) -> list[str]:
    """Split typed `text` at commas and line breaks. Quotes enclose a code that contains a comma."""
    try:
        return [*row for row in csv.reader(text.splitlines(), skipinitialspace=True)]
    except csv.Error:  # A field exceeds `csv.field_size_limit`. `StoreCodesField` rejects it.
        return [text]


class BooleanField(InputField[bool]):
    json_schema = {"type": "boolean"}  # noqa: RUF012

    def read(self, value: Any) -> bool:
        if not isinstance(value, bool):
            raise ValidationError("Must be true or false.")
        return value


class NewKeySchema(Schema):
    name = NameField(
        load_default=None, metadata={"description": "Events and audit entries show it."}
    )
    scopes = ScopesField(load_default=None)
    valid_until_ms = TimestampField(data_key="expires_at", load_default=None, allow_blank=True)
    store_codes = StoreCodesField()  # A default would change the fingerprints of stored requests.

    @post_load
    def _restrict_scopes(self, key: Row, **_: Any) -> Row:
        if "store_codes" in key:
            key["scopes"] = key["scopes"] or list(STORE_SCOPES)
            if other_scopes := [scope for scope in key["scopes"] if scope not in STORE_SCOPES]:
                message = (
                    f"A key with store_codes can have only {' and '.join(STORE_SCOPES)}, "
                    f"not {', '.join(other_scopes)}."
                )
                raise ValidationError(message, "scopes")
        return key


class NewAdminKeySchema(Schema):
    name = NameField(
        required=True, metadata={"description": "The key's owner. Audit entries show it."}
    )
    read_only = BooleanField(load_default=False)


class _StoredScopesField(fields.Field[Any]):
    json_schema = _SCOPES | {"description": "`null` means all scopes."}

    def _serialize(self, value: Any, attr: Any, obj: Any, **kwargs: Any) -> Any:
        return value and value.split()


class _StoredStoreCodesField(fields.Field[Any]):
    json_schema = {  # noqa: RUF012
        "type": "array",
        "items": {"type": "string"},
        "description": "`null` means all stores.",
    }

    def _serialize(self, value: Any, attr: Any, obj: Any, **kwargs: Any) -> Any:
        return value and value.split("\n")


class _BaseKeySchema(RecordSchema):
    name = fields.String(allow_none=True)
    hint = fields.String(metadata={"description": "The key's last four characters."})
    last_used_at = TimestampOutput(
        attribute="last_used_ms", allow_none=True, metadata={"description": "To within a minute."}
    )
    revoked_at = TimestampOutput(attribute="revoked_ms", allow_none=True)


class KeySchema(_BaseKeySchema):
    scopes = _StoredScopesField(allow_none=True)
    store_codes = _StoredStoreCodesField(allow_none=True)
    expires_at = TimestampOutput(attribute="valid_until_ms", allow_none=True)


class IssuedKeySchema(WithSecret, KeySchema):
    pass


class _StoredBooleanField(fields.Boolean):
    def _serialize(self, value: Any, attr: Any, obj: Any, **kwargs: Any) -> bool:
        return bool(value)


class AdminKeySchema(_BaseKeySchema):
    read_only = _StoredBooleanField()


class IssuedAdminKeySchema(AdminKeySchema):
    admin_key = fields.String(metadata={"description": "Returned only in this response."})
