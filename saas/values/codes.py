"""Codes, labels and ids: the values that identify a duplicate.

Stored codes and fingerprints depend on these rules and on Python's Unicode version. After a
change to either, the next migration must renormalize stored codes, as revision 0016 does.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Unpack
from unicodedata import normalize

import regex
from marshmallow import ValidationError

from saas.values.base import FieldOptions, InputField
from saas.values.text import FRAMING, reject_characters, to_ascii_digits, trim_text, validate_length

MAX_LENGTH = 64

# Printable ASCII without padding or a scanner's prefix: normalization can change only its case.
_PLAIN_PATTERN = re.compile(rf"(?!\])[!-~]{{1,{MAX_LENGTH}}}")
_INVISIBLE = regex.compile(r"[\p{Cc}\p{Cf}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}\u2800]")
# ISO/IEC 15424: a scanner can be set to send the kind of barcode first, such as ]C1 for GS1-128.
_SYMBOLOGY = re.compile(rf"(?:\](?:[a-z][0-9]|[xz][a-f])[{re.escape(FRAMING)}]*)+", re.I | re.A)
# Zero-width joiners: Persian and Indic scripts use them, and many keyboards lack them.
_JOINERS = regex.compile(r"(?<=[[\p{L}\p{M}\p{Nd}]--\p{ASCII}])[\u200c\u200d]+", regex.V1)
# Case mapping keeps or drops these marks depending on the locale: Turkish İ, the Greek accent.
_CASE_MARKS = regex.compile(r"(?<=I\p{M}*)\u0307|(?<=\p{Greek}\p{M}*)\u0301")
# Dashes that word processors substitute for a hyphen, and Arabic forms of Persian letters.
_DASHES = [*range(0x2010, 0x2016), 0x2212]
_CONFUSABLES = dict.fromkeys(_DASHES, "-") | {0x64A: "\u06cc", 0x643: "\u06a9"}


def normalize_code(text: str) -> str:
    """Return the canonical upper-case form of `text`. Idempotent."""
    if text.isascii():
        return text.upper()
    text = _JOINERS.sub("", text)
    letters = normalize("NFKD", normalize("NFKC", text).casefold().upper())
    return to_ascii_digits(normalize("NFKC", _CASE_MARKS.sub("", letters))).translate(_CONFUSABLES)


def strip_symbology(code: str) -> str:
    match = _SYMBOLOGY.match(code) if code.startswith("]") else None
    return code[match.end() :] if match else code


def _parse_code(value: Any) -> str:
    if type(value) is int:
        return str(value)
    if not isinstance(value, str):
        raise ValidationError("Must be a string or a whole number.")
    return trim_text(value)


def _normalize_nfkc(text: str) -> str:
    # NFKC expands text up to 18 times but shrinks it at most 4 times, so reject long text first.
    if len(text) > 5 * MAX_LENGTH:
        validate_length(text, MAX_LENGTH)
    return normalize("NFKC", text).strip()


class CodeField(InputField[str]):
    """A typed or scanned code, normalized with `normalize_code`."""

    json_schema = {  # noqa: RUF012
        "type": ["string", "integer"],
        "minLength": 1,
        "maxLength": MAX_LENGTH,
        "description": "Stored trimmed and in upper case, without a scanner's prefix.",
    }

    def read(self, value: Any) -> str:
        if type(value) is str and _PLAIN_PATTERN.fullmatch(value):
            return value.upper()
        code = strip_symbology(normalize_code(_normalize_nfkc(_parse_code(value))))
        return reject_characters(_INVISIBLE, validate_length(code, MAX_LENGTH))


class ExactCodeField(InputField[str]):
    """A machine-generated, case-sensitive code."""

    def __init__(self, max_length: int = MAX_LENGTH, **options: Unpack[FieldOptions]) -> None:
        super().__init__(**options)
        self.max_length = max_length
        self.json_schema = {
            "type": ["string", "integer"],
            "minLength": 1,
            "maxLength": max_length,
            "description": "Trimmed, without a scanner's prefix, and otherwise exact.",
        }

    def read(self, value: Any) -> str:
        if type(value) is str and len(value) <= self.max_length and _PLAIN_PATTERN.fullmatch(value):
            return value
        code = strip_symbology(_parse_code(value))
        return reject_characters(_INVISIBLE, validate_length(code, self.max_length))


class LabelField(InputField[str]):
    """A case-insensitive label, stored in lower case. Compare labels with `normalize_label`."""

    json_schema = {"type": "string", "minLength": 1, "maxLength": MAX_LENGTH}  # noqa: RUF012

    def read(self, value: Any) -> str:
        if type(value) is str and _PLAIN_PATTERN.fullmatch(value):
            return value.lower()
        label = _normalize_nfkc(trim_text(value)).replace("İ", "i").lower()
        reject_characters(_INVISIBLE, label if label.isascii() else _JOINERS.sub("", label))
        return validate_length(label, MAX_LENGTH)


def normalize_label(label: str) -> str:
    """Return a key that is equal for variants of a label, such as `kartı` and `karti`."""
    return label if label.isascii() else normalize_code(label).lower()


class ChoiceField(LabelField):
    def __init__(self, choices: Iterable[str], **options: Unpack[FieldOptions]) -> None:
        super().__init__(**options)
        self.choices = tuple(choices)
        self.json_schema = {"type": "string", "enum": list(self.choices)}

    def read(self, value: Any) -> str:
        if value in self.choices:
            return str(value)
        with suppress(ValidationError):
            if (label := normalize_label(super().read(value))) in self.choices:
                return label
        raise ValidationError(f"Must be one of: {', '.join(self.choices)}.")


class ReferenceField(CodeField):
    """The id of another record. An id that does not match `pattern` is reported as not found."""

    json_schema = {"type": "string"}  # noqa: RUF012

    def __init__(self, pattern: str, noun: str, **options: Unpack[FieldOptions]) -> None:
        super().__init__(**options)
        self._pattern, self._noun = re.compile(pattern), noun

    def read(self, value: Any) -> str:
        if not self._pattern.fullmatch(reference := super().read(trim_text(value)).lower()):
            raise ValidationError(format_not_found(self._noun))
        return reference


def format_not_found(noun: str) -> str:
    return f"There is no such {noun}."
