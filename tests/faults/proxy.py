"""A loopback TCP proxy that can add latency, interrupt a commit, or change its target."""

import socket
import threading
import time
from contextlib import suppress
from enum import Enum, auto
from queue import Empty, SimpleQueue

from sqlalchemy import make_url

from tests.support.stores import find_free_port

# A create's event is sent with its commit. PostgreSQL uses UTF-8, and SQL Server UTF-16.
_EVENT = '.created","created_at"'
_COMMIT_MARKERS = [_EVENT.encode(), _EVENT.encode("utf-16-le")]
_GROUP_MARKER = b'"}\n{"id":"'  # Between two events of one chunk.
_CANCEL = (80877102).to_bytes(4)  # It follows the length, in PostgreSQL's CancelRequest.


class CommitFault(Enum):
    BEFORE = auto()
    """The commit never reaches the server."""
    AFTER = auto()
    """The server commits, and the connection closes before the response."""
    SILENTLY = auto()
    """The server commits, and the connection stays open without a response."""


class Proxy:
    def __init__(self, database_url, latency_seconds=0):
        self._latency_seconds = latency_seconds
        target = make_url(database_url)
        self.set_target(database_url)
        self.connections = 0
        """The number of accepted connections."""
        self._held_cancels = None
        self._listener = socket.create_server(("127.0.0.1", find_free_port()))
        proxy_url = target.set(host="127.0.0.1", port=self._listener.getsockname()[1])
        if proxy_url.get_backend_name() == "mssql":  # The proxy needs plaintext to detect commits.
            proxy_url = proxy_url.update_query_dict({"encryption": "request"})
        self.url = proxy_url.render_as_string(hide_password=False)
        self._pending_faults, self._markers = SimpleQueue(), _COMMIT_MARKERS

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *exception):
        _shutdown_socket(self._listener)
        self._listener.close()
        while self._held_cancels and not self._held_cancels.empty():
            self._held_cancels.get().close()

    def cut_next_commit(self, fault, *, is_group=False):
        """Apply `fault` to the next commit. Return an event that is set when that happens."""
        done = threading.Event()
        self._markers = [_GROUP_MARKER] if is_group else _COMMIT_MARKERS
        self._pending_faults.put((fault, done))
        return done

    def set_target(self, database_url):
        """Send new connections to `database_url`, as in a failover. Open ones keep their target."""
        target = make_url(database_url)
        self._target = (target.host, target.port)

    def hold_cancels(self):
        """Leave cancel requests unanswered, and return a queue that collects their sockets."""
        self._held_cancels = SimpleQueue()
        return self._held_cancels

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                self.connections += 1
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client):
        if (
            self._held_cancels
            and client.recv(8, socket.MSG_PEEK | socket.MSG_WAITALL)[4:] == _CANCEL
        ):
            self._held_cancels.put(client)
            return
        with client, suppress(OSError), socket.create_connection(self._target) as server:
            fault = None

            def forward_to_server(data):
                nonlocal fault
                if not fault and any(marker in data for marker in self._markers):
                    with suppress(Empty):
                        fault, done = self._pending_faults.get_nowait()
                        done.set()
                if fault is CommitFault.BEFORE:
                    raise ConnectionAbortedError
                server.sendall(data)

            def forward_to_client(data):
                if fault is CommitFault.AFTER:
                    raise ConnectionAbortedError
                if self._latency_seconds:
                    time.sleep(self._latency_seconds)
                if fault is not CommitFault.SILENTLY:
                    client.sendall(data)

            response_thread = threading.Thread(
                target=_forward_stream, args=(server, forward_to_client, client), daemon=True
            )
            response_thread.start()
            _forward_stream(client, forward_to_server, server)
            response_thread.join()


def _forward_stream(source, forward, peer):
    with suppress(OSError):
        source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(65536):
            forward(data)
    _shutdown_socket(source)
    _shutdown_socket(peer)


def _shutdown_socket(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
