"""A webhook receiver on loopback that records each request."""

import asyncio
import inspect
import json
import socket
import threading
import time
from dataclasses import dataclass

from aiohttp import web
from standardwebhooks import Webhook

from tests.support.waiting import TIMEOUT_SECONDS, wait_until

ALLOW_LOOPBACK = {"ONCEGATE_WEBHOOK_ALLOWED_NETWORKS": "127.0.0.1/32"}
"""Add this to the settings of a node that is to reach a `Receiver`."""


@dataclass(slots=True)
class ReceivedRequest:
    path: str
    headers: dict
    """Header names are lower-case."""
    body: bytes
    at: float
    target: str
    """The path and query, as in the request line."""

    @property
    def id(self):
        return self.headers["webhook-id"]

    @property
    def event(self):
        return json.loads(self.body)

    def verify(self, secret):
        """Verify the signature with the Standard Webhooks library, and return the event."""
        return Webhook(secret).verify(self.body, self.headers)


def _resolve_response(response, request):
    return response(request) if callable(response) else response


class Receiver:
    """Responds with 204, unless `responses` has an entry for the path.

    An entry is a status, or a function of the aiohttp request that returns a status or a response.
    The function may be async, like `hang`.
    """

    def __init__(self, ssl_context=None):
        self.responses = {}
        self.received = []
        self._ssl_context = ssl_context
        self._socket = socket.create_server(("127.0.0.1", 0))
        self.port = self._socket.getsockname()[1]
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._released = asyncio.Event()

    def url(self, path="/", host="127.0.0.1"):
        return f"http{'s' if self._ssl_context else ''}://{host}:{self.port}{path}"

    def at(self, path):
        return [request for request in self.received if request.path == path]

    def wait_for(self, count, path="/"):
        """Wait for at least `count` requests to `path`, and return them."""
        wait_until(lambda: len(self.at(path)) >= count)
        return self.at(path)

    def respond_by_event(self, choose_response):
        """Return a handler that responds with `choose_response(event)`."""
        return lambda request: _resolve_response(choose_response(self.received[-1].event), request)

    async def hang(self, request):
        """A handler that blocks until `release` is called."""
        await self._released.wait()
        return 204

    def release(self):
        self._loop.call_soon_threadsafe(self._released.set)

    async def _handle(self, request):
        headers = {name.lower(): value for name, value in request.headers.items()}
        body = await request.content.read()
        self.received.append(
            ReceivedRequest(request.path, headers, body, time.time(), request.raw_path)
        )
        response = _resolve_response(self.responses.get(request.path, 204), request)
        response = await response if inspect.isawaitable(response) else response
        return web.Response(status=response) if isinstance(response, int) else response

    async def _start(self):
        server = web.Server(self._handle, access_log=None, handler_cancellation=True)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.1)
        await self._runner.setup()
        site = web.SockSite(self._runner, self._socket, ssl_context=self._ssl_context, backlog=2048)
        await site.start()

    async def _stop(self):
        await self._runner.cleanup()

    def _run(self, coroutine):
        asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(TIMEOUT_SECONDS)

    def __enter__(self):
        self._thread.start()
        self._run(self._start())
        return self

    def __exit__(self, *exception):
        self.release()
        self._run(self._stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
