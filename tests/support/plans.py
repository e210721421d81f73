"""Query plans, for tests that a statement's cost does not grow with its table."""

from contextlib import closing

import psycopg


def get_sqlite_plan(node, statement):
    """SQLite plans without statistics, so an empty database shows the plan of a full one."""
    database = node.service.database
    sql, parameters, *_ = database.driver.compile(statement)
    with closing(database.engine.raw_connection()) as connection:
        plan = connection.cursor().execute(f"EXPLAIN QUERY PLAN {sql}", [1] * len(parameters))
        return "\n".join(row[-1] for row in plan.fetchall())


def count_scanned_rows(node, tenant_id, bound_statement):
    """Execute it on PostgreSQL, and return the most rows that one node of its plan read."""
    statement, parameters = bound_statement
    compiled = node.service.database.driver.compile(statement)
    arguments = [(parameters | {"tenant_id": tenant_id})[name] for name in compiled.parameters]
    with psycopg.connect(node.settings["ONCEGATE_DATABASE_URL"]) as connection:
        sql = f"EXPLAIN (ANALYZE, FORMAT JSON) {compiled.sql}"
        ((explained,),) = psycopg.RawCursor(connection).execute(sql, arguments).fetchone()
    return _count_plan_rows(explained["Plan"])


def _count_plan_rows(plan):
    row_count = (plan["Actual Rows"] + plan.get("Rows Removed by Filter", 0)) * plan["Actual Loops"]
    return max([row_count, *map(_count_plan_rows, plan.get("Plans", []))])
