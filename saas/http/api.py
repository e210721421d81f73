"""Endpoint declarations. The same declaration validates requests and generates OpenAPI."""

import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import partial
from typing import Any, Literal, NamedTuple, Required, TypedDict, Unpack

from marshmallow import Schema

from backends import LockTimeout
from backends.sql import BoundStatement, Row, Transaction
from backends.sql.database import DEFAULT_LOCK_TIMEOUT_SECONDS
from backends.sql.ids import ID_PATTERN, RowIdentity
from saas.admission import AdmissionContext
from saas.errors import BAD_REQUEST, FORBIDDEN, NOT_FOUND, ErrorCode, Outcome, Result
from saas.http.stored_responses import IdempotentWriter, Writer
from saas.pipeline import AnyOperation, Preconditions, RecordType
from saas.pipeline.store_access import has_store_access
from saas.request_metrics import RequestMetrics
from saas.service import Service
from tenants import Caller, Tenant
from tenants.callers import ADMIN_WRITE, MANAGE_ADMIN_KEYS

_ID_REGEX = re.compile(ID_PATTERN)
_ADMIN_SCOPE_ERRORS = {
    ADMIN_WRITE: "This admin key is read-only.",
    MANAGE_ADMIN_KEYS: "Only the main admin key, or the command line, manages admin keys.",
}


def parse_id(text: str) -> str:
    """Return `text`, a path parameter. A malformed id raises `NOT_FOUND`."""
    if not _ID_REGEX.fullmatch(text):
        raise NOT_FOUND("No record has that id.")
    return text


class Access(Enum):
    TENANT = "tenant"
    ADMIN = "admin"


@dataclass(slots=True)
class Context:
    """An authenticated, validated request."""

    service: Service
    admission: AdmissionContext
    path: dict[str, str]
    params: Row
    """The body of a write, or the query of a read."""
    preconditions: Preconditions = field(default_factory=Preconditions)
    writer: Writer = field(default_factory=Writer)
    """Commits an admin or webhook write. A business write goes through the pipeline."""

    @property
    def metrics(self) -> RequestMetrics:
        return self.admission.metrics

    @property
    def tenant(self) -> Tenant:
        assert self.metrics.tenant is not None, "an admin endpoint has no tenant"
        return self.metrics.tenant

    def parse_path_id(self, name: str = "id") -> str:
        return parse_id(self.path[name])

    def get_record[Record: RowIdentity](
        self, record_type: RecordType[Record], name: str = "id"
    ) -> Record:
        """Return the record whose id is the path parameter `name`."""
        (rows,) = self.read(record_type.fetch(id=self.parse_path_id(name)))
        if not rows or not self.is_visible(rows[0]):
            raise record_type.build_not_found_error()
        return record_type.assemble(rows)

    def is_visible(self, row: Row) -> bool:
        """Return `False` if `row` belongs to a store that the caller lacks."""
        return has_store_access(self.metrics.caller, row.get("store_code"))

    def get_store_codes(self) -> list[str] | None:
        """Return the caller's stores that match the filter `store_code`. `None` means all."""
        caller, store_code = self.metrics.caller, self.params.get("store_code")
        if store_code is not None:
            return [store_code] if has_store_access(caller, store_code) else []
        return None if caller is None or caller.store_codes is None else sorted(caller.store_codes)

    def read(self, *statements: BoundStatement) -> list[list[Row]]:
        return self.service.database.read(self.tenant.id, *statements)

    def run_transaction[T](
        self, work: Callable[[Transaction], T], mutex_keys: Sequence[str] = ()
    ) -> T:
        """Run a tenant's write outside the pipeline. While blocked, it holds no permit."""
        admission, database = self.admission, self.service.database
        deadline = time.monotonic() + DEFAULT_LOCK_TIMEOUT_SECONDS
        while True:
            admission.acquire_mutex(mutex_keys, deadline)
            timeout_ms = admission.acquire_permit(deadline)
            try:
                return database.run_with_retries(self.tenant.id, work, deadline, timeout_ms)
            except LockTimeout:
                if time.monotonic() >= deadline:
                    raise
                admission.release_permit(is_blocked=True)


class NoFieldsSchema(Schema):
    pass


NO_FIELDS = NoFieldsSchema()

type Method = Literal["GET", "POST", "PATCH", "DELETE"]
type Handler = Callable[[Context], Any]
"""Returns an `Outcome` for a write, a `Page` for a list, or the record for a single read."""


class Example(NamedTuple):
    """An example request body for OpenAPI, with an explanatory note."""

    title: str
    body: Row
    note: str
    """Markdown: the values to replace in `body`, or the requests that must precede it."""


