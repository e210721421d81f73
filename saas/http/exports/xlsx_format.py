"""Exports a list as xlsx: checks the sheet's limits, and converts fields to typed cells."""

from collections.abc import Callable, Generator, Iterable, Iterator
from datetime import date
from decimal import Decimal
from functools import partial
from typing import Any
from zoneinfo import ZoneInfo

import orjson
from marshmallow import Schema, fields

from backends.sql import Row
from backends.sql.listing import BUFFER_BYTES, get_text_bytes
from saas.errors import Problem, build_validation_problem
from saas.http.exports import workbook
from saas.http.exports.download import Download
from saas.http.exports.workbook import Cell, Column
from saas.values.numbers import DecimalOutput
from saas.values.times import TimestampOutput, convert_to_zone

CONTENT_TYPE = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
MAX_ROWS = 2**20 - 1
"""Without the header row."""
MAX_SHEET_BYTES = 2**31 - 1
"""A larger sheet would need ZIP64, which not every spreadsheet reads."""
MAX_DIGITS = 15
MAX_TEXT_LENGTH = 32_767
"""In UTF-16 code units."""
TRUNCATION_MARKER = " [truncated: use format=csv for the whole value]"
FIRST_DATE = date(1900, 3, 1)
"""Excel has no date before 1900, and counts a 29 February in that year."""

_CELL_MARKUP_BYTES = 50
_SCAN_BYTES_PER_CHUNK = 256 * 1024
_WIDTH_SAMPLE_ROWS = 100


def build_xlsx_download(
    read_rows: Callable[[], Iterable[Row]], schema: Schema, zone: ZoneInfo | None
) -> Download:
    chunks = _iter_chunks(read_rows, schema, zone or ZoneInfo("UTC"))
    buffer_bytes = BUFFER_BYTES + workbook.BUFFER_BYTES
    return Download(chunks, content_type=CONTENT_TYPE, extension=".xlsx", buffer_bytes=buffer_bytes)


def _iter_chunks(
    read_rows: Callable[[], Iterable[Row]], schema: Schema, zone: ZoneInfo
) -> Iterator[bytes]:
    """Read the rows twice: a limit can be reported only before the first byte is sent."""
    converters = [_get_converter(field, zone) for field in schema.fields.values()]
    columns = [
        Column(name, zone.key if isinstance(field, TimestampOutput) else "")
        for name, field in schema.fields.items()
    ]

    def convert_row(row: Row) -> list[Cell]:
        values = schema.dump(row).values()
        return [
            None if value is None else convert(value)
            for convert, value in zip(converters, values, strict=True)
        ]

    row_count = yield from _scan_rows(read_rows(), columns, convert_row)
    yield from workbook.iter_chunks(columns, map(convert_row, read_rows()), row_count)


def _scan_rows(
    rows: Iterable[Row], columns: list[Column], convert_row: Callable[[Row], list[Cell]]
) -> Generator[bytes, None, int]:
    """Check the limits, fit `columns` to the first rows, and return the row count."""
    row_count = sheet_bytes = yielded_at_bytes = 0
    for row_count, row in enumerate(rows, 1):
        sheet_bytes += get_text_bytes(row) + _CELL_MARKUP_BYTES * len(columns)
        if row_count > MAX_ROWS:
            raise _build_limit_problem(f"{MAX_ROWS:,} rows")
        if sheet_bytes > MAX_SHEET_BYTES:
            raise _build_limit_problem("2 GiB of uncompressed data")
        if row_count <= _WIDTH_SAMPLE_ROWS:
            for column, cell in zip(columns, convert_row(row), strict=True):
                column.fit_width(cell)
        if sheet_bytes - yielded_at_bytes >= _SCAN_BYTES_PER_CHUNK:
            yielded_at_bytes = sheet_bytes
            yield b""
    return row_count


def _build_limit_problem(limit: str) -> Problem:
    message = (
        f"An xlsx sheet holds at most {limit}, and this list has more. "
        "Narrow the filters, or use `format=csv`."
    )
    return build_validation_problem({"format": [message]})


def _get_converter(field: fields.Field[Any], zone: ZoneInfo) -> Callable[[Any], Cell]:
    if isinstance(field, TimestampOutput):
        return partial(_convert_timestamp, zone)
    if isinstance(field, DecimalOutput | fields.Integer):
        return _convert_number
    return date.fromisoformat if field.metadata.get("format") == "date" else _convert_text


def _convert_timestamp(zone: ZoneInfo, text: str) -> Cell:
    timestamp = convert_to_zone(text, zone)
    return timestamp.replace(tzinfo=None) if timestamp and timestamp.date() >= FIRST_DATE else text


def _convert_number(value: str | int) -> Cell:
    text = str(value)
    significant_digits = text.replace(".", "").strip("-0")
    return Decimal(text) if len(significant_digits) <= MAX_DIGITS else text


def _convert_text(value: Any) -> Cell:
    text = value if isinstance(value, str) else orjson.dumps(value).decode()
    if 2 * len(text) <= MAX_TEXT_LENGTH:
        return text
    encoded = text.encode("utf-16-le")
    if len(encoded) <= 2 * MAX_TEXT_LENGTH:
        return text
    prefix = encoded[: 2 * (MAX_TEXT_LENGTH - len(TRUNCATION_MARKER))]
    # The prefix may end in half of a surrogate pair.
    return prefix.decode("utf-16-le", "ignore") + TRUNCATION_MARKER
