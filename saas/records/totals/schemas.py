"""Query and response schemas for totals."""

import re
from contextlib import suppress
from datetime import time
from typing import Any
from unicodedata import normalize
from zoneinfo import ZoneInfo

from marshmallow import ValidationError, fields, validates_schema

from backends.sql import Row
from saas.http.exports import ExportQuery
from saas.http.pagination import KeyCursor
from saas.values.base import InputField
from saas.values.codes import CodeField
from saas.values.numbers import AmountOutput, IntegerField
from saas.values.schemas import OutputSchema
from saas.values.text import to_ascii_digits, trim_text
from saas.values.times import DateField, TimeZoneField

MAX_DAYS = 366
CURSOR = KeyCursor("date", "store_code", "currency", "payment_method")

_TIME_OF_DAY = re.compile(
    r"(?P<hour>[0-9]{1,2}?)(?:(?:[:.]| ?h ?)?(?P<minute>[0-9]{2})(?::00)?)??"
    r" ?(?:h|(?P<meridiem>[ap])\.?m\.?)?"
)


class TimeOfDayField(InputField[time]):
    """A time in whole minutes, such as `04:00`, `4`, `0400`, `4.30`, `4h30` or `4 am`."""

    json_schema = {"type": "string", "description": "HH:MM. 00:00 by default."}  # noqa: RUF012

    def read(self, value: Any) -> time:
        text = to_ascii_digits(normalize("NFKC", trim_text(value)[:40])).lower()
        if match := _TIME_OF_DAY.fullmatch(text):
            hour, meridiem = int(match["hour"]), match["meridiem"]
            with suppress(ValueError):
                if not meridiem:
                    return time(hour, int(match["minute"] or 0))
                if 1 <= hour <= 12:
                    return time(hour % 12 + 12 * (meridiem == "p"), int(match["minute"] or 0))
        raise ValidationError("Must be a local time from 00:00 to 23:59, such as 04:00.")


class TotalsQuery(ExportQuery):
    first_day = DateField(data_key="from", required=True)
    last_day = DateField(data_key="to", required=True, metadata={"description": "Included."})
    time_zone = TimeZoneField(load_default=lambda: ZoneInfo("UTC"))
    day_starts_at = TimeOfDayField(load_default=lambda: time(0))
    store_code = CodeField()
    limit = IntegerField(
        1, 500, load_default=None, metadata={"description": "By default, all that fit."}
    )
    after = CURSOR

    @validates_schema
    def _validate_date_range(self, query: Row, **_: Any) -> None:
        if not 0 <= (query["last_day"] - query["first_day"]).days < MAX_DAYS:
            raise ValidationError(f"Must be from 0 to {MAX_DAYS - 1} days after `from`.", "to")


class TotalSchema(OutputSchema):
    date = fields.String(metadata={"format": "date"})
    store_code = fields.String()
    currency = fields.String()
    payment_method = fields.String()
    count = fields.Integer()
    amount = AmountOutput()
    refund_count = fields.Integer()
    refunded_amount = AmountOutput()
    net_amount = AmountOutput()
