"""Invariants: one refund per transaction and number. Those not voided never exceed the payment."""

from operator import itemgetter
from typing import NamedTuple

from backends import Resource
from backends.sql import BoundStatement, Row
from backends.sql.ids import generate_row_identity
from saas.errors import INVALID_STATE, build_validation_problem, create_conflict_code
from saas.pipeline import Change, Comparison, Create, Decision, Event, Rejection
from saas.pipeline.operation import Fields
from saas.pipeline.readers import Reader, read_rows
from saas.pipeline.records import RecordType
from saas.records.mismatches import build_comparison, find_differing_fields, reject_mismatch
from saas.records.number_reuse import NUMBER_REUSED, decide_replay
from saas.records.occurrence import MAX_CLOCK_SKEW_MS, is_other_occurrence, validate_occurred_at
from saas.records.refunds import models
from saas.records.refunds.models import Refund
from saas.records.refunds.schemas import NewRefund, RefundSchema
from saas.records.transactions import models as payments
from saas.records.transactions.models import Payment
from saas.records.transactions.operations import TENDER_FIELDS, TRANSACTION
from saas.records.transactions.schemas import format_requested_amount, validate_requested_amount
from saas.records.transactions.voids import Void
from saas.values.codes import format_not_found, normalize_label
from saas.values.numbers import format_amount
from saas.values.placeholders import validate_identifier
from saas.values.text import normalize_content
from saas.values.times import format_timestamp

REFUND = RecordType[Refund]("refund", RefundSchema(), ("created", "voided"), models.BY_ID)
MISMATCH = create_conflict_code("refund_mismatch", "The refund number has another refund")
EXCEEDED = create_conflict_code("refund_exceeded", "Less is left to refund than was asked for")


class RefundState(NamedTuple):
    candidates: list[Payment]
    """The matching transactions. Only an order without `tender_number` can match several."""
    refunds: list[Refund]
    """Those with the request's `refund_number`, of any tender that it names, oldest first."""

    @property
    def payment(self) -> Payment | None:
        return self.candidates[0] if len(self.candidates) == 1 else None


def _build_state(tenders: list[Payment], refunds: list[Refund]) -> RefundState:
    tenders.sort(key=itemgetter("tender_number"))
    candidates = [row for row in tenders if row["status"] == "succeeded"] or tenders[:1]
    tender_ids = {tender["id"] for tender in tenders}
    refunds = [row for row in refunds if row["transaction_id"] in tender_ids]
    return RefundState(candidates, sorted(refunds, key=itemgetter("id")))


def _normalize_annotations(refund: NewRefund | Refund) -> dict[str, object]:
    return normalize_content({"reason": refund["reason"], "metadata": refund["metadata"]}, "reason")


def _build_payment_resource(payment_id: str) -> Resource:
    return Resource(TRANSACTION.noun, payment_id, payments.transactions)


def _build_debit(payment: Payment, amount: int) -> tuple[BoundStatement, Payment]:
    """Return the write that subtracts `amount` from the balance, and the updated `payment`."""
    balance, version = payments.get_refundable_amount(payment), payment["version"]
    amounts = {"initial_balance": balance, "refund": amount}
    debit = payments.REFUND(id=payment["id"], expected_version=version, **amounts, expect=1)
    return debit, {**payment, "balance": balance - amount, "version": version + 1}


