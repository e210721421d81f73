"""The stock ledger: an entry for each change of each stock row, with the balance after it.

An entry is copied from its stock row after the update, which holds that row's lock until the
commit. So it is exact under concurrent putaways, and needs no lock of its own.
"""

from sqlalchemy import BigInteger, Index, select
from sqlalchemy.orm import Mapped, mapped_column

from backends.sql import (
    BoundStatement,
    Row,
    Statement,
    TenantModel,
    build_join_condition,
    get_table,
    json_rows,
    param,
)
from backends.sql.constructs import TupleGreaterThan
from backends.sql.listing import PaginatedQuery, Query
from backends.sql.types import CODE, ID, WORD
from saas.records.stock.models import KEY_COLUMNS, Changes, build_updates, stock, to_key_rows
from saas.records.tables import build_index, select_by

SORT_COLUMNS = ("changed_us", "location", "batch_number")
_HAS_BATCH = "batch_number <> ''"


def _build_index(name: str, *columns: str, where: str = "") -> Index:
    """Each combination of filters has an index in its order, so that no page needs a scan."""
    return build_index(f"ix_stock_entries_{name}", "sku", *columns, where=where)


class EntryModel(TenantModel):
    __tablename__ = "stock_entries"
    __table_args__ = (
        _build_index("location", "location", "changed_us", "batch_number"),
        _build_index("batch", "batch_number", "changed_us", "location", where=_HAS_BATCH),
        _build_index("key", "batch_number", "location", "changed_us", where=_HAS_BATCH),
    )

    sku: Mapped[str] = mapped_column(CODE, primary_key=True)
    changed_us: Mapped[int] = mapped_column(BigInteger, primary_key=True, autoincrement=False)
    location: Mapped[str] = mapped_column(CODE, primary_key=True)
    batch_number: Mapped[str] = mapped_column(CODE, primary_key=True)
    type: Mapped[str] = mapped_column(WORD)
    record_id: Mapped[str] = mapped_column(ID)
    delta: Mapped[int] = mapped_column(BigInteger)
    balance: Mapped[int] = mapped_column(BigInteger)


entries = get_table(EntryModel)

_deltas = json_rows(*entries.c[(*KEY_COLUMNS, "delta")])
_new_entries = select(
    *stock.c[("tenant_id", "changed_us", *KEY_COLUMNS)],
    *(param(column).label(column.name) for column in entries.c["type", "record_id"]),
    _deltas.c.delta,
    stock.c.quantity.label("balance"),
).join_from(_deltas, stock, build_join_condition(stock, _deltas, *KEY_COLUMNS))
_INSERT = Statement(
    entries.insert().from_select(_new_entries.selected_columns.keys(), _new_entries)
)


def build_stock_writes(
    event_type: str, record_id: str, changes: Changes, expected: Changes | None = None
) -> list[BoundStatement]:
    """Return the `build_updates` of the stock, and the insert of their entries."""
    rows = to_key_rows(changes)
    for row, delta in zip(rows, changes.values(), strict=True):
        row["delta"] = delta
    insert = _INSERT(rows=rows, type=event_type, record_id=record_id)
    return [*build_updates(changes, expected), insert]


def build_cursor_filters(entry: Row) -> Row:
    return {f"before_{name}": entry[name] for name in SORT_COLUMNS}


def _build_list_query(filters: frozenset[str]) -> Query:
    query = select_by(entries, "sku", *(name for name in SORT_COLUMNS if name in filters))
    sort_keys = [entries.c[name] for name in SORT_COLUMNS if name not in filters]
    if "batch_number" in filters:
        query = query.where(entries.c.batch_number != "")  # `_HAS_BATCH`, for its indexes.
    if "before_changed_us" in filters:
        bounds = [(param(key, f"before_{key.name}"), key) for key in sort_keys]
        query = query.where(TupleGreaterThan(bounds))
    return query.order_by(*(key.desc() for key in sort_keys))


LISTING = PaginatedQuery(
    _build_list_query, (*KEY_COLUMNS, *(f"before_{name}" for name in SORT_COLUMNS))
)
