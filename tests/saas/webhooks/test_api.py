"""Registering and managing endpoints. No worker runs here."""

import subprocess
import sys
from functools import partial

import pytest

from saas.webhooks import store
from saas.webhooks.api import api
from tests.saas.webhooks.support import Webhook, post_transaction
from tests.support.clients import CREATED, REPLAYED, UPDATED
from tests.support.nodes import build_process_environment
from tests.support.waiting import run_concurrently

URL = "http://127.0.0.1:9/hooks"
single_database = pytest.mark.databases("sqlite")


def register_webhook(client, url=URL, **fields):
    return client.post("/v1/webhooks", {"url": url, **fields})


def test_the_secret_is_shown_once_and_no_event_is_made(node, client):
    response = register_webhook(
        client, event_types=["Repair.Created", "repair.created", "receipt.voided"]
    )
    created = response.data
    assert response.outcome == CREATED
    assert response.headers["Cache-Control"] == "no-store"
    assert created.pop("secret").startswith("whsec_")
    assert created["event_types"] == ["repair.created", "receipt.voided"]
    assert (created["url"], created["status"]) == (URL, "enabled")
    assert client.get(f"/v1/webhooks/{created['id']}").data == created
    assert client.get_all("/v1/webhooks") == [created]
    assert node.read_events(client) == []


def test_endpoints_are_listed_newest_first_across_pages(client):
    ids = [register_webhook(client, f"{URL}/{n}").id for n in range(3)]
    assert [record["id"] for record in client.get_all("/v1/webhooks?limit=2")] == ids[::-1]


def test_a_url_is_registered_once_in_any_spelling(node, client, dns_records):
    dns_records["hooks.test"] = ["127.0.0.1"]
    first = register_webhook(client, "http://hooks.test/")
    for same in ("http://hooks.test", " HTTP://Hooks.Test:80/a/.. "):
        response = register_webhook(client, same)
        assert response.outcome == (409, "webhook_url_taken")
        assert response.json["existing_id"] == first.id
    assert register_webhook(node.create_tenant(), "http://hooks.test/").outcome == CREATED


def _run_before_insert(monkeypatch, concurrent_action):
    """Run `concurrent_action` once, between a registration's read and its insert."""
    new_row, pending = store.generate_row_identity, [concurrent_action]

    def run_pending_and_generate():
        while pending:
            pending.pop()()
        return new_row()

    monkeypatch.setattr(store, "generate_row_identity", run_pending_and_generate)


@pytest.mark.databases("postgresql", "mssql")
def test_the_unique_index_rejects_a_concurrent_duplicate_url(client, monkeypatch):
    _run_before_insert(monkeypatch, partial(register_webhook, client))
    assert register_webhook(client).outcome == (409, "webhook_url_taken")
    assert len(client.get_all("/v1/webhooks")) == 1


@pytest.mark.databases("postgresql", "mssql")
def test_the_unique_index_enforces_the_limit_under_concurrency(client, monkeypatch):
    monkeypatch.setattr(store, "MAX_ENDPOINTS", 1)
    _run_before_insert(monkeypatch, partial(register_webhook, client, f"{URL}/other"))
    assert register_webhook(client).outcome == (409, "too_many_webhooks")


def test_a_burst_of_registrations_stops_at_the_limit(client):
    urls = [f"{URL}/{n}" for n in range(store.MAX_ENDPOINTS + 3)]
    responses = run_concurrently(*(partial(register_webhook, client, url) for url in urls))
    created = [response for response in responses if response.outcome == CREATED]
    assert len(created) == store.MAX_ENDPOINTS
    assert {response.outcome for response in responses} == {CREATED, (409, "too_many_webhooks")}
    client.delete(f"/v1/webhooks/{created[0].id}")
    assert register_webhook(client).outcome == CREATED


def test_a_deleted_endpoint_is_gone_and_frees_its_url(node, client):
    path = Webhook(client, URL).path
    response = client.delete(path)
    assert (response.outcome, response.data["status"]) == (UPDATED, "deleted")
    assert client.get(path).status == client.delete(path).status == 404
    assert client.post(f"{path}/enable").status == 404
    assert client.get_all("/v1/webhooks") == []
    (row,) = node.read_rows(client, "webhook_endpoints")
    assert row["secret"] == row["url"] == ""
    assert register_webhook(client).outcome == CREATED


