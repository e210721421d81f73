"""The stock table, and its statements."""

import time
from collections import Counter
from collections.abc import Iterable, Mapping

from sqlalchemy import BigInteger, CheckConstraint, case, column, func, select
from sqlalchemy.orm import Mapped, mapped_column

from backends.sql import (
    BoundStatement,
    GuardedStatement,
    Row,
    Statement,
    TenantModel,
    build_join_condition,
    get_table,
    json_rows,
    param,
)
from backends.sql.constructs import InsertIfAbsent, TupleGreaterThan
from backends.sql.listing import PaginatedQuery, Query
from backends.sql.types import CODE
from saas.records.receipts.models import Goods
from saas.records.tables import build_index, select_by

KEY_COLUMNS = ("sku", "batch_number", "location")


class StockItem(Goods):
    location: str


class StockModel(TenantModel):
    __tablename__ = "stock"
    __table_args__ = (
        # Above the upper bound, SQLite would overflow into floating point.
        CheckConstraint("quantity >= 0 AND quantity <= 9000000000000000000", "quantity"),
        build_index("ix_stock_batch", "batch_number", "sku", "location"),
        build_index("ix_stock_location", "location", "sku", "batch_number"),
    )

    sku: Mapped[str] = mapped_column(CODE, primary_key=True)
    batch_number: Mapped[str] = mapped_column(CODE, primary_key=True)
    """Empty if there is no batch: databases differ on NULLs in a unique key."""
    location: Mapped[str] = mapped_column(CODE, primary_key=True)
    quantity: Mapped[int] = mapped_column(BigInteger)
    """In ten-thousandths."""
    changed_us: Mapped[int | None] = mapped_column(BigInteger)
    """The time of the last change. It orders the ledger, so it rises even if a clock goes back."""


stock = get_table(StockModel)

type StockKey = tuple[str, str, str]
"""(SKU, batch number or an empty string, location)."""
type Changes = Mapping[StockKey, int]


def get_stock_key(item: StockItem) -> StockKey:
    return item["sku"], item["batch_number"] or "", item["location"]


def compute_changes(items: Iterable[StockItem], sign: int) -> Changes:
    """Return the deltas for adding `items` to stock (`sign` 1) or removing them (-1)."""
    changes: Counter[StockKey] = Counter()
    for item in items:
        changes[get_stock_key(item)] += sign * item["quantity"]
    return changes


def to_key_rows(keys: Iterable[StockKey]) -> list[Row]:
    return [dict(zip(KEY_COLUMNS, key, strict=True)) for key in keys]


_item_columns = stock.c[(*KEY_COLUMNS, "quantity")]
key_rows = json_rows(*(stock.c[name] for name in KEY_COLUMNS))
matches_key = build_join_condition(stock, key_rows, *KEY_COLUMNS)
_LEVELS = Statement[StockItem](select(*_item_columns).join_from(key_rows, stock, matches_key))


def build_levels_query(keys: Iterable[StockKey]) -> BoundStatement[StockItem]:
    """A key that has never had stock has no row."""
    return _LEVELS(rows=to_key_rows(keys))


_INSERT_MISSING = Statement(InsertIfAbsent(stock, json_rows(*_item_columns)))
_INSERT_MISSING.replan = False  # On PostgreSQL it reads no table, so it has only one plan.
_deltas = json_rows(*_item_columns, column("expected", BigInteger))
_new_quantity = stock.c.quantity + _deltas.c.quantity
_now_us = param(stock.c.changed_us, "now_us")
_next_us = case((stock.c.changed_us >= _now_us, stock.c.changed_us + 1), else_=_now_us)
_ADD = GuardedStatement(
    stock.update()
    .where(build_join_condition(stock, _deltas, *KEY_COLUMNS), _new_quantity >= 0)
    .where(stock.c.quantity == func.coalesce(_deltas.c.expected, stock.c.quantity))
    .values(quantity=_new_quantity, changed_us=_next_us)
)


def build_updates(changes: Changes, expected: Changes | None = None) -> list[BoundStatement]:
    """Return statements that add `changes` to the stock, in sorted key order to avoid deadlocks.

    They fail if a quantity would become negative, or if the stock differs from `expected`.
    """
    keys = sorted(changes)
    rows, zero_rows = to_key_rows(keys), to_key_rows(keys)
    for key, row, zero_row in zip(keys, rows, zero_rows, strict=True):
        row["quantity"], zero_row["quantity"] = changes[key], 0
        if expected:
            row["expected"] = expected[key]
    update = _ADD(rows=rows, now_us=time.time_ns() // 1000, expect=len(rows))
    # Even a single decrement needs the insert: it orders the row locks of a whole group.
    return [_INSERT_MISSING(rows=zero_rows), update]


def _build_list_query(filters: frozenset[str]) -> Query:
    sort_keys = [stock.c[name] for name in KEY_COLUMNS if name not in filters] or [stock.c.sku]
    query = select_by(stock, *(name for name in KEY_COLUMNS if name in filters))
    query = query.where(stock.c.quantity > 0)
    if "after_sku" in filters:
        is_after = TupleGreaterThan([(key, param(key, f"after_{key.name}")) for key in sort_keys])
        query = query.where(is_after)
    return query.order_by(*sort_keys)


LISTING = PaginatedQuery(
    _build_list_query, (*KEY_COLUMNS, *(f"after_{name}" for name in KEY_COLUMNS))
)
