"""Validates a request's headers and target, and maps them to a WSGI environ."""

import re
import sys
from functools import lru_cache
from ipaddress import ip_address
from typing import Any
from urllib.parse import unquote
from wsgiref.types import WSGIEnvironment

from gunicorn.config import Config

from config.gunicorn import get_script_name
from saas.server.malformed_http import MalformedRequest
from saas.server.request_parser import Message

type Address = tuple[Any, ...] | str
"""A string for a Unix socket."""

_HOST = re.compile(r"(?:\[[\w:.%~-]+\]|[\w.~%!$&'()*+,;=-]*)(?::\d*)?", re.ASCII)
_TARGET = re.compile(r"(?:\w+://[^/?#]*)?([^?#]*)\??([^#]*)")
_SINGLETON_KEYS = ("HTTP_HOST", "CONTENT_TYPE")
_DROPPED_KEY, _SCRIPT_NAME_KEY = "", "oncegate.script_name_header"


class EnvironBuilder:
    """For one listening socket."""

    def __init__(self, config: Config, server_address: Address) -> None:
        self._config = config
        self._secure_values = {
            _convert_header_name(name.encode()): value.encode()
            for name, value in config.secure_scheme_headers.items()
        }
        self._proxy_keys = {*self._secure_values, _SCRIPT_NAME_KEY}
        host, port = ("localhost", "") if isinstance(server_address, str) else server_address[:2]
        self._defaults: WSGIEnvironment = {
            "SCRIPT_NAME": get_script_name(),
            "SERVER_NAME": host,
            "SERVER_PORT": str(port),
            "wsgi.version": (1, 0),
            "wsgi.url_scheme": "https" if config.is_ssl else "http",
            "wsgi.errors": sys.stderr,
            "wsgi.input_terminated": True,
            "wsgi.multithread": True,
            "wsgi.multiprocess": config.workers > 1,
            "wsgi.run_once": False,
        }

    def build(self, message: Message, client_address: Address) -> WSGIEnvironment:
        """Return all but `wsgi.input`, or raise `MalformedRequest`."""
        headers = _parse_headers(message)
        _validate_headers(headers, message.version)
        environ = self._defaults | headers
        if not self._proxy_keys.isdisjoint(headers) and self._is_trusted_proxy(client_address):
            self._apply_proxy_headers(environ, message)
        path, query = _TARGET.match(message.target.decode("latin-1")).groups()  # type: ignore[union-attr]
        if script_name := environ["SCRIPT_NAME"]:
            if not path.startswith(script_name):
                raise MalformedRequest("The path does not start with SCRIPT_NAME.")
            path = path.removeprefix(script_name)
        environ["PATH_INFO"] = unquote(path, "latin-1")
        environ["QUERY_STRING"] = query
        environ["REQUEST_METHOD"] = message.method
        environ["SERVER_PROTOCOL"] = f"HTTP/{message.version}"
        environ["REMOTE_ADDR"] = client_address[0] if isinstance(client_address, tuple) else ""
        return environ

    def _is_trusted_proxy(self, address: Address) -> bool:
        if not isinstance(address, tuple) or "*" in self._config.forwarded_allow_ips:
            return True
        client_ip = ip_address(address[0])
        return any(client_ip in network for network in self._config.forwarded_allow_networks())

    def _apply_proxy_headers(self, environ: WSGIEnvironment, message: Message) -> None:
        schemes = set()
        for name, value in message.headers:
            key, value = _convert_header_name(name), value.rstrip(b" \t")
            if key in self._secure_values:
                schemes.add("https" if value == self._secure_values[key] else "http")
            elif key == _SCRIPT_NAME_KEY and "SCRIPT_NAME" in self._config.forwarder_headers:
                environ["SCRIPT_NAME"] = value.decode("latin-1")
        if len(schemes) > 1:
            raise MalformedRequest("The headers that name the scheme contradict each other.")
        if schemes:
            environ["wsgi.url_scheme"] = schemes.pop()


def _parse_headers(message: Message) -> dict[str, str]:
    """Return the headers by environ key."""
    headers: dict[str, str] = {}
    first_values: dict[str, str] = {}
    for name, raw_value in message.headers:
        key, value = _convert_header_name(name), raw_value.decode("latin-1").rstrip(" \t")
        if key not in headers:
            headers[key] = value
        elif key in _SINGLETON_KEYS:
            raise MalformedRequest("The Host or Content-Type header is repeated.")
        else:
            # The space distinguishes two different Idempotency-Keys from one that has a comma.
            is_equal = value == first_values.setdefault(key, headers[key])
            headers[key] += f",{value}" if is_equal else f", {value}"
    headers.pop(_DROPPED_KEY, None)
    return headers


@lru_cache(maxsize=128)
def _convert_header_name(name: bytes) -> str:
    key = name.decode().upper()
    if "_" in key:  # `X_Forwarded_Proto` would share a key with the header that a proxy sets.
        return _SCRIPT_NAME_KEY if key == "SCRIPT_NAME" else _DROPPED_KEY
    key = key.replace("-", "_")
    return key if key in ("CONTENT_LENGTH", "CONTENT_TYPE") else f"HTTP_{key}"


def _validate_headers(headers: dict[str, str], version: str) -> None:
    """Check what httptools does not. It has validated the syntax and Content-Length."""
    host = headers.get("HTTP_HOST")
    if (host is None and version == "1.1") or not _HOST.fullmatch(host or ""):
        raise MalformedRequest("The Host header is missing or malformed.")
    if len(headers.get("CONTENT_LENGTH", "")) > 20:  # `int` rejects thousands of leading zeros.
        raise MalformedRequest("The Content-Length header is too long.")
    coding = headers.get("HTTP_TRANSFER_ENCODING")
    if coding is not None and (coding.lower() != "chunked" or version != "1.1"):
        raise MalformedRequest("The only Transfer-Encoding understood is chunked, in HTTP/1.1.")
    if "HTTP_EXPECT" in headers and headers["HTTP_EXPECT"].lower() != "100-continue":
        raise MalformedRequest("The only Expect header understood is 100-continue.")
