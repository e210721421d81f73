"""The PostgreSQL driver, on psycopg. Each round trip is one pipeline."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import psycopg
import sqlalchemy as sa
from psycopg import pq
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.dialects.postgresql.psycopg import PGCompiler_psycopg, PGDialect_psycopg
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.pool import PoolProxiedConnection
from sqlalchemy.sql.compiler import SQLCompiler

from backends.errors import (
    ConcurrencyError,
    ConflictReason,
    DatabaseError,
    DatabaseUnavailable,
    LockTimeout,
    WriteRejected,
)
from backends.sql import blockers
from backends.sql.checks import get_elements
from backends.sql.constructs import JsonRows, NowMs, ScaledDecimal
from backends.sql.drivers.base import (
    CONNECT_TIMEOUT_SECONDS,
    LOCKS_PER_CONNECTION,
    RESPONSE_TIMEOUT_SECONDS,
    Driver,
    InlineConstants,
    RawStatement,
    RenderedSql,
    RoundTrip,
)
from backends.sql.drivers.libpq import Session, Step, encode_parameter
from backends.sql.drivers.postgresql_options import add_default_options, describe_tls_failure
from backends.sql.parameters import ROWS, ROWS_FIELD_PREFIX, TENANT_ID
from backends.sql.statements import BoundStatement, Compiled, Row, Statement
from config.certificates import export_system_ca_paths
from config.settings import SettingsError

WAITED_MS = "date_part('epoch', clock_timestamp() - statement_timestamp()) * 1000 AS waited_ms"

_CONFLICT_REASONS: dict[str, ConflictReason] = {
    "23514": "check_violation",
    "23505": "unique_violation",
    "22012": "lost_update",  # The division by zero in the guard that `render` adds.
    "40001": "lost_update",
    "40P01": "deadlock",
}
_TIMEOUTS = {"55P03", "57014"}
# Read-only, out of disk or memory, I/O error.
_WRITE_REJECTIONS = ("25006", "53", "58030")
# Connection error, authentication error, unknown database, shutdown, idle timeout.
_UNAVAILABLE_ERRORS = ("08", "28", "3D", "57", "25P03", *_WRITE_REJECTIONS)

_SESSION_INFO = Compiled(
    "SELECT pg_backend_pid(), current_setting('server_encoding')", columns=("pid", "encoding")
)
# At a stricter level, a read after acquiring a lock would miss the previous holder's commit.
_BEGIN = Compiled("BEGIN ISOLATION LEVEL READ COMMITTED")
_COMMIT = Compiled("COMMIT")
_ROLLBACK = Compiled("ROLLBACK")
_HAS_STANDBY = Compiled(
    "SELECT current_setting('synchronous_standby_names') <> '' AND NOT pg_is_in_recovery()",
    columns=("waits",),
)
# Only a commit that wrote WAL waits for the standby, which then also has all earlier commits.
_TOUCH_WAL = Compiled("SELECT pg_logical_emit_message(true, 'oncegate', '')")
# Transaction-local, so that they work behind PgBouncer. The third releases the locks of a node that
# is suspended or disconnected during a transaction.
_SET_TIMEOUTS = Compiled(
    "SELECT set_config('lock_timeout', $1, true), set_config('statement_timeout', $2, true),"
    " set_config('idle_in_transaction_session_timeout', '30s', true)"
)

# On an empty table all indexes have the same cost, so a point lookup may scan a tenant's rows.
# Autovacuum analyzes only once a minute, during which a new table can gain 100,000 rows.
_ANALYZE_DOUBLED_TABLES = sa.text("""
    DO $$ DECLARE grown regclass; BEGIN
        FOR grown IN
            SELECT oid FROM pg_class
            WHERE relkind = 'r' AND relnamespace <> CAST('pg_catalog' AS regnamespace)
            AND pg_table_is_visible(oid) AND pg_has_role(relowner, 'USAGE')
            AND pg_relation_size(oid) / 8192 > 2 * relpages + 4
        LOOP EXECUTE 'ANALYZE (SKIP_LOCKED) ' || grown; END LOOP;
    END $$
