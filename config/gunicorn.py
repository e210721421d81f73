"""gunicorn's settings, for `oncegate serve` and for `gunicorn wsgi:app`.

Nothing here may import the application: each worker must load it after gevent has patched
the standard library.
"""

import os
import signal
from functools import partial
from typing import Any

from gunicorn.workers import base
from gunicorn.workers.workertmp import WorkerTmp

from config.memory_files import METRICS_DESCRIPTOR, create_memory_file
from config.open_files import raise_open_file_limit
from config.output import install_nonblocking_streams

bind = "127.0.0.1:8000"
# Each worker has its own pool. With 4, two nodes fit in PostgreSQL's default of 100 connections.
workers = min(os.cpu_count() or 1, 4)
worker_class = "saas.server.web_worker.WebWorker"
worker_connections = 10_000
# Also the timeout for reading a request's headers.
keepalive = 5
# Exceeds the maximum lock timeout, so that in-flight requests can finish.
graceful_timeout = 75
loglevel = "warning"
control_socket_disable = True

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_unblock_stop_signals = partial(signal.pthread_sigmask, signal.SIG_UNBLOCK, _STOP_SIGNALS)


class _HeartbeatFile(WorkerTmp):
    """An in-memory file. gunicorn's is a temporary file, and the master exits if creation fails."""

    def __init__(self, cfg: Any) -> None:
        self._tmp = create_memory_file("heartbeat")
        if (cfg.uid, cfg.gid) != (os.geteuid(), os.getegid()):
            os.fchown(self._tmp.fileno(), cfg.uid, cfg.gid)  # Only the owner may set the mtime.


def get_script_name() -> str:
    """Return the path prefix under which the application is mounted, as gunicorn defines it."""
    return os.environ.get("SCRIPT_NAME", "")


def on_starting(server: Any) -> None:
    os.register_at_fork(after_in_parent=_unblock_stop_signals)
    install_nonblocking_streams()
    server.log.setup(server.cfg)  # Its log handler still references the original `sys.stderr`.
    vars(base)["WorkerTmp"] = _HeartbeatFile
    # The master owns the metrics file, so that the metrics survive worker restarts.
    server.metrics_file = create_memory_file("metrics")
    os.environ[METRICS_DESCRIPTOR] = str(server.metrics_file.fileno())
    # Otherwise idle clients could exhaust a worker's file descriptors.
    raise_open_file_limit(worker_connections + 1024)


def pre_fork(server: Any, worker: Any) -> None:
    """Block stop signals: a new worker inherits the master's handlers, which would drop them."""
    signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)


def post_fork(server: Any, worker: Any) -> None:
    for signal_number in _STOP_SIGNALS:
        signal.signal(signal_number, worker.handle_exit)
    _unblock_stop_signals()
