"""Collects the T-SQL that Oncegate can send."""

import io
import re
from functools import cache
from itertools import groupby, product

from alembic.migration import MigrationContext
from alembic.operations import Operations
from alembic.script import ScriptDirectory

from backends.locks import rowlock
from backends.sql.drivers.mssql import SqlServer, snapshots
from backends.sql.drivers.mssql.locks import build_row_lock
from backends.sql.listing import PaginatedQuery
from backends.sql.statements import Sql
from saas import migrations
from saas.monitoring.gauges import StoredGauge
from saas.pipeline.outbox import outbox
from saas.records.claims.models import claims
from saas.records.movements.models import movements
from saas.records.putaways.models import putaways
from saas.records.receipts.models import lines, receipts
from saas.records.repairs.models import repairs
from saas.records.stock.models import stock
from saas.records.transactions.models import transactions
from saas.server import housekeeping
from tenants import erasure
from tests.support.source import iter_module_variables

LOCKED_TABLES = (rowlock.slots, repairs, receipts, lines, putaways, transactions, movements, claims)

NOT_FOR_SQL_SERVER = {"saas.records.totals.models.STORE_CODES"}

# Filter sets that together cover every branch of each paginated query.
FILTERS = {
    "saas.records.claims.models.LISTING": ["key scope_digest status"],
    "saas.records.corrections.models.LISTING": ["receipt_id"],
    "saas.records.movements.models.LISTING": ["kind", "movement_number sku to_location"],
    "saas.records.notes.models.LISTING": ["repair_id"],
    "saas.records.putaways.models.LISTING": ["before_id", "receipt_id"],
    "saas.records.receipts.models.LISTING": [
        "receipt_number sku pending",
        "sku batch_number pending before_id",
        "sku pending",
        "finished",
    ],
    "saas.records.refunds.models.LISTINGS": ["transaction_id"],
    "saas.records.repairs.models.LISTING": ["assignee status from_id before_id", "started"],
    "saas.records.stock.ledger.LISTING": ["before_changed_us", "batch_number location"],
    "saas.records.repairs.models.LISTINGS": ["priority", "asset_code"],
    "saas.records.stock.models.LISTING": ["after_sku", "location after_sku"],
    "saas.records.transactions.models.LISTINGS": ["store_code status unpaid", "order_number"],
    "saas.webhooks.store.DELIVERIES": ["endpoint_id failed before_id"],
    "saas.webhooks.store.ENDPOINTS": ["before_id"],
    "saas.pipeline.audit_terms.ENTRIES": ["term action before_id"],
    "tenants.audit.ENTRIES": ["action from_id", "kind request_id action"],
    "tenants.search.TENANTS": ["before_id"],
    "tenants.admin_keys.KEYS": ["before_id"],
    "tenants.api_keys.KEYS": ["before_id"],
}


def iter_statements(name, value, is_exhaustive=False):
    match value:
        case Sql() if ".postgresql." not in name and name not in NOT_FOR_SQL_SERVER:
            yield name, value
        case StoredGauge():
            yield name, value.statement
        case PaginatedQuery() if is_exhaustive:
            yield from ((f"{name}[{n}]", entry) for n, entry in enumerate(value.iter_statements()))
        case PaginatedQuery():
            for filters in FILTERS[name.partition("[")[0]]:
                yield f"{name}({filters})", value.statement(frozenset(filters.split()))
        case dict() | tuple():
            for key, entry in value.items() if isinstance(value, dict) else enumerate(value):
                yield from iter_statements(f"{name}[{key}]", entry, is_exhaustive)


