"""Invariants of a tenant's lists and events, which hold after any race or fault.

Each check yields a violation's name and an example. The tenant must have no requests in flight.
"""

from collections import Counter, defaultdict
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import pairwise
from typing import NamedTuple
from urllib.parse import urlencode
from zoneinfo import ZoneInfo

RECORDS = (
    *("transactions", "refunds", "receipts", "corrections", "putaways", "movements"),
    *("repairs", "notes", "claims"),
)
UNIQUE = {
    "transactions": ("store_code", "order_number", "tender_number"),
    "refunds": ("transaction_id", "refund_number"),
    "corrections": ("correction_number",),
    "movements": ("movement_number",),
}
TOTALLED = ("count", "amount", "refund_count", "refunded_amount", "net_amount")


class BusinessDay(NamedTuple):
    time_zone: str
    day_starts_at: str

    def get_date(self, record):
        """Return the business date of `record`, by the wall clock at its `occurred_at`."""
        local = datetime.fromisoformat(record["occurred_at"]).astimezone(ZoneInfo(self.time_zone))
        is_before_start = local.time() < time.fromisoformat(self.day_starts_at)
        return date.isoformat(local.date() - timedelta(days=is_before_start))


BUSINESS_DAYS = {
    "totals": BusinessDay("UTC", "00:00"),
    "business_day_totals": BusinessDay("America/New_York", "04:00"),
}
"""The query of each list of totals, by the list's name."""


class TenantLists(dict):
    """A tenant's lists by name, loaded lazily. `read_all(path)` returns the items of all pages."""

    def __init__(self, read_all, **preloaded):
        super().__init__(preloaded)
        self._read_all = read_all

    def __missing__(self, name):
        if business_day := BUSINESS_DAYS.get(name):
            days = list(map(business_day.get_date, self["transactions"] + self["refunds"]))
            query = urlencode(business_day._asdict())
            paths = [f"totals?from={min(days)}&to={max(days)}&{query}"] if days else []
        elif name == "ledger":
            records = self["putaways"] + self["movements"]
            skus = sorted({item["sku"] for record in records for item in record["items"]})
            paths = [f"stock/history?{urlencode({'sku': sku})}&limit=500" for sku in skus]
        elif name == "notes":
            repair_ids = {
                event["data"]["repair_id"]
                for event in self["events"]
                if event["type"] == "note.created"
            }
            paths = [f"repairs/{repair_id}/notes?limit=500" for repair_id in repair_ids]
        else:
            paths = [f"{name}?limit=500"]
        self[name] = [item for path in paths for item in self._read_all(f"/v1/{path}")]
        return self[name]

    def load_all(self):
        return {
            name: self[name] for name in (*RECORDS, *BUSINESS_DAYS, "stock", "ledger", "events")
        }


def _find_duplicates(records, fields):
    uses = Counter(tuple(record[name] for name in fields) for record in records)
    return [key for key, occurrences in uses.items() if occurrences > 1]


def check_unique_numbers(lists):
    for name, fields in UNIQUE.items():
        yield from (("number used twice", key) for key in _find_duplicates(lists[name], fields))


def _group_by(records, *fields):
    """Return the lists of `records` that have equal `fields`, in the order of `records`."""
    groups = defaultdict(list)
    for record in records:
        groups[tuple(record[name] for name in fields)].append(record)
    return groups


def _get_event_records(lists, *event_types):
    return [event["data"] for event in lists["events"] if event["type"] in event_types]


def check_unique_claims(lists):
    holders = [claim for claim in lists["claims"] if claim["status"] in ("held", "completed")]
    yield from (("key held twice", key) for key in _find_duplicates(holders, ("scope", "key")))


def check_claim_attempts(lists):
    for claims in _group_by(lists["claims"], "scope", "key").values():
        claims.sort(key=lambda claim: claim["attempt"])
        if [claim["attempt"] for claim in claims] != list(range(1, len(claims) + 1)):
            yield "attempts do not rise by one", claims
        if claims[-1]["status"] == "expired":
            yield "expired without a takeover", claims
        for claim, successor in pairwise(claims):
            has_lease_ended = claim["expires_at"] and claim["expires_at"] <= successor["created_at"]
            if claim["status"] != "released" and not has_lease_ended:
                yield "taken over before its lease ended", claims


