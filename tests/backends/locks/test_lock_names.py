"""Every write declares its lock resources, so that no race reaches a database constraint.

A missing resource changes no response. It appears only in the request log's `incidents`.
"""

import pytest

from saas.records.putaways.operations import CreatePutaway, ReversePutaway
from saas.records.receipts.operations import CreateReceipt, VoidReceipt
from saas.records.repairs.operations import CompleteRepair, CreateRepair
from tests.support.bodies import build_putaway, build_receipt, build_repair, create_receipt_lines
from tests.support.clients import REPLAYED
from tests.support.race_helpers import add_barrier_after_read, post_concurrently

pytestmark = pytest.mark.databases("postgresql", "mssql")

OTHER_ASSET_REPAIR = {"asset_type": "other", "description": "The door sticks."}


def build_action_preparer(path, body, verb):
    return lambda client: (f"{path}/{client.post(path, body(client)).id}/{verb}", None)


def prepare_full_putaway(client):
    return "/v1/putaways", {
        "receipt_id": client.post("/v1/receipts", build_receipt()).id,
        "location": 1,
    }


# The operation class, a function that returns the path and body, and the Idempotency-Key.
WRITES = {
    "key": (CreateRepair, lambda _: ("/v1/repairs", OTHER_ASSET_REPAIR), "k"),
    "deduplication": (CreateRepair, lambda _: ("/v1/repairs", OTHER_ASSET_REPAIR), None),
    "receipt": (CreateReceipt, lambda _: ("/v1/receipts", build_receipt()), None),
    "full_putaway": (CreatePutaway, prepare_full_putaway, None),
    "complete": (
        CompleteRepair,
        build_action_preparer("/v1/repairs", lambda _: build_repair(), "complete"),
        None,
    ),
    "void": (
        VoidReceipt,
        build_action_preparer("/v1/receipts", lambda _: build_receipt(), "void"),
        None,
    ),
    "reverse": (
        ReversePutaway,
        build_action_preparer(
            "/v1/putaways", lambda client: build_putaway(*create_receipt_lines(client)), "reverse"
        ),
        None,
    ),
}


@pytest.mark.parametrize(("operation", "prepare", "key"), WRITES.values(), ids=WRITES)
def test_the_lock_serializes_concurrent_requests(
    other_nodes, client, monkeypatch, log, operation, prepare, key
):
    path, body = prepare(client)
    add_barrier_after_read(monkeypatch, operation, 2, locking_node=other_nodes[0])
    responses = post_concurrently(client, other_nodes[:2], path, body, key=key)
    assert sorted(response.outcome == REPLAYED for response in responses) == [False, True]
    assert [line["incidents"] for line in log() if line.get("incidents")] == []
