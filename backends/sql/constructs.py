"""SQL constructs whose syntax differs by dialect. Each driver registers their compilers."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy.sql.elements import NamedColumn
from sqlalchemy.sql.functions import FunctionElement

from backends.sql.types import LONG_TEXT


class _Condition:
    """Stops SQLAlchemy from appending `= 1` on a database that has no boolean type."""

    _is_implicitly_boolean = True


class NowMs(FunctionElement[int]):
    """The database's clock. Expiry uses it, so that clock skew between nodes has no effect."""

    type = sa.BigInteger()
    inherit_cache = True


NOW_MS = NowMs()


class ScaledDecimal(FunctionElement[int]):
    """A decimal string with at most 4 fractional digits, times 10,000, as an exact integer."""

    type = sa.BigInteger()
    inherit_cache = True


class Likely(_Condition, FunctionElement[bool]):
    """A condition, with a hint to SQLite's planner that most rows satisfy it."""

    type = sa.Boolean()
    inherit_cache = True


class TupleGreaterThan(_Condition, sa.ColumnElement[bool]):
    """`(a, b, c) > (x, y, z)`."""

    type = sa.Boolean()
    inherit_cache = False

    def __init__(
        self, pairs: Sequence[tuple[sa.ColumnElement[Any], sa.ColumnElement[Any]]]
    ) -> None:
        self.pairs = pairs

    def get_children(self, **_: Any) -> list[sa.ColumnElement[Any]]:
        return [*pair for pair in self.pairs]


class RowLimitHint(sa.TextClause):
    """A prefix that limits a DELETE to `row_count` rows on SQL Server, and is empty elsewhere."""

    inherit_cache = False

    def __init__(self, row_count: int) -> None:
        super().__init__("")
        self.row_count = row_count


class NestedJson(sa.TypeDecorator[str]):
    """The type of a `json_rows` field that is passed as a list and read as JSON text."""

    impl = LONG_TEXT
    cache_ok = True


class JsonRows(sa.TextClause):
    inherit_cache = False

    def __init__(self, fields: tuple[NamedColumn[Any], ...]) -> None:
        super().__init__("")
        self.fields = fields
        self.has_implicit_tenant = all(field.name != "tenant_id" for field in fields)


def json_rows(*fields: NamedColumn[Any]) -> sa.Subquery:
    """Return a derived table over the parameter `rows`, a list of dicts of any length.

    Unless `fields` includes `tenant_id`, that column is added, with the transaction's tenant id.
    The rows are sent as JSON, except that PostgreSQL gets arrays for an insert that reads no table.
    """
    rows = JsonRows(fields)
    tenant_columns = [sa.column("tenant_id", sa.BigInteger)] if rows.has_implicit_tenant else []
    field_columns = [sa.column(field.name, field.type) for field in fields]
    return rows.columns(*tenant_columns, *field_columns).subquery("given")


def build_insert_where_not_exists(table: sa.Table, rows: sa.Subquery) -> sa.Insert:
    """Insert the `rows` whose primary key a non-locking read does not find in `table`.

    If two transactions insert one key concurrently, one of them raises `ConcurrencyError`.
    """
    key_conditions = (key == rows.c[key.name] for key in table.primary_key)
    row_exists = sa.exists(sa.select(table.c.tenant_id).where(*key_conditions))
    return table.insert().from_select(rows.c.keys(), sa.select(rows).where(~row_exists))


class InsertIfAbsent(sa.ClauseElement):
    """Inserts the missing `rows`. Where supported, a conflict waits and then skips the row."""

    inherit_cache = False

    def __init__(self, table: sa.Table, rows: sa.Subquery) -> None:
        self.table, self.rows = table, rows