def test_changes_that_are_already_applied_are_replayed(node, client):
    hook = Webhook(client, URL)
    post_transaction(client)
    node.publish()
    (delivery,) = hook.get_deliveries()
    assert client.post(f"{hook.path}/enable").outcome == REPLAYED
    assert hook.resend(delivery).outcome == REPLAYED


@pytest.mark.parametrize(
    "endpoint",
    [endpoint for endpoint in api.endpoints if "<id>" in endpoint.path],
    ids=lambda endpoint: endpoint.name,
)
def test_another_tenants_ids_are_not_found(node, client, endpoint):
    hook, other_client = Webhook(client, URL), node.create_tenant()
    post_transaction(client)
    node.publish()
    (delivery,) = hook.get_deliveries()
    before = (
        node.read_rows(client, "webhook_endpoints"),
        node.read_rows(client, "webhook_deliveries"),
    )
    path = endpoint.path.replace("<delivery_id>", delivery["id"])

    assert other_client.request(endpoint.method, path.replace("<id>", hook.id)).status == 404
    assert other_client.request(endpoint.method, path.replace("<id>", "nonsense")).status == 404
    assert other_client.get_all("/v1/webhooks") == []
    assert Webhook(other_client, URL).resend(delivery).status == 404
    assert (
        node.read_rows(client, "webhook_endpoints"),
        node.read_rows(client, "webhook_deliveries"),
    ) == before
    assert client.request(endpoint.method, path.replace("<id>", hook.id)).status == 200


@single_database
def test_malformed_urls_are_rejected(client, dns_records):
    dns_records["hooks.test"] = ["127.0.0.1"]
    hosts = ["", ":80", "hooks.test:0", "hooks.test:65536", "hooks.test:x", "[::1", "[x]", "[]"]
    hosts += ["a..test", "a" * 64 + ".test", "hooks%2etest", "[fe80::1%25lo]", "a@", "[::1]@"]
    hosts += ["hooks.test\\@hooks.test", "hooks .test", "hooks.test\r\nX: y", "xn--", "\u202e.test"]
    urls = [f"http://{host}/" for host in hosts]
    urls += [None, 5, [], "", "hooks.test", "//hooks.test", "ftp://hooks.test/", "file:///etc"]
    urls += ["http:hooks.test", "http:/hooks.test", "http:///hooks.test", "http:////hooks.test"]
    urls += ["http://hooks.test/#x", "http://hooks.test/\0a", "http://hooks.test/" + "a" * 2000]
    for url in urls:
        response = register_webhook(client, url)
        assert (response.status, list(response.json.get("errors", ()))) == (422, ["url"]), url


@single_database
def test_unknown_event_types_and_filters_are_rejected(client):
    for types in (["repair.exploded"], [], "repair.created", [None], [["repair.created"]]):
        assert list(register_webhook(client, event_types=types).json["errors"]) == ["event_types"]
    assert client.get(f"{Webhook(client, URL).path}/deliveries?status=lost").status == 422


def test_a_url_keeps_its_text_but_hides_its_password(client, dns_records):
    dns_records["xn--bcher-kva.test"] = ["127.0.0.1"]
    created = register_webhook(client, "https://me:hunter2@bücher.test/a%2Fb/it's?q=%26&é").data
    assert created["url"] == "https://me:***@xn--bcher-kva.test/a%2Fb/it's?q=%26&%C3%A9"
    assert client.get_all("/v1/webhooks")[0]["url"] == created["url"]


@single_database
def test_an_international_host_is_lowercased(client, dns_records):
    dns_records["my_hooks.xn--bcher-kva.test"] = ["127.0.0.1"]
    webhook = register_webhook(client, "https://My_Hooks.bücher.test/A").data
    assert webhook["url"] == "https://my_hooks.xn--bcher-kva.test/A"


def test_web_workers_do_not_import_the_http_client():
    check = "import sys, saas.app, saas.cli; sys.exit('aiohttp' in sys.modules)"
    subprocess.run([sys.executable, "-c", check], env=build_process_environment({}), check=True)