class CreateRefund(Create[NewRefund, RefundState, Refund]):
    """Refund some or all of a transaction, once per refund number."""

    name = "refund.create"
    record_type = REFUND
    rejections = (MISMATCH, NUMBER_REUSED, INVALID_STATE, EXCEEDED)
    requires_read_before_lock = True
    identifier_fields = ("refund_number", *TENDER_FIELDS)

    @property
    def _transaction_key(self) -> Row:
        """The request fields that identify the transaction."""
        content: Fields = self.content
        return {name: content[name] for name in ("transaction_id", *TENDER_FIELDS) if content[name]}

    def get_fingerprint_content(self) -> object:
        content = self.content
        return [content["refund_number"], content["amount"], _normalize_annotations(content)]

    def get_unhashed_content(self) -> object:
        method = self.content["payment_method"]
        methods = [normalize_label(method)] if method else []
        return [self._transaction_key, self.content["occurred_ms"], *methods]

    def matches_record(self, record: Refund) -> bool:
        fields = find_differing_fields(self._transaction_key, record)
        return not fields and not self._find_differing_unhashed_fields(record)

    def get_business_key(self) -> str:
        return "/".join(map(str, [*self._transaction_key.values(), self.content["refund_number"]]))

    def get_store_code(self, state: RefundState | None) -> str | None:
        payment = state.payment if state else None
        return payment["store_code"] if payment else self.content["store_code"]

    def get_state_identifiers(self, state: RefundState) -> Row:
        return {key: value for key, value in (state.payment or {}).items() if key in TENDER_FIELDS}

    def compare(self, record: Refund) -> Comparison:
        currency = record["currency"]
        identifiers = {"refund_number": self.content["refund_number"], **self._transaction_key}
        method_fields = ["payment_method"] if self._is_other_payment_method(record) else []
        return build_comparison(
            find_differing_fields(identifiers, record) + self._find_differing_fields(record),
            {**self.content, **identifiers, "amount": self._format_amount(currency)},
            {**record, "amount": format_amount(record["amount"], currency)},
            *(*identifiers, "amount", "reason", "occurred_ms", *method_fields),
        )

    def get_lock_resources(self, state: RefundState | None) -> list[Resource]:
        payment = state.payment if state else None
        payment_id = payment["id"] if payment else self.content["transaction_id"]
        return [_build_payment_resource(payment_id)] if payment_id else []

    def get_unlocked_resources(self, state: RefundState | None) -> list[Resource]:
        """A refund by order reads the refunds of every tender."""
        order: Fields = state.candidates[0] if state and state.candidates else self.content
        key = f"{order['store_code']}/{order['order_number']}"
        return [Resource("order_refunds", key)] if order["order_number"] else []

    def read_lock_state(self) -> Reader[RefundState]:
        (tenders,) = yield from read_rows(self._build_tenders_query())
        return _build_state(tenders, [])

    def read_state(self) -> Reader[RefundState]:
        statement = models.OF_TRANSACTION if self.content["transaction_id"] else models.OF_ORDER
        rows = yield from read_rows(self._build_tenders_query(), statement(**self.content))
        return _build_state(*rows)

    def _build_tenders_query(self) -> BoundStatement[Payment]:
        content = self.content
        if content["transaction_id"]:
            return payments.BY_ID(id=content["transaction_id"])
        return (payments.BY_TENDER if content["tender_number"] else payments.BY_ORDER)(**content)

    def validate(self, state: RefundState) -> dict[str, list[str]]:
        content, payment = self.content, state.payment
        errors = validate_identifier(content, "refund_number")
        errors |= validate_occurred_at(content["occurred_ms"])
        if payment is None:
            return errors
        errors |= validate_requested_amount(content, payment["currency"])
        refund_ms, sale_ms = content["occurred_ms"], payment["occurred_ms"]
        if refund_ms and sale_ms and refund_ms < sale_ms - MAX_CLOCK_SKEW_MS:
            sold_at = format_timestamp(sale_ms)
            message = f"Must not be over 24 hours before that of the sale, {sold_at}."
            errors["occurred_at"] = [message]
        return errors

    def decide(self, state: RefundState) -> Decision[Refund]:
        # Check for a retry first: the original's tender may no longer be the only succeeded one.
        for existing in state.refunds:
            if not self._find_differing_fields(existing):
                return decide_replay(self, existing)
        if (payment := state.payment) is None:
            return Rejection(build_validation_problem(self._describe_candidates(state.candidates)))
        requested, currency = self.content["amount"], payment["currency"]
        amount = self._format_amount(currency)
        for existing in state.refunds:
            if existing["transaction_id"] == payment["id"]:
                fields = self._find_differing_fields(existing)
                audit_fields = {"amount": amount, **self._transaction_key}
                return reject_mismatch(MISMATCH, "refund", existing["id"], fields, **audit_fields)
        if payment["status"] != "succeeded":
            detail = f"The transaction's status is {payment['status']}, so it can't be refunded."
            return Rejection(INVALID_STATE(detail, existing_id=payment["id"]))
        balance = payments.get_refundable_amount(payment)
        if not 0 < (requested or balance) <= balance:
            text = format_amount(balance, currency)
            detail = f"{text} {currency} is left to refund. Nothing was refunded."
            problem = EXCEEDED(detail, existing_id=payment["id"], refundable=text)
            return Rejection(problem, {"amount": amount})
        return self._build_change(payment, int(requested or balance))

    def _describe_candidates(self, candidates: list[Payment]) -> dict[str, list[str]]:
        if not candidates:
            field = "transaction_id" if self.content["transaction_id"] else "order_number"
            return {field: [format_not_found("transaction")]}
        tenders = ", ".join(
            "{tender_number} ({payment_method}, {amount} {currency})".format_map(tender)
            for tender in candidates
        )
        return {"tender_number": [f"Required, as the order has several tenders: {tenders}."]}

    def _format_amount(self, currency: str) -> str:
        requested = self.content["amount"]
        return format_requested_amount(requested, currency) if requested else "all"

    def _find_differing_fields(self, existing: Refund) -> list[str]:
        is_same_amount = self.content["amount"] in (existing["sent_amount"], existing["amount"])
        fields = [] if is_same_amount else ["amount"]
        sent, recorded = _normalize_annotations(self.content), _normalize_annotations(existing)
        fields += find_differing_fields(sent, recorded)
        return fields + self._find_differing_unhashed_fields(existing)

    def _find_differing_unhashed_fields(self, existing: Refund) -> list[str]:
        fields = ["payment_method"] if self._is_other_payment_method(existing) else []
        is_other_time = is_other_occurrence(self.content["occurred_ms"], existing)
        return [*fields, "occurred_at"] if is_other_time else fields

    def _is_other_payment_method(self, existing: Refund) -> bool:
        recorded = existing["payment_method"]
        requested = self.content["payment_method"] or existing["sale_payment_method"] or recorded
        return normalize_label(requested) != normalize_label(recorded)

    def _build_change(self, payment: Payment, amount: int) -> Change[Refund]:
        content, sale_method = self.content, payment["payment_method"]
        method = content["payment_method"] or sale_method
        refund: Refund = {
            **generate_row_identity(),
            "refund_number": content["refund_number"],
            "transaction_id": payment["id"],
            "store_code": payment["store_code"],
            "order_number": payment["order_number"],
            "tender_number": payment["tender_number"],
            "amount": amount,
            "sent_amount": amount if content["amount"] else None,
            "currency": payment["currency"],
            "payment_method": method,
            "sale_payment_method": None if method == sale_method else sale_method,
            "reason": content["reason"],
            "occurred_ms": content["occurred_ms"],
            "metadata": content["metadata"],
            "status": "succeeded",
            "void_reason": None,
            "version": 1,
        }
        debit, updated = _build_debit(payment, amount)
        refunded = Event(TRANSACTION, "refunded", updated)
        return Change("created", refund, [debit, models.INSERT(**refund)], [refunded])


class VoidRefund(Void[Refund, Payment]):
    """Void a refund, so that it leaves the totals and its amount can be refunded again."""

    name = "refund.void"
    record_type = REFUND
    table = models.refunds
    rejections = (MISMATCH,)
    mismatch_code = MISMATCH
    identifier_fields = CreateRefund.identifier_fields

    def read_related(self, refund: Refund) -> Reader[Payment | None]:
        return TRANSACTION.read(refund["transaction_id"])

    def get_related_resources(self, refund: Refund, payment: Payment | None) -> list[Resource]:
        return [_build_payment_resource(refund["transaction_id"])]

    def decide_void(self, refund: Refund, payment: Payment | None) -> Decision[Refund]:
        if payment is None:  # The tenant is being erased.
            return Rejection(REFUND.build_not_found_error())
        voided: Refund = {**refund, "status": "voided", "void_reason": self.content["reason"]}
        void = models.VOID(**voided, expected_version=refund["version"], expect=1)
        voided["version"] += 1
        credit, updated = _build_debit(payment, -refund["amount"])
        event = Event(TRANSACTION, "refund_voided", updated)
        return Change("voided", voided, [credit, void], [event])
