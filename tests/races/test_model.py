"""Random requests, retries and delayed copies must agree with a plain model of the rules."""

import itertools
from collections import Counter
from collections.abc import Callable
from decimal import Decimal
from functools import partial
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)
from sqlalchemy.exc import DBAPIError

from backends.locks.registry import load_strategy_classes
from tests.races import invariants
from tests.races.bodies import build_item, build_refund
from tests.races.model.base import KEY_REQUIRED, Request, is_batch_key_required, omit_occurred_at
from tests.races.model.claims import Claims
from tests.races.model.payments import Payments
from tests.races.model.repairs import Repairs
from tests.races.model.warehouse import Warehouse
from tests.support.bodies import build_claim, build_correction, build_movement, build_transaction
from tests.support.race_helpers import run_sql
from tests.support.waiting import wait_until

NEW_KEY = "new"
"""Placeholder for an unused Idempotency-Key."""
CLOCK_STEP_HOURS = 13
"""One step is past `duplicate_window_s`, and two are past the retention of keyless requests."""

small_integers = st.integers(0, 2)
indexes = st.integers(0, 50)
keys = st.none() | st.just(NEW_KEY) | st.sampled_from("abcd")
assets = st.sampled_from(["A", "B"])
locations = st.sampled_from(["X", "Y"])
stock_keys = st.tuples(st.sampled_from(["S0", "S1"]), locations)
lease_seconds = st.sampled_from([3600, 86_400])
"""One lease ends after one clock step, and the other after two."""
claim_changes = st.one_of(
    st.just(("release", None)),
    st.tuples(st.just("complete"), st.sampled_from([{}, {"result": 1}, {"result": [2]}])),
    st.tuples(st.just("extend"), st.fixed_dictionaries({"lease_seconds": lease_seconds})),
)
"""The verb and body of a change."""
numbers = st.none() | st.sampled_from("12")
"""`None` selects an unused number."""
SALE_TIMES = ("2026-03-07T08:30:00Z", "2026-03-08T07:59:59.999Z", "2026-03-08T08:00:00Z")
REFUND_TIME = "2026-03-08T08:30:00Z"
"""With `SALE_TIMES`, near 04:00 in New York, whose daylight saving time begins on 8 March."""


def select_recent(candidates, index):
    return list(candidates)[-1 - index % len(candidates)]


class AbandonedCopy(NamedTuple):
    post: Callable
    requests: list[Request]
    last_responses: list[tuple]
    form: str
    """Either "request" or "batch"."""


