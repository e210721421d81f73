from datetime import datetime, timedelta

import pytest

from backends.sql.ids import generate_row_identity
from saas.records.claims import operations
from tests.saas.http.batch.support import build_request, post_batch
from tests.saas.records.support import assert_invalid_fields, get_audit_details
from tests.support.bodies import build_claim, build_owned_claim, generate_code
from tests.support.clients import CREATED, REPLAYED, UPDATED
from tests.support.outcomes import KEY_REQUIRED, KEY_REUSED, assert_replayed_rejection
from tests.support.race_helpers import backdate_rows, get_outcomes, record_round_trips

PATH = "/v1/claims"
TAKEN, LEASE_LOST = (409, "claim_taken"), (409, "lease_lost")
INVALID_STATE = (409, "invalid_state")
LEASE_SECONDS = 600
ACTIONS = {"complete": {"result": 1}, "extend": {"lease_seconds": LEASE_SECONDS}, "release": None}
only_on_sqlite = pytest.mark.databases("sqlite")


def build_leased_claim(**overrides):
    return build_owned_claim(lease_seconds=LEASE_SECONDS) | overrides


def post_attempt(client, body):
    return client.post(PATH, body, key=generate_code())


def post_action(client, claim, action):
    return client.post(f"{PATH}/{claim.id}/{action}", ACTIONS[action], key=generate_code())


def end_leases(client):
    backdate_rows(client.node, client, "claims", "expires_ms", LEASE_SECONDS + 1)


def get_remaining_minutes(response):
    expires_at = datetime.fromisoformat(response.data["expires_at"])
    return round((expires_at - datetime.now(expires_at.tzinfo)) / timedelta(minutes=5)) * 5


def test_a_lease_excludes_others_until_it_ends_and_is_then_taken_over(node, tenant):
    body = build_leased_claim()
    first = post_attempt(tenant, body)
    assert (first.outcome, get_remaining_minutes(first)) == (CREATED, 10)
    assert first.data == first.data | {"status": "held", "attempt": 1, "result": None}
    for other_body in (body, body | {"lease_seconds": None}):
        rejected = post_attempt(tenant, other_body)
        assert (rejected.outcome, rejected.json["existing_id"]) == (TAKEN, first.id)
        assert rejected.json["expires_at"] == first.data["expires_at"]

    end_leases(tenant)
    second = post_attempt(tenant, body)
    assert (second.outcome, second.data["attempt"]) == (CREATED, 2)
    assert get_remaining_minutes(second) == 10
    assert [post_action(tenant, first, action).outcome for action in ACTIONS] == [LEASE_LOST] * 3
    extended, completed = (post_action(tenant, second, name) for name in ("extend", "complete"))
    (expired,) = tenant.get_all(f"{PATH}?status=expired")
    assert (expired["id"], expired["version"]) == (first.id, 2)
    assert tenant.get_all(f"{PATH}?status=completed") == [completed.data]
    assert [(event["type"], event["data"]) for event in node.read_events(tenant)] == [
        ("claim.created", first.data),
        ("claim.expired", expired),
        ("claim.created", second.data),
        ("claim.extended", extended.data),
        ("claim.completed", completed.data),
    ]


@pytest.mark.parametrize(
    ("action", "next_outcome"), [("complete", REPLAYED), ("extend", TAKEN), ("release", CREATED)]
)
def test_the_holder_can_act_after_the_lease_ends_until_a_takeover(client, action, next_outcome):
    body = build_leased_claim()
    claim = post_attempt(client, body)
    end_leases(client)
    assert post_action(client, claim, action).outcome == UPDATED
    assert post_attempt(client, body).outcome == next_outcome
    assert client.get_all(f"{PATH}?status=expired") == []


def test_attempt_counts_every_claim_of_one_scope_and_key(client):
    body = build_leased_claim()
    post_action(client, post_attempt(client, body), "release")
    post_attempt(client, body)
    end_leases(client)
    unleased = client.post(PATH, body | {"lease_seconds": None})
    assert (unleased.data["attempt"], unleased.data["expires_at"]) == (3, None)
    assert post_attempt(client, body | {"scope": "seat"}).data["attempt"] == 1


def test_a_completed_claim_holds_its_key_permanently(client):
    body = build_leased_claim()
    claim = post_attempt(client, body)
    post_action(client, claim, "complete")
    end_leases(client)
    for response in (post_attempt(client, body), client.post(PATH, body | {"lease_seconds": None})):
        assert (response.outcome, response.id) == (REPLAYED, claim.id)
        assert (response.data["status"], response.data["result"]) == ("completed", 1)
    for metadata in ({"owner": "till 2"}, None):
        rejected = post_attempt(client, body | {"metadata": metadata})
        assert (rejected.outcome, "expires_at" in rejected.json) == (TAKEN, False)
    outcomes = [post_action(client, claim, action).outcome for action in ACTIONS]
    assert outcomes == [REPLAYED, INVALID_STATE, INVALID_STATE]


@only_on_sqlite
def test_a_completed_claim_without_metadata_is_not_replayed_to_another_caller(client):
    body = build_claim(lease_seconds=LEASE_SECONDS)
    post_action(client, post_attempt(client, body), "complete")
    assert post_attempt(client, body).outcome == TAKEN


@only_on_sqlite
def test_a_released_claim_cannot_be_completed_or_extended(client):
    claim = post_attempt(client, build_leased_claim())
    post_action(client, claim, "release")
    outcomes = [post_action(client, claim, action).outcome for action in ACTIONS]
    assert outcomes == [INVALID_STATE, INVALID_STATE, REPLAYED]


