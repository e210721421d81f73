"""Request, query and response schemas for transactions."""

from decimal import Decimal
from typing import Any, NotRequired, TypedDict, get_args

from marshmallow import Schema, ValidationError, fields, post_load

from backends.sql import Row
from saas.pipeline import VersionedSchema
from saas.records.occurrence_lists import OccurredAt, OccurrenceQuery
from saas.records.transactions.models import NewPayment, Payment, Status, get_refunded_amount
from saas.values import numbers
from saas.values.base import JsonOutput, build_enum_output
from saas.values.codes import ChoiceField, CodeField, ExactCodeField, LabelField
from saas.values.schemas import InputSchema
from saas.values.text import MetadataField
from saas.values.times import TimestampField

MAX_TENDERS = 99


class NewTransaction(NewPayment):
    deferred_errors: NotRequired[dict[str, list[str]]]
    """Validation errors that reject the request unless it is a replay."""


class NewTransactionSchema(InputSchema):
    store_code = CodeField(required=True)
    order_number = ExactCodeField(required=True)
    tender_number = numbers.IntegerField(1, MAX_TENDERS, load_default=1, allow_blank=True)
    amount = numbers.AmountField(required=True)
    currency = numbers.CurrencyField(required=True)
    payment_method = LabelField(required=True)
    status = ChoiceField(
        ("succeeded", "pending", "failed"), load_default="succeeded", allow_blank=True
    )
    reference = ExactCodeField(load_default=None, allow_blank=True)
    occurred_ms = TimestampField(data_key="occurred_at", load_default=None, allow_blank=True)
    metadata = MetadataField()

    @post_load(pass_original=True)
    def _normalize_amount(self, content: Row, body: Row, **_: Any) -> Row:
        currency = content["currency"]
        ambiguous_text = numbers.find_ambiguous_number(body["amount"])
        errors = numbers.validate_ambiguous_amount(ambiguous_text, currency)
        try:
            content["amount"] = numbers.to_stored_amount(content["amount"], currency)
        except ValidationError as error:
            raise ValidationError(errors) if errors else error from None
        if errors:
            content["deferred_errors"] = errors
        return content


class RequestedAmount(TypedDict):
    """An amount in the currency of a stored transaction, which the schema cannot check."""

    amount: int | Decimal | None
    ambiguous_amount: NotRequired[str]
    """The amount as it was sent, if its point could separate thousands."""


class RequestedAmountSchema(InputSchema):
    @post_load(pass_original=True)
    def _store_ambiguous_amount(self, content: Row, body: Row, **_: Any) -> Row:
        text = numbers.find_ambiguous_number(body.get("amount"))
        return content | {"ambiguous_amount": text} if text else content


def validate_requested_amount(content: RequestedAmount, currency: str) -> dict[str, list[str]]:
    errors = {}
    try:
        numbers.to_stored_amount(content["amount"] or 0, currency)
    except ValidationError as error:
        errors["amount"] = [*error.messages]
    return errors | numbers.validate_ambiguous_amount(content.get("ambiguous_amount"), currency)


def format_requested_amount(amount: int | Decimal, currency: str) -> str:
    """Format `amount`, even if it has more decimals than `currency`."""
    return numbers.format_amount(amount, currency) if isinstance(amount, int) else str(amount)


class Settlement(TypedDict):
    reference: str | None


class Success(Settlement, RequestedAmount):
    """An `amount` of `None` keeps the pending amount."""


class SettlementSchema(Schema):
    reference = ExactCodeField(load_default=None, allow_blank=True)


class SuccessSchema(SettlementSchema, RequestedAmountSchema):
    amount = numbers.AmountField(
        load_default=None,
        metadata={"description": "The final amount, as with a tip. By default, the pending one."},
    )


class PaymentQuery(OccurrenceQuery):
    """Sets the flag `unpaid` if the filter `status` can use `build_unpaid_indexes`."""

    def convert_to_filters(self, query: Row) -> None:
        super().convert_to_filters(query)
        if query.get("status", "succeeded") != "succeeded":
            query["unpaid"] = True


class TransactionQuery(PaymentQuery):
    store_code = CodeField()
    order_number = ExactCodeField()
    status = ChoiceField(get_args(Status.__value__))
    reference = ExactCodeField()


class _RefundedAmount(numbers.AmountOutput):
    def serialize(self, attr: str, obj: Payment, *args: Any, **kwargs: Any) -> str:
        return self._serialize(get_refunded_amount(obj), attr, obj)


class TransactionSchema(VersionedSchema):
    store_code = fields.String()
    order_number = fields.String()
    tender_number = fields.Integer()
    amount = numbers.DecimalOutput()
    currency = fields.String()
    payment_method = fields.String()
    status = build_enum_output(get_args(Status.__value__))
    reference = fields.String(allow_none=True)
    occurred_at = OccurredAt()
    refunded_amount = _RefundedAmount()
    metadata = JsonOutput()
    void_reason = fields.String(allow_none=True)
