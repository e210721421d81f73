"""Inserts the sales and refunds of many stores, faster than the API would."""

from contextlib import closing
from datetime import UTC, datetime

from saas.values.times import to_epoch_ms

FIRST_DAY = "2026-05-01"
DAY_MS = 24 * 3600 * 1000
_START_MS = to_epoch_ms(datetime.fromisoformat(FIRST_DAY).replace(tzinfo=UTC))
_ID_PREFIX = {"postgresql": "lpad(to_hex(ms), 12, '0')", "sqlite": "printf('%012x', ms)"}


def seed_store_sales(node, store_count, day_count, sales_per_store):
    """Return a new tenant with `sales_per_store` sales in each store on each day.

    Half are paid in cash, half have no `occurred_at`, and one in seven has a refund.
    """
    client, engine = node.create_tenant(), node.service.database.engine
    sales_per_day = store_count * sales_per_store
    columns = "tenant_id, id, created_ms, occurred_ms, store_code, order_number, payment_method"
    seed = f"""
        WITH RECURSIVE numbers (n) AS (
            SELECT CAST(0 AS bigint)
            UNION ALL SELECT n + 1 FROM numbers WHERE n + 1 < {sales_per_day * day_count}
        ), seed (n, {columns}) AS (
            SELECT n, {client.tenant_id}, {_ID_PREFIX[engine.name]} || '{"0" * 20}', ms,
                CASE WHEN n / {2 * store_count} % 2 = 0 THEN ms END,
                'S' || (n % {store_count}), 'N' || n,
                CASE WHEN n / {store_count} % 2 = 0 THEN 'card' ELSE 'cash' END
            FROM (SELECT n, {_START_MS} + n * {DAY_MS} / {sales_per_day} AS ms FROM numbers) AS t
        )
    """
    columns += ", tender_number, currency, metadata, amount"
    values = columns.partition(", tender_number")[0] + ", 1, 'USD', '{}'"
    with closing(engine.raw_connection()) as connection:
        execute = connection.cursor().execute
        execute(f"{seed} INSERT INTO transactions ({columns}) SELECT {values}, '12.50' FROM seed")
        execute(
            f"{seed} INSERT INTO refunds ({columns}, transaction_id, refund_number)"
            f" SELECT {values}, 25000, id, 'F' || n FROM seed WHERE n % 7 = 0"
        )
        if engine.name == "postgresql":
            execute("VACUUM ANALYZE transactions, refunds")
    return client