class Session(RuleBasedStateMachine):
    """A subclass defines one model's requests, and `compare_state`, which runs after each write.

    Its `prepare_premature_request(number)` returns the path and body of a request that the state
    rejects, and of one after which the state would allow it.
    """

    node = outcome_counts = seen_verb_outcomes = None
    model_class, examples, step_invariants, outcomes = None, 0, (), ""
    verb_outcomes = ""
    """The `verb:outcome` pairs that must occur, where other requests have that outcome too."""
    aged_columns = ()
    """The table and column of each timestamp that the model's rules compare with the clock."""

    def __init__(self):
        super().__init__()
        self.client = self.node.create_tenant(duplicate_window_s=3600)
        self.model = self.model_class()
        self.sent, self.serials = [], itertools.count()
        self.open_batch = None
        """The size, key and requests so far of a batch that `send` is filling."""
        self.abandoned = []
        """Copies of keyed requests and batches that are still to arrive."""

    def resolve_key(self, key):
        return f"key {next(self.serials)}" if key == NEW_KEY else key

    def send(self, method, path, body=None, key=None):
        request = Request(method, path, body, self.resolve_key(key))
        self.sent.append(request)
        if self.open_batch is None:
            self.submit(partial(self.post_request, request), [request])
            return
        size, batch_key, requests = self.open_batch
        requests.append(request)
        if len(requests) == size:
            self.open_batch = None
            self.submit_batch(requests, batch_key)

    def post_request(self, request):
        response = self.client.request(
            request.method, f"/v1/{request.path}", request.body, key=request.key
        )
        is_replayed = response.outcome[1] == "replayed" or self.model.is_rejection_stored(request)
        assert ("Idempotent-Replayed" in response.headers) == is_replayed, response.text
        return [response.json | {"status": response.status}]

    def submit_batch(self, requests, key):
        items = [
            {"method": x.method, "path": f"/v1/{x.path}", "body": x.body, "idempotency_key": x.key}
            for x in requests
        ]
        post_batch = partial(self.client.post, "/v1/batch", {"requests": items}, key=key)
        if not key and is_batch_key_required(requests):
            assert post_batch().outcome == (400, KEY_REQUIRED)
            return
        keyed = [
            x._replace(key=x.key or (key and f"{key}/{index}")) for index, x in enumerate(requests)
        ]
        self.submit(lambda: post_batch().json["results"], keyed, "batch")

    def submit(self, post, requests, form="request"):
        """Send one copy, whose response the client gets. If it has keys, abandon another."""
        responses = self.check_responses(requests, post())
        if all(request.key for request in requests):
            self.abandoned.append(AbandonedCopy(post, requests, responses, form))

    def check_responses(self, requests, results):
        """Compare `results` with the model's. Return the code and record id of each."""
        has_writes = False
        for request, result in zip(requests, results, strict=True):
            # The model can't predict new ids, so it takes them from the response.
            data = result.get("data")
            expected = self.model.apply(request, data)
            outcome = result.get("code") or result["result"]
            assert (outcome, data and data["id"], result.get("matched_by")) == expected, result
            self.outcome_counts[outcome] += 1
            self.seen_verb_outcomes.add(f"{request.path.rpartition('/')[2]}:{outcome}")
            has_writes |= expected.is_write
        if has_writes:
            self.assert_invariants(self.step_invariants)
        return [(result.get("code"), result.get("data", {}).get("id")) for result in results]

    def deliver_copy(self, copy):
        """The copy writes nothing, and agrees with the last response that the client got."""
        stored_rejections = filter(self.model.is_rejection_stored, copy.requests)
        outcome = f"delayed {copy.form} that the state allows"
        if outcome not in self.outcome_counts and any(
            map(self.model.would_write, stored_rejections)
        ):
            self.outcome_counts[outcome] += 1
        assert self.check_responses(copy.requests, copy.post()) == copy.last_responses

    def assert_invariants(self, rules, **preloaded):
        lists = invariants.TenantLists(self.client.get_all, **preloaded)
        assert invariants.find_violations(lists, rules) == []
        self.compare_state(lists)

    def resolve_number(self, drawn_number):
        return drawn_number or f"N{next(self.serials)}"

    @rule(strategy=st.sampled_from(list(load_strategy_classes())))
    def switch_strategy(self, strategy):
        self.node.configure(self.client, lock_strategy=strategy)

    @rule(index=indexes)
    def retry_request(self, index):
        self.send(*select_recent(self.sent, index))

    @rule(index=indexes)
    def repeat_under_new_key(self, index):
        self.send(*select_recent(self.sent, index)._replace(key=NEW_KEY))

    @precondition(lambda self: self.open_batch is None)
    @rule(size=st.integers(2, 4), key=st.sampled_from([NEW_KEY, NEW_KEY, None]))
    def begin_batch(self, size, key):
        self.open_batch = size, self.resolve_key(key), []

    @precondition(lambda self: self.abandoned)
    @rule(index=indexes)
    def deliver_abandoned_copy(self, index):
        self.deliver_copy(select_recent(self.abandoned, index))

    @precondition(lambda self: self.open_batch is None)
    @rule(is_batch=st.booleans())
    def deliver_copy_after_state_change(self, is_batch):
        """Random steps seldom remove the cause of a rejection, so this one does."""
        premature, enabling = self.prepare_premature_request(self.resolve_number(None))
        if is_batch:
            self.begin_batch(2, NEW_KEY)
        self.send("POST", *premature, None if is_batch else NEW_KEY)
        self.send("POST", *enabling)
        self.deliver_copy(self.abandoned[-1])

    @rule()
    def advance_clock(self):
        self.model.advance_clock(CLOCK_STEP_HOURS)
        for table, column in (("deduplication_entries", "stored_ms"), *self.aged_columns):
            sql = (
                f"UPDATE {table} SET {column} = {column} - {CLOCK_STEP_HOURS * 3_600_000} "
                f"WHERE tenant_id = {self.client.tenant_id}"
            )
            # SQLite fails at once if the node's background thread has the write lock.
            wait_until(lambda sql=sql: run_sql(self.node, sql) is None, ignored_errors=DBAPIError)

    def teardown(self):
        for copy in self.abandoned:
            if any(map(self.model.is_rejection_stored, copy.requests)):
                self.deliver_copy(copy)
        events = self.node.read_events(self.client)
        assert [
            (event["type"], event["data"]["id"]) for event in events
        ] == self.model.expected_events
        self.assert_invariants(invariants.ALL_INVARIANTS, events=events)


