"""Fills PostgreSQL or SQLite quickly, with rows like those that the API would have written."""

from contextlib import closing
from itertools import batched, chain

from saas.pipeline.outbox import EncodedEvent, build_outbox_inserts
from saas.records.claims.models import compute_scope_digest
from tests.support.race_helpers import run_sql

TENANTS = 1000
START_MS = 1_767_225_600_000
"""The start of 2026."""

_BATCH_SIZE = 2000
_STEP_MS = 10
_YEAR_MS = 365 * 24 * 3600 * 1000
_ONE = 10_000
_EVENT = (
    '{"id":"%s","type":"transaction.created","created_at":"","data":{"note":"' + "x" * 250 + '"}}'
)

# A tenant's record number n has the kind at index n of this repeating cycle.
_KIND_CYCLE = (
    *["transaction"] * 6,
    *("refund", "refund", "repair", "repair", "note", "receipt", "receipt"),
    *("putaway", "putaway", "correction", "movement", "movement", "claim", "claim"),
)
_SALES_CYCLE = (*["transaction"] * 20, "refund")
_PARENT_OFFSETS = {"refund": 6, "note": 2, "putaway": 2, "correction": 4, "movement": 5}
"""By kind: how many records before a record its parent is."""
_RARE_COUNT = 200
"""Only this many of the oldest records have rare values, the worst case for a filter."""


def _build_case(condition, then, otherwise="NULL"):
    return f"CASE WHEN {condition} THEN {then} ELSE {otherwise} END"


def _build_code(prefix, distinct_count):
    return _build_case("rare", "'RARE'", f"'{prefix}' || (cycle_index % {distinct_count})")


_RECORD = {"id": "id", "created_ms": "created_ms"}
_FINGERPRINTED = _RECORD | {"fingerprint": "id || id"}
_NO_METADATA = {"metadata": "'{}'"}
_PAYMENT = {
    "store_code": _build_code("S", 5),
    "order_number": "'N' || parent",
    "tender_number": 1,
    "currency": "'USD'",
    "payment_method": _build_case("parent % 4 = 0", "'cash'", "'card'"),
    "occurred_ms": _build_case("n % 2 = 1", "created_ms - 5"),
}
_STATUS = _build_case(
    "slot = 4 AND rare",
    "'pending'",
    _build_case("slot = 5 AND cycle_index % 4 = 3", "'failed'", "'succeeded'"),
)
_PERSON = f"lower({_build_code('p', 5)})"
_PRODUCT = {"sku": _build_code("K", 5), "batch_number": "'B' || parent"}
_STOCK_KEY = _PRODUCT | {"location": _build_code("L", 7)}
_LINE_REFERENCE = {"line_id": "parent_id || '-000'", "receipt_id": "parent_id"}
_MOVEMENT_KIND = _build_case("n % 2 = 0", "'pick'", _build_case("rare", "'count'", "'move'"))
_IS_MOVE, _IS_COUNT = f"{_MOVEMENT_KIND} = 'move'", f"{_MOVEMENT_KIND} = 'count'"

