"""Each statement's bulk form has the same result as running the statement once per row."""

import json

import pytest
from sqlalchemy import Integer, Select, func, select

from backends.errors import ConcurrencyError
from backends.sql import Statement, build_tenant_filter, get_data_columns, merging
from backends.sql.merging import MIN_REPLANNED_CALLS, merge_writes, read_merged
from backends.sql.statements import InsertRow
from saas.records.claims import models as claims
from saas.records.receipts import models as receipts
from saas.records.stock import models as stock
from saas.records.stock.ledger import build_stock_writes
from tests.support.source import iter_module_variables

STATEMENTS = {
    name: statement
    for name, statement in iter_module_variables()
    if isinstance(statement, Statement)
}
INSERTS = {
    name: statement
    for name, statement in STATEMENTS.items()
    # It rejects a fixed `created_ms`. The tests of leases cover its bulk form.
    if isinstance(statement, InsertRow) and statement is not claims.INSERT_IF_SYNCHRONIZED
}
SPECIAL_STRINGS = [
    "it's",
    '"a"',
    "\\",
    '\\"\\u0041',
    "😀店",
    "%s :a $1 ?",
    "007",
    "1e3",
    "null",
    "{}",
    "a\n\t ",
]
LARGE_JSON = json.dumps({str(n): "😀'\"\\" * 500 for n in range(50)}, ensure_ascii=False)
TIME_COLUMNS = {"now_ms", "stored_ms", "expires_ms", "age_ms", "enqueued_ms"}
# The statuses that the lookups' filters and the check constraints require.
STATUS = {"repairs": "open", "claims": "held", "receipts": "tallied"}

pytestmark = pytest.mark.databases("sqlite", "postgresql")  # SQL Server merges nothing.


def build_value(column, n):
    """Return the value for row `n`. Strings are unique per row, and may resemble other types."""
    if column.name == "asset_type":
        return "other" if n % 4 == 3 else "fixed"
    if column.name == "status":
        return STATUS.get(column.table.name, "done")
    if column.nullable and n % 4 == 3:
        return None
    if isinstance(column.type, Integer):
        return n + (1 if type(column.type) is Integer else 2**53 + 1)
    return LARGE_JSON if column.type.length is None and n == 0 else SPECIAL_STRINGS[n]


def build_inserts(insert):
    rows = [
        {column.name: build_value(column, n) for column in get_data_columns(insert.table)}
        for n in range(len(SPECIAL_STRINGS))
    ]
    return [insert(**{"record_id": "r", "ttl_ms": 3_600_000} | row) for row in rows]


def assert_same_rows(actual, expected):
    """Compare values and types, ignoring row order."""

    def normalize_rows(rows):
        return sorted(
            ascii({k: v for k, v in row.items() if k not in TIME_COLUMNS}) for row in rows
        )

    assert normalize_rows(actual) == normalize_rows(expected)
    for actual_row, expected_row in zip(actual, expected, strict=True):
        assert all(
            abs((actual_row[k] or 0) - (expected_row[k] or 0)) < 60_000
            for k in TIME_COLUMNS & actual_row.keys()
        )


@pytest.fixture
def open_transaction(node, client):
    """Opens a transaction that is rolled back, so that its rows do not affect other tests."""
    return lambda: node.service.database.transaction(client.tenant_id)


def test_every_merged_insert_stores_what_the_single_ones_store(open_transaction):
    assert len(LARGE_JSON.encode()) > 200_000
    assert len(INSERTS) >= 10
    for name, insert in INSERTS.items():
        calls, table = build_inserts(insert), insert.table
        merged = merge_writes([[call] for call in calls], should_merge=True)
        assert len(merged) == 1, name
        stored = []
        for writes in (merged, calls):
            with open_transaction() as transaction:
                read = Statement(select(*get_data_columns(table)).where(build_tenant_filter(table)))
                before, *_, after = transaction.run(read(), *writes, read())
                stored.append([row for row in after if row not in before])
        assert len(stored[0]) == len(calls)
        assert_same_rows(*stored)


