"""The tables of receipts and their lines, and their statements."""

from collections.abc import Iterable
from typing import Literal, TypedDict, cast

from sqlalchemy import BigInteger, CheckConstraint, ColumnElement, FromClause, Label, case, select
from sqlalchemy.orm import Mapped, mapped_column

from backends import Resource
from backends.sql import (
    TENANT_ID,
    BoundStatement,
    GuardedStatement,
    InsertRow,
    InsertRows,
    Row,
    Statement,
    TenantModel,
    build_join_condition,
    build_tenant_filter,
    get_data_columns,
    get_table,
    json_rows,
    param,
)
from backends.sql.ids import RowIdentity
from backends.sql.listing import ID_BOUNDS, PaginatedQuery, Query, build_id_bounds
from backends.sql.types import CODE, DIGEST, ID, LONG_TEXT, WORD
from saas.records.tables import build_index, build_transition, build_versioned_update, select_by


class Goods(TypedDict):
    sku: str
    batch_number: str | None
    quantity: int
    """In ten-thousandths, as are all quantities."""


class Line(Goods):
    id: str
    receipt_id: str
    remaining: int
    version: int


class ReceiptSummary(TypedDict):
    id: str
    fingerprint: str


class ReceiptStatus(TypedDict):
    status: Literal["tallied", "void"]


class Receipt(RowIdentity, ReceiptStatus):
    receipt_number: str
    fingerprint: str
    metadata: str | None
    version: int
    lines: list[Line]


class ReceiptModel(TenantModel):
    __tablename__ = "receipts"
    __table_args__ = (
        build_index(
            "uq_receipts_tallied_number", "receipt_number", unique=True, where="status = 'tallied'"
        ),
        build_index("ix_receipts_number", "receipt_number", "id"),
    )

    id: Mapped[str] = mapped_column(ID, primary_key=True)
    receipt_number: Mapped[str] = mapped_column(CODE)
    status: Mapped[str] = mapped_column(WORD)
    fingerprint: Mapped[str] = mapped_column(DIGEST)
    created_ms: Mapped[int] = mapped_column(BigInteger)
    metadata_json: Mapped[str | None] = mapped_column("metadata", LONG_TEXT)


class LineModel(TenantModel):
    __tablename__ = "receipt_lines"
    __table_args__ = (
        CheckConstraint("remaining >= 0 AND remaining <= quantity", "remaining"),
        build_index("ix_receipt_lines_sku", "sku", "receipt_id"),
        build_index(
            "ix_receipt_lines_batch", "batch_number", "receipt_id", not_null="batch_number"
        ),
        build_index("ix_receipt_lines_pending", "receipt_id", where="remaining > 0"),
    )

    id: Mapped[str] = mapped_column(ID, primary_key=True)
    """See `build_line_id`. A receipt's lines are adjacent in the index, in request order."""
    receipt_id: Mapped[str] = mapped_column(ID)
    sku: Mapped[str] = mapped_column(CODE)
    batch_number: Mapped[str | None] = mapped_column(CODE)
    quantity: Mapped[int] = mapped_column(BigInteger)
    remaining: Mapped[int] = mapped_column(BigInteger)
    version: Mapped[int]
    """Distinguishes a line that was shelved and restored from an unmodified one."""


receipts = get_table(ReceiptModel)
lines = get_table(LineModel)

LINE_ID_PATTERN = "[0-9a-f]{32}-[0-9]{3}"


def build_line_id(receipt_id: str, position: int) -> str:
    return f"{receipt_id}-{position:03d}"


def parse_receipt_id(line_id: str) -> str:
    return line_id.partition("-")[0]


def build_line_resources(ids: Iterable[str]) -> list[Resource]:
    return [Resource("line", line_id, lines) for line_id in ids]


def _build_receipt_filter(receipt_id: ColumnElement[str]) -> ColumnElement[bool]:
    return lines.c.id.between(receipt_id.concat("-000"), receipt_id.concat("-999"))


def build_metadata_column(header: FromClause, is_first_row: ColumnElement[bool]) -> Label[str]:
    """Select `metadata` only in the first row of a join, as it may be large."""
    # Without the cast, Babelfish types the CASE as varchar, and converts Chinese to ??.
    return case((is_first_row, header.c.metadata)).cast(LONG_TEXT).label("metadata")


_RECEIPT_ID = param(receipts.c.id)
_LINE_FIELDS = [column for column in get_data_columns(lines) if column.name != "id"]
_HEADER = [column for column in get_data_columns(receipts) if column.name != "metadata"]
_METADATA = build_metadata_column(receipts, lines.c.id == _RECEIPT_ID.concat("-000"))
WITH_LINES = Statement(
    select(*_HEADER, _METADATA, lines.c.id.label("line_id"), *_LINE_FIELDS)
    .join_from(receipts, lines, _build_receipt_filter(_RECEIPT_ID))
    .where(build_tenant_filter(receipts, "id"), build_tenant_filter(lines))
    .order_by(lines.c.id)
)


def assemble_receipt(rows: list[Row]) -> Receipt:
    """Build a receipt from the rows of `WITH_LINES`."""
    # Derive the version from the lines: a stored one would serialize a receipt's putaways.
    version = 1 + sum(row["version"] - 1 for row in rows)
    if rows[0]["status"] == "void":  # A void updates every line, but counts as one change.
        version -= len(rows) - 1
    line_rows = [row | {"id": row["line_id"]} for row in rows]
    return cast("Receipt", rows[0] | {"version": version, "lines": line_rows})


