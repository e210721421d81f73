"""Reads a page of a tenant's feed, and rejects a cursor that would skip events."""

from typing import NamedTuple

import orjson
from sqlalchemy import select

from backends.sql import Row, Statement, build_tenant_filter, get_data_columns, param
from backends.sql.ids import ID_PATTERN, compute_digest
from saas.errors import ErrorCode, Result, build_validation_problem
from saas.events.access import authorize_query, is_history_visible
from saas.events.models import chunks, feeds, parse_headers
from saas.events.scan import ConcurrentPurge, get_event_id, scan_events
from saas.http import Context, Page

CURSOR_EXPIRED = ErrorCode(
    "cursor_expired", 410, Result.INVALID, "Events after the cursor have expired"
)
FILTER_DIGEST_LENGTH = 12
"""With a position of 18 digits, a cursor then has the documented maximum of 64 characters."""
CURSOR_PATTERN = rf"[0-9]{{1,18}}(-{ID_PATTERN})?(\.[0-9a-f]{{{FILTER_DIGEST_LENGTH}}})?"


class FeedCursor(NamedTuple):
    """An event's position and id. The id detects a position that was reused after a restore."""

    position: int = 0
    event_id: str = ""
    """Empty at the start of the feed, and in a cursor from release 0.1.0."""
    filter_digest: str = ""
    """The digest of the query's filters. Empty in a cursor from release 0.1.0 or 0.2.0."""

    @classmethod
    def parse(cls, text: str) -> FeedCursor:
        event, _, filter_digest = text.partition(".")
        position, _, event_id = event.partition("-")
        return cls(int(position), event_id, filter_digest)

    def __str__(self) -> str:
        event = f"{self.position}-{self.event_id}" if self.position else "0"
        return f"{event}.{self.filter_digest}"


def _hash_filters(query: Row) -> str:
    """Clients store cursors, so the digest of a given `query` must never change."""
    filters = {name: value for name, value in query.items() if name != "limit"}
    return compute_digest(filters)[:FILTER_DIGEST_LENGTH]


_FEED = Statement(select(*get_data_columns(feeds)).where(build_tenant_filter(feeds)))
_EMPTY_FEED: Row = {
    "head": 0,
    "head_id": "",
    "expired": 0,
    "expired_id": "",
    "expired_by_type": "{}",
}
_headers = select(*chunks.c["position", "event_count", "summary"]).order_by(chunks.c.position)
_is_at_or_after = build_tenant_filter(chunks) & (chunks.c.position >= param(chunks.c.position))
_CHUNK_AT = Statement(_headers.where(_is_at_or_after).limit(1))


def read_page(context: Context, cursor: FeedCursor | None, query: Row) -> Page:
    """Read the page after `cursor`, or from the oldest retained event if it is None."""
    authorize_query(context, query)
    start_cursor, filter_digest = cursor or FeedCursor(), _hash_filters(query)
    if start_cursor.filter_digest not in ("", filter_digest):
        message = (
            "Was issued for other filters, and could skip events. "
            "Send the same type and record_id, or start again without a cursor."
        )
        raise build_validation_problem({"cursor": [message]})
    while True:
        # Query `_FEED` last: a chunk is deleted by the same commit that advances `expired`.
        cursor_query = [_CHUNK_AT(position=cursor.position)] if cursor else []
        *cursor_chunks, feed_rows = context.read(*cursor_query, _FEED())
        feed = feed_rows[0] if feed_rows else _EMPTY_FEED
        if cursor:
            _validate_cursor(cursor, cursor_chunks[0], feed, query.get("type"))
        start_position = max(start_cursor.position, feed["expired"])
        try:
            items, last_position = scan_events(context, query, start_position, feed["head"])
        except ConcurrentPurge:
            continue
        if items and not is_history_visible(context, items[0]):
            items, last_position = [], None
        # Advance past filtered-out events, so that their expiry does not invalidate the cursor.
        next_cursor = FeedCursor(feed["head"], feed["head_id"])
        if last_position:
            next_cursor = FeedCursor(last_position, get_event_id(items[-1]))
        return Page(items, str(next_cursor._replace(filter_digest=filter_digest)))


def _validate_cursor(
    cursor: FeedCursor, cursor_chunks: list[Row], feed: Row, event_type: str | None
) -> None:
    expired_by_type = orjson.loads(feed["expired_by_type"])
    if cursor.position < (expired_by_type.get(event_type, 0) if event_type else feed["expired"]):
        raise CURSOR_EXPIRED(
            "They were older than the tenant's event_retention_days. Catch up from the records, "
            "and start again without a cursor."
        )
    # The cursor is from another feed or predates a restore, so continuing would skip events.
    advice = "as after a restore. Start again without one, and skip the event ids that you know."
    ids = {row.position: row.id for chunk in cursor_chunks for row in parse_headers(chunk)}
    event_id = (ids | {feed["expired"]: feed["expired_id"]}).get(cursor.position)
    if event_id is None and cursor.position > feed["expired"]:
        raise build_validation_problem({"cursor": [f"Is past the end of the feed, {advice}"]})
    if event_id is not None and cursor.event_id not in ("", event_id):
        message = f"Names an event that is no longer there, {advice}"
        raise build_validation_problem({"cursor": [message]})
