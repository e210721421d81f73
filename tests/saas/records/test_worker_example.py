"""The worker that the docs show, as real processes against a served node and a mock processor."""

import asyncio
import json
import subprocess
import sys
import threading
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from aiohttp import web

from tests.support.nodes import ROOT, LocalNode, ServedNode, build_settings_env
from tests.support.race_helpers import backdate_rows
from tests.support.receiver import Receiver
from tests.support.waiting import TIMEOUT_SECONDS, wait_until

WORKER_COUNT = 8
FIRST_CHARGE = {"charge_id": "ch_1"}


class MockProcessor(Receiver):
    """Makes one charge for each Idempotency-Key, and responds once `may_respond` is set."""

    def __init__(self):
        super().__init__()
        self.charges, self.may_respond = {}, threading.Event()
        self.responses["/"] = self._create_charge

    async def _create_charge(self, request):
        new_charge = {"charge_id": f"ch_{len(self.charges) + 1}"}
        charge = self.charges.setdefault(request.headers["Idempotency-Key"], new_charge)
        await asyncio.to_thread(self.may_respond.wait, TIMEOUT_SECONDS)
        return web.json_response(charge)


@pytest.fixture(scope="module")
def nodes(new_migrated_database):
    with new_migrated_database("sqlite") as url:
        settings = build_settings_env(url)
        with (
            LocalNode(settings) as local_node,
            ServedNode(settings, "--workers", "1", is_migrated=True) as served_node,
        ):
            yield SimpleNamespace(local=local_node, served=served_node)


@pytest.fixture
def client(nodes):
    return nodes.local.create_tenant()


@pytest.fixture
def processor():
    with MockProcessor() as processor:
        yield processor
        processor.may_respond.set()


@pytest.fixture
def start_worker(nodes, client, processor):
    def start_process(amount="12.50"):
        command = [sys.executable, ROOT / "docs/examples/worker.py", nodes.served.url]
        command += [client.api_key, processor.url(), "A-1001", amount]
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        stack.enter_context(process)
        stack.callback(process.kill)
        return process

    with ExitStack() as stack:
        yield start_process


def read_charge(worker):
    output, errors = worker.communicate(timeout=TIMEOUT_SECONDS)
    assert worker.returncode == 0, errors
    return json.loads(output)


def list_statuses(client):
    return {claim["attempt"]: claim["status"] for claim in client.get_all("/v1/claims")}


def end_lease(client):
    backdate_rows(client.node, client, "claims", "expires_ms", 3600)


def test_eight_concurrent_workers_call_the_processor_once(client, processor, start_worker):
    workers = [start_worker() for _ in range(WORKER_COUNT)]
    wait_until(lambda: client.node.count(client, "idempotency_keys") >= WORKER_COUNT)
    processor.may_respond.set()
    assert list(map(read_charge, workers)) == [FIRST_CHARGE] * WORKER_COUNT
    assert (len(processor.received), list_statuses(client)) == (1, {1: "completed"})

    _, errors = start_worker(amount="99.00").communicate(timeout=TIMEOUT_SECONDS)
    assert (b"claim_taken" in errors, len(processor.received)) == (True, 1)


@pytest.mark.parametrize("is_killed", [True, False], ids=["killed", "outlives_its_lease"])
def test_a_takeover_during_the_charge_does_not_charge_again(
    client, processor, start_worker, is_killed
):
    workers = [start_worker()]
    wait_until(lambda: processor.charges)
    if is_killed:
        workers.pop().kill()
    end_lease(client)
    workers.append(start_worker())
    wait_until(lambda: len(processor.received) == 2)
    processor.may_respond.set()
    assert list(map(read_charge, workers)) == [FIRST_CHARGE] * len(workers)
    assert list(processor.charges.values()) == [FIRST_CHARGE]
    assert list_statuses(client) == {1: "expired", 2: "completed"}
