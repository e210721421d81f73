"""A tenant's rate limit, and wrong keys."""

import subprocess
import sys
import threading

import pytest

from saas.admission import RejectionThrottle, rate_limit
from tests.support.bodies import build_transaction
from tests.support.clients import CREATED, Client
from tests.support.waiting import TIMEOUT_SECONDS, run_in_background, wait_until


class Clock:
    def __init__(self):
        self.now, self.sleeps = 1e6, []
        self.sleep = self.sleeps.append

    def monotonic(self):
        return self.now


@pytest.fixture
def clock(monkeypatch, node):
    monkeypatch.setattr(rate_limit, "time", clock := Clock())
    monkeypatch.setattr(node.service, "rejection_throttle", RejectionThrottle())
    return clock


def test_past_its_rate_a_tenant_gets_429_and_nothing_is_written(node, clock):
    limited, other = (
        node.create_tenant(requests_per_second=3),
        node.create_tenant(requests_per_second=3),
    )
    responses = [limited.post("/v1/transactions", build_transaction()) for _ in range(5)]
    assert [response.outcome for response in responses] == [CREATED] * 3 + [
        (429, "rate_limited")
    ] * 2
    assert (responses[-1].headers["Retry-After"], node.count(limited, "transactions")) == ("1", 3)
    assert (limited.get("/v1/stock").status, other.get("/v1/stock").status) == (429, 200)

    clock.now += 1
    assert [limited.get("/v1/stock").status for _ in range(4)] == [200, 200, 200, 429]
    assert node.configure(limited, requests_per_second=None)["requests_per_second"] is None
    assert limited.get("/v1/stock").status == 200


@pytest.mark.databases("sqlite")
def test_a_raised_limit_shortens_the_wait_after_a_batch(node, clock):
    client = node.create_tenant(requests_per_second=2)
    items = [{"path": "/v1/transactions", "body": build_transaction()} for _ in range(1000)]
    assert client.post("/v1/batch", {"requests": items}).status == 200
    assert client.get("/v1/stock").headers["Retry-After"] == "500"
    node.configure(client, requests_per_second=1000)
    assert client.get("/v1/stock").headers["Retry-After"] == "1"
    clock.now += 1
    assert client.get("/v1/stock").status == 200


@pytest.mark.databases("sqlite")
def test_wrong_keys_and_sign_ins_are_throttled_and_a_valid_key_is_not(node, client, clock):
    unauthenticated_client = Client(node, "og_" + "0" * 64)
    assert {
        unauthenticated_client.get("/v1/stock").status for _ in range(RejectionThrottle.BURST + 10)
    } == {401}
    assert Client(node, None).get("/admin/sign-in").status == 200
    assert clock.sleeps[-1] == pytest.approx(11 * RejectionThrottle.INTERVAL_SECONDS, abs=1e-4)

    clock.sleeps.clear()
    assert (client.get("/v1/stock").status, node.admin.get("/v1/admin/tenants").status) == (
        200,
        200,
    )
    assert client.post("/v1/transactions", {}).status == 422
    assert clock.sleeps == []


def test_unknown_keys_that_wait_together_share_one_query(node, monkeypatch):
    valid, directory = node.create_tenant(), node.service.key_cache
    find, queries, resume_event = directory._fetch_callers, [], threading.Event()

    def find_slowly(digests):
        queries.append(len(digests))
        assert resume_event.wait(TIMEOUT_SECONDS)
        return find(digests)

    monkeypatch.setattr(directory, "_fetch_callers", find_slowly)
    futures = [run_in_background(directory.get_caller, f"og_{0:064x}")]
    wait_until(lambda: queries)
    keys = [*(f"og_{n:064x}" for n in range(1, 20)), valid.api_key]
    futures += [run_in_background(directory.get_caller, key) for key in keys]
    wait_until(lambda: len(directory._next_lookup.digests) == 20)
    resume_event.set()

    assert [
        caller and caller.tenant.slug
        for caller in (future.result(TIMEOUT_SECONDS) for future in futures)
    ] == [None] * 20 + [valid.slug]
    assert queries == [1, 20]


CONCURRENT_REJECTIONS = """
import contextlib, os, time
from saas.admission.rate_limit import RateLimiter
from saas.errors import Problem

time.monotonic = lambda: 1.0
limiter = RateLimiter()
limiter.count_request(1, limit=1)
child_pid = os.fork()
for _ in range(20_000):
    with contextlib.suppress(Problem):
        limiter.count_request(1, limit=1)
        print("admitted", flush=True)
os.waitpid(child_pid, 0) if child_pid else os._exit(0)
"""


def test_concurrent_workers_do_not_reset_an_exhausted_window():
    assert subprocess.check_output([sys.executable, "-c", CONCURRENT_REJECTIONS]) == b""
