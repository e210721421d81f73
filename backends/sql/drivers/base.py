"""The driver interface: compile statements, send them in batches, and translate errors."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import orjson
from sqlalchemy import BindParameter, ClauseElement, Dialect, Insert, Subquery, Table, tuple_
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.pool import PoolProxiedConnection
from sqlalchemy.sql.compiler import SQLCompiler

from backends.errors import DatabaseUnavailable
from backends.sql.blockers import Session
from backends.sql.constructs import (
    InsertIfAbsent,
    Likely,
    TupleGreaterThan,
    build_insert_where_not_exists,
)
from backends.sql.parameters import ROWS_FIELD_PREFIX
from backends.sql.statements import BoundStatement, Compiled, Row, Sql, Statement

CONNECT_TIMEOUT_SECONDS = 5
RESPONSE_TIMEOUT_SECONDS = 5
"""A server that has not responded this long after the statement timeout is presumed dead."""
LOCKS_PER_CONNECTION = 48
"""One connection's quota of named locks. PostgreSQL sizes its lock table for 64 each."""
STATEMENT_COST_MS, ROW_COST_MS = 1, 0.1
"""Upper estimates of execution time without lock waits, which no server reports separately."""

_SUPPORTED_TYPES = frozenset({str, int, list, type(None)})

type RenderedSql = tuple[str, tuple[str, ...]]
"""The SQL text and its parameter names, in order."""


class DatabaseNotPrepared(DatabaseUnavailable):
    """The database lacks a setting that `Driver.prepare` applies. The message has the remedy."""


class RawStatement(Statement):
    """Dialect-specific SQL text, which is exempt from the tenant scope check."""

    def __init__(self, sql: ClauseElement, *, replan: bool = False) -> None:
        super().__init__(sql, across_tenants=True, replan=replan)


@dataclass(slots=True)
class RoundTrip:
    """Calls that are sent to the database together, and their results."""

    calls: Sequence[BoundStatement]
    tenant_id: int | None
    begin: bool
    commit: bool
    lock_timeout_ms: int
    statement_timeout_ms: int
    results: list[list[Row]] = field(default_factory=list)
    """The rows of each call. After an error, only those of the preceding calls."""
    waited_ms: float = 0.0
    """The lock wait that the driver measured."""

    def add_lock_wait(self, elapsed_ms: float, calls: Sequence[BoundStatement]) -> None:
        """Add the part of `elapsed_ms` that exceeds the estimated execution time of `calls`."""
        execution_ms = sum(
            STATEMENT_COST_MS + ROW_COST_MS * len(params.get("rows", ())) for _, params in calls
        )
        self.waited_ms += max(elapsed_ms - execution_ms, 0)

    def build_values(self, compiled: Compiled, params: Row) -> list[Any]:
        """Return the parameter values in order. `self` supplies the tenant id and the timeouts."""
        values: list[Any] = []
        for name in compiled.parameters:
            if name == "tenant_id":
                values.append(self.tenant_id)
            elif name == "lock_timeout_ms":
                values.append(self.lock_timeout_ms)
            elif name == "statement_timeout_ms":
                values.append(self.statement_timeout_ms)
            elif name == "rows":
                values.append(orjson.dumps(params[name]).decode())
            elif name.startswith(ROWS_FIELD_PREFIX):
                field_name = name.removeprefix(ROWS_FIELD_PREFIX)
                values.append([row.get(field_name) for row in params["rows"]])
            elif type(value := params[name]) in _SUPPORTED_TYPES:
                values.append(value)
            else:  # The drivers would store other types inconsistently.
                raise TypeError(f"{name} is a {type(value).__name__}: give a str or an int")
        return values


class InlineConstants(SQLCompiler):
    """Compiles constants as literals: a partial index is not used for `status = ?`."""

    def visit_bindparam(self, bindparam: BindParameter[Any], *args: Any, **kw: Any) -> Any:
        kw["literal_binds"] = not bindparam.required
        return super().visit_bindparam(bindparam, *args, **kw)  # type: ignore[no-untyped-call]


