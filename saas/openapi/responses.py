"""Describes each endpoint's responses: results, error codes and headers."""

from collections import defaultdict
from collections.abc import Iterable

from backends.sql import Row
from saas import errors
from saas.admission.rate_limit import RATE_LIMITED
from saas.errors import ErrorCode, Match, Result
from saas.http import Access
from saas.http.api import Endpoint
from saas.http.batch.api import NOT_ATTEMPTED
from saas.http.exports.xlsx_format import CONTENT_TYPE as XLSX
from saas.http.preconditions import INVALID_KEY
from saas.http.responses import PROBLEM_JSON
from saas.openapi.examples import FIELD_EXAMPLES
from saas.pipeline.idempotency_keys import KEY_REQUIRED, KEY_REUSED
from tenants.callers import ADMIN_READ

_STRING = {"type": "string"}
_RESULT_DESCRIPTIONS = {
    Result.CREATED: "This request created the record.",
    Result.UPDATED: "This request changed the record.",
    Result.REPLAYED: "A duplicate request. `data` is the record's current state.",
}
_MATCHED_BY = _STRING | {"enum": list(Match), "description": "How the duplicate was detected."}


def _build_header(description: str, *, required: bool = True) -> Row:
    return {"description": description, "required": required, "schema": _STRING}


def build_object_schema(**properties: Row) -> Row:
    return {"type": "object", "required": list(properties), "properties": properties}


HEADERS = {
    "X-Request-ID": _build_header("The caller's value if valid, or a generated one. It is logged."),
    "Server-Timing": _build_header(
        "Milliseconds: `lock` (waiting), `db`, `total`, and `queue` if it waited to be admitted.",
        required=False,
    ),
    "Lock-Strategy": _build_header(
        "The strategy that actually guarded the write. A 201 always has it.", required=False
    ),
    "ETag": _build_header("The record's `version`, in quotes, for `If-Match`."),
    "Content-Disposition": _build_header("A download's file name.", required=False),
    "Location": _build_header("Where to read the new record."),
    "Idempotent-Replayed": _build_header(
        "`true` for a `replayed` result, and for a rejection stored under the Idempotency-Key.",
        required=False,
    ),
    "Cache-Control": _build_header("`no-store`, on every response under `/v1`.", required=False),
    "Retry-After": _build_header("Seconds to wait before retrying."),
    "WWW-Authenticate": _build_header("`Bearer`."),
    "Allow": _build_header("The methods that the path supports."),
}
_HEADERS_BY_STATUS = {
    401: ["WWW-Authenticate"],
    405: ["Allow"],
    **{status: ["Idempotent-Replayed"] for status in (404, 409, 412, 422)},
    **{status: ["Retry-After"] for status in (429, 500, 503)},
}

PROBLEM: Row = {
    "type": "object",
    "description": "RFC 9457. Act on `code`, which is stable.",
    "required": ["type", "title", "status", "detail", "result", "is_new", "request_id", "code"],
    "properties": {
        "type": _STRING | {"format": "uri"},
        "title": _STRING,
        "status": {"type": "integer"},
        "detail": _STRING,
        "result": _STRING | {"enum": [Result.CONFLICT, Result.INVALID, Result.BUSY, Result.FAILED]},
        "is_new": {"type": "boolean", "const": False},
        "request_id": _STRING,
        "code": _STRING,
        "existing_id": _STRING | {"description": "The id of the conflicting record."},
        "version": {"type": "integer", "description": "The current version, if `If-Match` fails."},
        "errors": {"type": "object", "description": "Messages by invalid field name."},
        "fields": {"type": "array", "items": _STRING, "description": "The fields that differ."},
        "refundable": _STRING | {"description": "The remaining refundable amount."},
        "expires_at": _STRING
        | {"format": "date-time", "description": "When the conflicting claim's lease ends."},
        "shelved": _STRING | {"description": "How much of a line is shelved."},
        "items": {
            "type": "array",
            "description": "The stock entries with insufficient quantity.",
            "items": build_object_schema(
                sku=_STRING,
                batch_number={"type": ["string", "null"]},
                location=_STRING,
                available=_STRING,
            ),
        },
        "lines": {
            "type": "array",
            "description": "The lines whose remaining quantity the putaway exceeds.",
            "items": {"type": "object", "properties": {"line_id": _STRING, "remaining": _STRING}},
        },
    },
}


def build_batch_result_schema(endpoints: Iterable[Endpoint]) -> Row:
    """Return the JSON Schema of one item's result in a batch of writes to `endpoints`."""
    writes = [endpoint for endpoint in endpoints if endpoint.operation]
    codes = {code.name for endpoint in writes for code in _list_error_codes(endpoint)}
    codes -= {code.name for code in (errors.UNAUTHORIZED, errors.TENANT_SUSPENDED, RATE_LIMITED)}
    codes |= {NOT_ATTEMPTED.name, errors.METHOD_NOT_ALLOWED.name}
    return {
        "type": "object",
        "description": "The response body of the equivalent single request, with its `status`.",
        "required": ["status", "result", "is_new", "request_id"],
        "properties": PROBLEM["properties"]
        | {
            "result": _STRING | {"enum": list(Result)},
            "is_new": {"type": "boolean"},
            "code": _STRING | {"enum": sorted(codes)},
            "matched_by": _MATCHED_BY,
            "data": {"type": "object", "description": "The record, after a success."},
        },
    }


