"""`format=csv`."""

import csv
import http.client
import io
import json
import socket
from contextlib import closing
from itertools import product

import pytest

from backends.sql import listing
from saas.http.exports import csv_format
from saas.values.numbers import QuantityOutput
from saas.values.schemas import OutputSchema
from tests.support.bodies import build_refund, build_repair, create_stock, create_transaction
from tests.support.nodes import LocalNode, ServedNode
from tests.support.race_helpers import run_sql
from tests.support.waiting import TIMEOUT_SECONDS

NOON = "2026-05-01T12:00:00Z"


def download_csv(client, path):
    response = client.get(f"/v1/{path}&format=csv")
    assert response.headers["Content-Type"] == "text/csv; charset=utf-8"
    assert response.text.startswith("\ufeff")
    return list(csv.DictReader(io.StringIO(response.text[1:], newline="")))


def format_cell(value):
    if isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return "" if value is None else str(value)


def test_a_download_is_the_whole_filtered_list(client, monkeypatch):
    monkeypatch.setattr(listing, "ROWS_PER_QUERY", 2)
    monkeypatch.setattr(csv_format, "CHUNK_CHARACTERS", 300)
    create_stock(client, 1, 2, 3, 4, "0.5")
    create_transaction(client, store_code="OTHER")
    for n in range(5):
        payment = create_transaction(
            client, store_code="台北", metadata={"備註": '"a",\nb'}, payment_method=f"卡{n}"
        )
        client.post("/v1/refunds", build_refund(payment, 1, occurred_at=NOON))
        client.post("/v1/repairs", build_repair(description='皮帶, "slips"\r\nbadly'))
    for path in (
        "transactions?store_code=台北",
        f"refunds?occurred_from={NOON}",
        "repairs?status=open",
        "stock?location=a-1",
        "totals?from=2026-05-01&to=2026-05-01",  # Its net amounts are negative, and stay numbers.
    ):
        listed = client.get_all(f"/v1/{path}&format=json")
        assert len(listed) == 5
        expected = [{name: format_cell(value) for name, value in row.items()} for row in listed]
        assert download_csv(client, f"{path}&limit=1") == expected


@pytest.mark.databases("sqlite")
def test_no_text_is_a_formula(client):
    texts = ["=1+1", "+1", "-1", "@SUM(A1)", "\t1", "\r1", " =1", "＝1", "\u200b=1"]
    for text in texts:
        client.post("/v1/repairs", build_repair(description=text))
    assert [row["description"] for row in download_csv(client, "repairs?limit=1")] == [
        f"'{text}" for text in texts[::-1]
    ]
    create_transaction(client, store_code="=A1", payment_method="-x", occurred_at=NOON)
    (row,) = download_csv(client, "totals?from=2026-05-01&to=2026-05-01")
    assert (row["store_code"], row["payment_method"]) == ("'=A1", "'-x")


@pytest.mark.databases("sqlite")
@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
def test_no_cell_is_a_formula_under_any_delimiter(client, delimiter):
    separators = ["", ";", "\t", "\n", "\r", "\r\n", ";;", ";\t"]
    for separator, padding in product(separators, ["", " ", '"', '" "', "\u200b"]):
        text = "".join(f"a{separator}{padding}{sign}1+1" for sign in "=+-@＝")
        client.post("/v1/repairs", build_repair(description=text))
        create_transaction(client, metadata={"a;=1": text})
    for path in ("repairs", "transactions"):
        text = client.get(f"/v1/{path}?format=csv").text
        rows = list(csv.reader(io.StringIO(text, newline=""), delimiter=delimiter))
        assert len(rows) > 40
        cells = [cell.lstrip(' \t\r\n"\u200b') for row in rows for cell in row]
        assert [cell for cell in cells if cell.startswith(tuple("=+-@＝"))] == []


