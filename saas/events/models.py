"""The feed's tables."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import orjson
from sqlalchemy import BigInteger
from sqlalchemy.orm import Mapped, mapped_column

from backends.sql import Row, Statement, TenantModel, build_tenant_filter, get_table
from backends.sql.types import ID, LONG_TEXT, WORD
from saas.pipeline.outbox import ChunkColumns


class Feed(TenantModel):
    """A position numbers a tenant's events 1, 2, 3 and so on, without gaps."""

    __tablename__ = "feeds"

    head: Mapped[int] = mapped_column(BigInteger, server_default="0")
    """The position of the last published event, whose id is `head_id`."""
    head_id: Mapped[str] = mapped_column(ID, server_default="")
    expired: Mapped[int] = mapped_column(BigInteger)
    """Events up to this position have expired, and are hidden from readers."""
    expired_id: Mapped[str] = mapped_column(ID, server_default="")
    expired_by_type: Mapped[str] = mapped_column(LONG_TEXT)
    """JSON: the last expired position of each event type, to validate cursors filtered by type."""
    rechecked_position: Mapped[int] = mapped_column(BigInteger)
    """Where to resume the scan of expired events that were retained for a webhook."""
    lease_owner: Mapped[str] = mapped_column(ID, server_default="")
    """The worker that is publishing to this feed, until `lease_ms`."""
    lease_ms: Mapped[int] = mapped_column(BigInteger, server_default="0")


class FeedChunk(ChunkColumns, TenantModel):
    """A chunk of the outbox, once it is published."""

    __tablename__ = "feed_chunks"

    position: Mapped[int] = mapped_column(BigInteger, primary_key=True, autoincrement=False)
    """That of its last event."""
    published_ms: Mapped[int] = mapped_column(BigInteger)


class FeedTerm(TenantModel):
    """The index of the feed's filters: the chunks that have events of a type or of a record."""

    __tablename__ = "feed_terms"

    term: Mapped[str] = mapped_column(WORD, primary_key=True)
    """An event type or a record id."""
    position: Mapped[int] = mapped_column(BigInteger, primary_key=True, autoincrement=False)
    """That of the chunk."""
    event_mask: Mapped[int] = mapped_column(BigInteger)
    """Bit n is set if the chunk's event at index n has the term."""
    event_count: Mapped[int]
    """The number of those bits."""
    chunk_size: Mapped[int]
    """In bytes, so that a query can bound its result before it reads a chunk."""


feeds = get_table(Feed)
chunks = get_table(FeedChunk)
terms = get_table(FeedTerm)

LOCK_FEED = Statement(feeds.update().where(build_tenant_filter(feeds)).values(head=feeds.c.head))
"""Waits for a sequencer's commit, and blocks the next. Send it before any other write."""


class EventHeader(NamedTuple):
    position: int
    id: str
    type: str
    record_id: str
    size: int


class Publication(NamedTuple):
    """A chunk of the outbox, with the positions that a sequencer has assigned to its events."""

    tenant_id: int
    serial: int
    headers: list[EventHeader]


def parse_summary(summary: str, first_position: int) -> list[EventHeader]:
    events = enumerate(orjson.loads(summary), first_position)
    return [EventHeader(position, *fields) for position, fields in events]


def parse_headers(chunk: Row) -> list[EventHeader]:
    """`chunk` has the `position`, `event_count` and `summary` of a published chunk."""
    return parse_summary(chunk["summary"], chunk["position"] - chunk["event_count"] + 1)


def iter_events(chunk: Row) -> Iterator[tuple[EventHeader, bytes]]:
    """Yield the header and the JSON of each event. `chunk` also has `body`."""
    return zip(parse_headers(chunk), chunk["body"].encode().split(b"\n"), strict=True)


def compute_term_masks(headers: list[EventHeader]) -> dict[str, int]:
    """Return the `event_mask` of each term of a chunk."""
    masks: defaultdict[str, int] = defaultdict(int)
    for index, header in enumerate(headers):
        masks[header.type] |= 1 << index
        masks[header.record_id] |= 1 << index
    return masks
