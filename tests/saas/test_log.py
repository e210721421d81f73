"""The log, and what a node does when nobody reads its output."""

import fcntl
import json
import os
import signal
import socket
import subprocess
from contextlib import closing, suppress
from http.client import HTTPConnection

import psutil
import pytest

from config.output import ATOMIC_WRITE_BYTES, BUFFER_BYTES
from saas.log import log_event as write_line
from tests.faults.servers import Node, has_ended
from tests.saas.monitoring.support import (
    get_open_files,
    get_web_workers,
    scrape_metrics,
    stop_web_workers,
)
from tests.support.bodies import build_transaction
from tests.support.clients import CREATED
from tests.support.nodes import ROOT, LocalNode, ServedNode, build_settings_env
from tests.support.race_helpers import run_sql
from tests.support.waiting import TIMEOUT_SECONDS, run_concurrently, wait_until

LINE_BYTES = 400
"""A lower bound on the size of the log line for a `probe` request."""


class PipedNode(ServedNode):
    """Its stdout and stderr go to one small pipe, which only `output` reads."""

    def __init__(self, settings, workers):
        super().__init__(settings, "--workers", str(workers), is_migrated=True)
        self._output_bytes = b""

    def start(self):
        self._pipe, self._write_fd = os.pipe()
        fcntl.fcntl(self._pipe, fcntl.F_SETPIPE_SZ, ATOMIC_WRITE_BYTES)
        os.set_blocking(self._pipe, False)
        streams = {"stdout": self._write_fd, "stderr": self._write_fd}
        self.process = subprocess.Popen(self.build_command(), **streams, **self.popen_options)
        wait_until(lambda: "is serving" in self.output)

    def __exit__(self, *exception):
        if self.process.poll() is None:
            self.kill()
        self.close_connections()
        os.close(self._pipe)
        os.close(self._write_fd)
        super().__exit__(*exception)

    def fill_pipe(self):
        # Reopen the pipe, or O_NONBLOCK would also apply to the node's descriptor.
        write_fd = os.open(f"/proc/self/fd/{self._write_fd}", os.O_WRONLY | os.O_NONBLOCK)
        with suppress(BlockingIOError):
            while True:
                os.write(write_fd, b"\n")
        os.close(write_fd)

    @property
    def output(self):
        """Reading it empties the pipe."""
        with suppress(BlockingIOError):
            while True:
                self._output_bytes += os.read(self._pipe, 1 << 16)
                fcntl.fcntl(self._pipe, fcntl.F_SETPIPE_SZ, 1 << 16)
        return self._output_bytes.decode()

    def probe(self, times):
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=TIMEOUT_SECONDS)) as connection:
            for _ in range(times):
                connection.request("GET", "/healthz", headers={"X-Request-ID": "p" * 128})
                assert connection.getresponse().read() == b'{"status":"ok"}'

    def count_logged_probes(self):
        return sum(line["route"] == "/healthz" for line in self.read_log())


@pytest.fixture
def settings(new_migrated_database):
    with new_migrated_database("postgresql") as url:
        yield build_settings_env(url)


def test_a_node_serves_with_unread_output_and_accounts_for_every_line(settings):
    probe_count = BUFFER_BYTES // LINE_BYTES // 2 + 100
    with PipedNode(settings, workers=2) as node:
        node.fill_pipe()
        run_concurrently(*[lambda: node.probe(probe_count)] * 4)  # More than two buffers hold.
        assert node.create_tenant().post("/v1/transactions", build_transaction()).outcome == CREATED
        scrapes = 0

        def get_dropped_count():
            nonlocal scrapes
            scrapes += 1
            return scrape_metrics(node)("log_lines_dropped_total", stream="stdout")

        def get_reported_count():
            return sum(line["lines"] for line in node.read_log("log_dropped"))

        wait_until(get_dropped_count)
        wait_until(
            lambda: len(node.read_log()) + get_reported_count() == 4 * probe_count + 2 + scrapes
        )
        wait_until(lambda: get_dropped_count() == get_reported_count())
        _, *lines = filter(None, node.output.splitlines())
        assert {json.loads(line)["event"] for line in lines} == {"request", "log_dropped"}


