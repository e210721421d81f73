"""What happens between a change's read and its commit. No worker runs here."""

from functools import partial

import pytest

from tests.saas.webhooks.support import Webhook, post_transaction
from tests.support.clients import REPLAYED, UPDATED
from tests.support.race_helpers import before_next_commit, run_sql
from tests.support.waiting import run_concurrently

pytestmark = pytest.mark.databases("postgresql", "mssql")


def set_status(client, table, status):
    sql = f"UPDATE {table} SET status = '{status}' WHERE tenant_id = {client.tenant_id}"
    run_sql(client.node, sql)


def prepare_change(client, hook, name):
    """Set up the endpoint for the change `name`, and return a function that sends it."""
    (delivery,) = hook.get_deliveries()
    if name == "enable":
        set_status(client, "webhook_endpoints", "disabled")
    if name == "resend":
        set_status(client, "webhook_deliveries", "failed")
        name = f"deliveries/{delivery['id']}/resend"
    if name == "delete":
        return lambda node: client.with_node(node).delete(hook.path)
    return lambda node: client.with_node(node).post(f"{hook.path}/{name}")


@pytest.fixture
def hook(node, client):
    hook = Webhook(client, "http://127.0.0.1:9/hooks")
    post_transaction(client)
    node.publish()
    return hook


@pytest.mark.parametrize("name", ["delete", "rotate-secret", "resend"])
def test_a_paused_change_does_not_block_the_feed(
    node, strict_node, client, hook, monkeypatch, name
):
    def create_and_publish():
        post_transaction(client)
        node.publish()

    send = prepare_change(client, hook, name)
    before_next_commit(monkeypatch, strict_node, create_and_publish)
    assert send(strict_node).outcome == UPDATED
    assert node.count(client, "feed_chunks") == node.count(client, "webhook_deliveries") == 2


@pytest.mark.parametrize(
    ("name", "outcome"),
    [("delete", (404, "not_found")), ("enable", REPLAYED), ("resend", REPLAYED)],
)
def test_a_change_that_a_concurrent_request_has_just_made_is_not_made_again(
    node, strict_node, client, hook, monkeypatch, name, outcome
):
    send = prepare_change(client, hook, name)
    before_next_commit(monkeypatch, strict_node, partial(send, node))
    assert send(strict_node).outcome == outcome


def test_a_resend_does_not_enable_what_was_just_disabled(node, client, hook, monkeypatch):
    send = prepare_change(client, hook, "resend")
    disable = partial(set_status, client, "webhook_endpoints", "disabled")
    before_next_commit(monkeypatch, node, disable)
    assert send(node).outcome == (409, "invalid_state")
    assert client.get(hook.path).data["status"] == "disabled"


def test_a_rotation_keeps_the_secret_that_a_concurrent_request_has_just_made(
    node, strict_node, client, hook, monkeypatch
):
    send, concurrent_secrets = prepare_change(client, hook, "rotate-secret"), []
    before_next_commit(
        monkeypatch, strict_node, lambda: concurrent_secrets.append(send(node).data["secret"])
    )
    newest = send(strict_node).data["secret"]
    (row,) = node.read_rows(client, "webhook_endpoints")
    assert [row["secret"], *row["old_secrets"].split()] == [
        newest,
        *concurrent_secrets,
        hook.secret,
    ]


def test_one_nodes_rotations_are_serialized(node, client, hook, monkeypatch):
    monkeypatch.setattr("backends.sql.database.MAX_ATTEMPTS", 1)
    send = partial(prepare_change(client, hook, "rotate-secret"), node)
    responses = run_concurrently(*[send] * 20)
    assert {response.outcome for response in responses} == {UPDATED}