class Driver(ABC):
    dialect: ClassVar[Dialect]
    """Used only to compile."""
    errors: ClassVar[tuple[type[Exception], ...]]
    """The exception types that `translate_error` accepts."""
    can_merge: ClassVar[bool] = True
    """Whether merging many calls of one statement is faster. See `merging`."""
    refresh_statistics: ClassVar[Statement | None] = None
    """For a server that would otherwise keep the plans that it cached for an empty table."""
    max_overflow: ClassVar[int] = 0
    """The number of overflow connections allowed beyond the pool size. They are not pooled."""
    has_single_writer: ClassVar[bool] = False
    """Whether a single write lock covers the whole database."""

    @classmethod
    def compile(cls, statement: Sql) -> Compiled:
        if cls not in statement.compiled:
            sql = statement.sql
            locks_rows = statement.guarded or isinstance(sql, InsertIfAbsent)
            if isinstance(sql, InsertIfAbsent):
                sql = cls.build_insert_if_absent(sql.table, sql.rows)
            compiler = sql.compile(dialect=cls.dialect)
            assert isinstance(compiler, SQLCompiler)
            text, parameters = cls.render(compiler, statement.guarded, locks_rows)
            columns = tuple(map(str, getattr(sql, "selected_columns", {}).keys()))
            statement.compiled[cls] = Compiled(
                text, parameters, columns, statement.guarded, statement.replan, locks_rows
            )
        return statement.compiled[cls]

    @classmethod
    def render(cls, compiled: SQLCompiler, guarded: bool, locks_rows: bool) -> RenderedSql:
        return compiled.string, tuple(compiled.positiontup or ())

    @classmethod
    def build_insert_if_absent(cls, table: Table, rows: Subquery) -> Insert:
        return build_insert_where_not_exists(table, rows)

    @classmethod
    @abstractmethod
    def build_named_locks(cls, names: list[bytes]) -> list[BoundStatement]:
        """Return calls that acquire advisory locks on the 8-byte `names`, in order."""

    @classmethod
    @abstractmethod
    def build_row_locks(cls, table: Table, ids: list[Any]) -> list[BoundStatement]:
        """Return calls that lock the tenant's rows with `ids`, in order."""

    @classmethod
    def build_writer_queries(cls, table: Table) -> tuple[BoundStatement, BoundStatement] | None:
        """Return queries for the last `serial` of `table`, and for its uncommitted writers.

        Only a server whose queries read deleted rows under an old snapshot needs them.
        """
        return None

    def get_engine_options(self) -> dict[str, Any]:
        return {}

    def prepare(self, arguments: Sequence[Any], options: Row) -> None:  # noqa: B027 (optional)
        """Apply the database settings that `connect` requires. Called before a migration."""

    @abstractmethod
    def connect(self, arguments: Sequence[Any], options: Row, info: Row) -> Any:
        """Open a DB-API connection in autocommit mode, from SQLAlchemy's connect arguments.

        `info` has the connection's lifetime. Set `info["session_id"]` if it is known.
        """

    @abstractmethod
    def list_sessions(self, read: Callable[[BoundStatement], list[Row]]) -> list[Session]:
        """Return the sessions that are visible to our login, with their blockers."""

    @abstractmethod
    def send(self, connection: PoolProxiedConnection, round_trip: RoundTrip) -> None:
        """Run the calls in order, appending to `round_trip.results`. Stop at the first error."""

    @abstractmethod
    def rollback(self, connection: PoolProxiedConnection) -> None:
        """Roll back the open transaction, if there is one."""

    def wait_for_replication(  # noqa: B027 (optional)
        self, connection: PoolProxiedConnection, timeout_seconds: float
    ) -> None:
        """Wait for the standby, on a server where a commit is visible before it is replicated."""

    def is_busy(self, connection: PoolProxiedConnection) -> bool:
        """Whether the server would keep running an abandoned query after the connection closed."""
        return False

    def cancel(self, connection: PoolProxiedConnection) -> None:  # noqa: B027 (optional)
        """Cancel the abandoned query, and wait at most a few seconds for it to stop."""

    def release(self, connection: PoolProxiedConnection) -> None:  # noqa: B027 (optional)
        """Called when `connection` is returned to the pool or discarded."""

    @abstractmethod
    def translate_error(self, error: Exception) -> Exception:
        """Convert a driver exception to one of `backends.errors`."""


@compiles(TupleGreaterThan)
def _compile_tuple_comparison(element: TupleGreaterThan, compiler: SQLCompiler, **kw: Any) -> str:
    left, right = zip(*element.pairs, strict=True)
    return compiler.process(tuple_(*left) > tuple_(*right), **kw)


@compiles(Likely)
def _compile_likely(element: Likely, compiler: SQLCompiler, **kw: Any) -> str:
    return compiler.process(element.clauses, **kw)
