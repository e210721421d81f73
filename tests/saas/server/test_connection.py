"""The web worker's HTTP protocol, over a socket pair, around small WSGI applications."""

import io
import json
import logging
import socket
from contextlib import suppress
from http.client import HTTPResponse
from types import SimpleNamespace
from wsgiref.validate import validator

import gevent
import gevent.socket
import pytest
from gunicorn.config import Config

from saas.server import connection as connection_module
from saas.server.connection import READ_BYTES, Connection, ServerContext
from saas.server.environ import EnvironBuilder
from saas.server.request_parser import Limits
from tests.support.waiting import TIMEOUT_SECONDS

LIMITS = Limits(request_line_bytes=4094, header_count=100, header_bytes=8190)
CHUNKED = "Transfer-Encoding: chunked"


def echo_request(environ, start_response):
    body = b"" if environ["PATH_INFO"] == "/unread" else environ["wsgi.input"].read(2**21)
    values = {key: value for key, value in environ.items() if isinstance(value, str)}
    document = json.dumps(values | {"body": body.decode()}).encode()
    start_response("200 OK", [("Content-Type", "a/b"), ("Content-Length", str(len(document)))])
    return [document]


def build_application(chunks, *headers, status="200 OK"):
    def respond(environ, start_response):
        start_response(status, list(headers))
        return chunks

    return respond


def build_request(*headers, line="POST / HTTP/1.1", body=""):
    if body and CHUNKED not in headers:
        headers = (*headers, f"Content-Length: {len(body.encode())}")
    return "\r\n".join([line, "Host: a", *headers, "", body]).encode()


GET = build_request(line="GET /next HTTP/1.1")


class UnclosedStream(io.BytesIO):
    def close(self):
        """`HTTPResponse` closes its stream after one response."""


def parse_responses(data):
    stream, responses = UnclosedStream(data), []
    while stream.tell() < len(data):
        response = HTTPResponse(SimpleNamespace(makefile=lambda mode: stream))
        response.begin()
        response.body = response.read()
        responses.append(response)
    return responses


class Client:
    def __init__(self, context, address):
        self.socket, server_socket = gevent.socket.socketpair()
        self.socket.settimeout(TIMEOUT_SECONDS)
        self.connection = Connection(context, server_socket, address)

        def serve_connection():
            with server_socket:
                self.connection.serve()

        self.greenlet = gevent.spawn(serve_connection)

    def send(self, data):
        """Return once the server has processed `data`."""
        self.socket.sendall(data)
        gevent.idle()

    def read_until_closed(self):
        return b"".join(iter(lambda: self.socket.recv(2**16), b""))

    def exchange_bytes(self, data):
        def send_requests():
            with suppress(BrokenPipeError):
                self.socket.sendall(data)
                self.socket.shutdown(socket.SHUT_WR)

        sender = gevent.spawn(send_requests)
        received = self.read_until_closed()
        sender.get()
        return received

    def exchange(self, data):
        return parse_responses(self.exchange_bytes(data))

    def get_echoes(self, data):
        return [json.loads(response.body) for response in self.exchange(data)]


@pytest.fixture
def connect():
    clients = []

    def create_client(application=echo_request, *, address=("127.0.0.1", 1), **overrides):
        builder = EnvironBuilder(Config(), ("127.0.0.1", 8000))
        log = logging.getLogger(__name__)
        context = ServerContext(
            application, builder, LIMITS, 2 * TIMEOUT_SECONDS, lambda: True, log
        )
        clients.append(Client(context._replace(**overrides), address))
        return clients[-1]

    yield create_client
    for client in clients:
        client.socket.close()
        client.greenlet.get(timeout=TIMEOUT_SECONDS)


