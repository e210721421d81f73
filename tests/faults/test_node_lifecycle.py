"""Node shutdown, and the lifecycle of its child processes."""

import socket
from contextlib import closing
from http.client import HTTPResponse

import pytest

from config.gunicorn import keepalive
from tests.faults.locks import stall_inserts
from tests.faults.servers import Node, begin_post, has_ended, read_response
from tests.support import bodies
from tests.support.clients import CREATED, ApiResponse
from tests.support.nodes import LocalNode, build_settings_env
from tests.support.race_helpers import count_lock_waiters
from tests.support.waiting import TIMEOUT_SECONDS, wait_until


@pytest.fixture
def node(postgres):
    """On a database where no other background worker runs."""
    with LocalNode(build_settings_env(postgres.create_database())) as node:
        yield node


@pytest.fixture
def served(node):
    with Node(node.settings) as served:
        yield served


def is_port_closed(served):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", served.port)) != 0


def assert_clean_exit(served, children):
    assert served.process.wait(TIMEOUT_SECONDS) == 0
    assert all(map(has_ended, children))
    assert list(served.temp_directory.iterdir()) == []
    assert "Traceback" not in served.output


@pytest.mark.parametrize(
    "stop", [Node.press_ctrl_c, lambda node: node.process.terminate()], ids=["ctrl-c", "sigterm"]
)
def test_a_stopping_node_finishes_the_request_in_flight_and_leaves_nothing(node, served, stop):
    tenant = served.create_tenant(lock_wait_ms=60_000)
    tenant.post("/v1/repairs", bodies.build_repair())
    wait_until(lambda: tenant.get("/v1/events").data)
    children = served.children()
    assert len(children) == 2
    with closing(served.create_connection()) as connection:
        with stall_inserts(node, "transactions"):
            begin_post(connection, tenant, "/v1/transactions", bodies.build_transaction())
            wait_until(lambda: count_lock_waiters(node, "advisory"))
            stop(served)
            wait_until(lambda: is_port_closed(served))
            assert not any(map(has_ended, children))
        assert read_response(connection).outcome == CREATED
        assert_clean_exit(served, children)


def test_an_idle_node_stops_without_waiting_for_kept_alive_clients(node):
    # With this keep-alive, a node that waited for clients would exceed the test's timeout.
    settings = node.settings | {"GUNICORN_CMD_ARGS": f"--keep-alive {keepalive + TIMEOUT_SECONDS}"}
    with Node(settings) as served, closing(served.create_connection()) as connection:
        connection.request("GET", "/healthz")
        assert read_response(connection).headers["Connection"] == "keep-alive"
        children = served.children()
        served.press_ctrl_c()
        assert_clean_exit(served, children)


class StartingNode(Node):
    def is_ready(self):
        return self.children()


def test_ctrl_c_stops_a_node_whose_workers_are_still_starting(node):
    with StartingNode(node.settings) as served:
        children = served.children()
        served.press_ctrl_c()
        assert_clean_exit(served, children)


def test_killed_workers_restart_and_none_outlives_a_killed_master(served):
    tenant, killed = served.create_tenant(), [served.find_background_worker(), *served.children()]
    for child in set(killed):
        child.kill()
    wait_until(lambda: all(map(has_ended, killed)))
    assert tenant.post("/v1/transactions", bodies.build_transaction()).outcome == CREATED
    wait_until(lambda: tenant.get("/v1/events").data)

    children = {served.find_background_worker(), *served.children()}
    assert len(children) == 2
    served.process.kill()
    wait_until(lambda: all(map(has_ended, children)))
    assert is_port_closed(served)


MALFORMED_REQUESTS = {
    "long URL": (f"GET /healthz?hunter2{'a' * 9000} HTTP/1.1\r\nHost: a", "URL is too long"),
    "long header": (f"GET / HTTP/1.1\r\nHost: a\r\nA: hunter2{'a' * 70_000}", "headers are too"),
    "many headers": ("GET / HTTP/1.1\r\nHost: a" + "\r\nA: hunter2" * 200, "headers are too"),
    "request line": ("hunter2", "request line"),
    "HTTP version": ("GET /hunter2 HTTP/9.9\r\nHost: a", "request line"),
    "header name": ("GET / HTTP/1.1\r\nHost: a\r\nhunter2 name: 1", "header"),
    "no Host": ("GET /hunter2 HTTP/1.1", "Host header"),
    "invalid Host": ("GET / HTTP/1.1\r\nHost: hunter2 b", "Host header"),
    "length": ("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: hunter2", "header"),
}


@pytest.mark.parametrize(("head", "cause"), MALFORMED_REQUESTS.values(), ids=MALFORMED_REQUESTS)
def test_a_request_that_is_not_valid_http_gets_a_problem_document(deployment, head, cause):
    served = deployment.nodes[0]
    with socket.create_connection(("127.0.0.1", served.port), TIMEOUT_SECONDS) as connection:
        connection.sendall(f"{head}\r\n\r\n".encode())
        with HTTPResponse(connection) as http_response:
            http_response.begin()
            response = ApiResponse(
                http_response.status, http_response.headers, http_response.read().decode()
            )

    assert response.headers["Content-Type"] == "application/problem+json"
    assert response.outcome == (400, "bad_request")
    assert cause in response.json["detail"]
    assert response.json.keys() == served.admin.get("/nowhere").json.keys()
    assert response.json["request_id"] == response.headers["X-Request-ID"]
    assert response.json["request_id"] in served.output
    assert "hunter2" not in response.text + served.output
