"""Streams a workbook of one sheet, in constant memory and without temporary files.

XlsxWriter's own `constant_memory` mode spools the sheet to named files, which outlive a killed
worker, and has no output until the last row. So XlsxWriter builds a workbook that has only the
header, and then serializes each row directly into the sheet's entry in a copy of that archive.
"""

import io
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

from xlsxwriter import Workbook
from xlsxwriter.worksheet import Worksheet

from saas.http.exports.download import CHUNK_CHARACTERS
from saas.values.numbers import SCALE

BUFFER_BYTES = 512 * 1024
"""The memory of a suspended `iter_chunks`, most of which is the compressor's."""
MAX_COLUMN_WIDTH = 50

_SHEET_PATH = "xl/worksheets/sheet1.xml"
_TEXT_FORMAT, _DATE_FORMAT, _TIME_FORMAT = "@", "yyyy-mm-dd", "yyyy-mm-dd hh:mm:ss"
_DECIMAL_FORMATS = [f"{0:.{decimal_count}f}" for decimal_count in range(SCALE + 1)]
_MIN_NUMBER_WIDTH = 16
"""A number that is wider than its column is displayed as ###."""
_CONTROL_CHARACTERS = r"\x00-\x08\x0b-\x1f\ufffe\uffff"
_ESCAPED_CHARACTER = re.compile(
    f"[{_CONTROL_CHARACTERS}]|_(?=x[0-9A-Fa-f]{{4}}[_{_CONTROL_CHARACTERS}])"
)

type Cell = str | Decimal | date | None
"""A `Decimal` has up to `SCALE` decimals, and is displayed with them. A `datetime` is naive."""


@dataclass
class Column:
    name: str
    unit: str = ""
    """Displayed after `name`, but not part of the header cell's value."""
    width: int = 0

    def fit_width(self, cell: Cell) -> None:
        if isinstance(cell, str):
            # UTF-8 approximates the double width of East Asian characters.
            width = (len(cell) + len(cell.encode())) // 2
        else:
            width = len(_TIME_FORMAT) if isinstance(cell, datetime) else _MIN_NUMBER_WIDTH
        self.width = min(max(self.width, width), MAX_COLUMN_WIDTH)


class _OutputBuffer(io.RawIOBase):
    """Not seekable, so that `ZipFile` writes each entry's size after its data."""

    def __init__(self) -> None:
        self.pending = bytearray()

    def write(self, data: Any) -> int:
        self.pending += data
        return len(data)

    def drain(self) -> bytes:
        return self.pending.take_bytes()


def iter_chunks(
    columns: Sequence[Column], rows: Iterable[Sequence[Cell]], expected_row_count: int
) -> Iterator[bytes]:
    """Yield the file. A chunk is empty while the compressed output is below the chunk size."""
    parts, formats = _build_template(columns, expected_row_count)
    # `dimension` is optional, and the template's covers only the header.
    sheet_xml = re.sub(rb"<dimension [^>]*>", b"", parts.pop(_SHEET_PATH))
    rows_offset, output = sheet_xml.index(b"</sheetData>"), _OutputBuffer()
    with ZipFile(output, "w", ZIP_DEFLATED) as archive:
        for path, content in parts.items():
            archive.writestr(path, content)
        with archive.open(_SHEET_PATH, "w") as entry:
            entry.write(sheet_xml[:rows_offset])
            for rows_xml in _serialize_rows(rows, formats):
                entry.write(rows_xml.encode())
                yield output.drain() if len(output.pending) >= CHUNK_CHARACTERS else b""
            entry.write(sheet_xml[rows_offset:])
    yield output.drain()


def _build_template(
    columns: Sequence[Column], row_count: int
) -> tuple[dict[str, bytes], dict[str, Any]]:
    """Return the parts of a workbook without rows by path, and its cell formats by pattern."""
    file = io.BytesIO()
    with Workbook(file, {"in_memory": True}) as workbook:
        patterns = (_TEXT_FORMAT, _DATE_FORMAT, _TIME_FORMAT, *_DECIMAL_FORMATS)
        formats = {pattern: workbook.add_format({"num_format": pattern}) for pattern in patterns}
        for cell_format in formats.values():
            cell_format._get_xf_index()  # Otherwise a format that no cell uses yet is omitted.
        sheet = workbook.add_worksheet()
        for index, column in enumerate(columns):
            suffix = f" ({column.unit})" if column.unit else ""
            pattern = f'@"{suffix}"' if suffix else _TEXT_FORMAT
            header_format = workbook.add_format({"bold": True, "num_format": pattern})
            sheet.write_string(0, index, column.name, header_format)
            header_width = len(column.name + suffix) + 2  # With the filter's button.
            sheet.set_column(index, index, max(column.width, header_width) + 2)
        sheet.freeze_panes(1, 0)
        sheet.autofilter(0, 0, row_count, len(columns) - 1)
        sheet.ignore_errors({"number_stored_as_text": "A1:XFD1048576"})
    with ZipFile(file) as archive:
        return {path: archive.read(path) for path in archive.namelist()}, formats


def _serialize_rows(rows: Iterable[Sequence[Cell]], formats: dict[str, Any]) -> Iterator[str]:
    """Yield the XML of `rows`, in pieces of about `CHUNK_CHARACTERS`."""
    sheet = Worksheet()
    # In this mode it writes each row to `fh` when the next one starts.
    sheet.constant_memory, sheet.fh = True, io.StringIO()
    sheet._escape_control_characters = _escape_text
    for row_index, cells in enumerate(rows, 1):
        for column_index, cell in enumerate(cells):
            if isinstance(cell, str):
                write, pattern = sheet.write_string, _TEXT_FORMAT
            elif isinstance(cell, Decimal):
                write = sheet.write_number
                pattern = _DECIMAL_FORMATS[-int(cell.as_tuple().exponent)]
            elif cell is not None:
                write = sheet.write_datetime
                pattern = _TIME_FORMAT if isinstance(cell, datetime) else _DATE_FORMAT
            else:
                continue
            if error_code := write(row_index, column_index, cell, formats[pattern]):
                raise ValueError(f"XlsxWriter returned {error_code} for row {row_index}")
        if sheet.fh.tell() >= CHUNK_CHARACTERS:
            rows_xml, sheet.fh = sheet.fh.getvalue(), io.StringIO()
            yield rows_xml
    sheet._write_single_row()
    yield sheet.fh.getvalue()


def _escape_text(text: str) -> str:
    """XlsxWriter's own escaping misses overlapping sequences, such as `_x0041_x0042_`."""
    return _ESCAPED_CHARACTER.sub(lambda match: f"_x{ord(match[0]):04X}_", text)
