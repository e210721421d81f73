"""Collects the callbacks of httptools' parser into messages, and enforces the size limits."""

import re
from collections import deque
from typing import NamedTuple
from urllib.parse import quote_from_bytes

from httptools import HttpParserCallbackError, HttpParserError, HttpParserUpgrade, HttpRequestParser

from saas.server.malformed_http import MalformedRequest

_HEADERS_TOO_LARGE = "The headers are too long, or too many."
_INVALID_VERSION = "The request line must end in HTTP/1.1 or HTTP/1.0."
_REQUEST_LINE_REASON = re.compile("method|url|version|HTTP/|dot|PRI")


class Limits(NamedTuple):
    request_line_bytes: int
    header_count: int
    header_bytes: int
    """For one header, with its name and its line ending."""


class Message:
    """One request. Its body may still be arriving."""

    __slots__ = ("body", "headers", "is_complete", "is_keep_alive", "method", "target", "version")
    method: str
    version: str
    is_keep_alive: bool

    def __init__(self) -> None:
        self.target = b""
        self.headers: list[tuple[bytes, bytes]] = []
        self.body = bytearray()
        """The decoded bytes that have arrived, and that the application has not read."""
        self.is_complete = False


class RequestParser:
    """Parses one connection. httptools calls the `on_` methods during `feed`."""

    def __init__(self, limits: Limits) -> None:
        self.messages: deque[Message] = deque()
        """The requests whose headers are complete. There are several if the client pipelines."""
        self.error: MalformedRequest | None = None
        """Why parsing stopped. The requests that precede the error are still in `messages`."""
        self._limits = limits
        self._parser = HttpRequestParser(self)
        self._bytes_since_callback = 0
        self._expects_request_line = True

    def feed(self, data: bytes) -> None:
        is_partial_line = self._expects_request_line and b"\n" not in data
        if self._expects_request_line and not data.isascii():
            data = _quote_first_line(data)
        self._expects_request_line = False
        try:
            while data:
                data = self._parse_until_upgrade(data)
        except MalformedRequest as error:
            self.error = error
        except HttpParserCallbackError as error:
            if not isinstance(error.__context__, MalformedRequest):
                raise
            self.error = error.__context__
        except HttpParserError as error:  # Its reason is a constant, and never quotes the request.
            part = "The request line" if _REQUEST_LINE_REASON.search(str(error)) else "A header"
            self.error = MalformedRequest(f"{part} is malformed: {error}.")
        self._expects_request_line |= is_partial_line

    def close(self) -> None:
        """Break the reference cycle, so that unread bodies need no garbage collection."""
        del self._parser

    def _parse_until_upgrade(self, data: bytes) -> bytes:
        """Return the bytes that remain to be parsed."""
        self._bytes_since_callback += len(data)
        try:
            self._parser.feed_data(data)
        except HttpParserUpgrade as upgrade:
            return self._decline_upgrade(data[upgrade.args[0] :])
        # httptools buffers a header until it ends, and skips chunk extensions of any length.
        if self._bytes_since_callback > self._limits.header_bytes + self._limits.request_line_bytes:
            raise MalformedRequest(_HEADERS_TOO_LARGE)
        return b""

    def _decline_upgrade(self, remaining_data: bytes) -> bytes:
        """httptools skips the body of a request with `Upgrade`, so it is parsed again without it.

        Java's HTTP client and `curl --http2` send `Upgrade: h2c` with ordinary requests.
        """
        message = self._message
        if message.method == "CONNECT":
            message.is_keep_alive = False
            return b""
        self.messages.pop()
        self._parser = HttpRequestParser(self)
        lines = [
            b"%b %b HTTP/%b" % (message.method.encode(), message.target, message.version.encode()),
            *(b"%b:%b" % header for header in message.headers if header[0].lower() != b"upgrade"),
        ]
        return b"\r\n".join([*lines, b"", remaining_data])

    def on_message_begin(self) -> None:
        self._message, self._expects_request_line = Message(), False
        self._headers = self._message.headers

    def on_url(self, fragment: bytes) -> None:
        self._bytes_since_callback = 0
        self._message.target += fragment
        line_bytes = len(self._parser.get_method()) + len(self._message.target) + len("  HTTP/1.1")
        if line_bytes > self._limits.request_line_bytes:
            raise MalformedRequest("The URL is too long.")

    def on_header(self, name: bytes, value: bytes) -> None:
        self._bytes_since_callback = 0
        _, max_count, max_bytes = self._limits
        if len(self._headers) >= max_count or len(name) + len(value) + 4 > max_bytes:
            raise MalformedRequest(_HEADERS_TOO_LARGE)
        self._headers.append((name, value))

    def on_headers_complete(self) -> None:
        message, parser = self._message, self._parser
        message.method, message.version = parser.get_method().decode(), parser.get_http_version()
        if message.version not in ("1.1", "1.0"):
            raise MalformedRequest(_INVALID_VERSION)
        message.is_keep_alive = parser.should_keep_alive()
        self._headers = []  # Trailers have the same limits, and are discarded.
        self.messages.append(message)

    def on_body(self, fragment: bytes) -> None:
        self._bytes_since_callback = 0
        self._message.body += fragment

    def on_message_complete(self) -> None:
        self._message.is_complete = self._expects_request_line = True


def _quote_first_line(data: bytes) -> bytes:
    """httptools rejects non-ASCII bytes in a URL, which curl sends in a query."""
    line, newline, remainder = data.partition(b"\n")
    return quote_from_bytes(line, safe=bytes(range(128))).encode() + newline + remainder
