import pytest
from click.testing import CliRunner

from saas.admin.deletion import api, eraser
from saas.cli import main
from saas.records.stock.models import stock
from tenants import erasure
from tests.saas.admin.lifecycle.support import (
    ALL_DATES_QUERY,
    count_rows_by_table,
    get_daily_usage,
    get_tenant_path,
)
from tests.saas.events.support import pause_publishing_commit
from tests.saas.webhooks.support import insert_outbox_events
from tests.support.bodies import (
    build_putaway,
    build_repair,
    build_transaction,
    create_receipt_lines,
    create_transaction,
)
from tests.support.clients import CREATED, REPLAYED
from tests.support.race_helpers import PausedCommit, record_round_trips, run_sql, wait_until_blocked
from tests.support.waiting import run_concurrently, run_in_background, wait_until

INVALID_STATE = (409, "invalid_state")


def suspend_tenant(node, client, lock_wait_ms=0):
    node.configure(client, status="suspended", lock_wait_ms=lock_wait_ms)


def run_deletion_job(node):
    list(eraser.resume_due_deletions(node.service))


def is_deleted(node, client):
    return node.admin.get(get_tenant_path(client)).status == 404


@pytest.fixture
def one_step_per_request(monkeypatch):
    monkeypatch.setattr(api, "TIME_BUDGET_SECONDS", 0)


def test_an_active_tenant_is_not_deleted(node, client):
    assert node.admin.delete(get_tenant_path(client)).outcome == INVALID_STATE
    assert node.admin.get(get_tenant_path(client, "/deletion")).status == 404
    assert node.admin.patch(get_tenant_path(client), {"status": "deleting"}).status == 422
    assert client.post("/v1/transactions", build_transaction()).outcome == CREATED


@pytest.mark.usefixtures("one_step_per_request")
def test_a_deletion_cannot_be_undone_and_any_process_resumes_it(
    node, other_nodes, client, monkeypatch
):
    monkeypatch.setattr(erasure, "DELETE_BATCH_SIZE", 2)
    insert_outbox_events(client, 15)
    node.publish()
    suspend_tenant(node, client)
    assert node.admin.delete(get_tenant_path(client)).data["rows_deleted"] == 0
    repeat = other_nodes[0].admin.delete(get_tenant_path(client))
    assert (repeat.outcome, repeat.data["rows_deleted"]) == (REPLAYED, 1)
    assert node.admin.get(get_tenant_path(client, "/deletion")).data == repeat.data

    assert node.admin.get(get_tenant_path(client)).data["status"] == "deleting"
    assert client.get("/v1/stock").status == 401  # Its API key was deleted first.
    for rejected in (
        node.admin.patch(get_tenant_path(client), {"status": "active"}),
        node.admin.post(get_tenant_path(client, "/keys")),
        node.admin.get(get_tenant_path(client, "/export")),
    ):
        assert rejected.outcome == INVALID_STATE

    remaining_count = (
        sum(count_rows_by_table(node, client).values()) - 2
    )  # Minus the tenant and usage rows.
    run_concurrently(
        lambda: run_deletion_job(other_nodes[1]), lambda: run_deletion_job(other_nodes[2])
    )
    assert count_rows_by_table(node, client) == {"usage_days": 1}
    assert (
        eraser.get_progress(node.service.database, client.tenant_id)["rows_deleted"]
        == 1 + remaining_count
    )


@pytest.mark.usefixtures("one_step_per_request")
def test_a_tenant_that_is_half_erased_has_no_events_to_count(node, client):
    create_transaction(client)
    node.publish()
    suspend_tenant(node, client)
    node.admin.delete(get_tenant_path(client))
    steps = eraser.resume_deletion(node.service, client.tenant_id)
    while node.count(client, "feed_chunks"):
        next(steps)
    totals = {
        total["tenant"]: total
        for total in node.admin.get_all(f"/v1/admin/usage/totals?{ALL_DATES_QUERY}")
    }
    assert totals[client.slug]["uncounted_events"] == 0
    list(steps)


