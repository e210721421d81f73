"""Invariants: one active receipt per number, and no void while any of its goods are shelved."""

from typing import NamedTuple

from backends import Resource
from backends.sql.ids import generate_row_identity
from saas.errors import INVALID_STATE, create_conflict_code
from saas.pipeline import Change, Comparison, Create, Decision, NoContent, Rejection, Replay, Update
from saas.pipeline.operation import MAX_LARGE_READING_JOBS
from saas.pipeline.readers import Reader, read_first
from saas.pipeline.records import RecordType
from saas.records.mismatches import compare_with_list
from saas.records.receipts import models
from saas.records.receipts.models import Line, Receipt, ReceiptSummary
from saas.records.receipts.schemas import NewReceipt, ReceiptSchema
from saas.values.placeholders import validate_identifier
from saas.values.text import NO_METADATA, normalize_metadata

RECEIPT = RecordType(
    "receipt", ReceiptSchema(), ("created", "voided"), models.WITH_LINES, models.assemble_receipt
)
MISMATCH = create_conflict_code("receipt_mismatch", "The receipt number has another tally")


class ReceiptState(NamedTuple):
    active: ReceiptSummary | None = None
    """The active receipt with the same `receipt_number`."""
    duplicate: Receipt | None = None
    """The full record of `active`, if its fingerprint also matches."""


class CreateReceipt(Create[NewReceipt, ReceiptState, Receipt]):
    """Record a tally, once per receipt number."""

    name = "receipt.create"
    record_type = RECEIPT
    rejections = (MISMATCH,)
    has_deduplication_window = True
    identifier_fields = ("receipt_number",)

    def get_fingerprint_content(self) -> object:
        lines = [
            (line["sku"], line["batch_number"] or "", line["quantity"])
            for line in self.content["lines"]
        ]
        metadata = normalize_metadata(self.content["metadata"])
        return [self.content["receipt_number"], sorted(lines), *{metadata} - {NO_METADATA}]

    def validate(self, state: ReceiptState) -> dict[str, list[str]]:
        return validate_identifier(self.content, "receipt_number")

    def get_business_key(self) -> str:
        return self.content["receipt_number"]

    def get_optimistic_state(self) -> ReceiptState:
        return ReceiptState()

    def is_key_released(self, record: Receipt) -> bool:
        return record["status"] == "void"

    def get_lock_resources(self, state: ReceiptState | None) -> list[Resource]:
        return [Resource("receipt_number", self.get_business_key())]

    def read_state(self) -> Reader[ReceiptState]:
        active = yield from read_first(models.TALLIED(receipt_number=self.get_business_key()))
        if active and active["fingerprint"] == self.fingerprint:
            return ReceiptState(active, (yield from RECEIPT.read(active["id"])))
        return ReceiptState(active)

    def decide(self, state: ReceiptState) -> Decision[Receipt]:
        active, duplicate = state
        if active is None:
            return self._build_change()
        if duplicate:
            return Replay(duplicate)
        detail = "This number is already tallied, with other content. Void that receipt to redo it."
        return Rejection(MISMATCH(detail, existing_id=active["id"]), is_mismatch=True)

    def compare(self, record: Receipt) -> Comparison:
        return compare_with_list(self.content, record, "lines")

    def _build_change(self) -> Change[Receipt]:
        base_row = generate_row_identity()
        lines: list[Line] = [
            {
                **line,
                "id": models.build_line_id(base_row["id"], position),
                "receipt_id": base_row["id"],
                "remaining": line["quantity"],
                "version": 1,
            }
            for position, line in enumerate(self.content["lines"])
        ]
        receipt: Receipt = {
            **base_row,
            "receipt_number": self.content["receipt_number"],
            "status": "tallied",
            "metadata": self.content["metadata"],
            "fingerprint": self.fingerprint,
            "version": 1,
            "lines": lines,
        }
        writes = [models.INSERT(**receipt), models.INSERT_LINES(rows=lines)]
        return Change("created", receipt, writes)


class VoidReceipt(Update[NoContent, Receipt]):
    """Withdraw a tally of which nothing is shelved, and free its number."""

    name = "receipt.void"
    record_type = RECEIPT
    table = models.receipts
    max_reading_jobs = MAX_LARGE_READING_JOBS
    rejections = (INVALID_STATE,)
    identifier_fields = CreateReceipt.identifier_fields

    def get_related_resources(self, receipt: Receipt, related: None) -> list[Resource]:
        return models.build_line_resources(line["id"] for line in receipt["lines"])

    def decide_update(self, receipt: Receipt, related: None) -> Decision[Receipt]:
        if receipt["status"] == "void":
            return Replay(receipt)
        lines = receipt["lines"]
        if any(line["remaining"] != line["quantity"] for line in lines):
            detail = "Some of the receipt is shelved. Reverse those putaways first."
            return Rejection(INVALID_STATE(detail, existing_id=receipt["id"]))
        voided: Receipt = {**receipt, "status": "void", "version": receipt["version"] + 1}
        voided["lines"] = [{**line, "remaining": 0} for line in lines]
        zero_lines = models.set_remaining((line, 0) for line in lines)
        return Change("voided", voided, [zero_lines, models.VOID(id=receipt["id"], expect=1)])
