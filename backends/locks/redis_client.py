"""The client for Redis, Sentinel or Cluster, with short timeouts and a circuit breaker."""

import select
import threading
import time
from collections.abc import Callable
from functools import partial
from hashlib import sha1
from itertools import starmap
from typing import Any
from urllib.parse import urlsplit

from gevent.monkey import get_original
from redis import ConnectionPool, Redis, RedisCluster, RedisError, Sentinel, SSLConnection
from redis.backoff import NoBackoff
from redis.cluster import ClusterNode
from redis.connection import parse_url
from redis.exceptions import NoScriptError, RedisClusterException
from redis.retry import Retry
from redis.sentinel import SentinelConnectionPool

from backends.errors import StrategyUnavailable
from config.settings import SettingsError

TIMEOUT_SECONDS = 1.0
BREAKER_OPEN_SECONDS = 1.0
"""How long the circuit breaker stays open after a failure. Then it allows one probe call."""

_CLIENT_OPTIONS: dict[str, Any] = {
    "socket_timeout": TIMEOUT_SECONDS,
    "socket_connect_timeout": TIMEOUT_SECONDS,
    "retry": Retry(NoBackoff(), 0),
    # Each waiter blocks on its own connection. Admission control bounds the waiter count.
    "max_connections": 10_000,
}

_create_native_poll = get_original("select", "poll")

type RawClient = Redis | RedisCluster


class _Pool(ConnectionPool):
    def ensure_connection(self, connection: Any) -> None:
        """Skip redis-py's check if the socket is open and has nothing to read.

        That check uses gevent's `poll`, which waits for an iteration of the event loop.
        """
        if socket := connection._get_socket():
            poll = _create_native_poll()
            poll.register(socket, select.POLLIN)
            if not poll.poll(0):
                return
        super().ensure_connection(connection)


class _SentinelPool(_Pool, SentinelConnectionPool):
    pass


class Script:
    def __init__(self, source: str) -> None:
        self.source = source
        self.sha = sha1(source.encode(), usedforsecurity=False).hexdigest()


class RedisClient:
    """Commands raise `StrategyUnavailable` if Redis is unreachable."""

    def __init__(self, url: str | None) -> None:
        try:
            self._client_factory = _build_client_factory(url) if url else None
        except RedisError, TypeError, ValueError:
            raise SettingsError(
                "ONCEGATE_REDIS_URL must look like redis://host:6379/0, "
                "redis+cluster://host:6379,host:6379 or "
                "redis+sentinel://host:26379,host:26379/service, with options that redis-py knows."
            ) from None
        self._client: RawClient | None = None
        self._connect_lock = threading.Lock()
        self._breaker_open_until = 0.0

    def obstacle(self) -> str | None:
        try:
            self._call(lambda client: client.ping())
        except StrategyUnavailable as error:
            return str(error)
        return None

    def run(self, script: Script, keys: list[str], *arguments: str | int) -> Any:
        def evaluate_script(client: Any) -> Any:
            try:
                return client.execute_command("EVALSHA", script.sha, len(keys), *keys, *arguments)
            except NoScriptError:
                return client.execute_command("EVAL", script.source, len(keys), *keys, *arguments)

        return self._call(evaluate_script)

    def pop(self, key: str, timeout_seconds: float) -> None:
        """Block until the list `key` has an element, for at most `timeout_seconds`."""
        # A timeout of 0 would block indefinitely.
        self._call(lambda client: client.blpop([key], max(timeout_seconds, 0.002)))

    def close(self) -> None:
        if self._client is not None:
            self._client.close()

    def _call[T](self, command: Callable[[RawClient], T]) -> T:
        if self._client_factory is None:
            raise StrategyUnavailable("ONCEGATE_REDIS_URL is not set.")
        if self._breaker_open_until:
            if time.monotonic() < self._breaker_open_until:
                raise StrategyUnavailable("Redis does not answer.")
            # Half-open: this call is the probe. Other calls fail fast until it returns.
            self._breaker_open_until = time.monotonic() + TIMEOUT_SECONDS
        try:
            result = command(self._client or self._connect_once(self._client_factory))
        except (RedisError, RedisClusterException, OSError) as error:
            self._breaker_open_until = time.monotonic() + BREAKER_OPEN_SECONDS
            raise StrategyUnavailable(f"Redis does not answer ({type(error).__name__}).") from None
        self._breaker_open_until = 0.0
        return result

    def _connect_once(self, client_factory: Callable[[], RawClient]) -> RawClient:
        """Create the client under a lock, so that concurrent requests discover a cluster once."""
        if not self._connect_lock.acquire(timeout=TIMEOUT_SECONDS):
            raise StrategyUnavailable("Redis does not answer.")
        try:
            self._client = self._client or client_factory()
            return self._client
        finally:
            self._connect_lock.release()


def _build_client_factory(url: str) -> Callable[[], RawClient]:
    """Validate `url` now and defer connecting: `RedisCluster` connects in its constructor."""
    parts = urlsplit(url)
    scheme, _, topology = parts.scheme.partition("+")
    if not topology:
        _validate_options(parse_url(url))
        return lambda: Redis.from_pool(_Pool.from_url(url, **_CLIENT_OPTIONS))
    # redis-py parses only single-host URLs, so pass it just the credentials and the query.
    credentials, _, hosts = parts.netloc.rpartition("@")
    options = parse_url(f"{scheme}://{credentials}@?{parts.query}")
    sentinel_password = options.pop("sentinel_password", None)
    _validate_options(options)
    options |= {"ssl": options.pop("connection_class", None) is SSLConnection, **_CLIENT_OPTIONS}
    match topology, parts.path.strip("/").partition("/"):
        case "cluster", ("" | "0", _, ""):
            seeds = _parse_addresses(hosts, 6379)
            return lambda: RedisCluster(startup_nodes=list(starmap(ClusterNode, seeds)), **options)
        case "sentinel", (service, _, db) if service:
            sentinel_options = options | {"username": None, "password": sentinel_password}
            sentinel = Sentinel(_parse_addresses(hosts, 26379), sentinel_kwargs=sentinel_options)
            options |= {"db": int(db or 0), "connection_pool_class": _SentinelPool}
            return partial(sentinel.master_for, service, **options)
    raise ValueError("unknown topology, or invalid path for the topology")


def _validate_options(options: dict[str, Any]) -> None:
    """Raise `TypeError` for an unknown option at startup, instead of in the first request."""
    ConnectionPool(**options).make_connection()


def _parse_addresses(hosts: str, default_port: int) -> list[tuple[str, int]]:
    addresses = [urlsplit(f"//{host}") for host in hosts.split(",")]
    if not all(address.hostname for address in addresses):
        raise ValueError("a host is missing")
    return [(str(address.hostname), address.port or default_port) for address in addresses]
