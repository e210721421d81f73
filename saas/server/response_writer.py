"""Frames and sends the response of a WSGI application."""

import re
import time
from collections.abc import Callable
from functools import lru_cache
from typing import Any
from wsgiref.handlers import format_date_time

from saas.server.request_parser import Message

MAX_JOINED_BYTES = 16 * 1024
"""A body up to this size is sent with the headers. A larger one is not copied."""

_TEXT = r"[\t\x20-\x7e\x80-\xff]*+"
_HEAD = re.compile(rf"HTTP/1\.1 \d\d\d {_TEXT}\r\n(?:[-!#$%&'*+.^_`|~0-9A-Za-z]++: {_TEXT}\r\n)*+")
_format_date = lru_cache(maxsize=1)(format_date_time)


class ResponseWriter:
    """For one request. It reads and updates `message.is_keep_alive`."""

    __slots__ = ("_head", "_is_chunked", "_message", "_remaining_bytes", "_send", "has_started")

    def __init__(self, message: Message, send: Callable[[bytes], None]) -> None:
        self._message, self._send = message, send
        self._head = ""
        self.has_started = False
        """Whether the headers have been sent."""

    def start_response(
        self, status: str, headers: list[tuple[str, str]], exc_info: Any = None
    ) -> Callable[[bytes], None]:
        if self.has_started:
            raise RuntimeError("start_response was called after the headers were sent.")
        message, content_length = self._message, None
        head = f"HTTP/1.1 {status}\r\n"
        for name, value in headers:
            head += f"{name}: {value}\r\n"
            if name.lower() == "content-length":
                content_length = int(value)
        # The count detects a value that would inject a well-formed header.
        if not _HEAD.fullmatch(head) or head.count("\n") != len(headers) + 1:
            raise ValueError(
                "The response's status or one of its headers has an invalid character."
            )
        if message.method == "HEAD" or status.startswith(("204", "304")):
            content_length = 0
        self._is_chunked = content_length is None and message.version == "1.1"
        if self._is_chunked:
            head += "Transfer-Encoding: chunked\r\n"
        elif content_length is None:  # In HTTP/1.0, closing the connection ends the body.
            message.is_keep_alive = False
        self._head, self._remaining_bytes = head, content_length
        return self.write

    def write(self, data: bytes) -> None:
        if self._remaining_bytes is not None:
            data = data[: self._remaining_bytes]
            self._remaining_bytes -= len(data)
        elif data and self._is_chunked:
            data = b"%x\r\n%b\r\n" % (len(data), data)
        if not self.has_started:
            if len(data) > MAX_JOINED_BYTES:
                self._send(self._take_head())
            else:
                data = self._take_head() + data
        if data:
            self._send(data)

    def finish(self) -> None:
        if not self.has_started:
            self._send(self._take_head())
        if self._is_chunked:
            self._send(b"0\r\n\r\n")
        elif self._remaining_bytes:  # The client would read the next response as this one's body.
            self._message.is_keep_alive = False

    def _take_head(self) -> bytes:
        if not self._head:
            raise RuntimeError("The application did not call start_response.")
        self.has_started = True
        connection = "keep-alive" if self._message.is_keep_alive else "close"
        date = _format_date(int(time.time()))
        return f"{self._head}Date: {date}\r\nConnection: {connection}\r\n\r\n".encode("latin-1")
