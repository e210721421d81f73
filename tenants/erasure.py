"""Counts and deletes a tenant's rows, in each of `TENANT_TABLE_NAMES`."""

import time
from collections.abc import Callable, Collection, Iterator
from functools import cache, partial
from typing import Any

from sqlalchemy import Column, ColumnElement, Integer, Table, bindparam, func, select

from backends.sql import (
    BoundStatement,
    Database,
    Row,
    Statement,
    Transaction,
    build_tenant_filter,
    db,
    param,
)
from backends.sql.constructs import TupleGreaterThan
from backends.sql.database import DELETE_BATCH_SIZE
from backends.sql.listing import LIMIT

TENANT_TABLE_NAMES = (
    # Queues come first, so that the worker cannot move rows into a table that is already erased.
    *("outbox_chunks", "stored_responses", "api_keys", "audit_log", "audit_terms", "claims"),
    *("corrections", "deduplication_entries", "feed_chunks", "feed_terms", "feeds"),
    *("idempotency_keys", "lock_slots"),
    *("movement_items", "movements", "notes", "putaway_items", "putaways", "receipt_lines"),
    *("receipts", "refunds", "repairs", "stats_keys", "stats_minutes", "stock", "transactions"),
    *("stock_entries", "usage_days", "webhook_deliveries", "webhook_endpoints"),
)
"""Every table that has a `tenant_id`, in erasure order."""
COUNT_BATCH_SIZE = 50_000
COUNT_PAUSE_SECONDS = 0.001
"""Yields to the event loop, which a SQLite query does not."""

type ProgressUpdate = Callable[[int], list[BoundStatement]]
"""Takes a deleted row count. Returns calls that add it to a counter row, locking that row."""


def get_tenant_tables(retained_tables: Collection[Table] = ()) -> list[Table]:
    """Raises `KeyError` if a table's model is not imported, rather than skip its rows."""
    tables = [db.metadata.tables[name] for name in TENANT_TABLE_NAMES]
    return [table for table in tables if table not in retained_tables]


def _get_key_columns(table: Table) -> list[Column[Any]]:
    columns = [column for column in table.primary_key if column.name != "tenant_id"]
    return columns or [table.c.tenant_id]


def _iter_range_conditions(
    table: Table, *, after: bool, before: bool = False
) -> Iterator[ColumnElement[bool]]:
    key = _get_key_columns(table)
    yield build_tenant_filter(table)
    if after:
        yield TupleGreaterThan([(column, param(column, f"after_{column.name}")) for column in key])
    if before:
        yield TupleGreaterThan([(param(column, f"before_{column.name}"), column) for column in key])


@cache
def build_keys_query(table: Table, *, after: bool = False) -> Statement:
    query = select(*_get_key_columns(table)).where(*_iter_range_conditions(table, after=after))
    return Statement(query.order_by(*_get_key_columns(table)).limit(LIMIT), replan=True)


@cache
def build_range_delete(table: Table, *, after: bool = False, before: bool = False) -> Statement:
    conditions = _iter_range_conditions(table, after=after, before=before)
    return Statement(table.delete().where(*conditions), replan=True)


@cache
def build_skip_query(table: Table, *, after: bool = False) -> Statement:
    key = _get_key_columns(table)
    query = select(*key).where(*_iter_range_conditions(table, after=after)).order_by(*key)
    return Statement(query.offset(bindparam("skipped", type_=Integer)).limit(1), replan=True)


@cache
def build_count_query(table: Table, *, after: bool = False) -> Statement:
    query = select(func.count().label("found")).select_from(table)
    return Statement(query.where(*_iter_range_conditions(table, after=after)), replan=True)


def count_rows(database: Database, tenant_id: int, table: Table) -> int:
    """Count in batches: one query on a large tenant would time out, or block a worker on SQLite."""
    row_count = 0
    cursor: Row = {}
    while True:
        skip = build_skip_query(table, after=bool(cursor))(**cursor, skipped=COUNT_BATCH_SIZE - 1)
        if not (last_keys := database.read(tenant_id, skip)[0]):
            break
        row_count, cursor = row_count + COUNT_BATCH_SIZE, _build_bound_params("after", last_keys[0])
        time.sleep(COUNT_PAUSE_SECONDS)
    count = build_count_query(table, after=bool(cursor))(**cursor)
    ((remainder,),) = database.read(tenant_id, count)
    return row_count + int(remainder["found"])


def _filter_nonempty(database: Database, tenant_id: int, tables: list[Table]) -> list[Table]:
    results = database.read(tenant_id, *(build_keys_query(table)(limit=1) for table in tables))
    return [table for table, rows in zip(tables, results, strict=True) if rows]


def delete_in_batches(
    database: Database,
    tenant_id: int,
    update_progress: ProgressUpdate = lambda _: [],
    retained_tables: Collection[Table] = (),
) -> Iterator[None]:
    """Delete in batches, yielding after each commit. One transaction would block and time out."""
    while tables := _filter_nonempty(database, tenant_id, get_tenant_tables(retained_tables)):
        for table in tables:
            # Without a cursor, PostgreSQL would rescan the dead tuples for each batch.
            cursor: Row | None = {}
            while cursor is not None:
                delete_batch = partial(_delete_batch, table, cursor, update_progress)
                cursor = database.run_with_retries(tenant_id, delete_batch)
                yield


def _delete_batch(
    table: Table, cursor: Row, update_progress: ProgressUpdate, transaction: Transaction
) -> Row | None:
    """Return the cursor of the next batch, or `None` after the last."""
    find = build_keys_query(table, after=bool(cursor))(**cursor, limit=DELETE_BATCH_SIZE + 1)
    # Lock the counter row first, so that a concurrent eraser waits and then reads current keys.
    *_, keys = transaction.run(*update_progress(0), find)
    batch, remaining_keys = keys[:DELETE_BATCH_SIZE], keys[DELETE_BATCH_SIZE:]
    upper_bound = _build_bound_params("before", remaining_keys[0]) if remaining_keys else {}
    delete = build_range_delete(table, after=bool(cursor), before=bool(upper_bound))
    transaction.commit(delete(**cursor, **upper_bound), *update_progress(len(batch)))
    return _build_bound_params("after", batch[-1]) if remaining_keys else None


def _build_bound_params(bound: str, key: Row) -> Row:
    return {f"{bound}_{name}": value for name, value in key.items()}


def build_final_deletes(retained_tables: Collection[Table]) -> list[BoundStatement]:
    """Return calls that delete the few rows inserted since `delete_in_batches` finished."""
    return [build_range_delete(table)() for table in get_tenant_tables(retained_tables)]
