"""The work of reading totals in pages, counted by the database."""

from contextlib import closing

import psycopg
import pytest

from backends.sql.drivers.base import RoundTrip
from saas.records.totals import reader
from tests.saas.records.store_sales import FIRST_DAY, seed_store_sales
from tests.support.bodies import create_transaction
from tests.support.nodes import LocalNode

pytestmark = pytest.mark.databases("sqlite", "postgresql")


def count_plan_rows(plan):
    """Return the rows that the nodes of a PostgreSQL plan read, including the discarded ones."""
    names = "Actual Rows", "Rows Removed by Filter", "Rows Removed by Join Filter"
    row_count = sum(plan.get(name, 0) for name in names) * plan["Actual Loops"]
    return row_count + sum(map(count_plan_rows, plan.get("Plans", ())))


def count_statement_work(database, tenant_id, statement, params):
    """Run `statement`. Return PostgreSQL's plan rows, or SQLite's instructions in hundreds."""
    compiled = database.driver.compile(statement)
    values = RoundTrip([], tenant_id, False, False, 0, 0).build_values(compiled, params)
    with closing(database.engine.raw_connection()) as connection:
        if database.engine.name == "postgresql":
            cursor = psycopg.RawCursor(connection.dbapi_connection)
            cursor.execute(f"EXPLAIN (ANALYZE, TIMING OFF, FORMAT JSON) {compiled.sql}", values)
            return count_plan_rows(cursor.fetchone()[0][0]["Plan"])
        sqlite, steps = connection.dbapi_connection.native, []
        sqlite.set_progress_handler(lambda: steps.append(1) or False, 100)
        sqlite.execute(compiled.sql, values).fetchall()
        sqlite.set_progress_handler(None)
        return len(steps)


def read_with_work(client, query):
    """Return all totals of `query`, and the database's work to read them."""
    database, calls = client.node.service.database, []
    read = database.read

    def record_read(tenant_id, *statements):
        calls.extend(statements if tenant_id == client.tenant_id else ())
        return read(tenant_id, *statements)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(database, "read", record_read)
        totals = client.get_all(f"/v1/totals?{query}")
    return totals, sum(count_statement_work(database, client.tenant_id, *call) for call in calls)


def test_pages_do_a_constant_multiple_of_the_work_of_one_page(migrated_settings):
    with LocalNode(migrated_settings) as node:
        client = seed_store_sales(node, store_count=1000, day_count=4, sales_per_store=4)
        query = f"from={FIRST_DAY}&to=2026-05-02"
        expected, single_page_work = read_with_work(client, query)
        totals, paged_work = read_with_work(client, f"{query}&limit=100")
    assert (totals, len(totals)) == (expected, 4000)
    assert 0 < paged_work < 8 * single_page_work  # Reading whole days, 20 pages each, takes 21x.


@pytest.mark.databases("sqlite")
def test_a_page_does_not_visit_every_store_on_a_day_with_few_sales(node, monkeypatch):
    monkeypatch.setattr(reader, "STORES_PER_QUERY", 5)
    work = []
    for store_count in (100, 1000):
        client = seed_store_sales(node, store_count, day_count=1, sales_per_store=1)
        for store_code in ("A", "B", "S1", "S5", "Z"):
            create_transaction(client, store_code=store_code, occurred_at="2026-06-01T12:00Z")
        totals, paged_work = read_with_work(client, "from=2026-06-01&to=2026-06-01&limit=2")
        assert [total["store_code"] for total in totals] == ["A", "B", "S1", "S5", "Z"]
        work.append(paged_work)
    assert work[1] < 3 * work[0]
