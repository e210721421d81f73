"""Stores events in chunks, and gives each feed its own head and lease.

Each stored event becomes a chunk of one, so its position, and any cursor or delivery that refers
to it, is unchanged. Events that the usage meter has not counted yet are counted now.
"""

from datetime import date, timedelta
from typing import Any

import sqlalchemy as sa
from alembic import op

from backends.sql.models import unless_null
from backends.sql.types import ID, LONG_TEXT, SERIAL, WORD
from saas.migrations.frozen.queries import build_filter, declare_table, fetch_rows, parse_id_time_ms

revision = "0024"
down_revision = "0023"

DAY_MS = 24 * 3600 * 1000
SECONDARY_EVENT_TYPES = ("transaction.refunded", "transaction.refund_voided", "claim.expired")
# LZ4 is several times faster than the default, and needs PostgreSQL 14. MAIN avoids a TOAST table.
COMPRESS_COLUMN = """
    DO $$ BEGIN
        ALTER TABLE {table} ALTER COLUMN {column} SET STORAGE MAIN;
        BEGIN
            EXECUTE 'ALTER TABLE {table} ALTER COLUMN {column} SET COMPRESSION lz4';
        EXCEPTION WHEN feature_not_supported OR syntax_error THEN NULL;
        END;
    END $$
"""

events = declare_table("events", "position id type record_id body")
outbox = declare_table("outbox", "serial id type record_id body enqueued_ms")
feeds = declare_table(
    "feeds", "counted expired expired_id expired_by_type rechecked_position head head_id"
)


def upgrade() -> None:
    outbox_chunks, feed_chunks, feed_terms = _create_tables()
    _update_feeds()
    if not op.get_context().as_sql:  # Offline mode cannot read rows.
        _count_usage()
    op.drop_column("feeds", "counted")

    pending = _select_chunks(outbox).add_columns(outbox.c.enqueued_ms)
    _insert_rows(outbox_chunks, pending.order_by(outbox.c.serial))
    published_ms = parse_id_time_ms(events.c.id).label("published_ms")
    published = _select_chunks(events).add_columns(events.c.position, published_ms)
    _insert_rows(feed_chunks, published.where(events.c.type != ""))  # Omit tombstones.
    is_visible = (feeds.c.tenant_id == events.c.tenant_id) & (feeds.c.expired < events.c.position)
    for term in (events.c.type, events.c.record_id):
        query = sa.select(events.c.tenant_id, events.c.position, term.label("term"))
        ones = (sa.literal(1).label(name) for name in ("event_mask", "event_count"))
        query = query.add_columns(*ones, _get_size(events).label("chunk_size"))
        _insert_rows(feed_terms, query.where(is_visible, term.is_not(None)))
    for name in ("events", "outbox", "sequencer"):
        op.drop_table(name)


