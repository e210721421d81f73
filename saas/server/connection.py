"""Serves the HTTP/1.1 requests of one client connection, in one greenlet."""

import io
import os
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import NamedTuple
from wsgiref.types import WSGIApplication, WSGIEnvironment

from gunicorn.glogging import Logger

from saas.server.environ import Address, EnvironBuilder
from saas.server.malformed_http import MalformedRequest, build_error_response
from saas.server.request_parser import Limits, Message, RequestParser
from saas.server.response_writer import ResponseWriter

# Lazy, because the master imports this module, and `backends` detects gevent's patches on import.
lazy from backends.concurrency import ReadWatcher

# A client that sends or reads nothing for this long during a request is disconnected.
CLIENT_IDLE_TIMEOUT_SECONDS = 15
# Keep-alive connections can accumulate on one worker. Each is closed after this many requests, so
# that a less busy worker accepts the next connection.
REQUESTS_PER_CONNECTION = 200
# A batch costs as much as many requests, so a few such connections can saturate a worker.
LARGE_REQUESTS_PER_CONNECTION = 4
LARGE_BYTES = 16 * 1024
READ_BYTES = 16 * 1024
"""The limit on read-ahead, which no memory budget is charged for."""
# `socket` lacks this name where Python was built for an old Linux, as by conda-forge.
TCP_NOTSENT_LOWAT = 0x201 if sys.platform == "darwin" else 25


class ServerContext(NamedTuple):
    """What the connections of one listening socket share."""

    application: WSGIApplication
    environ_builder: EnvironBuilder
    limits: Limits
    keep_alive_seconds: int
    """Also the timeout for reading a request's headers."""
    count_request: Callable[[], bool]
    """Returns whether the worker will accept further requests."""
    log: Logger


class Connection:
    def __init__(self, server: ServerContext, sock: socket.socket, address: Address) -> None:
        self._server, self._socket, self._address = server, sock, address
        self._parser = RequestParser(server.limits)
        self._read_watcher = ReadWatcher(sock.fileno())
        self._request_count = 0
        self._is_idle = False
        sock.settimeout(CLIENT_IDLE_TIMEOUT_SECONDS)

    def serve(self) -> None:
        """Return when the connection must close. The caller closes the socket."""
        try:
            self._serve_requests()
        except OSError:  # The client disconnected or timed out.
            pass
        finally:
            self._read_watcher.close()
            self._parser.close()

    def close_if_idle(self) -> None:
        if self._is_idle:
            # Both directions, or an arriving request would get 400 for its truncated body.
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)

    def _serve_requests(self) -> None:
        message = None
        try:
            while message := self._read_message(message):
                self._serve_message(message)
                if not message.is_keep_alive:
                    if message.is_complete and not self._parser.messages:
                        return
                    break
        except MalformedRequest as error:
            request_id = os.urandom(16).hex()
            self._server.log.warning("Refused request %s: %s", request_id, error)
            self._send(build_error_response(request_id, error))
        # Closing with unread input would send RST, and the client could lose the response.
        self._is_idle, deadline = True, self._get_deadline()
        self._socket.shutdown(socket.SHUT_WR)
        while True:
            self._receive_before(deadline)

    def _read_message(self, previous: Message | None) -> Message | None:
        """Discard the unread body of `previous`, and wait for the next request's headers."""
        parser, deadline = self._parser, self._get_deadline()
        self._is_idle = previous is not None
        while not parser.messages:
            if previous:
                previous.body.clear()
            if parser.error:
                if previous and not previous.is_complete:
                    return None  # The malformed request already has a response.
                raise parser.error
            parser.feed(self._receive_before(deadline))
        self._is_idle = False
        return parser.messages.popleft()

    def _serve_message(self, message: Message) -> None:
        environ = self._server.environ_builder.build(message, self._address)
        self._request_count += 1
        is_large = int(environ.get("CONTENT_LENGTH", 0)) >= LARGE_BYTES
        max_requests = LARGE_REQUESTS_PER_CONNECTION if is_large else REQUESTS_PER_CONNECTION
        is_keep_alive_enabled = self._server.count_request() and self._server.keep_alive_seconds
        if not is_keep_alive_enabled or self._request_count >= max_requests:
            message.is_keep_alive = False
        if message.is_complete:
            environ["wsgi.input"] = io.BytesIO(message.body)
        else:
            is_chunked = "HTTP_TRANSFER_ENCODING" in environ
            environ["wsgi.input"] = _BodyReader(message, lambda: self._receive_body(is_chunked))
            if "HTTP_EXPECT" in environ and message.version == "1.1":
                self._send(b"HTTP/1.1 100 Continue\r\n\r\n")
        writer = ResponseWriter(message, self._send)
        try:
            self._run_application(environ, writer)
        except Exception as error:
            if writer.has_started and isinstance(error, OSError):
                raise
            request_id, message.is_keep_alive = os.urandom(16).hex(), False
            self._server.log.exception("Request %s failed", request_id)
            if not writer.has_started:  # Otherwise the client detects the truncated body.
                self._send(build_error_response(request_id, error))

    def _run_application(self, environ: WSGIEnvironment, writer: ResponseWriter) -> None:
        body = self._server.application(environ, writer.start_response)
        try:
            for chunk in body:
                writer.write(chunk)
            writer.finish()
        finally:
            if hasattr(body, "close"):
                body.close()

    def _get_deadline(self) -> float:
        return monotonic() + (self._server.keep_alive_seconds or CLIENT_IDLE_TIMEOUT_SECONDS)

    def _receive_body(self, is_chunked: bool) -> None:
        if self._parser.error:
            raise self._parser.error
        if is_chunked:  # Its framing can be many times the size of the body.
            self._parser.feed(self._receive_before(monotonic() + CLIENT_IDLE_TIMEOUT_SECONDS))
        else:
            self._parser.feed(self._receive())

    def _receive_before(self, deadline: float) -> bytes:
        """Always yield to the event loop, so that a fast sender cannot monopolize the worker."""
        if (timeout_seconds := deadline - monotonic()) <= 0:
            raise TimeoutError
        self._read_watcher.wait(timeout_seconds)
        return self._receive()

    def _receive(self) -> bytes:
        if data := self._socket.recv(READ_BYTES):
            return data
        raise ConnectionResetError("The client closed the connection.")

    def _send(self, data: bytes) -> None:
        # Limit unsent bytes, so that the socket becomes writable as soon as a slow client reads.
        if len(data) >= LARGE_BYTES and self._socket.family != socket.AF_UNIX:
            self._socket.setsockopt(socket.IPPROTO_TCP, TCP_NOTSENT_LOWAT, 4 * LARGE_BYTES)
        sent_bytes = self._socket.send(data)
        while sent_bytes < len(data):  # `sendall` would apply the timeout to the whole of `data`.
            sent_bytes += self._socket.send(memoryview(data)[sent_bytes:])


class _BodyReader(io.BufferedIOBase):
    """`wsgi.input` for a body that is still arriving. It receives only what `read` asks for."""

    def __init__(self, message: Message, receive_body: Callable[[], None]) -> None:
        self._message, self._receive_body = message, receive_body

    def readable(self) -> bool:
        return True

    def read(self, size: int | None = -1) -> bytes:
        message = self._message
        size = sys.maxsize if size is None or size < 0 else size
        try:
            while len(message.body) < size and not message.is_complete:
                self._receive_body()
        except OSError, MalformedRequest:
            message.is_keep_alive = False  # The start of the next request is unknown.
            raise
        return message.body.take_bytes(min(size, len(message.body)))
