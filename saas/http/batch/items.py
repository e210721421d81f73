"""Parses a batch item into the operation of the equivalent single request."""

from collections.abc import Iterable
from decimal import Decimal
from functools import lru_cache
from typing import Any, TypeGuard

from marshmallow import Schema, ValidationError
from werkzeug.exceptions import MethodNotAllowed, NotFound
from werkzeug.routing import Map, Rule

from saas.errors import METHOD_NOT_ALLOWED, NOT_FOUND, Problem, build_validation_problem
from saas.http.api import Endpoint, parse_id
from saas.http.parsing import load_input
from saas.http.preconditions import INVALID_KEY, parse_if_match, validate_key
from saas.pipeline import AnyOperation, Preconditions
from saas.pipeline.idempotency_keys import KEY_REQUIRED
from saas.request_metrics import RequestMetrics
from saas.values.base import InputField
from tenants import Caller

MAX_ITEMS = 1000

_KEYLESS_PATH = "/v1/transactions"
_ONLY_WRITES = "A batch accepts only the paths of business writes, with no query."
_TEXT = {"type": "string"}
_FIELDS = {
    "path": _TEXT | {"description": "The path of a business write."},
    "method": _TEXT | {"enum": ["POST", "PATCH"], "default": "POST"},
    "body": {"type": "object"},
    "idempotency_key": _TEXT,
    "if_match": {"type": ["string", "integer"], "description": "The `version` that you last saw."},
}
_FIELD_NAMES = frozenset(_FIELDS)
_NO_PRECONDITIONS = Preconditions()


class _ItemsField(InputField[list[Any]]):
    """Items are validated later, one by one, so that an invalid item fails alone."""

    json_schema = {  # noqa: RUF012
        "type": "array",
        "minItems": 1,
        "maxItems": MAX_ITEMS,
        "items": {
            "type": "object",
            "required": ["path"],
            "properties": _FIELDS,
            "additionalProperties": False,
        },
    }

    def read(self, value: Any) -> list[Any]:
        if not isinstance(value, list) or not 1 <= len(value) <= MAX_ITEMS:
            raise ValidationError(f"Must be a list of 1 to {MAX_ITEMS:,} requests.")
        return value


class BatchSchema(Schema):
    requests = _ItemsField(required=True)


class ItemReader:
    def __init__(self, endpoints: Iterable[Endpoint]) -> None:
        self._endpoints = {endpoint.name: endpoint for endpoint in endpoints if endpoint.operation}
        rules = [
            Rule(endpoint.path, endpoint=name, methods=[endpoint.method])
            for name, endpoint in self._endpoints.items()
        ]
        self._routes = Map(rules, strict_slashes=False, merge_slashes=False).bind("")
        self._route = lru_cache(maxsize=64)(self._match)

    def has_authorized_endpoint(self, caller: Caller | None) -> bool:
        """Return whether `caller` has the scope of at least one business write."""
        scopes = (endpoint.scope for endpoint in self._endpoints.values())
        return caller is not None and any(map(caller.has_scope, scopes))

    def require_item_keys(self, items: list[Any]) -> None:
        """Reject a batch without an Idempotency-Key if a retry could change an item's outcome.

        An item that was rejected could succeed in the retry, because of the items after it.
        """
        for index, item in enumerate(items):
            if self._is_key_missing(item):
                raise KEY_REQUIRED(
                    f"requests[{index}] has no idempotency_key, and only POST {_KEYLESS_PATH} is "
                    "safe to retry without one. Send an Idempotency-Key with the batch."
                )

    def _is_key_missing(self, item: Any) -> bool:
        """A malformed item needs no key: it fails alone, and in every retry."""
        if not isinstance(item, dict) or item.get("path") == _KEYLESS_PATH:
            return False
        if item.get("idempotency_key") is not None or _validate_item(item):
            return False
        try:
            endpoint, _ = self._route(item["path"], item.get("method") or "POST")
        except Problem:
            return False
        return endpoint.path != _KEYLESS_PATH

    def build_operation(self, item: Any, default_key: str, metrics: RequestMetrics) -> AnyOperation:
        """Raises the `Problem` that `item` would get as a single request."""
        if errors := _validate_item(item):
            raise build_validation_problem(errors)
        endpoint, path = self._route(item["path"], item.get("method") or "POST")
        assert endpoint.operation is not None
        metrics.operation = endpoint.operation.name
        endpoint.authorize(metrics.caller)
        key, if_match = item.get("idempotency_key"), item.get("if_match")
        versions = None if if_match is None else _parse_versions(if_match)
        key = default_key if key is None else _parse_item_key(key)
        preconditions = (
            Preconditions(key, "", versions) if key or versions is not None else _NO_PRECONDITIONS
        )
        body = item.get("body")
        content = load_input(endpoint.request_schema, {} if body is None else body)
        assert metrics.tenant is not None
        record_id = parse_id(path["id"]) if path else ""
        return endpoint.operation(metrics.tenant, content, record_id, preconditions)

    def _match(self, path: str, method: str) -> tuple[Endpoint, dict[str, str]]:
        if (method := method.strip().upper()) in ("GET", "HEAD"):
            raise NOT_FOUND(_ONLY_WRITES)
        try:
            name, path_params = self._routes.match(path, method)
        except MethodNotAllowed as error:
            allowed = ", ".join(error.valid_methods or ())
            raise METHOD_NOT_ALLOWED(f"In a batch, this path allows {allowed}.") from None
        except NotFound:
            raise NOT_FOUND(_ONLY_WRITES) from None
        return self._endpoints[name], dict(path_params)


def _validate_item(item: Any) -> dict[str, list[str]]:
    """Return errors by field. A schema would cost as much as validating the item's body."""
    if not isinstance(item, dict):
        return {"_schema": ["Each request must be a JSON object."]}
    if not _FIELD_NAMES.issuperset(item):
        return {"_schema": [f"A request has only the fields {', '.join(_FIELDS)}."]}
    if not _is_short_text(item.get("path")):
        return {"path": ["Must be a path, such as /v1/transactions."]}
    if not (item.get("method") is None or _is_short_text(item["method"])):
        return {"method": ["Must be POST or PATCH."]}
    return {}


def _is_short_text(value: Any) -> TypeGuard[str]:
    return isinstance(value, str) and len(value) <= 200


def _parse_versions(if_match: Any) -> frozenset[str] | None:
    if type(if_match) in (int, Decimal) and 0 <= if_match < 2**63 and if_match == int(if_match):
        if_match = str(int(if_match))
    if not (_is_short_text(if_match) and if_match.isprintable()):
        raise build_validation_problem({"if_match": ["Must be a version or an ETag."]})
    return parse_if_match(if_match)


def _parse_item_key(key: Any) -> str:
    """`key` cannot contain a line feed, so it never equals one derived from the batch's key."""
    if type(key) is int:
        key = str(key)
    if not isinstance(key, str) or not key.isprintable():
        raise INVALID_KEY("An idempotency_key is a string with no control characters.")
    return validate_key(key.strip())
