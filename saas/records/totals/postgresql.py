"""PostgreSQL's form of `models.OF_STORES`. For a plain join, its planner scans the whole period."""

from typing import Any

from sqlalchemy import BindParameter, ColumnElement, Table, select, true
from sqlalchemy.sql.visitors import replacement_traverse

from backends.sql import Statement, build_tenant_filter
from backends.sql.constructs import TupleGreaterThan
from backends.sql.parameters import TENANT_ID
from saas.records.totals.models import PartialSum, build_sums_query, stores


def _build_store_filter(table: Table) -> ColumnElement[bool]:
    return build_tenant_filter(table) & (table.c.store_code == stores.c.store_code)


def _hide_period(element: Any, **_: Any) -> Any:
    """Wrap the period's bounds in subqueries, so that the planner uses its default selectivity.

    If it estimates a period as empty, as one after the last ANALYZE, it may scan the whole period
    once for each store. Returning `element` prevents a copy, and `None` visits its children.
    """
    if isinstance(element, TupleGreaterThan):
        return TupleGreaterThan([(_hide_period(bound), key) for bound, key in element.pairs])
    if element is stores or element is TENANT_ID:
        return element
    is_bound = isinstance(element, BindParameter) and element.required
    return select(element).scalar_subquery() if is_bound else None


_query = build_sums_query(_build_store_filter)
_hidden_query: Any = replacement_traverse(_query, {}, _hide_period)
_sums = _hidden_query.lateral("sums")
OF_STORES = Statement[PartialSum](select(_sums).select_from(stores.join(_sums, true())))
