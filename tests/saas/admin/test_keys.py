import re
from functools import partial

import pytest

from backends.sql.ids import get_time_ms
from saas.app import APIS
from saas.http import authentication
from saas.http.api import Access
from saas.values.times import format_timestamp
from tenants.callers import SCOPES, STORE_SCOPES
from tenants.key_usage import PRECISION_MS, KeyUsageRecorder
from tests.saas.admin.lifecycle.support import call_with_past_clock
from tests.support.bodies import build_repair, build_transaction, generate_code
from tests.support.clients import CREATED, REPLAYED, Client
from tests.support.waiting import run_concurrently, wait_until

FORBIDDEN = (403, "forbidden")
ENDPOINTS = [endpoint for api in APIS for endpoint in api.endpoints if not endpoint.is_batch]
# Written out, so that an endpoint which is declared in the wrong area fails here.
SCOPE_AREA_BY_PATH = {
    **dict.fromkeys(["transactions", "refunds", "totals"], "payments"),
    **dict.fromkeys(["receipts", "corrections", "putaways", "movements", "stock"], "warehouse"),
    **{name: name for name in ("repairs", "claims", "events", "webhooks", "audit")},
}
EVENT_ROUTING_ENDPOINTS = {"create_webhook", "enable_webhook", "resend_delivery"}
single_database = pytest.mark.databases("sqlite")


def get_keys_path(client):
    return f"/v1/admin/tenants/{client.slug}/keys"


def issue_api_key(client, **limits):
    """Return a client with the new key, and the key's id."""
    key = client.node.admin.post(get_keys_path(client), limits).data
    return Client(client.node, key["api_key"], client.slug, client.tenant_id), key["id"]


def issue_admin_key(node, **options):
    key = node.admin.post("/v1/admin/keys", {"name": generate_code(), **options}).data
    return Client(node, key.pop("admin_key")), key


def call_endpoint(caller, endpoint):
    return caller.request(endpoint.method, re.sub("<.*?>", "0", endpoint.path), {})


@single_database
def test_each_endpoint_requires_its_own_scope_and_no_other(client):
    client_with_scope = {scope: issue_api_key(client, scopes=[scope])[0] for scope in SCOPES}
    others = {
        granted_scope: issue_api_key(
            client,
            scopes=[excluded_scope for excluded_scope in SCOPES if excluded_scope != granted_scope],
        )[0]
        for granted_scope in SCOPES
    }
    for endpoint in (endpoint for endpoint in ENDPOINTS if endpoint.access is Access.TENANT):
        permission = "read" if endpoint.method == "GET" else "write"
        scope = f"{SCOPE_AREA_BY_PATH[endpoint.path.split('/')[2]]}:{permission}"
        rejected = call_endpoint(others[scope], endpoint)
        assert (rejected.outcome, scope in rejected.json["detail"]) == (FORBIDDEN, True)
        is_forbidden = call_endpoint(client_with_scope[scope], endpoint).status == 403
        assert is_forbidden == (endpoint.name in EVENT_ROUTING_ENDPOINTS), endpoint.path


@single_database
@pytest.mark.parametrize("name", sorted(EVENT_ROUTING_ENDPOINTS))
def test_routing_events_to_a_url_also_requires_events_read(client, name):
    (endpoint,) = (endpoint for endpoint in ENDPOINTS if endpoint.name == name)
    scopes = ["webhooks:write", "events:read"]
    response = call_endpoint(issue_api_key(client, scopes=scopes[:1])[0], endpoint)
    assert response.outcome == FORBIDDEN
    assert "events:read" in response.json["detail"]
    assert call_endpoint(issue_api_key(client, scopes=scopes)[0], endpoint).status in (404, 422)

    path = endpoint.path.replace("<", "{").replace(">", "}")
    operation = client.get("/openapi.json").json["paths"][path]["post"]
    assert operation["security"] == [{"tenant": scopes}]
    assert "`events:read`" in operation["description"]


def test_a_batch_rejects_only_the_items_that_are_out_of_scope(node, client):
    pos_client, _ = issue_api_key(client, scopes=["payments:write"])
    items = [("transactions", build_transaction()), ("repairs", build_repair())]
    requests = [{"method": "POST", "path": f"/v1/{path}", "body": body} for path, body in items]
    sale, repair_result = pos_client.post("/v1/batch", {"requests": requests}, key="k").json[
        "results"
    ]
    assert (sale["status"], repair_result["status"], repair_result["code"]) == (201, *FORBIDDEN)
    assert (node.count(client, "transactions"), node.count(client, "repairs")) == (1, 0)


@single_database
def test_a_key_that_may_not_write_cannot_consume_an_idempotency_key(client):
    reader, _ = issue_api_key(client, scopes=["events:read"])
    batch = {"requests": [{"path": "/v1/transactions", "body": build_transaction()}]}
    assert reader.post("/v1/batch", batch, key="job-1").json["results"][0]["status"] == 403
    assert client.post("/v1/transactions", build_transaction(), key="job-1").outcome == CREATED


