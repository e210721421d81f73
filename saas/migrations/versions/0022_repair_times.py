"""The occurrence and closing times of repairs, and the indexes of their new filters."""

from itertools import batched

import sqlalchemy as sa
from alembic import op

from saas.migrations.frozen.queries import PAGE_SIZE, declare_table, iter_rows

revision = "0022"
down_revision = "0021"

STATUS_BY_EVENT_TYPE = {"repair.completed": "completed", "repair.cancelled": "cancelled"}
INDEXES = {
    "ix_repairs_occurred": ["occurred_ms"],
    "ix_repairs_priority": ["priority"],
    "ix_repairs_priority_status": ["priority", "status"],
}

repairs = declare_table("repairs", "id status closed_ms")
events = declare_table("events", "position id type record_id")
outbox = declare_table("outbox", "serial id type record_id")
feeds = declare_table("feeds", "expired")


def upgrade() -> None:
    op.add_column("repairs", sa.Column("occurred_ms", sa.BigInteger))
    op.add_column("repairs", sa.Column("closed_ms", sa.BigInteger))
    if not op.get_context().as_sql:  # Offline mode cannot read rows.
        backfill_closed_times()
    for name, columns in INDEXES.items():
        op.create_index(name, "repairs", ["tenant_id", *columns, "id"])


def backfill_closed_times() -> None:
    """Apply the closing events in commit order, so that a repair keeps the time of its last one."""
    # An expired event that is retained for a webhook may precede one that was purged.
    is_expired = sa.exists().where(
        feeds.c.tenant_id == events.c.tenant_id, feeds.c.expired >= events.c.position
    )
    _apply_closing_events(events, "tenant_id position", ~is_expired)
    _apply_closing_events(outbox, "serial")


def _apply_closing_events(
    table: sa.TableClause, key: str, *conditions: sa.ColumnElement[bool]
) -> None:
    is_closed_by_event = (
        repairs.c[name] == sa.bindparam(f"event_{name}") for name in ("tenant_id", "id", "status")
    )
    update = repairs.update().where(*is_closed_by_event).values(closed_ms=sa.bindparam("event_ms"))
    parameters = (
        {
            "event_tenant_id": event["tenant_id"],
            "event_id": event["record_id"],
            "event_status": STATUS_BY_EVENT_TYPE[event["type"]],
            "event_ms": int(event["id"][:12], 16),  # An id begins with its `created_at`.
        }
        for event in iter_rows(table, key, table.c.type.in_(STATUS_BY_EVENT_TYPE), *conditions)
    )
    for batch in batched(parameters, PAGE_SIZE, strict=False):
        op.get_bind().execute(update, batch)
