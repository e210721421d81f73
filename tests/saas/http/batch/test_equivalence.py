"""A batch is equivalent to its requests sent sequentially. Each mode has its own tenant."""

import json
import random
import re
from collections import Counter, defaultdict

import pytest
from sqlalchemy import Select

from backends.sql import merging
from tests.races.bodies import LEASE_SECONDS, build_lease, create_ended_lease
from tests.races.invariants import RECORDS, TenantLists, find_violations
from tests.saas.http.batch.support import (
    build_request,
    build_sale_requests,
    post_batch,
    send_single_request,
)
from tests.support.bodies import (
    build_item,
    build_movement,
    build_putaway,
    build_refund,
    build_transaction,
)
from tests.support.race_helpers import backdate_rows, record_round_trips

ROUNDS = 4
TEXTS = ["plain", "it's", 'a "b" \\n \\', "😀 店", "%s :x $1", "007", "null"]
SAME_ID = {"X-Request-ID": "same"}
REQUIRED_EVENT_TYPES = {
    *("claim.completed", "claim.extended", "claim.expired"),
    *("transaction.voided", "refund.voided", "putaway.created"),
}


class IdNormalizer:
    """Replaces ids with indexes, in order of first appearance, and masks timestamps."""

    def __init__(self):
        self._numbers = {}

    def normalize(self, value):
        def format_match(match):
            return f"<{self._numbers.setdefault(match[0], len(self._numbers))}>"

        text = re.sub(r"\d{4}-\d\d-\d\dT[\d:.]+Z", "TIME", json.dumps(value, sort_keys=True))
        return json.loads(re.sub(r"\b[0-9a-f]{32}\b", format_match, text))

    def restore_ids(self, value):
        ids = list(self._numbers)
        return json.loads(re.sub(r"<(\d+)>", lambda match: ids[int(match[1])], json.dumps(value)))


