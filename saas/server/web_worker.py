"""gunicorn's gevent worker, which accepts connections and drains them, without its HTTP code."""

import gc
import signal
import sys
from typing import Any, cast
from wsgiref.types import WSGIApplication

from gunicorn.workers.ggevent import GeventWorker

from config.shared_memory import get_shared_memory
from saas.server.connection import Connection, ServerContext
from saas.server.environ import EnvironBuilder
from saas.server.request_parser import Limits


class WebWorker(GeventWorker):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        get_shared_memory()  # This runs in the master, before the fork.
        super().__init__(*args, **kwargs)
        self._connections: set[Connection] = set()

    def load_wsgi(self) -> None:
        super().load_wsgi()
        # A full collection would traverse every imported object, and pause all requests for 50 ms.
        # At the default threshold, a batch's temporary objects would trigger one every few thousand
        # items.
        gc.freeze()
        gc.set_threshold(20_000)

    def init_signals(self) -> None:
        super().init_signals()
        # Ctrl-C reaches the whole process group, and gunicorn would drop requests in flight.
        signal.signal(signal.SIGINT, self.handle_exit)

    def run(self) -> None:
        self._contexts = {listener: self._build_context(listener) for listener in self.sockets}
        super().run()

    def notify(self) -> None:
        """Called every second. While draining, close idle keep-alive connections."""
        super().notify()
        if not self.alive:
            for connection in list(self._connections):
                connection.close_if_idle()

    def handle(self, listener: Any, client: Any, addr: Any) -> None:
        connection = Connection(self._contexts[listener], client, addr)
        self._connections.add(connection)
        try:
            connection.serve()
        finally:
            self._connections.remove(connection)

    def _build_context(self, listener: Any) -> ServerContext:
        config = self.cfg
        limits = config.limit_request_line, config.limit_request_fields
        return ServerContext(
            cast("WSGIApplication", self.wsgi),
            EnvironBuilder(config, listener.getsockname()),
            Limits(*(limit or sys.maxsize for limit in (*limits, config.limit_request_field_size))),
            config.keepalive,
            self._count_request,
            self.log,
        )

    def _count_request(self) -> bool:
        self.nr += 1
        if self.nr >= self.max_requests:
            self.alive = False
        return self.alive
