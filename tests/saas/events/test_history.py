"""`GET /v1/events?record_id=`: who may read a record's history, and what a page of it costs."""

from itertools import product

import pytest

from saas.events.scan import _FILTERED
from tests.saas.admin.test_keys import FORBIDDEN, SCOPE_AREA_BY_PATH, issue_api_key
from tests.support.bodies import RECORD_TYPE_CASES, build_refund, create_transaction
from tests.support.nodes import LocalNode
from tests.support.plans import count_scanned_rows, get_sqlite_plan
from tests.support.race_helpers import run_sql

ABSENT_ID = "0" * 32


def build_path(record_id):
    return f"/v1/events?record_id={record_id}"


@pytest.mark.databases("sqlite")
def test_a_history_needs_only_the_read_scope_of_its_area(node, client):
    records = [
        (client.post(case.path, case.body(client)).id, SCOPE_AREA_BY_PATH[case.table])
        for case in RECORD_TYPE_CASES
    ]
    client.post(f"/v1/repairs/{records[0][0]}/notes", {"text": "It hums."})
    node.publish()
    for granted_area in ("repairs", "payments", "warehouse", "claims", "events"):
        reader, _ = issue_api_key(client, scopes=[f"{granted_area}:read"])
        assert reader.get(build_path(ABSENT_ID)).data == []
        for record_id, area in records:
            response = reader.get(build_path(record_id))
            if granted_area in (area, "events"):
                assert response.data == client.get(build_path(record_id)).data != []
            else:
                assert response.outcome == FORBIDDEN
                assert f"{area}:read" in response.json["detail"]


@pytest.mark.databases("sqlite")
def test_other_queries_and_scopes_are_forbidden(client):
    reader, _ = issue_api_key(client, scopes=["payments:read"])
    for query in ("", "?type=transaction.created"):
        assert reader.get(f"/v1/events{query}").outcome == FORBIDDEN
    assert reader.get(build_path("")).status in (403, 422)
    writer, _ = issue_api_key(client, scopes=["payments:write", "audit:read"])
    assert writer.get(build_path(ABSENT_ID)).outcome == FORBIDDEN


def test_another_stores_record_is_indistinguishable_from_an_absent_one(node, client):
    till, _ = issue_api_key(client, scopes=["payments:read"], store_codes=["s1"])
    record_ids = {}
    for store_code in ("S1", "S2"):
        sale = create_transaction(client, store_code=store_code)
        record_ids[store_code] = sale["id"], client.post("/v1/refunds", build_refund(sale)).id
    node.publish()
    for record_id in record_ids["S1"]:
        path = f"{build_path(record_id)}&limit=1"
        assert till.get_all(path) == client.get_all(path) != []

    def read_page(record_id, query):
        page = till.get(build_path(record_id) + query).json
        return page["data"], page["next_cursor"].partition(".")[0]  # Omits the filters' digest.

    for record_id in record_ids["S2"]:
        for query in ("", "&limit=1", "&type=transaction.refunded", "&cursor=1"):
            assert read_page(record_id, query) == read_page(ABSENT_ID, query)


@pytest.mark.databases("sqlite")
def test_the_store_code_in_an_event_of_an_earlier_release_is_normalized(node, client):
    till, _ = issue_api_key(client, scopes=["payments:read"], store_codes=["S-7"])
    sale = create_transaction(client, store_code="S-7")
    node.publish()
    assignment = "body = replace(body, 'S-7', ']C1S–7')"
    run_sql(node, f"UPDATE feed_chunks SET {assignment} WHERE tenant_id = {client.tenant_id}")
    assert till.get(build_path(sale["id"])).data[0]["data"]["store_code"] == "]C1S–7"


@pytest.mark.databases("sqlite")
def test_sqlite_reads_a_page_in_index_order_from_its_cursor(node):
    plan = get_sqlite_plan(node, _FILTERED)
    assert "(tenant_id=? AND term=? AND position>?)" in plan
    assert "SCAN feed_" not in plan


@pytest.mark.databases("postgresql")
def test_postgresql_reads_only_a_pages_rows_whatever_its_statistics(migrated_settings):
    """The feed has 20,000 events of other records, and then a history of 20,000."""
    long_id, short_id, limit = "f" * 32, f"{19_000:032}", 101

    def insert_terms(first_position, term_sql):
        run_sql(
            node,
            "INSERT INTO feed_terms "
            "(tenant_id, position, term, event_mask, event_count, chunk_size) "
            f"SELECT {tenant_id}, n, {term_sql}, 1, 1, 400 "
            f"FROM generate_series({first_position}, {first_position} + 19999) n",
        )

    def assert_row_counts(*record_ids):
        for record_id, position in product(record_ids, (0, 30_000)):
            query = _FILTERED(term=record_id, position=position, limit=limit, byte_limit=10**6)
            assert count_scanned_rows(node, tenant_id, query) <= 4 * limit, query[1]

    with LocalNode(migrated_settings) as node:
        tenant_id = node.create_tenant().tenant_id
        run_sql(node, "ALTER TABLE feed_terms SET (autovacuum_enabled = false)")
        insert_terms(1, "lpad(n::text, 32, '0')")
        assert_row_counts(short_id)  # No statistics.
        run_sql(node, "ANALYZE feed_terms")
        insert_terms(20_001, f"'{long_id}'")
        assert_row_counts(short_id, long_id)  # Statistics that lack `long_id`.
        run_sql(node, "ANALYZE feed_terms")
        assert_row_counts(short_id, long_id)
