"""Creates a request's metrics, and finally reports them in headers, the log and observers."""

import random
import re
import time

from flask import Request

from saas.log import log_event
from saas.request_metrics import BATCH, RequestMetrics
from saas.service import Service

_VALID_REQUEST_ID = re.compile(r"[A-Za-z0-9._:/+=@-]{1,128}")


def get_request_metrics(request: Request) -> RequestMetrics:
    environ = request.environ
    if "oncegate.metrics" not in environ:
        header = environ.get("HTTP_X_REQUEST_ID", "")
        request_id = header if _VALID_REQUEST_ID.fullmatch(header) else random.randbytes(16).hex()
        environ["oncegate.metrics"] = RequestMetrics(request_id)
    metrics: RequestMetrics = environ["oncegate.metrics"]
    return metrics


def finish_request(service: Service, request: Request, status: int) -> list[tuple[str, str]]:
    """Log the request, notify the observers, and return the headers to add to the response."""
    metrics = get_request_metrics(request)
    lock_ms, database_ms = _round_ms(metrics.lock_wait_ms), _round_ms(max(metrics.database_ms, 0))
    total_ms = _round_ms((time.monotonic() - metrics.started_at) * 1000)
    headers = [("X-Request-ID", metrics.request_id)]
    if request.environ["PATH_INFO"].startswith("/v1"):
        headers.append(("Cache-Control", "no-store"))
    if metrics.strategy:
        headers.append(("Lock-Strategy", metrics.strategy))
    if metrics.strategy or metrics.operation not in (None, BATCH):
        timing = f"lock;dur={lock_ms}, db;dur={database_ms}, total;dur={total_ms}"
        timing += f", queue;dur={metrics.queue_ms:.2f}" if metrics.queue_ms else ""
        headers.append(("Server-Timing", timing))
    if metrics.operation:
        for observe in service.observers:
            observe(metrics)
    log_event(
        "request",
        request_id=metrics.request_id,
        method=request.method[:16],
        # The route, not the path: a key that is pasted into a URL must not reach the log.
        route=request.url_rule and request.url_rule.rule,
        status=status,
        tenant=metrics.tenant and metrics.tenant.slug,
        key_id=metrics.caller and metrics.caller.actor["id"],
        business_key=metrics.business_key,
        result=metrics.result,
        code=metrics.code,
        strategy=metrics.strategy,
        queue_ms=_round_ms(metrics.queue_ms),
        lock_wait_ms=lock_ms,
        database_ms=database_ms,
        total_ms=total_ms,
        incidents=metrics.incidents,
        cause=metrics.cause,
    )
    return headers


def _round_ms(milliseconds: float) -> float:
    return round(milliseconds * 100) / 100  # `round(x, 2)` converts to a string and back.
