"""Transactions and their refunds. Amounts are integers."""

from dataclasses import dataclass

from tests.races.model.base import Model, find_matching_id, has_equal_content

TENDER = ("order_number", "tender_number")
SALE_EVENT_TYPES = {
    "refund.created": "transaction.refunded",
    "refund.voided": "transaction.refund_voided",
}
"""The event of the sale that accompanies each event of its refund."""


@dataclass
class Sale:
    body: dict
    status: str
    amount: int
    reference: str | None = None
    refunded: int = 0
    status_before_void: str | None = None


@dataclass
class Refund:
    body: dict
    amount: int
    is_voided: bool = False


class Payments(Model):
    def __init__(self):
        super().__init__()
        self.sales, self.refunds = {}, {}

    def create_transactions(self, body, key, response_data):
        if earlier := find_matching_id(self.sales, body, *TENDER):
            first_body = self.sales[earlier].body
            if not has_equal_content(first_body, body):
                return "transaction_mismatch", None
            return self.decide_replay(earlier, first_body, body, key), earlier
        self.sales[response_data["id"]] = Sale(body, body["status"], body["amount"])
        return "created", response_data["id"]

    def change_transactions(self, record_id, verb, *, body):
        sale = self.sales[record_id]
        outcome = {"succeed": "succeeded", "fail": "failed", "void": "voided"}[verb]
        reference, amount = body.get("reference", sale.reference), body.get("amount", sale.amount)
        if outcome in (sale.status, sale.status_before_void):
            is_same = (reference, amount) == (sale.reference, sale.amount)
            return "replayed" if is_same else "transaction_mismatch"
        if sale.refunded or (verb != "void" and sale.status != "pending"):
            return "invalid_state"
        sale.status_before_void = sale.status if verb == "void" else None
        sale.status, sale.reference, sale.amount = outcome, reference, amount
        return outcome

    def change_refunds(self, record_id, verb, *, body):
        refund = self.refunds[record_id]
        if refund.is_voided:
            return "replayed"
        refund.is_voided = True
        self.sales[refund.body["transaction_id"]].refunded -= refund.amount
        return "voided"

    def _find_sale_ids(self, refund):
        """Return the sales that `refund` names: without `tender_number`, all of the order's."""
        if "transaction_id" in refund:
            return [refund["transaction_id"]]
        named = {name: refund[name] for name in TENDER if name in refund}
        return [k for k, sale in self.sales.items() if named.items() <= sale.body.items()]

    def is_retry(self, request, earlier, record_id):
        if not request.path == earlier.path == "refunds":
            return super().is_retry(request, earlier, record_id)
        sale_id = self.refunds[record_id].body["transaction_id"]
        return sale_id in self._find_sale_ids(request.body) and all(
            request.body.get(name) == earlier.body.get(name)
            for name in ("refund_number", "amount", "payment_method")
        )

    def create_refunds(self, body, key, response_data):
        sale_ids = self._find_sale_ids(body)
        same_number = {
            k: refund
            for k, refund in self.refunds.items()
            if refund.body["transaction_id"] in sale_ids
            and refund.body["refund_number"] == body["refund_number"]
        }
        matches = [
            k
            for k, x in same_number.items()
            if body["amount"] in (x.body["amount"], x.amount)
            and body.get("payment_method") == x.body.get("payment_method")
        ]
        if matches:
            earlier = matches[0]
            return self.decide_replay(earlier, self.refunds[earlier].body, body, key), earlier
        paid_ids = [sale_id for sale_id in sale_ids if self.sales[sale_id].status == "succeeded"]
        if len(paid_ids) > 1:
            return "invalid_fields", None
        sale_id = min(paid_ids or sale_ids, key=lambda k: self.sales[k].body["tender_number"])
        if any(refund.body["transaction_id"] == sale_id for refund in same_number.values()):
            return "refund_mismatch", None
        body, sale = body | {"transaction_id": sale_id}, self.sales[sale_id]
        if sale.status != "succeeded":
            return "invalid_state", None
        remaining = sale.amount - sale.refunded
        amount = remaining if body["amount"] == "all" else body["amount"]
        if not 0 < amount <= remaining:
            return "refund_exceeded", None
        sale.refunded += amount
        self.refunds[response_data["id"]] = Refund(body, amount)
        return "created", response_data["id"]

    def get_payment_method(self, refund):
        sale = self.sales[refund.body["transaction_id"]]
        return refund.body.get("payment_method", sale.body["payment_method"])

    def record_event(self, event_type, record_id):
        super().record_event(event_type, record_id)
        if sale_event_type := SALE_EVENT_TYPES.get(event_type):
            super().record_event(sale_event_type, self.refunds[record_id].body["transaction_id"])
