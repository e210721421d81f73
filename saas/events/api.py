"""`/v1/events`."""

from marshmallow import fields

from backends.sql.ids import ID_PATTERN
from saas.errors import FORBIDDEN
from saas.events.feed import CURSOR_EXPIRED, CURSOR_PATTERN, FeedCursor, read_page
from saas.events.types import EVENT_TYPES
from saas.http import Api, Context, Page
from saas.http.pagination import Cursor, LimitQuery
from saas.pipeline import RecordSchema
from saas.pipeline.records import ActorSchema
from saas.values.base import build_enum_output
from saas.values.codes import ChoiceField, ReferenceField


class FeedQuery(LimitQuery):
    after = Cursor(CURSOR_PATTERN, FeedCursor.parse)
    type = ChoiceField(EVENT_TYPES)
    record_id = ReferenceField(
        ID_PATTERN,
        "record",
        metadata={"description": "Only this record's events. A repair's include its notes."},
    )


class EventSchema(RecordSchema):
    """Documents the event body that the outbox stores."""

    type = build_enum_output(EVENT_TYPES)
    data = fields.Dict(metadata={"description": "The record at the time of the event."})
    actor = fields.Nested(ActorSchema, metadata={"description": "Absent if 0.1.0 stored it."})


api = Api("Events", "Every change, once and in order, for the work that must follow it.", "")


@api.route(
    "GET",
    "/v1/events",
    request_schema=FeedQuery(),
    response_schema=EventSchema(),
    rejections=(CURSOR_EXPIRED, FORBIDDEN),
    is_paginated=True,
)
def list_events(context: Context) -> Page:
    """Read the feed, oldest first. `next_cursor` is never null: store it, and poll with it.

    Requires the scope `events:read`. With `record_id`, the read scope of that record's area is
    enough, such as `repairs:read`. For a key with `store_codes`, another store's record has no
    events.
    """
    query = dict(context.params)
    return read_page(context, query.pop("after", None), query)
