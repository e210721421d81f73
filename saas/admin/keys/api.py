"""`/v1/admin/tenants/{slug}/keys` and `/v1/admin/keys`."""

from backends.sql import Transaction
from backends.sql.ids import get_time_ms
from saas.admin import api as admin
from saas.admin.keys import schemas
from saas.errors import (
    INVALID_STATE,
    NOT_FOUND,
    Outcome,
    Result,
    build_validation_problem,
    create_conflict_code,
)
from saas.http import Api, Context, Page, PageQuery
from saas.http.pagination import list_rows
from tenants import admin_keys, api_keys, audit
from tenants.callers import MANAGE_ADMIN_KEYS

NAME_TAKEN = create_conflict_code("name_taken", "Another admin key has the name")

_KEY, _ISSUED_KEY = schemas.KeySchema(), schemas.IssuedKeySchema()
_ADMIN_KEY, _ISSUED_ADMIN_KEY = schemas.AdminKeySchema(), schemas.IssuedAdminKeySchema()

api = Api("Keys", "Tenants' keys with their scopes, and named admin keys.", "admin")


@api.route_list("/v1/admin/tenants/<slug>/keys", PageQuery(), _KEY)
def list_keys(context: Context) -> Page:
    """List a tenant's keys, revoked and expired ones included."""
    tenant_id = admin.get_path_tenant(context)["id"]
    return list_rows(context.service.database, tenant_id, api_keys.KEYS, context.params, _KEY)


@api.route(
    "POST",
    "/v1/admin/tenants/<slug>/keys",
    request_schema=schemas.NewKeySchema(),
    response_schema=_ISSUED_KEY,
    results=admin.CREATE_RESULTS,
    rejections=(INVALID_STATE,),
    example={"name": "Till 3", "scopes": ["payments:write"], "store_codes": ["S1"]},
)
def issue_key(context: Context) -> Outcome:
    """Issue another key."""
    valid_until_ms = context.params["valid_until_ms"]
    if valid_until_ms is not None and valid_until_ms <= get_time_ms():
        raise build_validation_problem({"expires_at": ["Must be in the future."]})

    def insert_key(transaction: Transaction) -> Outcome:
        secret = context.writer.generate_key("api_key")
        key = api_keys.issue_key(transaction, secret, context.metrics.origin, **context.params)
        return Outcome(Result.CREATED, _ISSUED_KEY.dump(key | {"api_key": secret}))

    return admin.run_tenant_change(context, insert_key)


@api.route(
    "DELETE",
    "/v1/admin/tenants/<slug>/keys/<id>",
    response_schema=_KEY,
    results=admin.UPDATE_RESULTS,
    rejections=(INVALID_STATE,),
)
def revoke_key(context: Context) -> Outcome:
    """Revoke a key. Every worker rejects it within a second."""

    def mark_revoked(transaction: Transaction) -> Outcome:
        key_id = context.parse_path_id()
        key, changed = api_keys.revoke_key(transaction, key_id, context.metrics.origin)
        if key is None:
            raise NOT_FOUND("The tenant has no such key.")
        return Outcome.from_change(changed, _KEY.dump(key))

    return admin.run_tenant_change(context, mark_revoked)


@api.route_list("/v1/admin/keys", PageQuery(), _ADMIN_KEY)
def list_admin_keys(context: Context) -> Page:
    """List the named admin keys, revoked ones included."""
    return list_rows(context.service.database, None, admin_keys.KEYS, context.params, _ADMIN_KEY)


@api.route(
    "POST",
    "/v1/admin/keys",
    request_schema=schemas.NewAdminKeySchema(),
    response_schema=_ISSUED_ADMIN_KEY,
    results=admin.CREATE_RESULTS,
    rejections=(NAME_TAKEN,),
    example={"name": "Prometheus", "read_only": True},
    scope=MANAGE_ADMIN_KEYS,
)
def issue_admin_key(context: Context) -> Outcome:
    """Issue a named admin key. Only the main admin key may."""

    def insert_key(transaction: Transaction) -> Outcome:
        secret = context.writer.generate_key("admin_key")
        key = admin_keys.issue_key(transaction, secret, context.metrics.origin, **context.params)
        return Outcome(Result.CREATED, _ISSUED_ADMIN_KEY.dump(key | {"admin_key": secret}))

    try:
        return admin.run_admin_change(context, audit.INSTALLATION, insert_key)
    except admin_keys.NameTaken as error:
        detail = "An admin key has that name already. Revoke it first, or choose another."
        raise NAME_TAKEN(detail, existing_id=str(error)) from None


@api.route(
    "DELETE",
    "/v1/admin/keys/<id>",
    response_schema=_ADMIN_KEY,
    results=admin.UPDATE_RESULTS,
    scope=MANAGE_ADMIN_KEYS,
)
def revoke_admin_key(context: Context) -> Outcome:
    """Revoke a named admin key, by its id or name. Its console sessions end within a second."""

    def mark_revoked(transaction: Transaction) -> Outcome:
        id_or_name = context.path["id"].strip()
        key, changed = admin_keys.revoke_key(transaction, id_or_name, context.metrics.origin)
        if key is None:
            raise NOT_FOUND("There is no admin key with that id or name.")
        return Outcome.from_change(changed, _ADMIN_KEY.dump(key))

    return admin.run_admin_change(context, audit.INSTALLATION, mark_revoked)
