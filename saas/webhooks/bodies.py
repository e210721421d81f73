"""Reads the event bodies of deliveries from the feed's chunks."""

from collections import defaultdict
from itertools import batched

from sqlalchemy import select

from backends.sql import Database, Row, Statement, build_join_condition, json_rows
from saas.events.models import chunks, iter_events
from saas.pipeline.outbox import add_missing_timestamp

BATCH_CHUNKS = 256
"""Bounds memory: a delivery reserves the size of its event, not that of its chunk."""

_keys = json_rows(chunks.c.tenant_id, chunks.c.position)
_columns = select(*chunks.c["tenant_id", "position", "event_count", "summary", "body"])
_CHUNKS = Statement(
    _columns.where(build_join_condition(chunks, _keys, "position")), across_tenants=True
)


def read_bodies(database: Database, deliveries: list[Row]) -> dict[tuple[int, str], bytes]:
    """Return bodies by tenant and event id. Each delivery has `tenant_id`, `position` and `id`."""
    event_ids = defaultdict(set)
    for delivery in deliveries:
        event_ids[delivery["tenant_id"], delivery["position"]].add(delivery["id"])
    bodies = {}
    for keys in batched(event_ids, BATCH_CHUNKS, strict=False):
        rows = [{"tenant_id": tenant_id, "position": position} for tenant_id, position in keys]
        for chunk in database.read(None, _CHUNKS(rows=rows))[0]:
            tenant_id = chunk["tenant_id"]
            selected_ids = event_ids[tenant_id, chunk["position"]]
            for header, body in iter_events(chunk):
                if header.id in selected_ids:
                    bodies[tenant_id, header.id] = add_missing_timestamp(body)
    return bodies