class PaymentSession(Session):
    model_class, examples, step_invariants = Payments, 10, invariants.PAYMENT_INVARIANTS
    aged_columns = (("transactions", "created_ms"), ("refunds", "created_ms"))
    outcomes = (
        "transaction_mismatch invalid_state refund_mismatch refund_exceeded number_reused "
        "invalid_fields"
    )
    verb_outcomes = "void:updated void:replayed void:invalid_state succeed:transaction_mismatch"

    @initialize()
    def create_initial_sales(self):
        self.create_transaction(0, 1, 3, "pending")
        self.create_transaction(0, 2, 3, "succeeded")

    @rule(
        order=small_integers,
        tender=st.integers(1, 2),
        amount=st.integers(2, 3),
        status=st.sampled_from(["succeeded", "pending", "failed"]),
        key=keys,
    )
    def create_transaction(self, order, tender, amount, status, key=None):
        body = build_transaction(order_number=str(order), tender_number=tender, amount=amount)
        body |= {"status": status, "payment_method": ["card", "cash"][tender - 1]}
        self.send("POST", "transactions", body | {"occurred_at": SALE_TIMES[order]}, key)

    @rule(
        index=indexes,
        verb=st.sampled_from(["succeed", "fail"]),
        reference=numbers,
        amount=st.sampled_from([None, 1, 4]),
        key=keys,
    )
    def settle_transaction(self, index, verb, reference, amount, key):
        body = {"reference": reference} if reference else {}
        body |= {"amount": amount} if amount and verb == "succeed" else {}
        self.send(
            "POST", f"transactions/{select_recent(self.model.sales, index)}/{verb}", body, key
        )

    @rule(index=indexes, key=keys)
    def void_transaction(self, index, key):
        self.send("POST", f"transactions/{select_recent(self.model.sales, index)}/void", {}, key)

    @precondition(lambda self: self.model.refunds)
    @rule(index=indexes, key=keys)
    def void_refund(self, index, key):
        self.send("POST", f"refunds/{select_recent(self.model.refunds, index)}/void", {}, key)

    @rule(
        index=indexes,
        by=st.sampled_from(["id", "tender", "order"]),
        number=numbers,
        amount=small_integers,
        fields=st.sampled_from([{}, {}, {"payment_method": "store credit"}]),
        key=keys,
    )
    def create_refund(self, index, by, number, amount, fields, key):
        sale_id = select_recent(self.model.sales, index)
        sale = self.model.sales[sale_id].body | {"id": sale_id}
        body = build_refund(sale, amount or "all", by, refund_number=self.resolve_number(number))
        body |= {"tender_number": sale["tender_number"]} if by == "tender" else {}
        self.send("POST", "refunds", body | fields | {"occurred_at": REFUND_TIME}, key)

    @rule(order=small_integers, key=keys)
    def refund_split_order(self, order, key):
        """Random steps seldom refund by order while two of its tenders have succeeded."""
        for tender in (1, 2):
            self.create_transaction(order, tender, 3, "succeeded")
        self.create_refund(0, "order", None, 1, {}, key)

    @rule(index=indexes, key=st.sampled_from([NEW_KEY, None]))
    def repeat_without_occurred_at(self, index, key):
        """Always a match by content: a record of today would be outside the range of the totals."""
        records = [("transactions", sale.body) for sale in self.model.sales.values()]
        for stored_refund in self.model.refunds.values():
            names = ("transaction_id", "refund_number", "amount", "payment_method")
            records.append(("refunds", {k: v for k, v in stored_refund.body.items() if k in names}))
        path, body = select_recent(records, index)
        self.send("POST", path, omit_occurred_at(body), key)

    def prepare_premature_request(self, number):
        time = {"occurred_at": REFUND_TIME}
        body = build_transaction(
            order_number=number, tender_number=1, amount=2, status="pending", **time
        )
        self.send("POST", "transactions", body)
        sale_id = select_recent(self.model.sales, 0)
        body = build_refund(body | {"id": sale_id}, 1, refund_number=number, **time)
        return ("refunds", body), (f"transactions/{sale_id}/succeed", {})

    def compare_state(self, lists):
        sales = lists["transactions"]
        stored = {
            x["id"]: (
                x["status"],
                x["reference"],
                Decimal(x["amount"]),
                Decimal(x["refunded_amount"]),
            )
            for x in sales
        }
        assert stored == {
            k: (x.status, x.reference, x.amount, x.refunded) for k, x in self.model.sales.items()
        }
        refunds = {
            x["id"]: (x["status"] == "voided", x["payment_method"]) for x in lists["refunds"]
        }
        assert refunds == {
            k: (x.is_voided, self.model.get_payment_method(x))
            for k, x in self.model.refunds.items()
        }


