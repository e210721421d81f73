"""Sends a pipeline of statements through psycopg's libpq layer, with a single wakeup.

psycopg's cursors can pipeline too, but are slower: see docs/reference/performance.md. All uses
of psycopg's undocumented API are in this module.
"""

import time
from contextlib import suppress
from itertools import count
from typing import Any

import orjson
import psycopg
from psycopg import pq
from psycopg.adapt import Transformer
from psycopg.errors import Diagnostic, error_from_result

from backends.concurrency import wait_for_socket
from backends.sql.statements import Compiled, Row

MAX_PREPARED = 500
"""Per connection. Further statements are planned on every execution."""
CANCEL_RETRY_SECONDS = 1

type Step = tuple[Compiled, list[bytes | None], bool]
"""The statement, its parameter values, and whether to return its rows."""

_IMPLICIT_COMMIT = (Compiled(""), False)


def encode_parameter(value: Any) -> bytes | None:
    if value is None:
        return None
    return _encode_array(value) if isinstance(value, list) else str(value).encode()


def _encode_array(values: list[int | str | None]) -> bytes:
    """Without escape sequences, the elements of a JSON array are also those of an array literal.

    psycopg's dumpers loop in Python, which costs more than their binary format saves the server.
    """
    elements = orjson.dumps(values)[1:-1]
    if b"\\" in elements:
        elements = ",".join(map(_encode_array_element, values)).encode()
    return b"{%b}" % elements


def _encode_array_element(value: int | str | None) -> str:
    if isinstance(value, str):
        return '"' + value.replace("\\", "\\\\").replace('"', '\\"') + '"'
    return "NULL" if value is None else str(value)


class Session:
    """A connection, and the statements that have been prepared on it."""

    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self.pgconn = connection.pgconn
        self.prepares = False
        self.locking_ms = 0.0
        """The total duration that the row-locking statements of the last `run` reported."""
        self._transformer = Transformer(connection)
        self._prepared: dict[str, bytes] = {}
        """Prepared statement names, by SQL text."""
        self._name_counter = count()
        self._connection = connection
        self._is_unreplicated = False
        connection.add_notice_handler(self._on_notice)

    def run(self, steps: list[Step], results: list[list[Row]], timeout_seconds: float) -> None:
        pgconn = self.pgconn
        self.locking_ms = 0.0
        pgconn.enter_pipeline_mode()
        expected = self._send_steps(steps)
        pgconn.pipeline_sync()
        while pgconn.flush():
            wait_for_socket(pgconn.socket, timeout_seconds, or_writable=True)
            pgconn.consume_input()
        pg_results = self._read_results(timeout_seconds)
        pgconn.exit_pipeline_mode()

        # A failed implicit commit adds a result after those of the steps.
        expected.append(_IMPLICIT_COMMIT)
        for pg_result, (compiled, purpose) in zip(pg_results, expected, strict=False):
            if pg_result.status == pq.ExecStatus.FATAL_ERROR:
                raise error_from_result(pg_result)
            if isinstance(purpose, bytes):
                self._prepared[compiled.sql] = purpose
            elif purpose:
                results.append(self._load_rows(pg_result, compiled.columns))
                if compiled.locks_rows:
                    self.locking_ms += float(pg_result.get_value(0, 0) or 0)
        if self._is_unreplicated:
            raise psycopg.OperationalError("the wait for the synchronous standby was cancelled")

    def cancel(self, timeout_seconds: float) -> None:
        """Cancel an abandoned `run`. The session is unusable afterwards."""
        deadline = time.monotonic() + timeout_seconds
        # Retry, because the server ignores a cancel that arrives between two statements.
        while (remaining_seconds := deadline - time.monotonic()) > 0:
            self._connection.cancel_safe(timeout=remaining_seconds)
            with suppress(TimeoutError):
                self._read_results(CANCEL_RETRY_SECONDS)
                return

    def _on_notice(self, notice: Diagnostic) -> None:
        # If the wait for the standby is cancelled, the commit succeeds with only a warning. That
        # has a generic SQLSTATE and localized text, so match on the source function.
        self._is_unreplicated |= notice.source_function == "SyncRepWaitForLSN"

    def _send_steps(self, steps: list[Step]) -> list[tuple[Compiled, bytes | bool]]:
        """Send `steps`. Return each result's purpose: the name prepared, or `needs_rows`."""
        expected: list[tuple[Compiled, bytes | bool]] = []
        pending_names: dict[str, bytes] = {}
        can_prepare = self.prepares and len(self._prepared) < MAX_PREPARED
        for compiled, values, needs_rows in steps:
            name = self._prepared.get(compiled.sql) or pending_names.get(compiled.sql)
            if name is None and can_prepare and not compiled.replan:
                name = pending_names[compiled.sql] = b"oncegate_%d" % next(self._name_counter)
                self.pgconn.send_prepare(name, compiled.sql.encode())
                expected.append((compiled, name))
            if name is None:
                self.pgconn.send_query_params(compiled.sql.encode(), values)
            else:
                self.pgconn.send_query_prepared(name, values)
            expected.append((compiled, needs_rows))
        return expected

    def _read_results(self, timeout_seconds: float) -> list[pq.abc.PGresult]:
        pgconn = self.pgconn
        pg_results: list[pq.abc.PGresult] = []
        while True:
            while pgconn.is_busy():
                wait_for_socket(pgconn.socket, timeout_seconds)
                pgconn.consume_input()
            pg_result = pgconn.get_result()
            if pg_result is None:
                if pgconn.status == pq.ConnStatus.BAD:
                    raise psycopg.OperationalError("the connection to PostgreSQL was lost")
            elif pg_result.status == pq.ExecStatus.PIPELINE_SYNC:
                return pg_results
            else:
                pg_results.append(pg_result)

    def _load_rows(self, pg_result: pq.abc.PGresult, columns: tuple[str, ...]) -> list[Row]:
        if not columns or not pg_result.ntuples:
            return []
        self._transformer.set_pgresult(pg_result)
        rows = self._transformer.load_rows(0, pg_result.ntuples, tuple)
        self._transformer.set_pgresult(None)
        return [dict(zip(columns, row, strict=True)) for row in rows]