def check_single_claim_outcome(lists):
    completed = _get_event_records(lists, "claim.completed")
    yield from (("completed twice", key) for key in _find_duplicates(completed, ("scope", "key")))
    ended = _get_event_records(lists, "claim.completed", "claim.released", "claim.expired")
    yield from (("claim ended twice", key) for key in _find_duplicates(ended, ("id",)))


def _get_active_refunds(lists):
    return [refund for refund in lists["refunds"] if refund["status"] != "voided"]


def check_refund_limits(lists):
    refunded = Counter()
    for refund in _get_active_refunds(lists):
        refunded[refund["transaction_id"]] += Decimal(refund["amount"])
    for sale in lists["transactions"]:
        paid = Decimal(sale["amount"]) if sale["status"] == "succeeded" else 0
        if refunded[sale["id"]] > paid:
            is_voided = sale["status"] == "voided"
            yield "voided sale has a refund" if is_voided else "refunds pass their sale", sale
        if refunded[sale["id"]] != Decimal(sale["refunded_amount"]):
            yield "refunded_amount differs from the refunds", sale


def check_totals(lists):
    def get_totals_key(day, record):
        return day, record["store_code"], record["currency"], record["payment_method"]

    sales = [sale for sale in lists["transactions"] if sale["status"] == "succeeded"]
    for list_name, business_day in BUSINESS_DAYS.items():
        summed = defaultdict(lambda: dict.fromkeys(TOTALLED, 0))
        for records, count_field, amount, sign in (
            (sales, "count", "amount", 1),
            (_get_active_refunds(lists), "refund_count", "refunded_amount", -1),
        ):
            for record in records:
                row = summed[get_totals_key(business_day.get_date(record), record)]
                row[count_field] += 1
                row[amount] += Decimal(record["amount"])
                row["net_amount"] += sign * Decimal(record["amount"])
        reported = {
            get_totals_key(row["date"], row): {name: Decimal(row[name]) for name in TOTALLED}
            for row in lists[list_name]
        }
        if reported != summed:
            yield f"{list_name} differ from the lists", (reported, dict(summed))


def _get_active_items(records):
    return [item for record in records if record["status"] == "done" for item in record["items"]]


def _get_stock_key(item, location_field="location"):
    return item["sku"], item["batch_number"], item[location_field]


def _get_stock_levels(lists):
    return {_get_stock_key(row): Decimal(row["quantity"]) for row in lists["stock"]}


def _compute_deltas(items):
    """Return the change of each stock key by `items`, which are of putaways or movements."""
    deltas = Counter()
    for item in items:
        quantity = Decimal(item["quantity"])
        if "line_id" in item:
            deltas[_get_stock_key(item)] += quantity
        elif item["expected_quantity"] is not None:
            deltas[_get_stock_key(item)] += quantity - Decimal(item["expected_quantity"])
        else:
            deltas[_get_stock_key(item)] -= quantity
            if item["to_location"]:
                deltas[_get_stock_key(item, "to_location")] += quantity
    return deltas


def check_stock_balance(lists):
    stock = _compute_deltas(_get_active_items(lists["putaways"] + lists["movements"]))
    yield from (
        ("more was taken than there was", stock_key) for stock_key, n in stock.items() if n < 0
    )
    stock.subtract(_get_stock_levels(lists))
    yield from (
        ("stock differs from the records", stock_key) for stock_key, n in stock.items() if n
    )


def check_ledger_balances(lists):
    balances = defaultdict(int)
    for entry in reversed(lists["ledger"]):
        stock_key, balance = _get_stock_key(entry), Decimal(entry["balance"])
        if balance != balances[stock_key] + Decimal(entry["delta"]):
            yield "ledger balances do not chain", entry
        if balance < 0:
            yield "ledger balance is negative", entry
        balances[stock_key] = balance
    levels = _get_stock_levels(lists)
    for stock_key in {*levels, *balances}:
        if balances[stock_key] != levels.get(stock_key, 0):
            yield "last ledger balance differs from the stock", stock_key