class RepairSession(Session):
    model_class, examples = Repairs, 8
    outcomes = "asset_has_open_repair invalid_state idempotency_key_required"

    @initialize()
    def create_initial_repair(self):
        self.open_repair("A", "fixed", 0, None)

    @rule(asset=assets, kind=st.sampled_from(["fixed", "other"]), text=small_integers, key=keys)
    def open_repair(self, asset, kind, text, key):
        body = {"asset_code": asset, "asset_type": kind, "description": str(text)}
        self.send("POST", "repairs", body, key)

    @rule(index=indexes, asset=assets, key=keys)
    def move_repair(self, index, asset, key):
        self.send(
            "PATCH",
            f"repairs/{select_recent(self.model.repairs, index)}",
            {"asset_code": asset},
            key,
        )

    @rule(index=indexes, verb=st.sampled_from(["complete", "cancel", "reopen"]), key=keys)
    def change_status(self, index, verb, key):
        self.send("POST", f"repairs/{select_recent(self.model.repairs, index)}/{verb}", None, key)

    @rule(index=indexes, text=small_integers, key=keys)
    def add_note(self, index, text, key):
        self.send(
            "POST",
            f"repairs/{select_recent(self.model.repairs, index)}/notes",
            {"text": str(text)},
            key,
        )

    def prepare_premature_request(self, number):
        self.open_repair(number, "fixed", 0, None)
        body = {"asset_code": number, "asset_type": "fixed", "description": "1"}
        return ("repairs", body), (f"repairs/{select_recent(self.model.repairs, 0)}/complete", None)

    def compare_state(self, lists):
        repairs = lists["repairs"]
        stored = {r["id"]: (r["asset_type"], r["asset_code"], r["status"]) for r in repairs}
        assert stored == {k: (r.kind, r.asset, r.status) for k, r in self.model.repairs.items()}
        occupied = [repair for repair in stored.values() if repair[::2] == ("fixed", "open")]
        assert len(occupied) == len(set(occupied))


