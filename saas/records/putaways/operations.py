"""Invariants: a line's shelved quantity never exceeds its total, and a retry shelves nothing."""

from collections import Counter
from collections.abc import Iterable
from operator import itemgetter
from typing import NamedTuple

from backends import Resource
from backends.sql import BoundStatement, Row
from backends.sql.ids import generate_row_identity
from saas.errors import build_validation_problem, create_conflict_code
from saas.pipeline import Change, Comparison, Create, Decision, NoContent, Rejection, Replay, Update
from saas.pipeline.idempotency_keys import KEY_REQUIRED
from saas.pipeline.operation import MAX_LARGE_READING_JOBS, UpdateState, get_first, omit_defaults
from saas.pipeline.readers import Reader, read_rows
from saas.pipeline.records import RecordType
from saas.records.mismatches import compare_with_list
from saas.records.movements.later_counts import COUNTED_SINCE, LaterCounts, build_count_rejection
from saas.records.putaways import models, references
from saas.records.putaways.models import Item, Putaway, PutawaySummary
from saas.records.putaways.references import Lines, Resolution, ResolvedItem
from saas.records.putaways.schemas import NewPutaway, PutawaySchema, get_line_key
from saas.records.receipts import models as receipts
from saas.records.receipts.models import Line
from saas.records.stock import ledger, rules
from saas.records.stock import models as stock
from saas.values.numbers import format_decimal
from saas.values.text import normalize_content

PUTAWAY = RecordType(
    "putaway", PutawaySchema(), ("created", "reversed"), models.WITH_ITEMS, models.assemble_putaway
)
QUANTITY_EXCEEDED = create_conflict_code("quantity_exceeded", "Less remains than was asked for")


def _sum_by_line(items: Iterable[ResolvedItem]) -> Counter[str]:
    totals: Counter[str] = Counter()
    for item in items:
        totals[item["line_id"]] += item["quantity"]
    return totals


def _find_exceeded_lines(items: Iterable[ResolvedItem], lines: Lines) -> list[str]:
    """Return the ids of the lines whose `remaining` is below the quantity in `items`."""
    totals = _sum_by_line(items).items()
    return [line_id for line_id, total in totals if not 0 < total <= lines[line_id]["remaining"]]


def _build_quantity_updates(items: list[Item], lines: Lines, sign: int) -> list[BoundStatement]:
    """Return the writes that shelve `items` (`sign` 1) or reverse that (-1)."""
    totals = _sum_by_line(items).items()
    changes = ((lines[key], lines[key]["remaining"] - sign * total) for key, total in totals)
    event_type = "putaway.created" if sign > 0 else "putaway.reversed"
    deltas = stock.compute_changes(items, sign)
    stock_writes = ledger.build_stock_writes(event_type, items[0]["putaway_id"], deltas)
    return [receipts.set_remaining(changes), *stock_writes]


class PutawayState(NamedTuple):
    resolution: Resolution
    existing: PutawaySummary | None
    """A putaway with the same content. Read only if the request has no Idempotency-Key."""
    active: Putaway | None
    """The full record of `existing`, unless it is reversed."""


