"""Request, query and response schemas for putaways."""

from collections import Counter
from typing import Any, TypedDict

from marshmallow import ValidationError, fields, validates_schema

from backends.sql import Row
from backends.sql.ids import ID_PATTERN
from saas.http import RecordQuery
from saas.pipeline import VersionedSchema
from saas.records.alternatives import validate_alternatives
from saas.records.receipts.models import LINE_ID_PATTERN
from saas.records.receipts.schemas import MAX_LINES, GoodsSchema
from saas.values.base import FieldOptions, ListField, build_enum_output
from saas.values.codes import CodeField, ReferenceField
from saas.values.numbers import QuantityOrAllField
from saas.values.schemas import InputSchema
from saas.values.text import NameField


class NewItem(TypedDict):
    line_id: str | None
    receipt_number: str | None
    sku: str | None
    batch_number: str | None
    """`None` matches a line with any batch number, or with none."""
    location: str
    quantity: int | None
    """`None` means the line's full `remaining`."""


class NewPutaway(TypedDict):
    operator: str | None
    items: list[NewItem] | None
    receipt_id: str | None
    receipt_number: str | None
    location: str | None


def build_line_key(
    receipt_number: str | None, sku: str | None = None, batch_number: str | None = None
) -> str:
    """No code contains a line feed, so the key is unambiguous and never equals a line id."""
    return f"{receipt_number}\n{sku or ''}\n{batch_number or ''}"


def get_line_key(item: NewItem) -> str:
    """Return how `item` refers to its line. It is part of stored fingerprints."""
    return item["line_id"] or build_line_key(
        item["receipt_number"], item["sku"], item["batch_number"]
    )


def validate_split_quantities(
    items: list[NewItem], line_keys: list[str]
) -> dict[str, dict[str, list[str]]]:
    """Return errors by item index. `line_keys` identifies the line of each of `items`."""
    key_counts = Counter(line_keys)
    return {
        str(index): {"quantity": ["Must be a number where a line appears more than once."]}
        for index, (item, key) in enumerate(zip(items, line_keys, strict=True))
        if item["quantity"] is None and key_counts[key] > 1
    }


_LINE_ALTERNATIVES = "Give either line_id, or receipt_number and sku with optional batch_number."
_BODY_ALTERNATIVES = "Give either items, or location and one of receipt_id and receipt_number."


def _build_options(description: str) -> FieldOptions:
    return {"load_default": None, "allow_blank": True, "metadata": {"description": description}}


class NewItemSchema(InputSchema):
    line_id = ReferenceField(LINE_ID_PATTERN, "line", **_build_options(_LINE_ALTERNATIVES))
    receipt_number = CodeField(**_build_options(_LINE_ALTERNATIVES))
    sku = CodeField(**_build_options("Must match exactly one line of that receipt."))
    batch_number = CodeField(**_build_options("Required if several lines have that `sku`."))
    location = CodeField(required=True)
    quantity = QuantityOrAllField()

    @validates_schema
    def _validate_alternatives(self, item: Row, **_: Any) -> None:
        group = ("receipt_number", "sku")
        validate_alternatives(item, "line_id", group, "batch_number", message=_LINE_ALTERNATIVES)


class NewPutawaySchema(InputSchema):
    operator = NameField(load_default=None)
    items = ListField(
        NewItemSchema(), MAX_LINES, load_default=None, metadata={"description": _BODY_ALTERNATIVES}
    )
    receipt_id = ReferenceField(ID_PATTERN, "receipt", **_build_options(_BODY_ALTERNATIVES))
    receipt_number = CodeField(**_build_options(_BODY_ALTERNATIVES))
    location = CodeField(**_build_options(_BODY_ALTERNATIVES))

    @validates_schema
    def _validate_alternatives(self, content: Row, **_: Any) -> None:
        if content["receipt_id"] and content["receipt_number"]:
            raise ValidationError(_BODY_ALTERNATIVES, "receipt_number")
        group = ("receipt_number" if content["receipt_number"] else "receipt_id", "location")
        validate_alternatives(content, "items", group, message=_BODY_ALTERNATIVES)

    @validates_schema
    def _validate_split_quantities(self, content: Row, **_: Any) -> None:
        items = content["items"] or []
        if errors := validate_split_quantities(items, list(map(get_line_key, items))):
            raise ValidationError({"items": errors})


class PutawayQuery(RecordQuery):
    receipt_id = ReferenceField(ID_PATTERN, "receipt")


class ItemSchema(GoodsSchema):
    line_id = fields.String()
    receipt_id = fields.String()
    location = fields.String()


class PutawaySchema(VersionedSchema):
    operator = fields.String(allow_none=True)
    status = build_enum_output(("done", "reversed"))
    items = fields.Nested(ItemSchema, many=True)