class ClaimSession(Session):
    model_class, examples, step_invariants = Claims, 6, invariants.CLAIM_INVARIANTS
    aged_columns = (("claims", "expires_ms"),)
    outcomes = "claim_taken idempotency_key_required lease_lost claim_mismatch invalid_state"
    verb_outcomes = "complete:lease_lost extend:lease_lost release:lease_lost extend:updated"

    @initialize()
    def create_initial_claims(self):
        self.create_claim("seat", "A", 0, None, None)
        for _ in range(2):  # The second is rejected, although its `metadata` is equal.
            self.create_claim("seat", "B", 0, 3600, NEW_KEY)

    @rule(
        scope=st.sampled_from(["seat", "coupon"]),
        name=assets,
        order=small_integers,
        seconds=st.none() | lease_seconds,
        key=keys,
    )
    def create_claim(self, scope, name, order, seconds, key):
        body = build_claim(scope=scope, key=name)
        body |= {} if order == 2 else {"metadata": {"order": str(order)}}
        self.send("POST", "claims", body | ({"lease_seconds": seconds} if seconds else {}), key)

    @rule(
        index=indexes, order=small_integers, seconds=st.none() | lease_seconds, change=claim_changes
    )
    def claim_again_later(self, index, order, seconds, change):
        """Random steps seldom end a lease, request its key and then change the earlier claim."""
        claim_id = select_recent(self.model.claims, index)
        body = self.model.claims[claim_id].body
        self.advance_clock()
        self.create_claim(body["scope"], body["key"], order, seconds, NEW_KEY)
        self.send("POST", f"claims/{claim_id}/{change[0]}", change[1])

    @rule(index=indexes, change=claim_changes, key=keys)
    def change_claim(self, index, change, key):
        verb, body = change
        self.send("POST", f"claims/{select_recent(self.model.claims, index)}/{verb}", body, key)

    def prepare_premature_request(self, number):
        self.create_claim("seat", number, 0, None, None)
        body = build_claim(scope="seat", key=number)
        return ("claims", body), (f"claims/{select_recent(self.model.claims, 0)}/release", None)

    def compare_state(self, lists):
        stored = {x["id"]: (x["status"], x["attempt"], x["result"]) for x in lists["claims"]}
        assert stored == {k: (x.status, x.attempt, x.result) for k, x in self.model.claims.items()}


