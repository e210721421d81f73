"""Numeric fields. Values are parsed exactly, and never converted to `float`."""

import re
from decimal import Decimal
from typing import Any, Unpack

from marshmallow import ValidationError, fields

from saas.values.base import FieldOptions, InputField
from saas.values.currencies import DECIMALS
from saas.values.text import to_ascii_digits, trim_text

SCALE = 4
"""The maximum decimals of an amount or quantity. Quantities are stored in ten-thousandths."""

_QUANTUM = Decimal(1).scaleb(-SCALE)
_FLOAT_TOLERANCE = Decimal("1e-7")
"""Absorbs a client's floating-point error, such as 440.90000000000003 for 440.90."""
_DECIMAL_PATTERN = re.compile(r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)")
_FAST_PATH_PATTERN = re.compile(r"([0-9]{1,9})(?:\.([0-9]{1,4}))?")
"""Matches text within the limits of every field, which can skip the range checks."""
_AMBIGUOUS_PATTERN = re.compile(r"\+?([1-9][0-9]{0,2})\.([0-9]{3})")
"""Many locales write ten thousand as 10.000."""
# Full-width forms and the Arabic decimal point. Not all of NFKC, which would read 1² as 12.
_TO_ASCII = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | {0x66B: ord(".")}
_NUMBER = {"type": ["string", "number"], "pattern": r"^[0-9]+(\.[0-9]+)?$", "minimum": 0}
_NUMBER_OR_ALL = r"^([0-9]+(\.[0-9]+)?|all)$"


def _to_ascii(value: Any) -> str:
    text = trim_text(value)
    return text if text.isascii() else to_ascii_digits(text.translate(_TO_ASCII))


def _parse_decimal(value: Any) -> Decimal:
    if type(value) is int or isinstance(value, Decimal):
        return Decimal(value)
    if isinstance(value, str) and _DECIMAL_PATTERN.fullmatch(text := _to_ascii(value)):
        return Decimal(text)
    raise ValidationError(
        'Must be a number such as 1234.5 or "1234.5": a point for decimals, and no separators.'
    )


def _parse_amount(value: Any, max_digits: int) -> int | Decimal:
    """Return ten-thousandths, or the unscaled number if it has more than `SCALE` decimals."""
    if type(value) is str and (match := _FAST_PATH_PATTERN.fullmatch(value)):
        return int(match[1] + (match[2] or "").ljust(SCALE, "0"))
    number = _parse_decimal(value)
    if isinstance(value, Decimal) and -1 < number < 10**max_digits:  # A JSON number, not a string.
        nearest = number.quantize(_QUANTUM)
        if nearest - _FLOAT_TOLERANCE <= number <= nearest + _FLOAT_TOLERANCE:
            number = nearest
    if number < 0:
        raise ValidationError("Must not be negative.")
    if number >= 10**max_digits:
        raise ValidationError(f"Must be below 10^{max_digits}.")
    rounded = number.quantize(_QUANTUM)
    return int(rounded.scaleb(SCALE)) if rounded == number else number


def _parse_quantity(value: Any, max_digits: int) -> int:
    if isinstance(number := _parse_amount(value, max_digits), Decimal):
        raise ValidationError(f"Must have at most {SCALE} decimals.")
    return number


def format_decimal(ten_thousandths: int, decimal_count: int | None = None) -> str:
    """Format with at least `decimal_count` decimals, and no further trailing zeros."""
    if ten_thousandths < 0:
        return f"-{format_decimal(-ten_thousandths, decimal_count)}"
    digits = str(ten_thousandths).zfill(SCALE + 1)
    decimals = digits[-SCALE:].rstrip("0").ljust(decimal_count or 0, "0")
    return f"{digits[:-SCALE]}.{decimals}" if decimals else digits[:-SCALE]


class AmountField(InputField[int | Decimal]):
    """In ten-thousandths, or a `Decimal` that `to_stored_amount` will reject for its decimals."""

    json_schema = _NUMBER | {"description": "Below 10^14, with at most the currency's decimals."}

    def read(self, value: Any) -> int | Decimal:
        return _parse_amount(value, 14)


class AmountOrAllField(InputField[int | Decimal | None]):
    """As `AmountField`, or `None` for `"all"`."""

    json_schema = _NUMBER | {
        "pattern": _NUMBER_OR_ALL,
        "description": "Above zero, with at most the currency's decimals. Or `all` that is left.",
    }

    def read(self, value: Any) -> int | Decimal | None:
        return None if is_all(value) else _validate_positive(_parse_amount(value, 14))


def _validate_positive[Number: int | Decimal](number: Number) -> Number:
    if not number:
        raise ValidationError("Must be above zero.")
    return number


def format_amount(amount: int, currency: str) -> str:
    return format_decimal(amount, DECIMALS[currency])


def parse_stored_amount(text: str) -> int:
    """Convert the result of `to_stored_amount` back to ten-thousandths."""
    return int(Decimal(text).scaleb(SCALE))