""")

# Without pg_read_all_stats, only the names are visible for another role's session.
_SESSIONS = RawStatement(
    sa.text("""
        SELECT pid, blocker, application_name = current_setting('application_name'),
            nullif(application_name, ''), CAST(usename AS text), host(client_addr), state,
            CAST(date_part('epoch', xact_start) * 1000 AS bigint)
        FROM pg_stat_activity LEFT JOIN LATERAL unnest(
            CASE WHEN wait_event_type = 'Lock' OR state IS NULL THEN pg_blocking_pids(pid) END
        ) AS blocker ON true
        WHERE datname = current_database()
    """).columns(*map(sa.column, blockers.Session._fields))
)

_LAST_SERIAL = RawStatement(
    sa.text("SELECT pg_sequence_last_value(pg_get_serial_sequence(:table, 'serial'))").columns(
        sa.column("serial")
    )
)
# A writer acquires this lock before its serial, and holds it until its commit is visible.
_WRITERS = RawStatement(
    sa.text("""
        SELECT virtualtransaction FROM pg_locks
        WHERE relation = to_regclass(:table) AND mode = 'RowExclusiveLock'
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
    """).columns(sa.column("transaction"))
)

# The lock table is server-wide. By default it is sized for 64 locks per connection, and overflows
# at about 15,000. One request may need 2,000. So a request for more than `LOCKS_PER_CONNECTION`
# first acquires a server permit. It also needs a tenant permit, so that one tenant's blocked
# requests cannot hold all of the server permits.
_SERVER_PERMITS = 5
_TENANT_PERMITS = 2
_PERMIT_NAMESPACE = 0x6F6E6365  # "once". Two-integer keys never collide with bigint keys.


def _build_semaphore_sql(count: int, namespace: str) -> str:
    """Return SQL that acquires any free one of `count` locks, or else blocks on one of them."""
    try_clauses = " ".join(
        f"WHEN pg_try_advisory_xact_lock({namespace}, {n}) THEN 1" for n in range(count)
    )
    wait = f"pg_advisory_xact_lock({namespace}, mod(pg_backend_pid(), {count}))"
    return f"CASE {try_clauses} WHEN {wait} IS NOT NULL THEN 1 END = 1"


_LOCK_ALL = f"""
    SELECT count(pg_advisory_xact_lock(name)) AS locks, {WAITED_MS}
    FROM unnest(CAST(:names AS bigint[])) AS name