def test_unread_warnings_block_neither_a_worker_nor_the_master(settings):
    with PipedNode(settings, workers=1) as node:
        node.fill_pipe()
        with socket.create_connection(("127.0.0.1", node.port), TIMEOUT_SECONDS) as connection:
            connection.sendall(b"nonsense\r\n\r\n")
            assert connection.recv(12) == b"HTTP/1.1 400"
        stop_web_workers(node, signal.SIGKILL)
        node.probe(1)
        wait_until(lambda: "was sent SIGKILL" in node.output)


def test_the_background_worker_continues_with_unread_output(settings):
    with PipedNode(settings, workers=1) as node, LocalNode(settings) as local:
        node.fill_pipe()
        client = local.create_tenant()
        # Each attempt to publish fails, and so is logged. A sequence counts through rollbacks.
        run_sql(local, "CREATE SEQUENCE attempts")
        error = "sqrt(-nextval('attempts')) > 0"  # Not a constraint violation, which is retried.
        run_sql(local, f"ALTER TABLE feed_chunks ADD CONSTRAINT refuse CHECK ({error})")
        client.post("/v1/transactions", build_transaction())
        wait_until(lambda: run_sql(local, "SELECT last_value FROM attempts")[0][0] > 1)
        run_sql(local, "ALTER TABLE feed_chunks DROP CONSTRAINT refuse")
        wait_until(lambda: client.get("/v1/events").data)
        wait_until(lambda: node.read_log("worker_error"))


def test_a_stopping_node_flushes_buffered_lines(settings):
    with PipedNode(settings, workers=1) as node:
        node.fill_pipe()
        node.probe(500)
        (worker,) = get_web_workers(node)
        node.process.terminate()
        # It closes its heartbeat as it leaves gunicorn's loop.
        wait_until(lambda: not has_open_heartbeat(worker), ignored_errors=FileNotFoundError)
        wait_until(lambda: node.output and node.process.poll() is not None)
        assert (node.process.returncode, node.count_logged_probes()) == (0, 500)


def has_open_heartbeat(worker):
    return not has_ended(worker) and any(
        "heartbeat" in name for name in get_open_files(worker).values()
    )


def test_a_stop_does_not_wait_for_ever_and_counts_what_it_loses(settings):
    with PipedNode(settings, workers=1) as node:
        node.fill_pipe()
        node.probe(5)
        stop_web_workers(node, signal.SIGTERM)
        assert scrape_metrics(node)("log_lines_dropped_total", stream="stdout") == 5
        node.close_connections()
        node.process.terminate()
        assert node.process.wait(TIMEOUT_SECONDS) == 0


def test_a_stop_reaches_a_worker_that_is_still_starting_its_output(settings, tmp_path):
    # This pauses the first worker just after its fork, until SIGTERM has been sent.
    (tmp_path / "sitecustomize.py").write_text(
        "import os, signal\n"
        "first = [True]\n"
        "hold = lambda: first and os.kill(os.getpid(), signal.SIGSTOP)\n"
        "os.register_at_fork(after_in_child=hold, after_in_parent=first.clear)"
    )

    class PausedNode(Node):
        def is_ready(self):
            return [
                probe_count
                for probe_count in self.children()
                if probe_count.status() == psutil.STATUS_STOPPED
            ]

    with PausedNode(settings | {"PYTHONPATH": f"{ROOT}:{tmp_path}"}, is_migrated=True) as node:
        (worker,) = node.is_ready()
        worker.terminate()
        worker.resume()
        wait_until(lambda: has_ended(worker))


def test_a_line_is_truncated_to_the_atomic_write_size(capfd):
    write_line("request", status=500, cause="\0é" * 5000, incidents=["deadlock"] * 1000)
    text = capfd.readouterr().out
    line = json.loads(text)
    assert len(text.encode()) <= ATOMIC_WRITE_BYTES
    assert (line["status"], line["cause"][:2], line["incidents"][0]) == (500, "\0é", "deadlock")
