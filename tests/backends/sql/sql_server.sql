-- The migrations
CREATE TABLE installation (
    id INTEGER NOT NULL,
    revision BIGINT NOT NULL,
    admin_key_digest VARCHAR(64) COLLATE Latin1_General_100_BIN2 NULL,
    CONSTRAINT pk_installation PRIMARY KEY (id)
);

CREATE TABLE tenants (
    id BIGINT NOT NULL,
    slug VARCHAR(64) COLLATE Latin1_General_100_BIN2 NOT NULL,
    name NVARCHAR(400) COLLATE Latin1_General_100_BIN2 NULL,
    lock_strategy VARCHAR(64) COLLATE Latin1_General_100_BIN2 NOT NULL,
    lock_wait_ms INTEGER NOT NULL,
    duplicate_window_s INTEGER NOT NULL,
    status VARCHAR(64) COLLATE Latin1_General_100_BIN2 NOT NULL,
    created_ms BIGINT NOT NULL,
    CONSTRAINT pk_tenants PRIMARY KEY (id)
);

CREATE UNIQUE INDEX uq_tenants_slug ON tenants (slug);

CREATE TABLE api_keys (
    tenant_id BIGINT NOT NULL,
    id VARCHAR(40) COLLATE Latin1_General_100_BIN2 NOT NULL,
    digest VARCHAR(64) COLLATE Latin1_General_100_BIN2 NOT NULL,
    hint VARCHAR(64) COLLATE Latin1_General_100_BIN2 NOT NULL,
    created_ms BIGINT NOT NULL,
    revoked_ms BIGINT NULL,
    CONSTRAINT pk_api_keys PRIMARY KEY (tenant_id, id)
);

CREATE UNIQUE INDEX uq_api_keys_digest ON api_keys (digest);

CREATE TABLE audit_entries (
    tenant_id BIGINT NOT NULL,
    id VARCHAR(40) COLLATE Latin1_General_100_BIN2 NOT NULL,
    action VARCHAR(64) COLLATE Latin1_General_100_BIN2 NOT NULL,
    request_id NVARCHAR(400) COLLATE Latin1_General_100_BIN2 NOT NULL,
    details NVARCHAR(max) NOT NULL,
    created_ms BIGINT NOT NULL,
    CONSTRAINT pk_audit_entries PRIMARY KEY (tenant_id, id)
);

CREATE TABLE lock_slots (
    tenant_id BIGINT NOT NULL,
    id INTEGER NOT NULL,
    CONSTRAINT pk_lock_slots PRIMARY KEY (tenant_id, id)
);

CREATE TABLE idempotency_keys (
    tenant_id BIGINT NOT NULL,
    digest VARCHAR(64) COLLATE Latin1_General_100_BIN2 NOT NULL,
    fingerprint VARCHAR(64) COLLATE Latin1_General_100_BIN2 NOT NULL,
    record_id VARCHAR(40) COLLATE Latin1_General_100_BIN2 NOT NULL,
    expires_ms BIGINT NOT NULL,
    CONSTRAINT pk_idempotency_keys PRIMARY KEY (tenant_id, digest)
);

CREATE INDEX ix_idempotency_keys_expiry ON idempotency_keys (expires_ms);

CREATE TABLE outbox (
    serial BIGINT NOT NULL IDENTITY,
    tenant_id BIGINT NOT NULL,
    id VARCHAR(40) COLLATE Latin1_General_100_BIN2 NOT NULL,
    type VARCHAR(64) COLLATE Latin1_General_100_BIN2 NOT NULL,
    body NVARCHAR(max) NOT NULL,
    created_ms BIGINT NOT NULL,
    CONSTRAINT pk_outbox PRIMARY KEY (serial)
);

CREATE TABLE events (
    tenant_id BIGINT NOT NULL,
    position BIGINT NOT NULL,
    id VARCHAR(40) COLLATE Latin1_General_100_BIN2 NOT NULL,
    type VARCHAR(64) COLLATE Latin1_General_100_BIN2 NOT NULL,
    body NVARCHAR(max) NOT NULL,
    CONSTRAINT pk_events PRIMARY KEY (tenant_id, position)
);

CREATE INDEX ix_events_type ON events (tenant_id, type, position);

CREATE TABLE sequencer (
    id INTEGER NOT NULL,
    turns BIGINT NOT NULL,
    CONSTRAINT pk_sequencer PRIMARY KEY (id)
);

CREATE TABLE putaways (
    tenant_id BIGINT NOT NULL,
    id VARCHAR(40) COLLATE Latin1_General_100_BIN2 NOT NULL,
    operator NVARCHAR(400) COLLATE Latin1_General_100_BIN2 NULL,
    status VARCHAR(64) COLLATE Latin1_General_100_BIN2 NOT NULL,
    fingerprint VARCHAR(64) COLLATE Latin1_General_100_BIN2 NOT NULL,
    created_ms BIGINT NOT NULL,
    CONSTRAINT pk_putaways PRIMARY KEY (tenant_id, id)
);

CREATE INDEX ix_putaways_content ON putaways (tenant_id, fingerprint, status, id);

CREATE TABLE putaway_items (
    tenant_id BIGINT NOT NULL,
    putaway_id VARCHAR(40) COLLATE Latin1_General_100_BIN2 NOT NULL,
    position INTEGER NOT NULL,
    line_id VARCHAR(40) COLLATE Latin1_General_100_BIN2 NOT NULL,
    receipt_id VARCHAR(40) COLLATE Latin1_General_100_BIN2 NOT NULL,
    sku NVARCHAR(128) COLLATE Latin1_General_100_BIN2 NOT NULL,
    batch_number NVARCHAR(128) COLLATE Latin1_General_100_BIN2 NULL,
    location NVARCHAR(128) COLLATE Latin1_General_100_BIN2 NOT NULL,
    quantity BIGINT NOT NULL,
    CONSTRAINT pk_putaway_items PRIMARY KEY (tenant_id, putaway_id, position),
    CONSTRAINT ck_putaway_items_quantity CHECK (quantity > 0)
);

CREATE INDEX ix_putaway_items_receipt ON putaway_items (tenant_id, receipt_id, putaway_id);

CREATE TABLE stock (
    tenant_id BIGINT NOT NULL,
    sku NVARCHAR(128) COLLATE Latin1_General_100_BIN2 NOT NULL,
    batch_number NVARCHAR(128) COLLATE Latin1_General_100_BIN2 NOT NULL,
    location NVARCHAR(128) COLLATE Latin1_General_100_BIN2 NOT NULL,
    quantity BIGINT NOT NULL,
    CONSTRAINT pk_stock PRIMARY KEY (tenant_id, sku, batch_number, location),
    CONSTRAINT ck_stock_quantity CHECK (quantity >= 0 AND quantity <= 9000000000000000000)
);

CREATE INDEX ix_stock_batch ON stock (tenant_id, batch_number, sku, location);

CREATE INDEX ix_stock_location ON stock (tenant_id, location, sku, batch_number);

CREATE TABLE receipts (
    tenant_id BIGINT NOT NULL,
    id VARCHAR(40) COLLATE Latin1_General_100_BIN2 NOT NULL,
    receipt_number NVARCHAR(128) COLLATE Latin1_General_100_BIN2 NOT NULL,
    status VARCHAR(64) COLLATE Latin1_General_100_BIN2 NOT NULL,
    fingerprint VARCHAR(64) COLLATE Latin1_General_100_BIN2 NOT NULL,
    created_ms BIGINT NOT NULL,
    CONSTRAINT pk_receipts PRIMARY KEY (tenant_id, id)
);

CREATE INDEX ix_receipts_number ON receipts (tenant_id, receipt_number, id);

CREATE UNIQUE INDEX uq_receipts_tallied_number ON receipts (tenant_id, receipt_number) WHERE status = 'tallied';

CREATE TABLE receipt_lines (
    tenant_id BIGINT NOT NULL,
    id VARCHAR(40) COLLATE Latin1_General_100_BIN2 NOT NULL,
    receipt_id VARCHAR(40) COLLATE Latin1_General_100_BIN2 NOT NULL,
    sku NVARCHAR(128) COLLATE Latin1_General_100_BIN2 NOT NULL,
    batch_number NVARCHAR(128) COLLATE Latin1_General_100_BIN2 NULL,
    quantity BIGINT NOT NULL,
    remaining BIGINT NOT NULL,
    version INTEGER NOT NULL,
    CONSTRAINT pk_receipt_lines PRIMARY KEY (tenant_id, id),
    CONSTRAINT ck_receipt_lines_remaining CHECK (remaining >= 0 AND remaining <= quantity)
);

CREATE INDEX ix_receipt_lines_batch ON receipt_lines (tenant_id, batch_number, receipt_id);

CREATE INDEX ix_receipt_lines_pending ON receipt_lines (tenant_id, receipt_id) WHERE remaining > 0;

CREATE INDEX ix_receipt_lines_sku ON receipt_lines (tenant_id, sku, receipt_id);

CREATE TABLE repairs (
    tenant_id BIGINT NOT NULL,
    id VARCHAR(40) COLLATE Latin1_General_100_BIN2 NOT NULL,
    asset_type VARCHAR(64) COLLATE Latin1_General_100_BIN2 NOT NULL,
    asset_code NVARCHAR(128) COLLATE Latin1_General_100_BIN2 NULL,
    description NVARCHAR(max) NOT NULL,
    reported_by NVARCHAR(400) COLLATE Latin1_General_100_BIN2 NULL,
    assignee NVARCHAR(400) COLLATE Latin1_General_100_BIN2 NULL,
    priority VARCHAR(64) COLLATE Latin1_General_100_BIN2 NOT NULL,
    status VARCHAR(64) COLLATE Latin1_General_100_BIN2 NOT NULL,
    fingerprint VARCHAR(64) COLLATE Latin1_General_100_BIN2 NOT NULL,
    version INTEGER NOT NULL,
    created_ms BIGINT NOT NULL,
    CONSTRAINT pk_repairs PRIMARY KEY (tenant_id, id),
    CONSTRAINT ck_repairs_asset_code CHECK (asset_type <> 'fixed' OR asset_code IS NOT NULL)
);

CREATE INDEX ix_repairs_asset_code ON repairs (tenant_id, asset_code, id);

CREATE INDEX ix_repairs_asset_code_status ON repairs (tenant_id, asset_code, status, id);

CREATE INDEX ix_repairs_assignee ON repairs (tenant_id, assignee, id);

CREATE INDEX ix_repairs_assignee_status ON repairs (tenant_id, assignee, status, id);

CREATE INDEX ix_repairs_reported_by ON repairs (tenant_id, reported_by, id);

CREATE INDEX ix_repairs_reported_by_status ON repairs (tenant_id, reported_by, status, id);

CREATE INDEX ix_repairs_status ON repairs (tenant_id, status, id);

CREATE UNIQUE INDEX uq_repairs_open_asset ON repairs (tenant_id, asset_code) WHERE status = 'open' AND asset_type = 'fixed';

CREATE TABLE double_taps (
    tenant_id BIGINT NOT NULL,
    fingerprint VARCHAR(64) COLLATE Latin1_General_100_BIN2 NOT NULL,
    repair_id VARCHAR(40) COLLATE Latin1_General_100_BIN2 NOT NULL,
    tapped_ms BIGINT NOT NULL,
    expires_ms BIGINT NOT NULL,
    CONSTRAINT pk_double_taps PRIMARY KEY (tenant_id, fingerprint)
);

CREATE INDEX ix_double_taps_expiry ON double_taps (expires_ms);

CREATE TABLE transactions (
    tenant_id BIGINT NOT NULL,
    id VARCHAR(40) COLLATE Latin1_General_100_BIN2 NOT NULL,
    store_code NVARCHAR(128) COLLATE Latin1_General_100_BIN2 NOT NULL,
    order_number NVARCHAR(128) COLLATE Latin1_General_100_BIN2 NOT NULL,
    amount VARCHAR(64) COLLATE Latin1_General_100_BIN2 NOT NULL,
    currency VARCHAR(64) COLLATE Latin1_General_100_BIN2 NOT NULL,
    payment_method NVARCHAR(128) COLLATE Latin1_General_100_BIN2 NOT NULL,
    metadata NVARCHAR(max) NOT NULL,
    created_ms BIGINT NOT NULL,
    CONSTRAINT pk_transactions PRIMARY KEY (tenant_id, id)
);

CREATE INDEX ix_transactions_store ON transactions (tenant_id, store_code, id);

CREATE UNIQUE INDEX uq_transactions_order ON transactions (tenant_id, order_number, store_code);

INSERT INTO installation (id, revision) VALUES (1, 0);

INSERT INTO sequencer (id, turns) VALUES (1, 0);

CREATE TABLE webhook_endpoints (
    tenant_id BIGINT NOT NULL,
    id VARCHAR(40) COLLATE Latin1_General_100_BIN2 NOT NULL,
    url NVARCHAR(max) NOT NULL,
    url_digest VARCHAR(64) COLLATE Latin1_General_100_BIN2 NOT NULL,
    slot INTEGER NOT NULL,
    event_types NVARCHAR(max) NOT NULL,
    status VARCHAR(64) COLLATE Latin1_General_100_BIN2 NOT NULL,
    secret VARCHAR(64) COLLATE Latin1_General_100_BIN2 NOT NULL,
    old_secrets NVARCHAR(max) NULL,
    old_secret_until_ms BIGINT NULL,
    created_ms BIGINT NOT NULL,
    due_ms BIGINT NULL,
    failures INTEGER NOT NULL,
    holder VARCHAR(40) COLLATE Latin1_General_100_BIN2 NULL,
    lease_ms BIGINT NOT NULL,
    heir VARCHAR(40) COLLATE Latin1_General_100_BIN2 NULL,
    CONSTRAINT pk_webhook_endpoints PRIMARY KEY (tenant_id, id)
);

CREATE INDEX ix_webhook_endpoints_due ON webhook_endpoints (due_ms) WHERE status = 'enabled';

CREATE UNIQUE INDEX uq_webhook_endpoints_slot ON webhook_endpoints (tenant_id, slot) WHERE status <> 'deleted';

CREATE UNIQUE INDEX uq_webhook_endpoints_url ON webhook_endpoints (tenant_id, url_digest) WHERE status <> 'deleted';

CREATE TABLE webhook_deliveries (
    tenant_id BIGINT NOT NULL,
    endpoint_id VARCHAR(40) COLLATE Latin1_General_100_BIN2 NOT NULL,
    id VARCHAR(40) COLLATE Latin1_General_100_BIN2 NOT NULL,
    position BIGINT NOT NULL,
    event_type VARCHAR(64) COLLATE Latin1_General_100_BIN2 NOT NULL,
    size INTEGER NOT NULL,
    status VARCHAR(64) COLLATE Latin1_General_100_BIN2 NOT NULL,
    tries INTEGER NOT NULL,
    attempts NVARCHAR(max) NOT NULL,
    created_ms BIGINT NOT NULL,
    due_ms BIGINT NULL,
    expires_ms BIGINT NULL,
    CONSTRAINT pk_webhook_deliveries PRIMARY KEY (tenant_id, endpoint_id, id)
);

CREATE INDEX ix_webhook_deliveries_due ON webhook_deliveries (tenant_id, endpoint_id, due_ms, id) WHERE status = 'pending';

CREATE INDEX ix_webhook_deliveries_expiry ON webhook_deliveries (expires_ms);

CREATE INDEX ix_webhook_deliveries_failed ON webhook_deliveries (tenant_id, endpoint_id, id) WHERE status = 'failed';

CREATE TABLE console_tokens (
    digest VARCHAR(64) COLLATE Latin1_General_100_BIN2 NOT NULL,
    expires_ms BIGINT NOT NULL,
    CONSTRAINT pk_console_tokens PRIMARY KEY (digest)
);

CREATE INDEX ix_console_tokens_expiry ON console_tokens (expires_ms);

CREATE TABLE stats_minutes (
    tenant_id BIGINT NOT NULL,
    minute_ms BIGINT NOT NULL,
    strategy VARCHAR(64) COLLATE Latin1_General_100_BIN2 NOT NULL,
    created BIGINT NOT NULL,
    updated BIGINT NOT NULL,
    replayed BIGINT NOT NULL,
    conflict BIGINT NOT NULL,
    invalid BIGINT NOT NULL,
    busy BIGINT NOT NULL,
    failed BIGINT NOT NULL,
    fallbacks BIGINT NOT NULL,
    delayed BIGINT NOT NULL,
    waits BIGINT NOT NULL,
    total_wait_us BIGINT NOT NULL,
    max_wait_us BIGINT NOT NULL,
    expires_ms BIGINT NOT NULL,
    CONSTRAINT pk_stats_minutes PRIMARY KEY (tenant_id, minute_ms, strategy)
);

CREATE INDEX ix_stats_minutes_expiry ON stats_minutes (expires_ms);

CREATE TABLE stats_writers (
    id VARCHAR(40) COLLATE Latin1_General_100_BIN2 NOT NULL,
    batch BIGINT NOT NULL,
    expires_ms BIGINT NOT NULL,
    CONSTRAINT pk_stats_writers PRIMARY KEY (id)
);

CREATE INDEX ix_stats_writers_expiry ON stats_writers (expires_ms);

UPDATE sequencer SET turns = turns + 1;

CREATE TABLE saved_replies (
    digest VARCHAR(64) COLLATE Latin1_General_100_BIN2 NOT NULL,
    tenant_id BIGINT NOT NULL,
    fingerprint VARCHAR(64) COLLATE Latin1_General_100_BIN2 NOT NULL,
    salt VARCHAR(64) COLLATE Latin1_General_100_BIN2 NOT NULL,
    data NVARCHAR(max) NOT NULL,
    expires_ms BIGINT NOT NULL,
    CONSTRAINT pk_saved_replies PRIMARY KEY (digest)
);

CREATE INDEX ix_saved_replies_expiry ON saved_replies (expires_ms);

ALTER TABLE events ADD record_id VARCHAR(40) COLLATE Latin1_General_100_BIN2 NULL;

CREATE INDEX ix_events_record ON events (tenant_id, record_id, position);

ALTER TABLE outbox ADD record_id VARCHAR(40) COLLATE Latin1_General_100_BIN2 NULL;

CREATE TABLE refunds (
    tenant_id BIGINT NOT NULL,
    id VARCHAR(40) COLLATE Latin1_General_100_BIN2 NOT NULL,
    refund_number NVARCHAR(128) COLLATE Latin1_General_100_BIN2 NOT NULL,
    transaction_id VARCHAR(40) COLLATE Latin1_General_100_BIN2 NOT NULL,
    store_code NVARCHAR(128) COLLATE Latin1_General_100_BIN2 NOT NULL,
    order_number NVARCHAR(128) COLLATE Latin1_General_100_BIN2 NOT NULL,
    tender_number INTEGER NOT NULL,
    amount BIGINT NOT NULL,
    sent_amount BIGINT NULL,
    currency VARCHAR(64) COLLATE Latin1_General_100_BIN2 NOT NULL,
    payment_method NVARCHAR(128) COLLATE Latin1_General_100_BIN2 NOT NULL,
    reason NVARCHAR(max) NULL,
    occurred_ms BIGINT NULL,
    metadata NVARCHAR(max) NOT NULL,
    created_ms BIGINT NOT NULL,
    CONSTRAINT pk_refunds PRIMARY KEY (tenant_id, id),
    CONSTRAINT ck_refunds_amount CHECK (amount > 0)
);

CREATE INDEX ix_refunds_occurred ON refunds (tenant_id, occurred_ms, id);

CREATE INDEX ix_refunds_store ON refunds (tenant_id, store_code, id);

CREATE INDEX ix_refunds_store_occurred ON refunds (tenant_id, store_code, occurred_ms, id);

CREATE UNIQUE INDEX uq_refunds_number ON refunds (tenant_id, transaction_id, refund_number);

CREATE TABLE movements (
    tenant_id BIGINT NOT NULL,
    id VARCHAR(40) COLLATE Latin1_General_100_BIN2 NOT NULL,
    movement_number NVARCHAR(128) COLLATE Latin1_General_100_BIN2 NOT NULL,
    kind VARCHAR(64) COLLATE Latin1_General_100_BIN2 NOT NULL,
    operator NVARCHAR(400) COLLATE Latin1_General_100_BIN2 NULL,
    metadata NVARCHAR(max) NOT NULL,
    status VARCHAR(64) COLLATE Latin1_General_100_BIN2 NOT NULL,
    fingerprint VARCHAR(64) COLLATE Latin1_General_100_BIN2 NOT NULL,
    version INTEGER NOT NULL,
    created_ms BIGINT NOT NULL,
    CONSTRAINT pk_movements PRIMARY KEY (tenant_id, id)
);

CREATE INDEX ix_movements_kind ON movements (tenant_id, kind, id);

CREATE UNIQUE INDEX uq_movements_number ON movements (tenant_id, movement_number);

CREATE TABLE movement_items (
    tenant_id BIGINT NOT NULL,
    movement_id VARCHAR(40) COLLATE Latin1_General_100_BIN2 NOT NULL,
    position INTEGER NOT NULL,
    kind VARCHAR(64) COLLATE Latin1_General_100_BIN2 NOT NULL,
    sku NVARCHAR(128) COLLATE Latin1_General_100_BIN2 NOT NULL,
    batch_number NVARCHAR(128) COLLATE Latin1_General_100_BIN2 NULL,
    location NVARCHAR(128) COLLATE Latin1_General_100_BIN2 NOT NULL,
    to_location NVARCHAR(128) COLLATE Latin1_General_100_BIN2 NULL,
    quantity BIGINT NOT NULL,
    expected_quantity BIGINT NULL,
    CONSTRAINT pk_movement_items PRIMARY KEY (tenant_id, movement_id, position)
);

CREATE INDEX ix_movement_items_location ON movement_items (tenant_id, location, movement_id);

CREATE INDEX ix_movement_items_sku ON movement_items (tenant_id, sku, movement_id);

CREATE INDEX ix_movement_items_to_location ON movement_items (tenant_id, to_location, movement_id);

CREATE TABLE corrections (
    tenant_id BIGINT NOT NULL,
    id VARCHAR(40) COLLATE Latin1_General_100_BIN2 NOT NULL,
    correction_number NVARCHAR(128) COLLATE Latin1_General_100_BIN2 NOT NULL,
    line_id VARCHAR(40) COLLATE Latin1_General_100_BIN2 NOT NULL,
    receipt_id VARCHAR(40) COLLATE Latin1_General_100_BIN2 NOT NULL,
    sku NVARCHAR(128) COLLATE Latin1_General_100_BIN2 NOT NULL,
    batch_number NVARCHAR(128) COLLATE Latin1_General_100_BIN2 NULL,
    previous_quantity BIGINT NOT NULL,
    quantity BIGINT NOT NULL,
    reason NVARCHAR(max) NULL,
    created_ms BIGINT NOT NULL,
    CONSTRAINT pk_corrections PRIMARY KEY (tenant_id, id)
);

CREATE INDEX ix_corrections_receipt ON corrections (tenant_id, receipt_id, id);

CREATE UNIQUE INDEX uq_corrections_number ON corrections (tenant_id, correction_number);

CREATE TABLE notes (
    tenant_id BIGINT NOT NULL,
    id VARCHAR(40) COLLATE Latin1_General_100_BIN2 NOT NULL,
    repair_id VARCHAR(40) COLLATE Latin1_General_100_BIN2 NOT NULL,
    text NVARCHAR(max) NOT NULL,
    author NVARCHAR(400) COLLATE Latin1_General_100_BIN2 NULL,
    created_ms BIGINT NOT NULL,
    CONSTRAINT pk_notes PRIMARY KEY (tenant_id, id)
);

CREATE INDEX ix_notes_repair ON notes (tenant_id, repair_id, id);

CREATE TABLE claims (
    tenant_id BIGINT NOT NULL,
    id VARCHAR(40) COLLATE Latin1_General_100_BIN2 NOT NULL,
    scope NVARCHAR(128) COLLATE Latin1_General_100_BIN2 NOT NULL,
    scope_digest VARCHAR(64) COLLATE Latin1_General_100_BIN2 NOT NULL,
    [key] NVARCHAR(510) COLLATE Latin1_General_100_BIN2 NOT NULL,
    status VARCHAR(64) COLLATE Latin1_General_100_BIN2 NOT NULL,
    metadata NVARCHAR(max) NOT NULL,
    version INTEGER NOT NULL,
    created_ms BIGINT NOT NULL,
    CONSTRAINT pk_claims PRIMARY KEY (tenant_id, id)
);

CREATE INDEX ix_claims_key ON claims (tenant_id, [key], id);

CREATE INDEX ix_claims_scope ON claims (tenant_id, scope_digest, id);

CREATE INDEX ix_claims_scope_status ON claims (tenant_id, scope_digest, status, id);

CREATE INDEX ix_claims_status ON claims (tenant_id, status, id);

CREATE UNIQUE INDEX uq_claims_held ON claims (tenant_id, [key], scope_digest) WHERE status = 'held';

ALTER TABLE repairs ADD started_ms BIGINT NULL;

ALTER TABLE repairs ADD resolution NVARCHAR(max) NULL;

ALTER TABLE repairs ADD metadata NVARCHAR(max) NULL;

CREATE INDEX ix_repairs_started ON repairs (tenant_id, id) INCLUDE (started_ms) WHERE started_ms IS NOT NULL;

CREATE INDEX ix_repairs_unstarted ON repairs (tenant_id, id) INCLUDE (started_ms) WHERE started_ms IS NULL;

ALTER TABLE receipts ADD metadata NVARCHAR(max) NULL;

ALTER TABLE transactions ADD tender_number INTEGER NOT NULL DEFAULT '1';

ALTER TABLE transactions ADD status VARCHAR(64) COLLATE Latin1_General_100_BIN2 NOT NULL DEFAULT 'succeeded';

ALTER TABLE transactions ADD reference NVARCHAR(128) COLLATE Latin1_General_100_BIN2 NULL;

ALTER TABLE transactions ADD sent_status VARCHAR(64) COLLATE Latin1_General_100_BIN2 NOT NULL DEFAULT 'succeeded';

ALTER TABLE transactions ADD sent_reference NVARCHAR(128) COLLATE Latin1_General_100_BIN2 NULL;

ALTER TABLE transactions ADD occurred_ms BIGINT NULL;

ALTER TABLE transactions ADD version INTEGER NOT NULL DEFAULT '1';

ALTER TABLE transactions ADD balance BIGINT NULL CONSTRAINT ck_transactions_balance CHECK (balance >= 0);

CREATE INDEX ix_transactions_occurred ON transactions (tenant_id, occurred_ms, id);

CREATE INDEX ix_transactions_reference ON transactions (tenant_id, reference, id);

CREATE INDEX ix_transactions_store_occurred ON transactions (tenant_id, store_code, occurred_ms, id);

CREATE INDEX ix_transactions_unpaid ON transactions (tenant_id, status, id) WHERE status <> 'succeeded';

CREATE INDEX ix_transactions_unpaid_occurred ON transactions (tenant_id, status, occurred_ms, id) WHERE status <> 'succeeded';

CREATE UNIQUE INDEX uq_transactions_tender ON transactions (tenant_id, order_number, store_code, tender_number);

DROP INDEX uq_transactions_order ON transactions;

ALTER TABLE tenants ADD requests_per_second INTEGER NULL;

ALTER TABLE api_keys ADD name NVARCHAR(400) COLLATE Latin1_General_100_BIN2 NULL;

ALTER TABLE api_keys ADD scopes NVARCHAR(max) NULL;

ALTER TABLE api_keys ADD valid_until_ms BIGINT NULL;

ALTER TABLE api_keys ADD last_used_ms BIGINT NULL;

ALTER TABLE audit_entries ADD actor NVARCHAR(max) NULL;

CREATE TABLE admin_keys (
    id VARCHAR(40) COLLATE Latin1_General_100_BIN2 NOT NULL,
    name NVARCHAR(400) COLLATE Latin1_General_100_BIN2 NOT NULL,
    digest VARCHAR(64) COLLATE Latin1_General_100_BIN2 NOT NULL,
    hint VARCHAR(64) COLLATE Latin1_General_100_BIN2 NOT NULL,
    read_only INTEGER NOT NULL,
    created_ms BIGINT NOT NULL,
    revoked_ms BIGINT NULL,
    last_used_ms BIGINT NULL,
    CONSTRAINT pk_admin_keys PRIMARY KEY (id)
);

ALTER TABLE audit_entries ADD kind VARCHAR(64) COLLATE Latin1_General_100_BIN2 NOT NULL DEFAULT 'unindexed';

CREATE INDEX ix_audit_entries_action ON audit_entries (tenant_id, action, id);

CREATE INDEX ix_audit_entries_kind ON audit_entries (tenant_id, kind, id);

CREATE INDEX ix_audit_entries_request ON audit_entries (tenant_id, request_id, kind);

CREATE TABLE audit_terms (
    tenant_id BIGINT NOT NULL,
    term BIGINT NOT NULL,
    id VARCHAR(40) COLLATE Latin1_General_100_BIN2 NOT NULL,
    action VARCHAR(64) COLLATE Latin1_General_100_BIN2 NOT NULL,
    CONSTRAINT pk_audit_terms PRIMARY KEY (tenant_id, term, id)
);

CREATE INDEX ix_audit_terms_action ON audit_terms (tenant_id, term, action, id);

ALTER TABLE tenants ADD event_retention_days INTEGER NULL;

CREATE TABLE feeds (
    tenant_id BIGINT NOT NULL,
    counted BIGINT NOT NULL,
    expired BIGINT NOT NULL,
    expired_by_type NVARCHAR(max) NOT NULL,
    rechecked BIGINT NOT NULL,
    CONSTRAINT pk_feeds PRIMARY KEY (tenant_id)
);

CREATE TABLE usage_days (
    tenant_id BIGINT NOT NULL,
    day VARCHAR(64) COLLATE Latin1_General_100_BIN2 NOT NULL,
    changes BIGINT NOT NULL,
    CONSTRAINT pk_usage_days PRIMARY KEY (tenant_id, day)
);

CREATE INDEX ix_usage_days_day ON usage_days (day, tenant_id);

CREATE TABLE deletions (
    id BIGINT NOT NULL,
    created_ms BIGINT NOT NULL,
    settled_ms BIGINT NOT NULL,
    due_ms BIGINT NOT NULL,
    finished_ms BIGINT NULL,
    rows_total BIGINT NULL,
    rows_deleted BIGINT NOT NULL,
    CONSTRAINT pk_deletions PRIMARY KEY (id)
);

CREATE TABLE wait_reports (
    id VARCHAR(40) COLLATE Latin1_General_100_BIN2 NOT NULL,
    report NVARCHAR(max) NOT NULL,
    expires_ms BIGINT NOT NULL,
    CONSTRAINT pk_wait_reports PRIMARY KEY (id)
);

CREATE INDEX ix_wait_reports_expiry ON wait_reports (expires_ms);

CREATE TABLE stats_keys (
    tenant_id BIGINT NOT NULL,
    id VARCHAR(40) COLLATE Latin1_General_100_BIN2 NOT NULL,
    operation VARCHAR(64) COLLATE Latin1_General_100_BIN2 NOT NULL,
    business_key NVARCHAR(510) COLLATE Latin1_General_100_BIN2 NOT NULL,
    waits BIGINT NOT NULL,
    busy BIGINT NOT NULL,
    outside BIGINT NOT NULL,
    inside BIGINT NOT NULL,
    total_wait_us BIGINT NOT NULL,
    max_wait_us BIGINT NOT NULL,
    expires_ms BIGINT NOT NULL,
    CONSTRAINT pk_stats_keys PRIMARY KEY (tenant_id, id)
);

CREATE INDEX ix_stats_keys_expiry ON stats_keys (expires_ms);

ALTER TABLE admin_keys SET (LOCK_ESCALATION = DISABLE);

ALTER TABLE api_keys SET (LOCK_ESCALATION = DISABLE);

ALTER TABLE audit_entries SET (LOCK_ESCALATION = DISABLE);

ALTER TABLE audit_terms SET (LOCK_ESCALATION = DISABLE);

ALTER TABLE claims SET (LOCK_ESCALATION = DISABLE);

ALTER TABLE console_tokens SET (LOCK_ESCALATION = DISABLE);

ALTER TABLE corrections SET (LOCK_ESCALATION = DISABLE);

ALTER TABLE deletions SET (LOCK_ESCALATION = DISABLE);

ALTER TABLE double_taps SET (LOCK_ESCALATION = DISABLE);

ALTER TABLE events SET (LOCK_ESCALATION = DISABLE);

ALTER TABLE feeds SET (LOCK_ESCALATION = DISABLE);

ALTER TABLE idempotency_keys SET (LOCK_ESCALATION = DISABLE);

ALTER TABLE installation SET (LOCK_ESCALATION = DISABLE);

