import pytest

from saas.events import scan
from saas.events.types import RECORD_TYPES
from saas.pipeline.outbox import build_outbox_inserts, encode_event
from tests.saas.http.batch.support import build_request, post_batch
from tests.support.bodies import (
    RECORD_TYPE_CASES,
    build_putaway,
    build_receipt,
    build_refund,
    build_repair,
    build_transaction,
    create_transaction,
    generate_code,
)
from tests.support.nodes import LocalNode
from tests.support.race_helpers import PausedCommit, run_sql
from tests.support.revisions import create_event_tables, load_revision, open_operations
from tests.support.waiting import run_in_background


def test_every_change_is_one_event_holding_the_record_at_that_moment(node, client):
    changes = [client.post("/v1/repairs", build_repair())]
    path = f"/v1/repairs/{changes[0].id}"
    changes.append(client.patch(path, {"priority": "low"}))
    changes += [client.post(f"{path}/{action}") for action in ("complete", "reopen", "cancel")]
    changes += [
        client.post("/v1/transactions", build_transaction()),
        client.post("/v1/receipts", build_receipt()),
    ]
    tally = changes[-1]
    changes.append(client.post("/v1/putaways", build_putaway(tally.data["lines"][0]["id"])))
    changes.append(client.post(f"/v1/putaways/{changes[-1].id}/reverse"))
    changes.append(client.post(f"/v1/receipts/{tally.id}/void"))

    events = node.read_events(client)
    assert [event["data"] for event in events] == [change.data for change in changes]
    assert [event["type"] for event in events] == [
        *(
            f"repair.{event}"
            for event in ("created", "updated", "completed", "reopened", "cancelled")
        ),
        *("transaction.created", "receipt.created", "putaway.created", "putaway.reversed"),
        "receipt.voided",
    ]
    members = ("id", "type", "created_at", "data", "actor", "timestamp")
    assert {tuple(event) for event in events} == {members}
    assert all(event["timestamp"] == event["created_at"] for event in events)
    assert client.get_all("/v1/events?type=repair.reopened") == [events[3]]
    assert client.get_all("/v1/events?limit=3") == events
    assert client.get("/v1/events?type=repair.exploded").status == 422


def test_the_cursor_is_never_null(node, client):
    cursor = client.get("/v1/events").json["next_cursor"]
    assert client.get(f"/v1/events?cursor={cursor}").json == {"data": [], "next_cursor": cursor}
    created = client.post("/v1/transactions", build_transaction())
    node.publish()
    page = client.get(f"/v1/events?cursor={cursor}").json
    assert [event["data"] for event in page["data"]] == [created.data]
    assert client.get(f"/v1/events?cursor={page['next_cursor']}").json == page | {"data": []}


def test_a_page_of_large_events_ends_early(node, client, monkeypatch):
    for _ in range(3):
        client.post("/v1/transactions", build_transaction())
    events = node.read_events(client)
    monkeypatch.setattr(scan, "PAGE_BYTES", 1)
    assert client.get("/v1/events").data == events[:1]
    assert client.get_all("/v1/events") == events


def test_a_filtered_page_continues_after_chunks_that_reach_its_size_limit(
    node, client, monkeypatch
):
    for _ in range(3):
        requests = [build_request("transactions", build_transaction()) for _ in range(7)]
        post_batch(
            client, [*requests, build_request("repairs", build_repair())], key=generate_code()
        )
    node.publish()
    monkeypatch.setattr(scan, "PAGE_BYTES", 5000)
    assert len(client.get("/v1/events?type=repair.created").data) == 3


@pytest.mark.databases("postgresql", "mssql")
def test_an_event_that_commits_late_is_not_skipped(node, other_nodes, client, monkeypatch):
    before = client.post("/v1/transactions", build_transaction())
    slow = PausedCommit(monkeypatch, other_nodes[0])
    tenth = run_in_background(
        client.with_node(other_nodes[0]).post, "/v1/transactions", build_transaction()
    )
    slow.wait()
    eleventh = client.post("/v1/transactions", build_transaction())
    node.publish()
    first_poll = client.get("/v1/events").json

    slow.commit()
    tenth = tenth.result()
    node.publish()
    second_poll = client.get(f"/v1/events?cursor={first_poll['next_cursor']}").json
    assert [event["data"] for event in first_poll["data"]] == [before.data, eleventh.data]
    assert [event["data"] for event in second_poll["data"]] == [tenth.data]


def test_a_cursor_past_the_end_is_rejected(node, client):
    client.post("/v1/transactions", build_transaction())
    node.publish()
    assert client.get("/v1/events?cursor=1").data == []
    assert "past the end" in client.get("/v1/events?cursor=2").json["detail"]


@pytest.mark.parametrize("event_count", [0, 2])
def test_a_cursor_is_valid_only_with_the_filters_that_it_was_issued_for(node, client, event_count):
    for _ in range(event_count):
        create_transaction(client)
    node.publish()
    queries = ["", "&type=transaction.created", "&type=repair.created"]
    queries += [f"&record_id={'a' * 32}", f"&record_id={'b' * 32}"]
    queries += [f"&record_id={'a' * 32}&type=repair.created"]
    for issued_query in queries:
        cursor = client.get(f"/v1/events?limit=1{issued_query}").json["next_cursor"]
        for query in queries:
            response = client.get(f"/v1/events?cursor={cursor}{query}")
            assert response.status == (200 if query == issued_query else 422)
            if query != issued_query:
                assert "other filters" in response.json["errors"]["cursor"][0]

    equivalent_query = f"type=Repair.Created&limit=7&record_id={'A' * 32}"
    assert client.get(f"/v1/events?cursor={cursor}&{equivalent_query}").status == 200


