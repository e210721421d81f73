"""The envelope, the problem documents, the headers and the log."""

import re

import pytest

from saas.records.transactions.operations import CreateTransaction
from tests.support.bodies import build_transaction, parametrize_all_creates
from tests.support.clients import Client
from tests.support.nodes import LocalNode, build_settings_env
from tests.support.stores import find_free_port

PATH = "/v1/transactions"
TIMING = r"lock;dur=[\d.]+, db;dur=[\d.]+, total;dur=[\d.]+"


@parametrize_all_creates
def test_created_and_replayed(tenant, strategy, create):
    body = create.body(tenant)
    created, retry = tenant.post(create.path, body), tenant.post(create.path, body)

    for response, result, is_new in ((created, "created", True), (retry, "replayed", False)):
        envelope = {
            "result": result,
            "is_new": is_new,
            "request_id": response.headers["X-Request-ID"],
        }
        envelope |= {} if is_new else {"matched_by": "content"}
        assert response.json == envelope | {"data": created.data}
        assert re.fullmatch(TIMING, response.headers["Server-Timing"])
        assert response.headers.get("Idempotent-Replayed") == (None if is_new else "true")
    assert created.headers["Lock-Strategy"] == strategy
    assert tenant.get(created.headers["Location"]).data == created.data
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", created.data["created_at"])


def test_every_error_is_a_problem_document(node, client):
    body = build_transaction()
    client.post(PATH, body)
    suspended = node.create_tenant(status="suspended")
    responses = {
        (400, "malformed_json", "invalid"): client.post(PATH, b"{"),
        (401, "unauthorized", "invalid"): Client(node, None).post(PATH, body),
        (403, "tenant_suspended", "invalid"): suspended.post(PATH, body),
        (404, "not_found", "invalid"): client.get("/v1/nothing"),
        (405, "method_not_allowed", "invalid"): client.delete(PATH),
        (409, "transaction_mismatch", "conflict"): client.post(PATH, body | {"amount": 1}),
        (413, "body_too_large", "invalid"): client.post(PATH, b" " * 2**21),
        (422, "invalid_fields", "invalid"): client.post(PATH, {}),
    }
    for (status, code, result), response in responses.items():
        problem = response.json
        assert (response.status, response.headers["Content-Type"]) == (
            status,
            "application/problem+json",
        )
        assert (problem["status"], problem["code"], problem["result"]) == (status, code, result)
        assert (problem["is_new"], problem["request_id"]) == (
            False,
            response.headers["X-Request-ID"],
        )
        assert problem["type"] == f"urn:oncegate:problem:{code}"
        assert all(problem[name] for name in ("title", "detail"))
        assert ("Server-Timing" in response.headers) == (status not in (404, 405))
    assert responses[401, "unauthorized", "invalid"].headers["WWW-Authenticate"] == "Bearer"
    assert "POST" in responses[405, "method_not_allowed", "invalid"].headers["Allow"]


@pytest.mark.parametrize(
    ("request_id", "is_kept"), [("abc-1.2", True), ("a b", False), ("x" * 129, False)]
)
def test_a_valid_request_id_is_kept(client, request_id, is_kept):
    used = client.get("/healthz", headers={"X-Request-ID": request_id}).headers["X-Request-ID"]
    assert used == request_id if is_kept else re.fullmatch("[0-9a-f]{32}", used)


def test_each_request_logs_one_line_without_body_or_secret(client, log):
    log()
    created = client.post(
        PATH, build_transaction(order_number='A"1', metadata={"card": "4242"}), key="k3y"
    )
    client.get(f"/v1/repairs/{client.api_key}")
    write, read = log()

    assert re.fullmatch(r"[\dT:-]+\.\d{3}Z", write["time"])
    expected = {
        "request_id": created.json["request_id"],
        "tenant": client.slug,
        "business_key": 'S1/A"1',
        "result": "created",
        "strategy": "applock",
    }
    assert expected.items() <= write.items()
    assert write["total_ms"] >= write["database_ms"] > 0 <= write["lock_wait_ms"]
    assert read["status"] == 404
    assert not any(secret in str([write, read]) for secret in ("card", "k3y", client.api_key))


def test_a_fault_is_logged_with_its_location_and_not_disclosed(client, log, monkeypatch):
    def decide(self, state):
        raise KeyError(self.content["payment_method"])

    monkeypatch.setattr(CreateTransaction, "decide", decide)
    failed = client.post(PATH, build_transaction(payment_method="secret"))
    assert (failed.outcome, failed.json["result"]) == ((500, "internal_error"), "failed")
    assert "KeyError" not in failed.text
    cause = log()[-1]["cause"]
    assert cause.startswith("KeyError at http/test_results.py:")
    assert "secret" not in cause


@pytest.mark.parametrize("scheme", ["postgresql", "mssql+pymssql"])
def test_an_unreachable_database_is_503(scheme, log, request):
    unreachable_node = LocalNode(
        build_settings_env(f"{scheme}://user:hunter2@127.0.0.1:{find_free_port()}/db")
    )
    request.addfinalizer(unreachable_node.service.close)
    client = Client(unreachable_node, "og_" + "0" * 64)
    assert client.get("/healthz").status == 200
    for response in (client.get("/readyz"), client.post(PATH, build_transaction())):
        assert (response.outcome, response.headers["Retry-After"]) == (
            (503, "database_unavailable"),
            "1",
        )
        assert "127.0.0.1" not in response.text
    lines = log()
    assert "refused" in lines[-1]["cause"]
    assert "hunter2" not in str(lines)


def test_the_root_redirects_to_the_docs(client):
    assert client.get("/").headers["Location"] == "/docs/"