# Each entry: a table, a filter on `seed`, and column values as SQL expressions over `seed`.
_SALES_TABLES = [
    (
        "transactions",
        "kind = 'transaction'",
        _RECORD | _PAYMENT | _NO_METADATA,
        {
            "amount": "'12.50'",
            "status": _STATUS,
            "sent_status": _build_case("slot IN (4, 5)", "'pending'", "'succeeded'"),
        },
        {"reference": "'P' || n", "balance": _build_case("refunded", 10 * _ONE)},
    ),
    (
        "refunds",
        "kind = 'refund'",
        _RECORD | _PAYMENT | _NO_METADATA,
        {"refund_number": "'F' || n", "transaction_id": "parent_id"},
        dict.fromkeys(("amount", "sent_amount"), 25_000),
    ),
]
_EVENT_POSITION = {"position": "n + 1", "event_count": 1}
_TERM = _EVENT_POSITION | {"event_mask": 1, "chunk_size": 400}
_TYPE = _build_case("rare", "'repair.created'", "'transaction.created'")
_BODY = f"replace(replace('{_EVENT}', '%s', id), 'transaction.created', {_TYPE})"
_HISTORY = _build_case("kind = 'note'", "parent_id", "id")
_OTHER_TABLES = [
    (
        "repairs",
        "kind = 'repair'",
        _FINGERPRINTED | {"assignee": _PERSON, "reported_by": _PERSON, "version": 1},
        {"asset_type": "'fixed'", "asset_code": "'A' || n", "description": "'The belt slips.'"},
        {"status": _build_case("rare", "'open'", "'completed'"), "priority": "'low'"},
        {"started_ms": _build_case("NOT rare OR n % 2 = 0", "created_ms")},
    ),
    ("notes", "kind = 'note'", _RECORD | {"repair_id": "parent_id", "text": "'It smells.'"}),
    (
        "receipts",
        "kind = 'receipt'",
        _FINGERPRINTED | {"receipt_number": "'R' || n", "status": "'tallied'"},
    ),
    (
        "receipt_lines",
        "kind = 'receipt'",
        _PRODUCT | {"id": "id || '-000'", "receipt_id": "id", "version": 1},
        {
            "quantity": _build_case("rare", 3 * _ONE, 2 * _ONE),
            "remaining": _build_case("rare", _ONE, 0),
        },
    ),
    ("putaways", "kind = 'putaway'", _FINGERPRINTED | {"status": "'done'"}),
    (
        "putaway_items",
        "kind = 'putaway'",
        _STOCK_KEY | _LINE_REFERENCE | {"putaway_id": "id", "position": 0, "quantity": 2 * _ONE},
    ),
    (
        "corrections",
        "kind = 'correction'",
        _RECORD | _PRODUCT | _LINE_REFERENCE | {"correction_number": "'C' || n"},
        {"previous_quantity": 4 * _ONE, "quantity": _build_case("rare", 3 * _ONE, 2 * _ONE)},
    ),
    (
        "movements",
        "kind = 'movement'",
        _FINGERPRINTED | _NO_METADATA | {"movement_number": "'M' || n", "kind": _MOVEMENT_KIND},
        {"status": "'done'", "version": 1},
    ),
    (
        "movement_items",
        "kind = 'movement'",
        _STOCK_KEY | {"movement_id": "id", "position": 0, "kind": _MOVEMENT_KIND, "quantity": _ONE},
        {
            "to_location": _build_case(_IS_MOVE, "'DOCK'"),
            "expected_quantity": _build_case(_IS_COUNT, 2 * _ONE),
        },
    ),
    ("stock", "kind = 'putaway'", _STOCK_KEY | {"quantity": _ONE}),
    (
        "stock",
        f"kind = 'movement' AND {_IS_MOVE}",
        _PRODUCT | {"location": "'DOCK'", "quantity": _ONE},
    ),
    (
        "stock_entries",
        "true",
        {"sku": "'K1'", "changed_us": f"{START_MS * 1000} + n", "type": "'putaway.created'"},
        {"location": _build_case("rare", "'RARE'", "'L' || (1 + n % 2)"), "record_id": "id"},
        {"batch_number": _build_case("rare", "'RARE'", "'B' || (1 + n % 2)")},
        {"delta": _ONE, "balance": _ONE},
    ),
    (
        "claims",
        "kind = 'claim'",
        _RECORD
        | _NO_METADATA
        | {"key": "'Y' || n", "scope": _build_case("rare", "'rare'", "'coupon'")},
        {
            "scope_digest": _build_case(
                "rare", *(f"'{compute_scope_digest(scope)}'" for scope in ("rare", "coupon"))
            )
        },
        {"status": _build_case("rare AND n % 2 = 0", "'released'", "'held'"), "version": 1},
    ),
    (
        "feed_chunks",
        "true",
        _EVENT_POSITION | {"published_ms": "created_ms", "body": _BODY},
        {"summary": f"""'[["' || id || '","' || {_TYPE} || '","' || {_HISTORY} || '",400]]'"""},
    ),
    ("feed_terms", "true", _TERM | {"term": _TYPE}),
    ("feed_terms", "true", _TERM | {"term": _HISTORY}),
]
_INSERT_FEEDS = """
    INSERT INTO feeds (tenant_id, head, expired, expired_by_type, rechecked_position)
    SELECT tenant_id, max(position), 0, '{}', 0 FROM feed_chunks GROUP BY tenant_id
"""

_HEX = {"postgresql": "lpad(to_hex({0}), {1}, '0')", "sqlite": "printf('%0{1}x', {0})"}


def build_row_id(n):
    """Return the id that `seed_records` gives to a tenant's record number `n`."""
    return f"{START_MS + _STEP_MS * n:012x}{n:020x}"


def seed_records(node, record_count):
    """Insert records of every kind. Return the tenant with half of them; others share the rest."""
    owner, *_ = (node.create_tenant() for _ in range(TENANTS))
    counts_by_filter = {
        f"= {owner.tenant_id}": record_count // 2,
        f"<> {owner.tenant_id}": record_count // 2 // (TENANTS - 1),
    }
    _insert_rows(node, counts_by_filter, _KIND_CYCLE, _STEP_MS, _SALES_TABLES + _OTHER_TABLES)
    run_sql(node, _INSERT_FEEDS)
    return owner


