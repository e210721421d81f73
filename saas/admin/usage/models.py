"""The queries of usage."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Table,
    cast,
    exists,
    func,
    null,
    select,
    union_all,
)

from backends.sql import Statement, build_tenant_filter, param
from backends.sql.constructs import TupleGreaterThan
from backends.sql.listing import LIMIT, Query
from saas.events.publishing import EVENT_COUNT
from saas.events.usage import deleted_tenants, usage_days
from saas.events.watermark import IS_PENDING
from saas.pipeline.outbox import outbox
from tenants.models import tenants

_usage, _tenant, _deleted = usage_days.c, tenants.c, deleted_tenants.c
IS_METERED = ~exists().where(_deleted.id == _tenant.id)
"""Whether the events of a row of `tenants` are still to be counted."""

_deleted_by_slug = select(_deleted.id).where(_deleted.slug == param(_deleted.slug))
LAST_DELETED_BY_SLUG = Statement(_deleted_by_slug.order_by(_deleted.id.desc()).limit(1))

_until_last_day = _usage.day <= param(_usage.day, "last_day")
_slug = func.coalesce(
    select(_tenant.slug).where(_tenant.id == _usage.tenant_id).scalar_subquery(),
    select(_deleted.slug).where(_deleted.id == _usage.tenant_id).scalar_subquery(),
).label("tenant")
_deleted_ms = select(_deleted.deleted_ms).where(_deleted.id == _usage.tenant_id).scalar_subquery()
_after = TupleGreaterThan(
    [(column, param(column, f"after_{column.name}")) for column in (_usage.day, _usage.tenant_id)]
)
# The cursor is the only lower bound. Given two, a planner may start each page from the first day.
_days = select(usage_days, _slug, _deleted_ms.label("deleted_ms")).where(_after, _until_last_day)
_days = _days.order_by(_usage.day, _usage.tenant_id).limit(LIMIT)
DAYS_OF_ALL_TENANTS = Statement(_days, across_tenants=True, replan=True)
DAYS_OF_ONE_TENANT = Statement(_days.where(build_tenant_filter(usage_days)), replan=True)

_in_range = _usage.day >= param(_usage.day, "first_day"), _until_last_day
_after_slug, _after_id = param(_tenant.slug, "after_slug"), param(_tenant.id, "after_tenant_id")


def _build_totals_page(
    table: Table,
    condition: ColumnElement[bool],
    deleted_ms: ColumnElement[Any],
) -> Query:
    """Select a page of totals from `table`, which is `tenants` or `deleted_tenants`."""
    slug, tenant_id = table.c.slug, table.c.id
    changes = select(func.sum(_usage.changes)).where(_usage.tenant_id == tenant_id, *_in_range)
    page = select(
        tenant_id.label("tenant_id"),
        slug.label("tenant"),
        cast(func.coalesce(changes.scalar_subquery(), 0), BigInteger).label("changes"),
        deleted_ms.label("deleted_ms"),
    ).where(condition, TupleGreaterThan([(slug, _after_slug), (tenant_id, _after_id)]))
    # Without an offset, SQLAlchemy drops the ORDER BY of a subquery for SQL Server.
    page = page.order_by(slug, tenant_id).offset(0).limit(LIMIT)
    return select(page.subquery(f"{table.name}_page"))


_has_usage = exists().where(_usage.tenant_id == _deleted.id, *_in_range)
_totals = union_all(
    _build_totals_page(tenants, IS_METERED, cast(null(), BigInteger)),
    _build_totals_page(deleted_tenants, _has_usage, _deleted.deleted_ms),
).subquery("totals")
_unpublished = (
    select(outbox.c.tenant_id, EVENT_COUNT.label("event_count"))
    .where(IS_PENDING)
    .group_by(outbox.c.tenant_id)
    .subquery("unpublished")
)
_uncounted_events = func.coalesce(_unpublished.c.event_count, 0)
TOTALS = Statement(
    select(
        *_totals.c["tenant_id", "tenant", "changes", "deleted_ms"],
        _uncounted_events.label("uncounted_events"),
    )
    .outerjoin_from(_totals, _unpublished, _unpublished.c.tenant_id == _totals.c.tenant_id)
    .order_by(_totals.c.tenant, _totals.c.tenant_id)
    .limit(LIMIT),
    across_tenants=True,
    replan=True,
)
