"""`/v1/batch`."""

import json
from collections.abc import Iterable, Iterator
from hashlib import sha256
from itertools import chain
from typing import Any

import orjson

from backends.sql import Row, Transaction
from backends.sql.ids import compute_digest
from saas.errors import (
    BODY_TOO_LARGE,
    FORBIDDEN,
    ErrorCode,
    Outcome,
    Problem,
    Result,
    convert_to_problem,
)
from saas.http import Api, Context
from saas.http.api import NO_FIELDS
from saas.http.batch.items import BatchSchema, ItemReader
from saas.http.responses import build_envelope, build_problem_document
from saas.log import log_event
from saas.pipeline import idempotency_keys
from saas.pipeline.job import Job, JobResult
from saas.pipeline.store_access import is_restricted
from saas.request_metrics import RequestMetrics

MAX_RESPONSE_BYTES = 32 * 1024 * 1024
"""A small item can return a large record, and a batch can have 1,000 items."""
ITEMS_PER_YIELD = 100

NOT_ATTEMPTED = ErrorCode(
    "not_attempted", 429, Result.BUSY, "An earlier request of the batch did not complete"
)

_EXAMPLE = {
    "requests": [
        {"path": "/v1/claims", "body": {"scope": "coupon", "key": key}, "idempotency_key": key}
        for key in ("SPRING-1", "SPRING-2")
    ]
}


def build_batch_api(apis: Iterable[Api]) -> Api:
    """Return the batch endpoint, which accepts any business write of `apis`."""
    reader = ItemReader(endpoint for api in apis for endpoint in api.endpoints)
    api = Api("Batches", "Many writes in one request.", "")

    @api.route(
        "POST",
        "/v1/batch",
        request_schema=BatchSchema(),
        response_schema=NO_FIELDS,
        rejections=(idempotency_keys.KEY_REQUIRED,),
        example=_EXAMPLE,
        is_batch=True,
    )
    def run_batch(context: Context) -> Row:
        """Send up to 1,000 writes. The outcome is that of sending them one after another."""
        return {"results": _Batch(context, reader).run(), "request_id": context.metrics.request_id}

    return api


class _Batch:
    def __init__(self, context: Context, reader: ItemReader) -> None:
        self._context, self._reader = context, reader
        self._items: list[Any] = context.params["requests"]
        self._results: dict[int, orjson.Fragment] = {}
        self._indexes: dict[Job, int] = {}
        self._response_bytes = 0

    def run(self) -> list[orjson.Fragment]:
        context, tenant = self._context, self._context.tenant
        has_key = bool(context.preconditions.key)
        if not has_key:
            self._reader.require_item_keys(self._items)
        if limit := tenant.requests_per_second:
            context.service.rate_limiter.count_batch_items(tenant.id, limit, len(self._items) - 1)
        if has_key and self._has_authorized_item():
            with context.service.batcher.track_request(context.metrics):
                context.run_transaction(self._bind_key)

        jobs = self._iter_jobs()
        for job, result in context.service.batcher.submit_batch(jobs, context.admission):
            self._record_result(self._indexes.pop(job), result, job.metrics)
        # The items after a busy or failed one are not attempted, as they may depend on it.
        not_attempted = NOT_ATTEMPTED("Nothing was written. Send the whole batch again, unchanged.")
        for job in chain(list(self._indexes), jobs):
            self._record_result(self._indexes.pop(job), not_attempted, job.metrics)
        return [self._results[index] for index in range(len(self._items))]

    def _has_authorized_item(self) -> bool:
        """Otherwise the key is not bound, nor compared: a match would confirm a guessed batch."""
        caller = self._context.metrics.caller
        if not self._reader.has_authorized_endpoint(caller):
            return False
        return not (is_restricted(caller) and all(map(self._is_forbidden, self._items)))

    def _is_forbidden(self, item: Any) -> bool:
        try:
            self._build_job(item, "", self._create_item_metrics())
        except Problem as problem:
            return problem.code is FORBIDDEN
        return False

    def _bind_key(self, transaction: Transaction) -> None:
        """Item keys derive from the batch's key and their index, so bind it to one item list."""
        key = compute_digest(self._context.preconditions.key)
        # Not `compute_digest`: 5.0 is parsed as a `Decimal`, and a name may have a lone surrogate.
        text = json.dumps(self._items, sort_keys=True, default=str)
        fingerprint = sha256(text.encode()).hexdigest()
        (key_rows,) = transaction.read_autocommit(idempotency_keys.FIND(key_digest=key))
        if not key_rows:
            transaction.commit(idempotency_keys.build_key_insert(key, fingerprint))
        elif key_rows[0]["fingerprint"] != fingerprint:
            is_hidden = is_restricted(self._context.metrics.caller)  # It may be of any store.
            existing_id = "" if is_hidden else key_rows[0]["record_id"]
            raise idempotency_keys.build_key_reused_problem(existing_id)

    def _iter_jobs(self) -> Iterator[Job]:
        """Yield a job for each valid item, and record the rejection of each invalid one."""
        key = self._context.preconditions.key
        for index, item in enumerate(self._items):
            metrics = self._create_item_metrics()
            if index % ITEMS_PER_YIELD == 0:
                self._context.admission.yield_to_other_flows()
            try:
                job = self._build_job(item, key and f"{key}\n{index}", metrics)
            except Problem as problem:
                self._record_result(index, problem, metrics)
            else:
                self._indexes[job] = index
                yield job

    def _create_item_metrics(self) -> RequestMetrics:
        parent = self._context.metrics
        return RequestMetrics(parent.request_id, tenant=parent.tenant, caller=parent.caller)

    def _build_job(self, item: Any, default_key: str, metrics: RequestMetrics) -> Job:
        operation = self._reader.build_operation(item, default_key, metrics)
        return Job(operation, metrics, self._check_response_size)

    def _check_response_size(self) -> Problem | None:
        if self._response_bytes <= MAX_RESPONSE_BYTES:
            return None
        return BODY_TOO_LARGE("The batch's response is full. Send this in another batch.")

    def _record_result(self, index: int, job_result: JobResult, metrics: RequestMetrics) -> None:
        if isinstance(job_result, Outcome):
            result = build_envelope(job_result, metrics)
            result["data"], result["status"] = job_result.data, 201 if result["is_new"] else 200
            if job_result.result is Result.REPLAYED and self._response_bytes > MAX_RESPONSE_BYTES:
                # A 413 would hide that the write has committed.
                result["data"] = {"id": job_result.data["id"]}
        else:
            result = build_problem_document(convert_to_problem(job_result), job_result, metrics)
        if metrics.operation:
            for observe in self._context.service.observers:
                observe(metrics)
            if metrics.code not in (None, NOT_ATTEMPTED.name) or metrics.incidents:
                names = ("request_id", "business_key", "result", "code", "incidents", "cause")
                fields = {name: getattr(metrics, name) for name in names}
                log_event("batch_item", index=index, **fields)
        encoded = orjson.dumps(result)
        self._response_bytes += len(encoded)
        self._results[index] = orjson.Fragment(encoded)
