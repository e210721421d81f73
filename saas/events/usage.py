"""Counts each tenant's changes by day, in the commit that publishes their events."""

from collections import Counter

from sqlalchemy import BigInteger, Index, exists, literal, select
from sqlalchemy.orm import Mapped, mapped_column

from backends.sql import (
    BoundStatement,
    Model,
    Statement,
    TenantModel,
    build_join_condition,
    get_table,
    json_rows,
)
from backends.sql.constructs import InsertIfAbsent
from backends.sql.ids import get_id_time_ms
from backends.sql.types import WORD
from saas.events.models import Publication
from saas.values.times import format_timestamp

DAY_MS = 24 * 3600 * 1000
SECONDARY_EVENT_TYPES = frozenset(
    {"transaction.refunded", "transaction.refund_voided", "claim.expired"}
)
"""Not counted: each commits with another event, as part of one change."""


class UsageDay(TenantModel):
    __tablename__ = "usage_days"
    __table_args__ = (Index("ix_usage_days_day", "day", "tenant_id"),)

    day: Mapped[str] = mapped_column(WORD, primary_key=True)
    """In UTC, such as `2027-01-31`."""
    changes: Mapped[int] = mapped_column(BigInteger)


class DeletedTenant(Model):
    """A tenant whose usage is final. It is inserted before the first of its rows is erased."""

    __tablename__ = "deleted_tenants"
    __table_args__ = (Index("ix_deleted_tenants_slug", "slug", "id"),)

    id: Mapped[int] = mapped_column(BigInteger, primary_key=True, autoincrement=False)
    slug: Mapped[str] = mapped_column(WORD)
    deleted_ms: Mapped[int] = mapped_column(BigInteger)


usage_days = get_table(UsageDay)
deleted_tenants = get_table(DeletedTenant)

_counts = json_rows(*usage_days.c)
_is_metered = ~exists().where(deleted_tenants.c.id == _counts.c.tenant_id)
_new_days = select(_counts.c.tenant_id, _counts.c.day, literal(0).label("changes"))
_INSERT_DAYS = Statement(
    InsertIfAbsent(usage_days, _new_days.where(_is_metered).subquery("zeros")), across_tenants=True
)
_ADD_CHANGES = Statement(
    usage_days.update()
    .where(build_join_condition(usage_days, _counts, "day"), _is_metered)
    .values(changes=usage_days.c.changes + _counts.c.changes),
    across_tenants=True,
)


def build_usage_writes(publications: list[Publication]) -> list[BoundStatement]:
    counts = Counter(
        (publication.tenant_id, get_id_time_ms(header.id) // DAY_MS)
        for publication in publications
        for header in publication.headers
        if header.type not in SECONDARY_EVENT_TYPES
    )
    rows = [
        {"tenant_id": tenant_id, "day": format_timestamp(day * DAY_MS)[:10], "changes": changes}
        for (tenant_id, day), changes in counts.items()
    ]
    return [_INSERT_DAYS(rows=rows), _ADD_CHANGES(rows=rows)]
