"""A till that commits each sale to a SQLite outbox, and then sends it until it has an outcome.

python docs/examples/till.py http://127.0.0.1:8000 "$KEY" A-1001 12.50  # Sell, then send.
python docs/examples/till.py http://127.0.0.1:8000 "$KEY"               # Send what is pending.
"""

import json
import sqlite3
import sys
import uuid
from contextlib import closing
from datetime import UTC, datetime

from client import Rejected, write

SCHEMA = """
CREATE TABLE IF NOT EXISTS outbox (
    id INTEGER PRIMARY KEY,
    idempotency_key TEXT NOT NULL,
    body TEXT NOT NULL,
    response TEXT  -- NULL while the sale is pending.
)
"""
# These reject the sale itself. Another 4xx means a wrong URL or API key, so the sale stays pending.
FINAL_STATUSES = (409, 422)


def record_sale(db, order_number, amount):
    """Commit the sale with its Idempotency-Key, so that every attempt sends the same request."""
    sale = {
        "store_code": "S1",
        "order_number": order_number,
        "amount": amount,
        "currency": "USD",
        "payment_method": "cash",
        # Without it, a sale that is sent late would count on the day of its arrival.
        "occurred_at": datetime.now(UTC).isoformat(),
    }
    with db:
        db.execute(
            "INSERT INTO outbox (idempotency_key, body) VALUES (?, ?)",
            (str(uuid.uuid4()), json.dumps(sale)),
        )


def send_pending_sales(db, server, api_key):
    query = "SELECT id, idempotency_key, body FROM outbox WHERE response IS NULL ORDER BY id"
    for row_id, idempotency_key, body in db.execute(query).fetchall():
        sale = json.loads(body)
        try:
            response = write(f"{server}/v1/transactions", api_key, sale, idempotency_key)
        except Rejected as error:
            if error.response.status_code not in FINAL_STATUSES:
                raise
            response = error.response.json()
        # After a crash before this commit, the next run sends the sale again and gets a replay.
        with db:
            db.execute(
                "UPDATE outbox SET response = ? WHERE id = ?", (json.dumps(response), row_id)
            )
        detail = response.get("detail") or response["data"]["id"]
        print(sale["order_number"], response["result"], detail)


if __name__ == "__main__":
    server, api_key, *sale_arguments = sys.argv[1:]
    with closing(sqlite3.connect("till.db")) as db:
        db.execute(SCHEMA)
        if sale_arguments:
            record_sale(db, *sale_arguments)
        try:
            send_pending_sales(db, server, api_key)
        except (Rejected, TimeoutError) as error:
            sys.exit(f"Sales are still pending in till.db. {error}")
