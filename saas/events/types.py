"""The event types, and the record type that each one carries."""

from typing import Any

from saas.pipeline import RecordType
from saas.records.claims.operations import CLAIM
from saas.records.corrections.operations import CORRECTION
from saas.records.movements.operations import MOVEMENT
from saas.records.notes.operations import NOTE
from saas.records.putaways.operations import PUTAWAY
from saas.records.receipts.operations import RECEIPT
from saas.records.refunds.operations import REFUND
from saas.records.repairs.operations import REPAIR
from saas.records.transactions.operations import TRANSACTION

_RECORD_TYPES_BY_AREA: dict[str, tuple[RecordType[Any], ...]] = {
    "repairs": (REPAIR, NOTE),
    "payments": (TRANSACTION, REFUND),
    "warehouse": (RECEIPT, CORRECTION, PUTAWAY, MOVEMENT),
    "claims": (CLAIM,),
}
RECORD_TYPES = tuple(*record_types for record_types in _RECORD_TYPES_BY_AREA.values())

EVENT_TYPES = {
    record_type.get_event_type(event_name): record_type
    for record_type in RECORD_TYPES
    for event_name in record_type.event_names
}
READ_SCOPE_BY_EVENT_TYPE = {
    event_type: f"{area}:read"
    for area, record_types in _RECORD_TYPES_BY_AREA.items()
    for event_type, record_type in EVENT_TYPES.items()
    if record_type in record_types
}