def _create_tables() -> tuple[sa.Table, ...]:
    def build_chunk_columns() -> list[sa.Column[Any]]:
        texts = (sa.Column(name, LONG_TEXT, nullable=False) for name in ("summary", "body"))
        return [sa.Column("event_count", sa.Integer, nullable=False), *texts]

    outbox_chunks = op.create_table(
        "outbox_chunks",
        sa.Column("serial", SERIAL),
        sa.Column("tenant_id", sa.BigInteger, nullable=False),
        sa.Column("enqueued_ms", sa.BigInteger, nullable=False),
        *build_chunk_columns(),
        sa.PrimaryKeyConstraint("serial", name="pk_outbox_chunks"),
        sa.Index("ix_outbox_chunks_tenant", "tenant_id", "serial", **unless_null("tenant_id")),
        sqlite_autoincrement=True,
    )
    feed_chunks = op.create_table(
        "feed_chunks",
        sa.Column("tenant_id", sa.BigInteger, autoincrement=False),
        sa.Column("position", sa.BigInteger, autoincrement=False),
        sa.Column("published_ms", sa.BigInteger, nullable=False),
        *build_chunk_columns(),
        sa.PrimaryKeyConstraint("tenant_id", "position", name="pk_feed_chunks"),
    )
    feed_terms = op.create_table(
        "feed_terms",
        sa.Column("tenant_id", sa.BigInteger, autoincrement=False),
        sa.Column("term", WORD),
        sa.Column("position", sa.BigInteger, autoincrement=False),
        sa.Column("event_mask", sa.BigInteger, nullable=False),
        sa.Column("event_count", sa.Integer, nullable=False),
        sa.Column("chunk_size", sa.Integer, nullable=False),
        sa.PrimaryKeyConstraint("tenant_id", "term", "position", name="pk_feed_terms"),
    )
    watermark = op.create_table(
        "outbox_watermark",
        sa.Column("id", sa.Integer, autoincrement=False),
        sa.Column("serial", sa.BigInteger, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_outbox_watermark"),
    )
    op.execute("INSERT INTO outbox_watermark (id, serial) VALUES (1, 0)")
    dialect = op.get_context().dialect.name
    for table in (outbox_chunks, feed_chunks, feed_terms, watermark):
        if dialect == "mssql":
            op.execute(f"ALTER TABLE {table.name} SET (LOCK_ESCALATION = DISABLE)")
        elif dialect == "postgresql" and "body" in table.c:
            for column in ("summary", "body"):
                op.execute(COMPRESS_COLUMN.format(table=table.name, column=column))
    return outbox_chunks, feed_chunks, feed_terms


def _update_feeds() -> None:
    for name in ("head", "lease_ms"):
        op.add_column("feeds", sa.Column(name, sa.BigInteger, nullable=False, server_default="0"))
    for name in ("head_id", "expired_id", "lease_owner"):
        op.add_column("feeds", sa.Column(name, ID, nullable=False, server_default=""))
    is_in_feed = events.c.tenant_id == feeds.c.tenant_id
    zeros = (sa.literal(0).label(name) for name in ("counted", "expired", "rechecked_position"))
    new_feeds = sa.select(events.c.tenant_id, sa.literal("{}").label("expired_by_type"), *zeros)
    _insert_rows(feeds, new_feeds.where(~sa.exists().where(is_in_feed)).distinct())

    def select_id_at(position: sa.ColumnElement[int]) -> sa.ColumnElement[str]:
        query = sa.select(events.c.id).where(is_in_feed, events.c.position == position)
        return sa.func.coalesce(query.scalar_subquery(), "")

    head = sa.select(sa.func.max(events.c.position)).where(is_in_feed).scalar_subquery()
    op.execute(feeds.update().values(head=sa.func.coalesce(head, feeds.c.expired)))
    ids = {"head_id": select_id_at(feeds.c.head), "expired_id": select_id_at(feeds.c.expired)}
    op.execute(feeds.update().values(ids))


def _count_usage() -> None:
    usage_days = declare_table("usage_days", "day changes")
    deleted_tenants = sa.table("deleted_tenants", sa.column("id"))
    tenants = sa.table("tenants", sa.column("id"))
    uncounted = (
        sa.select(events.c.tenant_id, (parse_id_time_ms(events.c.id) // DAY_MS).label("number"))
        .where(feeds.c.tenant_id == events.c.tenant_id, feeds.c.counted < events.c.position)
        .where(events.c.type.not_in(SECONDARY_EVENT_TYPES))
        .where(events.c.tenant_id.in_(sa.select(tenants.c.id)))
        .where(events.c.tenant_id.not_in(sa.select(deleted_tenants.c.id)))
        .subquery("uncounted")
    )
    counts = sa.select(uncounted, sa.func.count().label("changes")).group_by(*uncounted.c)
    for row in fetch_rows(counts):
        row["day"] = (date(1970, 1, 1) + timedelta(int(row.pop("number")))).isoformat()
        update = usage_days.update().where(build_filter(usage_days, row, "day"))
        changes = usage_days.c.changes + row["changes"]
        if not op.get_bind().execute(update.values(changes=changes)).rowcount:
            op.execute(usage_days.insert().values(row))


def _get_size(table: sa.TableClause) -> sa.ColumnElement[int]:
    is_sql_server = op.get_context().dialect.name == "mssql"
    return (sa.func.datalength if is_sql_server else sa.func.octet_length)(table.c.body)


def _select_chunks(table: sa.TableClause) -> sa.Select[*tuple[Any, ...]]:
    summary: sa.ColumnElement[str] = sa.literal("[[")
    for column in (table.c.id, table.c.type, sa.func.coalesce(table.c.record_id, "")):
        summary = summary.concat('"').concat(column).concat('",')
    summary = summary.concat(sa.cast(_get_size(table), sa.String(20))).concat("]]")
    event_count = sa.literal(1).label("event_count")
    return sa.select(table.c.tenant_id, event_count, summary.label("summary"), table.c.body)


def _insert_rows(table: sa.TableClause, query: sa.Select[*tuple[Any, ...]]) -> None:
    op.execute(table.insert().from_select(query.selected_columns.keys(), query))
