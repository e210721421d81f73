"""Applies admission control to HTTP requests: permits, and memory for bodies and responses."""

from collections.abc import Callable, Hashable, Iterator

from flask import Request, g, request
from werkzeug.wsgi import ClosingIterator

from backends.concurrency import yield_to_event_loop
from saas.admission import AdmissionContext, PermitKind
from saas.admission.memory_budget import UNCOUNTED_BYTES, MemoryBudget
from saas.http.body import MAX_BODY_BYTES, get_content_length, read_body
from saas.http.exports import Download
from saas.http.responses import WsgiResponse, build_download_response
from saas.http.tracing import get_request_metrics
from saas.service import get_service


def admit_request(flow_id: Hashable, kind: PermitKind) -> AdmissionContext:
    """Admit the request to a plain Flask view. It replaces any earlier admission of the request."""
    release_request()
    controller, metrics = get_service().admission, get_request_metrics(request)
    admission = g.admission = AdmissionContext(controller, flow_id, request.endpoint or "", metrics)
    admission.admit(kind)
    return admission


def release_request(error: BaseException | None = None) -> None:
    if admission := g.pop("admission", None):
        admission.__exit__()


def admit_write(request: Request, admission: AdmissionContext) -> bytes:
    """Return the body. It is read first, so that a slow client holds no permit."""
    controller, size = admission.controller, get_content_length(request)

    def reserve_body() -> None:
        admission.reserve_memory(controller.request_bodies, size or MAX_BODY_BYTES)

    body = read_body(request, size, UNCOUNTED_BYTES, reserve_body)
    admission.admit(PermitKind.WRITE, len(body))
    # The response of a write cannot be discarded, so the write waits before it runs. The check
    # needs the permit, as the writes ahead in the queue may fill the budget.
    while not admission.has_memory(controller.write_responses, 0):
        admission.release_permit()
        admission.reserve_memory(controller.write_responses, 0)
        admission.admit(PermitKind.WRITE, len(body))
    return body


def build_read_response(
    build_response: Callable[[], WsgiResponse], admission: AdmissionContext
) -> WsgiResponse:
    """A response that exceeds the budget is discarded, and built again once there is capacity.

    Its size is unknown before it is built, and a small one must not wait.
    """
    budget, response = admission.controller.read_responses, build_response()
    size = _get_buffered_size(response)
    if size > UNCOUNTED_BYTES and not admission.has_memory(budget, size):
        del response
        admission.reserve_memory(budget, size)
        admission.acquire_permit()
        response = build_response()
    return charge_response(response, admission, budget)


def charge_response(
    response: WsgiResponse, admission: AdmissionContext, budget: MemoryBudget
) -> WsgiResponse:
    """Charge a large response to `budget` until the client has read it."""
    if (size := _get_buffered_size(response)) <= UNCOUNTED_BYTES:
        return response
    release_memory = admission.charge_memory(budget, size)
    return response._replace(body=ClosingIterator(response.body, release_memory))


def stream_download(
    request: Request, download: Download, admission: AdmissionContext
) -> WsgiResponse:
    admission.reserve_memory(admission.controller.downloads, download.buffer_bytes)
    admission.acquire_permit()
    admitted = download._replace(chunks=_admit_chunks(download, admission))
    return build_download_response(request, admitted, admission.metrics)


def _admit_chunks(download: Download, admission: AdmissionContext) -> Iterator[bytes]:
    """Hold memory while the client reads a chunk, and a permit while the next one is built."""
    budget, chunks = admission.controller.downloads, download.chunks
    with admission:  # Releases the permit and the memory of `stream_download`.
        chunk = next(chunks, None)
    while chunk is not None:
        release_memory = admission.charge_memory(budget, download.buffer_bytes + len(chunk))
        try:
            if chunk:
                yield chunk
            yield_to_event_loop()  # SQLite never does.
            with admission:
                admission.admit(PermitKind.LIST)
                chunk = next(chunks, None)
        finally:
            release_memory()


def _get_buffered_size(response: WsgiResponse) -> int:
    return sum(map(len, response.body)) if isinstance(response.body, list) else 0