def test_the_environ_conforms_to_wsgi(connect):
    request = build_request("Content-Type: c/d \t", "Empty:", line="PUT /a%2Fb%C3?c=%20 HTTP/1.1")
    (echo,) = connect(validator(echo_request)).get_echoes(request)
    expected = {"PATH_INFO": "/a/b\xc3", "QUERY_STRING": "c=%20", "REQUEST_METHOD": "PUT"}
    expected |= {"CONTENT_TYPE": "c/d", "HTTP_EMPTY": "", "REMOTE_ADDR": "127.0.0.1"}
    assert echo.items() >= expected.items()


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ("http://a:1/b?c", ("/b", "c")),
        ("//a/b", ("//a/b", "")),
        ("/a?b=http://c/?d#e", ("/a", "b=http://c/?d")),
        ("/é?é", ("/Ã©", "%C3%A9")),
    ],
)
def test_a_target_is_split_into_path_and_query(connect, target, expected):
    (echo,) = connect().get_echoes(build_request(line=f"GET {target} HTTP/1.1"))
    assert (echo["PATH_INFO"], echo["QUERY_STRING"]) == expected


def test_repeated_headers_are_joined_and_those_with_underscores_dropped(connect):
    request = build_request("A-B: 1", "A_B: 2", "a-b: 1", "C: 1", "C: 2", "Content_Length: 9")
    (echo,) = connect().get_echoes(request)
    assert (echo["HTTP_A_B"], echo["HTTP_C"]) == ("1,1", "1, 2")
    assert not {"2", "9"} & {*echo.values()}


@pytest.mark.parametrize(
    ("address", "expected"),
    [
        (("127.0.0.1", 1), ["https", "/api", "/a"]),
        ("", ["https", "/api", "/a"]),
        (("192.0.2.1", 1), ["http", "", "/api/a"]),
    ],
    ids=["loopback", "unix socket", "untrusted"],
)
def test_only_a_trusted_proxy_sets_the_scheme_and_script_name(connect, address, expected):
    headers = "X-Forwarded-Proto: https", "SCRIPT_NAME: /api"
    request = build_request(*headers, line="GET /api/a HTTP/1.1")
    (echo,) = connect(address=address).get_echoes(request)
    assert [echo["wsgi.url_scheme"], echo["SCRIPT_NAME"], echo["PATH_INFO"]] == expected


PIPELINE = b"".join(
    [
        build_request(body="one"),
        build_request(CHUNKED, body="1;a=b\r\nt\r\n2\r\nwo\r\n0\r\nTrailer-Name: 1\r\n\r\n"),
        build_request("Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", body="three"),
        build_request("Connection: upgrade", "UPGRADE: a", CHUNKED, body="4\r\nfour\r\n0\r\n\r\n"),
        build_request("Connection: upgrade", "Upgrade: websocket"),
        build_request(body="five"),
    ]
)


@pytest.mark.parametrize("fragment_bytes", [1, 7, len(PIPELINE)])
def test_pipelined_chunked_and_upgrade_requests_keep_their_bodies(connect, fragment_bytes):
    client = connect()
    for start in range(0, len(PIPELINE), fragment_bytes):
        client.send(PIPELINE[start : start + fragment_bytes])
    echoes = client.get_echoes(b"")
    assert [echo["body"] for echo in echoes] == ["one", "two", "three", "four", "", "five"]
    assert not any("HTTP_TRAILER_NAME" in echo for echo in echoes)


@pytest.mark.parametrize("fragment_bytes", [1, 30, 99])
def test_non_ascii_bytes_are_quoted_only_in_the_url(connect, fragment_bytes):
    client, data = connect(), build_request("A: é", line="PUT /?é HTTP/1.1", body="é\né")
    for start in [*range(0, len(data), fragment_bytes)] * 2:
        client.send(data[start : start + fragment_bytes])
    values = [(e["QUERY_STRING"], e["HTTP_A"], e["body"]) for e in client.get_echoes(b"")]
    assert values == [("%C3%A9", "Ã©", "é\né")] * 2


