"""The dispatcher's SQL statements.

A worker leases whole endpoints, not single deliveries. An attempt therefore needs no prior write,
and a receiver's load does not depend on the number of workers.

An update of several endpoints could deadlock with a fan-out or another worker, so it must follow
`build_endpoint_lock`.
"""

from typing import Any

from sqlalchemy import BigInteger, ColumnElement, Integer, case, column, desc, func, or_, select

from backends.sql import (
    NOW_MS,
    BoundStatement,
    Row,
    Statement,
    build_join_condition,
    json_rows,
    param,
)
from backends.sql.constructs import NestedJson, TupleGreaterThan
from backends.sql.listing import LIMIT, Query
from saas.webhooks import models
from saas.webhooks.clock import build_lease_expiry
from saas.webhooks.models import DELIVERABLE, ENABLED, LEASE_MS, PENDING, deliveries, endpoints

UNHEALTHY_AFTER_FAILURES = 3

type EndpointKey = tuple[int, str]

_endpoint, _delivery = endpoints.c, deliveries.c
_worker_id = param(_endpoint.holder, "worker")
_is_owner = _endpoint.holder == _worker_id
_is_available = or_(_endpoint.lease_ms <= NOW_MS, _is_owner)
_new_lease = build_lease_expiry(NOW_MS + LEASE_MS)
_is_unhealthy = _endpoint.failures >= UNHEALTHY_AFTER_FAILURES
_keys = json_rows(_endpoint.tenant_id, _endpoint.id)
_matches_keys = build_join_condition(endpoints, _keys, "id")


def get_endpoint_key(endpoint: Row) -> EndpointKey:
    return endpoint["tenant_id"], endpoint["id"]


def to_key_row(key: EndpointKey) -> Row:
    return {"tenant_id": key[0], "id": key[1]}


_locked = select(_endpoint.id).where(_matches_keys).order_by(*_endpoint["tenant_id", "id"])
_LOCK = Statement(_locked.with_for_update(of=endpoints), across_tenants=True)


def build_endpoint_lock(rows: list[Row]) -> BoundStatement:
    """Sort `rows` in place, and return a call that locks their endpoints in that order.

    Only PostgreSQL needs the call. SQL Server updates rows in the order in which they are given.
    """
    rows.sort(key=get_endpoint_key)
    return _LOCK(rows=rows)


def _build_update(*where: ColumnElement[bool], **values: Any) -> Statement:
    return Statement(endpoints.update().where(*where).values(**values), across_tenants=True)


def _build_due_query(*where: ColumnElement[bool]) -> Statement:
    """Select due endpoints, the longest overdue first."""
    query = select(*_endpoint["tenant_id", "id", "holder"]).order_by(_endpoint.due_ms).limit(LIMIT)
    is_due = DELIVERABLE & (_endpoint.due_ms <= NOW_MS)
    return Statement(query.where(is_due, *where), across_tenants=True)


DUE_AND_HEALTHY = _build_due_query(_is_available, ~_is_unhealthy)
DUE_AND_UNHEALTHY = _build_due_query(_is_available, _is_unhealthy)
LEASED_BY_OTHERS = _build_due_query(
    _endpoint.lease_ms > NOW_MS, _endpoint.holder != _worker_id, _endpoint.failures == 0
)

CLAIM = _build_update(
    _matches_keys, _is_available, holder=_worker_id, lease_ms=_new_lease, next_lease_owner=None
)
REQUEST_HANDOVER = _build_update(_matches_keys, ~_is_owner, next_lease_owner=_worker_id)
DISABLE = _build_update(_matches_keys, ENABLED, status="disabled")

_renewals = json_rows(*_endpoint["tenant_id", "id", "failures"], column("failures_read", Integer))
_was_reset = _endpoint.failures < _renewals.c.failures_read
RENEW = _build_update(
    build_join_condition(endpoints, _renewals, "id") & _is_owner,
    lease_ms=_new_lease,
    failures=case((_was_reset, _endpoint.failures), else_=_renewals.c.failures),
)
"""A resend resets `failures` to end a backoff. A worker's stale count must not overwrite that."""

_releases = json_rows(*_endpoint["tenant_id", "id", "holder"], column("delay_ms", BigInteger))
_earliest = select(func.min(_delivery.due_ms)).where(models.ENDPOINT_JOIN, PENDING)
_next_due = _earliest.correlate(endpoints).scalar_subquery()
_no_delay = (_endpoint.failures == 0) & _releases.c.holder.is_(None)
RELEASE = _build_update(
    build_join_condition(endpoints, _releases, "id") & _is_owner,
    holder=_releases.c.holder,
    next_lease_owner=None,
    lease_ms=build_lease_expiry(NOW_MS + case((_no_delay, 0), else_=_releases.c.delay_ms)),
    due_ms=case((_next_due < NOW_MS, NOW_MS), else_=_next_due),  # Requeue last.
)
"""Must follow `RENEW`, which locks the rows.

If `RELEASE` itself waited for a resend's lock, its snapshot would miss the resent delivery.
"""

LEASED_ENDPOINTS = Statement(
    select(*_endpoint["tenant_id", "id", "url", "secret"], models.OLD_SECRETS)
    .add_columns(_endpoint.failures, _endpoint.next_lease_owner)
    .where(_matches_keys, _is_owner, DELIVERABLE),
    across_tenants=True,
)

_due: Query = select(*_delivery["id", "size", "position"]).where(
    _delivery.tenant_id == param(_delivery.tenant_id, "owner"),
    _delivery.endpoint_id == param(_delivery.endpoint_id),
    PENDING & models.DUE,
)
_order = _delivery["due_ms", "id"]
OLDEST_DUE = Statement(_due.order_by(*_order).limit(LIMIT), across_tenants=True, replan=True)
_candidates = _due.add_columns(*_delivery["due_ms", "event_type", "tries"]).limit(LIMIT)
_after_cursor = TupleGreaterThan([(key, param(key, f"after_{key.name}")) for key in _order])
DUE_AFTER_CURSOR = Statement(
    _candidates.where(_after_cursor).order_by(*_order), across_tenants=True, replan=True
)
NEWEST_DUE = Statement(_candidates.order_by(*map(desc, _order)), across_tenants=True, replan=True)

_delivery_keys = json_rows(_delivery.tenant_id, _delivery.endpoint_id, _delivery.id)
LOAD_DELIVERIES = Statement(
    select(*_delivery["tenant_id", "endpoint_id", "id", "size", "due_ms", "tries", "attempts"])
    .add_columns(_delivery.event_type)
    .where(build_join_condition(deliveries, _delivery_keys, "endpoint_id", "id")),
    across_tenants=True,
)

_outcomes = json_rows(
    *_delivery["tenant_id", "endpoint_id", "id", "due_ms", "status", "tries"],
    column("attempts", NestedJson),
    column("retry_delay_ms", BigInteger),
    column("keep_ms", BigInteger),
)
RECORD_OUTCOMES = Statement(
    deliveries.update()
    .where(build_join_condition(deliveries, _outcomes, "endpoint_id", "id", "due_ms"))
    .values(
        status=_outcomes.c.status,
        tries=_outcomes.c.tries,
        attempts=_outcomes.c.attempts,
        due_ms=NOW_MS + _outcomes.c.retry_delay_ms,
        expires_ms=NOW_MS + _outcomes.c.keep_ms,
    ),
    across_tenants=True,
)
"""Each outcome changes `due_ms`, so a stale or duplicate outcome matches no row."""
