"""Race scenarios: pairs of requests of which only one may write what it first decided."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import pytest

from saas.records.claims.operations import CompleteClaim, CreateClaim, ExtendClaim, ReleaseClaim
from saas.records.corrections.operations import CreateCorrection
from saas.records.movements.operations import CreateMovement, ReverseMovement
from saas.records.notes.operations import CreateNote
from saas.records.putaways.operations import CreatePutaway, ReversePutaway
from saas.records.refunds.operations import CreateRefund, VoidRefund
from saas.records.transactions.operations import SucceedTransaction, VoidTransaction
from tests.races.bodies import (
    LEASE_SECONDS,
    build_count,
    build_lease,
    build_pick,
    build_putaways_by_number,
    build_refund,
    create_ended_lease,
    create_stock,
)
from tests.support.bodies import (
    build_claim,
    build_correction,
    build_putaway,
    build_receipt,
    build_repair,
    build_transaction,
    create_receipt_lines,
)


class RaceScenario(NamedTuple):
    prepare: Callable
    """Takes a client, creates the prerequisite records, and returns the two requests.

    Each is a path, a body and optionally an Idempotency-Key.
    """
    operation: type
    """The operation class of the first request."""
    loser_outcomes: tuple[str, ...]
    """The `result` or `code` if the second request loses, then if the first does, unless equal."""
    violation: str | None
    """The invariant violation if both requests write."""
    settings: dict
    reads_first: bool = False
    """Disables the optimistic path, whose `decide` would precede the one that is to be raced."""


SCENARIOS = []


def register_scenario(
    operation, *loser_outcomes, violation, duplicate_window_s=0, reads_first=False
):
    """Deduplication is off by default: its own lock and constraint could mask a rule's."""

    def decorator(prepare):
        settings = {"duplicate_window_s": duplicate_window_s}
        SCENARIOS.append(
            RaceScenario(prepare, operation, loser_outcomes, violation, settings, reads_first)
        )
        return prepare

    return decorator


def build_requests(path, *bodies):
    return [(path, body) for body in bodies]


@register_scenario(CreateRefund, "replayed", violation="number used twice")
def prepare_same_refund_by_id_and_order(client):
    sale = client.post("/v1/transactions", build_transaction(amount="10.00")).data
    bodies = (build_refund(sale, "1.00", by, refund_number="R") for by in ("order", "id"))
    return build_requests("/v1/refunds", *bodies)


@register_scenario(CreateRefund, "refund_exceeded", violation="refunds pass their sale")
def prepare_refunds_exceeding_sale(client):
    sale = client.post("/v1/transactions", build_transaction(amount="10.00")).data
    return build_requests(
        "/v1/refunds", build_refund(sale, "6.00", "id"), build_refund(sale, "6.00", "order")
    )


@register_scenario(SucceedTransaction, "invalid_state", violation="settled twice")
def prepare_succeed_and_fail(client):
    created = client.post("/v1/transactions", build_transaction(status="pending"))
    return [(f"/v1/transactions/{created.id}/{verb}", None) for verb in ("succeed", "fail")]


@register_scenario(SucceedTransaction, "transaction_mismatch", violation="settled twice")
def prepare_two_settlements_with_different_amounts(client):
    created = client.post("/v1/transactions", build_transaction(status="pending"))
    path = f"/v1/transactions/{created.id}/succeed"
    return build_requests(path, {"amount": "14.00"}, {"amount": "15.00"})


@register_scenario(VoidTransaction, "invalid_state", "updated", violation="event repeated")
def prepare_void_and_settlement(client):
    """A void that loses is decided again, and voids the settled transaction."""
    created = client.post("/v1/transactions", build_transaction(status="pending"))
    return [(f"/v1/transactions/{created.id}/{verb}", None) for verb in ("void", "succeed")]


@register_scenario(CreateRefund, "invalid_state", violation="voided sale has a refund")
def prepare_refund_and_void(client):
    sale = client.post("/v1/transactions", build_transaction()).data
    return [
        ("/v1/refunds", build_refund(sale, "1.00", "order")),
        (f"/v1/transactions/{sale['id']}/void", None),
    ]


