"""Claims that release 0.2.0 stored get an `attempt`, and take part in leases and results."""

from tests.support.clients import CREATED, UPDATED
from tests.support.race_helpers import run_sql


def test_stored_claims_are_numbered_with_the_held_one_last(upgrade):
    def add_released_claims(node):
        """Copy each held claim twice. One id is later, as from a node with a fast clock."""
        key = node.service.database.engine.dialect.identifier_preparer.quote("key")
        columns = f"tenant_id, scope, scope_digest, {key}, metadata, created_ms"
        for prefix in "00", "0f":
            run_sql(
                node,
                f"INSERT INTO claims (id, status, version, {columns}) "
                f"SELECT CONCAT('{prefix}', SUBSTRING(id, 3, 30)), 'released', 2, {columns} "
                "FROM claims WHERE status = 'held'",
            )

    upgraded = upgrade("0.2.0", "0.2.0", add_released_claims)
    client = upgraded.data.all_writes.history.client.with_node(upgraded.node)
    *others, second, first = client.get_all("/v1/claims?status=held")
    for claim in (first, second, *others):
        assert (claim["expires_at"], claim["result"]) == (None, None)
        claims = client.get_all(f"/v1/claims?key={claim['key']}")
        attempts = [(record["status"], record["attempt"]) for record in claims]
        assert attempts == [("released", 2), ("held", 3), ("released", 1)]

    def post_lease(claim, idempotency_key):
        body = {"scope": claim["scope"], "key": claim["key"], "lease_seconds": 60}
        return client.post("/v1/claims", body, key=idempotency_key)

    assert post_lease(first, "while-held").outcome == (409, "claim_taken")
    assert client.post(f"/v1/claims/{first['id']}/complete", {"result": 1}).outcome == UPDATED
    assert client.post(f"/v1/claims/{second['id']}/release").outcome == UPDATED
    leased = post_lease(second, "after-release")
    assert (leased.outcome, leased.data["attempt"]) == (CREATED, 4)