def build_response(
    description: str, schema: Row, *headers: str, media_type: str = "application/json"
) -> Row:
    return {
        "description": description,
        "headers": {name: name for name in ("X-Request-ID", "Cache-Control", *headers)},
        "content": {media_type: {"schema": schema}},
    }


def build_endpoint_responses(endpoint: Endpoint, data: Row) -> Row:
    """`data` is the JSON Schema of the endpoint's response record."""
    headers = ["Server-Timing", "Lock-Strategy"] if endpoint.operation else []
    problems = build_problem_responses(_list_error_codes(endpoint), *headers)
    return _build_success_responses(endpoint, data, headers) | problems


def _build_success_responses(endpoint: Endpoint, data: Row, shared_headers: list[str]) -> Row:
    if endpoint.is_batch:
        body = build_object_schema(results={"type": "array", "items": data}, request_id=_STRING)
        description = "Each request's result, in order."
        return {"200": build_response(description, body, "Server-Timing", "Lock-Strategy")}
    if endpoint.download:
        content = {"contentMediaType": "application/jsonl", "contentSchema": data}
        lines = _STRING | {"format": "binary"} | content
        header, media_type = "Content-Disposition", endpoint.download
        return {"200": build_response("All records.", lines, header, media_type=media_type)}
    if endpoint.is_paginated:
        cursor = {"type": ["string", "null"], "description": "The next page's `cursor`."}
        page = build_object_schema(data={"type": "array", "items": data}, next_cursor=cursor)
        page_response = build_response("A page.", page)
        if "format" in endpoint.request_schema.fields:
            page_response["content"]["text/csv"] = {"schema": _STRING}
            page_response["content"][XLSX] = {"schema": _STRING | {"format": "binary"}}
            page_response["headers"]["Content-Disposition"] = "Content-Disposition"
        return {"200": page_response}
    if "version" in endpoint.response_schema.fields:
        shared_headers = [*shared_headers, "ETag"]
    if not endpoint.results:
        return {"200": build_response("Found.", build_object_schema(data=data), *shared_headers)}
    successes = {}
    for status, is_new in (("201", True), ("200", False)):
        results = [result for result in endpoint.results if (result is Result.CREATED) == is_new]
        if not results:
            continue
        envelope = build_object_schema(
            result=_STRING | {"enum": results},
            is_new={"type": "boolean", "const": is_new},
            request_id=_STRING | {"examples": [FIELD_EXAMPLES["request_id"]]},
            data=data,
        )
        headers = [*shared_headers]
        if endpoint.operation and is_new:
            headers.append("Location")
        if Result.REPLAYED in results:
            headers.append("Idempotent-Replayed")
            envelope["properties"]["matched_by"] = _MATCHED_BY
        description = "\n".join(f"- `{name}`: {_RESULT_DESCRIPTIONS[name]}" for name in results)
        successes[status] = build_response(description, envelope, *headers)
    return successes


def _list_error_codes(endpoint: Endpoint) -> list[ErrorCode]:
    codes = [*endpoint.rejections, errors.UNAUTHORIZED, errors.INVALID_FIELDS]
    codes += [errors.LOCK_TIMEOUT, errors.TOO_MANY_WAITERS]
    codes += [errors.INTERNAL_ERROR, errors.DATABASE_UNAVAILABLE]
    if endpoint.scope not in ("", ADMIN_READ):
        codes.append(errors.FORBIDDEN)
    if endpoint.access is Access.TENANT:
        codes += [errors.TENANT_SUSPENDED, RATE_LIMITED]
    if "<" in endpoint.path:
        codes.append(errors.NOT_FOUND)
    if endpoint.method != "GET":
        codes += [errors.MALFORMED_JSON, errors.BAD_REQUEST, errors.BODY_TOO_LARGE]
        codes += [errors.COMMIT_UNKNOWN, INVALID_KEY, KEY_REUSED]
    if endpoint.operation and endpoint.operation.has_deduplication_window:
        codes.append(KEY_REQUIRED)
    if endpoint.accepts_if_match:
        codes.append(errors.VERSION_MISMATCH)
    return codes


def build_problem_responses(codes: list[ErrorCode], *headers: str) -> Row:
    by_status: defaultdict[int, list[ErrorCode]] = defaultdict(list)
    for code in dict.fromkeys(codes):
        by_status[code.status].append(code)
    responses = {}
    for status, status_codes in sorted(by_status.items()):
        narrowed = {
            # Not `const`, for which openapi-python-client omits the whole response.
            "status": {"type": "integer", "enum": [status]},
            "result": _STRING | {"enum": list(dict.fromkeys(code.result for code in status_codes))},
            "code": _STRING | {"enum": [code.name for code in status_codes]},
        }
        responses[str(status)] = build_response(
            "\n".join(f"- `{code.name}`: {code.title}." for code in status_codes),
            {"allOf": [{"$ref": "#/components/schemas/Problem"}, {"properties": narrowed}]},
            *headers,
            *_HEADERS_BY_STATUS.get(status, ()),
            media_type=PROBLEM_JSON,
        )
        problem = status_codes[0]("A human-readable description of this error.")
        example = problem.build_document(FIELD_EXAMPLES["request_id"])
        responses[str(status)]["content"][PROBLEM_JSON]["example"] = example
    return responses