ALTER TABLE lock_slots SET (LOCK_ESCALATION = DISABLE);

ALTER TABLE movement_items SET (LOCK_ESCALATION = DISABLE);

ALTER TABLE movements SET (LOCK_ESCALATION = DISABLE);

ALTER TABLE notes SET (LOCK_ESCALATION = DISABLE);

ALTER TABLE outbox SET (LOCK_ESCALATION = DISABLE);

ALTER TABLE putaway_items SET (LOCK_ESCALATION = DISABLE);

ALTER TABLE putaways SET (LOCK_ESCALATION = DISABLE);

ALTER TABLE receipt_lines SET (LOCK_ESCALATION = DISABLE);

ALTER TABLE receipts SET (LOCK_ESCALATION = DISABLE);

ALTER TABLE refunds SET (LOCK_ESCALATION = DISABLE);

ALTER TABLE repairs SET (LOCK_ESCALATION = DISABLE);

ALTER TABLE saved_replies SET (LOCK_ESCALATION = DISABLE);

ALTER TABLE sequencer SET (LOCK_ESCALATION = DISABLE);

ALTER TABLE stats_keys SET (LOCK_ESCALATION = DISABLE);

ALTER TABLE stats_minutes SET (LOCK_ESCALATION = DISABLE);

ALTER TABLE stats_writers SET (LOCK_ESCALATION = DISABLE);

ALTER TABLE stock SET (LOCK_ESCALATION = DISABLE);

ALTER TABLE tenants SET (LOCK_ESCALATION = DISABLE);

ALTER TABLE transactions SET (LOCK_ESCALATION = DISABLE);

ALTER TABLE usage_days SET (LOCK_ESCALATION = DISABLE);

ALTER TABLE wait_reports SET (LOCK_ESCALATION = DISABLE);

ALTER TABLE webhook_deliveries SET (LOCK_ESCALATION = DISABLE);

ALTER TABLE webhook_endpoints SET (LOCK_ESCALATION = DISABLE);

CREATE TABLE deleted_tenants (
    id BIGINT NOT NULL,
    slug VARCHAR(64) COLLATE Latin1_General_100_BIN2 NOT NULL,
    deleted_ms BIGINT NOT NULL,
    CONSTRAINT pk_deleted_tenants PRIMARY KEY (id)
);

CREATE INDEX ix_deleted_tenants_slug ON deleted_tenants (slug, id);

ALTER TABLE deleted_tenants SET (LOCK_ESCALATION = DISABLE);

INSERT INTO deleted_tenants (id, slug, deleted_ms) SELECT tenants.id, tenants.slug, deletions.created_ms FROM tenants JOIN deletions ON deletions.id = tenants.id;

ALTER TABLE idempotency_keys ADD matched_by VARCHAR(64) COLLATE Latin1_General_100_BIN2 NULL;

ALTER TABLE idempotency_keys ADD rejection NVARCHAR(max) NULL;

ALTER TABLE saved_replies ADD rejection NVARCHAR(max) NULL;

ALTER TABLE movements ADD occurred_ms BIGINT NULL;

CREATE INDEX ix_movement_items_counts ON movement_items (tenant_id, sku, location, movement_id) WHERE kind = 'count';

UPDATE double_taps SET expires_ms = tapped_ms + 86400000;

UPDATE idempotency_keys SET expires_ms = 4503599627370496 WHERE EXISTS (SELECT 1 FROM putaways WHERE putaways.tenant_id = idempotency_keys.tenant_id AND putaways.id = idempotency_keys.record_id);

EXEC sp_rename 'installation.revision', cache_version, 'COLUMN';

EXEC sp_rename 'sequencer.turns', lock_count, 'COLUMN';

EXEC sp_rename 'feeds.rechecked', rechecked_position, 'COLUMN';

EXEC sp_rename 'webhook_endpoints.heir', next_lease_owner, 'COLUMN';

EXEC sp_rename 'stats_writers.batch', batch_number, 'COLUMN';

EXEC sp_rename 'idempotency_keys.digest', key_digest, 'COLUMN';

EXEC sp_rename 'double_taps.repair_id', record_id, 'COLUMN';

EXEC sp_rename 'double_taps.tapped_ms', stored_ms, 'COLUMN';

EXEC sp_rename 'outbox.created_ms', enqueued_ms, 'COLUMN';

EXEC sp_rename 'double_taps', deduplication_entries;

EXEC sp_rename 'pk_double_taps', 'pk_deduplication_entries', 'OBJECT';

CREATE INDEX ix_deduplication_entries_expiry ON deduplication_entries (expires_ms);

DROP INDEX ix_double_taps_expiry ON deduplication_entries;

EXEC sp_rename 'saved_replies', stored_responses;

EXEC sp_rename 'pk_saved_replies', 'pk_stored_responses', 'OBJECT';

CREATE INDEX ix_stored_responses_expiry ON stored_responses (expires_ms);

DROP INDEX ix_saved_replies_expiry ON stored_responses;

EXEC sp_rename 'console_tokens', console_sessions;

EXEC sp_rename 'pk_console_tokens', 'pk_console_sessions', 'OBJECT';

CREATE INDEX ix_console_sessions_expiry ON console_sessions (expires_ms);

DROP INDEX ix_console_tokens_expiry ON console_sessions;

EXEC sp_rename 'wait_reports', lock_wait_reports;

EXEC sp_rename 'pk_wait_reports', 'pk_lock_wait_reports', 'OBJECT';

CREATE INDEX ix_lock_wait_reports_expiry ON lock_wait_reports (expires_ms);

DROP INDEX ix_wait_reports_expiry ON lock_wait_reports;

EXEC sp_rename 'audit_entries', audit_log;

EXEC sp_rename 'pk_audit_entries', 'pk_audit_log', 'OBJECT';

CREATE INDEX ix_audit_log_action ON audit_log (tenant_id, action, id);

CREATE INDEX ix_audit_log_kind ON audit_log (tenant_id, kind, id);

CREATE INDEX ix_audit_log_request ON audit_log (tenant_id, request_id, kind);

DROP INDEX ix_audit_entries_action ON audit_log;

DROP INDEX ix_audit_entries_kind ON audit_log;

DROP INDEX ix_audit_entries_request ON audit_log;

EXEC sp_rename 'deletions', tenant_deletions;

EXEC sp_rename 'pk_deletions', 'pk_tenant_deletions', 'OBJECT';

UPDATE outbox SET record_id=substring(outbox.body, LEN(outbox.type) + CASE WHEN (outbox.type = 'note.created') THEN 193 ELSE 106 END, 32) WHERE outbox.record_id IS NULL;

UPDATE events SET record_id=substring(events.body, LEN(events.type) + CASE WHEN (events.type = 'note.created') THEN 193 ELSE 106 END, 32) WHERE events.record_id IS NULL;

UPDATE audit_log SET kind=CASE WHEN (audit_log.action IN ('transaction_mismatch', 'receipt_mismatch', 'idempotency_key_reused')) THEN 'refusal' ELSE 'change' END WHERE audit_log.kind = 'unindexed';

ALTER TABLE claims ADD attempt INTEGER NOT NULL DEFAULT '1' CONSTRAINT ck_claims_attempt CHECK (attempt > 0);

ALTER TABLE claims ADD expires_ms BIGINT NULL;

ALTER TABLE claims ADD result NVARCHAR(max) NULL;

UPDATE claims SET attempt=anon_1.attempt FROM claims, (SELECT claims.tenant_id AS tenant_id, claims.id AS id, row_number() OVER (PARTITION BY claims.tenant_id, claims.[key], claims.scope_digest ORDER BY CASE WHEN (claims.status = 'held') THEN 1 ELSE 0 END, claims.id) AS attempt
FROM claims) AS anon_1 WHERE claims.tenant_id = anon_1.tenant_id AND claims.id = anon_1.id AND anon_1.attempt > 1;

CREATE UNIQUE INDEX uq_claims_attempt ON claims (tenant_id, [key], scope_digest, attempt);

DROP INDEX uq_claims_held ON claims;

ALTER TABLE refunds ADD status VARCHAR(64) COLLATE Latin1_General_100_BIN2 NOT NULL DEFAULT 'succeeded';

ALTER TABLE refunds ADD version INTEGER NOT NULL DEFAULT '1';

ALTER TABLE refunds ADD void_reason NVARCHAR(max) NULL;

ALTER TABLE refunds ADD sale_payment_method NVARCHAR(128) COLLATE Latin1_General_100_BIN2 NULL;

CREATE INDEX ix_refunds_unpaid ON refunds (tenant_id, status, id) WHERE status <> 'succeeded';

CREATE INDEX ix_refunds_unpaid_occurred ON refunds (tenant_id, status, occurred_ms, id) WHERE status <> 'succeeded';

ALTER TABLE transactions ADD sent_amount VARCHAR(64) COLLATE Latin1_General_100_BIN2 NULL;

ALTER TABLE transactions ADD status_before_void VARCHAR(64) COLLATE Latin1_General_100_BIN2 NULL;

ALTER TABLE transactions ADD void_reason NVARCHAR(max) NULL;

ALTER TABLE api_keys ADD store_codes NVARCHAR(max) NULL;

ALTER TABLE repairs ADD occurred_ms BIGINT NULL;

ALTER TABLE repairs ADD closed_ms BIGINT NULL;

CREATE INDEX ix_repairs_occurred ON repairs (tenant_id, occurred_ms, id);

CREATE INDEX ix_repairs_priority ON repairs (tenant_id, priority, id);

CREATE INDEX ix_repairs_priority_status ON repairs (tenant_id, priority, status, id);

CREATE TABLE stock_entries (
    tenant_id BIGINT NOT NULL,
    sku NVARCHAR(128) COLLATE Latin1_General_100_BIN2 NOT NULL,
    changed_us BIGINT NOT NULL,
    location NVARCHAR(128) COLLATE Latin1_General_100_BIN2 NOT NULL,
    batch_number NVARCHAR(128) COLLATE Latin1_General_100_BIN2 NOT NULL,
    type VARCHAR(64) COLLATE Latin1_General_100_BIN2 NOT NULL,
    record_id VARCHAR(40) COLLATE Latin1_General_100_BIN2 NOT NULL,
    delta BIGINT NOT NULL,
    balance BIGINT NOT NULL,
    CONSTRAINT pk_stock_entries PRIMARY KEY (tenant_id, sku, changed_us, location, batch_number)
);

ALTER TABLE stock_entries SET (LOCK_ESCALATION = DISABLE);

INSERT INTO stock_entries (tenant_id, sku, batch_number, location, changed_us, type, record_id, delta, balance) SELECT changes.tenant_id, changes.sku, changes.batch_number, changes.location, ((((((((((((CAST(0 AS BIGINT) * 16 + (ascii(substring(changes.order_id, 1, 1)) % 87) % 48) * 16 + (ascii(substring(changes.order_id, 2, 1)) % 87) % 48) * 16 + (ascii(substring(changes.order_id, 3, 1)) % 87) % 48) * 16 + (ascii(substring(changes.order_id, 4, 1)) % 87) % 48) * 16 + (ascii(substring(changes.order_id, 5, 1)) % 87) % 48) * 16 + (ascii(substring(changes.order_id, 6, 1)) % 87) % 48) * 16 + (ascii(substring(changes.order_id, 7, 1)) % 87) % 48) * 16 + (ascii(substring(changes.order_id, 8, 1)) % 87) % 48) * 16 + (ascii(substring(changes.order_id, 9, 1)) % 87) % 48) * 16 + (ascii(substring(changes.order_id, 10, 1)) % 87) % 48) * 16 + (ascii(substring(changes.order_id, 11, 1)) % 87) % 48) * 16 + (ascii(substring(changes.order_id, 12, 1)) % 87) % 48) * 1000 + row_number() OVER (PARTITION BY changes.tenant_id, changes.sku, changes.batch_number, changes.location, substring(changes.order_id, 1, 12) ORDER BY changes.order_id, changes.type) AS changed_us, changes.type, changes.record_id, changes.delta, sum(changes.delta) OVER (PARTITION BY changes.tenant_id, changes.sku, changes.batch_number, changes.location ORDER BY changes.order_id, changes.type ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW) AS balance
FROM (SELECT putaway_deltas.tenant_id AS tenant_id, putaway_deltas.sku AS sku, putaway_deltas.batch_number AS batch_number, putaway_deltas.location AS location, putaway_deltas.record_id AS record_id, 'putaway.created' AS type, sum(putaway_deltas.delta) AS delta, putaway_deltas.record_id AS order_id
FROM (SELECT putaway_items.tenant_id AS tenant_id, putaway_items.sku AS sku, coalesce(putaway_items.batch_number, '') AS batch_number, putaway_items.putaway_id AS record_id, putaway_items.location AS location, putaway_items.quantity AS delta
FROM putaway_items) AS putaway_deltas GROUP BY putaway_deltas.tenant_id, putaway_deltas.sku, putaway_deltas.batch_number, putaway_deltas.location, putaway_deltas.record_id UNION ALL SELECT putaway_deltas.tenant_id AS tenant_id, putaway_deltas.sku AS sku, putaway_deltas.batch_number AS batch_number, putaway_deltas.location AS location, putaway_deltas.record_id AS record_id, 'putaway.reversed' AS anon_1, -sum(putaway_deltas.delta) AS anon_2, coalesce((SELECT events.id
FROM events
WHERE events.tenant_id = putaway_deltas.tenant_id AND events.record_id = putaway_deltas.record_id AND events.type = 'putaway.reversed' AND events.id > putaway_deltas.record_id), (SELECT outbox.id
FROM outbox
WHERE outbox.tenant_id = putaway_deltas.tenant_id AND outbox.record_id = putaway_deltas.record_id AND outbox.type = 'putaway.reversed' AND outbox.id > putaway_deltas.record_id), putaway_deltas.record_id) AS coalesce_1
FROM (SELECT putaway_items.tenant_id AS tenant_id, putaway_items.sku AS sku, coalesce(putaway_items.batch_number, '') AS batch_number, putaway_items.putaway_id AS record_id, putaway_items.location AS location, putaway_items.quantity AS delta
FROM putaway_items) AS putaway_deltas
WHERE (SELECT putaways.status
FROM putaways
WHERE putaways.tenant_id = putaway_deltas.tenant_id AND putaways.id = putaway_deltas.record_id) = 'reversed' GROUP BY putaway_deltas.tenant_id, putaway_deltas.sku, putaway_deltas.batch_number, putaway_deltas.location, putaway_deltas.record_id UNION ALL SELECT movement_deltas.tenant_id AS tenant_id, movement_deltas.sku AS sku, movement_deltas.batch_number AS batch_number, movement_deltas.location AS location, movement_deltas.record_id AS record_id, 'movement.created' AS type, sum(movement_deltas.delta) AS delta, movement_deltas.record_id AS order_id
FROM (SELECT movement_items.tenant_id AS tenant_id, movement_items.sku AS sku, coalesce(movement_items.batch_number, '') AS batch_number, movement_items.movement_id AS record_id, movement_items.location AS location, coalesce(movement_items.quantity - movement_items.expected_quantity, -movement_items.quantity) AS delta
FROM movement_items UNION ALL SELECT movement_items.tenant_id AS tenant_id, movement_items.sku AS sku, coalesce(movement_items.batch_number, '') AS batch_number, movement_items.movement_id AS record_id, movement_items.to_location AS to_location, movement_items.quantity AS quantity
FROM movement_items
WHERE movement_items.to_location IS NOT NULL) AS movement_deltas GROUP BY movement_deltas.tenant_id, movement_deltas.sku, movement_deltas.batch_number, movement_deltas.location, movement_deltas.record_id UNION ALL SELECT movement_deltas.tenant_id AS tenant_id, movement_deltas.sku AS sku, movement_deltas.batch_number AS batch_number, movement_deltas.location AS location, movement_deltas.record_id AS record_id, 'movement.reversed' AS anon_3, -sum(movement_deltas.delta) AS anon_4, coalesce((SELECT events.id
FROM events
WHERE events.tenant_id = movement_deltas.tenant_id AND events.record_id = movement_deltas.record_id AND events.type = 'movement.reversed' AND events.id > movement_deltas.record_id), (SELECT outbox.id
FROM outbox
WHERE outbox.tenant_id = movement_deltas.tenant_id AND outbox.record_id = movement_deltas.record_id AND outbox.type = 'movement.reversed' AND outbox.id > movement_deltas.record_id), movement_deltas.record_id) AS coalesce_2
FROM (SELECT movement_items.tenant_id AS tenant_id, movement_items.sku AS sku, coalesce(movement_items.batch_number, '') AS batch_number, movement_items.movement_id AS record_id, movement_items.location AS location, coalesce(movement_items.quantity - movement_items.expected_quantity, -movement_items.quantity) AS delta
FROM movement_items UNION ALL SELECT movement_items.tenant_id AS tenant_id, movement_items.sku AS sku, coalesce(movement_items.batch_number, '') AS batch_number, movement_items.movement_id AS record_id, movement_items.to_location AS to_location, movement_items.quantity AS quantity
FROM movement_items
WHERE movement_items.to_location IS NOT NULL) AS movement_deltas
WHERE (SELECT movements.status
FROM movements
WHERE movements.tenant_id = movement_deltas.tenant_id AND movements.id = movement_deltas.record_id) = 'reversed' GROUP BY movement_deltas.tenant_id, movement_deltas.sku, movement_deltas.batch_number, movement_deltas.location, movement_deltas.record_id) AS changes;

CREATE INDEX ix_stock_entries_batch ON stock_entries (tenant_id, sku, batch_number, changed_us, location) WHERE batch_number <> '';

CREATE INDEX ix_stock_entries_key ON stock_entries (tenant_id, sku, batch_number, location, changed_us) WHERE batch_number <> '';

CREATE INDEX ix_stock_entries_location ON stock_entries (tenant_id, sku, location, changed_us, batch_number);

ALTER TABLE stock ADD changed_us BIGINT NULL;

UPDATE stock SET changed_us=times.us FROM stock, (SELECT stock_entries.tenant_id AS tenant_id, stock_entries.sku AS sku, stock_entries.batch_number AS batch_number, stock_entries.location AS location, max(stock_entries.changed_us) AS us
FROM stock_entries GROUP BY stock_entries.tenant_id, stock_entries.sku, stock_entries.batch_number, stock_entries.location) AS times WHERE times.tenant_id = stock.tenant_id AND times.sku = stock.sku AND times.batch_number = stock.batch_number AND times.location = stock.location;

CREATE TABLE outbox_chunks (
    serial BIGINT NOT NULL IDENTITY,
    tenant_id BIGINT NOT NULL,
    enqueued_ms BIGINT NOT NULL,
    event_count INTEGER NOT NULL,
    summary NVARCHAR(max) NOT NULL,
    body NVARCHAR(max) NOT NULL,
    CONSTRAINT pk_outbox_chunks PRIMARY KEY (serial)
);

CREATE INDEX ix_outbox_chunks_tenant ON outbox_chunks (tenant_id, serial);

CREATE TABLE feed_chunks (
    tenant_id BIGINT NOT NULL,
    position BIGINT NOT NULL,
    published_ms BIGINT NOT NULL,
    event_count INTEGER NOT NULL,
    summary NVARCHAR(max) NOT NULL,
    body NVARCHAR(max) NOT NULL,
    CONSTRAINT pk_feed_chunks PRIMARY KEY (tenant_id, position)
);

CREATE TABLE feed_terms (
    tenant_id BIGINT NOT NULL,
    term VARCHAR(64) COLLATE Latin1_General_100_BIN2 NOT NULL,
    position BIGINT NOT NULL,
    event_mask BIGINT NOT NULL,
    event_count INTEGER NOT NULL,
    chunk_size INTEGER NOT NULL,
    CONSTRAINT pk_feed_terms PRIMARY KEY (tenant_id, term, position)
);

CREATE TABLE outbox_watermark (
    id INTEGER NOT NULL,
    serial BIGINT NOT NULL,
    CONSTRAINT pk_outbox_watermark PRIMARY KEY (id)
);

INSERT INTO outbox_watermark (id, serial) VALUES (1, 0);

ALTER TABLE outbox_chunks SET (LOCK_ESCALATION = DISABLE);

ALTER TABLE feed_chunks SET (LOCK_ESCALATION = DISABLE);

ALTER TABLE feed_terms SET (LOCK_ESCALATION = DISABLE);

ALTER TABLE outbox_watermark SET (LOCK_ESCALATION = DISABLE);

ALTER TABLE feeds ADD head BIGINT NOT NULL DEFAULT '0';

ALTER TABLE feeds ADD lease_ms BIGINT NOT NULL DEFAULT '0';

ALTER TABLE feeds ADD head_id VARCHAR(40) COLLATE Latin1_General_100_BIN2 NOT NULL DEFAULT '';

ALTER TABLE feeds ADD expired_id VARCHAR(40) COLLATE Latin1_General_100_BIN2 NOT NULL DEFAULT '';

ALTER TABLE feeds ADD lease_owner VARCHAR(40) COLLATE Latin1_General_100_BIN2 NOT NULL DEFAULT '';

INSERT INTO feeds (tenant_id, expired_by_type, counted, expired, rechecked_position) SELECT DISTINCT events.tenant_id, '{}' AS expired_by_type, 0 AS counted, 0 AS expired, 0 AS rechecked_position
FROM events
WHERE NOT (EXISTS (SELECT *
FROM feeds
WHERE events.tenant_id = feeds.tenant_id));

UPDATE feeds SET head=coalesce((SELECT max(events.position) AS max_1
FROM events
WHERE events.tenant_id = feeds.tenant_id), feeds.expired);

UPDATE feeds SET expired_id=coalesce((SELECT events.id
FROM events
WHERE events.tenant_id = feeds.tenant_id AND events.position = feeds.expired), ''), head_id=coalesce((SELECT events.id
FROM events
WHERE events.tenant_id = feeds.tenant_id AND events.position = feeds.head), '');

ALTER TABLE feeds DROP COLUMN counted;

INSERT INTO outbox_chunks (tenant_id, event_count, summary, body, enqueued_ms) SELECT outbox.tenant_id, 1 AS event_count, '[[' + '"' + outbox.id + '",' + '"' + outbox.type + '",' + '"' + coalesce(outbox.record_id, '') + '",' + CAST(datalength(outbox.body) AS VARCHAR(20)) + ']]' AS summary, outbox.body, outbox.enqueued_ms
FROM outbox;

INSERT INTO feed_chunks (tenant_id, event_count, summary, body, position, published_ms) SELECT events.tenant_id, 1 AS event_count, '[[' + '"' + events.id + '",' + '"' + events.type + '",' + '"' + coalesce(events.record_id, '') + '",' + CAST(datalength(events.body) AS VARCHAR(20)) + ']]' AS summary, events.body, events.position, (((((((((((CAST(0 AS BIGINT) * 16 + (ascii(substring(events.id, 1, 1)) % 87) % 48) * 16 + (ascii(substring(events.id, 2, 1)) % 87) % 48) * 16 + (ascii(substring(events.id, 3, 1)) % 87) % 48) * 16 + (ascii(substring(events.id, 4, 1)) % 87) % 48) * 16 + (ascii(substring(events.id, 5, 1)) % 87) % 48) * 16 + (ascii(substring(events.id, 6, 1)) % 87) % 48) * 16 + (ascii(substring(events.id, 7, 1)) % 87) % 48) * 16 + (ascii(substring(events.id, 8, 1)) % 87) % 48) * 16 + (ascii(substring(events.id, 9, 1)) % 87) % 48) * 16 + (ascii(substring(events.id, 10, 1)) % 87) % 48) * 16 + (ascii(substring(events.id, 11, 1)) % 87) % 48) * 16 + (ascii(substring(events.id, 12, 1)) % 87) % 48 AS published_ms
FROM events
WHERE events.type != '';

INSERT INTO feed_terms (tenant_id, position, term, event_mask, event_count, chunk_size) SELECT events.tenant_id, events.position, events.type AS term, 1 AS event_mask, 1 AS event_count, datalength(events.body) AS chunk_size
FROM events, feeds
WHERE feeds.tenant_id = events.tenant_id AND feeds.expired < events.position AND events.type IS NOT NULL;

INSERT INTO feed_terms (tenant_id, position, term, event_mask, event_count, chunk_size) SELECT events.tenant_id, events.position, events.record_id AS term, 1 AS event_mask, 1 AS event_count, datalength(events.body) AS chunk_size
FROM events, feeds
WHERE feeds.tenant_id = events.tenant_id AND feeds.expired < events.position AND events.record_id IS NOT NULL;

DROP TABLE events;

DROP TABLE outbox;

DROP TABLE sequencer;

-- A whole batch
SET LOCK_TIMEOUT 10000;
BEGIN TRY
SET NOCOUNT ON;
BEGIN TRANSACTION;
EXEC sp_executesql N'DECLARE @began DATETIME2 = SYSUTCDATETIME(), @at INT = 1;
DECLARE @name NVARCHAR(32), @left_ms INT, @code INT;
WHILE @at < LEN(@names)
BEGIN
    SET @name = N''oncegate-'' + SUBSTRING(@names, @at, 16);
    SET @left_ms = @lock_timeout_ms - DATEDIFF(millisecond, @began, SYSUTCDATETIME());
    IF @left_ms < 1 SET @left_ms = 1;
    EXEC @code = sp_getapplock @Resource = @name, @LockMode = ''Exclusive'',
        @LockOwner = ''Transaction'', @LockTimeout = @left_ms;
    IF @code = -3 THROW 51205, ''sp_getapplock deadlocked'', 1;
    IF @code = -1
        OR @code < 0 AND DATEDIFF(millisecond, @began, SYSUTCDATETIME()) >= @lock_timeout_ms
        THROW 51222, ''sp_getapplock timed out'', 1;
    IF @code < 0 THROW 50000, ''sp_getapplock failed'', 1;
    SET @at = @at + 16;
END;
SELECT DATEDIFF_BIG(microsecond, @began, SYSUTCDATETIME()) / 1e3 AS waited_ms;', N'@names VARCHAR(max), @lock_timeout_ms INTEGER', @names = %s, @lock_timeout_ms = %s;
COMMIT TRANSACTION;
END TRY
BEGIN CATCH
IF @@TRANCOUNT > 0 ROLLBACK;
THROW;
END CATCH;
SET NOCOUNT OFF;
SELECT 'done' AS batch;

-- backends.locks.rowlock._CREATE_SLOTS
EXEC sp_executesql N'INSERT INTO lock_slots (tenant_id, id) SELECT given.tenant_id, given.id
FROM (SELECT @tenant_id + 0 * ISNULL(DATALENGTH(id), 0) AS tenant_id, id AS id FROM OPENJSON(@rows) WITH (id INTEGER)) AS given
WHERE NOT (EXISTS (SELECT lock_slots.tenant_id
FROM lock_slots
WHERE lock_slots.tenant_id = given.tenant_id AND lock_slots.id = given.id));', N'@tenant_id BIGINT, @rows NVARCHAR(max)'

-- backends.sql.drivers.mssql.build_row_lock(claims)
EXEC sp_executesql N'DECLARE @began DATETIME2 = SYSUTCDATETIME(), @at INT = 1;
DECLARE @key VARCHAR(40), @found INT;
WHILE @at <= LEN(@keys)
BEGIN
    SET @key = RTRIM(SUBSTRING(@keys, @at, 40));
    SELECT @found = 1 FROM claims WITH (UPDLOCK, HOLDLOCK, ROWLOCK, FORCESEEK(pk_claims(tenant_id, id)))
    WHERE tenant_id = @tenant_id AND id = @key;
    IF DATEDIFF(millisecond, @began, SYSUTCDATETIME()) > @statement_timeout_ms
        THROW 51222, ''row locks timed out'', 1;
    SET @at = @at + 40;
END;
SELECT DATEDIFF_BIG(microsecond, @began, SYSUTCDATETIME()) / 1e3 AS waited_ms;', N'@keys VARCHAR(max), @tenant_id BIGINT, @statement_timeout_ms INTEGER'

-- backends.sql.drivers.mssql.build_row_lock(lock_slots)
EXEC sp_executesql N'DECLARE @began DATETIME2 = SYSUTCDATETIME(), @at INT = 1;
DECLARE @key INT, @found INT;
WHILE @at <= LEN(@keys)
BEGIN
    SET @key = RTRIM(SUBSTRING(@keys, @at, 40));
    SELECT @found = 1 FROM lock_slots WITH (UPDLOCK, HOLDLOCK, ROWLOCK, FORCESEEK(pk_lock_slots(tenant_id, id)))
    WHERE tenant_id = @tenant_id AND id = @key;
    IF DATEDIFF(millisecond, @began, SYSUTCDATETIME()) > @statement_timeout_ms
        THROW 51222, ''row locks timed out'', 1;
    SET @at = @at + 40;
END;
SELECT DATEDIFF_BIG(microsecond, @began, SYSUTCDATETIME()) / 1e3 AS waited_ms;', N'@keys VARCHAR(max), @tenant_id BIGINT, @statement_timeout_ms INTEGER'

-- backends.sql.drivers.mssql.build_row_lock(movements)
EXEC sp_executesql N'DECLARE @began DATETIME2 = SYSUTCDATETIME(), @at INT = 1;
DECLARE @key VARCHAR(40), @found INT;
WHILE @at <= LEN(@keys)
BEGIN
    SET @key = RTRIM(SUBSTRING(@keys, @at, 40));
    SELECT @found = 1 FROM movements WITH (UPDLOCK, HOLDLOCK, ROWLOCK, FORCESEEK(pk_movements(tenant_id, id)))
    WHERE tenant_id = @tenant_id AND id = @key;
    IF DATEDIFF(millisecond, @began, SYSUTCDATETIME()) > @statement_timeout_ms
        THROW 51222, ''row locks timed out'', 1;
    SET @at = @at + 40;
END;
SELECT DATEDIFF_BIG(microsecond, @began, SYSUTCDATETIME()) / 1e3 AS waited_ms;', N'@keys VARCHAR(max), @tenant_id BIGINT, @statement_timeout_ms INTEGER'

-- backends.sql.drivers.mssql.build_row_lock(putaways)
EXEC sp_executesql N'DECLARE @began DATETIME2 = SYSUTCDATETIME(), @at INT = 1;
DECLARE @key VARCHAR(40), @found INT;
WHILE @at <= LEN(@keys)
BEGIN
    SET @key = RTRIM(SUBSTRING(@keys, @at, 40));
    SELECT @found = 1 FROM putaways WITH (UPDLOCK, HOLDLOCK, ROWLOCK, FORCESEEK(pk_putaways(tenant_id, id)))
    WHERE tenant_id = @tenant_id AND id = @key;
    IF DATEDIFF(millisecond, @began, SYSUTCDATETIME()) > @statement_timeout_ms
        THROW 51222, ''row locks timed out'', 1;
    SET @at = @at + 40;
END;
SELECT DATEDIFF_BIG(microsecond, @began, SYSUTCDATETIME()) / 1e3 AS waited_ms;', N'@keys VARCHAR(max), @tenant_id BIGINT, @statement_timeout_ms INTEGER'

-- backends.sql.drivers.mssql.build_row_lock(receipt_lines)
EXEC sp_executesql N'DECLARE @began DATETIME2 = SYSUTCDATETIME(), @at INT = 1;
DECLARE @key VARCHAR(40), @found INT;
WHILE @at <= LEN(@keys)
BEGIN
    SET @key = RTRIM(SUBSTRING(@keys, @at, 40));
    SELECT @found = 1 FROM receipt_lines WITH (UPDLOCK, HOLDLOCK, ROWLOCK, FORCESEEK(pk_receipt_lines(tenant_id, id)))
    WHERE tenant_id = @tenant_id AND id = @key;
    IF DATEDIFF(millisecond, @began, SYSUTCDATETIME()) > @statement_timeout_ms
        THROW 51222, ''row locks timed out'', 1;
    SET @at = @at + 40;
END;
SELECT DATEDIFF_BIG(microsecond, @began, SYSUTCDATETIME()) / 1e3 AS waited_ms;', N'@keys VARCHAR(max), @tenant_id BIGINT, @statement_timeout_ms INTEGER'

-- backends.sql.drivers.mssql.build_row_lock(receipts)
EXEC sp_executesql N'DECLARE @began DATETIME2 = SYSUTCDATETIME(), @at INT = 1;
DECLARE @key VARCHAR(40), @found INT;
WHILE @at <= LEN(@keys)
BEGIN
    SET @key = RTRIM(SUBSTRING(@keys, @at, 40));
    SELECT @found = 1 FROM receipts WITH (UPDLOCK, HOLDLOCK, ROWLOCK, FORCESEEK(pk_receipts(tenant_id, id)))
    WHERE tenant_id = @tenant_id AND id = @key;
    IF DATEDIFF(millisecond, @began, SYSUTCDATETIME()) > @statement_timeout_ms
        THROW 51222, ''row locks timed out'', 1;
    SET @at = @at + 40;
