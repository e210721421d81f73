"""Runs Alembic operations on a node's database, outside `migrate`."""

import json
from contextlib import contextmanager

import sqlalchemy as sa
from alembic.migration import MigrationContext
from alembic.operations import Operations
from alembic.script import ScriptDirectory

from backends.sql.types import LONG_TEXT, WORD
from saas import migrations
from tests.support.race_helpers import run_sql


@contextmanager
def open_operations(node):
    with (
        node.service.database.engine.connect() as connection,
        Operations.context(MigrationContext.configure(connection)) as operations,
    ):
        yield operations


def load_revision(revision):
    return ScriptDirectory(migrations.SCRIPT_DIRECTORY).get_revision(revision).module


def create_event_tables(node):
    """Copy a private database's chunks into `events` and `outbox`, as before revision 0024."""
    tables = {"events": ("feed_chunks", "position"), "outbox": ("outbox_chunks", "serial")}
    for name, (source, key) in tables.items():
        chunks = run_sql(node, f"SELECT tenant_id, summary, body FROM {source} ORDER BY {key}")
        rows = [
            {"tenant_id": tenant_id, "id": id_, "type": type_, "record_id": record_id, "body": body}
            for tenant_id, summary, bodies in chunks
            for (id_, type_, record_id, _), body in zip(
                json.loads(summary), bodies.split("\n"), strict=True
            )
        ]
        with open_operations(node) as operations:
            table = operations.create_table(
                name,
                *(sa.Column(column, sa.BigInteger) for column in ("tenant_id", key)),
                *(sa.Column(column, WORD) for column in ("id", "type", "record_id")),
                sa.Column("body", LONG_TEXT),
            )
            operations.bulk_insert(table, [row | {key: n} for n, row in enumerate(rows, 1)])