def collect_reviewed_statements():
    """Map each statement to its name. Statements that are built on demand are sampled."""
    variables = dict(iter_module_variables())
    for table in LOCKED_TABLES:
        variables[f"backends.sql.drivers.mssql.build_row_lock({table})"] = build_row_lock(table)
    for table in housekeeping.get_expiring_tables():
        variables[f"saas.server.housekeeping.build_purge_statements({table})"] = (
            housekeeping.build_purge_statements(table)
        )
    for table in (stock, outbox):
        ranges = (
            erasure.build_keys_query(table, after=True),
            erasure.build_range_delete(table, after=True, before=True),
            erasure.build_skip_query(table, after=True),
            erasure.build_count_query(table, after=True),
        )
        variables[f"tenants.erasure({table})"] = ranges
    collected = {}
    for name, value in sorted(variables.items()):
        for statement_name, statement in iter_statements(name, value):
            collected.setdefault(statement, statement_name)
    return collected


@cache
def collect_all_statements():
    """Like `collect_reviewed_statements`, with all filter combinations and table erasures."""
    variables = dict(iter_module_variables())
    reads = erasure.build_keys_query, erasure.build_skip_query, erasure.build_count_query
    for table in erasure.get_tenant_tables():
        variables[f"tenants.erasure(all of {table})"] = (
            *(read(table, after=after) for read in reads for after in (False, True)),
            *(
                erasure.build_range_delete(table, after=after, before=before)
                for after, before in product((False, True), repeat=2)
            ),
        )
    collected = (
        entry for pair in variables.items() for entry in iter_statements(*pair, is_exhaustive=True)
    )
    return {statement: name for name, statement in collected} | collect_reviewed_statements()


def parse_executesql_call(statement):
    """Return the unquoted SQL and the parameter declarations of the sp_executesql call."""
    call = SqlServer.compile(statement).sql
    quoted = re.fullmatch(r"EXEC sp_executesql N'((?:[^']|'')*+)'(?:, N'([^']*)')?", call)
    return quoted[1].replace("''", "'"), quoted[2]


def render_migrations():
    output = io.StringIO()
    options = {"as_sql": True, "output_buffer": output, "mssql_batch_separator": ""}
    context = MigrationContext.configure(dialect=SqlServer.dialect, opts=options)
    with Operations.context(context):
        for script in reversed(list(ScriptDirectory(migrations.SCRIPT_DIRECTORY).walk_revisions())):
            script.module.upgrade()
    # A table's indexes are a set, so their order varies between runs.
    runs = groupby(output.getvalue().strip().split("\n\n"), key=lambda sql: " INDEX " in sql)
    statements = (sql for indexes, run in runs for sql in (sorted(run) if indexes else run))
    return "\n\n".join(statements).expandtabs(4)


def get_final_schema_text():
    """Return `render_migrations` with the final names, and without dropped tables."""
    text = render_migrations()
    for table, old_name, new_name in re.findall(r"sp_rename '(\w+)\.(\w+)', '?(\w+)", text):
        definition = re.search(rf"(?s)CREATE TABLE {table} \(.*?\n\)", text)[0]
        text = text.replace(definition, re.sub(rf"\b{old_name}\b", new_name, definition))
    for old_name, new_name in re.findall(r"sp_rename '(\w+)', '?(\w+)", text):
        text = re.sub(rf"\b{old_name}\b", new_name, text)
    for name in re.findall(r"DROP TABLE (\w+)", text):
        text = re.sub(rf"(?s)CREATE TABLE {name} \(.*?\n\)|ALTER TABLE {name} ", "", text)
    return text


def collect_session_sql():
    """Return the SQL that the driver sends outside a batch, such as session setup."""
    sql_start = re.compile(r"\s*(ALTER|BEGIN|DECLARE|EXEC|IF|SELECT|SET)\b")
    collected = {
        name: value
        for name, value in iter_module_variables()
        if ".mssql." in name and isinstance(value, str) and sql_start.match(value)
        if "{" not in value  # Templates are parsed only after formatting.
    }
    for termination in ("NO_WAIT", "ROLLBACK IMMEDIATE"):
        collected[f"snapshots, {termination}"] = snapshots._build_alter_sql("a]b", termination)
    assert any("SET XACT_ABORT ON" in sql for sql in collected.values())
    return collected
