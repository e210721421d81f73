"""Invariants: one transaction per store, order and tender. A pending one is settled once.

A voided one has only voided refunds. Each refund and each void of one increments its `version`.
"""

from decimal import Decimal
from typing import ClassVar

from backends import Resource
from backends.sql.ids import generate_row_identity
from saas.errors import INVALID_STATE, create_conflict_code
from saas.pipeline import Change, Comparison, Create, Decision, Rejection, Replay, Update
from saas.pipeline.operation import UpdateState, omit_defaults
from saas.pipeline.readers import Reader, read_rows
from saas.pipeline.records import RecordType
from saas.records import mismatches
from saas.records.number_reuse import NUMBER_REUSED, decide_replay
from saas.records.occurrence import is_other_occurrence, validate_occurred_at
from saas.records.transactions import models
from saas.records.transactions.models import NewPayment, Payment, Status
from saas.records.transactions.schemas import (
    NewTransaction,
    Settlement,
    Success,
    TransactionSchema,
    format_requested_amount,
    validate_requested_amount,
)
from saas.records.transactions.voids import Void
from saas.values.codes import normalize_label
from saas.values.numbers import format_amount
from saas.values.placeholders import validate_identifier
from saas.values.text import normalize_content, normalize_metadata

TRANSACTION = RecordType[Payment](
    "transaction",
    TransactionSchema(),
    ("created", "succeeded", "failed", "voided", "refunded", "refund_voided"),
    models.BY_ID,
)
MISMATCH = create_conflict_code("transaction_mismatch", "The order number has another transaction")
TENDER_FIELDS = tuple(models.Tender.__annotations__)
_PAYMENT_FIELDS = ("amount", "currency", "payment_method")


def _normalize_fields(payment: NewPayment) -> dict[str, object]:
    return {
        "store_code": payment["store_code"],
        "order_number": payment["order_number"],
        "tender_number": payment["tender_number"],
        "amount": Decimal(payment["amount"]),  # 12.00 dollars and 12 yen differ only in currency.
        "currency": payment["currency"],
        "payment_method": normalize_label(payment["payment_method"]),
        "metadata": normalize_metadata(payment["metadata"]),
        "status": payment["status"],
        "reference": payment["reference"],
    }


def _restore_original_fields(stored: Payment) -> Payment:
    return {
        **stored,
        "status": stored["sent_status"],
        "reference": stored["sent_reference"],
        "amount": stored["sent_amount"] or stored["amount"],
    }


def _undo_void(stored: Payment) -> Payment:
    return {**stored, "status": stored["status_before_void"] or stored["status"]}


class CreateTransaction(Create[NewTransaction, list[Payment], Payment]):
    """Record a payment transaction, once per store, order number and tender."""

    name = "transaction.create"
    record_type = TRANSACTION
    rejections = (MISMATCH, NUMBER_REUSED)
    identifier_fields = TENDER_FIELDS

    def get_fingerprint_content(self) -> object:
        content = normalize_content(self.content)
        content["payment_method"] = normalize_label(content["payment_method"])
        content.pop("occurred_ms", None)
        content.pop("deferred_errors", None)
        return omit_defaults(content, tender_number=1, status="succeeded", reference=None)

    def get_unhashed_content(self) -> object:
        return self.content["occurred_ms"]

    def matches_record(self, record: Payment) -> bool:
        return not is_other_occurrence(self.content["occurred_ms"], record)

    def validate(self, state: list[Payment]) -> dict[str, list[str]]:
        content = self.content
        errors = validate_identifier(content, "order_number") | content.get("deferred_errors", {})
        return errors | validate_occurred_at(content["occurred_ms"])

    def get_business_key(self) -> str:
        return f"{self.content['store_code']}/{self.content['order_number']}"

    def get_optimistic_state(self) -> list[Payment]:
        return []

    def get_lock_resources(self, state: list[Payment] | None) -> list[Resource]:
        tender = self.content["tender_number"]
        return [Resource("order", self.get_business_key() + (f"/{tender}" if tender > 1 else ""))]

    def read_state(self) -> Reader[list[Payment]]:
        return (yield from read_rows(models.BY_TENDER(**self.content)))[0]

    def decide(self, state: list[Payment]) -> Decision[Payment]:
        content: NewPayment = self.content
        if not state:
            payment: Payment = {
                **generate_row_identity(),
                **content,
                "sent_status": content["status"],
                "sent_reference": content["reference"],
                "sent_amount": None,
                "status_before_void": None,
                "void_reason": None,
                "balance": None,
                "version": 1,
            }
            return Change("created", payment, [models.INSERT(**payment)])
        (stored,) = state
        if not (fields := self._find_differing_fields(stored)):
            return decide_replay(self, stored)
        audit_fields = {name: value for name, value in content.items() if name in _PAYMENT_FIELDS}
        return mismatches.reject_mismatch(MISMATCH, "order", stored["id"], fields, **audit_fields)

    def compare(self, record: Payment) -> Comparison:
        value_names = (*TENDER_FIELDS, *_PAYMENT_FIELDS, "status", "reference", "occurred_ms")
        fields, original = self._find_differing_fields(record), _restore_original_fields(record)
        return mismatches.build_comparison(fields, self.content, original, *value_names)

    def _find_differing_fields(self, record: Payment) -> list[str]:
        recorded = _normalize_fields(_restore_original_fields(record))
        fields = mismatches.find_differing_fields(_normalize_fields(self.content), recorded)
        return fields if self.matches_record(record) else [*fields, "occurred_at"]


