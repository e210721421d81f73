"""Keys and sales of released versions, after the upgrade that adds `store_codes`."""

import pytest

from tests.saas.admin.test_keys import get_keys_path, issue_api_key
from tests.saas.migrations.history import get_totals


@pytest.mark.databases("sqlite")
def test_old_keys_have_all_stores_and_a_store_key_totals_old_sales(upgrade):
    upgraded = upgrade("0.2.0", "0.2.0")
    client = upgraded.data.all_writes.history.client.with_node(upgraded.node)
    keys = upgraded.node.admin.get_all(get_keys_path(client))
    assert {key["store_codes"] for key in keys} == {None}

    first_sale = min(client.get_all("/v1/transactions"), key=lambda sale: sale["occurred_at"])
    totals = get_totals(client, first_sale)
    store_code = totals[0]["store_code"]
    store_client, _ = issue_api_key(client, store_codes=[store_code, "UNUSED"])
    expected = [total for total in totals if total["store_code"] == store_code]
    assert get_totals(store_client, first_sale) == expected
