"""Lists of records that have an `occurred_at`. A filter on that field also sorts by it."""

import heapq
from collections.abc import Sequence
from functools import partial
from itertools import product
from typing import Any

from marshmallow import ValidationError

from backends.sql import Row
from backends.sql.ids import ID_PATTERN
from backends.sql.listing import PaginatedQuery, iter_rows
from saas.http import Context, RecordQuery
from saas.http.exports import ExportQuery, ExportRows
from saas.http.pagination import INVALID_CURSOR_MESSAGE, Cursor, get_id_cursor
from saas.records.occurrence import MAX_TIMESTAMP_MS, build_period_params, get_occurred_ms
from saas.values.times import TimeBoundField, TimestampOutput

_SELECTIVE_FILTERS = frozenset(("reference", "transaction_id"))
"""They match few rows. With `store_code` too, SQLite could scan the store's index instead."""


class OccurredAt(TimestampOutput):
    """Serializes `occurred_ms`, or `created_ms` if that is NULL."""

    def serialize(self, attr: str, obj: Any, *args: Any, **kwargs: Any) -> str | None:
        return self._serialize(get_occurred_ms(obj), attr, obj)


class OccurrenceQuery(RecordQuery, ExportQuery):
    before_id = Cursor(f"([0-9]{{1,14}}-)?{ID_PATTERN}")
    occurred_from = TimeBoundField()
    occurred_to = TimeBoundField(metadata={"description": "Exclusive."})

    def convert_to_filters(self, query: Row) -> None:
        until_ms, _, until_id = query.get("before_id", "").rpartition("-")
        by_occurrence = "occurred_from" in query or "occurred_to" in query
        if until_id and by_occurrence != bool(until_ms):
            raise ValidationError(INVALID_CURSOR_MESSAGE, "cursor")
        if by_occurrence:
            end = min(query.pop("occurred_to", MAX_TIMESTAMP_MS), MAX_TIMESTAMP_MS), ""
            if query.pop("before_id", None):
                end = min(end, (int(until_ms), until_id))
            query |= build_period_params(min(query.pop("occurred_from", 0), MAX_TIMESTAMP_MS), *end)
        super().convert_to_filters(query)


def find_rows(context: Context, list_queries: Sequence[PaginatedQuery]) -> ExportRows:
    """Merge one index scan for each of the caller's stores and each branch of the sort order."""
    by_id, *by_occurrence = list_queries
    query, queries = context.params, _split_by_store(context)
    scan = partial(iter_rows, context.service.database, context.tenant.id)
    if "until_ms" not in query:
        scans = [scan(by_id, filters) for filters in queries]
        merged = heapq.merge(*scans, key=get_id_cursor, reverse=True)
        return ExportRows(filter(context.is_visible, merged))

    def build_cursor_filters(row: Row) -> Row:
        return build_period_params(query["from_ms"], *_get_sort_key(row))

    scans = [
        scan(branch, filters, build_cursor_filters)
        for branch, filters in product(by_occurrence, queries)
    ]
    merged = heapq.merge(*scans, key=_get_sort_key, reverse=True)
    return ExportRows(
        filter(context.is_visible, merged), lambda row: "{}-{}".format(*_get_sort_key(row))
    )


def _split_by_store(context: Context) -> list[Row]:
    """Return the filters of each scan. With `store_code IN (…)`, no index gives the order.

    If a filter has its own index, one scan serves all stores, and the caller drops hidden rows.
    Otherwise each page would scan a store without matching rows to its end.
    """
    query, store_codes = context.params, context.get_store_codes()
    if store_codes is None:
        return [query]
    is_selective = bool(store_codes) and not _SELECTIVE_FILTERS.isdisjoint(query)
    if is_selective or ("unpaid" in query and len(store_codes) > 1):
        return [query]
    return [
        query | {"store_code": store_code, "limit": query["limit"] // len(store_codes)}
        for store_code in store_codes
    ]


def _get_sort_key(row: Row) -> tuple[int, str]:
    return get_occurred_ms(row), row["id"]
