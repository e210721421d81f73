"""The tables that erasure and housekeeping declare match the migrated schema."""

from saas.server import housekeeping
from tenants import erasure
from tests.support.schema import find_tables_with_column


def test_erasure_declares_every_table_with_a_tenant_id(node):
    declared = sorted(table.name for table in erasure.get_tenant_tables())
    assert declared == find_tables_with_column(node, "tenant_id")


def test_housekeeping_declares_every_table_with_an_expiry(node):
    declared = sorted(table.name for table in housekeeping.get_expiring_tables())
    # A claim is a record, which outlives its lease.
    assert sorted([*declared, "claims"]) == find_tables_with_column(node, "expires_ms")


def test_each_expiring_table_has_an_index_on_its_expiry():
    for table in housekeeping.get_expiring_tables():
        assert "expires_ms" in {index.columns[0].name for index in table.indexes}, table.name
