"""Changes to a tenant's API keys. Run them in `TenantStore.run_change`."""

from sqlalchemy import select

from backends.sql import (
    InsertRow,
    Row,
    Statement,
    Transaction,
    build_tenant_filter,
    get_data_columns,
    param,
)
from backends.sql.ids import generate_row_identity, get_time_ms
from backends.sql.listing import paginate_newest_first
from tenants import audit
from tenants.callers import Origin
from tenants.keys import hash_key
from tenants.models import api_keys

KEYS = paginate_newest_first(api_keys)

_FIND = Statement(select(*get_data_columns(api_keys)).where(build_tenant_filter(api_keys, "id")))
_INSERT = InsertRow(api_keys)
_REVOKE = Statement(
    api_keys.update()
    .where(build_tenant_filter(api_keys, "id"))
    .values(revoked_ms=param(api_keys.c.revoked_ms))
)


def build_key_row(secret: str) -> Row:
    """Return the initial column values that API keys and admin keys have in common."""
    timestamps = {"revoked_ms": None, "last_used_ms": None}
    return {**generate_row_identity(), "digest": hash_key(secret), "hint": secret[-4:]} | timestamps


def build_audit_details(key: Row) -> Row:
    return {"key_id": key["id"], "hint": key["hint"], "name": key["name"]}


def issue_key(
    transaction: Transaction,
    secret: str,
    origin: Origin,
    name: str | None = None,
    scopes: list[str] | None = None,
    valid_until_ms: int | None = None,
    store_codes: list[str] | None = None,
) -> Row:
    limits = {"scopes": scopes and " ".join(scopes), "valid_until_ms": valid_until_ms}
    limits["store_codes"] = store_codes and "\n".join(store_codes)
    key = build_key_row(secret) | limits | {"name": name}
    details = build_audit_details(key) | {"scopes": scopes, "store_codes": store_codes}
    transaction.run(_INSERT(**key), audit.build_insert("key.issued", origin, details))
    return key


def revoke_key(transaction: Transaction, key_id: str, origin: Origin) -> tuple[Row | None, bool]:
    """Return the tenant's key or `None`, and whether this call revoked it."""
    (keys,) = transaction.run(_FIND(id=key_id))
    return revoke_first(transaction, keys, _REVOKE, "key.revoked", origin)


def revoke_first(
    transaction: Transaction, keys: list[Row], statement: Statement, action: str, origin: Origin
) -> tuple[Row | None, bool]:
    """Revoke the first of `keys`, of either kind. Return it, and whether this call revoked it."""
    if not keys or keys[0]["revoked_ms"]:
        return next(iter(keys), None), False
    key = keys[0] | {"revoked_ms": get_time_ms()}
    transaction.run(statement(**key), audit.build_insert(action, origin, build_audit_details(key)))
    return key, True
