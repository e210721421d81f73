"""On PostgreSQL, an insert of `json_rows` sends an array for each field."""

import pytest
from sqlalchemy import select

from backends.errors import DatabaseError
from backends.sql import Statement, build_join_condition, json_rows
from backends.sql.drivers.postgresql import PostgreSQL
from backends.sql.statements import InsertRows
from saas.records.notes.models import notes

INSERT = InsertRows(notes)


def build_note(index, text):
    return {"id": f"{index:03d}", "repair_id": "r", "text": text, "created_ms": 2**53 + 1}


def test_only_an_insert_that_reads_no_table_uses_arrays():
    rows = json_rows(*notes.c["id", "repair_id", "text", "created_ms"])
    join = select(rows).where(build_join_condition(notes, rows, "id"))
    assert "rows" not in PostgreSQL.compile(INSERT).parameters
    for sql in (join, notes.insert().from_select(rows.c.keys(), join)):
        assert "rows" in PostgreSQL.compile(Statement(sql)).parameters


@pytest.mark.databases("postgresql")
@pytest.mark.parametrize(
    "texts",
    [
        [],
        [None, "", " a ", "NULL", "null", "{a,b}", "[1]", "it's", "😀\u2028\x7f"],
        [None, "", "NULL", '"', "\\", "\\n", "a\n\t\x01", '{"a":"b"}'],
    ],
    ids=["empty", "unescaped", "escaped"],
)
def test_array_elements_are_stored_unchanged(node, client, texts):
    rows = [build_note(index, "text") | {"author": text} for index, text in enumerate(texts)]
    node.service.database.write(client.tenant_id, INSERT(rows=rows))
    assert sorted(node.read_rows(client, "notes"), key=lambda row: row["id"]) == rows


@pytest.mark.databases("postgresql")
def test_an_element_longer_than_its_column_is_rejected(node, client):
    row = build_note(0, "text") | {"repair_id": "r" * 41}
    with pytest.raises(DatabaseError, match="22001"):
        node.service.database.write(client.tenant_id, INSERT(rows=[row]))
