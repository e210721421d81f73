"""The statements that sum one period's sales and refunds, and that list a tenant's stores."""

from collections.abc import Callable
from typing import Any, Literal, TypedDict

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    CompoundSelect,
    Table,
    cast,
    func,
    literal,
    select,
    union_all,
)

from backends.sql import Statement, build_join_condition, build_tenant_filter, json_rows, param
from backends.sql.constructs import ScaledDecimal
from backends.sql.listing import LIMIT, Query
from saas.records.occurrence import build_period_filters
from saas.records.refunds.models import refunds
from saas.records.transactions.models import transactions

SUM_RADIX = 10**9
"""A sum can overflow 64 bits, so the quotients and remainders by this are summed separately."""


class PartialSum(TypedDict):
    kind: Literal["sale", "refund"]
    store_code: str
    currency: str
    payment_method: str
    records: int
    high: int
    low: int


def _build_sum_queries(
    kind: str, table: Table, amount: ColumnElement[int], store_filter: ColumnElement[bool]
) -> list[Query]:
    key = table.c.store_code, table.c.currency, table.c.payment_method
    query = select(
        literal(kind).label("kind"),
        *key,
        func.count().label("records"),
        cast(func.sum(amount // SUM_RADIX), BigInteger).label("high"),
        cast(func.sum(amount % SUM_RADIX), BigInteger).label("low"),
    ).where(store_filter, table.c.status == "succeeded")
    return [query.where(branch).group_by(*key) for branch in build_period_filters(table)]


def build_sums_query(
    build_store_filter: Callable[[Table], ColumnElement[bool]],
) -> CompoundSelect[*tuple[Any, ...]]:
    """Build one query, so that a period's sales and refunds come from the same snapshot."""
    sale_amount = ScaledDecimal(transactions.c.amount)
    sale_filter = build_store_filter(transactions)
    return union_all(
        *_build_sum_queries("sale", transactions, sale_amount, sale_filter),
        *_build_sum_queries("refund", refunds, refunds.c.amount, build_store_filter(refunds)),
    )


stores = json_rows(transactions.c.store_code)
OF_ALL_STORES = Statement[PartialSum](build_sums_query(build_tenant_filter), replan=True)
OF_ONE_STORE = Statement[PartialSum](
    build_sums_query(lambda table: build_tenant_filter(table, "store_code")), replan=True
)
OF_STORES = Statement[PartialSum](
    build_sums_query(lambda table: build_join_condition(table, stores, "store_code")), replan=True
)


def _select_min_store_code(condition: ColumnElement[bool]) -> ColumnElement[str]:
    query = select(func.min(transactions.c.store_code))
    return query.where(build_tenant_filter(transactions), condition).scalar_subquery()


_first_code = _select_min_store_code(transactions.c.store_code >= param(transactions.c.store_code))
_codes = select(_first_code.label("store_code"), literal(1).label("depth")).cte(
    "codes", recursive=True
)
_is_found = _codes.c.store_code.is_not(None)
_next_code = _select_min_store_code(transactions.c.store_code > _codes.c.store_code)
_scan = _codes.union_all(
    select(_next_code, _codes.c.depth + 1).where(_is_found, _codes.c.depth < LIMIT)
)
STORE_CODES = Statement(
    select(_scan.c.store_code).where(_scan.c.store_code.is_not(None)).order_by(_scan.c.depth),
    replan=True,
)
"""The first `limit` codes from `store_code` on, by a loose index scan: one seek for each code.

A refund has the store of its transaction. SQL Server rejects an aggregate in a recursive query.
"""
