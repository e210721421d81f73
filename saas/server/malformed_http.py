"""The response to a request that the application does not answer, in the format of its errors."""

from http import HTTPStatus

import orjson

lazy from saas.errors import BAD_REQUEST, convert_to_problem

# Lazy, because the master imports this module, and gevent must patch before the application loads.
lazy from saas.http.responses import PROBLEM_JSON


class MalformedRequest(Exception):
    """The message is logged and sent to the client, so it must not quote the request."""


def build_error_response(request_id: str, error: Exception) -> bytes:
    is_malformed = isinstance(error, MalformedRequest)
    problem = BAD_REQUEST(str(error)) if is_malformed else convert_to_problem(error)
    status, body = HTTPStatus(problem.code.status), orjson.dumps(problem.build_document(request_id))
    head = (
        f"HTTP/1.1 {status} {status.phrase}\r\nConnection: close\r\n"
        f"Content-Type: {PROBLEM_JSON}\r\nContent-Length: {len(body)}\r\n"
        f"X-Request-ID: {request_id}\r\n\r\n"
    )
    return head.encode() + body
