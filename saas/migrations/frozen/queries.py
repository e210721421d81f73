"""Queries on the migration's connection, in bounded memory and without the models."""

from collections.abc import Iterator, Mapping
from typing import Any

import sqlalchemy as sa
from alembic import op

PAGE_SIZE = 500

type Row = dict[str, Any]
type Condition = sa.ColumnElement[bool]


def declare_table(name: str, columns: str) -> sa.TableClause:
    """Declare `tenant_id` and the space-separated `columns`."""
    return sa.table(name, *map(sa.column, ["tenant_id", *columns.split()]))


def build_filter(table: sa.TableClause, row: Mapping[str, Any], *columns: str) -> Condition:
    """Match `row` on `tenant_id` and on `columns`."""
    return sa.and_(*(table.c[name] == row[name] for name in ("tenant_id", *columns)))


def build_unnormalized_filter(table: sa.TableClause, *columns: str) -> Condition:
    """Match codes that may change: those with a non-ASCII character or a symbology prefix."""
    conditions: list[Condition] = []
    for code in (table.c[name] for name in columns):
        conditions.append((code >= "]") & (code < "^"))
        if _is_sql_server():  # The column's collation is binary.
            conditions.append(code.like("%[^ -~]%"))
        else:
            conditions.append(sa.func.octet_length(code) > sa.func.length(code))
    return sa.or_(*conditions)


def parse_id_time_ms(id_column: sa.ColumnElement[str]) -> sa.ColumnElement[int]:
    """Parse the first 12 hex digits. The databases share no function for that."""
    get_code = sa.func.unicode if op.get_context().dialect.name == "sqlite" else sa.func.ascii
    time_ms: sa.ColumnElement[int] = sa.cast(0, sa.BigInteger)
    for index in range(1, 13):
        digit = get_code(sa.func.substring(id_column, index, 1), type_=sa.Integer)
        time_ms = time_ms * 16 + digit % (ord("a") - 10) % ord("0")
    return time_ms


def fetch_rows(query: sa.Executable) -> list[Row]:
    return list(map(dict, op.get_bind().execute(query).mappings()))


def iter_rows(table: sa.TableClause, key: str, *conditions: Condition) -> Iterator[Row]:
    """Paginate by `key`, the space-separated columns of a unique index."""
    columns = [table.c[name] for name in key.split()]
    query = sa.select(table).where(*conditions).order_by(*columns).limit(PAGE_SIZE)
    page = fetch_rows(query)
    while page:
        values = [page[-1][column.name] for column in columns]
        yield from page
        is_last = len(page) < PAGE_SIZE
        page = [] if is_last else fetch_rows(query.where(_build_keyset_filter(columns, values)))


def report_finding(tenant_id: int, message: str) -> None:
    """Add a line to the output of `oncegate migrate`."""
    tenants = sa.table("tenants", sa.column("id"), sa.column("slug"))
    slug = op.get_bind().scalar(sa.select(tenants.c.slug).where(tenants.c.id == tenant_id))
    op.get_context().opts["findings"].append(f"Tenant {slug}: {message}")


def _build_keyset_filter(columns: list[sa.ColumnClause[Any]], values: list[Any]) -> Condition:
    if not _is_sql_server():
        return sa.tuple_(*columns) > sa.tuple_(*values)
    condition: Condition = columns[-1] > values[-1]  # T-SQL has no row value comparison.
    for column, value in reversed(list(zip(columns[:-1], values[:-1], strict=True))):
        condition = (column > value) | ((column == value) & condition)
    return condition


def _is_sql_server() -> bool:
    return op.get_context().dialect.name == "mssql"
