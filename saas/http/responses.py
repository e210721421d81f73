"""Builds responses: result envelopes, problem documents, records, pages and downloads."""

from collections.abc import Iterable, Iterator
from http import HTTPStatus
from typing import Any, NamedTuple
from urllib.parse import quote

import orjson
from flask import Request, Response
from werkzeug.exceptions import HTTPException, MethodNotAllowed, NotFound

from saas import errors
from saas.errors import Outcome, Problem, Result, convert_to_problem
from saas.http.exports import Download
from saas.http.pagination import Page
from saas.log import describe_error, log_event
from saas.request_metrics import RequestMetrics

PROBLEM_JSON = "application/problem+json"
_STATUS_LINES = {status.value: f"{status.value} {status.phrase.upper()}" for status in HTTPStatus}


class WsgiResponse(NamedTuple):
    """A plain WSGI response. A Flask `Response` would be a tenth of the cost of a create."""

    body: Iterable[bytes]
    status: int
    headers: list[tuple[str, str]]

    @property
    def status_line(self) -> str:
        return _STATUS_LINES[self.status]

    def to_flask_response(self) -> Response:
        return Response(*self)


def build_json_response(
    body: Any, status: int = 200, content_type: str = "application/json"
) -> WsgiResponse:
    encoded = orjson.dumps(body)
    headers = [("Content-Type", content_type), ("Content-Length", str(len(encoded)))]
    return WsgiResponse([encoded], status, headers)


def build_record_response(
    data: dict[str, Any], envelope: dict[str, Any], status: int = 200
) -> WsgiResponse:
    response = build_json_response({**envelope, "data": data}, status)
    if "version" in data:
        response.headers.append(("ETag", f'"{data["version"]}"'))
    return response


def build_page_response(page: Page) -> WsgiResponse:
    items = list(map(orjson.Fragment, page.items))
    return build_json_response({"data": items, "next_cursor": page.next_cursor})


class DownloadAborted(Exception):
    """Makes the server drop the connection without the terminating chunk."""


def build_download_response(
    request: Request, download: Download, metrics: RequestMetrics
) -> WsgiResponse:
    if request.environ["SERVER_PROTOCOL"] == "HTTP/1.0":
        raise errors.BAD_REQUEST(
            "A download needs HTTP/1.1, from any proxy too. In 1.0, truncation is undetectable."
        )
    pending = [next(download.chunks)]  # So that an early failure gets a problem response.

    def iter_chunks() -> Iterator[bytes]:
        yield pending.pop()
        try:
            yield from download.chunks
        except Exception as error:
            log_event("download_error", request_id=metrics.request_id, cause=describe_error(error))
            raise DownloadAborted from None

    name = download.file_name or request.path.rstrip("/").rpartition("/")[2] + download.extension
    attachment = "Content-Disposition", f'attachment; filename="{name}"'
    return WsgiResponse(iter_chunks(), 200, [("Content-Type", download.content_type), attachment])


def build_envelope(outcome: Outcome, metrics: RequestMetrics) -> dict[str, Any]:
    metrics.result, is_new = outcome.result, outcome.result is Result.CREATED
    envelope = {"result": outcome.result, "is_new": is_new, "request_id": metrics.request_id}
    if outcome.result is Result.REPLAYED:
        envelope["matched_by"] = outcome.matched_by
    return envelope


def build_problem_document(
    problem: Problem, error: Exception, metrics: RequestMetrics
) -> dict[str, Any]:
    metrics.result, metrics.code = problem.code.result, problem.code.name
    if metrics.result is Result.FAILED:
        metrics.cause = describe_error(error)
    return problem.build_document(metrics.request_id)


def build_outcome_response(
    request: Request, outcome: Outcome, metrics: RequestMetrics
) -> WsgiResponse:
    envelope, is_new = build_envelope(outcome, metrics), outcome.result is Result.CREATED
    response = build_record_response(outcome.data, envelope, 201 if is_new else 200)
    if outcome.result is Result.REPLAYED:
        response.headers.append(("Idempotent-Replayed", "true"))
    if metrics.operation and is_new:
        # The ids in `request.path` have been validated, so it needs no quoting.
        collection_path = quote(request.root_path) + request.path.rstrip("/")
        response.headers.append(("Location", f"{collection_path}/{outcome.data['id']}"))
    return response


def convert_http_error(error: Exception) -> Problem:
    """Like `convert_to_problem`, but also convert Werkzeug's HTTP exceptions."""
    if isinstance(error, MethodNotAllowed):
        return errors.METHOD_NOT_ALLOWED(f"This path allows {_format_allowed_methods(error)}.")
    if isinstance(error, NotFound):
        return errors.NOT_FOUND("There is no such path. /docs lists them.")
    if isinstance(error, HTTPException) and (error.code or 500) < 500:
        return errors.BAD_REQUEST(error.name)
    return convert_to_problem(error)


def _format_allowed_methods(error: MethodNotAllowed) -> str:
    return ", ".join(sorted(error.valid_methods or ()))


def build_problem_response(error: Exception, metrics: RequestMetrics) -> WsgiResponse:
    problem = convert_http_error(error)
    code, document = problem.code, build_problem_document(problem, error, metrics)
    response = build_json_response(document, code.status, PROBLEM_JSON)
    if isinstance(error, MethodNotAllowed):
        response.headers.append(("Allow", _format_allowed_methods(error)))
    if code.result in (Result.BUSY, Result.FAILED):
        response.headers.append(("Retry-After", str(problem.retry_after_seconds)))
    if problem.is_replayed:
        response.headers.append(("Idempotent-Replayed", "true"))
    if code is errors.UNAUTHORIZED:
        response.headers.append(("WWW-Authenticate", "Bearer"))
    return response
