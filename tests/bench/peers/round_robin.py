"""Usage: python -m tests.bench.peers.round_robin MODULE PORT WORKER_COUNT

Runs uvicorn's workers, and passes each accepted connection to the next one. With uvicorn's own
`--workers`, the worker that wakes first accepts most of a burst, and the rate varies with that.
"""

import asyncio
import multiprocessing
import signal
import socket
import sys
from importlib import import_module
from itertools import cycle

import uvicorn


class Worker(uvicorn.Server):
    def __init__(self, app, channel):
        super().__init__(uvicorn.Config(app, access_log=False))
        self._channel = channel

    async def startup(self, sockets):
        await super().startup(sockets)
        asyncio.get_running_loop().add_reader(self._channel, self._receive_connection)

    def _receive_connection(self):
        _, (descriptor,), *_ = socket.recv_fds(self._channel, 1, 1)
        loop, connection = asyncio.get_running_loop(), socket.socket(fileno=descriptor)
        loop.create_task(loop.connect_accepted_socket(self._create_protocol, connection))

    def _create_protocol(self):
        return self.config.http_protocol_class(
            config=self.config, server_state=self.server_state, app_state=self.lifespan.state
        )


def start_worker(app):
    """Return the socket that passes connections to the new worker."""
    channel, worker_channel = socket.socketpair()
    run_worker = Worker(app, worker_channel).run
    multiprocessing.get_context("fork").Process(target=run_worker, args=([],), daemon=True).start()
    return channel


def main(module, port, worker_count):
    app = import_module(module).app
    channels = [start_worker(app) for _ in range(int(worker_count))]
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # Exiting terminates the workers.
    with socket.create_server(("127.0.0.1", int(port)), backlog=2048) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Connections inherit it.
        for channel in cycle(channels):
            with listener.accept()[0] as connection:
                socket.send_fds(channel, [b"."], [connection.fileno()])


if __name__ == "__main__":
    main(*sys.argv[1:])
