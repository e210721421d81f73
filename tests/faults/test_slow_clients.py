"""Clients that don't read, or don't finish sending, and limits that span a node's workers."""

import json
import socket
import time
from contextlib import ExitStack, closing

import psutil
import pytest

from tests.faults.servers import Node, begin_post, read_response
from tests.faults.test_load import assert_served, filter_readable
from tests.support import bodies
from tests.support.nodes import ROOT, ServedNode
from tests.support.waiting import TIMEOUT_SECONDS, run_concurrently, wait_until

LARGE = {"metadata": dict.fromkeys(map(str, range(50)), "x" * 4000)}


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture(scope="module")
def large_feed_tenant(deployment):
    """A tenant with more than a page of large events."""
    tenant = deployment.nodes[0].create_tenant()
    for _ in range(45):
        last = tenant.post("/v1/transactions", bodies.build_transaction(**LARGE)).id
    wait_until(lambda: tenant.get(f"/v1/events?record_id={last}").data)
    return tenant


def find_web_worker(node):
    return next(child for child in node.children() if "--parent" not in child.cmdline())


def request_feed_page(stack, tenant):
    connection = stack.enter_context(closing(tenant.node.create_connection()))
    connection.request("GET", "/v1/events", headers={"Authorization": f"Bearer {tenant.api_key}"})
    return connection


def test_unread_pages_defer_further_pages_until_memory_is_released(
    deployment, large_feed_tenant, stack
):
    waiting = [request_feed_page(stack, large_feed_tenant) for _ in range(20)]
    wait_until(lambda: len(filter_readable(waiting)) >= 2)
    assert_served(deployment.nodes[0].create_tenant())
    assert large_feed_tenant.post("/v1/transactions", bodies.build_transaction()).status == 201
    assert (
        len(filter_readable(waiting)) <= 3
    )  # The third may begin while only the first is counted.

    for _ in range(3):
        waiting.remove(first := wait_until(lambda: filter_readable(waiting))[0])
        assert len(read_response(first).text) > 8_000_000


def test_one_tenants_unread_batch_responses_block_no_other_tenant(deployment, stack):
    node = deployment.nodes[0]
    tenant, other = node.create_tenant(), node.create_tenant()
    large = tenant.post("/v1/repairs", bodies.build_repair(**LARGE)).id
    item = {"path": f"/v1/repairs/{large}/complete", "body": {}, "idempotency_key": "complete"}
    batch = {"requests": [item] * 170}
    unread = [stack.enter_context(closing(node.create_connection())) for _ in range(2)]
    for connection in unread:
        begin_post(connection, tenant, "/v1/batch", batch)
    wait_until(lambda: len(filter_readable(unread)) == 2)

    assert_served(other)
    # Both responses are complete, so no request waited for them to time out.
    assert all(len(read_response(connection).text) > 2**25 for connection in unread)


def test_incomplete_bodies_stay_in_their_socket_buffers(deployment, stack):
    node = deployment.nodes[0]
    tenant, worker = node.create_tenant(), find_web_worker(node)
    head = f"POST /v1/receipts HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {tenant.api_key}\r\n"
    partial_request = f"{head}Content-Length: {2**20}\r\n\r\n".encode() + b" " * 900_000
    before = worker.memory_info().rss
    for _ in range(300):
        sender = stack.enter_context(
            socket.create_connection(("127.0.0.1", node.port), TIMEOUT_SECONDS)
        )
        sender.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 2**21)
        sender.setblocking(False)
        sender.send(partial_request)

    other = node.create_tenant()
    assert other.post("/v1/receipts", bodies.build_receipt(*[1] * 1000)).status == 201
    assert_served(tenant)
    assert worker.memory_info().rss - before < 40e6


def test_a_reader_that_is_slow_but_never_silent_gets_its_whole_page(
    deployment, large_feed_tenant, stack, tmp_path
):
    # Scaled down from a 60 s download with a 15 s idle timeout.
    (tmp_path / "sitecustomize.py").write_text(
        "import os, sys\n"
        "get_module = lambda: sys.modules['saas.server.connection']\n"
        "shorten = lambda: setattr(get_module(), 'CLIENT_IDLE_TIMEOUT_SECONDS', 2)\n"
        "os.register_at_fork(after_in_child=shorten)"
    )
    settings = deployment.inspector.settings | {"PYTHONPATH": f"{ROOT}:{tmp_path}"}
    node = stack.enter_context(Node(settings, is_migrated=True))
    response, chunks = request_feed_page(stack, large_feed_tenant.with_node(node)).getresponse(), []
    while chunk := response.read(2**17):
        chunks.append(chunk)
        time.sleep(0.06)
    assert len(json.loads(b"".join(chunks))["data"]) > 40


def test_the_rate_limit_is_shared_by_a_nodes_workers(deployment, stack):
    node = stack.enter_context(
        ServedNode(deployment.inspector.settings, "--workers", "3", is_migrated=True)
    )
    tenant = node.create_tenant(requests_per_second=5)
    wait_until(lambda: len(psutil.Process(node.process.pid).children()) == 4)

    def send_requests():
        headers = {"Connection": "close"}
        return [tenant.get("/v1/stock", headers=headers).status for _ in range(100)]

    started_at = time.monotonic()
    statuses = [
        status
        for thread_statuses in run_concurrently(*[send_requests] * 6)
        for status in thread_statuses
    ]
    assert set(statuses) == {200, 429}
    assert statuses.count(200) <= 5 * (int(time.monotonic() - started_at) + 1) + 1


def test_unread_downloads_of_large_records_use_little_memory(deployment, stack):
    node = stack.enter_context(Node(deployment.inspector.settings, is_migrated=True))
    tenant = deployment.inspector.create_tenant()
    for _ in range(110):  # More than one query returns, and than the socket buffers hold.
        assert tenant.post("/v1/transactions", bodies.build_transaction(**LARGE)).status == 201
    assert tenant.with_node(node).get("/v1/transactions?limit=1").status == 200
    worker = find_web_worker(node)
    rss_before = worker.memory_info().rss

    headers = {"Authorization": f"Bearer {tenant.api_key}"}
    connections = []
    for _ in range(60):
        connection = stack.enter_context(closing(node.create_connection()))
        connection.request("GET", "/v1/transactions?format=csv", headers=headers)
        connections.append(connection)
    responses = [stack.enter_context(connection.getresponse()) for connection in connections]
    assert {response.status for response in responses} == {200}
    assert responses[-1].read().count(b"\r\n") == 111  # Meanwhile the others fill their buffers.
    assert worker.memory_info().rss - rss_before < 100e6
