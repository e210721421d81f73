"""The SQL Server driver: opens connections and sends batches."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

import pymssql
from sqlalchemy.pool import PoolProxiedConnection

from backends.sql.blockers import Session
from backends.sql.drivers.base import RESPONSE_TIMEOUT_SECONDS, RoundTrip
from backends.sql.drivers.mssql import snapshots
from backends.sql.drivers.mssql.batches import ROLLBACK, BatchWriter
from backends.sql.drivers.mssql.connections import ERRORS, Connection, ResultSets
from backends.sql.drivers.mssql.errors import translate_error
from backends.sql.drivers.mssql.sessions import SESSIONS
from backends.sql.statements import BoundStatement, Row
from config.certificates import export_system_ca_paths


class SqlServer(BatchWriter):
    errors = ERRORS

    def __init__(self) -> None:
        export_system_ca_paths()

    def get_engine_options(self) -> dict[str, Any]:
        # Otherwise SQLAlchemy queries the catalog, which a running migration has locked.
        return {"supports_comments": False}

    def prepare(self, arguments: Sequence[Any], options: Row) -> None:
        try:
            snapshots.enable_snapshot_reads(partial(Connection, arguments, options))
        except ERRORS as error:
            raise translate_error(error) from None

    def connect(self, arguments: Sequence[Any], options: Row, info: Row) -> Any:
        connection = Connection(arguments, options)
        try:
            info["session_id"] = snapshots.begin_session(connection)
        except BaseException:
            connection.close()
            raise
        return connection

    def list_sessions(self, read: Callable[[BoundStatement], list[Row]]) -> list[Session]:
        return [Session(**row) for row in read(SESSIONS())]

    def send(self, connection: PoolProxiedConnection, round_trip: RoundTrip) -> None:
        statement_seconds = math.ceil(round_trip.statement_timeout_ms / 1000)
        call_count = max(len(round_trip.calls), 1)
        timeout_seconds = statement_seconds * call_count + RESPONSE_TIMEOUT_SECONDS
        sql, values = self.build_batch(round_trip)
        result_sets: ResultSets = []
        try:
            _unwrap_connection(connection).run(sql, timeout_seconds, values, result_sets)
        finally:
            for statement, _ in round_trip.calls:
                columns = self.compile(statement).columns
                if columns and not result_sets:
                    break
                rows = result_sets.pop(0) if columns else []
                round_trip.results.append([dict(zip(columns, row, strict=True)) for row in rows])
        timed_calls = [call for call in round_trip.calls if self._is_timed(round_trip, call[0])]
        if timed_calls and result_sets:
            round_trip.add_lock_wait(result_sets.pop(0)[0][0] / 1000, timed_calls)
        if result_sets != [[("done",)]]:
            raise pymssql.InterfaceError("SQL Server's response was truncated")

    def rollback(self, connection: PoolProxiedConnection) -> None:
        _unwrap_connection(connection).run(ROLLBACK, RESPONSE_TIMEOUT_SECONDS)

    def translate_error(self, error: Exception) -> Exception:
        return translate_error(error)


def _unwrap_connection(connection: PoolProxiedConnection) -> Connection:
    return cast("Connection", connection.dbapi_connection)
