"""The authenticated caller: its tenant, its scopes, and its identity in events and audits."""

from dataclasses import dataclass, fields
from typing import NamedTuple, TypedDict

from backends.sql import Row

AREAS = ("repairs", "payments", "warehouse", "claims", "events", "webhooks", "audit")
SCOPES = tuple(f"{area}:{access}" for area in AREAS for access in ("read", "write"))
"""The scopes of API keys. Write does not imply read, so a point of sale cannot list sales."""
STORE_SCOPES = ("payments:read", "payments:write")
"""The only scopes of a key with `store_codes`: other areas do not filter by store."""

ADMIN_READ, ADMIN_WRITE = "admin:read", "admin:write"
MANAGE_ADMIN_KEYS = "admin_keys:write"
"""Main admin key only: a named key could otherwise issue another key before it is revoked."""


@dataclass(frozen=True, slots=True)
class Tenant:
    id: int
    slug: str
    lock_strategy: str
    lock_wait_ms: int
    duplicate_window_s: int
    status: str
    requests_per_second: int | None = None

    @classmethod
    def from_row(cls, row: Row) -> Tenant:
        return cls(**{field.name: row[field.name] for field in fields(cls)})


class Actor(TypedDict):
    """A key's id, and its name at the time of the request."""

    id: str
    name: str | None


MAIN_ADMIN: Actor = {"id": "admin", "name": "the main admin key"}
COMMAND_LINE: Actor = {"id": "cli", "name": "the command line"}


class Origin(NamedTuple):
    """The request that made a change, and its actor."""

    request_id: str
    actor: Actor | None


@dataclass(frozen=True, slots=True)
class Caller:
    actor: Actor
    digest: str = ""
    """The digest of the caller's key."""
    scopes: frozenset[str] | None = None
    """`None` grants all scopes."""
    tenant: Tenant | None = None
    """`None` for an admin."""
    valid_until_ms: int | None = None
    store_codes: frozenset[str] | None = None
    """The stores whose payments it may read and write. `None` allows all stores."""

    def has_scope(self, scope: str) -> bool:
        return self.scopes is None or scope in self.scopes
