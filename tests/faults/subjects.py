"""Subjects of the generated traffic: sets of requests of which exactly one can take effect.

A request is a path and a body, which may be `None`.
"""

import time
from collections import deque
from functools import partial

from tests.races.bodies import (
    LEASE_SECONDS,
    build_count,
    build_lease,
    build_move,
    build_pick,
    build_putaways_by_number,
    build_refund,
)
from tests.support.bodies import (
    build_claim,
    build_correction,
    build_putaway,
    build_receipt,
    build_repair,
    build_transaction,
    generate_code,
)

LINES_PER_RECEIPT = 60
SHORT_LEASE_SECONDS = 1


class RecordFactory:
    """Creates a subject's prerequisite records, for one tenant."""

    def __init__(self, create_record):
        self.create_record, self._free_lines, self._leases = create_record, [], deque()

    def allocate_line(self):
        if not self._free_lines:
            created = self.create_record("receipts", build_receipt(*[500] * LINES_PER_RECEIPT))
            self._free_lines += [line["id"] for line in created["lines"]]
        return self._free_lines.pop()

    def allocate_ended_lease(self):
        """Start a short lease for a later call. Return a claim whose lease has ended, or `None`."""
        body = build_claim(lease_seconds=SHORT_LEASE_SECONDS)
        claim = self.create_record("claims", body, generate_code())
        self._leases.append((time.monotonic() + SHORT_LEASE_SECONDS, claim))
        return self._leases.popleft()[1] if self._leases[0][0] < time.monotonic() else None


def build_conflicting_sales(factory):
    body = build_transaction()
    return [("transactions", body), ("transactions", body | {"amount": "99.00"})]


def build_fixed_asset_repairs(factory):
    body = build_repair()
    return [("repairs", body), ("repairs", body | {"priority": "urgent"})]


def build_overlapping_putaways(factory):
    a, b, c = (factory.allocate_line() for _ in range(3))
    return [("putaways", build_putaway(a, b)), ("putaways", build_putaway(c, b, location="B"))]


def build_partial_putaway(factory):
    return [("putaways", build_putaway(factory.allocate_line(), quantity=100))]


def build_repair_without_asset(factory):
    return [("repairs", {"asset_type": "other"})]


def build_note(factory):
    return [(f"repairs/{factory.create_record('repairs', build_repair())['id']}/notes", {})]


def build_refunds_exceeding_sale(factory):
    sale = factory.create_record("transactions", build_transaction(amount="10.00"))
    return [
        ("refunds", build_refund(sale, "6.00", "id")),
        ("refunds", build_refund(sale, "7.00", "order")),
    ]


def build_succeed_and_fail(factory):
    sale = factory.create_record("transactions", build_transaction(status="pending"))
    return [(f"transactions/{sale['id']}/{verb}", None) for verb in ("succeed", "fail")]


def build_settlements_with_different_amounts(factory):
    sale = factory.create_record("transactions", build_transaction(status="pending"))
    path = f"transactions/{sale['id']}/succeed"
    return [(path, {"amount": amount}) for amount in ("14.00", "15.00")]


def build_void_and_refund(factory):
    sale = factory.create_record("transactions", build_transaction())
    refund = build_refund(sale, "1.00", payment_method="store credit")
    return [(f"transactions/{sale['id']}/void", None), ("refunds", refund)]


def create_refund_void(factory):
    """Refund all of a new sale. Return the sale, and the request that voids the refund."""
    sale = factory.create_record("transactions", build_transaction())
    refund = factory.create_record("refunds", build_refund(sale, "all"))
    return sale, (f"refunds/{refund['id']}/void", None)


def build_refund_void(factory):
    return [create_refund_void(factory)[1]]


def build_putaways_by_receipt_number(factory):
    receipt = factory.create_record("receipts", build_receipt())
    return [("putaways", body) for body in build_putaways_by_number(receipt)]


