"""The feed's lag, as a client sees it: from a create's response to its event in GET /v1/events."""

import time

from tests.bench.load import run_load
from tests.bench.workloads import send_in_batches
from tests.support.bodies import build_transaction, create_transaction
from tests.support.receiver import Receiver
from tests.support.waiting import run_in_background, wait_until

WEBHOOK_COUNT = 20
IMPORT_CONNECTIONS = 4


def _measure_lag(tenant):
    path = f"/v1/events?record_id={create_transaction(tenant)['id']}"
    start_time = time.monotonic()
    wait_until(lambda: tenant.get(path).data)
    return time.monotonic() - start_time


def _sample_lags(tenant, is_finished):
    """Return the lags in seconds of consecutive creates, until `is_finished()`."""
    lags = [_measure_lag(tenant)]
    while not is_finished():
        lags.append(_measure_lag(tenant))
    return lags


def measure_lags_under_load(tenant, caller, workload, seconds):
    """Return `tenant`'s lags while `caller` sends `workload`."""
    load = run_in_background(run_load, caller, workload, seconds)
    lags = _sample_lags(tenant, load.done)
    load.result()
    return lags


def measure_lags_beside_import(node, sale_count):
    """Return a quiet tenant's lags, until another tenant's import is wholly on its feed."""
    quiet_tenant, importer = node.create_tenant(), node.create_tenant()
    with Receiver() as receiver:
        for index in range(WEBHOOK_COUNT):
            assert importer.post("/v1/webhooks", {"url": receiver.url(f"/{index}")}).status == 201

        def import_sales():
            indexes = range(sale_count // IMPORT_CONNECTIONS)
            send_in_batches(importer, (("transactions", build_transaction()) for _ in indexes))

        imports = [run_in_background(import_sales) for _ in range(IMPORT_CONNECTIONS)]
        lags = _sample_lags(
            quiet_tenant,
            lambda: all(future.done() for future in imports) and not node.is_publishing(),
        )
        for future in imports:
            future.result()
        assert receiver.received, "The importer's webhooks received no delivery."
    return lags