TALLIED = Statement[ReceiptSummary](
    select(receipts.c.id, receipts.c.fingerprint).where(
        build_tenant_filter(receipts, "receipt_number"), receipts.c.status == "tallied"
    )
)
STATUS = Statement[ReceiptStatus](
    select(receipts.c.status).where(build_tenant_filter(receipts, "id"))
)
LINE_IDENTIFIERS = Statement(
    select(lines.c.id.label("line_id"), receipts.c.receipt_number).where(
        build_tenant_filter(lines, "id"),
        build_tenant_filter(receipts),
        receipts.c.id == lines.c.receipt_id,
    )
)
INSERT = InsertRow(receipts)
INSERT_LINES = InsertRows(lines)
VOID = build_transition(receipts, "tallied", "void")

LINES_OF = Statement[Line](
    select_by(lines).where(_build_receipt_filter(_RECEIPT_ID)).order_by(lines.c.id)
)
_ids = json_rows(lines.c.id)
LINES_BY_ID = Statement[Line](
    select(*get_data_columns(lines)).join_from(_ids, lines, build_join_condition(lines, _ids, "id"))
)

_is_tallied = receipts.c.status == "tallied"
LINES_BY_NUMBER = Statement[Line](
    select_by(lines)
    .where(build_tenant_filter(receipts, "receipt_number"), _is_tallied)
    .where(_build_receipt_filter(receipts.c.id))
    .order_by(lines.c.id)
)
MAX_CANDIDATE_LINES = 10_000
"""The most lines that one request may select by `receipt_number` and `sku`. It bounds memory."""
_skus = json_rows(receipts.c.receipt_number, lines.c.sku)
_is_named_receipt = build_join_condition(receipts, _skus, "receipt_number") & _is_tallied
_is_named_line = build_join_condition(lines, _skus, "sku") & (lines.c.receipt_id == receipts.c.id)
LINES_BY_SKU = Statement(
    select(receipts.c.receipt_number, *get_data_columns(lines))
    .select_from(_skus.join(receipts, _is_named_receipt).outerjoin(lines, _is_named_line))
    .limit(MAX_CANDIDATE_LINES + 1)
)
"""If a tallied receipt has no line with the `sku`, its row has only `receipt_number`."""

_changes = json_rows(
    lines.c.id, lines.c.version, lines.c.remaining, lines.c.remaining.label("left")
)
_SET_REMAINING = GuardedStatement(
    lines.update()
    .where(build_join_condition(lines, _changes, "id", "version", "remaining"))
    .values(remaining=_changes.c.left, version=lines.c.version + 1)
)


def set_remaining(changes: Iterable[tuple[Line, int]]) -> BoundStatement:
    """Update each line's `remaining`. Fails if any line has changed since it was read."""
    rows = [
        {"id": line["id"], "version": line["version"], "remaining": line["remaining"], "left": new}
        for line, new in sorted(changes, key=lambda change: change[0]["id"])
    ]
    return _SET_REMAINING(rows=rows, expect=len(rows))


LINE = Statement[Line](select_by(lines, "id"))
CORRECT_LINE = GuardedStatement(build_versioned_update(lines, "quantity", "remaining"))


def _has_line(receipt_id: ColumnElement[str], *filters: str) -> ColumnElement[bool]:
    """One index seek per receipt. With EXISTS, PostgreSQL would first read all lines of a SKU."""
    other_lines = lines.alias("other")
    subquery = select(other_lines.c.receipt_id).where(
        other_lines.c.tenant_id == TENANT_ID,
        other_lines.c.receipt_id == receipt_id,
        *(_build_line_filter(other_lines, name) for name in filters),
    )
    return subquery.limit(1).scalar_subquery().is_not(None)


def _build_line_filter(line: FromClause, name: str) -> ColumnElement[bool]:
    return line.c.remaining > 0 if name == "pending" else line.c[name] == param(lines.c[name])


def _build_id_query(filters: frozenset[str]) -> Query:
    """Scan the most selective index, and apply the other filters to each receipt.

    In order of preference: number, batch, pending lines, then SKU, whose matches keep growing.
    """
    goods_filters = sorted(filters & {"sku", "batch_number"})
    groups = [group for group in (goods_filters, ["pending"] * ("pending" in filters)) if group]
    key: ColumnElement[str]
    if "receipt_number" in filters or not groups:
        key, where = receipts.c.id, [build_tenant_filter(receipts, *filters & {"receipt_number"})]
    else:
        indexed_filters = groups.pop(0 if "batch_number" in filters else -1)
        key = lines.c.receipt_id
        where = [build_tenant_filter(lines)]
        where += (_build_line_filter(lines, name) for name in indexed_filters)
    return (
        select(key.label("id"))
        .where(*where, *build_id_bounds(key, receipts.c.id, filters))
        .group_by(key)
        .having(*(_has_line(key, *group) for group in groups))
        .having(*[~_has_line(key, "pending")] * ("finished" in filters))
        .order_by(key.desc())
    )


LISTING = PaginatedQuery(
    _build_id_query, ("receipt_number", "sku", "batch_number", "pending", "finished", *ID_BOUNDS)
)
