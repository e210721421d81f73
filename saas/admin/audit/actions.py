"""Audit actions and their display labels. A test checks that no action is missing."""

REJECTIONS = {
    "transaction_mismatch": "Transaction mismatch",
    "refund_mismatch": "Refund mismatch",
    "receipt_mismatch": "Receipt mismatch",
    "correction_mismatch": "Correction mismatch",
    "movement_mismatch": "Movement mismatch",
    "claim_mismatch": "Claim mismatch",
    "number_reused": "Number reused",
    "idempotency_key_reused": "Idempotency-Key reused",
    "replayed_under_new_key": "Replayed under a new key",
    "refund_exceeded": "Refund exceeded",
    "asset_has_open_repair": "Asset has an open repair",
    "quantity_exceeded": "Quantity exceeded",
    "already_shelved": "Already shelved",
    "insufficient_stock": "Insufficient stock",
    "stock_changed": "Stock changed",
    "counted_since": "Counted since",
    "claim_taken": "Claim taken",
    "lease_lost": "Lease lost",
    "invalid_state": "Invalid state",
    "version_mismatch": "Version mismatch",
}
CHANGES = {
    "tenant.created": "Tenant created",
    "tenant.updated": "Settings changed",
    "tenant.export_started": "Export started",
    "tenant.exported": "Records exported",
    "key.issued": "Key issued",
    "key.revoked": "Key revoked",
    "webhook.created": "Webhook created",
    "webhook.deleted": "Webhook deleted",
    "webhook.disabled": "Webhook disabled",
    "webhook.enabled": "Webhook enabled",
    "webhook.secret_rotated": "Webhook secret rotated",
    "duplicate_found": "Duplicate found",
}
INSTALLATION_CHANGES = {
    "admin_key.issued": "Admin key issued",
    "admin_key.revoked": "Admin key revoked",
    "admin_key.reset": "Main admin key reset",
    "tenant.deleted": "Tenant deleted",
}

GROUPS = {"refusals": "refusal", "changes": "change"}
"""Additional values of the `action` filter, mapped to the entry kind that each selects."""
