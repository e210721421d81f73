"""The statements by which a sequencer leases feeds, and moves chunks from the outbox to them.

Each write covers several tenants, because a transaction for each would cost as much as a create.
"""

from collections.abc import Iterable

from sqlalchemy import BigInteger, cast, column, exists, func, literal, or_, select

from backends.sql import (
    NOW_MS,
    BoundStatement,
    GuardedStatement,
    Row,
    Statement,
    build_join_condition,
    json_rows,
    param,
)
from backends.sql.constructs import InsertIfAbsent
from backends.sql.listing import LIMIT
from saas.events.models import Publication, chunks, compute_term_masks, feeds, terms
from saas.events.watermark import IS_PENDING
from saas.pipeline.outbox import outbox

LEASE_MS = 1000
"""How long a dead worker delays a feed. A lease only avoids duplicate work: see `_ADVANCE`."""

_feed, _pending = feeds.c, outbox.c

EVENT_COUNT = cast(func.coalesce(func.sum(_pending.event_count), 0), BigInteger)
"""Of rows of the outbox."""
_counts = func.count().label("chunk_count"), EVENT_COUNT.label("event_count")
BACKLOGS = Statement(
    select(_pending.tenant_id, *_counts).where(IS_PENDING).group_by(_pending.tenant_id),
    across_tenants=True,
    replan=True,
)
# A change commits before a later change of its record gets a serial. So a snapshot that has an
# event also has its predecessors, at lower serials.
OLDEST_CHUNKS = Statement(
    select(_pending.serial, _pending.summary)
    .where(_pending.tenant_id == param(_pending.tenant_id, "owner"), IS_PENDING)
    .order_by(_pending.serial)
    .limit(LIMIT),
    across_tenants=True,
)

_tenants = json_rows(_feed.tenant_id)
_is_listed = build_join_condition(feeds, _tenants)
_new_feeds = select(
    _tenants.c.tenant_id,
    literal("{}").label("expired_by_type"),
    *(literal(0).label(name) for name in ("expired", "rechecked_position")),
).where(exists().where(_pending.tenant_id == _tenants.c.tenant_id, IS_PENDING))  # Or it is erased.
_INSERT_FEEDS = Statement(InsertIfAbsent(feeds, _new_feeds.subquery("zeros")), across_tenants=True)
_worker_id = param(_feed.lease_owner, "worker_id")
_is_owner = _feed.lease_owner == _worker_id
# A lease that ends too late is from before the clock was set back.
_is_available = or_(_is_owner, ~_feed.lease_ms.between(NOW_MS, NOW_MS + 2 * LEASE_MS))
_LEASE = Statement(
    feeds.update()
    .where(_is_listed, _is_available)
    .values(lease_owner=_worker_id, lease_ms=NOW_MS + LEASE_MS),
    across_tenants=True,
)
_LEASED = Statement(
    select(_feed.tenant_id, _feed.head).where(_is_listed, _is_owner), across_tenants=True
)

_heads = json_rows(*_feed["tenant_id", "head", "head_id"], column("expected", BigInteger))
_ADVANCE = GuardedStatement(
    feeds.update()
    .where(build_join_condition(feeds, _heads), _feed.head == _heads.c.expected)
    .values(head=_heads.c.head, head_id=_heads.c.head_id, lease_ms=0),
    across_tenants=True,
)
"""Fails if another worker has published to one of the feeds since `_LEASED` read it."""

_moves = json_rows(_pending.tenant_id, _pending.serial, chunks.c.position)
# It bounds the scan under any query plan.
_in_range = _pending.serial.between(param(_pending.serial, "first"), param(_pending.serial, "last"))
_copies = select(
    *_moves.c["tenant_id", "position"],
    *_pending["event_count", "summary", "body"],
    NOW_MS.label("published_ms"),
).where(_pending.serial == _moves.c.serial, _in_range)
_COPY = Statement(
    chunks.insert().from_select(_copies.selected_columns.keys(), _copies), across_tenants=True
)
_REMOVE = GuardedStatement(
    outbox.delete().where(_pending.serial.in_(select(_moves.c.serial)), _in_range),
    across_tenants=True,
)
"""Fails if one of the chunks has been erased with its tenant."""
_new_terms = json_rows(*terms.c)
_INSERT_TERMS = Statement(
    terms.insert().from_select(_new_terms.c.keys(), select(_new_terms)), across_tenants=True
)


def build_lease_calls(tenant_ids: Iterable[int], worker_id: str) -> list[BoundStatement]:
    """The last call returns the `tenant_id` and `head` of each feed that the worker has leased."""
    rows = [{"tenant_id": tenant_id} for tenant_id in sorted(tenant_ids)]  # The lock order.
    params = {"rows": rows, "worker_id": worker_id}
    return [_INSERT_FEEDS(rows=rows), _LEASE(**params), _LEASED(**params)]


def build_publish_writes(publications: list[Publication]) -> list[BoundStatement]:
    """Return the writes that publish `publications`, and release the leases of their feeds."""
    heads: dict[int, Row] = {}
    move_rows, term_rows = [], []
    for tenant_id, serial, headers in publications:
        key = {"tenant_id": tenant_id, "position": headers[-1].position}
        head = heads.setdefault(tenant_id, key | {"expected": headers[0].position - 1})
        head |= {"head": headers[-1].position, "head_id": headers[-1].id}
        move_rows.append(key | {"serial": serial})
        shared = key | {"chunk_size": sum(header.size for header in headers)}
        term_rows += [
            {**shared, "term": term, "event_mask": mask, "event_count": mask.bit_count()}
            for term, mask in compute_term_masks(headers).items()
        ]
    serials = [publication.serial for publication in publications]
    moves = {"rows": move_rows, "first": min(serials), "last": max(serials)}
    head_rows = [heads[tenant_id] for tenant_id in sorted(heads)]
    return [
        _INSERT_FEEDS(rows=head_rows),  # It locks the feeds in order.
        _ADVANCE(rows=head_rows, expect=len(head_rows)),
        _COPY(**moves),
        _REMOVE(**moves, expect=len(move_rows)),
        _INSERT_TERMS(rows=term_rows),
    ]
