"""Builders of valid request bodies, and the records that they need."""

from tests.support.bodies import (
    build_claim,
    build_movement,
    build_putaway,
    create_receipt_lines,
    generate_code,
)
from tests.support.race_helpers import backdate_rows

LEASE_SECONDS = 3600
"""Longer than any test, so that a lease ends only if it is backdated."""


def build_refund(sale, amount, by="id", **overrides):
    """`by` selects how the transaction is identified: "id" or "order"."""
    by_order = {name: sale[name] for name in ("store_code", "order_number")}
    identifiers = {"transaction_id": sale["id"]} if by == "id" else by_order
    return {"refund_number": generate_code(), **identifiers, "amount": amount, **overrides}


def build_item(quantity, location="A-1", sku="SKU-0", **overrides):
    return {"sku": sku, "location": location, "quantity": quantity, **overrides}


def build_pick(quantity, location="A-1", **overrides):
    return build_movement("pick", build_item(quantity, location), **overrides)


def build_move(quantity, location, to_location, **overrides):
    return build_movement(
        "move", build_item(quantity, location, to_location=to_location), **overrides
    )


def build_count(quantity, expected, location="A-1", **overrides):
    return build_movement(
        "count", build_item(quantity, location, expected_quantity=expected), **overrides
    )


def create_stock(client, *quantities, location="A-1"):
    """Put away `quantities` of SKU-0, SKU-1 and so on, and return the putaway's id."""
    return client.post(
        "/v1/putaways", build_putaway(*create_receipt_lines(client, *quantities), location=location)
    ).id


def build_lease(claim, **overrides):
    """Return a leased claim with the scope and key of `claim`."""
    identifiers = {"scope": claim["scope"], "key": claim["key"]}
    return identifiers | {"lease_seconds": LEASE_SECONDS, **overrides}


def create_ended_lease(client):
    """Create a claim that is `held`, and whose lease has ended. Ends all of the tenant's leases."""
    claim = client.post("/v1/claims", build_lease(build_claim()), key=generate_code()).data
    backdate_rows(client.node, client, "claims", "expires_ms", 2 * LEASE_SECONDS)
    return claim


def build_putaways_by_number(receipt):
    """Return two bodies that each shelve the only line of `receipt`, without using an id."""
    by_number = {"receipt_number": receipt["receipt_number"]}
    item = build_item("all", sku=receipt["lines"][0]["sku"], **by_number)
    return by_number | {"location": "A-1"}, {"items": [item]}