def test_an_unread_body_is_not_parsed_as_a_request(connect):
    request = build_request(line="POST /unread HTTP/1.1", body=GET.decode() * 10_000)
    assert [echo["PATH_INFO"] for echo in connect().get_echoes(request + GET)] == [
        "/unread",
        "/next",
    ]


def test_a_client_can_finish_sending_an_unread_body_before_the_connection_closes(connect):
    client = connect()
    client.send(build_request("Connection: close", line="POST /unread HTTP/1.1", body="a" * 2**21))
    assert [response.status for response in parse_responses(client.read_until_closed())] == [200]


def test_read_ahead_is_bounded(connect):
    def count_buffered_bytes(environ, start_response):
        environ["wsgi.input"].read(READ_BYTES + 1)
        sizes.append(len(environ["wsgi.input"]._message.body))
        return build_application([])(environ, start_response)

    sizes = []
    connect(count_buffered_bytes).exchange(build_request(body="a" * 2**20))
    assert 0 < sizes[0] < READ_BYTES


def test_expect_100_continue_gets_an_interim_response(connect):
    client = connect()
    client.send(build_request("Expect: 100-Continue", "Content-Length: 1"))
    assert client.socket.recv(99) == b"HTTP/1.1 100 Continue\r\n\r\n"
    assert client.get_echoes(b"a")[0]["body"] == "a"


def test_http_1_0_gets_no_interim_response(connect):
    client = connect()
    client.send(build_request("Expect: 100-continue", "Content-Length: 1", line="PUT / HTTP/1.0"))
    assert client.exchange_bytes(b"a").startswith(b"HTTP/1.1 200")


def test_requests_at_the_limits_are_accepted(connect):
    line = f"GET /{'a' * (LIMITS.request_line_bytes - 14)} HTTP/1.1"
    headers = [f"A{index:02}: {'a' * (LIMITS.header_bytes - 7)}" for index in range(99)]
    assert connect().exchange(build_request(*headers, line=line))[0].status == 200