@dataclass(frozen=True)
class Endpoint:
    method: Method
    path: str
    name: str
    summary: str
    handler: Handler
    access: Access
    scope: str
    """The scope that the caller's key needs. Empty if the handler authorizes the caller."""
    response_schema: Schema
    request_schema: Schema = NO_FIELDS
    is_paginated: bool = False
    results: tuple[Result, ...] = ()
    rejections: tuple[ErrorCode, ...] = ()
    example: Row | None = None
    operation: type[AnyOperation] | None = None
    """Set for a business write, which goes through the pipeline."""
    annotated_examples: tuple[Example, ...] = ()
    """If there are any, the first one's body is `example`."""
    is_batch: bool = False
    """If set, the handler processes the Idempotency-Key and returns the whole response body."""
    download: str = ""
    """The media type, if the handler always returns a `Download`. The schema is that of a line."""
    extra_scopes: tuple[str, ...] = ()
    """Scopes of other areas that the caller needs in addition to `scope`."""

    @property
    def required_scopes(self) -> tuple[str, ...]:
        return (self.scope, *self.extra_scopes) if self.scope else ()

    @property
    def accepts_if_match(self) -> bool:
        return self.operation is not None and Result.UPDATED in self.results

    def authorize(self, caller: Caller | None) -> None:
        for scope in self.required_scopes:
            if not (caller and caller.has_scope(scope)):
                detail = _ADMIN_SCOPE_ERRORS.get(scope, f"The request requires the scope {scope}.")
                raise FORBIDDEN(detail)

    def call(self, context: Context, credential: str = "") -> Any:
        """Call a handler outside the pipeline. `credential` is the caller's API key."""
        key, _, versions = context.preconditions
        if versions is not None:
            raise BAD_REQUEST("If-Match is not supported here: the resource has no version.")
        if self.is_batch or not key:
            return self.handler(context)
        tenant_id = context.tenant.id if self.access is Access.TENANT else None
        database, request = context.service.database, [self.name, context.path, context.params]
        context.writer = IdempotentWriter(database, tenant_id, key, credential, request)
        return context.writer.run(lambda: self.handler(context))


class RouteOptions(TypedDict, total=False):
    """The fields of `Endpoint` that `Api.route` accepts."""

    response_schema: Required[Schema]
    request_schema: Schema
    is_paginated: bool
    results: tuple[Result, ...]
    rejections: tuple[ErrorCode, ...]
    example: Row | None
    is_batch: bool
    download: str
    extra_scopes: tuple[str, ...]


class Api:
    """A feature's endpoints."""

    def __init__(self, title: str, description: str, area: str) -> None:
        """`area` is the prefix of its endpoints' scopes: one of `AREAS`, `admin`, or empty."""
        self.title = title
        self.description = description
        self.endpoints: list[Endpoint] = []
        self._area = area
        self._access = Access.ADMIN if area == "admin" else Access.TENANT

    def _get_scope(self, method: Method) -> str:
        return f"{self._area}:{'read' if method == 'GET' else 'write'}" if self._area else ""

    def route(
        self, method: Method, path: str, *, scope: str = "", **options: Unpack[RouteOptions]
    ) -> Callable[[Handler], Endpoint]:
        """Declare a handler. Its name and docstring go into OpenAPI."""
        access, scope = self._access, scope or self._get_scope(method)

        def register_handler(handler: Handler) -> Endpoint:
            name, summary = handler.__name__, handler.__doc__ or ""
            endpoint = Endpoint(method, path, name, summary, handler, access, scope, **options)
            self.endpoints.append(endpoint)
            return endpoint

        return register_handler

    def route_list(
        self, path: str, query: Schema, item: Schema, *, example: Row | None = None
    ) -> Callable[[Handler], Endpoint]:
        """Declare a handler that returns a `Page`. `example` has its required parameters."""
        route_page = partial(self.route, "GET", path, is_paginated=True)
        return route_page(request_schema=query, response_schema=item, example=example)

    def write(
        self,
        method: Method,
        path: str,
        operation: type[AnyOperation],
        *,
        request_schema: Schema = NO_FIELDS,
        example: Row | None = None,
        examples: tuple[Example, ...] = (),
    ) -> None:
        """Declare a business write. The operation's docstring goes into OpenAPI.

        Pass `examples` instead of `example` if the body would not succeed unmodified.
        """

        def submit_operation(context: Context) -> Outcome:
            record_id = parse_id(context.path["id"]) if context.path else ""
            request = operation(context.tenant, context.params, record_id, context.preconditions)
            return context.service.batcher.submit(request, context.admission)

        endpoint = Endpoint(
            method,
            path,
            name="_".join(reversed(operation.name.split("."))),
            summary=operation.__doc__ or "",
            handler=submit_operation,
            access=self._access,
            scope=self._get_scope(method),
            response_schema=operation.record_type.schema,
            request_schema=request_schema,
            results=(operation.success_result, Result.REPLAYED),
            rejections=operation.rejections,
            example=examples[0].body if examples else example,
            annotated_examples=examples,
            operation=operation,
        )
        self.endpoints.append(endpoint)

    def read(self, path: str, record_type: RecordType[Any]) -> None:
        """Declare the read of one record."""

        def get_record(context: Context) -> Row:
            return record_type.serialize(context.get_record(record_type))

        name, summary = f"get_{record_type.noun}", f"Read a {record_type.noun}."
        scope, schema = self._get_scope("GET"), record_type.schema
        endpoint = Endpoint("GET", path, name, summary, get_record, self._access, scope, schema)
        self.endpoints.append(endpoint)