def check_ledger_entries(lists):
    expected = Counter()
    for noun in ("putaway", "movement"):
        for record in lists[f"{noun}s"]:
            for stock_key, delta in _compute_deltas(record["items"]).items():
                expected[f"{noun}.created", record["id"], stock_key, delta] += 1
                if record["status"] == "reversed":
                    expected[f"{noun}.reversed", record["id"], stock_key, -delta] += 1
    listed = Counter(
        (entry["type"], entry["record_id"], _get_stock_key(entry), Decimal(entry["delta"]))
        for entry in lists["ledger"]
    )
    yield from (("stock change without a ledger entry", change) for change in expected - listed)
    yield from (("ledger entry without a stock change", entry) for entry in listed - expected)


def check_putaway_limits(lists):
    shelved = Counter()
    for item in _get_active_items(lists["putaways"]):
        shelved[item["line_id"]] += Decimal(item["quantity"])
    for receipt in lists["receipts"]:
        for line in receipt["lines"]:
            tallied = Decimal(line["quantity"]) if receipt["status"] == "tallied" else 0
            if shelved[line["id"]] > tallied:
                yield "more is shelved than tallied", line
            if shelved[line["id"]] + Decimal(line["remaining"]) != tallied:
                yield "shelved and remaining differ from the tally", line


def check_line_quantities(lists):
    tallies = Counter()
    for event in lists["events"]:
        if event["type"] == "receipt.created":
            tallies.update(
                {line["id"]: Decimal(line["quantity"]) for line in event["data"]["lines"]}
            )
    for correction in lists["corrections"]:
        tallies[correction["line_id"]] += Decimal(correction["quantity"]) - Decimal(
            correction["previous_quantity"]
        )
    for line in (line for receipt in lists["receipts"] for line in receipt["lines"]):
        if tallies[line["id"]] != Decimal(line["quantity"]):
            yield "tally differs from its corrections", line


def check_single_settlement(lists):
    settled = _get_event_records(lists, "transaction.succeeded", "transaction.failed")
    yield from (("settled twice", key) for key in _find_duplicates(settled, ("id",)))


def check_single_void(lists):
    voided = _get_event_records(lists, "transaction.voided", "refund.voided")
    yield from (("voided twice", key) for key in _find_duplicates(voided, ("id",)))


def check_event_counts(lists):
    event_counts = Counter(event["data"]["id"] for event in lists["events"])
    for name in RECORDS:
        for record in lists[name]:
            # A receipt's version also counts line changes, whose events belong to other records.
            is_receipt = name == "receipts"
            changes = 1 + (record["status"] == "void") if is_receipt else record.get("version", 1)
            if (occurrences := event_counts.pop(record["id"], 0)) != changes:
                yield "event repeated" if occurrences > changes else "event missed", record
    yield from (("event without a record", record_id) for record_id in event_counts)


PAYMENT_INVARIANTS = (check_refund_limits, check_totals)
STOCK_INVARIANTS = (check_stock_balance, check_putaway_limits)
CLAIM_INVARIANTS = (check_unique_claims, check_claim_attempts)
ALL_INVARIANTS = (
    *CLAIM_INVARIANTS,
    *PAYMENT_INVARIANTS,
    *STOCK_INVARIANTS,
    check_unique_numbers,
    check_ledger_balances,
    check_ledger_entries,
    check_single_claim_outcome,
    check_single_void,
    check_line_quantities,
    check_single_settlement,
    check_event_counts,
)


def find_violations(lists, rules=ALL_INVARIANTS):
    return [violation for rule in rules for violation in rule(lists)]


def get_violations(client):
    """Return one example per violated invariant. `client` must be on a `LocalNode`."""
    return dict(
        find_violations(TenantLists(client.get_all, events=client.node.read_events(client)))
    )
