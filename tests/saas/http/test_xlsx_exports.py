"""`format=xlsx`, read back with openpyxl."""

import io
import json
import tempfile
from datetime import datetime
from zipfile import ZipFile
from zoneinfo import ZoneInfo

import openpyxl
import pytest
from marshmallow import fields
from openpyxl.utils.escape import unescape

from backends.sql import listing
from saas.http.exports import CHUNK_CHARACTERS, workbook, xlsx_format
from saas.http.responses import DownloadAborted
from saas.values.numbers import DecimalOutput, QuantityOutput
from saas.values.schemas import OutputSchema
from saas.values.times import TimestampOutput, to_epoch_ms
from tests.support.bodies import (
    build_item,
    build_movement,
    build_refund,
    build_repair,
    create_stock,
    create_transaction,
)

NOON = "2026-05-01T12:00:00Z"
NUMBER_COLUMNS = {"amount", "refunded_amount", "net_amount", "quantity"}
on_sqlite = pytest.mark.databases("sqlite")


def open_download(client, path):
    headers = {"Authorization": f"Bearer {client.api_key}"}
    return client.node.app.test_client().get(f"/v1/{path}&format=xlsx", headers=headers)


def load_sheet(content):
    return openpyxl.load_workbook(io.BytesIO(content)).active


def download_sheet(client, path):
    with open_download(client, path) as response:
        assert response.content_type == xlsx_format.CONTENT_TYPE, response.text
        return load_sheet(response.data)


def download_rows(client, path):
    header, *rows = download_sheet(client, path).values
    return [dict(zip(header, row, strict=True)) for row in rows]


def build_download(field, values, zone=None):
    schema = OutputSchema.from_dict({"value": field})()
    return xlsx_format.build_xlsx_download(lambda: ({"value": v} for v in values), schema, zone)


def export_cells(field, values, zone=None):
    return load_sheet(b"".join(build_download(field, values, zone).chunks))["A"][1:]


def convert_json_value(name, value):
    if value is not None and (name == "date" or name.endswith("_at")):
        return datetime.fromisoformat(value).replace(tzinfo=None)
    if isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return float(value) if name in NUMBER_COLUMNS else value


def test_a_download_is_the_whole_filtered_list_in_typed_cells(node, client, monkeypatch):
    monkeypatch.setattr(listing, "ROWS_PER_QUERY", 2)
    monkeypatch.setattr(workbook, "CHUNK_CHARACTERS", 300)
    monkeypatch.setattr(xlsx_format, "_SCAN_BYTES_PER_CHUNK", 1)
    create_stock(client, 1, 2, "0.5")
    create_transaction(client, store_code="OTHER")
    for n in range(3):
        payment = create_transaction(
            client, store_code="台北", metadata={"備註": '"a",\nb'}, payment_method=f"卡{n}"
        )
        client.post("/v1/refunds", build_refund(payment, 1, occurred_at=NOON))
        client.post("/v1/repairs", build_repair(description='皮帶, "slips"\nbadly'))
    other_tenant = node.create_tenant()
    for path in (
        "transactions?store_code=台北",
        f"refunds?occurred_from={NOON}",
        "repairs?status=open",
        "stock?location=a-1",
        "totals?from=2026-05-01&to=2026-05-01",
    ):
        expected = [
            {name: convert_json_value(name, value) for name, value in row.items()}
            for row in client.get_all(f"/v1/{path}")
        ]
        assert len(expected) == 3
        assert download_rows(client, f"{path}&limit=1") == expected
        assert download_rows(other_tenant, path) == []


@on_sqlite
def test_usage_is_exported(node, client):
    create_transaction(client)
    rows = download_rows(node.admin, "admin/usage/totals?from=2026-01-01&to=2026-01-01")
    (row,) = (row for row in rows if row["tenant"] == client.slug)
    assert (row["tenant_id"], row["changes"]) == (str(client.tenant_id), 0)


@on_sqlite
def test_codes_that_look_like_numbers_are_text_and_quantities_are_numbers(client):
    skus = ["00123", "1E5", "70.250"]
    items = [build_item("1.125", sku=sku, expected_quantity=0) for sku in skus]
    assert client.post("/v1/movements", build_movement("count", *items)).status == 201
    rows = download_rows(client, "stock?limit=1")
    assert [(row["sku"], row["quantity"]) for row in rows] == [(sku, 1.125) for sku in skus]


@on_sqlite
def test_time_zone_sets_the_date_of_times_and_of_totals(client):
    create_transaction(client, occurred_at="2026-01-02T07:30:00+08:00")
    for query, expected_time, expected_date in (
        ("limit=1", datetime(2026, 1, 1, 23, 30), datetime(2026, 1, 1)),
        ("time_zone=Asia/Taipei", datetime(2026, 1, 2, 7, 30), datetime(2026, 1, 2)),
    ):
        assert download_rows(client, f"transactions?{query}")[0]["occurred_at"] == expected_time
        (total,) = download_rows(client, f"totals?from=2026-01-01&to=2026-01-02&{query}")
        assert total["date"] == expected_date