"""
_TENANT_PERMIT = _build_semaphore_sql(_TENANT_PERMITS, "hashint8(:tenant_id)")
_SERVER_PERMIT = _build_semaphore_sql(_SERVER_PERMITS, str(_PERMIT_NAMESPACE))
_NAMED_LOCKS = RawStatement(sa.text(_LOCK_ALL).columns(sa.column("locks"), sa.column("waited_ms")))
_MANY_NAMED_LOCKS = RawStatement(
    sa.text(f"{_LOCK_ALL} WHERE (SELECT CASE WHEN {_TENANT_PERMIT} THEN {_SERVER_PERMIT} END)")
    .bindparams(TENANT_ID)
    .columns(sa.column("locks"), sa.column("waited_ms"))
)


@cache
def _build_row_lock(table: sa.Table) -> Statement:
    """The lateral join does one index seek per key, in the order of `keys`. See `_Compiler`."""
    key_type = "integer" if isinstance(table.c.id.type, sa.Integer) else "text"
    return RawStatement(
        sa.text(f"""
            SELECT count(*) AS locks, {WAITED_MS}
            FROM unnest(CAST(:keys AS {key_type}[])) AS requested_id, LATERAL (
                SELECT FROM {table.name}
                WHERE tenant_id = (SELECT :tenant_id) AND id = requested_id FOR UPDATE
            ) AS locked
        """)
        .bindparams(TENANT_ID)
        .columns(sa.column("locks"), sa.column("waited_ms")),
        replan=key_type == "text",  # Record tables grow. `lock_slots` has a fixed size per tenant.
    )


class _Compiler(InlineConstants, PGCompiler_psycopg):
    def visit_eq_binary(self, binary: sa.BinaryExpression[Any], operator: Any, **kw: Any) -> str:
        """Hide the tenant id from the planner in a subquery, unless the statement has `replan`.

        A tenant that is missing from the statistics is estimated at zero rows, and any index that
        starts with `tenant_id` would then cost the same as the primary key.
        """
        left, right = self.process(binary.left, **kw), self.process(binary.right, **kw)
        is_hidden = binary.right is TENANT_ID and not self.execution_options.get("replan")
        return f"{left} = (SELECT {right})" if is_hidden else f"{left} = {right}"


class _Dialect(PGDialect_psycopg):
    statement_compiler = _Compiler


class PostgreSQL(Driver):
    dialect = _Dialect(paramstyle="numeric_dollar")  # type: ignore[no-untyped-call]
    errors = (psycopg.Error, TimeoutError)
    refresh_statistics = RawStatement(_ANALYZE_DOUBLED_TABLES)

    def __init__(self) -> None:
        export_system_ca_paths()

    @classmethod
    def render(cls, compiled: SQLCompiler, guarded: bool, locks_rows: bool) -> RenderedSql:
        sql, parameters = super().render(compiled, guarded, locks_rows)
        if locks_rows:
            parameters += ("expect",) * guarded
            count = f"1 / (count(*) = ${len(parameters)})::int AS guard" if guarded else "count(*)"
            sql = f"WITH changed AS ({sql} RETURNING 1) SELECT {WAITED_MS}, {count} FROM changed"
        return sql, parameters

    @classmethod
    def build_insert_if_absent(cls, table: sa.Table, rows: sa.Subquery) -> sa.Insert:
        """Also locks the existing rows, so that all rows are locked in input order."""
        last_column = table.c[rows.c.keys()[-1]]
        statement = insert(table).from_select(rows.c.keys(), sa.select(rows))
        no_change = {last_column: last_column}
        return statement.on_conflict_do_update(table.primary_key, set_=no_change, where=sa.false())

    @classmethod
    def build_named_locks(cls, names: list[bytes]) -> list[BoundStatement]:
        statement = _NAMED_LOCKS if len(names) <= LOCKS_PER_CONNECTION else _MANY_NAMED_LOCKS
        return [statement(names=[int.from_bytes(name, signed=True) for name in names])]

    @classmethod
    def build_row_locks(cls, table: sa.Table, ids: list[Any]) -> list[BoundStatement]:
        return [_build_row_lock(table)(keys=ids)]

    @classmethod
    def build_writer_queries(cls, table: sa.Table) -> tuple[BoundStatement, BoundStatement]:
        return _LAST_SERIAL(table=str(table)), _WRITERS(table=str(table))

    def connect(self, arguments: Sequence[Any], options: Row, info: Row) -> Any:
        defaults = {
            "connect_timeout": CONNECT_TIMEOUT_SECONDS,
            "application_name": blockers.APPLICATION_NAME,
        }
        options = add_default_options({**defaults, **options, "client_encoding": "utf8"})
        try:
            connection: Any = psycopg.connect(
                *arguments, **options, autocommit=True, prepare_threshold=None
            )
        except psycopg.OperationalError as error:
            if message := describe_tls_failure(error):
                raise DatabaseUnavailable(message) from None
            raise
        session = info["session"] = Session(connection)
        results: list[list[Row]] = []
        try:
            # A pooler handles the login itself, so this may be the first wait for the server.
            session.run([(_SESSION_INFO, [], True)], results, CONNECT_TIMEOUT_SECONDS)
            pid, encoding = results[0][0].values()
            if encoding != "UTF8":
                raise SettingsError(f"The database's encoding must be UTF8, and is {encoding}.")
        except BaseException:
            connection.close()
            raise
        # A pooler reports a synthetic backend pid. It may route each transaction to another server
        # connection, which would lack our prepared statements.
        session.prepares = pid == connection.info.backend_pid
        info["session_id"] = pid if session.prepares else None
        return connection

    def list_sessions(self, read: Callable[[BoundStatement], list[Row]]) -> list[blockers.Session]:
        return [blockers.Session(**row) for row in read(_SESSIONS())]

    def send(self, connection: PoolProxiedConnection, round_trip: RoundTrip) -> None:
        # A pipeline is an implicit transaction, so a single round trip needs no BEGIN.
        needs_begin = round_trip.begin and not round_trip.commit
        steps: list[Step] = [(_BEGIN, [], False)] if needs_begin else []
        lock_ms, statement_ms = round_trip.lock_timeout_ms, round_trip.statement_timeout_ms
        if round_trip.calls:
            steps.append((_SET_TIMEOUTS, [b"%d" % lock_ms, b"%d" % statement_ms], False))
        for statement, params in round_trip.calls:
            compiled = self.compile(statement)
            values = round_trip.build_values(compiled, params)
            steps.append((compiled, [encode_parameter(value) for value in values], True))
        if round_trip.commit and not round_trip.begin:
            steps.append((_COMMIT, [], False))
        # The server enforces the timeouts per statement, but responds only after the last. Allow
        # for two lock waits, not one per call: an unresponsive server would block a long batch for
        # minutes.
        timeout_seconds = (statement_ms + lock_ms * (len(round_trip.calls) > 1)) / 1000
        session = connection.info["session"]
        session.run(steps, round_trip.results, timeout_seconds + RESPONSE_TIMEOUT_SECONDS)
        if session.locking_ms:
            locking_calls = [call for call in round_trip.calls if self.compile(call[0]).locks_rows]
            round_trip.add_lock_wait(session.locking_ms, locking_calls)

    def rollback(self, connection: PoolProxiedConnection) -> None:
        session = connection.info["session"]
        if session.pgconn.transaction_status != pq.TransactionStatus.IDLE:
            session.run([(_ROLLBACK, [], False)], [], RESPONSE_TIMEOUT_SECONDS)

    def wait_for_replication(
        self, connection: PoolProxiedConnection, timeout_seconds: float
    ) -> None:
        session = connection.info["session"]
        steps: list[Step] = [(_HAS_STANDBY, [], True)]
        if session.pgconn.transaction_status != pq.TransactionStatus.IDLE:
            steps.insert(0, (_ROLLBACK, [], False))
        results: list[list[Row]] = []
        session.run(steps, results, RESPONSE_TIMEOUT_SECONDS)
        if results[0][0]["waits"]:
            session.run([(_TOUCH_WAL, [], False)], [], timeout_seconds + RESPONSE_TIMEOUT_SECONDS)

    def is_busy(self, connection: PoolProxiedConnection) -> bool:
        # A backend that is waiting for a standby ignores timeouts and client disconnects.
        status: int = connection.info["session"].pgconn.transaction_status
        return status == pq.TransactionStatus.ACTIVE

    def cancel(self, connection: PoolProxiedConnection) -> None:
        connection.info["session"].cancel(CONNECT_TIMEOUT_SECONDS)

    def translate_error(self, error: Exception) -> Exception:
        sqlstate = getattr(error, "sqlstate", None) or "08000"
        if sqlstate in _CONFLICT_REASONS:
            return ConcurrencyError(_CONFLICT_REASONS[sqlstate])
        if sqlstate in _TIMEOUTS:
            return LockTimeout()
        first_line = str(error).partition("\n")[0]
        # An ERROR has rolled back. A PANIC, as on a full WAL, may follow the commit.
        severity = error.diag.severity_nonlocalized if isinstance(error, psycopg.Error) else None
        if sqlstate.startswith(_WRITE_REJECTIONS) and severity == "ERROR":
            return WriteRejected(first_line)
        if sqlstate.startswith(_UNAVAILABLE_ERRORS):
            return DatabaseUnavailable(first_line or "PostgreSQL is not responding")
        # Messages of class 42 describe only the SQL. Others may contain a parameter value.
        detail = first_line if sqlstate.startswith("42") else type(error).__name__
        return DatabaseError(f"PostgreSQL error {sqlstate}: {detail}")


@compiles(NowMs, "postgresql")
def _compile_now_ms(element: NowMs, compiler: SQLCompiler, **kw: Any) -> str:
    return "CAST(date_part('epoch', statement_timestamp()) * 1000 AS bigint)"


@compiles(ScaledDecimal, "postgresql")
def _compile_scaled_decimal(element: ScaledDecimal, compiler: SQLCompiler, **kw: Any) -> str:
    return f"CAST(CAST({compiler.process(element.clauses, **kw)} AS numeric) * 10000 AS bigint)"


@compiles(JsonRows, "postgresql")
def _compile_json_rows(element: JsonRows, compiler: SQLCompiler, **kw: Any) -> str:
    quote = compiler.preparer.quote
    tenant = f"{compiler.process(TENANT_ID)} AS tenant_id, " if element.has_implicit_tenant else ""
    if _can_use_arrays(element, compiler.statement):
        # In the select list they advance together. In FROM, each would fill a tuple store first.
        columns = (
            f"unnest({_compile_array(field, compiler)}) AS {quote(field.name)}"
            for field in element.fields
        )
        return f"SELECT {tenant}{', '.join(columns)}"
    # The LIMIT gives the planner a row estimate. It also hides that `tenant_id` is constant, which
    # with stale statistics can lead to a scan of the tenant's rows for each input row.
    source = f"CAST({compiler.process(ROWS)} AS json)"
    fields = ", ".join(
        f"{quote(field.name)} {field.type.compile(compiler.dialect)}" for field in element.fields
    )
    return (
        f"SELECT {tenant}* FROM json_to_recordset({source}) AS fields({fields}) "
        f"LIMIT json_array_length({source})"
    )


def _can_use_arrays(rows: JsonRows, statement: Any) -> bool:
    """Return whether `statement` is an insert that reads no table, and `rows` has only scalars.

    An array for each field is cheaper to parse than JSON. A join keeps JSON, whose estimate is at
    most 100 rows: with the true count of an array, the planner would prefer to scan the table.
    """
    if not isinstance(statement, sa.Insert) or statement.select is None:
        return False
    if any(isinstance(element, sa.Table) for element in get_elements(statement.select)):
        return False
    return all(isinstance(field.type, sa.Integer | sa.String) for field in rows.fields)


def _compile_array(field: sa.ColumnElement[Any], compiler: SQLCompiler) -> str:
    """The cast has no length: a cast would truncate a long value, which the insert rejects."""
    parameter = compiler.process(sa.bindparam(f"{ROWS_FIELD_PREFIX}{field.name}"))
    if isinstance(field.type, sa.Integer):
        return f"CAST({parameter} AS bigint[])"
    return f'CAST({parameter} AS text[]) COLLATE "C"'