def to_stored_amount(amount: int | Decimal, currency: str) -> str:
    """Check the decimals of `amount` against `currency`, and return its stored text form."""
    decimal_count = DECIMALS[currency]
    max_decimals = SCALE if decimal_count is None else decimal_count
    if isinstance(amount, Decimal) or amount % 10 ** (SCALE - max_decimals):
        raise ValidationError(f"{currency} has {max_decimals} decimals.", "amount")
    return format_decimal(amount, decimal_count)


def find_ambiguous_number(value: Any) -> str | None:
    """Return `value` in ASCII if it is a string whose point could separate thousands."""
    match = _AMBIGUOUS_PATTERN.fullmatch(_to_ascii(value)) if isinstance(value, str) else None
    return f"{match[1]}.{match[2]}" if match else None


def validate_ambiguous_amount(text: str | None, currency: str) -> dict[str, list[str]]:
    """Reject `text`, from `find_ambiguous_number`, if `currency` has under three decimals."""
    decimal_count = DECIMALS[currency]
    if text is None or decimal_count is None or decimal_count >= 3:
        return {}
    as_decimals, as_thousands = text.rstrip("0").rstrip("."), text.replace(".", "")
    message = (
        f'"{text}" is ambiguous: it may mean {as_decimals} or {as_thousands}. '
        f"{currency} has {decimal_count} decimals. Write no thousands separator."
    )
    return {"amount": [message]}


class CurrencyField(InputField[str]):
    json_schema = {"type": "string", "enum": sorted(DECIMALS)}  # noqa: RUF012

    def read(self, value: Any) -> str:
        if type(value) is str and value in DECIMALS:
            return value
        # In a Turkish locale, the upper case of inr is İNR.
        if (code := _to_ascii(value).upper().replace("İ", "I")) not in DECIMALS:
            raise ValidationError("Must be an ISO 4217 code, such as USD.")
        return code


class QuantityField(InputField[int]):
    json_schema = _NUMBER | {"description": "Above zero and below 10^9, with up to 4 decimals."}

    def read(self, value: Any) -> int:
        return _validate_positive(_parse_quantity(value, 9))


class QuantityOrZeroField(InputField[int]):
    def __init__(self, max_digits: int = 9, **options: Unpack[FieldOptions]) -> None:
        super().__init__(**options)
        self._max_digits = max_digits
        description = f"Below 10^{max_digits}, with up to 4 decimals."
        self.json_schema = _NUMBER | {"description": description}

    def read(self, value: Any) -> int:
        return _parse_quantity(value, self._max_digits)


class QuantityOrAllField(QuantityField):
    """Loads `"all"` or an absent field as `None`.

    `null` is rejected: JavaScript serializes NaN as `null`, so a typo would mean "all".
    """

    json_schema = _NUMBER | {
        "pattern": _NUMBER_OR_ALL,
        "description": "Above zero and below 10^9, with up to 4 decimals. Or `all`, the default.",
    }
    accepts_null = False

    def __init__(self) -> None:
        super().__init__(load_default=None)

    def read(self, value: Any) -> Any:
        if value is None:
            raise ValidationError('Must not be null. To take all that remains, send "all".')
        return None if is_all(value) else super().read(value)


def is_all(value: Any) -> bool:
    return isinstance(value, str) and _to_ascii(value).lower() == "all"


class DecimalOutput(fields.String):
    """A number as decimal text, which an export writes as a number."""


class AmountOutput(DecimalOutput):
    """Serializes ten-thousandths with the decimals of the record's `currency`."""

    def _serialize(self, value: Any, attr: Any, obj: Any, **kwargs: Any) -> str:
        return format_amount(value, obj["currency"])


class QuantityOutput(DecimalOutput):
    """Serializes a quantity in ten-thousandths as decimal text."""

    def _serialize(self, value: Any, attr: Any, obj: Any, **kwargs: Any) -> str | None:
        return None if value is None else format_decimal(value)


class IntegerField(InputField[int]):
    def __init__(self, minimum: int, maximum: int, **options: Unpack[FieldOptions]) -> None:
        super().__init__(**options)
        self.minimum, self.maximum = minimum, maximum
        self.json_schema = {"type": "integer", "minimum": minimum, "maximum": maximum}

    def read(self, value: Any) -> int:
        minimum, maximum = self.minimum, self.maximum
        if type(value) is int and minimum <= value <= maximum:
            return value
        error = ValidationError(f"Must be a whole number from {minimum:,} to {maximum:,}.")
        try:
            number = _parse_decimal(value)
        except ValidationError:
            raise error from None
        if isinstance(value, str) and (match := _AMBIGUOUS_PATTERN.fullmatch(_to_ascii(value))):
            raise ValidationError(
                f"{match[0]} is ambiguous: its point may mark decimals or thousands. "
                f"Write digits only, from {minimum} to {maximum}."
            )
        if not minimum <= number <= maximum or number != number.to_integral_value():
            raise error
        return int(number)
