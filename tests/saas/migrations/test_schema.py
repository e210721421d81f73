import ast
import io
import re

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.operations import Operations
from alembic.script import ScriptDirectory
from sqlalchemy.schema import CreateIndex, CreateTable

from backends.errors import DatabaseError
from backends.sql import db
from backends.sql.drivers import DRIVERS, load_driver_class
from saas import migrations
from tests.support.clients import Client
from tests.support.nodes import LocalNode, run_cli
from tests.support.race_helpers import run_sql
from tests.support.revisions import load_revision

RENAME_COLUMN = re.compile(
    r"ALTER TABLE (\w+) RENAME (?:COLUMN )?(\w+) TO (\w+)|EXEC sp_rename '(\w+)\.(\w+)', '?(\w+)"
)
RENAME_OBJECT = re.compile(
    r"ALTER TABLE (?:(\w+) RENAME|\w+ RENAME CONSTRAINT (\w+)) TO (\w+)"
    r"|EXEC sp_rename '(\w+)', '?(\w+)"
)


def replace_word(text, old_name, new_name):
    return re.sub(rf"\b{old_name}\b", new_name, text)


def rename_column(clauses, table_name, old_name, new_name):
    return {
        (name, replace_word(text, old_name, new_name) if name == table_name else text)
        for name, text in clauses
    }


def parse_ddl_clauses(statements):
    """Return the columns, constraints and indexes that exist after `statements`."""
    clauses = set()
    for text in (text.strip() for text in statements):
        if table := re.match(r"(?s)CREATE TABLE (\w+) \((.*)\)", text):
            clauses |= {(table[1], line.strip(", \t")) for line in table[2].split("\n")}
        elif added := re.match(r"ALTER TABLE (\w+) ADD (?:COLUMN )?(.*)", text):
            clauses.add((added[1], added[2]))
        elif index := re.match(r"CREATE (?:UNIQUE )?INDEX (\w+)", text):
            clauses.add((index[1], text))
        elif dropped := re.match(r"DROP INDEX (\w+)", text):
            clauses = {clause for clause in clauses if clause[0] != dropped[1]}
        elif dropped := re.match(r"DROP TABLE (\w+)", text):
            name = dropped[1]
            clauses = {row for row in clauses if row[0] != name and f" ON {name} " not in row[1]}
        elif dropped := re.match(r"ALTER TABLE (\w+) DROP COLUMN (\w+)", text):
            clauses = {
                row for row in clauses if (row[0], row[1].partition(" ")[0]) != dropped.groups()
            }
        elif renamed := RENAME_COLUMN.match(text):
            table_name, old_name, new_name = filter(None, renamed.groups())
            clauses = rename_column(clauses, table_name, old_name, new_name)
        elif renamed := RENAME_OBJECT.match(text):
            old_name, new_name = filter(None, renamed.groups())
            clauses = {
                tuple(replace_word(part, old_name, new_name) for part in clause)
                for clause in clauses
            }
    return clauses


@pytest.mark.parametrize("kind", DRIVERS)
def test_migrations_and_models_give_the_same_ddl(kind):
    """Unlike Alembic's comparison, this sees checks, collations and the filters of indexes."""
    dialect, output = load_driver_class(kind).dialect, io.StringIO()
    options = {"as_sql": True, "output_buffer": output}
    context = MigrationContext.configure(dialect=dialect, opts=options)
    with Operations.context(context):
        for script in reversed(list(ScriptDirectory(migrations.SCRIPT_DIRECTORY).walk_revisions())):
            script.module.upgrade()

    tables = db.metadata.tables.values()
    creates = [
        *map(CreateTable, tables),
        *(CreateIndex(i) for table in tables for i in table.indexes),
    ]
    from_models = parse_ddl_clauses(str(ddl.compile(dialect=dialect)) for ddl in creates)
    migrated = output.getvalue().replace("\nGO\n", "").replace("    ", "\t").split(";")
    if kind == "sqlite":  # It cannot rename a primary key, and never refers to one by name.
        for old_name, new_name, _ in load_revision("0014").TABLES:
            migrated = [replace_word(sql, f"pk_{old_name}", f"pk_{new_name}") for sql in migrated]
    assert len(from_models) > 150
    assert parse_ddl_clauses(migrated) == from_models


@pytest.mark.databases("sqlite", "postgresql")
def test_a_migrated_database_matches_the_models(node):
    with node.service.database.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), db.metadata) == []


def test_the_latest_revision_is_the_only_head():
    assert ScriptDirectory(migrations.SCRIPT_DIRECTORY).get_heads() == [migrations.HEAD_REVISION]


def test_a_failed_migration_changes_nothing_and_readyz_follows(fresh_settings):
    node = LocalNode(fresh_settings)
    try:
        run_sql(node, "CREATE TABLE stock (theirs INT)")
        with pytest.raises(DatabaseError, match=r"rolled back.*stock"):
            node.__enter__()
        assert Client(node, None).get("/readyz").outcome == (503, "not_migrated")

        run_sql(node, "DROP TABLE stock")
        node.__enter__()  # It would fail on any table left by the first attempt.
        assert Client(node, None).get("/readyz").status == 200
    finally:
        node.__exit__()


def test_revisions_import_no_code_that_can_change():
    directory = migrations.SCRIPT_DIRECTORY
    imported = set()
    for path in (*directory.glob("versions/*.py"), *directory.glob("frozen/*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                imported.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module == "saas.migrations.frozen":
                imported.update(f"{node.module}.{alias.name}" for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module)
    assert {name for name in imported if re.match("backends|config|saas|tenants", name)} == {
        "backends.sql.models",  # For `only_where` and `unless_null`, up to revision 0013.
        "backends.sql.types",
        "saas.migrations.frozen.normalization",
        "saas.migrations.frozen.queries",
    }


def test_a_newer_schema_is_rejected(fresh_settings):
    with LocalNode(fresh_settings) as node:
        run_sql(node, "UPDATE alembic_version SET version_num = '9999'")
        response = Client(node, None).get("/readyz")
    message = "schema revision 9999, but this release of Oncegate supports revisions up to "
    assert response.outcome == (503, "not_migrated")
    assert message + migrations.HEAD_REVISION in response.json["detail"]
    for command in ("migrate", "serve --bind 127.0.0.1:0", "worker", "admin-key reset"):
        result = run_cli(fresh_settings, *command.split())
        assert (result.returncode, result.stdout) == (1, ""), command
        assert message in result.stderr
        assert "Traceback" not in result.stderr
