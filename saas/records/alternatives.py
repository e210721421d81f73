"""Validation of request bodies with two mutually exclusive sets of fields."""

from collections.abc import Sequence

from marshmallow import ValidationError

from backends.sql import Row


def validate_alternatives(
    content: Row, field: str, group: Sequence[str], *optional: str, message: str = ""
) -> None:
    """Require either `field`, or all of `group` with any of `optional`."""
    if content[field] is None:
        invalid_names = [name for name in group if content[name] is None]
        invalid_names += [field] if len(invalid_names) == len(group) else []
    else:
        invalid_names = [name for name in (*group, *optional) if content[name] is not None]
    if invalid_names:
        message = message or f"Give either {field}, or {' and '.join(group)}."
        raise ValidationError({name: [message] for name in invalid_names})
