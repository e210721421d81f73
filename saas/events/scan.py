"""Reads the events of one page from a feed's chunks, without parsing them."""

from operator import itemgetter

from sqlalchemy import BigInteger, bindparam, func, select

from backends.sql import Row, Statement, build_tenant_filter, param
from backends.sql.listing import LIMIT, ROWS_PER_QUERY
from saas.events.models import chunks, feeds, terms
from saas.http import Context
from saas.http.pagination import PAGE_BYTES
from saas.pipeline.outbox import MAX_CHUNK_EVENTS

# In every release, an event's JSON begins with {"id":"<id>","type":"<type>".
_ID_START = len('{"id":"')
_ID_END = _ID_START + 32

_chunk, _term, _position = chunks.c, terms.c, param(chunks.c.position)
_EXPIRED = Statement(select(feeds.c.expired).where(build_tenant_filter(feeds)))

# Each of these two returns the chunks of the next `limit` matching events, and few others.
_UNFILTERED = Statement(
    select(*_chunk["position", "event_count", "body"])
    .where(build_tenant_filter(chunks), _chunk.position > _position)
    .where(_chunk.position <= param(_chunk.position, "last"))
    .order_by(_chunk.position)
    .limit(LIMIT)
)
_running_sums = (
    func.sum(column).over(order_by=_term.position, rows=(None, 0)).label(name)
    for name, column in (("match_count", _term.event_count), ("byte_count", _term.chunk_size))
)
_match = (
    select(*_term["position", "event_count", "event_mask", "chunk_size"], *_running_sums)
    .where(build_tenant_filter(terms, "term"), _term.position > _position)
    .order_by(_term.position)
    .offset(0)  # Without it, SQLAlchemy drops a subquery's ORDER BY for SQL Server.
    .limit(LIMIT)
    .subquery("matches")
    .c
)
# With a join instead, stale statistics could lead to a scan of the tenant's chunks.
_body = select(_chunk.body).where(build_tenant_filter(chunks), _chunk.position == _match.position)
_FILTERED = Statement(
    select(*_match["position", "event_count", "event_mask", "byte_count"], _body.label("body"))
    .where(_match.match_count - _match.event_count < LIMIT)
    .where(_match.byte_count - _match.chunk_size < bindparam("byte_limit", type_=BigInteger))
)


class ConcurrentPurge(Exception):
    """Retention may have deleted events of the page that is being read."""


def get_event_id(body: bytes) -> str:
    return body[_ID_START:_ID_END].decode()


def scan_events(
    context: Context, query: Row, position: int, head: int
) -> tuple[list[bytes], int | None]:
    """Return the page of events after `position` and up to `head` that match `query`.

    Also return the position of the last one, if the page is full.
    """
    type_prefix = b'","type":"%s"' % query["type"].encode() if "type" in query else b""
    items: list[bytes] = []
    byte_count, limit, has_more = 0, query["limit"], True
    while has_more and position < head:
        page_chunks, has_more = _read_chunks(context, query, position, limit - len(items))
        for chunk in page_chunks:
            if chunk["position"] > head:
                return items, None
            # `pop` frees each text, or a page of large events would be in memory twice.
            bodies, mask = chunk.pop("body").encode().split(b"\n"), chunk.get("event_mask", -1)
            for event_position, body in enumerate(bodies, chunk["position"] - len(bodies) + 1):
                if mask & 1 and event_position > position and body.startswith(type_prefix, _ID_END):
                    items.append(body)
                    byte_count += len(body)
                    if byte_count >= PAGE_BYTES or len(items) == limit:
                        return items, event_position
                mask >>= 1
            position = chunk["position"]
    return items, None


def _read_chunks(context: Context, query: Row, position: int, limit: int) -> tuple[list[Row], bool]:
    """Return chunks after `position` for about `limit` events, and whether there may be more."""
    if term := query.get("record_id") or query.get("type"):
        if "record_id" in query and "type" in query:  # Few of the record's events may match.
            limit = max(limit, ROWS_PER_QUERY)
        call = _FILTERED(term=term, position=position, limit=limit, byte_limit=PAGE_BYTES)
    else:
        limit = min(limit, ROWS_PER_QUERY)  # This query does not bound its bytes.
        call = _UNFILTERED(position=position, limit=limit, last=position + limit + MAX_CHUNK_EVENTS)
    rows, feed_rows = context.read(call, _EXPIRED())
    if feed_rows and feed_rows[0]["expired"] > position:
        raise ConcurrentPurge
    rows.sort(key=itemgetter("position"))  # In `_FILTERED`, ORDER BY would copy every body.
    is_cut_by_size = bool(rows) and rows[-1].get("byte_count", 0) >= PAGE_BYTES
    return rows, is_cut_by_size or sum([chunk["event_count"] for chunk in rows]) >= limit