def test_every_merged_lookup_finds_what_the_single_ones_find(monkeypatch, open_transaction):
    monkeypatch.setattr(merging, "MIN_REPLANNED_CALLS", 2)
    compared = set()
    for name, lookup in STATEMENTS.items():
        if not (isinstance(lookup.sql, Select) and (bulk_form := merging._get_bulk_form(lookup))):
            continue
        for insert in (
            insert for insert in INSERTS.values() if insert.table in lookup.sql.columns_clause_froms
        ):
            calls = build_inserts(insert)
            names = set(bulk_form.parameters) - {"call_index"}
            if bulk_form.has_input_rows or not names <= calls[0][1].keys():
                continue
            # The last row is not inserted, and the first is requested twice.
            reads = [[lookup(**row)] for _, row in (*calls, calls[0])]
            with open_transaction() as transaction:
                transaction.run(*calls[:-1])
                actual = read_merged(transaction.run, reads, should_merge=True)
                for (call,), (rows,) in zip(reads, actual, strict=True):
                    assert_same_rows(rows, transaction.run(call)[0])
            compared |= {name.split(".", 2)[2]} if actual[0][0] else set()
    assert compared >= {
        *("idempotency_keys.FIND", "deduplication.FIND", "transactions.models.BY_TENDER"),
        *("repairs.models.OPEN_FOR_ASSET", "claims.models.BY_ID"),
        *("receipts.models.TALLIED", "movements.models.BY_NUMBER"),
    }


def count_sent_statements(statement, count):
    sent = []

    def record_calls(*calls):
        sent.extend(calls)
        return [[] for _ in calls]

    read_merged(record_calls, [[statement(id=str(n))] for n in range(count)], should_merge=True)
    return len(sent)


def test_only_simple_lookups_that_reach_the_threshold_are_merged():
    table, count = claims.claims, MIN_REPLANNED_CALLS
    plain = select(table.c.key).where(build_tenant_filter(table, "id"))
    assert [count_sent_statements(Statement(plain), n) for n in (count - 1, count)] == [
        count - 1,
        1,
    ]
    for query in (
        plain.order_by(table.c.id),
        plain.limit(1),
        plain.distinct(),
        plain.group_by(table.c.key),
        plain.with_only_columns(func.count().label("n")),
        select(table.c.key).where(
            build_tenant_filter(table) & table.c.key.in_(plain.correlate(None))
        ),
        receipts.WITH_LINES.sql,
        receipts.WITH_LINES.sql.order_by(None),
    ):
        assert count_sent_statements(Statement(query), count) == count


def test_merging_preserves_each_operations_write_order_and_the_event_order():
    a, b, event = (Statement(claims.BY_ID.sql) for _ in range(3))
    shapes = [[a, b, event], [b, a, event], [event], [], [a, b, a, event]]
    writes = [[statement(of=n) for statement in shape] for n, shape in enumerate(shapes)]
    merged = merge_writes(writes, should_merge=True)
    assert [[call for call in merged if call[1]["of"] == n] for n in range(5)] == writes
    assert [params["of"] for statement, params in merged if statement is event] == [0, 1, 2, 4]


def test_merged_inserts_have_a_bounded_row_count():
    rows = [{"n": n} for n in range(4500)]
    writes = [[receipts.INSERT_LINES(rows=rows[n : n + 900])] for n in range(0, 4500, 900)]
    merged = [params["rows"] for _, params in merge_writes(writes, should_merge=True)]
    assert merged == [rows[:2000], rows[2000:4000], rows[4000:]]


@pytest.mark.parametrize("fault", [{"expected_version": 0}, {"id": "007"}], ids=["stale", "twice"])
def test_a_merged_guarded_update_fails_unless_each_call_changes_its_own_row(
    monkeypatch, open_transaction, fault
):
    monkeypatch.setattr(merging, "MIN_REPLANNED_CALLS", 2)
    inserts = build_inserts(claims.INSERT)
    rows = [row | {"result": row["key"], "version": 1, "expected_version": 1} for _, row in inserts]

    def run_updates(changed_rows):
        calls = [[claims.UPDATE(**row, expect=1)] for row in changed_rows]
        (update,) = merge_writes(calls, should_merge=True)
        with open_transaction() as transaction:
            transaction.run(*(claims.INSERT(**row | {"result": None}) for row in rows), update)
            return transaction.run(*(claims.BY_ID(**row) for row in rows))

    stored = [(row["result"], row["version"]) for (row,) in run_updates(rows)]
    assert stored == [(row["key"], 2) for row in rows]
    with pytest.raises(ConcurrencyError):
        run_updates([rows[0] | fault, *rows[1:]])


def test_a_group_locks_all_of_its_stock_rows_first_and_in_key_order():
    changes = [{("C", "", "1"): -1}, {("D", "", "1"): 1, ("A", "", "2"): -1}, {("A", "", "1"): -1}]
    writes = [build_stock_writes("movement.created", "id", deltas) for deltas in changes]
    writes[1].append(claims.NOW())  # So that their stock updates have different positions.
    (lock, params), *others = merge_writes(writes, should_merge=True)
    assert (lock, len(others)) == (stock._INSERT_MISSING, 3)
    assert [row["sku"] + row["location"] for row in params["rows"]] == ["A1", "A2", "C1", "D1"]
