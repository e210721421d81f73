"""Helpers for commands: opening the service, translating errors and printing tables."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

import click
import orjson
from flask import Flask
from tabulate import tabulate

from backends.errors import DatabaseError, DatabaseUnavailable, LockTimeout
from backends.sql import Row
from config.settings import Settings, SettingsError
from saas.errors import Problem
from saas.migrations import find_schema_problem
from saas.request_metrics import RequestMetrics
from saas.service import Service
from tenants.callers import COMMAND_LINE, Caller

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")


@contextmanager
def translate_errors() -> Iterator[None]:
    """Convert expected exceptions to a one-line message and a non-zero exit status."""
    try:
        yield
    except (SettingsError, Problem) as error:
        message = str(error)
    except DatabaseUnavailable as error:
        message = f"The database can't be reached (ONCEGATE_DATABASE_URL): {error}"
    except DatabaseError as error:
        message = f"The database refused: {error}"
    except LockTimeout:
        message = "Something else holds a lock in the database. Try again."
    else:
        return
    raise click.ClickException(message)


def open_service(*, migrated: bool = True, all_tables: bool = True, **overrides: Any) -> Service:
    """Open the service, and close it when the command ends.

    `all_tables` imports every feature's models, which takes a quarter of a short command's time.
    """
    if all_tables:
        import_module("saas.app")
    settings = replace(Settings.from_environment(), **overrides)
    url = settings.database_url
    # Connecting would create an empty file, probably in the wrong directory.
    if migrated and url.get_backend_name() == "sqlite" and not Path(str(url.database)).exists():
        raise click.ClickException(
            f"There is no database at {url.database}. "
            "Run `oncegate migrate` to make one, or set ONCEGATE_DATABASE_URL."
        )
    service = Service(Flask(__name__), settings)
    click.get_current_context().call_on_close(service.close)
    if migrated and (problem := find_schema_problem(service.database)):
        raise click.ClickException(problem)
    return service


def create_cli_metrics() -> RequestMetrics:
    """Identify the command line as the caller, for the audit log."""
    return RequestMetrics(f"cli-{os.urandom(8).hex()}", caller=Caller(COMMAND_LINE))


def print_json(value: Any) -> None:
    click.echo(orjson.dumps(value, option=orjson.OPT_INDENT_2))


def print_table(rows: Sequence[Sequence[Any]], headers: Sequence[str] = ()) -> None:
    cells = [[_format_cell(value) for value in row] for row in rows]
    click.echo(tabulate(cells, headers, "simple" if headers else "plain", disable_numparse=True))


def print_record(record: Row, as_json: bool) -> None:
    if as_json:
        print_json(record)
    else:
        print_table([(name, get_display_value(record, name)) for name in record])


def get_display_value(record: Row, name: str) -> Any:
    """Show null `scopes` or `store_codes` as "all", because the usual dash would suggest none."""
    return "all" if name in ("scopes", "store_codes") and record[name] is None else record[name]


def _format_cell(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        return ", ".join(map(_format_cell, value))
    text = orjson.dumps(value).decode() if isinstance(value, dict) else str(value)
    # Escape control characters, to prevent terminal injection through tenants' text.
    escaped = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
    return "-" if value is None else escaped
