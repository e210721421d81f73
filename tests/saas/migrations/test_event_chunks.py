"""Revision 0024 keeps a feed that is partly expired, uncounted and unpublished."""

from tests.saas.admin.lifecycle.support import get_daily_usage
from tests.support.bodies import create_transaction
from tests.support.race_helpers import run_sql


def test_the_feed_of_0_2_0_continues_in_any_state(upgrade):
    def prepare_feeds(node):
        """Of each feed's events, expire 2 and count 3. Move those after the 5th to the outbox."""
        is_feed = "tenant_id IN (SELECT tenant_id FROM events WHERE position = 20)"
        columns = "tenant_id, id, type, body, record_id"
        for sql in (
            f"INSERT INTO outbox ({columns}, created_ms) SELECT {columns}, 0 FROM events "
            f"WHERE position > 5 AND {is_feed} ORDER BY position",
            f"DELETE FROM usage_days WHERE {is_feed}",
            f"DELETE FROM feeds WHERE {is_feed}",
            "INSERT INTO feeds (tenant_id, counted, expired, expired_by_type, rechecked) "
            "SELECT tenant_id, 3, 2, '{}', 0 FROM events WHERE position = 20",
            f"UPDATE events SET type = '', body = '' WHERE position = 2 AND {is_feed}",
            f"DELETE FROM webhook_deliveries WHERE {is_feed}",
            "DELETE FROM events WHERE position NOT BETWEEN 2 AND 5 "
            "AND tenant_id IN (SELECT tenant_id FROM feeds WHERE expired = 2)",
        ):
            run_sql(node, sql)

    upgraded = upgrade("0.2.0", "0.2.0", prepare_feeds)
    node, data = upgraded.node, upgraded.data.all_writes
    client, events = data.history.client.with_node(node), data.lists["events"]
    assert client.get_all("/v1/events") == events[2:5]
    assert node.read_events(client) == events[2:]
    uncounted = [event for event in events[3:] if event["type"] != "transaction.refunded"]
    assert sum(get_daily_usage(node, client)) == len(uncounted)

    assert client.get(f"/v1/events?cursor=1-{events[0]['id']}").status == 410
    assert client.get(f"/v1/events?cursor=2-{events[0]['id']}").status == 422
    assert client.get(f"/v1/events?cursor=2-{events[1]['id']}&limit=1").data == [events[2]]
    created = create_transaction(client)
    node.publish()
    page = client.get(f"/v1/events?cursor={len(events)}-{events[-1]['id']}")
    assert [event["data"] for event in page.data] == [created]