@pytest.mark.databases("sqlite")
def test_formula_escaping_only_inserts_apostrophes_and_preserves_json_values(client):
    expected_cells = {
        "a;=1+1": "a;'=1+1",
        "a\r\n- b\t@c": "a\r\n'- b\t'@c",
        "\t=1": "'\t'=1",
        "a; b=1, -2\nc;": "a; b=1, -2\nc;",
    }
    for text in expected_cells:
        client.post("/v1/repairs", build_repair(description=text))
    cells = [row["description"] for row in download_csv(client, "repairs?limit=1")]
    assert cells[::-1] == list(expected_cells.values())

    metadata = {text: text for text in (*expected_cells, "\\;=1")}
    create_transaction(client, metadata=metadata)
    (row,) = download_csv(client, "transactions?limit=1")
    assert json.loads(row["metadata"]) == metadata


@pytest.mark.databases("sqlite")
def test_time_zone_sets_the_offset_of_times(client):
    for occurred_at in ("2026-01-01T23:30:00Z", "2026-07-01T23:30:00.125Z"):
        create_transaction(client, occurred_at=occurred_at)

    def get_times(query):
        return [row["occurred_at"] for row in download_csv(client, f"transactions?{query}")]

    assert get_times("limit=1") == ["2026-07-01T23:30:00.125Z", "2026-01-01T23:30:00.000Z"]
    assert get_times("time_zone=europe/berlin") == [
        "2026-07-02T01:30:00.125+02:00",
        "2026-01-02T00:30:00.000+01:00",
    ]
    client.post("/v1/repairs", build_repair())
    assert download_csv(client, "repairs?time_zone=Asia/Taipei")[0]["started_at"] == ""
    for query in ("format=csv&time_zone=Taipei", "time_zone=UTC", "format=json&time_zone=UTC"):
        response = client.get(f"/v1/transactions?{query}")
        assert (response.status, list(response.json["errors"])) == (422, ["time_zone"])


def test_a_negative_quantity_is_not_escaped():
    schema = OutputSchema.from_dict({"delta": QuantityOutput()})()
    download = csv_format.build_csv_download(lambda: [{"delta": -11_250}], schema, None)
    assert b"".join(download.chunks).decode() == "\ufeffdelta\r\n-1.125\r\n"


@pytest.mark.databases("sqlite")
def test_an_empty_list_has_its_header_and_a_bad_filter_its_problem(client):
    response = client.get("/v1/stock?format=csv")
    assert response.text == "\ufeffsku,batch_number,quantity,location\r\n"
    assert response.headers["Content-Disposition"] == 'attachment; filename="stock.csv"'
    assert client.get("/v1/repairs?format=csv&status=x").outcome == (422, "invalid_fields")
    assert client.get("/v1/claims?format=csv").outcome == (422, "invalid_fields")


@pytest.mark.databases("postgresql")
def test_a_download_streams_and_one_that_is_truncated_is_an_error(migrated_settings):
    with (
        LocalNode(migrated_settings) as local,
        ServedNode(migrated_settings, "--workers", "1", is_migrated=True) as served,
    ):
        client = local.create_tenant()
        # One query's rows exceed the socket buffers, so the server must block.
        metadata = {str(n): "x" * 4000 for n in range(50)}
        for _ in range(listing.ROWS_PER_QUERY + 1):
            create_transaction(client, metadata=metadata)
        path, key = "/v1/transactions?format=csv", f"Bearer {client.api_key}"
        assert client.with_node(served).get(path).text.count("\r\n") == listing.ROWS_PER_QUERY + 2

        with socket.create_connection(("127.0.0.1", served.port), TIMEOUT_SECONDS) as old_client:
            old_client.sendall(f"GET {path} HTTP/1.0\r\nAuthorization: {key}\r\n\r\n".encode())
            assert b" 400 " in old_client.recv(20)

        with closing(
            http.client.HTTPConnection("127.0.0.1", served.port, TIMEOUT_SECONDS)
        ) as connection:
            connection.connect()
            connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**17)
            connection.request("GET", path, headers={"Authorization": key})
            response = connection.getresponse()
            assert (response.status, response.read(3)) == (200, b"\xef\xbb\xbf")
            # This would wait for ever if a slow download kept its transaction open.
            run_sql(local, "ALTER TABLE transactions RENAME TO gone")
            with pytest.raises(http.client.IncompleteRead):
                response.read()
        (line,) = served.read_log("download_error")
        assert line["request_id"] == response.headers["X-Request-ID"]
        assert client.with_node(served).get(path).json["result"] == "failed"
