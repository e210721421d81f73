"""Invariants: one movement per number, applied atomically. `stock.rules` has those of stock."""

from collections import Counter
from functools import cached_property
from typing import Any, NamedTuple

from backends import Resource
from backends.sql import Row
from backends.sql.ids import generate_row_identity
from saas.errors import create_conflict_code
from saas.pipeline import Change, Comparison, Create, Decision, NoContent, Replay, Update
from saas.pipeline.operation import MAX_LARGE_READING_JOBS, get_first
from saas.pipeline.readers import Reader, read_rows
from saas.pipeline.records import RecordType
from saas.records.mismatches import compare_with_list, reject_mismatch
from saas.records.movements import models
from saas.records.movements.later_counts import COUNTED_SINCE, LaterCounts, build_count_rejection
from saas.records.movements.models import Item, Movement, NewMovement
from saas.records.movements.schemas import MovementSchema
from saas.records.number_reuse import NUMBER_REUSED, decide_replay
from saas.records.occurrence import is_other_occurrence, validate_occurred_at
from saas.records.stock import models as stock
from saas.records.stock import rules
from saas.records.stock.ledger import build_stock_writes
from saas.records.stock.models import Changes, StockKey, get_stock_key
from saas.records.stock.rules import INSUFFICIENT_STOCK, STOCK_CHANGED
from saas.values.placeholders import validate_identifier
from saas.values.text import normalize_content

_EVENT_NAMES = ("created", "reversed")
MOVEMENT = RecordType(
    "movement", MovementSchema(), _EVENT_NAMES, models.WITH_ITEMS, models.assemble_movement
)
MISMATCH = create_conflict_code("movement_mismatch", "The movement number has another movement")


def _compute_changes(items: list[Item], sign: int) -> Changes:
    """Return the stock deltas for applying `items` (`sign` 1) or reversing them (-1)."""
    changes: Counter[StockKey] = Counter()
    for item in items:
        key, quantity = get_stock_key(item), sign * item["quantity"]
        if item["expected_quantity"] is not None:
            changes[key] += quantity - sign * item["expected_quantity"]
        else:
            changes[key] -= quantity
        if item["to_location"]:
            sku, batch_number, _ = key
            changes[sku, batch_number, item["to_location"]] += quantity
    return changes


def _normalize_item(item: Item) -> tuple[str, str, str, str, int, int]:
    quantities = item["quantity"], item["expected_quantity"] or 0
    return *get_stock_key(item), item["to_location"] or "", *quantities


class MovementState(NamedTuple):
    levels: rules.Levels | None = None
    """`None` in the optimistic state, where only the guarded update checks the stock."""
    later_count: Row | None = None
    existing: Movement | None = None
    """The movement with the same `movement_number`."""