MALFORMED_REQUESTS = {
    "long line": (build_request(line=f"GET /{'a' * 4081} HTTP/1.1"), "URL is too long"),
    "long header": (build_request(f"A: {'a' * 8186}"), "headers are too"),
    "endless header": (b"GET / HTTP/1.1\r\nA: " + b"a" * 2**16, "headers are too"),
    "endless name": (b"GET / HTTP/1.1\r\n" + b"a" * 2**16, "headers are too"),
    "many headers": (build_request(*["A: 1"] * 100), "headers are too"),
    "HTTP/0.9": (b"GET /\r\n\r\n", "request line"),
    "HTTP/2": (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", "request line"),
    "no Host": (b"GET / HTTP/1.1\r\n\r\n", "Host"),
    "invalid Host": (b"GET / HTTP/1.1\r\nHost: a b\r\n\r\n", "Host"),
    "two Hosts": (build_request("Host: a"), "repeated"),
    "two types": (build_request("Content-Type: a/b", "Content-Type: a/c"), "repeated"),
    "two lengths": (build_request("Content-Length: 1", body="a"), "Content-Length"),
    "padded length": (build_request(f"Content-Length: {'0' * 5000}"), "Content-Length"),
    "length and chunks": (build_request(CHUNKED, "Content-Length: 1"), "Content-Length"),
    "other coding": (build_request("Transfer-Encoding: gzip, chunked"), "Transfer-Encoding"),
    "chunks in 1.0": (build_request(CHUNKED, line="POST / HTTP/1.0"), "Transfer-Encoding"),
    "folding": (build_request("A: 1", " 2"), "A header"),
    "bare LF": (build_request("A: 1\nB: 2"), "A header"),
    "space in name": (build_request("Connection: upgrade", "Upgrade : h2c"), "A header"),
    "expectation": (build_request("Expect: a"), "Expect"),
    "schemes": (build_request("X-Forwarded-Proto: https", "X-Forwarded-Ssl: off"), "scheme"),
}


@pytest.mark.parametrize(("data", "cause"), MALFORMED_REQUESTS.values(), ids=MALFORMED_REQUESTS)
def test_a_malformed_request_ends_the_connection_after_earlier_responses(connect, data, cause):
    first, second = connect().exchange(GET + data + GET)
    assert (first.status, second.status, second.will_close) == (200, 400, True)
    assert cause in json.loads(second.body)["detail"]


INVALID_CHUNKS = {
    "size": "z\r\n",
    "terminator": "1\r\nab\r\n0\r\n\r\n",
    "long extension": f"1;{'a' * 2**16}\r\na\r\n0\r\n\r\n",
    "many trailers": "0\r\n" + "A: 1\r\n" * 101 + "\r\n",
}


@pytest.mark.parametrize("body", INVALID_CHUNKS.values(), ids=INVALID_CHUNKS)
@pytest.mark.parametrize(("path", "status"), [("/", 400), ("/unread", 200)])
def test_invalid_chunks_end_the_connection_after_one_response(connect, body, path, status):
    request = build_request(CHUNKED, line=f"POST {path} HTTP/1.1", body=body)
    assert [response.status for response in connect().exchange(request + GET)] == [status]


@pytest.mark.parametrize(
    ("data", "response_count"),
    [
        (GET, connection_module.REQUESTS_PER_CONNECTION),
        (build_request(body="a" * 2**14), connection_module.LARGE_REQUESTS_PER_CONNECTION),
        (build_request("Connection: close"), 1),
        (b"GET / HTTP/1.0\r\n\r\n", 1),
        (b"GET / HTTP/1.0\r\nConnection: keep-alive\r\n\r\n", 200),
        (build_request(line="CONNECT a:1 HTTP/1.1"), 1),
    ],
    ids=["small", "large", "close", "1.0", "1.0 keep-alive", "CONNECT"],
)
def test_the_last_response_of_a_connection_says_so(connect, data, response_count):
    responses = connect().exchange(data * (response_count + 1))
    expected = ["keep-alive"] * (response_count - 1) + ["close"]
    assert [response.headers["Connection"] for response in responses] == expected


@pytest.mark.parametrize("override", [{"count_request": lambda: False}, {"keep_alive_seconds": 0}])
def test_a_draining_worker_or_a_zero_timeout_disables_keep_alive(connect, override):
    assert [response.will_close for response in connect(**override).exchange(GET * 2)] == [True]


def test_draining_closes_a_connection_only_between_requests(connect):
    client = connect()
    for data in (b"", build_request("Content-Length: 1"), b"a"):
        client.send(data)
        client.connection.close_if_idle()
    assert [response.status for response in parse_responses(client.read_until_closed())] == [200]


@pytest.mark.parametrize("data", [b"", GET], ids=["new", "kept alive"])
def test_an_idle_connection_times_out(connect, data):
    client = connect(keep_alive_seconds=0.05)
    client.send(data)
    client.greenlet.get(timeout=TIMEOUT_SECONDS)
    assert not client.socket.recv(2**16).partition(b"}")[2]


@pytest.mark.parametrize(
    "prefix",
    [b"GET / HTTP/1.1\r\nA: ", build_request("Content-Length: 9999", line="PUT /unread HTTP/1.1")],
    ids=["header", "unread body"],
)
def test_slowly_sent_bytes_do_not_extend_the_header_deadline(connect, prefix):
    def send_slowly():
        for _ in range(1000):
            client.send(b"a")
            gevent.sleep(0.005)

    client = connect(keep_alive_seconds=0.05)
    client.send(prefix)
    with pytest.raises(BrokenPipeError):
        send_slowly()


@pytest.mark.parametrize("header", ["Content-Length: 1", CHUNKED])
def test_reading_a_stalled_body_times_out(connect, monkeypatch, header):
    def read_body(environ, start_response):
        with pytest.raises(TimeoutError):
            environ["wsgi.input"].read(1)
        return build_application([], status="400 Bad Request")(environ, start_response)

    monkeypatch.setattr(connection_module, "CLIENT_IDLE_TIMEOUT_SECONDS", 0.02)
    client = connect(read_body)
    client.send(build_request(header))
    (response,) = parse_responses(client.read_until_closed())
    assert (response.status, response.will_close) == (400, True)


def test_a_client_that_stops_reading_times_out_and_its_response_is_closed(connect, monkeypatch):
    monkeypatch.setattr(connection_module, "CLIENT_IDLE_TIMEOUT_SECONDS", 0.02)
    body = io.BytesIO(b"a" * 2**23)
    client = connect(build_application(body))
    client.send(GET)
    client.greenlet.get(timeout=TIMEOUT_SECONDS)
    assert body.closed


def test_each_chunk_is_sent_before_the_next_is_built(connect):
    def iter_chunks():
        yield from (b"one", b"")
        received.append(client.socket.recv(999))
        yield b"two"

    received, client = [], connect(build_application(iter_chunks()))
    client.send(GET)
    assert received[0].endswith(b"\r\n\r\n3\r\none\r\n")
    assert client.exchange_bytes(b"") == b"3\r\ntwo\r\n0\r\n\r\n"


def test_a_stream_to_http_1_0_ends_with_the_connection(connect):
    request = b"GET / HTTP/1.0\r\nConnection: keep-alive\r\n\r\n"
    data = connect(build_application([b"a", b"b"])).exchange_bytes(request * 2)
    assert data.endswith(b"Connection: close\r\n\r\nab")


def test_a_failed_stream_has_no_terminating_chunk(connect):
    def iter_chunks():
        yield b"a"
        raise ValueError

    data = connect(build_application(iter_chunks())).exchange_bytes(GET * 2)
    assert data.endswith(b"\r\n\r\n1\r\na\r\n")


@pytest.mark.parametrize("headers", [[], [("Content-Length", "4")]])
@pytest.mark.parametrize(("method", "status"), [("HEAD", "200 OK"), ("GET", "304 Not Modified")])
def test_head_and_304_responses_have_no_body(connect, method, status, headers):
    client = connect(build_application([b"body"], *headers, status=status))
    data = client.exchange_bytes(build_request(line=f"{method} / HTTP/1.1") * 2)
    first, second, remainder = data.split(b"\r\n\r\n")
    assert (first[:9], second[:9], remainder) == (b"HTTP/1.1 ", b"HTTP/1.1 ", b"")
    assert (b"Content-Length: 4" in first) == bool(headers)


def test_a_wrong_content_length_corrupts_no_later_response(connect):
    too_long = connect(build_application([b"abc"], ("Content-Length", "2"))).exchange(GET * 2)
    assert [response.body for response in too_long] == [b"ab", b"ab"]
    too_short = connect(build_application([b"a"], ("Content-Length", "2"))).exchange_bytes(GET * 2)
    assert too_short.count(b"HTTP/1.1") == 1


@pytest.mark.parametrize(
    ("status", "header"),
    [
        ("200 OK", ("A", "1\r\nInjected: 1")),
        ("200 OK", ("A", "1\rInjected: 1")),
        ("200 OK", ("A: 1\r\nInjected", "1")),
        ("200 OK", ("A", "Injected\0")),
        ("200 OK", ("A", "Injected\u010a")),
        ("200 OK\r\nInjected: 1", ("A", "1")),
    ],
)
def test_a_response_header_cannot_inject_another(connect, caplog, status, header):
    data = connect(build_application([], header, status=status)).exchange_bytes(GET * 2)
    (response,) = parse_responses(data)
    assert response.status == 500
    assert json.loads(response.body)["request_id"] in caplog.text
    assert "Injected" not in data.decode() + caplog.text
