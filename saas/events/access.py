"""Which events a caller may read. Without `events:read`, it may read one record's history."""

import orjson

from backends.sql import Row
from saas.errors import FORBIDDEN
from saas.events.types import READ_SCOPE_BY_EVENT_TYPE
from saas.http import Context
from saas.values.codes import normalize_code, strip_symbology
from tenants import Caller

FEED_SCOPE = "events:read"


def _get_caller(context: Context) -> Caller:
    assert context.metrics.caller is not None, "the request is authenticated"
    return context.metrics.caller


def authorize_query(context: Context, query: Row) -> None:
    """Raise `FORBIDDEN` if the caller could read no event that matches `query`."""
    scopes = {FEED_SCOPE, *(READ_SCOPE_BY_EVENT_TYPE.values() if "record_id" in query else ())}
    if not any(map(_get_caller(context).has_scope, scopes)):
        raise FORBIDDEN(
            f"The request requires the scope {FEED_SCOPE}, "
            "or record_id and the read scope of that record's area."
        )


def is_history_visible(context: Context, first_event: bytes) -> bool:
    """Check a page of a query that passed `authorize_query`. It has one area and one store."""
    caller = _get_caller(context)
    if caller.has_scope(FEED_SCOPE):  # A key with `store_codes` never has it.
        return True
    event = orjson.loads(first_event)
    if not caller.has_scope(scope := READ_SCOPE_BY_EVENT_TYPE[event["type"]]):
        raise FORBIDDEN(f"This record's history requires the scope {scope} or {FEED_SCOPE}.")
    if caller.store_codes is None:
        return True
    # An event of an earlier release has the code as that release normalized it.
    return strip_symbology(normalize_code(event["data"]["store_code"])) in caller.store_codes
