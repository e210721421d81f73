"""Bind parameters, including the reserved ones that the transaction supplies."""

from typing import Any

from sqlalchemy import BigInteger, BindParameter, Integer, bindparam
from sqlalchemy.sql.elements import NamedColumn

from backends.sql.types import LONG_TEXT

TENANT_ID: BindParameter[int] = bindparam("tenant_id", type_=BigInteger)
"""The transaction supplies this and the next two. A caller cannot override them."""
LOCK_TIMEOUT_MS: BindParameter[int] = bindparam("lock_timeout_ms", type_=Integer)
STATEMENT_TIMEOUT_MS: BindParameter[int] = bindparam("statement_timeout_ms", type_=Integer)
ROWS: BindParameter[str] = bindparam("rows", type_=LONG_TEXT)
"""A list of dicts, sent as JSON. See `json_rows`."""
ROWS_FIELD_PREFIX = "rows__"
"""With a field name, it names a parameter that is the list of that field's values in `ROWS`."""

RESERVED: dict[str, BindParameter[Any] | None] = {
    bind.key: bind for bind in (TENANT_ID, LOCK_TIMEOUT_MS, STATEMENT_TIMEOUT_MS, ROWS)
} | {"expect": None}
"""No other parameter may have one of these names."""


def param(column: NamedColumn[Any], name: str | None = None) -> BindParameter[Any]:
    """Return a bind parameter with the type of `column`, and by default its name."""
    return bindparam(name or column.name, type_=column.type)
