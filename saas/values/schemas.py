"""marshmallow schemas with a fast path for common input.

The results equal marshmallow's own, which a test verifies.
docs/reference/performance.md has the timings.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from marshmallow import Schema, ValidationError, fields, missing


class InputSchema(Schema):
    """Loads valid input on a fast path. Other input falls back to marshmallow, for its errors."""

    @cached_property
    def _readers(self) -> dict[str, tuple[str, Callable[[Any], Any]]]:
        """The loaded name and the deserializer of each field, by its key in the input."""
        items = self.load_fields.items()
        return {f.data_key or name: (f.attribute or name, f.deserialize) for name, f in items}

    @cached_property
    def _defaults(self) -> dict[str, Any]:
        """The constant default of each field, or else `missing`, in the order of the result."""
        return {
            f.attribute or name: missing if callable(f.load_default) else f.load_default
            for name, f in self.load_fields.items()
        }

    @cached_property
    def _keys_without_default(self) -> frozenset[str]:
        items = self._readers.items()
        return frozenset(key for key, (name, _) in items if self._defaults[name] is missing)

    def _deserialize(self, data: Any, **options: Any) -> Any:
        if type(data) is dict and not options.get("many") and not options.get("partial"):
            try:
                return self._load_fields(data)
            except KeyError, ValidationError:
                pass
        return super()._deserialize(data, **options)

    def _load_fields(self, data: dict[str, Any]) -> dict[str, Any]:
        """Raises `KeyError` for an unknown field."""
        loaded, readers = self._defaults.copy(), self._readers
        for key in (*data, *self._keys_without_default.difference(data)):
            name, deserialize = readers[key]
            loaded[name] = value = deserialize(data.get(key, missing))
            if value is missing:
                del loaded[name]
        return loaded


class OutputSchema(Schema):
    """Serializes dicts. A `str` or `int` in a plain field of that type is copied unchanged."""

    @cached_property
    def _specs(self) -> list[tuple[str, str, str | None, type | None, fields.Field[Any]]]:
        return [
            (name, f.data_key or name, self._get_source_key(name, f), _get_plain_type(f), f)
            for name, f in self.dump_fields.items()
        ]

    def _get_source_key(self, name: str, field: fields.Field[Any]) -> str | None:
        """Return the key of the field's value, or `None` if its lookup is overridden."""
        field_class = type(field)
        has_default_lookup = (
            type(self).get_attribute is Schema.get_attribute
            and field_class.serialize is fields.Field.serialize
            and field_class.get_value is fields.Field.get_value
            and field_class._CHECK_ATTRIBUTE
        )
        return field.attribute or name if has_default_lookup else None

    def _serialize(self, obj: Any, *, many: bool = False) -> Any:
        if many:
            return [self._serialize(item) for item in obj]
        serialized = {}
        for name, key, source, plain_type, field in self._specs:
            value = obj.get(source, missing)
            if type(value) is not plain_type and (value is not None or plain_type is None):
                if value is missing:
                    value = field.serialize(name, obj, self.get_attribute)
                else:
                    value = field._serialize(value, name, obj)
                if value is missing:
                    continue
            serialized[key] = value
        return serialized


def _get_plain_type(field: fields.Field[Any]) -> type | None:
    if type(field) is fields.Integer and not field.as_string:
        return int
    return str if type(field)._serialize is fields.String._serialize else None
