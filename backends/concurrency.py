"""Wait primitives and a periodic timer that work on both threads and gevent.

Web workers run on gevent. The CLI and the background worker run on threads.
"""

import atexit
import selectors
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, cast

import gevent
import gevent.hub
import gevent.lock
import gevent.monkey

_ON_GEVENT = gevent.monkey.is_module_patched("socket")
MAX_PAUSE_SECONDS = 0.1
_READ_EVENT = 1

type WaitFunction = Callable[[threading.Lock], None]
"""Blocks until the lock is released, or raises an exception on timeout."""


def yield_to_event_loop() -> None:
    time.sleep(0.0005)  # Unlike 0, this lets the event loop poll its sockets.


def create_acquired_lock() -> threading.Lock:
    """Return a lock for use as a cheap one-shot event: the waiter acquires, the waker releases."""
    if _ON_GEVENT:  # The patched lock is a slower Python wrapper of this class.
        return cast("threading.Lock", gevent.lock.Semaphore(0))
    lock = threading.Lock()
    lock.acquire()
    return lock


def create_native_lock() -> threading.Lock:
    """Return an OS lock. Never yield to the event loop while it is held.

    It is faster than gevent's patched lock, which is also unsafe in `run_in_threadpool` threads.
    """
    lock: threading.Lock = gevent.monkey.get_original("_thread", "allocate_lock")()
    return lock


class ReadWatcher:
    """Waits on gevent's event loop for one socket. Close it before the socket.

    `gevent.socket.wait` costs several times as much, as its `Timeout` is written in Python.
    """

    def __init__(self, fileno: int) -> None:
        self._loop = gevent.get_hub().loop
        self._watcher = self._loop.io(fileno, _READ_EVENT)

    def wait(self, timeout_seconds: float) -> None:
        """Return once the socket is readable, or raise `TimeoutError`."""
        waiter: gevent.hub.Waiter[bool] = gevent.hub.Waiter()
        # The lower priority lets a readable socket win if both are due in one iteration.
        timer = self._loop.timer(timeout_seconds, priority=-1)
        try:
            self._watcher.start(waiter.switch, True)
            timer.start(waiter.switch, False, update=True)
            if not waiter.get():
                raise TimeoutError
        finally:
            self._watcher.stop()
            timer.close()

    def close(self) -> None:
        self._watcher.close()


def wait_for_socket(fileno: int, timeout_seconds: float, *, or_writable: bool = False) -> None:
    """Wait until `fileno` is readable, or raise `TimeoutError` after `timeout_seconds`."""
    if _ON_GEVENT and not or_writable:
        # The common case. It costs a third as much as a selector.
        watcher = ReadWatcher(fileno)
        try:
            watcher.wait(timeout_seconds)
        finally:
            watcher.close()
        return
    with selectors.DefaultSelector() as selector:
        selector.register(fileno, selectors.EVENT_READ | selectors.EVENT_WRITE * or_writable)
        if not selector.select(timeout_seconds):
            raise TimeoutError


def run_in_threadpool[T](function: Callable[..., T], *arguments: Any) -> T:
    """Run a blocking call off the event loop. It keeps running if the caller is killed."""
    if not _ON_GEVENT:
        return function(*arguments)

    def call_and_capture() -> tuple[T] | Exception:
        try:
            return (function(*arguments),)
        except Exception as error:  # gevent would print it, including the SQL parameters.
            return error

    threadpool = gevent.get_hub().threadpool
    # The connection pool bounds this growth.
    threadpool.maxsize = max(threadpool.maxsize, len(threadpool) + 1)
    outcome = threadpool.apply(call_and_capture)
    if isinstance(outcome, Exception):
        raise outcome
    return outcome[0]


@contextmanager
def call_when_idle(callback: Callable[[], None]) -> Iterator[None]:
    """Call `callback` once if the event loop goes idle in the block. On threads, immediately."""
    if not _ON_GEVENT:
        callback()
        yield
        return

    def on_idle() -> None:
        watcher.stop()
        callback()

    watcher = gevent.get_hub().loop.idle()
    watcher.start(on_idle)
    try:
        yield
    finally:
        watcher.close()


def throttle_steps(steps: Iterator[None]) -> Iterator[None]:
    """Sleep after each step for its duration, because SQLite's single write lock is not fair."""
    start_time = time.monotonic()
    for _ in steps:
        time.sleep(min(time.monotonic() - start_time, MAX_PAUSE_SECONDS))
        yield
        start_time = time.monotonic()


class PeriodicTimer:
    """Calls `callback` every `interval_seconds` after `start`.

    `close` and interpreter exit call `on_close`, which defaults to `callback`.
    """

    def __init__(
        self,
        name: str,
        interval_seconds: float,
        callback: Callable[[], None],
        on_close: Callable[[], None] | None = None,
    ) -> None:
        self._name = f"periodic-{name}"
        self._interval_seconds = interval_seconds
        self._callback = callback
        self._on_close = on_close or callback
        self._started = threading.Lock()
        self._closed = threading.Event()

    def start(self) -> None:
        """Start the thread if needed. Call it lazily: a thread does not survive a fork."""
        if self._started.acquire(blocking=False):
            threading.Thread(target=self._run_loop, name=self._name, daemon=True).start()
            atexit.register(self.close)  # gunicorn's workers exit without closing the service.

    def close(self) -> None:
        self._closed.set()
        atexit.unregister(self.close)
        self._on_close()

    def _run_loop(self) -> None:
        while not self._closed.wait(self._interval_seconds):
            self._callback()