@register_scenario(VoidTransaction, "invalid_state", violation="event repeated")
def prepare_void_and_refund(client):
    return prepare_refund_and_void(client)[::-1]


def create_refund_void(client):
    """Refund 6.00 of a sale of 10.00. Return the sale, and the request that voids the refund."""
    sale = client.post("/v1/transactions", build_transaction(amount="10.00")).data
    refund = client.post("/v1/refunds", build_refund(sale, "6.00"))
    return sale, (f"/v1/refunds/{refund.id}/void", None)


@register_scenario(VoidRefund, "replayed", violation="voided twice")
def prepare_one_refund_voided_twice(client):
    return [create_refund_void(client)[1]] * 2


@register_scenario(
    VoidRefund, "created", "updated", violation="refunded_amount differs from the refunds"
)
def prepare_refund_void_and_another_refund(client):
    """Both take effect in either order, and neither may overwrite the other's balance."""
    sale, void = create_refund_void(client)
    return [void, ("/v1/refunds", build_refund(sale, "3.00"))]


@register_scenario(CreatePutaway, "quantity_exceeded", violation="more is shelved than tallied")
def prepare_two_putaways_by_receipt_number(client):
    receipt = client.post("/v1/receipts", build_receipt(10)).data
    return build_requests("/v1/putaways", *build_putaways_by_number(receipt))


@register_scenario(CreatePutaway, "quantity_exceeded", violation="more is shelved than tallied")
def prepare_putaways_by_sku_and_by_line_id(client):
    receipt = client.post("/v1/receipts", build_receipt(10)).data
    by_line_id = build_putaway(receipt["lines"][0]["id"], location="B")
    return build_requests("/v1/putaways", build_putaways_by_number(receipt)[1], by_line_id)


@register_scenario(CreateMovement, "replayed", violation="number used twice")
def prepare_one_pick_twice(client):
    create_stock(client, 10)
    return build_requests("/v1/movements", *[build_pick(1)] * 2)


@register_scenario(CreateMovement, "movement_mismatch", violation="number used twice")
def prepare_same_pick_number_at_two_locations(client):
    for location in "AB":
        create_stock(client, 10, location=location)
    return build_requests(
        "/v1/movements", *(build_pick(1, location, movement_number="M") for location in "AB")
    )


@register_scenario(CreateMovement, "insufficient_stock", violation="more was taken than there was")
def prepare_two_picks_of_the_last_stock(client):
    create_stock(client, 10)
    return build_requests("/v1/movements", build_pick(10), build_pick(10))


@register_scenario(CreateMovement, "stock_changed", violation="stock differs from the records")
def prepare_two_counts_of_one_location(client):
    create_stock(client, 10)
    return build_requests(
        "/v1/movements", build_count(9, expected=10), build_count(12, expected=10)
    )


@register_scenario(ReverseMovement, "replayed", violation="stock differs from the records")
def prepare_one_movement_reversed_twice(client):
    create_stock(client, 10)
    return build_requests(
        f"/v1/movements/{client.post('/v1/movements', build_pick(4)).id}/reverse", None, None
    )


@register_scenario(ReverseMovement, "insufficient_stock", violation="more was taken than there was")
def prepare_count_reversal_and_pick(client):
    count_response = client.post("/v1/movements", build_count(10, expected=0))
    return [(f"/v1/movements/{count_response.id}/reverse", None), ("/v1/movements", build_pick(1))]


@register_scenario(ReversePutaway, "insufficient_stock", violation="more was taken than there was")
def prepare_putaway_reversal_and_pick(client):
    return [
        (f"/v1/putaways/{create_stock(client, 10)}/reverse", None),
        ("/v1/movements", build_pick(1)),
    ]


@register_scenario(CreateCorrection, "replayed", violation="number used twice")
def prepare_one_correction_twice(client):
    return build_requests(
        "/v1/corrections", *[build_correction(*create_receipt_lines(client, 10), 8)] * 2
    )


