"""The tables of tenants and keys."""

from sqlalchemy import BigInteger, Index
from sqlalchemy.orm import Mapped, mapped_column

from backends.sql import Model, TenantModel, get_table
from backends.sql.types import DIGEST, ID, LONG_TEXT, NAME, WORD

ACTIVE, SUSPENDED, DELETING = "active", "suspended", "deleting"


class Installation(Model):
    """A single row, inserted by the first migration."""

    __tablename__ = "installation"

    id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    cache_version: Mapped[int] = mapped_column(BigInteger)
    """Incremented by each change to a tenant or a key. Workers poll it to invalidate caches."""
    admin_key_digest: Mapped[str | None] = mapped_column(DIGEST)


class TenantRow(Model):
    __tablename__ = "tenants"
    __table_args__ = (Index("uq_tenants_slug", "slug", unique=True),)

    id: Mapped[int] = mapped_column(BigInteger, primary_key=True, autoincrement=False)
    slug: Mapped[str] = mapped_column(WORD)
    name: Mapped[str | None] = mapped_column(NAME)
    lock_strategy: Mapped[str] = mapped_column(WORD)
    lock_wait_ms: Mapped[int]
    duplicate_window_s: Mapped[int]
    requests_per_second: Mapped[int | None]
    event_retention_days: Mapped[int | None]
    status: Mapped[str] = mapped_column(WORD)
    created_ms: Mapped[int] = mapped_column(BigInteger)


class ApiKey(TenantModel):
    __tablename__ = "api_keys"
    __table_args__ = (Index("uq_api_keys_digest", "digest", unique=True),)

    id: Mapped[str] = mapped_column(ID, primary_key=True)
    digest: Mapped[str] = mapped_column(DIGEST)
    hint: Mapped[str] = mapped_column(WORD)
    created_ms: Mapped[int] = mapped_column(BigInteger)
    revoked_ms: Mapped[int | None] = mapped_column(BigInteger)
    name: Mapped[str | None] = mapped_column(NAME)
    scopes: Mapped[str | None] = mapped_column(LONG_TEXT)
    """Space-separated. NULL grants all scopes."""
    valid_until_ms: Mapped[int | None] = mapped_column(BigInteger)
    last_used_ms: Mapped[int | None] = mapped_column(BigInteger)
    store_codes: Mapped[str | None] = mapped_column(LONG_TEXT)
    """Separated by line feeds, which no code contains. NULL allows all stores."""


class AdminKey(Model):
    """A named admin key. The main admin key is in the environment, or in `Installation`."""

    __tablename__ = "admin_keys"

    id: Mapped[str] = mapped_column(ID, primary_key=True)
    name: Mapped[str] = mapped_column(NAME)
    digest: Mapped[str] = mapped_column(DIGEST)
    hint: Mapped[str] = mapped_column(WORD)
    read_only: Mapped[int]
    created_ms: Mapped[int] = mapped_column(BigInteger)
    revoked_ms: Mapped[int | None] = mapped_column(BigInteger)
    last_used_ms: Mapped[int | None] = mapped_column(BigInteger)


installation = get_table(Installation)
tenants = get_table(TenantRow)
api_keys = get_table(ApiKey)
admin_keys = get_table(AdminKey)
