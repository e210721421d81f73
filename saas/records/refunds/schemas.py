"""Request, query and response schemas for refunds."""

from typing import Any, get_args

from marshmallow import fields, validates_schema

from backends.sql import Row
from backends.sql.ids import ID_PATTERN
from saas.pipeline import VersionedSchema
from saas.records.alternatives import validate_alternatives
from saas.records.occurrence_lists import OccurredAt
from saas.records.refunds.models import Status
from saas.records.transactions.schemas import (
    MAX_TENDERS,
    PaymentQuery,
    RequestedAmount,
    RequestedAmountSchema,
)
from saas.values.base import FieldOptions, JsonOutput, build_enum_output
from saas.values.codes import ChoiceField, CodeField, ExactCodeField, LabelField, ReferenceField
from saas.values.numbers import AmountOrAllField, AmountOutput, IntegerField
from saas.values.text import MetadataField, TextField
from saas.values.times import TimestampField

_ALTERNATIVE: FieldOptions = {
    "load_default": None,
    "allow_blank": True,
    "metadata": {
        "description": "Give either `transaction_id`, or `store_code` and `order_number`."
    },
}


class NewRefund(RequestedAmount):
    """An `amount` of `None` means the full refundable balance."""

    refund_number: str
    transaction_id: str | None
    store_code: str | None
    order_number: str | None
    tender_number: int | None
    payment_method: str | None
    reason: str | None
    occurred_ms: int | None
    metadata: str


class NewRefundSchema(RequestedAmountSchema):
    refund_number = ExactCodeField(required=True)
    transaction_id = ReferenceField(ID_PATTERN, "transaction", **_ALTERNATIVE)
    store_code = CodeField(**_ALTERNATIVE)
    order_number = ExactCodeField(**_ALTERNATIVE)
    tender_number = IntegerField(1, MAX_TENDERS, load_default=None, allow_blank=True)
    amount = AmountOrAllField(required=True)
    payment_method = LabelField(
        load_default=None, allow_blank=True, metadata={"description": "By default, the sale's."}
    )
    reason = TextField(load_default=None, allow_blank=True)
    occurred_ms = TimestampField(data_key="occurred_at", load_default=None, allow_blank=True)
    metadata = MetadataField()

    @validates_schema
    def _validate_alternatives(self, content: Row, **_: Any) -> None:
        order_fields = ("store_code", "order_number")
        validate_alternatives(content, "transaction_id", order_fields, "tender_number")


class RefundQuery(PaymentQuery):
    transaction_id = ReferenceField(ID_PATTERN, "transaction")
    store_code = CodeField()
    status = ChoiceField(get_args(Status.__value__))


class RefundSchema(VersionedSchema):
    refund_number = fields.String()
    transaction_id = fields.String()
    store_code = fields.String()
    order_number = fields.String()
    tender_number = fields.Integer()
    amount = AmountOutput()
    currency = fields.String()
    payment_method = fields.String()
    reason = fields.String(allow_none=True)
    occurred_at = OccurredAt()
    metadata = JsonOutput()
    status = build_enum_output(get_args(Status.__value__))
    void_reason = fields.String(allow_none=True)