@single_database
def test_an_idempotency_key_does_not_expose_another_keys_response(client):
    pos_client, _ = issue_api_key(client, scopes=["payments:write"])
    body = build_repair()
    assert client.post("/v1/repairs", body, key="job-1").outcome == CREATED
    assert pos_client.post("/v1/repairs", body, key="job-1").outcome == FORBIDDEN


@single_database
@pytest.mark.parametrize(
    ("options", "field"),
    [
        ({"scopes": []}, "scopes"),
        ({"scopes": "payments:write"}, "scopes"),
        ({"scopes": ["payments"]}, "scopes"),
        ({"scopes": ["admin:write"]}, "scopes"),
        ({"scope": ["payments:write"]}, "scope"),
        ({"store_codes": []}, "store_codes"),
        ({"store_codes": ""}, "store_codes"),
        ({"store_codes": "S1"}, "store_codes"),
        ({"store_codes": ["S1", " "]}, "store_codes"),
        ({"store_codes": ["S1", None]}, "store_codes"),
        ({"store_codes": ["S1\nS2"]}, "store_codes"),
        ({"store_codes": list(range(101))}, "store_codes"),
        ({"store_codes": ["S1"], "scopes": ["payments:read", "events:read"]}, "scopes"),
        ({"store_code": "S1"}, "store_code"),
        ({"expires_at": "2020-01-01T00:00:00Z"}, "expires_at"),
        ({"expires_at": "2999-01-01T00:00:00"}, "expires_at"),
    ],
)
def test_limits_that_are_not_understood_issue_no_key(node, client, options, field):
    assert list(node.admin.post(get_keys_path(client), options).json["errors"]) == [field]
    assert node.count(client, "api_keys") == 1


def test_a_key_lists_its_limits_in_canonical_form(node, client):
    scopes = [" Payments:Write", "repairs:read", "payments:write"]
    issue_api_key(client, name="Caisse nº 3", scopes=scopes, expires_at="2999-01-01T08:00:00+08:00")
    listed_keys = [
        (k["name"], k["scopes"], k["expires_at"]) for k in node.admin.get_all(get_keys_path(client))
    ]
    assert listed_keys == [
        ("Caisse nº 3", ["repairs:read", "payments:write"], "2999-01-01T00:00:00.000Z"),
        (None, None, None),
    ]


def test_store_codes_are_normalized_and_imply_the_payments_scopes(node, client):
    store_client, key_id = issue_api_key(client, store_codes=[" ｓ1", "S1", 7, "Café, Nord"])
    expected = {"store_codes": ["7", "CAFÉ, NORD", "S1"], "scopes": list(STORE_SCOPES)}
    listed_key, first_key = node.admin.get_all(get_keys_path(client))
    entry = node.admin.get(f"/v1/admin/tenants/{client.slug}/audit").data[0]
    assert (listed_key["id"], first_key["store_codes"]) == (key_id, None)
    assert expected.items() <= listed_key.items()
    assert expected.items() <= entry["details"].items()
    assert "for stores 7, CAFÉ, NORD, S1 issued" in entry["summary"]
    get_caller = node.service.key_cache.get_caller
    assert get_caller(store_client.api_key).store_codes == set(expected["store_codes"])
    assert get_caller(client.api_key).store_codes is None
    assert store_client.get("/v1/events").outcome == FORBIDDEN


@single_database
def test_a_key_that_is_cached_still_expires(client, monkeypatch):
    end = get_time_ms() + 60_000
    temporary, _ = issue_api_key(client, expires_at=format_timestamp(end))
    assert temporary.get("/v1/stock").status == 200
    monkeypatch.setattr(authentication, "get_time_ms", lambda: end)
    rejected = temporary.get("/v1/stock")
    assert (rejected.status, rejected.json["detail"]) == (
        401,
        f"The key expired at {format_timestamp(end)}.",
    )


def test_only_a_key_that_was_used_has_a_last_use(node, client):
    used, _ = issue_api_key(client)
    before = format_timestamp(get_time_ms())
    used.get("/v1/stock")
    wait_until(lambda: node.admin.get_all(get_keys_path(client))[0]["last_used_at"])
    last, never = (key["last_used_at"] for key in node.admin.get_all(get_keys_path(client)))
    assert (last >= before, never) == (True, None)


@single_database
def test_a_slow_worker_does_not_set_the_last_use_back(node, client, monkeypatch):
    caller, now = node.service.key_cache.get_caller(client.api_key), get_time_ms()
    for time_ms in (now, now - PRECISION_MS):
        monkeypatch.setattr("tenants.key_usage.get_time_ms", lambda time_ms=time_ms: time_ms)
        worker = KeyUsageRecorder(node.service.database)
        worker.record_use(caller)
        worker.close()
    assert node.admin.get_all(get_keys_path(client))[0]["last_used_at"] == format_timestamp(now)


