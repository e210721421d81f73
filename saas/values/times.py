"""Timestamps: RFC 3339 in the API, milliseconds since the Unix epoch internally."""

import re
import time
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from functools import cache, lru_cache
from importlib.resources import files
from typing import Any
from unicodedata import normalize
from zoneinfo import ZoneInfo

from marshmallow import ValidationError, fields

from saas.values.base import InputField
from saas.values.text import to_ascii_digits, trim_text

FIRST_YEAR, LAST_YEAR = 1971, 2999
"""Excludes the years 1, 1970 and 9999, which clients send for a missing timestamp."""

_EPOCH = datetime.fromtimestamp(0, UTC)
_MILLISECOND = timedelta(milliseconds=1)
_YEAR_FIRST = re.compile(r"([0-9]{4})[-/.]([0-9]{1,2})[-/.]([0-9]{1,2})")
# `fromisoformat` alone would parse 09.30 as 09:00, and ignore a PM. It treats 24:00 as the end of
# a day, but Java's `kk` format uses it for the start.
_LOCAL_AND_OFFSET = re.compile(
    r"([0-9W-]{7,10}[T ](?!24)\d\d(?::?\d\d(?::?\d\d(?:[.,]\d+)?)?)?)"
    r" ?(Z|[+-]\d\d(?::?[0-5]\d){0,2})"
)
_UNESCAPED_PLUS = re.compile(r"(:\d\d(?:\.\d+)?) (\d\d:?\d\d)$")


@lru_cache(maxsize=4)
def _format_seconds(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))


@lru_cache(maxsize=64)  # A record and its event repeat one timestamp, as do a batch's records.
def format_timestamp(ms: int) -> str:
    return f"{_format_seconds(ms // 1000)}.{ms % 1000:03d}Z"


class TimestampOutput(fields.String):
    """Serializes epoch milliseconds as RFC 3339."""

    json_schema = {"type": "string", "format": "date-time"}  # noqa: RUF012

    def _serialize(self, value: Any, attr: Any, obj: Any, **kwargs: Any) -> str | None:
        return None if value is None else format_timestamp(value)


def convert_to_zone(text: str, zone: ZoneInfo) -> datetime | None:
    """Parse the result of `format_timestamp`. Return `None` if `datetime` cannot represent it."""
    try:
        return datetime.fromisoformat(text).astimezone(zone)
    except ValueError, OverflowError:
        return None


def to_epoch_ms(timestamp: datetime) -> int:
    return (timestamp - _EPOCH) // _MILLISECOND


def _parse_timestamp(value: Any) -> datetime:
    if match := _LOCAL_AND_OFFSET.fullmatch(to_ascii_digits(trim_text(value)).upper()):
        with suppress(ValueError):
            return datetime.fromisoformat("".join(match.groups()))
    raise ValidationError("Must be an RFC 3339 time with an offset, such as 2027-01-31T09:30:00Z.")


def _validate_year(day: date) -> None:
    if not FIRST_YEAR <= day.year <= LAST_YEAR:
        raise ValidationError(f"Must be in the years {FIRST_YEAR} to {LAST_YEAR}.")


class TimeBoundField(InputField[int]):
    """A filter bound, rounded up to a whole millisecond."""

    json_schema = TimestampOutput.json_schema

    def read(self, value: Any) -> int:
        # In a query string, the + of an offset arrives as a space.
        text = _UNESCAPED_PLUS.sub(r"\1+\2", trim_text(value))
        return -((_EPOCH - _parse_timestamp(text)) // _MILLISECOND)


class TimestampField(TimeBoundField):
    """An event time, rounded down to a whole millisecond so that its date does not change."""

    def read(self, value: Any) -> int:
        _validate_year(timestamp := _parse_timestamp(value))
        return to_epoch_ms(timestamp)


class DateField(InputField[date]):
    json_schema = {"type": "string", "format": "date"}  # noqa: RUF012

    def read(self, value: Any) -> date:
        match = _YEAR_FIRST.fullmatch(to_ascii_digits(normalize("NFKC", trim_text(value)[:40])))
        with suppress(ValueError):
            if match:
                _validate_year(day := date(*map(int, match.groups())))
                return day
        raise ValidationError("Must be a date with the year first, such as 2027-01-31.")


@cache
def _load_zone_names() -> dict[str, str]:
    return {name.lower(): name for name in files("tzdata").joinpath("zones").read_text().split()}


@cache
def _load_zone(name: str) -> ZoneInfo:
    """`ZoneInfo(name)` would prefer the host's files, which may be stale or differ by node."""
    with files("tzdata.zoneinfo").joinpath(name).open("rb") as file:
        return ZoneInfo.from_file(file, key=name)


class TimeZoneField(InputField[ZoneInfo]):
    json_schema = {"type": "string", "description": "An IANA name. UTC by default."}  # noqa: RUF012

    def read(self, value: Any) -> ZoneInfo:
        name = trim_text(value).lower()
        # A space stands for the _ of New_York, or for a + that was unescaped in a query string.
        for candidate in (name.replace(" ", "_"), name.replace(" ", "+")):
            if candidate in _load_zone_names():
                return _load_zone(_load_zone_names()[candidate])
        raise ValidationError("Must be an IANA time zone, such as Asia/Taipei.")
