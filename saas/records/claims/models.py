"""The claims table, and its statements."""

from typing import Literal, TypedDict

from sqlalchemy import BigInteger, CheckConstraint, case, select
from sqlalchemy.orm import Mapped, mapped_column

from backends.sql import (
    NOW_MS,
    GuardedStatement,
    InsertRow,
    Statement,
    TenantModel,
    get_table,
    param,
)
from backends.sql.ids import RowIdentity, compute_digest
from backends.sql.listing import paginate_newest_first
from backends.sql.types import CODE, DIGEST, ID, LONG_CODE, LONG_TEXT, WORD
from saas.records.tables import build_index, build_versioned_update, select_by
from saas.values.codes import normalize_label

type Status = Literal["held", "completed", "released", "expired"]

MAX_CLOCK_SKEW_MS = 100
"""How far the start of a lease may be from the database's clock."""


class ClaimContent(TypedDict):
    scope: str
    key: str
    metadata: str


class NewClaim(ClaimContent):
    lease_seconds: int | None


class Completion(TypedDict):
    result: str | None


class Extension(TypedDict):
    lease_seconds: int


class Claim(RowIdentity, ClaimContent):
    scope_digest: str
    status: Status
    attempt: int
    expires_ms: int | None
    result: str | None
    version: int


def compute_scope_digest(scope: str) -> str:
    """Return a digest that is equal for all variants of the label `scope`."""
    return compute_digest(normalize_label(scope))


class ClaimModel(TenantModel):
    __tablename__ = "claims"
    __table_args__ = (
        build_index("uq_claims_attempt", "key", "scope_digest", "attempt", unique=True),
        build_index("ix_claims_key", "key", "id"),
        build_index("ix_claims_scope", "scope_digest", "id"),
        build_index("ix_claims_scope_status", "scope_digest", "status", "id"),
        build_index("ix_claims_status", "status", "id"),
    )

    id: Mapped[str] = mapped_column(ID, primary_key=True)
    scope: Mapped[str] = mapped_column(CODE)
    scope_digest: Mapped[str] = mapped_column(DIGEST)
    key: Mapped[str] = mapped_column(LONG_CODE)
    status: Mapped[str] = mapped_column(WORD)
    metadata_json: Mapped[str] = mapped_column("metadata", LONG_TEXT)
    version: Mapped[int]
    created_ms: Mapped[int] = mapped_column(BigInteger)
    attempt: Mapped[int] = mapped_column(
        CheckConstraint("attempt > 0", name="attempt"), server_default="1"
    )
    """Counts the claims of one scope and key. Only the latest can be held or completed."""
    expires_ms: Mapped[int | None] = mapped_column(BigInteger)
    """The end of the lease, by the database's clock. NULL if the claim has no lease."""
    result: Mapped[str | None] = mapped_column(LONG_TEXT)


claims = get_table(ClaimModel)

BY_ID = Statement[Claim](select_by(claims, "id"))
LATEST = Statement[Claim](
    select_by(claims, "key", "scope_digest").order_by(claims.c.attempt.desc()).limit(1)
)
NOW = Statement(select(NOW_MS.label("now_ms")))
INSERT = InsertRow(claims)
_skew_ms = NOW_MS - param(claims.c.created_ms)
_is_synchronized = _skew_ms.between(-MAX_CLOCK_SKEW_MS, MAX_CLOCK_SKEW_MS)
INSERT_IF_SYNCHRONIZED = InsertRow(
    claims, attempt=case((_is_synchronized, param(claims.c.attempt)), else_=0)
)
"""Violates `ck_claims_attempt` unless `created_ms` agrees with the database's clock.

Unlike a `GuardedStatement`, it merges with the other inserts of a group.
"""
UPDATE = GuardedStatement(build_versioned_update(claims, "status", "expires_ms", "result"))
LISTING = paginate_newest_first(claims, "scope_digest", "key", "status", selective=["key"])
