"""All of our T-SQL goes through ScriptDom, Microsoft's parser, with the grammar of 2016.

`maxdop` is a formatter that has ScriptDom compiled in. Microsoft's own packages need .NET.
"""

import ast
import re
import subprocess
import sys
from itertools import product
from pathlib import Path

import pytest
from pymssql._mssql import substitute_params
from sqlalchemy import column, text

from backends.sql.drivers.base import RawStatement, RoundTrip
from backends.sql.drivers.mssql import SqlServer
from backends.sql.drivers.mssql.batches import MAX_ROWS
from saas.records.repairs.models import UPDATE
from saas.records.stock.models import _ADD
from tests.support.tsql import (
    collect_all_statements,
    collect_reviewed_statements,
    collect_session_sql,
    parse_executesql_call,
    render_migrations,
)

ROOT = Path(__file__).parents[3]
MAXDOP = Path(sys.executable).with_name("maxdop")
SPECIAL_STRING = "O'Hara %s 店😀 \\\n --"

# The grammar accepts any function name, so list those in use. SQL Server 2016 has them all.
FUNCTIONS = """
    APP_NAME ASCII CAST COALESCE COUNT DATALENGTH DATEDIFF DATEDIFF_BIG DB_NAME ISNULL JSON_VALUE
    LEN MAX MIN NULLIF OPENJSON ROW_NUMBER RTRIM SUBSTRING SUM SYSDATETIME SYSUTCDATETIME
    UNICODE
"""
NOT_FUNCTIONS = "DECIMAL FORCESEEK INDEX NVARCHAR VARCHAR"


def find_syntax_errors(texts, directory):
    """Return the parser's error for each invalid entry of `texts`, by name."""
    names = list(texts)
    for number, name in enumerate(names):
        (directory / f"{number}.sql").write_text(texts[name], encoding="utf-8")
    command = [MAXDOP, "--parser-version", "2016", "--write", directory]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    errors = re.findall(r"(\d+)\.sql: could not be parsed.*? (\d+:\d+: .*)", result.stderr)
    assert result.returncode == bool(errors), result.stderr
    return {names[int(number)]: error for number, error in errors}


def unwrap_statement(statement):
    """Unwrap the SQL from sp_executesql, whose argument the parser treats as a string."""
    sql, parameters = parse_executesql_call(statement)
    return f"DECLARE {parameters};\n{sql}" if parameters else sql


def render_batch(calls, begin=True, commit=True):
    sql, values = SqlServer.build_batch(RoundTrip(calls, 1, begin, commit, 10_000, 10_500))
    return substitute_params(sql, values).decode() if values else sql


def bind_statement(statement, value=SPECIAL_STRING, rows=1):
    params = dict.fromkeys(SqlServer.compile(statement).parameters, value)
    return statement, params | {"rows": [{"id": value}] * rows, "expect": rows}


def find_unknown_functions(sql):
    called = re.findall(r"\b(?!pk_)(\w+)\(", re.sub(r"'[^']*'", "", sql))
    return set(map(str.upper, called)) - {*FUNCTIONS.split(), *NOT_FUNCTIONS.split()}


@pytest.fixture(scope="module")
def texts():
    statement_texts = {
        f"{name}: text": unwrap_statement(statement)
        for statement, name in collect_all_statements().items()
    }
    assert len(statement_texts) == len(collect_all_statements()) > 1500
    return statement_texts | collect_session_sql() | {"the migrations": render_migrations()}


def test_every_statement_and_migration_parses(texts, tmp_path):
    assert find_syntax_errors(texts, tmp_path) == {}


def test_every_batch_parses_as_it_is_sent(tmp_path):
    batches = {
        name: render_batch([bind_statement(statement)])
        for statement, name in collect_reviewed_statements().items()
    }
    trips = {
        "locks": [*SqlServer.build_named_locks([b"12345678"]), bind_statement(UPDATE, None)],
        "a long write": [
            bind_statement(_ADD, -1, MAX_ROWS + 1),
            bind_statement(UPDATE),
            bind_statement(UPDATE),
        ],
        "nothing": [],
    }
    for name, begin, commit in product(trips, (False, True), (False, True)):
        batches[f"{name}, {begin=}, {commit=}"] = render_batch(trips[name], begin, commit)
    assert find_syntax_errors(batches, tmp_path) == {}


def test_every_function_exists_in_sql_server_2016(texts):
    assert {
        name: functions for name, sql in texts.items() if (functions := find_unknown_functions(sql))
    } == {}
    assert find_unknown_functions("SELECT string_agg(a, 'f(x)'), MAX(b) FROM t") == {"STRING_AGG"}


def test_invalid_syntax_and_syntax_newer_than_2016_are_rejected(tmp_path):
    samples = {
        "valid": "SELECT id FROM repairs WHERE id <> 'a'",
        "a missing operand": "SELECT id FROM repairs WHERE id <> 'a' AND",
        "PostgreSQL's": "SELECT id FROM repairs ORDER BY id LIMIT 1",
        "a misplaced hint": "UPDATE repairs WITH (INDEX(pk_repairs)) SET id = 'a'",
        "of 2017": "SELECT TRIM('a' FROM id) FROM repairs",
        "of 2022": "SELECT id FROM repairs WHERE id IS DISTINCT FROM 'a'",
    }
    statements = {n: RawStatement(text(sql).columns(column("id"))) for n, sql in samples.items()}
    errors = find_syntax_errors(
        {name: unwrap_statement(statement) for name, statement in statements.items()}, tmp_path
    )
    assert errors.keys() == samples.keys() - {"valid"}
    assert "Incorrect syntax near 'DISTINCT'" in errors["of 2022"]


# The functions that build a statement. `tests.support.tsql` must reach what each of them builds.
BUILDERS = {
    "saas/records/tables.py": "build_transition",
    "backends/sql/drivers/mssql/locks.py": "build_row_lock",
    "backends/sql/drivers/postgresql.py": "_build_row_lock",  # Not T-SQL.
    "backends/sql/listing.py": "statement",
    "backends/sql/merging.py": "_derive_bulk_form",  # Not for SQL Server, which has no `can_merge`.
    "saas/admin/export/records.py": "_build_page_query",
    "saas/admin/stats/statistics.py": "_build_step_query",
    "saas/webhooks/statements.py": "_build_update _build_due_query",
    "saas/webhooks/store.py": "_build_update",
    "tenants/key_usage.py": "_build_last_used_update",
    "saas/monitoring/gauges.py": "_build_gauge_query",
    "saas/server/housekeeping.py": "build_purge_statements",
    "tenants/erasure.py": "build_keys_query build_range_delete build_skip_query build_count_query",
}


def test_every_statement_builder_is_listed():
    builders = {}
    for path in (
        path
        for package in ("backends", "saas", "tenants")
        for path in ROOT.glob(f"{package}/**/*.py")
    ):
        source = path.read_text()
        names = [
            node.name
            for node in ast.walk(ast.parse(source))
            if isinstance(node, ast.FunctionDef)
            and re.search(r"(Statement|InsertRows?)(\[\w+\])?\(", ast.unparse(node))
        ]
        if names:
            builders[path.relative_to(ROOT).as_posix()] = " ".join(names)
    assert builders == BUILDERS
    assert not SqlServer.can_merge
