"""Exports a list as CSV, with escaping against spreadsheet formula injection."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from operator import call
from typing import Any
from zoneinfo import ZoneInfo

import orjson
from marshmallow import Schema, fields

from backends.sql import Row
from saas.http.exports.download import CHUNK_CHARACTERS, Download
from saas.values.numbers import DecimalOutput
from saas.values.times import TimestampOutput, convert_to_zone

# Without it, Excel reads the file in the system's code page.
_BYTE_ORDER_MARK = "\ufeff".encode()
_PADDING = r"\s\ufeff\u200b-\u200f"
_FORMULA_PREFIX = "[-=+@－＝＋＠]"
_FORMULA = re.compile(rf"[\t\r\n]|[{_PADDING}]*{_FORMULA_PREFIX}")
# A reader whose delimiter is ";" or a tab sees our quotes in mid-field and ignores them, so each
# delimiter and line break in a value starts a cell. `prefix` is optional to keep matching linear.
_EMBEDDED_CELL = re.compile(rf'(?P<start>[;\t\r\n][{_PADDING}"]*)(?P<prefix>{_FORMULA_PREFIX})?')


def build_csv_download(
    read_rows: Callable[[], Iterable[Row]], schema: Schema, zone: ZoneInfo | None
) -> Download:
    return Download(_iter_chunks(read_rows(), schema, zone))


def _iter_chunks(rows: Iterable[Row], schema: Schema, zone: ZoneInfo | None) -> Iterator[bytes]:
    formatters = [_get_formatter(field, zone) for field in schema.fields.values()]

    def format_row(row: Row) -> list[Any]:
        return list(map(call, formatters, schema.dump(row).values(), strict=True))

    lines = chain([schema.fields], map(format_row, rows))
    yield _BYTE_ORDER_MARK + _encode_chunk(lines)
    yield from iter(partial(_encode_chunk, lines), b"")


def _encode_chunk(lines: Iterator[Iterable[Any]]) -> bytes:
    """A writer is not reused: it retains 4 bytes per character of its longest line."""
    text = io.StringIO()
    writer = csv.writer(text)
    for line in lines:
        writer.writerow(line)
        if text.tell() >= CHUNK_CHARACTERS:
            break
    return text.getvalue().encode()


def _get_formatter(field: fields.Field[Any], zone: ZoneInfo | None) -> Callable[[Any], Any]:
    if isinstance(field, DecimalOutput):
        # The server formats it, so its minus sign needs no formula escaping.
        return lambda value: value
    if zone and isinstance(field, TimestampOutput):
        return partial(_format_timestamp, zone)
    return _format_cell


def _format_timestamp(zone: ZoneInfo, text: str | None) -> str | None:
    timestamp = convert_to_zone(text, zone) if text else None
    return timestamp.isoformat(timespec="milliseconds") if timestamp else text


def _format_cell(value: Any) -> Any:
    if isinstance(value, dict):
        return _EMBEDDED_CELL.sub(_escape_json_formula, orjson.dumps(value).decode())
    if not isinstance(value, str):
        return value
    text = _EMBEDDED_CELL.sub(_escape_text_formula, value)
    return f"'{text}" if _FORMULA.match(value) else text


def _escape_text_formula(match: re.Match[str]) -> str:
    return f"{match['start']}'{match['prefix']}" if match["prefix"] else match[0]


def _escape_json_formula(match: re.Match[str]) -> str:
    """The JSON decodes to the same value. It has no raw tab or line break to escape."""
    return match[0].replace(";", r"\u003b") if match["prefix"] else match[0]
