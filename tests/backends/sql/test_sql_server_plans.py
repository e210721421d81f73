"""T-SQL hints match the indexes that the migrations create. An invalid one is error 8622."""

import re

import orjson
import pytest
from sqlalchemy import exists, func, select

from backends.errors import ConcurrencyError
from backends.locks.rowlock import slots
from backends.sql import (
    GuardedStatement,
    InsertRows,
    Statement,
    build_join_condition,
    build_tenant_filter,
    db,
    json_rows,
)
from backends.sql.drivers.base import RoundTrip
from backends.sql.drivers.mssql import SqlServer
from backends.sql.drivers.mssql.batches import MAX_ROWS
from backends.sql.drivers.mssql.locks import build_row_lock
from saas.records.receipts.models import lines
from saas.records.repairs.models import LISTING, repairs
from tests.support.tsql import (
    LOCKED_TABLES,
    collect_all_statements,
    get_final_schema_text,
    parse_executesql_call,
)


@pytest.fixture(scope="module")
def keys():
    """By table: the name of its primary key, and the type of each of the key's columns."""
    primary_keys = {}
    for table, body in re.findall(r"(?s)CREATE TABLE (\w+) \((.*?)\n\)", get_final_schema_text()):
        index, columns = re.search(r"CONSTRAINT (\w+) PRIMARY KEY \((.*?)\)", body).groups()
        types = dict(re.findall(r"(?m)^ +(\S+) (\S+(?: COLLATE \w+)?)", body))
        primary_keys[table] = index, {name: types[name] for name in columns.split(", ")}
    return primary_keys


def test_each_bulk_write_seeks_the_full_primary_key(keys):
    texts = {
        name: parse_executesql_call(statement)
        for statement, name in collect_all_statements().items()
    }
    writes = {n: t for n, t in texts.items() if re.match(r"(?s)(UPDATE|DELETE).*OPENJSON", t[0])}
    assert len(writes) > 15
    for name, (sql, parameters) in writes.items():
        table = re.match(r"(?:UPDATE|DELETE FROM) (\w+)", sql)[1]
        index, columns = keys[table]
        hints = f"WITH (ROWLOCK, FORCESEEK, INDEX({index}))"
        before, joined, after = sql.partition(f") AS given INNER LOOP JOIN {table} {hints} ON ")
        assert joined, name
        assert " OPTION (FORCE ORDER);" in after, name
        assert sql.count("OPENJSON") == 1, name
        assert "@tenant_id AS" not in before, name  # It would allow a tenant-wide range seek.
        assert "@tenant_id" not in after, name
        for column, declared in columns.items():
            # With another type or collation, the server would convert the column and not seek it.
            kind, _, collation = declared.partition(" COLLATE ")
            if f"{table}.{column} = @{column}" in after:
                assert f"@{column} {kind}" in parameters, name
                continue
            assert f"{table}.{column} = given.{column}" in after, name
            assert re.search(rf"[(@ ]{column} {re.escape(kind)}", f"{before} {parameters}"), name
            assert not collation or f"{column} COLLATE {collation} AS {column}" in before, name


_ids = json_rows(repairs.c.id)
_codes = json_rows(repairs.c.asset_code)
_delete = repairs.delete().where(build_tenant_filter(repairs))
_update = repairs.update().values(status="closed")
UNSEEKABLE = {
    "part of the key": _update.where(build_join_condition(repairs, _codes, "asset_code")),
    "or": _update.where(
        build_join_condition(repairs, _ids), (repairs.c.id == _ids.c.id) | (repairs.c.id == "")
    ),
    "exists": _delete.where(exists().where(_ids.c.id == repairs.c.id)),
    "not in": _delete.where(repairs.c.id.not_in(select(_ids.c.id))),
    "in some of the rows": _delete.where(
        repairs.c.id.in_(select(_ids.c.id).where(_ids.c.id > "a"))
    ),
    "a third table": _update.where(
        build_join_condition(repairs, _ids, "id"), build_join_condition(lines, _ids, "id")
    ),
}


@pytest.mark.parametrize("name", UNSEEKABLE)
def test_a_write_that_cannot_satisfy_the_hints_is_rejected(name):
    statement = Statement(UNSEEKABLE[name])
    with pytest.raises(TypeError, match="a write of json_rows"):
        SqlServer.compile(statement)


