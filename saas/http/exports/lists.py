"""Serves a list endpoint as a page of JSON, or whole as a download."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import wraps
from typing import Any, NamedTuple

from marshmallow import Schema, ValidationError, validates_schema

from backends.sql import Row
from saas.http.api import Context, Handler
from saas.http.exports.csv_format import build_csv_download
from saas.http.exports.download import Download
from saas.http.exports.xlsx_format import build_xlsx_download
from saas.http.pagination import Page, build_row_encoder, fill_page, get_id_cursor
from saas.values.codes import ChoiceField
from saas.values.times import TimeZoneField

_DOWNLOAD_BUILDERS = {"csv": build_csv_download, "xlsx": build_xlsx_download}


class ExportQuery(Schema):
    """A subclass whose handler needs `time_zone` declares that field again."""

    format = ChoiceField(
        ("json", *_DOWNLOAD_BUILDERS),
        metadata={"description": "`csv` and `xlsx` export every page."},
    )
    time_zone = TimeZoneField(
        metadata={"description": "The IANA zone of times in `csv` and `xlsx`. UTC by default."},
    )
    time_zone.attribute = "export_time_zone"  # The key in `params`, which no handler receives.

    @validates_schema
    def _validate_time_zone(self, query: Row, **_: Any) -> None:
        if "export_time_zone" in query and query.get("format") not in _DOWNLOAD_BUILDERS:
            message = "Requires `format=csv` or `format=xlsx`. Times in JSON are in UTC."
            raise ValidationError(message, "time_zone")


class ExportRows(NamedTuple):
    """All the rows of a list, read lazily."""

    rows: Iterable[Row]
    get_cursor: Callable[[Row], str] = get_id_cursor


def add_exports(schema: Schema) -> Callable[[Callable[[Context], ExportRows]], Handler]:
    """Serve a handler's `ExportRows` as a `Page` or a `Download`.

    Its query must be an `ExportQuery`. For xlsx, the handler is called twice.
    """

    def wrap_handler(find_rows: Callable[[Context], ExportRows]) -> Handler:
        @wraps(find_rows)
        def handle_list(context: Context) -> Page | Download:
            params = context.params
            build_download = _DOWNLOAD_BUILDERS.get(params.pop("format", "json"))
            if build_download is None:
                rows, get_cursor = find_rows(context)
                return fill_page(rows, params["limit"], build_row_encoder(schema), get_cursor)

            def read_rows() -> Iterable[Row]:
                # The first query is small, as rows may be large.
                return find_rows(replace(context, params=params | {"limit": 1})).rows

            return build_download(read_rows, schema, params.pop("export_time_zone", None))

        return handle_list

    return wrap_handler
