"""Record types: how the pipeline reads and serializes a record, and names its events."""

from collections.abc import Callable
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

from marshmallow import Schema, fields

from backends.sql import Statement
from backends.sql.ids import RowIdentity
from saas.errors import NOT_FOUND, Problem
from saas.pipeline.outbox import EncodedEvent, encode_event
from saas.pipeline.readers import Reader, read_rows
from saas.values.schemas import OutputSchema
from saas.values.times import TimestampOutput
from tenants import Actor


class RecordSchema(OutputSchema):
    id = fields.String()
    created_at = TimestampOutput(attribute="created_ms")


class VersionedSchema(RecordSchema):
    """The base schema of a mutable record."""

    version = fields.Integer(metadata={"description": "Higher after each change. Also the ETag."})


@dataclass(frozen=True)
class RecordType[Record: RowIdentity]:
    noun: str
    schema: Schema
    event_names: tuple[str, ...]
    """Each name defines the event type `<noun>.<event_name>`."""
    fetch: Statement
    """Takes `id`. A single statement, so that all rows of a record come from one snapshot."""
    assemble: Callable[[list[Any]], Record] = itemgetter(0)
    """Builds the record from the rows that `fetch` returns."""
    history_id_field: str = "id"
    """The field with the id of the record under which this record's events are listed."""

    def read(self, record_id: str) -> Reader[Record | None]:
        (rows,) = yield from read_rows(self.fetch(id=record_id))
        return self.assemble(rows) if rows else None

    def serialize(self, record: Record) -> dict[str, Any]:
        data: dict[str, Any] = self.schema.dump(record)
        return data

    def get_event_type(self, event_name: str) -> str:
        if event_name not in self.event_names:
            raise TypeError(f"{event_name} is not an event name of the record type {self.noun}")
        return f"{self.noun}.{event_name}"

    def encode_event(
        self, event_name: str, data: dict[str, Any], actor: Actor | None
    ) -> EncodedEvent:
        event_type = self.get_event_type(event_name)
        return encode_event(event_type, data, data[self.history_id_field], actor)

    def build_not_found_error(self) -> Problem:
        return NOT_FOUND(f"There is no such {self.noun}.")


class ActorSchema(Schema):
    id = fields.String(metadata={"description": "The API key's id, `admin` or `cli`."})
    name = fields.String(allow_none=True, metadata={"description": "The API key's name then."})
