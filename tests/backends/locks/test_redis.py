"""Behavior specific to a lock outside the transaction: leases, tokens and notifications."""

import subprocess
import sys
import time
from contextlib import ExitStack, closing, contextmanager, suppress

import pytest
from redis import Redis

from backends import LockTimeout, Resource
from backends.locks import redislock
from backends.locks.redislock import RedisLock, build_lock_key
from config.settings import Settings
from tests.support.bodies import generate_code
from tests.support.nodes import build_process_environment, build_settings_env
from tests.support.stores import RedisServer
from tests.support.waiting import TIMEOUT_SECONDS, run_in_background, wait_until


@pytest.fixture
def redis(redis_server):
    with redis_server.client() as client:
        yield client


@contextmanager
def open_redis_lock(server):
    url = f"{server.url}?socket_timeout={2 * TIMEOUT_SECONDS}"  # Longer than any poll interval.
    with closing(
        RedisLock(Settings.from_environment(build_settings_env("sqlite:///unused", url)))
    ) as lock:
        yield lambda *resources, wait=TIMEOUT_SECONDS: lock.hold(
            1, resources, time.monotonic() + wait
        )


@pytest.fixture
def hold(redis_server):
    with open_redis_lock(redis_server) as hold:
        yield hold


def create_resource():
    return Resource("thing", generate_code())


def test_the_lease_is_set_with_the_lock_and_renewed_while_it_is_held(hold, redis):
    resource = create_resource()
    key = build_lock_key(1, resource)
    with hold(resource) as held:
        first_expiry = redis.pexpiretime(key)
        assert 0 < redis.pttl(key) <= redislock.LEASE_MS
        wait_until(lambda: redis.pexpiretime(key) > first_expiry)
    assert (held.lost, redis.exists(key)) == (False, 0)


def test_an_expired_holder_neither_renews_nor_releases_another_holders_lock(hold, redis):
    expired, retained = create_resource(), create_resource()
    with hold(expired, retained) as held:
        redis.set(build_lock_key(1, expired), "other")
        first_expiry = redis.pexpiretime(build_lock_key(1, retained))
        wait_until(lambda: redis.pexpiretime(build_lock_key(1, retained)) > first_expiry)
    assert held.lost
    assert (redis.get(build_lock_key(1, expired)), redis.ttl(build_lock_key(1, expired))) == (
        "other",
        -1,
    )
    assert not redis.exists(build_lock_key(1, retained))
    redis.delete(build_lock_key(1, expired))


@pytest.mark.parametrize("lease", ["running", "expired", "taken"])
def test_a_failed_release_reports_whether_the_lease_was_lost(lease, monkeypatch):
    monkeypatch.setattr(redislock, "LEASE_MS", 1 if lease == "expired" else TIMEOUT_SECONDS * 1000)
    monkeypatch.setattr(redislock, "RENEW_INTERVAL_SECONDS", 0.02)
    resource, retained = create_resource(), create_resource()
    key = build_lock_key(1, resource)
    with (
        RedisServer() as server,
        server.client() as redis,
        open_redis_lock(server) as hold,
        hold(resource, retained) as held,
    ):
        if lease == "expired":
            wait_until(lambda: not redis.exists(key))
        if lease == "taken":
            redis.set(key, "other")
            for _ in range(2):  # The second renewal shows that the first was answered.
                redis.persist(build_lock_key(1, retained))
                wait_until(lambda: redis.ttl(build_lock_key(1, retained)) > 0)
        server.kill()
    assert held.lost == (lease != "running")


def test_all_keys_are_acquired_or_none(hold, redis):
    resources = sorted(
        (create_resource() for _ in range(5)), key=lambda resource: build_lock_key(1, resource)
    )
    with hold(resources[-1]):
        with pytest.raises(LockTimeout), hold(*resources, wait=0):
            pass
        assert redis.exists(*(build_lock_key(1, resource) for resource in resources)) == 1


@pytest.fixture
def without_polling(monkeypatch):
    """A waiter that is not notified sleeps for longer than the test waits for its result."""
    monkeypatch.setattr(redislock, "POLL_INTERVAL_SECONDS", TIMEOUT_SECONDS)


def acquire_and_release(hold, *resources):
    with hold(*resources):
        return time.monotonic()


def enqueue_waiter(redis, hold, *resources):
    blocked_count = redis.info("clients")["blocked_clients"]
    waiter = run_in_background(acquire_and_release, hold, *resources)
    wait_until(lambda: redis.info("clients")["blocked_clients"] > blocked_count)
    return waiter


def test_waiters_are_notified_in_fifo_order(without_polling, hold, redis):
    resource = create_resource()
    with hold(resource):
        waiters = [enqueue_waiter(redis, hold, resource) for _ in range(4)]
    times = [waiter.result(TIMEOUT_SECONDS / 4) for waiter in waiters]
    assert times == sorted(times)


def test_a_waiter_that_cannot_acquire_notifies_the_next(without_polling, hold, redis):
    first, second = sorted(
        (create_resource(), create_resource()), key=lambda resource: build_lock_key(1, resource)
    )
    with hold(second):
        with hold(first):
            two_key_waiter = enqueue_waiter(redis, hold, first, second)
            one_key_waiter = enqueue_waiter(redis, hold, first)
        assert one_key_waiter.result(TIMEOUT_SECONDS / 4)
    assert two_key_waiter.result(TIMEOUT_SECONDS / 4)


