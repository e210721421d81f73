"""Query and response schemas for stock and its ledger."""

import re
from typing import Any

from marshmallow import ValidationError, fields, post_load

from backends.sql import Row
from saas.http.exports import ExportQuery
from saas.http.pagination import INVALID_CURSOR_MESSAGE, KeyCursor, LimitQuery
from saas.records.receipts.schemas import GoodsSchema
from saas.records.stock import ledger
from saas.records.stock.models import KEY_COLUMNS
from saas.values.base import build_enum_output
from saas.values.codes import CodeField
from saas.values.numbers import QuantityOutput
from saas.values.schemas import OutputSchema
from saas.values.times import TimestampOutput

CURSOR = KeyCursor(*KEY_COLUMNS)


def build_cursor_filters(row: Row) -> Row:
    """Return the filters that resume the stock list after `row`."""
    return {f"after_{name}": row[name] for name in KEY_COLUMNS}


class StockQuery(LimitQuery, ExportQuery):
    after = CURSOR
    sku = CodeField()
    batch_number = CodeField()
    location = CodeField()

    @post_load
    def _expand_cursor(self, query: Row, **_: Any) -> Row:
        return build_cursor_filters(query.pop("after")) | query if "after" in query else query


class _EntryCursor(KeyCursor):
    def read(self, value: Any) -> Row:
        key = super().read(value)
        if not re.fullmatch("[0-9]{1,18}", key["changed_us"]):
            raise ValidationError(INVALID_CURSOR_MESSAGE)
        return ledger.build_cursor_filters(key | {"changed_us": int(key["changed_us"])})

    def encode_key(self, row: Row) -> str:
        return super().encode_key(row | {"changed_us": str(row["changed_us"])})


ENTRY_CURSOR = _EntryCursor(*ledger.SORT_COLUMNS)


class HistoryQuery(LimitQuery, ExportQuery):
    before = ENTRY_CURSOR
    sku = CodeField(required=True)
    batch_number = CodeField()
    location = CodeField()

    @post_load
    def _expand_cursor(self, query: Row, **_: Any) -> Row:
        return {**query.pop("before", {}), **query}


class _BatchNumber(fields.String):
    def _serialize(self, value: Any, attr: Any, obj: Any, **kwargs: Any) -> str | None:
        return value or None


class _EntryTime(TimestampOutput):
    def _serialize(self, value: Any, attr: Any, obj: Any, **kwargs: Any) -> str | None:
        return super()._serialize(value // 1000, attr, obj)


class StockSchema(GoodsSchema):
    batch_number = _BatchNumber(allow_none=True)
    location = fields.String()


class StockEntrySchema(OutputSchema):
    created_at = _EntryTime(attribute="changed_us")
    type = build_enum_output(
        ("putaway.created", "putaway.reversed", "movement.created", "movement.reversed")
    )
    record_id = fields.String(metadata={"description": "The putaway or movement."})
    sku = fields.String()
    batch_number = _BatchNumber(allow_none=True)
    location = fields.String()
    delta = QuantityOutput(metadata={"description": "Negative if the stock fell."})
    balance = QuantityOutput(
        metadata={"description": "The stock of this SKU, batch and location afterwards."}
    )