class BatchGenerator:
    """Generates random batches, which can refer to the records of earlier ones."""

    def __init__(self, seed):
        self._random, self._serial = random.Random(seed), 0
        self._pick = self._random.choice
        self._runs, self._records_by_table = [], defaultdict(list)

    def record_results(self, requests, results):
        for request, result in zip(requests, results, strict=True):
            if result["is_new"]:
                self._records_by_table[request["path"].rpartition("/")[2]].append(result["data"])

    def generate_requests(self):
        new = [
            self._build_create(self._generate_unique_name)
            for _ in range(self._random.randint(25, 35))
        ]
        self._runs.append(new)
        parts = [
            [self._build_retry(request) for request in self._pick(self._runs)],
            [self._build_create(self._pick_shared_name) for _ in range(20)],
            [
                self._add_random_key(self._build_movement(self._generate_unique_name))
                for _ in range(12)
            ],
            [
                self._add_random_key(self._build_update())
                for _ in range(25 if self._records_by_table else 0)
            ],
            [self._add_random_key(request) for request in self._build_dependent_requests()],
        ]
        if len(self._runs) % 2 == 0:  # Only consecutive items of one operation share a commit.
            for part in parts[-2:]:
                part.sort(key=lambda request: re.sub(r"<\d+>", "", request["path"]), reverse=True)
        parts[-1] += map(self._add_random_key, self._build_refunded_sale())
        self._random.shuffle(parts)
        return [request for part in (new, *parts) for request in part]

    def _generate_unique_name(self):
        self._serial += 1
        return f"N{self._serial}"

    def _pick_shared_name(self):
        return self._pick("ABC")

    def _add_random_key(self, request):
        key = self._pick(
            [
                None,
                None,
                None,
                self._generate_unique_name(),
                self._generate_unique_name(),
                self._pick_shared_name(),
            ]
        )
        if not key and request["path"] != "/v1/transactions":  # The batch itself has no key.
            key = request.get("idempotency_key") or self._generate_unique_name()
        return request | ({"idempotency_key": key} if key else {})

    def _build_retry(self, request):
        changed = request | {"body": request["body"] | {"metadata": {"a": "changed"}}}
        return self._pick([request, request, self._add_random_key(request), changed])

    def _build_create(self, name):
        pick, text = self._pick, self._pick(TEXTS)
        payment = {
            "tender_number": pick([1, 1, 2]),
            "status": pick(["succeeded", "succeeded", "pending", "failed"]),
        }
        lines = [{"sku": f"SKU-{n}", "quantity": pick([2, 3])} for n in range(pick([1, 2]))]
        match = build_item(3, sku=name(), expected_quantity=0)
        table, body = pick(
            [
                *[
                    (
                        "transactions",
                        build_transaction(order_number=name(), amount=pick([2, 3]), **payment),
                    )
                ]
                * 3,
                ("repairs", {"asset_code": name(), "description": text}),
                ("repairs", {"asset_type": "other", "description": text + name()}),
                ("receipts", {"receipt_number": name(), "lines": lines}),
                ("claims", {"scope": "seat", "key": name()}),
                ("claims", build_lease({"scope": "seat", "key": name()})),
                ("movements", build_movement("count", match, movement_number=name())),
            ]
        )
        return self._add_random_key(
            build_request(table, body | {"metadata": pick([None, {"a": text}])})
        )

    def _build_movement(self, name):
        """Use few locations, so that a movement often depends on an earlier one."""
        source, destination = self._random.sample("WXYZ", 2)
        kind, goods = self._pick(
            [
                ("pick", build_item(1, location=source)),
                ("move", build_item(self._pick([1, 2]), location=source, to_location=destination)),
                (
                    "count",
                    build_item(3, location=source, expected_quantity=self._pick([0, 0, 1, 2])),
                ),
            ]
        )
        return build_request("movements", build_movement(kind, goods, movement_number=name()))

    def _build_dependent_requests(self):
        """Return shuffled requests whose results depend on their order."""
        receipt = {"receipt_number": self._generate_unique_name()}
        requests = [
            build_request("receipts", receipt | {"lines": [{"sku": "SKU-0", "quantity": 3}]}),
            build_request("putaways", receipt | {"location": "W"}),
            build_request("putaways", {"items": [build_item(1, location="X", **receipt)]}),
        ]
        leased_claims = [claim for claim in self._records_by_table["claims"] if claim["expires_at"]]
        changes = [
            ("complete", {"result": self._pick(TEXTS)}),
            ("extend", {"lease_seconds": LEASE_SECONDS}),
            ("release", None),
        ]
        for claim, (verb, body) in zip(reversed(leased_claims), changes * 2, strict=False):
            requests += [build_request(f"claims/{claim['id']}/{verb}", body)] * 2
            requests.append(build_request("claims", build_lease(claim)))
        for sale in self._records_by_table["transactions"][-4:]:
            requests += [
                build_request(f"transactions/{sale['id']}/succeed", {"amount": 4}),
                build_request(f"transactions/{sale['id']}/void", {"reason": self._pick(TEXTS)}),
                build_request("refunds", self._build_refund(sale)),
            ]
        for refund in self._records_by_table["refunds"][-2:]:
            requests += [
                build_request(f"refunds/{refund['id']}/void"),
                build_request(f"transactions/{refund['transaction_id']}/void"),
                build_request("refunds", self._build_refund({"id": refund["transaction_id"]})),
            ]
        self._random.shuffle(requests)
        return requests

    def _build_refunded_sale(self):
        """Create a refund for the next batch to void."""
        sale = build_transaction(order_number=self._generate_unique_name())
        order = {name: sale[name] for name in ("store_code", "order_number")}
        refund = order | {"refund_number": self._generate_unique_name(), "amount": 1}
        return [build_request("transactions", sale), build_request("refunds", refund)]

    def _build_refund(self, sale):
        number = self._generate_unique_name()
        return build_refund(sale, refund_number=number, payment_method="store credit")

    def _build_update(self):
        pick, format_match = (
            self._pick,
            self._pick([self._generate_unique_name, self._pick_shared_name])(),
        )

        def pick_record(table):
            return pick(self._records_by_table[table][-6:] or [{"id": "unknown"}])

        def build_action(table, *verbs):
            return build_request(f"{table}/{pick_record(table)['id']}/{pick(verbs)}")

        line = pick(pick_record("receipts").get("lines", [{"id": "unknown"}]))["id"]
        refund_body = {"refund_number": format_match, "amount": pick([1, 2, "all"])}
        edit = pick([{"asset_code": self._pick_shared_name()}, {"assignee": pick(TEXTS)}])
        return pick(
            [
                build_action("transactions", "succeed", "fail"),
                build_action("repairs", "start", "complete", "cancel", "reopen"),
                build_action("receipts", "void"),
                build_action("claims", "release"),
                build_action("movements", "reverse"),
                build_action("putaways", "reverse"),
                build_action("repairs", "notes") | {"body": {"text": pick(TEXTS)}},
                build_request(
                    f"repairs/{pick_record('repairs')['id']}",
                    edit,
                    method="PATCH",
                    if_match=pick([1, 2]),
                ),
                build_request(
                    "refunds", refund_body | {"transaction_id": pick_record("transactions")["id"]}
                ),
                build_request(
                    "refunds",
                    refund_body | {"store_code": "S1", "order_number": self._pick_shared_name()},
                ),
                build_request(
                    "putaways", build_putaway(line, location=pick("WX"), quantity=pick([1, "all"]))
                ),
                build_request(
                    "corrections",
                    {"correction_number": format_match, "line_id": line, "quantity": 1},
                ),
                build_request("claims", {"scope": 1.5}),
            ]
        )


