"""The transactional outbox: events commit with their changes. The worker moves them to the feed.

The events of one commit are stored together in chunks, which PostgreSQL compresses. A row for
each event would cost more than the record itself.
"""

from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from operator import attrgetter
from typing import Any, NamedTuple

import orjson
from sqlalchemy import BigInteger, Index
from sqlalchemy.orm import Mapped, mapped_column

from backends.sql import NOW_MS, BoundStatement, InsertRow, Model, get_table
from backends.sql.ids import generate_row_identity
from backends.sql.models import unless_null
from backends.sql.types import LONG_TEXT, SERIAL
from saas.values.times import format_timestamp
from tenants import Actor

MAX_CHUNK_EVENTS = 50
MAX_CHUNK_BYTES = 16 * 1024
"""Reading one event reads its whole chunk. A larger event has a chunk of its own."""
LONG_RUN_EVENTS = 8
"""This many consecutive events of one type share no chunk with a rarer type, for its readers."""


class EncodedEvent(NamedTuple):
    id: str
    type: str
    record_id: str
    """The record in whose history it is."""
    body: bytes
    """JSON without a line feed, exactly as the feed and webhooks send it."""


class ChunkColumns:
    event_count: Mapped[int]
    summary: Mapped[str] = mapped_column(LONG_TEXT, sort_order=1)
    """JSON: `[id, type, record_id, size in bytes]` for each event."""
    body: Mapped[str] = mapped_column(LONG_TEXT, sort_order=1)
    """The `body` of each event, separated by line feeds."""


class OutboxChunk(ChunkColumns, Model):
    __tablename__ = "outbox_chunks"
    __table_args__ = (
        # The predicate is always true. It keeps a query of all tenants from scanning this index.
        Index("ix_outbox_chunks_tenant", "tenant_id", "serial", **unless_null("tenant_id")),
        {"sqlite_autoincrement": True},
    )

    serial: Mapped[int] = mapped_column(SERIAL, primary_key=True)
    """Assigned before the commit, so it orders the events of one record but not a whole feed."""
    tenant_id: Mapped[int] = mapped_column(BigInteger)
    enqueued_ms: Mapped[int] = mapped_column(BigInteger)


outbox = get_table(OutboxChunk)

_INSERT = InsertRow(outbox, enqueued_ms=NOW_MS)


def encode_event(
    event_type: str, data: dict[str, Any], record_id: str, actor: Actor | None
) -> EncodedEvent:
    row = generate_row_identity()
    created_at = format_timestamp(row["created_ms"])
    event = {
        "id": row["id"],
        "type": event_type,
        "created_at": created_at,
        "data": data,
        "actor": actor,
        "timestamp": created_at,  # The name in the Standard Webhooks specification.
    }
    return EncodedEvent(row["id"], event_type, record_id, orjson.dumps(event))


def build_outbox_inserts(events: Iterable[EncodedEvent]) -> Iterator[BoundStatement]:
    """Send these last: a `serial` must be assigned after any wait for an earlier change."""
    for chunk in chain.from_iterable(map(_iter_chunks, _split_at_long_runs(events))):
        summary = [(event.id, event.type, event.record_id, len(event.body)) for event in chunk]
        yield _INSERT(
            event_count=len(chunk),
            summary=orjson.dumps(summary).decode(),
            body=b"\n".join([event.body for event in chunk]).decode(),
        )


def _split_at_long_runs(events: Iterable[EncodedEvent]) -> Iterator[Iterable[EncodedEvent]]:
    runs = (list(run) for _, run in groupby(events, attrgetter("type")))
    for _, adjacent_runs in groupby(runs, lambda run: len(run) >= LONG_RUN_EVENTS and run[0].type):
        yield chain.from_iterable(adjacent_runs)


def _iter_chunks(events: Iterable[EncodedEvent]) -> Iterator[list[EncodedEvent]]:
    chunk: list[EncodedEvent] = []
    byte_count = 0
    for event in events:
        byte_count += len(event.body)
        if chunk and (byte_count > MAX_CHUNK_BYTES or len(chunk) == MAX_CHUNK_EVENTS):
            yield chunk
            chunk, byte_count = [], len(event.body)
        chunk.append(event)
    if chunk:
        yield chunk


def add_missing_timestamp(body: bytes) -> bytes:
    """Add `timestamp` to the JSON of an event that release 0.1.0 stored without it."""
    if not body.endswith(b"}}"):
        return body
    event = orjson.loads(body)
    return orjson.dumps(event | {"timestamp": event["created_at"]})