class _SettleTransaction[Content: Settlement](Update[Content, Payment]):
    record_type = TRANSACTION
    table = models.transactions
    rejections = (INVALID_STATE, MISMATCH)
    identifier_fields = TENDER_FIELDS
    outcome: ClassVar[Status]

    def apply_settlement(self, payment: Payment) -> Payment:
        reference = self.content["reference"] or payment["reference"]
        return {**payment, "status": self.outcome, "reference": reference}

    def decide_update(self, payment: Payment, related: None) -> Decision[Payment]:
        settled = self.apply_settlement(payment)
        if _undo_void(payment)["status"] == self.outcome:
            if not (fields := self.compare(payment)["fields"]):
                return Replay(payment)
            # The processor may have charged twice, and a replay would hide that.
            audit_fields = {name: value for name, value in settled.items() if name in fields}
            return mismatches.reject_mismatch(
                MISMATCH, "outcome", payment["id"], fields, **audit_fields
            )
        if payment["status"] != "pending":
            detail = f"The transaction's status is {payment['status']}, so it can't be settled."
            return Rejection(INVALID_STATE(detail, existing_id=payment["id"]))
        settle = models.SETTLE(**settled, expected_version=payment["version"], expect=1)
        settled["version"] += 1
        return Change(self.outcome, settled, [settle])

    def compare(self, record: Payment) -> Comparison:
        settled = self.apply_settlement(record)
        content = {"id": self.record_id, "status": self.outcome, "reference": settled["reference"]}
        if settled["amount"] != record["amount"]:
            content["amount"] = settled["amount"]
        return mismatches.compare_fields(content, _undo_void(record))


class SucceedTransaction(_SettleTransaction[Success]):
    """Settle a pending transaction as paid, optionally with a final amount."""

    name = "transaction.succeed"
    outcome = "succeeded"

    def get_fingerprint_content(self) -> object:
        content = {"reference": self.content["reference"], "amount": self.content["amount"]}
        return omit_defaults(content, amount=None)

    def validate(self, state: UpdateState[Payment, None] | None) -> dict[str, list[str]]:
        return validate_requested_amount(self.content, state.record["currency"]) if state else {}

    def apply_settlement(self, payment: Payment) -> Payment:
        settled = super().apply_settlement(payment)
        if (amount := self.content["amount"]) is not None:
            settled["amount"] = format_requested_amount(amount, payment["currency"])
            settled["sent_amount"] = payment["amount"]
        return settled


class FailTransaction(_SettleTransaction[Settlement]):
    """Settle a pending transaction as not paid. Pay again under the next tender number."""

    name = "transaction.fail"
    outcome = "failed"


class VoidTransaction(Void[Payment]):
    """Void a transaction, so that it leaves the totals. Void its refunds first."""

    name = "transaction.void"
    record_type = TRANSACTION
    table = models.transactions
    rejections = (INVALID_STATE, MISMATCH)
    mismatch_code = MISMATCH
    identifier_fields = TENDER_FIELDS

    def decide_void(self, payment: Payment, related: None) -> Decision[Payment]:
        if refunded := models.get_refunded_amount(payment):
            currency = payment["currency"]
            detail = (
                f"{format_amount(refunded, currency)} {currency} of the transaction is refunded. "
                "Void its refunds first."
            )
            return Rejection(INVALID_STATE(detail, existing_id=payment["id"]))
        voided: Payment = {
            **payment,
            "status": "voided",
            "status_before_void": payment["status"],
            "void_reason": self.content["reason"],
        }
        void = models.VOID(**voided, expected_version=payment["version"], expect=1)
        voided["version"] += 1
        return Change("voided", voided, [void])
