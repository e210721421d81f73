"""The repairs table, and its statements."""

from typing import Literal, TypedDict

from sqlalchemy import BigInteger, CheckConstraint
from sqlalchemy.orm import Mapped, mapped_column

from backends.sql import GuardedStatement, InsertRow, Statement, TenantModel, get_table, param
from backends.sql.ids import RowIdentity
from backends.sql.listing import ID_BOUNDS, PaginatedQuery, Query, paginate_newest_first
from backends.sql.types import CODE, DIGEST, ID, LONG_TEXT, NAME, WORD
from saas.records.occurrence import build_list_queries
from saas.records.tables import build_index, build_versioned_update, select_by


class RepairFields(TypedDict):
    """The fields that a client sets and can edit."""

    asset_type: Literal["fixed", "other"]
    asset_code: str | None
    description: str
    reported_by: str | None
    assignee: str | None
    priority: str
    metadata: str | None


type Status = Literal["open", "completed", "cancelled"]


class NewRepair(RepairFields):
    occurred_ms: int | None


class Repair(RowIdentity, NewRepair):
    status: Status
    started_ms: int | None
    closed_ms: int | None
    resolution: str | None
    fingerprint: str
    version: int


_SELECTIVE_COLUMNS = ("asset_code", "assignee", "reported_by")


class RepairModel(TenantModel):
    __tablename__ = "repairs"
    __table_args__ = (
        build_index(
            "uq_repairs_open_asset",
            "asset_code",
            unique=True,
            where="status = 'open' AND asset_type = 'fixed'",
        ),
        CheckConstraint("asset_type <> 'fixed' OR asset_code IS NOT NULL", "asset_code"),
        # With `started_ms` in their keys, SQLite would prefer the narrower primary key.
        build_index(
            "ix_repairs_started", "id", mssql_include=["started_ms"], where="started_ms IS NOT NULL"
        ),
        build_index(
            "ix_repairs_unstarted", "id", mssql_include=["started_ms"], where="started_ms IS NULL"
        ),
        build_index("ix_repairs_status", "status", "id"),
        build_index("ix_repairs_occurred", "occurred_ms", "id"),
        build_index("ix_repairs_priority", "priority", "id"),
        build_index("ix_repairs_priority_status", "priority", "status", "id"),
        *(
            build_index(f"ix_repairs_{'_'.join(key)}", *key, "id", not_null=key[0])
            for name in _SELECTIVE_COLUMNS
            for key in ((name,), (name, "status"))
        ),
    )

    id: Mapped[str] = mapped_column(ID, primary_key=True)
    asset_type: Mapped[str] = mapped_column(WORD)
    asset_code: Mapped[str | None] = mapped_column(CODE)
    description: Mapped[str] = mapped_column(LONG_TEXT)
    reported_by: Mapped[str | None] = mapped_column(NAME)
    assignee: Mapped[str | None] = mapped_column(NAME)
    priority: Mapped[str] = mapped_column(WORD)
    status: Mapped[str] = mapped_column(WORD)
    fingerprint: Mapped[str] = mapped_column(DIGEST)
    """The fingerprint of the create request. Edits do not change it."""
    version: Mapped[int]
    created_ms: Mapped[int] = mapped_column(BigInteger)
    started_ms: Mapped[int | None] = mapped_column(BigInteger)
    resolution: Mapped[str | None] = mapped_column(LONG_TEXT)
    metadata_json: Mapped[str | None] = mapped_column("metadata", LONG_TEXT)
    occurred_ms: Mapped[int | None] = mapped_column(BigInteger)
    closed_ms: Mapped[int | None] = mapped_column(BigInteger)
    """NULL while it is open, or if its closing event had expired before revision 0022."""


repairs = get_table(RepairModel)

_MUTABLE_COLUMNS = (
    *RepairFields.__annotations__,
    "status",
    "started_ms",
    "closed_ms",
    "resolution",
)
_is_open_and_fixed = repairs.c.status == "open", repairs.c.asset_type == "fixed"

BY_ID = Statement[Repair](select_by(repairs, "id"))
OPEN_FOR_ASSET = Statement[Repair](select_by(repairs, "asset_code").where(*_is_open_and_fixed))
INSERT = InsertRow(repairs)
UPDATE = GuardedStatement(build_versioned_update(repairs, *_MUTABLE_COLUMNS))
_started_ms = repairs.c.started_ms
_FLAGS = {"started": _started_ms.is_not(None), "unstarted": _started_ms.is_(None)}
_COLUMNS = (*_SELECTIVE_COLUMNS, "status", "priority")


def _build_list_query(filters: frozenset[str]) -> Query:
    """`concat` keeps SQLite off the index of `priority`, which it prefers for its shorter keys."""
    listing = paginate_newest_first(repairs, *_COLUMNS, flags=_FLAGS)
    if "priority" not in filters or filters.isdisjoint(_SELECTIVE_COLUMNS):
        return listing.build(filters)
    has_priority = repairs.c.priority.concat("") == param(repairs.c.priority)
    return listing.build(filters - {"priority"}).where(has_priority)


LISTING = PaginatedQuery(_build_list_query, (*_COLUMNS, *_FLAGS, *ID_BOUNDS))
LISTINGS = build_list_queries(repairs, LISTING, selective=["asset_code"])