@on_sqlite
def test_the_file_has_a_name_a_frozen_header_and_fitted_columns(client):
    create_transaction(client)
    with open_download(client, "transactions?time_zone=Asia/Taipei") as response:
        assert response.headers["Content-Disposition"].endswith('filename="transactions.xlsx"')
        sheet = load_sheet(response.data)
    assert sheet.freeze_panes == "A2"
    assert sheet.auto_filter.ref == sheet.dimensions
    assert (sheet["B1"].value, sheet["B1"].number_format) == ("created_at", '@" (Asia/Taipei)"')
    assert sheet.column_dimensions["A"].width > len(sheet["A2"].value)


def test_text_is_unchanged_and_never_a_formula_or_link():
    texts = ["=1+1", "{=1}", "-1", "@A1", "https://example.com", "#N/A", "TRUE", " a ", "a\r\n\tb"]
    texts += ["\x01\x1f\uffff", "_x0041_", "_x0041_x0042_", "_x0041\x01", "<r>&</r>", "😀"]
    cells = export_cells(fields.String(), texts)
    assert [unescape(cell.value) for cell in cells] == texts
    assert {(cell.data_type, cell.hyperlink) for cell in cells} == {("s", None)}


def test_text_over_the_cell_limit_ends_with_a_marker():
    limit, marker = xlsx_format.MAX_TEXT_LENGTH, xlsx_format.TRUNCATION_MARKER
    texts = ["x" * limit, "x" * (limit + 1), "😀" * 20_000, "x" + "😀" * 20_000]
    longest, *truncated = (cell.value for cell in export_cells(fields.String(), texts))
    assert longest == texts[0]
    for text, value in zip(texts[1:], truncated, strict=True):
        assert value.endswith(marker)
        assert text.startswith(value.removesuffix(marker))
        assert len(value.encode("utf-16-le")) // 2 in (limit - 1, limit)


def test_a_number_keeps_its_decimals_and_is_text_past_15_digits():
    numbers = ["0", "9.95", "-12.50", "0.0001", "9999999999999.99", "99999999999999.90"]
    texts = ["99999999999999.99", "-1234567890123456"]
    cells = export_cells(DecimalOutput(), numbers + texts)
    assert [cell.value for cell in cells] == [*map(float, numbers), *texts]
    assert [cell.number_format for cell in cells[:4]] == ["0", "0.00", "0.00", "0.0000"]
    assert export_cells(QuantityOutput(), [-11_250])[0].value == -1.125


def test_a_time_that_a_date_cell_cannot_hold_is_text():
    times = ["0001-01-01T00:00:00Z", "1900-02-28T00:00:00Z", "9999-12-31T23:00:00Z"]
    values = [to_epoch_ms(datetime.fromisoformat(time)) for time in (*times, "1900-03-01T00:00Z")]
    *cells, first_date = export_cells(TimestampOutput(), values, ZoneInfo("Etc/GMT-8"))
    expected = [TimestampOutput().serialize("ms", {"ms": value}) for value in values[:-1]]
    assert [cell.value for cell in cells] == expected
    assert first_date.value == datetime(1900, 3, 1, 8)


@on_sqlite
@pytest.mark.parametrize(
    ("limit_name", "limit", "expected_cause"),
    [("MAX_ROWS", 2, "at most 2 rows"), ("MAX_SHEET_BYTES", 900, "at most 2 GiB")],
)
def test_a_list_over_a_limit_is_rejected(client, monkeypatch, limit_name, limit, expected_cause):
    monkeypatch.setattr(xlsx_format, "_SCAN_BYTES_PER_CHUNK", 1)
    monkeypatch.setattr(xlsx_format, limit_name, limit)
    create_stock(client, 1, 2)
    assert len(download_rows(client, "stock?limit=1")) == 2
    create_stock(client, 1, 2, 3)
    response = client.get("/v1/stock?format=xlsx")
    assert response.outcome == (422, "invalid_fields")
    assert expected_cause in response.json["detail"]
    assert client.node.service.admission.downloads.total_bytes == 0


@on_sqlite
def test_a_failure_after_the_first_chunk_aborts_the_download(client, monkeypatch):
    monkeypatch.setattr(workbook, "CHUNK_CHARACTERS", 1)
    create_stock(client, 1, 2, 3)
    with open_download(client, "stock?limit=1") as response:
        monkeypatch.setattr(workbook.Worksheet, "write_string", lambda *arguments: -1)
        with pytest.raises(DownloadAborted):
            response.get_data()


@on_sqlite
def test_a_download_uses_no_temporary_file_and_a_disconnect_releases_its_memory(
    client, monkeypatch, tmp_path
):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    monkeypatch.setattr(workbook, "CHUNK_CHARACTERS", 1)
    create_stock(client, 1, 2, 3)
    budget = client.node.service.admission.downloads
    assert len(download_rows(client, "stock?limit=1")) == 3
    with open_download(client, "stock?limit=1"):
        assert budget.total_bytes > workbook.BUFFER_BYTES
    assert budget.total_bytes == 0


def test_a_large_sheet_is_streamed_in_chunks_that_the_server_does_not_buffer():
    chunks = list(filter(None, build_download(fields.Integer(), range(20_000)).chunks))
    assert len(chunks) > 2
    assert all(CHUNK_CHARACTERS <= len(chunk) < 4 * CHUNK_CHARACTERS for chunk in chunks[:-1])
    with ZipFile(io.BytesIO(b"".join(chunks))) as archive:
        assert archive.read("xl/worksheets/sheet1.xml").count(b"<row ") == 20_001
