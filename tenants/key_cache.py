"""Resolves API keys and admin keys to callers, through a per-process cache."""

import hmac
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from sqlalchemy import select

from backends.errors import DatabaseError, DatabaseUnavailable, LockTimeout
from backends.sql import Database, Row, Statement, json_rows
from tenants.callers import ADMIN_READ, ADMIN_WRITE, MAIN_ADMIN, Actor, Caller, Tenant
from tenants.keys import ADMIN_PREFIX, TENANT_KEY, hash_key
from tenants.models import admin_keys, api_keys, installation, tenants

REFRESH_INTERVAL_SECONDS = 0.4
"""The interval after which a process checks `cache_version` again."""

_INSTALLATION = Statement(select(installation.c.cache_version, installation.c.admin_key_digest))
_ADMIN_KEYS = Statement(select(admin_keys).where(admin_keys.c.revoked_ms.is_(None)))
_keys, _digests = api_keys.c, json_rows(api_keys.c.digest)
_KEYS = Statement(
    select(
        *(_keys.id.label("key_id"), _keys.name.label("key_name"), _keys.digest, _keys.scopes),
        *(_keys.valid_until_ms, _keys.store_codes, tenants),
    )
    .join_from(_digests, api_keys, _keys.digest == _digests.c.digest)
    .join(tenants, _keys.tenant_id == tenants.c.id)
    .where(_keys.revoked_ms.is_(None)),
    across_tenants=True,
)


def _build_tenant_caller(key: Row) -> Caller:
    actor: Actor = {"id": key["key_id"], "name": key["key_name"]}
    scopes = None if key["scopes"] is None else frozenset(key["scopes"].split())
    store_codes = None if key["store_codes"] is None else frozenset(key["store_codes"].split("\n"))
    tenant = Tenant.from_row(key)
    return Caller(actor, key["digest"], scopes, tenant, key["valid_until_ms"], store_codes)


def _build_admin_caller(key: Row) -> Caller:
    scopes = frozenset([ADMIN_READ] if key["read_only"] else [ADMIN_READ, ADMIN_WRITE])
    return Caller({"id": key["id"], "name": key["name"]}, key["digest"], scopes)


@dataclass(slots=True)
class _Snapshot:
    """Valid for one `cache_version`. Only valid keys are cached, so invalid ones cannot fill it."""

    cache_version: int
    admin_key_digest: str | None
    named_admins: list[Caller] | None = None
    """Loaded on the first admin request."""
    callers: dict[str, Caller] = field(default_factory=dict)


@dataclass(slots=True)
class _LookupBatch:
    """A batch of cache misses that one query resolves."""

    digests: set[str] = field(default_factory=set)
    result: dict[str, Caller] | Exception | None = None


class ApiKeyCache:
    def __init__(self, database: Database, admin_key: str | None) -> None:
        self._database = database
        self._configured_admin_digest = hash_key(admin_key) if admin_key else None
        self._snapshot = _Snapshot(cache_version=-1, admin_key_digest=None)
        self._fresh_until = self._expired_at = 0.0
        self._refresh_lock = threading.Lock()
        self._last_failure: tuple[float, str] = (0.0, "")
        self._next_lookup = _LookupBatch()
        self._batch_lock, self._query_lock = threading.Lock(), threading.Lock()

    def get_caller(self, key: str) -> Caller | None:
        """Return the caller of an unrevoked API key. The key may have expired."""
        if not TENANT_KEY.fullmatch(key):
            return None
        digest = hash_key(key)
        return self._get_snapshot().callers.get(digest) or self._resolve_miss(digest)

    def get_admin(self, key: str) -> Caller | None:
        digest = hash_key(key)
        admins = self._iter_admins(include_named=key.startswith(ADMIN_PREFIX))
        return next((admin for admin in admins if hmac.compare_digest(admin.digest, digest)), None)

    def get_admin_by_id(self, actor_id: str) -> Caller | None:
        return next((admin for admin in self._iter_admins() if admin.actor["id"] == actor_id), None)

    def _iter_admins(self, *, include_named: bool = True) -> Iterator[Caller]:
        """Yield lazily, so that ONCEGATE_ADMIN_KEY can read metrics during a database outage."""
        if digest := self._configured_admin_digest or self._get_snapshot().admin_key_digest:
            yield Caller(MAIN_ADMIN, digest)
        if include_named:
            snapshot = self._get_snapshot()
            if snapshot.named_admins is None:
                (keys,) = self._database.read(None, _ADMIN_KEYS())
                snapshot.named_admins = list(map(_build_admin_caller, keys))
            yield from snapshot.named_admins

    def invalidate(self) -> None:
        """Force a refresh, so that this process sees its own change immediately."""
        self._expired_at, self._fresh_until = time.monotonic(), 0.0

    def _resolve_miss(self, digest: str) -> Caller | None:
        """Resolve a cache miss, batched with concurrent misses, one query at a time.

        Any number of invalid keys uses one connection, and a valid key waits for at most 2 queries.
        """
        with self._batch_lock:
            lookup = self._next_lookup
            lookup.digests.add(digest)
        with self._query_lock:
            if lookup.result is None:
                with self._batch_lock:
                    self._next_lookup = _LookupBatch()
                try:
                    lookup.result = self._fetch_callers(lookup.digests)
                except (DatabaseError, LockTimeout) as error:
                    lookup.result = error
        if isinstance(lookup.result, Exception):
            raise lookup.result
        return lookup.result.get(digest)

    def _fetch_callers(self, digests: set[str]) -> dict[str, Caller]:
        # If a key or tenant changes during this query, the stale result goes into the snapshot of
        # the old `cache_version`, which is then discarded.
        snapshot, rows = self._snapshot, [{"digest": digest} for digest in digests]
        (keys,) = self._database.read(None, _KEYS(rows=rows))
        callers = {key["digest"]: _build_tenant_caller(key) for key in keys}
        snapshot.callers |= callers
        return callers

    def _get_snapshot(self) -> _Snapshot:
        request_time = time.monotonic()
        if request_time >= self._fresh_until:
            with self._refresh_lock:
                if request_time < self._last_failure[0]:
                    # A refresh failed while this request waited for the lock. Reuse its error:
                    # otherwise the waiting requests would time out one after another.
                    raise DatabaseUnavailable(self._last_failure[1])
                if request_time >= self._fresh_until:
                    self._refresh()
        return self._snapshot

    def _refresh(self) -> None:
        start_time = time.monotonic()
        try:
            ((row,),) = self._database.read(None, _INSTALLATION())
        except (DatabaseError, LockTimeout) as error:
            self._last_failure = (time.monotonic(), str(error))
            raise
        if row["cache_version"] != self._snapshot.cache_version:
            self._snapshot = _Snapshot(**row)
        self._fresh_until = start_time + REFRESH_INTERVAL_SECONDS
        if self._expired_at >= start_time:  # The query may have missed a concurrent change.
            self._fresh_until = 0.0