@register_scenario(CreateCorrection, "correction_mismatch", violation="number used twice")
def prepare_one_correction_number_on_two_lines(client):
    bodies = (
        build_correction(line, 8, correction_number="C")
        for line in create_receipt_lines(client, 10, 10)
    )
    return build_requests("/v1/corrections", *bodies)


@register_scenario(
    CreateCorrection,
    "quantity_exceeded",
    "already_shelved",
    violation="more is shelved than tallied",
)
def prepare_correction_and_putaway(client):
    (line,) = create_receipt_lines(client, 10)
    return [
        ("/v1/corrections", build_correction(line, 8)),
        ("/v1/putaways", build_putaway(line, quantity=10)),
    ]


@register_scenario(CreateNote, "replayed", violation=None, duplicate_window_s=3600)
def prepare_duplicate_note(client):
    path = f"/v1/repairs/{client.post('/v1/repairs', build_repair()).id}/notes"
    return build_requests(path, *[{"text": "It smokes, too."}] * 2)


@register_scenario(CreateClaim, "replayed", violation="key held twice")
def prepare_one_claim_twice(client):
    return build_requests("/v1/claims", *[build_claim(metadata={"order": "1"})] * 2)


@register_scenario(CreateClaim, "claim_taken", violation="key held twice")
def prepare_two_claims_of_one_key(client):
    return build_requests(
        "/v1/claims", *(build_claim(key="K", metadata={"order": order}) for order in "12")
    )


@register_scenario(CreateClaim, "claim_taken", violation="key held twice")
def prepare_two_leases_with_equal_metadata(client):
    body = build_lease(build_claim(), metadata={"job": "1"})
    return [("/v1/claims", body, idempotency_key) for idempotency_key in "ab"]


@register_scenario(ReleaseClaim, "replayed", violation="event repeated")
def prepare_one_claim_released_twice(client):
    held = client.post("/v1/claims", build_claim(metadata={"order": "1"}))
    return build_requests(f"/v1/claims/{held.id}/release", None, None)


def build_takeover(claim, idempotency_key="takeover"):
    return "/v1/claims", build_lease(claim), idempotency_key


def prepare_late_change_and_takeover(client, verb, body=None):
    claim = create_ended_lease(client)
    return [(f"/v1/claims/{claim['id']}/{verb}", body), build_takeover(claim)]


register_takeover = partial(
    register_scenario, CreateClaim, violation="key held twice", reads_first=True
)


@register_takeover("claim_taken")
def prepare_two_takeovers(client):
    claim = create_ended_lease(client)
    return [build_takeover(claim, idempotency_key) for idempotency_key in "ab"]


@register_scenario(CompleteClaim, "claim_taken", "lease_lost", violation="claim ended twice")
def prepare_late_completion_and_takeover(client):
    return prepare_late_change_and_takeover(client, "complete", {"result": 1})


@register_takeover("lease_lost", "claim_taken")
def prepare_takeover_and_late_completion(client):
    return prepare_late_completion_and_takeover(client)[::-1]


@register_scenario(ExtendClaim, "claim_taken", "lease_lost", violation="event repeated")
def prepare_late_extension_and_takeover(client):
    return prepare_late_change_and_takeover(client, "extend", {"lease_seconds": LEASE_SECONDS})


@register_takeover("lease_lost", "claim_taken")
def prepare_takeover_and_late_extension(client):
    return prepare_late_extension_and_takeover(client)[::-1]


@register_scenario(ReleaseClaim, "created", "lease_lost", violation="claim ended twice")
def prepare_late_release_and_takeover(client):
    """After the release, the second request creates a claim without a takeover."""
    return prepare_late_change_and_takeover(client, "release")


@register_scenario(CompleteClaim, "claim_mismatch", violation="completed twice")
def prepare_two_completions(client):
    held = client.post("/v1/claims", build_lease(build_claim()), key="first")
    return build_requests(f"/v1/claims/{held.id}/complete", {"result": 1}, {"result": 2})


parametrize_scenarios = pytest.mark.parametrize(
    "scenario", SCENARIOS, ids=lambda scenario: scenario.prepare.__name__
)
