"""Revision 0022 takes the `closed_at` of stored repairs from their events."""

from tests.support.bodies import build_repair, generate_code
from tests.support.clients import REPLAYED
from tests.support.nodes import LocalNode
from tests.support.race_helpers import run_sql
from tests.support.revisions import create_event_tables, load_revision, open_operations

CLOSING_TYPES = ("repair.completed", "repair.cancelled")


def get_closing_times(node, client):
    """Return the time of each repair's last closing event, by repair id."""
    events = (event for event in node.read_events(client) if event["type"] in CLOSING_TYPES)
    return {event["data"]["id"]: event["created_at"] for event in events}


def test_repairs_that_0_1_0_and_0_2_0_closed_get_the_times_of_their_events(upgrade):
    upgraded = upgrade("0.2.0", "0.2.0")
    client = upgraded.data.all_writes.history.client.with_node(upgraded.node)
    closing_times = get_closing_times(upgraded.node, client)
    repairs = client.get_all("/v1/repairs")
    assert {repair["status"] for repair in repairs} == {"open", "completed", "cancelled"}
    for repair in repairs:
        expected = None if repair["status"] == "open" else closing_times[repair["id"]]
        assert (repair["closed_at"], repair["occurred_at"]) == (expected, repair["created_at"])


def test_the_last_event_counts_if_the_feed_or_the_outbox_has_it(migrated_settings):
    def create_repair(*actions):
        return apply_actions(client.post("/v1/repairs", build_repair()).id, *actions)

    def apply_actions(repair_id, *actions):
        for action in actions:
            assert client.post(f"/v1/repairs/{repair_id}/{action}", key=generate_code()).data
        return repair_id

    with LocalNode(migrated_settings) as node:
        client = node.create_tenant()
        expired_id = create_repair("complete")
        create_repair("complete", "reopen")
        published_id = create_repair("complete", "reopen", "cancel", "reopen", "complete")
        unpublished_id = create_repair("cancel", "reopen")
        node.publish()
        apply_actions(unpublished_id, "cancel")
        create_event_tables(node)
        run_sql(node, "UPDATE feeds SET expired = 2")
        run_sql(node, "UPDATE repairs SET closed_ms = NULL")
        with open_operations(node):
            load_revision("0022").backfill_closed_times()
        run_sql(node, "UPDATE feeds SET expired = 0")

        closing_times = get_closing_times(node, client)
        repairs = client.get_all("/v1/repairs")
        assert {repair["id"]: repair["closed_at"] for repair in repairs if repair["closed_at"]} == {
            repair_id: closing_times[repair_id] for repair_id in (published_id, unpublished_id)
        }
        retry = client.post(f"/v1/repairs/{expired_id}/complete")
        assert (retry.outcome, retry.data["closed_at"]) == (REPLAYED, None)