@pytest.mark.parametrize(("rows", "queries"), [(0, 2), (5, 4), (6, 5)])
def test_rows_are_counted_in_batches(node, client, monkeypatch, rows, queries):
    """One query for all would time out on a large tenant, which could then never be deleted."""
    monkeypatch.setattr(erasure, "COUNT_BATCH_SIZE", 2)
    for index in range(rows):  # The rows share a primary key prefix.
        client.post(
            "/v1/putaways", build_putaway(*create_receipt_lines(client, 1), location=f"A-{index}")
        )
    round_trips = record_round_trips(monkeypatch, node)
    assert erasure.count_rows(node.service.database, client.tenant_id, stock) == rows
    assert len(round_trips) == queries


@pytest.mark.databases("postgresql", "mssql")
@pytest.mark.parametrize("is_within_lock_wait", [True, False])
def test_an_in_flight_write_leaves_no_record(
    node, other_nodes, client, monkeypatch, is_within_lock_wait
):
    paused = PausedCommit(monkeypatch, other_nodes[0])
    late_write = run_in_background(
        client.with_node(other_nodes[0]).post, "/v1/repairs", build_repair(), key="late"
    )
    paused.wait()
    suspend_tenant(node, client, 60_000 * is_within_lock_wait)
    node.admin.delete(get_tenant_path(client))
    run_deletion_job(node)
    assert is_deleted(node, client) != is_within_lock_wait
    paused.commit()
    assert late_write.result().outcome == CREATED
    node.publish()
    assert "feed_chunks" in count_rows_by_table(node, client)

    where_clause = f"WHERE id = {client.tenant_id}"
    run_sql(node, f"UPDATE tenant_deletions SET settled_ms = 0, due_ms = 0 {where_clause}")
    run_deletion_job(node)
    assert count_rows_by_table(node, client) == ({"usage_days": 1} if is_within_lock_wait else {})
    run_sql(node, f"UPDATE tenant_deletions SET finished_ms = 1, due_ms = 0 {where_clause}")
    run_deletion_job(node)
    assert run_sql(node, f"SELECT id FROM tenant_deletions {where_clause}") == []


@pytest.mark.databases("postgresql", "mssql")
def test_usage_that_is_being_counted_is_counted_once(node, other_nodes, client, monkeypatch):
    monkeypatch.setattr(api, "TIME_BUDGET_SECONDS", 60)
    node.publish()
    create_transaction(client)
    suspend_tenant(node, client)
    counting, paused = pause_publishing_commit(monkeypatch, other_nodes[0])
    deletion = run_in_background(node.admin.delete, get_tenant_path(client))
    wait_until(lambda: node.admin.get(get_tenant_path(client)).data["status"] == "deleting")
    wait_until_blocked(node, deletion)
    paused.commit()
    counting.result()
    assert deletion.result().data["finished_at"]
    assert (count_rows_by_table(node, client), get_daily_usage(node, client)) == (
        {"usage_days": 1},
        [1],
    )


@pytest.mark.databases("sqlite")
def test_a_retry_under_its_key_does_not_delete_a_new_tenant_with_the_slug(node, client):
    suspend_tenant(node, client)
    node.admin.delete(get_tenant_path(client), key=client.slug)
    run_deletion_job(node)
    new_client = node.create_tenant(slug=client.slug, status="suspended")
    assert node.admin.delete(get_tenant_path(client), key=client.slug).id == str(client.tenant_id)
    assert node.admin.get(get_tenant_path(new_client)).data["status"] == "suspended"


@pytest.mark.databases("sqlite")
@pytest.mark.usefixtures("one_step_per_request")
def test_the_command_prompts_first_and_shows_its_progress(node, client):
    def run_delete_command(answer):
        arguments = ["tenant", "delete", client.slug]
        return CliRunner().invoke(main, arguments, answer, node.settings, catch_exceptions=False)

    assert "Suspend it first" in run_delete_command("y\n").stderr
    suspend_tenant(node, client)
    assert (run_delete_command("\n").exit_code, is_deleted(node, client)) == (1, False)
    result = run_delete_command("y\n")
    assert "Deleted 0 of 4 rows." in result.stderr
    assert (result.exit_code, count_rows_by_table(node, client)) == (0, {})
