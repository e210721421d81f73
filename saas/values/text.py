"""Text fields: names, free text and metadata."""

import re
from collections.abc import Mapping
from typing import Any, Unpack
from unicodedata import decimal, normalize

import orjson
import regex
from marshmallow import ValidationError

from saas.values.base import PADDING, FieldOptions, InputField

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_CONTROL = regex.compile(r"[\p{Cc}\p{Zl}\p{Zp}]")
_OTHER_DIGIT = re.compile(r"(?![0-9])\d")
# Scanners frame a value in control characters: NUL, STX and ETX as well as CR and LF.
FRAMING = PADDING + "".join(map(chr, [*range(0x20), *range(0x7F, 0xA0), 0x61C]))


def validate_string(value: Any) -> str:
    if not isinstance(value, str):
        raise ValidationError("Must be a string.")
    if not value.isprintable() and _UNSTORABLE.search(value):
        raise ValidationError("Must not contain NUL or half of a surrogate pair.")
    return value


def trim_text(value: Any) -> str:
    return validate_string(value.strip(FRAMING) if isinstance(value, str) else value)


def to_ascii_digits(text: str) -> str:
    """Replace the digits of other scripts with 0 to 9."""
    return text if text.isascii() else _OTHER_DIGIT.sub(lambda digit: str(decimal(digit[0])), text)


def validate_length(text: str, max_length: int) -> str:
    if not 1 <= len(text) <= max_length:
        raise ValidationError(f"Must be 1 to {max_length:,} characters long.")
    return text


def reject_characters(pattern: regex.Pattern[str], text: str) -> str:
    if not (text.isascii() and text.isprintable()) and (match := pattern.search(text)):
        raise ValidationError(f"Contains the control or invisible character U+{ord(match[0]):04X}.")
    return text


class NameField(InputField[str]):
    """A single line of text, trimmed."""

    json_schema = {"type": "string", "maxLength": 200}  # noqa: RUF012

    def __init__(self, **options: Unpack[FieldOptions]) -> None:
        super().__init__(**options | {"allow_blank": True})

    def read(self, value: Any) -> str:
        return reject_characters(_CONTROL, validate_length(trim_text(value), 200))


class TextField(InputField[str]):
    """Free text, stored unmodified."""

    json_schema = {"type": "string", "minLength": 1, "maxLength": 4000}  # noqa: RUF012

    def read(self, value: Any) -> str:
        if not validate_string(value).strip(PADDING):
            raise ValidationError("Must not be blank.")
        return validate_length(value, 4000)


def normalize_content(content: Mapping[str, Any], *text_fields: str) -> dict[str, Any]:
    """Normalize `metadata`, and the padding, line endings and Unicode form of `text_fields`."""
    normalized = dict(content)
    if "metadata" in content:
        normalized["metadata"] = normalize_metadata(content["metadata"])
    return normalized | {
        name: normalize("NFC", content[name].strip(PADDING).replace("\r\n", "\n"))
        for name in text_fields
        if content.get(name)
    }


NO_METADATA = "{}"


def normalize_metadata(metadata: str | None) -> str:
    """Return the JSON of `metadata` in NFC. If two names become equal, both are kept."""
    if metadata is None or metadata.isascii():
        return metadata or NO_METADATA
    pairs = sorted([normalize("NFC", t) for t in pair] for pair in orjson.loads(metadata).items())
    members = b",".join(b":".join(map(orjson.dumps, pair)) for pair in pairs)
    return f"{{{members.decode()}}}"


class MetadataField(InputField[str]):
    """Client-defined strings, stored unmodified. Loads as JSON text with sorted keys."""

    json_schema = {  # noqa: RUF012
        "type": "object",
        "maxProperties": 50,
        "propertyNames": {"minLength": 1, "maxLength": 255},
        "additionalProperties": {"type": "string", "maxLength": 4000},
    }

    def __init__(self) -> None:
        super().__init__(load_default=lambda: NO_METADATA)

    def read(self, value: Any) -> str:
        if value == []:  # PHP and Lua serialize an empty map as an empty list.
            return NO_METADATA
        if not isinstance(value, dict) or len(value) > 50:
            raise ValidationError("Must be an object of up to 50 strings.")
        for name, text in value.items():
            try:
                if not 1 <= len(validate_string(name)) <= 255 or len(validate_string(text)) > 4000:
                    raise ValidationError("A name is 1 to 255 characters, a value up to 4,000.")
            except ValidationError as error:
                raise ValidationError({name: error.messages}) from None
        return orjson.dumps(value, option=orjson.OPT_SORT_KEYS).decode()