def test_cursors_of_earlier_releases_work_with_any_filter(node, client):
    create_transaction(client)
    create_transaction(client)
    first, second = node.read_events(client)
    for cursor in ("1", f"1-{first['id']}"):  # The formats of 0.1.0 and 0.2.0.
        for query in ("", "&type=transaction.created", f"&record_id={second['data']['id']}"):
            assert client.get(f"/v1/events?cursor={cursor}{query}").data == [second]


@pytest.mark.databases("sqlite")
def test_the_longest_cursor_has_64_characters(node, client):
    create_transaction(client)
    node.publish()
    for table, column in (
        ("feed_chunks", "position"),
        ("feed_terms", "position"),
        ("feeds", "head"),
    ):
        run_sql(
            node, f"UPDATE {table} SET {column} = {'9' * 18} WHERE tenant_id = {client.tenant_id}"
        )
    cursor = client.get("/v1/events?type=transaction.created").json["next_cursor"]
    assert len(cursor) == 64
    assert cursor.endswith(".1bea09e8f6d5")  # Clients store cursors, so this must not change.
    assert client.get(f"/v1/events?type=transaction.created&cursor={cursor}").data == []


@pytest.mark.parametrize("query", ["", "&type=transaction.created"])
@pytest.mark.parametrize("grown_by", [0, 1, 5])
def test_a_cursor_from_before_a_restore_is_rejected_however_far_the_feed_has_grown(
    node, client, grown_by, query
):
    def create_events_and_get_cursor(count):
        for _ in range(count):
            client.post("/v1/transactions", build_transaction())
        node.publish()
        return client.get(f"/v1/events?{query}").json["next_cursor"]

    backed_up, lost = create_events_and_get_cursor(1), create_events_and_get_cursor(1)
    is_tenant, event_id = f"tenant_id = {client.tenant_id}", backed_up[2:34]
    for table in ("feed_chunks", "feed_terms"):
        run_sql(node, f"DELETE FROM {table} WHERE position > 1 AND {is_tenant}")
    run_sql(node, f"UPDATE feeds SET head = 1, head_id = '{event_id}' WHERE {is_tenant}")
    create_events_and_get_cursor(grown_by)
    rejected = client.get(f"/v1/events?cursor={lost}{query}")
    assert (rejected.status, "restore" in rejected.json["detail"]) == (422, True)
    assert len(client.get(f"/v1/events?cursor={backed_up}{query}").data) == grown_by


@pytest.mark.parametrize("limit", [1, 7, 50, 500])
def test_pages_and_filters_split_the_events_of_one_commit(node, client, limit):
    requests = [
        build_request(
            *(("repairs", build_repair()) if n % 5 else ("transactions", build_transaction()))
        )
        for n in range(120)
    ]
    records = [result.data for result in post_batch(client, requests, key="k")]
    node.publish()
    assert node.count(client, "feed_chunks") < 10

    def read_records(query=""):
        return [event["data"] for event in client.get_all(f"/v1/events?limit={limit}{query}")]

    assert read_records() == records
    assert read_records("&type=transaction.created") == records[::5]
    assert read_records("&type=repair.created") == [row for row in records if "priority" in row]
    assert read_records(f"&record_id={records[60]['id']}") == [records[60]]
    assert len(client.get(f"/v1/events?limit={limit}&cursor=3").data) == min(limit, 117)


def test_a_rare_event_shares_no_chunk_with_a_long_run_of_another_type():
    types = [*["refund.created"] * 9, "claim.created", "note.created", *["repair.created"] * 8]
    events = [encode_event(event_type, {}, "", None) for event_type in types]
    assert [params["event_count"] for _, params in build_outbox_inserts(events)] == [9, 2, 8]


def test_a_records_history_is_paged_and_filtered(node, client):
    payment = create_transaction(client)
    for _ in range(2):
        client.post("/v1/refunds", build_refund(payment, 1))
        create_transaction(client)
    node.publish()
    path = f"/v1/events?record_id={payment['id'].upper()}&limit=1"
    history = client.get_all(path)
    assert [event["data"]["refunded_amount"] for event in history] == ["0.00", "1.00", "2.00"]
    assert client.get_all(f"{path}&type=transaction.refunded") == history[1:]
    assert client.get_all(f"/v1/events?record_id={'0' * 32}") == []
    assert "record_id" in client.get("/v1/events?record_id=7").json["errors"]


def test_every_kind_of_event_is_in_its_history_and_revision_0017_restores_it(
    migrated_settings, request
):
    node = LocalNode(migrated_settings)
    request.addfinalizer(node.service.close)
    client = node.create_tenant()
    ids = [client.post(create.path, create.body(client)).id for create in RECORD_TYPE_CASES]
    client.post(f"/v1/repairs/{ids[0]}/notes", {"text": "It hums."})
    events = node.read_events(client)
    assert {event["type"].split(".")[0] for event in events} == {
        record_type.noun for record_type in RECORD_TYPES
    }
    expected = [
        [
            event
            for event in events
            if event["data"].get("repair_id", event["data"]["id"]) == record_id
        ]
        for record_id in ids
    ]
    assert [client.get_all(f"/v1/events?record_id={record_id}") for record_id in ids] == expected
    create_event_tables(node)
    query = "SELECT record_id FROM events ORDER BY position"
    record_ids = run_sql(node, query)
    run_sql(node, "UPDATE events SET record_id = NULL")
    with open_operations(node):
        load_revision("0017").upgrade()
    assert run_sql(node, query) == record_ids