END;
SELECT DATEDIFF_BIG(microsecond, @began, SYSUTCDATETIME()) / 1e3 AS waited_ms;', N'@keys VARCHAR(max), @tenant_id BIGINT, @statement_timeout_ms INTEGER'

-- backends.sql.drivers.mssql.build_row_lock(repairs)
EXEC sp_executesql N'DECLARE @began DATETIME2 = SYSUTCDATETIME(), @at INT = 1;
DECLARE @key VARCHAR(40), @found INT;
WHILE @at <= LEN(@keys)
BEGIN
    SET @key = RTRIM(SUBSTRING(@keys, @at, 40));
    SELECT @found = 1 FROM repairs WITH (UPDLOCK, HOLDLOCK, ROWLOCK, FORCESEEK(pk_repairs(tenant_id, id)))
    WHERE tenant_id = @tenant_id AND id = @key;
    IF DATEDIFF(millisecond, @began, SYSUTCDATETIME()) > @statement_timeout_ms
        THROW 51222, ''row locks timed out'', 1;
    SET @at = @at + 40;
END;
SELECT DATEDIFF_BIG(microsecond, @began, SYSUTCDATETIME()) / 1e3 AS waited_ms;', N'@keys VARCHAR(max), @tenant_id BIGINT, @statement_timeout_ms INTEGER'

-- backends.sql.drivers.mssql.build_row_lock(transactions)
EXEC sp_executesql N'DECLARE @began DATETIME2 = SYSUTCDATETIME(), @at INT = 1;
DECLARE @key VARCHAR(40), @found INT;
WHILE @at <= LEN(@keys)
BEGIN
    SET @key = RTRIM(SUBSTRING(@keys, @at, 40));
    SELECT @found = 1 FROM transactions WITH (UPDLOCK, HOLDLOCK, ROWLOCK, FORCESEEK(pk_transactions(tenant_id, id)))
    WHERE tenant_id = @tenant_id AND id = @key;
    IF DATEDIFF(millisecond, @began, SYSUTCDATETIME()) > @statement_timeout_ms
        THROW 51222, ''row locks timed out'', 1;
    SET @at = @at + 40;
END;
SELECT DATEDIFF_BIG(microsecond, @began, SYSUTCDATETIME()) / 1e3 AS waited_ms;', N'@keys VARCHAR(max), @tenant_id BIGINT, @statement_timeout_ms INTEGER'

-- backends.sql.drivers.mssql.locks.NAMED_LOCKS
EXEC sp_executesql N'DECLARE @began DATETIME2 = SYSUTCDATETIME(), @at INT = 1;
DECLARE @name NVARCHAR(32), @left_ms INT, @code INT;
WHILE @at < LEN(@names)
BEGIN
    SET @name = N''oncegate-'' + SUBSTRING(@names, @at, 16);
    SET @left_ms = @lock_timeout_ms - DATEDIFF(millisecond, @began, SYSUTCDATETIME());
    IF @left_ms < 1 SET @left_ms = 1;
    EXEC @code = sp_getapplock @Resource = @name, @LockMode = ''Exclusive'',
        @LockOwner = ''Transaction'', @LockTimeout = @left_ms;
    IF @code = -3 THROW 51205, ''sp_getapplock deadlocked'', 1;
    IF @code = -1
        OR @code < 0 AND DATEDIFF(millisecond, @began, SYSUTCDATETIME()) >= @lock_timeout_ms
        THROW 51222, ''sp_getapplock timed out'', 1;
    IF @code < 0 THROW 50000, ''sp_getapplock failed'', 1;
    SET @at = @at + 16;
END;
SELECT DATEDIFF_BIG(microsecond, @began, SYSUTCDATETIME()) / 1e3 AS waited_ms;', N'@names VARCHAR(max), @lock_timeout_ms INTEGER'

