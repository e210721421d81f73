"""Tests the history checker: it detects each kind of corruption of a real history."""

from copy import deepcopy
from functools import partial

import pytest

from tests.faults.history import AttemptResult
from tests.support.waiting import wait_until

REQUIRED_RESULTS = {
    *((kind, "created") for kind in ("corrections", "refunds", "notes", "putaways")),
    *((kind, "replayed") for kind in ("transactions", "claims", "release")),
    ("transactions", "conflict"),
    *((kind, "updated") for kind in ("succeed", "complete", "void")),
}
"""The (kind, result) pairs that a history needs for every corruption to apply."""


@pytest.fixture(scope="module")
def valid_history(deployment):
    with deployment.create_traffic("applock") as traffic:
        traffic.wait_for_results(REQUIRED_RESULTS)
        wait_until(lambda: traffic.tenants[0].get("/v1/claims?status=expired").data)
    history = deployment.build_history(traffic)
    history.delivered = {event["id"] for event in history.feed}
    assert history.find_violations() == {}
    return history


def find_attempts(history, status, result=None, kind="transactions"):
    attempt_lists = (e.attempts for e in history.request_logs if e.kind == kind)
    return next(
        a for a in attempt_lists if a[-1].status == status and result in (None, a[-1].result)
    )


def change_last_attempt(*criteria, **changes):
    def corrupt_history(history):
        attempts = find_attempts(history, *criteria)
        attempts[-1] = attempts[-1]._replace(**changes)

    return corrupt_history


def get_list(history, name):
    (lists,) = history.tenant_lists.values()
    return lists[name]


def drop_last(name):
    return lambda history: get_list(history, name).pop()


def repeat_record(name, **fields):
    def corrupt_history(history):
        records = get_list(history, name)
        records.append(next(record for record in records if fields.items() <= record.items()))

    return corrupt_history


def change_all(name, **changes):
    return lambda history: [record.update(changes) for record in get_list(history, name)]


def change_expired_claims(**changes):
    def corrupt_history(history):
        for claim in get_list(history, "claims"):
            claim.update(changes if claim["status"] == "expired" else {})

    return corrupt_history


def make_stock_negative(history):
    active_movement = next(
        movement for movement in get_list(history, "movements") if movement["status"] == "done"
    )
    active_movement["items"][0]["expected_quantity"] = "1000"


def settle_again(history):
    events = get_list(history, "events")
    events += [event for event in events if event["data"].get("status") in ("succeeded", "failed")]


def add_record(history, label=None):
    tenant, _, first_label = history.records[0]
    history.records.append((tenant, "another-id", label or first_label))


def move_record_to_another_tenant(history):
    history.records[0] = ("another-tenant", *history.records[0][1:])


def find_premature(history, is_batched=False):
    return next(e for e in history.request_logs if e.is_premature and e.is_batched == is_batched)


def store_premature_request(history, is_batched):
    """As if an abandoned copy had been applied, and its response lost."""
    add_record(history, find_premature(history, is_batched).label)


def accept_premature_request(history):
    find_premature(history).attempts[-1] = AttemptResult(201, id="another-id")


def change_copy_attempt(last_status, /, **changes):
    def corrupt_history(history):
        attempts = (e.copy_attempts for e in history.request_logs if e.copy_attempts)
        copy_attempts = next(
            candidate for candidate in attempts if candidate[-1].status == last_status
        )
        copy_attempts[-1] = copy_attempts[-1]._replace(**changes)

    return corrupt_history


CORRUPTIONS = [
    ("duplicated", add_record),
    ("never requested", lambda history: add_record(history, "stray/first")),
    ("acknowledged but not stored", lambda history: history.records.pop()),
    ("acknowledged but not stored", move_record_to_another_tenant),
    ("acknowledged but not stored", change_last_attempt(200, id="another-id")),
    ("acknowledged but not stored", change_last_attempt(409, status=200)),
    ("created twice", change_last_attempt(200, result="created")),
    ("rejected but stored", change_last_attempt(200, status=409)),
    ("rejected but stored", partial(store_premature_request, is_batched=False)),
    ("rejected but stored", partial(store_premature_request, is_batched=True)),
    ("wrongly accepted", accept_premature_request),
    ("wrongly rejected", lambda history: setattr(find_premature(history), "is_premature", False)),
    ("copy has another outcome", change_copy_attempt(409, status=201, code=None, id="another-id")),
    ("copy has another outcome", change_copy_attempt(409, code="another_code")),
    ("copy has another outcome", change_copy_attempt(409, status=412)),
    ("copy has another outcome", change_copy_attempt(200, id="another-id")),
    (
        "copy has another outcome",
        change_copy_attempt(200, status=409, code="stock_changed", id=None),
    ),
    ("500", change_copy_attempt(409, status=500)),
    ("wrongly rejected", change_last_attempt(409, status=400)),
    ("500", lambda history: find_attempts(history, 201).insert(0, AttemptResult(500))),
    ("updated twice", change_last_attempt(200, "replayed", "release", result="updated")),
    ("acknowledged but not stored", change_all("claims", status="held")),
    ("stored but not listed", drop_last("notes")),
    ("number used twice", repeat_record("corrections")),
    ("key held twice", repeat_record("claims", status="held")),
    ("key held twice", change_expired_claims(status="completed")),
    ("attempts do not rise by one", change_all("claims", attempt=1)),
    ("expired without a takeover", change_all("claims", status="expired")),
    ("taken over before its lease ended", change_expired_claims(expires_at="2999-01-01T00:00:00Z")),
    ("completed twice", repeat_record("events", type="claim.completed")),
    ("claim ended twice", repeat_record("events", type="claim.expired")),
    ("acknowledged but not stored", change_all("claims", result="another result")),
    ("acknowledged but not stored", change_all("transactions", amount="12.50")),
    ("refunds pass their sale", change_all("refunds", amount="1000.00")),
    ("voided sale has a refund", change_all("transactions", status="voided")),
    ("voided twice", repeat_record("events", type="refund.voided")),
    ("refunded_amount differs from the refunds", change_all("refunds", status="voided")),
    ("settled twice", settle_again),
    ("totals differ from the lists", drop_last("totals")),
    ("business_day_totals differ from the lists", drop_last("business_day_totals")),
    ("more is shelved than tallied", change_all("receipts", status="void")),
    ("shelved and remaining differ from the tally", drop_last("putaways")),
    ("tally differs from its corrections", drop_last("corrections")),
    ("more was taken than there was", make_stock_negative),
    ("stock differs from the records", drop_last("stock")),
    ("ledger balances do not chain", change_all("ledger", delta="1")),
    ("ledger balance is negative", change_all("ledger", balance="-1")),
    ("last ledger balance differs from the stock", drop_last("stock")),
    ("stock change without a ledger entry", drop_last("ledger")),
    ("ledger entry without a stock change", repeat_record("ledger")),
    ("event missed", drop_last("events")),
    ("event repeated", repeat_record("events")),
    ("event without a record", drop_last("repairs")),
    ("event not delivered", lambda history: history.delivered.pop()),
]


def test_the_checker_detects_each_kind_of_corruption(valid_history):
    for violation, corrupt_history in CORRUPTIONS:
        history = deepcopy(valid_history)
        corrupt_history(history)
        assert violation in history.find_violations()