def seed_year_of_sales(node, transaction_count):
    """Return a tenant with `transaction_count` sales over 2026, and one refund per twenty."""
    owner, record_count = node.create_tenant(), transaction_count // 20 * len(_SALES_CYCLE)
    _insert_rows(
        node,
        {f"= {owner.tenant_id}": record_count},
        _SALES_CYCLE,
        _YEAR_MS // record_count,
        _SALES_TABLES,
    )
    return owner


def seed_audit_log(node, entry_count):
    """Return a tenant with `entry_count` unindexed entries, as release 0.1.0 wrote them.

    The oldest third share one request id, as from a retry loop. The rest each have an order number.
    """
    owner, in_loop = node.create_tenant(), f"n < {entry_count // 3}"
    order = """'{"store_code": "S001", "order_number": "A-' || n || '", "amount": "21.50", '"""
    rows = {
        "rare AND n % 2 = 0": ("key.revoked", "id", """'{"key_id": "' || id || '"}'"""),
        "rare AND n % 2 = 1": (
            *("idempotency_key_reused", "'loop'"),
            """'{"idempotency_key": "k", "existing_id": "' || id || '"}'""",
        ),
        f"NOT rare AND {in_loop}": (
            "receipt_mismatch",
            "'loop'",
            """'{"receipt_number": "R-1"}'""",
        ),
        f"NOT {in_loop}": (
            *("transaction_mismatch", "id"),
            f"""{order} || '"fields": ["amount"], "existing_id": "' || parent_id || 'f"}}'""",
        ),
    }
    tables = [
        (
            "audit_log",
            where,
            _RECORD,
            {"action": f"'{action}'", "request_id": request_id, "details": details},
        )
        for where, (action, request_id, details) in rows.items()
    ]
    counts_by_filter = {f"= {owner.tenant_id}": entry_count}
    _insert_rows(node, counts_by_filter, _KIND_CYCLE, _YEAR_MS // entry_count, tables)
    return owner


def _insert_rows(node, counts_by_filter, cycle, step_ms, tables):
    engine = node.service.database.engine
    with closing(engine.raw_connection()) as connection:
        execute = connection.cursor().execute
        for tenant_filter, count in counts_by_filter.items():
            seed = _build_seed_query(_HEX[engine.name].format, tenant_filter, count, cycle, step_ms)
            execute(f"CREATE TEMPORARY TABLE seed AS {seed}")
            for table, where, *parts in tables:
                row = {"tenant_id": "tenant_id"} | {k: v for part in parts for k, v in part.items()}
                names, values = ", ".join(row), ", ".join(map(str, row.values()))
                execute(f"INSERT INTO {table} ({names}) SELECT {values} FROM seed WHERE {where}")
            execute("DROP TABLE seed")
        if engine.name == "postgresql":
            execute("VACUUM ANALYZE")  # Autovacuum would have run on data that grew over months.
            execute("CHECKPOINT")


def _build_seed_query(as_hex, tenant_filter, count, cycle, step_ms):
    """Return SQL for `count` rows for each tenant whose id satisfies `tenant_filter`."""

    def build_id_sql(n):
        return f"{as_hex(f'{START_MS} + {step_ms} * ({n})', 12)} || {as_hex(n, 20)}"

    refund_offset = _PARENT_OFFSETS["refund"]
    slots = ", ".join(
        f"({n}, '{kind}', {_PARENT_OFFSETS.get(kind, 0)},"
        f" {'refund' in cycle[n + refund_offset :][:1]})"
        for n, kind in enumerate(cycle)
    )
    return f"""
        WITH RECURSIVE slots (slot, kind, parent_offset, refunded) AS (VALUES {slots}),
        numbers (n) AS (
            SELECT CAST(0 AS bigint) UNION ALL SELECT n + 1 FROM numbers WHERE n + 1 < {count}
        )
        SELECT tenants.id AS tenant_id, n, n / {len(cycle)} AS cycle_index, slot, kind, refunded,
            n / {len(cycle)} < {_RARE_COUNT // len(cycle)} AS rare, n - parent_offset AS parent,
            {build_id_sql("n")} AS id, {build_id_sql("n - parent_offset")} AS parent_id,
            {START_MS} + {step_ms} * n AS created_ms
        FROM numbers JOIN slots ON slot = n % {len(cycle)}
        JOIN tenants ON tenants.id {tenant_filter}
        ORDER BY n, tenants.id
    """


def seed_outbox(node, tenant, event_count, events_per_commit=_BATCH_SIZE, record_id=None):
    """Insert `event_count` committed events that no worker has published."""
    for numbers in batched(range(event_count), _BATCH_SIZE, strict=False):
        events = [
            EncodedEvent(
                row_id, "transaction.created", record_id or row_id, (_EVENT % row_id).encode()
            )
            for row_id in map(build_row_id, numbers)
        ]
        commits = batched(events, events_per_commit, strict=False)
        node.service.database.write(tenant.tenant_id, *chain(*map(build_outbox_inserts, commits)))
