"""Tests the lock alone, the constraint alone, and neither, since either can mask the other.

The tests disable guards by patching and by altering a private database. The product has no setting
for that.
"""

from contextlib import ExitStack

import pytest

from backends.sql import Statement, build_join_condition, db, merging
from saas.pipeline.executor import TransactionExecutor
from saas.records.claims import models as claims
from saas.records.claims.operations import CreateClaim
from saas.records.movements import models as movements
from saas.records.movements.operations import CreateMovement
from saas.records.putaways.operations import CreatePutaway
from saas.records.receipts import models as receipts
from saas.records.refunds import models as refunds
from saas.records.refunds.operations import CreateRefund
from saas.records.repairs.operations import CreateRepair
from saas.records.stock import models as stock
from saas.records.transactions import models as payments
from saas.records.transactions.operations import CreateTransaction
from tests.races.invariants import get_violations
from tests.races.race_scenarios import SCENARIOS, RaceScenario, parametrize_scenarios
from tests.saas.http.batch.support import build_request, post_batch
from tests.saas.pipeline.support import PendingGroup
from tests.support.bodies import (
    build_putaway,
    build_receipt,
    build_refund,
    build_repair,
    build_transaction,
    create_receipt_lines,
    create_transaction,
    generate_code,
    parametrize_guarded_creates,
)
from tests.support.clients import CREATED, REPLAYED
from tests.support.nodes import LocalNode, build_settings_env
from tests.support.race_helpers import (
    add_barrier_after_read,
    after_first_call,
    get_outcomes,
    post_concurrently,
    remove_locks,
    wait_until_blocked_or_done,
)
from tests.support.waiting import run_in_background

pytestmark = pytest.mark.databases("postgresql", "mssql")

OPERATIONS = {"repairs": CreateRepair, "transactions": CreateTransaction, "putaways": CreatePutaway}
REQUEST_COUNT = 3
NO_WINDOW = {"duplicate_window_s": 0}
"""Disables deduplication: its own lock and constraint could mask a rule's."""
EXPECTED_OUTCOMES = [CREATED, *[REPLAYED] * (REQUEST_COUNT - 1)]
INDEXED = ("repairs", "transactions", "refunds", "movements", "corrections", "claims")
GUARDED = [
    (payments, "SETTLE"),
    (payments, "REFUND"),
    (payments, "VOID"),
    (refunds, "VOID"),
    (stock, "_ADD"),
    (movements, "REVERSE"),
    (receipts, "CORRECT_LINE"),
    (claims, "UPDATE"),
]


@pytest.fixture(scope="module")
def nodes_without_indexes(new_database, redis_server):
    nodes_by_kind = {}

    def get_nodes(kind):
        if kind not in nodes_by_kind:
            settings = build_settings_env(stack.enter_context(new_database(kind)), redis_server.url)
            nodes_by_kind[kind] = [
                stack.enter_context(LocalNode(settings)) for _ in range(REQUEST_COUNT)
            ]
            with nodes_by_kind[kind][0].service.database.engine.connect() as connection:
                for table in INDEXED:
                    index = next(i for i in db.metadata.tables[table].indexes if i.unique)
                    index.drop(connection)
                for table in ("deduplication_entries", "stock_entries"):
                    connection.exec_driver_sql(f"ALTER TABLE {table} DROP CONSTRAINT pk_{table}")
        return nodes_by_kind[kind]

    with ExitStack() as stack:
        yield get_nodes


@pytest.fixture
def unconstrained_nodes(database, nodes_without_indexes, monkeypatch):
    """Nodes on a database without unique indexes, whose updates have no guard conditions."""
    lines, changes = receipts.lines, receipts._changes
    unguarded_update = (
        lines.update()
        .where(build_join_condition(lines, changes, "id"))
        .values(remaining=changes.c.left)
    )
    monkeypatch.setattr(receipts, "_SET_REMAINING", Statement(unguarded_update))
    for module, name in GUARDED:
        monkeypatch.setattr(module, name, Statement(getattr(module, name).sql))
    for operation in (CreateMovement, CreateClaim):  # The optimistic path relies on the constraint.
        monkeypatch.setattr(operation, "get_optimistic_state", lambda self: None)
    return nodes_without_indexes(database)


def run_race(monkeypatch, nodes, client, create, locking_node=None):
    """Return the outcomes, and the number of records that the race created."""
    # Create the stock row first: on SQL Server, its primary key would also decide the race.
    client.post("/v1/putaways", build_putaway(*create_receipt_lines(client, 1)))
    body, before = create.body(client), len(client.get_all(create.path))
    add_barrier_after_read(
        monkeypatch, OPERATIONS[create.table], REQUEST_COUNT, locking_node=locking_node
    )
    responses = post_concurrently(client, nodes[:REQUEST_COUNT], create.path, body)
    return get_outcomes(responses), len(client.get_all(create.path)) - before


