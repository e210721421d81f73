"""Receipts, corrections, putaways, movements and stock. Quantities are integers."""

from collections import Counter
from dataclasses import dataclass

from tests.races.model.base import Model, Record, find_matching_id, has_equal_content


@dataclass
class Line:
    receipt_id: str
    sku: str
    quantity: int
    remaining: int


def _has_count(records, stock_keys):
    """Whether `records` has a count of any of `stock_keys` that is not reversed."""
    counts = (
        record for record in records if record.is_active and record.body.get("kind") == "count"
    )
    return any(count.moved.keys() & stock_keys.keys() for count in counts)


class Warehouse(Model):
    def __init__(self):
        super().__init__()
        self.receipts, self.corrections, self.putaways, self.movements = {}, {}, {}, {}
        self.lines, self.stock = {}, Counter()
        self._ledger = []
        """The putaways and movements, oldest first."""

    def _find_receipt_id(self, body):
        """Return the receipt that `body` names. A number names only a receipt that is not void."""
        tallied = {k: receipt for k, receipt in self.receipts.items() if receipt.is_active}
        return body.get("receipt_id") or find_matching_id(tallied, body, "receipt_number")

    def _find_line_id(self, item):
        if "line_id" in item:
            return item["line_id"]
        named = self._find_receipt_id(item), item["sku"]
        return next((k for k, x in self.lines.items() if (x.receipt_id, x.sku) == named), None)

    def create_receipts(self, body, key, response_data):
        tallied_id = self._find_receipt_id(body)
        if tallied_id and self.receipts[tallied_id].body == body:
            return "replayed", tallied_id
        if not key and str(body) in self.deduplication_entries:
            return "idempotency_key_required", None
        if tallied_id:
            return "receipt_mismatch", None
        self.receipts[response_data["id"]] = Record(body)
        for sent, line in zip(body["lines"], response_data["lines"], strict=True):
            self.lines[line["id"]] = Line(response_data["id"], sent["sku"], *[sent["quantity"]] * 2)
        return "created", response_data["id"]

    def change_receipts(self, record_id, verb, *, body):
        lines = [line for line in self.lines.values() if line.receipt_id == record_id]
        if not self.receipts[record_id].is_active:
            return "replayed"
        if any(line.remaining < line.quantity for line in lines):
            return "invalid_state"
        self.receipts[record_id].is_active = False
        for line in lines:
            line.remaining = 0
        return "voided"

    def create_putaways(self, body, key, response_data):
        remaining = {k: line.remaining for k, line in self.lines.items()}
        if "items" in body:
            moved = {self._find_line_id(item): item["quantity"] for item in body["items"]}
            if None in moved:
                return "invalid_fields", None
            moved = {k: remaining[k] if n == "all" else n for k, n in moved.items()}
        elif receipt_id := self._find_receipt_id(body):
            on_receipt = (k for k, line in self.lines.items() if line.receipt_id == receipt_id)
            moved = {k: remaining[k] for k in on_receipt if remaining[k]}
        else:
            return "invalid_fields", None
        same = {} if key else {k: p for k, p in self.putaways.items() if p.body == body}
        if not moved or not all(0 < n <= remaining[k] for k, n in moved.items()):
            is_active = [k for k, putaway in same.items() if putaway.is_active]
            return ("replayed", is_active[0]) if is_active else ("quantity_exceeded", None)
        if same or not (key or all(n == remaining[k] for k, n in moved.items())):
            return "idempotency_key_required", None
        self.putaways[response_data["id"]] = Record(body, moved=moved)
        self._ledger.append(self.putaways[response_data["id"]])
        self.stock.update(self._get_added_stock(response_data["id"]))
        for line_id, quantity in moved.items():
            self.lines[line_id].remaining -= quantity
        return "created", response_data["id"]

    def _get_added_stock(self, putaway_id):
        """Return the stock added by `putaway_id`. In this model, a putaway has one location."""
        putaway, added = self.putaways[putaway_id], Counter()
        location = putaway.body.get("location") or putaway.body["items"][0]["location"]
        for line_id, quantity in putaway.moved.items():
            added[self.lines[line_id].sku, location] += quantity
        return added

    def _reverse(self, record, added):
        if not record.is_active:
            return "replayed"
        index = next(n for n, entry in enumerate(self._ledger) if entry is record)
        if _has_count(self._ledger[index + 1 :], added):
            return "counted_since"
        if any(self.stock[stock_key] < n for stock_key, n in added.items()):
            return "insufficient_stock"
        record.is_active = False
        self.stock.subtract(added)
        return "reversed"

    def change_putaways(self, record_id, verb, *, body):
        putaway = self.putaways[record_id]
        outcome = self._reverse(putaway, self._get_added_stock(record_id))
        for line_id, quantity in putaway.moved.items() if outcome == "reversed" else ():
            self.lines[line_id].remaining += quantity
        return outcome

    def create_corrections(self, body, key, response_data):
        if earlier := find_matching_id(self.corrections, body, "correction_number"):
            same = self.corrections[earlier].body == body
            return "replayed" if same else "correction_mismatch", earlier
        line = self.lines[body["line_id"]]
        if not self.receipts[line.receipt_id].is_active:
            return "invalid_state", None
        shelved = line.quantity - line.remaining
        if body["quantity"] < shelved:
            return "already_shelved", None
        line.quantity, line.remaining = body["quantity"], body["quantity"] - shelved
        self.corrections[response_data["id"]] = Record(body)
        return "created", response_data["id"]

    def create_movements(self, body, key, response_data):
        if earlier := find_matching_id(self.movements, body, "movement_number"):
            first_body = self.movements[earlier].body
            if not has_equal_content(first_body, body):
                return "movement_mismatch", None
            return self.decide_replay(earlier, first_body, body, key), earlier
        added = Counter()
        for item in body["items"]:
            stock_key = item["sku"], item["location"]
            if body["kind"] != "count":
                added[stock_key] -= item["quantity"]
            elif item["expected_quantity"] == self.stock[stock_key]:
                added[stock_key] = item["quantity"] - self.stock[stock_key]
            else:
                return "stock_changed", None
            if body["kind"] == "move":
                added[item["sku"], item["to_location"]] += item["quantity"]
        # The sessions send only an `occurred_at` that precedes every count.
        if "occurred_at" in body and _has_count(self._ledger, added):
            return "counted_since", None
        if any(self.stock[stock_key] + n < 0 for stock_key, n in added.items()):
            return "insufficient_stock", None
        self.stock.update(added)
        self.movements[response_data["id"]] = Record(body, moved=added)
        self._ledger.append(self.movements[response_data["id"]])
        return "created", response_data["id"]

    def change_movements(self, record_id, verb, *, body):
        return self._reverse(self.movements[record_id], self.movements[record_id].moved)
