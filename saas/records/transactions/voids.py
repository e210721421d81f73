"""What the void of a transaction and the void of a refund share."""

from abc import abstractmethod
from typing import ClassVar, ReadOnly, TypedDict

from marshmallow import Schema

from backends.sql.ids import RowIdentity
from saas.errors import ErrorCode
from saas.pipeline import Comparison, Decision, Replay, Update
from saas.records.mismatches import compare_fields, reject_mismatch
from saas.values.text import TextField, normalize_content


class VoidRequest(TypedDict):
    reason: str | None


class VoidSchema(Schema):
    reason = TextField(load_default=None, allow_blank=True)


class Voidable(RowIdentity):
    status: ReadOnly[str]
    void_reason: ReadOnly[str | None]


class Void[Record: Voidable, Related = None](Update[VoidRequest, Record, Related]):
    """A void is irreversible, so a retry without an Idempotency-Key cannot apply twice."""

    mismatch_code: ClassVar[ErrorCode]

    @abstractmethod
    def decide_void(self, record: Record, related: Related | None, /) -> Decision[Record]:
        """Like `decide_update`, for a `record` that is not voided yet."""

    def get_fingerprint_content(self) -> object:
        return normalize_content(self.content, "reason")

    def decide_update(self, record: Record, related: Related | None) -> Decision[Record]:
        if record["status"] != "voided":
            return self.decide_void(record, related)
        if fields := self.compare(record)["fields"]:
            return reject_mismatch(self.mismatch_code, "void", record["id"], fields)
        return Replay(record)

    def compare(self, record: Record) -> Comparison:
        reason = self.content["reason"] or record["void_reason"]
        content = {"id": self.record_id, "status": "voided", "reason": reason}
        return compare_fields(content, {**record, "reason": record["void_reason"]}, "reason")