def test_a_row_lock_names_the_primary_key_and_all_of_its_columns(keys):
    for table in LOCKED_TABLES:
        index, columns = keys[table.name]
        sql, _ = parse_executesql_call(build_row_lock(table))
        assert f"FORCESEEK({index}({', '.join(columns)}))" in sql
        key_type = columns["id"].partition(" COLLATE ")[0].replace("INTEGER", "INT")
        assert f"DECLARE @key {key_type}," in sql


def test_only_statements_with_replan_are_recompiled():
    page = LISTING.statement(frozenset())
    assert parse_executesql_call(page)[0].endswith(" OPTION (RECOMPILE);")
    guarded = GuardedStatement(
        _update.where(build_join_condition(repairs, _ids, "id")), replan=True
    )
    assert " OPTION (FORCE ORDER, RECOMPILE); IF @@ROWCOUNT" in parse_executesql_call(guarded)[0]
    for where in (build_tenant_filter(repairs, "id"), build_join_condition(repairs, _ids, "id")):
        assert (
            "RECOMPILE"
            not in parse_executesql_call(Statement(select(repairs.c.id).where(where)))[0]
        )


def test_the_migrations_disable_lock_escalation_for_every_table():
    table_names = re.findall(
        r"ALTER TABLE (\w+) SET \(LOCK_ESCALATION = DISABLE\)", get_final_schema_text()
    )
    assert sorted(table_names) == sorted(db.metadata.tables)


RANGE_WRITES = {
    "saas.events.watermark._RESET": "a table of one row",
    "saas.events.watermark._ADVANCE": "a table of one row",
    "tenants.admin_keys._SET_MAIN": "a table of one row",
    "tenants.store._INCREMENT_CACHE_VERSION": "a table of one row",
    "saas.webhooks.clock._MOVE_DELIVERIES": "DELETE_BATCH, and those due with the last",
    "saas.webhooks.sweeper._DELETE_UP_TO": "at most DELETE_BATCH",
    "tenants.erasure": "at most DELETE_BATCH",
}


def test_each_other_write_filters_by_primary_key_or_has_a_known_bound(keys):
    ranges = set()
    for statement, name in collect_all_statements().items():
        sql, _ = parse_executesql_call(statement)
        write = re.match(r"(?:UPDATE|DELETE FROM) (\w+)", sql)  # Not DELETE TOP.
        key = keys[write[1]][1] if write and "OPENJSON" not in sql else ()
        if not all(f"{write[1]}.{column} = @" in sql for column in key):
            ranges.add(name.partition("(")[0])
    assert ranges == RANGE_WRITES.keys()


def test_bulk_writes_are_split_below_the_escalation_threshold():
    rows = [{"id": n} for n in range(2 * MAX_ROWS + 1)]
    checked = 0
    for statement, name in collect_all_statements().items():
        compiled = SqlServer.compile(statement)
        if "rows" in compiled.parameters and not compiled.columns:
            params = dict.fromkeys(compiled.parameters, 0) | {"rows": rows, "expect": len(rows)}
            _, values = SqlServer.build_batch(RoundTrip([(statement, params)], 1, True, True, 1, 1))
            parts = [orjson.loads(value) for value in values if isinstance(value, str)]
            assert parts == [rows[:MAX_ROWS], rows[MAX_ROWS:-1], rows[-1:]], name
            checked += 1
    assert checked > 25
    assert 3 * MAX_ROWS < 5000


def test_a_split_write_is_guarded_and_rolled_back_atomically(node, client):
    database = node.service.database
    tenant_id = client.tenant_id
    id_rows = json_rows(slots.c.id)
    delete = GuardedStatement(
        slots.delete().where(build_tenant_filter(slots), slots.c.id.in_(select(id_rows.c.id)))
    )
    count = Statement(
        select(func.count().label("n")).where(build_tenant_filter(slots), slots.c.id < 0)
    )
    rows = [{"id": -n} for n in range(1, MAX_ROWS + 3)]

    assert database.write(tenant_id, InsertRows(slots)(rows=rows[:-1]), count())[1] == [
        {"n": len(rows) - 1}
    ]
    with pytest.raises(ConcurrencyError), database.transaction(tenant_id) as transaction:
        transaction.commit(delete(rows=rows, expect=len(rows)))
    assert database.read(tenant_id, count()) == [[{"n": len(rows) - 1}]]
    database.write(tenant_id, delete(rows=rows[:-1], expect=len(rows) - 1))
    assert database.read(tenant_id, count()) == [[{"n": 0}]]
