"""`GET /v1/stock/history`."""

import re
from contextlib import closing
from functools import partial
from types import SimpleNamespace

import pytest

from saas.records.stock import ledger, models
from saas.records.stock.schemas import ENTRY_CURSOR
from tests.support.bodies import (
    build_item,
    build_movement,
    build_putaway,
    build_receipt,
    create_receipt_lines,
    create_stock,
)
from tests.support.clients import CREATED, REPLAYED
from tests.support.outcomes import build_count, build_pick, get_field_error, get_stock
from tests.support.race_helpers import PausedCommit, before_next_commit, wait_until_blocked
from tests.support.waiting import TIMEOUT_SECONDS, run_in_background

HISTORY, MOVEMENTS = "/v1/stock/history?sku=SKU-0", "/v1/movements"


def list_changes(client, query=""):
    """Return the delta and balance of each entry, oldest first."""
    return [(row["delta"], row["balance"]) for row in reversed(client.get_all(HISTORY + query))]


def test_every_kind_of_change_has_an_entry(client):
    first, second = create_stock(client, 50, 9)["id"], create_stock(client, 7)["id"]
    client.post(f"/v1/putaways/{second}/reverse")
    pick = client.post(MOVEMENTS, build_movement("pick", build_item("1.5"), build_item(2))).id
    move = client.post(MOVEMENTS, build_movement("move", build_item(10, to_location="B-1"))).id
    client.post(f"{MOVEMENTS}/{pick}/reverse")
    count = client.post(MOVEMENTS, build_count(17, 40)).id
    confirmation = client.post(MOVEMENTS, build_count(17, 17)).id

    entries = client.get_all(HISTORY)
    fields = ("type", "record_id", "location", "delta", "balance")
    assert [tuple(map(entry.get, fields)) for entry in reversed(entries)] == [
        ("putaway.created", first, "A-1", "50", "50"),
        ("putaway.created", second, "A-1", "7", "57"),
        ("putaway.reversed", second, "A-1", "-7", "50"),
        ("movement.created", pick, "A-1", "-3.5", "46.5"),
        ("movement.created", move, "A-1", "-10", "36.5"),
        ("movement.created", move, "B-1", "10", "10"),
        ("movement.reversed", pick, "A-1", "3.5", "40"),
        ("movement.created", count, "A-1", "-23", "17"),
        ("movement.created", confirmation, "A-1", "0", "17"),
    ]
    assert entries[0]["batch_number"] is None
    assert entries[0]["created_at"] >= client.get(f"{MOVEMENTS}/{confirmation}").data["created_at"]


def test_replays_and_rejections_have_no_entry(client):
    create_stock(client, 5)
    pick = build_pick(2)
    assert [client.post(MOVEMENTS, pick).outcome for _ in range(2)] == [CREATED, REPLAYED]
    assert client.post(MOVEMENTS, build_pick(4)).outcome == (409, "insufficient_stock")
    assert list_changes(client) == [("5", "5"), ("-2", "3")]


def test_filters_and_pages_split_the_entries_of_one_record(client):
    lines = [{"sku": "SKU-0", "batch_number": batch, "quantity": 6} for batch in (None, "B1", "B2")]
    for _ in range(2):
        receipt = client.post("/v1/receipts", build_receipt(lines=lines)).data
        items = [
            {"line_id": line["id"], "location": location, "quantity": 3}
            for line in receipt["lines"]
            for location in ("A-1", "A-2")
        ]
        assert client.post("/v1/putaways", {"items": items}).outcome == CREATED

    entries = client.get(HISTORY).data
    assert [entry["balance"] for entry in entries] == ["6"] * 6 + ["3"] * 6
    location, batch = {"location": "A-2"}, {"batch_number": "B1"}
    for filters in ({}, location, batch, location | batch):
        query = "".join(f"&{name}=%20{value.lower()}" for name, value in filters.items())
        expected = [entry for entry in entries if entry.items() >= filters.items()]
        assert client.get_all(f"{HISTORY}{query}&limit=1") == expected != []


def test_entries_keep_their_order_when_a_clock_goes_back(client, monkeypatch):
    create_stock(client, 5)
    monkeypatch.setattr(models, "time", SimpleNamespace(time_ns=lambda: 10**18))
    for _ in range(2):
        client.post(MOVEMENTS, build_pick(1))
    assert list_changes(client) == [("5", "5"), ("-1", "4"), ("-1", "3")]


@pytest.mark.databases("postgresql", "mssql")
def test_the_balance_includes_a_putaway_that_commits_first(node, other_nodes, client, monkeypatch):
    """Putaways of different lines share no lock but the stock row's."""
    first, second = (build_putaway(*create_receipt_lines(client, amount)) for amount in (5, 7))
    send_first = partial(client.with_node(other_nodes[0]).post, "/v1/putaways", first)
    before_next_commit(monkeypatch, node, send_first)
    assert client.post("/v1/putaways", second).outcome == CREATED
    assert list_changes(client) == [("5", "5"), ("7", "12")]

    third, fourth = (build_putaway(*create_receipt_lines(client, amount)) for amount in (1, 2))
    commit = PausedCommit(monkeypatch, other_nodes[0])
    paused = run_in_background(client.with_node(other_nodes[0]).post, "/v1/putaways", third)
    commit.wait()
    blocked = run_in_background(client.post, "/v1/putaways", fourth)
    wait_until_blocked(node, blocked)
    commit.commit()
    assert [call.result(TIMEOUT_SECONDS).outcome for call in (paused, blocked)] == [CREATED] * 2
    assert list_changes(client)[2:] == [("1", "13"), ("2", "15")]
    assert get_stock(client) == 15


@pytest.mark.databases("sqlite")
def test_bad_queries_name_their_parameter(client):
    assert "equired" in get_field_error(client.get("/v1/stock/history?location=A-1"), "sku")
    for time_us in ("x", "-1", "9" * 19, "٣"):
        cursor = ENTRY_CURSOR.encode_key(
            {"changed_us": time_us, "location": "", "batch_number": ""}
        )
        assert "next_cursor" in get_field_error(client.get(f"{HISTORY}&cursor={cursor}"), "cursor")


@pytest.mark.databases("sqlite")
@pytest.mark.parametrize(
    "names", [[], ["location"], ["batch_number"], ["location", "batch_number"]]
)
def test_each_filter_seeks_an_index_in_the_order_of_the_page(node, names):
    database = node.service.database
    statement = ledger.LISTING.statement(frozenset(["sku", "before_changed_us", *names]))
    sql, parameters, *_ = database.driver.compile(statement)
    with closing(database.engine.raw_connection()) as connection:
        cursor = connection.cursor().execute(f"EXPLAIN QUERY PLAN {sql}", [1] * len(parameters))
        ((*_, step),) = cursor.fetchall()  # A sort would be a second step.
    assert set(re.findall(r"(\w+)=\?", step)) == {"tenant_id", "sku", *names}
    assert "changed_us" in step
