"""A `Statement` is built once. Calling it binds its parameters, and returns a `BoundStatement`."""

from typing import Any, NamedTuple

import sqlalchemy as sa

from backends.sql.checks import check_tenant_scope, check_types, get_elements
from backends.sql.constructs import JsonRows, json_rows
from backends.sql.parameters import TENANT_ID, param

type Row = dict[str, Any]


class Compiled(NamedTuple):
    sql: str
    parameters: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()
    guarded: bool = False
    replan: bool = False
    locks_rows: bool = False
    """Whether it modifies existing rows, and so can wait for row locks under any strategy."""


class Sql[RowType = Any]:
    """SQL with named parameters. Constants in it, such as a status, are compiled as literals.

    Unless `across_tenants` is true, it raises `TypeError` if it contains raw text, or accesses a
    tenant table without scoping it to the transaction's tenant.

    The server caches its plan unless `replan` is true. PostgreSQL also replans a statement that
    reads `json_rows`. SQL Server would gain nothing from that: its estimate for those rows is
    fixed.
    """

    guarded = False

    def __init__(
        self, sql: sa.ClauseElement, *, across_tenants: bool = False, replan: bool = False
    ) -> None:
        elements = get_elements(sql)
        check_types(elements)
        if not across_tenants:
            check_tenant_scope(sql)
        if replan and isinstance(sql, sa.Executable):
            sql = sql.execution_options(replan=True)  # For a driver that emits a query hint.
        self.sql: sa.ClauseElement = sql
        self.across_tenants = across_tenants
        self.replan = replan or any(isinstance(element, JsonRows) for element in elements)
        self.compiled: dict[type, Compiled] = {}
        """By driver class. Cached here so that it is freed with the statement."""


type BoundStatement[RowType = Any] = tuple[Sql[RowType], Row]


class Statement[RowType = Any](Sql[RowType]):
    """`Statement[Repair](…)` declares the row type, which a test compares with the columns."""

    def __call__(self, **parameters: Any) -> BoundStatement[RowType]:
        return self, parameters


class GuardedStatement(Sql):
    """Fails on the server, with `ConcurrencyError`, unless it changes exactly `expect` rows."""

    guarded = True

    def __call__(self, *, expect: int, **parameters: Any) -> BoundStatement:
        parameters["expect"] = expect
        return self, parameters


def build_tenant_filter(table: sa.Table, *column_names: str) -> sa.ColumnElement[bool]:
    """Match the tenant's rows whose `column_names` equal the parameters of the same names."""
    return sa.and_(
        table.c.tenant_id == TENANT_ID,
        *(table.c[name] == param(table.c[name]) for name in column_names),
    )


def build_join_condition(
    table: sa.Table, rows: sa.FromClause, *column_names: str
) -> sa.ColumnElement[bool]:
    """Join `table` to `rows`, a `json_rows` table, on `tenant_id` and `column_names`."""
    return sa.and_(*(table.c[name] == rows.c[name] for name in ("tenant_id", *column_names)))


def get_data_columns(table: sa.Table) -> list[sa.Column[Any]]:
    """Return the columns of `table` other than `tenant_id` and an autoincrement column."""
    return [
        column
        for column in table.c
        if column.name != "tenant_id" and column is not table.autoincrement_column
    ]


class InsertRow(Statement):
    """Inserts a row for the tenant, with a parameter for each column that is not `computed`."""

    def __init__(self, table: sa.Table, **computed: sa.ColumnElement[Any]) -> None:
        self.table = table
        self.values = {column.name: param(column) for column in get_data_columns(table)} | computed
        super().__init__(table.insert().values(tenant_id=TENANT_ID, **self.values).inline())


class InsertRows(Statement):
    """Inserts the rows in the parameter `rows` for the tenant."""

    def __init__(self, table: sa.Table) -> None:
        rows = json_rows(*get_data_columns(table))
        super().__init__(table.insert().from_select(rows.c.keys(), sa.select(rows)))
        self.replan = False  # It reads no table, so it has only one plan.
