"""Resolves the receipt lines that a putaway names, by id or by `receipt_number`.

A line's `sku` and `batch_number` never change, and matching ignores `remaining`, so a reference
resolves to the same line until its receipt is voided. A void changes the version of every line,
which fails the guarded update of a putaway that resolved the number before it.
"""

from collections import defaultdict
from collections.abc import Iterable
from itertools import islice
from typing import Any, NamedTuple, TypedDict

from backends.sql import BoundStatement, Row
from saas.records.putaways.schemas import (
    NewItem,
    NewPutaway,
    build_line_key,
    get_line_key,
    validate_split_quantities,
)
from saas.records.receipts import models as receipts
from saas.records.receipts.models import MAX_CANDIDATE_LINES, Line
from saas.values.base import MAX_ERRORS
from saas.values.codes import format_not_found

MAX_LISTED_LINES = 20

_NO_RECEIPT = format_not_found("receipt with the status tallied")

type Lines = dict[str, Line]
"""Keyed by line id."""


class ResolvedItem(TypedDict):
    line_id: str
    location: str
    quantity: int


class Resolution(NamedTuple):
    """`lines` and `items` are empty if there are `errors`."""

    lines: Lines
    items: list[ResolvedItem]
    errors: dict[str, Any]


def build_id_query(line_ids: Iterable[str]) -> BoundStatement[Line]:
    return receipts.LINES_BY_ID(rows=[{"id": line_id} for line_id in sorted(set(line_ids))])


def build_queries(content: NewPutaway) -> list[BoundStatement]:
    """Return the queries whose rows `resolve_references` takes."""
    if content["receipt_id"]:
        return [receipts.LINES_OF(id=content["receipt_id"])]
    if not (items := content["items"]):
        return [receipts.LINES_BY_NUMBER(receipt_number=content["receipt_number"])]
    queries: list[BoundStatement] = []
    if line_ids := [item["line_id"] for item in items if item["line_id"]]:
        queries.append(build_id_query(line_ids))
    if pairs := {(item["receipt_number"], item["sku"]) for item in items if not item["line_id"]}:
        rows = [{"receipt_number": number, "sku": sku} for number, sku in pairs]
        queries.append(receipts.LINES_BY_SKU(rows=rows))
    return queries


def resolve_references(content: NewPutaway, row_sets: list[list[Any]]) -> Resolution:
    """Return the requested items, with "all" resolved to each line's `remaining`."""
    if not content["items"]:
        return _resolve_receipt(content, row_sets[0])
    if len(row_sets[-1]) > MAX_CANDIDATE_LINES:
        message = (
            f"Their receipts have over {MAX_CANDIDATE_LINES:,} lines with those SKUs. "
            "Give line_id, or split the putaway."
        )
        return Resolution({}, [], {"items": [message]})
    return _resolve_items(content["items"], _index_lines(row for rows in row_sets for row in rows))


def _resolve_receipt(content: NewPutaway, lines: list[Line]) -> Resolution:
    if not lines and content["receipt_id"]:
        return Resolution({}, [], {"receipt_id": [format_not_found("receipt")]})
    if not lines:
        return Resolution({}, [], {"receipt_number": [_NO_RECEIPT]})
    location = content["location"] or ""
    items = [_build_item(line, location, None) for line in lines if line["remaining"]]
    return Resolution({line["id"]: line for line in lines}, items, {})


def _index_lines(rows: Iterable[Row]) -> dict[str, list[Any]]:
    """Return the lines that match each line key. A tallied receipt's number is a key too."""
    matches: dict[str, list[Any]] = defaultdict(list)
    for row in rows:
        if not (number := row.get("receipt_number")):
            matches[row["id"]].append(row)
            continue
        matches.setdefault(build_line_key(number), [])
        if row["id"]:
            for batch_number in {None, row["batch_number"]}:
                matches[build_line_key(number, row["sku"], batch_number)].append(row)
    return dict(matches)


def _resolve_items(items: list[NewItem], matches: dict[str, list[Line]]) -> Resolution:
    item_matches = [matches.get(get_line_key(item), []) for item in items]
    invalid_indexes = (index for index, lines in enumerate(item_matches) if len(lines) != 1)
    errors = {
        str(index): _describe_unresolved_item(items[index], item_matches[index], matches)
        for index in islice(invalid_indexes, MAX_ERRORS)
    }
    # Repeats the schema's check, as different references may resolve to one line.
    errors = errors or validate_split_quantities(items, [line["id"] for (line,) in item_matches])
    if errors:
        return Resolution({}, [], {"items": errors})
    resolved_items = [
        _build_item(line, item["location"], item["quantity"])
        for item, (line,) in zip(items, item_matches, strict=True)
    ]
    return Resolution({line["id"]: line for (line,) in item_matches}, resolved_items, {})


def _build_item(line: Line, location: str, quantity: int | None) -> ResolvedItem:
    return {"line_id": line["id"], "location": location, "quantity": quantity or line["remaining"]}


def _describe_unresolved_item(
    item: NewItem, lines: list[Line], matches: dict[str, list[Line]]
) -> dict[str, list[str]]:
    if item["line_id"]:
        return {"line_id": [format_not_found("line")]}
    if lines:
        return {"sku": [_describe_ambiguous_lines(lines)]}
    if build_line_key(item["receipt_number"], item["sku"]) in matches:
        return {"batch_number": ["The receipt has no line with this sku and batch_number."]}
    if build_line_key(item["receipt_number"]) in matches:
        return {"sku": ["The receipt has no line with this sku."]}
    return {"receipt_number": [_NO_RECEIPT]}


def _describe_ambiguous_lines(lines: list[Line]) -> str:
    labels = sorted(
        line["id"] + (f" (batch_number {line['batch_number']})" if line["batch_number"] else "")
        for line in lines
    )
    listing = ", ".join(labels[:MAX_LISTED_LINES] + ["…"] * (len(labels) > MAX_LISTED_LINES))
    return f"Matches {len(lines):,} lines: {listing}. Give a line_id, or a unique batch_number."
