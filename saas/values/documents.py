"""Client-defined JSON of any shape. It is stored as text, and its numbers keep every digit."""

import json
import math
from collections.abc import Mapping
from decimal import MAX_PREC, MIN_EMIN, Context, Decimal
from typing import Any

import orjson
from marshmallow import ValidationError, fields

from saas.values.base import InputField

MAX_DOCUMENT_BYTES = 64 * 1024

_TOO_LARGE = f"Must be at most {MAX_DOCUMENT_BYTES:,} bytes as compact JSON in UTF-8."
_EXACT_CONTEXT = Context(prec=MAX_PREC, Emin=MIN_EMIN)
_JSON_SCHEMA = {"description": f"Any JSON value of up to {MAX_DOCUMENT_BYTES:,} bytes."}


class DocumentField(InputField[str]):
    """Loads as compact JSON text with sorted keys. `null` loads as `None`."""

    json_schema = _JSON_SCHEMA

    def __init__(self) -> None:
        super().__init__(load_default=None)

    def read(self, value: Any) -> str:
        # A lower bound of the size, computed in C, so that `_encode_numbers` has bounded input.
        estimate = json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=lambda _: 0)
        if len(estimate) > MAX_DOCUMENT_BYTES:
            raise ValidationError(_TOO_LARGE)
        try:
            document = orjson.dumps(_encode_numbers(value), option=orjson.OPT_SORT_KEYS)
        except orjson.JSONEncodeError:
            raise ValidationError("Must not contain half of a surrogate pair.") from None
        if len(document) > MAX_DOCUMENT_BYTES:
            raise ValidationError(_TOO_LARGE)
        return document.decode()


class DocumentOutput(fields.Field[Any]):
    """Embeds the stored text in the response, without parsing it."""

    json_schema: Mapping[str, Any] = _JSON_SCHEMA

    def _serialize(self, value: Any, attr: Any, obj: Any, **kwargs: Any) -> Any:
        return None if value is None else orjson.Fragment(value)


def normalize_document(document: str | None) -> str:
    """Return a loaded `document` in a form in which `1`, `1.0` and `1e0` are equal."""

    def normalize_number(text: str) -> orjson.Fragment:
        return orjson.Fragment(str(Decimal(text).normalize(_EXACT_CONTEXT) or 0))

    value = json.loads(document or "null", parse_int=normalize_number, parse_float=normalize_number)
    return orjson.dumps(value).decode()


def _encode_numbers(value: Any) -> Any:
    """orjson encodes neither a `Decimal` nor an integer of over 64 bits."""
    match value:
        case dict():
            return {name: _encode_numbers(member) for name, member in value.items()}
        case list():
            return list(map(_encode_numbers, value))
        case int() | float() | Decimal() if not isinstance(value, bool):
            if not math.isfinite(Decimal(value)):  # Many JSON parsers would reject its event.
                raise ValidationError("Each number must be finite, and within ±1.79e308.")
            return orjson.Fragment(str(value))
    return value
