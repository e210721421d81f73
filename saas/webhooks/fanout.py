"""Inserts deliveries in the transaction that publishes their events to the feed."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from functools import partial

import orjson
from sqlalchemy import case, literal, select

from backends.sql import (
    NOW_MS,
    BoundStatement,
    Database,
    GuardedStatement,
    Row,
    Statement,
    Transaction,
    build_join_condition,
    json_rows,
)
from saas.events.models import Publication
from saas.events.sequencer import Fanout
from saas.webhooks.models import ENABLED, NOT_DELETED, deliveries, endpoints
from saas.webhooks.statements import build_endpoint_lock

_endpoint, _delivery = endpoints.c, deliveries.c
_tenants = json_rows(_endpoint.tenant_id)
_subscriptions = select(*_endpoint["tenant_id", "id", "event_types"])
_SUBSCRIBED = Statement(
    _subscriptions.where(build_join_condition(endpoints, _tenants), ENABLED), across_tenants=True
)
_keys = json_rows(_endpoint.tenant_id, _endpoint.id)
# If an endpoint was deleted after `_SUBSCRIBED` read it, this fails and the sequencer retries.
_MARK_DUE = GuardedStatement(
    endpoints.update()
    .where(build_join_condition(endpoints, _keys, "id"), NOT_DELETED)
    .values(
        # An earlier `due_ms` keeps its priority.
        due_ms=case((_endpoint.due_ms < NOW_MS, _endpoint.due_ms), else_=NOW_MS),
        # `correct_clock_skew` relies on this.
        lease_ms=case((_endpoint.lease_ms > NOW_MS, _endpoint.lease_ms), else_=NOW_MS),
    ),
    across_tenants=True,
)

_new_rows = json_rows(
    *_delivery["tenant_id", "endpoint_id", "id", "position", "event_type", "size"]
)
_values = {
    **dict(_new_rows.c.items()),
    "status": literal("pending"),
    "tries": literal(0),
    "attempts": literal("[]"),
    "created_ms": NOW_MS,
    "due_ms": NOW_MS,
}
_source = select(*(value.label(name) for name, value in _values.items()))
_INSERT = Statement(deliveries.insert().from_select(list(_values), _source), across_tenants=True)


def _find_subscribed(read: Callable[..., list[list[Row]]], tenant_ids: Iterable[int]) -> list[Row]:
    return read(_SUBSCRIBED(rows=[{"tenant_id": tenant_id} for tenant_id in tenant_ids]))[0]


def count_endpoints(database: Database, tenant_ids: list[int]) -> Counter[int]:
    subscribed = _find_subscribed(partial(database.read, None), tenant_ids)
    return Counter(endpoint["tenant_id"] for endpoint in subscribed)


def build_delivery_writes(
    transaction: Transaction, publications: list[Publication]
) -> list[BoundStatement]:
    chunks_by_tenant = defaultdict(list)
    for publication in publications:
        chunks_by_tenant[publication.tenant_id].append(publication.headers)
    due_endpoints, delivery_rows = [], []
    for endpoint in _find_subscribed(transaction.read_autocommit, chunks_by_tenant):
        tenant_id, event_types = endpoint["tenant_id"], orjson.loads(endpoint.pop("event_types"))
        rows = [
            {
                "tenant_id": tenant_id,
                "endpoint_id": endpoint["id"],
                "id": header.id,
                "position": headers[-1].position,
                "event_type": header.type,
                "size": header.size,
            }
            for headers in chunks_by_tenant[tenant_id]
            for header in headers
            if event_types is None or header.type in event_types
        ]
        if rows:
            due_endpoints.append(endpoint)
            delivery_rows += rows
    if not due_endpoints:
        return []
    lock = build_endpoint_lock(due_endpoints)
    mark_due = _MARK_DUE(rows=due_endpoints, expect=len(due_endpoints))
    return [lock, mark_due, _INSERT(rows=delivery_rows)]


FANOUT = Fanout(count_endpoints, build_delivery_writes)