def read_tenant_state(node, client):
    lists = TenantLists(client.get_all, events=node.read_events(client))
    assert find_violations(lists) == []
    audit = node.admin.get_all(f"/v1/admin/tenants/{client.slug}/audit?limit=500")
    audit = [entry for entry in audit if entry["request_id"] == "same"]  # Omit the setup entries.
    assert len(audit) > 20
    assert {event["type"] for event in lists["events"]} >= REQUIRED_EVENT_TYPES
    state = {name: lists[name] for name in ("events", "stock", "ledger")} | {"audit": audit}
    state |= {name: lists[name] for name in RECORDS if name != "notes"}
    return state | {
        name: node.count(client, name) for name in ("idempotency_keys", "deduplication_entries")
    }


@pytest.mark.parametrize(("seed", "lock"), [(1, "applock"), (2, "rowlock"), (3, "redis")])
def test_a_batch_is_equivalent_to_sequential_requests(node, monkeypatch, log, seed, lock):
    single, batched = (
        node.create_tenant(lock_strategy=lock, duplicate_window_s=3600) for _ in range(2)
    )
    generator, batch_ids, single_ids, result_counts = (
        BatchGenerator(seed),
        IdNormalizer(),
        IdNormalizer(),
        Counter(),
    )
    monkeypatch.setattr(merging, "MIN_REPLANNED_CALLS", 2)
    round_trips = record_round_trips(monkeypatch, node)
    for _ in range(ROUNDS):
        requests = generator.generate_requests()
        responses = [
            send_single_request(single, request, **SAME_ID)
            for request in single_ids.restore_ids(requests)
        ]
        expected = single_ids.normalize(
            [response.json | {"status": response.status} for response in responses]
        )
        results = batch_ids.normalize(
            [
                result.json
                for result in post_batch(batched, batch_ids.restore_ids(requests), headers=SAME_ID)
            ]
        )
        for request, result, expected_result in zip(requests, results, expected, strict=True):
            assert result == expected_result, request
        generator.record_results(requests, results)
        result_counts.update(result["result"] for result in results)
        for client in (single, batched):
            backdate_rows(node, client, "claims", "expires_ms", 2 * LEASE_SECONDS)
    sent = [round_trip for round_trip in round_trips if round_trip != "rollback"]

    assert batch_ids.normalize(read_tenant_state(node, batched)) == single_ids.normalize(
        read_tenant_state(node, single)
    )
    assert set(result_counts) == {"created", "updated", "replayed", "conflict", "invalid"}
    # A split group also gives correct results, and would hide a broken merge.
    assert [line for line in log() if line["event"] == "group_error" or line.get("incidents")] == []
    round_trips_by_tenant = Counter(round_trip.tenant_id for round_trip in sent)
    assert round_trips_by_tenant[batched.tenant_id] < 0.7 * round_trips_by_tenant[single.tenant_id]
    used = {statement for round_trip in sent for statement, _ in round_trip.calls}
    merged = {many.statement for many in merging._bulk_forms.values() if many}
    reads_and_writes = {True, False} if node.service.database.driver.can_merge else set()
    assert {isinstance(statement.sql, Select) for statement in used & merged} == reads_and_writes


def test_the_events_of_a_takeover_keep_their_position_in_a_batch(node, client):
    before, after = build_sale_requests(2)
    takeover = build_request("claims", build_lease(create_ended_lease(client)))
    post_batch(client, [before, takeover, after], key="k")
    first, *takeover_types, last = (event["type"] for event in node.read_events(client)[1:])
    assert (first, last) == ("transaction.created", "transaction.created")
    assert takeover_types == ["claim.expired", "claim.created"]