def test_uses_that_are_stored_together_each_reach_their_own_key(node, monkeypatch):
    monkeypatch.setattr("tenants.key_usage.KEYS_PER_COMMIT", 2)
    clients, (admin, key) = [node.create_tenant() for _ in range(3)], issue_admin_key(node)
    directory, worker = node.service.key_cache, KeyUsageRecorder(node.service.database)
    callers = [directory.get_caller(tenant_client.api_key) for tenant_client in clients]
    for time_ms, caller in enumerate([*callers, directory.get_admin(admin.api_key)], 10**12):
        monkeypatch.setattr("tenants.key_usage.get_time_ms", lambda time_ms=time_ms: time_ms)
        worker.record_use(caller)
    worker.close()
    keys = [node.admin.get_all(get_keys_path(tenant_client))[0] for tenant_client in clients]
    keys += [
        listed_key
        for listed_key in node.admin.get_all("/v1/admin/keys")
        if listed_key["id"] == key["id"]
    ]
    assert [listed_key["last_used_at"] for listed_key in keys] == [
        format_timestamp(10**12 + n) for n in range(4)
    ]


def test_events_name_their_own_key_even_when_they_share_a_commit(node, client):
    tills = {f"Till {n}": issue_api_key(client, name=f"Till {n}") for n in range(6)}

    def post_transaction(name):
        return tills[name][0].post("/v1/transactions", build_transaction(order_number=name))

    responses = run_concurrently(*(partial(post_transaction, name) for name in tills))
    assert {response.outcome for response in responses} == {CREATED}
    actors = {event["data"]["order_number"]: event["actor"] for event in node.read_events(client)}
    assert actors == {name: {"id": key[1], "name": name} for name, key in tills.items()}


@single_database
def test_a_read_only_admin_reads_everything_and_changes_nothing(node):
    support, _ = issue_admin_key(node, read_only=True)
    assert support.get("/metrics").status == 200
    for endpoint in (endpoint for endpoint in ENDPOINTS if endpoint.access is Access.ADMIN):
        reads = endpoint.method == "GET" and not endpoint.path.endswith("/export")
        assert (call_endpoint(support, endpoint).status != 403) == reads, endpoint.path


def test_a_named_admin_is_audited_and_cannot_manage_admin_keys(node, client):
    admin, key = issue_admin_key(node)
    assert admin.post(get_keys_path(client), {}).outcome == CREATED
    entry = node.admin.get(f"/v1/admin/tenants/{client.slug}/audit").data[0]
    assert entry["actor"] == {"id": key["id"], "name": key["name"]}
    assert admin.post("/v1/admin/keys", {"name": generate_code()}).outcome == FORBIDDEN
    assert admin.delete(f"/v1/admin/keys/{key['id']}").outcome == FORBIDDEN


def test_a_revoked_admin_key_is_rejected_on_every_node_and_frees_its_name(node, other_nodes):
    admin, key = issue_admin_key(node)
    wait_until(lambda: admin.with_node(other_nodes[0]).get("/v1/admin/tenants").status == 200)
    assert node.admin.delete(f"/v1/admin/keys/{key['name'].lower()}").data["revoked_at"]
    assert node.admin.delete(f"/v1/admin/keys/{key['id']}").outcome == REPLAYED
    assert admin.get("/v1/admin/tenants").status == 401
    wait_until(lambda: admin.with_node(other_nodes[0]).get("/v1/admin/tenants").status == 401)
    assert issue_admin_key(node, name=key["name"])[0].get("/v1/admin/tenants").status == 200


def test_nodes_that_race_for_a_name_issue_one_admin_key(other_nodes):
    body = {"name": generate_code()}
    responses = run_concurrently(
        *(partial(other_node.admin.post, "/v1/admin/keys", body) for other_node in other_nodes)
    )
    assert (
        sorted(response.outcome for response in responses) == [CREATED] + [(409, "name_taken")] * 4
    )


@single_database
@pytest.mark.parametrize("name", ["The Command Line", "the main admin key"])
def test_an_admin_key_cannot_impersonate_another_actor(node, name):
    assert node.admin.post("/v1/admin/keys", {"name": name}).outcome == (409, "name_taken")


@pytest.mark.databases("sqlite")
def test_a_name_revokes_the_active_key_despite_clock_skew(node, monkeypatch):
    name = generate_code()
    node.admin.post("/v1/admin/keys", {"name": name})
    node.admin.delete(f"/v1/admin/keys/{name}")
    active_key = call_with_past_clock(
        monkeypatch, 1, lambda: node.admin.post("/v1/admin/keys", {"name": name})
    )
    assert node.admin.delete(f"/v1/admin/keys/{name}").id == active_key.id
    assert Client(node, active_key.data["admin_key"]).get("/v1/admin/keys").status == 401
