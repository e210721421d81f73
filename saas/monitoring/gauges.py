"""The gauges that are read from the database: the backlogs of events and deliveries."""

from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, FromClause, func, select

from backends.sql import NOW_MS, Statement
from saas.events.publishing import EVENT_COUNT
from saas.events.watermark import IS_PENDING
from saas.pipeline.outbox import outbox
from saas.webhooks import models
from saas.webhooks.models import deliveries, endpoints


class StoredGauge(NamedTuple):
    """A gauge that is the same on every node. Its `statement` selects one value."""

    name: str
    description: str
    statement: Statement


_COUNT_BACKLOG = Statement(
    select(EVENT_COUNT.label("n")).where(IS_PENDING), across_tenants=True, replan=True
)
_event_ages = select(((NOW_MS - outbox.c.enqueued_ms) // 1000).label("seconds"))
_BACKLOG_AGE = Statement(
    _event_ages.where(IS_PENDING).order_by(outbox.c.serial).limit(1),
    across_tenants=True,
    replan=True,
)
_joined = deliveries.join(endpoints, models.ENDPOINT_JOIN)
_count = func.count()
_max_overdue = (NOW_MS - func.min(deliveries.c.due_ms)) // 1000


def _build_gauge_query(
    value: ColumnElement[Any], source: FromClause, *where: ColumnElement[bool]
) -> Statement:
    query = select(value.label("gauge_value")).select_from(source).where(*where)
    return Statement(query, across_tenants=True, replan=True)


GAUGES = (
    StoredGauge("event_backlog", "Events that have not reached the feed.", _COUNT_BACKLOG),
    StoredGauge("event_backlog_age_seconds", "The oldest unpublished event's age.", _BACKLOG_AGE),
    StoredGauge(
        "webhook_backlog",
        "Deliveries to active tenants' enabled endpoints that wait for an attempt or a retry.",
        _build_gauge_query(_count, _joined, models.PENDING, models.DELIVERABLE),
    ),
    StoredGauge(
        "webhook_backlog_age_seconds",
        "How long the most overdue pending delivery has been due.",
        _build_gauge_query(_max_overdue, _joined, models.PENDING, models.DELIVERABLE, models.DUE),
    ),
    StoredGauge(
        "webhook_deliveries_failed",
        "Deliveries that exhausted their retries and have not been resent.",
        _build_gauge_query(_count, _joined, deliveries.c.status == "failed", models.NOT_DELETED),
    ),
    StoredGauge(
        "webhook_endpoints_failing",
        "Enabled endpoints whose latest attempt failed.",
        _build_gauge_query(_count, endpoints, models.ENABLED, endpoints.c.failures > 0),
    ),
    StoredGauge(
        "webhook_endpoints_disabled",
        "Endpoints that responded with 410.",
        _build_gauge_query(_count, endpoints, endpoints.c.status == "disabled"),
    ),
)