def is_free(hold, *resources, wait=0):
    with suppress(LockTimeout), hold(*resources, wait=wait):
        return True
    return False


def create_sorted_resources(count):
    return sorted(
        (create_resource() for _ in range(count)), key=lambda resource: build_lock_key(1, resource)
    )


def test_a_large_waiter_is_not_starved_by_small_ones(hold, redis, monkeypatch):
    monkeypatch.setattr(redislock, "RESERVATION_SECONDS", TIMEOUT_SECONDS)
    lines = create_sorted_resources(1000)
    with ExitStack() as first:
        first.enter_context(hold(lines[0]))
        large = enqueue_waiter(redis, hold, *lines)
        with hold(lines[500]):
            first.close()
            assert not is_free(hold, lines[0])
            wait_until(lambda: not is_free(hold, lines[999]), timeout_seconds=TIMEOUT_SECONDS / 4)
            small = run_in_background(acquire_and_release, hold, lines[1])
    assert large.result() < small.result()


@contextmanager
def start_reserving_waiter(redis, hold, first, blocked_resource, *others):
    """Yield a waiter that has reserved `first` and waits for `blocked_resource`, which is held."""
    with ExitStack() as first_hold:
        first_hold.enter_context(hold(first))
        with hold(blocked_resource):
            waiter = enqueue_waiter(redis, hold, first, blocked_resource, *others)
            first_hold.close()
            wait_until(lambda: redis.exists(f"{build_lock_key(1, blocked_resource)}:line"))
            yield waiter
    assert waiter.result(TIMEOUT_SECONDS / 4)


def test_a_waiter_reserves_no_other_keys_before_it_is_notified(hold, redis, monkeypatch):
    monkeypatch.setattr(redislock, "RESERVATION_SECONDS", TIMEOUT_SECONDS)
    before, blocked_resource, after = create_sorted_resources(3)
    with hold(blocked_resource):
        waiter = enqueue_waiter(redis, hold, before, blocked_resource, after)
        assert is_free(hold, before, after)
    assert waiter.result()


def test_a_waiter_blocked_on_one_key_releases_its_other_reservations(hold, redis):
    first, blocked_resource, other = create_sorted_resources(3)
    with start_reserving_waiter(redis, hold, first, blocked_resource, other) as waiter:
        assert is_free(hold, first, other, wait=TIMEOUT_SECONDS / 4)
        assert not waiter.done()
        later = enqueue_waiter(redis, hold, blocked_resource)
    assert waiter.result() < later.result()


def test_reservations_grow_until_they_outlast_slow_holders(hold, redis, monkeypatch):
    """Two keys are held alternately, each for longer than the first reservation."""
    monkeypatch.setattr(redislock, "RESERVATION_SECONDS", 0.01)
    pair, holders = create_sorted_resources(2), [ExitStack(), ExitStack()]
    holders[0].enter_context(hold(pair[0]))
    waiter = enqueue_waiter(redis, hold, *pair)
    with holders[0], holders[1], pytest.raises(LockTimeout):  # noqa: PT012 (in any iteration)
        for index in range(1, 20):
            holders[index % 2].enter_context(hold(pair[index % 2], wait=0))
            holders[1 - index % 2].close()
            time.sleep(0.15)
    assert waiter.result()


def test_a_waiter_that_times_out_leaves_no_keys(hold, redis):
    resource = create_resource()
    with hold(resource):
        before = set(redis.keys())
        assert not is_free(hold, resource, wait=0.01)
        assert set(redis.keys()) <= before


def test_a_killed_waiters_queue_entry_expires(hold, redis, redis_server):
    resource = create_resource()
    command = [sys.executable, "-m", "tests.backends.locks.holder", "redis", "1", resource.key]
    settings = build_process_environment(build_settings_env("sqlite:///unused", redis_server.url))
    with hold(resource), subprocess.Popen(command, env=settings) as waiter:
        wait_until(lambda: redis.exists(f"{build_lock_key(1, resource)}:line"))
        next_waiter = enqueue_waiter(redis, hold, resource)  # Keeps the wait queue from expiring.
        waiter.kill()
    assert next_waiter.result(TIMEOUT_SECONDS / 4)


def test_a_connection_that_redis_closed_while_it_was_idle_is_replaced():
    with RedisServer() as server, server.client() as redis, open_redis_lock(server) as hold:
        assert is_free(hold, create_resource())
        assert redis.client_kill_filter(_type="normal", skipme=True)
        assert is_free(hold, create_resource())


def test_an_uncontended_lock_costs_two_commands(monkeypatch, hold):
    sent, send = [], Redis.execute_command
    assert is_free(hold, create_resource())  # Loads the scripts into Redis.
    monkeypatch.setattr(Redis, "execute_command", lambda *a: sent.append(a[1:3]) or send(*a))
    assert is_free(hold, create_resource(), create_resource())
    calls = [call for call in sent if call[1] != redislock._RENEW.sha]
    assert calls == [("EVALSHA", redislock._ACQUIRE.sha), ("EVALSHA", redislock._RELEASE.sha)]