-- backends.sql.drivers.mssql.sessions.SESSIONS
EXEC sp_executesql N'SELECT s.session_id, NULLIF(NULLIF(r.blocking_session_id, 0), s.session_id),
    CASE WHEN s.program_name = APP_NAME() THEN 1 ELSE 0 END,
    NULLIF(s.program_name, N''''), s.login_name, s.host_name, s.status,
    DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()) - (
        SELECT MAX(DATEDIFF_BIG(millisecond, a.transaction_begin_time, SYSDATETIME()))
        FROM sys.dm_tran_session_transactions AS t
        JOIN sys.dm_tran_active_transactions AS a ON a.transaction_id = t.transaction_id
        WHERE t.session_id = s.session_id
    )
FROM sys.dm_exec_sessions AS s
LEFT JOIN sys.dm_exec_requests AS r ON r.session_id = s.session_id
WHERE s.is_user_process = 1;'

-- backends.sql.pool._PING
EXEC sp_executesql N'SELECT 1 AS one;'

-- saas.admin.deletion.eraser.FIND
EXEC sp_executesql N'SELECT tenant_deletions.id, tenant_deletions.created_ms, tenant_deletions.settled_ms, tenant_deletions.due_ms, tenant_deletions.finished_ms, tenant_deletions.rows_total, tenant_deletions.rows_deleted, DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()) AS now_ms
FROM tenant_deletions
WHERE tenant_deletions.id = @id;', N'@id BIGINT'

-- saas.admin.deletion.eraser._ADD_PROGRESS
EXEC sp_executesql N'UPDATE tenant_deletions SET due_ms=(DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()) + @delay_ms), rows_deleted=(tenant_deletions.rows_deleted + @rows_deleted) WHERE tenant_deletions.id = @id;', N'@delay_ms BIGINT, @rows_deleted BIGINT, @id BIGINT'

-- saas.admin.deletion.eraser._DELETE
EXEC sp_executesql N'DELETE FROM tenant_deletions WHERE tenant_deletions.id = @id;', N'@id BIGINT'

-- saas.admin.deletion.eraser._FINISH
EXEC sp_executesql N'UPDATE tenant_deletions SET finished_ms=DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()) WHERE tenant_deletions.id = @id AND tenant_deletions.finished_ms IS NULL;', N'@id BIGINT'

-- saas.admin.deletion.eraser._INSERT
EXEC sp_executesql N'INSERT INTO tenant_deletions (id, created_ms, settled_ms, due_ms, rows_deleted) VALUES (@id, DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()), (DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()) + @wait_ms), (DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()) + @delay_ms), 0);', N'@id BIGINT, @wait_ms BIGINT, @delay_ms BIGINT'

-- saas.admin.deletion.eraser._RESCHEDULE
EXEC sp_executesql N'UPDATE tenant_deletions SET due_ms=(DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()) + @delay_ms) WHERE tenant_deletions.id = @id;', N'@delay_ms BIGINT, @id BIGINT'

-- saas.admin.deletion.eraser._SELECT_DUE
EXEC sp_executesql N'SELECT tenant_deletions.id
FROM tenant_deletions
WHERE tenant_deletions.due_ms <= DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()) ORDER BY tenant_deletions.due_ms;'

-- saas.admin.deletion.eraser._SET_TOTAL
EXEC sp_executesql N'UPDATE tenant_deletions SET rows_total=@rows_total WHERE tenant_deletions.id = @id AND tenant_deletions.rows_total IS NULL;', N'@rows_total BIGINT, @id BIGINT'

-- saas.admin.export.records._PAGE_QUERIES[repair]
EXEC sp_executesql N'SELECT repairs.id, repairs.asset_type, repairs.asset_code, repairs.description, repairs.reported_by, repairs.assignee, repairs.priority, repairs.status, repairs.fingerprint, repairs.version, repairs.created_ms, repairs.started_ms, repairs.resolution, repairs.metadata, repairs.occurred_ms, repairs.closed_ms
FROM repairs
WHERE repairs.tenant_id = @tenant_id AND repairs.id > @id ORDER BY repairs.id
 OFFSET 0 ROWS
 FETCH FIRST @limit ROWS ONLY OPTION (RECOMPILE);', N'@tenant_id BIGINT, @id VARCHAR(40), @limit INTEGER'

-- saas.admin.export.records._PAGE_QUERIES[note]
EXEC sp_executesql N'SELECT notes.id, notes.repair_id, notes.text, notes.author, notes.created_ms
FROM notes
WHERE notes.tenant_id = @tenant_id AND notes.id > @id ORDER BY notes.id
 OFFSET 0 ROWS
 FETCH FIRST @limit ROWS ONLY OPTION (RECOMPILE);', N'@tenant_id BIGINT, @id VARCHAR(40), @limit INTEGER'

-- saas.admin.export.records._PAGE_QUERIES[transaction]
EXEC sp_executesql N'SELECT transactions.id, transactions.store_code, transactions.order_number, transactions.amount, transactions.currency, transactions.payment_method, transactions.metadata, transactions.created_ms, transactions.tender_number, transactions.status, transactions.reference, transactions.sent_status, transactions.sent_reference, transactions.occurred_ms, transactions.balance, transactions.version, transactions.sent_amount, transactions.status_before_void, transactions.void_reason
FROM transactions
WHERE transactions.tenant_id = @tenant_id AND transactions.id > @id ORDER BY transactions.id
 OFFSET 0 ROWS
 FETCH FIRST @limit ROWS ONLY OPTION (RECOMPILE);', N'@tenant_id BIGINT, @id VARCHAR(40), @limit INTEGER'

-- saas.admin.export.records._PAGE_QUERIES[refund]
EXEC sp_executesql N'SELECT refunds.id, refunds.refund_number, refunds.transaction_id, refunds.store_code, refunds.order_number, refunds.tender_number, refunds.amount, refunds.sent_amount, refunds.currency, refunds.payment_method, refunds.reason, refunds.occurred_ms, refunds.metadata, refunds.created_ms, refunds.status, refunds.version, refunds.void_reason, refunds.sale_payment_method
FROM refunds
WHERE refunds.tenant_id = @tenant_id AND refunds.id > @id ORDER BY refunds.id
 OFFSET 0 ROWS
 FETCH FIRST @limit ROWS ONLY OPTION (RECOMPILE);', N'@tenant_id BIGINT, @id VARCHAR(40), @limit INTEGER'

-- saas.admin.export.records._PAGE_QUERIES[receipt]
EXEC sp_executesql N'SELECT receipts.id
FROM receipts
WHERE receipts.tenant_id = @tenant_id AND receipts.id > @id ORDER BY receipts.id
 OFFSET 0 ROWS
 FETCH FIRST @limit ROWS ONLY OPTION (RECOMPILE);', N'@tenant_id BIGINT, @id VARCHAR(40), @limit INTEGER'

-- saas.admin.export.records._PAGE_QUERIES[correction]
EXEC sp_executesql N'SELECT corrections.id, corrections.correction_number, corrections.line_id, corrections.receipt_id, corrections.sku, corrections.batch_number, corrections.previous_quantity, corrections.quantity, corrections.reason, corrections.created_ms
FROM corrections
WHERE corrections.tenant_id = @tenant_id AND corrections.id > @id ORDER BY corrections.id
 OFFSET 0 ROWS
 FETCH FIRST @limit ROWS ONLY OPTION (RECOMPILE);', N'@tenant_id BIGINT, @id VARCHAR(40), @limit INTEGER'

-- saas.admin.export.records._PAGE_QUERIES[putaway]
EXEC sp_executesql N'SELECT putaways.id
FROM putaways
WHERE putaways.tenant_id = @tenant_id AND putaways.id > @id ORDER BY putaways.id
 OFFSET 0 ROWS
 FETCH FIRST @limit ROWS ONLY OPTION (RECOMPILE);', N'@tenant_id BIGINT, @id VARCHAR(40), @limit INTEGER'

-- saas.admin.export.records._PAGE_QUERIES[movement]
EXEC sp_executesql N'SELECT movements.id
FROM movements
WHERE movements.tenant_id = @tenant_id AND movements.id > @id ORDER BY movements.id
 OFFSET 0 ROWS
 FETCH FIRST @limit ROWS ONLY OPTION (RECOMPILE);', N'@tenant_id BIGINT, @id VARCHAR(40), @limit INTEGER'

-- saas.admin.export.records._PAGE_QUERIES[claim]
EXEC sp_executesql N'SELECT claims.id, claims.scope, claims.scope_digest, claims.[key], claims.status, claims.metadata, claims.version, claims.created_ms, claims.attempt, claims.expires_ms, claims.result
FROM claims
WHERE claims.tenant_id = @tenant_id AND claims.id > @id ORDER BY claims.id
 OFFSET 0 ROWS
 FETCH FIRST @limit ROWS ONLY OPTION (RECOMPILE);', N'@tenant_id BIGINT, @id VARCHAR(40), @limit INTEGER'

-- saas.admin.stats.batches._ADD_COUNTERS
EXEC sp_executesql N'UPDATE stats_minutes SET created=(stats_minutes.created + given.created), updated=(stats_minutes.updated + given.updated), replayed=(stats_minutes.replayed + given.replayed), conflict=(stats_minutes.conflict + given.conflict), invalid=(stats_minutes.invalid + given.invalid), busy=(stats_minutes.busy + given.busy), failed=(stats_minutes.failed + given.failed), fallbacks=(stats_minutes.fallbacks + given.fallbacks), delayed=(stats_minutes.delayed + given.delayed), waits=(stats_minutes.waits + given.waits), total_wait_us=(stats_minutes.total_wait_us + given.total_wait_us), max_wait_us=CASE WHEN (stats_minutes.max_wait_us < given.max_wait_us) THEN given.max_wait_us ELSE stats_minutes.max_wait_us END FROM (SELECT tenant_id AS tenant_id, minute_ms AS minute_ms, strategy COLLATE Latin1_General_100_BIN2 AS strategy, created AS created, updated AS updated, replayed AS replayed, conflict AS conflict, invalid AS invalid, busy AS busy, failed AS failed, fallbacks AS fallbacks, delayed AS delayed, waits AS waits, total_wait_us AS total_wait_us, max_wait_us AS max_wait_us FROM OPENJSON(@rows) WITH (tenant_id BIGINT, minute_ms BIGINT, strategy VARCHAR(64), created BIGINT, updated BIGINT, replayed BIGINT, conflict BIGINT, invalid BIGINT, busy BIGINT, failed BIGINT, fallbacks BIGINT, delayed BIGINT, waits BIGINT, total_wait_us BIGINT, max_wait_us BIGINT)) AS given INNER LOOP JOIN stats_minutes WITH (ROWLOCK, FORCESEEK, INDEX(pk_stats_minutes)) ON stats_minutes.tenant_id = given.tenant_id AND stats_minutes.minute_ms = given.minute_ms AND stats_minutes.strategy = given.strategy OPTION (FORCE ORDER);', N'@rows NVARCHAR(max)'

-- saas.admin.stats.batches._INSERT_KEYS
EXEC sp_executesql N'INSERT INTO stats_keys (tenant_id, id, operation, business_key, waits, busy, outside, inside, total_wait_us, max_wait_us, expires_ms) SELECT given.tenant_id, given.id, given.operation, given.business_key, given.waits, given.busy, given.outside, given.inside, given.total_wait_us, given.max_wait_us, given.expires_ms
FROM (SELECT tenant_id AS tenant_id, id COLLATE Latin1_General_100_BIN2 AS id, operation COLLATE Latin1_General_100_BIN2 AS operation, business_key COLLATE Latin1_General_100_BIN2 AS business_key, waits AS waits, busy AS busy, outside AS outside, inside AS inside, total_wait_us AS total_wait_us, max_wait_us AS max_wait_us, expires_ms AS expires_ms FROM OPENJSON(@rows) WITH (tenant_id BIGINT, id VARCHAR(40), operation VARCHAR(64), business_key NVARCHAR(510), waits BIGINT, busy BIGINT, outside BIGINT, inside BIGINT, total_wait_us BIGINT, max_wait_us BIGINT, expires_ms BIGINT)) AS given
WHERE (SELECT tenants.id
FROM tenants
WHERE tenants.id = given.tenant_id) IS NOT NULL;', N'@rows NVARCHAR(max)'

-- saas.admin.stats.batches._INSERT_WRITER
EXEC sp_executesql N'INSERT INTO stats_writers (id, batch_number, expires_ms) VALUES (@writer, @number, (DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()) + 90000000));', N'@writer VARCHAR(40), @number BIGINT'

-- saas.admin.stats.batches._INSERT_ZEROS
EXEC sp_executesql N'INSERT INTO stats_minutes (tenant_id, minute_ms, strategy, created, updated, replayed, conflict, invalid, busy, failed, fallbacks, delayed, waits, total_wait_us, max_wait_us, expires_ms) SELECT zeros.tenant_id, zeros.minute_ms, zeros.strategy, zeros.created, zeros.updated, zeros.replayed, zeros.conflict, zeros.invalid, zeros.busy, zeros.failed, zeros.fallbacks, zeros.delayed, zeros.waits, zeros.total_wait_us, zeros.max_wait_us, zeros.expires_ms
FROM (SELECT given.tenant_id AS tenant_id, given.minute_ms AS minute_ms, given.strategy AS strategy, 0 AS created, 0 AS updated, 0 AS replayed, 0 AS conflict, 0 AS invalid, 0 AS busy, 0 AS failed, 0 AS fallbacks, 0 AS delayed, 0 AS waits, 0 AS total_wait_us, 0 AS max_wait_us, given.minute_ms + 90000000 AS expires_ms
FROM (SELECT tenant_id AS tenant_id, minute_ms AS minute_ms, strategy COLLATE Latin1_General_100_BIN2 AS strategy, created AS created, updated AS updated, replayed AS replayed, conflict AS conflict, invalid AS invalid, busy AS busy, failed AS failed, fallbacks AS fallbacks, delayed AS delayed, waits AS waits, total_wait_us AS total_wait_us, max_wait_us AS max_wait_us FROM OPENJSON(@rows) WITH (tenant_id BIGINT, minute_ms BIGINT, strategy VARCHAR(64), created BIGINT, updated BIGINT, replayed BIGINT, conflict BIGINT, invalid BIGINT, busy BIGINT, failed BIGINT, fallbacks BIGINT, delayed BIGINT, waits BIGINT, total_wait_us BIGINT, max_wait_us BIGINT)) AS given
WHERE (SELECT tenants.id
FROM tenants
WHERE tenants.id = given.tenant_id) IS NOT NULL) AS zeros
WHERE NOT (EXISTS (SELECT stats_minutes.tenant_id
FROM stats_minutes
WHERE stats_minutes.tenant_id = zeros.tenant_id AND stats_minutes.minute_ms = zeros.minute_ms AND stats_minutes.strategy = zeros.strategy));', N'@rows NVARCHAR(max)'

-- saas.admin.stats.batches._SELECT_LAST_BATCH
EXEC sp_executesql N'SELECT stats_writers.batch_number
FROM stats_writers
WHERE stats_writers.id = @writer;', N'@writer VARCHAR(40)'

-- saas.admin.stats.batches._UPDATE_WRITER
EXEC sp_executesql N'UPDATE stats_writers SET batch_number=@number, expires_ms=(DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()) + 90000000) WHERE stats_writers.id = @writer AND stats_writers.batch_number < @number; IF @@ROWCOUNT <> @expect THROW 51001, ''lost update'', 1;', N'@number BIGINT, @writer VARCHAR(40), @expect INT'

-- saas.admin.stats.collector._SELECT_KEY_OWNERS
EXEC sp_executesql N'SELECT api_keys.digest, api_keys.tenant_id
FROM (SELECT @tenant_id + 0 * ISNULL(DATALENGTH(digest), 0) AS tenant_id, digest COLLATE Latin1_General_100_BIN2 AS digest FROM OPENJSON(@rows) WITH (digest VARCHAR(64))) AS given JOIN api_keys ON api_keys.digest = given.digest
WHERE api_keys.revoked_ms IS NULL;', N'@tenant_id BIGINT, @rows NVARCHAR(max)'

-- saas.admin.stats.statistics._SELECT_BY_STEP[hour]
EXEC sp_executesql N'SELECT (stats_minutes.minute_ms / 60000) * 60000 AS at_ms, stats_minutes.strategy, CAST(sum(stats_minutes.created) AS BIGINT) AS created, CAST(sum(stats_minutes.updated) AS BIGINT) AS updated, CAST(sum(stats_minutes.replayed) AS BIGINT) AS replayed, CAST(sum(stats_minutes.conflict) AS BIGINT) AS conflict, CAST(sum(stats_minutes.invalid) AS BIGINT) AS invalid, CAST(sum(stats_minutes.busy) AS BIGINT) AS busy, CAST(sum(stats_minutes.failed) AS BIGINT) AS failed, CAST(sum(stats_minutes.fallbacks) AS BIGINT) AS fallbacks, CAST(sum(stats_minutes.delayed) AS BIGINT) AS delayed, CAST(sum(stats_minutes.waits) AS BIGINT) AS waits, CAST(sum(stats_minutes.total_wait_us) AS BIGINT) AS total_wait_us, max(stats_minutes.max_wait_us) AS max_wait_us
FROM stats_minutes
WHERE stats_minutes.tenant_id = @tenant_id AND stats_minutes.minute_ms >= @from_ms GROUP BY (stats_minutes.minute_ms / 60000) * 60000, stats_minutes.strategy;', N'@tenant_id BIGINT, @from_ms BIGINT'

-- saas.admin.stats.statistics._SELECT_BY_STEP[day]
EXEC sp_executesql N'SELECT (stats_minutes.minute_ms / 900000) * 900000 AS at_ms, stats_minutes.strategy, CAST(sum(stats_minutes.created) AS BIGINT) AS created, CAST(sum(stats_minutes.updated) AS BIGINT) AS updated, CAST(sum(stats_minutes.replayed) AS BIGINT) AS replayed, CAST(sum(stats_minutes.conflict) AS BIGINT) AS conflict, CAST(sum(stats_minutes.invalid) AS BIGINT) AS invalid, CAST(sum(stats_minutes.busy) AS BIGINT) AS busy, CAST(sum(stats_minutes.failed) AS BIGINT) AS failed, CAST(sum(stats_minutes.fallbacks) AS BIGINT) AS fallbacks, CAST(sum(stats_minutes.delayed) AS BIGINT) AS delayed, CAST(sum(stats_minutes.waits) AS BIGINT) AS waits, CAST(sum(stats_minutes.total_wait_us) AS BIGINT) AS total_wait_us, max(stats_minutes.max_wait_us) AS max_wait_us
FROM stats_minutes
WHERE stats_minutes.tenant_id = @tenant_id AND stats_minutes.minute_ms >= @from_ms GROUP BY (stats_minutes.minute_ms / 900000) * 900000, stats_minutes.strategy;', N'@tenant_id BIGINT, @from_ms BIGINT'

-- saas.admin.stats.statistics._SELECT_BY_TENANT
EXEC sp_executesql N'SELECT tenants.slug, recent.tenant_id, recent.created, recent.updated, recent.replayed, recent.conflict, recent.invalid, recent.busy, recent.failed, recent.fallbacks, recent.delayed, recent.waits, recent.total_wait_us, recent.max_wait_us
FROM (SELECT stats_minutes.tenant_id AS tenant_id, sum(CAST(stats_minutes.created AS INTEGER)) AS created, sum(CAST(stats_minutes.updated AS INTEGER)) AS updated, sum(CAST(stats_minutes.replayed AS INTEGER)) AS replayed, sum(CAST(stats_minutes.conflict AS INTEGER)) AS conflict, sum(CAST(stats_minutes.invalid AS INTEGER)) AS invalid, sum(CAST(stats_minutes.busy AS INTEGER)) AS busy, sum(CAST(stats_minutes.failed AS INTEGER)) AS failed, sum(CAST(stats_minutes.fallbacks AS INTEGER)) AS fallbacks, sum(CAST(stats_minutes.delayed AS INTEGER)) AS delayed, sum(CAST(stats_minutes.waits AS INTEGER)) AS waits, CAST(sum(stats_minutes.total_wait_us) AS BIGINT) AS total_wait_us, max(stats_minutes.max_wait_us) AS max_wait_us
FROM stats_minutes
WHERE stats_minutes.expires_ms BETWEEN @first AND @last GROUP BY stats_minutes.tenant_id) AS recent JOIN tenants ON tenants.id = recent.tenant_id OPTION (RECOMPILE);', N'@first BIGINT, @last BIGINT'

-- saas.admin.stats.waited_keys._COUNT_BLOCKERS
EXEC sp_executesql N'SELECT CAST(sum(stats_keys.outside) AS BIGINT) AS outside, CAST(sum(stats_keys.inside) AS BIGINT) AS inside
FROM stats_keys
WHERE stats_keys.tenant_id = @tenant_id AND stats_keys.id >= @from_id OPTION (RECOMPILE);', N'@tenant_id BIGINT, @from_id VARCHAR(40)'

-- saas.admin.stats.waited_keys._SELECT_TOP_KEYS
EXEC sp_executesql N'SELECT TOP 10 stats_keys.operation, stats_keys.business_key, CAST(sum(stats_keys.waits) AS BIGINT) AS waits, CAST(sum(stats_keys.busy) AS BIGINT) AS busy, CAST(sum(stats_keys.outside) AS BIGINT) AS outside, CAST(sum(stats_keys.inside) AS BIGINT) AS inside, CAST(sum(stats_keys.total_wait_us) AS BIGINT) AS total_wait_us, max(stats_keys.max_wait_us) AS max_wait_us
FROM stats_keys
WHERE stats_keys.tenant_id = @tenant_id AND stats_keys.id >= @from_id GROUP BY stats_keys.operation, stats_keys.business_key ORDER BY sum(stats_keys.total_wait_us) DESC, stats_keys.operation, stats_keys.business_key OPTION (RECOMPILE);', N'@tenant_id BIGINT, @from_id VARCHAR(40)'

-- saas.admin.stats.waits.report_store._DELETE
EXEC sp_executesql N'DELETE FROM lock_wait_reports WHERE lock_wait_reports.id = @id;', N'@id VARCHAR(40)'

-- saas.admin.stats.waits.report_store._INSERT
EXEC sp_executesql N'INSERT INTO lock_wait_reports (id, report, expires_ms) VALUES (@id, @report, (DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()) + 3000));', N'@id VARCHAR(40), @report NVARCHAR(max)'

-- saas.admin.stats.waits.report_store._SELECT_UNEXPIRED
EXEC sp_executesql N'SELECT lock_wait_reports.report
FROM lock_wait_reports
WHERE lock_wait_reports.expires_ms > DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME());'

-- saas.admin.usage.finalization._FIND_METERED
EXEC sp_executesql N'SELECT tenants.id, tenants.slug, DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()) AS deleted_ms
FROM tenants
WHERE tenants.id = @id AND NOT (EXISTS (SELECT *
FROM deleted_tenants
WHERE deleted_tenants.id = tenants.id));', N'@id BIGINT'

-- saas.admin.usage.finalization._OLDEST_PENDING
EXEC sp_executesql N'SELECT TOP 1 outbox_chunks.serial
FROM outbox_chunks
WHERE outbox_chunks.tenant_id = @tenant_id AND outbox_chunks.serial BETWEEN (SELECT max(outbox_watermark.serial) AS max_1
FROM outbox_watermark) + 1 AND (SELECT max(outbox_watermark.serial) AS max_1
FROM outbox_watermark) + 4611686018427387904 ORDER BY outbox_chunks.serial OPTION (RECOMPILE);', N'@tenant_id BIGINT'

-- saas.admin.usage.finalization._STOP_METERING
EXEC sp_executesql N'INSERT INTO deleted_tenants (id, slug, deleted_ms) SELECT tenants.id, tenants.slug, DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()) AS deleted_ms
FROM tenants
WHERE tenants.id = @id AND NOT (EXISTS (SELECT *
FROM deleted_tenants
WHERE deleted_tenants.id = tenants.id));', N'@id BIGINT'

-- saas.admin.usage.models.DAYS_OF_ALL_TENANTS
EXEC sp_executesql N'SELECT usage_days.tenant_id, usage_days.day, usage_days.changes, coalesce((SELECT tenants.slug
FROM tenants
WHERE tenants.id = usage_days.tenant_id), (SELECT deleted_tenants.slug
FROM deleted_tenants
WHERE deleted_tenants.id = usage_days.tenant_id)) AS tenant, (SELECT deleted_tenants.deleted_ms
FROM deleted_tenants
WHERE deleted_tenants.id = usage_days.tenant_id) AS deleted_ms
FROM usage_days
WHERE (usage_days.day > @after_day OR usage_days.day = @after_day AND usage_days.tenant_id > @after_tenant_id) AND usage_days.day <= @last_day ORDER BY usage_days.day, usage_days.tenant_id
 OFFSET 0 ROWS
 FETCH FIRST @limit ROWS ONLY OPTION (RECOMPILE);', N'@after_day VARCHAR(64), @after_tenant_id BIGINT, @last_day VARCHAR(64), @limit INTEGER'

-- saas.admin.usage.models.DAYS_OF_ONE_TENANT
EXEC sp_executesql N'SELECT usage_days.tenant_id, usage_days.day, usage_days.changes, coalesce((SELECT tenants.slug
FROM tenants
WHERE tenants.id = usage_days.tenant_id), (SELECT deleted_tenants.slug
FROM deleted_tenants
WHERE deleted_tenants.id = usage_days.tenant_id)) AS tenant, (SELECT deleted_tenants.deleted_ms
FROM deleted_tenants
WHERE deleted_tenants.id = usage_days.tenant_id) AS deleted_ms
FROM usage_days
WHERE (usage_days.day > @after_day OR usage_days.day = @after_day AND usage_days.tenant_id > @after_tenant_id) AND usage_days.day <= @last_day AND usage_days.tenant_id = @tenant_id ORDER BY usage_days.day, usage_days.tenant_id
 OFFSET 0 ROWS
 FETCH FIRST @limit ROWS ONLY OPTION (RECOMPILE);', N'@after_day VARCHAR(64), @after_tenant_id BIGINT, @last_day VARCHAR(64), @tenant_id BIGINT, @limit INTEGER'

-- saas.admin.usage.models.LAST_DELETED_BY_SLUG
EXEC sp_executesql N'SELECT TOP 1 deleted_tenants.id
FROM deleted_tenants
WHERE deleted_tenants.slug = @slug ORDER BY deleted_tenants.id DESC;', N'@slug VARCHAR(64)'

-- saas.admin.usage.models.TOTALS
EXEC sp_executesql N'SELECT totals.tenant_id, totals.tenant, totals.changes, totals.deleted_ms, coalesce(unpublished.event_count, 0) AS uncounted_events
FROM (SELECT tenants_page.tenant_id AS tenant_id, tenants_page.tenant AS tenant, tenants_page.changes AS changes, tenants_page.deleted_ms AS deleted_ms
FROM (SELECT tenants.id AS tenant_id, tenants.slug AS tenant, CAST(coalesce((SELECT sum(usage_days.changes) AS sum_1
FROM usage_days
WHERE usage_days.tenant_id = tenants.id AND usage_days.day >= @first_day AND usage_days.day <= @last_day), 0) AS BIGINT) AS changes, CAST(NULL AS BIGINT) AS deleted_ms
FROM tenants
WHERE NOT (EXISTS (SELECT *
FROM deleted_tenants
WHERE deleted_tenants.id = tenants.id)) AND (tenants.slug > @after_slug OR tenants.slug = @after_slug AND tenants.id > @after_tenant_id) ORDER BY tenants.slug, tenants.id
 OFFSET 0 ROWS
 FETCH FIRST @limit ROWS ONLY) AS tenants_page UNION ALL SELECT deleted_tenants_page.tenant_id AS tenant_id, deleted_tenants_page.tenant AS tenant, deleted_tenants_page.changes AS changes, deleted_tenants_page.deleted_ms AS deleted_ms
FROM (SELECT deleted_tenants.id AS tenant_id, deleted_tenants.slug AS tenant, CAST(coalesce((SELECT sum(usage_days.changes) AS sum_2
FROM usage_days
WHERE usage_days.tenant_id = deleted_tenants.id AND usage_days.day >= @first_day AND usage_days.day <= @last_day), 0) AS BIGINT) AS changes, deleted_tenants.deleted_ms AS deleted_ms
FROM deleted_tenants
WHERE (EXISTS (SELECT *
FROM usage_days
WHERE usage_days.tenant_id = deleted_tenants.id AND usage_days.day >= @first_day AND usage_days.day <= @last_day)) AND (deleted_tenants.slug > @after_slug OR deleted_tenants.slug = @after_slug AND deleted_tenants.id > @after_tenant_id) ORDER BY deleted_tenants.slug, deleted_tenants.id
 OFFSET 0 ROWS
 FETCH FIRST @limit ROWS ONLY) AS deleted_tenants_page) AS totals LEFT OUTER JOIN (SELECT outbox_chunks.tenant_id AS tenant_id, CAST(coalesce(sum(outbox_chunks.event_count), 0) AS BIGINT) AS event_count
FROM outbox_chunks
WHERE outbox_chunks.serial BETWEEN (SELECT max(outbox_watermark.serial) AS max_1
FROM outbox_watermark) + 1 AND (SELECT max(outbox_watermark.serial) AS max_1
FROM outbox_watermark) + 4611686018427387904 GROUP BY outbox_chunks.tenant_id) AS unpublished ON unpublished.tenant_id = totals.tenant_id ORDER BY totals.tenant, totals.tenant_id
 OFFSET 0 ROWS
 FETCH FIRST @limit ROWS ONLY OPTION (RECOMPILE);', N'@first_day VARCHAR(64), @last_day VARCHAR(64), @after_slug VARCHAR(64), @after_tenant_id BIGINT, @limit INTEGER'

-- saas.cli.compare.benchmark._TOTALS[transactions]
EXEC sp_executesql N'SELECT count(*) AS total
FROM transactions
WHERE transactions.tenant_id = @tenant_id OPTION (RECOMPILE);', N'@tenant_id BIGINT'

-- saas.cli.compare.benchmark._TOTALS[putaways]
EXEC sp_executesql N'SELECT count(*) AS total
FROM putaways
WHERE putaways.tenant_id = @tenant_id OPTION (RECOMPILE);', N'@tenant_id BIGINT'

-- saas.cli.compare.benchmark._TOTALS[taken]
EXEC sp_executesql N'SELECT sum(receipt_lines.quantity - receipt_lines.remaining) AS total
FROM receipt_lines
WHERE receipt_lines.tenant_id = @tenant_id OPTION (RECOMPILE);', N'@tenant_id BIGINT'

-- saas.cli.compare.benchmark._TOTALS[in_stock]
EXEC sp_executesql N'SELECT sum(stock.quantity) AS total
FROM stock
WHERE stock.tenant_id = @tenant_id OPTION (RECOMPILE);', N'@tenant_id BIGINT'

-- saas.console.tokens._DELETE
EXEC sp_executesql N'DELETE FROM console_sessions WHERE console_sessions.digest = @digest;', N'@digest VARCHAR(64)'

-- saas.console.tokens._FIND
EXEC sp_executesql N'SELECT console_sessions.expires_ms, DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()) AS now_ms
FROM console_sessions
WHERE console_sessions.digest = @digest;', N'@digest VARCHAR(64)'

-- saas.console.tokens._INSERT
EXEC sp_executesql N'INSERT INTO console_sessions (digest, expires_ms) VALUES (@digest, (DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()) + 43200000));', N'@digest VARCHAR(64)'

-- saas.events.feed._CHUNK_AT
EXEC sp_executesql N'SELECT TOP 1 feed_chunks.position, feed_chunks.event_count, feed_chunks.summary
FROM feed_chunks
WHERE feed_chunks.tenant_id = @tenant_id AND feed_chunks.position >= @position ORDER BY feed_chunks.position;', N'@tenant_id BIGINT, @position BIGINT'

-- saas.events.feed._FEED
EXEC sp_executesql N'SELECT feeds.head, feeds.head_id, feeds.expired, feeds.expired_id, feeds.expired_by_type, feeds.rechecked_position, feeds.lease_owner, feeds.lease_ms
FROM feeds
WHERE feeds.tenant_id = @tenant_id;', N'@tenant_id BIGINT'

-- saas.events.models.LOCK_FEED
EXEC sp_executesql N'UPDATE feeds SET head=feeds.head WHERE feeds.tenant_id = @tenant_id;', N'@tenant_id BIGINT'

-- saas.events.publishing.BACKLOGS
EXEC sp_executesql N'SELECT outbox_chunks.tenant_id, count(*) AS chunk_count, CAST(coalesce(sum(outbox_chunks.event_count), 0) AS BIGINT) AS event_count
FROM outbox_chunks
WHERE outbox_chunks.serial BETWEEN (SELECT max(outbox_watermark.serial) AS max_1
FROM outbox_watermark) + 1 AND (SELECT max(outbox_watermark.serial) AS max_1
FROM outbox_watermark) + 4611686018427387904 GROUP BY outbox_chunks.tenant_id OPTION (RECOMPILE);'

-- saas.events.publishing.OLDEST_CHUNKS
EXEC sp_executesql N'SELECT outbox_chunks.serial, outbox_chunks.summary
FROM outbox_chunks
WHERE outbox_chunks.tenant_id = @owner AND outbox_chunks.serial BETWEEN (SELECT max(outbox_watermark.serial) AS max_1
FROM outbox_watermark) + 1 AND (SELECT max(outbox_watermark.serial) AS max_1
FROM outbox_watermark) + 4611686018427387904 ORDER BY outbox_chunks.serial
 OFFSET 0 ROWS
 FETCH FIRST @limit ROWS ONLY;', N'@owner BIGINT, @limit INTEGER'

-- saas.events.publishing._ADVANCE
EXEC sp_executesql N'UPDATE feeds SET head=given.head, head_id=given.head_id, lease_ms=0 FROM (SELECT tenant_id AS tenant_id, head AS head, head_id COLLATE Latin1_General_100_BIN2 AS head_id, expected AS expected FROM OPENJSON(@rows) WITH (tenant_id BIGINT, head BIGINT, head_id VARCHAR(40), expected BIGINT)) AS given INNER LOOP JOIN feeds WITH (ROWLOCK, FORCESEEK, INDEX(pk_feeds)) ON feeds.tenant_id = given.tenant_id AND feeds.head = given.expected OPTION (FORCE ORDER); IF @@ROWCOUNT <> @expect THROW 51001, ''lost update'', 1;', N'@rows NVARCHAR(max), @expect INT'

-- saas.events.publishing._COPY
EXEC sp_executesql N'INSERT INTO feed_chunks (tenant_id, position, event_count, summary, body, published_ms) SELECT given.tenant_id, given.position, outbox_chunks.event_count, outbox_chunks.summary, outbox_chunks.body, DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()) AS published_ms
FROM (SELECT tenant_id AS tenant_id, serial AS serial, position AS position FROM OPENJSON(@rows) WITH (tenant_id BIGINT, serial BIGINT, position BIGINT)) AS given, outbox_chunks
WHERE outbox_chunks.serial = given.serial AND outbox_chunks.serial BETWEEN @first AND @last;', N'@rows NVARCHAR(max), @first BIGINT, @last BIGINT'

-- saas.events.publishing._INSERT_FEEDS
EXEC sp_executesql N'INSERT INTO feeds (tenant_id, expired_by_type, expired, rechecked_position) SELECT zeros.tenant_id, zeros.expired_by_type, zeros.expired, zeros.rechecked_position
FROM (SELECT given.tenant_id AS tenant_id, ''{}'' AS expired_by_type, 0 AS expired, 0 AS rechecked_position
FROM (SELECT tenant_id AS tenant_id FROM OPENJSON(@rows) WITH (tenant_id BIGINT)) AS given
WHERE EXISTS (SELECT *
FROM outbox_chunks
WHERE outbox_chunks.tenant_id = given.tenant_id AND outbox_chunks.serial BETWEEN (SELECT max(outbox_watermark.serial) AS max_1
FROM outbox_watermark) + 1 AND (SELECT max(outbox_watermark.serial) AS max_1
FROM outbox_watermark) + 4611686018427387904)) AS zeros
WHERE NOT (EXISTS (SELECT feeds.tenant_id
FROM feeds
WHERE feeds.tenant_id = zeros.tenant_id));', N'@rows NVARCHAR(max)'

-- saas.events.publishing._INSERT_TERMS
EXEC sp_executesql N'INSERT INTO feed_terms (tenant_id, term, position, event_mask, event_count, chunk_size) SELECT given.tenant_id, given.term, given.position, given.event_mask, given.event_count, given.chunk_size
FROM (SELECT tenant_id AS tenant_id, term COLLATE Latin1_General_100_BIN2 AS term, position AS position, event_mask AS event_mask, event_count AS event_count, chunk_size AS chunk_size FROM OPENJSON(@rows) WITH (tenant_id BIGINT, term VARCHAR(64), position BIGINT, event_mask BIGINT, event_count INTEGER, chunk_size INTEGER)) AS given;', N'@rows NVARCHAR(max)'

-- saas.events.publishing._LEASE
EXEC sp_executesql N'UPDATE feeds SET lease_owner=@worker_id, lease_ms=(DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()) + 1000) FROM (SELECT tenant_id AS tenant_id FROM OPENJSON(@rows) WITH (tenant_id BIGINT)) AS given INNER LOOP JOIN feeds WITH (ROWLOCK, FORCESEEK, INDEX(pk_feeds)) ON feeds.tenant_id = given.tenant_id AND (feeds.lease_owner = @worker_id OR feeds.lease_ms NOT BETWEEN DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()) AND DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()) + 2000) OPTION (FORCE ORDER);', N'@worker_id VARCHAR(40), @rows NVARCHAR(max)'

-- saas.events.publishing._LEASED
EXEC sp_executesql N'SELECT feeds.tenant_id, feeds.head
FROM feeds, (SELECT tenant_id AS tenant_id FROM OPENJSON(@rows) WITH (tenant_id BIGINT)) AS given
WHERE feeds.tenant_id = given.tenant_id AND feeds.lease_owner = @worker_id;', N'@rows NVARCHAR(max), @worker_id VARCHAR(40)'

-- saas.events.publishing._REMOVE
EXEC sp_executesql N'DELETE FROM outbox_chunks FROM (SELECT tenant_id AS tenant_id, serial AS serial, position AS position FROM OPENJSON(@rows) WITH (tenant_id BIGINT, serial BIGINT, position BIGINT)) AS given INNER LOOP JOIN outbox_chunks WITH (ROWLOCK, FORCESEEK, INDEX(pk_outbox_chunks)) ON outbox_chunks.serial = given.serial AND outbox_chunks.serial BETWEEN @first AND @last OPTION (FORCE ORDER); IF @@ROWCOUNT <> @expect THROW 51001, ''lost update'', 1;', N'@rows NVARCHAR(max), @first BIGINT, @last BIGINT, @expect INT'

-- saas.events.retention._BATCH
EXEC sp_executesql N'SELECT feed_chunks.position, feed_chunks.event_count, feed_chunks.summary, feed_chunks.published_ms
FROM feed_chunks
WHERE feed_chunks.tenant_id = @tenant_id AND feed_chunks.position BETWEEN @first AND @last ORDER BY feed_chunks.position
 OFFSET 0 ROWS
 FETCH FIRST @limit ROWS ONLY OPTION (RECOMPILE);', N'@tenant_id BIGINT, @first BIGINT, @last BIGINT, @limit INTEGER'

-- saas.events.retention._DELETE
EXEC sp_executesql N'DELETE FROM feed_chunks FROM (SELECT @tenant_id + 0 * ISNULL(DATALENGTH(position), 0) AS tenant_id, position AS position FROM OPENJSON(@rows) WITH (position BIGINT)) AS given INNER LOOP JOIN feed_chunks WITH (ROWLOCK, FORCESEEK, INDEX(pk_feed_chunks)) ON feed_chunks.tenant_id = given.tenant_id AND feed_chunks.position BETWEEN @first AND @last AND feed_chunks.position = given.position OPTION (FORCE ORDER);', N'@tenant_id BIGINT, @rows NVARCHAR(max), @first BIGINT, @last BIGINT'

-- saas.events.retention._DELETE_TERM
EXEC sp_executesql N'DELETE FROM feed_terms WHERE feed_terms.tenant_id = @tenant_id AND feed_terms.term = @term AND feed_terms.position = @position;', N'@tenant_id BIGINT, @term VARCHAR(64), @position BIGINT'

-- saas.events.retention._FEED
EXEC sp_executesql N'SELECT feeds.tenant_id, feeds.head, feeds.head_id, feeds.expired, feeds.expired_id, feeds.expired_by_type, feeds.rechecked_position, feeds.lease_owner, feeds.lease_ms, tenants.event_retention_days, DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()) AS now_ms, (SELECT TOP 1 feed_chunks.published_ms
FROM feed_chunks
WHERE feed_chunks.tenant_id = feeds.tenant_id AND feed_chunks.position > feeds.expired AND feed_chunks.published_ms <= DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()) ORDER BY feed_chunks.position) AS oldest_ms, (SELECT TOP 1 feed_chunks.published_ms
FROM feed_chunks
WHERE feed_chunks.tenant_id = feeds.tenant_id AND feed_chunks.position <= feeds.expired ORDER BY feed_chunks.position) AS retained_ms
FROM feeds JOIN tenants ON tenants.id = feeds.tenant_id
WHERE tenants.status != ''deleting'' AND feeds.tenant_id = @tenant_id OPTION (RECOMPILE);', N'@tenant_id BIGINT'

-- saas.events.retention._FEEDS
EXEC sp_executesql N'SELECT feeds.tenant_id, feeds.head, feeds.head_id, feeds.expired, feeds.expired_id, feeds.expired_by_type, feeds.rechecked_position, feeds.lease_owner, feeds.lease_ms, tenants.event_retention_days, DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()) AS now_ms, (SELECT TOP 1 feed_chunks.published_ms
FROM feed_chunks
WHERE feed_chunks.tenant_id = feeds.tenant_id AND feed_chunks.position > feeds.expired AND feed_chunks.published_ms <= DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()) ORDER BY feed_chunks.position) AS oldest_ms, (SELECT TOP 1 feed_chunks.published_ms
FROM feed_chunks
WHERE feed_chunks.tenant_id = feeds.tenant_id AND feed_chunks.position <= feeds.expired ORDER BY feed_chunks.position) AS retained_ms
FROM feeds JOIN tenants ON tenants.id = feeds.tenant_id
WHERE tenants.status != ''deleting'' AND (tenants.event_retention_days IS NOT NULL OR feeds.expired > 0) OPTION (RECOMPILE);'

-- saas.events.retention._MARK_EXPIRED
EXEC sp_executesql N'UPDATE feeds SET expired=@expired, expired_id=@expired_id, expired_by_type=@expired_by_type WHERE feeds.tenant_id = @tenant_id;', N'@expired BIGINT, @expired_id VARCHAR(40), @expired_by_type NVARCHAR(max), @tenant_id BIGINT'

-- saas.events.retention._MARK_RECHECKED
EXEC sp_executesql N'UPDATE feeds SET rechecked_position=@rechecked_position WHERE feeds.tenant_id = @tenant_id;', N'@rechecked_position BIGINT, @tenant_id BIGINT'

-- saas.events.scan._EXPIRED
EXEC sp_executesql N'SELECT feeds.expired
FROM feeds
WHERE feeds.tenant_id = @tenant_id;', N'@tenant_id BIGINT'

-- saas.events.scan._FILTERED
EXEC sp_executesql N'SELECT matches.position, matches.event_count, matches.event_mask, matches.byte_count, (SELECT feed_chunks.body
FROM feed_chunks
WHERE feed_chunks.tenant_id = @tenant_id AND feed_chunks.position = matches.position) AS body
FROM (SELECT feed_terms.position AS position, feed_terms.event_count AS event_count, feed_terms.event_mask AS event_mask, feed_terms.chunk_size AS chunk_size, sum(feed_terms.event_count) OVER (ORDER BY feed_terms.position ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW) AS match_count, sum(feed_terms.chunk_size) OVER (ORDER BY feed_terms.position ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW) AS byte_count
FROM feed_terms
WHERE feed_terms.tenant_id = @tenant_id AND feed_terms.term = @term AND feed_terms.position > @position ORDER BY feed_terms.position
 OFFSET 0 ROWS
 FETCH FIRST @limit ROWS ONLY) AS matches
WHERE matches.match_count - matches.event_count < @limit AND matches.byte_count - matches.chunk_size < @byte_limit;', N'@tenant_id BIGINT, @term VARCHAR(64), @position BIGINT, @limit INTEGER, @byte_limit BIGINT'

-- saas.events.scan._UNFILTERED
EXEC sp_executesql N'SELECT feed_chunks.position, feed_chunks.event_count, feed_chunks.body
FROM feed_chunks
WHERE feed_chunks.tenant_id = @tenant_id AND feed_chunks.position > @position AND feed_chunks.position <= @last ORDER BY feed_chunks.position
 OFFSET 0 ROWS
 FETCH FIRST @limit ROWS ONLY;', N'@tenant_id BIGINT, @position BIGINT, @last BIGINT, @limit INTEGER'

-- saas.events.usage._ADD_CHANGES
EXEC sp_executesql N'UPDATE usage_days SET changes=(usage_days.changes + given.changes) FROM (SELECT tenant_id AS tenant_id, day COLLATE Latin1_General_100_BIN2 AS day, changes AS changes FROM OPENJSON(@rows) WITH (tenant_id BIGINT, day VARCHAR(64), changes BIGINT)) AS given INNER LOOP JOIN usage_days WITH (ROWLOCK, FORCESEEK, INDEX(pk_usage_days)) ON usage_days.tenant_id = given.tenant_id AND usage_days.day = given.day AND NOT (EXISTS (SELECT *
FROM deleted_tenants
WHERE deleted_tenants.id = given.tenant_id)) OPTION (FORCE ORDER);', N'@rows NVARCHAR(max)'

-- saas.events.usage._INSERT_DAYS
EXEC sp_executesql N'INSERT INTO usage_days (tenant_id, day, changes) SELECT zeros.tenant_id, zeros.day, zeros.changes
FROM (SELECT given.tenant_id AS tenant_id, given.day AS day, 0 AS changes
FROM (SELECT tenant_id AS tenant_id, day COLLATE Latin1_General_100_BIN2 AS day, changes AS changes FROM OPENJSON(@rows) WITH (tenant_id BIGINT, day VARCHAR(64), changes BIGINT)) AS given
WHERE NOT (EXISTS (SELECT *
FROM deleted_tenants
WHERE deleted_tenants.id = given.tenant_id))) AS zeros
WHERE NOT (EXISTS (SELECT usage_days.tenant_id
FROM usage_days
WHERE usage_days.tenant_id = zeros.tenant_id AND usage_days.day = zeros.day));', N'@rows NVARCHAR(max)'

-- saas.events.watermark._ADVANCE
EXEC sp_executesql N'UPDATE outbox_watermark SET serial=@serial WHERE outbox_watermark.serial < @serial;', N'@serial BIGINT'

-- saas.events.watermark._BOUNDS
EXEC sp_executesql N'SELECT (SELECT max(outbox_watermark.serial) AS max_1
FROM outbox_watermark) AS [current], (SELECT min(outbox_chunks.serial) AS min_1
FROM outbox_chunks
WHERE outbox_chunks.serial BETWEEN (SELECT max(outbox_watermark.serial) AS max_1
FROM outbox_watermark) + 1 AND (SELECT max(outbox_watermark.serial) AS max_1
FROM outbox_watermark) + 4611686018427387904) AS oldest OPTION (RECOMPILE);'

-- saas.events.watermark._RESET
EXEC sp_executesql N'UPDATE outbox_watermark SET serial=0;'

-- saas.http.stored_responses._FIND
EXEC sp_executesql N'SELECT stored_responses.fingerprint, stored_responses.salt, stored_responses.data, stored_responses.rejection
FROM stored_responses
WHERE stored_responses.digest = @digest;', N'@digest VARCHAR(64)'

-- saas.http.stored_responses._SAVE
EXEC sp_executesql N'INSERT INTO stored_responses (digest, tenant_id, fingerprint, salt, data, expires_ms, rejection) VALUES (@digest, @tenant_id, @fingerprint, @salt, @data, (DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()) + 86400000), @rejection);', N'@digest VARCHAR(64), @tenant_id BIGINT, @fingerprint VARCHAR(64), @salt VARCHAR(64), @data NVARCHAR(max), @rejection NVARCHAR(max)'

-- saas.migrations._REVISION
EXEC sp_executesql N'SELECT alembic_version.version_num
FROM alembic_version;'

-- saas.monitoring.gauges.GAUGES[0]
EXEC sp_executesql N'SELECT CAST(coalesce(sum(outbox_chunks.event_count), 0) AS BIGINT) AS n
FROM outbox_chunks
WHERE outbox_chunks.serial BETWEEN (SELECT max(outbox_watermark.serial) AS max_1
FROM outbox_watermark) + 1 AND (SELECT max(outbox_watermark.serial) AS max_1
FROM outbox_watermark) + 4611686018427387904 OPTION (RECOMPILE);'

-- saas.monitoring.gauges.GAUGES[1]
EXEC sp_executesql N'SELECT TOP 1 (DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()) - outbox_chunks.enqueued_ms) / 1000 AS seconds
FROM outbox_chunks
WHERE outbox_chunks.serial BETWEEN (SELECT max(outbox_watermark.serial) AS max_1
FROM outbox_watermark) + 1 AND (SELECT max(outbox_watermark.serial) AS max_1
FROM outbox_watermark) + 4611686018427387904 ORDER BY outbox_chunks.serial OPTION (RECOMPILE);'

-- saas.monitoring.gauges.GAUGES[2]
EXEC sp_executesql N'SELECT count(*) AS gauge_value
FROM webhook_deliveries JOIN webhook_endpoints ON webhook_deliveries.tenant_id = webhook_endpoints.tenant_id AND webhook_deliveries.endpoint_id = webhook_endpoints.id
WHERE webhook_deliveries.status = ''pending'' AND webhook_endpoints.status = ''enabled'' AND (SELECT tenants.status
FROM tenants
WHERE tenants.id = webhook_endpoints.tenant_id) = ''active'' OPTION (RECOMPILE);'

-- saas.monitoring.gauges.GAUGES[3]
EXEC sp_executesql N'SELECT (DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()) - min(webhook_deliveries.due_ms)) / 1000 AS gauge_value
FROM webhook_deliveries JOIN webhook_endpoints ON webhook_deliveries.tenant_id = webhook_endpoints.tenant_id AND webhook_deliveries.endpoint_id = webhook_endpoints.id
WHERE webhook_deliveries.status = ''pending'' AND webhook_endpoints.status = ''enabled'' AND (SELECT tenants.status
FROM tenants
WHERE tenants.id = webhook_endpoints.tenant_id) = ''active'' AND webhook_deliveries.due_ms <= DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()) OPTION (RECOMPILE);'

-- saas.monitoring.gauges.GAUGES[4]
EXEC sp_executesql N'SELECT count(*) AS gauge_value
FROM webhook_deliveries JOIN webhook_endpoints ON webhook_deliveries.tenant_id = webhook_endpoints.tenant_id AND webhook_deliveries.endpoint_id = webhook_endpoints.id
WHERE webhook_deliveries.status = ''failed'' AND webhook_endpoints.status != ''deleted'' OPTION (RECOMPILE);'

-- saas.monitoring.gauges.GAUGES[5]
EXEC sp_executesql N'SELECT count(*) AS gauge_value
FROM webhook_endpoints
WHERE webhook_endpoints.status = ''enabled'' AND webhook_endpoints.failures > 0 OPTION (RECOMPILE);'

-- saas.monitoring.gauges.GAUGES[6]
EXEC sp_executesql N'SELECT count(*) AS gauge_value
FROM webhook_endpoints
WHERE webhook_endpoints.status = ''disabled'' OPTION (RECOMPILE);'

-- saas.pipeline.audit_terms.ENTRIES(term action before_id)
EXEC sp_executesql N'SELECT audit_log.id, audit_log.action, audit_log.request_id, audit_log.details, audit_log.created_ms, audit_log.actor, audit_log.kind
FROM audit_log
WHERE audit_log.tenant_id = @tenant_id AND audit_log.id IN (SELECT audit_terms.id
FROM audit_terms
WHERE audit_terms.tenant_id = @tenant_id AND audit_terms.term = @term AND audit_terms.action = @action AND audit_terms.id < @before_id ORDER BY audit_terms.id DESC
 OFFSET 0 ROWS
 FETCH FIRST @limit ROWS ONLY) ORDER BY audit_log.id DESC
 OFFSET 0 ROWS
 FETCH FIRST @limit ROWS ONLY OPTION (RECOMPILE);', N'@tenant_id BIGINT, @term BIGINT, @action VARCHAR(64), @before_id VARCHAR(40), @limit INTEGER'

-- saas.pipeline.audit_terms.INSERT
EXEC sp_executesql N'INSERT INTO audit_terms (tenant_id, term, id, action) SELECT given.tenant_id, given.term, given.id, given.action
FROM (SELECT @tenant_id + 0 * ISNULL(DATALENGTH(term), 0) AS tenant_id, term AS term, id COLLATE Latin1_General_100_BIN2 AS id, action COLLATE Latin1_General_100_BIN2 AS action FROM OPENJSON(@rows) WITH (term BIGINT, id VARCHAR(40), action VARCHAR(64))) AS given;', N'@tenant_id BIGINT, @rows NVARCHAR(max)'

-- saas.pipeline.auditing._RECENT
EXEC sp_executesql N'SELECT TOP 1 audit_terms.id
FROM audit_terms
WHERE audit_terms.tenant_id = @tenant_id AND audit_terms.term = @term AND audit_terms.action = @action AND audit_terms.id >= @from_id ORDER BY audit_terms.id DESC;', N'@tenant_id BIGINT, @term BIGINT, @action VARCHAR(64), @from_id VARCHAR(40)'

-- saas.pipeline.deduplication.FIND
EXEC sp_executesql N'SELECT deduplication_entries.record_id, deduplication_entries.stored_ms, DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()) - deduplication_entries.stored_ms AS age_ms
FROM deduplication_entries
WHERE deduplication_entries.tenant_id = @tenant_id AND deduplication_entries.fingerprint = @fingerprint;', N'@tenant_id BIGINT, @fingerprint VARCHAR(64)'

-- saas.pipeline.deduplication._INSERT
EXEC sp_executesql N'INSERT INTO deduplication_entries (tenant_id, fingerprint, record_id, stored_ms, expires_ms) VALUES (@tenant_id, @fingerprint, @record_id, DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()), (DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()) + 86400000));', N'@tenant_id BIGINT, @fingerprint VARCHAR(64), @record_id VARCHAR(40)'

-- saas.pipeline.deduplication._RENEW
EXEC sp_executesql N'UPDATE deduplication_entries SET record_id=@record_id, stored_ms=DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()), expires_ms=(DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()) + 86400000) WHERE deduplication_entries.tenant_id = @tenant_id AND deduplication_entries.fingerprint = @fingerprint AND deduplication_entries.record_id = @seen_record_id AND deduplication_entries.stored_ms = @seen_stored_ms; IF @@ROWCOUNT <> @expect THROW 51001, ''lost update'', 1;', N'@record_id VARCHAR(40), @tenant_id BIGINT, @fingerprint VARCHAR(64), @seen_record_id VARCHAR(40), @seen_stored_ms BIGINT, @expect INT'

-- saas.pipeline.idempotency_keys.FIND
EXEC sp_executesql N'SELECT idempotency_keys.fingerprint, idempotency_keys.record_id, idempotency_keys.matched_by, idempotency_keys.rejection
FROM idempotency_keys
WHERE idempotency_keys.tenant_id = @tenant_id AND idempotency_keys.key_digest = @key_digest;', N'@tenant_id BIGINT, @key_digest VARCHAR(64)'

-- saas.pipeline.idempotency_keys._INSERT
EXEC sp_executesql N'INSERT INTO idempotency_keys (tenant_id, key_digest, fingerprint, record_id, expires_ms, matched_by, rejection) VALUES (@tenant_id, @key_digest, @fingerprint, @record_id, (DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()) + @ttl_ms), @matched_by, @rejection);', N'@tenant_id BIGINT, @key_digest VARCHAR(64), @fingerprint VARCHAR(64), @record_id VARCHAR(40), @ttl_ms BIGINT, @matched_by VARCHAR(64), @rejection NVARCHAR(max)'

-- saas.pipeline.outbox._INSERT
EXEC sp_executesql N'INSERT INTO outbox_chunks (tenant_id, enqueued_ms, event_count, summary, body) VALUES (@tenant_id, DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()), @event_count, @summary, @body);', N'@tenant_id BIGINT, @event_count INTEGER, @summary NVARCHAR(max), @body NVARCHAR(max)'

-- saas.records.claims.models.BY_ID
EXEC sp_executesql N'SELECT claims.id, claims.scope, claims.scope_digest, claims.[key], claims.status, claims.metadata, claims.version, claims.created_ms, claims.attempt, claims.expires_ms, claims.result
FROM claims
WHERE claims.tenant_id = @tenant_id AND claims.id = @id;', N'@tenant_id BIGINT, @id VARCHAR(40)'

-- saas.records.claims.models.INSERT
EXEC sp_executesql N'INSERT INTO claims (tenant_id, id, scope, scope_digest, [key], status, metadata, version, created_ms, attempt, expires_ms, result) VALUES (@tenant_id, @id, @scope, @scope_digest, @key, @status, @metadata, @version, @created_ms, @attempt, @expires_ms, @result);', N'@tenant_id BIGINT, @id VARCHAR(40), @scope NVARCHAR(128), @scope_digest VARCHAR(64), @key NVARCHAR(510), @status VARCHAR(64), @metadata NVARCHAR(max), @version INTEGER, @created_ms BIGINT, @attempt INTEGER, @expires_ms BIGINT, @result NVARCHAR(max)'

-- saas.records.claims.models.INSERT_IF_SYNCHRONIZED
EXEC sp_executesql N'INSERT INTO claims (tenant_id, id, scope, scope_digest, [key], status, metadata, version, created_ms, attempt, expires_ms, result) VALUES (@tenant_id, @id, @scope, @scope_digest, @key, @status, @metadata, @version, @created_ms, CASE WHEN (DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()) - @created_ms BETWEEN -100 AND 100) THEN @attempt ELSE 0 END, @expires_ms, @result);', N'@tenant_id BIGINT, @id VARCHAR(40), @scope NVARCHAR(128), @scope_digest VARCHAR(64), @key NVARCHAR(510), @status VARCHAR(64), @metadata NVARCHAR(max), @version INTEGER, @created_ms BIGINT, @attempt INTEGER, @expires_ms BIGINT, @result NVARCHAR(max)'

-- saas.records.claims.models.LATEST
EXEC sp_executesql N'SELECT TOP 1 claims.id, claims.scope, claims.scope_digest, claims.[key], claims.status, claims.metadata, claims.version, claims.created_ms, claims.attempt, claims.expires_ms, claims.result
FROM claims
WHERE claims.tenant_id = @tenant_id AND claims.[key] = @key AND claims.scope_digest = @scope_digest ORDER BY claims.attempt DESC;', N'@tenant_id BIGINT, @key NVARCHAR(510), @scope_digest VARCHAR(64)'

-- saas.records.claims.models.LISTING(key scope_digest status)
EXEC sp_executesql N'SELECT claims.id, claims.scope, claims.scope_digest, claims.[key], claims.status, claims.metadata, claims.version, claims.created_ms, claims.attempt, claims.expires_ms, claims.result
FROM claims
WHERE claims.tenant_id = @tenant_id AND (claims.scope_digest + '''') = @scope_digest AND claims.[key] = @key AND (claims.status + '''') = @status ORDER BY claims.id + '''' DESC
 OFFSET 0 ROWS
 FETCH FIRST @limit ROWS ONLY OPTION (RECOMPILE);', N'@tenant_id BIGINT, @scope_digest VARCHAR(64), @key NVARCHAR(510), @status VARCHAR(64), @limit INTEGER'

-- saas.records.claims.models.NOW
EXEC sp_executesql N'SELECT DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()) AS now_ms;'

-- saas.records.claims.models.UPDATE
EXEC sp_executesql N'UPDATE claims SET status=@status, version=(claims.version + 1), expires_ms=@expires_ms, result=@result WHERE claims.tenant_id = @tenant_id AND claims.id = @id AND claims.version = @expected_version; IF @@ROWCOUNT <> @expect THROW 51001, ''lost update'', 1;', N'@status VARCHAR(64), @expires_ms BIGINT, @result NVARCHAR(max), @tenant_id BIGINT, @id VARCHAR(40), @expected_version INTEGER, @expect INT'

-- saas.records.corrections.models.BY_ID
EXEC sp_executesql N'SELECT corrections.id, corrections.correction_number, corrections.line_id, corrections.receipt_id, corrections.sku, corrections.batch_number, corrections.previous_quantity, corrections.quantity, corrections.reason, corrections.created_ms
FROM corrections
WHERE corrections.tenant_id = @tenant_id AND corrections.id = @id;', N'@tenant_id BIGINT, @id VARCHAR(40)'

-- saas.records.corrections.models.BY_NUMBER
EXEC sp_executesql N'SELECT corrections.id, corrections.correction_number, corrections.line_id, corrections.receipt_id, corrections.sku, corrections.batch_number, corrections.previous_quantity, corrections.quantity, corrections.reason, corrections.created_ms
FROM corrections
WHERE corrections.tenant_id = @tenant_id AND corrections.correction_number = @correction_number;', N'@tenant_id BIGINT, @correction_number NVARCHAR(128)'

-- saas.records.corrections.models.INSERT
EXEC sp_executesql N'INSERT INTO corrections (tenant_id, id, correction_number, line_id, receipt_id, sku, batch_number, previous_quantity, quantity, reason, created_ms) VALUES (@tenant_id, @id, @correction_number, @line_id, @receipt_id, @sku, @batch_number, @previous_quantity, @quantity, @reason, @created_ms);', N'@tenant_id BIGINT, @id VARCHAR(40), @correction_number NVARCHAR(128), @line_id VARCHAR(40), @receipt_id VARCHAR(40), @sku NVARCHAR(128), @batch_number NVARCHAR(128), @previous_quantity BIGINT, @quantity BIGINT, @reason NVARCHAR(max), @created_ms BIGINT'

-- saas.records.corrections.models.LISTING(receipt_id)
EXEC sp_executesql N'SELECT corrections.id, corrections.correction_number, corrections.line_id, corrections.receipt_id, corrections.sku, corrections.batch_number, corrections.previous_quantity, corrections.quantity, corrections.reason, corrections.created_ms
FROM corrections
WHERE corrections.tenant_id = @tenant_id AND corrections.receipt_id = @receipt_id ORDER BY corrections.id DESC
 OFFSET 0 ROWS
 FETCH FIRST @limit ROWS ONLY OPTION (RECOMPILE);', N'@tenant_id BIGINT, @receipt_id VARCHAR(40), @limit INTEGER'

-- saas.records.movements.later_counts._ASSERT_NONE
EXEC sp_executesql N'UPDATE stock SET quantity=stock.quantity FROM (SELECT @tenant_id + 0 * ISNULL(DATALENGTH(sku), 0) AS tenant_id, sku COLLATE Latin1_General_100_BIN2 AS sku, batch_number COLLATE Latin1_General_100_BIN2 AS batch_number, location COLLATE Latin1_General_100_BIN2 AS location FROM OPENJSON(@rows) WITH (sku NVARCHAR(128), batch_number NVARCHAR(128), location NVARCHAR(128))) AS given INNER LOOP JOIN stock WITH (ROWLOCK, FORCESEEK, INDEX(pk_stock)) ON stock.tenant_id = given.tenant_id AND stock.sku = given.sku AND stock.batch_number = given.batch_number AND stock.location = given.location AND NOT (EXISTS (SELECT movement_items.position
FROM movement_items, movements
WHERE movement_items.tenant_id = given.tenant_id AND movement_items.sku = given.sku AND movement_items.location = given.location AND coalesce(movement_items.batch_number, '''') = given.batch_number AND movement_items.kind = ''count'' AND movement_items.movement_id > @after_id AND movements.tenant_id = movement_items.tenant_id AND movements.id = movement_items.movement_id AND movements.status = ''done'' AND coalesce(movements.occurred_ms, movements.created_ms) > @after_ms)) OPTION (FORCE ORDER); IF @@ROWCOUNT <> @expect THROW 51001, ''lost update'', 1;', N'@tenant_id BIGINT, @rows NVARCHAR(max), @after_id VARCHAR(40), @after_ms BIGINT, @expect INT'

-- saas.records.movements.later_counts._LATEST
EXEC sp_executesql N'SELECT TOP 1 movements.id, movements.movement_number, movement_items.sku, movement_items.location
FROM movements, movement_items, (SELECT @tenant_id + 0 * ISNULL(DATALENGTH(sku), 0) AS tenant_id, sku COLLATE Latin1_General_100_BIN2 AS sku, batch_number COLLATE Latin1_General_100_BIN2 AS batch_number, location COLLATE Latin1_General_100_BIN2 AS location FROM OPENJSON(@rows) WITH (sku NVARCHAR(128), batch_number NVARCHAR(128), location NVARCHAR(128))) AS given
WHERE movement_items.tenant_id = given.tenant_id AND movement_items.sku = given.sku AND movement_items.location = given.location AND coalesce(movement_items.batch_number, '''') = given.batch_number AND movement_items.kind = ''count'' AND movement_items.movement_id > @after_id AND movements.tenant_id = movement_items.tenant_id AND movements.id = movement_items.movement_id AND movements.status = ''done'' AND coalesce(movements.occurred_ms, movements.created_ms) > @after_ms ORDER BY movements.id + '''' DESC, movement_items.position;', N'@tenant_id BIGINT, @rows NVARCHAR(max), @after_id VARCHAR(40), @after_ms BIGINT'

-- saas.records.movements.models.BY_NUMBER
EXEC sp_executesql N'SELECT movements.id
FROM movements
WHERE movements.tenant_id = @tenant_id AND movements.movement_number = @movement_number;', N'@tenant_id BIGINT, @movement_number NVARCHAR(128)'

-- saas.records.movements.models.INSERT
EXEC sp_executesql N'INSERT INTO movements (tenant_id, id, movement_number, kind, operator, metadata, status, fingerprint, version, created_ms, occurred_ms) VALUES (@tenant_id, @id, @movement_number, @kind, @operator, @metadata, @status, @fingerprint, @version, @created_ms, @occurred_ms);', N'@tenant_id BIGINT, @id VARCHAR(40), @movement_number NVARCHAR(128), @kind VARCHAR(64), @operator NVARCHAR(400), @metadata NVARCHAR(max), @status VARCHAR(64), @fingerprint VARCHAR(64), @version INTEGER, @created_ms BIGINT, @occurred_ms BIGINT'

-- saas.records.movements.models.INSERT_ITEMS
EXEC sp_executesql N'INSERT INTO movement_items (tenant_id, movement_id, position, kind, sku, batch_number, location, to_location, quantity, expected_quantity) SELECT given.tenant_id, given.movement_id, given.position, given.kind, given.sku, given.batch_number, given.location, given.to_location, given.quantity, given.expected_quantity
FROM (SELECT @tenant_id + 0 * ISNULL(DATALENGTH(movement_id), 0) AS tenant_id, movement_id COLLATE Latin1_General_100_BIN2 AS movement_id, position AS position, kind COLLATE Latin1_General_100_BIN2 AS kind, sku COLLATE Latin1_General_100_BIN2 AS sku, batch_number COLLATE Latin1_General_100_BIN2 AS batch_number, location COLLATE Latin1_General_100_BIN2 AS location, to_location COLLATE Latin1_General_100_BIN2 AS to_location, quantity AS quantity, expected_quantity AS expected_quantity FROM OPENJSON(@rows) WITH (movement_id VARCHAR(40), position INTEGER, kind VARCHAR(64), sku NVARCHAR(128), batch_number NVARCHAR(128), location NVARCHAR(128), to_location NVARCHAR(128), quantity BIGINT, expected_quantity BIGINT)) AS given;', N'@tenant_id BIGINT, @rows NVARCHAR(max)'

-- saas.records.movements.models.LISTING(kind)
EXEC sp_executesql N'SELECT movements.id AS id
FROM movements
WHERE movements.tenant_id = @tenant_id AND movements.kind = @kind GROUP BY movements.id ORDER BY movements.id DESC
 OFFSET 0 ROWS
 FETCH FIRST @limit ROWS ONLY OPTION (RECOMPILE);', N'@tenant_id BIGINT, @kind VARCHAR(64), @limit INTEGER'

-- saas.records.movements.models.LISTING(movement_number sku to_location)
EXEC sp_executesql N'SELECT movement_items.movement_id AS id
FROM movement_items
WHERE movement_items.tenant_id = @tenant_id AND movement_items.sku = @sku AND movement_items.to_location = @to_location AND movement_items.movement_id = (SELECT movements.id
FROM movements
WHERE movements.tenant_id = @tenant_id AND movements.movement_number = @movement_number) GROUP BY movement_items.movement_id ORDER BY movement_items.movement_id DESC
 OFFSET 0 ROWS
 FETCH FIRST @limit ROWS ONLY OPTION (RECOMPILE);', N'@tenant_id BIGINT, @sku NVARCHAR(128), @to_location NVARCHAR(128), @movement_number NVARCHAR(128), @limit INTEGER'

-- saas.records.movements.models.REVERSE
EXEC sp_executesql N'UPDATE movements SET status=''reversed'', version=(movements.version + 1) WHERE movements.tenant_id = @tenant_id AND movements.id = @id AND movements.status = ''done''; IF @@ROWCOUNT <> @expect THROW 51001, ''lost update'', 1;', N'@tenant_id BIGINT, @id VARCHAR(40), @expect INT'

-- saas.records.movements.models.WITH_ITEMS
EXEC sp_executesql N'SELECT movements.id, movements.movement_number, movements.kind, movements.operator, movements.status, movements.fingerprint, movements.version, movements.created_ms, movements.occurred_ms, CAST(CASE WHEN (movement_items.position = 0) THEN movements.metadata END AS NVARCHAR(max)) AS metadata, movement_items.sku, movement_items.batch_number, movement_items.quantity, movement_items.location, movement_items.to_location, movement_items.expected_quantity
FROM movements JOIN movement_items ON movement_items.movement_id = @id
WHERE movements.tenant_id = @tenant_id AND movements.id = @id AND movement_items.tenant_id = @tenant_id ORDER BY movement_items.position;', N'@id VARCHAR(40), @tenant_id BIGINT'

-- saas.records.notes.models.BY_ID
EXEC sp_executesql N'SELECT notes.id, notes.repair_id, notes.text, notes.author, notes.created_ms
FROM notes
WHERE notes.tenant_id = @tenant_id AND notes.id = @id;', N'@tenant_id BIGINT, @id VARCHAR(40)'

-- saas.records.notes.models.INSERT
EXEC sp_executesql N'INSERT INTO notes (tenant_id, id, repair_id, text, author, created_ms) VALUES (@tenant_id, @id, @repair_id, @text, @author, @created_ms);', N'@tenant_id BIGINT, @id VARCHAR(40), @repair_id VARCHAR(40), @text NVARCHAR(max), @author NVARCHAR(400), @created_ms BIGINT'

-- saas.records.notes.models.LISTING(repair_id)
EXEC sp_executesql N'SELECT notes.id, notes.repair_id, notes.text, notes.author, notes.created_ms
FROM notes
WHERE notes.tenant_id = @tenant_id AND notes.repair_id = @repair_id ORDER BY notes.id DESC
 OFFSET 0 ROWS
 FETCH FIRST @limit ROWS ONLY OPTION (RECOMPILE);', N'@tenant_id BIGINT, @repair_id VARCHAR(40), @limit INTEGER'

-- saas.records.putaways.models.INSERT
EXEC sp_executesql N'INSERT INTO putaways (tenant_id, id, operator, status, fingerprint, created_ms) VALUES (@tenant_id, @id, @operator, @status, @fingerprint, @created_ms);', N'@tenant_id BIGINT, @id VARCHAR(40), @operator NVARCHAR(400), @status VARCHAR(64), @fingerprint VARCHAR(64), @created_ms BIGINT'

-- saas.records.putaways.models.INSERT_ITEMS
EXEC sp_executesql N'INSERT INTO putaway_items (tenant_id, putaway_id, position, line_id, receipt_id, sku, batch_number, location, quantity) SELECT given.tenant_id, given.putaway_id, given.position, given.line_id, given.receipt_id, given.sku, given.batch_number, given.location, given.quantity
FROM (SELECT @tenant_id + 0 * ISNULL(DATALENGTH(putaway_id), 0) AS tenant_id, putaway_id COLLATE Latin1_General_100_BIN2 AS putaway_id, position AS position, line_id COLLATE Latin1_General_100_BIN2 AS line_id, receipt_id COLLATE Latin1_General_100_BIN2 AS receipt_id, sku COLLATE Latin1_General_100_BIN2 AS sku, batch_number COLLATE Latin1_General_100_BIN2 AS batch_number, location COLLATE Latin1_General_100_BIN2 AS location, quantity AS quantity FROM OPENJSON(@rows) WITH (putaway_id VARCHAR(40), position INTEGER, line_id VARCHAR(40), receipt_id VARCHAR(40), sku NVARCHAR(128), batch_number NVARCHAR(128), location NVARCHAR(128), quantity BIGINT)) AS given;', N'@tenant_id BIGINT, @rows NVARCHAR(max)'

-- saas.records.putaways.models.LISTING(before_id)
EXEC sp_executesql N'SELECT putaways.id AS id
FROM putaways
WHERE putaways.tenant_id = @tenant_id AND putaways.id < @before_id GROUP BY putaways.id ORDER BY putaways.id DESC
 OFFSET 0 ROWS
 FETCH FIRST @limit ROWS ONLY OPTION (RECOMPILE);', N'@tenant_id BIGINT, @before_id VARCHAR(40), @limit INTEGER'

-- saas.records.putaways.models.LISTING(receipt_id)
EXEC sp_executesql N'SELECT putaway_items.putaway_id AS id
FROM putaway_items
WHERE putaway_items.tenant_id = @tenant_id AND putaway_items.receipt_id = @receipt_id GROUP BY putaway_items.putaway_id ORDER BY putaway_items.putaway_id DESC
 OFFSET 0 ROWS
 FETCH FIRST @limit ROWS ONLY OPTION (RECOMPILE);', N'@tenant_id BIGINT, @receipt_id VARCHAR(40), @limit INTEGER'

-- saas.records.putaways.models.REVERSE
EXEC sp_executesql N'UPDATE putaways SET status=''reversed'' WHERE putaways.tenant_id = @tenant_id AND putaways.id = @id AND putaways.status = ''done''; IF @@ROWCOUNT <> @expect THROW 51001, ''lost update'', 1;', N'@tenant_id BIGINT, @id VARCHAR(40), @expect INT'

-- saas.records.putaways.models.SAME_CONTENT
EXEC sp_executesql N'SELECT TOP 1 putaways.id, putaways.status
FROM putaways
WHERE putaways.tenant_id = @tenant_id AND putaways.fingerprint = @fingerprint ORDER BY putaways.status, putaways.id;', N'@tenant_id BIGINT, @fingerprint VARCHAR(64)'

-- saas.records.putaways.models.WITH_ITEMS
EXEC sp_executesql N'SELECT putaways.id, putaways.operator, putaways.status, putaways.fingerprint, putaways.created_ms, putaway_items.putaway_id, putaway_items.position, putaway_items.line_id, putaway_items.receipt_id, putaway_items.sku, putaway_items.batch_number, putaway_items.location, putaway_items.quantity
FROM putaways JOIN putaway_items ON putaway_items.putaway_id = @id
WHERE putaways.tenant_id = @tenant_id AND putaways.id = @id AND putaway_items.tenant_id = @tenant_id ORDER BY putaway_items.position;', N'@id VARCHAR(40), @tenant_id BIGINT'

-- saas.records.receipts.models.CORRECT_LINE
EXEC sp_executesql N'UPDATE receipt_lines SET quantity=@quantity, remaining=@remaining, version=(receipt_lines.version + 1) WHERE receipt_lines.tenant_id = @tenant_id AND receipt_lines.id = @id AND receipt_lines.version = @expected_version; IF @@ROWCOUNT <> @expect THROW 51001, ''lost update'', 1;', N'@quantity BIGINT, @remaining BIGINT, @tenant_id BIGINT, @id VARCHAR(40), @expected_version INTEGER, @expect INT'

-- saas.records.receipts.models.INSERT
EXEC sp_executesql N'INSERT INTO receipts (tenant_id, id, receipt_number, status, fingerprint, created_ms, metadata) VALUES (@tenant_id, @id, @receipt_number, @status, @fingerprint, @created_ms, @metadata);', N'@tenant_id BIGINT, @id VARCHAR(40), @receipt_number NVARCHAR(128), @status VARCHAR(64), @fingerprint VARCHAR(64), @created_ms BIGINT, @metadata NVARCHAR(max)'

-- saas.records.receipts.models.INSERT_LINES
EXEC sp_executesql N'INSERT INTO receipt_lines (tenant_id, id, receipt_id, sku, batch_number, quantity, remaining, version) SELECT given.tenant_id, given.id, given.receipt_id, given.sku, given.batch_number, given.quantity, given.remaining, given.version
FROM (SELECT @tenant_id + 0 * ISNULL(DATALENGTH(id), 0) AS tenant_id, id COLLATE Latin1_General_100_BIN2 AS id, receipt_id COLLATE Latin1_General_100_BIN2 AS receipt_id, sku COLLATE Latin1_General_100_BIN2 AS sku, batch_number COLLATE Latin1_General_100_BIN2 AS batch_number, quantity AS quantity, remaining AS remaining, version AS version FROM OPENJSON(@rows) WITH (id VARCHAR(40), receipt_id VARCHAR(40), sku NVARCHAR(128), batch_number NVARCHAR(128), quantity BIGINT, remaining BIGINT, version INTEGER)) AS given;', N'@tenant_id BIGINT, @rows NVARCHAR(max)'

-- saas.records.receipts.models.LINE
EXEC sp_executesql N'SELECT receipt_lines.id, receipt_lines.receipt_id, receipt_lines.sku, receipt_lines.batch_number, receipt_lines.quantity, receipt_lines.remaining, receipt_lines.version
FROM receipt_lines
WHERE receipt_lines.tenant_id = @tenant_id AND receipt_lines.id = @id;', N'@tenant_id BIGINT, @id VARCHAR(40)'

-- saas.records.receipts.models.LINES_BY_ID
EXEC sp_executesql N'SELECT receipt_lines.id, receipt_lines.receipt_id, receipt_lines.sku, receipt_lines.batch_number, receipt_lines.quantity, receipt_lines.remaining, receipt_lines.version
FROM (SELECT @tenant_id + 0 * ISNULL(DATALENGTH(id), 0) AS tenant_id, id COLLATE Latin1_General_100_BIN2 AS id FROM OPENJSON(@rows) WITH (id VARCHAR(40))) AS given JOIN receipt_lines ON receipt_lines.tenant_id = given.tenant_id AND receipt_lines.id = given.id;', N'@tenant_id BIGINT, @rows NVARCHAR(max)'

-- saas.records.receipts.models.LINES_BY_NUMBER
EXEC sp_executesql N'SELECT receipt_lines.id, receipt_lines.receipt_id, receipt_lines.sku, receipt_lines.batch_number, receipt_lines.quantity, receipt_lines.remaining, receipt_lines.version
FROM receipt_lines, receipts
WHERE receipt_lines.tenant_id = @tenant_id AND receipts.tenant_id = @tenant_id AND receipts.receipt_number = @receipt_number AND receipts.status = ''tallied'' AND receipt_lines.id BETWEEN receipts.id + ''-000'' AND receipts.id + ''-999'' ORDER BY receipt_lines.id;', N'@tenant_id BIGINT, @receipt_number NVARCHAR(128)'

-- saas.records.receipts.models.LINES_BY_SKU
EXEC sp_executesql N'SELECT TOP 10001 receipts.receipt_number, receipt_lines.id, receipt_lines.receipt_id, receipt_lines.sku, receipt_lines.batch_number, receipt_lines.quantity, receipt_lines.remaining, receipt_lines.version
FROM (SELECT @tenant_id + 0 * ISNULL(DATALENGTH(receipt_number), 0) AS tenant_id, receipt_number COLLATE Latin1_General_100_BIN2 AS receipt_number, sku COLLATE Latin1_General_100_BIN2 AS sku FROM OPENJSON(@rows) WITH (receipt_number NVARCHAR(128), sku NVARCHAR(128))) AS given JOIN receipts ON receipts.tenant_id = given.tenant_id AND receipts.receipt_number = given.receipt_number AND receipts.status = ''tallied'' LEFT OUTER JOIN receipt_lines ON receipt_lines.tenant_id = given.tenant_id AND receipt_lines.sku = given.sku AND receipt_lines.receipt_id = receipts.id;', N'@tenant_id BIGINT, @rows NVARCHAR(max)'

-- saas.records.receipts.models.LINES_OF
EXEC sp_executesql N'SELECT receipt_lines.id, receipt_lines.receipt_id, receipt_lines.sku, receipt_lines.batch_number, receipt_lines.quantity, receipt_lines.remaining, receipt_lines.version
FROM receipt_lines
WHERE receipt_lines.tenant_id = @tenant_id AND receipt_lines.id BETWEEN @id + ''-000'' AND @id + ''-999'' ORDER BY receipt_lines.id;', N'@tenant_id BIGINT, @id VARCHAR(40)'

-- saas.records.receipts.models.LINE_IDENTIFIERS
EXEC sp_executesql N'SELECT receipt_lines.id AS line_id, receipts.receipt_number
FROM receipt_lines, receipts
WHERE receipt_lines.tenant_id = @tenant_id AND receipt_lines.id = @id AND receipts.tenant_id = @tenant_id AND receipts.id = receipt_lines.receipt_id;', N'@tenant_id BIGINT, @id VARCHAR(40)'

-- saas.records.receipts.models.LISTING(receipt_number sku pending)
EXEC sp_executesql N'SELECT receipts.id AS id
FROM receipts
WHERE receipts.tenant_id = @tenant_id AND receipts.receipt_number = @receipt_number GROUP BY receipts.id
HAVING (SELECT TOP 1 other.receipt_id
FROM receipt_lines AS other
WHERE other.tenant_id = @tenant_id AND other.receipt_id = receipts.id AND other.sku = @sku) IS NOT NULL AND (SELECT TOP 1 other.receipt_id
FROM receipt_lines AS other
WHERE other.tenant_id = @tenant_id AND other.receipt_id = receipts.id AND other.remaining > 0) IS NOT NULL ORDER BY receipts.id DESC
 OFFSET 0 ROWS
 FETCH FIRST @limit ROWS ONLY OPTION (RECOMPILE);', N'@tenant_id BIGINT, @receipt_number NVARCHAR(128), @sku NVARCHAR(128), @limit INTEGER'

-- saas.records.receipts.models.LISTING(sku batch_number pending before_id)
EXEC sp_executesql N'SELECT receipt_lines.receipt_id AS id
FROM receipt_lines
WHERE receipt_lines.tenant_id = @tenant_id AND receipt_lines.batch_number = @batch_number AND receipt_lines.sku = @sku AND receipt_lines.receipt_id < @before_id GROUP BY receipt_lines.receipt_id
HAVING (SELECT TOP 1 other.receipt_id
FROM receipt_lines AS other
WHERE other.tenant_id = @tenant_id AND other.receipt_id = receipt_lines.receipt_id AND other.remaining > 0) IS NOT NULL ORDER BY receipt_lines.receipt_id DESC
 OFFSET 0 ROWS
 FETCH FIRST @limit ROWS ONLY OPTION (RECOMPILE);', N'@tenant_id BIGINT, @batch_number NVARCHAR(128), @sku NVARCHAR(128), @before_id VARCHAR(40), @limit INTEGER'

-- saas.records.receipts.models.LISTING(sku pending)
EXEC sp_executesql N'SELECT receipt_lines.receipt_id AS id
FROM receipt_lines
WHERE receipt_lines.tenant_id = @tenant_id AND receipt_lines.remaining > 0 GROUP BY receipt_lines.receipt_id
HAVING (SELECT TOP 1 other.receipt_id
FROM receipt_lines AS other
WHERE other.tenant_id = @tenant_id AND other.receipt_id = receipt_lines.receipt_id AND other.sku = @sku) IS NOT NULL ORDER BY receipt_lines.receipt_id DESC
 OFFSET 0 ROWS
 FETCH FIRST @limit ROWS ONLY OPTION (RECOMPILE);', N'@tenant_id BIGINT, @sku NVARCHAR(128), @limit INTEGER'

-- saas.records.receipts.models.LISTING(finished)
EXEC sp_executesql N'SELECT receipts.id AS id
FROM receipts
WHERE receipts.tenant_id = @tenant_id GROUP BY receipts.id
HAVING (SELECT TOP 1 other.receipt_id
FROM receipt_lines AS other
WHERE other.tenant_id = @tenant_id AND other.receipt_id = receipts.id AND other.remaining > 0) IS NULL ORDER BY receipts.id DESC
 OFFSET 0 ROWS
 FETCH FIRST @limit ROWS ONLY OPTION (RECOMPILE);', N'@tenant_id BIGINT, @limit INTEGER'

-- saas.records.receipts.models.STATUS
EXEC sp_executesql N'SELECT receipts.status
FROM receipts
WHERE receipts.tenant_id = @tenant_id AND receipts.id = @id;', N'@tenant_id BIGINT, @id VARCHAR(40)'

-- saas.records.receipts.models.TALLIED
EXEC sp_executesql N'SELECT receipts.id, receipts.fingerprint
FROM receipts
WHERE receipts.tenant_id = @tenant_id AND receipts.receipt_number = @receipt_number AND receipts.status = ''tallied'';', N'@tenant_id BIGINT, @receipt_number NVARCHAR(128)'

-- saas.records.receipts.models.VOID
EXEC sp_executesql N'UPDATE receipts SET status=''void'' WHERE receipts.tenant_id = @tenant_id AND receipts.id = @id AND receipts.status = ''tallied''; IF @@ROWCOUNT <> @expect THROW 51001, ''lost update'', 1;', N'@tenant_id BIGINT, @id VARCHAR(40), @expect INT'

-- saas.records.receipts.models.WITH_LINES
EXEC sp_executesql N'SELECT receipts.id, receipts.receipt_number, receipts.status, receipts.fingerprint, receipts.created_ms, CAST(CASE WHEN (receipt_lines.id = (@id + ''-000'')) THEN receipts.metadata END AS NVARCHAR(max)) AS metadata, receipt_lines.id AS line_id, receipt_lines.receipt_id, receipt_lines.sku, receipt_lines.batch_number, receipt_lines.quantity, receipt_lines.remaining, receipt_lines.version
FROM receipts JOIN receipt_lines ON receipt_lines.id BETWEEN @id + ''-000'' AND @id + ''-999''
WHERE receipts.tenant_id = @tenant_id AND receipts.id = @id AND receipt_lines.tenant_id = @tenant_id ORDER BY receipt_lines.id;', N'@id VARCHAR(40), @tenant_id BIGINT'

-- saas.records.receipts.models._SET_REMAINING
EXEC sp_executesql N'UPDATE receipt_lines SET remaining=given.[left], version=(receipt_lines.version + 1) FROM (SELECT @tenant_id + 0 * ISNULL(DATALENGTH(id), 0) AS tenant_id, id COLLATE Latin1_General_100_BIN2 AS id, version AS version, remaining AS remaining, [left] AS [left] FROM OPENJSON(@rows) WITH (id VARCHAR(40), version INTEGER, remaining BIGINT, [left] BIGINT)) AS given INNER LOOP JOIN receipt_lines WITH (ROWLOCK, FORCESEEK, INDEX(pk_receipt_lines)) ON receipt_lines.tenant_id = given.tenant_id AND receipt_lines.id = given.id AND receipt_lines.version = given.version AND receipt_lines.remaining = given.remaining OPTION (FORCE ORDER); IF @@ROWCOUNT <> @expect THROW 51001, ''lost update'', 1;', N'@tenant_id BIGINT, @rows NVARCHAR(max), @expect INT'

-- saas.records.refunds.models.BY_ID
EXEC sp_executesql N'SELECT refunds.id, refunds.refund_number, refunds.transaction_id, refunds.store_code, refunds.order_number, refunds.tender_number, refunds.amount, refunds.sent_amount, refunds.currency, refunds.payment_method, refunds.reason, refunds.occurred_ms, refunds.metadata, refunds.created_ms, refunds.status, refunds.version, refunds.void_reason, refunds.sale_payment_method
FROM refunds
WHERE refunds.tenant_id = @tenant_id AND refunds.id = @id;', N'@tenant_id BIGINT, @id VARCHAR(40)'

-- saas.records.refunds.models.INSERT
EXEC sp_executesql N'INSERT INTO refunds (tenant_id, id, refund_number, transaction_id, store_code, order_number, tender_number, amount, sent_amount, currency, payment_method, reason, occurred_ms, metadata, created_ms, status, version, void_reason, sale_payment_method) VALUES (@tenant_id, @id, @refund_number, @transaction_id, @store_code, @order_number, @tender_number, @amount, @sent_amount, @currency, @payment_method, @reason, @occurred_ms, @metadata, @created_ms, @status, @version, @void_reason, @sale_payment_method);', N'@tenant_id BIGINT, @id VARCHAR(40), @refund_number NVARCHAR(128), @transaction_id VARCHAR(40), @store_code NVARCHAR(128), @order_number NVARCHAR(128), @tender_number INTEGER, @amount BIGINT, @sent_amount BIGINT, @currency VARCHAR(64), @payment_method NVARCHAR(128), @reason NVARCHAR(max), @occurred_ms BIGINT, @metadata NVARCHAR(max), @created_ms BIGINT, @status VARCHAR(64), @version INTEGER, @void_reason NVARCHAR(max), @sale_payment_method NVARCHAR(128)'

-- saas.records.refunds.models.LISTINGS[0](transaction_id)
EXEC sp_executesql N'SELECT refunds.id, refunds.refund_number, refunds.transaction_id, refunds.store_code, refunds.order_number, refunds.tender_number, refunds.amount, refunds.sent_amount, refunds.currency, refunds.payment_method, refunds.reason, refunds.occurred_ms, refunds.metadata, refunds.created_ms, refunds.status, refunds.version, refunds.void_reason, refunds.sale_payment_method
FROM refunds
WHERE refunds.tenant_id = @tenant_id AND refunds.transaction_id = @transaction_id ORDER BY refunds.id + '''' DESC
 OFFSET 0 ROWS
 FETCH FIRST @limit ROWS ONLY OPTION (RECOMPILE);', N'@tenant_id BIGINT, @transaction_id VARCHAR(40), @limit INTEGER'

-- saas.records.refunds.models.LISTINGS[1](transaction_id)
EXEC sp_executesql N'SELECT refunds.id, refunds.refund_number, refunds.transaction_id, refunds.store_code, refunds.order_number, refunds.tender_number, refunds.amount, refunds.sent_amount, refunds.currency, refunds.payment_method, refunds.reason, refunds.occurred_ms, refunds.metadata, refunds.created_ms, refunds.status, refunds.version, refunds.void_reason, refunds.sale_payment_method
FROM refunds
WHERE refunds.tenant_id = @tenant_id AND refunds.transaction_id = @transaction_id AND refunds.occurred_ms + 0 BETWEEN @from_ms AND @until_ms AND (@until_ms > refunds.occurred_ms + 0 OR refunds.occurred_ms + 0 = @until_ms AND @until_id > (refunds.id + '''')) ORDER BY refunds.occurred_ms + 0 DESC, refunds.id + '''' DESC
 OFFSET 0 ROWS
 FETCH FIRST @limit ROWS ONLY OPTION (RECOMPILE);', N'@tenant_id BIGINT, @transaction_id VARCHAR(40), @from_ms BIGINT, @until_ms BIGINT, @until_id VARCHAR(40), @limit INTEGER'

-- saas.records.refunds.models.LISTINGS[2](transaction_id)
EXEC sp_executesql N'SELECT refunds.id, refunds.refund_number, refunds.transaction_id, refunds.store_code, refunds.order_number, refunds.tender_number, refunds.amount, refunds.sent_amount, refunds.currency, refunds.payment_method, refunds.reason, refunds.occurred_ms, refunds.metadata, refunds.created_ms, refunds.status, refunds.version, refunds.void_reason, refunds.sale_payment_method
FROM refunds
WHERE refunds.tenant_id = @tenant_id AND refunds.transaction_id = @transaction_id AND refunds.occurred_ms + 0 IS NULL AND (refunds.id + '''') >= @first_id AND (refunds.id + '''') < @end_id ORDER BY refunds.occurred_ms + 0 DESC, refunds.id + '''' DESC
 OFFSET 0 ROWS
 FETCH FIRST @limit ROWS ONLY OPTION (RECOMPILE);', N'@tenant_id BIGINT, @transaction_id VARCHAR(40), @first_id VARCHAR(40), @end_id VARCHAR(40), @limit INTEGER'

-- saas.records.refunds.models.OF_ORDER
EXEC sp_executesql N'SELECT refunds.id, refunds.refund_number, refunds.transaction_id, refunds.store_code, refunds.order_number, refunds.tender_number, refunds.amount, refunds.sent_amount, refunds.currency, refunds.payment_method, refunds.reason, refunds.occurred_ms, refunds.metadata, refunds.created_ms, refunds.status, refunds.version, refunds.void_reason, refunds.sale_payment_method
FROM refunds, transactions
WHERE refunds.tenant_id = @tenant_id AND refunds.refund_number = @refund_number AND transactions.tenant_id = @tenant_id AND transactions.order_number = @order_number AND transactions.store_code = @store_code AND refunds.transaction_id = transactions.id;', N'@tenant_id BIGINT, @refund_number NVARCHAR(128), @order_number NVARCHAR(128), @store_code NVARCHAR(128)'

-- saas.records.refunds.models.OF_TRANSACTION
EXEC sp_executesql N'SELECT refunds.id, refunds.refund_number, refunds.transaction_id, refunds.store_code, refunds.order_number, refunds.tender_number, refunds.amount, refunds.sent_amount, refunds.currency, refunds.payment_method, refunds.reason, refunds.occurred_ms, refunds.metadata, refunds.created_ms, refunds.status, refunds.version, refunds.void_reason, refunds.sale_payment_method
FROM refunds
WHERE refunds.tenant_id = @tenant_id AND refunds.transaction_id = @transaction_id AND refunds.refund_number = @refund_number;', N'@tenant_id BIGINT, @transaction_id VARCHAR(40), @refund_number NVARCHAR(128)'

-- saas.records.refunds.models.VOID
EXEC sp_executesql N'UPDATE refunds SET status=@status, version=(refunds.version + 1), void_reason=@void_reason WHERE refunds.tenant_id = @tenant_id AND refunds.id = @id AND refunds.version = @expected_version; IF @@ROWCOUNT <> @expect THROW 51001, ''lost update'', 1;', N'@status VARCHAR(64), @void_reason NVARCHAR(max), @tenant_id BIGINT, @id VARCHAR(40), @expected_version INTEGER, @expect INT'

-- saas.records.repairs.models.BY_ID
EXEC sp_executesql N'SELECT repairs.id, repairs.asset_type, repairs.asset_code, repairs.description, repairs.reported_by, repairs.assignee, repairs.priority, repairs.status, repairs.fingerprint, repairs.version, repairs.created_ms, repairs.started_ms, repairs.resolution, repairs.metadata, repairs.occurred_ms, repairs.closed_ms
FROM repairs
WHERE repairs.tenant_id = @tenant_id AND repairs.id = @id;', N'@tenant_id BIGINT, @id VARCHAR(40)'

-- saas.records.repairs.models.INSERT
EXEC sp_executesql N'INSERT INTO repairs (tenant_id, id, asset_type, asset_code, description, reported_by, assignee, priority, status, fingerprint, version, created_ms, started_ms, resolution, metadata, occurred_ms, closed_ms) VALUES (@tenant_id, @id, @asset_type, @asset_code, @description, @reported_by, @assignee, @priority, @status, @fingerprint, @version, @created_ms, @started_ms, @resolution, @metadata, @occurred_ms, @closed_ms);', N'@tenant_id BIGINT, @id VARCHAR(40), @asset_type VARCHAR(64), @asset_code NVARCHAR(128), @description NVARCHAR(max), @reported_by NVARCHAR(400), @assignee NVARCHAR(400), @priority VARCHAR(64), @status VARCHAR(64), @fingerprint VARCHAR(64), @version INTEGER, @created_ms BIGINT, @started_ms BIGINT, @resolution NVARCHAR(max), @metadata NVARCHAR(max), @occurred_ms BIGINT, @closed_ms BIGINT'

-- saas.records.repairs.models.LISTING(assignee status from_id before_id)
EXEC sp_executesql N'SELECT repairs.id, repairs.asset_type, repairs.asset_code, repairs.description, repairs.reported_by, repairs.assignee, repairs.priority, repairs.status, repairs.fingerprint, repairs.version, repairs.created_ms, repairs.started_ms, repairs.resolution, repairs.metadata, repairs.occurred_ms, repairs.closed_ms
FROM repairs
WHERE repairs.tenant_id = @tenant_id AND repairs.assignee = @assignee AND repairs.status = @status AND repairs.id >= @from_id AND repairs.id < @before_id ORDER BY repairs.id DESC
 OFFSET 0 ROWS
 FETCH FIRST @limit ROWS ONLY OPTION (RECOMPILE);', N'@tenant_id BIGINT, @assignee NVARCHAR(400), @status VARCHAR(64), @from_id VARCHAR(40), @before_id VARCHAR(40), @limit INTEGER'

-- saas.records.repairs.models.LISTING(started)
EXEC sp_executesql N'SELECT repairs.id, repairs.asset_type, repairs.asset_code, repairs.description, repairs.reported_by, repairs.assignee, repairs.priority, repairs.status, repairs.fingerprint, repairs.version, repairs.created_ms, repairs.started_ms, repairs.resolution, repairs.metadata, repairs.occurred_ms, repairs.closed_ms
FROM repairs
WHERE repairs.tenant_id = @tenant_id AND repairs.started_ms IS NOT NULL ORDER BY repairs.id DESC
 OFFSET 0 ROWS
 FETCH FIRST @limit ROWS ONLY OPTION (RECOMPILE);', N'@tenant_id BIGINT, @limit INTEGER'

-- saas.records.repairs.models.LISTINGS[0](priority)
EXEC sp_executesql N'SELECT repairs.id, repairs.asset_type, repairs.asset_code, repairs.description, repairs.reported_by, repairs.assignee, repairs.priority, repairs.status, repairs.fingerprint, repairs.version, repairs.created_ms, repairs.started_ms, repairs.resolution, repairs.metadata, repairs.occurred_ms, repairs.closed_ms
FROM repairs
WHERE repairs.tenant_id = @tenant_id AND repairs.priority = @priority ORDER BY repairs.id DESC
 OFFSET 0 ROWS
 FETCH FIRST @limit ROWS ONLY OPTION (RECOMPILE);', N'@tenant_id BIGINT, @priority VARCHAR(64), @limit INTEGER'

-- saas.records.repairs.models.LISTINGS[0](asset_code)
EXEC sp_executesql N'SELECT repairs.id, repairs.asset_type, repairs.asset_code, repairs.description, repairs.reported_by, repairs.assignee, repairs.priority, repairs.status, repairs.fingerprint, repairs.version, repairs.created_ms, repairs.started_ms, repairs.resolution, repairs.metadata, repairs.occurred_ms, repairs.closed_ms
FROM repairs
WHERE repairs.tenant_id = @tenant_id AND repairs.asset_code = @asset_code ORDER BY repairs.id DESC
 OFFSET 0 ROWS
 FETCH FIRST @limit ROWS ONLY OPTION (RECOMPILE);', N'@tenant_id BIGINT, @asset_code NVARCHAR(128), @limit INTEGER'

-- saas.records.repairs.models.LISTINGS[1](priority)
EXEC sp_executesql N'SELECT repairs.id, repairs.asset_type, repairs.asset_code, repairs.description, repairs.reported_by, repairs.assignee, repairs.priority, repairs.status, repairs.fingerprint, repairs.version, repairs.created_ms, repairs.started_ms, repairs.resolution, repairs.metadata, repairs.occurred_ms, repairs.closed_ms
FROM repairs
WHERE repairs.tenant_id = @tenant_id AND repairs.priority = @priority AND repairs.occurred_ms BETWEEN @from_ms AND @until_ms AND (@until_ms > repairs.occurred_ms OR repairs.occurred_ms = @until_ms AND @until_id > repairs.id) ORDER BY repairs.occurred_ms DESC, repairs.id DESC
 OFFSET 0 ROWS
 FETCH FIRST @limit ROWS ONLY OPTION (RECOMPILE);', N'@tenant_id BIGINT, @priority VARCHAR(64), @from_ms BIGINT, @until_ms BIGINT, @until_id VARCHAR(40), @limit INTEGER'

-- saas.records.repairs.models.LISTINGS[1](asset_code)
EXEC sp_executesql N'SELECT repairs.id, repairs.asset_type, repairs.asset_code, repairs.description, repairs.reported_by, repairs.assignee, repairs.priority, repairs.status, repairs.fingerprint, repairs.version, repairs.created_ms, repairs.started_ms, repairs.resolution, repairs.metadata, repairs.occurred_ms, repairs.closed_ms
FROM repairs
WHERE repairs.tenant_id = @tenant_id AND repairs.asset_code = @asset_code AND repairs.occurred_ms + 0 BETWEEN @from_ms AND @until_ms AND (@until_ms > repairs.occurred_ms + 0 OR repairs.occurred_ms + 0 = @until_ms AND @until_id > (repairs.id + '''')) ORDER BY repairs.occurred_ms + 0 DESC, repairs.id + '''' DESC
 OFFSET 0 ROWS
 FETCH FIRST @limit ROWS ONLY OPTION (RECOMPILE);', N'@tenant_id BIGINT, @asset_code NVARCHAR(128), @from_ms BIGINT, @until_ms BIGINT, @until_id VARCHAR(40), @limit INTEGER'

-- saas.records.repairs.models.LISTINGS[2](priority)
EXEC sp_executesql N'SELECT repairs.id, repairs.asset_type, repairs.asset_code, repairs.description, repairs.reported_by, repairs.assignee, repairs.priority, repairs.status, repairs.fingerprint, repairs.version, repairs.created_ms, repairs.started_ms, repairs.resolution, repairs.metadata, repairs.occurred_ms, repairs.closed_ms
FROM repairs
WHERE repairs.tenant_id = @tenant_id AND repairs.priority = @priority AND repairs.occurred_ms IS NULL AND repairs.id >= @first_id AND repairs.id < @end_id ORDER BY repairs.occurred_ms DESC, repairs.id DESC
 OFFSET 0 ROWS
 FETCH FIRST @limit ROWS ONLY OPTION (RECOMPILE);', N'@tenant_id BIGINT, @priority VARCHAR(64), @first_id VARCHAR(40), @end_id VARCHAR(40), @limit INTEGER'

-- saas.records.repairs.models.LISTINGS[2](asset_code)
EXEC sp_executesql N'SELECT repairs.id, repairs.asset_type, repairs.asset_code, repairs.description, repairs.reported_by, repairs.assignee, repairs.priority, repairs.status, repairs.fingerprint, repairs.version, repairs.created_ms, repairs.started_ms, repairs.resolution, repairs.metadata, repairs.occurred_ms, repairs.closed_ms
FROM repairs
WHERE repairs.tenant_id = @tenant_id AND repairs.asset_code = @asset_code AND repairs.occurred_ms + 0 IS NULL AND (repairs.id + '''') >= @first_id AND (repairs.id + '''') < @end_id ORDER BY repairs.occurred_ms + 0 DESC, repairs.id + '''' DESC
 OFFSET 0 ROWS
 FETCH FIRST @limit ROWS ONLY OPTION (RECOMPILE);', N'@tenant_id BIGINT, @asset_code NVARCHAR(128), @first_id VARCHAR(40), @end_id VARCHAR(40), @limit INTEGER'

-- saas.records.repairs.models.OPEN_FOR_ASSET
EXEC sp_executesql N'SELECT repairs.id, repairs.asset_type, repairs.asset_code, repairs.description, repairs.reported_by, repairs.assignee, repairs.priority, repairs.status, repairs.fingerprint, repairs.version, repairs.created_ms, repairs.started_ms, repairs.resolution, repairs.metadata, repairs.occurred_ms, repairs.closed_ms
FROM repairs
WHERE repairs.tenant_id = @tenant_id AND repairs.asset_code = @asset_code AND repairs.status = ''open'' AND repairs.asset_type = ''fixed'';', N'@tenant_id BIGINT, @asset_code NVARCHAR(128)'

-- saas.records.repairs.models.UPDATE
EXEC sp_executesql N'UPDATE repairs SET asset_type=@asset_type, asset_code=@asset_code, description=@description, reported_by=@reported_by, assignee=@assignee, priority=@priority, status=@status, version=(repairs.version + 1), started_ms=@started_ms, resolution=@resolution, metadata=@metadata, closed_ms=@closed_ms WHERE repairs.tenant_id = @tenant_id AND repairs.id = @id AND repairs.version = @expected_version; IF @@ROWCOUNT <> @expect THROW 51001, ''lost update'', 1;', N'@asset_type VARCHAR(64), @asset_code NVARCHAR(128), @description NVARCHAR(max), @reported_by NVARCHAR(400), @assignee NVARCHAR(400), @priority VARCHAR(64), @status VARCHAR(64), @started_ms BIGINT, @resolution NVARCHAR(max), @metadata NVARCHAR(max), @closed_ms BIGINT, @tenant_id BIGINT, @id VARCHAR(40), @expected_version INTEGER, @expect INT'

-- saas.records.stock.ledger.LISTING(before_changed_us)
EXEC sp_executesql N'SELECT stock_entries.sku, stock_entries.changed_us, stock_entries.location, stock_entries.batch_number, stock_entries.type, stock_entries.record_id, stock_entries.delta, stock_entries.balance
FROM stock_entries
WHERE stock_entries.tenant_id = @tenant_id AND stock_entries.sku = @sku AND (@before_changed_us > stock_entries.changed_us OR stock_entries.changed_us = @before_changed_us AND (@before_location > stock_entries.location OR stock_entries.location = @before_location AND @before_batch_number > stock_entries.batch_number)) ORDER BY stock_entries.changed_us DESC, stock_entries.location DESC, stock_entries.batch_number DESC
 OFFSET 0 ROWS
 FETCH FIRST @limit ROWS ONLY OPTION (RECOMPILE);', N'@tenant_id BIGINT, @sku NVARCHAR(128), @before_changed_us BIGINT, @before_location NVARCHAR(128), @before_batch_number NVARCHAR(128), @limit INTEGER'

-- saas.records.stock.ledger.LISTING(batch_number location)
EXEC sp_executesql N'SELECT stock_entries.sku, stock_entries.changed_us, stock_entries.location, stock_entries.batch_number, stock_entries.type, stock_entries.record_id, stock_entries.delta, stock_entries.balance
FROM stock_entries
WHERE stock_entries.tenant_id = @tenant_id AND stock_entries.sku = @sku AND stock_entries.location = @location AND stock_entries.batch_number = @batch_number AND stock_entries.batch_number != N'''' ORDER BY stock_entries.changed_us DESC
 OFFSET 0 ROWS
 FETCH FIRST @limit ROWS ONLY OPTION (RECOMPILE);', N'@tenant_id BIGINT, @sku NVARCHAR(128), @location NVARCHAR(128), @batch_number NVARCHAR(128), @limit INTEGER'

-- saas.records.stock.ledger._INSERT
EXEC sp_executesql N'INSERT INTO stock_entries (tenant_id, changed_us, sku, batch_number, location, type, record_id, delta, balance) SELECT stock.tenant_id, stock.changed_us, stock.sku, stock.batch_number, stock.location, @type AS type, @record_id AS record_id, given.delta, stock.quantity AS balance
FROM (SELECT @tenant_id + 0 * ISNULL(DATALENGTH(sku), 0) AS tenant_id, sku COLLATE Latin1_General_100_BIN2 AS sku, batch_number COLLATE Latin1_General_100_BIN2 AS batch_number, location COLLATE Latin1_General_100_BIN2 AS location, delta AS delta FROM OPENJSON(@rows) WITH (sku NVARCHAR(128), batch_number NVARCHAR(128), location NVARCHAR(128), delta BIGINT)) AS given JOIN stock ON stock.tenant_id = given.tenant_id AND stock.sku = given.sku AND stock.batch_number = given.batch_number AND stock.location = given.location;', N'@type VARCHAR(64), @record_id VARCHAR(40), @tenant_id BIGINT, @rows NVARCHAR(max)'

-- saas.records.stock.models.LISTING(after_sku)
EXEC sp_executesql N'SELECT stock.sku, stock.batch_number, stock.location, stock.quantity, stock.changed_us
FROM stock
WHERE stock.tenant_id = @tenant_id AND stock.quantity > 0 AND (stock.sku > @after_sku OR stock.sku = @after_sku AND (stock.batch_number > @after_batch_number OR stock.batch_number = @after_batch_number AND stock.location > @after_location)) ORDER BY stock.sku, stock.batch_number, stock.location
 OFFSET 0 ROWS
 FETCH FIRST @limit ROWS ONLY OPTION (RECOMPILE);', N'@tenant_id BIGINT, @after_sku NVARCHAR(128), @after_batch_number NVARCHAR(128), @after_location NVARCHAR(128), @limit INTEGER'

-- saas.records.stock.models.LISTING(location after_sku)
EXEC sp_executesql N'SELECT stock.sku, stock.batch_number, stock.location, stock.quantity, stock.changed_us
FROM stock
WHERE stock.tenant_id = @tenant_id AND stock.location = @location AND stock.quantity > 0 AND (stock.sku > @after_sku OR stock.sku = @after_sku AND stock.batch_number > @after_batch_number) ORDER BY stock.sku, stock.batch_number
 OFFSET 0 ROWS
 FETCH FIRST @limit ROWS ONLY OPTION (RECOMPILE);', N'@tenant_id BIGINT, @location NVARCHAR(128), @after_sku NVARCHAR(128), @after_batch_number NVARCHAR(128), @limit INTEGER'

-- saas.records.stock.models._ADD
EXEC sp_executesql N'UPDATE stock SET quantity=(stock.quantity + given.quantity), changed_us=CASE WHEN (stock.changed_us >= @now_us) THEN stock.changed_us + 1 ELSE @now_us END FROM (SELECT @tenant_id + 0 * ISNULL(DATALENGTH(sku), 0) AS tenant_id, sku COLLATE Latin1_General_100_BIN2 AS sku, batch_number COLLATE Latin1_General_100_BIN2 AS batch_number, location COLLATE Latin1_General_100_BIN2 AS location, quantity AS quantity, expected AS expected FROM OPENJSON(@rows) WITH (sku NVARCHAR(128), batch_number NVARCHAR(128), location NVARCHAR(128), quantity BIGINT, expected BIGINT)) AS given INNER LOOP JOIN stock WITH (ROWLOCK, FORCESEEK, INDEX(pk_stock)) ON stock.tenant_id = given.tenant_id AND stock.sku = given.sku AND stock.batch_number = given.batch_number AND stock.location = given.location AND stock.quantity + given.quantity >= 0 AND stock.quantity = coalesce(given.expected, stock.quantity) OPTION (FORCE ORDER); IF @@ROWCOUNT <> @expect THROW 51001, ''lost update'', 1;', N'@now_us BIGINT, @tenant_id BIGINT, @rows NVARCHAR(max), @expect INT'

-- saas.records.stock.models._INSERT_MISSING
EXEC sp_executesql N'INSERT INTO stock (tenant_id, sku, batch_number, location, quantity) SELECT given.tenant_id, given.sku, given.batch_number, given.location, given.quantity
FROM (SELECT @tenant_id + 0 * ISNULL(DATALENGTH(sku), 0) AS tenant_id, sku COLLATE Latin1_General_100_BIN2 AS sku, batch_number COLLATE Latin1_General_100_BIN2 AS batch_number, location COLLATE Latin1_General_100_BIN2 AS location, quantity AS quantity FROM OPENJSON(@rows) WITH (sku NVARCHAR(128), batch_number NVARCHAR(128), location NVARCHAR(128), quantity BIGINT)) AS given
WHERE NOT (EXISTS (SELECT stock.tenant_id
FROM stock
WHERE stock.tenant_id = given.tenant_id AND stock.sku = given.sku AND stock.batch_number = given.batch_number AND stock.location = given.location));', N'@tenant_id BIGINT, @rows NVARCHAR(max)'

-- saas.records.stock.models._LEVELS
EXEC sp_executesql N'SELECT stock.sku, stock.batch_number, stock.location, stock.quantity
FROM (SELECT @tenant_id + 0 * ISNULL(DATALENGTH(sku), 0) AS tenant_id, sku COLLATE Latin1_General_100_BIN2 AS sku, batch_number COLLATE Latin1_General_100_BIN2 AS batch_number, location COLLATE Latin1_General_100_BIN2 AS location FROM OPENJSON(@rows) WITH (sku NVARCHAR(128), batch_number NVARCHAR(128), location NVARCHAR(128))) AS given JOIN stock ON stock.tenant_id = given.tenant_id AND stock.sku = given.sku AND stock.batch_number = given.batch_number AND stock.location = given.location;', N'@tenant_id BIGINT, @rows NVARCHAR(max)'

-- saas.records.totals.models.OF_ALL_STORES
EXEC sp_executesql N'SELECT ''sale'' AS kind, transactions.store_code, transactions.currency, transactions.payment_method, count(*) AS records, CAST(sum(CAST(CAST(transactions.amount AS DECIMAL(18, 4)) * 10000 AS BIGINT) / 1000000000) AS BIGINT) AS high, CAST(sum(CAST(CAST(transactions.amount AS DECIMAL(18, 4)) * 10000 AS BIGINT) % 1000000000) AS BIGINT) AS low
FROM transactions
WHERE transactions.tenant_id = @tenant_id AND transactions.status = ''succeeded'' AND transactions.occurred_ms BETWEEN @from_ms AND @until_ms AND (@until_ms > transactions.occurred_ms OR transactions.occurred_ms = @until_ms AND @until_id > transactions.id) GROUP BY transactions.store_code, transactions.currency, transactions.payment_method UNION ALL SELECT ''sale'' AS kind, transactions.store_code, transactions.currency, transactions.payment_method, count(*) AS records, CAST(sum(CAST(CAST(transactions.amount AS DECIMAL(18, 4)) * 10000 AS BIGINT) / 1000000000) AS BIGINT) AS high, CAST(sum(CAST(CAST(transactions.amount AS DECIMAL(18, 4)) * 10000 AS BIGINT) % 1000000000) AS BIGINT) AS low
FROM transactions
WHERE transactions.tenant_id = @tenant_id AND transactions.status = ''succeeded'' AND transactions.occurred_ms IS NULL AND transactions.id >= @first_id AND transactions.id < @end_id GROUP BY transactions.store_code, transactions.currency, transactions.payment_method UNION ALL SELECT ''refund'' AS kind, refunds.store_code, refunds.currency, refunds.payment_method, count(*) AS records, CAST(sum(refunds.amount / 1000000000) AS BIGINT) AS high, CAST(sum(refunds.amount % 1000000000) AS BIGINT) AS low
FROM refunds
WHERE refunds.tenant_id = @tenant_id AND refunds.status = ''succeeded'' AND refunds.occurred_ms BETWEEN @from_ms AND @until_ms AND (@until_ms > refunds.occurred_ms OR refunds.occurred_ms = @until_ms AND @until_id > refunds.id) GROUP BY refunds.store_code, refunds.currency, refunds.payment_method UNION ALL SELECT ''refund'' AS kind, refunds.store_code, refunds.currency, refunds.payment_method, count(*) AS records, CAST(sum(refunds.amount / 1000000000) AS BIGINT) AS high, CAST(sum(refunds.amount % 1000000000) AS BIGINT) AS low
FROM refunds
WHERE refunds.tenant_id = @tenant_id AND refunds.status = ''succeeded'' AND refunds.occurred_ms IS NULL AND refunds.id >= @first_id AND refunds.id < @end_id GROUP BY refunds.store_code, refunds.currency, refunds.payment_method OPTION (RECOMPILE);', N'@tenant_id BIGINT, @from_ms BIGINT, @until_ms BIGINT, @until_id VARCHAR(40), @first_id VARCHAR(40), @end_id VARCHAR(40)'

-- saas.records.totals.models.OF_ONE_STORE
EXEC sp_executesql N'SELECT ''sale'' AS kind, transactions.store_code, transactions.currency, transactions.payment_method, count(*) AS records, CAST(sum(CAST(CAST(transactions.amount AS DECIMAL(18, 4)) * 10000 AS BIGINT) / 1000000000) AS BIGINT) AS high, CAST(sum(CAST(CAST(transactions.amount AS DECIMAL(18, 4)) * 10000 AS BIGINT) % 1000000000) AS BIGINT) AS low
FROM transactions
WHERE transactions.tenant_id = @tenant_id AND transactions.store_code = @store_code AND transactions.status = ''succeeded'' AND transactions.occurred_ms BETWEEN @from_ms AND @until_ms AND (@until_ms > transactions.occurred_ms OR transactions.occurred_ms = @until_ms AND @until_id > transactions.id) GROUP BY transactions.store_code, transactions.currency, transactions.payment_method UNION ALL SELECT ''sale'' AS kind, transactions.store_code, transactions.currency, transactions.payment_method, count(*) AS records, CAST(sum(CAST(CAST(transactions.amount AS DECIMAL(18, 4)) * 10000 AS BIGINT) / 1000000000) AS BIGINT) AS high, CAST(sum(CAST(CAST(transactions.amount AS DECIMAL(18, 4)) * 10000 AS BIGINT) % 1000000000) AS BIGINT) AS low
FROM transactions
WHERE transactions.tenant_id = @tenant_id AND transactions.store_code = @store_code AND transactions.status = ''succeeded'' AND transactions.occurred_ms IS NULL AND transactions.id >= @first_id AND transactions.id < @end_id GROUP BY transactions.store_code, transactions.currency, transactions.payment_method UNION ALL SELECT ''refund'' AS kind, refunds.store_code, refunds.currency, refunds.payment_method, count(*) AS records, CAST(sum(refunds.amount / 1000000000) AS BIGINT) AS high, CAST(sum(refunds.amount % 1000000000) AS BIGINT) AS low
FROM refunds
WHERE refunds.tenant_id = @tenant_id AND refunds.store_code = @store_code AND refunds.status = ''succeeded'' AND refunds.occurred_ms BETWEEN @from_ms AND @until_ms AND (@until_ms > refunds.occurred_ms OR refunds.occurred_ms = @until_ms AND @until_id > refunds.id) GROUP BY refunds.store_code, refunds.currency, refunds.payment_method UNION ALL SELECT ''refund'' AS kind, refunds.store_code, refunds.currency, refunds.payment_method, count(*) AS records, CAST(sum(refunds.amount / 1000000000) AS BIGINT) AS high, CAST(sum(refunds.amount % 1000000000) AS BIGINT) AS low
FROM refunds
WHERE refunds.tenant_id = @tenant_id AND refunds.store_code = @store_code AND refunds.status = ''succeeded'' AND refunds.occurred_ms IS NULL AND refunds.id >= @first_id AND refunds.id < @end_id GROUP BY refunds.store_code, refunds.currency, refunds.payment_method OPTION (RECOMPILE);', N'@tenant_id BIGINT, @store_code NVARCHAR(128), @from_ms BIGINT, @until_ms BIGINT, @until_id VARCHAR(40), @first_id VARCHAR(40), @end_id VARCHAR(40)'

-- saas.records.totals.models.OF_STORES
EXEC sp_executesql N'SELECT ''sale'' AS kind, transactions.store_code, transactions.currency, transactions.payment_method, count(*) AS records, CAST(sum(CAST(CAST(transactions.amount AS DECIMAL(18, 4)) * 10000 AS BIGINT) / 1000000000) AS BIGINT) AS high, CAST(sum(CAST(CAST(transactions.amount AS DECIMAL(18, 4)) * 10000 AS BIGINT) % 1000000000) AS BIGINT) AS low
FROM transactions, (SELECT @tenant_id + 0 * ISNULL(DATALENGTH(store_code), 0) AS tenant_id, store_code COLLATE Latin1_General_100_BIN2 AS store_code FROM OPENJSON(@rows) WITH (store_code NVARCHAR(128))) AS given
WHERE transactions.tenant_id = given.tenant_id AND transactions.store_code = given.store_code AND transactions.status = ''succeeded'' AND transactions.occurred_ms BETWEEN @from_ms AND @until_ms AND (@until_ms > transactions.occurred_ms OR transactions.occurred_ms = @until_ms AND @until_id > transactions.id) GROUP BY transactions.store_code, transactions.currency, transactions.payment_method UNION ALL SELECT ''sale'' AS kind, transactions.store_code, transactions.currency, transactions.payment_method, count(*) AS records, CAST(sum(CAST(CAST(transactions.amount AS DECIMAL(18, 4)) * 10000 AS BIGINT) / 1000000000) AS BIGINT) AS high, CAST(sum(CAST(CAST(transactions.amount AS DECIMAL(18, 4)) * 10000 AS BIGINT) % 1000000000) AS BIGINT) AS low
FROM transactions, (SELECT @tenant_id + 0 * ISNULL(DATALENGTH(store_code), 0) AS tenant_id, store_code COLLATE Latin1_General_100_BIN2 AS store_code FROM OPENJSON(@rows) WITH (store_code NVARCHAR(128))) AS given
WHERE transactions.tenant_id = given.tenant_id AND transactions.store_code = given.store_code AND transactions.status = ''succeeded'' AND transactions.occurred_ms IS NULL AND transactions.id >= @first_id AND transactions.id < @end_id GROUP BY transactions.store_code, transactions.currency, transactions.payment_method UNION ALL SELECT ''refund'' AS kind, refunds.store_code, refunds.currency, refunds.payment_method, count(*) AS records, CAST(sum(refunds.amount / 1000000000) AS BIGINT) AS high, CAST(sum(refunds.amount % 1000000000) AS BIGINT) AS low
FROM refunds, (SELECT @tenant_id + 0 * ISNULL(DATALENGTH(store_code), 0) AS tenant_id, store_code COLLATE Latin1_General_100_BIN2 AS store_code FROM OPENJSON(@rows) WITH (store_code NVARCHAR(128))) AS given
WHERE refunds.tenant_id = given.tenant_id AND refunds.store_code = given.store_code AND refunds.status = ''succeeded'' AND refunds.occurred_ms BETWEEN @from_ms AND @until_ms AND (@until_ms > refunds.occurred_ms OR refunds.occurred_ms = @until_ms AND @until_id > refunds.id) GROUP BY refunds.store_code, refunds.currency, refunds.payment_method UNION ALL SELECT ''refund'' AS kind, refunds.store_code, refunds.currency, refunds.payment_method, count(*) AS records, CAST(sum(refunds.amount / 1000000000) AS BIGINT) AS high, CAST(sum(refunds.amount % 1000000000) AS BIGINT) AS low
FROM refunds, (SELECT @tenant_id + 0 * ISNULL(DATALENGTH(store_code), 0) AS tenant_id, store_code COLLATE Latin1_General_100_BIN2 AS store_code FROM OPENJSON(@rows) WITH (store_code NVARCHAR(128))) AS given
WHERE refunds.tenant_id = given.tenant_id AND refunds.store_code = given.store_code AND refunds.status = ''succeeded'' AND refunds.occurred_ms IS NULL AND refunds.id >= @first_id AND refunds.id < @end_id GROUP BY refunds.store_code, refunds.currency, refunds.payment_method OPTION (RECOMPILE);', N'@tenant_id BIGINT, @rows NVARCHAR(max), @from_ms BIGINT, @until_ms BIGINT, @until_id VARCHAR(40), @first_id VARCHAR(40), @end_id VARCHAR(40)'

-- saas.records.transactions.models.BY_ID
EXEC sp_executesql N'SELECT transactions.id, transactions.store_code, transactions.order_number, transactions.amount, transactions.currency, transactions.payment_method, transactions.metadata, transactions.created_ms, transactions.tender_number, transactions.status, transactions.reference, transactions.sent_status, transactions.sent_reference, transactions.occurred_ms, transactions.balance, transactions.version, transactions.sent_amount, transactions.status_before_void, transactions.void_reason
FROM transactions
WHERE transactions.tenant_id = @tenant_id AND transactions.id = @id;', N'@tenant_id BIGINT, @id VARCHAR(40)'

-- saas.records.transactions.models.BY_ORDER
EXEC sp_executesql N'SELECT transactions.id, transactions.store_code, transactions.order_number, transactions.amount, transactions.currency, transactions.payment_method, transactions.metadata, transactions.created_ms, transactions.tender_number, transactions.status, transactions.reference, transactions.sent_status, transactions.sent_reference, transactions.occurred_ms, transactions.balance, transactions.version, transactions.sent_amount, transactions.status_before_void, transactions.void_reason
FROM transactions
WHERE transactions.tenant_id = @tenant_id AND transactions.order_number = @order_number AND transactions.store_code = @store_code;', N'@tenant_id BIGINT, @order_number NVARCHAR(128), @store_code NVARCHAR(128)'

-- saas.records.transactions.models.BY_TENDER
EXEC sp_executesql N'SELECT transactions.id, transactions.store_code, transactions.order_number, transactions.amount, transactions.currency, transactions.payment_method, transactions.metadata, transactions.created_ms, transactions.tender_number, transactions.status, transactions.reference, transactions.sent_status, transactions.sent_reference, transactions.occurred_ms, transactions.balance, transactions.version, transactions.sent_amount, transactions.status_before_void, transactions.void_reason
FROM transactions
WHERE transactions.tenant_id = @tenant_id AND transactions.order_number = @order_number AND transactions.store_code = @store_code AND transactions.tender_number = @tender_number;', N'@tenant_id BIGINT, @order_number NVARCHAR(128), @store_code NVARCHAR(128), @tender_number INTEGER'

-- saas.records.transactions.models.INSERT
EXEC sp_executesql N'INSERT INTO transactions (tenant_id, id, store_code, order_number, amount, currency, payment_method, metadata, created_ms, tender_number, status, reference, sent_status, sent_reference, occurred_ms, balance, version, sent_amount, status_before_void, void_reason) VALUES (@tenant_id, @id, @store_code, @order_number, @amount, @currency, @payment_method, @metadata, @created_ms, @tender_number, @status, @reference, @sent_status, @sent_reference, @occurred_ms, @balance, @version, @sent_amount, @status_before_void, @void_reason);', N'@tenant_id BIGINT, @id VARCHAR(40), @store_code NVARCHAR(128), @order_number NVARCHAR(128), @amount VARCHAR(64), @currency VARCHAR(64), @payment_method NVARCHAR(128), @metadata NVARCHAR(max), @created_ms BIGINT, @tender_number INTEGER, @status VARCHAR(64), @reference NVARCHAR(128), @sent_status VARCHAR(64), @sent_reference NVARCHAR(128), @occurred_ms BIGINT, @balance BIGINT, @version INTEGER, @sent_amount VARCHAR(64), @status_before_void VARCHAR(64), @void_reason NVARCHAR(max)'

-- saas.records.transactions.models.LISTINGS[0](store_code status unpaid)
EXEC sp_executesql N'SELECT transactions.id, transactions.store_code, transactions.order_number, transactions.amount, transactions.currency, transactions.payment_method, transactions.metadata, transactions.created_ms, transactions.tender_number, transactions.status, transactions.reference, transactions.sent_status, transactions.sent_reference, transactions.occurred_ms, transactions.balance, transactions.version, transactions.sent_amount, transactions.status_before_void, transactions.void_reason
FROM transactions
WHERE transactions.tenant_id = @tenant_id AND transactions.store_code = @store_code AND transactions.status = @status AND transactions.status != ''succeeded'' ORDER BY transactions.id DESC
 OFFSET 0 ROWS
 FETCH FIRST @limit ROWS ONLY OPTION (RECOMPILE);', N'@tenant_id BIGINT, @store_code NVARCHAR(128), @status VARCHAR(64), @limit INTEGER'

-- saas.records.transactions.models.LISTINGS[0](order_number)
EXEC sp_executesql N'SELECT transactions.id, transactions.store_code, transactions.order_number, transactions.amount, transactions.currency, transactions.payment_method, transactions.metadata, transactions.created_ms, transactions.tender_number, transactions.status, transactions.reference, transactions.sent_status, transactions.sent_reference, transactions.occurred_ms, transactions.balance, transactions.version, transactions.sent_amount, transactions.status_before_void, transactions.void_reason
FROM transactions
WHERE transactions.tenant_id = @tenant_id AND transactions.order_number = @order_number ORDER BY transactions.id + '''' DESC
 OFFSET 0 ROWS
 FETCH FIRST @limit ROWS ONLY OPTION (RECOMPILE);', N'@tenant_id BIGINT, @order_number NVARCHAR(128), @limit INTEGER'

-- saas.records.transactions.models.LISTINGS[1](store_code status unpaid)
EXEC sp_executesql N'SELECT transactions.id, transactions.store_code, transactions.order_number, transactions.amount, transactions.currency, transactions.payment_method, transactions.metadata, transactions.created_ms, transactions.tender_number, transactions.status, transactions.reference, transactions.sent_status, transactions.sent_reference, transactions.occurred_ms, transactions.balance, transactions.version, transactions.sent_amount, transactions.status_before_void, transactions.void_reason
FROM transactions
WHERE transactions.tenant_id = @tenant_id AND transactions.store_code = @store_code AND transactions.status = @status AND transactions.status != ''succeeded'' AND transactions.occurred_ms BETWEEN @from_ms AND @until_ms AND (@until_ms > transactions.occurred_ms OR transactions.occurred_ms = @until_ms AND @until_id > transactions.id) ORDER BY transactions.occurred_ms DESC, transactions.id DESC
 OFFSET 0 ROWS
 FETCH FIRST @limit ROWS ONLY OPTION (RECOMPILE);', N'@tenant_id BIGINT, @store_code NVARCHAR(128), @status VARCHAR(64), @from_ms BIGINT, @until_ms BIGINT, @until_id VARCHAR(40), @limit INTEGER'

-- saas.records.transactions.models.LISTINGS[1](order_number)
EXEC sp_executesql N'SELECT transactions.id, transactions.store_code, transactions.order_number, transactions.amount, transactions.currency, transactions.payment_method, transactions.metadata, transactions.created_ms, transactions.tender_number, transactions.status, transactions.reference, transactions.sent_status, transactions.sent_reference, transactions.occurred_ms, transactions.balance, transactions.version, transactions.sent_amount, transactions.status_before_void, transactions.void_reason
FROM transactions
WHERE transactions.tenant_id = @tenant_id AND transactions.order_number = @order_number AND transactions.occurred_ms + 0 BETWEEN @from_ms AND @until_ms AND (@until_ms > transactions.occurred_ms + 0 OR transactions.occurred_ms + 0 = @until_ms AND @until_id > (transactions.id + '''')) ORDER BY transactions.occurred_ms + 0 DESC, transactions.id + '''' DESC
 OFFSET 0 ROWS
 FETCH FIRST @limit ROWS ONLY OPTION (RECOMPILE);', N'@tenant_id BIGINT, @order_number NVARCHAR(128), @from_ms BIGINT, @until_ms BIGINT, @until_id VARCHAR(40), @limit INTEGER'

-- saas.records.transactions.models.LISTINGS[2](store_code status unpaid)
EXEC sp_executesql N'SELECT transactions.id, transactions.store_code, transactions.order_number, transactions.amount, transactions.currency, transactions.payment_method, transactions.metadata, transactions.created_ms, transactions.tender_number, transactions.status, transactions.reference, transactions.sent_status, transactions.sent_reference, transactions.occurred_ms, transactions.balance, transactions.version, transactions.sent_amount, transactions.status_before_void, transactions.void_reason
FROM transactions
WHERE transactions.tenant_id = @tenant_id AND transactions.store_code = @store_code AND transactions.status = @status AND transactions.status != ''succeeded'' AND transactions.occurred_ms IS NULL AND transactions.id >= @first_id AND transactions.id < @end_id ORDER BY transactions.occurred_ms DESC, transactions.id DESC
 OFFSET 0 ROWS
 FETCH FIRST @limit ROWS ONLY OPTION (RECOMPILE);', N'@tenant_id BIGINT, @store_code NVARCHAR(128), @status VARCHAR(64), @first_id VARCHAR(40), @end_id VARCHAR(40), @limit INTEGER'

-- saas.records.transactions.models.LISTINGS[2](order_number)
EXEC sp_executesql N'SELECT transactions.id, transactions.store_code, transactions.order_number, transactions.amount, transactions.currency, transactions.payment_method, transactions.metadata, transactions.created_ms, transactions.tender_number, transactions.status, transactions.reference, transactions.sent_status, transactions.sent_reference, transactions.occurred_ms, transactions.balance, transactions.version, transactions.sent_amount, transactions.status_before_void, transactions.void_reason
FROM transactions
WHERE transactions.tenant_id = @tenant_id AND transactions.order_number = @order_number AND transactions.occurred_ms + 0 IS NULL AND (transactions.id + '''') >= @first_id AND (transactions.id + '''') < @end_id ORDER BY transactions.occurred_ms + 0 DESC, transactions.id + '''' DESC
 OFFSET 0 ROWS
 FETCH FIRST @limit ROWS ONLY OPTION (RECOMPILE);', N'@tenant_id BIGINT, @order_number NVARCHAR(128), @first_id VARCHAR(40), @end_id VARCHAR(40), @limit INTEGER'

-- saas.records.transactions.models.REFUND
EXEC sp_executesql N'UPDATE transactions SET balance=(coalesce(transactions.balance, @initial_balance) - @refund), version=(transactions.version + 1) WHERE transactions.tenant_id = @tenant_id AND transactions.id = @id AND transactions.version = @expected_version; IF @@ROWCOUNT <> @expect THROW 51001, ''lost update'', 1;', N'@initial_balance BIGINT, @refund BIGINT, @tenant_id BIGINT, @id VARCHAR(40), @expected_version INTEGER, @expect INT'

-- saas.records.transactions.models.SETTLE
EXEC sp_executesql N'UPDATE transactions SET amount=@amount, status=@status, reference=@reference, version=(transactions.version + 1), sent_amount=@sent_amount WHERE transactions.tenant_id = @tenant_id AND transactions.id = @id AND transactions.version = @expected_version; IF @@ROWCOUNT <> @expect THROW 51001, ''lost update'', 1;', N'@amount VARCHAR(64), @status VARCHAR(64), @reference NVARCHAR(128), @sent_amount VARCHAR(64), @tenant_id BIGINT, @id VARCHAR(40), @expected_version INTEGER, @expect INT'

-- saas.records.transactions.models.VOID
EXEC sp_executesql N'UPDATE transactions SET status=@status, version=(transactions.version + 1), status_before_void=@status_before_void, void_reason=@void_reason WHERE transactions.tenant_id = @tenant_id AND transactions.id = @id AND transactions.version = @expected_version; IF @@ROWCOUNT <> @expect THROW 51001, ''lost update'', 1;', N'@status VARCHAR(64), @status_before_void VARCHAR(64), @void_reason NVARCHAR(max), @tenant_id BIGINT, @id VARCHAR(40), @expected_version INTEGER, @expect INT'

-- saas.server.housekeeping.build_purge_statements(console_sessions)[0]
EXEC sp_executesql N'SELECT max(batch.expires_ms) AS expires_ms, count(*) AS row_count
FROM (SELECT TOP 500 console_sessions.expires_ms AS expires_ms
FROM console_sessions
WHERE console_sessions.expires_ms < DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()) ORDER BY console_sessions.expires_ms) AS batch OPTION (RECOMPILE);'

-- saas.server.housekeeping.build_purge_statements(console_sessions)[1]
EXEC sp_executesql N'DELETE TOP (500) FROM console_sessions WHERE console_sessions.expires_ms <= @expires_ms OPTION (RECOMPILE);', N'@expires_ms BIGINT'

-- saas.server.housekeeping.build_purge_statements(deduplication_entries)[0]
EXEC sp_executesql N'SELECT max(batch.expires_ms) AS expires_ms, count(*) AS row_count
FROM (SELECT TOP 500 deduplication_entries.expires_ms AS expires_ms
FROM deduplication_entries
WHERE deduplication_entries.expires_ms < DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()) ORDER BY deduplication_entries.expires_ms) AS batch OPTION (RECOMPILE);'

-- saas.server.housekeeping.build_purge_statements(deduplication_entries)[1]
EXEC sp_executesql N'DELETE TOP (500) FROM deduplication_entries WHERE deduplication_entries.expires_ms <= @expires_ms OPTION (RECOMPILE);', N'@expires_ms BIGINT'

-- saas.server.housekeeping.build_purge_statements(idempotency_keys)[0]
EXEC sp_executesql N'SELECT max(batch.expires_ms) AS expires_ms, count(*) AS row_count
FROM (SELECT TOP 500 idempotency_keys.expires_ms AS expires_ms
FROM idempotency_keys
WHERE idempotency_keys.expires_ms < DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()) ORDER BY idempotency_keys.expires_ms) AS batch OPTION (RECOMPILE);'

-- saas.server.housekeeping.build_purge_statements(idempotency_keys)[1]
EXEC sp_executesql N'DELETE TOP (500) FROM idempotency_keys WHERE idempotency_keys.expires_ms <= @expires_ms OPTION (RECOMPILE);', N'@expires_ms BIGINT'

-- saas.server.housekeeping.build_purge_statements(lock_wait_reports)[0]
EXEC sp_executesql N'SELECT max(batch.expires_ms) AS expires_ms, count(*) AS row_count
FROM (SELECT TOP 500 lock_wait_reports.expires_ms AS expires_ms
FROM lock_wait_reports
WHERE lock_wait_reports.expires_ms < DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()) ORDER BY lock_wait_reports.expires_ms) AS batch OPTION (RECOMPILE);'

-- saas.server.housekeeping.build_purge_statements(lock_wait_reports)[1]
EXEC sp_executesql N'DELETE TOP (500) FROM lock_wait_reports WHERE lock_wait_reports.expires_ms <= @expires_ms OPTION (RECOMPILE);', N'@expires_ms BIGINT'

-- saas.server.housekeeping.build_purge_statements(stats_keys)[0]
EXEC sp_executesql N'SELECT max(batch.expires_ms) AS expires_ms, count(*) AS row_count
FROM (SELECT TOP 500 stats_keys.expires_ms AS expires_ms
FROM stats_keys
WHERE stats_keys.expires_ms < DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()) ORDER BY stats_keys.expires_ms) AS batch OPTION (RECOMPILE);'

-- saas.server.housekeeping.build_purge_statements(stats_keys)[1]
EXEC sp_executesql N'DELETE TOP (500) FROM stats_keys WHERE stats_keys.expires_ms <= @expires_ms OPTION (RECOMPILE);', N'@expires_ms BIGINT'

-- saas.server.housekeeping.build_purge_statements(stats_minutes)[0]
EXEC sp_executesql N'SELECT max(batch.expires_ms) AS expires_ms, count(*) AS row_count
FROM (SELECT TOP 500 stats_minutes.expires_ms AS expires_ms
FROM stats_minutes
WHERE stats_minutes.expires_ms < DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()) ORDER BY stats_minutes.expires_ms) AS batch OPTION (RECOMPILE);'

-- saas.server.housekeeping.build_purge_statements(stats_minutes)[1]
EXEC sp_executesql N'DELETE TOP (500) FROM stats_minutes WHERE stats_minutes.expires_ms <= @expires_ms OPTION (RECOMPILE);', N'@expires_ms BIGINT'

-- saas.server.housekeeping.build_purge_statements(stats_writers)[0]
EXEC sp_executesql N'SELECT max(batch.expires_ms) AS expires_ms, count(*) AS row_count
FROM (SELECT TOP 500 stats_writers.expires_ms AS expires_ms
FROM stats_writers
WHERE stats_writers.expires_ms < DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()) ORDER BY stats_writers.expires_ms) AS batch OPTION (RECOMPILE);'

-- saas.server.housekeeping.build_purge_statements(stats_writers)[1]
EXEC sp_executesql N'DELETE TOP (500) FROM stats_writers WHERE stats_writers.expires_ms <= @expires_ms OPTION (RECOMPILE);', N'@expires_ms BIGINT'

-- saas.server.housekeeping.build_purge_statements(stored_responses)[0]
EXEC sp_executesql N'SELECT max(batch.expires_ms) AS expires_ms, count(*) AS row_count
FROM (SELECT TOP 500 stored_responses.expires_ms AS expires_ms
FROM stored_responses
WHERE stored_responses.expires_ms < DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()) ORDER BY stored_responses.expires_ms) AS batch OPTION (RECOMPILE);'

-- saas.server.housekeeping.build_purge_statements(stored_responses)[1]
EXEC sp_executesql N'DELETE TOP (500) FROM stored_responses WHERE stored_responses.expires_ms <= @expires_ms OPTION (RECOMPILE);', N'@expires_ms BIGINT'

-- saas.server.housekeeping.build_purge_statements(webhook_deliveries)[0]
EXEC sp_executesql N'SELECT max(batch.expires_ms) AS expires_ms, count(*) AS row_count
FROM (SELECT TOP 500 webhook_deliveries.expires_ms AS expires_ms
FROM webhook_deliveries
WHERE webhook_deliveries.expires_ms < DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()) ORDER BY webhook_deliveries.expires_ms) AS batch OPTION (RECOMPILE);'

-- saas.server.housekeeping.build_purge_statements(webhook_deliveries)[1]
EXEC sp_executesql N'DELETE TOP (500) FROM webhook_deliveries WHERE webhook_deliveries.expires_ms <= @expires_ms OPTION (RECOMPILE);', N'@expires_ms BIGINT'

-- saas.webhooks.auditing._INSERT_IF_ENABLED
EXEC sp_executesql N'INSERT INTO audit_log (tenant_id, id, action, request_id, details, created_ms, actor, kind) SELECT webhook_endpoints.tenant_id, @id AS anon_1, @action AS anon_2, @request_id AS anon_3, @details AS anon_4, @created_ms AS anon_5, @actor AS anon_6, @kind AS anon_7
FROM webhook_endpoints
WHERE webhook_endpoints.tenant_id = @owner AND webhook_endpoints.id = @webhook_id AND webhook_endpoints.status = ''enabled'';', N'@id VARCHAR(40), @action VARCHAR(64), @request_id NVARCHAR(400), @details NVARCHAR(max), @created_ms BIGINT, @actor NVARCHAR(max), @kind VARCHAR(64), @owner BIGINT, @webhook_id VARCHAR(40)'

-- saas.webhooks.bodies._CHUNKS
EXEC sp_executesql N'SELECT feed_chunks.tenant_id, feed_chunks.position, feed_chunks.event_count, feed_chunks.summary, feed_chunks.body
FROM feed_chunks, (SELECT tenant_id AS tenant_id, position AS position FROM OPENJSON(@rows) WITH (tenant_id BIGINT, position BIGINT)) AS given
WHERE feed_chunks.tenant_id = given.tenant_id AND feed_chunks.position = given.position;', N'@rows NVARCHAR(max)'

-- saas.webhooks.clock._BATCH_END
EXEC sp_executesql N'SELECT max(batch.due_ms) AS until_ms
FROM (SELECT TOP 500 webhook_deliveries.due_ms AS due_ms
FROM webhook_deliveries
WHERE webhook_deliveries.tenant_id = @tenant_id AND webhook_deliveries.endpoint_id = @endpoint_id AND webhook_deliveries.status = ''pending'' AND webhook_deliveries.due_ms > @after_ms ORDER BY webhook_deliveries.due_ms) AS batch OPTION (RECOMPILE);', N'@tenant_id BIGINT, @endpoint_id VARCHAR(40), @after_ms BIGINT'

-- saas.webhooks.clock._MOVE_DELIVERIES
EXEC sp_executesql N'UPDATE webhook_deliveries SET due_ms=(webhook_deliveries.due_ms - @step_ms) WHERE webhook_deliveries.tenant_id = @tenant_id AND webhook_deliveries.endpoint_id = @endpoint_id AND webhook_deliveries.status = ''pending'' AND webhook_deliveries.due_ms > @after_ms AND webhook_deliveries.due_ms <= @until_ms OPTION (RECOMPILE);', N'@step_ms BIGINT, @tenant_id BIGINT, @endpoint_id VARCHAR(40), @after_ms BIGINT, @until_ms BIGINT'

-- saas.webhooks.clock._MOVE_ENDPOINT
EXEC sp_executesql N'UPDATE webhook_endpoints SET due_ms=DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()), lease_ms=(DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()) + CASE WHEN (webhook_endpoints.holder IS NULL) THEN 0 ELSE 10000 END) WHERE webhook_endpoints.tenant_id = @tenant_id AND webhook_endpoints.id = @id AND webhook_endpoints.lease_ms = @seen_ms; IF @@ROWCOUNT <> @expect THROW 51001, ''lost update'', 1;', N'@tenant_id BIGINT, @id VARCHAR(40), @seen_ms BIGINT, @expect INT'

-- saas.webhooks.clock._SKEWED_ENDPOINTS
EXEC sp_executesql N'SELECT TOP 500 webhook_endpoints.tenant_id, webhook_endpoints.id, webhook_endpoints.lease_ms, DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()) AS now_ms
FROM webhook_endpoints
WHERE webhook_endpoints.status = ''enabled'' AND webhook_endpoints.due_ms IS NOT NULL AND webhook_endpoints.lease_ms > DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()) + 60000 ORDER BY webhook_endpoints.lease_ms;'

-- saas.webhooks.fanout._INSERT
EXEC sp_executesql N'INSERT INTO webhook_deliveries (tenant_id, endpoint_id, id, position, event_type, size, status, tries, attempts, created_ms, due_ms) SELECT given.tenant_id AS tenant_id, given.endpoint_id AS endpoint_id, given.id AS id, given.position AS position, given.event_type AS event_type, given.size AS size, ''pending'' AS status, 0 AS tries, ''[]'' AS attempts, DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()) AS created_ms, DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()) AS due_ms
FROM (SELECT tenant_id AS tenant_id, endpoint_id COLLATE Latin1_General_100_BIN2 AS endpoint_id, id COLLATE Latin1_General_100_BIN2 AS id, position AS position, event_type COLLATE Latin1_General_100_BIN2 AS event_type, size AS size FROM OPENJSON(@rows) WITH (tenant_id BIGINT, endpoint_id VARCHAR(40), id VARCHAR(40), position BIGINT, event_type VARCHAR(64), size INTEGER)) AS given;', N'@rows NVARCHAR(max)'

-- saas.webhooks.fanout._MARK_DUE
EXEC sp_executesql N'UPDATE webhook_endpoints SET due_ms=CASE WHEN (webhook_endpoints.due_ms < DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME())) THEN webhook_endpoints.due_ms ELSE DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()) END, lease_ms=CASE WHEN (webhook_endpoints.lease_ms > DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME())) THEN webhook_endpoints.lease_ms ELSE DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()) END FROM (SELECT tenant_id AS tenant_id, id COLLATE Latin1_General_100_BIN2 AS id FROM OPENJSON(@rows) WITH (tenant_id BIGINT, id VARCHAR(40))) AS given INNER LOOP JOIN webhook_endpoints WITH (ROWLOCK, FORCESEEK, INDEX(pk_webhook_endpoints)) ON webhook_endpoints.tenant_id = given.tenant_id AND webhook_endpoints.id = given.id AND webhook_endpoints.status != ''deleted'' OPTION (FORCE ORDER); IF @@ROWCOUNT <> @expect THROW 51001, ''lost update'', 1;', N'@rows NVARCHAR(max), @expect INT'

-- saas.webhooks.fanout._SUBSCRIBED
EXEC sp_executesql N'SELECT webhook_endpoints.tenant_id, webhook_endpoints.id, webhook_endpoints.event_types
FROM webhook_endpoints, (SELECT tenant_id AS tenant_id FROM OPENJSON(@rows) WITH (tenant_id BIGINT)) AS given
WHERE webhook_endpoints.tenant_id = given.tenant_id AND webhook_endpoints.status = ''enabled'';', N'@rows NVARCHAR(max)'

-- saas.webhooks.statements.CLAIM
EXEC sp_executesql N'UPDATE webhook_endpoints SET holder=@worker, lease_ms=CASE WHEN (webhook_endpoints.lease_ms > DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()) + 60000) THEN webhook_endpoints.lease_ms ELSE DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()) + 10000 END, next_lease_owner=NULL FROM (SELECT tenant_id AS tenant_id, id COLLATE Latin1_General_100_BIN2 AS id FROM OPENJSON(@rows) WITH (tenant_id BIGINT, id VARCHAR(40))) AS given INNER LOOP JOIN webhook_endpoints WITH (ROWLOCK, FORCESEEK, INDEX(pk_webhook_endpoints)) ON webhook_endpoints.tenant_id = given.tenant_id AND webhook_endpoints.id = given.id AND (webhook_endpoints.lease_ms <= DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()) OR webhook_endpoints.holder = @worker) OPTION (FORCE ORDER);', N'@worker VARCHAR(40), @rows NVARCHAR(max)'

-- saas.webhooks.statements.DISABLE
EXEC sp_executesql N'UPDATE webhook_endpoints SET status=''disabled'' FROM (SELECT tenant_id AS tenant_id, id COLLATE Latin1_General_100_BIN2 AS id FROM OPENJSON(@rows) WITH (tenant_id BIGINT, id VARCHAR(40))) AS given INNER LOOP JOIN webhook_endpoints WITH (ROWLOCK, FORCESEEK, INDEX(pk_webhook_endpoints)) ON webhook_endpoints.tenant_id = given.tenant_id AND webhook_endpoints.id = given.id AND webhook_endpoints.status = ''enabled'' OPTION (FORCE ORDER);', N'@rows NVARCHAR(max)'

-- saas.webhooks.statements.DUE_AFTER_CURSOR
EXEC sp_executesql N'SELECT webhook_deliveries.id, webhook_deliveries.size, webhook_deliveries.position, webhook_deliveries.due_ms, webhook_deliveries.event_type, webhook_deliveries.tries
FROM webhook_deliveries
WHERE webhook_deliveries.tenant_id = @owner AND webhook_deliveries.endpoint_id = @endpoint_id AND webhook_deliveries.status = ''pending'' AND webhook_deliveries.due_ms <= DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()) AND (webhook_deliveries.due_ms > @after_due_ms OR webhook_deliveries.due_ms = @after_due_ms AND webhook_deliveries.id > @after_id) ORDER BY webhook_deliveries.due_ms, webhook_deliveries.id
 OFFSET 0 ROWS
 FETCH FIRST @limit ROWS ONLY OPTION (RECOMPILE);', N'@owner BIGINT, @endpoint_id VARCHAR(40), @after_due_ms BIGINT, @after_id VARCHAR(40), @limit INTEGER'

-- saas.webhooks.statements.DUE_AND_HEALTHY
EXEC sp_executesql N'SELECT webhook_endpoints.tenant_id, webhook_endpoints.id, webhook_endpoints.holder
FROM webhook_endpoints
WHERE webhook_endpoints.status = ''enabled'' AND (SELECT tenants.status
FROM tenants
WHERE tenants.id = webhook_endpoints.tenant_id) = ''active'' AND webhook_endpoints.due_ms <= DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()) AND (webhook_endpoints.lease_ms <= DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()) OR webhook_endpoints.holder = @worker) AND webhook_endpoints.failures < 3 ORDER BY webhook_endpoints.due_ms
 OFFSET 0 ROWS
 FETCH FIRST @limit ROWS ONLY;', N'@worker VARCHAR(40), @limit INTEGER'

-- saas.webhooks.statements.DUE_AND_UNHEALTHY
EXEC sp_executesql N'SELECT webhook_endpoints.tenant_id, webhook_endpoints.id, webhook_endpoints.holder
FROM webhook_endpoints
WHERE webhook_endpoints.status = ''enabled'' AND (SELECT tenants.status
FROM tenants
WHERE tenants.id = webhook_endpoints.tenant_id) = ''active'' AND webhook_endpoints.due_ms <= DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()) AND (webhook_endpoints.lease_ms <= DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()) OR webhook_endpoints.holder = @worker) AND webhook_endpoints.failures >= 3 ORDER BY webhook_endpoints.due_ms
 OFFSET 0 ROWS
 FETCH FIRST @limit ROWS ONLY;', N'@worker VARCHAR(40), @limit INTEGER'

-- saas.webhooks.statements.LEASED_BY_OTHERS
EXEC sp_executesql N'SELECT webhook_endpoints.tenant_id, webhook_endpoints.id, webhook_endpoints.holder
FROM webhook_endpoints
WHERE webhook_endpoints.status = ''enabled'' AND (SELECT tenants.status
FROM tenants
WHERE tenants.id = webhook_endpoints.tenant_id) = ''active'' AND webhook_endpoints.due_ms <= DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()) AND webhook_endpoints.lease_ms > DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()) AND webhook_endpoints.holder != @worker AND webhook_endpoints.failures = 0 ORDER BY webhook_endpoints.due_ms
 OFFSET 0 ROWS
 FETCH FIRST @limit ROWS ONLY;', N'@worker VARCHAR(40), @limit INTEGER'

-- saas.webhooks.statements.LEASED_ENDPOINTS
EXEC sp_executesql N'SELECT webhook_endpoints.tenant_id, webhook_endpoints.id, webhook_endpoints.url, webhook_endpoints.secret, CASE WHEN (webhook_endpoints.old_secret_until_ms > DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME())) THEN webhook_endpoints.old_secrets END AS old_secrets, webhook_endpoints.failures, webhook_endpoints.next_lease_owner
FROM webhook_endpoints, (SELECT tenant_id AS tenant_id, id COLLATE Latin1_General_100_BIN2 AS id FROM OPENJSON(@rows) WITH (tenant_id BIGINT, id VARCHAR(40))) AS given
WHERE webhook_endpoints.tenant_id = given.tenant_id AND webhook_endpoints.id = given.id AND webhook_endpoints.holder = @worker AND webhook_endpoints.status = ''enabled'' AND (SELECT tenants.status
FROM tenants
WHERE tenants.id = webhook_endpoints.tenant_id) = ''active'';', N'@rows NVARCHAR(max), @worker VARCHAR(40)'

-- saas.webhooks.statements.LOAD_DELIVERIES
EXEC sp_executesql N'SELECT webhook_deliveries.tenant_id, webhook_deliveries.endpoint_id, webhook_deliveries.id, webhook_deliveries.size, webhook_deliveries.due_ms, webhook_deliveries.tries, webhook_deliveries.attempts, webhook_deliveries.event_type
FROM webhook_deliveries, (SELECT tenant_id AS tenant_id, endpoint_id COLLATE Latin1_General_100_BIN2 AS endpoint_id, id COLLATE Latin1_General_100_BIN2 AS id FROM OPENJSON(@rows) WITH (tenant_id BIGINT, endpoint_id VARCHAR(40), id VARCHAR(40))) AS given
WHERE webhook_deliveries.tenant_id = given.tenant_id AND webhook_deliveries.endpoint_id = given.endpoint_id AND webhook_deliveries.id = given.id;', N'@rows NVARCHAR(max)'

-- saas.webhooks.statements.NEWEST_DUE
EXEC sp_executesql N'SELECT webhook_deliveries.id, webhook_deliveries.size, webhook_deliveries.position, webhook_deliveries.due_ms, webhook_deliveries.event_type, webhook_deliveries.tries
FROM webhook_deliveries
WHERE webhook_deliveries.tenant_id = @owner AND webhook_deliveries.endpoint_id = @endpoint_id AND webhook_deliveries.status = ''pending'' AND webhook_deliveries.due_ms <= DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()) ORDER BY webhook_deliveries.due_ms DESC, webhook_deliveries.id DESC
 OFFSET 0 ROWS
 FETCH FIRST @limit ROWS ONLY OPTION (RECOMPILE);', N'@owner BIGINT, @endpoint_id VARCHAR(40), @limit INTEGER'

-- saas.webhooks.statements.OLDEST_DUE
EXEC sp_executesql N'SELECT webhook_deliveries.id, webhook_deliveries.size, webhook_deliveries.position
FROM webhook_deliveries
WHERE webhook_deliveries.tenant_id = @owner AND webhook_deliveries.endpoint_id = @endpoint_id AND webhook_deliveries.status = ''pending'' AND webhook_deliveries.due_ms <= DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()) ORDER BY webhook_deliveries.due_ms, webhook_deliveries.id
 OFFSET 0 ROWS
 FETCH FIRST @limit ROWS ONLY OPTION (RECOMPILE);', N'@owner BIGINT, @endpoint_id VARCHAR(40), @limit INTEGER'

-- saas.webhooks.statements.RECORD_OUTCOMES
EXEC sp_executesql N'UPDATE webhook_deliveries SET status=given.status, tries=given.tries, attempts=given.attempts, due_ms=(DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()) + given.retry_delay_ms), expires_ms=(DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()) + given.keep_ms) FROM (SELECT tenant_id AS tenant_id, endpoint_id COLLATE Latin1_General_100_BIN2 AS endpoint_id, id COLLATE Latin1_General_100_BIN2 AS id, due_ms AS due_ms, status COLLATE Latin1_General_100_BIN2 AS status, tries AS tries, attempts AS attempts, retry_delay_ms AS retry_delay_ms, keep_ms AS keep_ms FROM OPENJSON(@rows) WITH (tenant_id BIGINT, endpoint_id VARCHAR(40), id VARCHAR(40), due_ms BIGINT, status VARCHAR(64), tries INTEGER, attempts NVARCHAR(max) AS JSON, retry_delay_ms BIGINT, keep_ms BIGINT)) AS given INNER LOOP JOIN webhook_deliveries WITH (ROWLOCK, FORCESEEK, INDEX(pk_webhook_deliveries)) ON webhook_deliveries.tenant_id = given.tenant_id AND webhook_deliveries.endpoint_id = given.endpoint_id AND webhook_deliveries.id = given.id AND webhook_deliveries.due_ms = given.due_ms OPTION (FORCE ORDER);', N'@rows NVARCHAR(max)'

-- saas.webhooks.statements.RELEASE
EXEC sp_executesql N'UPDATE webhook_endpoints SET due_ms=CASE WHEN ((SELECT min(webhook_deliveries.due_ms) AS min_1
FROM webhook_deliveries
WHERE webhook_deliveries.tenant_id = webhook_endpoints.tenant_id AND webhook_deliveries.endpoint_id = webhook_endpoints.id AND webhook_deliveries.status = ''pending'') < DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME())) THEN DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()) ELSE (SELECT min(webhook_deliveries.due_ms) AS min_1
FROM webhook_deliveries
WHERE webhook_deliveries.tenant_id = webhook_endpoints.tenant_id AND webhook_deliveries.endpoint_id = webhook_endpoints.id AND webhook_deliveries.status = ''pending'') END, holder=given.holder, lease_ms=CASE WHEN (webhook_endpoints.lease_ms > DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()) + 60000) THEN webhook_endpoints.lease_ms ELSE DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()) + CASE WHEN (webhook_endpoints.failures = 0 AND given.holder IS NULL) THEN 0 ELSE given.delay_ms END END, next_lease_owner=NULL FROM (SELECT tenant_id AS tenant_id, id COLLATE Latin1_General_100_BIN2 AS id, holder COLLATE Latin1_General_100_BIN2 AS holder, delay_ms AS delay_ms FROM OPENJSON(@rows) WITH (tenant_id BIGINT, id VARCHAR(40), holder VARCHAR(40), delay_ms BIGINT)) AS given INNER LOOP JOIN webhook_endpoints WITH (ROWLOCK, FORCESEEK, INDEX(pk_webhook_endpoints)) ON webhook_endpoints.tenant_id = given.tenant_id AND webhook_endpoints.id = given.id AND webhook_endpoints.holder = @worker OPTION (FORCE ORDER);', N'@rows NVARCHAR(max), @worker VARCHAR(40)'

-- saas.webhooks.statements.RENEW
EXEC sp_executesql N'UPDATE webhook_endpoints SET failures=CASE WHEN (webhook_endpoints.failures < given.failures_read) THEN webhook_endpoints.failures ELSE given.failures END, lease_ms=CASE WHEN (webhook_endpoints.lease_ms > DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()) + 60000) THEN webhook_endpoints.lease_ms ELSE DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()) + 10000 END FROM (SELECT tenant_id AS tenant_id, id COLLATE Latin1_General_100_BIN2 AS id, failures AS failures, failures_read AS failures_read FROM OPENJSON(@rows) WITH (tenant_id BIGINT, id VARCHAR(40), failures INTEGER, failures_read INTEGER)) AS given INNER LOOP JOIN webhook_endpoints WITH (ROWLOCK, FORCESEEK, INDEX(pk_webhook_endpoints)) ON webhook_endpoints.tenant_id = given.tenant_id AND webhook_endpoints.id = given.id AND webhook_endpoints.holder = @worker OPTION (FORCE ORDER);', N'@rows NVARCHAR(max), @worker VARCHAR(40)'

-- saas.webhooks.statements.REQUEST_HANDOVER
EXEC sp_executesql N'UPDATE webhook_endpoints SET next_lease_owner=@worker FROM (SELECT tenant_id AS tenant_id, id COLLATE Latin1_General_100_BIN2 AS id FROM OPENJSON(@rows) WITH (tenant_id BIGINT, id VARCHAR(40))) AS given INNER LOOP JOIN webhook_endpoints WITH (ROWLOCK, FORCESEEK, INDEX(pk_webhook_endpoints)) ON webhook_endpoints.tenant_id = given.tenant_id AND webhook_endpoints.id = given.id AND webhook_endpoints.holder != @worker OPTION (FORCE ORDER);', N'@worker VARCHAR(40), @rows NVARCHAR(max)'

-- saas.webhooks.statements._LOCK
EXEC sp_executesql N'SELECT webhook_endpoints.id
FROM webhook_endpoints, (SELECT tenant_id AS tenant_id, id COLLATE Latin1_General_100_BIN2 AS id FROM OPENJSON(@rows) WITH (tenant_id BIGINT, id VARCHAR(40))) AS given
WHERE webhook_endpoints.tenant_id = given.tenant_id AND webhook_endpoints.id = given.id ORDER BY webhook_endpoints.tenant_id, webhook_endpoints.id;', N'@rows NVARCHAR(max)'

-- saas.webhooks.store.DELIVERIES(endpoint_id failed before_id)
EXEC sp_executesql N'SELECT webhook_deliveries.endpoint_id, webhook_deliveries.id, webhook_deliveries.position, webhook_deliveries.event_type, webhook_deliveries.size, webhook_deliveries.status, webhook_deliveries.tries, webhook_deliveries.attempts, webhook_deliveries.created_ms, webhook_deliveries.due_ms, webhook_deliveries.expires_ms
FROM webhook_deliveries
WHERE webhook_deliveries.tenant_id = @tenant_id AND webhook_deliveries.endpoint_id = @endpoint_id AND webhook_deliveries.status = ''failed'' AND webhook_deliveries.id < @before_id ORDER BY webhook_deliveries.id DESC
 OFFSET 0 ROWS
 FETCH FIRST @limit ROWS ONLY OPTION (RECOMPILE);', N'@tenant_id BIGINT, @endpoint_id VARCHAR(40), @before_id VARCHAR(40), @limit INTEGER'

-- saas.webhooks.store.ENDPOINT
EXEC sp_executesql N'SELECT webhook_endpoints.id, webhook_endpoints.url, webhook_endpoints.url_digest, webhook_endpoints.slot, webhook_endpoints.event_types, webhook_endpoints.status, webhook_endpoints.secret, webhook_endpoints.old_secrets, webhook_endpoints.old_secret_until_ms, webhook_endpoints.created_ms, webhook_endpoints.due_ms, webhook_endpoints.failures, webhook_endpoints.holder, webhook_endpoints.lease_ms, webhook_endpoints.next_lease_owner
FROM webhook_endpoints
WHERE webhook_endpoints.tenant_id = @tenant_id AND webhook_endpoints.status != ''deleted'' AND webhook_endpoints.id = @id;', N'@tenant_id BIGINT, @id VARCHAR(40)'

-- saas.webhooks.store.ENDPOINTS(before_id)
EXEC sp_executesql N'SELECT webhook_endpoints.id, webhook_endpoints.url, webhook_endpoints.url_digest, webhook_endpoints.slot, webhook_endpoints.event_types, webhook_endpoints.status, webhook_endpoints.secret, webhook_endpoints.old_secrets, webhook_endpoints.old_secret_until_ms, webhook_endpoints.created_ms, webhook_endpoints.due_ms, webhook_endpoints.failures, webhook_endpoints.holder, webhook_endpoints.lease_ms, webhook_endpoints.next_lease_owner
FROM webhook_endpoints
WHERE webhook_endpoints.tenant_id = @tenant_id AND webhook_endpoints.status != ''deleted'' AND webhook_endpoints.id < @before_id ORDER BY webhook_endpoints.id DESC
 OFFSET 0 ROWS
 FETCH FIRST @limit ROWS ONLY OPTION (RECOMPILE);', N'@tenant_id BIGINT, @before_id VARCHAR(40), @limit INTEGER'

-- saas.webhooks.store._ACTIVATE
EXEC sp_executesql N'UPDATE webhook_endpoints SET status=''enabled'', due_ms=DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()), failures=0, lease_ms=CASE WHEN (webhook_endpoints.lease_ms > DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()) + 60000) THEN webhook_endpoints.lease_ms ELSE CASE WHEN (webhook_endpoints.holder IS NOT NULL AND webhook_endpoints.lease_ms > DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME())) THEN webhook_endpoints.lease_ms ELSE DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()) END END WHERE webhook_endpoints.tenant_id = @tenant_id AND webhook_endpoints.id = @id AND webhook_endpoints.status != ''deleted'' AND webhook_endpoints.status = @seen_status; IF @@ROWCOUNT <> @expect THROW 51001, ''lost update'', 1;', N'@tenant_id BIGINT, @id VARCHAR(40), @seen_status VARCHAR(64), @expect INT'

-- saas.webhooks.store._ALL_ENDPOINTS
EXEC sp_executesql N'SELECT webhook_endpoints.id, webhook_endpoints.url, webhook_endpoints.url_digest, webhook_endpoints.slot, webhook_endpoints.event_types, webhook_endpoints.status, webhook_endpoints.secret, webhook_endpoints.old_secrets, webhook_endpoints.old_secret_until_ms, webhook_endpoints.created_ms, webhook_endpoints.due_ms, webhook_endpoints.failures, webhook_endpoints.holder, webhook_endpoints.lease_ms, webhook_endpoints.next_lease_owner
FROM webhook_endpoints
WHERE webhook_endpoints.tenant_id = @tenant_id AND webhook_endpoints.status != ''deleted'';', N'@tenant_id BIGINT'

-- saas.webhooks.store._DELETE
EXEC sp_executesql N'UPDATE webhook_endpoints SET url=N'''', status=''deleted'', secret='''', old_secrets=NULL WHERE webhook_endpoints.tenant_id = @tenant_id AND webhook_endpoints.id = @id AND webhook_endpoints.status != ''deleted''; IF @@ROWCOUNT <> @expect THROW 51001, ''lost update'', 1;', N'@tenant_id BIGINT, @id VARCHAR(40), @expect INT'

-- saas.webhooks.store._DELIVERY
EXEC sp_executesql N'SELECT webhook_deliveries.endpoint_id, webhook_deliveries.id, webhook_deliveries.position, webhook_deliveries.event_type, webhook_deliveries.size, webhook_deliveries.status, webhook_deliveries.tries, webhook_deliveries.attempts, webhook_deliveries.created_ms, webhook_deliveries.due_ms, webhook_deliveries.expires_ms, DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()) AS now_ms
FROM webhook_deliveries
WHERE webhook_deliveries.tenant_id = @tenant_id AND webhook_deliveries.endpoint_id = @endpoint_id AND webhook_deliveries.id = @id;', N'@tenant_id BIGINT, @endpoint_id VARCHAR(40), @id VARCHAR(40)'

-- saas.webhooks.store._INSERT
EXEC sp_executesql N'INSERT INTO webhook_endpoints (tenant_id, id, url, url_digest, slot, event_types, status, secret, old_secrets, old_secret_until_ms, created_ms, due_ms, failures, holder, lease_ms, next_lease_owner) VALUES (@tenant_id, @id, @url, @url_digest, @slot, @event_types, @status, @secret, @old_secrets, @old_secret_until_ms, @created_ms, @due_ms, @failures, @holder, @lease_ms, @next_lease_owner);', N'@tenant_id BIGINT, @id VARCHAR(40), @url NVARCHAR(max), @url_digest VARCHAR(64), @slot INTEGER, @event_types NVARCHAR(max), @status VARCHAR(64), @secret VARCHAR(64), @old_secrets NVARCHAR(max), @old_secret_until_ms BIGINT, @created_ms BIGINT, @due_ms BIGINT, @failures INTEGER, @holder VARCHAR(40), @lease_ms BIGINT, @next_lease_owner VARCHAR(40)'

-- saas.webhooks.store._RESEND
EXEC sp_executesql N'UPDATE webhook_deliveries SET status=''pending'', tries=CASE WHEN (webhook_deliveries.status = ''pending'') THEN webhook_deliveries.tries ELSE 0 END, due_ms=DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()), expires_ms=NULL WHERE webhook_deliveries.tenant_id = @tenant_id AND webhook_deliveries.endpoint_id = @endpoint_id AND webhook_deliveries.id = @id AND (webhook_deliveries.status != ''pending'' OR webhook_deliveries.due_ms > DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME())); IF @@ROWCOUNT <> @expect THROW 51001, ''lost update'', 1;', N'@tenant_id BIGINT, @endpoint_id VARCHAR(40), @id VARCHAR(40), @expect INT'

-- saas.webhooks.store._ROTATE
EXEC sp_executesql N'UPDATE webhook_endpoints SET secret=@secret, old_secrets=@old_secrets, old_secret_until_ms=@old_secret_until_ms WHERE webhook_endpoints.tenant_id = @tenant_id AND webhook_endpoints.id = @id AND webhook_endpoints.status != ''deleted'' AND webhook_endpoints.secret = @seen_secret; IF @@ROWCOUNT <> @expect THROW 51001, ''lost update'', 1;', N'@secret VARCHAR(64), @old_secrets NVARCHAR(max), @old_secret_until_ms BIGINT, @tenant_id BIGINT, @id VARCHAR(40), @seen_secret VARCHAR(64), @expect INT'

-- saas.webhooks.store._SECRETS
EXEC sp_executesql N'SELECT webhook_endpoints.secret, CASE WHEN (webhook_endpoints.old_secret_until_ms > DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME())) THEN webhook_endpoints.old_secrets END AS old_secrets, DATEDIFF_BIG(millisecond, CAST(''19700101'' AS DATETIME2), SYSUTCDATETIME()) AS now_ms
FROM webhook_endpoints
WHERE webhook_endpoints.tenant_id = @tenant_id AND webhook_endpoints.id = @id AND webhook_endpoints.status != ''deleted'';', N'@tenant_id BIGINT, @id VARCHAR(40)'

-- saas.webhooks.sweeper._DELETED
EXEC sp_executesql N'SELECT TOP 500 webhook_endpoints.tenant_id, webhook_endpoints.id
FROM webhook_endpoints
WHERE webhook_endpoints.status = ''deleted'' ORDER BY webhook_endpoints.id;'

-- saas.webhooks.sweeper._DELETE_ENDPOINT
EXEC sp_executesql N'DELETE FROM webhook_endpoints WHERE webhook_endpoints.tenant_id = @tenant_id AND webhook_endpoints.id = @id;', N'@tenant_id BIGINT, @id VARCHAR(40)'

-- saas.webhooks.sweeper._DELETE_SUCCEEDED
EXEC sp_executesql N'DELETE FROM webhook_deliveries FROM (SELECT @tenant_id + 0 * ISNULL(DATALENGTH(id), 0) AS tenant_id, id COLLATE Latin1_General_100_BIN2 AS id FROM OPENJSON(@rows) WITH (id VARCHAR(40))) AS given INNER LOOP JOIN webhook_deliveries WITH (ROWLOCK, FORCESEEK, INDEX(pk_webhook_deliveries)) ON webhook_deliveries.tenant_id = given.tenant_id AND webhook_deliveries.endpoint_id = @endpoint_id AND webhook_deliveries.id BETWEEN @first AND @last AND webhook_deliveries.id = given.id AND webhook_deliveries.status = ''succeeded'' OPTION (FORCE ORDER);', N'@tenant_id BIGINT, @rows NVARCHAR(max), @endpoint_id VARCHAR(40), @first VARCHAR(40), @last VARCHAR(40)'

-- saas.webhooks.sweeper._DELETE_UP_TO
EXEC sp_executesql N'DELETE FROM webhook_deliveries WHERE webhook_deliveries.tenant_id = @tenant_id AND webhook_deliveries.endpoint_id = @endpoint_id AND webhook_deliveries.id <= @id OPTION (RECOMPILE);', N'@tenant_id BIGINT, @endpoint_id VARCHAR(40), @id VARCHAR(40)'

-- saas.webhooks.sweeper._ENDPOINTS
EXEC sp_executesql N'SELECT webhook_endpoints.id
FROM webhook_endpoints
WHERE webhook_endpoints.tenant_id = @tenant_id AND webhook_endpoints.status != ''deleted'';', N'@tenant_id BIGINT'

-- saas.webhooks.sweeper._FIRST_BATCH
EXEC sp_executesql N'SELECT TOP 500 webhook_deliveries.id
FROM webhook_deliveries
WHERE webhook_deliveries.tenant_id = @tenant_id AND webhook_deliveries.endpoint_id = @endpoint_id ORDER BY webhook_deliveries.id OPTION (RECOMPILE);', N'@tenant_id BIGINT, @endpoint_id VARCHAR(40)'

-- saas.webhooks.sweeper._REMAINING
EXEC sp_executesql N'SELECT webhook_deliveries.id
FROM webhook_deliveries
WHERE webhook_deliveries.tenant_id = @tenant_id AND webhook_deliveries.endpoint_id = @endpoint_id AND webhook_deliveries.id BETWEEN @first AND @last AND webhook_deliveries.id IN (SELECT given.id
FROM (SELECT @tenant_id + 0 * ISNULL(DATALENGTH(id), 0) AS tenant_id, id COLLATE Latin1_General_100_BIN2 AS id FROM OPENJSON(@rows) WITH (id VARCHAR(40))) AS given);', N'@tenant_id BIGINT, @endpoint_id VARCHAR(40), @first VARCHAR(40), @last VARCHAR(40), @rows NVARCHAR(max)'

-- tenants.admin_keys.KEYS(before_id)
EXEC sp_executesql N'SELECT admin_keys.id, admin_keys.name, admin_keys.digest, admin_keys.hint, admin_keys.read_only, admin_keys.created_ms, admin_keys.revoked_ms, admin_keys.last_used_ms
FROM admin_keys
WHERE admin_keys.id < @before_id ORDER BY admin_keys.id DESC
 OFFSET 0 ROWS
 FETCH FIRST @limit ROWS ONLY OPTION (RECOMPILE);', N'@before_id VARCHAR(40), @limit INTEGER'

-- tenants.admin_keys._ALL
EXEC sp_executesql N'SELECT admin_keys.id, admin_keys.name, admin_keys.digest, admin_keys.hint, admin_keys.read_only, admin_keys.created_ms, admin_keys.revoked_ms, admin_keys.last_used_ms
FROM admin_keys ORDER BY admin_keys.id DESC;'

-- tenants.admin_keys._INSERT
EXEC sp_executesql N'INSERT INTO admin_keys (id, name, digest, hint, read_only, created_ms, revoked_ms, last_used_ms) VALUES (@id, @name, @digest, @hint, @read_only, @created_ms, @revoked_ms, @last_used_ms);', N'@id VARCHAR(40), @name NVARCHAR(400), @digest VARCHAR(64), @hint VARCHAR(64), @read_only INTEGER, @created_ms BIGINT, @revoked_ms BIGINT, @last_used_ms BIGINT'

-- tenants.admin_keys._MAIN
EXEC sp_executesql N'SELECT installation.admin_key_digest
FROM installation;'

-- tenants.admin_keys._REVOKE
EXEC sp_executesql N'UPDATE admin_keys SET revoked_ms=@revoked_ms WHERE admin_keys.id = @id;', N'@revoked_ms BIGINT, @id VARCHAR(40)'

-- tenants.admin_keys._SET_MAIN
EXEC sp_executesql N'UPDATE installation SET admin_key_digest=@admin_key_digest;', N'@admin_key_digest VARCHAR(64)'

-- tenants.api_keys.KEYS(before_id)
EXEC sp_executesql N'SELECT api_keys.id, api_keys.digest, api_keys.hint, api_keys.created_ms, api_keys.revoked_ms, api_keys.name, api_keys.scopes, api_keys.valid_until_ms, api_keys.last_used_ms, api_keys.store_codes
FROM api_keys
WHERE api_keys.tenant_id = @tenant_id AND api_keys.id < @before_id ORDER BY api_keys.id DESC
 OFFSET 0 ROWS
 FETCH FIRST @limit ROWS ONLY OPTION (RECOMPILE);', N'@tenant_id BIGINT, @before_id VARCHAR(40), @limit INTEGER'

-- tenants.api_keys._FIND
EXEC sp_executesql N'SELECT api_keys.id, api_keys.digest, api_keys.hint, api_keys.created_ms, api_keys.revoked_ms, api_keys.name, api_keys.scopes, api_keys.valid_until_ms, api_keys.last_used_ms, api_keys.store_codes
FROM api_keys
WHERE api_keys.tenant_id = @tenant_id AND api_keys.id = @id;', N'@tenant_id BIGINT, @id VARCHAR(40)'

-- tenants.api_keys._INSERT
EXEC sp_executesql N'INSERT INTO api_keys (tenant_id, id, digest, hint, created_ms, revoked_ms, name, scopes, valid_until_ms, last_used_ms, store_codes) VALUES (@tenant_id, @id, @digest, @hint, @created_ms, @revoked_ms, @name, @scopes, @valid_until_ms, @last_used_ms, @store_codes);', N'@tenant_id BIGINT, @id VARCHAR(40), @digest VARCHAR(64), @hint VARCHAR(64), @created_ms BIGINT, @revoked_ms BIGINT, @name NVARCHAR(400), @scopes NVARCHAR(max), @valid_until_ms BIGINT, @last_used_ms BIGINT, @store_codes NVARCHAR(max)'

-- tenants.api_keys._REVOKE
EXEC sp_executesql N'UPDATE api_keys SET revoked_ms=@revoked_ms WHERE api_keys.tenant_id = @tenant_id AND api_keys.id = @id;', N'@revoked_ms BIGINT, @tenant_id BIGINT, @id VARCHAR(40)'

-- tenants.audit.ENTRIES(action from_id)
EXEC sp_executesql N'SELECT audit_log.id, audit_log.action, audit_log.request_id, audit_log.details, audit_log.created_ms, audit_log.actor, audit_log.kind
FROM audit_log
WHERE audit_log.tenant_id = @tenant_id AND audit_log.action = @action AND audit_log.id >= @from_id ORDER BY audit_log.id DESC
 OFFSET 0 ROWS
 FETCH FIRST @limit ROWS ONLY OPTION (RECOMPILE);', N'@tenant_id BIGINT, @action VARCHAR(64), @from_id VARCHAR(40), @limit INTEGER'

-- tenants.audit.ENTRIES(kind request_id action)
EXEC sp_executesql N'SELECT audit_log.id, audit_log.action, audit_log.request_id, audit_log.details, audit_log.created_ms, audit_log.actor, audit_log.kind
FROM audit_log
WHERE audit_log.tenant_id = @tenant_id AND (audit_log.action + '''') = @action AND audit_log.kind = @kind AND audit_log.request_id = @request_id ORDER BY audit_log.id + '''' DESC
 OFFSET 0 ROWS
 FETCH FIRST @limit ROWS ONLY OPTION (RECOMPILE);', N'@tenant_id BIGINT, @action VARCHAR(64), @kind VARCHAR(64), @request_id NVARCHAR(400), @limit INTEGER'

-- tenants.audit._INSERT
EXEC sp_executesql N'INSERT INTO audit_log (tenant_id, id, action, request_id, details, created_ms, actor, kind) VALUES (@tenant_id, @id, @action, @request_id, @details, @created_ms, @actor, @kind);', N'@tenant_id BIGINT, @id VARCHAR(40), @action VARCHAR(64), @request_id NVARCHAR(400), @details NVARCHAR(max), @created_ms BIGINT, @actor NVARCHAR(max), @kind VARCHAR(64)'

-- tenants.erasure(outbox_chunks)[0]
EXEC sp_executesql N'SELECT outbox_chunks.serial
FROM outbox_chunks
WHERE outbox_chunks.tenant_id = @tenant_id AND (outbox_chunks.serial > @after_serial) ORDER BY outbox_chunks.serial
 OFFSET 0 ROWS
 FETCH FIRST @limit ROWS ONLY OPTION (RECOMPILE);', N'@tenant_id BIGINT, @after_serial BIGINT, @limit INTEGER'

-- tenants.erasure(outbox_chunks)[1]
EXEC sp_executesql N'DELETE FROM outbox_chunks WHERE outbox_chunks.tenant_id = @tenant_id AND (outbox_chunks.serial > @after_serial) AND (@before_serial > outbox_chunks.serial) OPTION (RECOMPILE);', N'@tenant_id BIGINT, @after_serial BIGINT, @before_serial BIGINT'

-- tenants.erasure(outbox_chunks)[2]
EXEC sp_executesql N'SELECT outbox_chunks.serial
FROM outbox_chunks
WHERE outbox_chunks.tenant_id = @tenant_id AND (outbox_chunks.serial > @after_serial) ORDER BY outbox_chunks.serial
 OFFSET @skipped ROWS
 FETCH FIRST 1 ROWS ONLY OPTION (RECOMPILE);', N'@tenant_id BIGINT, @after_serial BIGINT, @skipped INTEGER'

-- tenants.erasure(outbox_chunks)[3]
EXEC sp_executesql N'SELECT count(*) AS found
FROM outbox_chunks
WHERE outbox_chunks.tenant_id = @tenant_id AND (outbox_chunks.serial > @after_serial) OPTION (RECOMPILE);', N'@tenant_id BIGINT, @after_serial BIGINT'

-- tenants.erasure(stock)[0]
EXEC sp_executesql N'SELECT stock.sku, stock.batch_number, stock.location
FROM stock
WHERE stock.tenant_id = @tenant_id AND (stock.sku > @after_sku OR stock.sku = @after_sku AND (stock.batch_number > @after_batch_number OR stock.batch_number = @after_batch_number AND stock.location > @after_location)) ORDER BY stock.sku, stock.batch_number, stock.location
 OFFSET 0 ROWS
 FETCH FIRST @limit ROWS ONLY OPTION (RECOMPILE);', N'@tenant_id BIGINT, @after_sku NVARCHAR(128), @after_batch_number NVARCHAR(128), @after_location NVARCHAR(128), @limit INTEGER'

-- tenants.erasure(stock)[1]
EXEC sp_executesql N'DELETE FROM stock WHERE stock.tenant_id = @tenant_id AND (stock.sku > @after_sku OR stock.sku = @after_sku AND (stock.batch_number > @after_batch_number OR stock.batch_number = @after_batch_number AND stock.location > @after_location)) AND (@before_sku > stock.sku OR stock.sku = @before_sku AND (@before_batch_number > stock.batch_number OR stock.batch_number = @before_batch_number AND @before_location > stock.location)) OPTION (RECOMPILE);', N'@tenant_id BIGINT, @after_sku NVARCHAR(128), @after_batch_number NVARCHAR(128), @after_location NVARCHAR(128), @before_sku NVARCHAR(128), @before_batch_number NVARCHAR(128), @before_location NVARCHAR(128)'

-- tenants.erasure(stock)[2]
EXEC sp_executesql N'SELECT stock.sku, stock.batch_number, stock.location
FROM stock
WHERE stock.tenant_id = @tenant_id AND (stock.sku > @after_sku OR stock.sku = @after_sku AND (stock.batch_number > @after_batch_number OR stock.batch_number = @after_batch_number AND stock.location > @after_location)) ORDER BY stock.sku, stock.batch_number, stock.location
 OFFSET @skipped ROWS
 FETCH FIRST 1 ROWS ONLY OPTION (RECOMPILE);', N'@tenant_id BIGINT, @after_sku NVARCHAR(128), @after_batch_number NVARCHAR(128), @after_location NVARCHAR(128), @skipped INTEGER'

-- tenants.erasure(stock)[3]
EXEC sp_executesql N'SELECT count(*) AS found
FROM stock
WHERE stock.tenant_id = @tenant_id AND (stock.sku > @after_sku OR stock.sku = @after_sku AND (stock.batch_number > @after_batch_number OR stock.batch_number = @after_batch_number AND stock.location > @after_location)) OPTION (RECOMPILE);', N'@tenant_id BIGINT, @after_sku NVARCHAR(128), @after_batch_number NVARCHAR(128), @after_location NVARCHAR(128)'

-- tenants.key_cache._ADMIN_KEYS
EXEC sp_executesql N'SELECT admin_keys.id, admin_keys.name, admin_keys.digest, admin_keys.hint, admin_keys.read_only, admin_keys.created_ms, admin_keys.revoked_ms, admin_keys.last_used_ms
FROM admin_keys
WHERE admin_keys.revoked_ms IS NULL;'

-- tenants.key_cache._INSTALLATION
EXEC sp_executesql N'SELECT installation.cache_version, installation.admin_key_digest
FROM installation;'

-- tenants.key_cache._KEYS
EXEC sp_executesql N'SELECT api_keys.id AS key_id, api_keys.name AS key_name, api_keys.digest, api_keys.scopes, api_keys.valid_until_ms, api_keys.store_codes, tenants.id, tenants.slug, tenants.name, tenants.lock_strategy, tenants.lock_wait_ms, tenants.duplicate_window_s, tenants.requests_per_second, tenants.event_retention_days, tenants.status, tenants.created_ms
FROM (SELECT @tenant_id + 0 * ISNULL(DATALENGTH(digest), 0) AS tenant_id, digest COLLATE Latin1_General_100_BIN2 AS digest FROM OPENJSON(@rows) WITH (digest VARCHAR(64))) AS given JOIN api_keys ON api_keys.digest = given.digest JOIN tenants ON api_keys.tenant_id = tenants.id
WHERE api_keys.revoked_ms IS NULL;', N'@tenant_id BIGINT, @rows NVARCHAR(max)'

-- tenants.key_usage._ADMIN_KEYS_USED
EXEC sp_executesql N'UPDATE admin_keys SET last_used_ms=given.last_used_ms FROM (SELECT @tenant_id + 0 * ISNULL(DATALENGTH(id), 0) AS tenant_id, id COLLATE Latin1_General_100_BIN2 AS id, last_used_ms AS last_used_ms FROM OPENJSON(@rows) WITH (id VARCHAR(40), last_used_ms BIGINT)) AS given INNER LOOP JOIN admin_keys WITH (ROWLOCK, FORCESEEK, INDEX(pk_admin_keys)) ON admin_keys.id = given.id AND coalesce(admin_keys.last_used_ms, 0) < given.last_used_ms OPTION (FORCE ORDER);', N'@tenant_id BIGINT, @rows NVARCHAR(max)'

-- tenants.key_usage._API_KEYS_USED
EXEC sp_executesql N'UPDATE api_keys SET last_used_ms=given.last_used_ms FROM (SELECT tenant_id AS tenant_id, id COLLATE Latin1_General_100_BIN2 AS id, last_used_ms AS last_used_ms FROM OPENJSON(@rows) WITH (tenant_id BIGINT, id VARCHAR(40), last_used_ms BIGINT)) AS given INNER LOOP JOIN api_keys WITH (ROWLOCK, FORCESEEK, INDEX(pk_api_keys)) ON api_keys.tenant_id = given.tenant_id AND api_keys.id = given.id AND coalesce(api_keys.last_used_ms, 0) < given.last_used_ms OPTION (FORCE ORDER);', N'@rows NVARCHAR(max)'

-- tenants.search.TENANTS(before_id)
EXEC sp_executesql N'SELECT tenants.id, tenants.slug, tenants.name, tenants.lock_strategy, tenants.lock_wait_ms, tenants.duplicate_window_s, tenants.requests_per_second, tenants.event_retention_days, tenants.status, tenants.created_ms
FROM tenants
WHERE tenants.id < @before_id ORDER BY tenants.id DESC
 OFFSET 0 ROWS
 FETCH FIRST @limit ROWS ONLY OPTION (RECOMPILE);', N'@before_id BIGINT, @limit INTEGER'

-- tenants.store._BY_ID
EXEC sp_executesql N'SELECT tenants.id, tenants.slug, tenants.name, tenants.lock_strategy, tenants.lock_wait_ms, tenants.duplicate_window_s, tenants.requests_per_second, tenants.event_retention_days, tenants.status, tenants.created_ms
FROM tenants
WHERE tenants.id = @id;', N'@id BIGINT'

-- tenants.store._BY_SLUG
EXEC sp_executesql N'SELECT tenants.id, tenants.slug, tenants.name, tenants.lock_strategy, tenants.lock_wait_ms, tenants.duplicate_window_s, tenants.requests_per_second, tenants.event_retention_days, tenants.status, tenants.created_ms
FROM tenants
WHERE tenants.slug = @slug;', N'@slug VARCHAR(64)'

-- tenants.store._DELETE
EXEC sp_executesql N'DELETE FROM tenants WHERE tenants.id = @tenant_id;', N'@tenant_id BIGINT'

-- tenants.store._INCREMENT_CACHE_VERSION
EXEC sp_executesql N'UPDATE installation SET cache_version=(installation.cache_version + 1);'

-- tenants.store._INSERT
EXEC sp_executesql N'INSERT INTO tenants (id, slug, name, lock_strategy, lock_wait_ms, duplicate_window_s, requests_per_second, event_retention_days, status, created_ms) VALUES (@id, @slug, @name, @lock_strategy, @lock_wait_ms, @duplicate_window_s, @requests_per_second, @event_retention_days, @status, @created_ms);', N'@id BIGINT, @slug VARCHAR(64), @name NVARCHAR(400), @lock_strategy VARCHAR(64), @lock_wait_ms INTEGER, @duplicate_window_s INTEGER, @requests_per_second INTEGER, @event_retention_days INTEGER, @status VARCHAR(64), @created_ms BIGINT'

-- tenants.store._MARK_DELETING
EXEC sp_executesql N'UPDATE tenants SET status=''deleting'' WHERE tenants.id = @id;', N'@id BIGINT'

-- tenants.store._UPDATE
EXEC sp_executesql N'UPDATE tenants SET name=@name, lock_strategy=@lock_strategy, lock_wait_ms=@lock_wait_ms, duplicate_window_s=@duplicate_window_s, requests_per_second=@requests_per_second, event_retention_days=@event_retention_days, status=@status WHERE tenants.id = @tenant_id;', N'@name NVARCHAR(400), @lock_strategy VARCHAR(64), @lock_wait_ms INTEGER, @duplicate_window_s INTEGER, @requests_per_second INTEGER, @event_retention_days INTEGER, @status VARCHAR(64), @tenant_id BIGINT'
