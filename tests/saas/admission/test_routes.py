"""Every route queries the database under a permit, and releases all that it held."""

import re
import traceback
from datetime import UTC, datetime
from urllib.parse import urlencode

import pytest

from saas.admission import PermitKind, fair_queue
from saas.app import APIS
from saas.http import Access
from tenants import key_cache
from tests.saas.admission.test_context import create_context, is_idle
from tests.saas.console.support import ConsoleClient, get_page_paths, get_route_paths
from tests.support import bodies
from tests.support.clients import CREATED
from tests.support.nodes import LocalNode
from tests.support.race_helpers import is_periodic_thread
from tests.support.receiver import ALLOW_LOOPBACK, Receiver
from tests.support.waiting import TIMEOUT_SECONDS, run_in_background, wait_until

pytestmark = pytest.mark.databases("sqlite")

ENDPOINTS = [endpoint for api in APIS for endpoint in api.endpoints]
ROUTES_WITHOUT_QUERIES = {
    *("console.static", "docs.static", "swagger_ui.show", "get_openapi", "redirect_to_docs"),
    *("health.check_liveness", "list_strategies"),
}


def record_queries(monkeypatch, node):
    """Return a set that gains `(endpoint name, has_permit)` for each query but key lookups."""
    driver, queue, queries = node.service.database.driver, node.service.admission.fair_queue, set()
    send, wsgi_app, names = driver.send, node.app.wsgi_app, []

    def record_endpoint(environ, start_response):
        names[:] = node.app.url_map.bind_to_environ(environ).match()[:1]
        return wsgi_app(environ, start_response)

    def record_query(connection, round_trip):
        files = {frame.f_code.co_filename for frame, _ in traceback.walk_stack(None)}
        if not is_periodic_thread() and key_cache.__file__ not in files:
            queries.add((names[0], queue._connection_count == 1))  # One request runs at a time.
        return send(connection, round_trip)

    monkeypatch.setattr(node.app, "wsgi_app", record_endpoint)
    monkeypatch.setattr(driver, "send", record_query)
    return queries


def call_api_routes(node, webhook_url):
    tenant, today = node.create_tenant(), datetime.now(UTC).date()
    ids = {
        create.table: tenant.post(create.path, create.body(tenant)).id
        for create in bodies.RECORD_TYPE_CASES
    }
    ids["webhooks"] = tenant.post("/v1/webhooks", {"url": webhook_url}).id
    # Deletions go last, as the other routes need what they delete.
    for endpoint in sorted(ENDPOINTS, key=lambda endpoint: endpoint.method == "DELETE"):
        record_id = ids.get(endpoint.path.split("/")[2], "0" * 32)
        path = re.sub("<.*?>", record_id, endpoint.path.replace("<slug>", tenant.slug))
        caller = node.admin if endpoint.access is Access.ADMIN else tenant
        if endpoint.name == "delete_tenant":
            node.configure(tenant, status="suspended")
        if endpoint.method != "GET":
            body = {"url": webhook_url} if path == "/v1/webhooks" else endpoint.example
            responses = [caller.request(endpoint.method, path, body, key=bodies.generate_code())]
        else:
            query = endpoint.example or {}
            query = query | dict.fromkeys(query.keys() & {"from", "to"}, today)
            path += f"?{urlencode(query)}&"
            paths = (
                [path, f"{path}format=csv"]
                if "format" in endpoint.request_schema.fields
                else [path]
            )
            responses = [
                caller.request(action, url_path) for url_path in paths for action in ("GET", "HEAD")
            ]
        assert all(response.status < 500 for response in responses), path


def call_console_routes(node):
    tenant, visitor = node.create_tenant(), ConsoleClient(node)
    visitor.sign_in()
    pages = [visitor.open(path) for path in get_page_paths(node, tenant)]
    for path in set(get_route_paths(node, tenant, "GET")) - set(get_page_paths(node, tenant)):
        assert visitor.open(path).status == 200
    fields = {name: value for page in pages for name, value in page.fields.items()}
    paths = get_route_paths(node, tenant, "POST")
    for path in sorted(paths, key=lambda path: ("sign-" in path, "deletion" in path, path)):
        data = fields | {"name": "Name", "slug": tenant.slug if "deletion" in path else "new"}
        assert visitor.open(path, method="POST", data=data).status < 500, path
    assert node.admin.get(f"/v1/admin/tenants/{tenant.slug}").data["status"] == "deleting"


def test_every_route_holds_a_permit_while_it_queries(fresh_settings, monkeypatch):
    with Receiver() as receiver, LocalNode(fresh_settings | ALLOW_LOOPBACK) as node:
        with monkeypatch.context() as patch:
            queries = record_queries(patch, node)
            call_console_routes(node)
            call_api_routes(node, receiver.url())
            assert [node.admin.get(path).status for path in ("/readyz", "/metrics")] == [200] * 2
        assert is_idle(node.service.admission)
    assert {name for name, has_permit in queries if not has_permit} == set()
    assert node.app.view_functions.keys() - {name for name, _ in queries} == ROUTES_WITHOUT_QUERIES


def test_a_queued_write_waits_if_responses_fill_the_budget_meanwhile(node, client, monkeypatch):
    """Otherwise every write in the queue could add a response of up to 32 MiB."""
    monkeypatch.setattr(fair_queue, "_is_blocked", lambda permit, now: False)
    controller = node.service.admission
    budget, flow = controller.write_responses, controller.fair_queue.activate_flow(client.tenant_id)
    with create_context(controller, client.tenant_id) as earlier:
        earlier.admit(PermitKind.WRITE, body_bytes=10**6)
        write = run_in_background(client.post, "/v1/transactions", bodies.build_transaction())
        wait_until(lambda: flow.long_waiter_count)
        release_memory = earlier.charge_memory(budget, 40 * 2**20)
    try:
        wait_until(lambda: budget._wait_queues or write.done())
        assert not write.done()
    finally:
        release_memory()
    assert write.result(TIMEOUT_SECONDS).outcome == CREATED