class WarehouseSession(Session):
    model_class, examples, step_invariants = Warehouse, 8, invariants.STOCK_INVARIANTS
    aged_columns = (("movements", "created_ms"),)
    outcomes = (
        "receipt_mismatch invalid_state quantity_exceeded idempotency_key_required already_shelved "
        "correction_mismatch movement_mismatch insufficient_stock stock_changed counted_since "
        "number_reused invalid_fields"
    )

    @initialize()
    def create_initial_stock(self):
        self.create_receipt(0, [3, 3])
        self.put_away_receipt(0, "X", None)
        self.create_receipt(1, [2, 3])

    @rule(
        number=small_integers,
        quantities=st.lists(st.integers(1, 3), min_size=1, max_size=2),
        key=keys,
    )
    def create_receipt(self, number, quantities, key=None):
        lines = [{"sku": f"S{index}", "quantity": q} for index, q in enumerate(quantities)]
        self.send("POST", "receipts", {"receipt_number": str(number), "lines": lines}, key)

    @rule(index=indexes, key=keys)
    def void_receipt(self, index, key):
        self.send("POST", f"receipts/{select_recent(self.model.receipts, index)}/void", None, key)

    @rule(
        picks=st.lists(st.tuples(indexes, small_integers), min_size=1, max_size=2),
        location=locations,
        key=keys,
    )
    def create_putaway(self, picks, location, key):
        expected = {
            select_recent(self.model.lines, index): quantity or "all" for index, quantity in picks
        }
        items = [
            {"line_id": k, "location": location, "quantity": expected[k]} for k in sorted(expected)
        ]
        self.send("POST", "putaways", {"items": items}, key)

    @rule(index=indexes, location=locations, key=keys)
    def put_away_receipt(self, index, location, key):
        body = {"receipt_id": select_recent(self.model.receipts, index), "location": location}
        self.send("POST", "putaways", body, key)

    @rule(
        number=small_integers,
        sku=st.sampled_from([None, "S0", "S1"]),
        quantity=small_integers,
        location=locations,
        key=keys,
    )
    def put_away_by_number(self, number, sku, quantity, location, key):
        body = {"receipt_number": str(number), "location": location}
        item = body | {"sku": sku, "quantity": quantity or "all"}
        self.send("POST", "putaways", {"items": [item]} if sku else body, key)

    @rule(index=indexes, key=keys)
    def reverse_putaway(self, index, key):
        self.send(
            "POST", f"putaways/{select_recent(self.model.putaways, index)}/reverse", None, key
        )

    @rule(index=indexes, number=numbers, quantity=st.integers(0, 4), key=keys)
    def correct_line(self, index, number, quantity, key):
        body = build_correction(
            select_recent(self.model.lines, index),
            quantity,
            correction_number=self.resolve_number(number),
        )
        self.send("POST", "corrections", body, key)

    @rule(quantity=st.integers(3, 4))
    def correct_under_one_number(self, quantity):
        """Two runs of `correct_line` seldom draw the same number."""
        for offset in (0, 1):
            self.correct_line(0, "1", quantity + offset, None)

    def send_movement(self, kind, items, number, key, **fields):
        body = build_movement(kind, *items, movement_number=self.resolve_number(number), **fields)
        self.send("POST", "movements", body, key)

    @rule(
        kind=st.sampled_from(["pick", "move"]),
        taken=st.lists(st.tuples(stock_keys, st.integers(1, 2)), min_size=1, max_size=2),
        number=numbers,
        key=keys,
        fields=st.sampled_from([{}, {}, {"occurred_at": "2026-03-01T12:00:00Z"}]),
    )
    def remove_stock(self, kind, taken, number, key, fields):
        items = [build_item(quantity, location, sku) for (sku, location), quantity in sorted(taken)]
        for moved_item in items if kind == "move" else ():
            moved_item["to_location"] = "Y" if moved_item["location"] == "X" else "X"
        self.send_movement(kind, items, number, key, **fields)

    @rule(
        stock_key=stock_keys,
        counted=small_integers,
        is_stale=st.booleans(),
        number=numbers,
        key=keys,
    )
    def count_stock(self, stock_key, counted, is_stale, number, key):
        (sku, location), expected = stock_key, self.model.stock[stock_key] + is_stale
        self.send_movement(
            "count", [build_item(counted, location, sku, expected_quantity=expected)], number, key
        )

    @precondition(lambda self: self.model.movements)
    @rule(index=indexes)
    def repeat_movement_later(self, index):
        """Random steps seldom repeat a movement under a new key after a clock step."""
        self.advance_clock()
        movement = select_recent(self.model.movements.values(), index)
        self.send("POST", "movements", movement.body, NEW_KEY)

    @precondition(lambda self: self.model.movements)
    @rule(index=indexes, key=keys)
    def reverse_movement(self, index, key):
        self.send(
            "POST", f"movements/{select_recent(self.model.movements, index)}/reverse", None, key
        )

    def prepare_premature_request(self, number):
        taken, counted = (
            build_item(1, number, "S0"),
            build_item(2, number, "S0", expected_quantity=0),
        )
        return (
            ("movements", build_movement("pick", taken, movement_number=number)),
            (
                "movements",
                build_movement("count", counted, movement_number=self.resolve_number(None)),
            ),
        )

    def compare_state(self, lists):
        stock = {(row["sku"], row["location"]): int(row["quantity"]) for row in lists["stock"]}
        assert stock == +self.model.stock
        lines = [line for receipt in lists["receipts"] for line in receipt["lines"]]
        stored = {x["id"]: (int(x["quantity"]), int(x["remaining"])) for x in lines}
        assert stored == {k: (x.quantity, x.remaining) for k, x in self.model.lines.items()}


@pytest.mark.parametrize("session", Session.__subclasses__())
def test_the_service_agrees_with_the_model(node, monkeypatch, session):
    monkeypatch.setattr(Session, "node", node)
    monkeypatch.setattr(Session, "outcome_counts", Counter())
    monkeypatch.setattr(Session, "seen_verb_outcomes", set())
    expected = {
        "created",
        "updated",
        "replayed",
        "idempotency_key_reused",
        *session.outcomes.split(),
    }
    expected |= {f"delayed {form} that the state allows" for form in ("request", "batch")}
    options = settings(
        max_examples=session.examples,
        stateful_step_count=40,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    # A seed's examples vary with the source's constants, so repeat until every outcome occurs.
    for number in range(50):
        run_state_machine_as_test(seed(number)(session), settings=options)
        missing_verb_outcomes = set(session.verb_outcomes.split()) - Session.seen_verb_outcomes
        if set(Session.outcome_counts) >= expected and not missing_verb_outcomes:
            break
    assert set(Session.outcome_counts) == expected
    assert not missing_verb_outcomes