@parametrize_guarded_creates
@pytest.mark.usefixtures("exclusive_lock_required")
def test_the_lock_alone(monkeypatch, unconstrained_nodes, strategy, create):
    client = unconstrained_nodes[0].create_tenant(lock_strategy=strategy, **NO_WINDOW)
    for node in unconstrained_nodes:  # Warm up, or the node could miss the race.
        assert client.with_node(node).post(create.path, create.body(client)).outcome == CREATED
    assert run_race(
        monkeypatch, unconstrained_nodes, client, create, locking_node=unconstrained_nodes[0]
    ) == (
        EXPECTED_OUTCOMES,
        1,
    )


@parametrize_guarded_creates
def test_the_constraint_alone(monkeypatch, other_nodes, create, log):
    client = other_nodes[0].create_tenant(**NO_WINDOW)
    remove_locks(monkeypatch, *other_nodes)
    assert run_race(monkeypatch, other_nodes, client, create) == (EXPECTED_OUTCOMES, 1)
    assert sum(bool(line.get("incidents")) for line in log()) == REQUEST_COUNT - 1


@parametrize_guarded_creates
def test_with_neither_there_are_duplicates(monkeypatch, unconstrained_nodes, create):
    client = unconstrained_nodes[0].create_tenant(**NO_WINDOW)
    remove_locks(monkeypatch, *unconstrained_nodes)
    assert run_race(monkeypatch, unconstrained_nodes, client, create) == (
        [CREATED] * REQUEST_COUNT,
        REQUEST_COUNT,
    )


def post_request(client, path, body, idempotency_key=None):
    return client.post(path, body, key=idempotency_key)


def run_scenario(monkeypatch, nodes, scenario, senders=(post_request,) * 2, **settings):
    """Send the second request between the first one's `decide` and its writes.

    It commits first, unless it blocks on a lock. Return the `result` or `code` of both, and the
    invariant violations.
    """
    client = nodes[0].create_tenant(**scenario.settings, **settings)
    (first, second), other_client, futures = (
        scenario.prepare(client),
        client.with_node(nodes[1]),
        [],
    )
    assert other_client.get("/v1/stock").status == 200  # Warm up, or the node could miss the race.

    def send_second_request():
        futures.append(run_in_background(senders[1], other_client, *second))
        wait_until_blocked_or_done(nodes[0], futures[0])

    if scenario.reads_first:
        monkeypatch.setattr(scenario.operation, "get_optimistic_state", lambda self: None)
    after_first_call(monkeypatch, scenario.operation, "decide", send_second_request)
    responses = [senders[0](client, *first), futures[0].result()]
    return [response.outcome[1] for response in responses], get_violations(client)


WRITE_RESULTS = {"created", "updated"}


@parametrize_scenarios
@pytest.mark.usefixtures("exclusive_lock_required")
def test_the_lock_alone_decides_each_race(monkeypatch, unconstrained_nodes, strategy, scenario):
    (first, second), violations = run_scenario(
        monkeypatch, unconstrained_nodes, scenario, lock_strategy=strategy
    )
    assert first in WRITE_RESULTS
    assert second == scenario.loser_outcomes[0]
    assert violations == {}


@parametrize_scenarios
def test_the_constraint_alone_decides_each_race(monkeypatch, other_nodes, scenario):
    remove_locks(monkeypatch, *other_nodes)
    (first, second), violations = run_scenario(monkeypatch, other_nodes, scenario)
    assert first == scenario.loser_outcomes[-1]
    assert second in WRITE_RESULTS
    assert violations == {}


@parametrize_scenarios
def test_with_neither_both_win_each_race(monkeypatch, unconstrained_nodes, scenario):
    remove_locks(monkeypatch, *unconstrained_nodes)
    results, violations = run_scenario(monkeypatch, unconstrained_nodes, scenario)
    assert set(results) <= WRITE_RESULTS
    assert scenario.violation is None or scenario.violation in violations


OPTIMISTIC_STATE_GETTERS = {
    operation: operation.get_optimistic_state for operation in (CreateMovement, CreateClaim)
}
GROUP_SCENARIOS = {
    "one_sale_twice": RaceScenario(
        lambda _: [("/v1/transactions", build_transaction())] * 2,
        *(CreateTransaction, ("replayed",), "number used twice", NO_WINDOW),
    ),
    "two_repairs_of_one_asset": RaceScenario(
        lambda _: [
            ("/v1/repairs", build_repair(asset_code="A", description=text)) for text in "12"
        ],
        *(CreateRepair, ("asset_has_open_repair",), None, NO_WINDOW),
    ),
    **{
        scenario.prepare.__name__: scenario
        for scenario in SCENARIOS
        if scenario.operation in OPTIMISTIC_STATE_GETTERS and not scenario.reads_first
    },
}
parametrize_group_scenarios = pytest.mark.parametrize(
    "scenario", GROUP_SCENARIOS.values(), ids=list(GROUP_SCENARIOS)
)