@only_on_sqlite
def test_a_claim_without_a_lease_can_be_completed_but_not_extended_or_leased(client):
    body = build_owned_claim()
    claim = client.post(PATH, body)
    assert post_attempt(client, body | {"lease_seconds": 1}).outcome == TAKEN
    assert post_action(client, claim, "extend").outcome == INVALID_STATE
    assert post_action(client, claim, "complete").data["status"] == "completed"


@only_on_sqlite
def test_a_retry_after_a_takeover_reports_expired_and_changes_nothing(client):
    body = build_leased_claim()
    claim = client.post(PATH, body, key="create")
    extend_path = f"{PATH}/{claim.id}/extend"
    client.post(extend_path, ACTIONS["extend"], key="extend")
    rejected = client.post(PATH, body, key="rejected")
    end_leases(client)
    assert_replayed_rejection(client.post(PATH, body, key="rejected"), rejected)
    successor = post_attempt(client, body)
    end_leases(client)
    for retry in (
        client.post(PATH, body, key="create"),
        client.post(extend_path, ACTIONS["extend"], key="extend"),
    ):
        assert (retry.outcome, retry.id, retry.data["status"]) == (REPLAYED, claim.id, "expired")
    assert [record["id"] for record in client.get_all(f"{PATH}?status=held")] == [successor.id]
    assert client.post(PATH, body | {"lease_seconds": 5}, key="create").outcome == KEY_REUSED


@only_on_sqlite
def test_a_retried_extension_does_not_move_the_lease_again(client):
    path = f"{PATH}/{post_attempt(client, build_leased_claim()).id}/extend"
    keyless, retry = (client.post(path, {"lease_seconds": 3600}) for _ in range(2))
    assert (get_remaining_minutes(keyless), retry.outcome) == (60, KEY_REQUIRED)
    keyed, retry = (client.post(path, {"lease_seconds": 300}, key="k") for _ in range(2))
    assert (get_remaining_minutes(keyed), retry.outcome, retry.data) == (5, REPLAYED, keyed.data)
    headers = {"If-Match": keyed.headers["ETag"]}
    responses = [client.post(path, {"lease_seconds": 3600}, headers=headers) for _ in range(2)]
    assert get_outcomes(responses) == [UPDATED, (412, "version_mismatch")]


@pytest.mark.parametrize("skew_hours", [-1, 1])
def test_leases_use_the_database_clock(monkeypatch, client, skew_hours):
    def generate_skewed_identity():
        identity = generate_row_identity()
        return identity | {"created_ms": identity["created_ms"] + skew_hours * 3_600_000}

    monkeypatch.setattr(operations, "generate_row_identity", generate_skewed_identity)
    body = build_leased_claim()
    requests = [build_request("claims", build_leased_claim()) for _ in range(3)]
    responses = [post_attempt(client, body), *post_batch(client, requests, key="batch")]
    assert list(map(get_remaining_minutes, responses)) == [10] * 4
    assert post_attempt(client, body).outcome == TAKEN


def test_a_leased_claim_is_first_sent_with_its_commit_and_no_read(monkeypatch, node, client):
    """Only the first round trip is asserted: a pause of the process can fail the clock check."""
    post_attempt(client, build_leased_claim())
    trips = record_round_trips(monkeypatch, node)
    assert post_attempt(client, build_leased_claim()).outcome == CREATED
    assert trips[0].commit


def test_a_batch_takes_over_several_keys_once_each(client):
    requests = [build_request("claims", build_leased_claim()) for _ in range(10)]
    assert get_outcomes(post_batch(client, requests, key="first")) == [CREATED] * 10
    end_leases(client)
    responses = post_batch(client, requests * 2, key="second")
    assert get_outcomes(responses) == [CREATED] * 10 + [TAKEN] * 10
    statuses = [(claim["status"], claim["attempt"]) for claim in client.get_all(PATH)]
    assert statuses == [("held", 2)] * 10 + [("expired", 1)] * 10


@only_on_sqlite
def test_lease_conflicts_are_audited(node, client):
    def get_summary():
        entry = node.admin.get(f"/v1/admin/tenants/{client.slug}/audit").data[0]
        return entry["summary"].removeprefix("Rejected: ")

    body = build_leased_claim()
    claim = post_attempt(client, body)
    post_attempt(client, body)
    assert get_summary().endswith(f"with a lease until {claim.data['expires_at']}")
    end_leases(client)
    post_attempt(client, body)
    details = get_audit_details(node, client, post_action(client, claim, "complete"))
    assert (details["scope"], details["key"]) == (body["scope"], body["key"])
    assert get_summary() == "the lease ended, and another attempt took over the key"


@only_on_sqlite
def test_lease_seconds_is_validated(node, client):
    assert client.post(PATH, build_leased_claim()).outcome == KEY_REQUIRED
    assert node.count(client, "claims") == 0
    invalid_values = (0, -1, 86_401, 1.5, "1.000", "10m", "", True, [])
    cases = [(build_leased_claim(lease_seconds=v), "lease_seconds") for v in invalid_values]
    assert_invalid_fields(node, client, PATH, cases)
    claim = post_attempt(client, build_leased_claim(lease_seconds=" 86400 "))
    assert get_remaining_minutes(claim) == 24 * 60
    cases = [({"lease_seconds": value}, "lease_seconds") for value in (*invalid_values, None)]
    assert_invalid_fields(node, client, f"{PATH}/{claim.id}/extend", cases)