def build_movements_of_last_stock(factory):
    location = generate_code()
    factory.create_record("movements", build_count(10, 0, location))
    # The move ends where putaways and other moves are adding stock.
    bodies = (
        build_move(10, location, "A-1"),
        build_pick(10, location),
        build_count(0, 10, location),
    )
    return [("movements", body) for body in bodies]


def build_reversal_and_pick(factory):
    location = generate_code()
    count_record = factory.create_record("movements", build_count(10, 0, location))
    return [
        (f"movements/{count_record['id']}/reverse", None),
        ("movements", build_pick(1, location)),
    ]


def build_correction_and_putaway(factory):
    line = factory.allocate_line()
    return [
        ("corrections", build_correction(line, 400)),
        ("putaways", build_putaway(line, quantity=500)),
    ]


def build_conflicting_claims(factory):
    """The labels are stored as `metadata`, which distinguishes the two claims."""
    return [("claims", build_claim())] * 2


def build_release(factory):
    return [(f"claims/{factory.create_record('claims', build_claim())['id']}/release", None)]


def build_completions_and_release(factory):
    path = f"claims/{factory.create_record('claims', build_claim())['id']}"
    completions = [(f"{path}/complete", {"result": result}) for result in (1, 2)]
    return [*completions, (f"{path}/release", None)]


def build_late_change_and_takeovers(verb, body, factory):
    """Until a lease has ended, the subject is two leased claims of a new key."""
    claim = factory.allocate_ended_lease()
    takeovers = [("claims", build_lease(claim or build_claim()))] * 2
    return [(f"claims/{claim['id']}/{verb}", body), *takeovers] if claim else takeovers


def build_refund_before_a_void(factory):
    sale, void = create_refund_void(factory)
    return ("refunds", build_refund(sale, "all")), void


def build_void_before_its_refunds_void(factory):
    sale, void = create_refund_void(factory)
    return (f"transactions/{sale['id']}/void", None), void


def build_pick_before_its_stock(factory):
    location = generate_code()
    return ("movements", build_pick(10, location)), ("movements", build_count(12, 0, location))


def build_refund_before_its_payment(factory):
    sale = factory.create_record("transactions", build_transaction(status="pending"))
    return ("refunds", build_refund(sale, "all")), (f"transactions/{sale['id']}/succeed", None)


def build_claim_before_its_release(factory):
    body = build_claim()
    return ("claims", body), (f"claims/{factory.create_record('claims', body)['id']}/release", None)


PREMATURE_SUBJECTS = (
    build_pick_before_its_stock,
    build_refund_before_its_payment,
    build_claim_before_its_release,
    build_refund_before_a_void,
    build_void_before_its_refunds_void,
)
"""Each returns a request that the state rejects, and one after which the state would allow it."""
KEYED_SUBJECTS = (
    build_partial_putaway,
    build_repair_without_asset,
    build_note,
    partial(build_late_change_and_takeovers, "complete", {"result": 1}),
    partial(build_late_change_and_takeovers, "extend", {"lease_seconds": LEASE_SECONDS}),
)
"""Only the Idempotency-Key identifies a retry."""
GROUPABLE_SUBJECTS = (
    build_conflicting_sales,
    build_fixed_asset_repairs,
    build_repair_without_asset,
    build_movements_of_last_stock,
    build_conflicting_claims,
)
SUBJECTS = (
    *KEYED_SUBJECTS,
    build_conflicting_sales,
    build_fixed_asset_repairs,
    build_overlapping_putaways,
    build_refunds_exceeding_sale,
    build_succeed_and_fail,
    build_movements_of_last_stock,
    build_reversal_and_pick,
    build_correction_and_putaway,
    build_conflicting_claims,
    build_release,
    build_completions_and_release,
    build_settlements_with_different_amounts,
    build_void_and_refund,
    build_refund_void,
    build_putaways_by_receipt_number,
)
