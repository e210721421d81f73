"""A field's fast path for plain text gives the result of its general path."""

import pytest
from marshmallow import ValidationError

from saas.values.codes import ChoiceField, CodeField, ExactCodeField, LabelField
from saas.values.numbers import CurrencyField, IntegerField

CHARACTERS = [*map(chr, range(0x100)), "ı", "Ａ", "\u200b", "\ud800"]
TEXTS = [
    *(text for c in CHARACTERS for text in (c, f"{c}C1a", f"a{c}B", f"aB{c}")),
    *("a" * length for length in (0, 8, 9, 64, 65)),
    *("USD", "usd", "ZZZ", "open", "Open"),
]


def read_or_get_errors(field, value):
    try:
        return field.read(value)
    except ValidationError as error:
        return error.messages


@pytest.mark.parametrize(
    "field",
    [
        CodeField(),
        ExactCodeField(),
        ExactCodeField(8),
        ExactCodeField(255),
        LabelField(),
        ChoiceField(["open"]),
        CurrencyField(),
    ],
    ids=lambda field: type(field).__name__,
)
def test_text_loads_as_it_does_with_padding(field):
    """Padding is trimmed, and excludes the fast path."""
    for text in TEXTS:
        assert read_or_get_errors(field, text) == read_or_get_errors(field, f" {text}"), text


def test_an_integer_loads_as_its_text_does():
    field = IntegerField(1, 99)
    for number in (-1, 0, 1, 99, 100, True):
        assert read_or_get_errors(field, number) == read_or_get_errors(field, str(number)), number