class CreateMovement(Create[NewMovement, MovementState, Movement]):
    """Pick, move or count stock, once per movement number."""

    name = "movement.create"
    record_type = MOVEMENT
    rejections = (MISMATCH, NUMBER_REUSED, COUNTED_SINCE, STOCK_CHANGED, INSUFFICIENT_STOCK)
    identifier_fields = ("movement_number",)

    @cached_property
    def _changes(self) -> Changes:
        return _compute_changes(self.content["items"], 1)

    @cached_property
    def _later_counts(self) -> list[LaterCounts]:
        """Empty without `occurred_at`: a movement that happens now follows every count."""
        occurred_ms = self.content["occurred_ms"]
        return [] if occurred_ms is None else [LaterCounts.from_time(self._changes, occurred_ms)]

    def get_fingerprint_content(self) -> object:
        items = sorted(map(_normalize_item, self.content["items"]))
        content = normalize_content(self.content, "operator") | {"items": items}
        del content["occurred_ms"]
        return content

    def get_unhashed_content(self) -> object:
        return self.content["occurred_ms"]

    def matches_record(self, record: Movement) -> bool:
        return not is_other_occurrence(self.content["occurred_ms"], record)

    def validate(self, state: MovementState) -> dict[str, list[str]]:
        errors = validate_identifier(self.content, "movement_number")
        return errors | validate_occurred_at(self.content["occurred_ms"])

    def get_business_key(self) -> str:
        return self.content["movement_number"]

    def compare(self, record: Movement) -> Comparison:
        return compare_with_list(self.content, record, "items", "operator")

    def get_optimistic_state(self) -> MovementState:
        return MovementState()

    def get_lock_resources(self, state: MovementState | None) -> list[Resource]:
        number_resource = Resource("movement_number", self.get_business_key())
        return [number_resource, *rules.build_resources(self._changes)]

    def read_state(self) -> Reader[MovementState]:
        # Read the stock first: if it reflects the original request, `BY_NUMBER` finds that too.
        results: tuple[list[Any], ...] = yield from read_rows(
            stock.build_levels_query(self._changes),
            *(later.build_query() for later in self._later_counts),
            models.BY_NUMBER(movement_number=self.get_business_key()),
        )
        stock_rows, *counts, id_rows = results
        if id_rows:
            return MovementState(existing=(yield from MOVEMENT.read(id_rows[0]["id"])))
        return MovementState(rules.build_levels(stock_rows), get_first([*rows for rows in counts]))

    def decide(self, state: MovementState) -> Decision[Movement]:
        levels, later_count, existing = state
        if existing:
            if existing["fingerprint"] == self.fingerprint and self.matches_record(existing):
                return decide_replay(self, existing)
            fields = self.compare(existing)["fields"]
            return reject_mismatch(MISMATCH, "movement", existing["id"], fields)
        if later_count:
            return build_count_rejection(later_count)
        content = self.content
        expected = {
            get_stock_key(item): item["expected_quantity"]
            for item in content["items"]
            if item["expected_quantity"] is not None
        }
        if levels and (rejection := rules.check_levels(levels, self._changes, expected)):
            return rejection
        movement: Movement = {
            **generate_row_identity(),
            **content,
            "status": "done",
            "fingerprint": self.fingerprint,
            "version": 1,
        }
        shared = {"movement_id": movement["id"], "kind": content["kind"]}
        rows = [{**item, **shared, "position": i} for i, item in enumerate(content["items"])]
        # Update the stock last: putaways wait for its row locks until this commits.
        writes = [models.INSERT(**movement), models.INSERT_ITEMS(rows=rows)]
        writes += build_stock_writes("movement.created", movement["id"], self._changes, expected)
        writes += (later.build_guard() for later in self._later_counts)
        return Change("created", movement, writes)


class ReversalState(NamedTuple):
    changes: Changes
    levels: rules.Levels
    later_count: Row | None


class ReverseMovement(Update[NoContent, Movement, ReversalState]):
    """Undo what a movement did to the stock. The record stays, and keeps its number."""

    name = "movement.reverse"
    record_type = MOVEMENT
    table = models.movements
    max_reading_jobs = MAX_LARGE_READING_JOBS
    rejections = (COUNTED_SINCE, INSUFFICIENT_STOCK)
    identifier_fields = CreateMovement.identifier_fields

    def get_related_resources(self, _: Movement, related: ReversalState | None) -> list[Resource]:
        return rules.build_resources(related.changes) if related else []

    def read_related(self, movement: Movement) -> Reader[ReversalState | None]:
        if movement["status"] == "reversed":
            return None
        changes = _compute_changes(movement["items"], -1)
        counts_query = LaterCounts.from_record_id(changes, self.record_id).build_query()
        stock_rows, counts = yield from read_rows(stock.build_levels_query(changes), counts_query)
        return ReversalState(changes, rules.build_levels(stock_rows), get_first(counts))

    def decide_update(self, record: Movement, related: ReversalState | None) -> Decision[Movement]:
        if related is None:  # It is already reversed.
            return Replay(record)
        changes, levels, later_count = related
        if later_count:
            return build_count_rejection(later_count)
        if rejection := rules.check_levels(levels, changes):
            return rejection
        updated: Movement = {**record, "status": "reversed", "version": record["version"] + 1}
        writes = [models.REVERSE(id=record["id"], expect=1)]
        writes += build_stock_writes("movement.reversed", record["id"], changes)
        writes.append(LaterCounts.from_record_id(changes, self.record_id).build_guard())
        return Change("reversed", updated, writes)