class CreatePutaway(Create[NewPutaway, PutawayState, Putaway]):
    """Shelve tallied goods: the `items` given, or all that remains on a receipt."""

    name = "putaway.create"
    record_type = PUTAWAY
    rejections = (KEY_REQUIRED, QUANTITY_EXCEEDED)
    requires_read_before_lock = True
    max_reading_jobs = MAX_LARGE_READING_JOBS
    identifier_fields = ("receipt_number",)

    def get_fingerprint_content(self) -> object:
        items = self.content["items"] or []
        rows = sorted(
            (get_line_key(item), item["location"], item["quantity"] or 0) for item in items
        )
        content = normalize_content(self.content, "operator") | {"items": rows}
        return omit_defaults(content, receipt_number=None)

    def get_business_key(self) -> str | None:
        if not (items := self.content["items"]):
            return self.content["receipt_id"] or self.content["receipt_number"]
        first_key = items[0]["line_id"] or f"{items[0]['receipt_number']}/{items[0]['sku']}"
        return first_key + (f"+{len(items) - 1}" if len(items) > 1 else "")

    def build_identifiers_query(self, state: PutawayState) -> BoundStatement:
        lines, items, _ = state.resolution
        return receipts.LINE_IDENTIFIERS(id=min(_find_exceeded_lines(items, lines) or lines))

    def compare(self, record: Putaway) -> Comparison | None:
        if not (items := self.content["items"]):
            return None
        # A stored item has no `receipt_number`.
        line_field = "line_id" if all(item["line_id"] for item in items) else "sku"
        get_key = itemgetter(line_field, "location")
        shelved: dict[object, object] = {
            get_key(item): item["quantity"] for item in record["items"]
        }
        skus: dict[str | None, str] = {item["line_id"]: item["sku"] for item in record["items"]}
        requested = []
        for item in items:
            key = get_key({**item, "sku": item["sku"] or skus.get(item["line_id"])})
            # "all" matches any quantity that was shelved at that location.
            quantity = item["quantity"] or shelved.get(key, "all")
            requested.append({line_field: key[0], "location": key[1], "quantity": quantity})
        content = {"items": requested, "operator": self.content["operator"]}
        return compare_with_list(content, record, "items", "operator")

    def get_lock_resources(self, state: PutawayState | None) -> list[Resource]:
        line_ids = [item["line_id"] or "" for item in self.content["items"] or []]
        if line_ids and all(line_ids):
            return receipts.build_line_resources(line_ids)
        return receipts.build_line_resources(state.resolution.lines) if state else []

    def get_unlocked_resources(self, state: PutawayState | None) -> list[Resource]:
        """The ledger needs one update of a stock row for each of its entries."""
        if state is None:
            return []
        lines, items, _ = state.resolution
        goods = ((lines[item["line_id"]], item["location"]) for item in items)
        return rules.build_resources(
            (line["sku"], line["batch_number"] or "", location) for line, location in goods
        )

    def read_state(self) -> Reader[PutawayState]:
        queries = references.build_queries(self.content)
        existing = active = None
        if self.preconditions.key:
            row_sets = list((yield from read_rows(*queries)))
        else:
            duplicates_query = models.SAME_CONTENT(fingerprint=self.fingerprint)
            *row_sets, duplicates = yield from read_rows(*queries, duplicates_query)
            existing = get_first(duplicates)
        if existing and existing["status"] == "done":
            active = yield from PUTAWAY.read(existing["id"])
        return PutawayState(references.resolve_references(self.content, row_sets), existing, active)

    def decide(self, state: PutawayState) -> Decision[Putaway]:
        resolution, existing, active = state
        if resolution.errors:
            return Rejection(build_validation_problem(resolution.errors))
        lines, putaway = resolution.lines, self._build_putaway(resolution)
        items, totals = putaway["items"], _sum_by_line(putaway["items"])
        exceeded_ids = _find_exceeded_lines(items, lines)
        if exceeded_ids or not items:
            if active and active["status"] == "done":
                return Replay(active)
            return _build_exceeded_rejection(lines[line_id] for line_id in exceeded_ids or lines)
        if existing:
            detail = "An earlier putaway had this content, so a new one would look like a retry."
            return Rejection(KEY_REQUIRED(detail, existing_id=existing["id"]))
        is_partial = any(total < lines[key]["remaining"] for key, total in totals.items())
        if is_partial and not self.preconditions.key:
            detail = "The putaway is partial, so a second one would look like a retry."
            return Rejection(KEY_REQUIRED(detail))
        # Update the stock last: other putaways wait for its row locks until this commits.
        writes = [models.INSERT(**putaway), models.INSERT_ITEMS(rows=items)]
        writes += _build_quantity_updates(items, lines, 1)
        return Change("created", putaway, writes, has_permanent_key=is_partial)

    def _build_putaway(self, resolution: Resolution) -> Putaway:
        base_row = generate_row_identity()
        items: list[Item] = []
        for position, item in enumerate(resolution.items):
            line = resolution.lines[item["line_id"]]
            items.append(
                {
                    **item,
                    "putaway_id": base_row["id"],
                    "position": position,
                    "receipt_id": line["receipt_id"],
                    "sku": line["sku"],
                    "batch_number": line["batch_number"],
                }
            )
        return {
            **base_row,
            "operator": self.content["operator"],
            "status": "done",
            "version": 1,
            "fingerprint": self.fingerprint,
            "items": items,
        }


def _build_exceeded_rejection(lines: Iterable[Line]) -> Rejection:
    rows = [
        {"line_id": line["id"], "remaining": format_decimal(line["remaining"])} for line in lines
    ]
    detail = "Nothing was shelved. `lines` lists the remaining quantities."
    return Rejection(QUANTITY_EXCEEDED(detail, lines=rows))


class ReversalState(NamedTuple):
    lines: Lines
    changes: stock.Changes
    levels: rules.Levels
    later_count: Row | None


class ReversePutaway(Update[NoContent, Putaway, ReversalState]):
    """Undo a putaway: stock goes down, `remaining` goes up, and the record stays."""

    name = "putaway.reverse"
    record_type = PUTAWAY
    table = models.putaways
    max_reading_jobs = MAX_LARGE_READING_JOBS
    rejections = (COUNTED_SINCE, rules.INSUFFICIENT_STOCK)

    def build_identifiers_query(
        self, state: UpdateState[Putaway, ReversalState] | None
    ) -> BoundStatement | None:
        related = state.related if state else None
        return receipts.LINE_IDENTIFIERS(id=min(related.lines)) if related else None

    def get_related_resources(self, _: Putaway, related: ReversalState | None) -> list[Resource]:
        if related is None:
            return []
        return receipts.build_line_resources(related.lines) + rules.build_resources(related.changes)

    def read_related(self, putaway: Putaway) -> Reader[ReversalState | None]:
        if putaway["status"] == "reversed":
            return None
        changes = stock.compute_changes(putaway["items"], -1)
        lines, stock_rows, counts = yield from read_rows(
            references.build_id_query(item["line_id"] for item in putaway["items"]),
            stock.build_levels_query(changes),
            LaterCounts.from_record_id(changes, self.record_id).build_query(),
        )
        lines_by_id = {line["id"]: line for line in lines}
        levels = rules.build_levels(stock_rows)
        return ReversalState(lines_by_id, changes, levels, get_first(counts))

    def decide_update(self, putaway: Putaway, related: ReversalState | None) -> Decision[Putaway]:
        if related is None:  # It is already reversed.
            return Replay(putaway)
        lines, changes, levels, later_count = related
        if later_count:
            return build_count_rejection(later_count)
        if rejection := rules.check_levels(levels, changes):
            return rejection
        # Update the status first. After a concurrent reversal, its guard fails before `remaining`
        # can exceed the line's quantity.
        writes = [models.REVERSE(id=putaway["id"], expect=1)]
        writes += _build_quantity_updates(putaway["items"], lines, -1)
        writes.append(LaterCounts.from_record_id(changes, self.record_id).build_guard())
        updated: Putaway = {**putaway, "status": "reversed", "version": 2}
        return Change("reversed", updated, writes)
