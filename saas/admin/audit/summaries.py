"""Human-readable summaries of audit entries, for the API, the console and the CLI.

An entry may come from another release, so any member of `details` may be missing, and `action` may
be unknown.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from backends.sql import Row
from tenants import Actor

EMPTY_SEARCH_HINT = (
    "A search takes a complete order number, other business key or request id. "
    "Invalid and busy requests (400, 422, 429) are not audited, nor is a routine conflict "
    "that repeats within a minute, so try its business key. "
    "The nodes' logs have every request, by request_id and business_key."
)
"""Displayed when a search of a tenant's audit log has no results."""

_SUBJECT_TEMPLATES = (
    "Refund {refund_number} of order {store_code}/{order_number}",
    "Refund {refund_number}",
    "Order {store_code}/{order_number}",
    "Correction {correction_number}",
    "Receipt {receipt_number}",
    "Movement {movement_number}",
    "Asset {asset_code}",
    "Claim {scope}/{key}",
    "{business_key}",
)

# The first template whose placeholders are all in `details` is used.
_REJECTION_TEMPLATES = {
    "asset_has_open_repair": ["the asset already has an open repair"],
    "claim_taken": [
        "another claim holds the key, with a lease until {expires_at}",
        "another claim holds the key",
    ],
    "lease_lost": ["the lease ended, and another attempt took over the key"],
    "refund_exceeded": ["asked to refund {amount}, with {refundable} left"],
    "already_shelved": ["sent a total of {quantity}, with {shelved} already shelved"],
    "quantity_exceeded": ["asked to shelve more than remains, which is {lines}"],
    "insufficient_stock": ["insufficient stock, with {items}"],
    "stock_changed": ["the count expected other stock than {items}"],
    "version_mismatch": ["If-Match named another version than {version}"],
}
_CHANGE_TEMPLATES = {
    "tenant.created": ["Tenant created"],
    "tenant.export_started": ["Export started"],
    # Release 0.2.0 wrote this action, without `records`, when an export started.
    "tenant.exported": ["Export completed (records: {records})", "Export started"],
    "tenant.deleted": ["Tenant {slug} deleted"],
    "key.issued": [
        "Key ending in {hint} for stores {store_codes} issued",
        "Key ending in {hint} issued",
        "Key {key_id} issued",
    ],
    "key.revoked": ["Key ending in {hint} revoked", "Key {key_id} revoked"],
    "admin_key.issued": ["Admin key ending in {hint} issued to {name}"],
    "admin_key.revoked": ["Admin key of {name}, ending in {hint}, revoked"],
    "admin_key.reset": ["New main admin key ending in {hint} generated"],
    "webhook.created": ["Webhook to {origin} created"],
    "webhook.deleted": ["Webhook to {origin} deleted"],
    "webhook.disabled": ["Webhook to {origin} disabled, as it returned 410"],
    "webhook.enabled": ["Webhook to {origin} enabled"],
    "webhook.secret_rotated": ["Secret of the webhook to {origin} rotated"],
    "duplicate_found": ["Two {records} with one code, {existing_id} and {id}, found"],
}
_STATUS_LABELS = {"suspended": "tenant suspended", "active": "tenant resumed"}
_SETTING_LABELS = {
    "lock_wait_ms": "lock wait (ms)",
    "duplicate_window_s": "deduplication window (s)",
}
_MAX_ITEMS = 3


def format_subject(details: Row) -> str | None:
    """Return the record type and business key of a rejected request."""
    return _render_template(_SUBJECT_TEMPLATES, details)


def format_summary(action: str, details: Row, actor: Actor | None) -> str:
    if action == "replayed_under_new_key":
        key = details.get("idempotency_key")
        return f"Replayed: retried under the new Idempotency-Key {key}, and not recorded twice"
    if reason := _format_rejection_reason(action, details):
        return f"Rejected: {reason}"
    if action == "tenant.updated" and details:
        text = " and ".join(_format_setting_change(*change) for change in details.items())
    else:
        text = _render_template(_CHANGE_TEMPLATES.get(action, ()), details) or _to_words(action)
    description = text[:1].upper() + text[1:]
    return f"{description} by {format_actor(actor)}" if actor else description


def format_actor(actor: Actor) -> str:
    return actor["name"] or f"the unnamed key {actor['id']}"


def _format_rejection_reason(action: str, details: Row) -> str | None:
    """Return the reason for the rejection, or None if the entry is not a rejection."""
    if reason := _render_template(_REJECTION_TEMPLATES.get(action, ()), details):
        return reason
    differences = "; ".join(_iter_differences(details))
    if action == "idempotency_key_reused":
        reason = f"the Idempotency-Key {details.get('idempotency_key')} belongs to another request"
        return f"{reason}; {differences}" if differences else reason
    if action.endswith("_mismatch"):
        return differences or "the number is recorded with other content"
    detail = details.get("detail")
    return f"{detail[0].lower()}{detail[1:]}".removesuffix(".") if detail else None


def _iter_differences(details: Row) -> Iterator[str]:
    sent, recorded = details.get("sent", details), details.get("recorded", {})
    for field in details.get("fields", ()):
        name = _to_words(field)
        label = "" if field in ("amount", "lines", "items") else f"{name} "
        if field in recorded:
            sent_text, recorded_text = format_value(sent[field]), format_value(recorded[field])
            yield f"sent {label}{sent_text}, recorded {recorded_text}"
        elif field in sent:  # Release 0.1.0 stored no recorded values.
            yield f"sent {label}{format_value(sent[field])}, which is not the recorded {name}"
        elif field == "metadata" and details.get("metadata_names"):
            yield f"the metadata differs in {format_value(details['metadata_names'])}"
        else:
            yield f"the {name} differs"


def _format_setting_change(name: str, change: Row) -> str:
    if name == "status" and change["to"] in _STATUS_LABELS:
        return _STATUS_LABELS[change["to"]]
    label = _SETTING_LABELS.get(name, _to_words(name))
    return f"{label} changed from {format_value(change['from'])} to {format_value(change['to'])}"


def format_value(value: Any, max_items: int | None = _MAX_ITEMS) -> str:
    match value:
        case None | []:
            return "none"
        case bool():
            return "yes" if value else "no"
        case list():
            items = [format_value(item) for item in value[:max_items]]
            return ", ".join(items) + (" and more" if len(items) < len(value) else "")
        case {"sku": _} | {"line_id": _}:
            return _format_stock_item(value)
        case dict():
            items = [f"{name} {format_value(item)}" for name, item in value.items()]
            return ", ".join(items) or "none"
    return str(value)


def _format_stock_item(item: Row) -> str:
    """Format a receipt line or a stock item, such as `5 of BOLT batch B7 at A-1`."""
    parts = (
        *("{quantity}", "{available}", "{remaining}", "of {sku}", "of line {line_id}"),
        *("batch {batch_number}", "at {location}", "to {to_location}"),
        "(expecting {expected_quantity})",
    )
    return " ".join(filter(None, (_render_template([part], item) for part in parts)))


def _render_template(templates: Iterable[str], values: Row) -> str | None:
    formatted = {name: format_value(value) for name, value in values.items() if value is not None}
    for template in templates:
        with suppress(KeyError):
            return template.format_map(formatted)
    return None


def _to_words(name: str) -> str:
    return name.replace("_", " ").replace(".", " ")