def wrap_with_other_creates(send):
    """Return a function that POSTs between two other creates, which must both succeed."""

    def post_between_creates(client, path, body, idempotency_key=None):
        requests = [
            build_request("receipts", build_receipt()),
            {"path": path, "body": body, "idempotency_key": idempotency_key},
            build_request("receipts", build_receipt()),
        ]
        before, response, after = send(client, requests)
        assert get_outcomes([before, after]) == [CREATED] * 2
        return response

    return post_between_creates


@pytest.fixture(params=["batch", "singles"])
def group_senders(request, monkeypatch):
    """The functions that send a scenario's two requests. The second always uses a batch."""

    def send_grouped(client, requests):
        return PendingGroup(monkeypatch, client).join(*requests).get_responses()

    def send_batch(client, requests):
        """A new key for each batch, so that no key's lock or constraint decides the race."""
        return post_batch(client, requests, key=generate_code())

    send_first = send_batch if request.param == "batch" else send_grouped
    return wrap_with_other_creates(send_first), wrap_with_other_creates(send_batch)


@pytest.fixture
def groups_read_first(unconstrained_nodes, monkeypatch):
    """Keep optimistic creates in one group, but make them read, to not rely on constraints."""
    for operation, getter in OPTIMISTIC_STATE_GETTERS.items():
        monkeypatch.setattr(operation, "get_optimistic_state", getter)
    run = TransactionExecutor.execute
    monkeypatch.setattr(
        TransactionExecutor, "execute", lambda self, **_: run(self, is_optimistic=False)
    )


@parametrize_group_scenarios
@pytest.mark.usefixtures("exclusive_lock_required", "groups_read_first")
def test_the_lock_alone_decides_between_groups(
    monkeypatch, unconstrained_nodes, strategy, scenario, group_senders
):
    (first, second), violations = run_scenario(
        monkeypatch, unconstrained_nodes, scenario, group_senders, lock_strategy=strategy
    )
    assert (first, second in scenario.loser_outcomes, violations) == ("created", True, {})


@parametrize_group_scenarios
def test_the_constraint_alone_decides_between_groups(
    monkeypatch, other_nodes, scenario, group_senders
):
    remove_locks(monkeypatch, *other_nodes)
    (first, second), violations = run_scenario(monkeypatch, other_nodes, scenario, group_senders)
    assert (first in scenario.loser_outcomes, second, violations) == (True, "created", {})


@parametrize_group_scenarios
@pytest.mark.usefixtures("groups_read_first")
def test_with_neither_both_groups_win(monkeypatch, unconstrained_nodes, scenario, group_senders):
    remove_locks(monkeypatch, *unconstrained_nodes)
    results, violations = run_scenario(monkeypatch, unconstrained_nodes, scenario, group_senders)
    assert results == ["created"] * 2
    assert scenario.violation is None or scenario.violation in violations


def race_refund_groups(monkeypatch, nodes, **settings):
    """Each of two batches refunds a sale of its own, and all of a common one."""

    def prepare_refunds(client):
        sale = create_transaction(client)
        return [(build_refund(create_transaction(client)), build_refund(sale)) for _ in range(2)]

    def post_refunds(client, *bodies):
        requests = [build_request("refunds", body) for body in bodies]
        own, common = post_batch(client, requests, key=generate_code())
        assert own.outcome == CREATED
        return common

    monkeypatch.setattr(merging, "MIN_REPLANNED_CALLS", 2)
    scenario = RaceScenario(prepare_refunds, CreateRefund, ("refund_exceeded",), None, {})
    return run_scenario(monkeypatch, nodes, scenario, (post_refunds,) * 2, **settings)


@pytest.mark.usefixtures("exclusive_lock_required")
def test_the_lock_alone_decides_between_refund_groups(monkeypatch, unconstrained_nodes, strategy):
    results = race_refund_groups(monkeypatch, unconstrained_nodes, lock_strategy=strategy)
    assert results == (["created", "refund_exceeded"], {})


def test_the_constraint_alone_decides_between_refund_groups(monkeypatch, other_nodes):
    remove_locks(monkeypatch, *other_nodes)
    assert race_refund_groups(monkeypatch, other_nodes) == (["refund_exceeded", "created"], {})


def test_with_neither_both_refund_groups_win(monkeypatch, unconstrained_nodes):
    remove_locks(monkeypatch, *unconstrained_nodes)
    assert race_refund_groups(monkeypatch, unconstrained_nodes)[0] == ["created", "created"]
