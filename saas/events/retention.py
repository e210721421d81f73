"""Purges the events that are older than their tenant's `event_retention_days`.

Chunks expire in feed order, so `feeds.expired` is a watermark. A chunk that has an outstanding
webhook delivery remains at or below it, hidden from readers.
"""

from collections.abc import Callable, Iterator
from itertools import takewhile

import orjson
from sqlalchemy import select

from backends.errors import LockTimeout
from backends.sql import NOW_MS, Row, Statement, build_tenant_filter, json_rows, param
from backends.sql.database import Database, Transaction
from backends.sql.listing import LIMIT
from saas.events.models import LOCK_FEED, chunks, compute_term_masks, feeds, parse_headers, terms
from saas.events.usage import DAY_MS
from saas.log import describe_error, log_event
from tenants.models import DELETING, tenants

BATCH_CHUNKS = 25
LOCK_TIMEOUT_MS = 200
"""Short, as a sequencer may be waiting for the feed row."""

type ReleaseEvents = Callable[[Transaction, list[str]], set[str]]
"""Deletes the rows that refer to the given event ids, and returns the ids to retain."""
type Step = Callable[[ReleaseEvents, Transaction, Row], bool]

_chunk, _feed, _tenant = chunks.c, feeds.c, tenants.c
_times = select(_chunk.published_ms).where(_chunk.tenant_id == _feed.tenant_id)
_first_time = _times.order_by(_chunk.position).limit(1)
# A chunk from before the clock was set back has no known age. It expires with its successor.
_oldest_ms = _first_time.where(_chunk.position > _feed.expired, _chunk.published_ms <= NOW_MS)
_retained_ms = _first_time.where(_chunk.position <= _feed.expired)
_feeds = (
    select(feeds, _tenant.event_retention_days, NOW_MS.label("now_ms"))
    .add_columns(_oldest_ms.label("oldest_ms"), _retained_ms.label("retained_ms"))
    .join_from(feeds, tenants, _tenant.id == _feed.tenant_id)
    .where(_tenant.status != DELETING)
)
_uses_retention = _tenant.event_retention_days.is_not(None) | (_feed.expired > 0)
_FEEDS = Statement(_feeds.where(_uses_retention), across_tenants=True, replan=True)
_FEED = Statement(_feeds.where(build_tenant_filter(feeds)), replan=True)
_feed_update = feeds.update().where(build_tenant_filter(feeds))
_watermarks = _feed["expired", "expired_id", "expired_by_type"]
_MARK_EXPIRED = Statement(_feed_update.values({column: param(column) for column in _watermarks}))
_MARK_RECHECKED = Statement(_feed_update.values(rechecked_position=param(_feed.rechecked_position)))

_range = _chunk.position.between(param(_chunk.position, "first"), param(_chunk.position, "last"))
_in_range = build_tenant_filter(chunks) & _range
_batch = select(*_chunk["position", "event_count", "summary", "published_ms"]).where(_in_range)
_BATCH = Statement(_batch.order_by(_chunk.position).limit(LIMIT), replan=True)
_positions = select(json_rows(_chunk.position).c.position)
_DELETE = Statement(chunks.delete().where(_in_range, _chunk.position.in_(_positions)))
_DELETE_TERM = Statement(terms.delete().where(build_tenant_filter(terms, "term", "position")))


def purge_expired_events(database: Database, release_events: ReleaseEvents) -> Iterator[None]:
    """Purge every feed, and yield after each commit."""
    for feed in database.read(None, _FEEDS())[0]:
        steps = [_recheck_batch] if feed["retained_ms"] else []
        steps += [_expire_batch] if _is_expired(feed, feed["oldest_ms"]) else []
        for step in steps:
            while _run_step(database, feed["tenant_id"], step, release_events):
                yield
            yield


def _run_step(database: Database, tenant_id: int, step: Step, release: ReleaseEvents) -> bool:
    """Return whether `step` has more work. One tenant's lock timeout must not stop the others."""

    def run_batch(transaction: Transaction) -> bool:
        # Reread the feed for each batch, because `event_retention_days` may have changed.
        _, feed_rows = transaction.run(LOCK_FEED(), _FEED())
        has_more = bool(feed_rows) and step(release, transaction, feed_rows[0])
        transaction.commit()
        return has_more

    try:
        return database.run_with_retries(tenant_id, run_batch, lock_timeout_ms=LOCK_TIMEOUT_MS)
    except LockTimeout as error:
        cause = describe_error(error)
        log_event("worker_error", job="retention", tenant_id=str(tenant_id), cause=cause)
        return False


def _is_expired(feed: Row, published_ms: int | None) -> bool:
    days: int | None = feed["event_retention_days"]
    return bool(days and published_ms and published_ms + days * DAY_MS < feed["now_ms"])


def _expire_batch(release_events: ReleaseEvents, transaction: Transaction, feed: Row) -> bool:
    """Expire a batch of chunks. Return whether there was one."""
    if not _is_expired(feed, feed["oldest_ms"]):
        return False
    bounds = {"first": feed["expired"] + 1, "last": feed["head"]}
    (batch,) = transaction.run(_BATCH(**bounds, limit=BATCH_CHUNKS))
    dated = [chunk for chunk in batch if chunk["published_ms"] <= feed["now_ms"]]
    if old_chunks := list(takewhile(lambda row: _is_expired(feed, row["published_ms"]), dated)):
        del batch[batch.index(old_chunks[-1]) + 1 :]
    by_type, term_rows = orjson.loads(feed["expired_by_type"]), []
    for chunk in batch:
        headers = parse_headers(chunk)
        by_type |= {header.type: header.position for header in headers}
        term_rows += [
            {"term": term, "position": chunk["position"]} for term in compute_term_masks(headers)
        ]
    watermarks = {"expired": headers[-1].position, "expired_id": headers[-1].id}
    transaction.run(
        _MARK_EXPIRED(**watermarks, expired_by_type=orjson.dumps(by_type).decode()),
        *(_DELETE_TERM(**row) for row in term_rows),
    )
    _delete_chunks(release_events, transaction, batch)
    return True


def _recheck_batch(release_events: ReleaseEvents, transaction: Transaction, feed: Row) -> bool:
    """Recheck a batch of the chunks retained for webhooks. Return whether to continue.

    It stops at a batch that frees nothing, so a long backlog costs one batch per purge.
    """
    bounds = {"first": feed["rechecked_position"] + 1, "last": feed["expired"]}
    (batch,) = transaction.run(_BATCH(**bounds, limit=BATCH_CHUNKS))
    is_full = len(batch) == BATCH_CHUNKS
    transaction.run(_MARK_RECHECKED(rechecked_position=batch[-1]["position"] if is_full else 0))
    return bool(batch) and _delete_chunks(release_events, transaction, batch) and is_full


def _delete_chunks(
    release_events: ReleaseEvents, transaction: Transaction, batch: list[Row]
) -> bool:
    """Delete the chunks in `batch` that no webhook needs. Return whether there were any."""
    event_ids = {
        chunk["position"]: [header.id for header in parse_headers(chunk)] for chunk in batch
    }
    retained_ids = release_events(transaction, [*ids for ids in event_ids.values()])
    positions = [position for position, ids in event_ids.items() if retained_ids.isdisjoint(ids)]
    if rows := [{"position": position} for position in positions]:
        transaction.run(_DELETE(rows=rows, first=positions[0], last=positions[-1]))
    return bool(positions)
