"""The stock ledger, with the entries of the putaways and movements that are already stored.

Entries are in the order of their records' ids. A reversal has the time of its event, or else, if
that has expired, the time of the record that it reverses.
"""

from typing import Any

import sqlalchemy as sa
from alembic import op

from backends.sql.models import only_where
from backends.sql.types import CODE, ID, WORD
from saas.migrations.frozen.queries import declare_table, parse_id_time_ms

revision = "0023"
down_revision = "0022"

KEY = ("tenant_id", "sku", "batch_number", "location")


def upgrade() -> None:
    entries = op.create_table(
        "stock_entries",
        sa.Column("tenant_id", sa.BigInteger, autoincrement=False),
        sa.Column("sku", CODE),
        sa.Column("changed_us", sa.BigInteger, autoincrement=False),
        sa.Column("location", CODE),
        sa.Column("batch_number", CODE),
        sa.Column("type", WORD, nullable=False),
        sa.Column("record_id", ID, nullable=False),
        sa.Column("delta", sa.BigInteger, nullable=False),
        sa.Column("balance", sa.BigInteger, nullable=False),
        sa.PrimaryKeyConstraint(
            "tenant_id", "sku", "changed_us", "location", "batch_number", name="pk_stock_entries"
        ),
    )
    if op.get_context().dialect.name == "mssql":
        op.execute("ALTER TABLE stock_entries SET (LOCK_ESCALATION = DISABLE)")
    query = _select_entries()
    op.execute(entries.insert().from_select(query.selected_columns.keys(), query))
    has_batch = only_where("batch_number <> ''")
    for name, columns, options in (
        ("location", ["location", "changed_us", "batch_number"], {}),
        ("batch", ["batch_number", "changed_us", "location"], has_batch),
        ("key", ["batch_number", "location", "changed_us"], has_batch),
    ):
        index_name = f"ix_stock_entries_{name}"
        op.create_index(index_name, entries.name, ["tenant_id", "sku", *columns], **options)

    op.add_column("stock", sa.Column("changed_us", sa.BigInteger))
    stock = declare_table("stock", "sku batch_number location changed_us")
    key = [entries.c[name] for name in KEY]
    latest = sa.select(*key, sa.func.max(entries.c.changed_us).label("us")).group_by(*key)
    times = latest.subquery("times")
    is_stock = (stock.c[name] == times.c[name] for name in KEY)
    op.execute(stock.update().where(*is_stock).values(changed_us=times.c.us))


def _select_entries() -> sa.Select[*tuple[Any, ...]]:
    changes = sa.union_all(*_select_changes("putaway"), *_select_changes("movement"))
    change = changes.subquery("changes").c
    key, time_ms = [change[name] for name in KEY], parse_id_time_ms(change.order_id)
    order = [change.order_id, change.type]
    millisecond = sa.func.substring(change.order_id, 1, 12)
    rank = sa.func.row_number().over(partition_by=[*key, millisecond], order_by=order)
    balance = sa.func.sum(change.delta).over(partition_by=key, order_by=order, rows=(None, 0))
    return sa.select(
        *key,
        (time_ms * 1000 + rank).label("changed_us"),
        change.type,
        change.record_id,
        change.delta,
        balance.label("balance"),
    )


def _select_changes(noun: str) -> list[sa.Select[*tuple[Any, ...]]]:
    """Select the change of each stock key by each record of the type `noun`, and its reversal."""
    item = _select_items(noun).subquery(f"{noun}_deltas").c
    key = [item[name] for name in (*KEY, "record_id")]
    delta = sa.func.sum(item.delta)
    created = sa.select(*key, sa.literal(f"{noun}.created").label("type"), delta.label("delta"))
    reversed_ = sa.select(*key, sa.literal(f"{noun}.reversed"), -delta)

    record = declare_table(f"{noun}s", "id status").c
    # As a join, with statistics that underestimate reversals, this scans all items for each one.
    is_record = (record.tenant_id == item.tenant_id) & (record.id == item.record_id)
    status = sa.select(record.status).where(is_record).scalar_subquery()
    event_ids = []
    for event in (declare_table(name, "id type record_id").c for name in ("events", "outbox")):
        is_of_record = (event.tenant_id == item.tenant_id) & (event.record_id == item.record_id)
        is_reversal = (event.type == f"{noun}.reversed") & (event.id > item.record_id)
        event_ids.append(sa.select(event.id).where(is_of_record, is_reversal).scalar_subquery())
    return [
        created.add_columns(item.record_id.label("order_id")).group_by(*key),
        reversed_.add_columns(sa.func.coalesce(*event_ids, item.record_id))
        .where(status == "reversed")
        .group_by(*key),
    ]


def _select_items(noun: str) -> sa.Select[*tuple[Any, ...]] | sa.CompoundSelect[*tuple[Any, ...]]:
    columns = f"{noun}_id sku batch_number location quantity to_location expected_quantity"
    item = declare_table(f"{noun}_items", columns).c
    batch_number = sa.func.coalesce(item.batch_number, "").label("batch_number")
    query = sa.select(item.tenant_id, item.sku, batch_number, item[f"{noun}_id"].label("record_id"))
    if noun == "putaway":
        return query.add_columns(item.location, item.quantity.label("delta"))
    delta = sa.func.coalesce(item.quantity - item.expected_quantity, -item.quantity)
    return sa.union_all(
        query.add_columns(item.location, delta.label("delta")),
        query.add_columns(item.to_location, item.quantity).where(item.to_location.is_not(None)),
    )
